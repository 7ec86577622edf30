//! Takes erased keys out of the index.

use std::sync::Arc;

use anyhow::Result;
use prost::Message;

use super::slots::Part;
use crate::catalog::TableState;
use crate::model::change::Change;
use crate::model::time::Micros;
use crate::proto::Removal;
use crate::read::View;
use crate::store::Index;

/// `tables` are those that the keys were erased from.
pub fn forget(view: &View, tables: &[Arc<TableState>]) -> Result<()> {
    let (erased, mut index) = (view.erased()?, Index::beside(&view.snapshot));
    // A new life needs its entries.
    let is_erased = |key: &[u8], time: Option<Micros>| {
        let (mut is_erased, mut is_alive) = (false, false);
        for state in tables {
            let Some(erasure) = erased.key(&state.table.spec, key)? else { continue };
            is_erased = true;
            is_alive |= time.is_none_or(|time| time > erasure.through)
                && !view.snapshot.timelines(state.table.id).whole(key)?.stored.is_empty();
        }
        anyhow::Ok(is_erased && !is_alive)
    };
    let mut gone = Vec::new();
    for state in view.catalog.stored() {
        let (table, is_own) = (state.table.id, |id| tables.iter().any(|it| it.table.id == id));
        let keyed = [(Part::Child, 8), (Part::Marker, 0), (Part::Doubt, 8)];
        for (part, slot) in keyed.into_iter().filter(|_| is_own(table)) {
            index.each(&part.key(table, None, &[]), |rest, _| {
                gone.extend(is_erased(&rest[slot..], None)?.then(|| part.key(table, None, rest)));
                Ok(None)
            })?;
        }
        for part in [Part::Removal, Part::Half] {
            index.each(&part.key(table, None, &[]), |rest, bytes| {
                let removal = Removal::decode(bytes)?;
                // The insert of a change of key names neither its table nor its time.
                let time = Change::unpack(&removal.change).ok().map(|change| change.time);
                let is_gone =
                    (time.is_none() || is_own(removal.table)) && is_erased(&removal.key, time)?;
                gone.extend(is_gone.then(|| part.key(table, None, rest)));
                Ok(None)
            })?;
        }
    }
    gone.into_iter().for_each(|key| index.remove(key));
    index.flush()
}
