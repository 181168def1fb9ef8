//! What a tool's function says of it.

use syn::spanned::Spanned;
use syn::{
    Attribute, Error, Expr, FnArg, GenericArgument, Ident, ItemFn, Lit, Pat, PathArguments,
    ReturnType, Type, parse_quote,
};

pub(crate) struct Signature {
    pub(crate) description: String,
    pub(crate) parameters: Vec<Parameter>,
    /// The result's type, without any `Result` around it.
    pub(crate) output: Type,
    pub(crate) fallible: bool,
}

pub(crate) struct Parameter {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) ident: Ident,
    /// For dependencies, the type behind the reference.
    pub(crate) ty: Type,
    pub(crate) role: Role,
}

pub(crate) enum Role {
    Argument,
    Deps,
    Call,
}

impl Signature {
    /// Reads a function, and takes from its parameters the attributes that Rust would reject there.
    pub(crate) fn take(function: &mut ItemFn) -> syn::Result<Self> {
        let signature = &mut function.sig;
        if signature.asyncness.is_none() || !signature.generics.params.is_empty() {
            return Err(Error::new(
                signature.ident.span(),
                "a tool must be an `async fn` with no generic parameters",
            ));
        }
        let lines: Vec<_> = function.attrs.iter().filter_map(doc_line).collect();
        let description = lines.join("\n").trim().to_owned();
        if description.is_empty() {
            return Err(Error::new(
                signature.ident.span(),
                "a tool needs a doc comment: it is what tells the model when to call it",
            ));
        }
        let parameters =
            signature.inputs.iter_mut().map(Parameter::take).collect::<syn::Result<_>>()?;
        let returned = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => (**ty).clone(),
        };
        let success = success_type(&returned).cloned();
        Ok(Self {
            description,
            parameters,
            fallible: success.is_some(),
            output: success.unwrap_or(returned),
        })
    }
}

impl Parameter {
    fn take(input: &mut FnArg) -> syn::Result<Self> {
        let FnArg::Typed(typed) = input else {
            return Err(Error::new(
                input.span(),
                "a tool takes no `self`; use a `#[deps]` parameter",
            ));
        };
        let Pat::Ident(pattern) = &*typed.pat else {
            return Err(Error::new(
                typed.pat.span(),
                "give this parameter a plain name: the model sees it",
            ));
        };
        let attributes = std::mem::take(&mut typed.attrs);
        let marked = |name| attributes.iter().any(|attribute| attribute.path().is_ident(name));
        let (role, ty) = match &*typed.ty {
            Type::Reference(reference) if marked("deps") => (Role::Deps, &*reference.elem),
            ty if marked("deps") => {
                return Err(Error::new(ty.span(), "a `#[deps]` parameter must be a reference"));
            }
            ty if marked("call") => (Role::Call, ty),
            ty @ Type::Reference(_) => {
                return Err(Error::new(
                    ty.span(),
                    "an argument must own its value, such as `String`; mark a dependency with `#[deps]`",
                ));
            }
            ty => (Role::Argument, ty),
        };
        Ok(Self { ident: pattern.ident.clone(), ty: ty.clone(), attributes, role })
    }
}

fn doc_line(attribute: &Attribute) -> Option<String> {
    let pair = attribute.meta.require_name_value().ok().filter(|pair| pair.path.is_ident("doc"))?;
    let Expr::Lit(literal) = &pair.value else { return None };
    let Lit::Str(text) = &literal.lit else { return None };
    Some(text.value().trim().into())
}

fn success_type(returned: &Type) -> Option<&Type> {
    let Type::Path(path) = returned else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == "Result")?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    let GenericArgument::Type(success) = arguments.args.first()? else { return None };
    Some(success)
}
