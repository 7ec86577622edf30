//! What `zipper status` warns of. Unlike a doubt, a warning holds no day back.

use crate::catalog::servers::strangers;
use crate::catalog::{Catalog, TableState};
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::SECOND;
use crate::model::transaction::text_hash;
use crate::ops::snapshots::waiting;
use crate::progress::counted;
use crate::proto::Dialect;
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::service::Instance;
use crate::zip::visibility::open_hold;

pub fn warnings(instance: &Instance, catalog: &Catalog, state: &TableState) -> Vec<String> {
    let (table, name) = (&state.table, state.table.name());
    let mut warnings = dismissible(state);
    if let Some(hold) = open_hold(table) {
        warnings.push(format!(
            "it has been held since {}; `zipper resume` or `zipper undo` ends that",
            state.reading().zone.show(hold.began - hold.began % SECOND)
        ));
    }
    let lost = catalog.counters(table).open_gaps();
    if lost > 0 {
        warnings.push(format!(
            "{} had a before image unlike the stored row, so events were lost upstream; `zipper \
             audit` it, or `zipper compare` a dump, to find the rows",
            counted(lost, "update")
        ));
    }
    let is_accepted = || catalog.doubts(state).is_empty();
    warnings.extend(strangers(table).iter().filter(|_| is_accepted()).map(|it| {
        format!("the rows that {} sends for {} are kept but not read", it.feeder, it.source)
    }));
    let asking = table.tombstones.iter().filter(|noted| noted.verdict() == Verdict::Ask);
    warnings.extend(asking.map(|noted| waiting(name, noted)));
    let problem = instance.audit_problems.lock().get(name).cloned();
    warnings.extend(problem.map(|problem| format!("it could not be audited: {problem}")));
    warnings
}

/// Those that stay until they are cleared.
pub fn dismissible(state: &TableState) -> Vec<String> {
    let (table, name) = (&state.table, state.table.name());
    let mut warnings = table.warnings.clone();
    let columns = &state.writing().columns;
    let is_streamed = table.layouts.iter().any(|seen| seen.layout.dialect() != Dialect::Mysql);
    for (column, _) in
        table.spec.key.iter().zip(&table.spec.key_types).filter(|(_, fixed)| fixed.is_empty())
    {
        let learnt: Option<&SqlType> =
            columns.find(column).and_then(|id| columns.all[id].sql_type.as_ref());
        if let Some(learnt) = learnt.filter(|learnt| {
            is_streamed && !matches!(learnt.family, Family::Integer | Family::Text)
        }) {
            warnings.push(format!(
                "its key column {column} turned out to be {learnt} after its first row, so keys stay as \
                 they were sent; `zipper rebuild {name}` converts them"
            ));
        }
    }
    let options = table.options();
    for (setting, names) in [("ignore", &options.ignore), ("hash", &options.hash)] {
        for unknown in names.iter().filter(|name| columns.named(name).is_empty()) {
            warnings.push(format!("`{setting}` names {unknown}, but no row has had such a column"));
        }
    }
    warnings.retain(|warning| !table.dismissed.contains(&text_hash(warning)));
    warnings
}
