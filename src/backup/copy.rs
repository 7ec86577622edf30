//! Keeps the backup up to date.
//!
//! The log is its own fence. An object is named by its first frame and can be created only once,
//! and each frame names the one before it. So of two directories that go separate ways, the first
//! to upload owns the backup, and the other finds its place taken.

use anyhow::{Result, bail};
use parking_lot::Mutex;

use super::checkpoints::hashes;
use super::download::{frames_of, objects};
use super::{Checkpoints, Remote};
use crate::deltas::{RawFrame, Segments, Tip};
use crate::disk;
use crate::fault::step;
use crate::model::time::{Micros, now};
use crate::proto::BackupHead;

const OBJECT_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "the backup at {0} holds history that this data directory does not, so another zipper writes \
     to it or once did\nhint: to carry on from the backup, `zipper restore --from {0}` into an \
     empty directory; to keep this directory, set backup.url to an empty place"
)]
pub struct Fenced(pub String);

pub struct Copy {
    pub remote: Remote,
    /// The backup's last frame. `None` until it has been checked against the local log.
    uploaded: Mutex<Option<Tip>>,
    mirroring: Mutex<()>,
    status: Mutex<CopyStatus>,
}

#[derive(Clone, Default)]
pub struct CopyStatus {
    /// The last frame known to be in the backup.
    pub sequence: Option<u64>,
    /// When the backup last had every frame.
    pub complete_at: Option<Micros>,
    pub problem: Option<String>,
}

pub(super) fn delta_name(first: u64) -> String {
    format!("deltas/{}", disk::numbered(first, "log"))
}

pub(super) fn manifest_name(sequence: u64) -> String {
    format!("checkpoints/{}", disk::numbered(sequence, "manifest"))
}

pub(super) fn file_name(hash: &str) -> String {
    format!("checkpoints/files/{hash}")
}

impl Copy {
    pub fn new(remote: Remote) -> Copy {
        Copy {
            remote,
            uploaded: Mutex::new(None),
            mirroring: Mutex::new(()),
            status: Mutex::default(),
        }
    }

    pub fn status(&self) -> CopyStatus {
        self.status.lock().clone()
    }

    /// Reads the backup while none of its files are being pruned.
    pub fn holding_still<T>(&self, read: impl FnOnce(&Remote) -> T) -> T {
        let _mirroring = self.mirroring.lock();
        read(&self.remote)
    }

    fn noting<T>(&self, result: Result<T>) -> Result<T> {
        self.status.lock().problem = result.as_ref().err().map(|error| format!("{error:#}"));
        result
    }

    /// Finds how far the backup goes, writing nothing.
    pub fn inspect(&self, segments: &Segments, tip: Tip) -> Result<()> {
        let (found, _) = self.noting(self.find_end(segments, tip))?;
        self.status.lock().sequence = Some(found.sequence);
        Ok(())
    }

    /// Uploads the frames that `log` gives, which is asked once this upload has its turn.
    pub fn upload_deltas(&self, log: impl FnOnce() -> (Segments, Tip)) -> Result<()> {
        let mut uploaded = self.uploaded.lock();
        let (began, (segments, tip)) = (now(), log());
        let mut upload = || {
            // After a failure, nothing is known of what arrived.
            let from = match uploaded.take() {
                Some(known) => known,
                None => {
                    let (end, abandoned) = self.find_end(&segments, tip)?;
                    abandoned
                        .iter()
                        .rev()
                        .try_for_each(|&first| self.remote.delete(&delta_name(first)))?;
                    end
                }
            };
            self.status.lock().sequence = Some(from.sequence);
            self.upload_after(from, &segments, tip)
        };
        self.noting(upload())?;
        *uploaded = Some(tip);
        *self.status.lock() =
            CopyStatus { sequence: Some(tip.sequence), complete_at: Some(began), problem: None };
        Ok(())
    }

    fn upload_after(&self, from: Tip, segments: &Segments, tip: Tip) -> Result<()> {
        if from.sequence == tip.sequence {
            return Ok(());
        }
        let (mut first, mut bytes, mut in_commit) = (from.sequence + 1, Vec::new(), false);
        let mut send = |bytes: &mut Vec<u8>, next: u64| {
            let name = delta_name(std::mem::replace(&mut first, next));
            // A request that was retried finds its own object.
            if !self.remote.create(&name, bytes.clone())?
                && self.remote.get(&name)?.as_ref() != Some(bytes)
            {
                bail!(Fenced(self.remote.url.clone()));
            }
            bytes.clear();
            step("deltas uploaded");
            Ok(())
        };
        segments.after(from, tip.sequence, |frame| {
            // A commit of many frames starts an object, so that an unfinished one can be taken away.
            let starts_commit = frame.header.continued && !in_commit;
            if bytes.len() >= OBJECT_BYTES || (starts_commit && !bytes.is_empty()) {
                send(&mut bytes, frame.header.sequence)?;
            }
            in_commit = frame.header.continued;
            Ok(frame.write(&mut bytes)?)
        })?;
        send(&mut bytes, tip.sequence + 1)?;
        self.remote.put("HEAD", disk::seal(&BackupHead { sequence: tip.sequence }))
    }

    /// The last frame of the backup's last whole commit, and the objects that follow it.
    fn find_end(&self, segments: &Segments, tip: Tip) -> Result<(Tip, Vec<u64>)> {
        let (mut firsts, mut abandoned) = (objects(&self.remote)?, Vec::new());
        let end = loop {
            let Some(first) = firsts.pop() else {
                // An empty backup starts with the oldest frame that there is.
                let oldest =
                    segments.all().next().map_or(tip.sequence + 1, |segment| segment.first);
                let has_checkpoints = !self.remote.list("checkpoints")?.is_empty();
                if has_checkpoints && oldest == 1 {
                    bail!(Fenced(self.remote.url.clone()));
                }
                return Ok((before(segments, tip, oldest)?, abandoned));
            };
            match frames_of(&self.remote, first)?.last() {
                Some(last) if !last.header.continued => break Tip::from(last),
                _ => abandoned.push(first),
            }
        };
        let oldest = segments.all().next().map_or(tip.sequence + 1, |segment| segment.first);
        if end.sequence + 1 < oldest {
            bail!(
                "the backup at {} ends before the oldest delta here\nhint: set backup.url to an empty place",
                self.remote.url
            );
        }
        if end.sequence > tip.sequence
            || before(segments, tip, end.sequence + 1)?.checksum != end.checksum
        {
            bail!(Fenced(self.remote.url.clone()));
        }
        Ok((end, abandoned))
    }

    /// Makes the backup's checkpoints those of this directory, and prunes its deltas to match.
    /// Call it after `upload_deltas`, which shows that the backup is this directory's.
    pub fn mirror_checkpoints(&self, checkpoints: &Checkpoints, segments: &Segments) -> Result<()> {
        let _mirroring = self.mirroring.lock();
        let Some(uploaded) = self.uploaded.lock().map(|tip| tip.sequence) else { return Ok(()) };
        self.noting(self.mirror(checkpoints, segments, uploaded))
    }

    fn mirror(&self, checkpoints: &Checkpoints, segments: &Segments, uploaded: u64) -> Result<()> {
        let remote = &self.remote;
        let mut local = checkpoints.manifests()?;
        local.retain(|manifest| (1..=uploaded).contains(&manifest.sequence));
        if local.is_empty() {
            return Ok(());
        }
        let there: Vec<u64> = remote
            .list("checkpoints")?
            .iter()
            .filter_map(|name| disk::number_of(name, "manifest"))
            .collect();
        let mut files = remote.list("checkpoints/files")?;
        for manifest in local.iter().filter(|manifest| !there.contains(&manifest.sequence)) {
            for file in &manifest.files {
                if !files.contains(&file.hash) {
                    checkpoints.read(file, &mut std::io::sink())?;
                    remote.upload(&file_name(&file.hash), &checkpoints.files().join(&file.hash))?;
                    files.push(file.hash.clone());
                    step("checkpoint file uploaded");
                }
            }
            remote.put(&manifest_name(manifest.sequence), disk::seal(manifest))?;
            step("checkpoint uploaded");
        }

        // The newest object always stays: it is the fence.
        let oldest = segments.all().next().map_or(u64::MAX, |segment| segment.first);
        let covered = local[0].sequence + 1;
        for pair in objects(remote)?.windows(2).filter(|pair| pair[1] <= oldest.min(covered)) {
            remote.delete(&delta_name(pair[0]))?;
            step("uploaded deltas pruned");
        }
        let surplus: Vec<u64> =
            there.iter().copied().filter(|at| local.iter().all(|m| m.sequence != *at)).collect();
        surplus.iter().try_for_each(|&at| remote.delete(&manifest_name(at)))?;
        // A checkpoint that was made twice at one frame has other files there than here.
        let mut kept = local.clone();
        for manifest in local.iter().filter(|manifest| there.contains(&manifest.sequence)) {
            let bytes = remote.get(&manifest_name(manifest.sequence))?.unwrap_or_default();
            kept.extend(crate::proto::Manifest::parse(&bytes, manifest.sequence));
        }
        let used = hashes(&kept);
        files
            .iter()
            .filter(|hash| !used.contains(*hash))
            .try_for_each(|hash| remote.delete(&file_name(hash)))
    }
}

/// The local log as it stood before frame `sequence`, as far as following it needs.
fn before(segments: &Segments, tip: Tip, sequence: u64) -> Result<Tip> {
    let mut found = (sequence == tip.sequence + 1).then_some(tip);
    if let Some(segment) = segments.all().find(|s| (s.first..=s.last).contains(&sequence)) {
        segments.read(segment, |RawFrame { header, .. }| {
            if header.sequence == sequence {
                found = Some(Tip {
                    sequence: sequence - 1,
                    checksum: header.previous,
                    ..Tip::default()
                });
            }
            Ok(())
        })?;
    }
    Ok(found.ok_or_else(|| segments.missing(sequence))?)
}
