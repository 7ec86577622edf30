//! What frames do to the catalog's tables.

mod actions;
mod events;
mod flags;

use super::tables::Tables;
use crate::model::packed::Malformed;
use crate::model::time::{Micros, SECOND};
use crate::proto::{
    FrameHeader, Layout, Noted, OptionsSince, SeenLayout, ServerSince, Settings, Table,
};
use crate::zip::entry::{self, Stream};

/// How finely a layout's newest time is kept, so that the table is seldom written for it.
const ROUNDING: Micros = 300 * SECOND;

impl Tables {
    /// Creates the table, or takes over the settings that may change.
    pub fn settle(&mut self, settings: &Settings, header: &FrameHeader, next_id: &mut u32) {
        let Settings { spec, options } = settings;
        let since = || OptionsSince { serial: header.first_serial, options: options.clone() };
        let Some(table) = self.get(&spec.name) else {
            let (id, created) = (*next_id, header.sequence);
            let table = Table {
                id,
                spec: spec.clone(),
                created,
                option_history: vec![since()],
                ..Table::default()
            };
            self.edited.insert(spec.name.clone(), table);
            if let Some(rowless) = self.rowless.as_mut().filter(|_| spec.key.is_empty()) {
                rowless.entry(spec.name.to_lowercase()).or_default().push(spec.name.clone());
            }
            *next_id += 1;
            return;
        };
        let respecified = table.layouts.is_empty() && !spec.key.is_empty() && table.spec != *spec;
        let reconfigured = table.options() != options;
        if (respecified || reconfigured)
            && let Some(table) = self.edit(&spec.name)
        {
            if respecified {
                table.spec = spec.clone();
            }
            table.option_history.extend(reconfigured.then(since));
        }
    }

    /// The table's id and the layout's place in it, for rows that arrive from `serial` on.
    pub fn see(
        &mut self,
        name: &str,
        layout: &Layout,
        (stream, producer): (Stream, Option<u32>),
        serial: u64,
        (server, oldest, newest): (u64, Micros, Option<Micros>),
    ) -> Result<(u32, u32), Malformed> {
        self.adopt_namesakes(name);
        let table = self.get(name).ok_or(Malformed)?;
        let newest = newest.filter(|_| layout.feeder().is_some()).map(|it| it - it % ROUNDING);
        let known = table.layouts.iter().rposition(|seen| seen.layout == *layout);
        let (id, index) = (table.id, known.unwrap_or(table.layouts.len()));
        let partition = entry::partition(stream).filter(|p| !table.partitions.contains(p));
        let known = known.map(|index| &table.layouts[index]);
        let producer = producer.filter(|it| known.is_none_or(|seen| !seen.producers.contains(it)));
        let is_older = |seen: &SeenLayout| {
            !seen.servers.iter().any(|it| it.server == server && it.oldest <= oldest)
        };
        let server =
            (server != 0 && known.is_none_or(is_older)).then_some(ServerSince { server, oldest });
        if partition.or(producer).is_some()
            || server.is_some()
            || known.is_none_or(|seen| oldest < seen.oldest || newest > seen.newest)
        {
            let table = self.edit(name).ok_or(Malformed)?;
            table.partitions.extend(partition);
            match table.layouts.get_mut(index) {
                Some(seen) => seen.oldest = seen.oldest.min(oldest),
                None => table.layouts.push(SeenLayout {
                    layout: layout.clone(),
                    first_serial: serial,
                    oldest,
                    ..SeenLayout::default()
                }),
            }
            let SeenLayout { producers, servers, newest: known, .. } = &mut table.layouts[index];
            *known = newest.max(*known);
            producers.extend(producer);
            servers.retain(|known| server.is_none_or(|it| it.server != known.server));
            servers.extend(server);
            servers.sort_by_key(|it| it.server);
        }
        Ok((id, index as u32))
    }

    /// A server that ignores case logs DDL as it was typed. What came before a table's first row
    /// has waited under that spelling.
    fn adopt_namesakes(&mut self, name: &str) {
        let is_new = |table: &Table| {
            table.layouts.is_empty() && !table.schema_changes.iter().any(|it| it.event.creates())
        };
        if !self.get(name).is_some_and(is_new) {
            return;
        }
        for other in self.rowless_namesakes(name) {
            let Some(Table { schema_changes, tombstones, constraints, .. }) = self.get(&other)
            else {
                continue;
            };
            let mut events = [schema_changes, tombstones, constraints].map(Vec::clone).concat();
            if !events.iter().any(|it| it.event.creates.is_some() || it.event.giver.is_some()) {
                continue;
            }
            events.sort_by_key(|noted| (noted.serial, noted.event.nth));
            events.dedup_by_key(|noted| (noted.serial, noted.event.nth));
            self.remove(&other);
            for Noted { mut event, serial, stream, .. } in events {
                let names =
                    [Some(&mut event.source), event.renamed_to.as_mut()].into_iter().flatten();
                names.filter(|it| **it == other).for_each(|it| *it = name.into());
                self.note(name, &event, (serial, stream), false);
            }
        }
    }
}
