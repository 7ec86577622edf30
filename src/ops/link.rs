//! Finds a history's source tables in MySQL, and keys their rows as the history does.

use anyhow::{Context, Result, bail, ensure};

use super::stating::Stater;
use crate::catalog::settings::{SOURCE_COLUMN, same_name};
use crate::catalog::{Catalog, TableState, table_for};
use crate::config::Config;
use crate::decode::{RowChange, Shape};
use crate::ingest::RowEncoder;
use crate::model::cell::{Cell, Cells};
use crate::model::change::{Change, Op};
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::table_event::Kind;
use crate::proto::{Column, Dialect, Key, Layout, Settings, TableEvent};
use crate::read::frames::NO_OFFSET;
use crate::source::mysql::{Connection, SourceTable};

pub struct Link {
    pub connections: Vec<Connection>,
    pub shards: Vec<Shard>,
}

/// One source table on one server.
pub struct Shard {
    /// Its place in `Link::connections`.
    pub server: usize,
    pub table: SourceTable,
    /// Its name as the history knows it.
    pub source: String,
}

impl Link {
    pub fn open(config: &Config, catalog: &Catalog, name: &str) -> Result<Link> {
        let settings = config
            .mysql
            .as_ref()
            .context("there is no link to MySQL\nhint: set `url` under [mysql]")?;
        let connections = settings.servers.iter().map(|server| Connection::open(settings, server));
        let mut link =
            Link { connections: connections.collect::<Result<_>>()?, shards: Vec::new() };
        let known = catalog.tables.get(name).map(|state| &state.table);
        let sent = known.map(|table| table.shards()).unwrap_or_default();
        for (server, connection) in link.connections.iter_mut().enumerate() {
            for (database, table) in connection.tables()? {
                let bare = format!("{database}.{table}");
                let long =
                    sent.iter().find(|it| it.split_once(':').is_some_and(|(_, rest)| rest == bare));
                let source = long.map_or(bare, |&long| long.into());
                if table_for(config, &source).as_deref() == Some(name) {
                    link.shards.push(Shard {
                        server,
                        table: connection.describe(&database, &table)?,
                        source,
                    });
                }
            }
        }
        let servers =
            Vec::from_iter(link.connections.iter().map(|it| it.address.as_str())).join(", ");
        // Its rows would all seem to be gone.
        let has_left = |source: &str| {
            let mut events =
                known.iter().flat_map(|table| table.tombstones.iter().chain(&table.constraints));
            events.any(|it| {
                it.event.source == source
                    && matches!(it.event.kind(), Kind::Drop | Kind::Handover | Kind::Rename)
            })
        };
        let is_missing =
            |source: &&str| !has_left(source) && !link.shards.iter().any(|it| it.source == *source);
        if let Some(missing) =
            sent.into_iter().find(is_missing).or(link.shards.is_empty().then_some(name))
        {
            bail!(
                "MySQL at {servers} has no table {missing} that the user can see\nhint: grant it SELECT, and name every server in mysql.url"
            );
        }
        let merges = config.tables.get(name).is_some_and(|table| table.sources.is_some());
        ensure!(
            link.shards.len() == 1
                || (merges && !link.shards.iter().any(|it| it.source != it.table.source)),
            "several of {servers} have {name}\nhint: name only its own server in mysql.url, or merge them with `sources`"
        );
        Ok(link)
    }

    /// The latest of the servers' clocks.
    pub fn now(&mut self) -> Result<Micros> {
        self.connections.iter_mut().try_fold(Micros::MIN, |latest, it| Ok(latest.max(it.now()?)))
    }

    pub fn binlog_ends(&mut self) -> Result<Vec<String>> {
        self.connections.iter_mut().map(Connection::binlog_end).collect()
    }

    /// The shards whose definition no DDL has told.
    pub fn unknown<'l>(&'l self, state: Option<&'l TableState>) -> impl Iterator<Item = &'l Shard> {
        self.shards.iter().filter(move |shard| {
            !state.is_some_and(|state| {
                let mut events = state.table.constraints.iter().chain(state.table.takeovers());
                events.any(|it| {
                    it.event.subject() == shard.source
                        && (it.event.creates() || it.event.giver.is_some())
                })
            })
        })
    }

    /// Tells the history those shards' types, keys and foreign keys.
    pub fn tell(&self, state: Option<&TableState>, stater: &mut Stater) {
        for Shard { table, source, .. } in self.unknown(state) {
            let (origin, event) = (
                stater.origin(),
                TableEvent { source: source.clone(), ..table.definition.clone() },
            );
            stater.builder.notice(&stater.settings, origin, NO_OFFSET, event);
        }
    }
}

impl Shard {
    pub fn layout(&self, columns: impl Iterator<Item = usize>, key: Option<Key>) -> Layout {
        let column = |place: usize| {
            let (name, of) = &self.table.columns[place];
            Column { name: name.clone(), sql_type: Some(of.to_string()), ..Column::default() }
        };
        let (source, dialect) = (self.source.clone(), Dialect::Mysql.into());
        Layout { source, dialect, columns: columns.map(column).collect(), key, ..Layout::default() }
    }
}

/// Turns one shard's rows into the history's changes.
pub struct Keyer<'s> {
    pub shard: &'s Shard,
    /// The places of the columns that are read. An excluded one never leaves MySQL.
    columns: Vec<usize>,
    /// Those of the history's key, apart from `_source`.
    pub key: Vec<usize>,
    has_source: bool,
    pub encoder: RowEncoder,
}

impl<'s> Keyer<'s> {
    pub fn new(
        shard: &'s Shard,
        settings: &Settings,
        state: Option<&TableState>,
        later: Option<Key>,
    ) -> Result<Self> {
        let (known, table) =
            (state.filter(|it| it.has_rows()).map(|it| &it.writing().columns), &shard.table);
        let excluded =
            state.map_or(settings.options.exclude.clone(), |state| state.secrecy().excluded);
        let is_kept = |&place: &usize| {
            let name = &table.columns[place].0;
            !excluded.iter().any(|it| {
                same_name(it, name) || known.is_some_and(|known| known.also_names(it, name))
            })
        };
        let columns = Vec::from_iter((0..table.columns.len()).filter(is_kept));
        let has_source =
            settings.spec.under(later.as_ref()).key.iter().any(|part| part == SOURCE_COLUMN);
        let mut layout = shard.layout(columns.iter().copied(), later);
        layout
            .columns
            .extend(has_source.then(|| Column { name: SOURCE_COLUMN.into(), ..Column::default() }));
        let encoder = RowEncoder::new(settings.clone(), &Shape { layout, key: Vec::new() }, known);
        let encoder = encoder
            .map_err(anyhow::Error::msg)
            .with_context(|| format!("{} in MySQL", table.source))?
            .trusting();
        let names =
            encoder.key_columns().map(|it| it.name.clone()).filter(|it| it != SOURCE_COLUMN);
        let key = table.places(&Vec::from_iter(names))?;
        Ok(Keyer { shard, columns, key, has_source, encoder })
    }

    /// The columns to read, and those that MySQL keeps its rows in the order of.
    pub fn reading(&self) -> (Vec<usize>, Vec<usize>) {
        let table = &self.shard.table;
        (
            self.columns.clone(),
            table.places(&table.definition.key).unwrap_or_else(|_| self.key.clone()),
        )
    }

    /// Gives `take` a row that was read at `time`, with its key.
    pub fn feed(
        &mut self,
        row: Cells,
        (time, marks): (Micros, Marks),
        take: impl FnMut(&[u8], &Change),
    ) -> Result<()> {
        let source = self.has_source.then(|| Cell::text(&self.shard.source));
        let cells = Vec::from_iter(row.iter().chain(source));
        let mut change = RowChange::bare(Op::Load, time, &cells);
        change.transaction.marks = marks;
        self.encoder
            .feed(change, take)
            .map_err(anyhow::Error::msg)
            .with_context(|| format!("a row of {} in MySQL", self.shard.source))
    }
}
