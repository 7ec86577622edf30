//! The statements that mend the rows of one source table.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};

use super::sql;
use crate::catalog::columns::Columns;
use crate::catalog::constraints::foreign_keys;
use crate::catalog::lineage::{SOURCE_COLUMN, same_name};
use crate::catalog::{Catalog, TableState};
use crate::model::backquoted;
use crate::model::row::Row;
use crate::model::sql_type::Family;
use crate::model::value::{Kind, Value};
use crate::proto::ForeignKey;

pub struct Target<'a> {
    pub source: String,
    table: String,
    columns: &'a Columns,
    /// The columns that the source has, and that can be given a value.
    writable: Vec<usize>,
    key: Vec<usize>,
    /// Those of the source's columns of which nothing is stored.
    excluded: Vec<String>,
    parents: Vec<Reference>,
    children: Vec<Reference>,
    /// The columns of unknown type that have been written, with how their values were taken.
    guesses: BTreeSet<(usize, &'static str)>,
    deletes: bool,
}

/// Two lines of the script.
pub struct Mending {
    pub statement: String,
    pub report: String,
}

/// One end of a foreign key: the other table, and its columns beside ours.
struct Reference {
    source: String,
    columns: Vec<(String, usize)>,
}

const NUMBERS: &str =
    "'tinyint', 'smallint', 'mediumint', 'int', 'bigint', 'decimal', 'double', 'year'";
const TEXTS: &str =
    "'char', 'varchar', 'tinytext', 'text', 'mediumtext', 'longtext', 'enum', 'set'";

impl<'a> Target<'a> {
    pub fn new(
        catalog: &Catalog,
        state: &'a TableState,
        source: &str,
        left_out: &[String],
    ) -> Result<Self> {
        let columns = &state.writing().columns;
        let is_left_out = |name: &str| left_out.iter().any(|it| same_name(it.trim(), name));
        let is_present = |id: &usize| {
            columns.all[*id].name_in(columns.last_era()).is_some()
                && columns.all[*id].name != SOURCE_COLUMN
        };
        let is_writable =
            |id: &usize| !columns.all[*id].is_generated && !is_left_out(&columns.all[*id].name);
        let mut writable = columns.shown.clone();
        writable.extend((0..columns.all.len()).filter(|id| !columns.shown.contains(id)));
        writable.retain(|id| is_present(id) && is_writable(id));
        let key = state.table.key_columns(columns, catalog.present_key(state).as_ref());
        let key: Option<Vec<usize>> = key.into_iter().collect();
        let mut key =
            key.with_context(|| format!("the key of {source} is not among its columns"))?;
        key.retain(is_present);
        let is_there = |name: &&String| {
            let named = columns.named(name);
            !is_left_out(name)
                && (named.is_empty()
                    || named.iter().any(|id| writable.contains(id) && !key.contains(id)))
        };
        let excluded = state.secrecy().excluded.iter().filter(is_there).cloned().collect();

        let (mut parents, mut children) = (Vec::new(), Vec::new());
        for other in catalog.tables.values() {
            let keys = foreign_keys(&other.table, &catalog.givers, None).into_iter();
            for it in keys.filter(|it| it.until.is_none()) {
                let ForeignKey { columns: its, parent, parent_columns, .. } = &it.key;
                let parent = present_name(catalog, parent);
                if same_name(it.child, source) {
                    parents.extend(Reference::new(
                        catalog,
                        (&parent, parent_columns),
                        (columns, its),
                    ));
                }
                if same_name(&parent, source) {
                    children.extend(Reference::new(
                        catalog,
                        (it.child, its),
                        (columns, parent_columns),
                    ));
                }
            }
        }
        let (table, source, guesses) = (sql::table(source), source.into(), BTreeSet::new());
        Ok(Target {
            source,
            table,
            columns,
            writable,
            key,
            excluded,
            parents,
            children,
            guesses,
            deletes: false,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.writable.iter().map(|&id| self.columns.all[id].name.as_str()).chain([&*self.source])
    }

    fn name(&self, id: usize) -> String {
        backquoted(&self.columns.all[id].name)
    }

    fn family(&self, id: usize) -> Option<Family> {
        self.columns.all[id].sql_type.as_ref().map(|it| it.family)
    }

    /// A row that is older than a column has the default that it was given.
    fn value<'r>(&self, row: &'r Row, id: usize) -> Value<'r>
    where
        'a: 'r,
    {
        let column = &self.columns.all[id];
        match row.is_absent(id) && self.columns.shown.contains(&id) {
            true => column.default.as_ref().map_or(Value::ABSENT, |(_, value)| value.get()),
            false => row.get(id),
        }
    }

    fn literal(&mut self, row: &Row, id: usize) -> Result<String> {
        let (value, family) = (self.value(row, id), self.family(id));
        let guess = match value.kind {
            Kind::Integer | Kind::Float => Some(NUMBERS),
            Kind::Text => Some(TEXTS),
            Kind::Json => Some("'json'"),
            _ => None,
        };
        self.guesses.extend(guess.filter(|_| family.is_none()).map(|types| (id, types)));
        let literal = sql::literal(value, family).filter(|_| self.columns.shown.contains(&id));
        literal.ok_or_else(|| self.lacks(&self.columns.all[id].name, row))
    }

    fn lacks(&self, column: &str, row: &Row) -> anyhow::Error {
        anyhow!(
            "the row {} of {} needs a value for {column}, which zipper does not hold\nhint: no SQL \
             was printed; `--leave-out {column}` leaves that column to MySQL, and --where leaves rows out",
            self.label(row),
            self.source
        )
    }

    fn label(&self, row: &Row) -> String {
        Vec::from_iter(self.key.iter().map(|&id| row.get(id).text)).join(", ")
    }

    fn holds(&mut self, row: &Row, ids: &[usize]) -> Result<Vec<String>> {
        let test = |&id: &usize| {
            Ok(sql::holds(&self.name(id), self.value(row, id), &self.literal(row, id)?))
        };
        ids.iter().map(test).collect()
    }

    /// Tests that an index can serve.
    fn is(&mut self, row: &Row) -> Result<Vec<String>> {
        let mut tests = Vec::new();
        for id in self.key.clone() {
            tests.push(format!("{} = {}", self.name(id), self.literal(row, id)?));
            if row.get(id).kind == Kind::Text {
                tests.extend(self.holds(row, &[id])?);
            }
        }
        Ok(tests)
    }

    /// For each reference that is `wanted`, whether the other table has a row at its far end.
    fn related(
        &self,
        references: &[Reference],
        row: &Row,
        wanted: impl Fn(&Reference) -> bool,
    ) -> Vec<String> {
        let test = |reference: &Reference| {
            let tests = reference.columns.iter().map(|(its, id)| {
                let value = Some(self.value(row, *id)).filter(|value| !value.is_null())?;
                Some(format!("{} = {}", backquoted(its), sql::literal(value, self.family(*id))?))
            });
            let is_itself = reference.source == self.source
                && reference.columns.iter().all(|(its, id)| {
                    self.columns.find(its).is_some_and(|its| row.get(its).same(row.get(*id)))
                });
            let tests = tests.collect::<Option<Vec<_>>>().filter(|_| !is_itself)?;
            let exists =
                if reference.source == self.source { sql::exists_in_own } else { sql::exists };
            Some(exists(&sql::table(&reference.source), &tests))
        };
        references.iter().filter(|it| wanted(it)).filter_map(test).collect()
    }

    /// Prints the row's key if the script has not left the row as it should be.
    fn report(&self, row: &Row, is_wrong: String) -> String {
        let [table, key] = [&self.source, &self.label(row)].map(|it| sql::text(it));
        format!("SELECT {table} AS `table`, {key} AS left_alone FROM DUAL WHERE {is_wrong};\n")
    }

    fn report_unless_it_has(&mut self, row: &Row, ids: &[usize]) -> Result<String> {
        let others = Vec::from_iter(ids.iter().copied().filter(|id| !self.key.contains(id)));
        let tests = [self.is(row)?, self.holds(row, &others)?].concat();
        Ok(self.report(row, format!("NOT {}", sql::exists(&self.table, &tests))))
    }

    pub fn insert(&mut self, good: &Row) -> Result<Mending> {
        if let Some(column) = self.excluded.first() {
            return Err(self.lacks(column, good));
        }
        let is_newer = |id: usize| {
            self.value(good, id).kind == Kind::Absent
                && self.columns.all[id].spans().next().is_some_and(|it| it.1 > 0)
        };
        let ids = Vec::from_iter(self.writable.iter().copied().filter(|&id| !is_newer(id)));
        let values = ids.iter().map(|&id| self.literal(good, id)).collect::<Result<Vec<_>>>()?;
        let (names, own) = (Vec::from_iter(ids.iter().map(|&id| self.name(id))), self.is(good)?);
        let mut tests = vec![format!("NOT {}", sql::exists(&self.table, &own))];
        tests.extend(self.related(&self.parents, good, |_| true));
        let any = names.first().context("every column is left out")?;
        let statement = format!(
            "INSERT INTO {} ({}) SELECT {} FROM DUAL WHERE {} ON DUPLICATE KEY UPDATE {any} = {any};\n",
            self.table,
            names.join(", "),
            values.join(", "),
            tests.join(" AND ")
        );
        Ok(Mending { statement, report: self.report_unless_it_has(good, &ids)? })
    }

    /// It spares a row that has children, which a cascade would take along.
    pub fn delete(&mut self, bad: &Row) -> Result<Mending> {
        self.deletes = true;
        let is_told = |id: &usize| {
            !self.key.contains(id)
                && !matches!(bad.get(*id).kind, Kind::Absent | Kind::Hashed)
                && self.columns.shown.contains(id)
        };
        let told = Vec::from_iter(self.writable.iter().copied().filter(is_told));
        let own = self.is(bad)?;
        let mut tests = [own.clone(), self.holds(bad, &told)?].concat();
        tests.extend(
            self.related(&self.children, bad, |_| true).iter().map(|it| format!("NOT {it}")),
        );
        let statement = format!("DELETE FROM {} WHERE {};\n", self.table, tests.join(" AND "));
        Ok(Mending { statement, report: self.report(bad, sql::exists(&self.table, &own)) })
    }

    /// Sets each column that is `hit` and still holds its bad value. `None` if there is none.
    pub fn update(
        &mut self,
        bad: &Row,
        good: &Row,
        hit: impl Fn(usize) -> bool,
    ) -> Result<Option<Mending>> {
        let differs = |&id: &usize| {
            hit(id) && self.columns.shown.contains(&id) && !bad.get(id).same(good.get(id))
        };
        let ids = Vec::from_iter(self.writable.iter().copied().filter(differs));
        if ids.is_empty() {
            return Ok(None);
        }
        let (is_bad, mut tests) = (self.holds(bad, &ids)?, self.is(bad)?);
        let mut assignments = Vec::new();
        for (&id, is_bad) in ids.iter().zip(&is_bad) {
            let (name, value) = (self.name(id), self.literal(good, id)?);
            assignments.push(match ids.len() == 1 || self.key.contains(&id) {
                true => format!("{name} = {value}"),
                false => format!("{name} = IF({is_bad}, {value}, {name})"),
            });
        }
        // A column that is assigned does not follow its ON UPDATE.
        let is_clock =
            |id: &&usize| matches!(self.family(**id), Some(Family::Timestamp | Family::DateTime));
        let clocks = self.writable.iter().filter(is_clock).filter(|id| !ids.contains(id));
        assignments.extend(clocks.map(|&id| format!("{0} = {0}", self.name(id))));
        if self.key.iter().any(|id| ids.contains(id)) {
            let taken = self.is(good)?;
            tests.push(format!("NOT {}", sql::exists_in_own(&self.table, &taken)));
        } else {
            tests.push(format!("({})", is_bad.join(" OR ")));
        }
        tests.extend(
            self.related(&self.parents, good, |it| {
                it.columns.iter().any(|(_, id)| ids.contains(id))
            }),
        );
        let statement = format!(
            "UPDATE {} SET {} WHERE {};\n",
            self.table,
            assignments.join(", "),
            tests.join(" AND ")
        );
        Ok(Some(Mending { statement, report: self.report_unless_it_has(good, &ids)? }))
    }

    /// Statements that stop the script if MySQL's table is not what the others took it for.
    pub fn checks(&self) -> String {
        let (database, table) = self.source.split_once('.').unwrap_or_default();
        let [database, table] = [database, table].map(sql::text);
        let mut checks = String::new();
        for &(id, types) in &self.guesses {
            let column = &self.columns.all[id].name;
            let tests = [
                format!("table_schema = {database} AND table_name = {table}"),
                format!("column_name = {} AND data_type NOT IN ({types})", sql::text(column)),
            ];
            let message = format!(
                "the type of {column} in {} is not known: set it in `types` and repair again",
                self.source
            );
            checks += &sql::stop_if(&sql::exists("information_schema.columns", &tests), &message);
        }
        if self.deletes {
            let known = self.children.iter().map(|it| sql::text(&it.source)).chain(["''".into()]);
            let tests = [
                format!(
                    "unique_constraint_schema = {database} AND referenced_table_name = {table}"
                ),
                "delete_rule IN ('CASCADE', 'SET NULL')".into(),
                format!(
                    "CONCAT(constraint_schema, '.', table_name) NOT IN ({})",
                    Vec::from_iter(known).join(", ")
                ),
            ];
            let message = format!(
                "a DELETE from {} would cascade to a table that it does not know: look there and then remove this line",
                self.source
            );
            checks += &sql::stop_if(
                &sql::exists("information_schema.referential_constraints", &tests),
                &message,
            );
        }
        checks
    }

    /// The tables that its rows point at.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        self.parents.iter().map(|it| it.source.as_str()).filter(|&it| it != self.source)
    }
}

impl Reference {
    /// Both ends' columns are named as they were when it was declared.
    fn new(
        catalog: &Catalog,
        (source, its): (&str, &[String]),
        (columns, own): (&Columns, &[String]),
    ) -> Option<Reference> {
        let hints = catalog.hints(source);
        let pairs =
            its.iter().zip(own).map(|(its, own)| Some((hints.latest(its), columns.find(own)?)));
        Some(Reference { source: source.into(), columns: pairs.collect::<Option<_>>()? })
    }
}

/// A foreign key goes on pointing at a table that is renamed.
fn present_name(catalog: &Catalog, declared: &str) -> String {
    let renamed = |name: &&str| Some(catalog.tables.get(*name)?.renamed_away()?.renamed_to());
    let names = std::iter::successors(Some(declared), renamed);
    names.take(catalog.tables.len() + 1).last().unwrap_or(declared).into()
}
