//! Bytes and lines from a file, a pipe or standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::mem::take;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use flate2::read::MultiGzDecoder;

use crate::disk::Passing;
use crate::model::record::MAX_RECORD_BYTES;

pub type Input = Box<dyn Read + Send>;

const BLOCK: usize = 128 << 10;

pub struct Opened {
    pub input: Input,
    /// A regular file, which can be opened again and never keeps a reader waiting.
    pub regular: bool,
    pub gzipped: bool,
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn open(path: &Path) -> anyhow::Result<Opened> {
    open_as(path, |file| Box::new(file))
}

/// The same for one that will not be read again.
pub fn open_once(path: &Path) -> anyhow::Result<Opened> {
    open_as(path, |file| Box::new(Passing::new(file)))
}

fn open_as(path: &Path, if_regular: fn(File) -> Input) -> anyhow::Result<Opened> {
    let open = || {
        let file = match is_stdin(path) {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false => File::open(path)?,
        };
        let regular = !is_stdin(path) && file.metadata()?.is_file();
        let (magic, mut input) = peek(if regular { if_regular(file) } else { Box::new(file) }, 2)?;
        let gzipped = magic == [0x1f, 0x8b];
        if gzipped {
            input = Box::new(MultiGzDecoder::new(input));
        }
        io::Result::Ok(Opened { input, regular, gzipped })
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

/// The first bytes, and the input from its start again.
pub fn peek(mut input: Input, length: u64) -> io::Result<(Vec<u8>, Input)> {
    let mut head = Vec::new();
    input.by_ref().take(length).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

/// Reads ahead on a thread, so that it can tell when the writer is slow. It says so by failing
/// one read with `Interrupted`, which a caller that does not care retries by convention.
pub struct ReadAhead {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    /// How much longer to wait in all. `None` when nothing has come since the last interruption.
    patience: Option<Duration>,
    /// Bytes since patience was last renewed.
    received: usize,
}

impl ReadAhead {
    /// A writer is slow if it keeps us waiting this long for `STRETCH` bytes.
    const PATIENCE: Duration = Duration::from_millis(200);
    const STRETCH: usize = 1 << 20;

    pub fn new(mut input: Input) -> io::Result<ReadAhead> {
        let (sender, blocks) = crossbeam_channel::bounded(16);
        std::thread::Builder::new().name("read-ahead".into()).spawn(move || {
            let mut buffer = vec![0; BLOCK];
            loop {
                let block = match input.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                let failed = block.is_err();
                if sender.send(block).is_err() || failed {
                    return;
                }
            }
        })?;
        Ok(ReadAhead { blocks, block: Cursor::default(), patience: None, received: 0 })
    }

    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let Some(patience) = self.patience.take() else {
            (self.patience, self.received) = (Some(Self::PATIENCE), 0);
            return self.blocks.recv().unwrap_or(Ok(Vec::new()));
        };
        let started = Instant::now();
        let block = match self.blocks.recv_timeout(patience) {
            Ok(block) => block?,
            Err(RecvTimeoutError::Disconnected) => Vec::new(),
            Err(RecvTimeoutError::Timeout) => return Err(ErrorKind::Interrupted.into()),
        };
        self.patience = Some(patience.saturating_sub(started.elapsed()));
        self.received += block.len();
        if self.received >= Self::STRETCH {
            (self.patience, self.received) = (Some(Self::PATIENCE), 0);
        }
        Ok(block)
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.next_block()?);
        }
        self.block.read(buffer)
    }
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// Counted from 1.
    pub number: u64,
    /// Without the line feed, but with a carriage return before it.
    pub bytes: &'a [u8],
}

/// Lends each line out of the read buffer. One that is too long comes cut, but still too long.
pub struct Lines<R> {
    input: BufReader<R>,
    end: u8,
    number: u64,
    /// How much of the buffer is on loan.
    lent: usize,
    /// A line that spans reads.
    joined: Vec<u8>,
    joined_lent: bool,
    /// The rest of a cut line is still to be passed over.
    skipping: bool,
}

impl<R: Read> Lines<R> {
    /// Over the limit even without a carriage return.
    const CUT: usize = MAX_RECORD_BYTES + 2;

    pub fn new(input: R, end: u8) -> Self {
        Lines {
            input: BufReader::with_capacity(BLOCK, input),
            end,
            number: 0,
            lent: 0,
            joined: Vec::new(),
            joined_lent: false,
            skipping: false,
        }
    }

    /// How many lines have been read.
    pub fn count(&self) -> u64 {
        self.number
    }

    /// Can be called again after `Interrupted`, and loses nothing.
    #[inline]
    pub fn read(&mut self) -> io::Result<Option<Line<'_>>> {
        self.input.consume(take(&mut self.lent));
        if take(&mut self.joined_lent) {
            self.joined.clear();
            self.joined.shrink_to(BLOCK);
        }
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                if self.joined.is_empty() {
                    return Ok(None);
                }
                break;
            }
            let end = memchr::memchr(self.end, buffer);
            if let (Some(end), true) = (end, self.joined.is_empty() && !self.skipping) {
                self.lent = end + 1;
                self.number += 1;
                return Ok(Some(Line { number: self.number, bytes: &self.input.buffer()[..end] }));
            }
            let length = end.unwrap_or(buffer.len());
            if !self.skipping {
                let room = Self::CUT - self.joined.len();
                self.joined.extend_from_slice(&buffer[..length.min(room)]);
            }
            self.input.consume(length + usize::from(end.is_some()));
            if self.skipping {
                self.skipping = end.is_none();
            } else if end.is_some() || self.joined.len() == Self::CUT {
                self.skipping = end.is_none();
                break;
            }
        }
        self.joined_lent = true;
        self.number += 1;
        Ok(Some(Line { number: self.number, bytes: &self.joined }))
    }
}

impl<'a> Line<'a> {
    #[inline]
    pub fn without_return(self) -> &'a [u8] {
        self.bytes.strip_suffix(b"\r").unwrap_or(self.bytes)
    }

    #[inline]
    pub fn is_too_long(self) -> bool {
        self.without_return().len() > MAX_RECORD_BYTES
    }
}
