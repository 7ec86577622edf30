//! Criterion benchmarks of decoding, the zip rules and the encodings.

#[allow(dead_code)]
#[path = "suite/workload.rs"]
mod workload;

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use workload::{Producer, REFERENCE, Workload};
use zipper::catalog::hints::Hints;
use zipper::catalog::settings::{self, Overrides};
use zipper::config::Config;
use zipper::decode::{Decoder, Failure, RowChange, Shape, Sink};
use zipper::deltas::{FrameBuilder, logged};
use zipper::ingest::RowEncoder;
use zipper::model::key;
use zipper::model::record::Record;
use zipper::proto::{Counters, Frame, Grain, OptionsSince, Origin, SeenLayout, Table, TableEvent};
use zipper::store::{decode_page, encode_page};
use zipper::zip::entry::{Entry, FILES};
use zipper::zip::fold::Fold;
use zipper::zip::order::timeline::Timeline;
use zipper::zip::table_view::TableView;

const COUNT: u64 = 1000;
const ONE_KEY: Workload = Workload { keys: 1, updates: COUNT - 1, ..REFERENCE };

fn messages(workload: Workload) -> Vec<String> {
    let messages = workload.events().map(|event| {
        let mut message = String::new();
        workload.write(event, &mut message);
        message
    });
    messages.collect()
}

struct Each<F>(F);

impl<F: FnMut(&Shape, RowChange)> Sink for Each<F> {
    fn row(&mut self, shape: &Arc<Shape>, change: RowChange) -> Result<(), Failure> {
        self.0(shape, change);
        Ok(())
    }

    fn table_event(&mut self, _: TableEvent) -> Result<(), Failure> {
        Ok(())
    }
}

fn decode(decoder: &mut Decoder, messages: &[String], each: impl FnMut(&Shape, RowChange)) {
    let (origin, mut sink) = (&Arc::new(Origin::default()), Each(each));
    for message in messages {
        let value = Some(message.as_bytes());
        decoder
            .decode(
                &Record { origin, offset: 0, timestamp: None, key: None, value, headers: &[] },
                &mut sink,
            )
            .unwrap();
    }
}

fn frame(messages: &[String]) -> Frame {
    let (config, mut builder, mut encoder) = (Config::default(), FrameBuilder::default(), None);
    let origin = builder.origin(&Origin::default());
    decode(&mut Decoder::new(&config).unwrap(), messages, |shape, change| {
        let (feed, encoder) = encoder.get_or_insert_with(|| {
            let overrides = Overrides { key: vec!["id".into()], grain: None };
            let settings = settings::created(
                &config,
                "shop.users",
                &shape.layout,
                &overrides,
                &Hints::default(),
            )
            .unwrap();
            (
                builder.feed(&settings, shape.layout.clone()),
                RowEncoder::new(settings, shape, None).unwrap(),
            )
        });
        encoder.feed(change, |key, change| builder.change(*feed, origin, 0, key, change)).unwrap();
    });
    builder.frame
}

fn decoding(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Elements(COUNT));
    let producers = [
        ("debezium", Producer::Debezium),
        ("debezium with schemas", Producer::DebeziumWithSchemas),
        ("canal", Producer::Canal),
    ];
    for (name, producer) in producers {
        let (messages, mut decoder) =
            (messages(Workload { producer, ..ONE_KEY }), Decoder::new(&Config::default()).unwrap());
        group.bench_function(name, |run| {
            run.iter(|| decode(&mut decoder, &messages, |_, change| _ = black_box(change)))
        });
    }
}

fn rules_and_encodings(criterion: &mut Criterion) {
    let frame = frame(&messages(ONE_KEY));
    let table_view = TableView::reading(
        &Table {
            spec: frame.tables[0].spec.clone(),
            option_history: vec![OptionsSince {
                serial: 0,
                options: frame.tables[0].options.clone(),
            }],
            layouts: vec![SeenLayout {
                layout: frame.feeds[0].layout.clone(),
                ..SeenLayout::default()
            }],
            ..Table::default()
        },
        &Default::default(),
    );
    let unpack = || {
        logged(&frame)
            .zip(0..)
            .map(|(change, serial)| Entry::new(change.unwrap().change, 0, FILES, serial).unwrap())
    };
    let entries: Vec<Entry> = unpack().collect();

    let mut group = criterion.benchmark_group("zip");
    group.throughput(Throughput::Elements(COUNT));
    for (name, arrivals) in [
        ("place in order", entries.clone()),
        ("place in reverse", entries.iter().rev().copied().collect()),
    ] {
        group.bench_function(name, |run| {
            run.iter(|| {
                let (mut timeline, mut counters) =
                    (Timeline::new(&table_view, VecDeque::new()), Counters::default());
                arrivals.iter().for_each(|&entry| timeline.add(entry, &mut counters));
                counters
            });
        });
    }
    let mut page = Vec::new();
    entries.iter().for_each(|entry| entry.pack(&mut page));
    for grain in [Grain::Day, Grain::Change] {
        let mut fold = Fold::new(&table_view, grain, u64::MAX);
        group.bench_function(format!("fold at {} grain", grain.name()), |run| {
            run.iter(|| {
                fold.page(&page, &mut |_, _| Ok(()))
                    .and_then(|()| fold.finish(&mut |_, _| Ok(())))
                    .unwrap()
            });
        });
    }
    group.finish();

    let mut group = criterion.benchmark_group("encode");
    group.throughput(Throughput::Elements(COUNT));
    group.bench_function("unpack a frame's changes", |run| {
        run.iter(|| unpack().map(black_box).count())
    });
    let mut stored = Vec::new();
    encode_page(&entries, &mut stored);
    group.bench_function("store a page", |run| {
        run.iter(|| {
            stored.clear();
            encode_page(&entries, &mut stored);
        });
    });
    let mut buffer = Vec::new();
    group.bench_function("read a stored page", |run| {
        run.iter(|| decode_page(&stored, &mut buffer).unwrap().len());
    });
    let texts: Vec<String> = (0..COUNT)
        .map(|n| if n % 2 == 0 { (n * 7919).to_string() } else { format!("SKU-{n}") })
        .collect();
    group.bench_function("pack keys", |run| {
        run.iter(|| {
            let mut packed = Vec::new();
            texts.iter().for_each(|text| key::push_part(&mut packed, text));
            packed
        });
    });
}

criterion_group! {
    name = parts;
    config = Criterion::default().warm_up_time(std::time::Duration::from_millis(300)).measurement_time(std::time::Duration::from_secs(1));
    targets = decoding, rules_and_encodings
}
criterion_main!(parts);
