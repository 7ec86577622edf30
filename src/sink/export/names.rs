//! The names that columns can have in a warehouse.

/// Not a column's name, as a column can be renamed and this cannot.
pub const ICEBERG_PARTITION: &str = "zipper_end";
/// Engines add these to every Iceberg table.
const ICEBERG_OWN: [&str; 8] = [
    "_file",
    "_pos",
    "_deleted",
    "_spec_id",
    "_partition",
    "_row_id",
    "_last_updated_sequence_number",
    ICEBERG_PARTITION,
];

/// Who is told of the columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Whoever runs the statements. Names stay as they are.
    Statements,
    Metastore,
    Iceberg,
}

/// Hive parses its lists of columns at these, and then fails or shows another column's values.
fn confuses_hive(c: char) -> bool {
    c.is_whitespace() || ",;{}()=.:".contains(c)
}

pub fn misleads_hive(name: &str) -> bool {
    name.contains(confuses_hive)
}

impl Dialect {
    /// `wanted`, or a name like it that the readers take and that is not `taken`.
    pub fn fit(self, wanted: &str, taken: &[&str]) -> String {
        let mut name = match self {
            Dialect::Metastore => wanted.replace(confuses_hive, "_"),
            _ => wanted.into(),
        };
        let own = if self == Dialect::Iceberg { &ICEBERG_OWN[..] } else { &[] };
        while taken.iter().chain(own).any(|it| it.eq_ignore_ascii_case(&name)) {
            // Hive finds no partition whose folder starts with `_`.
            name.insert(if self == Dialect::Statements { 0 } else { name.len() }, '_');
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::Dialect::*;

    #[test]
    fn a_name_changes_only_where_it_must() {
        for (dialect, wanted, expected) in [
            (Statements, "a,b", "a,b"),
            (Statements, "end_date", "_end_date"),
            (Metastore, "a,b", "a_b_"),
            (Metastore, "金额(元)", "金额_元_"),
            (Metastore, "end_date", "end_date_"),
            (Metastore, "_deleted", "_deleted"),
            (Iceberg, "a,b", "a,b"),
            (Iceberg, "_deleted", "_deleted_"),
            (Iceberg, "Zipper_End", "Zipper_End_"),
        ] {
            assert_eq!(dialect.fit(wanted, &["A_B", "end_date"]), expected);
        }
    }
}
