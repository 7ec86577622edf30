//! A directory or an S3 prefix, behind blocking calls.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use crate::config::Secret;

pub struct Remote {
    pub url: String,
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    runtime: Runtime,
}

impl Remote {
    /// Reaches nothing yet. S3 takes the usual `AWS_*` variables, and then `options`.
    pub fn new(url: &str, options: &BTreeMap<String, Secret>) -> Result<Remote> {
        let (store, prefix): (Arc<dyn ObjectStore>, Path) = match url.split_once("://") {
            Some(("s3" | "s3a", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.contains('@') {
                    bail!(
                        "an S3 URL takes no credentials\nhint: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                    );
                }
                // Failing soon is safe: the next round tries again, and `status` tells of it meanwhile.
                let retry = RetryConfig {
                    max_retries: 3,
                    retry_timeout: Duration::from_secs(10),
                    ..RetryConfig::default()
                };
                let mut builder =
                    AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
                for (name, value) in options {
                    let key = name.parse().map_err(|_| anyhow!("unknown S3 option `{name}`\nhint: the usual ones are endpoint, region, access_key_id, secret_access_key and allow_http"))?;
                    builder = builder.with_config(key, value.reveal());
                }
                (
                    Arc::new(builder.build().with_context(|| format!("cannot use {url}"))?),
                    Path::parse(prefix)?,
                )
            }
            Some((scheme, _)) if scheme != "file" => {
                bail!("cannot use a {scheme}:// URL\nhint: give s3://bucket/prefix, or a directory")
            }
            local => {
                let dir = std::path::absolute(local.map_or(url, |(_, path)| path))?;
                (
                    Arc::new(LocalFileSystem::new().with_fsync(true)),
                    Path::from_absolute_path(lexical(dir))?,
                )
            }
        };
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Remote { url: url.trim_end_matches('/').into(), store, prefix, runtime })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    /// The object's place, for messages.
    pub fn place(&self, name: &str) -> PathBuf {
        format!("{}/{name}", self.url).into()
    }

    fn run<T>(&self, verb: &str, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        // The client's errors repeat their causes, so the chain is not printed again.
        self.runtime
            .block_on(work)
            .map_err(|error| anyhow!("cannot {verb} {}: {error}", self.place(name).display()))
    }

    /// The names of the objects directly in a folder, sorted.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.run("list", folder, async {
            let listed = self.store.list_with_delimiter(Some(&self.path(folder))).await?.objects;
            let mut names: Vec<String> =
                listed.iter().filter_map(|o| Some(o.location.filename()?.into())).collect();
            names.sort();
            Ok(names)
        })
    }

    /// The names of the folders directly in a folder.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.run("list", folder, async {
            let listed = self.store.list_with_delimiter(Some(&self.path(folder))).await?;
            Ok(listed.common_prefixes.iter().filter_map(|p| Some(p.filename()?.into())).collect())
        })
    }

    /// The size of every object under a folder, by its path from there.
    pub fn sizes(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        self.run("list", folder, async {
            let (root, mut sizes) = (self.path(folder), BTreeMap::new());
            let mut objects = self.store.list(Some(&root));
            while let Some(object) = objects.try_next().await? {
                let path = object.location.prefix_match(&root).map(Path::from_iter);
                sizes.extend(path.map(|path| (path.to_string(), object.size)));
            }
            Ok(sizes)
        })
    }

    /// Copies an object within the store.
    pub fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.run("copy", from, async {
            Ok(self.store.copy(&self.path(from), &self.path(to)).await?)
        })
    }

    /// False if there is no such object.
    pub fn read(&self, name: &str, out: &mut impl Write) -> Result<bool> {
        self.run("read", name, async {
            let mut parts = match self.store.get(&self.path(name)).await {
                Err(Error::NotFound { .. }) => return Ok(false),
                found => found?.into_stream(),
            };
            while let Some(part) = parts.try_next().await? {
                out.write_all(&part)?;
            }
            Ok(true)
        })
    }

    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        Ok(self.read(name, &mut bytes)?.then_some(bytes))
    }

    /// The URL of the nearest folder above that has this object. One that cannot be read is passed
    /// over, as credentials are often limited to the prefix.
    pub fn enclosing(&self, name: &str) -> Option<&str> {
        let (mut folder, mut url) = (Vec::from_iter(self.prefix.parts()), self.url.as_str());
        while folder.pop().is_some() {
            url = url.rsplit_once('/')?.0;
            let path: Path = folder.iter().cloned().chain([name.into()]).collect();
            if self.runtime.block_on(self.store.head(&path)).is_ok() {
                return Some(url);
            }
        }
        None
    }

    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.run("write", name, async {
            Ok(self.store.put(&self.path(name), bytes.into()).await.map(drop)?)
        })
    }

    /// False if the object exists, in which case it stays as it is.
    pub fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        self.run("write", name, async {
            match self.store.put_opts(&self.path(name), bytes.into(), PutMode::Create.into()).await
            {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                written => Ok(written.map(|_| true)?),
            }
        })
    }

    pub fn upload(&self, name: &str, file: &std::path::Path) -> Result<()> {
        self.run("write", name, async {
            let input = tokio::fs::File::open(file).await?;
            let mut input = tokio::io::BufReader::with_capacity(1 << 20, input);
            let mut out =
                BufWriter::new(Arc::clone(&self.store), self.path(name)).with_max_concurrency(2);
            if let Err(error) = tokio::io::copy_buf(&mut input, &mut out).await {
                let _ = out.abort().await;
                return Err(error.into());
            }
            Ok(out.shutdown().await?)
        })
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.run("delete", name, async {
            match self.store.delete(&self.path(name)).await {
                Err(Error::NotFound { .. }) => Ok(()),
                deleted => Ok(deleted?),
            }
        })
    }
}

/// An object's path cannot hold `..`.
fn lexical(path: PathBuf) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            std::path::Component::ParentDir => drop(path.pop()),
            part => path.push(part),
        }
        path
    })
}
