//! One column's definition.

use sqlparser::tokenizer::Token;

use super::literal::Literal;
use super::tokens::Tokens;
use crate::model::sql_type::{Family, SqlType};

pub const BINARY: &str = "binary";

pub enum Filling {
    /// No DEFAULT is given.
    Implicit,
    Literal(Literal),
    /// The default is an expression, such as CURRENT_TIMESTAMP.
    Expression,
    AutoIncrement,
    Generated,
}

pub struct ColumnDefinition {
    pub name: String,
    pub sql_type: SqlType,
    /// The digits that a FLOAT(8,2) or a DOUBLE(8,2) rounds to.
    pub float_scale: Option<u32>,
    /// The width that ZEROFILL pads to.
    pub padding: Option<u32>,
    pub charset: Option<String>,
    pub not_null: bool,
    pub primary: bool,
    pub filling: Filling,
}

impl ColumnDefinition {
    /// `charset` is the table's.
    pub fn parse(mut tokens: Tokens, charset: Option<&str>) -> Option<ColumnDefinition> {
        let name = tokens.column()?;
        let serial = tokens.starts_with("serial");
        let is_national = tokens.starts_with("national|nchar|nvarchar");
        let mut charset = charset.filter(|_| !is_national).map(String::from);
        let (mut written, [width, scale]) = written_type(&mut tokens)?;
        let is_padded = { tokens }.skip_past("zerofill");
        let (mut not_null, mut primary) = (serial, false);
        let mut filling = if serial { Filling::AutoIncrement } else { Filling::Implicit };
        // What follows these is about other tables, and has words such as SET DEFAULT and KEY.
        while !tokens.is_empty() && !tokens.starts_with("references|partition by") {
            if let Some(named) = character_set(&mut tokens) {
                charset = Some(named);
            } else if tokens.eat("byte") {
                charset = Some(BINARY.into());
            } else if tokens.eat_any("unsigned|zerofill") {
                written.push_str(" unsigned");
            } else if tokens.eat("not null") {
                not_null = true;
            } else if tokens.eat_any("primary key|key") {
                primary = true;
            } else if tokens.eat_any("auto_increment|auto_random|serial default value") {
                filling = Filling::AutoIncrement;
            } else if tokens.eat("as") {
                filling = Filling::Generated;
            } else if tokens.eat("default") {
                filling = Literal::parse(&mut tokens).map_or(Filling::Expression, Filling::Literal);
            } else if tokens.eat_any("after|column_format|storage") {
                tokens.take();
            } else if !tokens.eat("unique key") {
                tokens.skip();
            }
        }
        written.push_str(if charset.as_deref() == Some(BINARY) {
            " character set binary"
        } else {
            ""
        });
        let sql_type = with_default_sizes(written.parse().ok()?);
        let charset = charset.filter(|_| sql_type.family == Family::Text);
        let float_scale =
            scale.filter(|_| matches!(sql_type.family, Family::Float | Family::Double));
        let padding = is_padded.then(|| padding(&sql_type, width)).flatten();
        Some(ColumnDefinition {
            name,
            sql_type,
            float_scale,
            padding,
            charset,
            not_null,
            primary,
            filling,
        })
    }
}

/// Takes a character set, or a collation, whose name begins with that of its character set.
pub fn character_set(tokens: &mut Tokens) -> Option<String> {
    tokens.eat_any("character set|char set|charset|collate").then(|| {
        tokens.eat_token(&Token::Eq);
        let name = tokens.string().or_else(|| tokens.name());
        name.unwrap_or_default().split('_').next().unwrap_or_default().to_ascii_lowercase()
    })
}

/// Takes a type's name and its arguments, and gives them with the first two, if they are numbers.
fn written_type(tokens: &mut Tokens) -> Option<(String, [Option<u32>; 2])> {
    let mut written = tokens.word()?.to_owned();
    for _ in 0..2 {
        // In `LONG CHAR SET utf8` the last three words are no part of the name.
        let in_name = "char|character|varchar|varbinary|varying|precision";
        if tokens.starts_with(in_name) && !tokens.starts_with("character set|char set") {
            written = format!("{written} {}", tokens.word()?);
        }
    }
    let Some(arguments) = tokens.group() else { return Some((written, [None; 2])) };
    let argument = |mut item: Tokens| match item.0 {
        [Token::Number(digits, _)] => Some(digits.clone()),
        _ => {
            let label = Literal::parse(&mut item)?.text()?;
            Some(format!("'{}'", label.replace('\\', r"\\").replace('\'', "''")))
        }
    };
    let arguments: Vec<String> = arguments.list().map(argument).collect::<Option<_>>()?;
    let sizes = [0, 1].map(|nth| arguments.get(nth).and_then(|digits| digits.parse().ok()));
    Some((format!("{written}({})", arguments.join(",")), sizes))
}

fn padding(of: &SqlType, width: Option<u32>) -> Option<u32> {
    match of.name {
        "decimal" => Some(of.precision? + u32::from(of.scale > Some(0))),
        _ if of.family != Family::Integer => None,
        "tinyint" => width.or(Some(3)),
        "smallint" => width.or(Some(5)),
        "mediumint" => width.or(Some(8)),
        "int" => width.or(Some(10)),
        _ => width.or(Some(20)),
    }
}

/// In DDL, unlike in a message, a size that is left out is known.
fn with_default_sizes(mut sql_type: SqlType) -> SqlType {
    match (sql_type.family, sql_type.name, sql_type.precision) {
        (Family::Decimal, _, None | Some(0)) => {
            (sql_type.precision, sql_type.scale) = (Some(10), Some(0));
        }
        (_, "bit" | "char" | "binary", None) => sql_type.precision = Some(1),
        _ => {}
    }
    sql_type
}
