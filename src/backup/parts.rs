//! The files of a split history's checkpoint. Each is zstd of some records in order, and is of one shard
//! or of what they have in common. So a node fetches only what it is to hold.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::Result;
use prost::Message;
use tempfile::NamedTempFile;

use super::names::{FILES, file_name};
use super::remote::Remote;
use crate::disk::copy_hashing;
use crate::model::shard::Shards;
use crate::proto::{CheckpointFile, Progress};
use crate::store::{Cut, Store, keys};

/// Files with the same content are stored once, so a large table ends one, and a quiet table's stay.
const FILE_BYTES: usize = 256 << 20;
const LARGE_TABLE: usize = 8 << 20;

pub struct Uploader<'a> {
    remote: &'a Remote,
    tmp: &'a Path,
    there: HashSet<String>,
    open: BTreeMap<Option<u32>, Open>,
    files: Vec<CheckpointFile>,
}

struct Open {
    out: zstd::Encoder<'static, NamedTempFile>,
    bytes: usize,
    table: Option<u32>,
}

impl<'a> Uploader<'a> {
    pub fn new(remote: &'a Remote, tmp: &'a Path) -> Result<Self> {
        let there = remote.list(FILES)?.into_iter().collect();
        Ok(Uploader { remote, tmp, there, open: BTreeMap::new(), files: Vec::new() })
    }

    pub fn shards(&mut self, cut: &Cut, shards: &[u32]) -> Result<()> {
        let filter = cut.filter(shards)?;
        cut.read(|it| it.each_page(&filter, |shard, key, page| self.add(Some(shard), key, page)))
    }

    /// `progress` has every shard's counts.
    pub fn common(&mut self, cut: &Cut, progress: &Progress) -> Result<()> {
        let progress = progress.encode_to_vec();
        cut.read(|it| {
            it.each_common(|key, value| {
                self.add(None, key, if key == keys::PROGRESS { &progress } else { value })
            })
        })
    }

    fn add(&mut self, shard: Option<u32>, key: &[u8], value: &[u8]) -> Result<()> {
        let table = keys::table_of(key);
        let is_full =
            |it: &Open| it.bytes >= if it.table == table { FILE_BYTES } else { LARGE_TABLE };
        if self.open.get(&shard).is_none_or(is_full) {
            let out = zstd::Encoder::new(NamedTempFile::new_in(self.tmp)?, 1)?;
            let full = self.open.insert(shard, Open { out, bytes: 0, table });
            full.map_or(Ok(()), |full| self.upload(shard, full))?;
        }
        let open = self.open.get_mut(&shard).expect("it has just been opened");
        (open.bytes, open.table) = (open.bytes + key.len() + value.len(), table);
        for bytes in [key, value] {
            open.out.write_all(&u32::try_from(bytes.len())?.to_le_bytes())?;
            open.out.write_all(bytes)?;
        }
        Ok(())
    }

    fn upload(&mut self, shard: Option<u32>, Open { out, .. }: Open) -> Result<()> {
        let file = out.finish()?;
        let (size, hash) = copy_hashing(&mut file.reopen()?, &mut std::io::sink())?;
        if self.there.insert(hash.clone()) {
            self.remote.upload(&file_name(&hash), file.path())?;
        }
        self.files.push(CheckpointFile { name: "part".into(), size, hash, shard });
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<CheckpointFile>> {
        while let Some((shard, open)) = self.open.pop_first() {
            self.upload(shard, open)?;
        }
        Ok(self.files)
    }
}

/// Adds one file's records. The state is to hold the `wanted` shards, or with `None` all.
pub(super) fn load(store: &Store, file: File, wanted: Option<&Shards>) -> Result<()> {
    let (mut input, mut loader) = (BufReader::new(zstd::Decoder::new(file)?), store.loader()?);
    let [mut key, mut value] = [Vec::new(), Vec::new()];
    while !input.fill_buf()?.is_empty() {
        for bytes in [&mut key, &mut value] {
            let mut length = [0; 4];
            input.read_exact(&mut length)?;
            bytes.resize(u32::from_le_bytes(length) as usize, 0);
            input.read_exact(bytes)?;
        }
        if let Some(wanted) = wanted.filter(|_| key == keys::PROGRESS) {
            let mut progress = Progress::decode(&value[..])?;
            progress.shards.retain(|it| wanted.contains(&it.number));
            value = progress.encode_to_vec();
        }
        loader.set(&key, Some(&value))?;
    }
    loader.finish()
}
