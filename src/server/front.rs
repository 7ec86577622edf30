//! A cluster node's answers. The owner gives its own, and a standby passes each request on to the owner.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::StreamExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;

use super::access::{Door, Role, Tokens};
use super::connections::Connection;
use super::refusal::Refusal;
use super::routes;
use crate::cluster::link::{self, Link, OWNER};
use crate::cluster::{Owner, calls};
use crate::config::{Cluster, Config};
use crate::service::{Instance, metrics};

/// A relayed chunk may have one record of the largest size that Kafka allows.
const LONGEST_CALL: usize = 2 << 30;
/// A request that has been passed on is not passed on again.
const PASSED_ON: &str = "zipper-passed-on";
const HOP_BY_HOP: [HeaderName; 3] = [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING];
const GLANCE: Duration = Duration::from_millis(100);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// What a standby knows.
#[derive(Clone, Default)]
pub struct Standing {
    pub term: u64,
    pub owner: Option<Owner>,
    pub frame: u64,
    /// Why it could not take over now.
    pub problem: Option<String>,
}

pub struct Front {
    pub me: Owner,
    owning: RwLock<Option<(Arc<Instance>, Router)>>,
    standing: RwLock<Standing>,
    /// In either role.
    attending: RwLock<Weak<Instance>>,
    client: reqwest::Client,
    pub link: Link,
    /// How long a request waits for there to be an owner.
    patience: Duration,
}

fn unavailable(why: impl std::fmt::Display) -> Response {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why.to_string()).into_response()
}

impl Front {
    pub(super) fn new(config: &Config, cluster: &Cluster, me: Owner) -> Result<Front> {
        // An unfinished upload leaves its connection unfit for another command.
        let client = link::client(cluster)?.pool_max_idle_per_host(0).build()?;
        let standing =
            RwLock::new(Standing { problem: Some("it is starting".into()), ..Standing::default() });
        Ok(Front {
            me,
            owning: RwLock::default(),
            standing,
            client,
            attending: RwLock::default(),
            link: Link::new(config, cluster)?,
            patience: config.access.timeout.0,
        })
    }

    pub fn standing(&self) -> Standing {
        self.standing.read().clone()
    }

    pub fn stand(&self, standing: Standing) {
        *self.standing.write() = standing;
    }

    /// Takes the other nodes' calls, for as long as the instance lasts.
    pub fn attend(&self, instance: &Arc<Instance>) {
        *self.attending.write() = Arc::downgrade(instance);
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
            .route("/cluster/calls/{name}", post(take_call))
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

    async fn pass_on(self: Arc<Front>, owner: Owner, door: Door, request: Request) -> Response {
        let (mut parts, body) = request.into_parts();
        HOP_BY_HOP.iter().for_each(|name| drop(parts.headers.remove(name)));
        if door == Door::Socket {
            parts.headers.entry(header::AUTHORIZATION).or_insert(self.link.admin.clone());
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

async fn take_call(
    State(front): State<Arc<Front>>,
    Extension(tokens): Extension<Arc<Tokens>>,
    Extension(connection): Extension<Connection>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Vec<u8>, Refusal> {
    if tokens.role(connection.door, request.headers())? != Role::Admin {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "this needs the admin token"));
    }
    let _working = connection.working.try_lock();
    let answered = async {
        let body = axum::body::to_bytes(request.into_body(), LONGEST_CALL).await?;
        let instance = front.attending.read().upgrade().context("this node is starting")?;
        tokio::task::spawn_blocking(move || calls::answer(&instance, &name, &body)).await?
    };
    answered
        .await
        .map_err(|error: anyhow::Error| Refusal::new(StatusCode::CONFLICT, format!("{error:#}")))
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
