//! MySQL's column types, from the way that DDL, Canal and the `types` setting write them.

use std::fmt;
use std::str::FromStr;

/// Types whose values have one canonical form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Integer,
    Bit,
    Float,
    Double,
    Decimal,
    Date,
    Time,
    DateTime,
    Timestamp,
    Year,
    Text,
    Binary,
    Enum,
    Set,
    Json,
    Geometry,
    Vector,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlType {
    /// MySQL's own name for it, such as `int` for INTEGER.
    pub name: &'static str,
    pub family: Family,
    pub unsigned: bool,
    /// A DECIMAL's digits, a time's fraction digits, or a length. `None` if not written, which
    /// from TiCDC means unknown.
    pub precision: Option<u32>,
    pub scale: Option<u32>,
    /// Of an ENUM or a SET. Empty if unknown.
    pub labels: Vec<String>,
}

/// Each type's name, then its synonyms.
const NAMES: &[(Family, &[&str])] = &[
    (Family::Integer, &["tinyint", "int1", "bool", "boolean"]),
    (Family::Integer, &["smallint", "int2"]),
    (Family::Integer, &["mediumint", "int3", "middleint"]),
    (Family::Integer, &["int", "integer", "int4"]),
    (Family::Integer, &["bigint", "int8", "serial"]),
    (Family::Bit, &["bit"]),
    (Family::Float, &["float", "float4"]),
    (Family::Double, &["double", "double precision", "real", "float8"]),
    (Family::Decimal, &["decimal", "dec", "numeric", "fixed"]),
    (Family::Date, &["date"]),
    (Family::Time, &["time"]),
    (Family::DateTime, &["datetime"]),
    (Family::Timestamp, &["timestamp"]),
    (Family::Year, &["year"]),
    (Family::Text, &["char", "character", "nchar", "national char", "national character"]),
    (Family::Text, &["varchar", "nvarchar", "char varying", "character varying", "nchar varchar"]),
    (Family::Text, &["varchar", "nchar varying", "national varchar", "national char varying"]),
    (Family::Text, &["varchar", "national character varying"]),
    (Family::Text, &["tinytext"]),
    (Family::Text, &["text"]),
    (Family::Text, &["mediumtext", "long", "long varchar"]),
    (Family::Text, &["longtext"]),
    (Family::Binary, &["binary", "char byte"]),
    (Family::Binary, &["varbinary"]),
    (Family::Binary, &["tinyblob"]),
    (Family::Binary, &["blob"]),
    (Family::Binary, &["mediumblob", "long varbinary"]),
    (Family::Binary, &["longblob"]),
    (Family::Enum, &["enum"]),
    (Family::Set, &["set"]),
    (Family::Json, &["json"]),
    (Family::Geometry, &["geometry"]),
    (Family::Geometry, &["point"]),
    (Family::Geometry, &["linestring"]),
    (Family::Geometry, &["polygon"]),
    (Family::Geometry, &["multipoint"]),
    (Family::Geometry, &["multilinestring"]),
    (Family::Geometry, &["multipolygon"]),
    (Family::Geometry, &["geometrycollection", "geomcollection"]),
    (Family::Vector, &["vector"]),
];

impl FromStr for SqlType {
    type Err = String;

    fn from_str(text: &str) -> Result<SqlType, String> {
        parse(text).map_err(|cause| format!("{text:?} is not a MySQL type: {cause}"))
    }
}

fn parse(text: &str) -> Result<SqlType, String> {
    let (head, arguments, tail) = match text.split_once('(') {
        Some((head, rest)) => {
            let (arguments, tail) = rest.rsplit_once(')').ok_or("a `)` is missing")?;
            (head, Some(arguments), tail)
        }
        None => (text, None, ""),
    };
    let words = format!("{head} {tail}").to_lowercase();
    // MariaDB appends comments, as in `datetime /* mariadb-5.3 */`.
    let words: Vec<&str> = words.split("/*").next().unwrap_or("").split_whitespace().collect();
    let (length, spelt, family, name) = (1..=words.len().min(3))
        .rev()
        .find_map(|length| {
            let spelt = words[..length].join(" ");
            let (family, names) = NAMES.iter().find(|(_, names)| names.contains(&&*spelt))?;
            Some((length, spelt, *family, names[0]))
        })
        .ok_or_else(|| {
            let typed = words.first().unwrap_or(&"");
            let known = NAMES.iter().map(|(_, names)| names[0]);
            let nearest = known.min_by_key(|name| strsim::damerau_levenshtein(typed, name));
            format!("did you mean `{}`?", nearest.unwrap_or("text"))
        })?;
    let unsigned = spelt == "serial";
    let precision = spelt.starts_with("bool").then_some(1);
    let mut parsed = SqlType { name, family, unsigned, precision, scale: None, labels: Vec::new() };
    if let Some(arguments) = arguments {
        parsed.take_arguments(arguments)?;
    }
    parsed.take_attributes(&words[length..])?;
    Ok(parsed)
}

impl SqlType {
    fn take_arguments(&mut self, arguments: &str) -> Result<(), String> {
        if matches!(self.family, Family::Enum | Family::Set) {
            self.labels = labels(arguments).ok_or("write its labels as in enum('a','b')")?;
            return Ok(());
        }
        let numbers: Result<Vec<u32>, _> = arguments.split(',').map(|n| n.trim().parse()).collect();
        match (self.family, &numbers.map_err(|_| "its parameters must be whole numbers")?[..]) {
            (Family::Integer, &[1]) if self.name == "tinyint" => self.precision = Some(1),
            (Family::Float, &[25..=53]) => (self.name, self.family) = ("double", Family::Double),
            // Display widths change no value.
            (Family::Integer | Family::Year, [_]) => {}
            (Family::Float | Family::Double, [_] | [_, _]) => {}
            (Family::Decimal, &[digits @ 0..=65]) => {
                (self.precision, self.scale) = (Some(digits), Some(0));
            }
            (Family::Decimal, &[digits @ 0..=65, scale @ 0..=38]) if scale <= digits => {
                (self.precision, self.scale) = (Some(digits), Some(scale));
            }
            (Family::Binary, &[256..=u32::MAX]) if self.name == "binary" => {
                return Err("BINARY holds at most 255 bytes".into());
            }
            (Family::Time | Family::DateTime | Family::Timestamp, &[length @ 0..=6])
            | (Family::Bit, &[length @ 1..=64])
            | (Family::Text | Family::Binary | Family::Vector, &[length]) => {
                self.precision = Some(length);
            }
            _ => return Err(format!("{} does not take these parameters", self.name)),
        }
        Ok(())
    }

    fn take_attributes(&mut self, mut words: &[&str]) -> Result<(), String> {
        loop {
            words = match words {
                [] => return Ok(()),
                ["unsigned" | "zerofill", rest @ ..] => {
                    self.unsigned = true;
                    rest
                }
                ["character", "set", "binary", rest @ ..] | ["charset", "binary", rest @ ..] => {
                    if self.family == Family::Text {
                        self.family = Family::Binary;
                        self.name = match self.name {
                            "char" if self.precision < Some(256) => "binary",
                            "varchar" => "varbinary",
                            _ => "blob",
                        };
                    }
                    rest
                }
                ["character", "set", _, rest @ ..]
                | ["charset" | "collate" | "srid", _, rest @ ..]
                | ["signed" | "binary" | "ascii" | "unicode", rest @ ..] => rest,
                [word, ..] => return Err(format!("`{word}` is not part of a type")),
            };
        }
    }
}

/// Reads `'a','b''c'`.
fn labels(list: &str) -> Option<Vec<String>> {
    let mut labels = Vec::new();
    let mut chars = list.chars().peekable();
    loop {
        let quote = chars.find(|c| !c.is_whitespace()).filter(|c| matches!(c, '\'' | '"'))?;
        let mut label = String::new();
        loop {
            match chars.next()? {
                c if c == quote && chars.next_if_eq(&quote).is_none() => break,
                '\\' => label.push(match chars.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    '0' => '\0',
                    other => other,
                }),
                c => label.push(c),
            }
        }
        // MySQL drops a label's trailing spaces when it creates the column.
        labels.push(label.trim_end_matches(' ').to_owned());
        match chars.find(|c| !c.is_whitespace()) {
            None => return Some(labels),
            Some(',') => {}
            Some(_) => return None,
        }
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)?;
        match (self.precision, self.scale) {
            (Some(digits), Some(scale)) => write!(f, "({digits},{scale})")?,
            (Some(length), None) => write!(f, "({length})")?,
            _ => {}
        }
        if !self.labels.is_empty() {
            let escape = |label: &String| label.replace('\\', r"\\").replace('\'', "''");
            write!(f, "('{}')", self.labels.iter().map(escape).collect::<Vec<_>>().join("','"))?;
        }
        if self.unsigned { f.write_str(" unsigned") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_prints_as_one_that_reads_back() {
        for (written, printed) in [
            ("INT(11) UNSIGNED ZEROFILL", "int unsigned"),
            ("Boolean", "tinyint(1)"),
            ("serial", "bigint unsigned"),
            ("NUMERIC( 8 )", "decimal(8,0)"),
            ("decimal", "decimal"),
            ("float(30)", "double"),
            ("DOUBLE PRECISION(10, 2)", "double"),
            ("national character varying(4)", "varchar(4)"),
            ("varchar(8) CHARACTER SET gbk COLLATE gbk_bin", "varchar(8)"),
            ("char(4) charset binary", "binary(4)"),
            ("datetime(6) /* mariadb-5.3 */", "datetime(6)"),
            (r#"ENUM('A', 'b''c',"d)",'e\\')"#, r"enum('A','b''c','d)','e\\')"),
        ] {
            let parsed: SqlType = written.parse().unwrap();
            assert_eq!(parsed.to_string(), printed);
            assert_eq!(printed.parse(), Ok(parsed));
        }
    }

    #[test]
    fn what_mysql_refuses_is_refused() {
        for bad in ["", "money", "decimal(2,3)", "time(7)", "enum(a)", "int(", "int not null"] {
            assert!(bad.parse::<SqlType>().is_err(), "{bad}");
        }
    }
}
