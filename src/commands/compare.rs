//! `zipper compare`.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Call;
use super::out::Field;
use super::query::note_hold;
use crate::catalog::settings::Overrides;
use crate::ingest::dating::Dating;
use crate::ingest::extract::{Item, Part};
use crate::model::cell::Token;
use crate::model::key;
use crate::model::reading::Reading;
use crate::model::row::Row;
use crate::model::time::{Moment, Zone};
use crate::model::value::{Kind, Value};
use crate::progress::counted;
use crate::proto::{Dialect, Rewind, Step, step};
use crate::read::{Added, Cut, KeptVersion, Reader};
use crate::source::rows::FileOptions;
use crate::zip::table_view::TableView;
use crate::zip::versions::{Tick, tick};

const SAMPLES: usize = 5;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["as_of", "history"]))]
pub struct Compare {
    /// The table, as database.table
    pub table: String,
    /// A file, a directory of part files, or `-` for standard input
    pub file: PathBuf,
    /// The file shows the table at the end of this date, or at this instant
    #[arg(long, value_name = "T")]
    pub as_of: Option<Moment>,
    #[command(flatten)]
    pub dating: Dating,
    #[command(flatten)]
    #[serde(skip)]
    pub options: FileOptions,
}

/// One way in which the two differ.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    OnlyInFile,
    OnlyInTable,
    Column(String),
}

#[derive(Default)]
struct Findings {
    rows: u64,
    keys: Vec<String>,
    /// The first pair of values that differ: the file's and the table's.
    values: Option<[Option<String>; 2]>,
}

struct Comparison<'a> {
    table_view: &'a TableView,
    /// `None` to compare whole histories.
    as_of: Option<Tick>,
    reader: Reader<'a>,
    /// For each part's cells, their names, columns and readings.
    parts: Vec<Vec<(String, Option<usize>, Reading)>>,
    /// The current key, and its versions that no row of the file has been matched with yet.
    key: Vec<u8>,
    versions: VecDeque<KeptVersion>,
    equal: u64,
    found: BTreeMap<Difference, Findings>,
}

impl Compare {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let catalog = node.catalog();
        note_hold(call, catalog.table(&self.table)?)?;
        let extract =
            call.gather(&catalog, (&self.table, self.as_of), &Overrides::default(), &self.dating)?;
        node.read(|view| {
            let mut table = view.catalog.table(&self.table)?.table.clone();
            let as_of = self
                .as_of
                .map(|moment| anyhow::Ok(moment.end(&Zone::named(&table.spec.time_zone)?)))
                .transpose()?;
            // An older zipper table is compared with ours as it stood then.
            if let Some(to) = as_of.filter(|_| self.dating.history) {
                let kind = Some(step::Kind::Rewind(Rewind { to, into_thinned: false }));
                table.steps.push(Step { serial: u64::MAX, kind, ..Step::default() });
            }
            let table_view = TableView::reading(&table, &view.catalog.givers);
            let cut = self.as_of.filter(|_| !self.dating.history);
            let cut = cut.map(|at| Cut::at(&table_view, table_view.grain, at)).transpose()?;
            let grain = cut.map_or(table_view.grain, |cut| cut.grain);
            let zone = Zone::named(&table.options().source_time_zone)?;
            let mut comparison = Comparison {
                table_view: &table_view,
                as_of: cut.map(|cut| cut.tick),
                reader: Reader::new(view, &table_view, grain),
                parts: extract
                    .parts
                    .iter()
                    .map(|part| readings(&table_view, part, &zone))
                    .collect(),
                key: Vec::new(),
                versions: VecDeque::new(),
                equal: 0,
                found: BTreeMap::new(),
            };
            extract.visit(|item| comparison.row(&item))?;
            comparison.move_to(None)?;
            comparison.report(call, self)
        })
    }
}

fn readings(
    table_view: &TableView,
    part: &Part,
    zone: &Zone,
) -> Vec<(String, Option<usize>, Reading)> {
    let readings = part.layout.columns.iter().map(|column| {
        let id = table_view.columns.find(&column.name);
        let sql_type = id.and_then(|id| table_view.columns.all[id].sql_type.as_ref());
        let name = id.map_or(&column.name, |id| &table_view.columns.all[id].name);
        (name.clone(), id, Reading::new(Dialect::Mysql, column, sql_type, zone))
    });
    readings.collect()
}

impl Comparison<'_> {
    fn note(&mut self, difference: Difference, values: Option<[Value; 2]>) {
        let findings = self.found.entry(difference).or_default();
        findings.rows += 1;
        let shown = key::show(&self.key);
        if findings.keys.len() < SAMPLES && !findings.keys.contains(&shown) {
            findings.keys.push(shown);
        }
        let text = |value: Value| (value.kind != Kind::Null).then(|| value.text.to_owned());
        findings.values = findings.values.take().or(values.map(|values| values.map(text)));
    }

    /// Moves to `key`, or to the end. The file lacks the versions that are passed on the way.
    fn move_to(&mut self, key: Option<&[u8]>) -> Result<()> {
        while key != Some(&self.key) {
            for _ in std::mem::take(&mut self.versions) {
                self.note(Difference::OnlyInTable, None);
            }
            match self.reader.key()?.filter(|&next| key.is_none_or(|key| next <= key)) {
                Some(next) => {
                    self.key = next.to_vec();
                    self.versions = self
                        .reader
                        .collect(|life| self.as_of.is_none_or(|tick| life.holds_at(tick)))?
                        .into();
                }
                None => {
                    self.key = key.unwrap_or_default().to_vec();
                    break;
                }
            }
        }
        Ok(())
    }

    fn row(&mut self, item: &Item) -> Result<()> {
        self.move_to(Some(item.key))?;
        let table_view = self.table_view;
        let tick = |time| tick(table_view.grain, &table_view.zone, time);
        let (start, end) = (tick(item.span.start), item.span.end.map(tick));
        let history = self.as_of.is_none();
        if history && table_view.grain == crate::proto::Grain::Day && end == Some(start) {
            return Ok(());
        }
        while self.versions.pop_front_if(|(life, _)| history && life.start < start).is_some() {
            self.note(Difference::OnlyInTable, None);
        }
        let Some((life, row)) =
            self.versions.pop_front_if(|(life, _)| !history || life.start == start)
        else {
            self.note(Difference::OnlyInFile, None);
            return Ok(());
        };
        let mut equal = self.values(item, &row);
        if history && life.end != end {
            let [mut theirs, mut ours] = [(); 2].map(|()| Added::new(table_view, table_view.grain));
            let name = ours.names[1].clone();
            let ends = theirs
                .values(crate::zip::versions::Life { end, ..life })
                .zip(ours.values(life))
                .nth(1);
            self.note(Difference::Column(name), ends.map(Into::into));
            equal = false;
        }
        self.equal += u64::from(equal);
        Ok(())
    }

    fn values(&mut self, item: &Item, row: &Row) -> bool {
        let (part, mut equal) = (std::mem::take(&mut self.parts[item.part]), true);
        let mut text = String::new();
        for (cell, (name, id, reading)) in item.cells.iter().zip(&part) {
            text.clear();
            let theirs = Value { kind: reading.read_or_raw(cell, &mut text), text: &text };
            let ours = id.map_or(Value::NULL, |id| row.get(id));
            let is_ignored = id.is_some_and(|id| self.table_view.ignored(u64::MAX)[id]);
            if !ours.prints_as(theirs) && !is_ignored && cell.token != Token::Absent {
                self.note(Difference::Column(name.clone()), Some([theirs, ours]));
                equal = false;
            }
        }
        self.parts[item.part] = part;
        equal
    }

    fn report(self, call: &mut Call, compare: &Compare) -> Result<()> {
        let columns = &self.table_view.columns;
        let is_compared = |id: usize| {
            !self.table_view.ignored(u64::MAX)[id]
                && self.parts.iter().flatten().any(|(_, found, _)| *found == Some(id))
        };
        let left_out: Vec<&str> = columns
            .shown
            .iter()
            .filter(|&&id| !is_compared(id))
            .map(|&id| columns.all[id].name.as_str())
            .collect();
        if !left_out.is_empty() {
            call.out.note(format!(
                "note: not compared, as they are ignored or not in the file: {}",
                left_out.join(", ")
            ))?;
        }
        let mut print = |result: &str, column: Option<&str>, findings: &Findings| {
            let [theirs, ours] = findings.values.clone().unwrap_or_default();
            call.out.fields(&[
                ("result", result.into()),
                ("column", column.into()),
                ("rows", findings.rows.into()),
                ("sample_keys", Field::list(&findings.keys)),
                ("in_file", theirs.into()),
                ("in_table", ours.into()),
            ])
        };
        print("equal", None, &Findings { rows: self.equal, ..Findings::default() })?;
        for (difference, findings) in &self.found {
            match difference {
                Difference::OnlyInFile => print("only in the file", None, findings)?,
                Difference::OnlyInTable => print("only in the table", None, findings)?,
                Difference::Column(name) => print("different", Some(name), findings)?,
            }
        }
        let (file, table) = (compare.file.display(), &compare.table);
        if !self.found.is_empty() {
            bail!("{file} and {table} differ");
        }
        call.out.say(format!("{file} and {table} are equal: {}.", counted(self.equal, "row")))
    }
}
