//! A cluster node's answers. The owner gives its own, and a standby passes each request on to the owner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::StreamExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::access::{Door, Role, Tokens};
use super::connections::Connection;
use super::refusal::Refusal;
use super::routes;
use crate::cluster::Owner;
use crate::config::{Cluster, Config};
use crate::service::{Instance, metrics};

/// Tells which process is the owner. It needs no token, and is asked before one is sent.
const OWNER: &str = "/cluster/owner";
const STANDBY: &str = "/cluster/standby";
/// A request that has been passed on is not passed on again.
const PASSED_ON: &str = "zipper-passed-on";
const HOP_BY_HOP: [HeaderName; 3] = [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING];
const GLANCE: Duration = Duration::from_millis(100);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_secs(1);

/// What a standby knows.
#[derive(Clone, Default)]
pub struct Standing {
    pub term: u64,
    pub owner: Option<Owner>,
    pub frame: u64,
    /// Why it could not take over now.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Report {
    node: String,
    frame: u64,
}

pub struct Front {
    pub me: Owner,
    owning: RwLock<Option<(Arc<Instance>, Router)>>,
    standing: RwLock<Standing>,
    client: reqwest::Client,
    admin: HeaderValue,
    /// How long a request waits for there to be an owner.
    patience: Duration,
}

fn unavailable(why: impl std::fmt::Display) -> Response {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why.to_string()).into_response()
}

impl Front {
    pub(super) fn new(config: &Config, cluster: &Cluster, me: Owner) -> Result<Front> {
        let client =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let roots = crate::https::roots(
            cluster.tls.is_some(),
            cluster.tls.as_ref().and_then(|it| it.ca_file.as_deref()),
        )?;
        let client = roots.into_iter().fold(client, |it, roots| it.tls_certs_only(roots));
        // An unfinished upload leaves its connection unfit for another command.
        let client = client.connect_timeout(ANSWER_WITHIN).pool_max_idle_per_host(0).build()?;
        let token = config.access.admin_token.as_ref().map_or("", |it| it.reveal());
        let mut admin = HeaderValue::from_str(&format!("Bearer {token}"))?;
        admin.set_sensitive(true);
        let standing =
            RwLock::new(Standing { problem: Some("it is starting".into()), ..Standing::default() });
        Ok(Front {
            me,
            owning: RwLock::default(),
            standing,
            client,
            admin,
            patience: config.access.timeout.0,
        })
    }

    pub fn standing(&self) -> Standing {
        self.standing.read().clone()
    }

    pub fn stand(&self, standing: Standing) {
        *self.standing.write() = standing;
    }

    pub fn serve(&self, instance: &Arc<Instance>) {
        *self.owning.write() = Some((Arc::clone(instance), routes::of(instance)));
    }

    pub fn withdraw(&self) {
        if self.owning.write().take().is_some() {
            self.standing.write().problem = Some("it is giving up being the owner".into());
        }
    }

    fn owning(&self) -> Option<(Arc<Instance>, Router)> {
        self.owning.read().clone()
    }

    pub(super) fn routes(self: &Arc<Front>) -> Router {
        Router::new()
            .route(OWNER, get(owner))
            .route(STANDBY, post(hear))
            .fallback(answer)
            .with_state(Arc::clone(self))
    }

    /// The owner, if it is another process and answers as such.
    async fn other_owner(&self) -> Result<Owner, String> {
        let owner =
            self.standing().owner.filter(|it| *it != self.me).ok_or("none has taken over yet")?;
        let asked = async {
            self.client
                .get(format!("{}{OWNER}", owner.url))
                .timeout(ANSWER_WITHIN)
                .send()
                .await?
                .json()
                .await
        };
        match asked.await {
            Ok::<Option<u64>, reqwest::Error>(process) if process == Some(owner.process) => {
                Ok(owner)
            }
            Ok(_) => Err(format!("{} is no longer it", owner.node)),
            Err(error) => Err(format!(
                "{} does not answer at {}: {}",
                owner.node,
                owner.url,
                anyhow::Error::from(error).root_cause()
            )),
        }
    }

    /// Tells the owner how far this standby has got.
    pub(super) async fn keep_reporting(self: Arc<Front>) {
        loop {
            if let Standing { frame, problem: None, .. } = self.standing()
                && let Ok(owner) = self.other_owner().await
            {
                let request =
                    self.client.post(format!("{}{STANDBY}", owner.url)).timeout(ANSWER_WITHIN);
                let report = Report { node: self.me.node.clone(), frame };
                let _ = request
                    .header(header::AUTHORIZATION, self.admin.clone())
                    .json(&report)
                    .send()
                    .await;
            }
            tokio::time::sleep(REPORT_EVERY).await;
        }
    }

    async fn pass_on(self: Arc<Front>, owner: Owner, door: Door, request: Request) -> Response {
        let (mut parts, body) = request.into_parts();
        HOP_BY_HOP.iter().for_each(|name| drop(parts.headers.remove(name)));
        if door == Door::Socket {
            parts.headers.entry(header::AUTHORIZATION).or_insert(self.admin.clone());
        }
        let url =
            format!("{}{}", owner.url, parts.uri.path_and_query().map_or("/", |it| it.as_str()));
        let mut request = self
            .client
            .request(parts.method.clone(), url)
            .headers(parts.headers)
            .header(PASSED_ON, "1");
        if !parts.method.is_safe() {
            request = request.body(reqwest::Body::wrap_stream(body.into_data_stream()));
        }
        // An owner that is paused neither answers nor hangs up.
        let mut replaced = Box::pin(async move {
            while self.standing.read().owner.as_ref() == Some(&owner) {
                tokio::time::sleep(GLANCE).await;
            }
        });
        let answer = tokio::select! {
            answer = request.send() => answer.ok(),
            () = &mut replaced => None,
        };
        let Some(mut answer) = answer else {
            return unavailable(
                "the owner stopped answering\nhint: `zipper log` and `zipper status` show whether a command took effect",
            );
        };
        let (status, mut headers) = (answer.status(), std::mem::take(answer.headers_mut()));
        HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(name)));
        (status, headers, Body::from_stream(answer.bytes_stream().take_until(replaced)))
            .into_response()
    }

    /// Its own health and metrics.
    fn as_standby(&self, path: &str) -> Option<Response> {
        let Standing { frame, problem, .. } = self.standing();
        Some(match (path, problem) {
            ("/healthz", _) => "ok\n".into_response(),
            ("/readyz", None) => "ready\n".into_response(),
            ("/readyz", Some(why)) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")).into_response()
            }
            ("/metrics", problem) => match metrics::of_standby(frame, problem.is_none()) {
                Ok(text) => {
                    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response()
                }
                Err(error) => unavailable(error),
            },
            _ => return None,
        })
    }
}

async fn owner(State(front): State<Arc<Front>>) -> Json<Option<u64>> {
    Json(front.owning().map(|_| front.me.process))
}

async fn hear(
    State(front): State<Arc<Front>>,
    Extension(tokens): Extension<Arc<Tokens>>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    Json(Report { node, frame }): Json<Report>,
) -> Result<(), Refusal> {
    if tokens.role(connection.door, &headers)? != Role::Admin {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "this needs the admin token"));
    }
    if let Some((instance, _)) = front.owning() {
        instance.tenure.get().inspect(|tenure| tenure.hear(node, frame));
    }
    Ok(())
}

async fn answer(
    State(front): State<Arc<Front>>,
    Extension(connection): Extension<Connection>,
    request: Request,
) -> Response {
    let (began, path) = (Instant::now(), request.uri().path().to_owned());
    loop {
        let why = if let Some((instance, routes)) = front.owning() {
            // An owner that has slept must not show a history that has been rewound since.
            let confirm = path
                .starts_with("/api/")
                .then(|| tokio::task::spawn_blocking(move || instance.node.confirm()));
            match futures_util::future::OptionFuture::from(confirm).await {
                None | Some(Ok(Ok(()))) => {
                    return TowerToHyperService::new(routes).call(request).await.into_response();
                }
                Some(Ok(Err(error))) => error.to_string(),
                Some(Err(error)) => error.to_string(),
            }
        } else if let Some(own) = front.as_standby(&path) {
            return own;
        } else if request.headers().contains_key(PASSED_ON) {
            return unavailable(
                "the cluster's owner is changing\nhint: nothing was done; try again",
            );
        } else {
            match front.other_owner().await {
                Ok(owner) => return front.pass_on(owner, connection.door, request).await,
                Err(why) => why,
            }
        };
        if began.elapsed() > front.patience {
            let own = front
                .standing()
                .problem
                .map(|it| format!("\nThis node cannot take over: {it}"))
                .unwrap_or_default();
            return unavailable(format!(
                "the cluster has no owner to ask: {why}{own}\nhint: nothing was done; see the nodes' logs"
            ));
        }
        tokio::time::sleep(GLANCE).await;
    }
}
