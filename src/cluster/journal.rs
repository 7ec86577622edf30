//! The cluster's newest commits, in the store. A commit goes here before it goes to any disk, so every
//! node's log is a beginning of the same log, and none ever has a frame to take back.
//!
//! ```text
//! cluster/log/<first frame>.log     a commit; made only if absent
//! cluster/large/<first frame>-…     a large one's frames, which that object then names
//! cluster/marks/<n>.term            the nth owner; made only if absent
//! cluster/marks/<frame>.floor       the commits before this one may be gone
//! ```
//!
//! - A new owner marks its term, reads to the end, and then makes the next commit.
//! - An owner looks at the marks after each commit. With no later term there, every later owner will read it.
//! - Names are used again only below the floor, by a writer that has slept through their pruning. So the
//!   floor is marked before pruning, and a reader looks at it after reading.

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::backup::Remote;
use crate::deltas::{Deposed, Frames, RawFrame, Sealed, Tip, Unreadable};
use crate::disk::{number_of, numbered};
use crate::failpoint::step;
use crate::model::time::now;
use crate::proto::{Frame, Operation};

const LOG: &str = "cluster/log";
const LARGE: &str = "cluster/large";
const MARKS: &str = "cluster/marks";
/// Starts an object that only names a large commit. No frame does.
const ELSEWHERE: &[u8] = b"ZPL";
/// The marks of each kind that are kept. A listing that is not atomic still finds a recent one.
const MARKS_KEPT: usize = 16;
pub const LARGEST: u64 = 8 << 20;
const READ_TOGETHER: usize = 8;

/// What the journal needs of a store.
pub trait Objects {
    /// All of an object or a part, if there is one.
    fn read(&self, name: &str, part: Option<Range<u64>>) -> Result<Option<Vec<u8>>>;
    /// What the object holds, if it was there already.
    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<Option<Vec<u8>>>;
    fn upload(&self, name: &str, file: &Path) -> Result<()>;
    fn list(&self, folder: &str) -> Result<Vec<String>>;
    fn delete(&self, name: &str) -> Result<()>;
}

/// A node's own copy of the log.
pub trait Replica {
    fn tip(&self) -> Tip;
    /// Takes whole commits that follow on from the tip, or fails with `Foreign`.
    fn take(&mut self, frames: &mut Frames) -> Result<()>;
    /// Takes what the backup has beyond the tip. Returns the backup's last frame and its checksum.
    fn follow_backup(&mut self) -> Result<(u64, u64)>;
}

#[derive(Debug, thiserror::Error)]
#[error("it holds another history than the cluster's")]
pub struct Foreign;

#[derive(Debug, thiserror::Error)]
#[error("a commit has left the backup's store while it was being read")]
struct Pruned;

/// What the log has in place of a large commit's frames.
#[derive(Serialize, Deserialize)]
struct Large {
    /// No other commit ever has it, so the object may be read at any time.
    name: String,
    size: u64,
    last: u64,
}

/// Reads a large commit a piece at a time, so that it needs no room on the disk.
struct Pieces<'a, S> {
    journal: &'a Journal<S>,
    name: String,
    unread: Range<u64>,
    piece: Cursor<Vec<u8>>,
}

impl<S: Objects> Read for Pieces<'_, S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (Range { start, end }, Journal { store, largest, .. }) =
            (self.unread.clone(), self.journal);
        if self.piece.position() == self.piece.get_ref().len() as u64 && start < end {
            self.unread.start = end.min(start + largest);
            let piece = store.read(&self.name, Some(start..self.unread.start));
            self.piece =
                Cursor::new(piece.map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound)?);
        }
        self.piece.read(out)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: String,
    pub node: String,
    pub url: String,
    /// Tells this process from an earlier one of the same node.
    pub process: u64,
}

/// The newest of each kind, or 0.
#[derive(Clone, Copy)]
pub struct Marks {
    pub term: u64,
    floor: u64,
}

pub struct Journal<S = Remote> {
    pub store: S,
    pub tmp: PathBuf,
    /// The most bytes that are sent or fetched in one request.
    pub largest: u64,
}

impl Objects for Remote {
    fn read(&self, name: &str, part: Option<Range<u64>>) -> Result<Option<Vec<u8>>> {
        let mut bytes =
            Vec::with_capacity(part.as_ref().map_or(0, |it| it.end - it.start) as usize);
        Ok(self.read_part(name, part, &mut bytes)?.then_some(bytes))
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        Remote::create(self, name, bytes)
    }

    fn upload(&self, name: &str, file: &Path) -> Result<()> {
        Remote::upload(self, name, file)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        Remote::list(self, folder)
    }

    fn delete(&self, name: &str) -> Result<()> {
        Remote::delete(self, name)
    }
}

fn name(folder: &str, number: u64, kind: &str) -> String {
    format!("{folder}/{}", numbered(number, kind))
}

fn numbers<'a>(names: &'a [String], kind: &'a str) -> impl DoubleEndedIterator<Item = u64> {
    names.iter().filter_map(move |it| number_of(it, kind))
}

/// For one node that has gone on with a cluster's backup.
pub fn remove_journal(store: &impl Objects) -> Result<()> {
    for folder in [LARGE, LOG, MARKS] {
        store
            .list(folder)?
            .iter()
            .try_for_each(|name| store.delete(&format!("{folder}/{name}")))?;
    }
    Ok(())
}

impl<S: Objects> Journal<S> {
    pub fn marks(&self) -> Result<Marks> {
        let names = self.store.list(MARKS)?;
        let newest = |kind| numbers(&names, kind).max().unwrap_or(0);
        Ok(Marks { term: newest("term"), floor: newest("floor") })
    }

    pub fn owner(&self, term: u64) -> Result<Option<Owner>> {
        let mark = self.store.read(&name(MARKS, term, "term"), None)?;
        Ok(mark.and_then(|it| serde_json::from_slice(&it).ok()))
    }

    /// False if the name is another's. It may be one's own, from a request whose answer was lost.
    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        Ok(self.store.create(name, bytes.clone())?.is_none_or(|there| there == bytes))
    }

    pub fn confirm(&self, term: u64) -> Result<()> {
        let newest = self.marks()?.term;
        ensure!(newest >= term, Deposed("the cluster's marks are gone from the store".into()));
        ensure!(newest == term, Deposed("another node has taken over".into()));
        Ok(())
    }

    /// Returns the frames as a file. After an error they may or may not count.
    pub fn commit(&self, term: u64, frames: &mut Frames) -> Result<File> {
        let (file, is_made) = self.offer(frames)?;
        ensure!(is_made, Deposed("another node has made the next commit".into()));
        step("commit in the journal");
        self.confirm(term).map(|()| file)
    }

    fn offer(&self, frames: &mut Frames) -> Result<(File, bool)> {
        let (staged, mut first, mut last) = (tempfile::NamedTempFile::new_in(&self.tmp)?, None, 0);
        let mut out = BufWriter::with_capacity(1 << 16, staged.as_file());
        for frame in frames {
            let frame = frame?;
            last = frame.header.sequence;
            first.get_or_insert(last);
            frame.write(&mut out)?;
        }
        let size = out.stream_position()?;
        let Some(first) = first else { return Ok((staged.reopen()?, true)) };
        let bytes = if size <= self.largest {
            std::fs::read(staged.path())?
        } else {
            let name = numbered(first, &format!("{:016x}", fastrand::u64(..)));
            self.store.upload(&format!("{LARGE}/{name}"), staged.path())?;
            [ELSEWHERE, &serde_json::to_vec(&Large { name, size, last })?].concat()
        };
        Ok((staged.reopen()?, self.create(&name(LOG, first, "log"), bytes)?))
    }

    /// A commit's frames, and the number of its last.
    fn read(&self, first: u64) -> Result<Option<(Box<Frames<'_>>, u64)>> {
        let place = name(LOG, first, "log");
        let Some(bytes) = self.store.read(&place, None)? else { return Ok(None) };
        let damaged = format!("{place} in the backup's store is damaged");
        let Some(large) = bytes.strip_prefix(ELSEWHERE) else {
            let frames = RawFrame::all(&bytes[..]).collect::<Result<Vec<_>>>().unwrap_or_default();
            let last =
                frames.last().filter(|it| !it.header.continued && it.header.sequence >= first);
            let last = last.context(damaged)?.header.sequence;
            return Ok(Some((Box::new(frames.into_iter().map(Ok)), last)));
        };
        let large = serde_json::from_slice(large).ok().filter(|it: &Large| it.last >= first);
        let Large { name, size, last } = large.context(damaged)?;
        let name = format!("{LARGE}/{name}");
        let mut pieces = Pieces { journal: self, name, unread: 0..size, piece: Cursor::default() };
        let frames = (first..=last).map(move |_| match RawFrame::read(&mut pieces) {
            Ok(Some(frame)) => Ok(frame),
            Err(Unreadable::Io(error)) if error.kind() == io::ErrorKind::NotFound => bail!(Pruned),
            Err(Unreadable::Io(error)) => bail!(error),
            _ => bail!("{} in the backup's store is damaged", pieces.name),
        });
        Ok(Some((Box::new(frames), last)))
    }

    /// Takes the commits after the replica's tip, which must end one, up to the newest. `None` if the
    /// journal no longer has them, and `locate` is needed.
    pub fn follow(&self, replica: &mut impl Replica) -> Result<Option<Marks>> {
        loop {
            let (first, mut commits) = (replica.tip().sequence + 1, Vec::new());
            let mut next = first;
            while commits.len() < READ_TOGETHER
                && let Some((frames, last)) = self.read(next)?
            {
                commits.push(frames);
                next = last + 1;
            }
            let (marks, is_all) = (self.marks()?, commits.len() < READ_TOGETHER);
            if marks.floor > first {
                return Ok(None);
            }
            match replica.take(&mut commits.into_iter().flatten()) {
                Err(error) if error.is::<Pruned>() => return Ok(None),
                Ok(()) if is_all => return Ok(Some(marks)),
                taken => taken?,
            }
        }
    }

    /// Makes sure that the replica is of this history, and that its tip ends a commit of the journal's or
    /// is the journal's end. A crash or the backup can leave it anywhere.
    pub fn locate(&self, replica: &mut impl Replica) -> Result<()> {
        for _ in 0..3 {
            let (copied, tip) = (replica.follow_backup()?, replica.tip());
            let firsts = Vec::from_iter(numbers(&self.store.list(LOG)?, "log"));
            let first = firsts.iter().copied().rfind(|&it| it <= tip.sequence + 1);
            let commit = first.map(|it| self.read(it)).transpose()?.flatten();
            if self.marks()?.floor > first.unwrap_or(0) {
                continue;
            }
            if let Some((frames, _)) = commit.filter(|&(_, last)| last >= tip.sequence) {
                let mut frames = frames.peekable();
                while let Some(known) = frames
                    .next_if(|it| it.as_ref().is_ok_and(|it| it.header.sequence <= tip.sequence))
                {
                    let known = Tip::from(&known?);
                    ensure!(
                        known.sequence < tip.sequence || known.checksum == tip.checksum,
                        Foreign
                    );
                }
                return replica.take(&mut frames);
            }
            // The history went on with no journal, so only the backup can vouch for it.
            ensure!(copied == (tip.sequence, tip.checksum), Foreign);
            return Ok(());
        }
        bail!("the backup lacks frames that the cluster's journal no longer has")
    }

    /// Returns the term. The replica then has every commit, and the first of a new epoch.
    pub fn take_over(&self, replica: &mut impl Replica, owner: &Owner) -> Result<u64> {
        let term = self.marks()?.term + 1;
        let is_marked = self.create(&name(MARKS, term, "term"), serde_json::to_vec(owner)?)?;
        ensure!(is_marked, Deposed("another node is taking over".into()));
        step("term marked");
        loop {
            self.locate(replica)?;
            if self.follow(replica)?.is_none() {
                continue;
            }
            // The owner before may still get one commit in, and learns only then that it is deposed.
            self.confirm(term)?;
            let (tip, nothing) = (
                replica.tip(),
                Frame { operation: Some(Operation::default()), ..Frame::default() },
            );
            let frame = Tip { epoch: tip.epoch + 1, ..tip }.followed_by(
                Sealed::new(nothing, Vec::new())?.packed,
                now(),
                false,
            );
            if let (file, true) = self.offer(&mut std::iter::once(Ok(frame)))? {
                self.confirm(term)?;
                return replica.take(&mut RawFrame::all(file)).map(|()| term);
            }
        }
    }

    /// Removes commits that the backup has too, which are those up to frame `copied`.
    pub fn trim(&self, copied: u64) -> Result<()> {
        let firsts = Vec::from_iter(numbers(&self.store.list(LOG)?, "log"));
        let Some(&floor) =
            firsts.iter().rfind(|&&it| it <= copied + 1).filter(|&&it| it > firsts[0])
        else {
            return Ok(());
        };
        self.create(&name(MARKS, floor, "floor"), Vec::new())?;
        step("floor marked");
        // The oldest goes last, so that what is cut short is done again.
        let large = self.store.list(LARGE)?;
        let is_below = |it: &&String| {
            it.split('.').next().and_then(|it| it.parse().ok()).is_some_and(|it: u64| it < floor)
        };
        let mut old =
            Vec::from_iter(large.iter().filter(is_below).map(|it| format!("{LARGE}/{it}")));
        let marks = self.store.list(MARKS)?;
        for kind in ["term", "floor"] {
            old.extend(
                numbers(&marks, kind).rev().skip(MARKS_KEPT).map(|it| name(MARKS, it, kind)),
            );
        }
        old.extend(firsts.iter().rev().filter(|&&it| it < floor).map(|&it| name(LOG, it, "log")));
        old.iter().try_for_each(|name| self.store.delete(name))
    }
}
