//! Reads the deltas: which segments there are, and their frames.

use std::fs::{self, File};
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::head::read_head;
use super::{RawFrame, Tip, Unreadable, cover};
use crate::disk;
use crate::error::Damaged;
use crate::model::time::{Micros, now};
use crate::proto::{SegmentSummary, TableSpan, TransactionId};

/// The log as of one commit. Later commits do not change it.
#[derive(Clone)]
pub struct Segments {
    pub dir: PathBuf,
    pub(super) finished: Arc<Vec<Arc<SegmentSummary>>>,
    pub(super) open: Option<SegmentSummary>,
    /// In a cluster.
    pub archive: Option<Arc<dyn Archive>>,
}

/// Has the frames of the segments whose files a node has let go of.
pub trait Archive: Send + Sync {
    /// Visits all of them, or fails.
    fn frames(
        &self,
        first: u64,
        last: u64,
        visit: &mut dyn FnMut(RawFrame) -> Result<()>,
    ) -> Result<()>;
}

/// The last segment, if it has no summary yet.
pub(super) struct Unfinished {
    pub first: u64,
    /// The length of its whole commits, and what is wrong with the rest.
    pub length: u64,
    pub flaw: Option<String>,
}

pub(super) fn segment_path(dir: &Path, first: u64) -> PathBuf {
    dir.join(disk::numbered(first, "log"))
}

pub(super) fn summary_path(dir: &Path, first: u64) -> PathBuf {
    dir.join(disk::numbered(first, "summary"))
}

impl SegmentSummary {
    /// For a damaged segment, which may have held anything.
    pub(super) fn unknown(first: u64, Tip { epoch, sequence, checksum, next_serial }: Tip) -> Self {
        let any = TableSpan { oldest: Micros::MIN, newest: now(), ..TableSpan::default() };
        let (last, began, arrived, spans) = (sequence, now(), now(), vec![any]);
        SegmentSummary { first, last, epoch, checksum, next_serial, began, arrived, spans }
    }
}

impl TableSpan {
    pub fn is_of(&self, table: &str) -> bool {
        self.table == table || self.table.is_empty()
    }

    pub fn may_have(&self, id: TransactionId) -> bool {
        self.transactions.as_ref().is_none_or(|ranges| ranges.may_have(id))
    }
}

pub(super) fn summarise(summary: &mut Option<SegmentSummary>, frame: &RawFrame) {
    let Tip { epoch, sequence: last, checksum, next_serial } = frame.into();
    let arrived = frame.header.arrived;
    let fresh = SegmentSummary { first: last, began: arrived, ..SegmentSummary::default() };
    let mut known = summary.take().unwrap_or(fresh);
    frame.header.spans.iter().for_each(|span| cover(&mut known.spans, span));
    *summary = Some(SegmentSummary { last, epoch, checksum, next_serial, arrived, ..known });
}

/// Finds the segments, changing nothing.
pub(super) fn survey(dir: &Path) -> Result<(Segments, Option<Unfinished>)> {
    let mut firsts = [disk::numbers_in(dir, "log")?, disk::numbers_in(dir, "summary")?].concat();
    firsts.sort_unstable();
    firsts.dedup();
    let (mut finished, mut open, mut unfinished) = (Vec::new(), None, None);
    for (index, &first) in firsts.iter().enumerate() {
        let saved = fs::read(summary_path(dir, first)).ok();
        if let Some(summary) = saved.and_then(|bytes| disk::unseal(&bytes)) {
            finished.push(Arc::new(summary));
            continue;
        }
        if !segment_path(dir, first).exists() {
            continue;
        }
        let (summary, length, flaw) = scan(&segment_path(dir, first))?;
        let Some(next) = firsts.get(index + 1) else {
            (open, unfinished) = (summary, Some(Unfinished { first, length, flaw }));
            break;
        };
        let unknown =
            || SegmentSummary::unknown(first, Tip { sequence: next - 1, ..Tip::default() });
        finished.push(Arc::new(summary.filter(|_| flaw.is_none()).unwrap_or_else(unknown)));
    }
    Ok((
        Segments { dir: dir.into(), finished: Arc::new(finished), open, archive: None },
        unfinished,
    ))
}

/// Reads a segment as far as its commits are whole.
fn scan(path: &Path) -> Result<(Option<SegmentSummary>, u64, Option<String>)> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut input = BufReader::with_capacity(1 << 16, file);
    let (mut whole, mut length) = (None, 0);
    let (mut summary, mut read) = (None, 0);
    loop {
        match RawFrame::read(&mut input) {
            Ok(Some(frame)) => {
                summarise(&mut summary, &frame);
                read += frame.size();
                if !frame.header.continued {
                    whole.clone_from(&summary);
                    length = read;
                }
            }
            Ok(None) => return Ok((whole, length, None)),
            Err(Unreadable::Io(error)) => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
            Err(flaw) => return Ok((whole, length, Some(format!("{flaw}, at byte {read}")))),
        }
    }
}

impl Segments {
    pub fn find(dir: &Path) -> Result<Segments> {
        let ((mut segments, unfinished), head) = (survey(dir)?, read_head(dir));
        let found = segments.all().last().map_or(0, |segment| segment.last);
        // Whoever reads as far as the damage is then told which file holds it.
        if let Some(Unfinished { first, .. }) = unfinished.filter(|_| found < head) {
            let end = Tip { sequence: head, ..Tip::default() };
            segments.open = Some(SegmentSummary::unknown(first, end));
        }
        Ok(segments)
    }

    /// Spares later starts the scan of segments that came without a summary, as restored ones do.
    pub(super) fn save_summaries(&self) -> Result<()> {
        for segment in self.finished.iter() {
            let path = summary_path(&self.dir, segment.first);
            if !path.exists() && segment.spans.iter().all(|span| !span.table.is_empty()) {
                disk::write_whole(&path, &disk::seal(&**segment))?;
            }
        }
        Ok(())
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &SegmentSummary> {
        self.finished.iter().map(Arc::as_ref).chain(&self.open)
    }

    /// The one that is being added to.
    pub fn open(&self) -> Option<&SegmentSummary> {
        self.open.as_ref()
    }

    pub(super) fn close(&mut self, summary: SegmentSummary) -> Result<()> {
        disk::write_whole(&summary_path(&self.dir, summary.first), &disk::seal(&summary))?;
        Arc::make_mut(&mut self.finished).push(Arc::new(summary));
        self.open = None;
        Ok(())
    }

    /// Visits every frame after `tip` up to `last`, making sure that each follows the one before.
    pub fn after(
        &self,
        mut tip: Tip,
        last: u64,
        mut visit: impl FnMut(RawFrame) -> Result<()>,
    ) -> Result<()> {
        // An owner that pruned and was deposed has less than the backup, and than its checkpoints need.
        let oldest = self.all().next().map_or(last + 1, |it| it.first);
        let earlier = SegmentSummary {
            first: tip.sequence + 1,
            last: oldest - 1,
            ..SegmentSummary::default()
        };
        for segment in self.archive.iter().map(|_| &earlier).chain(self.all()) {
            if segment.last <= tip.sequence || tip.sequence >= last {
                continue;
            }
            if segment.first > tip.sequence + 1 {
                break;
            }
            self.read(segment, |frame| {
                if !(tip.sequence + 1..=last).contains(&frame.header.sequence) {
                    return Ok(());
                }
                if frame.header.previous != tip.checksum {
                    let path = segment_path(&self.dir, segment.first);
                    return Err(Damaged::deltas(&path, "it belongs to another history").into());
                }
                tip = Tip::from(&frame);
                visit(frame)
            })?;
        }
        if tip.sequence < last {
            return Err(self.missing(tip.sequence + 1).into());
        }
        Ok(())
    }

    /// Visits the frames from `first` on that have a span which is `wanted`.
    pub fn matching(
        &self,
        first: u64,
        wanted: impl Fn(&TableSpan) -> bool,
        mut visit: impl FnMut(RawFrame) -> Result<()>,
    ) -> Result<()> {
        let mut expected = None;
        for segment in self.all().filter(|segment| segment.last >= first) {
            if let Some(next) = expected.replace(segment.last + 1).filter(|&n| n != segment.first) {
                return Err(self.missing(next).into());
            }
            if segment.spans.iter().any(&wanted) {
                self.read(segment, |frame| {
                    let header = &frame.header;
                    let matches = header.sequence >= first && header.spans.iter().any(&wanted);
                    if matches { visit(frame) } else { Ok(()) }
                })?;
            }
        }
        Ok(())
    }

    /// Visits one segment's frames, checking each against its checksum.
    pub fn read(
        &self,
        segment: &SegmentSummary,
        mut visit: impl FnMut(RawFrame) -> Result<()>,
    ) -> Result<()> {
        let path = segment_path(&self.dir, segment.first);
        let mut input = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let archive = self.archive.as_ref().ok_or_else(|| self.missing(segment.first))?;
                return archive.frames(segment.first, segment.last, &mut visit);
            }
            opened => BufReader::with_capacity(1 << 16, opened?),
        };
        for sequence in segment.first..=segment.last {
            let flaw = match RawFrame::read(&mut input) {
                Ok(Some(frame)) if frame.header.sequence == sequence => {
                    visit(frame)?;
                    continue;
                }
                Ok(_) => "it is missing".into(),
                Err(flaw) => flaw.to_string(),
            };
            return Err(Damaged::deltas(&path, format!("at frame {sequence}, {flaw}")).into());
        }
        Ok(())
    }

    /// That of the oldest change in the deltas.
    pub fn first_serial(&self) -> Result<Option<u64>> {
        let Some(oldest) = self.all().next() else { return Ok(None) };
        let mut serial = None;
        self.read(&SegmentSummary { last: oldest.first, ..oldest.clone() }, |frame| {
            serial = Some(frame.header.first_serial);
            Ok(())
        })?;
        Ok(serial)
    }

    /// Whether it is only in the archive.
    pub(super) fn is_archived(&self, segment: &SegmentSummary) -> bool {
        self.archive.is_some() && !segment_path(&self.dir, segment.first).exists()
    }

    pub fn missing(&self, first: u64) -> Damaged {
        Damaged::deltas(&segment_path(&self.dir, first), "the file is missing")
    }
}
