//! Finds the table that DDL means. A server that ignores case logs a statement as it was typed,
//! but rows under the name that it has stored.
//!
//! ```text
//! rows of orders                TRUNCATE Orders      orders
//! rows of orders and Orders     TRUNCATE Orders      Orders
//! rows of orders                CREATE TABLE Orders  Orders, since only a server that minds case lets that run
//! ```

use std::collections::HashMap;

use crate::catalog::Catalog;
use crate::model::time::Micros;
use crate::proto::table_event::Kind;

/// By the name in lower case.
#[derive(Default)]
pub struct Spellings(HashMap<String, Vec<Spelling>>);

struct Spelling {
    source: String,
    /// The time of its oldest row.
    fed: Option<Micros>,
    /// When it was last created.
    made: Option<Micros>,
    is_gone: bool,
}

impl Spellings {
    pub fn of(catalog: &Catalog) -> Spellings {
        let mut all = Spellings::default();
        for table in catalog.tables.values().map(|state| &state.table) {
            table.layouts.iter().for_each(|seen| all.feed(&seen.layout.source, seen.oldest));
            let made = table
                .schema_changes
                .iter()
                .chain(&table.constraints)
                .filter(|it| it.event.creates());
            let mut events = Vec::from_iter(made.chain(&table.tombstones).map(|it| &it.event));
            events.sort_by_key(|event| (!event.snapshot, event.time));
            for event in events {
                match event.kind() {
                    Kind::Drop | Kind::Handover => all.unmake(&event.source),
                    Kind::Schema | Kind::Takeover => all.make(event.subject(), event.time),
                    _ => {}
                }
            }
        }
        all
    }

    fn entry(&mut self, source: &str) -> &mut Spelling {
        let all = self.0.entry(source.to_lowercase()).or_default();
        let place = all.iter().position(|known| known.source == source).unwrap_or(all.len());
        let new = || Spelling { source: source.into(), fed: None, made: None, is_gone: false };
        all.extend((place == all.len()).then(new));
        &mut all[place]
    }

    pub fn feed(&mut self, source: &str, time: Micros) {
        let own = self.entry(source);
        (own.fed, own.is_gone) = (Some(own.fed.map_or(time, |oldest| oldest.min(time))), false);
    }

    pub fn make(&mut self, source: &str, time: Micros) {
        let own = self.entry(source);
        (own.made, own.is_gone) = (Some(time), false);
    }

    pub fn unmake(&mut self, source: &str) {
        self.entry(source).is_gone = true;
    }

    pub fn present(&self) -> impl Iterator<Item = &str> {
        self.0.values().flatten().filter(|it| !it.is_gone).map(|it| it.source.as_str())
    }

    /// The name under which DDL has waited for this table's first row, if that is another.
    pub fn waiting(&self, source: &str) -> Option<&str> {
        let all = self.0.get(&source.to_lowercase())?;
        let other = all.iter().find(|it| it.source != source && it.fed.is_none())?;
        (!all.iter().any(|it| it.source == source && it.made.is_some())).then_some(&other.source)
    }

    /// `makes` is the statement's time, if it gives the name to a table. `None` for a new name.
    pub fn meant(&self, typed: &str, makes: Option<Micros>) -> Option<&str> {
        let all = self.0.get(&typed.to_lowercase())?;
        let own = all.iter().find(|it| it.source == typed);
        let mut fed = all.iter().filter(|it| it.fed.is_some());
        let meant = match (fed.next(), fed.next()) {
            (Some(only), None) => {
                let made = makes.or(own.and_then(|own| own.made));
                if made > only.fed && !only.is_gone { own } else { Some(only) }
            }
            (None, _) if makes.is_none() => own.or(all.first()),
            _ => own,
        };
        meant.map(|it| it.source.as_str())
    }
}
