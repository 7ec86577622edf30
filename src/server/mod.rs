//! The HTTP side of `zipper run`: commands on a socket in the data directory, and on `listen` the
//! same for those with a token, with metrics, health and the web page.

mod access;
pub mod client;
mod commands;
mod connections;
pub mod front;
mod health;
mod lanes;
mod page;
mod pipes;
mod reads;
mod refusal;
mod routes;
mod socket;
mod tls;
mod token;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::middleware::map_response;
use axum::serve::ListenerExt;
use axum::{Extension, Router};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::Owner;
use crate::config::{Cluster, Config};
use crate::engine::DataDir;
use crate::service::Instance;
use access::{Door, Tokens};
pub use commands::let_finish;
use front::Front;
use lanes::Lanes;
pub use token::Entrance;

/// How many commands of each kind run at once.
const LANE_OVER_TCP: usize = 8;
const LANE_ON_SOCKET: usize = 32;

pub struct Server {
    pub entrance: Entrance,
    runtime: Runtime,
    socket: PathBuf,
    /// In a cluster there is one only for each term.
    instance: Option<Arc<Instance>>,
}

fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

fn bind(runtime: &Runtime, address: SocketAddr, setting: &str) -> Result<TcpListener> {
    runtime.block_on(TcpListener::bind(address)).map_err(|error| {
        anyhow::anyhow!(
            "cannot listen on {address}: {error}\nhint: set {setting} to a free address"
        )
    })
}

fn over_tcp(peer: &SocketAddr) -> Door {
    Door::Tcp { peer: peer.ip() }
}

impl Server {
    /// Also has SIGTERM and SIGINT stop the service.
    pub fn start(instance: &Arc<Instance>) -> Result<Server> {
        let (node, stopped) = (&instance.node, Arc::clone(instance));
        let (server, _) =
            Server::open(runtime()?, &node.config, &node.dir, routes::of(instance), move || {
                stopped.stop()
            })?;
        Ok(Server { instance: Some(Arc::clone(instance)), ..server })
    }

    /// Those signals set `is_stopping`.
    pub(crate) fn in_cluster(
        config: &Config,
        cluster: &Cluster,
        dir: &DataDir,
        is_stopping: Arc<AtomicBool>,
    ) -> Result<(Server, Arc<Front>)> {
        let (runtime, tls) = (runtime()?, cluster.tls.as_ref().map(tls::acceptor).transpose()?);
        let nodes = bind(&runtime, cluster.listen, "cluster.listen")?;
        let (address, machine) = (nodes.local_addr()?, whoami::hostname()?);
        let reached = match &cluster.host {
            None if !address.ip().is_unspecified() => address.to_string(),
            host => format!("{}:{}", host.as_ref().unwrap_or(&machine), address.port()),
        };
        let url = format!("{}://{reached}", if tls.is_some() { "https" } else { "http" });
        let me = Owner {
            cluster: cluster.name.clone(),
            node: cluster.node.clone().unwrap_or(machine),
            url,
            process: fastrand::u64(..1 << 53),
        };
        let front = Arc::new(Front::new(config, cluster, me)?);
        let stop = move || is_stopping.store(true, Ordering::SeqCst);
        let (server, routes) = Server::open(runtime, config, dir, front.routes(), stop)?;
        // They carry the commands of the other nodes' sockets.
        let routes = routes.layer(Extension(Lanes::of(LANE_ON_SOCKET)));
        server.runtime.spawn(connections::serve(
            // Otherwise the end of each answer waits for an acknowledgement.
            nodes.tap_io(|stream| drop(stream.set_nodelay(true))),
            over_tcp,
            routes,
            config.access.timeout.0,
            tls,
        ));
        Ok((server, front))
    }

    /// Returns the routes too, as every door has them.
    fn open(
        runtime: Runtime,
        config: &Config,
        dir: &DataDir,
        routes: Router,
        stop: impl FnOnce() + Send + 'static,
    ) -> Result<(Server, Router)> {
        let tcp = bind(&runtime, config.listen, "`listen`, or --listen,")?;
        // Before the socket answers, since that is what tells a client to trust the address.
        let entrance = Entrance::open(dir, tcp.local_addr()?, config)?;
        let tokens = Tokens::new(entrance.token.clone(), &config.access);
        let routes = routes.layer(map_response(page::confine)).layer(Extension(Arc::new(tokens)));
        let (path, entered) = (DataDir::socket(&dir.root), runtime.enter());
        let unix =
            socket::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("stopping");
            stop();
        });
        tracing::info!("listening on http://{}", entrance.address);
        let (lanes, timeout) =
            (|width| routes.clone().layer(Extension(Lanes::of(width))), config.access.timeout.0);
        tokio::spawn(connections::serve(tcp, over_tcp, lanes(LANE_OVER_TCP), timeout, None));
        tokio::spawn(connections::serve(
            unix,
            |_| Door::Socket,
            lanes(LANE_ON_SOCKET),
            timeout,
            None,
        ));
        drop(entered);
        Ok((Server { entrance, runtime, socket: path, instance: None }, routes))
    }

    /// A command that is cut short changes all or nothing, as in a crash.
    pub fn stop(self) {
        let _ = std::fs::remove_file(&self.socket);
        self.instance.iter().for_each(|it| let_finish(it));
        self.runtime.shutdown_timeout(Duration::from_secs(1));
    }
}
