//! Frames that wait in a temporary file until all of them are ready.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::Path;

use anyhow::{Context, Result};

use crate::deltas::{Packed, RawFrame, Sealed};

const FAILED: &str = "cannot write a temporary file in the data directory";

pub struct Spool(BufWriter<File>);

impl Spool {
    pub fn new(dir: &Path) -> Result<Spool> {
        Ok(Spool(BufWriter::new(crate::disk::temporary(dir).context(FAILED)?)))
    }

    pub fn push(&mut self, sealed: Sealed) -> Result<()> {
        RawFrame::unplaced(sealed.packed).write(&mut self.0).context(FAILED)
    }

    pub fn frames(self) -> Result<impl Iterator<Item = Result<Packed>>> {
        let mut file = self.0.into_inner().context(FAILED)?;
        file.rewind()?;
        let mut input = BufReader::new(file);
        let frames = std::iter::from_fn(move || RawFrame::read(&mut input).transpose());
        Ok(frames.map(|frame| Ok(frame?.into_packed())))
    }
}
