//! Writes to S3, and finds the parts that a killed upload left there, which no listing of objects shows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::client::HttpRequestBody;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::signer::{SignedUrlOptions, Signer};
use object_store::{ClientOptions, Error, RetryConfig};
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

use super::fence::{CannotFence, Fence, HEADERS};
use super::transport;
use crate::config::Secret;

pub struct S3 {
    pub store: Arc<AmazonS3>,
    settings: AmazonS3Builder,
    /// Once a trial has shown which holds.
    fence: OnceCell<Fence>,
}

/// A multipart upload that has been neither completed nor aborted.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Upload {
    pub key: String,
    upload_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Page {
    upload: Vec<Upload>,
    is_truncated: bool,
    next_key_marker: String,
    next_upload_id_marker: String,
}

impl S3 {
    pub fn new(bucket: &str, options: &BTreeMap<String, Secret>) -> Result<S3> {
        // Failing soon is safe: the next round tries again, and `status` tells of it meanwhile.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        let mut settings = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .with_http_connector(transport::Connector);
        for (name, value) in options {
            let key = name.parse().map_err(|_| anyhow!("unknown S3 option `{name}`\nhint: the usual ones are endpoint, region, access_key_id, secret_access_key and allow_http"))?;
            settings = settings.with_config(key, value.reveal());
        }
        let store = settings.clone().build().map_err(|error| anyhow!("{error}"))?;
        Ok(S3 { store: Arc::new(store), settings, fence: OnceCell::new() })
    }

    /// The first call tries each way in `folder`. `url` is for the refusal.
    pub async fn fence(&self, folder: &Path, url: &str) -> Result<&Fence> {
        let find = async {
            for header in [None].into_iter().chain(HEADERS.map(Some)) {
                let fence = match header {
                    None => Fence::IfNoneMatch(Arc::clone(&self.store)),
                    Some(header) => Fence::Header(self.sending(header)?),
                };
                if fence.holds(&self.store, folder).await? {
                    return Ok(fence);
                }
            }
            Err(CannotFence(url.into()).into())
        };
        self.fence.get_or_try_init(|| find).await
    }

    fn sending(&self, header: &'static str) -> Result<AmazonS3> {
        let header = (HeaderName::from_static(header), HeaderValue::from_static("true"));
        let mut options = ClientOptions::new().with_default_headers(HeaderMap::from_iter([header]));
        for key in transport::OPTIONS {
            if let Some(value) = self.settings.get_config_value(&AmazonS3ConfigKey::Client(key)) {
                options = options.with_config(key, value);
            }
        }
        Ok(self.settings.clone().with_client_options(options).build()?)
    }

    pub async fn upload(&self, path: Path, file: &std::path::Path) -> Result<()> {
        let input = tokio::fs::File::open(file).await?;
        let size = input.metadata().await?.len();
        let mut input = tokio::io::BufReader::with_capacity(1 << 20, input);
        let mut out = BufWriter::new(self.store.clone(), path).with_max_concurrency(2);
        if let Err(error) = tokio::io::copy_buf(&mut input, &mut out).await {
            let _ = out.abort().await;
            return Err(error.into());
        }
        Ok(transport::handling(size, out.shutdown()).await?)
    }

    /// The library has no call for this, but signs the request.
    pub async fn unfinished(&self, folder: &Path) -> Result<Vec<Upload>> {
        let setting = |key| self.settings.get_config_value(&key);
        // Signing would look for credentials that this store was set up to do without.
        if transport::is_on("skip_signature", setting(AmazonS3ConfigKey::SkipSignature))? {
            return Ok(Vec::new());
        }
        let client = transport::client(|key| setting(AmazonS3ConfigKey::Client(key)))?;
        let prefix = if folder.as_ref().is_empty() { String::new() } else { format!("{folder}/") };
        let (mut uploads, mut after) = (Vec::new(), Vec::new());
        loop {
            let query = [("uploads", String::new()), ("prefix", prefix.clone())];
            let query = SignedUrlOptions::new().with_query(query.into_iter().chain(after.clone()));
            let (bucket, life) = (Path::default(), Duration::from_secs(900));
            let url = self.store.signed_url_opts(Method::GET, &bucket, life, &query).await?;
            let request = hyper::Request::get(url.as_str()).body(HttpRequestBody::empty())?;
            let answer = client.execute(request).await?;
            // The body of a refusal can repeat the signature.
            ensure!(answer.status().is_success(), "the store answers {}", answer.status());
            let page: Page = quick_xml::de::from_reader(&*answer.into_body().bytes().await?)
                .context("the store's answer is not a list of uploads")?;
            uploads.extend(page.upload);
            let next = vec![
                ("key-marker", page.next_key_marker),
                ("upload-id-marker", page.next_upload_id_marker),
            ];
            if !page.is_truncated || std::mem::replace(&mut after, next) == after {
                return Ok(uploads);
            }
        }
    }

    pub async fn abort(&self, Upload { key, upload_id }: &Upload) -> Result<()> {
        match self.store.abort_multipart(&Path::parse(key)?, upload_id).await {
            Err(Error::NotFound { .. }) => Ok(()),
            aborted => Ok(aborted?),
        }
    }
}
