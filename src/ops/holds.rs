//! What a rewind and a resume may do to a table.

use anyhow::{Context, Result, bail, ensure};

use crate::catalog::TableState;
use crate::config::nearest;
use crate::model::time::{Micros, Moment, SECOND, Utc, now};
use crate::proto::{Resume, Rewind, TimeSpan};
use crate::read::Cut;
use crate::zip::visibility::open_hold;

pub fn rewind(state: &TableState, moment: Moment) -> Result<Rewind> {
    let (table, table_view, name) = (&state.table, state.writing(), state.table.name());
    let to = Cut::at(table_view, table_view.grain, moment)?.time;
    ensure!(
        to <= now(),
        "cannot rewind {name} to {moment}: {} is in the future\nhint: nothing was changed; give a \
         day that is over, or an instant",
        Utc(to)
    );
    if let Some(hold) = open_hold(table).filter(|hold| hold.to < to) {
        bail!(
            "{name} is already held at {}, and a rewind only goes back\nhint: nothing was \
             changed; `zipper undo` or `zipper resume` first",
            Utc(hold.to)
        );
    }
    Ok(Rewind { to, into_thinned: table_view.thinned > Some(to) })
}

/// What is to become of the held changes.
pub struct Ending<'a> {
    pub skip: &'a [(Moment, Moment)],
    pub columns: &'a [String],
    pub discard: bool,
}

impl Ending<'_> {
    pub fn check_columns(&self, states: &[&TableState]) -> Result<()> {
        for name in self.columns {
            let mut found = false;
            for state in states {
                let columns = &state.writing().columns;
                let Some(id) = columns.find(name) else { continue };
                ensure!(
                    !columns.select(&state.table.spec.key)[id],
                    "{name} is part of the key of {}\nhint: skip the span without --column",
                    state.table.name()
                );
                found = true;
            }
            let known = states.iter().flat_map(|state| &state.writing().columns.all);
            let guess = nearest(name, known.map(|column| column.name.as_str()));
            ensure!(found, "there is no column {name}: did you mean {}?", guess.unwrap_or(""));
        }
        Ok(())
    }

    /// `newest` is the table's newest source time. Also gives what to warn of.
    pub fn resume(
        &self,
        state: &TableState,
        newest: Option<Micros>,
    ) -> Result<(Resume, Vec<String>)> {
        let (name, zone) = (state.table.name(), &state.writing().zone);
        let hold = open_hold(&state.table)
            .with_context(|| format!("{name} is not held, so there is nothing to resume"))?;
        let mut warnings = Vec::new();
        if self.discard && hold.into_thinned {
            warnings.push("some of the discarded changes have been thinned, so their repeats will not be recognised: do not ingest their messages again".into());
        }
        let has_fractions = newest
            .is_some_and(|time| time % SECOND != 0 && state.writing().same_day(time, time + 1));
        let mut skips = Vec::new();
        for (from, to) in self.skip {
            let span = TimeSpan { from: from.start(zone), to: to.end(zone) };
            ensure!(span.from <= span.to, "--skip {from}..{to} ends before it starts");
            if let Some(thinned) = state.writing().thinned.filter(|&thinned| thinned >= span.from) {
                bail!(
                    "cannot skip {from}..{to} exactly: the changes of {name} up to {} have been \
                     thinned\nhint: nothing was changed; start the span after that",
                    Utc(thinned)
                );
            }
            if span.from <= hold.to {
                warnings.push(format!(
                    "{name} is held from {} on; the part of --skip {from}..{to} before that stays \
                     applied unless you rewind further",
                    Utc(hold.to)
                ));
            }
            if has_fractions && span.to % SECOND == 0 {
                warnings.push(format!(
                    "the times of {name} have fractions, and --skip ends at the start of its last \
                     second; {} is that second's end",
                    Utc(span.to + SECOND - 1)
                ));
            }
            skips.push(span);
        }
        Ok((Resume { skips, columns: self.columns.to_vec(), discard: self.discard }, warnings))
    }
}
