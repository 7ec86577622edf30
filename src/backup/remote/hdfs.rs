//! Writes to HDFS. The library's object store would leave a backup open to all, and a copy half made
//! under its final name.
//!
//! A file is filled as `.NAME.zipper-123`, which Hive and listings pass over, and is then renamed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::aws::AmazonS3ConfigKey;
use object_store::path::Path;
use tokio::runtime::Runtime;

use crate::config::Secret;
use crate::failpoint::step;

const STAGED: &str = ".zipper-";
/// The most that is written in one `timeout`.
const PIECE: usize = 1 << 20;

pub struct Hdfs {
    pub store: Arc<HdfsObjectStore>,
    client: Client,
    root: String,
    timeout: Duration,
    writing: WriteOptions,
    is_private: AtomicBool,
}

pub fn is_staged(name: &str) -> bool {
    name.starts_with('.')
        && name.rsplit_once(STAGED).is_some_and(|(_, it)| it.parse::<u64>().is_ok())
}

/// Without the Java stack that a NameNode adds, and with a remedy where one is known.
pub fn explained(error: &str) -> String {
    let cause = error.split("\n\tat ").next().unwrap_or(error);
    let cause = cause.trim_start_matches("Generic HdfsObjectStore error: ");
    let hint = if ["GSSAPI", "SASL", "SIMPLE authentication"].iter().any(|it| cause.contains(it)) {
        "\nhint: run kinit, or set `principal` and `keytab` in `options`; Hadoop's settings must name kerberos too"
    } else if cause.contains("Permission denied") {
        "\nhint: give the folder to that user, or set `user` in `options`"
    } else {
        ""
    };
    format!("{cause}{hint}")
}

impl Hdfs {
    /// `service` is a NameNode, a name service, or empty for `fs.defaultFS`.
    pub fn new(
        (service, root): (&str, &Path),
        options: &BTreeMap<String, Secret>,
        runtime: &Runtime,
    ) -> Result<Hdfs> {
        let mut builder = ClientBuilder::new().with_io_runtime(runtime.handle().clone());
        if !service.is_empty() {
            builder = builder.with_url(format!("hdfs://{service}"));
        }
        let (mut hadoop, mut timeout) = (Vec::new(), Duration::from_secs(30));
        let mut writing = WriteOptions::default().create_parent(false);
        for (name, value) in options.iter().map(|(name, value)| (name.as_str(), value.reveal())) {
            match name {
                "user" => builder = builder.with_user(value),
                "principal" => builder = builder.with_kerberos_principal(value),
                "keytab" => builder = builder.with_kerberos_keytab(value),
                "conf_dir" => builder = builder.with_config_dir(value),
                "timeout" => {
                    timeout = humantime::parse_duration(value)
                        .context("the option `timeout` must be such as 30s")?;
                }
                // The client takes these two from the NameNode unless a write names them.
                "dfs.replication" => {
                    writing.replication =
                        Some(value.parse().context("`dfs.replication` must be a number")?);
                }
                "dfs.blocksize" => {
                    writing.block_size =
                        Some(value.parse().context("`dfs.blocksize` must be a number of bytes")?);
                }
                _ if name.contains('.') => hadoop.push((name, value)),
                // One section's options may serve a bucket too.
                _ => ensure!(
                    name.parse::<AmazonS3ConfigKey>().is_ok(),
                    "unknown HDFS option `{name}`\nhint: give user, principal, keytab, conf_dir, timeout, \
                     or a Hadoop setting in quotes"
                ),
            }
        }
        let client = builder.with_config(hadoop).build().map_err(|error| {
            anyhow!(
                "{error}\nhint: give hdfs://HOST:PORT/path, or for a name service set HADOOP_CONF_DIR to the \
                 folder of its hdfs-site.xml"
            )
        })?;
        let store = Arc::new(HdfsObjectStore::new(client.clone()));
        Ok(Hdfs {
            store,
            client,
            root: format!("/{root}"),
            timeout,
            writing,
            is_private: AtomicBool::new(false),
        })
    }

    /// The client would wait for a NameNode for ever.
    pub async fn answered<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        tokio::time::timeout(self.timeout, call).await.map_err(|_| {
            anyhow!(
                "HDFS has not answered for {}\nhint: check that a NameNode is active, or raise `timeout` in `options`",
                humantime::format_duration(self.timeout)
            )
        })
    }

    /// False if the file exists, and is not to be replaced.
    pub async fn write<E: Into<anyhow::Error>>(
        &self,
        path: &Path,
        content: impl Stream<Item = Result<Bytes, E>>,
        replaces: bool,
    ) -> Result<bool> {
        let path = format!("/{path}");
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let staged = format!("{folder}/.{name}{STAGED}{}", fastrand::u64(..));
        let mut file = match self.create(&staged).await? {
            Err(HdfsError::RPCError(kind, _)) if kind.ends_with("FileNotFoundException") => {
                self.make(folder).await?;
                self.create(&staged).await??
            }
            created => created?,
        };
        let written = async {
            let mut content = std::pin::pin!(content);
            while let Some(mut bytes) =
                self.answered(content.try_next()).await?.map_err(Into::into)?
            {
                while !bytes.is_empty() {
                    self.answered(file.write_bytes(bytes.split_to(bytes.len().min(PIECE))))
                        .await??;
                }
            }
            self.answered(file.close()).await??;
            step("file staged on HDFS");
            match self.answered(self.client.rename(&staged, &path, replaces)).await? {
                Err(HdfsError::AlreadyExists(_)) => Ok(false),
                renamed => anyhow::Ok(renamed.map(|()| true)?),
            }
        };
        let written = written.await;
        if !matches!(written, Ok(true)) {
            let _ = self.answered(self.client.delete(&staged, false)).await;
        }
        written
    }

    async fn create(&self, path: &str) -> Result<Result<FileWriter, HdfsError>> {
        let mode = if self.is_private.load(Ordering::Relaxed) { 0o600 } else { 0o644 };
        let options = self.writing.clone().permission(mode);
        self.answered(self.client.create(path, options)).await
    }

    /// One by one, as a folder that is made on the way gets its parent's mode, be that 777.
    async fn make(&self, folder: &str) -> Result<()> {
        for end in folder.match_indices('/').skip(1).map(|(at, _)| at).chain([folder.len()]) {
            let is_private = self.is_private.load(Ordering::Relaxed) && end >= self.root.len();
            let mode = if is_private { 0o700 } else { 0o755 };
            self.answered(self.client.mkdirs(&folder[..end], mode, false)).await??;
        }
        Ok(())
    }

    /// The files that it writes from now on are for their owner alone.
    pub fn keep_private(&self) {
        self.is_private.store(true, Ordering::Relaxed);
    }

    /// The path of each file that is still being filled, and the name from the root that it is to have.
    pub async fn staged(&self) -> Result<Vec<(String, String)>> {
        let (mut staged, mut folders) = (Vec::new(), vec![self.root.clone()]);
        while let Some(folder) = folders.pop() {
            let files = match self.answered(self.client.list_status(&folder, false)).await? {
                Err(HdfsError::FileNotFound(_)) => continue,
                listed => listed?,
            };
            for file in files {
                let inside =
                    file.path.strip_prefix(&self.root).unwrap_or_default().trim_start_matches('/');
                let (within, name) = inside.split_at(inside.rfind('/').map_or(0, |at| at + 1));
                // Beside a backup, other folders are someone else's.
                let is_foreign = self.is_private.load(Ordering::Relaxed)
                    && !matches!(
                        inside.split('/').next(),
                        Some("deltas" | "checkpoints" | "cluster")
                    );
                if file.isdir && !is_foreign {
                    folders.push(file.path.clone());
                } else if let Some((name, _)) = name.rsplit_once(STAGED).filter(|_| is_staged(name))
                {
                    staged.push((
                        file.path.clone(),
                        format!("{within}{}", name.trim_start_matches('.')),
                    ));
                }
            }
        }
        Ok(staged)
    }

    /// Whether it is open for writing, in which case the client would leave out its last block.
    /// The client does not say, but the NameNode counts that block as full.
    pub async fn is_being_written(&self, path: &Path) -> Result<bool> {
        let path = format!("/{path}");
        let status = self.answered(self.client.get_file_info(&path)).await??;
        let used = self.answered(self.client.get_content_summary(&path)).await??;
        let is_more =
            used.space_consumed > used.length * u64::from(status.replication.unwrap_or(1));
        // The parity of erasure coding takes room too, but seldom a number of whole blocks.
        Ok(is_more && used.space_consumed.is_multiple_of(status.blocksize.unwrap_or(1)))
    }

    /// A file, or a folder with all that is in it.
    pub async fn delete(&self, path: &str) -> Result<()> {
        Ok(self.answered(self.client.delete(path, true)).await?.map(drop)?)
    }
}
