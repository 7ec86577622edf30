//! Adds a batch of changes to their keys' timelines: sort by key, read each tail once, place,
//! write each tail once.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::catalog::TableState;
use crate::deltas::{Logged, key_and_change};
use crate::model::packed::Malformed;
use crate::model::shard::shard_of;
use crate::proto::Counters;
use crate::store::{Edits, Store, Tail, decode_page};
use crate::zip::entry::{Entry, Stream, entries};
use crate::zip::order::timeline::{Lookback, Timeline};
use crate::zip::table_view::TableView;

/// A thread is worth starting for this many changes, or for the larger number if it adds a file.
const SHARE: usize = 256;
const FILE_SHARE: usize = 40_000;
const CACHED_AT_ONCE: usize = 64;

/// What a frame's changes of one feed and origin have in common.
#[derive(Clone, Copy)]
pub struct Route {
    pub table: u32,
    pub layout: u32,
    pub stream: Stream,
    /// That of the frame's first change.
    pub first_serial: u64,
}

/// A batch has millions of these, so the less one holds, the larger a batch can be.
pub struct Arrival<'a> {
    /// The table's id, the key's first bytes, and its length or else `LONG`. They settle most
    /// comparisons without a pointer.
    order: [u64; 2],
    keyed: &'a [u8],
    route: u32,
    /// Its place in its frame.
    nth: u32,
}

const LONG: usize = 12;

impl<'a> Arrival<'a> {
    pub fn new(&Logged { key, keyed, .. }: &Logged<'a>, route: u32, nth: u32) -> Self {
        let (mut order, kept) = ([0; 16], key.len().min(LONG - 1));
        order[4..4 + kept].copy_from_slice(&key[..kept]);
        order[15] = key.len().min(LONG) as u8;
        let order = u128::from_be_bytes(order);
        Arrival { order: [(order >> 64) as u64, order as u64], keyed, route, nth }
    }

    fn table(&self) -> u32 {
        (self.order[0] >> 32) as u32
    }

    fn key(&self) -> &'a [u8] {
        key_and_change(self.keyed).0
    }

    fn serial(&self, routes: &[Route]) -> u64 {
        routes[self.route as usize].first_serial + u64::from(self.nth)
    }

    #[inline]
    fn compare_keys(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order).then_with(|| match usize::from(self.order[1] as u8) {
            LONG => self.key().cmp(other.key()),
            _ => Ordering::Equal,
        })
    }
}

/// What some changes have done to one table in one shard.
type Placed = (u32, Counters);

/// The edits, in order of key, and what they add to the counters. `shards` is 0 unless the history is split.
pub fn write<'s>(
    store: &'s Store,
    tables: &BTreeMap<String, Arc<TableState>>,
    routes: &[Route],
    arrivals: &mut [Arrival],
    (large, shards): (bool, u32),
) -> Result<(Vec<Edits<'s>>, Vec<Placed>)> {
    for arrival in arrivals.iter_mut() {
        arrival.order[0] |= u64::from(routes[arrival.route as usize].table) << 32;
    }
    let tables: BTreeMap<u32, &TableState> = tables.values().map(|t| (t.table.id, &**t)).collect();
    let write_share = |share: &mut [Arrival]| {
        share.sort_unstable_by(|a, b| {
            a.compare_keys(b).then_with(|| a.serial(routes).cmp(&b.serial(routes)))
        });
        let edits = if large { Edits::large(store)? } else { Edits::small(store) };
        let mut writer = Writer { store, routes, shards, edits, buffer: Vec::new() };
        let mut table_counters = Vec::new();
        for of_table in share.chunk_by(|a, b| a.table() == b.table()) {
            let state = tables.get(&of_table[0].table()).ok_or(Malformed)?;
            table_counters.extend(writer.table(state, of_table)?);
        }
        anyhow::Ok((writer.edits, table_counters))
    };

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = (arrivals.len() / if large { FILE_SHARE } else { SHARE }).clamp(1, cores.min(8));
    let (edits, table_counters): (_, Vec<_>) =
        in_shares(arrivals, threads, &write_share)?.into_iter().unzip();
    Ok((edits, table_counters.concat()))
}

/// Gives each of `threads` a range of the keys to `write`. The results are in order of key.
fn in_shares<T: Send>(
    arrivals: &mut [Arrival],
    threads: usize,
    write: &(impl Fn(&mut [Arrival]) -> Result<T> + Sync),
) -> Result<Vec<T>> {
    if threads == 1 || arrivals.is_empty() {
        return Ok(vec![write(arrivals)?]);
    }
    let mut middle = arrivals.len() / threads * (threads / 2);
    let (_, pivot, above) = arrivals.select_nth_unstable_by(middle, Arrival::compare_keys);
    // A key's changes stay together.
    let mut equal = 0;
    for index in 0..above.len() {
        if above[index].compare_keys(pivot).is_eq() {
            above.swap(equal, index);
            equal += 1;
        }
    }
    middle += 1 + equal;
    let (lower, upper) = arrivals.split_at_mut(middle);
    std::thread::scope(|scope| {
        let upper = scope.spawn(|| in_shares(upper, threads.div_ceil(2), write));
        let mut all = in_shares(lower, threads / 2, write)?;
        all.extend(upper.join().map_err(|_| anyhow!("a writer thread panicked"))??);
        Ok(all)
    })
}

/// Sorted changes lie all over memory. Asking for many at once costs little more than for one.
fn bring_into_cache(arrivals: &[Arrival]) {
    let ends = |Arrival { keyed, .. }: &Arrival| {
        [keyed.first(), keyed.get(keyed.len() / 2), keyed.last()].map(|byte| *byte.unwrap_or(&0))
    };
    std::hint::black_box(arrivals.iter().flat_map(ends).fold(0, |all, byte| all ^ byte));
}

struct Writer<'s, 'r> {
    store: &'s Store,
    routes: &'r [Route],
    shards: u32,
    edits: Edits<'s>,
    buffer: Vec<u8>,
}

impl Writer<'_, '_> {
    fn table(&mut self, state: &TableState, arrivals: &[Arrival]) -> Result<Vec<Placed>> {
        let (table, table_view, store) = (state.table.id, state.writing(), self.store);
        let (shards, none) = (self.shards, Counters { table, ..Counters::default() });
        let mut by_shard = vec![none; shards.max(1) as usize];
        let (mut ahead, mut cached) = (arrivals.chunks(CACHED_AT_ONCE), 0);
        let keys = arrivals.chunk_by(|a, b| a.compare_keys(b).is_eq()).inspect(|of_key| {
            while cached < of_key.len() {
                ahead.next().into_iter().for_each(bring_into_cache);
                cached += CACHED_AT_ONCE;
            }
            cached -= of_key.len();
        });
        store.snapshot().each_tail(
            table,
            keys.map(|of_key| (of_key[0].key(), of_key)),
            |key, of_key, tail| {
                self.key(
                    table_view,
                    tail.unwrap_or_default(),
                    of_key,
                    &mut by_shard[shard_of(key, shards) as usize],
                )
            },
        )?;
        Ok((0..).zip(by_shard).filter(|(_, counters)| *counters != none).collect())
    }

    fn key(
        &mut self,
        table_view: &TableView,
        tail: Tail,
        arrivals: &[Arrival],
        counters: &mut Counters,
    ) -> Result<()> {
        let (table, key) = (counters.table, arrivals[0].key());
        let routes = self.routes;
        let entry = |arrival| to_entry(arrival, routes);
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

fn to_entry<'a>(arrival: &Arrival<'a>, routes: &[Route]) -> Result<Entry<'a>, Malformed> {
    let Route { layout, stream, .. } = routes[arrival.route as usize];
    Entry::new(key_and_change(arrival.keyed).1, layout, stream, arrival.serial(routes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::packed::put_bytes;

    #[test]
    fn any_number_of_threads_gets_whole_keys_in_the_order_of_their_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for threads in (1..=8).cycle().take(400) {
            let key = |_| {
                let mut key = vec![7; [0, 8][random.usize(..2)]];
                key.extend((0..random.usize(..6)).map(|_| [0, 1, 255][random.usize(..3)]));
                let mut keyed = Vec::new();
                [&key[..], b"change"].iter().for_each(|part| put_bytes(&mut keyed, part));
                keyed
            };
            let keyed: Vec<Vec<u8>> = (0..[0, 3, 300, 900, 1][threads % 5]).map(key).collect();
            let arrivals = keyed.iter().map(|keyed| {
                let (key, change) = key_and_change(keyed);
                Arrival::new(
                    &Logged { nth: 0, feed: 0, origin: 0, offset: 0, key, change, keyed },
                    0,
                    0,
                )
            });
            let mut arrivals: Vec<Arrival> = arrivals.collect();
            let mut expected: Vec<&[u8]> = arrivals.iter().map(Arrival::key).collect();
            expected.sort_unstable();

            let shares = in_shares(&mut arrivals, threads, &|share| {
                share.sort_by(Arrival::compare_keys);
                Ok(Vec::from_iter(share.iter().map(|arrival| arrival.key().to_vec())))
            });
            let mut shares = shares.unwrap();
            assert_eq!(shares.concat(), expected);
            shares.retain(|share| !share.is_empty());
            assert!(shares.windows(2).all(|pair| pair[0].last() < pair[1].first()));
        }
    }
}
