//! Finds what may change a row unseen: its parents' removals, and its table's new keys.

use anyhow::Result;
use prost::Message;

use crate::model::cell::{Cells, Token};
use crate::model::change::{Change, Op};
use crate::model::key;
use crate::model::time::Micros;
use crate::model::transaction::Transaction;
use crate::model::value::{KeptValue, Kind, Value};
use crate::ops::implied::plan::{Link, Plan};
use crate::ops::implied::slots::{self, Part};
use crate::proto::foreign_key::Rule;
use crate::proto::{Key, Removal};
use crate::read::View;
use crate::store::Index;
use crate::zip::entry::{Entry, entries};
use crate::zip::fold::Trace;
use crate::zip::implied::{Cause, Effect};

#[derive(Clone, Copy)]
pub struct Causes<'p> {
    pub view: &'p View<'p>,
    pub plan: &'p Plan<'p>,
}

impl Causes<'_> {
    pub fn key_changes(&self, source: &str, later: Option<&Key>) -> Vec<Cause> {
        let (plan, prefix) = (self.plan, key::prefix(later));
        let own = Vec::from_iter(
            plan.key_changes.iter().filter(|it| plan.reaches(&it.noted.event.source, source)),
        );
        let returns = own.iter().rposition(|change| key::prefix(change.to.as_ref()) == prefix);
        let leaving =
            own.iter().enumerate().filter(|(_, it)| key::prefix(it.to.as_ref()) != prefix);
        let causes = leaving.map(|(nth, change)| Cause {
            at: (&change.noted).into(),
            transaction: Transaction { gtid: change.noted.event.gtid, ..Transaction::default() },
            table: plan.state.table.id,
            effect: Effect::Rekey { to: change.to.clone(), is_final: returns < Some(nth) },
            columns: Vec::new(),
            doubt: None,
            doubt_in_a_tie: None,
        });
        causes.collect()
    }

    pub fn removals(
        &self,
        index: &Index,
        link: &Link,
        value: &[u8],
        trace: &Trace,
    ) -> Result<Vec<Cause>> {
        let (table, slot) = (self.plan.state.table.id, Some(slots::slot(link.id, value)));
        let (mut causes, parent) = (Vec::new(), &link.constraint.key.parent);
        if index.get::<Micros>(&Part::Newest.key(table, slot, &[]))?.is_none() {
            return Ok(causes);
        }
        index.each(&Part::Removal.key(table, slot, &[]), |_, bytes| {
            let removal = Removal::decode(bytes)?;
            let entry = Entry::new(&removal.change, 0, removal.stream, removal.serial)?;
            let (key, at) = (&link.constraint.key, (&entry).into());
            let new = removal.new_value.as_deref().map(values);
            let is_kept = new.as_ref().is_some_and(|new| {
                slots::value(new.iter().map(KeptValue::get)).as_ref() == Some(&removal.value)
            });
            let effect = match (if new.is_some() { key.on_update() } else { key.on_delete() }, new)
            {
                _ if is_kept
                    || !link.holds_at(&at)
                    || slots::folded(&removal.value) != slots::folded(value) =>
                {
                    return Ok(None);
                }
                (Rule::Restrict, _) => return Ok(None),
                (Rule::Cascade, None) => Effect::Delete,
                (Rule::Cascade, Some(new)) => Effect::Set(new),
                (Rule::SetNull, _) => Effect::Set(vec![Value::NULL.into(); link.columns.len()]),
            };
            let may_tie = entry.change.position.is_none()
                && trace.states.iter().any(|it| it.at.is_some_and(|it| it.time == at.time));
            let Transaction { gtid, id, thread, .. } = entry.change.transaction();
            causes.push(Cause {
                at,
                transaction: Transaction {
                    gtid,
                    id,
                    thread,
                    link: link.id,
                    ..Transaction::default()
                },
                table: removal.table,
                effect,
                columns: link.columns.clone(),
                doubt: (removal.value != value).then(|| collation_doubt(parent)),
                doubt_in_a_tie: (may_tie && self.came_back(&removal, at.time)?)
                    .then(|| tie_doubt(parent)),
            });
            Ok(None)
        })?;
        Ok(causes)
    }

    fn came_back(&self, Removal { table, key, .. }: &Removal, time: Micros) -> Result<bool> {
        let (mut cursor, mut has_left, mut is_back) =
            (self.view.snapshot.timelines(*table), false, false);
        cursor.seek(key);
        if cursor.key()? == Some(key) {
            cursor.pages(|_, page| {
                for entry in entries(page.entries) {
                    let Change { op, time: own, .. } = entry?.change;
                    has_left |= own == time && op == Op::Delete;
                    is_back |= own == time && op == Op::Insert && has_left;
                }
                Ok(())
            })?;
        }
        Ok(is_back)
    }
}

fn values(packed: &[u8]) -> Vec<KeptValue> {
    let values = Cells(packed).iter().map(|cell| {
        let kind = match cell.token {
            Token::Null | Token::Absent => Kind::Null,
            Token::Number => Kind::Integer,
            Token::Hashed => Kind::Hashed,
            _ => Kind::Text,
        };
        KeptValue { kind, text: String::from_utf8_lossy(cell.bytes).into() }
    });
    values.collect()
}

fn collation_doubt(parent: &str) -> String {
    format!(
        "a row points at one that left {parent} in all but letter case, so whether it followed \
         hangs on their collation"
    )
}

fn tie_doubt(parent: &str) -> String {
    format!(
        "a row left {parent} and came back within a second, and nothing says whether a row that \
         points at it came before or after"
    )
}
