//! Takes values out of frames and segments. Every change keeps its place, and so its serial.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::builder::put_change;
use super::read::segment_path;
use super::{Logged, RawFrame, Segments, logged, logged_or_blank};
use crate::disk;
use crate::failpoint::step;
use crate::model::cell::Cells;
use crate::model::change::Change;
use crate::proto::{Frame, SegmentSummary};

/// What becomes of one change.
pub enum Fate {
    Kept,
    /// Only its kind, time and position stay.
    Blanked,
    /// By this packed change.
    Replaced(Vec<u8>),
}

/// Gives a frame back, and says whether it has taken anything out.
pub type Scrub<'s> = dyn Fn(RawFrame) -> Result<(RawFrame, bool)> + Sync + 's;

/// Returns whether any change was not kept.
pub fn rewrite_changes(
    frame: &mut Frame,
    mut fate: impl FnMut(&Frame, &Logged) -> Result<Fate>,
) -> Result<bool> {
    let mut fates = Vec::new();
    for change in logged(frame) {
        let change = change?;
        match fate(frame, &change)? {
            Fate::Kept => {}
            other => fates.push((change.nth, other)),
        }
    }
    if fates.is_empty() {
        return Ok(false);
    }
    let (mut fates, mut last_offset) = (fates.into_iter().peekable(), 0);
    let mut out = Vec::with_capacity(frame.changes.len());
    for logged in logged_or_blank(frame) {
        let Logged { nth, feed, origin, offset, key, change, .. } = logged?;
        let from = (feed as u64, origin as u64, offset.wrapping_sub(last_offset));
        last_offset = offset;
        match fates.next_if(|(at, _)| *at == nth).map_or(Fate::Kept, |(_, fate)| fate) {
            Fate::Kept => put_change(&mut out, from, key, change),
            Fate::Replaced(change) => put_change(&mut out, from, key, &change),
            Fate::Blanked => {
                let (change, mut blank) = (Change::unpack(change)?, Vec::new());
                Change { transaction: &[], row: Cells(&[]), before: None, ..change }
                    .pack(&mut blank);
                put_change(&mut out, from, &[], &blank);
            }
        }
    }
    frame.changes = out;
    Ok(true)
}

impl Segments {
    /// Replaces a finished segment in one step, if `scrub` takes anything out of it.
    pub fn rewrite(&self, segment: &SegmentSummary, tmp: &Path, scrub: &Scrub) -> Result<()> {
        if self.is_archived(segment) {
            return Ok(());
        }
        let path = segment_path(&self.dir, segment.first);
        let failed = || format!("cannot rewrite {}", path.display());
        let (file, staged) =
            tempfile::NamedTempFile::new_in(tmp).with_context(failed)?.into_parts();
        let (mut out, mut is_changed) = (BufWriter::with_capacity(1 << 20, file), false);
        self.read(segment, |frame| {
            let (frame, has_less) = scrub(frame)?;
            is_changed |= has_less;
            frame.write(&mut out).with_context(failed)
        })?;
        if is_changed {
            out.flush().and_then(|()| out.get_ref().sync_all()).with_context(failed)?;
            fs::rename(&staged, &path)
                .and_then(|()| disk::sync_dir(&self.dir))
                .with_context(failed)?;
            step("segment rewritten");
        }
        Ok(())
    }
}
