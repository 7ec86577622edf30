//! One column's definition, with its type under the name that MySQL reports it by.

use std::fmt;

use sqlparser::tokenizer::Token;

use super::default::Literal;
use super::tokens::Tokens;

/// Each type's name, then its other spellings. A spelling comes before any that it starts with.
const TYPES: &[(&str, &str)] = &[
    ("tinyint", "tinyint|int1"),
    ("smallint", "smallint|int2"),
    ("mediumint", "mediumint|int3|middleint"),
    ("int", "int|integer|int4"),
    ("bigint", "bigint|int8|serial"),
    ("bool", "bool|boolean"),
    ("decimal", "decimal|dec|numeric|fixed"),
    ("float", "float|float4"),
    ("double", "double precision|double|real|float8"),
    ("varchar", "varchar|varcharacter|nvarchar|char varying|character varying"),
    ("varchar", "nchar varchar|nchar varying"),
    ("char", "char|character|nchar"),
    ("mediumblob", "mediumblob|long varbinary"),
    ("mediumtext", "mediumtext|long varchar|long char varying|long"),
    ("geomcollection", "geomcollection|geometrycollection"),
];

const TYPES_WITH_ONE_NAME: &str = "bit|date|time|datetime|timestamp|year|binary|varbinary|\
    tinytext|text|longtext|tinyblob|blob|longblob|enum|set|json|vector|geometry|point|linestring|\
    polygon|multipoint|multilinestring|multipolygon|uuid|inet4|inet6";

#[derive(Default)]
pub struct ColumnType {
    pub name: &'static str,
    /// The length, or the precision and the scale.
    pub sizes: Vec<u32>,
    pub labels: Vec<String>,
    unsigned: bool,
    zerofill: bool,
}

pub enum Filling {
    /// No DEFAULT is given.
    Implicit,
    Literal(Literal),
    /// The default is an expression, such as CURRENT_TIMESTAMP.
    Expression,
    AutoIncrement,
    Generated,
}

pub struct Column {
    pub name: String,
    pub sql_type: ColumnType,
    pub not_null: bool,
    pub primary: bool,
    pub filling: Filling,
}

impl Column {
    /// `binary` says whether the table's character set is.
    pub fn parse(mut tokens: Tokens, mut binary: bool) -> Option<Column> {
        let name = tokens.column()?;
        let serial = tokens.starts_with("serial");
        binary &= !tokens.starts_with("national|nchar|nvarchar");
        let mut sql_type = ColumnType::parse(&mut tokens)?;
        sql_type.unsigned = serial;
        let (mut not_null, mut primary) = (serial, false);
        let mut filling = if serial { Filling::AutoIncrement } else { Filling::Implicit };
        // What follows these is about other tables, and has words such as SET DEFAULT and KEY.
        while !tokens.is_empty() && !tokens.starts_with("references|partition by") {
            if let Some(is_binary) = character_set(&mut tokens) {
                binary = is_binary;
            } else if tokens.eat("byte") {
                binary = true;
            } else if tokens.eat("unsigned") {
                sql_type.unsigned = true;
            } else if tokens.eat("zerofill") {
                (sql_type.unsigned, sql_type.zerofill) = (true, true);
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
        sql_type.settle(binary);
        Some(Column { name, sql_type, not_null, primary, filling })
    }
}

/// Takes a character set or a collation, and says whether it is `binary`.
pub fn character_set(tokens: &mut Tokens) -> Option<bool> {
    tokens.eat_any("character set|char set|charset|collate").then(|| {
        tokens.eat_token(&Token::Eq);
        let name = tokens.string().or_else(|| tokens.name());
        name.is_some_and(|name| name.eq_ignore_ascii_case("binary"))
    })
}

impl ColumnType {
    fn parse(tokens: &mut Tokens) -> Option<ColumnType> {
        tokens.eat("national");
        let plain = TYPES_WITH_ONE_NAME.split('|').map(|name| (name, name));
        let (name, _) = TYPES.iter().copied().chain(plain).find(|(_, all)| tokens.eat_any(all))?;
        let mut sql_type = ColumnType { name, ..ColumnType::default() };
        for mut item in tokens.group().into_iter().flat_map(Tokens::list) {
            if matches!(name, "enum" | "set") {
                let label = Literal::parse(&mut item)?.text()?;
                sql_type.labels.push(label.trim_end_matches(' ').into());
            } else if let [Token::Number(digits, _)] = item.0 {
                sql_type.sizes.push(digits.parse().ok()?);
            } else {
                return None;
            }
        }
        (sql_type.labels.is_empty() != matches!(name, "enum" | "set")).then_some(sql_type)
    }

    /// Fills in and drops what MySQL does when it stores a definition.
    fn settle(&mut self, binary: bool) {
        let (name, sizes) = match (self.name, &self.sizes[..]) {
            ("bool", _) | ("tinyint", [1]) => ("tinyint", vec![1]),
            ("decimal", [] | [0]) => ("decimal", vec![10, 0]),
            ("decimal", &[precision]) => ("decimal", vec![precision, 0]),
            ("float", &[bits]) => (if bits > 24 { "double" } else { "float" }, vec![]),
            (name @ ("bit" | "char" | "binary"), []) => (name, vec![1]),
            (name @ ("time" | "datetime" | "timestamp"), [0]) => (name, vec![]),
            (name @ ("year" | "text" | "blob"), _) => (name, vec![]),
            (name, _) if name.ends_with("int") && !self.zerofill => (name, vec![]),
            (name, sizes) => (name, sizes.to_vec()),
        };
        self.sizes = sizes;
        self.name = match name {
            "char" if binary => "binary",
            "varchar" if binary => "varbinary",
            "tinytext" if binary => "tinyblob",
            "text" if binary => "blob",
            "mediumtext" if binary => "mediumblob",
            "longtext" if binary => "longblob",
            name => name,
        };
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quote =
            |label: &String| format!("'{}'", label.replace('\\', r"\\").replace('\'', "''"));
        let sizes = self.sizes.iter().map(u32::to_string);
        let arguments: Vec<String> = sizes.chain(self.labels.iter().map(quote)).collect();
        f.write_str(self.name)?;
        if !arguments.is_empty() {
            write!(f, "({})", arguments.join(","))?;
        }
        f.write_str(if self.unsigned { " unsigned" } else { "" })?;
        f.write_str(if self.zerofill { " zerofill" } else { "" })
    }
}
