//! One table's rows from a mysqldump file, which also gives their types and their time zone.

use std::io::BufReader;

use anyhow::{Context, Result, bail, ensure};

use super::parts::PartSink;
use super::sink::column;
use crate::catalog::lineage::same_name;
use crate::decode::ddl;
use crate::decode::dump::{Dump, Literal};
use crate::model::cell::{Cell, Token};
use crate::model::excerpt::excerpt;
use crate::model::spelling::printed;
use crate::model::sql_type::SqlType;
use crate::proto::Column;
use crate::source::input::Input;

pub fn starts(head: &[u8]) -> bool {
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let openings = [
        "-- MySQL dump",
        "-- MariaDB dump",
        "/*!",
        "/*M!",
        "CREATE TABLE `",
        "INSERT INTO `",
        "SET @",
    ];
    openings.iter().any(|opening| head.starts_with(opening.as_bytes()))
}

/// What has been read so far.
#[derive(Default)]
struct Reader {
    database: String,
    /// What to put after a TIMESTAMP, if the dump has named its zone.
    offset: String,
    /// The table whose rows are sent, with its columns if the dump has created it.
    chosen: Option<(String, Vec<Column>)>,
    /// The first other table.
    other: Option<String>,
    sent: Option<Vec<Column>>,
}

/// Reads the table that has `table`'s name, as `database.table`.
pub fn read(input: Input, table: &str, sink: &mut PartSink) -> Result<()> {
    let (name, mut dump) = (sink.name(), Dump::new(BufReader::with_capacity(1 << 16, input)));
    let mut reader = Reader::default();
    reader.read(&mut dump, table, sink).with_context(|| format!("{name}, line {}", dump.line))?;
    match (reader.chosen, reader.sent, reader.other) {
        (Some((_, columns)), None, _) => sink.columns(name, columns),
        (Some(_), ..) => Ok(()),
        (None, _, Some(other)) => bail!(
            "{name} has no table called {table}, but has {}\nhint: load it under that name, or \
             rename the table in the dump",
            excerpt(other.trim_start_matches('.'))
        ),
        (None, ..) => bail!("{name} has no table\nhint: check that it is mysqldump's output"),
    }
}

impl Reader {
    fn read(
        &mut self,
        dump: &mut Dump<BufReader<Input>>,
        wanted: &str,
        sink: &mut PartSink,
    ) -> Result<()> {
        let (mut row, mut text, mut ends) = (Vec::new(), String::new(), Vec::new());
        while let Some((sql, mut has_rows)) = dump.statement()? {
            let types = match has_rows {
                true => self.insert(&sql, wanted, sink)?,
                false => self.statement(&sql, wanted).map(|()| None)?,
            };
            while has_rows {
                has_rows = dump.row(&mut row)?;
                let Some(types) = &types else { continue };
                ensure!(
                    row.len() == types.len(),
                    "the row has {} values for {} columns",
                    row.len(),
                    types.len()
                );
                text.clear();
                for (literal, of) in row.iter().zip(types) {
                    let start = text.len();
                    ends.push((self.spell(literal, of.as_ref(), &mut text)?, start..text.len()));
                }
                let cells =
                    ends.drain(..).map(|(token, at)| Cell::new(token, &text.as_bytes()[at]));
                sink.row(dump.line, &mut cells.collect())?;
            }
        }
        Ok(())
    }

    fn statement(&mut self, sql: &str, wanted: &str) -> Result<()> {
        let setting = |name: &str| sql.split_once(name)?.1.split(['\'', ' ']).next();
        if sql.starts_with("/*!") || sql.starts_with("SET ") {
            let offset = setting("SET TIME_ZONE='").filter(|it| it.starts_with(['+', '-']));
            offset.inspect(|&offset| self.offset = offset.into());
            ensure!(
                setting("SET NAMES ").is_none_or(|names| names.starts_with("utf8")),
                "the dump is not in UTF-8\nhint: write it with --default-character-set=utf8mb4"
            );
            return Ok(());
        }
        if let Some(database) = ddl::used_database(sql) {
            self.database = database;
        }
        let statement =
            ddl::Statement { snapshot: true, ..ddl::Statement::bare(sql, &self.database) };
        for event in ddl::events(&statement).into_iter().filter(|it| it.creates.is_some()) {
            if !event.alterations.is_empty() && self.is_chosen(&event.source, wanted)? {
                let columns =
                    event.alterations.into_iter().map(|it| column(&it.column, it.sql_type));
                self.chosen = Some((event.source, columns.collect()));
            }
        }
        Ok(())
    }

    /// Only a dump of several databases says which one a table is in.
    fn is_chosen(&mut self, source: &str, wanted: &str) -> Result<bool> {
        let suffix = wanted.find('.').filter(|_| source.starts_with('.')).unwrap_or(0);
        if !same_name(source, &wanted[suffix..]) {
            self.other.get_or_insert_with(|| source.into());
            return Ok(false);
        }
        let (chosen, _) = self.chosen.get_or_insert_with(|| (source.into(), Vec::new()));
        ensure!(chosen == source, "the dump has two tables called {wanted}\nhint: dump only one");
        Ok(true)
    }

    /// The types of an INSERT's values, if its rows are wanted.
    fn insert(
        &mut self,
        sql: &str,
        wanted: &str,
        sink: &mut PartSink,
    ) -> Result<Option<Vec<Option<SqlType>>>> {
        let (source, names) =
            ddl::insert(sql, &self.database).context("the INSERT is not understood")?;
        if !self.is_chosen(&source, wanted)? {
            return Ok(None);
        }
        let created = self.chosen.iter().flat_map(|(_, columns)| columns);
        let named = |name: &String| {
            let known = created.clone().find(|known| same_name(&known.name, name));
            known.cloned().unwrap_or_else(|| column(name, None))
        };
        let columns: Vec<Column> = match names.is_empty() {
            true => created.clone().cloned().collect(),
            false => names.iter().map(named).collect(),
        };
        ensure!(
            !columns.is_empty(),
            "the dump does not name the columns\nhint: leave out --no-create-info, or add --complete-insert"
        );
        let types = columns.iter().map(|column| column.sql_type().parse().ok()).collect();
        if self.sent.as_ref() != Some(&columns) {
            sink.columns(sink.name(), self.sent.insert(columns).clone())?;
        }
        Ok(Some(types))
    }

    fn spell(&self, literal: &Literal, of: Option<&SqlType>, out: &mut String) -> Result<Token> {
        let bytes = match literal {
            Literal::Null => return Ok(Token::Null),
            Literal::Number(digits) => {
                out.push_str(digits);
                return Ok(Token::Number);
            }
            Literal::Quoted(bytes) | Literal::Bytes(bytes) => bytes,
        };
        ensure!(
            of.is_some() || self.offset.is_empty() || !printed::is_datetime(bytes),
            "the dump's TIMESTAMP values are in its own zone, but it does not say which columns \
             those are\nhint: leave out --no-create-info, or add --skip-tz-utc"
        );
        let family = of.map(|of| of.family);
        printed::write(bytes, family, &self.offset, out).context(
            "a value is not UTF-8\nhint: leave out --no-create-info, so that its type is known",
        )
    }
}
