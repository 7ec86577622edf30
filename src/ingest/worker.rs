//! Decodes chunks of records into a frame, accounting for each record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Exclusions;
use super::router::{Encoders, Router, Unroutable};
use crate::catalog::lineage::Givers;
use crate::catalog::naming::{qualified, table_for};
use crate::catalog::settings::same_name;
use crate::decode::{Decoder, Failure, MAX_NAME_BYTES, RowChange, Shape, Sink, Skip};
use crate::deltas::{FrameBuilder, Sealed};
use crate::model::cell::Token;
use crate::model::change::Op;
use crate::model::record::{Chunk, Record};
use crate::model::time::{DAY, Micros, SECOND, Utc, now};
use crate::model::transaction::text_hash;
use crate::progress::Ticker;
use crate::proto::table_event::Kind;
use crate::proto::{Count, Cursor, DeadLetter, Layout, Sign, TableEvent, sign};

/// The outcomes of a record other than a `Skip`.
pub const CHANGES: &str = "changes";
pub const PARKED: &str = "parked";

#[derive(Debug, thiserror::Error)]
#[error("stopped while waiting: {0}")]
pub struct Stopped(String);

/// An earlier chunk has changed a key that this one's first rows were stored under.
#[derive(Debug, thiserror::Error)]
#[error("a key has changed")]
struct Stale;

const LACKS_VALUES: &str = "a row came under a new key without some of its values, which read as \
                            NULL; have MySQL log full row images";

/// The columns, over all shapes, that a worker keeps encoders for.
const MOST_COLUMNS: usize = 128 << 10;
/// No MySQL has logged a change before 1970, so an older time is a producer's fault.
const EARLIEST: Micros = 0;

/// One worker's share of the decoding.
pub struct DecodeWorker<'a> {
    router: &'a Router<'a>,
    decoder: Decoder,
    redefinitions: u64,
    /// A rename can bring a table more columns to exclude.
    givers: Arc<Givers>,
    /// That of the router's keys, as `routed` has them.
    edition: u64,
    /// By the address of the shape, and the hash of the topic.
    routed: foldhash::HashMap<(usize, u64), Routed>,
}

struct Routed {
    /// Kept, so that its address is not reused.
    shape: Arc<Shape>,
    /// None if its table is left out.
    encoders: Encoders,
    /// Their places in the frame being built.
    feeds: Vec<Option<u32>>,
}

impl<'a> DecodeWorker<'a> {
    pub fn new(router: &'a Router<'a>, decoder: Decoder) -> Self {
        let (givers, routed) = Default::default();
        DecodeWorker { router, decoder, redefinitions: 0, edition: 0, givers, routed }
    }

    /// `take_turn` blocks until every earlier chunk is done. Calling it before a table is created
    /// makes the outcome the same however the chunks were shared out.
    pub fn frame(&mut self, chunks: &[Chunk], take_turn: &dyn Fn()) -> Result<Sealed> {
        let framed = std::panic::AssertUnwindSafe(|| match self.try_frame(chunks, take_turn) {
            Err(error) if error.is::<Stale>() => self.try_frame(chunks, take_turn),
            framed => framed,
        });
        std::panic::catch_unwind(framed)
            .unwrap_or_else(|_| bail!("decoding panicked: please report this as a bug"))
    }

    fn try_frame(&mut self, chunks: &[Chunk], take_turn: &dyn Fn()) -> Result<Sealed> {
        let redefinitions = self.router.node.redefinitions.load(Ordering::SeqCst);
        // What an encoder takes besides its columns comes to about as much as sixteen of them.
        let columns = self.routed.values().map(|routed| 16 + routed.shape.layout.columns.len());
        let catalog = self.router.node.catalog();
        let givers = std::mem::replace(&mut self.givers, Arc::clone(&catalog.givers));
        if std::mem::replace(&mut self.redefinitions, redefinitions) != redefinitions
            || !Arc::ptr_eq(&givers, &catalog.givers)
            || columns.sum::<usize>() > MOST_COLUMNS
        {
            self.routed.clear();
        }
        self.routed.values_mut().for_each(|routed| routed.feeds.fill(None));
        let node = self.router.node;
        let mut sink = FrameSink {
            keeps_sql: Exclusions::new(&node.config, &catalog).allow_sql(),
            router: self.router,
            routed: &mut self.routed,
            edition: &mut self.edition,
            take_turn,
            topic: (0, None),
            builder: FrameBuilder::default(),
            latest: now() + DAY,
            origin: 0,
            offset: 0,
            taken: false,
            blamed: None,
            refusal: None,
        };
        // Changes are far shorter than their messages, and the room left over is given back.
        sink.builder.frame.changes.reserve(chunks.iter().map(Chunk::size).sum::<usize>() / 3);
        let mut origins: foldhash::HashMap<usize, (u32, u64)> = foldhash::HashMap::default();
        let (mut changes, mut others) = (0, BTreeMap::new());
        for record in chunks.iter().flat_map(Chunk::records) {
            let origin = origins.entry(Arc::as_ptr(record.origin) as usize);
            let topic = Some(&record.origin.topic[..]).filter(|_| record.origin.partition >= 0);
            let place = || (sink.builder.origin(record.origin), topic.map_or(0, text_hash));
            (sink.origin, sink.topic.0) = *origin.or_insert_with(place);
            sink.topic.1 = topic.filter(|topic| !topic.is_empty());
            sink.offset = record.offset;
            match sink.record(&mut self.decoder, &record)? {
                None => changes += 1,
                Some(outcome) => *others.entry(outcome).or_insert(0) += 1,
            }
        }
        let outcomes =
            [(CHANGES, changes)].into_iter().chain(others).filter(|&(_, count)| count > 0);
        let mut builder = std::mem::take(&mut sink.builder);
        if !builder.frame.dead_letters.is_empty() {
            // An earlier chunk may rename an excluded column.
            sink.turn()?;
            self.router.redact(&mut self.decoder, &mut builder.frame.dead_letters);
        }
        builder.frame.outcomes =
            outcomes.map(|(name, count)| Count { name: name.into(), count }).collect();
        builder.frame.cursors = last_cursors(chunks);
        builder.frame.retried = chunks.iter().flat_map(|it| &it.retried).copied().collect();
        let sealed = builder.seal()?;
        sink.turn()?;
        if chunks.iter().any(|chunk| chunk.excess() > 0) {
            // An encoder's buffers stay as large as its largest row.
            self.routed.clear();
        }
        Ok(sealed)
    }
}

fn last_cursors(chunks: &[Chunk]) -> Vec<Cursor> {
    let mut seen = foldhash::HashSet::default();
    let newest_first = chunks.iter().flat_map(|chunk| &chunk.cursors).rev();
    let last = newest_first.filter(|it| seen.insert((&it.topic, it.partition)));
    Vec::from_iter(last).into_iter().rev().cloned().collect()
}

struct FrameSink<'a> {
    router: &'a Router<'a>,
    routed: &'a mut foldhash::HashMap<(usize, u64), Routed>,
    edition: &'a mut u64,
    take_turn: &'a dyn Fn(),
    /// The current record's, after its hash.
    topic: (u64, Option<&'a str>),
    builder: FrameBuilder,
    keeps_sql: bool,
    latest: Micros,
    origin: u32,
    offset: i64,
    /// Whether anything of the current record was for a table that is not left out.
    taken: bool,
    /// The source table of the change that failed.
    blamed: Option<String>,
    /// A fault of the command, not of the record.
    refusal: Option<anyhow::Error>,
}

impl FrameSink<'_> {
    /// The record's outcome, or `None` if it held changes.
    fn record(&mut self, decoder: &mut Decoder, record: &Record) -> Result<Option<&'static str>> {
        let savepoint = self.builder.savepoint();
        let mut reminder = None;
        loop {
            self.taken = false;
            let failure = match decoder.decode(record, self) {
                Ok(None) if self.taken => return Ok(None),
                Ok(skip) => return Ok(Some(skip.unwrap_or(Skip::Filtered).name())),
                Err(failure) => failure,
            };
            self.builder.roll_back(savepoint);
            self.refusal.take().map_or(Ok(()), Err)?;
            match failure {
                Failure::Park(cause) => {
                    let table = self
                        .blamed
                        .take()
                        .filter(|_| !decoder.mixes_tables())
                        .and_then(|source| table_for(&self.router.node.config, &source));
                    self.builder.frame.dead_letters.push(dead_letter(record, cause, table));
                    return Ok(Some(PARKED));
                }
                Failure::Wait(cause) if (self.router.is_stopped)() => bail!(Stopped(cause)),
                Failure::Wait(cause) => {
                    if reminder.as_mut().is_none_or(Ticker::is_due) {
                        reminder = Some(Ticker::every(Duration::from_secs(30)));
                        tracing::warn!("{cause}; trying again");
                    }
                    std::thread::sleep(Duration::from_millis(500));
                }
            }
        }
    }

    /// Waits for the earlier chunks. Until the first time that it has, the chunk can begin again.
    fn turn(&mut self) -> Result<()> {
        (self.take_turn)();
        anyhow::ensure!(self.has_current_keys(), Stale);
        Ok(())
    }

    /// If not, it forgets the encoders of rows that do not name their key.
    fn has_current_keys(&mut self) -> bool {
        let edition = self.router.pending.lock().edition;
        let known = self.routed.len();
        if std::mem::replace(self.edition, edition) != edition {
            self.routed.retain(|_, routed| !routed.shape.key.is_empty());
        }
        self.routed.len() == known
    }

    fn in_turn(&mut self) -> Result<(), Failure> {
        self.turn().map_err(|stale| Failure::Park(self.refusal.insert(stale).to_string()))
    }

    fn sign(&self, connector: Option<&str>, time: Micros) -> Sign {
        let connector = connector.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
        Sign { origin: self.origin, connector: connector.map(Into::into), time, ..Sign::default() }
    }

    fn check_time(&self, time: Micros) -> Result<(), Failure> {
        let problem = match time {
            _ if time > self.latest => "more than a day ahead of the clock",
            ..EARLIEST => "before 1970",
            _ => return Ok(()),
        };
        Err(Failure::Park(format!(
            "it is dated {}, which is {problem}: check the source's clock",
            Utc(time)
        )))
    }

    fn route(&mut self, shape: &Shape, time: Micros) -> Result<Encoders, Failure> {
        let config = &self.router.node.config;
        let topic = self.topic.1.filter(|_| shape.layout.connector.is_none()).map(String::from);
        let mut layout = Layout { topic, ..shape.layout.clone() };
        layout.source = qualified(config, layout.feeder(), &layout.source);
        let Some(name) = table_for(config, &layout.source) else { return Ok(Vec::new()) };
        // An earlier chunk may create the table, or rename a column of it.
        self.in_turn()?;
        let shape = Shape { layout, key: shape.key.clone() };
        self.router.encoders(&name, &shape, time).map_err(|cause| match cause {
            Unroutable::Rows(cause) => Failure::Park(cause),
            Unroutable::Command(refusal) => Failure::Park(self.refusal.insert(refusal).to_string()),
        })
    }
}

impl Sink for FrameSink<'_> {
    fn row(&mut self, shape: &Arc<Shape>, mut change: RowChange) -> Result<(), Failure> {
        change.transaction.statement.take_if(|_| !self.keeps_sql);
        let mut take = || {
            let address = (Arc::as_ptr(shape) as usize, self.topic.0);
            if !self.routed.contains_key(&address) {
                let encoders = self.route(shape, change.time)?;
                let (shape, feeds) = (Arc::clone(shape), vec![None; encoders.len()]);
                self.routed.insert(address, Routed { shape, encoders, feeds });
            }
            let in_time = self.check_time(change.time);
            let own =
                self.routed.get_mut(&address).and_then(|Routed { encoders, feeds, .. }| {
                    encoders.iter_mut().zip(feeds).rfind(|((since, _), _)| *since <= change.time)
                });
            let Some(((_, encoder), feed)) = own else {
                if in_time.is_ok() && change.op != Op::Snapshot {
                    let server = change.position.map_or(0, |position| position.server);
                    let sign = self.sign(shape.layout.connector.as_deref(), change.time);
                    self.builder.sign(Sign { server, ..sign });
                }
                return Ok(());
            };
            let encoder = match encoder {
                Ok(encoder) => encoder,
                Err(cause) => {
                    // What is learnt later may mend it.
                    let cause = Failure::Park(cause.clone());
                    self.routed.remove(&address);
                    return Err(cause);
                }
            };
            in_time?;
            self.taken = true;
            let feed = *feed.get_or_insert_with(|| {
                self.builder.feed(&encoder.settings, encoder.layout.clone())
            });
            let (is_partial, mut lacks_values) = (encoder.is_partial, false);
            let fed = encoder.feed(change, |key, packed| {
                // A new key has no stored values that those which were not sent could keep.
                lacks_values |= packed.op == Op::Insert
                    && ((is_partial && change.op == Op::Update)
                        || change.row.iter().any(|cell| cell.token == Token::Absent));
                self.builder.texts(feed, packed, |hash| {
                    change.texts.into_iter().find(|text| text_hash(text) == hash).map(Into::into)
                });
                self.builder.change(feed, self.origin, self.offset, key, packed)
            });
            if lacks_values {
                let event = TableEvent {
                    kind: Kind::Warning.into(),
                    source: encoder.layout.source.clone(),
                    time: change.time - change.time % (3600 * SECOND),
                    position: change.position,
                    warning: Some(LACKS_VALUES.into()),
                    is_doubt: Some(true),
                    ..TableEvent::default()
                };
                self.builder.notice(&encoder.settings, self.origin, self.offset, event);
            }
            fed.map_err(Failure::Park)
        };
        take().inspect_err(|_| self.blamed = Some(shape.layout.source.clone()))
    }

    fn keeps(&self, source: &str, column: &str) -> bool {
        let config = &self.router.node.config;
        table_for(config, source).is_some_and(|name| {
            let excluded = config.tables.get(&name).and_then(|table| table.exclude.as_ref());
            !excluded.into_iter().flatten().any(|excluded| same_name(excluded, column))
        })
    }

    fn heartbeat(&mut self, connector: &str, time: Micros) {
        let kind = sign::Kind::Heartbeat.into();
        self.builder.sign(Sign { kind, ..self.sign(Some(connector), time) });
    }

    fn transaction(&mut self, is_end: bool, time: Micros) {
        // Only the topic, `PREFIX.transaction`, names the connector.
        let topic = &self.builder.frame.origins[self.origin as usize].topic;
        let sign = self.sign(topic.rsplit_once('.').map(|(prefix, _)| prefix), time);
        let kind = if is_end { sign::Kind::End } else { sign::Kind::Begin };
        self.builder.sign(Sign { kind: kind.into(), ..sign });
    }

    fn watermark(&mut self, connector: Option<&str>, time: Micros) {
        self.builder.sign(self.sign(connector, time));
    }

    fn table_event(&mut self, mut event: TableEvent) -> Result<(), Failure> {
        self.in_turn()?;
        event.feeder = event.feeder.or(self.topic.1.map(String::from));
        if let Some((table, new)) = event.source.strip_prefix("*.").zip(event.renamed_to.as_ref()) {
            event.source = self.router.origin_of(table, new).unwrap_or(event.source);
        }
        if let Some(database) = event.source.strip_suffix('*') {
            let sources =
                self.router.sources(database.trim_start_matches("*."), event.feeder.as_deref());
            return sources
                .into_iter()
                .try_for_each(|source| self.table_event(TableEvent { source, ..event.clone() }));
        }
        self.router.spell(&mut event);
        for (name, mut event) in self.router.parts(event) {
            if !event.snapshot {
                self.check_time(event.time)?;
            }
            let settings = self.router.note(&name, &mut event);
            self.has_current_keys();
            self.taken = true;
            self.builder.notice(&settings, self.origin, self.offset, event);
        }
        Ok(())
    }
}

pub fn dead_letter(record: &Record, cause: String, table: Option<String>) -> DeadLetter {
    DeadLetter {
        origin: record.origin.as_ref().clone(),
        offset: record.offset,
        cause,
        key: record.key.map(<[u8]>::to_vec),
        value: record.value.map(<[u8]>::to_vec),
        headers: record.headers.to_vec(),
        timestamp: record.timestamp,
        table,
        parked: None,
    }
}
