//! A file of rows or of versions, checked and sorted by key, for `load` and `compare`.

use std::io::BufRead;

use anyhow::{Context, Result, anyhow, bail};

use super::dating::{Dates, Dating, Span};
use super::habits::Habits;
use super::plain_keys::leave_out_erased;
use super::{RowEncoder, row_stream};
use crate::catalog::Catalog;
use crate::catalog::settings::{self, Overrides, same_name};
use crate::decode::{RowChange, Shape};
use crate::engine::Node;
use crate::model::cell::{Cell, Cells};
use crate::model::change::Op;
use crate::model::key;
use crate::model::packed::{Malformed, Unpacker, put_int, put_uint};
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::{Micros, Moment, Zone};
use crate::progress::{Ticker, counted};
use crate::proto::{Column, Dialect, Key, Layout, Settings, Wire};
use crate::sorter::Sorter;
use crate::source::rows::RowSink;

const EXAMPLES: usize = 5;

/// One file, or one run of columns within it.
#[derive(Clone)]
pub struct Part {
    pub file: String,
    pub layout: Layout,
}

pub struct Extract {
    /// `None` if the input had no columns at all.
    pub settings: Option<Settings>,
    pub parts: Vec<Part>,
    pub rows: u64,
    pub newest_start: Option<Micros>,
    sorted: Sorter,
    history: bool,
}

pub struct Item<'a> {
    pub key: &'a [u8],
    pub part: usize,
    pub line: u64,
    pub span: Span,
    pub cells: Cells<'a>,
}

struct Gatherer<'a> {
    node: &'a Node,
    report: &'a mut dyn FnMut(String) -> Result<()>,
    catalog: &'a Catalog,
    table: &'a str,
    overrides: &'a Overrides,
    dating: &'a Dating,
    extract: Extract,
    current: Option<(RowEncoder, Option<Dates>)>,
    /// What the rows are stored under, if not the table's first key.
    key: Option<Key>,
    habits: Habits,
    /// The part's rows that wait for its habits to show, by line.
    waiting: Sorter,
    zone: Zone,
    ticker: Ticker,
}

impl Extract {
    /// Reads a row stream, and reports its progress. `at` is when the rows were read.
    pub fn gather(
        node: &Node,
        input: &mut dyn BufRead,
        report: &mut dyn FnMut(String) -> Result<()>,
        catalog: &Catalog,
        (table, at): (&str, Option<Moment>),
        overrides: &Overrides,
        dating: &Dating,
    ) -> Result<Extract> {
        let sorted = Sorter::new(&node.dir.tmp(), node.config.memory / 4);
        let settings = catalog.table(table).ok().map(|state| state.settings());
        let extract = Extract {
            settings,
            parts: Vec::new(),
            rows: 0,
            newest_start: None,
            sorted,
            history: dating.history,
        };
        let (zone, ticker) = (Zone::UTC, Ticker::default());
        let mut gatherer = Gatherer {
            node,
            report,
            catalog,
            table,
            overrides,
            dating,
            extract,
            current: None,
            key: catalog.table(table).ok().and_then(|state| {
                let view = state.writing();
                let time =
                    at.filter(|_| !dating.history).map_or(Micros::MIN, |at| at.end(&view.zone));
                state.table.key_at(&view.columns, time)
            }),
            habits: Habits::default(),
            waiting: Sorter::new(&node.dir.tmp(), node.config.memory / 8),
            zone,
            ticker,
        };
        row_stream::receive(input, &mut gatherer)?;
        gatherer.end_part()?;
        Ok(gatherer.extract)
    }

    /// Visits the rows by key and then by start. Fails at the end, with examples, if a key is
    /// repeated or its versions overlap; such rows are not visited.
    pub fn visit(self, mut visit: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let (mut last_key, mut last) = (Vec::new(), (0, 0, Span::default()));
        let (mut examples, mut clashes, mut by_one_day) = (Vec::new(), 0, true);
        let parts = &self.parts;
        self.sorted.visit(|order, value| {
            let key = &order[..order.len() - ORDER_BYTES];
            let mut packed = Unpacker(value);
            let (part, line, start) = (packed.uint()? as usize, packed.uint()?, packed.int()?);
            let span =
                Span { start, end: Some(packed.int()?).filter(|&end| end != Micros::MAX), seq: 0 };
            if key == last_key && last.2.end.is_none_or(|end| end > span.start) {
                clashes += 1;
                by_one_day &= last.2.end.is_some_and(|end| end - span.start <= 25 * 3_600_000_000);
                let place = |part: usize, line: u64| format!("{} line {line}", parts[part].file);
                let example = || {
                    format!(
                        "  key {}: {} and {}",
                        key::show(key),
                        place(last.0, last.1),
                        place(part, line)
                    )
                };
                examples.extend((examples.len() < EXAMPLES).then(example));
                return Ok(());
            }
            key.clone_into(&mut last_key);
            last = (part, line, span);
            visit(Item { key, part, line, span, cells: Cells(packed.0) })
        })?;
        let (problem, hint) = match (self.history, by_one_day) {
            _ if clashes == 0 => return Ok(()),
            (false, _) => (
                "repeat a key",
                "an extract has one row for each key: check --key, or use --history for a zipper table",
            ),
            (true, true) => (
                "overlap an earlier version of their key",
                "each overlaps by one day, so try --exclusive-end",
            ),
            (true, false) => (
                "overlap an earlier version of their key",
                "check --key, or mend the chains in the file",
            ),
        };
        bail!(
            "{} {problem}, such as:\n{}\nhint: {hint}",
            counted(clashes, "row"),
            examples.join("\n")
        )
    }
}

/// A version's start, end and number follow its key in the order of sorting.
const ORDER_BYTES: usize = 24;

impl RowSink for Gatherer<'_> {
    fn columns(&mut self, file: &str, columns: &[Column]) -> Result<()> {
        self.end_part()?;
        let dates = self
            .dating
            .history
            .then(|| self.find_dates(columns))
            .transpose()
            .with_context(|| file.to_owned())?;
        let is_data = |index: &usize| dates.as_ref().is_none_or(|dates| !dates.has(*index));
        let columns = self.learn_habits(columns, dates.as_ref());
        let columns =
            (0..columns.len()).filter(is_data).map(|index| columns[index].clone()).collect();
        let layout = Layout {
            source: self.table.into(),
            dialect: Dialect::Mysql.into(),
            columns,
            key: self.key.clone(),
            ..Layout::default()
        };
        let config = &self.node.config;
        let settings = match self.extract.settings.take() {
            Some(settings) => settings::check_overrides(
                (&settings.spec, self.key.as_slice()),
                self.overrides,
                &layout,
            )
            .map(|()| settings)?,
            None => {
                let hints = self.catalog.hints(self.table);
                let implied = dates
                    .as_ref()
                    .map(|dates| dates.grain)
                    .filter(|_| config.history.grain.is_none());
                let overrides = Overrides {
                    grain: self.overrides.grain.or(implied),
                    key: self.overrides.key.clone(),
                };
                settings::created(config, self.table, &layout, &overrides, &hints)
                    .map_err(anyhow::Error::msg)?
            }
        };
        self.zone = Zone::named(&settings.spec.time_zone)?;
        let known = self.catalog.table(self.table).ok().map(|state| &state.writing().columns);
        let shape = Shape { layout, key: Vec::new() };
        let encoder = RowEncoder::new(settings.clone(), &shape, known);
        let mut encoder = encoder.map_err(|cause| anyhow!("{file}: {cause}"))?;
        leave_out_erased(&mut encoder, self.node, &shape)?;
        self.extract.settings = Some(settings);
        self.extract.parts.push(Part { file: file.into(), layout: encoder.layout.clone() });
        self.current = Some((encoder, dates));
        Ok(())
    }

    fn row(&mut self, line: u64, cells: &[Cell]) -> Result<()> {
        self.respell(line, cells, true)
    }
}

impl Gatherer<'_> {
    /// Notes which columns can be spelt in two ways. Their bytes are then stored in base64.
    fn learn_habits(&mut self, columns: &[Column], dates: Option<&Dates>) -> Vec<Column> {
        let (state, hints) = (self.catalog.table(self.table).ok(), self.catalog.hints(self.table));
        let configured = self.node.config.tables.get(self.table).and_then(|it| it.types.as_ref());
        let family = |name: &str| {
            let mut configured = configured.into_iter().flatten();
            let written = configured.find(|(own, _)| same_name(own, name)).map(|(_, it)| it);
            let known = state.map(|state| &state.writing().columns);
            let known = known.and_then(|known| known.all[known.find(name)?].sql_type.as_ref());
            let written = written.or(hints.type_of(name)).and_then(|it| it.parse::<SqlType>().ok());
            known.or(written.as_ref()).map(|of| of.family)
        };
        let mut columns = columns.to_vec();
        (self.habits.dated, self.habits.binary) = Default::default();
        for (place, column) in columns.iter_mut().enumerate().filter(|it| it.1.sql_type.is_none()) {
            let is_span = dates.is_some_and(|dates| [dates.start, dates.end].contains(&place));
            match if is_span { Some(Family::Date) } else { family(&column.name) } {
                Some(Family::Date | Family::DateTime | Family::Timestamp) => {
                    self.habits.dated.push(place)
                }
                Some(Family::Binary) => {
                    self.habits.binary.push((place, None));
                    column.set_wire(Wire::String);
                }
                _ => {}
            }
        }
        columns
    }

    fn respell(&mut self, line: u64, cells: &[Cell], may_wait: bool) -> Result<()> {
        let file = self.extract.parts.last().map_or("", |part| &part.file);
        let respelt = self.habits.respell(cells, may_wait);
        match respelt.with_context(|| format!("{file} line {line}"))? {
            Some(respelt) if respelt.is_empty() => self.take(line, cells),
            Some(respelt) => {
                let mut cells = cells.to_vec();
                respelt.iter().for_each(|(place, text)| cells[*place] = Cell::text(text));
                self.take(line, &cells)
            }
            None => {
                let mut packed = Vec::new();
                cells.iter().for_each(|cell| cell.pack(&mut packed));
                self.waiting.push(&line.to_be_bytes(), &packed)
            }
        }
    }

    fn end_part(&mut self) -> Result<()> {
        self.waiting.take().visit(|line, packed| {
            let line = u64::from_be_bytes(line.try_into()?);
            self.respell(line, &Vec::from_iter(Cells(packed).iter()), false)
        })
    }

    fn take(&mut self, line: u64, cells: &[Cell]) -> Result<()> {
        let (encoder, dates) = self.current.as_mut().ok_or(Malformed)?;
        let (part, extract) = (self.extract.parts.len() - 1, &mut self.extract);
        let mut take = || {
            let span = dates
                .as_ref()
                .map(|dates| dates.span(cells, self.dating, &self.zone))
                .transpose()?;
            extract.newest_start = extract.newest_start.max(span.map(|span| span.start));
            let Span { start, end, seq } = span.unwrap_or_default();
            let end = end.unwrap_or(Micros::MAX);
            let is_data = |index: &usize| dates.as_ref().is_none_or(|dates| !dates.has(*index));
            let row: Vec<Cell> =
                (0..cells.len()).filter(is_data).map(|index| cells[index]).collect();
            let (mut order, mut value) = (Vec::new(), Vec::new());
            let change = RowChange::bare(Op::Load, 0, &row);
            let fed = encoder.feed(change, |key, change| {
                let rising = |time: Micros| (time as u64 ^ 1 << 63).to_be_bytes();
                order = [key, &rising(start), &rising(end), &seq.to_be_bytes()].concat();
                [part as u64, line].into_iter().for_each(|number| put_uint(&mut value, number));
                [start, end].into_iter().for_each(|time| put_int(&mut value, time));
                value.extend_from_slice(change.row.0);
            });
            fed.map_err(anyhow::Error::msg)?;
            anyhow::Ok((order, value))
        };
        let (order, value) =
            take().with_context(|| format!("{} line {line}", extract.parts[part].file))?;
        // Its key has been erased.
        if order.is_empty() {
            return Ok(());
        }
        extract.sorted.push(&order, &value)?;
        extract.rows += 1;
        if extract.rows.is_multiple_of(4096) && self.ticker.is_due() {
            (self.report)(format!("{} read so far", counted(extract.rows, "row")))?;
        }
        Ok(())
    }

    fn find_dates(&self, columns: &[Column]) -> Result<Dates> {
        let config = &self.node.config;
        let stored = self.extract.settings.as_ref().map(|settings| settings.spec.grain());
        let asked =
            self.overrides.grain.or(stored).or(settings::configured_grain(config, self.table));
        let names = Vec::from_iter(columns.iter().map(|column| column.name.as_str()));
        Dates::find(&names, self.dating, asked, config.export.seq_column.as_deref())
    }
}
