//! Adds a batch of changes to their keys' timelines: sort by key, on disk if need be, read each
//! tail once, place, write each tail once.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::catalog::TableState;
use crate::deltas::Logged;
use crate::model::packed::{Malformed, Unpacker, put_uint};
use crate::model::shard::shard_of;
use crate::parallel;
use crate::proto::Counters;
use crate::sorter::{Pair, Sorter};
use crate::store::{Edits, Store, Tail, decode_page};
use crate::zip::entry::{Entry, Stream, entries};
use crate::zip::order::timeline::{Lookback, Timeline};
use crate::zip::table_view::TableView;

/// A thread is worth starting for this many changes, or for the larger number if it adds a file.
const SHARE: usize = 1024;
const FILE_SHARE: usize = 40_000;
const RUN_BYTES: usize = 16 << 20;
/// Of sorted changes, which then stay in a core's cache until they are placed.
const BATCH_BYTES: usize = 512 << 10;

/// What a frame's changes of one feed and origin have in common.
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub table: u32,
    pub layout: u32,
    pub stream: Stream,
}

/// The changes of one write, which may be more than fit in memory.
pub struct Arrivals {
    /// Under the table's id and the key: the layout, the stream, the serial and the change.
    sorter: Sorter,
    pub count: usize,
    threads: usize,
    front: Vec<u8>,
}

/// What some changes have done, each time to one table in one shard.
type Placed = Vec<(u32, Counters)>;

impl Arrivals {
    pub fn new(tmp: &Path, memory: usize) -> Self {
        let sorter = Sorter::in_runs(tmp, RUN_BYTES.min(memory / 16), memory / 8 * 3);
        Arrivals { sorter, count: 0, threads: parallel::threads(memory), front: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, route: Route, serial: u64, logged: &Logged) -> Result<()> {
        self.count += 1;
        self.front.clear();
        for number in [route.layout.into(), route.stream.into(), serial] {
            put_uint(&mut self.front, number);
        }
        let key = [&route.table.to_be_bytes(), logged.key];
        self.sorter.push_joined(key, [&self.front, logged.change])
    }

    /// The most memory that placing one key's changes may take.
    pub fn heaviest_key(&self) -> usize {
        let (changes, bytes) = self.sorter.most_of_a_key;
        changes * (size_of::<Entry>() + size_of::<Pair>()) + 3 * bytes
    }

    /// The edits, in order of key, and what they add to the counters. `shards` is 0 unless the history is split.
    pub fn write<'s>(
        self,
        store: &'s Store,
        tables: &BTreeMap<String, Arc<TableState>>,
        (large, shards): (bool, u32),
    ) -> Result<(Vec<Edits<'s>>, Vec<Placed>)> {
        let tables = BTreeMap::from_iter(tables.values().map(|it| (it.table.id, &**it)));
        let sorted = self.sorter.finish()?;
        let threads = self.count / if large { FILE_SHARE } else { SHARE };
        let starts = sorted.starts(threads.clamp(1, self.threads));
        let done = parallel::map(0..starts.len(), |share| {
            let edits = if large { Edits::large(store)? } else { Edits::small(store) };
            let (buffer, placed) = Default::default();
            let mut writer = Writer { store, shards, edits, buffer, placed };
            let range = (starts[share], starts.get(share + 1).copied());
            sorted.batches(range, BATCH_BYTES, |arrivals| {
                for of_table in arrivals.chunk_by(|a, b| table_of(a) == table_of(b)) {
                    let state = table_of(&of_table[0]).and_then(|id| tables.get(&id));
                    writer.table(state.ok_or(Malformed)?, of_table)?;
                }
                writer.edits.cut_if_long()
            })?;
            Ok((writer.edits, writer.placed))
        })?;
        Ok(done.into_iter().unzip())
    }
}

#[inline]
fn table_of((key, _): &Pair) -> Option<u32> {
    key.first_chunk().copied().map(u32::from_be_bytes)
}

#[inline]
fn key_of<'a>((key, _): &Pair<'a>) -> &'a [u8] {
    &key[size_of::<u32>()..]
}

#[inline(always)]
fn entry<'a>((_, value): &Pair<'a>) -> Result<Entry<'a>, Malformed> {
    let mut value = Unpacker(value);
    let (layout, stream, serial) = (value.uint()? as u32, value.uint()? as Stream, value.uint()?);
    Entry::new(value.0, layout, stream, serial)
}

struct Writer<'s> {
    store: &'s Store,
    shards: u32,
    edits: Edits<'s>,
    buffer: Vec<u8>,
    placed: Placed,
}

impl Writer<'_> {
    fn table(&mut self, state: &TableState, arrivals: &[Pair]) -> Result<()> {
        let (table, table_view, store) = (state.table.id, state.writing(), self.store);
        let (shards, none) = (self.shards, Counters { table, ..Counters::default() });
        let mut by_shard = vec![none; shards.max(1) as usize];
        let keys = arrivals.chunk_by(|a, b| a.0 == b.0).map(|of_key| (key_of(&of_key[0]), of_key));
        store.snapshot().each_tail(table, keys, |key, of_key, tail| {
            let counters = &mut by_shard[shard_of(key, shards) as usize];
            self.key(table_view, tail.unwrap_or_default(), of_key, counters)
        })?;
        self.placed.extend((0..).zip(by_shard).filter(|(_, counters)| *counters != none));
        Ok(())
    }

    fn key(
        &mut self,
        table_view: &TableView,
        tail: Tail,
        arrivals: &[Pair],
        counters: &mut Counters,
    ) -> Result<()> {
        let (table, key) = (counters.table, key_of(&arrivals[0]));
        let older = OnceCell::new();
        // A change that plainly follows the newest entry leaves the others unread.
        let (newest, mut carried) = tail.split_newest()?;
        let mut known = VecDeque::with_capacity(arrivals.len() + 1);
        known.extend(entries(newest).next().transpose()?);
        let mut timeline = Timeline::new(table_view, known);
        let has_more = tail.next_page > 0 || !carried.is_empty();
        for (index, arrival) in arrivals.iter().enumerate() {
            let new = entry(arrival)?;
            if has_more && older.get().is_none() && !timeline.plainly_follows(&new) {
                let rest = arrivals[index..].iter().filter_map(|arrival| entry(arrival).ok());
                let read = Older::read(self.store, table, key, tail, timeline.lookback(rest))?;
                let Older { in_tail, pages } = older.get_or_init(|| read);
                for page in [in_tail].into_iter().chain(pages.iter().map(|(_, page)| page)) {
                    let page = entries(page).collect::<Result<Vec<_>, _>>()?;
                    page.into_iter().rev().for_each(|stored| timeline.prepend(stored));
                }
                carried = &[];
            }
            timeline.add(new, counters);
        }
        if !timeline.changed {
            return Ok(());
        }

        let pages = older.get().into_iter().flat_map(|older| &older.pages);
        let mut replaced = pages.rev().map(|(number, _)| *number).peekable();
        let first_page = replaced.peek().copied().unwrap_or(tail.next_page);
        let edits = &mut self.edits;
        let entries = timeline.entries.make_contiguous();
        Tail::write(entries, carried, first_page, &mut self.buffer, |number, page| {
            while let Some(old) = replaced.next_if(|&old| number.is_none_or(|new| old <= new)) {
                if Some(old) != number {
                    edits.set_page(table, key, Some(old), None)?;
                }
            }
            edits.set_page(table, key, number, Some(page))
        })
    }
}

/// The entries before a key's newest, as far back as a late change needs them.
struct Older {
    in_tail: Vec<u8>,
    /// With their numbers, newest first.
    pages: Vec<(u32, Vec<u8>)>,
}

impl Older {
    fn read(
        store: &Store,
        table: u32,
        key: &[u8],
        tail: Tail,
        lookback: Lookback,
    ) -> Result<Older> {
        let enough = |page: &[u8]| {
            entries(page).next().is_some_and(|first| first.is_ok_and(|it| lookback.ends_at(&it)))
        };
        let mut buffer = Vec::new();
        let whole = decode_page(tail.stored, &mut buffer)?;
        let pages = match tail.next_page == 0 || enough(whole) {
            true => Vec::new(),
            false => store.older_pages(table, key, enough)?,
        };
        Ok(Older { in_tail: whole[..whole.len() - tail.split_newest()?.0.len()].to_vec(), pages })
    }
}
