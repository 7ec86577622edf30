//! The routes that need no token: metrics and health.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::app::{App, metrics};

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/metrics", get(scrape)).route("/healthz", get(health))
}

async fn scrape(State(app): State<Arc<App>>) -> Response {
    match tokio::task::spawn_blocking(move || metrics::render(&app)).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn health(State(app): State<Arc<App>>) -> (StatusCode, &'static str) {
    match app.node.failure() {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "a write failed\n"),
    }
}
