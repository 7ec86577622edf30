//! Finds how a store can be made to refuse a name that is taken, which is what keeps a second
//! writer out. Aliyun OSS rejects S3's way and Tencent COS ignores it, but each has a header of its own.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};

pub const HEADERS: [&str; 2] = ["x-oss-forbid-overwrite", "x-cos-forbid-overwrite"];
/// What the name of a trial's object starts with.
pub const TRIAL: &str = "_FENCE-";

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} cannot keep a second writer out: it heeds none of If-None-Match, x-oss-forbid-overwrite and \
     x-cos-forbid-overwrite\nhint: on Aliyun OSS or Tencent COS, use a bucket that has never had \
     versioning; otherwise use another store, HDFS or a directory"
)]
pub struct CannotFence(pub String);

pub enum Fence {
    IfNoneMatch(Arc<AmazonS3>),
    /// A client that sends one of `HEADERS` with every request.
    Header(AmazonS3),
}

impl Fence {
    /// False if the name is taken.
    pub async fn create(&self, path: &Path, bytes: Bytes) -> Result<bool, Error> {
        let written = match self {
            Fence::IfNoneMatch(store) => {
                store.put_opts(path, bytes.into(), PutMode::Create.into()).await
            }
            Fence::Header(store) => store.put(path, bytes.into()).await,
        };
        match written {
            Err(Error::AlreadyExists { .. }) => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// Creates one name twice. `store` is the plain client.
    pub async fn holds(&self, store: &AmazonS3, folder: &Path) -> Result<bool> {
        let path = folder.clone().join(format!("{TRIAL}{:016x}", fastrand::u64(..)));
        let trial = async {
            self.create(&path, "first".into()).await?;
            let is_refused = !self.create(&path, "second".into()).await?;
            Ok(is_refused && store.get(&path).await?.bytes().await? == "first")
        };
        let holds = match trial.await {
            Err(error) if is_unsupported(&error) => false,
            tried => tried?,
        };
        // One that stays behind does no harm, as listings pass over it.
        let _ = store.delete(&path).await;
        Ok(holds)
    }
}

/// Any other failure may be an outage, which says nothing of the store's ways.
fn is_unsupported(error: &Error) -> bool {
    let text = error.to_string();
    matches!(error, Error::NotImplemented { .. })
        || ["NotImplemented", "501 Not Implemented"].iter().any(|it| text.contains(it))
}
