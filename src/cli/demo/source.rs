//! Stands in for MySQL and Debezium.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::model::time::{Micros, Moment, SECOND, Zone};
use crate::source::kafka::embedded::Publisher;

pub const TABLE: &str = "demo.userinfo";
pub const TOPIC: &str = "cdc.demo";

const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

pub struct Source {
    pub publisher: Publisher,
    rows: BTreeMap<String, Value>,
    position: u64,
    /// The number of the transaction under way, and its one statement.
    transaction: (u64, String),
}

impl Source {
    pub fn new(publisher: Publisher) -> Source {
        Source { publisher, rows: BTreeMap::new(), position: 0, transaction: Default::default() }
    }

    /// Starts the transaction that the next changes belong to, and returns its GTID.
    pub fn begin(&mut self, sql: String) -> String {
        self.transaction = (self.transaction.0 + 1, sql);
        self.gtid()
    }

    fn gtid(&self) -> String {
        format!("{SERVER}:{}", self.transaction.0)
    }

    pub fn change(&mut self, day: &str, changed_rows: &str) -> Result<usize> {
        let morning = day.parse::<Moment>()?.start(&Zone::UTC) + 9 * 3600 * SECOND;
        let mut count = 0;
        for row in csv::Reader::from_reader(changed_rows.as_bytes()).deserialize() {
            let (userid, mobile, regdate): (String, String, String) = row?;
            let after = json!({"userid": userid, "mobile": mobile, "regdate": regdate});
            let before = self.rows.insert(userid.clone(), after.clone());
            self.begin(match before {
                Some(_) => {
                    format!("UPDATE userinfo SET mobile = '{mobile}' WHERE userid = '{userid}'")
                }
                None => {
                    format!("INSERT INTO userinfo VALUES ('{userid}', '{mobile}', '{regdate}')")
                }
            });
            let row = [before.unwrap_or(Value::Null), after];
            self.publish(TABLE, json!({"userid": userid}), row, morning)?;
            count += 1;
        }
        self.publisher.flush()?;
        Ok(count)
    }

    /// An UPDATE that was meant for one user. Returns its GTID.
    pub fn forget_the_where(&mut self, time: &str) -> Result<String> {
        let time = time.parse::<Moment>()?.start(&Zone::UTC);
        let gtid = self.begin("UPDATE userinfo SET mobile = '000000'".into());
        for (userid, before) in self.rows.clone() {
            let mut after = before.clone();
            after["mobile"] = "000000".into();
            self.rows.insert(userid.clone(), after.clone());
            self.publish(TABLE, json!({"userid": userid}), [before, after], time)?;
        }
        self.publisher.flush()?;
        Ok(gtid)
    }

    /// `Null` stands for an insert's before image, and for a delete's after image.
    pub fn publish(
        &mut self,
        table: &str,
        key: Value,
        [before, after]: [Value; 2],
        time: Micros,
    ) -> Result<()> {
        let (database, table) = table.split_once('.').unwrap_or_default();
        let op = match (&before, &after) {
            (Value::Null, _) => "c",
            (_, Value::Null) => "d",
            _ => "u",
        };
        self.position += 400;
        let event = json!({
            "op": op,
            "before": before,
            "after": after,
            "source": {
                "connector": "mysql", "db": database, "table": table, "ts_ms": time / 1000,
                "server_id": 1, "file": "binlog.000001", "pos": self.position, "row": 0,
                "gtid": self.gtid(), "query": self.transaction.1,
            },
        });
        let (key, event) = (key.to_string(), event.to_string());
        self.publisher.send(TOPIC, None, Some(key.as_bytes()), Some(event.as_bytes()), &[])
    }
}
