//! Reads a backup, checking every byte: to restore it, or only to verify it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use xxhash_rust::xxh3::Xxh3;

use super::checkpoints::MISMATCH;
use super::names::{delta_name, file_name, manifest_name};
use super::{Checkpoints, Remote};
use crate::deltas::{Log, RawFrame, Tip};
use crate::disk::{self, hex};
use crate::error::Damaged;
use crate::failpoint::step;
use crate::proto::{BackupHead, CheckpointFile, Manifest};

fn damaged(remote: &Remote, name: &str, what: impl ToString) -> Damaged {
    let remedy = "if the data directory is sound, set backup.url to an empty place; if it is gone, \
                  `zipper restore --up-to-damage` brings back all that came before";
    Damaged { file: remote.place(name), what: what.to_string(), remedy }
}

const MISSING: &str = "the file is missing";

/// The first frames of the backup's deltas, rising.
pub(super) fn objects(remote: &Remote) -> Result<Vec<u64>> {
    Ok(remote.list("deltas")?.iter().filter_map(|name| disk::number_of(name, "log")).collect())
}

pub(super) fn frames_of(remote: &Remote, first: u64) -> Result<Vec<RawFrame>> {
    let name = delta_name(first);
    let bytes = remote.get(&name)?.ok_or_else(|| damaged(remote, &name, MISSING))?;
    let mut input = &bytes[..];
    let frames = std::iter::from_fn(|| RawFrame::read(&mut input).transpose());
    let frames: Vec<RawFrame> =
        frames.collect::<Result<_, _>>().map_err(|flaw| damaged(remote, &name, flaw))?;
    match !frames.is_empty()
        && frames.iter().zip(first..).all(|(frame, due)| frame.header.sequence == due)
    {
        true => Ok(frames),
        false => Err(damaged(remote, &name, "it holds other frames than its name says").into()),
    }
}

/// `None` if the backup no longer has the next frame. They may end within a commit.
pub fn frames_after(
    remote: &Remote,
    sequence: u64,
) -> Result<Option<impl Iterator<Item = Result<RawFrame>>>> {
    let mut firsts = objects(remote)?;
    let Some(start) = firsts.iter().rposition(|&first| first <= sequence + 1) else {
        return Ok(None);
    };
    let is_pruned = sound_head(remote)?.is_some_and(|head| head.first > sequence + 1);
    let frames =
        firsts.split_off(start).into_iter().flat_map(|first| match frames_of(remote, first) {
            Ok(frames) => Vec::from_iter(frames.into_iter().map(Ok)),
            Err(error) => vec![Err(error)],
        });
    let later =
        frames.filter(move |it| !it.as_ref().is_ok_and(|it| it.header.sequence <= sequence));
    Ok((!is_pruned).then_some(later))
}

pub(super) fn sequences(remote: &Remote) -> Result<Vec<u64>> {
    Ok(remote
        .list("checkpoints")?
        .iter()
        .filter_map(|name| disk::number_of(name, "manifest"))
        .collect())
}

pub fn manifest(remote: &Remote, sequence: u64) -> Result<Manifest> {
    let name = manifest_name(sequence);
    let bytes = remote.get(&name)?.ok_or_else(|| damaged(remote, &name, MISSING))?;
    Ok(Manifest::parse(&bytes, sequence).ok_or_else(|| damaged(remote, &name, MISMATCH))?)
}

pub(super) fn read_file(
    remote: &Remote,
    file: &CheckpointFile,
    out: &mut impl Write,
) -> Result<()> {
    struct Hashing<'a, W>(Xxh3, &'a mut W);
    impl<W: Write> Write for Hashing<'_, W> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.write(bytes).inspect(|&written| self.0.update(&bytes[..written]))
        }
        fn flush(&mut self) -> io::Result<()> {
            self.1.flush()
        }
    }
    let (name, mut out) = (file_name(&file.hash), Hashing(Xxh3::new(), out));
    match remote.read(&name, &mut out)? {
        false => bail!(damaged(remote, &name, MISSING)),
        true if hex(&out.0) != file.hash => bail!(damaged(remote, &name, MISMATCH)),
        true => Ok(()),
    }
}

fn head(remote: &Remote) -> Result<BackupHead> {
    let bytes = remote.get("HEAD")?.ok_or_else(|| damaged(remote, "HEAD", MISSING))?;
    Ok(disk::unseal(&bytes).ok_or_else(|| damaged(remote, "HEAD", MISMATCH))?)
}

pub fn sound_head(remote: &Remote) -> Result<Option<BackupHead>> {
    Ok(remote.get("HEAD")?.and_then(|bytes| disk::unseal(&bytes)))
}

/// The checkpoints that are there or should be, oldest first.
fn expected(remote: &Remote, head: Option<&BackupHead>) -> Result<BTreeSet<u64>> {
    let promised = head.into_iter().flat_map(|head| head.checkpoints.clone());
    Ok(sequences(remote)?.into_iter().chain(promised).collect())
}

fn is_empty(remote: &Remote) -> Result<bool> {
    Ok(sequences(remote)?.is_empty()
        && objects(remote)?.is_empty()
        && sound_head(remote)?.is_none_or(|head| head.sequence == 0))
}

/// Gives `visit` each object's frames, or what is wrong with it and the last frame that is lost.
/// Frames must be there from the checkpoint `base` on, and as far each way as the head promises.
fn walk(
    remote: &Remote,
    base: Option<u64>,
    head: Option<&BackupHead>,
    mut visit: impl FnMut(Result<Vec<RawFrame>, (Damaged, u64)>) -> Result<bool>,
) -> Result<()> {
    let firsts = objects(remote)?;
    let (first, promised) = head.map_or((u64::MAX, 0), |head| (head.first, head.sequence));
    let oldest = first.min(base.map_or(1, |base| base + 1));
    let mut due = firsts.first().map_or(oldest, |&first| first.min(oldest));
    let mut previous = None;
    for (index, &first) in firsts.iter().enumerate() {
        if first > due {
            previous = None;
            if !visit(Err((damaged(remote, &delta_name(due), MISSING), first - 1)))? {
                return Ok(());
            }
        }
        let last = firsts.get(index + 1).map_or(promised.max(first), |next| next - 1);
        let frames = match frames_of(remote, first) {
            Ok(frames)
                if previous.is_some_and(|checksum| checksum != frames[0].header.previous) =>
            {
                Err((damaged(remote, &delta_name(first), "it belongs to another history"), last))
            }
            Ok(frames) => Ok(frames),
            Err(error) => Err((error.downcast()?, last)),
        };
        let end = frames.as_ref().ok().and_then(|frames| frames.last());
        (due, previous) =
            (end.map_or(last, |frame| frame.header.sequence) + 1, end.map(|frame| frame.checksum));
        if !visit(frames)? {
            return Ok(());
        }
    }
    if due <= promised {
        visit(Err((damaged(remote, &delta_name(due), MISSING), promised)))?;
    }
    Ok(())
}

/// Everything that is wrong with a backup.
pub fn verify(remote: &Remote) -> Result<Vec<Damaged>> {
    let mut found = Vec::new();
    let mut note = |checked: Result<()>| {
        checked.or_else(|error| error.downcast().map(|damage| found.push(damage)))
    };
    let (mut promised, mut checked) = (None, Vec::new());
    note(head(remote).map(|head| promised = Some(head)))?;
    if promised.is_none() && is_empty(remote)? {
        let remedy = "any command that writes, such as `zipper checkpoint create`, fills it";
        return Ok(vec![Damaged { remedy, ..damaged(remote, "HEAD", "the backup is empty") }]);
    }
    let sequences = expected(remote, promised.as_ref())?;
    for &sequence in &sequences {
        let mut files = Vec::new();
        note(manifest(remote, sequence).map(|manifest| files = manifest.files))?;
        for file in files {
            if !checked.contains(&file.hash) {
                note(read_file(remote, &file, &mut io::sink()))?;
                checked.push(file.hash);
            }
        }
    }
    walk(remote, sequences.first().copied(), promised.as_ref(), |frames| {
        found.extend(frames.err().map(|(damage, _)| damage));
        Ok(true)
    })?;
    Ok(found)
}

/// Fills a data directory's `deltas` and `checkpoints` from a backup.
pub struct Download<'a> {
    pub remote: &'a Remote,
    pub deltas: &'a Path,
    pub checkpoints: &'a Checkpoints,
    /// Stops at damage that no checkpoint makes up for, and does not fail.
    pub up_to_damage: bool,
    pub report: &'a mut dyn FnMut(String),
}

impl Download<'_> {
    /// Returns whether damage cost some of the retained deltas, though none of the history.
    pub fn run(&mut self) -> Result<bool> {
        self.fetch().map_err(|error| match error.downcast_ref::<io::Error>() {
            Some(cause) => anyhow!(
                "cannot write to {}: {cause}\nhint: the backup is not at fault; if the disk is \
                 full, make room and restore again",
                self.deltas.parent().unwrap_or(self.deltas).display()
            ),
            None => error,
        })
    }

    fn fetch(&mut self) -> Result<bool> {
        let remote = self.remote;
        if is_empty(remote)? {
            bail!(
                "there is no backup at {}\nhint: give the place that backup.url named",
                remote.url
            );
        }
        let promised = self.despite(head(remote))?;
        let mut sound = Vec::new();
        for sequence in expected(remote, promised.as_ref())? {
            let fetched = self.checkpoint(sequence);
            sound.extend(self.despite(fetched)?.map(|()| sequence));
        }

        // Frames are usable from the start of the log or from a checkpoint, with no hole after.
        let (mut shortened, mut segment, mut last) = (false, None::<(File, u64)>, None);
        walk(remote, sound.first().copied(), promised.as_ref(), |frames| match frames {
            Ok(frames) => {
                for frame in frames {
                    let (file, size) = match &mut segment {
                        Some(open) => open,
                        none => none.insert((
                            File::create(
                                self.deltas.join(disk::numbered(frame.header.sequence, "log")),
                            )?,
                            0,
                        )),
                    };
                    frame.write(file)?;
                    *size += frame.size();
                    // A segment ends at each checkpoint, as it did when it was written.
                    let ends =
                        *size >= Log::SEGMENT_BYTES || sound.contains(&frame.header.sequence);
                    if !frame.header.continued {
                        last = Some(Tip::from(&frame));
                        segment.take_if(|_| ends).map_or(Ok(()), |(file, _)| file.sync_all())?;
                    }
                }
                step("deltas downloaded");
                Ok(true)
            }
            Err((damage, lost)) if sound.last().is_some_and(|&newest| newest >= lost) => {
                (self.report)(format!(
                    "{} is damaged: {}; a checkpoint makes up for it",
                    damage.file.display(),
                    damage.what
                ));
                (shortened, segment) = (true, None);
                for first in disk::numbers_in(self.deltas, "log")? {
                    fs::remove_file(self.deltas.join(disk::numbered(first, "log")))?;
                }
                let too_old: Vec<u64> = sound.iter().copied().filter(|&at| at < lost).collect();
                self.checkpoints.remove(&too_old)?;
                Ok(true)
            }
            Err((damage, _)) if self.up_to_damage && (last.is_some() || !sound.is_empty()) => {
                (self.report)(format!(
                    "{} is damaged: {}; nothing from there on is restored",
                    damage.file.display(),
                    damage.what
                ));
                Ok(false)
            }
            Err((damage, _)) => Err(damage.into()),
        })?;
        segment.map_or(Ok(()), |(file, _)| file.sync_all())?;
        disk::sync_dir(self.deltas)?;
        Log::promise(
            self.deltas,
            last.map_or(0, |tip| tip.sequence).max(sound.last().copied().unwrap_or(0)),
        )?;
        Ok(shortened)
    }

    /// Reports damage and goes on without the damaged thing.
    fn despite<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        result.map(Some).or_else(|error| {
            let Damaged { file, what, .. } = error.downcast()?;
            (self.report)(format!("{} is damaged: {what}; going on without it", file.display()));
            Ok(None)
        })
    }

    fn checkpoint(&self, sequence: u64) -> Result<()> {
        let manifest = manifest(self.remote, sequence)?;
        fs::create_dir_all(self.checkpoints.files())?;
        for file in &manifest.files {
            if self.checkpoints.read(file, &mut io::sink()).is_err() {
                let mut out = File::create(self.checkpoints.files().join(&file.hash))?;
                read_file(self.remote, file, &mut out)?;
                out.sync_all()?;
            }
        }
        self.checkpoints.publish(&manifest)
    }
}
