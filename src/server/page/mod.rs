//! The read-only web page. Its files hold no data, so anyone may fetch them.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

use crate::service::Instance;

/// A script's path, type and text.
macro_rules! script {
    ($name:literal) => {
        (concat!("/page/", $name), "text/javascript; charset=utf-8", include_str!($name))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    script!("activity.js"),
    script!("address.js"),
    script!("api.js"),
    script!("bursts.js"),
    script!("cards.js"),
    script!("health.js"),
    script!("main.js"),
    script!("operations.js"),
    script!("patch.js"),
    script!("revert.js"),
    script!("rewind.js"),
    script!("rows.js"),
    script!("shell.js"),
    script!("span.js"),
    script!("time.js"),
    script!("transactions.js"),
    script!("versions.js"),
    script!("view.js"),
];

/// With Trusted Types required and none defined, the browser itself refuses to parse a string as
/// markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes() -> Router<Arc<Instance>> {
    FILES.iter().fold(Router::new(), |routes, &(path, kind, content)| {
        routes.route(path, get(([(header::CONTENT_TYPE, kind)], content)))
    })
}

/// Tells a browser to run, keep and share nothing of a response beyond what the page needs.
pub async fn confine(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
