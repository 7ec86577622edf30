//! From a message's row images to cells in the order of a shape.

use std::mem;
use std::sync::Arc;

use foldhash::HashMap;

use super::json::{self, Field, Form, Item, Member, Message};
use super::{Failure, RowChange, Shape, Sink};
use crate::model::cell::{Cell, Token};
use crate::model::change::Op;
use crate::model::time::Micros;
use crate::model::transaction::{Marks, Transaction, text_hash};
use crate::proto::{Column, Dialect, Gtid, Layout, Position, Wire};

/// MySQL's limit is 64 characters.
pub const MAX_NAME_BYTES: usize = 256;

/// Debezium's stand-in for a value that the binlog lacks, as text and in each binary mode.
const UNAVAILABLE: [&[u8]; 3] = [
    b"__debezium_unavailable_value",
    b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    b"5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
];

/// The columns that a message's `schema` or `mysqlType` describes, by name.
pub type Described = HashMap<String, Column>;

/// A `schema` or a `mysqlType`, which is parsed only when a shape is new.
#[derive(Clone, Copy)]
pub struct Types<'a> {
    /// Equal for equal texts, with the text.
    pub json: (u64, &'a [u8]),
    pub describe: fn(&[u8]) -> Option<Described>,
}

/// What the rows of one message have in common.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub dialect: Dialect,
    /// Empty if the message names none.
    pub connector: &'a [u8],
    pub database: &'a [u8],
    pub name: &'a [u8],
    pub types: Option<Types<'a>>,
}

#[derive(Clone, Copy)]
pub struct Images<'a> {
    pub op: Op,
    pub time: Micros,
    pub position: Option<Position>,
    /// The message that `row` and `old` lie in.
    pub message: Message<'a>,
    pub row: &'a [Member],
    /// All of the row before an update, or from Canal and Maxwell the columns that changed.
    pub old: Option<&'a [Member]>,
}

struct Entry {
    shape: Arc<Shape>,
    /// Each column's place, by its name as the messages write it.
    places: HashMap<Box<[u8]>, usize>,
}

#[derive(Clone)]
pub struct Rows {
    /// By everything that a shape is made from, strung together.
    shapes: HashMap<Box<[u8]>, Arc<Entry>>,
    bytes: usize,
    budget: usize,
    signature: Vec<u8>,
    /// The last row's entry, with the edition of its names and the rest of its signature.
    latest: Option<(Option<u64>, Arc<Entry>)>,
    latest_signature: Vec<u8>,
    described: (u64, Described),
    cells: Vec<Cell<'static>>,
}

impl Rows {
    pub fn new(budget: usize) -> Rows {
        let (shapes, signature, latest, latest_signature, described, cells) = Default::default();
        Rows { shapes, bytes: 0, budget, signature, latest, latest_signature, described, cells }
    }

    /// Gives the sink one row. `key` names its key columns, perhaps with JSON's escapes.
    #[inline]
    pub fn send<'k>(
        &mut self,
        table: Table<'k>,
        key: impl Iterator<Item = &'k [u8]> + Clone,
        images: Images<'k>,
        sink: &mut dyn Sink,
    ) -> Result<(), Failure> {
        let Images { op, time, position, message, row, old } = images;
        let names = row.iter().map(|member| message.bytes(member.name));
        let edition = message.names_of(row);
        self.signature.clear();
        self.signature
            .extend_from_slice(&table.types.map_or(0, |types| types.json.0).to_le_bytes());
        self.signature.extend_from_slice(&(row.len() as u32).to_le_bytes());
        let is_local = (table.dialect, op) == (Dialect::Maxwell, Op::Snapshot);
        self.signature.push(table.dialect as u8 | u8::from(is_local) << 7);
        let sign = |signature: &mut Vec<u8>, name: &[u8]| {
            signature.extend_from_slice(&(name.len() as u32).to_le_bytes());
            signature.extend_from_slice(name);
        };
        for name in [table.connector, table.database, table.name] {
            sign(&mut self.signature, name);
        }
        key.clone().for_each(|name| sign(&mut self.signature, name));
        let entry = match &self.latest {
            Some((known @ Some(_), entry))
                if edition == *known && self.signature == self.latest_signature =>
            {
                entry
            }
            _ => {
                self.latest_signature.clone_from(&self.signature);
                names.clone().for_each(|name| sign(&mut self.signature, name));
                self.latest = None;
                let entry = match self.shapes.get(&*self.signature) {
                    Some(entry) => Arc::clone(entry),
                    None => {
                        let (names, key) = (Vec::from_iter(names), Vec::from_iter(key.clone()));
                        let entry = Arc::new(self.entry(table, &names, &key, is_local)?);
                        self.make_room(self.signature.len(), row.len());
                        self.shapes.insert(self.signature[..].into(), Arc::clone(&entry));
                        entry
                    }
                };
                &self.latest.insert((edition, entry)).1
            }
        };

        let mut cells = recycle(mem::take(&mut self.cells));
        cells.extend(row.iter().map(|member| cell(table.dialect, message, member.value)));
        let mut only_old = Vec::new();
        if let Some(old) = old {
            match table.dialect {
                Dialect::Debezium => cells.resize(2 * row.len(), Cell::ABSENT),
                _ => cells.extend_from_within(..),
            }
            let has_same_names = edition.is_some() && edition == message.names_of(old);
            for (nth, member) in old.iter().enumerate() {
                let name = message.bytes(member.name);
                let in_step = row
                    .get(nth)
                    .is_some_and(|new| has_same_names || message.bytes(new.name) == name);
                match in_step.then_some(nth).or_else(|| entry.places.get(name).copied()) {
                    Some(at) => cells[row.len() + at] = cell(table.dialect, message, member.value),
                    None if table.dialect == Dialect::Debezium => {}
                    None => only_old.push(*member),
                }
            }
        }
        if !only_old.is_empty() {
            return self.send_widened(table, key.collect(), images, only_old, sink);
        }
        let (row, before) = cells.split_at(row.len());
        let before = old.map(|_| before);
        let (transaction, texts) = transaction(table.dialect, op, message);
        let change = RowChange { op, time, position, transaction, texts, row, before };
        let outcome = sink.row(&entry.shape, change);
        self.cells = recycle(cells);
        outcome
    }

    /// Sends a row together with the columns that only its `old` has.
    #[cold]
    fn send_widened(
        &mut self,
        table: Table,
        key: Vec<&[u8]>,
        images: Images,
        mut only_old: Vec<Member>,
        sink: &mut dyn Sink,
    ) -> Result<(), Failure> {
        for member in &mut only_old {
            if table.dialect == Dialect::Maxwell {
                // It changed, and `output_nulls=false` left out what it changed to.
                member.value.form = Form::Null;
            } else if !key.contains(&images.message.bytes(member.name)) {
                member.value.form = Form::Missing;
            }
        }
        let row = [images.row, &only_old].concat();
        self.send(table, key.iter().copied(), Images { row: &row, ..images }, sink)
    }

    #[cold]
    fn entry(
        &mut self,
        table: Table,
        names: &[&[u8]],
        key: &[&[u8]],
        is_local: bool,
    ) -> Result<Entry, Failure> {
        let source = source(table.database, table.name)?;
        if let Some(Types { json: (number, json), describe }) = table.types
            && self.described.0 != number
        {
            let described = describe(json).ok_or_else(|| {
                Failure::Park(format!("{source}: the message's column types cannot be read"))
            })?;
            self.described = (number, described);
        }
        let text = |name: &[u8]| {
            let text = json::unescape(name).or_else(|| String::from_utf8(name.into()).ok());
            text.filter(|text| text.len() <= MAX_NAME_BYTES).ok_or_else(|| {
                Failure::Park(format!("{source}: a column's name is too long or is not UTF-8"))
            })
        };
        let mut seen = foldhash::HashSet::default();
        let mut columns = Vec::with_capacity(names.len());
        for name in names {
            let name = text(name)?;
            if !seen.insert(name.clone()) {
                return Err(Failure::Park(format!("{source}: the row has column {name:?} twice")));
            }
            let described = table.types.and_then(|_| self.described.1.get(&name).cloned());
            let wire = if is_local { Wire::Local } else { Wire::Usual }.into();
            columns.push(described.unwrap_or(Column { name, sql_type: None, wire }));
        }
        if columns.is_empty() {
            return Err(Failure::Park(format!("{source}: the row has no columns")));
        }
        let key = key.iter().map(|name| text(name)).collect::<Result<_, _>>()?;
        let connector = text(table.connector).ok().filter(|name| !name.is_empty());
        let layout = Layout {
            source,
            dialect: table.dialect as i32,
            columns,
            connector,
            ..Layout::default()
        };
        let places = names.iter().enumerate().map(|(at, &name)| (name.into(), at)).collect();
        Ok(Entry { shape: Arc::new(Shape { layout, key }), places })
    }

    fn make_room(&mut self, signature: usize, columns: usize) {
        let size = |signature: usize, columns: usize| 256 + 3 * signature + 128 * columns;
        if self.bytes > self.budget {
            // At random, so that a cycle of tables just over the budget still mostly hits.
            self.shapes.retain(|_, _| fastrand::u8(..4) > 0);
            self.bytes =
                self.shapes.iter().map(|(s, entry)| size(s.len(), entry.places.len())).sum();
        }
        self.bytes += size(signature, columns);
    }
}

/// With the texts that it names. Canal's `gtid` is a set, and its messages have none of the rest.
#[inline(always)]
fn transaction(dialect: Dialect, op: Op, message: Message<'_>) -> (Transaction, [&str; 2]) {
    if dialect == Dialect::Canal {
        return Default::default();
    }
    let (gtid, source) =
        message.has(Field::Gtid).then(|| Gtid::parse(message.text(Field::Gtid))).flatten().unzip();
    let sql = message.text(Field::Query);
    // Without GTIDs, Debezium's id is `file=binlog.000002,pos=157`.
    let began = || {
        let id = message.has(Field::TransactionId).then(|| message.text(Field::TransactionId))?;
        id.rsplit_once("pos=")?.1.parse().ok().map(Transaction::beginning)
    };
    let transaction = Transaction {
        gtid,
        statement: (!sql.is_empty()).then(|| text_hash(sql)),
        id: gtid.map_or_else(
            || message.number(Field::Xid).map(Transaction::xid).or_else(began),
            |_| None,
        ),
        thread: message.number(Field::Thread),
        row: message.has(Field::TotalOrder).then(|| message.number(Field::Row)).flatten(),
        is_whole_snapshot: op == Op::Snapshot
            && !matches!(message.raw(Field::Snapshot), b"" | b"false" | b"incremental"),
        marks: if message.moves_key() { Marks::MOVES_KEY } else { Marks::default() },
        ..Transaction::default()
    };
    (transaction, [source.unwrap_or_default(), sql])
}

/// A table's name as `database.table`.
pub fn source(database: &[u8], table: &[u8]) -> Result<String, Failure> {
    let name =
        |name| str::from_utf8(name).ok().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    match (name(database), name(table)) {
        (Some(database), Some(table)) => Ok(format!("{database}.{table}")),
        _ => Err(Failure::Park("the message does not name its database and its table".into())),
    }
}

#[inline(always)]
fn cell<'a>(dialect: Dialect, message: Message<'a>, item: Item) -> Cell<'a> {
    let cell = message.cell(item);
    match (dialect, item.form) {
        (Dialect::Debezium, Form::Text) if is_unavailable(cell.bytes) => Cell::ABSENT,
        // From Maxwell these can only be a JSON column's whole document.
        (Dialect::Maxwell, Form::True | Form::False) => {
            Cell::new(Token::Nested, message.bytes(item))
        }
        _ => cell,
    }
}

#[inline(always)]
fn is_unavailable(text: &[u8]) -> bool {
    text.len() >= UNAVAILABLE[0].len() && UNAVAILABLE.contains(&text)
}

/// Empties a list and keeps its allocation for cells of another lifetime.
fn recycle<'b>(mut cells: Vec<Cell<'_>>) -> Vec<Cell<'b>> {
    cells.clear();
    cells.into_iter().map(|_| Cell::ABSENT).collect()
}
