//! Counts some changes of one table, and the columns that they hit.

use std::collections::BTreeMap;

use crate::commands::out::Field;
use crate::model::change::Op;
use crate::model::time::Micros;
use crate::proto::TimeSpan;
use crate::zip::table_view::TableView;

#[derive(Default)]
pub struct Counts {
    ops: BTreeMap<&'static str, u64>,
    columns: BTreeMap<usize, u64>,
    pub times: Option<TimeSpan>,
    reverted: u64,
}

impl Counts {
    pub fn add(
        &mut self,
        op: &'static str,
        time: Micros,
        columns: impl IntoIterator<Item = usize>,
        is_reverted: bool,
    ) {
        *self.ops.entry(op).or_default() += 1;
        self.times = Some(TimeSpan::at(time).with(self.times.unwrap_or(TimeSpan::at(time))));
        columns.into_iter().for_each(|column| *self.columns.entry(column).or_default() += 1);
        self.reverted += u64::from(is_reverted);
    }

    pub fn total(&self) -> u64 {
        self.ops.values().sum()
    }

    pub fn fields(&self, table_view: &TableView) -> [(&'static str, Field); 9] {
        let count = |op: Op| self.ops.get(op.name()).copied().unwrap_or(0);
        let usual = [Op::Insert, Op::Update, Op::Delete].map(Op::name);
        let object = |mut counts: Vec<(&str, u64)>| {
            counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
            let members = counts.into_iter().map(|(name, count)| (name.to_owned(), count.into()));
            Field::Json(serde_json::Value::Object(members.collect()).to_string())
        };
        let others =
            self.ops.iter().filter(|(op, _)| !usual.contains(op)).map(|(&op, &count)| (op, count));
        let columns = self
            .columns
            .iter()
            .map(|(&id, &count)| (table_view.columns.all[id].name.as_str(), count));
        [
            ("changes", self.total().into()),
            ("inserts", count(Op::Insert).into()),
            ("updates", count(Op::Update).into()),
            ("deletes", count(Op::Delete).into()),
            ("first", Field::time(self.times.map(|times| times.from))),
            ("last", Field::time(self.times.map(|times| times.to))),
            ("columns", object(columns.collect())),
            ("other", object(others.collect())),
            ("reverted", self.reverted.into()),
        ]
    }
}
