//! The condition of `--where`.
//!
//! ```text
//! balance < 0 OR (city IN ('Oslo', 'Lima') AND closed_at IS NULL)
//! ```
//!
//! A constant is read as its column's type. Text compares by its bytes, and NULL with nothing.

mod parse;

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use self::parse::{Constant, Parsed, Tree, parse};
use crate::catalog::columns::Columns;
use crate::model::cell::Cell;
use crate::model::hashing::{Hasher, is_digest};
use crate::model::reading::Reading;
use crate::model::row::Row;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::Zone;
use crate::model::value::{KeptValue, Kind, Value};
use crate::proto::{Column, Dialect};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Condition {
    text: String,
    tree: Parsed,
}

/// A condition on one table's columns.
pub struct Bound(Tree<usize, KeptValue>);

/// A column that a condition tests.
pub struct Tested {
    /// Its place in a row.
    pub id: usize,
    pub sql_type: Option<SqlType>,
    pub hasher: Option<Hasher>,
}

impl Tested {
    pub fn of(columns: &Columns, id: usize) -> Tested {
        let column = &columns.all[id];
        Tested { id, sql_type: column.sql_type.clone(), hasher: column.hasher.clone() }
    }
}

pub type Finder<'f> = dyn Fn(&str) -> Result<Tested, String> + 'f;

impl Condition {
    /// `zone` is that of a TIMESTAMP that is written without an offset.
    pub fn bind(&self, find: &Finder, zone: &Zone) -> Result<Bound, String> {
        bind(&self.tree, find, &|constant, of| read(constant, of, zone)).map(Bound)
    }

    /// For a condition that is to be stored.
    pub fn bind_to(&self, columns: &Columns, zone: &Zone) -> Result<Bound, String> {
        let find = |name: &str| columns.find_shown(name).map(|id| Tested::of(columns, id));
        let read = |it: &Constant, of: &Tested| match of.hasher.is_some() && !is_digest(&it.text) {
            true => Err("it is hashed, so give the digest that `zipper query` shows".into()),
            false => read(it, of, zone),
        };
        bind(&self.tree, &find, &read).map(Bound)
    }

    /// For a stored condition, whose constants may no longer fit their columns' types.
    pub fn bind_loosely(
        &self,
        columns: &Columns,
        id: impl Fn(&str) -> Result<usize, String>,
        zone: &Zone,
    ) -> Result<Bound, String> {
        let find = |name: &str| id(name).map(|id| Tested::of(columns, id));
        let untyped = Tested { id: 0, sql_type: None, hasher: None };
        let read =
            |it: &Constant, of: &Tested| read(it, of, zone).or_else(|_| read(it, &untyped, zone));
        bind(&self.tree, &find, &read).map(Bound)
    }

    /// The names that it tests.
    pub fn columns(&self) -> Vec<&str> {
        let (mut names, mut unseen) = (Vec::new(), vec![&self.tree]);
        while let Some(tree) = unseen.pop() {
            match tree {
                Tree::Any(parts) | Tree::All(parts) => unseen.extend(parts),
                Tree::IsNull(name, _) | Tree::Compare(name, ..) => names.push(name.as_str()),
            }
        }
        names
    }
}

type Reader<'r> = dyn Fn(&Constant, &Tested) -> Result<KeptValue, String> + 'r;

fn bind(tree: &Parsed, find: &Finder, read: &Reader) -> Result<Tree<usize, KeptValue>, String> {
    let each = |parts: &[Parsed]| -> Result<_, String> {
        parts.iter().map(|part| bind(part, find, read)).collect()
    };
    Ok(match tree {
        Tree::Any(parts) => Tree::Any(each(parts)?),
        Tree::All(parts) => Tree::All(each(parts)?),
        Tree::IsNull(name, is_null) => Tree::IsNull(find(name)?.id, *is_null),
        Tree::Compare(name, holds, constant) => {
            let (tested, [less, _, greater]) = (find(name)?, holds);
            if tested.hasher.is_some() && less != greater {
                return Err(format!("{name} is hashed, so it can be tested only for equality"));
            }
            let value = read(constant, &tested).map_err(|cause| format!("{name}: {cause}"));
            Tree::Compare(tested.id, *holds, value?)
        }
    })
}

fn read(constant: &Constant, tested: &Tested, zone: &Zone) -> Result<KeptValue, String> {
    let (Constant { text, is_number }, Tested { sql_type: of, hasher, .. }) = (constant, tested);
    if hasher.is_some() && is_digest(text) {
        return Ok(KeptValue { kind: Kind::Hashed, text: text.clone() });
    }
    // A bound need not be a value that the column can hold.
    let is_exact =
        |of: &SqlType| matches!(of.family, Family::Integer | Family::Decimal | Family::Text);
    if *is_number && hasher.is_none() && of.as_ref().is_none_or(is_exact) {
        return Ok(KeptValue { kind: Kind::Float, text: text.clone() });
    }
    let mut read = String::new();
    let reading = Reading::new(Dialect::Mysql, &Column::default(), of.as_ref(), zone)
        .hashing(hasher.as_ref());
    Ok(KeptValue { kind: reading.read(Cell::text(text), &mut read)?, text: read })
}

impl Bound {
    pub fn holds<'v>(&self, value: &impl Fn(usize) -> Value<'v>) -> bool {
        holds(&self.0, value)
    }

    /// Before a change or after it.
    pub fn holds_in(&self, images: [Option<&Row>; 2]) -> bool {
        images.into_iter().flatten().any(|row| self.holds(&|id| row.get(id)))
    }
}

fn holds<'v>(tree: &Tree<usize, KeptValue>, value: &impl Fn(usize) -> Value<'v>) -> bool {
    match tree {
        Tree::Any(parts) => parts.iter().any(|part| holds(part, value)),
        Tree::All(parts) => parts.iter().all(|part| holds(part, value)),
        Tree::IsNull(column, is_null) => value(*column).is_null() == *is_null,
        Tree::Compare(column, [less, equal, greater], constant) => {
            match value(*column).order(constant.get()) {
                Some(Ordering::Less) => *less,
                Some(Ordering::Equal) => *equal,
                Some(Ordering::Greater) => *greater,
                None => *less && *greater && !value(*column).is_null(),
            }
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Condition, String> {
        Ok(Condition { tree: parse(text)?, text: text.into() })
    }
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(text: String) -> Result<Condition, String> {
        text.parse()
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> String {
        condition.text
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: [(&str, &str, Kind, &str); 8] = [
        ("id", "bigint unsigned", Kind::Integer, "18446744073709551615"),
        ("price", "decimal(8,2)", Kind::Decimal, "-12.50"),
        ("city", "varchar(9)", Kind::Text, "O'slo"),
        ("gone", "int", Kind::Null, ""),
        ("at", "timestamp(3)", Kind::Timestamp, "2024-03-02T14:00:00.500Z"),
        ("took", "time", Kind::Time, "-01:00:00"),
        ("rate", "float", Kind::Single, "3.14"),
        ("a b", "", Kind::Text, "10"),
    ];

    fn test(text: &str) -> Result<bool, String> {
        let find = |name: &str| {
            let id = ROW.iter().position(|column| column.0 == name).ok_or("no such column")?;
            Ok(Tested { id, sql_type: ROW[id].1.parse().ok(), hasher: None })
        };
        let bound = text.parse::<Condition>()?.bind(&find, &Zone::named("+08:00").unwrap())?;
        Ok(bound.holds(&|id| Value { kind: ROW[id].2, text: ROW[id].3 }))
    }

    #[test]
    fn values_compare_by_their_meaning() {
        for (text, expected) in [
            ("id > 18446744073709551614", true),
            ("id in (1, 18446744073709551615)", true),
            ("id NOT IN (1, 18446744073709551615)", false),
            ("price = -12.5 and price < -12.499 and price > -1e2 and price < .5", true),
            ("price = '-12.5'", true),
            ("city = 'O''slo' and city <> 'o''slo' and city < \"P\" and city != 7", true),
            ("gone = 1 or gone <> 1 or gone not in (1) or gone is not null", false),
            (
                "at > '2024-03-02 22:00:00' and at < '2024-03-02T14:00:01Z' and at > '2024-03-02'",
                true,
            ),
            ("took < '00:30:00' and took > '-02:00:00'", true),
            ("rate = 3.14 and rate <= 3.14 and rate < 3.15", true),
            ("`a b` > 9 and `a b` < '9'", true),
            ("gone is null or id = 1 and id = 2", true),
            ("(gone is null or id = 1) and id = 2", false),
        ] {
            assert_eq!(test(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("", "expected a column at the end"),
            ("city = Oslo", "single quotes, but found Oslo"),
            ("city like 'O%'", "after city, but found like"),
            ("gone = null", "write IS NULL"),
            ("id in (1 2)", "expected a comma"),
            ("id = 1 id = 2", "expected AND or OR"),
            ("(id = 1", "bracket is not closed"),
            ("city = 'x", "quote is not closed"),
            ("at > 'soon'", "at: "),
            (&format!("{}id = 1{}", "(".repeat(99), ")".repeat(99)), "too deeply"),
        ] {
            assert!(test(text).unwrap_err().contains(cause), "{text}: {:?}", test(text));
        }
    }
}
