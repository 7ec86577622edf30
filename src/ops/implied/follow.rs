//! Reads frames for one table's index, and notes the keys whose implied changes they may alter.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::plan::{Link, Plan};
use super::slots::{self, Part};
use crate::catalog::TableState;
use crate::catalog::columns::Mapping;
use crate::catalog::keys::KeyChange;
use crate::deltas::logged;
use crate::engine::apply::stream;
use crate::model::cell::{Cell, Cells};
use crate::model::change::{Change, Op};
use crate::model::packed::Malformed;
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::{Frame, IndexBasis, Marker, Origin, Position, Removal};
use crate::read::View;
use crate::sorter::Sorter;
use crate::store::Index;
use crate::zip::entry::Entry;

pub struct Follower<'p> {
    pub plan: &'p Plan<'p>,
    pub basis: IndexBasis,
    /// The index is being made afresh, and every key will be looked at.
    pub is_afresh: bool,
    /// The keys to look at, each after a 1, and the slots whose rows to, each after a 0.
    pub due: Sorter,
    /// For each link, a delete that may be the first half of a change of key.
    halves: Vec<Option<Removal>>,
}

/// Visits a frame's changes to one table.
fn each_change(
    view: &View,
    (frame, first_serial): (&Frame, u64),
    state: &TableState,
    mut visit: impl FnMut(&[u8], &Entry, &Mapping) -> Result<()>,
) -> Result<()> {
    let (table, columns) = (&state.table, &state.writing().columns);
    let layouts = Vec::from_iter(frame.feeds.iter().map(|feed| {
        let is_ours = frame.tables[feed.table as usize].spec.name == table.name();
        is_ours.then(|| table.layouts.iter().position(|seen| seen.layout == feed.layout))?
    }));
    if layouts.iter().all(Option::is_none) {
        return Ok(());
    }
    let cursor = |origin: &Origin| {
        let mut cursors = view.catalog.progress.cursors.iter();
        cursors.position(|at| (&at.topic, at.partition) == (&origin.topic, origin.partition))
    };
    let streams =
        Vec::from_iter(frame.origins.iter().map(|it| stream(it, || cursor(it).unwrap_or(0))));
    for stored in logged(frame) {
        let stored = stored?;
        let serial = first_serial + stored.nth;
        let Some(layout) = layouts[stored.feed] else { continue };
        let entry = Entry::new(stored.change, layout as u32, streams[stored.origin], serial)?;
        if !state.writing().is_strangers(entry.layout) {
            let mapping = columns.mapping(entry.layout, columns.era(&(&entry).into()));
            visit(stored.key, &entry, mapping.ok_or(Malformed)?)?;
        }
    }
    Ok(())
}

/// Some columns of an image, as a row of just those.
fn pick<'c>(mapping: &Mapping, columns: &[usize], cells: impl Iterator<Item = Cell<'c>>) -> Row {
    let mut row = Row::default();
    row.reset(columns.len());
    for (cell, (column, reading)) in cells.zip(&mapping.cells) {
        if let Some(place) = columns.iter().position(|wanted| wanted == column) {
            row.write(place, |text| reading.read_or_raw(cell, text));
        }
    }
    row
}

fn value(row: &Row) -> Option<Vec<u8>> {
    slots::value((0..row.width()).map(|place| row.get(place)))
}

fn cells(row: &Row) -> Vec<u8> {
    let mut packed = Vec::new();
    (0..row.width()).for_each(|place| row.get(place).cell().pack(&mut packed));
    packed
}

impl<'p> Follower<'p> {
    pub fn new(plan: &'p Plan<'p>, basis: IndexBasis, is_afresh: bool, due: Sorter) -> Self {
        Follower { plan, basis, is_afresh, due, halves: vec![None; plan.links.len()] }
    }

    fn key(&self, part: Part, slot: Option<u64>, rest: &[u8]) -> Vec<u8> {
        part.key(self.plan.state.table.id, slot, rest)
    }

    /// The names of the tables whose changes matter.
    pub fn names<'v>(&'v self, view: &'v View) -> impl Iterator<Item = &'v str> {
        let kin = view.catalog.kin(&self.plan.state.table).into_iter();
        kin.chain(self.plan.links.iter().map(|link| &link.parent.table)).map(|table| table.name())
    }

    pub fn frame(&mut self, view: &View, index: &mut Index, frame: (&Frame, u64)) -> Result<()> {
        let plan = self.plan;
        each_change(view, frame, plan.state, |key, entry, mapping| {
            self.own(index, key, entry, mapping)
        })?;
        for giver in &view.catalog.kin(&plan.state.table)[1..] {
            let Some(giver) = view.catalog.tables.get(giver.name()) else { continue };
            each_change(view, frame, giver, |key, _, _| self.due.push(&[&[1], key].concat(), &[]))?;
        }
        (0..plan.links.len()).try_for_each(|link| self.parents(view, index, link, frame))
    }

    fn own(
        &mut self,
        index: &mut Index,
        key: &[u8],
        entry: &Entry,
        mapping: &Mapping,
    ) -> Result<()> {
        let (plan, Change { time, row, before, .. }) = (self.plan, entry.change);
        let (view, later) = (plan.state.writing(), plan.key_of(key));
        let leaves = |change: &&KeyChange| change.to.as_ref() != later;
        let last = plan.key_changes.iter().rev().find(leaves);
        let mut is_due = entry.change.marks().has(Marks::WITHDRAWS)
            || last.is_some_and(|it| time <= it.noted.event.time + view.skew)
            || plan.key_changes.last().filter(leaves).is_some();
        for link in &plan.links {
            let columns = &link.columns;
            let images = [
                Some(pick(mapping, columns, row.iter())),
                before.map(|it| pick(mapping, columns, it.over(row))),
            ];
            let [new, old] = images.map(|image| Some(slots::slot(link.id, &value(&image?)?)));
            new.map_or(Ok(()), |slot| index.set(self.key(Part::Child, Some(slot), key), &()))?;
            for slot in [new, old.filter(|_| old != new)]
                .into_iter()
                .flatten()
                .filter(|_| self.basis.has_removals)
            {
                let newest: Option<Micros> = index.get(&self.key(Part::Newest, Some(slot), &[]))?;
                is_due |= newest.is_some_and(|newest| time <= newest + view.skew);
            }
        }
        if !is_due && (self.basis.has_removals || !plan.key_changes.is_empty()) {
            let marker: Option<Marker> = index.get(&self.key(Part::Marker, None, key))?;
            is_due = marker.is_some_and(|marker| time <= marker.until);
        }
        if is_due && !entry.is_implied_here() {
            self.due.push(&[&[1], key].concat(), &[])
        } else {
            Ok(())
        }
    }

    /// Takes the changes to the parent of the link at this place.
    pub fn parents(
        &mut self,
        view: &View,
        index: &mut Index,
        place: usize,
        frame: (&Frame, u64),
    ) -> Result<()> {
        let link = &self.plan.links[place];
        let parent = link.parent.writing();
        each_change(view, frame, link.parent, |key, entry, mapping| {
            let (change, marks) = (entry.change, entry.change.marks());
            let is_its =
                !parent.is_sharded || parent.source(entry.layout) == link.constraint.key.parent;
            if !is_its || !entry.is_logged() || marks.has(Marks::NEW_KEY) {
                return Ok(());
            }
            let dialect = || parent.columns.layout(entry.layout).map(|it| it.dialect());
            let may_be_half = marks.has(Marks::MOVES_KEY) || entry.unmarked_half(dialect).is_some();
            let image =
                |cells: &mut dyn Iterator<Item = Cell>| pick(mapping, &link.parent_columns, cells);
            let removal = |old: &Row, new_value| {
                let mut packed = Vec::new();
                Change { row: Cells(&[]), before: None, ..change }.pack(&mut packed);
                let (stream, serial, table) = (entry.stream, entry.serial, link.parent.table.id);
                let removal = Removal {
                    change: packed,
                    stream,
                    serial,
                    value: value(old)?,
                    new_value,
                    table,
                    key: key.into(),
                };
                link.holds_at(&entry.into()).then_some(removal)
            };
            if let Some(mut half) = self.halves[place].take() {
                let first = Change::unpack(&half.change)?;
                if (change.op, change.time, update_position(&change))
                    == (Op::Insert, first.time, first.position)
                    && key != half.key
                    && marks.has(Marks::MOVES_KEY) == first.marks().has(Marks::MOVES_KEY)
                {
                    half.new_value = Some(cells(&image(&mut change.row.iter())));
                    return self.remove(index, link, half);
                }
                self.alone(index, link, half)?;
            }
            let touches = |(cell, _): (usize, Cell)| {
                mapping.cells.get(cell).is_some_and(|it| link.parent_columns.contains(&it.0))
            };
            let removal = match (change.op, change.before) {
                (Op::Delete, _) => removal(&image(&mut change.row.iter()), None),
                (Op::Update, Some(before)) if before.iter().any(touches) => removal(
                    &image(&mut before.over(change.row)),
                    Some(cells(&image(&mut change.row.iter()))),
                ),
                (Op::Insert, _) if may_be_half && !entry.is_implied() => {
                    let new_value = Some(cells(&image(&mut change.row.iter())));
                    return self.meet(
                        index,
                        link,
                        &change,
                        Removal { new_value, key: key.into(), ..Removal::default() },
                    );
                }
                // A parent that comes back in the same second leaves its children's order open.
                (Op::Insert, _) if change.position.is_none() && self.basis.has_removals => {
                    let Some(value) = value(&image(&mut change.row.iter())) else { return Ok(()) };
                    let slot = slots::slot(link.id, &value);
                    let newest: Option<Micros> =
                        index.get(&self.key(Part::Newest, Some(slot), &[]))?;
                    return if newest == Some(change.time) { self.look_at(slot) } else { Ok(()) };
                }
                _ => None,
            };
            match removal {
                Some(removal)
                    if change.op == Op::Delete && may_be_half && !marks.has(Marks::WITHDRAWS) =>
                {
                    self.halves[place] = Some(removal);
                    Ok(())
                }
                Some(removal) => self.remove(index, link, removal),
                None => Ok(()),
            }
        })
    }

    /// Takes a delete that its insert has not followed at once.
    fn alone(&mut self, index: &mut Index, link: &Link, half: Removal) -> Result<()> {
        let packed = half.change.clone();
        let change = Change::unpack(&packed)?;
        if !change.marks().has(Marks::MOVES_KEY) {
            self.remove(index, link, half.clone())?;
        }
        self.meet(index, link, &change, half)
    }

    /// Debezium sends the halves of a change of key to two partitions.
    fn meet(
        &mut self,
        index: &mut Index,
        link: &Link,
        change: &Change,
        own: Removal,
    ) -> Result<()> {
        let place =
            place_of(link.id, &Change { position: update_position(change), ..*change }, &[]);
        let key = |is_insert: bool| self.key(Part::Half, Some(place), &[is_insert.into()]);
        let is_insert = own.new_value.is_some();
        let Some(other) = index.get::<Removal>(&key(!is_insert))?.filter(|it| it.key != own.key)
        else {
            return index.set(key(is_insert), &own);
        };
        let (delete, insert) = if is_insert { (other, own) } else { (own, other) };
        self.remove(index, link, Removal { new_value: insert.new_value, ..delete })
    }

    fn remove(&mut self, index: &mut Index, link: &Link, removal: Removal) -> Result<()> {
        let (change, slot) =
            (Change::unpack(&removal.change)?, slots::slot(link.id, &removal.value));
        let key =
            self.key(Part::Removal, Some(slot), &place_of(0, &change, &removal.key).to_be_bytes());
        if change.marks().has(Marks::WITHDRAWS) {
            index.remove(key);
        } else if index
            .get::<Removal>(&key)?
            .is_none_or(|it| it.new_value.is_none() && removal.new_value.is_some())
        {
            // A repeat would move it to a later place in its partition.
            let newest = self.key(Part::Newest, Some(slot), &[]);
            let time =
                index.get(&newest)?.map_or(change.time, |known: Micros| known.max(change.time));
            index.set(newest, &time)?;
            index.set(key, &removal)?;
            self.basis.has_removals = true;
        }
        self.look_at(slot)
    }

    fn look_at(&mut self, slot: u64) -> Result<()> {
        if self.is_afresh {
            Ok(())
        } else {
            self.due.push(&[&[0][..], &slot.to_be_bytes()].concat(), &[])
        }
    }

    /// The keys to look at, some of them more than once.
    pub fn finish(&mut self, index: &mut Index) -> Result<Sorter> {
        for (place, half) in std::mem::take(&mut self.halves).into_iter().enumerate() {
            half.map_or(Ok(()), |half| self.alone(index, &self.plan.links[place], half))?;
        }
        index.flush()?;
        let (due, mut last) = (self.due.take(), Vec::new());
        due.visit(|item, _| match item {
            _ if item == last => Ok(()),
            [1, key @ ..] => self.due.push(key, &[]),
            _ => {
                item.clone_into(&mut last);
                let children = self.key(Part::Child, None, &item[1..]);
                index.each(&children, |key, _| self.due.push(key, &[]).map(|()| None))
            }
        })?;
        Ok(self.due.take())
    }
}

/// Where the update was that this is half of. With `total_order`, its insert has the next number.
fn update_position(half: &Change) -> Option<Position> {
    let is_next = half.op == Op::Insert && half.transaction().row.is_some();
    half.position.map(|at| Position { row: at.row.saturating_sub(is_next.into()), ..at })
}

fn place_of(seed: u64, change: &Change, key: &[u8]) -> u64 {
    let (file, offset, row) = change.position.map_or((0, 0, 0), |at| at.place());
    let numbers = [change.time as u64, file, offset, row].map(u64::to_le_bytes);
    xxh3_64_with_seed(&[numbers.as_flattened(), key].concat(), seed)
}
