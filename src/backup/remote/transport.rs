//! The S3 client's HTTP. The library's own limits how long a whole request takes, which fails any
//! large file on a slow link. This one limits how long a request goes without moving.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientConfigKey as Key, ClientOptions};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Certificate, Client, NoProxy, Proxy};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// An upload's progress is seen in pieces of this size.
const PIECE: usize = 16 << 10;
/// About the most that sockets hold, on its way but out of sight.
const BUFFERED: u64 = 8 << 20;
/// The least that is expected in one `timeout`, of the link and of the store's own disks.
const LINK_PACE: u64 = 1 << 20;
const STORE_PACE: u64 = 32 << 20;

tokio::task_local! {
    static HANDLED: u64;
}

/// Runs requests for which the store may go through so many bytes before it says anything.
pub async fn handling<T>(bytes: u64, requests: impl Future<Output = T>) -> T {
    HANDLED.scope(bytes, requests).await
}

/// How long a request may be silent before its answer begins.
fn allowance(timeout: Duration, sent: u64, handled: u64) -> Duration {
    let more = sent.min(BUFFERED) / LINK_PACE + handled / STORE_PACE;
    timeout.saturating_mul(u32::try_from(1 + more).unwrap_or(u32::MAX))
}

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        client(|key| options.get_config_value(&key))
            .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// A flag, in any spelling that the library takes.
pub fn is_on(name: &str, value: Option<String>) -> Result<bool> {
    match value.unwrap_or("no".into()).to_ascii_lowercase().as_str() {
        "true" | "1" | "on" | "yes" | "y" => Ok(true),
        "false" | "0" | "off" | "no" | "n" => Ok(false),
        _ => bail!("the option `{name}` must be true or false"),
    }
}

/// All that `client` asks for.
pub const OPTIONS: [Key; 9] = [
    Key::AllowHttp,
    Key::AllowInvalidCertificates,
    Key::ConnectTimeout,
    Key::NoSystemCertificates,
    Key::ProxyCaCertificate,
    Key::ProxyExcludes,
    Key::ProxyUrl,
    Key::Timeout,
    Key::UserAgent,
];

pub fn client(option: impl Fn(Key) -> Option<String>) -> Result<HttpClient> {
    let flag = |key: Key| is_on(key.as_ref(), option(key));
    let period = |key: Key| {
        let period = option(key).and_then(|text| humantime::parse_duration(&text).ok());
        period.with_context(|| format!("the option `{}` must be such as 30s", key.as_ref()))
    };
    let mut builder = Client::builder()
        .http1_only()
        .https_only(!flag(Key::AllowHttp)?)
        .danger_accept_invalid_certs(flag(Key::AllowInvalidCertificates)?)
        .connect_timeout(period(Key::ConnectTimeout)?)
        .user_agent(option(Key::UserAgent).unwrap_or("zipper".into()));
    if let Some(url) = option(Key::ProxyUrl) {
        let proxy = Proxy::all(url).map_err(|_| anyhow!("the option `proxy_url` is no URL"))?;
        let excludes = option(Key::ProxyExcludes).and_then(|hosts| NoProxy::from_string(&hosts));
        builder = builder.proxy(proxy.no_proxy(excludes));
        if let Some(pem) = option(Key::ProxyCaCertificate) {
            builder = builder.tls_certs_merge([Certificate::from_pem(pem.as_bytes())?]);
        }
    }
    if flag(Key::NoSystemCertificates)? {
        builder = builder.tls_certs_only([]);
    }
    Ok(HttpClient::new(Transport { client: builder.build()?, timeout: period(Key::Timeout)? }))
}

#[derive(Debug)]
struct Transport {
    client: Client,
    timeout: Duration,
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let (counter, mut sent) = watch::channel(0);
        let mut request = self.client.request(head.method, head.uri.to_string());
        let mut headers = head.headers;
        request = match body.content_length() {
            0 => request.body(Bytes::new()),
            length => {
                headers.insert(CONTENT_LENGTH, length.into());
                request.body(counted(body, counter))
            }
        };
        let handled = HANDLED.try_with(|bytes| *bytes).unwrap_or(0);
        let mut answer = std::pin::pin!(request.headers(headers).send());
        let answer = loop {
            let allowed = allowance(self.timeout, *sent.borrow_and_update(), handled);
            tokio::select! {
                biased;
                answer = &mut answer => break answer.map_err(failed)?,
                Ok(()) = sent.changed() => {}
                () = sleep(allowed) => return Err(stalled(allowed)),
            }
        };
        Ok(hyper::Response::from(answer).map(|body| watched(body, self.timeout)))
    }
}

/// Counts the bytes as the connection takes them.
fn counted(body: HttpRequestBody, counter: watch::Sender<u64>) -> Body {
    let pieces = body.into_data_stream().map_ok(|mut bytes| {
        let piece = move || (!bytes.is_empty()).then(|| bytes.split_to(bytes.len().min(PIECE)));
        stream::iter(std::iter::from_fn(piece).map(Ok::<_, HttpError>))
    });
    let count = move |piece: &Bytes| counter.send_modify(|sent| *sent += piece.len() as u64);
    Body::wrap_stream(pieces.try_flatten().inspect_ok(count))
}

fn watched(body: Body, limit: Duration) -> HttpResponseBody {
    HttpResponseBody::new(StreamBody::new(stream::try_unfold(body, move |mut body| async move {
        let frame = timeout(limit, body.frame()).await.map_err(|_| stalled(limit))?;
        Ok(frame.transpose().map_err(failed)?.map(|frame| (frame, body)))
    })))
}

fn stalled(span: Duration) -> HttpError {
    let span = humantime::format_duration(span);
    let cause = format!(
        "nothing moved for {span}\nhint: check the store and the network, or raise `timeout` in `options`"
    );
    HttpError::new_boxed(HttpErrorKind::Timeout, cause.into())
}

/// The kind tells the library whether to try again. Every request that zipper makes may be repeated.
fn failed(error: reqwest::Error) -> HttpError {
    let kind = match &error {
        error if error.is_timeout() => HttpErrorKind::Timeout,
        error if error.is_connect() => HttpErrorKind::Connect,
        error if error.is_request() => HttpErrorKind::Request,
        _ => HttpErrorKind::Unknown,
    };
    // A URL may hold a signature.
    HttpError::new_boxed(kind, format!("{:#}", anyhow!(error.without_url())).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_allowed_for_the_work_that_cannot_be_seen() {
        let seconds = |sent, handled| allowance(Duration::from_secs(30), sent, handled).as_secs();
        assert_eq!(seconds(1000, 1000), 30);
        assert_eq!(seconds(2 << 20, 0), 90);
        assert_eq!(seconds(1 << 30, 0), 270);
        assert_eq!(seconds(0, 2 << 30), 1950);
        assert_eq!(allowance(Duration::MAX, u64::MAX, u64::MAX), Duration::MAX);
    }
}
