//! The HTTP side of `zipper run`: commands on a socket in the data directory, and metrics and
//! health on `listen`.

pub mod client;
mod commands;
mod health;
mod socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::routing::post;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::App;
use crate::engine::DataDir;

pub struct Server {
    runtime: Runtime,
    app: Arc<App>,
}

impl Server {
    /// Also has SIGTERM and SIGINT stop the service.
    pub fn start(app: &Arc<App>, listen: SocketAddr) -> Result<Server> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        runtime.block_on(async {
            let tcp = tokio::net::TcpListener::bind(listen).await.map_err(|error| {
                anyhow::anyhow!("cannot listen on {listen}: {error}\nhint: set `listen`, or --listen, to a free address")
            })?;
            let path = DataDir::socket(&app.node.dir.root);
            let unix = socket::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
            for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
                let (mut signals, app) = (signal(kind)?, Arc::clone(app));
                tokio::spawn(async move {
                    signals.recv().await;
                    tracing::info!("stopping");
                    app.stop();
                });
            }
            tracing::info!("listening on http://{}", tcp.local_addr()?);
            let open = health::routes();
            let private = open.clone().route(commands::ROUTE, post(commands::execute));
            tokio::spawn(axum::serve(tcp, open.with_state(Arc::clone(app))).into_future());
            tokio::spawn(axum::serve(unix, private.with_state(Arc::clone(app))).into_future());
            anyhow::Ok(())
        })?;
        Ok(Server { runtime, app: Arc::clone(app) })
    }

    /// A command that is cut short changes all or nothing, as in a crash.
    pub fn stop(self) {
        let _ = std::fs::remove_file(DataDir::socket(&self.app.node.dir.root));
        commands::let_finish(&self.app, Duration::from_secs(5));
        self.runtime.shutdown_timeout(Duration::from_secs(1));
    }
}
