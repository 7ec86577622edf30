//! The decoders' own source files, without Kafka or RocksDB, and the checks on what they give.

#[allow(dead_code)]
#[path = "../../src/zip/condition/parse.rs"]
mod condition;
#[path = "../../src/config/mod.rs"]
pub mod config;
#[path = "../../src/decode/mod.rs"]
pub mod decode;
#[allow(dead_code)]
#[path = "../../src/model/mod.rs"]
pub mod model;
#[allow(dead_code)]
#[path = "../../src/parallel.rs"]
mod parallel;

pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/zipper.rs"));
}

mod checks;

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use checks::Checks;
use config::Config;
use decode::{Decoder, Failure, Secrets, Sink};
use model::record::Record;
use proto::{DeadLetter, Header, Origin};

/// An input is records parted by this byte. Each is a value, a key, and headers' names and values.
const RECORD_END: u8 = 0x1e;
const PART_END: u8 = 0x1f;

thread_local! {
    static OWN_SCHEMA: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// One for each framing. The address is never used.
static CONFIGS: LazyLock<[Config; 4]> = LazyLock::new(|| {
    ["confluent", "apicurio-2", "apicurio-2-as-confluent", "apicurio-3"].map(|framing| {
        let text = format!("[schema_registry]\nurl = 'http://127.0.0.1'\nframing = '{framing}'");
        Config::parse(&text, &|_| None).unwrap()
    })
});

pub fn json(input: &[u8]) {
    // An odd length gets no room for caches, so that they are emptied too.
    let memory = if input.len() % 2 == 0 { 32 << 20 } else { 0 };
    records(input, &Config { memory, ..Config::default() });
}

/// A byte that picks the framing, a schema, and then records.
pub fn avro(input: &[u8]) {
    let Some((framing, rest)) = input.split_first() else { return };
    let mut parts = rest.splitn(2, |&byte| byte == RECORD_END);
    OWN_SCHEMA.set(parts.next().unwrap_or_default().into());
    records(parts.next().unwrap_or_default(), &CONFIGS[usize::from(framing % 4)]);
}

pub fn canal_protobuf(packet: &[u8]) {
    decode(&mut Decoder::new(&Config::default()).unwrap(), None, Some(packet), &[]);
}

pub fn ddl(sql: &str) {
    let (database, table, snapshot) = ("d", Some("t"), false);
    let statement =
        decode::ddl::Statement { sql, database, table, time: 1, position: None, gtid: None, snapshot };
    for event in decode::ddl::events(&statement) {
        Checks::new(sql.len()).table_event(event).unwrap();
    }
}

/// What an operator types after `--where` or `--transaction`.
pub fn condition(text: &str) {
    if condition::parse(text).is_ok() {
        assert!(condition::parse(&format!("a = 1 OR {text}")).is_ok());
    }
    let id = text.parse::<proto::TransactionId>().ok();
    if let Some(shown) = id.and_then(|id| id.show(|_| None)) {
        assert_eq!(shown.parse().ok(), id);
    }
}

pub fn dump(input: &[u8]) -> anyhow::Result<()> {
    let (mut dump, mut row) = (decode::dump::Dump::new(input), Vec::new());
    while let Some((sql, mut has_rows)) = dump.statement()? {
        ddl(&sql);
        while has_rows {
            has_rows = dump.row(&mut row)?;
            assert!(row.len() <= input.len());
        }
    }
    Ok(())
}

fn records(input: &[u8], config: &Config) {
    let mut decoder = Decoder::new(config).unwrap();
    for record in input.split(|&byte| byte == RECORD_END) {
        let mut parts = record.split(|&byte| byte == PART_END);
        let (value, key) = (parts.next().filter(|value| !value.is_empty()), parts.next());
        let mut headers = Vec::new();
        while let Some(name) = parts.next() {
            let name = String::from_utf8_lossy(name).into();
            headers.push(Header { name, value: parts.next().map(Vec::from) });
        }
        decode(&mut decoder, key, value, &headers);
    }
}

fn decode(decoder: &mut Decoder, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) {
    let origin = &Arc::new(Origin { topic: "cdc.d.t".into(), ..Origin::default() });
    let record = Record { origin, offset: 0, timestamp: None, key, value, headers };
    let outcome = decoder.decode(&record, &mut Checks::new(value.map_or(0, <[u8]>::len)));
    assert!(!matches!(outcome, Err(Failure::Wait(_))), "no record may stop the stream");

    let (key, value, headers) = (key.map(Vec::from), value.map(Vec::from), headers.to_vec());
    let mut letter =
        DeadLetter { origin: Origin::clone(origin), key, value, headers, ..DeadLetter::default() };
    decoder.redact(&mut letter, &LastColumn);
    let (key, value, headers) = (letter.key.as_deref(), letter.value.as_deref(), &letter.headers);
    let again = decoder.decode(&Record { key, value, headers, ..record }, &mut Checks::new(0));
    assert!(outcome != Ok(None) || again == Ok(None), "redacted rows still decode");
}

struct LastColumn;

impl Secrets for LastColumn {
    fn among(&self, _: Option<&str>, columns: &[String], _: &[String]) -> Vec<String> {
        Vec::from_iter(columns.last().cloned())
    }
}
