//! Contexts and lineages, as each reader may see them.

use bytes::Bytes;
use chrono::Utc;
use semel_acdp::{Code, Error, Status, Visibility, timestamp};
use serde_json::{Value, json};

use crate::auth::Reader;
use crate::layout::{At, Record, Row, Standing};
use crate::ledger::{Source, decode};
use crate::registry::Inner;

/// The same for what is hidden as for what is missing.
pub(crate) fn not_found() -> Error {
    Error::new(Code::NotFound, "there is no such context here, or this agent may not read it")
}

/// All that is stored of one context.
pub(crate) struct Stored {
    pub(crate) index: u64,
    pub(crate) row: Bytes,
    record: Bytes,
    pub(crate) standing: Standing,
}

impl Stored {
    pub(crate) fn find(source: &impl Source, ctx_id: &str) -> Result<Option<Self>, Error> {
        source.get(&At::id(ctx_id))?.map(|index| Self::load(source, index)).transpose()
    }

    pub(crate) fn load(source: &impl Source, index: u64) -> Result<Self, Error> {
        let standing = source.get(&At::standing(index))?.unwrap_or_default();
        Ok(Self {
            index,
            row: source.expect(&At::row(index))?,
            record: source.expect(&At::record(index))?,
            standing,
        })
    }

    pub(crate) fn row(&self) -> Result<Row<'_>, Error> {
        decode(&self.row)
    }

    pub(crate) fn record(&self) -> Result<Record<'_>, Error> {
        decode(&self.record)
    }

    pub(crate) fn visible_to(self, reader: &Reader) -> Result<Option<Self>, Error> {
        Ok(self.row()?.may_be_read_by(reader).then_some(self))
    }

    fn status(&self) -> Result<Status, Error> {
        Ok(self.standing.status(&self.row()?))
    }

    /// The context as it is served. The stored parts go in as text, so nothing can alter them.
    pub(crate) fn envelope(&self, head_receipt: Option<Value>) -> Result<String, Error> {
        let (Record { body, receipt, .. }, status) = (self.record()?, self.status()?);
        let events = match &self.standing.events[..] {
            [] => String::new(),
            events => format!(r#","lifecycle_events":[{}]"#, events.join(",")),
        };
        let head = head_receipt
            .map(|receipt| format!(r#","lineage_head_receipt":{receipt}"#))
            .unwrap_or_default();
        Ok(format!(
            r#"{{"body":{body},"registry_state":{{"status":"{status}"{events}}},"registry_receipt":{receipt}{head}}}"#
        ))
    }
}

impl Standing {
    pub(crate) fn status(&self, row: &Row<'_>) -> Status {
        match self {
            Self { retracted: true, .. } => Status::Retracted,
            Self { superseded: true, .. } => Status::Superseded,
            _ if row.expires.is_some_and(|at| at <= Utc::now().timestamp_millis()) => {
                Status::Expired
            }
            _ => Status::Active,
        }
    }
}

impl Row<'_> {
    pub(crate) fn may_be_read_by(&self, reader: &Reader) -> bool {
        let is_named = |agent: &str| agent == self.agent || self.audience.contains(&agent);
        (self.for_all || self.tenant == reader.tenant.as_deref())
            && (self.visibility == Visibility::Public
                || reader.agent.as_deref().is_some_and(is_named))
    }
}

impl Inner {
    pub(crate) fn context(&self, reader: &Reader, ctx_id: &str) -> Result<Stored, Error> {
        Stored::find(&*self.ledger, ctx_id)?
            .ok_or_else(not_found)?
            .visible_to(reader)?
            .ok_or_else(not_found)
    }

    pub(crate) fn lineage(&self, reader: &Reader, lineage_id: &str) -> Result<String, Error> {
        let (mut next, mut versions) =
            (Some(self.ledger.get(&At::lineage(lineage_id))?.ok_or_else(not_found)?), Vec::new());
        while let Some(index) = next {
            let stored = Stored::load(&*self.ledger, index)?;
            next = stored.record()?.previous;
            versions.extend(
                stored.visible_to(reader)?.map(|stored| stored.envelope(None)).transpose()?,
            );
        }
        versions.reverse();
        Ok(format!("[{}]", versions.join(",")))
    }

    pub(crate) fn current(&self, reader: &Reader, lineage_id: &str) -> Result<String, Error> {
        // Under the lock, so that the receipt cannot name a head that has just been superseded.
        let latest = self.ledger.change(|change| {
            Stored::load(change, change.get(&At::lineage(lineage_id))?.ok_or_else(not_found)?)
        })?;
        let head = latest
            .visible_to(reader)?
            .filter(|head| !head.standing.retracted)
            .ok_or_else(not_found)?;
        let body: Value = head.record()?.body.parse()?;
        let receipt = self.identity.seal(json!({
            "receipt_version": acdp_types::receipt::LINEAGE_HEAD_RECEIPT_VERSION,
            "registry_did": self.identity.did(),
            "lineage_id": lineage_id,
            "head_ctx_id": body["ctx_id"],
            "head_version": body["version"],
            "head_status": head.status()?,
            "as_of": timestamp(Utc::now()),
        }))?;
        head.envelope(Some(receipt))
    }
}
