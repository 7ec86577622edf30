//! A table's definition, and the SQL that names its parts.

use anyhow::{Context, Result, ensure};

use super::Connection;
use crate::catalog::lineage::same_name;
use crate::decode::ddl::{self, Statement};
use crate::model::backquoted;
use crate::model::spelling::binary;
use crate::model::spelling::number::Digits;
use crate::model::sql_type::{Family, SqlType};
use crate::proto::TableEvent;

pub struct SourceTable {
    /// As `database.table`.
    pub source: String,
    pub(super) quoted: String,
    /// Its CREATE TABLE, as a snapshot would send it.
    pub definition: TableEvent,
    pub columns: Vec<(String, SqlType)>,
}

impl Connection {
    /// The databases and names of the tables that the user can see.
    pub fn tables(&mut self) -> Result<Vec<(String, String)>> {
        let rows = self.texts("SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'")?;
        Ok(rows
            .into_iter()
            .filter_map(|row| <[String; 2]>::try_from(row).ok())
            .map(Into::into)
            .collect())
    }

    pub fn describe(&mut self, database: &str, name: &str) -> Result<SourceTable> {
        let (source, quoted) = (
            format!("{database}.{name}"),
            format!("{}.{}", backquoted(database), backquoted(name)),
        );
        let sql =
            self.texts(&format!("SHOW CREATE TABLE {quoted}"))?.concat().pop().unwrap_or_default();
        let definition =
            ddl::events(&Statement { snapshot: true, ..Statement::bare(&sql, database) }).pop();
        let definition = definition.filter(|it| it.creates() && it.warning.is_none());
        let definition = definition.with_context(|| {
            format!("the definition of {source} in MySQL at {} is not understood", self.address)
        })?;
        let columns = definition
            .alterations
            .iter()
            .filter_map(|it| Some((it.column.clone(), it.sql_type().parse().ok()?)));
        Ok(SourceTable { columns: columns.collect(), source, quoted, definition })
    }
}

impl SourceTable {
    /// The places of some columns.
    pub fn places(&self, names: &[String]) -> Result<Vec<usize>> {
        ensure!(
            !names.is_empty(),
            "{} has no primary key in MySQL\nhint: set `key` in its section",
            self.source
        );
        let place = |name: &String| {
            let place = self.columns.iter().position(|(own, _)| same_name(own, name));
            place.with_context(|| {
                format!(
                    "{} has no column {name} in MySQL\nhint: try again once its DDL has arrived",
                    self.source
                )
            })
        };
        names.iter().map(place).collect()
    }

    /// What to select for a column's value. MySQL would print a FLOAT with only six digits.
    pub(super) fn selected(&self, place: usize) -> String {
        let (name, of) = &self.columns[place];
        if of.family == Family::Float {
            format!("{} + 0e0", backquoted(name))
        } else {
            backquoted(name)
        }
    }

    /// A value in zipper's spelling as a constant. Text goes in hex, so that none of it is ever SQL.
    pub fn literal(&self, place: usize, text: &str) -> String {
        let of = &self.columns[place].1;
        let is_number = Digits::parse(text).is_some();
        match of.family {
            Family::Float if is_number => {
                format!("{:e}", f64::from(text.parse::<f32>().unwrap_or_default()))
            }
            Family::Integer | Family::Bit | Family::Decimal | Family::Double | Family::Year
                if is_number =>
            {
                text.into()
            }
            Family::Binary => {
                format!("X'{}'", hex::encode(binary::from_base64(text).unwrap_or_default()))
            }
            Family::Timestamp => {
                text_literal(&text.replace('T', " ").replace('Z', "").replace("+00:00", ""))
            }
            _ => text_literal(text),
        }
    }
}

fn text_literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}
