//! A frame's bytes:
//!
//! ```text
//! "ZPD" n │ header length │ body length │ checksum │ FrameHeader │ zstd(Frame)
//!    4    │       4       │      4      │    8     │
//! ```
//!
//! n is the format that the frame was written in, so that an older build refuses a newer frame.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use anyhow::Result;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::packed::Malformed;
use crate::proto::{FORMAT, Frame, FrameHeader, TableSpan};

const MAGIC: &[u8; 3] = b"ZPD";
const PREFIX: usize = 20;
const ZSTD_LEVEL: i32 = 1;
/// Of the buffer that a thread decompresses into.
const KEPT_BYTES: usize = 2 << 20;

/// A frame's body, ready to be given its place in the log.
pub struct Packed {
    pub spans: Vec<TableSpan>,
    pub serials: u64,
    pub body: Vec<u8>,
}

impl Packed {
    pub fn unpack(self) -> Result<Sealed> {
        Ok(Sealed { frame: decode(&self.body)?, packed: self })
    }
}

fn decode(body: &[u8]) -> Result<Frame> {
    thread_local! {
        static KEPT: RefCell<(zstd::zstd_safe::DCtx<'static>, Vec<u8>)> = RefCell::default();
    }
    KEPT.with_borrow_mut(|(context, bytes)| {
        let size = zstd::zstd_safe::get_frame_content_size(body).ok().flatten().ok_or(Malformed)?;
        bytes.clear();
        bytes.try_reserve(size as usize)?;
        let frame = context
            .decompress(bytes, body)
            .map_err(|_| Malformed)
            .map(|_| Frame::decode(&bytes[..]));
        bytes.clear();
        bytes.shrink_to(KEPT_BYTES);
        Ok(frame??)
    })
}

fn compressor() -> io::Result<zstd::bulk::Compressor<'static>> {
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    // Shorter matches save few bytes, and cost time on every node that reads the frame.
    compressor.set_parameter(zstd::zstd_safe::CParameter::MinMatch(7))?;
    Ok(compressor)
}

/// A frame, and its body packed by whichever thread built it.
pub struct Sealed {
    pub frame: Frame,
    pub packed: Packed,
}

impl Sealed {
    pub fn new(frame: Frame, spans: Vec<TableSpan>) -> Result<Sealed> {
        thread_local! {
            static COMPRESSOR: RefCell<Option<zstd::bulk::Compressor<'static>>> = const { RefCell::new(None) };
        }
        let mut body = COMPRESSOR.with_borrow_mut(|kept| {
            let compressor = kept.take().map_or_else(compressor, Ok)?;
            kept.insert(compressor).compress(&frame.encode_to_vec())
        })?;
        body.shrink_to_fit();
        // One more, for the table events that follow the last change.
        let serials = frame.change_count + 1;
        Ok(Sealed { frame, packed: Packed { spans, serials, body } })
    }
}

pub struct RawFrame {
    pub header: FrameHeader,
    /// What it is known by, which stays the same when values are taken out of it.
    pub checksum: u64,
    /// That of its bytes.
    sum: u64,
    format: u8,
    header_bytes: Vec<u8>,
    body: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it ends in the middle of a frame")]
    Torn,
    #[error("a frame does not match its checksum")]
    Corrupt,
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn checksum(header: &[u8], body: &[u8]) -> u64 {
    xxh3_64_with_seed(body, xxh3_64_with_seed(header, body.len() as u64))
}

impl RawFrame {
    pub fn new(header: FrameHeader, body: Vec<u8>) -> RawFrame {
        let header_bytes = header.encode_to_vec();
        let (sum, format) = (checksum(&header_bytes, &body), FORMAT as u8);
        RawFrame {
            checksum: header.original.unwrap_or(sum),
            sum,
            header,
            format,
            header_bytes,
            body,
        }
    }

    /// One that has no place in the log yet.
    pub fn unplaced(Packed { spans, serials, body }: Packed) -> RawFrame {
        RawFrame::new(FrameHeader { spans, serials, ..FrameHeader::default() }, body)
    }

    /// The same frame of the log, with less in it.
    pub fn with_body(self, frame: Frame) -> Result<RawFrame> {
        let header = FrameHeader { original: Some(self.checksum), ..self.header };
        Ok(RawFrame::new(header, Sealed::new(frame, Vec::new())?.packed.body))
    }

    pub fn size(&self) -> u64 {
        (PREFIX + self.header_bytes.len() + self.body.len()) as u64
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(MAGIC)?;
        out.write_all(&[self.format])?;
        for part in [&self.header_bytes, &self.body] {
            out.write_all(&u32::try_from(part.len()).map_err(io::Error::other)?.to_le_bytes())?;
        }
        out.write_all(&self.sum.to_le_bytes())?;
        out.write_all(&self.header_bytes)?;
        out.write_all(&self.body)
    }

    /// `None` at the end of the input.
    pub fn read(input: &mut impl Read) -> Result<Option<RawFrame>, Unreadable> {
        // A length may itself be damaged, so it never sizes a buffer beyond reason.
        let mut take = |length: usize| -> io::Result<Vec<u8>> {
            let mut bytes = Vec::with_capacity(length.min(1 << 20));
            input.take(length as u64).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let prefix = take(PREFIX)?;
        if prefix.len() < PREFIX {
            return if prefix.is_empty() { Ok(None) } else { Err(Unreadable::Torn) };
        }
        let number = |from: usize, to: usize| {
            prefix[from..to].iter().rfold(0, |n, &byte| n << 8 | u64::from(byte))
        };
        let format = prefix[MAGIC.len()];
        if !prefix.starts_with(MAGIC) || !(1..=FORMAT).contains(&format.into()) {
            return Err(Unreadable::Corrupt);
        }
        let lengths = (number(4, 8) as usize, number(8, 12) as usize);
        let (header_bytes, body) = (take(lengths.0)?, take(lengths.1)?);
        if (header_bytes.len(), body.len()) != lengths {
            return Err(Unreadable::Torn);
        }
        let sum = checksum(&header_bytes, &body);
        match FrameHeader::decode(&header_bytes[..]) {
            Ok(header) if sum == number(12, 20) => {
                let checksum = header.original.unwrap_or(sum);
                Ok(Some(RawFrame { header, checksum, sum, format, header_bytes, body }))
            }
            _ => Err(Unreadable::Corrupt),
        }
    }

    /// All the frames of the input.
    pub fn all(input: impl Read) -> impl Iterator<Item = Result<RawFrame>> {
        let mut input = io::BufReader::with_capacity(1 << 16, input);
        std::iter::from_fn(move || RawFrame::read(&mut input).map_err(Into::into).transpose())
    }

    pub fn frame(&self) -> Result<Frame> {
        decode(&self.body)
    }

    pub fn into_packed(self) -> Packed {
        Packed { spans: self.header.spans, serials: self.header.serials, body: self.body }
    }
}
