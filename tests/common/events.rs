//! Row changes, as each producer would send them.

use serde_json::{Map, Value, json};

#[derive(Clone, Debug)]
pub struct Change {
    /// In the database `db`.
    pub table: String,
    pub millis: i64,
    /// `Null` for an insert's before image, and for a delete's after image.
    pub before: Value,
    pub after: Value,
    pub file: u64,
    pub position: u64,
}

/// From a time in UTC such as `2024-03-02T08:00:00`.
pub fn millis(time: &str) -> i64 {
    format!("{time}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// One key's life in `db.t`, from times in March 2024 (`02T08:00:00`) and rows (`Null` deletes).
/// Positions rise with the times.
pub fn story(steps: &[(&str, Value)]) -> Vec<Change> {
    let mut before = Value::Null;
    let changes = steps.iter().zip(0..).map(|((time, after), index)| {
        let millis = millis(&format!("2024-03-{time}"));
        let before = std::mem::replace(&mut before, after.clone());
        let position = (millis / 1000 % 100_000_000 * 100 + index) as u64;
        Change { table: "t".into(), millis, before, after: after.clone(), file: 1, position }
    });
    changes.collect()
}

pub fn debezium(changes: &[Change]) -> Vec<Value> {
    changes.iter().map(Change::debezium).collect()
}

impl Change {
    pub fn row(&self) -> &Map<String, Value> {
        self.after.as_object().or(self.before.as_object()).unwrap()
    }

    fn op<'a>(&self, [insert, update, delete]: [&'a str; 3]) -> &'a str {
        match (&self.before, &self.after) {
            (Value::Null, _) => insert,
            (_, Value::Null) => delete,
            _ => update,
        }
    }

    /// The earlier values of the columns that an update changed.
    fn old(&self) -> Option<Map<String, Value>> {
        let (before, after) = (self.before.as_object()?, self.after.as_object()?);
        Some(
            before.clone().into_iter().filter(|(name, old)| after.get(name) != Some(old)).collect(),
        )
    }

    pub fn debezium(&self) -> Value {
        let source = json!({
            "connector": "mysql", "ts_ms": self.millis, "snapshot": "false", "db": "db", "table": self.table,
            "server_id": 1, "file": format!("binlog.{:06}", self.file), "pos": self.position, "row": 0,
        });
        json!({"before": self.before, "after": self.after, "source": source, "op": self.op(["c", "u", "d"])})
    }

    /// With the key `id`.
    pub fn canal(&self) -> Value {
        let as_text = |row: &Map<String, Value>| -> Map<String, Value> {
            let text =
                |value: &Value| value.as_number().map_or(value.clone(), |n| n.to_string().into());
            row.iter().map(|(name, value)| (name.clone(), text(value))).collect()
        };
        let sql_type =
            |value: &Value| if value.is_number() { "bigint" } else { "varchar(64)" }.into();
        let types: Map<_, _> =
            self.row().iter().map(|(name, value)| (name.clone(), sql_type(value))).collect();
        json!({
            "data": [as_text(self.row())], "old": self.old().map(|old| [as_text(&old)]),
            "database": "db", "table": self.table, "es": self.millis, "isDdl": false,
            "mysqlType": types, "pkNames": ["id"], "type": self.op(["INSERT", "UPDATE", "DELETE"]),
        })
    }

    /// With no position.
    pub fn maxwell(&self) -> Value {
        let mut message = json!({
            "database": "db", "table": self.table, "type": self.op(["insert", "update", "delete"]),
            "ts": self.millis / 1000, "data": self.row(),
        });
        if let Some(old) = self.old().filter(|old| !old.is_empty()) {
            message["old"] = old.into();
        }
        message
    }
}
