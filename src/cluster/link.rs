//! Calls from one node to another.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use prost::Message;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use tokio::runtime::Runtime;

use super::journal::Owner;
use crate::config::{Cluster, Config};

/// Tells which process is the owner. It needs no token, and is asked before one is sent.
pub const OWNER: &str = "/cluster/owner";
/// What a standby calls on the owner.
pub const REPORT: &str = "report";
pub const RELAY: &str = "relay";
/// What the owner calls on a standby.
pub const SCAN: &str = "scan";
pub const SAVE: &str = "save";
pub const CLEAN: &str = "clean";

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(50);

/// It outlasts the server's, so that a thread which is still calling as the process ends comes to no harm.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
});

/// The other node has answered, and said no.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

#[derive(Clone)]
pub struct Link {
    client: reqwest::Client,
    pub admin: HeaderValue,
}

/// A call under way. Dropping it hangs up.
pub struct Pending {
    answer: Receiver<Result<bytes::Bytes>>,
    _hang_up: tokio::sync::oneshot::Sender<()>,
}

pub fn client(cluster: &Cluster) -> Result<reqwest::ClientBuilder> {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let roots = crate::https::roots(
        cluster.tls.is_some(),
        cluster.tls.as_ref().and_then(|it| it.ca_file.as_deref()),
    )?;
    Ok(roots
        .into_iter()
        .fold(client, |it, roots| it.tls_certs_only(roots))
        .connect_timeout(CONNECT_WITHIN))
}

impl Link {
    pub fn new(config: &Config, cluster: &Cluster) -> Result<Link> {
        let token = config.access.admin_token.as_ref().map_or("", |it| it.reveal());
        let mut admin = HeaderValue::from_str(&format!("Bearer {token}"))?;
        admin.set_sensitive(true);
        // The other end closes an idle connection after access.timeout.
        Ok(Link {
            client: client(cluster)?.pool_idle_timeout(config.access.timeout.0 / 2).build()?,
            admin,
        })
    }

    pub fn call(&self, url: &str, name: &str, message: &impl Message) -> Result<Pending> {
        let request = self.client.post(format!("{url}/cluster/calls/{name}"));
        start(request.header(AUTHORIZATION, self.admin.clone()).body(message.encode_to_vec()))
    }

    /// Fails unless that process answers at its address, which may be a stranger's by now.
    pub fn find(&self, owner: &Owner, is_lost: &dyn Fn() -> bool) -> Result<()> {
        let answer = start(self.client.get(format!("{}{OWNER}", owner.url)))?.bytes(is_lost)?;
        ensure!(
            serde_json::from_slice::<Option<u64>>(&answer)? == Some(owner.process),
            "it is not the owner"
        );
        Ok(())
    }
}

fn start(request: reqwest::RequestBuilder) -> Result<Pending> {
    let ((done, answer), (_hang_up, hung_up)) =
        (crossbeam_channel::bounded(1), tokio::sync::oneshot::channel());
    let call = async {
        let cause = |error| anyhow!("{}", anyhow::Error::from(error).root_cause());
        let answer = request.send().await.map_err(cause)?;
        let (status, body) = (answer.status(), answer.bytes().await.map_err(cause)?);
        let refusal = || {
            Some(
                serde_json::from_slice::<serde_json::Value>(&body).ok()?["error"]
                    .as_str()?
                    .to_owned(),
            )
        };
        ensure!(
            status != StatusCode::UNAUTHORIZED,
            Refused("it has another access.admin_token\nhint: give every node the same".into())
        );
        ensure!(status.is_success(), Refused(refusal().unwrap_or(status.to_string())));
        Ok(body)
    };
    RUNTIME.as_ref().ok().context("cannot start a thread")?.spawn(async move {
        tokio::select! { answer = call => drop(done.send(answer)), _ = hung_up => {} }
    });
    Ok(Pending { answer, _hang_up })
}

impl Pending {
    /// A node that is paused neither answers nor hangs up, so it waits only until `is_lost`.
    pub fn answer<M: Message + Default>(self, is_lost: &dyn Fn() -> bool) -> Result<M> {
        Ok(M::decode(self.bytes(is_lost)?)?)
    }

    fn bytes(self, is_lost: &dyn Fn() -> bool) -> Result<bytes::Bytes> {
        loop {
            match self.answer.recv_timeout(GLANCE) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) if !is_lost() => {}
                Err(_) => bail!("it does not answer"),
            }
        }
    }
}
