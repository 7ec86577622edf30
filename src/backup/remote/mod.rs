//! A directory, an S3 prefix or a folder on HDFS, behind blocking calls.

mod directory;
mod fence;
mod hdfs;
mod s3;
mod transport;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;
use tokio_util::io::ReaderStream;

use crate::config::Secret;
use directory::Directory;
pub use fence::CannotFence;
use hdfs::Hdfs;
use s3::S3;

/// The pauses, in milliseconds, between tries at an object that another request is making.
const CONFLICT_PAUSES: [u64; 5] = [100, 200, 400, 800, 1600];

enum Kind {
    Directory(Directory),
    S3(Box<S3>),
    Hdfs(Box<Hdfs>),
}

pub struct Remote {
    pub url: String,
    store: Arc<dyn ObjectStore>,
    kind: Kind,
    prefix: Path,
    runtime: Arc<Runtime>,
}

impl Remote {
    /// Reaches nothing yet. S3 takes the usual `AWS_*` variables, and then `options`.
    pub fn new(url: &str, options: &BTreeMap<String, Secret>) -> Result<Remote> {
        let runtime = runtime_for(url)?;
        let (store, kind, prefix): (Arc<dyn ObjectStore>, _, _) = match url.split_once("://") {
            Some(("s3" | "s3a", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.contains('@') {
                    bail!(
                        "an S3 URL takes no credentials\nhint: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                    );
                }
                let s3 = S3::new(bucket, options).with_context(|| format!("cannot use {url}"))?;
                (s3.store.clone(), Kind::S3(Box::new(s3)), Path::parse(prefix)?)
            }
            Some(("hdfs", rest)) => {
                let (service, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                ensure!(
                    !service.contains('@'),
                    "an HDFS URL takes no user\nhint: set `user` in `options`"
                );
                let prefix = Path::parse(prefix)?;
                let hdfs = Hdfs::new((service, &prefix), options, &runtime)
                    .map_err(|error| anyhow!("cannot use {url}: {error:#}"))?;
                (hdfs.store.clone(), Kind::Hdfs(Box::new(hdfs)), prefix)
            }
            Some((scheme, _)) if scheme != "file" => {
                bail!(
                    "cannot use a {scheme}:// URL\nhint: give s3://bucket/prefix, hdfs://service/path, or a directory. OSS and COS are s3:// with their `endpoint`"
                )
            }
            local => {
                check_is_no_url(url)?;
                let root = lexical(std::path::absolute(local.map_or(url, |(_, path)| path))?);
                let prefix = Path::from_absolute_path(&root)?;
                let store = LocalFileSystem::new().with_fsync(true);
                (Arc::new(store), Kind::Directory(Directory { root, is_private: true }), prefix)
            }
        };
        Ok(Remote { url: url.trim_end_matches('/').into(), store, kind, prefix, runtime })
    }

    /// For files that are made to be read, which in a directory follow the umask.
    pub fn for_readers(url: &str, options: &BTreeMap<String, Secret>) -> Result<Remote> {
        let mut remote = Remote::new(url, options)?;
        if let Kind::Directory(directory) = &mut remote.kind {
            directory.is_private = false;
            remote.url = format!("file://{}", directory.root.display());
        }
        Ok(remote)
    }

    fn path(&self, name: &str) -> Path {
        // A listed name is already as the store spells it.
        let name = Path::parse(name).unwrap_or_else(|_| Path::from(name));
        self.prefix.parts().chain(name.parts()).collect()
    }

    /// S3's transport has limits of its own.
    async fn answered<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        match &self.kind {
            Kind::Hdfs(hdfs) => hdfs.answered(call).await,
            _ => Ok(call.await),
        }
    }

    /// Its path within the store, which has no `..`.
    pub fn prefix(&self) -> &str {
        self.prefix.as_ref()
    }

    /// The object's place, for messages.
    pub fn place(&self, name: &str) -> PathBuf {
        format!("{}/{name}", self.url).trim_end_matches('/').into()
    }

    fn run<T>(&self, verb: &str, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        // The client's errors repeat their causes, so the chain is not printed again.
        self.runtime.block_on(work).map_err(|error| {
            let text = error.to_string();
            let text =
                if matches!(self.kind, Kind::Hdfs(_)) { hdfs::explained(&text) } else { text };
            anyhow!("cannot {verb} {}: {text}", self.place(name).display())
        })
    }

    /// The names of the objects directly in a folder, sorted.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.run("list", folder, async {
            let listed =
                self.answered(self.store.list_with_delimiter(Some(&self.path(folder)))).await??;
            let names = listed.objects.iter().filter_map(|it| it.location.filename());
            let mut names =
                Vec::from_iter(names.filter(|name| !is_scratch(name)).map(String::from));
            names.sort();
            Ok(names)
        })
    }

    /// The names of the folders directly in a folder.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.run("list", folder, async {
            let listed =
                self.answered(self.store.list_with_delimiter(Some(&self.path(folder)))).await??;
            Ok(listed.common_prefixes.iter().filter_map(|p| Some(p.filename()?.into())).collect())
        })
    }

    /// The size of every object under a folder, by its path from there.
    pub fn sizes(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        self.run("list", folder, async {
            let (root, mut sizes) = (self.path(folder), BTreeMap::new());
            let mut objects = self.store.list(Some(&root));
            while let Some(object) = self.answered(objects.try_next()).await?? {
                if object.location.filename().is_some_and(is_scratch) {
                    continue;
                }
                let path = object.location.prefix_match(&root).map(Path::from_iter);
                sizes.extend(path.map(|path| (path.to_string(), object.size)));
            }
            Ok(sizes)
        })
    }

    /// Copies an object of this size within the store.
    pub fn copy(&self, from: &str, to: &str, size: u64) -> Result<()> {
        self.run("copy", from, async {
            if let Kind::Hdfs(hdfs) = &self.kind {
                let content = self.answered(self.store.get(&self.path(from))).await??.into_stream();
                return hdfs.write(&self.path(to), content, true).await.map(drop);
            }
            Ok(transport::handling(size, self.store.copy(&self.path(from), &self.path(to))).await?)
        })
    }

    /// False if there is no such object. Only a failure of `out` is an `io::Error`.
    pub fn read(&self, name: &str, out: &mut impl Write) -> Result<bool> {
        self.read_part(name, None, out)
    }

    /// The same for some of its bytes.
    pub fn read_part(
        &self,
        name: &str,
        part: Option<Range<u64>>,
        out: &mut impl Write,
    ) -> Result<bool> {
        let mut written = Ok(());
        let found = self.run("read", name, async {
            let (path, part) = (self.path(name), GetOptions::default().with_range(part));
            let mut answer = match self.answered(self.store.get_opts(&path, part)).await? {
                Err(Error::NotFound { .. }) => return Ok(false),
                found => found?,
            };
            let (Range { start: mut done, end }, tag) =
                (answer.range.clone(), answer.meta.e_tag.clone());
            // The library resumes only in a download's first seconds. This does while it gains.
            loop {
                let (before, mut parts) = (done, answer.into_stream());
                loop {
                    match parts.try_next().await {
                        Ok(Some(part)) => {
                            written = out.write_all(&part);
                            if written.is_err() {
                                return Ok(true);
                            }
                            done += part.len() as u64;
                        }
                        Ok(None) => return Ok(true),
                        Err(_) if done == end => return Ok(true),
                        Err(_) if done > before && tag.is_some() => break,
                        Err(error) => return Err(error.into()),
                    }
                }
                let range = Some(GetRange::Bounded(done..end));
                let rest = GetOptions { range, if_match: tag.clone(), ..GetOptions::default() };
                answer = self.answered(self.store.get_opts(&path, rest)).await??;
            }
        });
        written?;
        found
    }

    pub fn size(&self, name: &str) -> Result<u64> {
        self.run("read", name, async {
            Ok(self.answered(self.store.head(&self.path(name))).await??.size)
        })
    }

    /// An object cannot be seen before it is whole, but a file on HDFS can.
    pub fn is_being_written(&self, name: &str) -> Result<bool> {
        let Kind::Hdfs(hdfs) = &self.kind else { return Ok(false) };
        self.run("read", name, hdfs.is_being_written(&self.path(name)))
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
            if matches!(self.runtime.block_on(self.answered(self.store.head(&path))), Ok(Ok(_))) {
                return Some(url);
            }
        }
        None
    }

    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.run("write", name, async {
            match &self.kind {
                Kind::Directory(directory) => Ok(directory.put(name, &*bytes)?),
                Kind::S3(_) => {
                    Ok(self.store.put(&self.path(name), bytes.into()).await.map(drop)?)
                }
                Kind::Hdfs(hdfs) => {
                    hdfs.write(&self.path(name), whole(bytes.into()), true).await.map(drop)
                }
            }
        })
    }

    /// Makes an object unless it exists, and otherwise returns what it holds. That may come from an
    /// earlier request of the caller's, whose answer was lost.
    pub fn create(&self, name: &str, bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let (bytes, mut pauses) = (Bytes::from(bytes), CONFLICT_PAUSES.into_iter());
        while !self.try_create(name, bytes.clone())? {
            if let Some(there) = self.get(name)? {
                return Ok(Some(there));
            }
            // S3 also refuses a request that overlaps another, which may yet fail.
            let Some(pause) = pauses.next() else {
                bail!(
                    "cannot write {}: the store says that another request for it is under way\n\
                     hint: try again",
                    self.place(name).display()
                );
            };
            std::thread::sleep(Duration::from_millis(pause));
        }
        Ok(None)
    }

    /// Fails with `CannotFence` unless `create` can be relied on.
    pub fn check_fence(&self) -> Result<()> {
        let Kind::S3(s3) = &self.kind else { return Ok(()) };
        self.runtime.block_on(s3.fence(&self.prefix, &self.url)).map(drop).map_err(|error| {
            if error.is::<CannotFence>() {
                error
            } else {
                anyhow!("cannot write to {}: {error}", self.url)
            }
        })
    }

    fn try_create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        self.check_fence()?;
        self.run("write", name, async {
            match &self.kind {
                Kind::Directory(directory) => Ok(directory.create(name, &*bytes)?),
                Kind::S3(s3) => Ok(s3
                    .fence(&self.prefix, &self.url)
                    .await?
                    .create(&self.path(name), bytes)
                    .await?),
                Kind::Hdfs(hdfs) => hdfs.write(&self.path(name), whole(bytes), false).await,
            }
        })
    }

    pub fn upload(&self, name: &str, file: &std::path::Path) -> Result<()> {
        self.run("write", name, async {
            match &self.kind {
                Kind::Directory(directory) => Ok(directory.put(name, File::open(file)?)?),
                Kind::S3(s3) => s3.upload(self.path(name), file).await,
                Kind::Hdfs(hdfs) => {
                    let content =
                        ReaderStream::with_capacity(tokio::fs::File::open(file).await?, 1 << 20);
                    hdfs.write(&self.path(name), content, true).await.map(drop)
                }
            }
        })
    }

    /// Closes a backup to other users. A bucket's own policy says who reads that.
    pub fn close_to_others(&self) -> Result<()> {
        if let Kind::Hdfs(hdfs) = &self.kind {
            hdfs.keep_private();
        }
        let Kind::Directory(directory) = &self.kind else { return Ok(()) };
        directory.close_to_others().map_err(|error| {
            anyhow!(
                "cannot close {} to other users: {error}\nhint: give it to the user that runs zipper",
                self.url
            )
        })
    }

    /// Removes what killed writes left behind, if `is_abandoned` says so of the name that it was to have.
    pub fn remove_unfinished(&self, is_abandoned: impl Fn(&str) -> Result<bool>) -> Result<()> {
        let failed = |error: anyhow::Error, hint: &str| {
            anyhow!("cannot remove unfinished uploads from {}: {error}\nhint: {hint}", self.url)
        };
        let not_ours = |error| failed(error, "give it to the user that runs zipper");
        let s3 = match &self.kind {
            Kind::S3(s3) => s3,
            Kind::Hdfs(hdfs) => {
                for (path, name) in self.runtime.block_on(hdfs.staged()).map_err(not_ours)? {
                    if is_abandoned(&name)? {
                        self.runtime.block_on(hdfs.delete(&path)).map_err(not_ours)?;
                    }
                }
                return Ok(());
            }
            Kind::Directory(directory) => {
                return directory.remove_staged(is_abandoned).map_err(not_ours);
            }
        };
        let hint = "the credentials need s3:ListBucketMultipartUploads and s3:AbortMultipartUpload";
        let failed = |error| failed(error, hint);
        for upload in self.runtime.block_on(s3.unfinished(&self.prefix)).map_err(failed)? {
            let Ok(path) = Path::parse(&upload.key) else { continue };
            if let Some(name) = path.prefix_match(&self.prefix).map(Path::from_iter)
                && is_abandoned(name.as_ref())?
            {
                self.runtime.block_on(s3.abort(&upload)).map_err(failed)?;
            }
        }
        Ok(())
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.run("delete", name, async {
            match self.answered(self.store.delete(&self.path(name))).await? {
                Err(Error::NotFound { .. }) => Ok(()),
                deleted => Ok(deleted?),
            }
        })
    }

    /// Deletes all that is in a folder. The object `last` outlasts the others.
    pub fn delete_folder(&self, folder: &str, last: &str) -> Result<()> {
        match &self.kind {
            Kind::Hdfs(hdfs) => {
                self.run("delete", folder, hdfs.delete(&format!("/{}", self.path(folder))))
            }
            Kind::Directory(directory) => {
                self.run("delete", folder, async { Ok(directory.delete_folder(folder, last)?) })
            }
            Kind::S3(_) => {
                let names = self.sizes(folder)?.into_keys().filter(|name| name != last);
                names
                    .chain([last.into()])
                    .try_for_each(|name| self.delete(&format!("{folder}/{name}")))
            }
        }
    }
}

fn runtime_for(url: &str) -> Result<Arc<Runtime>> {
    // The HDFS client shares its connections across the process, so they must outlive any one user.
    static SHARED: OnceLock<Arc<Runtime>> = OnceLock::new();
    let is_hdfs = url.starts_with("hdfs:");
    if let Some(shared) = SHARED.get().filter(|_| is_hdfs) {
        return Ok(Arc::clone(shared));
    }
    let own = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    Ok(if is_hdfs { Arc::clone(SHARED.get_or_init(|| Arc::new(own))) } else { Arc::new(own) })
}

/// Hadoop takes `hdfs:/path`, which would pass for a local folder.
pub fn check_is_no_url(path: &str) -> Result<()> {
    match path.split_once(":/") {
        Some((scheme @ ("hdfs" | "s3" | "s3a"), rest)) if !rest.starts_with('/') => {
            bail!(
                "{path} is not a whole URL\nhint: start it with {scheme}:// and the name service or the bucket"
            )
        }
        _ => Ok(()),
    }
}

fn is_scratch(name: &str) -> bool {
    name.starts_with(fence::TRIAL) || hdfs::is_staged(name)
}

fn whole(bytes: Bytes) -> impl Stream<Item = Result<Bytes>> {
    stream::iter([Ok(bytes)])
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
