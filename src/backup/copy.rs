//! Keeps the backup up to date.
//!
//! The log is its own fence. An object is named by its first frame and can be created only once,
//! and each frame names the one before it. So of two directories that go separate ways, the first
//! to upload owns the backup, and the other finds its place taken.
//! Before each round a writer also checks that `HEAD` is as it left it, which tells one with nothing
//! to upload that it has been replaced, or that the backup has been emptied.

use anyhow::{Result, bail};
use parking_lot::Mutex;

use super::Checkpoints;
use super::checkpoints::hashes;
use super::download::{frames_of, manifest, objects, sequences, sound_head};
use super::names::{FILES, delta_name, file_name, manifest_name};
use super::remote::{CannotFence, Remote};
use crate::deltas::{RawFrame, Scrub, Segments, Tip};
use crate::disk;
use crate::error::Damaged;
use crate::failpoint::step;
use crate::model::time::{Micros, now};
use crate::parallel::in_parallel;
use crate::proto::{BackupHead, Manifest};

const OBJECT_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "the backup at {0} holds history that this data directory does not, so another zipper writes \
     to it or once did\nhint: to carry on from the backup, `zipper restore --from {0}` into an \
     empty directory; to keep this directory, set backup.url to an empty place"
)]
pub struct Fenced(pub String);

/// Whether trying the backup again would be of no use.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<Fenced>() || error.is::<CannotFence>()
}

pub struct Copy {
    pub remote: Remote,
    /// A cluster's frames all count, so none is ever taken away.
    is_shared: bool,
    /// What this process last wrote or confirmed. `None` until the backup has been checked
    /// against the local log.
    head: Mutex<Option<BackupHead>>,
    mirroring: Mutex<()>,
    /// The local checkpoints when they were last mirrored, or why that failed.
    mirrored: Mutex<Option<Result<Vec<u64>, String>>>,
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

impl Copy {
    pub fn new(remote: Remote, is_shared: bool) -> Copy {
        Copy {
            remote,
            is_shared,
            head: Mutex::new(None),
            mirrored: Mutex::new(None),
            mirroring: Mutex::new(()),
            status: Mutex::default(),
        }
    }

    pub fn status(&self) -> CopyStatus {
        let mut status = self.status.lock().clone();
        status.problem = status.problem.or_else(|| self.mirrored.lock().clone()?.err());
        status
    }

    /// What the backup promises, unless an upload is under way.
    pub fn head(&self) -> Option<BackupHead> {
        self.head.try_lock()?.clone()
    }

    pub fn has_mirrored(&self, checkpoints: &[u64]) -> bool {
        matches!(&*self.mirrored.lock(), Some(Ok(mirrored)) if mirrored == checkpoints)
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
    pub fn inspect(&self, log: impl FnOnce() -> (Segments, Tip)) -> Result<()> {
        let _no_upload = self.head.lock();
        let (segments, tip) = log();
        let found =
            sound_head(&self.remote).and_then(|head| self.find_end(head.as_ref(), &segments, tip));
        self.status.lock().sequence = Some(self.noting(found)?.0.sequence);
        Ok(())
    }

    /// Uploads the frames that `log` gives, which is asked once this upload has its turn.
    pub fn upload_deltas(&self, log: impl FnOnce() -> (Segments, Tip)) -> Result<()> {
        let mut head = self.head.lock();
        let (began, (segments, tip)) = (now(), log());
        // After a failure, nothing is known of what arrived.
        let known = head.take();
        *head = Some(self.noting(self.upload(known, &segments, tip))?);
        *self.status.lock() =
            CopyStatus { sequence: Some(tip.sequence), complete_at: Some(began), problem: None };
        Ok(())
    }

    fn upload(
        &self,
        known: Option<BackupHead>,
        segments: &Segments,
        tip: Tip,
    ) -> Result<BackupHead> {
        let found = sound_head(&self.remote)?;
        let from = match known.filter(|known| found.as_ref() == Some(known)) {
            Some(BackupHead { sequence, checksum, .. }) => Tip { sequence, checksum, ..tip },
            None => {
                let (end, abandoned) = self.find_end(found.as_ref(), segments, tip)?;
                self.remote.check_fence()?;
                abandoned.iter().rev().try_for_each(|&at| self.remote.delete(&delta_name(at)))?;
                // Some file systems have no modes, and a backup there is better than none.
                if let Err(error) = self.remote.close_to_others() {
                    tracing::warn!("{error}");
                }
                self.mirrored.lock().take_if(|mirrored| mirrored.is_ok());
                end
            }
        };
        self.status.lock().sequence = Some(from.sequence);
        let head = match found {
            Some(head) => head,
            // It goes first, so that a backup without one is always a damaged one.
            None => self.promise(BackupHead {
                sequence: from.sequence,
                checksum: from.checksum,
                first: objects(&self.remote)?.first().copied().unwrap_or(from.sequence + 1),
                checkpoints: Vec::new(),
            })?,
        };
        self.upload_after(from, segments, tip)?;
        if head.sequence == tip.sequence {
            return Ok(head);
        }
        self.promise(BackupHead { sequence: tip.sequence, checksum: tip.checksum, ..head })
    }

    fn promise(&self, head: BackupHead) -> Result<BackupHead> {
        self.remote.put("HEAD", disk::seal(&head))?;
        step("backup's head written");
        Ok(head)
    }

    fn fenced(&self) -> Fenced {
        Fenced(self.remote.url.clone())
    }

    fn upload_after(&self, from: Tip, segments: &Segments, tip: Tip) -> Result<()> {
        if from.sequence == tip.sequence {
            return Ok(());
        }
        let (mut frames, mut size, mut in_commit) = (Vec::new(), 0, false);
        segments.after(from, tip.sequence, |frame| {
            // A commit of many frames starts an object, so that an unfinished one can be taken away.
            let starts_commit = frame.header.continued && !in_commit;
            if size >= OBJECT_BYTES || starts_commit {
                self.send(&std::mem::take(&mut frames))?;
                size = 0;
            }
            in_commit = frame.header.continued;
            let mut bytes = Vec::new();
            frame.write(&mut bytes)?;
            size += bytes.len();
            frames.push((Tip::from(&frame), bytes));
            Ok(())
        })?;
        self.send(&frames)
    }

    /// Uploads frames as one object if it can.
    fn send(&self, mut frames: &[(Tip, Vec<u8>)]) -> Result<()> {
        while let Some(&(Tip { sequence: first, .. }, _)) = frames.first() {
            let bytes: Vec<&[u8]> = frames.iter().map(|(_, bytes)| &bytes[..]).collect();
            let arrived = match self.remote.create(&delta_name(first), bytes.concat())? {
                None => frames.len(),
                // A request that seemed to fail can land at any time, with the frames there were then.
                Some(there) => leading(frames.iter().map(|it| it.0.checksum), &there)
                    .ok_or_else(|| self.fenced())?,
            };
            frames = &frames[arrived..];
            step("deltas uploaded");
        }
        Ok(())
    }

    /// The last frame of the backup's last whole commit, and the objects that follow it.
    fn find_end(
        &self,
        head: Option<&BackupHead>,
        segments: &Segments,
        tip: Tip,
    ) -> Result<(Tip, Vec<u64>)> {
        let oldest = segments.all().next().map_or(tip.sequence + 1, |segment| segment.first);
        let local = |sequence: u64| {
            if sequence > tip.sequence {
                bail!(self.fenced());
            } else if sequence + 1 < oldest {
                bail!(
                    "the backup at {} ends before the oldest delta here\nhint: set backup.url to an empty place",
                    self.remote.url
                );
            }
            before(segments, tip, sequence + 1)
        };
        let check = |sequence, checksum| match local(sequence)?.checksum == checksum {
            true => anyhow::Ok(()),
            false => Err(self.fenced().into()),
        };
        let (mut firsts, mut abandoned) = (objects(&self.remote)?, Vec::new());
        let end = loop {
            let Some(first) = firsts.pop() else { break None };
            match frames_of(&self.remote, first)?.last() {
                Some(last) if self.is_shared || !last.header.continued => {
                    break Some(Tip::from(last));
                }
                _ => abandoned.push(first),
            }
        };
        // Where the newest objects are missing, only the head says whose backup this is.
        if let Some(head) = head.filter(|head| end.is_none_or(|end| end.sequence < head.sequence)) {
            check(head.sequence, head.checksum)?;
        }
        let end = match (end, head) {
            (Some(end), _) => check(end.sequence, end.checksum).map(|()| end)?,
            (None, Some(head)) => local(head.first.saturating_sub(1))?,
            (None, None) if sequences(&self.remote)?.is_empty() => local(oldest - 1)?,
            (None, None) => bail!(self.fenced()),
        };
        Ok((end, abandoned))
    }

    /// Makes the backup's checkpoints those of this directory, and prunes its deltas to match.
    /// Call it after `upload_deltas`, which shows that the backup is this directory's.
    pub fn mirror_checkpoints(&self, checkpoints: &Checkpoints, segments: &Segments) -> Result<()> {
        let _mirroring = self.mirroring.lock();
        let head = self.head.lock();
        let Some(uploaded) = head.as_ref().map(|head| head.sequence) else {
            bail!("the last upload to {} failed", self.remote.url);
        };
        // With both locks held, no write of this process is under way.
        let is_ours = |name: &str| {
            // A cluster's commits go on meanwhile, and are named by later frames.
            let frame =
                name.rsplit('/').next().and_then(|it| it.split('.').next()?.parse::<u64>().ok());
            Ok(match name.split('/').next() {
                Some("cluster") => {
                    !name.contains("/marks/") && frame.is_some_and(|it| it <= uploaded)
                }
                top => matches!(top, Some("HEAD" | "deltas" | "checkpoints")),
            })
        };
        if let Err(error) = self.remote.remove_unfinished(is_ours) {
            tracing::warn!("{error}");
        }
        drop(head);
        let mut local = checkpoints.sequences()?;
        local.retain(|&at| at <= uploaded);
        let mirrored = self.mirror(checkpoints, &local, segments);
        *self.mirrored.lock() =
            Some(mirrored.as_ref().map(|()| local).map_err(|error| format!("{error:#}")));
        mirrored
    }

    /// Rewrites the objects that have frames up to `last`. They must all have been uploaded.
    pub fn rewrite_deltas(
        &self,
        last: u64,
        scrub: &Scrub,
        go_on: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        let _mirroring = self.mirroring.lock();
        let mut firsts = objects(&self.remote)?;
        firsts.retain(|&first| first <= last);
        in_parallel(&mut [(); 2], firsts.len(), |(), nth| {
            let (mut bytes, mut is_changed) = (Vec::new(), false);
            for frame in frames_of(&self.remote, firsts[nth])? {
                let (frame, has_less) = scrub(frame)?;
                is_changed |= has_less;
                frame.write(&mut bytes)?;
            }
            if is_changed {
                self.remote.put(&delta_name(firsts[nth]), bytes)?;
                step("uploaded deltas rewritten");
            }
            go_on()
        })
    }

    fn mirror(&self, checkpoints: &Checkpoints, local: &[u64], segments: &Segments) -> Result<()> {
        let remote = &self.remote;
        let (mut files, mut kept) = (remote.list(FILES)?, Vec::new());
        for &at in local {
            match self.upload_checkpoint(checkpoints, at, &mut files) {
                // The remedy for a damaged checkpoint is a newer one, which it must not hold up.
                Err(damage) if damage.is::<Damaged>() && Some(&at) != local.last() => {
                    tracing::warn!("{damage}");
                }
                uploaded => kept.push(uploaded?),
            }
        }
        let Some(base) = kept.first().map(|base| base.sequence) else { return Ok(()) };
        let oldest = segments.all().next().map_or(u64::MAX, |segment| segment.first).min(base + 1);

        let mut head = self.head.lock();
        let (firsts, there) = (objects(remote)?, sequences(remote)?);
        let Some(known) = head.clone() else { bail!("the last upload to {} failed", remote.url) };
        // Uploading a checkpoint can take long enough for a restore to have come between.
        if firsts.last().is_some_and(|&first| first > known.sequence) {
            bail!(self.fenced());
        }
        // The newest object always stays: it is the fence.
        let (expired, retained) =
            firsts.split_at(firsts.partition_point(|&first| first <= oldest).saturating_sub(1));
        let wanted = BackupHead {
            first: retained
                .first()
                .filter(|_| !expired.is_empty())
                .map_or(known.first, |&at| at.max(known.first)),
            checkpoints: kept.iter().map(|manifest| manifest.sequence).collect(),
            ..known
        };
        if wanted != known {
            *head = Some(self.promise(wanted.clone())?);
        }
        drop(head);

        // Checkpoints go before the deltas that follow them, so a crash leaves no hole.
        for &at in there.iter().filter(|at| !wanted.checkpoints.contains(at)) {
            remote.delete(&manifest_name(at))?;
            step("uploaded checkpoint pruned");
        }
        for &first in expired {
            remote.delete(&delta_name(first))?;
            step("uploaded deltas pruned");
        }
        let used = hashes(&kept);
        files.retain(|hash| !used.contains(hash));
        files.iter().try_for_each(|hash| remote.delete(&file_name(hash)))
    }

    /// Returns the backup's manifest. If a checkpoint was made twice at one frame, it is the first.
    fn upload_checkpoint(
        &self,
        checkpoints: &Checkpoints,
        sequence: u64,
        files: &mut Vec<String>,
    ) -> Result<Manifest> {
        match manifest(&self.remote, sequence) {
            Ok(there) if there.files.iter().all(|file| files.contains(&file.hash)) => {
                return Ok(there);
            }
            Err(error) if !error.is::<Damaged>() => return Err(error),
            _ => {}
        }
        let manifest = checkpoints.manifest(sequence)?;
        for file in &manifest.files {
            if !files.contains(&file.hash) {
                checkpoints.read(file, &mut std::io::sink())?;
                self.remote
                    .upload(&file_name(&file.hash), &checkpoints.files().join(&file.hash))?;
                files.push(file.hash.clone());
                step("checkpoint file uploaded");
            }
        }
        self.remote.put(&manifest_name(sequence), disk::seal(&manifest))?;
        step("checkpoint uploaded");
        Ok(manifest)
    }
}

/// How many of the first of the frames with these checksums make up `object`, if it holds some and
/// nothing else. Their bytes may differ, if values have been erased from one copy.
fn leading(checksums: impl Iterator<Item = u64>, mut object: &[u8]) -> Option<usize> {
    for (index, checksum) in checksums.enumerate() {
        RawFrame::read(&mut object).ok()?.filter(|frame| frame.checksum == checksum)?;
        if object.is_empty() {
            return Some(index + 1);
        }
    }
    None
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Frame, FrameHeader};

    #[test]
    fn an_object_is_ours_only_if_it_holds_our_first_frames_whole() {
        let frame = |letter: u8| RawFrame::new(FrameHeader::default(), vec![letter]);
        let found = |letters: &str, cut: usize| {
            let mut object = Vec::new();
            for letter in letters.bytes() {
                let own = frame(letter.to_ascii_lowercase());
                let own =
                    if letter < b'a' { own.with_body(Frame::default()).unwrap() } else { own };
                own.write(&mut object).unwrap();
            }
            leading(b"ab".iter().map(|&it| frame(it).checksum), &object[..object.len() - cut])
        };
        assert_eq!(["a", "ab", "Ab"].map(|it| found(it, 0)), [Some(1), Some(2), Some(2)]);
        assert_eq!(["", "ax", "abc", "b"].map(|it| found(it, 0)), [None; 4]);
        assert_eq!(found("ab", 1), None);
    }
}
