//! Records an audit's differences as changes, and ends the doubts that they answer.

use anyhow::Result;

use super::comparison::Comparison;
use super::findings::{Findings, has_changed, theirs};
use crate::catalog::doubts::Doubt;
use crate::engine::Node;
use crate::model::cell::Cells;
use crate::model::change::{Change, Op};
use crate::model::key;
use crate::model::packed::Malformed;
use crate::model::transaction::Transaction;
use crate::ops::stating::{Stated, Stater};
use crate::proto::{Action, Dismissal, LogEntry, Operation, action};
use crate::zip::table_view::TableView;

/// Ingestion waits while this many bytes of rows are checked and committed.
const AT_ONCE: usize = 256 << 10;

impl Findings {
    /// `doubts` and `lost_events` are those that the table had when the audit began.
    pub fn heal(
        mut self,
        node: &Node,
        name: &str,
        (doubts, lost_events): (&[Doubt], u64),
        entry: Option<LogEntry>,
    ) -> Result<()> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        self.different.take().visit(|key, value| {
            rows.push((key.to_vec(), value.to_vec()));
            bytes += key.len() + value.len() + 64;
            if bytes < AT_ONCE {
                return Ok(());
            }
            bytes = 0;
            self.state(node, name, &std::mem::take(&mut rows), None)
        })?;
        let ids = Vec::from_iter(doubts.iter().filter(|doubt| doubt.is_healable()).map(Doubt::id));
        let dismissal = (!ids.is_empty() || lost_events > 0).then_some(Dismissal {
            ids,
            lost_events,
            ..Dismissal::default()
        });
        // What a stream that may be dead has missed could have been made on any day.
        let audited = (self.is_proven || self.differences.is_empty()).then_some(self.began);
        let kinds = dismissal
            .map(action::Kind::Dismiss)
            .into_iter()
            .chain(audited.map(action::Kind::Audited));
        let actions = kinds.map(|kind| Action::on(name, kind)).collect();
        self.state(node, name, &rows, Some(Operation { actions, entry }))
    }

    fn state(
        &self,
        node: &Node,
        name: &str,
        rows: &[(Vec<u8>, Vec<u8>)],
        operation: Option<Operation>,
    ) -> Result<()> {
        let mut writer = node.writer()?;
        let mut stater = node.read(|view| {
            let state = self.table_in(view, name)?;
            let (kin, table_view) = (
                view.catalog.kin(&state.table),
                TableView::of_source(&state.table, &view.catalog.givers),
            );
            let mut stater = Stater::new(Some(state), state.settings(), "audit");
            let (mut ours, mut transaction) = (Comparison::new(view, &table_view, &[]), Vec::new());
            Transaction { marks: self.marks, ..Transaction::default() }.pack(&mut transaction);
            let time = view
                .catalog
                .counters(&state.table)
                .newest
                .map_or(self.read_at, |it| it.max(self.read_at));
            let change = |op, row| Change {
                op,
                time,
                position: None,
                transaction: &transaction,
                row,
                before: None,
            };
            let later = kin.iter().flat_map(|table| table.later_keys()).map(Some).chain([None]);
            let columns = &table_view.columns;
            let stated = Vec::from_iter(later.map(|key| {
                (key::prefix(key), Stated::new(&kin, columns, name, columns.last_era(), key))
            }));
            let mut closed = Vec::new();
            for (key, value) in rows {
                let (serial, value) = value.split_first_chunk().ok_or(Malformed)?;
                if has_changed(view, &table_view, key, u64::from_be_bytes(*serial))? {
                    continue;
                }
                match theirs(value) {
                    Some((shard, row)) => {
                        _ = stater.change(&self.layouts[shard], key, &change(Op::Load, row))
                    }
                    None => {
                        let (_, stated) = stated
                            .iter()
                            .find(|(prefix, _)| key.starts_with(prefix))
                            .ok_or(Malformed)?;
                        // If only a skip has kept it open, the source has no row to show.
                        if ours.key(key, None)?.is_none() {
                            ours.open.reset(columns.all.len());
                        }
                        closed.push((key, &stated.layout, stated.cells(&ours.open)));
                    }
                }
            }
            for (key, layout, cells) in &closed {
                stater.change(
                    layout,
                    key,
                    &Change { row: Cells(cells), ..change(Op::Retire, Cells(&[])) },
                );
            }
            Ok(stater)
        })?;
        stater.commit(&mut writer, operation)
    }
}
