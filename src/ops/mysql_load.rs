//! The first load from MySQL, beside the stream.
//!
//! Each chunk is dated after it was read. A change that it may or may not have seen is then no
//! later than it, and a loaded row counts only for what no earlier change has told. So the two agree
//! whichever arrives first, with no lock and no waiting.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::link::{Keyer, Link, Shard};
use super::stating::Stater;
use crate::catalog::settings::{self, Overrides, configured_source_zone};
use crate::engine::Node;
use crate::model::transaction::Marks;
use crate::proto::{Action, Loading, LogEntry, Operation, Settings, action};
use crate::source::mysql::Scan;

pub struct MysqlLoad<'a> {
    node: &'a Node,
    link: Link,
    pub settings: Settings,
}

impl<'a> MysqlLoad<'a> {
    pub fn prepare(node: &'a Node, name: &str, overrides: &Overrides) -> Result<Self> {
        let (config, catalog) = (&node.config, node.catalog());
        let mut link = Link::open(config, &catalog, name)?;
        let shard = &link.shards[0];
        let layout = shard.layout(0..shard.table.columns.len(), None);
        let mut hints = catalog.hints(name);
        let settings = match catalog.table(name) {
            Ok(state) => {
                settings::check_overrides(
                    (&state.table.spec, &hints.later_keys),
                    overrides,
                    &layout,
                )?;
                state.settings()
            }
            Err(_) => {
                hints.learn(&shard.table.definition);
                let mut new = settings::created(config, name, &layout, overrides, &hints)
                    .map_err(anyhow::Error::msg)?;
                if configured_source_zone(config, name).is_none() {
                    new.options.source_time_zone =
                        link.connections[0].zone()?.unwrap_or(new.options.source_time_zone);
                }
                new
            }
        };
        Ok(MysqlLoad { node, link, settings })
    }

    pub fn sources(&self) -> Vec<String> {
        let place = |shard: &Shard| {
            format!("{}/{}", self.link.connections[shard.server].address, shard.source)
        };
        self.link.shards.iter().map(place).collect()
    }

    /// `go_on` is told how many rows have been stored, and may stop it. Returns how many were.
    pub fn run(
        mut self,
        entry: impl FnOnce(u64) -> LogEntry,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<u64> {
        let (node, catalog, name) = (self.node, self.node.catalog(), &self.settings.spec.name);
        let state = catalog.tables.get(name).map(|state| &**state);
        let later = state.and_then(|state| catalog.present_key(state));
        let began = self.link.now()?;
        let resumed = |place: String| {
            let known =
                state.and_then(|state| state.table.loading.iter().find(|it| it.place == place));
            known.cloned().unwrap_or(Loading { place, began, after: Vec::new(), is_done: false })
        };
        let mut all = Vec::from_iter(self.sources().into_iter().map(resumed));
        let act = |loading: &Loading| Action::on(name, action::Kind::Loading(loading.clone()));
        let mut stater = Stater::new(state, self.settings.clone(), "mysql");
        stater.builder.table(&self.settings);
        self.link.tell(state, &mut stater);
        // A shard that has gone since the load began is done.
        let gone = state
            .iter()
            .flat_map(|it| &it.table.loading)
            .filter(|it| !all.iter().any(|own| own.place == it.place));
        let gone = Vec::from_iter(gone.map(|it| Loading { is_done: true, ..it.clone() }));
        let mut actions = Vec::from_iter(all.iter().chain(&gone).map(act));
        let mut rows = 0;
        for (shard, loading) in self.link.shards.iter().zip(&mut all).filter(|(_, it)| !it.is_done)
        {
            let mut keyer = Keyer::new(shard, &self.settings, state, later.clone())?;
            let (columns, order) = keyer.reading();
            let mut scan = Scan::new(&shard.table, &columns, order);
            scan.after.clone_from(&loading.after);
            let (connection, layout) =
                (&mut self.link.connections[shard.server], keyer.encoder.layout.clone());
            loop {
                let started = Instant::now();
                let Some(batch) = scan.next(connection)? else { break };
                let (took, time) = (started.elapsed(), connection.now()?);
                for row in batch.rows() {
                    keyer.feed(row, (time, Marks::FILLS), |key, change| {
                        _ = stater.change(&layout, key, change)
                    })?;
                }
                // A hashed key may not be stored, so such a load can only begin again.
                if !keyer.encoder.hashes_key() {
                    loading.after.clone_from(&scan.after);
                }
                actions.push(act(loading));
                stater.commit(
                    &mut node.writer()?,
                    Some(Operation { actions: std::mem::take(&mut actions), entry: None }),
                )?;
                rows += batch.rows().len() as u64;
                ensure!(go_on(rows), "the load was stopped\nhint: run it again, and it carries on");
                // MySQL has at least half of the time to itself.
                std::thread::sleep((took * 2).saturating_sub(started.elapsed()));
            }
            loading.is_done = true;
            actions.push(act(loading));
        }
        stater
            .commit(&mut node.writer()?, Some(Operation { actions, entry: Some(entry(rows)) }))?;
        Ok(rows)
    }
}
