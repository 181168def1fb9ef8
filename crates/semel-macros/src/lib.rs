//! The `#[tool]` attribute. Use it through the `semel` crate, where it is documented.

mod options;
mod signature;

use options::{Kind, Options};
use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{format_ident, quote};
use signature::{Parameter, Role, Signature};
use syn::ext::IdentExt;
use syn::{ItemFn, parse_macro_input};

/// Turns an async function into a tool.
#[proc_macro_attribute]
pub fn tool(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut options = Options::default();
    let parser = syn::meta::parser(|meta| options.parse(&meta));
    parse_macro_input!(arguments with parser);
    let function = parse_macro_input!(item as ItemFn);
    expand(&options, function).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(options: &Options, mut function: ItemFn) -> syn::Result<Tokens> {
    options.check(&function.sig.ident)?;
    let Signature { description, parameters, output, fallible } = Signature::take(&mut function)?;
    let (ident, visibility) = (function.sig.ident.clone(), function.vis.clone());
    let name = ident.unraw().to_string();
    let args = format_ident!("{}Args", camel_case(&name), span = ident.span());
    let args_doc = format!("The arguments of the `{name}` tool.");
    let outer: Vec<_> =
        function.attrs.extract_if(.., |attribute| attribute.path().is_ident("doc")).collect();

    let fields = parameters.iter().filter(|parameter| matches!(parameter.role, Role::Argument));
    let fields = fields
        .map(|Parameter { attributes, ident, ty, .. }| quote!(#(#attributes)* pub #ident: #ty));
    let values = parameters.iter().map(|Parameter { ident, role, .. }| match role {
        Role::Argument => quote!(_args.#ident),
        Role::Call => quote!(_call),
        Role::Deps => quote!(&_deps),
    });
    let deps = parameters
        .iter()
        .find(|parameter| matches!(parameter.role, Role::Deps))
        .map(|parameter| &parameter.ty);
    let deps_parameter = deps.map(|ty| quote!(deps: ::std::sync::Arc<#ty>));
    let deps_clone = deps.map(|_| quote!(let _deps = deps.clone();));

    // The body is nested in the function that takes its name, so that nothing else can call it.
    function.sig.ident = format_ident!("__body");
    function.vis = syn::Visibility::Inherited;
    let called = quote!(__body(#(#values),*).await);
    let result = if fallible {
        quote!(#called.map_err(::semel::ToolError::from))
    } else {
        quote!(::core::result::Result::Ok(#called))
    };
    let reconcile = options.reconcile.as_ref().map(|hook| {
        let deps = deps.map(|_| quote!(&_deps,));
        quote!(let handler = handler.reconcile(move |args: #args, call| {
            #deps_clone
            async move { #hook(#deps args, call).await }
        });)
    });
    let timeout = options
        .timeout
        .map(|millis| quote!(spec.timeout = ::core::time::Duration::from_millis(#millis);));
    let approval = options.approval.then(|| quote!(effect.approval = ::core::option::Option::Some(::core::default::Default::default());));
    let (tool_type, make) = match options.kind.unwrap_or(Kind::Once) {
        Kind::Read => (
            quote!(::semel::ReadTool<#args, #output>),
            quote!(::semel::ReadTool::new(spec, handler)),
        ),
        kind => {
            let terms = if kind == Kind::Idempotent { quote!(idempotent) } else { quote!(default) };
            let make = quote!({
                let mut effect = ::semel::Effect::#terms();
                #approval
                ::semel::EffectTool::new(spec, effect, handler)
            });
            (quote!(::semel::EffectTool<#args>), make)
        }
    };
    let deps_copy = deps.map(|_| quote!(let deps = deps.clone();));

    let build = quote! {
        static SCHEMA: ::std::sync::LazyLock<::semel::Schema> = ::std::sync::LazyLock::new(::semel::Schema::of::<#args>);
        let mut spec = ::semel::ToolSpec::new(#name, #description, SCHEMA.clone());
        #timeout
        let handler = {
            #deps_copy
            ::semel::Typed::<#args, #output>::new(move |_args: #args, _call| {
                #deps_clone
                async move { #result }
            })
        };
        #reconcile
        #make
    };
    // With no dependencies there is only one such tool, and an agent may be given it many times.
    let body = deps.map_or_else(
        || quote! {
            static TOOL: ::std::sync::LazyLock<#tool_type> = ::std::sync::LazyLock::new(|| { #build });
            TOOL.clone()
        },
        |_| build.clone(),
    );

    Ok(quote! {
        #[doc = #args_doc]
        #[derive(::semel::__private::serde::Serialize, ::semel::__private::serde::Deserialize, ::semel::schemars::JsonSchema)]
        #[serde(crate = "::semel::__private::serde", deny_unknown_fields)]
        #[schemars(crate = "::semel::schemars", description = "")]
        #[allow(missing_docs)]
        #visibility struct #args { #(#fields,)* }

        #(#outer)*
        #[allow(unused_mut)]
        #visibility fn #ident(#deps_parameter) -> #tool_type {
            #function
            #body
        }
    })
}

fn camel_case(name: &str) -> String {
    let capitalize = |word: &str| {
        let mut letters = word.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect::<String>()
    };
    name.split('_').map(capitalize).collect()
}
