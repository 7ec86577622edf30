//! Tells the producers apart.

use super::avro::{self, Avro};
use super::debezium::{self, flattened};
use super::envelope::Decoded;
use super::flaws::{Flaw, Guard};
use super::json::{Field, Form, Known, Patterns};
use super::rows::Rows;
use super::{Failure, Sink, Skip, canal, canal_protobuf, maxwell};
use crate::config::Config;
use crate::model::record::{MAX_RECORD_BYTES, Record};

const CANAL_PROTOBUF: &str = "Canal protobuf";

/// Each thread takes a clone.
#[derive(Clone)]
pub struct Decoder {
    value: Patterns,
    key: Patterns,
    known: Known,
    rows: Rows,
    flattened: flattened::Topics,
    pub(super) avro: Avro,
    converted: avro::Json,
    protobuf: canal_protobuf::Shapes,
    charset: Option<String>,
    producer: Option<&'static str>,
}

impl Decoder {
    pub fn new(config: &Config) -> anyhow::Result<Decoder> {
        let budget = config.memory / 2 / crate::parallel::threads(config.memory).max(8);
        Ok(Decoder {
            value: Patterns::default(),
            key: Patterns::default(),
            known: Known::new(budget),
            rows: Rows::new(budget),
            flattened: flattened::Topics::default(),
            avro: Avro::new(config.schema_registry.as_ref()),
            converted: avro::Json::default(),
            protobuf: canal_protobuf::Shapes::new(budget),
            charset: config.history.source_charset.clone(),
            producer: None,
        })
    }

    /// The producer and format of the last record, if it showed them.
    pub fn producer(&self) -> Option<&'static str> {
        self.producer
    }

    /// Whether the last record was of a kind that can hold changes to several tables.
    pub fn mixes_tables(&self) -> bool {
        self.producer == Some(CANAL_PROTOBUF)
    }

    /// Gives the sink what the record holds. `None` means row changes or a TRUNCATE.
    pub fn decode(
        &mut self,
        record: &Record,
        sink: &mut dyn Sink,
    ) -> Result<Option<Skip>, Failure> {
        self.producer = None;
        let headers = record.headers.iter().filter_map(|header| header.value.as_deref());
        let size: usize =
            record.key.into_iter().chain(record.value).chain(headers).map(<[u8]>::len).sum();
        if size > MAX_RECORD_BYTES {
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(Failure::Park(format!(
                "the record is over {limit} MiB\n\
                 hint: put each message on a line of its own, and have the producer leave out \
                 columns that are this large"
            )));
        }
        let is_avro = self.avro.is_value(record);
        if let Some(packet) = record.value.filter(|v| !is_avro && canal_protobuf::recognises(v)) {
            self.producer = Some(CANAL_PROTOBUF);
            let guard = &mut Guard(Flaw::OneCharset(self.charset.as_deref()), sink);
            return canal_protobuf::decode(packet, &mut self.protobuf, guard);
        }
        let mut converted = std::mem::take(&mut self.converted);
        let outcome = self.avro.to_json(record, &mut converted).and_then(|r| self.json(&r, sink));
        self.converted = converted;
        if is_avro {
            let flattened = self.producer.is_some_and(|name| name.ends_with("flattened"));
            self.producer =
                Some(if flattened { "Debezium Avro, flattened" } else { "Debezium Avro" });
        }
        outcome
    }

    fn json(&mut self, record: &Record, sink: &mut dyn Sink) -> Decoded {
        let value = record.value.filter(|value| !value.is_empty()).unwrap_or(b"null");
        let message = self.value.read(value, record.headers, &mut self.known)?;
        // A key in another format, such as a bare UUID, only leaves the key columns unknown.
        let key = record.key.and_then(|key| self.key.read(key, &[], &mut self.known).ok());
        let (topic, rows) = (&record.origin.topic, &mut self.rows);
        if message.form() == Form::Null {
            return self.flattened.tombstone(topic, message, key, rows, sink);
        }
        let has = |field| message.has(field);
        let nested_data = matches!(message.form_of(Field::Data), Form::Object | Form::Array);
        if message.form() != Form::Object {
            Err(unknown())
        } else if flattened::recognises(message) {
            self.producer = Some("Debezium JSON, flattened");
            self.flattened.row(topic, message, key, rows, sink)
        } else if debezium::recognises(message) {
            self.producer = Some(debezium::name(message));
            if message.raw(Field::Op) == b"d" {
                self.flattened.sends_deletes(topic);
            }
            debezium::decode(message, key, rows, sink)
        } else if has(Field::IsDdl) || has(Field::Type) && (has(Field::Database) || nested_data) {
            if message.raw(Field::Type).first().is_some_and(u8::is_ascii_lowercase) {
                self.producer = Some("Maxwell");
                maxwell::decode(message, key, rows, &mut Guard(Flaw::NarrowTypes, sink))
            } else {
                self.producer = Some(canal::name(message));
                match canal::is_ticdc(message) {
                    true => canal::decode(message, rows, sink),
                    false => {
                        let guard = &mut Guard(Flaw::OneCharset(self.charset.as_deref()), sink);
                        canal::decode(message, rows, guard)
                    }
                }
            }
        } else {
            debezium::marker(message, key, sink).map(Some).ok_or_else(unknown)
        }
    }
}

fn unknown() -> Failure {
    Failure::Park(format!(
        "not a change event from Debezium, Canal, TiCDC or Maxwell\n\
         hint: if it is a row that Debezium flattened, {}",
        flattened::SETTINGS
    ))
}
