//! Encodes a column chunk: one column of a row group, in pages of Parquet's first version.

use anyhow::Result;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, Type as Physical, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::cells::{Cells, Packed, filled};
use super::statistics::statistics;
use crate::config::Codec;
use crate::model::packed::put_uint;
use crate::model::time::{DAY, JULIAN_EPOCH, Micros};

/// A column with many distinct values gives up on its dictionary early.
const DICTIONARY_BYTES: usize = 32 << 10;
/// The most values in a run, as other writers have it: 63 groups of 8.
const RUN: usize = 504;

pub fn compression(codec: Codec) -> Compression {
    match codec {
        Codec::Snappy => Compression::SNAPPY,
        Codec::Zstd => Compression::ZSTD(ZstdLevel::default()),
    }
}

pub fn encode(
    cells: &Cells,
    column: &ColumnDescPtr,
    codec: Codec,
) -> Result<(Bytes, ColumnCloseResult)> {
    let (physical, mut body) = (column.physical_type(), Vec::new());
    let mut pages = Pages { out: TrackedWrite::new(Vec::new()), codec, uncompressed: 0 };
    let dictionary = Dictionary::of(cells);
    if let Some(Dictionary { values, count, .. }) = &dictionary {
        plain(physical, values, &mut body);
        let (num_values, encoding) = (*count as u32, Encoding::PLAIN);
        pages.add(&body, |buf| Page::DictionaryPage {
            buf,
            num_values,
            encoding,
            is_sorted: false,
        })?;
    }
    let first_data = pages.out.bytes_written() as i64;
    let encoding = dictionary.as_ref().map_or(Encoding::PLAIN, |_| Encoding::RLE_DICTIONARY);
    let mut passed = 0;
    for (levels, values) in cells.pages() {
        body.clear();
        body.extend([0; 4]);
        runs(levels, 1, &mut body);
        let length = body.len() as u32 - 4;
        body[..4].copy_from_slice(&length.to_le_bytes());
        let own = passed..passed + filled(levels);
        passed = own.end;
        match &dictionary {
            Some(Dictionary { count, places, .. }) => {
                let bits = (count - 1).max(1).ilog2() as usize + 1;
                body.push(bits as u8);
                runs(&places[own], bits, &mut body);
            }
            None => plain(physical, values, &mut body),
        }
        pages.add(&body, |buf| Page::DataPage {
            buf,
            num_values: levels.len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
    }

    let (rows, bytes) = (cells.levels.len() as u64, pages.out.into_inner()?);
    let tally = |page_type, encoding, count| PageEncodingStats { page_type, encoding, count };
    let tallies = dictionary.iter().map(|_| tally(PageType::DICTIONARY_PAGE, Encoding::PLAIN, 1));
    let tallies = tallies.chain([tally(PageType::DATA_PAGE, encoding, cells.pages().count() as _)]);
    let mut metadata = ColumnChunkMetaData::builder(column.clone())
        .set_compression(compression(codec))
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
        .set_page_encoding_stats(tallies.collect())
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(pages.uncompressed as i64)
        .set_num_values(rows as i64)
        .set_dictionary_page_offset(dictionary.as_ref().map(|_| 0))
        .set_data_page_offset(first_data);
    let values = dictionary.as_ref().map_or(&cells.values, |it| &it.values);
    if let Some(found) = statistics(physical, (cells.width, values), rows - passed as u64) {
        metadata = metadata.set_statistics(found);
    }
    let closed = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: rows,
        metadata: metadata.build()?,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok((bytes.into(), closed))
}

struct Pages {
    out: TrackedWrite<Vec<u8>>,
    codec: Codec,
    /// What `out` would take without the codec.
    uncompressed: usize,
}

impl Pages {
    fn add(&mut self, body: &[u8], page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let compressed = match self.codec {
            Codec::Snappy => snap::raw::Encoder::new().compress_vec(body)?,
            Codec::Zstd => zstd::bulk::compress(body, ZstdLevel::default().compression_level())?,
        };
        let page = CompressedPage::new(page(compressed.into()), body.len());
        let written = SerializedPageWriter::new(&mut self.out).write_page(page)?;
        self.uncompressed += written.uncompressed_size;
        Ok(())
    }
}

struct Dictionary {
    /// The distinct ones.
    values: Vec<u8>,
    count: usize,
    /// For each cell that is not NULL, its value's place among those.
    places: Vec<i16>,
}

impl Dictionary {
    /// `None` if it would save too little.
    fn of(cells: &Cells) -> Option<Dictionary> {
        let room = DICTIONARY_BYTES.min(cells.values.len() / 2);
        let (mut values, mut known) = (Vec::new(), foldhash::HashMap::default());
        let mut places = Vec::with_capacity(cells.levels.len());
        for value in Packed::all(cells.width, &cells.values) {
            places.push(match known.get(&value) {
                Some(&place) => place,
                None if values.len() + value.bytes.len() > room => return None,
                None => {
                    values.extend_from_slice(value.bytes);
                    let place = known.len() as i16;
                    known.insert(value, place);
                    place
                }
            });
        }
        (!known.is_empty()).then_some(Dictionary { values, count: known.len(), places })
    }
}

/// An INT96 is the nanoseconds of its day, and then the Julian day.
fn plain(physical: Physical, values: &[u8], out: &mut Vec<u8>) {
    if physical != Physical::INT96 {
        return out.extend_from_slice(values);
    }
    for time in values.as_chunks().0.iter().map(|it| Micros::from_le_bytes(*it)) {
        out.extend((time.rem_euclid(DAY) * 1000).to_le_bytes());
        out.extend(((time.div_euclid(DAY) + JULIAN_EPOCH) as u32).to_le_bytes());
    }
}

/// Parquet's hybrid encoding: each run is of one number, or of numbers packed in so many bits.
fn runs(numbers: &[i16], bits: usize, out: &mut Vec<u8>) {
    for run in numbers.chunks(RUN) {
        if run.iter().fold(0, |differing, number| differing | number ^ run[0]) == 0 {
            put_uint(out, (run.len() as u64) << 1);
            out.extend_from_slice(&run[0].to_le_bytes()[..bits.div_ceil(8)]);
            continue;
        }
        put_uint(out, (run.len().div_ceil(8) as u64) << 1 | 1);
        for group in run.chunks(8) {
            let packed = group.iter().rfold(0, |packed, &number| packed << bits | number as u128);
            out.extend_from_slice(&packed.to_le_bytes()[..bits]);
        }
    }
}
