//! How far a log, a segment or a state has got.

use anyhow::Result;

use super::{Packed, RawFrame};
use crate::model::time::{Micros, now};
use crate::proto::{FrameHeader, Progress, SegmentSummary};

/// The last frame of a log, or the last that a state holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tip {
    pub epoch: u64,
    pub sequence: u64,
    pub checksum: u64,
    pub next_serial: u64,
}

impl Tip {
    pub fn followed_by(self, packed: Packed, arrived: Micros, continued: bool) -> RawFrame {
        let header = FrameHeader {
            epoch: self.epoch,
            sequence: self.sequence + 1,
            previous: self.checksum,
            first_serial: self.next_serial,
            serials: packed.serials,
            arrived,
            spans: packed.spans,
            continued,
            original: None,
        };
        RawFrame::new(header, packed.body)
    }

    /// Places frames of which a crash is to keep all or none.
    pub fn followed_together(
        mut self,
        frames: impl Iterator<Item = Result<Packed>>,
    ) -> impl Iterator<Item = Result<RawFrame>> {
        let (mut frames, arrived) = (frames.peekable(), now());
        std::iter::from_fn(move || {
            let (packed, is_continued) = (frames.next()?, frames.peek().is_some());
            let frame = packed.map(|it| self.followed_by(it, arrived, is_continued));
            Some(frame.inspect(|frame| self = frame.into()))
        })
    }

    pub fn precedes(self, frame: &RawFrame) -> bool {
        (self.sequence + 1, self.checksum) == (frame.header.sequence, frame.header.previous)
    }
}

impl From<&Progress> for Tip {
    fn from(&Progress { epoch, sequence, checksum, next_serial, .. }: &Progress) -> Tip {
        Tip { epoch, sequence, checksum, next_serial }
    }
}

impl From<&SegmentSummary> for Tip {
    fn from(&SegmentSummary { epoch, last, checksum, next_serial, .. }: &SegmentSummary) -> Tip {
        Tip { epoch, sequence: last, checksum, next_serial }
    }
}

impl From<&RawFrame> for Tip {
    fn from(frame: &RawFrame) -> Tip {
        let FrameHeader { epoch, sequence, first_serial, serials, .. } = frame.header;
        Tip { epoch, sequence, checksum: frame.checksum, next_serial: first_serial + serials }
    }
}
