//! Accepts connections, and keeps idle ones from crowding out the others.

use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::access::Door;

const MOST_CONNECTIONS: usize = 256;
const LONGEST_HEAD: usize = 64 << 10;

#[derive(Clone)]
pub struct Connection {
    pub door: Door,
    /// Locked while a command runs for it.
    pub working: Arc<Mutex<()>>,
}

pub async fn serve<L: Listener>(
    mut listener: L,
    door: impl Fn(&L::Addr) -> Door,
    routes: Router,
    timeout: Duration,
    tls: Option<TlsAcceptor>,
) {
    let mut open: Vec<(JoinHandle<Option<()>>, Connection)> = Vec::new();
    loop {
        let (stream, peer) = listener.accept().await;
        open.retain(|(task, _)| !task.is_finished());
        // The oldest idle one makes room, so that a probe always gets in. The lanes leave most idle.
        if open.len() >= MOST_CONNECTIONS
            && let Some(idle) = open.iter().position(|(_, it)| it.working.try_lock().is_ok())
        {
            open.remove(idle).0.abort();
        }
        let connection = Connection { door: door(&peer), working: Arc::default() };
        let service = TowerToHyperService::new(routes.clone().layer(Extension(connection.clone())));
        let tls = tls.clone();
        let served = async move {
            let stream = match tls {
                Some(tls) => Either::Left(
                    tokio::time::timeout(timeout, tls.accept(stream)).await.ok()?.ok()?,
                ),
                None => Either::Right(stream),
            };
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(timeout).max_buf_size(LONGEST_HEAD);
            http.serve_connection(TokioIo::new(stream), service).await.ok()
        };
        open.push((tokio::spawn(served), connection));
    }
}
