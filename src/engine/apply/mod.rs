//! Applies frames to the state. Commits, restarts, replays and restores all come through here.

mod changes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use foldhash::HashMap;
use prost::Message;

use super::late_reverts::LateReverts;
use super::timelines::Arrivals;
use super::trimming::Trimmer;
use crate::catalog::tables::Tables;
use crate::catalog::{Catalog, add_counts, find};
use crate::deltas::{RawFrame, Segments, Tip};
use crate::failpoint::step;
use crate::model::packed::Malformed;
use crate::model::shard::Filter;
use crate::model::transaction::text_hash;
use crate::proto::FORMAT;
use crate::proto::{
    Counters, Cursor, DeadLetter, Frame, FrameHeader, Operation, Origin, Progress, Sign, Text,
    action, origin, sign,
};
use crate::store::{Records, Store, keys};
use crate::zip::entry::{self, FILES, FIRST_DUMP, FIRST_PARTITION, NO_STREAM, Stream};

/// From this many changes or bytes on, a commit is written as table files.
const LARGE: usize = 20_000;
const LARGE_BYTES: usize = 8 << 20;
/// How many times `memory` a run's changes may take on disk while they are sorted.
const SPILLED: usize = 8;

/// What a frame's dead letters, notices and texts take in memory until they are written.
pub fn weight_beside_changes(frame: &Frame) -> usize {
    /// About what a record takes among a run's and in RocksDB, besides its bytes.
    const RECORD: usize = 256;
    /// Far more than it takes. A commit gains nothing from holding many, and the allocator is slow
    /// to give back what they were scattered over.
    const DEAD_LETTER: usize = 16 << 10;
    /// Each is copied whole on its way to RocksDB.
    const COPIES: usize = 5;
    let letters = frame.dead_letters.iter().map(|it| DEAD_LETTER + COPIES * it.encoded_len());
    let texts = frame.texts.iter().map(|it| RECORD + COPIES * it.text.len());
    let notices = frame.notices.iter().map(|it| size_of_val(it) + it.encoded_len());
    letters.chain(texts).chain(notices).sum::<usize>() + frame.retried.len() * RECORD
}

/// Brings the state up to frame `last`.
pub fn catch_up(
    store: &Store,
    catalog: &mut Catalog,
    segments: &Segments,
    last: u64,
    memory: usize,
) -> Result<()> {
    let (mut run, mut progress) = (None::<Run>, crate::progress::Ticker::default());
    segments.after(Tip::from(&catalog.progress), last, |raw| {
        let frame = raw.frame()?;
        if let Some(run) = run.take_if(|it| !it.admits(&frame)) {
            run.finish(catalog)?;
        }
        if progress.is_due() {
            tracing::info!("applying frame {} of {last}", raw.header.sequence);
        }
        // Half, as a replay may run beside the pipeline.
        run.get_or_insert_with(|| Run::new(store, catalog, memory / 2)).take(catalog, &raw, frame)
    })?;
    run.map_or(Ok(()), |run| run.finish(catalog))
}

/// Frames that are applied in one write. Nothing is written until `finish`, so they need not be in
/// the log before that. A frame with an operation must have a run to itself.
pub struct Run<'s> {
    store: &'s Store,
    memory: usize,
    tables: Tables,
    progress: Progress,
    late_reverts: LateReverts,
    /// Each partition's place in `progress.cursors`.
    streams: HashMap<String, HashMap<i32, usize>>,
    /// The writes other than to timelines.
    records: Records,
    /// By table, what has come for any shard.
    received: BTreeMap<u32, Counters>,
    filter: Option<Filter>,
    arrivals: Arrivals,
    operation: Option<Operation>,
    is_routine: bool,
    /// Those of the changes and the dead letters.
    bytes: usize,
    weight: usize,
}

impl<'s> Run<'s> {
    pub fn new(store: &'s Store, catalog: &Catalog, memory: usize) -> Self {
        let mut streams: HashMap<String, HashMap<i32, usize>> = HashMap::default();
        for (index, Cursor { topic, partition, .. }) in catalog.progress.cursors.iter().enumerate()
        {
            streams.entry(topic.clone()).or_default().insert(*partition, index);
        }
        Run {
            store,
            memory,
            tables: Tables::new(catalog),
            progress: catalog.progress.clone(),
            late_reverts: LateReverts::of(catalog),
            streams,
            records: BTreeMap::new(),
            received: BTreeMap::new(),
            filter: catalog.progress.filter(),
            arrivals: Arrivals::new(&store.tmp(), memory),
            operation: None,
            is_routine: catalog.progress.is_split(),
            bytes: 0,
            weight: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.operation.is_none()
            && self.weight + self.arrivals.heaviest_key() < self.memory / 4
            && self.bytes / SPILLED < self.memory
    }

    /// Whether it may follow other frames in this run.
    pub fn admits(&self, frame: &Frame) -> bool {
        self.has_room() && frame.operation.is_none()
    }

    /// `catalog` is still the one that it began with.
    pub fn finish(self, catalog: &mut Catalog) -> Result<()> {
        let Run { store, tables, mut progress, mut records, arrivals, received, .. } = self;
        let (tables, givers, shelf) = tables.finish(catalog, &mut records);

        let large = arrivals.count >= LARGE
            || self.bytes >= LARGE_BYTES
            || store.always_writes_files.load(Ordering::Relaxed);
        let (mut edits, placed) =
            arrivals.write(store, &tables, (large, catalog.progress.shard_count()))?;
        // Files of their own would pile up, and count towards a compaction of everything else.
        let last = edits.last_mut().ok_or(Malformed)?;
        let mut erased_hints = Arc::clone(&catalog.erased_hints);
        for action in self.operation.iter().flat_map(|it| &it.actions) {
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
        for (table, added) in received {
            progress.table_counters[ids.binary_search(&table).map_err(|_| Malformed)?].add(&added);
        }
        for (shard, added) in placed.iter().flatten() {
            progress.counters_in(*shard, added.table).add(added);
        }
        super::alarms::withdraw(store, catalog, &tables, &mut progress)?;
        records.insert(keys::PROGRESS.to_vec(), Some(progress.encode_to_vec()));
        for (key, value) in &records {
            last.set(key, value.as_deref())?;
        }
        store.commit(edits)?;
        let settled_at = if self.is_routine { catalog.settled_at } else { progress.sequence };
        *catalog = Catalog {
            progress,
            tables,
            givers,
            shelf,
            erased_hints,
            settled_at,
            ..std::mem::take(catalog)
        };
        step("frames applied");
        Ok(())
    }

    pub fn take(&mut self, catalog: &Catalog, raw: &RawFrame, mut frame: Frame) -> Result<()> {
        self.is_routine = self.is_routine && catalog.is_routine(&frame);
        self.bytes += frame.changes.len()
            + frame.dead_letters.iter().map(Message::encoded_len).sum::<usize>();
        self.weight += weight_beside_changes(&frame);
        self.take_parts(raw, &frame)?;
        self.late_reverts.extend(&mut self.tables, &raw.header, &frame);
        self.operation = frame.operation.take();
        Ok(())
    }

    fn take_parts(&mut self, raw: &RawFrame, frame: &Frame) -> Result<()> {
        let (header, Tip { epoch, sequence, checksum, next_serial }) = (&raw.header, raw.into());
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

        self.take_changes(header, frame, &streams)?;
        for Text { table, text } in &frame.texts {
            let key = keys::text(self.tables.id(name(frame, *table)?)?, text_hash(text));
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

        self.park(header, frame)?;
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
    fn park(&mut self, header: &FrameHeader, frame: &Frame) -> Result<()> {
        for &number in &frame.retried {
            let key = keys::numbered(keys::DEAD_LETTER, number);
            let exists = match self.records.get(&key) {
                Some(pending) => pending.is_some(),
                None => self.store.snapshot().get::<DeadLetter>(&key)?.is_some(),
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

    fn partition(&mut self, topic: &str, partition: i32) -> usize {
        if let Some(&index) = self.streams.get(topic).and_then(|it| it.get(&partition)) {
            return index;
        }
        let index = self.progress.cursors.len();
        self.progress.cursors.push(Cursor { topic: topic.into(), partition, ..Cursor::default() });
        self.streams.entry(topic.into()).or_default().insert(partition, index);
        index
    }

    fn stream(&mut self, origin: &Origin) -> Stream {
        stream(origin, || self.partition(&origin.topic, origin.partition))
    }
}

fn name(frame: &Frame, table: u32) -> Result<&str, Malformed> {
    frame.tables.get(table as usize).map(|it| it.spec.name.as_str()).ok_or(Malformed)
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
