//! Adds a batch of changes to their keys' timelines: sort by key, read each tail once, place,
//! write each tail once.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::deltas::Logged;
use crate::model::change::Op;
use crate::model::packed::Malformed;
use crate::proto::Tally;
use crate::store::{Edits, Store, TableState, Tail, expand};
use crate::zip::entry::{Entry, Stream, entries};
use crate::zip::lens::Lens;
use crate::zip::place::{Lookback, Timeline};

/// A thread is worth starting for this many changes, or for the larger number if it adds a file.
const SHARE: usize = 256;
const FILE_SHARE: usize = 40_000;

/// What the changes of one feed and origin have in common.
#[derive(Clone, Copy)]
pub struct Route {
    pub table: u32,
    pub layout: u32,
    pub stream: Stream,
}

pub struct Arrival<'a> {
    /// The table's id and the key's first bytes, which settle most comparisons without a pointer.
    order: [u64; 2],
    serial: u64,
    key: &'a [u8],
    change: &'a [u8],
    route: u32,
}

const ORDER_BYTES: usize = 12;

impl<'a> Arrival<'a> {
    pub fn new(logged: &Logged<'a>, route: u32, serial: u64) -> Self {
        let mut order = [0; 16];
        let length = logged.key.len().min(ORDER_BYTES);
        order[4..4 + length].copy_from_slice(&logged.key[..length]);
        let order = u128::from_be_bytes(order);
        let order = [(order >> 64) as u64, order as u64];
        Arrival { order, serial, key: logged.key, change: logged.change, route }
    }

    fn table(&self) -> u32 {
        (self.order[0] >> 32) as u32
    }

    #[inline]
    fn compare_keys(&self, other: &Self) -> std::cmp::Ordering {
        self.order.cmp(&other.order).then_with(|| match self.key.len().max(other.key.len()) {
            0..=ORDER_BYTES => self.key.len().cmp(&other.key.len()),
            _ => self.key.cmp(other.key),
        })
    }
}

/// The edits, in order of key, and what they add to each table's tally.
pub fn write<'s>(
    store: &'s Store,
    tables: &BTreeMap<String, Arc<TableState>>,
    routes: &[Route],
    arrivals: &mut [Arrival],
    large: bool,
) -> Result<(Vec<Edits<'s>>, Vec<Tally>)> {
    for arrival in arrivals.iter_mut() {
        arrival.order[0] |= u64::from(routes[arrival.route as usize].table) << 32;
    }
    arrivals.sort_unstable_by(|a, b| a.compare_keys(b).then(a.serial.cmp(&b.serial)));
    let tables: BTreeMap<u32, &TableState> = tables.values().map(|t| (t.table.id, &**t)).collect();
    let write_share = |share: &[Arrival]| {
        let edits = if large { Edits::large(store)? } else { Edits::small(store) };
        let mut writer = Writer { store, routes, edits, buffer: Vec::new() };
        let mut tallies = Vec::new();
        for of_table in share.chunk_by(|a, b| a.table() == b.table()) {
            let state = tables.get(&of_table[0].table()).ok_or(Malformed)?;
            tallies.push(writer.table(state, of_table)?);
        }
        anyhow::Ok((writer.edits, tallies))
    };

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = (arrivals.len() / if large { FILE_SHARE } else { SHARE }).clamp(1, cores.min(8));
    let mut shares = Vec::new();
    let mut rest = &*arrivals;
    for left in (1..=threads).rev() {
        let mut end = rest.len() / left;
        while end > 0 && rest.get(end).is_some_and(|next| next.compare_keys(&rest[end - 1]).is_eq())
        {
            end += 1;
        }
        shares.extend(rest.split_off(..end));
    }
    std::thread::scope(|scope| {
        let others: Vec<_> =
            shares[1..].iter().map(|share| scope.spawn(|| write_share(share))).collect();
        let (edits, mut tallies) = write_share(shares[0])?;
        let mut all = vec![edits];
        for thread in others {
            let (edits, more) =
                thread.join().map_err(|_| anyhow!("a writer thread panicked"))??;
            all.push(edits);
            tallies.extend(more);
        }
        Ok((all, tallies))
    })
}

struct Writer<'s, 'r> {
    store: &'s Store,
    routes: &'r [Route],
    edits: Edits<'s>,
    buffer: Vec<u8>,
}

impl Writer<'_, '_> {
    fn table(&mut self, state: &TableState, arrivals: &[Arrival]) -> Result<Tally> {
        let (table, lens, store) = (state.table.id, state.writing(), self.store);
        let mut tally = Tally { table, ..Tally::default() };
        let keys = arrivals.chunk_by(|a, b| a.compare_keys(b).is_eq());
        store.snapshot().each_tail(
            table,
            keys.map(|of_key| (of_key[0].key, of_key)),
            |_, of_key, tail| self.key(lens, tail.unwrap_or_default(), of_key, &mut tally),
        )?;
        Ok(tally)
    }

    fn key(
        &mut self,
        lens: &Lens,
        tail: Tail,
        arrivals: &[Arrival],
        tally: &mut Tally,
    ) -> Result<()> {
        let (table, key) = (tally.table, arrivals[0].key);
        let routes = self.routes;
        let entry = |arrival| to_entry(arrival, routes);
        let older = OnceCell::new();
        // A change that plainly follows the newest entry leaves the others unread.
        let (newest, mut carried) = tail.split_newest()?;
        let mut known = VecDeque::with_capacity(arrivals.len() + 1);
        known.extend(entries(newest).next().transpose()?);
        let mut timeline = Timeline::new(lens, known);
        let has_more = tail.next_page > 0 || !carried.is_empty();
        for (index, arrival) in arrivals.iter().enumerate() {
            let new = entry(arrival)?;
            count(&new, tally);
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
            timeline.add(new, tally);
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
        let whole = expand(tail.stored, &mut buffer)?;
        let pages = match tail.next_page == 0 || enough(whole) {
            true => Vec::new(),
            false => store.older_pages(table, key, enough)?,
        };
        Ok(Older { in_tail: whole[..whole.len() - tail.split_newest()?.0.len()].to_vec(), pages })
    }
}

fn to_entry<'a>(arrival: &Arrival<'a>, routes: &[Route]) -> Result<Entry<'a>, Malformed> {
    let Route { layout, stream, .. } = routes[arrival.route as usize];
    Entry::new(arrival.change, layout, stream, arrival.serial)
}

fn count(entry: &Entry, tally: &mut Tally) {
    *match entry.change.op {
        Op::Insert => &mut tally.inserts,
        Op::Update => &mut tally.updates,
        Op::Delete => &mut tally.deletes,
        Op::Snapshot => &mut tally.snapshot_rows,
        Op::Load | Op::Adopt | Op::Retire => &mut tally.loaded_rows,
    } += 1;
    tally.newest = tally.newest.max(Some(entry.change.time));
}
