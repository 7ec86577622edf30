//! The bodies of CREATE TABLE and ALTER TABLE.

use std::collections::{HashMap, HashSet};

use sqlparser::tokenizer::Token;

use super::column::{BINARY, ColumnDefinition, Filling, character_set};
use super::default::{existing_value, implicit};
use super::foreign_key;
use super::tokens::Tokens;
use crate::proto::alteration::Kind;
use crate::proto::{Alteration, ForeignKey};

/// What CREATE, ADD and DROP can name besides a column.
const NOT_A_COLUMN: &str = "constraint|primary key|unique|index|key|fulltext|spatial|foreign key|\
    check|vector index|vector key|period for|system versioning";

/// Clauses that leave every row as it is.
const HARMLESS: &str = "algorithm|lock|force|enable keys|disable keys|with validation|\
    without validation|rename index|rename key|default|character set|char set|charset|collate|\
    engine|comment|auto_increment|avg_row_length|checksum|compression|connection|data directory|\
    index directory|delay_key_write|encryption|insert_method|key_block_size|max_rows|min_rows|\
    pack_keys|password|row_format|stats_auto_recalc|stats_persistent|stats_sample_pages|\
    tablespace|storage|union|engine_attribute|secondary_engine|secondary_engine_attribute|\
    secondary_load|secondary_unload|autoextend_size|remove partitioning|upgrade partitioning|\
    set tiflash";

/// Harmless too, and followed by a list that runs to the end of the statement.
const HARMLESS_TO_THE_END: &str = "order by|partition by|add partition|coalesce partition|\
    reorganize partition|analyze partition|check partition|optimize partition|rebuild partition|\
    repair partition";

/// Clauses that add or remove rows with no row events.
const MOVES_ROWS: &str = "drop partition|truncate partition|exchange partition|discard|import|\
    convert partition|convert table";

/// What one statement does to one table.
#[derive(Default)]
pub struct Body<'a> {
    dropped: Vec<String>,
    renamed: Vec<(String, String)>,
    /// Each is declared or added.
    columns: Vec<(Kind, ColumnDefinition)>,
    /// The declared columns' values are converted.
    converts: bool,
    pub creates: bool,
    pub key: Vec<String>,
    /// Each with tokens that stand at its parent's name.
    pub foreign_keys: Vec<(ForeignKey, Tokens<'a>)>,
    pub dropped_constraints: Vec<String>,
    pub adds_unique: bool,
    /// Stands at the table's new name.
    pub renamed_to: Option<Tokens<'a>>,
    /// Stands at the name of the table whose definition is copied.
    pub like: Option<Tokens<'a>>,
    /// Stands at the name of the table that rows were exchanged with.
    pub exchanged_with: Option<Tokens<'a>>,
    pub moves_rows: bool,
    pub not_understood: bool,
    pub doubts: Vec<String>,
}

impl<'a> Body<'a> {
    pub fn create(mut tokens: Tokens<'a>, creates: bool) -> Body<'a> {
        let mut body = Body { creates, ..Body::default() };
        let definitions = tokens.group();
        let mut model = definitions.unwrap_or(tokens);
        if model.eat("like") {
            return Body { like: Some(model), ..body };
        }
        let Some(definitions) = definitions else {
            body.not_understood = !tokens.skip_past("select|with|as");
            return body;
        };
        if definitions.starts_with("select") {
            return body;
        }
        let (mut charset, is_innodb) = (None, engine(tokens).is_none_or(|it| it == "innodb"));
        while !tokens.is_empty() && !tokens.starts_with("select") {
            match character_set(&mut tokens) {
                Some(named) => charset = Some(named),
                None => tokens.skip(),
            }
        }
        for definition in definitions.list() {
            body.not_understood |=
                body.define(Kind::Declare, definition, charset.as_deref()).is_none();
        }
        // The other engines take foreign keys, and ignore them.
        body.foreign_keys.retain(|_| is_innodb);
        body
    }

    /// Under `ignore`, a new unique index deletes the rows that break it.
    pub fn alter(mut tokens: Tokens<'a>, ignore: bool) -> Body<'a> {
        let mut body = Body { converts: true, ..Body::default() };
        if tokens.is_cut_short() {
            return Body { not_understood: true, ..body };
        }
        if !tokens.eat("nowait") && tokens.eat("wait") {
            tokens.take();
        }
        body.adds_unique = { tokens }.skip_past("unique|primary");
        body.moves_rows =
            ignore && body.adds_unique || engine(tokens).is_some_and(|it| it == "blackhole");
        for mut clause in tokens.list() {
            if clause.starts_with(HARMLESS_TO_THE_END) {
                break;
            }
            if clause.eat_any(MOVES_ROWS) {
                body.moves_rows = true;
                body.exchanged_with = clause.skip_past("with table").then_some(clause);
                break;
            }
            body.not_understood |= body.clause(clause).is_none();
        }
        body
    }

    fn clause(&mut self, mut tokens: Tokens<'a>) -> Option<()> {
        let is_option = matches!(tokens.0, [] | [_, Token::Eq, ..]);
        if is_option || tokens.starts_with(HARMLESS) {
            return Some(());
        }
        let verb = tokens.word()?.to_ascii_lowercase();
        let says_column = tokens.eat("column");
        tokens.eat_any("if exists|if not exists");
        match verb.as_str() {
            "add" => {
                for definition in tokens.group().unwrap_or(tokens).list() {
                    self.define(Kind::Add, definition, None)?;
                }
            }
            "drop" if tokens.eat("primary key") => self.dropped_constraints.push("PRIMARY".into()),
            "drop" if tokens.eat_any("foreign key|constraint") => {
                tokens.eat("if exists");
                self.dropped_constraints.push(tokens.name().filter(|name| !name.is_empty())?);
            }
            "drop" if tokens.starts_with(NOT_A_COLUMN) => {}
            "drop" => self.dropped.push(tokens.column()?),
            "modify" => self.redefine(tokens)?,
            "change" => {
                let old = tokens.column()?;
                self.redefine(tokens)?;
                self.renamed.push((old, tokens.column()?));
            }
            "rename" if says_column => {
                let old = tokens.name()?;
                tokens.eat("to").then_some(())?;
                self.renamed.push((old, tokens.name()?));
            }
            "rename" => {
                let _ = tokens.eat_any("to|as") || tokens.eat_token(&Token::Eq);
                self.renamed_to = Some(tokens);
            }
            // A default for future rows, or whether an index or a column is visible.
            "alter" => {}
            // Only a conversion to `binary` changes what the values are.
            "convert" if tokens.eat("to") => {
                (character_set(&mut tokens)? != BINARY).then_some(())?
            }
            _ => return None,
        }
        Some(())
    }

    fn define(&mut self, kind: Kind, mut tokens: Tokens<'a>, charset: Option<&str>) -> Option<()> {
        let mut constraint = tokens;
        let is_named = constraint.eat("constraint") && !constraint.starts_with("foreign key");
        let name = is_named.then(|| constraint.name()).flatten();
        if !tokens.starts_with(NOT_A_COLUMN) {
            self.columns.push((kind, ColumnDefinition::parse(tokens, charset)?));
        } else if constraint.eat("foreign key") {
            self.foreign_keys.push(foreign_key::parse(name, constraint)?);
        } else if tokens.skip_past("primary key") {
            while !tokens.is_empty() && tokens.0.first() != Some(&Token::LParen) {
                tokens.take();
            }
            self.key = tokens.group()?.names()?;
        }
        Some(())
    }

    fn redefine(&mut self, tokens: Tokens) -> Option<()> {
        let column = ColumnDefinition::parse(tokens, None)?;
        if matches!(column.filling, Filling::Generated) {
            self.doubts.push(format!(
                "the generated column {:?} was redefined, and its new values come only with each \
                 row's next change",
                column.name
            ));
        }
        self.columns.push((Kind::Declare, column));
        Some(())
    }

    /// The steps that do in sequence what MySQL does at once: its clauses all mean the old names,
    /// so that `CHANGE a b INT, CHANGE b a INT` is a swap.
    pub fn alterations(&mut self) -> Vec<Alteration> {
        let step = |kind: Kind, column: &str| Alteration {
            kind: kind.into(),
            column: column.into(),
            ..Default::default()
        };
        let rename = |old: &str, new: &str| Alteration {
            new_name: Some(new.into()),
            ..step(Kind::Rename, old)
        };
        let mut steps: Vec<_> = self.dropped.iter().map(|name| step(Kind::Drop, name)).collect();

        self.renamed.retain(|(old, new)| old != new);
        let taken: HashSet<_> = self.renamed.iter().map(|(_, new)| new.to_lowercase()).collect();
        for (old, new) in &mut self.renamed {
            if taken.contains(&old.to_lowercase()) && old.to_lowercase() != new.to_lowercase() {
                // No real column's name ends in a space.
                let aside = format!("{old} ");
                steps.push(rename(old, &aside));
                *old = aside;
            }
        }
        steps.extend(self.renamed.iter().map(|(old, new)| rename(old, new)));

        let keyed: HashMap<_, _> =
            self.key.iter().map(|name| name.to_lowercase()).zip(0..).collect();
        for (kind, column) in &mut self.columns {
            if let Some(&at) = keyed.get(&column.name.to_lowercase()) {
                column.not_null = true;
                self.key[at] = column.name.clone();
            } else if column.primary {
                column.not_null = true;
                self.key.push(column.name.clone());
            }
            let converts = self.converts && *kind == Kind::Declare;
            let value = match kind {
                Kind::Add => existing_value(column),
                _ => Ok(implicit(column).filter(|_| converts && column.not_null)),
            };
            let default = value.unwrap_or_else(|reason| {
                self.doubts.push(format!(
                    "existing rows read the added column {:?} as null until they next change, \
                     because {reason}",
                    column.name
                ));
                None
            });
            let sql_type = Some(column.sql_type.to_string());
            steps.push(Alteration {
                sql_type,
                default,
                charset: column.charset.clone(),
                converts: converts.then_some(true),
                is_generated: matches!(column.filling, Filling::Generated).then_some(true),
                digits: column.float_scale.or(column.padding),
                ..step(*kind, &column.name)
            });
        }
        steps
    }
}

/// The storage engine that a table's options name, in lower case.
fn engine(mut tokens: Tokens) -> Option<String> {
    tokens.skip_past("engine").then_some(())?;
    tokens.eat_token(&Token::Eq);
    Some(tokens.string().or_else(|| tokens.name())?.to_ascii_lowercase())
}
