//! What is between the brackets of `#[tool(...)]`.

use syn::meta::ParseNestedMeta;
use syn::{Error, Ident, LitStr, Path};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Read,
    Idempotent,
    Once,
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) kind: Option<Kind>,
    pub(crate) approval: bool,
    /// In milliseconds.
    pub(crate) timeout: Option<u64>,
    pub(crate) reconcile: Option<Path>,
}

impl Options {
    pub(crate) fn parse(&mut self, meta: &ParseNestedMeta<'_>) -> syn::Result<()> {
        let mut set_kind = |kind| match self.kind.replace(kind) {
            Some(_) => Err(meta.error("give only one of `read`, `idempotent` and `once`")),
            None => Ok(()),
        };
        match meta.path.require_ident()?.to_string().as_str() {
            "read" => set_kind(Kind::Read)?,
            "idempotent" => set_kind(Kind::Idempotent)?,
            "once" => set_kind(Kind::Once)?,
            "approval" => self.approval = true,
            "reconcile" => self.reconcile = Some(meta.value()?.parse()?),
            "timeout" => {
                let text: LitStr = meta.value()?.parse()?;
                let timeout = humantime::parse_duration(&text.value())
                    .map_err(|error| Error::new(text.span(), error))?;
                self.timeout = Some(timeout.as_millis().try_into().unwrap_or(u64::MAX));
            }
            _ => {
                return Err(meta.error(
                    "the options are `read`, `idempotent`, `once`, `approval`, `timeout = \"30s\"` and `reconcile = function`",
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn check(&self, name: &Ident) -> syn::Result<()> {
        if self.kind == Some(Kind::Read) && (self.approval || self.reconcile.is_some()) {
            return Err(Error::new(
                name.span(),
                "a `read` tool runs inline, so it takes no `approval` or `reconcile`; remove `read`",
            ));
        }
        Ok(())
    }
}
