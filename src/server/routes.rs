//! All the routes of a service that has the history.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

use super::{commands, health, page, reads};
use crate::service::Instance;

pub fn of(instance: &Arc<Instance>) -> Router {
    let routes = health::routes().merge(page::routes()).merge(reads::routes());
    routes.route(commands::ROUTE, post(commands::execute)).with_state(Arc::clone(instance))
}
