//! The console's files. They hold no data, so they need no token.

use axum::Router;
use axum::routing::get;

/// Nothing from elsewhere, no inline script or style, and no way to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const FILES: [(&str, &str); 13] = files![
    "index.html",
    "console.css",
    "icon.svg",
    "main.js",
    "api.js",
    "dom.js",
    "parts.js",
    "overview.js",
    "inbox.js",
    "activations.js",
    "timeline.js",
    "key.js",
    "lineage.js",
];

pub(crate) fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (name, text)| {
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        let headers = [
            ("content-type", media_type),
            ("content-security-policy", POLICY),
            ("x-content-type-options", "nosniff"),
            ("referrer-policy", "no-referrer"),
            ("cache-control", "no-cache"),
        ];
        routes.route(&path, get(async move || (headers, text)))
    })
}
