use std::cmp::Ordering;

use fastrand::Rng;
use parquet::basic::Encoding;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::statistics::LONGEST_BOUND;
use super::*;
use crate::config::{Codec, Timestamps};
use crate::sink::export::layout::ExportColumn;
use crate::sink::export::shape::{Shape, array, pack_bytes, unpack_decimal};

const SHAPES: [Shape; 9] = [
    Shape::Int,
    Shape::BigInt,
    Shape::Float,
    Shape::Double,
    Shape::Timestamp,
    Shape::Decimal(2, 1),
    Shape::Decimal(38, 4),
    Shape::Text,
    Shape::Binary,
];

/// Without the length that it is packed after.
fn value(shape: Shape, random: &mut Rng) -> Vec<u8> {
    let near_zero = [-0.0, 0.0, random.f32() - 0.5][random.usize(..3)];
    match shape {
        Shape::Float => near_zero.to_le_bytes().into(),
        Shape::Double => f64::from(near_zero).to_le_bytes().into(),
        Shape::Timestamp => (random.i64(..) >> 8).to_le_bytes().into(),
        // Many are alike for as far as a head goes, or end in zeros.
        Shape::Text | Shape::Binary => {
            let mut bytes = vec![b'a'; [0, 0, 10, 30, LONGEST_BOUND - 3][random.usize(..5)]];
            bytes.extend((0..random.usize(..6)).map(|_| [0, 1, b'a', 255][random.usize(..4)]));
            bytes
        }
        _ => (0..shape.width().unwrap()).map(|_| random.u8(..)).collect(),
    }
}

fn order(shape: Shape, a: &[u8], b: &[u8]) -> Ordering {
    let signed = |bytes: &[u8]| unpack_decimal(&Vec::from_iter(bytes.iter().rev().copied()));
    match shape {
        Shape::Text | Shape::Binary => a.cmp(b),
        Shape::Decimal(..) => unpack_decimal(a).cmp(&unpack_decimal(b)),
        Shape::Float => f32::from_le_bytes(array(a)).total_cmp(&f32::from_le_bytes(array(b))),
        Shape::Double => f64::from_le_bytes(array(a)).total_cmp(&f64::from_le_bytes(array(b))),
        _ => signed(a).cmp(&signed(b)),
    }
}

/// From few or many distinct values, with no NULL, some or nothing else, in short or long runs.
fn column(shape: Shape, rows: usize, random: &mut Rng) -> Vec<Option<Vec<u8>>> {
    let distinct = [1, 2, 3, 200, 257, 2000, rows][random.usize(..7)];
    let values = Vec::from_iter((0..distinct).map(|_| value(shape, random)));
    let (nulls, run) = ([0, 0, 1, 5, 10][random.usize(..5)], [1, 1, 700][random.usize(..3)]);
    let runs = std::iter::repeat_with(|| {
        let cell = (random.u8(..10) >= nulls).then(|| random.choice(&values).unwrap().clone());
        std::iter::repeat_n(cell, random.usize(1..=run))
    });
    runs.flatten().take(rows).collect()
}

#[test]
fn the_library_reads_back_every_cell_and_the_bounds_are_the_values() {
    let columns = SHAPES.map(|shape| ExportColumn {
        name: shape.to_string(),
        id: None,
        source_type: None,
        shape,
        mixed: false,
        added: false,
    });
    let (mut random, mut room) = (Rng::with_seed(1), Cells::of(&columns));
    let (mut with_dictionary, mut bounded) = (0, 0);
    for round in 0..48 {
        let count = if round < 2 { 20_000 } else { [1, 7, 9, 504, 505, 3000][round % 6] };
        let cells = SHAPES.map(|shape| column(shape, count, &mut random));
        let rows = Vec::from_iter((0..count).map(|nth| {
            let mut row = Vec::new();
            for (shape, cells) in SHAPES.iter().zip(&cells) {
                row.push(cells[nth].is_some().into());
                cells[nth].iter().for_each(|value| match shape.width() {
                    Some(_) => row.extend(value),
                    None => pack_bytes(value, &mut row),
                });
            }
            row
        }));
        let timestamps = random.choice([Timestamps::Int96, Timestamps::Int64]).unwrap();
        let encoding = (timestamps, random.choice([Codec::Snappy, Codec::Zstd]).unwrap());
        let budget = if round % 5 == 4 { 50_000 } else { usize::MAX };
        let file = tempfile::tempfile().unwrap();
        let mut writer = ParquetWriter::new(file, &columns, encoding, &mut room, budget).unwrap();
        rows.chunks(333).for_each(|some| writer.write(&some.concat()).unwrap());
        let (file, _) = writer.finish().unwrap();

        let mut found = Vec::new();
        let keep = |row: &[u8]| {
            found.push(row.to_vec());
            Ok(())
        };
        read(file.try_clone().unwrap(), &columns, keep).unwrap();
        assert!(found == rows, "round {round}");

        let mut start = 0;
        for group in SerializedFileReader::new(file).unwrap().metadata().row_groups() {
            let own = start..start + group.num_rows() as usize;
            start = own.end;
            for ((shape, cells), chunk) in SHAPES.into_iter().zip(&cells).zip(group.columns()) {
                with_dictionary +=
                    chunk.encodings().filter(|it| *it == Encoding::RLE_DICTIONARY).count();
                let Some(told) = chunk.statistics() else {
                    assert_eq!((shape, timestamps), (Shape::Timestamp, Timestamps::Int96));
                    continue;
                };
                let mut values = Vec::from_iter(cells[own.clone()].iter().flatten().cloned());
                assert_eq!(told.null_count_opt(), Some((own.len() - values.len()) as u64));
                let is_zero = |it: &Vec<u8>| it.iter().rev().skip(1).all(|&byte| byte == 0);
                if matches!(shape, Shape::Float | Shape::Double) && values.iter().any(is_zero) {
                    let zeros = vec![0; values[0].len() - 1];
                    values.extend([0, 0x80].map(|sign| [&zeros[..], &[sign]].concat()));
                }
                values.sort_by(|a, b| order(shape, a, b));
                let bounds = values.first().zip(values.last()).map(|(a, b)| (&a[..], &b[..]));
                let bounds = bounds.filter(|(a, b)| a.len().max(b.len()) <= LONGEST_BOUND);
                assert_eq!(told.min_bytes_opt().zip(told.max_bytes_opt()), bounds, "{shape}");
                bounded += usize::from(bounds.is_some());
            }
        }
    }
    assert!(with_dictionary > 100 && bounded > 200, "{with_dictionary} {bounded}");
}
