//! Appends to the deltas, and finds their end after a crash.

use std::fs::{self, File, OpenOptions};
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::gate::{Frames, Gate};
use super::head::{head_bytes, head_path, read_head};
use super::read::{Segments, Unfinished, segment_path, summarise, summary_path, survey};
use super::{RawFrame, Tip};
use crate::disk;
use crate::error::Damaged;
use crate::failpoint::step;
use crate::proto::SegmentSummary;

pub struct Log {
    pub tip: Tip,
    pub segments: Segments,
    /// The open segment, and the length of its committed frames.
    file: Option<(File, u64)>,
    head: File,
}

impl Log {
    /// A segment is the unit of pruning, and about the most that a restart reads to find the end.
    pub const SEGMENT_BYTES: u64 = 16 << 20;

    /// Sets the head of a log whose segments were put there by a restore.
    pub fn promise(dir: &Path, sequence: u64) -> Result<()> {
        disk::write_whole(&head_path(dir), &head_bytes(sequence))
    }

    /// Starts a log whose frames so far are all in the archive.
    pub fn inherit(dir: &Path, segments: &[SegmentSummary], sequence: u64) -> Result<()> {
        for segment in segments {
            disk::write_whole(&summary_path(dir, segment.first), &disk::seal(segment))?;
        }
        Log::promise(dir, sequence)
    }

    pub fn head(dir: &Path) -> u64 {
        read_head(dir)
    }

    /// `applied` is the last frame that the state or a checkpoint holds. Damage up to there
    /// loses nothing yet, so it is reported and the log goes on in a new segment.
    pub fn open(dir: &Path, applied: Tip) -> Result<Log> {
        let (segments, unfinished) = survey(dir)?;
        let head = OpenOptions::new().create(true).truncate(false).write(true).open(head_path(dir));
        let found = segments.all().last().map(Tip::from).unwrap_or_default();
        let promised = Self::head(dir).max(applied.sequence);
        let tip = if found.sequence > applied.sequence { found } else { applied };
        let mut log = Log { tip, segments, file: None, head: head? };

        // With every segment pruned, the state alone knows where the log stands.
        let all_pruned =
            found.sequence == 0 && unfinished.is_none() && applied.sequence == promised;
        if found.sequence < promised && !all_pruned {
            let missing = format!("frames {} to {promised} are missing", found.sequence + 1);
            let first = unfinished.as_ref().map_or(found.sequence + 1, |segment| segment.first);
            let flaw = unfinished.as_ref().and_then(|segment| segment.flaw.clone());
            let damage = Damaged::deltas(&segment_path(dir, first), flaw.unwrap_or(missing));
            if applied.sequence < promised {
                return Err(damage.into());
            }
            tracing::warn!("{damage}");
            if unfinished.is_some() {
                log.segments.close(SegmentSummary::unknown(first, applied))?;
            }
        } else if found.sequence == applied.sequence && found.checksum != applied.checksum {
            return Err(Damaged::state(dir, "the state was built from other deltas").into());
        } else if let Some(Unfinished { first, length: 0, .. }) = unfinished {
            fs::remove_file(segment_path(dir, first))?;
        } else if let Some(Unfinished { first, length, .. }) = unfinished {
            let mut file = OpenOptions::new().write(true).open(segment_path(dir, first))?;
            file.set_len(length)?;
            file.sync_data()?;
            file.seek(SeekFrom::End(0))?;
            log.file = Some((file, length));
        }
        log.segments.save_summaries()?;
        log.write_head()?;
        Ok(log)
    }

    /// Appends frames, which must follow on from the tip, and fsyncs them. A crash or a failure may
    /// keep some, but none without the one that it is `continued` by.
    pub fn append(&mut self, frames: &mut Frames, gate: Option<&dyn Gate>) -> Result<()> {
        let mut passed;
        let frames: &mut Frames = match gate {
            Some(gate) => {
                passed = RawFrame::all(disk::Draining::new(gate.pass(frames)?));
                &mut passed
            }
            None => frames,
        };
        self.fill_segments(frames, |_| ())
    }

    /// The same for frames that are unlikely to be read, and so leave the page cache to the state.
    pub fn append_uncached(&mut self, frames: &mut Frames) -> Result<()> {
        self.fill_segments(frames, disk::evict)
    }

    fn fill_segments(&mut self, frames: &mut Frames, on_full: fn(&File)) -> Result<()> {
        let mut frames = frames.peekable();
        while frames.peek().is_some() {
            self.fill_segment(&mut frames)?;
            if let Some((file, Self::SEGMENT_BYTES..)) = &self.file {
                on_full(file);
                self.finish_segment()?;
            }
        }
        Ok(())
    }

    fn fill_segment(&mut self, frames: impl Iterator<Item = Result<RawFrame>>) -> Result<()> {
        let dir = self.segments.dir.clone();
        let first = self.segments.open.as_ref().map_or(self.tip.sequence + 1, |open| open.first);
        let path = segment_path(&dir, first);
        let failed = || format!("cannot append to {}", path.display());
        let (file, length) = match &mut self.file {
            Some(open) => open,
            none => {
                let file = File::create(&path).with_context(failed)?;
                disk::sync_dir(&dir)?;
                none.insert((file, 0))
            }
        };
        let (mut tip, mut summary) = (self.tip, self.segments.open.clone());
        let mut bytes = 0;
        let write = || -> Result<()> {
            let mut out = BufWriter::with_capacity(256 << 10, &*file);
            for frame in frames {
                let frame = frame?;
                frame.write(&mut out)?;
                if frame.header.continued && cfg!(debug_assertions) {
                    out.flush()?;
                    step("part of a commit written");
                }
                bytes += frame.size();
                tip = Tip::from(&frame);
                summarise(&mut summary, &frame);
                if *length + bytes >= Self::SEGMENT_BYTES && !frame.header.continued {
                    break;
                }
            }
            out.flush()?;
            step("frames written");
            Ok(file.sync_data()?)
        };
        if let Err(error) = write() {
            // A restart cuts off whatever this leaves behind.
            let _ = file.set_len(*length);
            return Err(error.context(failed()));
        }
        *length += bytes;
        (self.tip, self.segments.open) = (tip, summary);
        self.write_head()?;
        step("frames synced");
        Ok(())
    }

    pub fn finish_segment(&mut self) -> Result<()> {
        if let Some(summary) = self.segments.open.clone() {
            self.segments.close(summary)?;
            self.file = None;
        }
        Ok(())
    }

    /// Removes the segments that end at or before `sequence`, oldest first.
    pub fn prune_through(&mut self, sequence: u64) -> Result<()> {
        let Segments { dir, finished, .. } = &mut self.segments;
        let count = finished.partition_point(|segment| segment.last <= sequence);
        for segment in Arc::make_mut(finished).drain(..count) {
            // In this order, a summary without its segment always means that a file was lost.
            for path in [summary_path(dir, segment.first), segment_path(dir, segment.first)] {
                if path.exists() {
                    fs::remove_file(path)?;
                }
            }
            step("segment pruned");
        }
        Ok(())
    }

    /// Follows an archive that has the frames from `first` to `last`. The files of those segments go,
    /// and what is in neither place is forgotten.
    pub fn leave_to_archive(&mut self, first: u64, last: u64) -> Result<()> {
        self.prune_through(first.saturating_sub(1))?;
        let dir = self.segments.dir.clone();
        let older = self.segments.finished.iter().rev().filter(|it| it.last <= last);
        for segment in
            older.take_while(|it| !self.segments.is_archived(it)).collect::<Vec<_>>().iter().rev()
        {
            fs::remove_file(segment_path(&dir, segment.first))?;
        }
        let oldest = self.segments.finished.first().cloned();
        if let Some(oldest) = oldest.filter(|it| it.first < first && self.segments.is_archived(it))
        {
            // In this order a crash leaves one summary, which is clipped again.
            let clipped = SegmentSummary { first, ..SegmentSummary::clone(&oldest) };
            let named = disk::numbers_in(&dir, "summary")?.first().copied().unwrap_or(oldest.first);
            fs::rename(summary_path(&dir, named), summary_path(&dir, first))?;
            disk::write_whole(&summary_path(&dir, first), &disk::seal(&clipped))?;
            Arc::make_mut(&mut self.segments.finished)[0] = Arc::new(clipped);
        }
        Ok(())
    }

    fn write_head(&self) -> Result<()> {
        let written = self.head.write_all_at(&head_bytes(self.tip.sequence), 0);
        written.with_context(|| format!("cannot write {}", head_path(&self.segments.dir).display()))
    }
}
