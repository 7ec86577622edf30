//! Reads MySQL DDL for what it does to a table's columns and rows.
//!
//! ```text
//! ALTER TABLE users ADD tier CHAR(4) NOT NULL DEFAULT 'free', ADD INDEX (tier), LOCK=NONE
//!     SCHEMA shop.users: ADD tier char(4), and the existing rows read "free"
//! ```
//!
//! Whatever may have changed a table is either an event or a doubt, never silence.

mod column;
mod default;
mod foreign_key;
mod literal;
mod table;
#[cfg(test)]
mod tests;
mod tokens;

use sqlparser::tokenizer::Token;

use super::rows::MAX_NAME_BYTES;
use crate::model::time::Micros;
use crate::proto::table_event::Kind;
use crate::proto::{ForeignKey, Gtid, Position, TableEvent};
pub use literal::Literal;
use table::Body;
pub use tokens::{Tokens, tokenize};

const MAX_QUOTED_CHARS: usize = 200;

/// Statements that change no table's columns, and whose row changes come as events of their own.
const HARMLESS: &str = "set|grant|revoke|flush|analyze|optimize|repair|check|begin|start|commit|\
    rollback|savepoint|release|xa|install|uninstall|lock|unlock|insert|update|delete|replace|load|\
    call|do|select|with|rename user";

/// What CREATE, ALTER and DROP can name besides a table, and the words that can come before that.
const NOT_A_TABLE: &str = "temporary|database|schema|index|unique|fulltext|spatial|vector|view|\
    algorithm|definer|sql security|trigger|procedure|function|aggregate|package|event|user|role|\
    server|tablespace|undo|logfile|sequence|resource|instance|prepare|library|placement";

#[derive(Clone, Copy, Debug)]
pub struct Statement<'a> {
    pub sql: &'a str,
    /// The database of the tables that `sql` names without one.
    pub database: &'a str,
    /// The table that the producer named, if any.
    pub table: Option<&'a str>,
    pub time: Micros,
    pub position: Option<Position>,
    pub gtid: Option<Gtid>,
    pub snapshot: bool,
}

impl<'a> Statement<'a> {
    /// One that did not come from a binlog.
    pub fn bare(sql: &'a str, database: &'a str) -> Self {
        let (table, time, position, gtid, snapshot) = Default::default();
        Statement { sql, database, table, time, position, gtid, snapshot }
    }
}

/// The database that a USE statement names.
pub fn used_database(sql: &str) -> Option<String> {
    let tokens = tokenize(sql.get(..3).filter(|it| it.eq_ignore_ascii_case("use")).and(Some(sql))?);
    let mut tokens = Tokens(&tokens);
    tokens.eat("use").then(|| name(&mut tokens))?
}

/// The table of an INSERT or a REPLACE, and the columns that it lists.
pub fn insert(sql: &str, database: &str) -> Option<(String, Vec<String>)> {
    let (tokens, statement) = (tokenize(sql), &Statement::bare(sql, database));
    let mut tokens = Tokens(&tokens);
    let reader = Reader { statement, database: database.into(), events: Vec::new() };
    let source = tokens.skip_past("into").then(|| reader.source(&mut tokens))??;
    Some((source, tokens.group().map_or(Some(Vec::new()), Tokens::names)?))
}

/// What a statement did, in order. The source `database.*` stands for all of a database's tables,
/// and `*.table` for a table whose database is not known.
pub fn events(statement: &Statement) -> Vec<TableEvent> {
    let tokens = tokenize(statement.sql);
    let mut reader = Reader { statement, database: statement.database.into(), events: Vec::new() };
    for tokens in tokens.split(|token| *token == Token::SemiColon).map(Tokens) {
        let mut rest = tokens;
        if rest.eat_any("create or replace|create|alter")
            && rest.starts_with(NOT_A_TABLE)
            && !rest.starts_with("database|schema")
        {
            // The statements in a routine's body have not run.
            break;
        }
        if reader.read(tokens).is_none() {
            if let Some(source) = reader.named_table() {
                reader.warn(source, reader.not_understood());
            }
            break;
        }
    }
    reader.events
}

struct Reader<'a> {
    statement: &'a Statement<'a>,
    database: String,
    events: Vec<TableEvent>,
}

impl Reader<'_> {
    /// `None` if it cannot tell which table is meant.
    fn read(&mut self, mut tokens: Tokens) -> Option<()> {
        if tokens.eat("set statement") {
            tokens.skip_past("for");
        }
        if tokens.is_empty() || tokens.starts_with(HARMLESS) {
            return Some(());
        }
        let verb = tokens.word()?.to_ascii_lowercase();
        let replace = tokens.eat("or replace");
        tokens.eat_any("online|offline");
        let ignore = tokens.eat("ignore");
        let on_table = tokens.eat_any("table|tables");
        let if_absent = tokens.eat("if not exists");
        tokens.eat("if exists");
        match verb.as_str() {
            "use" => self.database = name(&mut tokens)?,
            "create" if on_table => {
                let source = self.source(&mut tokens)?;
                if replace {
                    self.removal(Kind::Drop, source.clone(), None);
                }
                // MySQL logs it even if the table exists. Debezium then names no table.
                if !if_absent || self.named_table().is_some() || self.statement.snapshot {
                    let mut body = Body::create(tokens, !if_absent || self.statement.snapshot);
                    body.doubts.extend(self.handmade_copy(&source));
                    self.schema(source, body)?;
                }
            }
            "alter" if on_table => {
                let old_name = tokens;
                let mut source = self.source(&mut tokens)?;
                let body = Body::alter(tokens, ignore);
                if let Some(new_name) = body.renamed_to {
                    source = self.renamed(old_name, new_name)?;
                }
                self.schema(source, body)?;
            }
            "truncate" => self.removals(Kind::Truncate, tokens)?,
            "drop" if on_table => self.removals(Kind::Drop, tokens)?,
            "rename" if on_table => self.removals(Kind::Rename, tokens)?,
            "drop" if tokens.eat_any("database|schema") => {
                tokens.eat("if exists");
                self.drop_database(&name(&mut tokens)?);
            }
            "create" | "alter" | "drop" if tokens.starts_with(NOT_A_TABLE) => {}
            _ => return None,
        }
        Some(())
    }

    /// The rows of pt-online-schema-change's copy are not stored, as they are its table's. It spells
    /// the copy out under its full, quoted name, and whoever does not may fill it with others.
    fn handmade_copy(&self, source: &str) -> Option<String> {
        let (database, table) = source.split_once('.')?;
        let has_its_name = table.starts_with('_') && table.ends_with("_new");
        let is_its = || self.statement.sql.contains(&format!("`{database}`.`{table}` ("));
        (has_its_name && !self.statement.snapshot && !is_its()).then(|| {
            format!(
                "{source} was made by hand under a working copy's name, so its rows were not kept"
            )
        })
    }

    fn schema(&mut self, source: String, mut body: Body) -> Option<()> {
        let alterations = body.alterations();
        let mut doubts = body.doubts;
        if body.moves_rows {
            doubts.push(self.moves_rows());
        }
        if body.not_understood {
            doubts.push(self.not_understood());
        }
        let warning = (!doubts.is_empty()).then(|| doubts.join("; "));
        let like = body.like.and_then(|mut model| self.source(&mut model));
        let foreign_keys = body.foreign_keys.into_iter().map(|(key, mut parent)| {
            // A parent with no database is in its child's.
            let is_qualified = parent.0.get(1) == Some(&Token::Period);
            let parent = match source.split_once('.').filter(|_| !is_qualified) {
                Some((database, _)) => format!("{database}.{}", name(&mut parent)?),
                None => self.source(&mut parent)?,
            };
            Some(ForeignKey { parent, ..key })
        });
        let foreign_keys: Vec<_> = foreign_keys.collect::<Option<_>>()?;
        let constrains = !body.key.is_empty() || !foreign_keys.is_empty() || body.adds_unique;
        let changed = !alterations.is_empty()
            || constrains
            || !body.dropped_constraints.is_empty()
            || like.is_some();
        if changed || warning.is_some() {
            let mut event = self.event(if changed { Kind::Schema } else { Kind::Warning }, &source);
            // It is what tells which table is meant.
            event.renamed_to = body
                .renamed_to
                .filter(|_| source.starts_with("*."))
                .and_then(|mut it| self.source(&mut it));
            self.events.push(TableEvent {
                alterations,
                key: body.key,
                is_doubt: (warning.is_some() && !event.snapshot).then_some(true),
                warning,
                like,
                creates: changed.then_some(body.creates),
                foreign_keys,
                dropped_constraints: body.dropped_constraints,
                adds_unique: body.adds_unique.then_some(true),
                ..event
            });
        }
        if let Some(mut other) = body.exchanged_with {
            self.warn(self.source(&mut other)?, self.moves_rows());
        }
        if let Some(mut new_name) = body.renamed_to {
            self.removal(Kind::Rename, source, Some(self.source(&mut new_name)?));
        }
        Some(())
    }

    fn removals(&mut self, kind: Kind, tokens: Tokens) -> Option<()> {
        for mut item in tokens.list() {
            let (old_name, mut renamed_to) = (item, None);
            let mut source = self.source(&mut item)?;
            if kind == Kind::Rename {
                source = item.skip_past("to").then(|| self.renamed(old_name, item))??;
                renamed_to = Some(self.source(&mut item)?);
            }
            // Closing every key on a misread statement would be worse than missing it.
            if item.is_empty() || item.starts_with("restrict|cascade|wait|nowait") {
                self.removal(kind, source, renamed_to);
            } else {
                self.warn(source, self.not_understood());
            }
        }
        Some(())
    }

    /// A snapshot opens with DROP statements that never ran.
    fn removal(&mut self, kind: Kind, source: String, renamed_to: Option<String>) {
        if self.statement.snapshot || renamed_to.as_ref() == Some(&source) {
            return;
        }
        let event = self.event(kind, &source);
        self.events.push(match renamed_to {
            // Only a server that minds case can do this, and its names are exact.
            Some(new) if new.eq_ignore_ascii_case(&source) => {
                TableEvent { source, renamed_to: Some(new), ..event }
            }
            new => TableEvent { renamed_to: new.map(|new| self.stored(&new)), ..event },
        });
    }

    fn drop_database(&mut self, database: &str) {
        let database = self.spelling(database);
        match self.statement.table.filter(|table| !table.is_empty()) {
            Some(table) => self.removal(Kind::Drop, format!("{database}.{table}"), None),
            None => self.removal(Kind::Drop, format!("{database}.*"), None),
        }
    }

    /// Takes a table's name, and gives it as `database.table`.
    fn source(&self, tokens: &mut Tokens) -> Option<String> {
        let first = name(tokens)?;
        Some(match tokens.eat_token(&Token::Period) {
            true => format!("{}.{}", self.spelling(&first), name(tokens)?),
            false => format!("{}.{first}", self.database),
        })
    }

    /// The source of a table that is being renamed. A producer may name the database that it goes
    /// to, and then the one that it comes from is `*`, unless the statement says.
    fn renamed(&self, mut old_name: Tokens, new_name: Tokens) -> Option<String> {
        let database =
            |mut tokens: Tokens| name(&mut tokens).filter(|_| tokens.eat_token(&Token::Period));
        let goes_to_named =
            database(new_name).is_some_and(|it| self.spelling(&it) == self.database);
        match database(old_name) {
            None if goes_to_named => Some(format!("*.{}", name(&mut old_name)?)),
            _ => self.source(&mut old_name),
        }
    }

    /// A server that ignores case logs DDL as it was typed, but rows under the stored name.
    fn stored(&self, source: &str) -> String {
        let stored = self.named_table().filter(|named| named.eq_ignore_ascii_case(source));
        stored.unwrap_or_else(|| source.into())
    }

    fn spelling(&self, database: &str) -> String {
        let stored = self.statement.database;
        if stored.eq_ignore_ascii_case(database) { stored } else { database }.into()
    }

    fn named_table(&self) -> Option<String> {
        let table = self.statement.table.filter(|table| !table.is_empty())?;
        Some(format!("{}.{table}", self.statement.database))
    }

    fn event(&self, kind: Kind, source: &str) -> TableEvent {
        let Statement { time, position, gtid, snapshot, .. } = *self.statement;
        let (kind, source) = (kind.into(), self.stored(source));
        TableEvent { kind, source, time, position, gtid, snapshot, ..TableEvent::default() }
    }

    fn warn(&mut self, source: String, doubt: String) {
        let (warning, is_doubt) = (Some(doubt), (!self.statement.snapshot).then_some(true));
        self.events.push(TableEvent { warning, is_doubt, ..self.event(Kind::Warning, &source) });
    }

    fn not_understood(&self) -> String {
        format!("this statement was not understood: {}", self.quoted())
    }

    fn moves_rows(&self) -> String {
        format!("this statement can add or remove rows without any events: {}", self.quoted())
    }

    fn quoted(&self) -> String {
        let visible = |char: char| if char.is_control() { ' ' } else { char };
        self.statement.sql.chars().take(MAX_QUOTED_CHARS).map(visible).collect()
    }
}

fn name(tokens: &mut Tokens) -> Option<String> {
    tokens.name().filter(|name| name.len() <= MAX_NAME_BYTES)
}
