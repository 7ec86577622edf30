//! `zipper check`: what the topics hold, and what about it would lose history. It stores nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::out::{Field, Format, Out};
use crate::backup::Remote;
use crate::catalog::hints::Hints;
use crate::catalog::settings::{self, Overrides, same_name};
use crate::catalog::table_for;
use crate::config::Config;
use crate::decode::{Decoder, Failure, RowChange, Shape, Sink};
use crate::ingest::RowEncoder;
use crate::model::change::Op;
use crate::model::reading::Reading;
use crate::model::time::{Micros, Zone};
use crate::progress::counted;
use crate::proto::TableEvent;
use crate::source::kafka::{self, TopicSample};

const RECORDS_PER_TOPIC: usize = 1000;

pub fn check(config: &Config, out: &mut Out) -> Result<()> {
    if let Some(url) = &config.backup.url {
        Remote::new(url, &config.backup.options).context("backup.url")?;
    }
    let samples = kafka::sample(&config.kafka, RECORDS_PER_TOPIC)?;
    ensure!(
        !samples.is_empty(),
        "no topic matches {}\nhint: a pattern is a regular expression that starts with ^",
        config.kafka.topics.join(", ")
    );
    let findings = Findings::of(config, &samples)?;
    findings.print(out)?;
    out.finish()?;
    let parked: u64 = findings.topics.iter().map(|topic| topic.parked).sum();
    ensure!(parked == 0, "{} of the sample would be parked", counted(parked, "record"));
    Ok(())
}

struct Findings<'a> {
    config: &'a Config,
    topics: Vec<Topic<'a>>,
    tables: BTreeMap<String, Table>,
    /// What the sampled DDL says of each table.
    hints: BTreeMap<String, Hints>,
    /// By the address of the shape, which is kept so that the address is not reused.
    encoders: BTreeMap<usize, (Arc<Shape>, Result<RowEncoder, String>)>,
}

struct Topic<'a> {
    sample: &'a TopicSample,
    producers: BTreeSet<&'static str>,
    parked: u64,
    first_cause: Option<String>,
}

#[derive(Default)]
struct Table {
    key: Vec<String>,
    /// The columns of the newest row, with their types.
    columns: Vec<(String, Option<String>)>,
    newest: Option<(Micros, Arc<Shape>)>,
    changes: u64,
    unpositioned: u64,
}

/// Takes DDL alone: it may be on a topic that is read after the rows.
struct Declarations<'f, 'a>(&'f mut Findings<'a>);

impl Sink for Declarations<'_, '_> {
    fn row(&mut self, _: &Arc<Shape>, _: RowChange) -> Result<(), Failure> {
        Ok(())
    }

    fn table_event(&mut self, event: TableEvent) -> Result<(), Failure> {
        if let Some(name) = table_for(self.0.config, &event.source) {
            self.0.hints.entry(name).or_default().learn(&event);
        }
        Ok(())
    }
}

impl Sink for Findings<'_> {
    fn row(&mut self, shape: &Arc<Shape>, change: RowChange) -> Result<(), Failure> {
        let config = self.config;
        let Some(name) = table_for(config, &shape.layout.source) else { return Ok(()) };
        let hints = self.hints.entry(name.clone()).or_default();
        let (_, encoder) = self.encoders.entry(Arc::as_ptr(shape) as usize).or_insert_with(|| {
            let key = if shape.key.is_empty() { &hints.key } else { &shape.key };
            let hints = Hints { key: key.clone(), ..hints.clone() };
            let created =
                settings::created(config, &name, &shape.layout, &Overrides::default(), &hints);
            (Arc::clone(shape), created.and_then(|settings| RowEncoder::new(settings, shape, None)))
        });
        let table = self.tables.entry(name.clone()).or_default();
        table.changes += 1;
        table.unpositioned += u64::from(change.position.is_none() && change.op != Op::Snapshot);
        if table.newest.as_ref().is_none_or(|(time, _)| *time <= change.time) {
            let before = table.newest.replace((change.time, Arc::clone(shape)));
            if before.is_none_or(|(_, before)| !Arc::ptr_eq(&before, shape)) {
                table.columns = typed_columns(config, &name, shape, hints);
            }
        }
        let encoder = encoder.as_mut().map_err(|cause| Failure::Park(cause.clone()))?;
        table.key.clone_from(&encoder.settings.spec.key);
        encoder.feed(change, |_, _| {}).map_err(Failure::Park)
    }

    fn table_event(&mut self, _: TableEvent) -> Result<(), Failure> {
        Ok(())
    }
}

fn typed_columns(
    config: &Config,
    table: &str,
    shape: &Shape,
    hints: &Hints,
) -> Vec<(String, Option<String>)> {
    let options = settings::announced(config, table, hints).options;
    let kept = (shape.layout.columns.iter())
        .filter(|column| !options.exclude.iter().any(|name| same_name(name, &column.name)));
    let typed = kept.map(|column| {
        let declared = (options.types.iter().chain(hints.types.iter().rev()))
            .find(|declared| same_name(&declared.column, &column.name))
            .and_then(|declared| declared.sql_type.parse().ok());
        let reading = Reading::new(shape.layout.dialect(), column, declared.as_ref(), &Zone::UTC);
        (column.name.clone(), reading.sql_type().map(ToString::to_string))
    });
    typed.collect()
}

impl<'a> Findings<'a> {
    fn of(config: &'a Config, samples: &'a [TopicSample]) -> Result<Findings<'a>> {
        let (topics, tables, hints, encoders) = Default::default();
        let mut findings = Findings { config, topics, tables, hints, encoders };
        // A sample is not stored, so an unknown schema is reported and not waited for.
        let mut hasty = config.clone();
        hasty.schema_registry.iter_mut().for_each(|it| it.patience.0 = Default::default());
        let mut decoder = Decoder::new(&hasty)?;
        for record in samples.iter().flat_map(|sample| sample.records.records()) {
            if let Err(Failure::Wait(cause)) =
                decoder.decode(&record, &mut Declarations(&mut findings))
            {
                bail!("cannot decode topic {}: {cause}", record.origin.topic);
            }
        }
        for sample in samples {
            let mut topic =
                Topic { sample, producers: BTreeSet::new(), parked: 0, first_cause: None };
            for record in sample.records.records() {
                match decoder.decode(&record, &mut findings) {
                    Err(Failure::Park(cause)) => {
                        topic.parked += 1;
                        let (partition, offset) = (record.origin.partition, record.offset);
                        let placed = || format!("partition {partition} offset {offset}: {cause}");
                        topic.first_cause.get_or_insert_with(placed);
                    }
                    decoded => {
                        decoded.with_context(|| format!("cannot decode topic {}", sample.topic))?;
                    }
                }
                topic.producers.extend(decoder.producer());
            }
            findings.topics.push(topic);
        }
        Ok(findings)
    }

    /// Each with the topic or table that it is about.
    fn warnings(&self) -> Vec<(&str, String)> {
        let mut warnings = Vec::new();
        for Topic { sample, parked, first_cause, .. } in &self.topics {
            let mut warn = |text: String| warnings.push((sample.topic.as_str(), text));
            if sample.compacted == Some(true) {
                warn("it is compacted, so Kafka may drop all but a key's newest change before zipper reads it: set cleanup.policy=delete".into());
            }
            if let Some(cause) = first_cause {
                warn(format!("{} would be parked, such as {cause}", counted(*parked, "record")));
            }
        }
        for (name, table) in &self.tables {
            let mut warn = |text: String| warnings.push((name.as_str(), text));
            if table.key.is_empty() {
                warn(format!("it has no usable key: set `key` under [tables.\"{name}\"]"));
            }
            let untyped = table.columns.iter().filter(|(_, sql_type)| sql_type.is_none());
            let untyped: Vec<&str> = untyped.map(|(column, _)| column.as_str()).collect();
            if !untyped.is_empty() {
                warn(format!(
                    "the sample gives no type for {}, so dates and decimals stay as they were \
                     sent: read the topic that has the DDL, or set `types`",
                    untyped.join(", ")
                ));
            }
            if table.unpositioned > 0 {
                warn(format!(
                    "{} had no position, so a producer's repeat cannot be proved: set Canal's \
                     canal.mq.flatMessage=false, Maxwell's output_binlog_position=true or \
                     TiCDC's enable-tidb-extension=true, or keep Debezium's file, pos and row",
                    counted(table.unpositioned, "change")
                ));
            }
        }
        warnings
    }

    fn print(&self, out: &mut Out) -> Result<()> {
        let format = out.format;
        // In JSON lines each object says what it is. CSV and TSV hold one kind of row: the tables.
        let report = |out: &mut Out, kind: &str, fields: Vec<(&str, Field)>| {
            let kind = (format == Format::Jsonl).then(|| ("type", kind.into()));
            out.fields(&Vec::from_iter(kind.into_iter().chain(fields)))
        };
        for topic in self.topics.iter().filter(|_| matches!(format, Format::Table | Format::Jsonl))
        {
            let compacted = topic.sample.compacted.map_or(Field::None, Field::from);
            let fields = vec![
                ("topic", topic.sample.topic.as_str().into()),
                ("partitions", (topic.sample.partitions as u64).into()),
                ("sampled", (topic.sample.records.records().len() as u64).into()),
                ("producer", Field::list(&topic.producers)),
                ("compacted", compacted),
            ];
            report(out, "topic", fields)?;
        }
        out.say("")?;
        for (name, table) in &self.tables {
            let columns = table.columns.iter().map(|(column, sql_type)| {
                format!("{column} {}", sql_type.as_deref().unwrap_or("?"))
            });
            let fields = vec![
                ("table", name.as_str().into()),
                ("key", table.key.join(",").into()),
                ("changes", table.changes.into()),
                ("columns", Field::list(columns)),
            ];
            report(out, "table", fields)?;
        }
        if self.tables.is_empty() {
            out.say("The sample has no row of any table that the configuration includes.")?;
        }
        for (about, warning) in self.warnings() {
            match format {
                Format::Jsonl => report(
                    out,
                    "warning",
                    vec![("about", about.into()), ("warning", warning.into())],
                )?,
                Format::Table => out.say(format!("\nwarning: {about}: {warning}"))?,
                _ => out.note(format!("warning: {about}: {warning}"))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_topic_known_to_be_compacted_is_warned_of() {
        let samples =
            [("a", Some(true)), ("b", Some(false)), ("c", None)].map(|(topic, compacted)| {
                TopicSample {
                    topic: topic.into(),
                    partitions: 1,
                    records: Default::default(),
                    compacted,
                }
            });
        let config = Config::default();
        let findings = Findings::of(&config, &samples).unwrap();
        let [("a", warning)] = &findings.warnings()[..] else { panic!("one warning, of a") };
        assert!(warning.contains("cleanup.policy=delete"), "{warning}");
    }
}
