//! Compares the row images of two changes, which may have been sent with different layouts.
//!
//! ```text
//! previous   → Lima
//! next       Lima → Rome    continues it
//! next       Oslo → Rome    does not: a change is missing, or this one belongs elsewhere
//! ```

use super::key::OrderKey;
use crate::model::cell::{Cell, Differences, Token};
use crate::model::change::Op;
use crate::model::reading::Reading;
use crate::model::value::{Kind, Value};
use crate::proto::table_event;
use crate::zip::entry::Entry;
use crate::zip::table_view::TableView;
use crate::zip::tombstone::RangeTombstone;

/// Whether `next` found the row as `previous` left it. `None` if `next` does not say.
pub fn continues(table_view: &TableView, previous: Option<&Entry>, next: &Entry) -> Option<bool> {
    let between = previous.map_or(&[][..], |previous| events_between(table_view, previous, next));
    let replaced = between.iter().rfind(|it| it.replaces_rows()).map(|it| it.kind);
    if replaced == Some(table_event::Kind::Takeover) && !next.is_loaded() {
        // The row came from another table's timeline, so anything fits.
        return Some(true);
    }
    let alive = previous.filter(|previous| !previous.change.op.removes() && replaced.is_none());
    let before = match next.change.op {
        Op::Insert => return Some(alive.is_none()),
        Op::Update => next.change.before?,
        Op::Delete | Op::Snapshot => Differences::default(),
        Op::Load | Op::Adopt | Op::Retire => return None,
    };
    Some(alive.is_some_and(|previous| {
        (previous.layout == next.layout && before.lead_back(next.change.row, previous.change.row))
            || agree(
                table_view,
                (previous, Differences::default()),
                (next, before),
                &converted(between),
                alike,
            )
    }))
}

/// Whether `previous` left a row that was still there at `next`, and that `next` does not match.
pub fn differs_from_open(table_view: &TableView, previous: &Entry, next: &Entry) -> bool {
    let (between, none) = (events_between(table_view, previous, next), Differences::default());
    !previous.change.op.removes()
        && between.iter().all(|it| it.kind == table_event::Kind::Schema)
        && !agree(table_view, (previous, none), (next, none), &converted(between), alike)
}

/// Whether a change is missing between the two.
pub fn is_gap(table_view: &TableView, previous: &Entry, next: &Entry) -> bool {
    next.change.op == Op::Update && continues(table_view, Some(previous), next) == Some(false)
}

#[inline]
pub fn events_between<'t>(
    table_view: &'t TableView,
    previous: &Entry,
    next: &Entry,
) -> &'t [RangeTombstone] {
    let TableView { tombstones, skew, .. } = table_view;
    let place = |entry: &Entry| {
        tombstones.partition_point(|it| it.order_key.precedes(&entry.into(), *skew))
    };
    // Usually they are all behind.
    let last = tombstones.last().filter(|last| !last.order_key.precedes(&previous.into(), *skew));
    last.and_then(|_| tombstones.get(place(previous)..place(next))).unwrap_or_default()
}

/// For each column, whether one of the events may have changed its value.
fn converted(events: &[RangeTombstone]) -> Vec<bool> {
    let mut is_converted = Vec::new();
    for &(column, _) in events.iter().flat_map(|it| &it.conversions) {
        is_converted.resize(is_converted.len().max(column + 1), false);
        is_converted[column] = true;
    }
    is_converted
}

/// Whether two changes did the same thing to the same row.
pub fn identical(table_view: &TableView, a: &Entry, b: &Entry) -> bool {
    let images = |of_a, of_b| agree(table_view, (a, of_a), (b, of_b), &[], |a, b| a.same(b));
    a.change.op == b.change.op
        && images(Differences::default(), Differences::default())
        && a.change.before.zip(b.change.before).is_none_or(|(of_a, of_b)| images(of_a, of_b))
}

/// Whether `next` leaves the tracked columns as `previous` did.
pub fn unchanged(table_view: &TableView, previous: &Entry, next: &Entry) -> bool {
    let (none, ignored) = (Differences::default(), table_view.ignored(next.serial));
    let equal: Equal = match next.change.op {
        Op::Snapshot => |a, b| a.alike(b),
        Op::Load => |a, b| a.prints_as(b),
        _ => |a, b| a.same(b),
    };
    agree(table_view, (previous, none), (next, none), ignored, equal)
}

type Equal = fn(Value, Value) -> bool;

/// As lenient as a lost-event alarm must be: an undeclared DECIMAL may have been widened.
fn alike(a: Value, b: Value) -> bool {
    let decimal = |text| Value { kind: Kind::Decimal, text };
    let untyped = [a, b].iter().all(|value| value.kind == Kind::Text && value.text.contains('.'));
    a.alike(b) || (untyped && decimal(a.text).same(decimal(b.text)))
}

/// Whether two images are equal on the columns that both have.
fn agree(
    table_view: &TableView,
    (a, of_a): (&Entry, Differences),
    (b, of_b): (&Entry, Differences),
    ignored: &[bool],
    equal: Equal,
) -> bool {
    let columns = &table_view.columns;
    let era = |entry: &Entry| {
        if columns.last_era() == 0 { 0 } else { columns.era(&OrderKey::from(entry)) }
    };
    let mapping = |entry: &Entry| columns.mapping(entry.layout, era(entry));
    let (Some(map_a), Some(map_b)) = (mapping(a), mapping(b)) else { return false };
    let same = |column: usize, a: (Cell, &Reading), b: (Cell, &Reading)| {
        let unsent = a.0.token == Token::Absent || b.0.token == Token::Absent;
        if unsent || ignored.get(column) == Some(&true) {
            return true;
        }
        if let Some((a, b)) = a.1.borrow(a.0).zip(b.1.borrow(b.0)) {
            return equal(a, b);
        }
        let mut text = String::new();
        let kind_a = a.1.read_or_raw(a.0, &mut text);
        let middle = text.len();
        let kind_b = b.1.read_or_raw(b.0, &mut text);
        let (text_a, text_b) = text.split_at(middle);
        equal(Value { kind: kind_a, text: text_a }, Value { kind: kind_b, text: text_b })
    };
    let cells_a = of_a.over(a.change.row).zip(&map_a.cells);
    let cells_b = of_b.over(b.change.row);
    if std::ptr::eq(map_a, map_b) && of_a.0.is_empty() && of_b.0.is_empty() {
        let mut differing = a.change.row.differing(b.change.row);
        return differing.all(|(index, cell_a, cell_b)| {
            map_a
                .cells
                .get(index)
                .is_none_or(|(column, it)| same(*column, (cell_a, it), (cell_b, it)))
        });
    }
    if std::ptr::eq(map_a, map_b) {
        return cells_a.zip(cells_b).all(|((cell_a, (column, reading)), cell_b)| {
            cell_a == cell_b || same(*column, (cell_a, reading), (cell_b, reading))
        });
    }
    let mut by_column = vec![None; table_view.columns.all.len()];
    cells_a.for_each(|(cell, (column, reading))| by_column[*column] = Some((cell, reading)));
    cells_b.zip(&map_b.cells).all(|(cell, (column, reading))| {
        by_column[*column].is_none_or(|other| same(*column, other, (cell, reading)))
    })
}
