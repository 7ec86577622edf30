//! Applies frames to the state. Commits, restarts, replays and restores all come through here.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use prost::Message;

use super::late_reverts::LateReverts;
use super::timelines::{self, Arrival, Route};
use super::trimming::Trimmer;
use crate::catalog::tables::Tables;
use crate::catalog::{Catalog, add_counts, find};
use crate::deltas::{Segments, Tip, logged_or_blank};
use crate::failpoint::step;
use crate::model::change::{Change, Op};
use crate::model::packed::Malformed;
use crate::model::shard::Filter;
use crate::model::time::Micros;
use crate::model::transaction::{Marks, text_hash};
use crate::proto::FORMAT;
use crate::proto::{
    Counters, Cursor, DeadLetter, Feed, Frame, FrameHeader, Origin, Progress, Sign, Text, action,
    origin, sign,
};
use crate::store::{Records, Store, keys};
use crate::zip::entry::{self, FILES, FIRST_DUMP, FIRST_PARTITION, NO_STREAM, Stream};

/// From this many changes or bytes on, a commit is written as table files.
const LARGE: usize = 20_000;
const LARGE_BYTES: usize = 8 << 20;

/// A frame with its place in the log.
pub struct Committed {
    pub header: FrameHeader,
    pub tip: Tip,
    pub frame: Frame,
}

/// The weight of the frames that may be in memory at once.
pub fn frame_budget(memory: usize) -> usize {
    memory / 16 * 13
}

/// What a frame takes in memory while it is applied.
pub fn weight(frame: &Frame) -> usize {
    /// About what a deletion takes among a run's `records` and in RocksDB.
    const DELETION: usize = 256;
    /// Far more than it takes. A commit gains nothing from holding many, and the allocator is slow
    /// to give back what they were scattered over.
    const DEAD_LETTER: usize = 16 << 10;
    /// A dead letter is copied whole on its way to RocksDB, and so is a change while it is placed.
    const COPIES: usize = 4;
    let changes = frame.change_count as usize;
    let letters = frame.dead_letters.iter().map(|it| DEAD_LETTER + COPIES * it.encoded_len());
    let columns: usize = frame.feeds.iter().map(|feed| feed.layout.columns.len()).sum();
    frame.encoded_len()
        + changes * size_of::<Arrival>()
        + COPIES * frame.changes.len() / changes.max(1)
        + letters.sum::<usize>()
        + frame.retried.len() * DELETION
        + columns * size_of::<crate::proto::Column>()
        + size_of_val(&frame.notices[..])
        + 1024
}

/// Whether to write table files, which takes less time and memory than a large batch does.
fn is_large(frames: &[Committed]) -> bool {
    let bytes = |frame: &Frame| {
        frame.changes.len() + frame.dead_letters.iter().map(Message::encoded_len).sum::<usize>()
    };
    frames.iter().map(|it| it.frame.change_count as usize).sum::<usize>() >= LARGE
        || frames.iter().map(|it| bytes(&it.frame)).sum::<usize>() >= LARGE_BYTES
}

/// Brings the state up to frame `last`.
pub fn catch_up(
    store: &Store,
    catalog: &mut Catalog,
    segments: &Segments,
    last: u64,
    memory: usize,
) -> Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let mut progress = crate::progress::Ticker::default();
    segments.after(Tip::from(&catalog.progress), last, |raw| {
        let frame = raw.frame()?;
        bytes += weight(&frame);
        batch.push(Committed { tip: Tip::from(&raw), header: raw.header, frame });
        // Half, as a replay may run beside the pipeline.
        if bytes >= frame_budget(memory) / 2 {
            apply(store, catalog, &std::mem::take(&mut batch))?;
            bytes = 0;
            if progress.is_due() {
                tracing::info!("applied frame {} of {last}", catalog.progress.sequence);
            }
        }
        Ok(())
    })?;
    apply(store, catalog, &batch)
}

pub fn apply(store: &Store, catalog: &mut Catalog, frames: &[Committed]) -> Result<()> {
    let only_changes = |committed: &Committed| committed.frame.operation.is_none();
    for run in frames.chunk_by(|a, b| only_changes(a) && only_changes(b)) {
        apply_run(store, catalog, run)?;
        step("frames applied");
    }
    Ok(())
}

fn apply_run(store: &Store, catalog: &mut Catalog, frames: &[Committed]) -> Result<()> {
    let mut run = Run {
        tables: Tables::new(catalog),
        progress: catalog.progress.clone(),
        streams: HashMap::new(),
        records: BTreeMap::new(),
        routes: Vec::new(),
        filter: catalog.progress.filter(),
        received: Vec::new(),
        arrivals: Vec::with_capacity(frames.iter().map(|f| f.frame.change_count as usize).sum()),
    };
    for (index, Cursor { topic, partition, .. }) in catalog.progress.cursors.iter().enumerate() {
        run.streams.insert((topic, *partition), index);
    }
    let late_reverts = LateReverts::of(catalog);
    for committed in frames {
        run.take(store, committed)?;
        late_reverts.extend(&mut run.tables, &committed.header, &committed.frame);
    }
    let Run { tables, mut progress, mut records, routes, mut arrivals, received, .. } = run;
    let (tables, givers, shelf) = tables.finish(catalog, &mut records);

    let large = is_large(frames) || store.always_writes_files.load(Ordering::Relaxed);
    let count = catalog.progress.shard_count();
    let (mut edits, placed) =
        timelines::write(store, &tables, &routes, &mut arrivals, (large, count))?;
    // Files of their own would pile up, and count towards a compaction of everything else.
    let last = edits.last_mut().ok_or(Malformed)?;
    let mut erased_hints = Arc::clone(&catalog.erased_hints);
    for action in frames.iter().flat_map(|f| &f.frame.operation).flat_map(|op| &op.actions) {
        match (&action.kind, tables.get(&action.table)) {
            (Some(action::Kind::Thin(thin)), Some(state)) => {
                super::compaction::thin_keys(store, state, thin, last)?
            }
            (Some(action::Kind::Trim(trim)), Some(state)) => {
                Trimmer::new(catalog, state).write(&store.snapshot(), trim, &mut records)?
            }
            (Some(action::Kind::Erase(erase)), _) => {
                super::erasing::erase(store, catalog, erase, progress.sequence, &mut records)?;
                erased_hints = Arc::default();
            }
            (Some(action::Kind::Split(count)), _) => progress.split(*count)?,
            _ => {}
        }
    }
    let mut ids: Vec<u32> = tables.values().map(|state| state.table.id).collect();
    ids.sort_unstable();
    progress.table_counters =
        ids.iter().map(|&table| find(&progress.table_counters, table)).collect();
    for shard in &mut progress.shards {
        shard
            .table_counters
            .retain(|it| ids.binary_search(&it.table).is_ok() || shelf.contains_key(&it.table));
    }
    for (route, added) in routes.iter().zip(received).filter(|(_, it)| *it != Counters::default()) {
        progress.table_counters[ids.binary_search(&route.table).map_err(|_| Malformed)?]
            .add(&added);
    }
    placed.iter().for_each(|(shard, added)| progress.counters_in(*shard, added.table).add(added));
    super::alarms::withdraw(store, catalog, &tables, &mut progress)?;
    records.insert(keys::PROGRESS.to_vec(), Some(progress.encode_to_vec()));
    for (key, value) in &records {
        last.set(key, value.as_deref())?;
    }
    store.commit(edits)?;
    let is_routine =
        catalog.progress.is_split() && frames.iter().all(|it| catalog.is_routine(&it.frame));
    let settled_at = if is_routine { catalog.settled_at } else { progress.sequence };
    *catalog = Catalog {
        progress,
        tables,
        givers,
        shelf,
        erased_hints,
        settled_at,
        ..std::mem::take(catalog)
    };
    Ok(())
}

/// One route's changes in a frame.
struct Span {
    /// The feed, the origin and the server.
    way: (usize, usize, u64),
    serial: u64,
    oldest: Micros,
    /// A snapshot's time is not the log's, so its rows are left out.
    newest: Option<Micros>,
}

/// Frames that are applied in one write.
struct Run<'a, 'c> {
    tables: Tables,
    progress: Progress,
    /// Each partition's place in `progress.cursors`.
    streams: HashMap<(&'c str, i32), usize>,
    /// The writes other than to timelines.
    records: Records,
    routes: Vec<Route>,
    /// What has come by each route, for any shard.
    received: Vec<Counters>,
    filter: Option<Filter>,
    arrivals: Vec<Arrival<'a>>,
}

impl<'a: 'c, 'c> Run<'a, 'c> {
    fn take(&mut self, store: &Store, committed: &'a Committed) -> Result<()> {
        let Committed { header, tip, frame } = committed;
        let Tip { epoch, sequence, checksum, next_serial } = *tip;
        let progress = std::mem::take(&mut self.progress);
        self.progress =
            Progress { format: FORMAT, epoch, sequence, checksum, next_serial, ..progress };
        for cursor in &frame.cursors {
            let index = self.partition(&cursor.topic, cursor.partition);
            self.progress.cursors[index] = cursor.clone();
        }
        add_counts(&mut self.progress.outcomes, &frame.outcomes);

        for settings in &frame.tables {
            self.tables.settle(settings, header, &mut self.progress.next_table);
        }
        let streams: Vec<Stream> = frame.origins.iter().map(|origin| self.stream(origin)).collect();
        let name = |table: u32| {
            frame.tables.get(table as usize).map(|t| t.spec.name.as_str()).ok_or(Malformed)
        };
        for notice in &frame.notices {
            let stream = *streams.get(notice.origin as usize).ok_or(Malformed)?;
            let serial = header.first_serial + notice.after;
            // An earlier notice may have removed an online schema change's copy.
            let settings = frame.tables.get(notice.table as usize).ok_or(Malformed)?;
            self.tables.settle(settings, header, &mut self.progress.next_table);
            self.tables.note(
                &settings.spec.name,
                &notice.event,
                (serial, stream),
                header.continued,
            );
        }

        // A route is made for each feed, origin and server as they are first met together.
        let mut routes: foldhash::HashMap<(usize, usize, u64), u32> = foldhash::HashMap::default();
        let (first_route, mut last) = (self.routes.len(), None);
        let mut spans: Vec<Span> = Vec::new();
        let first_serial = header.first_serial;
        for (nth, change) in (0..).zip(logged_or_blank(frame)) {
            let change = change?;
            let unpacked @ Change { op, time, position, .. } = Change::unpack(change.change)?;
            let way = (change.feed, change.origin, position.map_or(0, |position| position.server));
            let route = match last {
                Some((known, route)) if known == way => route,
                _ => *routes.entry(way).or_insert_with(|| {
                    let (stream, serial) = (streams[change.origin], first_serial + u64::from(nth));
                    self.routes.push(Route { table: 0, layout: 0, stream, first_serial });
                    self.received.push(Counters::default());
                    spans.push(Span { way, serial, oldest: time, newest: None });
                    self.routes.len() as u32 - 1
                }),
            };
            last = Some((way, route));
            let span = &mut spans[route as usize - first_route];
            span.oldest = span.oldest.min(time);
            span.newest = span.newest.max((op != Op::Snapshot).then_some(time));
            if !change.is_blank() {
                count(&unpacked, &mut self.received[route as usize]);
                let is_held = self.filter.as_ref().is_none_or(|it| it.shard(change.key).is_some());
                self.arrivals.extend(is_held.then(|| Arrival::new(&change, route, nth)));
            }
        }
        for (route, span) in self.routes[first_route..].iter_mut().zip(spans) {
            let Span { way: (feed, origin, server), serial, oldest, newest } = span;
            let Feed { table, layout } = &frame.feeds[feed];
            let (span_newest, newest) = (newest, newest.map(|time| time.min(header.arrived)));
            let producer = entry::partition(route.stream).map(|partition| {
                self.progress.clock_in(partition as usize, newest, header.arrived);
                let topic = &frame.origins[origin].topic;
                let place = self.progress.producer(layout.connector.as_deref(), topic, server);
                self.progress.producers[place].sent(partition, oldest, newest);
                place as u32
            });
            (route.table, route.layout) = self.tables.see(
                name(*table)?,
                layout,
                (route.stream, producer),
                serial,
                (server, oldest, span_newest),
            )?;
        }
        for Text { table, text } in &frame.texts {
            let key = keys::text(self.tables.id(name(*table)?)?, text_hash(text));
            self.records.entry(key).or_insert_with(|| Some(text.encode_to_vec()));
        }
        for sign @ Sign { origin, connector, server, time, .. } in &frame.signs {
            let stream = streams.get(*origin as usize).ok_or(Malformed)?;
            let Some(partition) = entry::partition(*stream) else { continue };
            if matches!(sign.kind(), sign::Kind::Begin | sign::Kind::End) {
                self.progress.clock_in(partition as usize, None, header.arrived);
            }
            let topic = &frame.origins[*origin as usize].topic;
            let place = self.progress.producer(connector.as_deref(), topic, *server);
            self.progress.producers[place].signed(
                partition,
                sign.kind(),
                header.arrived.min(*time),
            );
        }

        self.park(store, committed)?;
        if let Some(operation) = &frame.operation {
            for action in &operation.actions {
                self.tables.act(action, header, &mut self.progress);
            }
            if let Some(entry) = &operation.entry {
                self.records
                    .insert(keys::numbered(keys::LOG_ENTRY, sequence), Some(entry.encode_to_vec()));
            }
        }
        Ok(())
    }

    /// Keeps the frame's dead letters, and forgets those that it retried.
    fn park(&mut self, store: &Store, Committed { header, frame, .. }: &Committed) -> Result<()> {
        for &number in &frame.retried {
            let key = keys::numbered(keys::DEAD_LETTER, number);
            let exists = match self.records.get(&key) {
                Some(pending) => pending.is_some(),
                None => store.snapshot().get::<DeadLetter>(&key)?.is_some(),
            };
            self.progress.dead_letters -= u64::from(exists);
            self.records.insert(key, None);
        }
        for letter in &frame.dead_letters {
            self.progress.dead_letters += 1;
            self.progress.last_dead_letter += 1;
            let key = keys::numbered(keys::DEAD_LETTER, self.progress.last_dead_letter);
            let letter = DeadLetter { parked: Some(header.arrived), ..letter.clone() };
            self.records.insert(key, Some(letter.encode_to_vec()));
        }
        Ok(())
    }

    fn partition(&mut self, topic: &'a str, partition: i32) -> usize {
        *self.streams.entry((topic, partition)).or_insert_with(|| {
            self.progress.cursors.push(Cursor {
                topic: topic.into(),
                partition,
                ..Cursor::default()
            });
            self.progress.cursors.len() - 1
        })
    }

    fn stream(&mut self, origin: &'a Origin) -> Stream {
        stream(origin, || self.partition(&origin.topic, origin.partition))
    }
}

#[inline]
fn count(change: &Change, counters: &mut Counters) {
    if change.marks().has(Marks::IMPLIED) {
        *counters.implied.get_or_insert(0) += 1;
        return;
    }
    *match change.op {
        Op::Insert => &mut counters.inserts,
        Op::Update => &mut counters.updates,
        Op::Delete => &mut counters.deletes,
        Op::Snapshot => &mut counters.snapshot_rows,
        Op::Load | Op::Adopt | Op::Retire => &mut counters.loaded_rows,
    } += 1;
    counters.newest = counters.newest.max(Some(change.time));
}

/// `partition` gives its place in `Progress.cursors`.
pub fn stream(origin: &Origin, partition: impl FnOnce() -> usize) -> Stream {
    match origin.kind() {
        origin::Kind::Kafka => FIRST_PARTITION + partition() as Stream,
        origin::Kind::File => FILES,
        // Changes that have left the deltas have only the sum, as their partition.
        origin::Kind::Dump => {
            let topic = if origin.topic.is_empty() { 0 } else { text_hash(&origin.topic) };
            FIRST_DUMP + (topic as Stream).wrapping_add(origin.partition as Stream) % FIRST_DUMP
        }
        origin::Kind::Retry | origin::Kind::Load | origin::Kind::Implied => NO_STREAM,
    }
}
