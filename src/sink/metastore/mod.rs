//! The calls that zipper makes of a Hive metastore. Hive 2.3 to 4 all have them.

mod connection;
mod kerberos;
mod table;
mod wire;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

pub use connection::Refusal;
pub use table::{Column, Format, Partition, Storage, Table, parameters};

use crate::config::{CatalogOptions, WarehouseName};
use crate::model::time::now;
use connection::{Connection, unless};
use wire::{Fields, Value};

const EXCLUSIVE: Value = Value::Int(3);
const TABLE_LEVEL: Value = Value::Int(2);
const ACQUIRED: i64 = 1;
/// After this the metastore would take a lock back itself, but many run without the thread that does.
const LOCK_LIFE_MS: i64 = 300_000;
const AGENT: &str = "zipper-";
const PARTITIONS_AT_ONCE: usize = 500;

pub struct Metastore {
    connection: Connection,
    timeout: Duration,
}

fn named(name: &WarehouseName) -> Fields {
    Fields::default().with(1, &name.database[..]).with(2, &name.table[..])
}

/// Otherwise the metastore lists the files of all that is altered.
fn context(more: &[(&str, &str)]) -> Value {
    Fields::default()
        .with(1, &parameters(more.iter().chain(&[("DO_NOT_UPDATE_STATS", "true")])))
        .into()
}

impl Metastore {
    pub fn open(servers: &[(String, u16)], options: &CatalogOptions) -> Result<Metastore> {
        Ok(Metastore {
            connection: Connection::open(servers, options)?,
            timeout: options.timeout.0,
        })
    }

    pub fn user(&self) -> &str {
        &self.connection.user
    }

    /// Makes the database if there is none, and returns its location.
    pub fn database(&mut self, name: &str) -> Result<String> {
        if unless(1, self.connection.call("get_database", [name.into()]))?.is_none() {
            let database = Fields::default().with(1, name).with(4, &parameters(&[]));
            let database = database.with(6, self.user()).with(7, Value::Int(1));
            unless(1, self.connection.call("create_database", [database.into()]))?;
        }
        Ok(self.connection.call("get_database", [name.into()])?.child(0).text(3))
    }

    pub fn table(&mut self, name: &WarehouseName) -> Result<Option<Table>> {
        let found = unless(2, self.connection.call("get_table_req", [named(name).into()]))?;
        Ok(found.map(|answer| Table(answer.child(0).child(1))))
    }

    /// False if the name is taken.
    pub fn create(&mut self, table: Table) -> Result<bool> {
        Ok(unless(1, self.connection.call("create_table", [table.0.into()]))?.is_some())
    }

    /// Newer metastores refuse it unless a parameter is still as `expected`.
    pub fn alter(
        &mut self,
        name: &WarehouseName,
        to: Table,
        expected: Option<(&str, &str)>,
    ) -> Result<()> {
        let context = match expected {
            Some((key, value)) => {
                context(&[("expected_parameter_key", key), ("expected_parameter_value", value)])
            }
            None => context(&[]),
        };
        let arguments = [name.database[..].into(), name.table[..].into(), to.0.into(), context];
        self.connection.call("alter_table_with_environment_context", arguments).map(drop)
    }

    /// Its files stay.
    pub fn drop_table(&mut self, name: &WarehouseName) -> Result<()> {
        let arguments = [name.database[..].into(), name.table[..].into(), Value::Bool(false)];
        unless(1, self.connection.call("drop_table", arguments)).map(drop)
    }

    /// Each as `column=value`.
    pub fn partitions(&mut self, name: &WarehouseName) -> Result<Vec<String>> {
        let arguments = [name.database[..].into(), name.table[..].into(), Value::Short(-1)];
        Ok(self
            .connection
            .call("get_partition_names", arguments)?
            .items(0)
            .iter()
            .map(Value::text)
            .collect())
    }

    pub fn add_partitions(&mut self, name: &WarehouseName, partitions: &[Partition]) -> Result<()> {
        partitions.chunks(PARTITIONS_AT_ONCE).try_for_each(|some| {
            let some = Vec::from_iter(some.iter().map(|it| it.fields(name)));
            self.connection.call("add_partitions", [some.into()]).map(drop)
        })
    }

    /// In one transaction.
    pub fn alter_partitions(
        &mut self,
        name: &WarehouseName,
        partitions: &[Partition],
    ) -> Result<()> {
        let all = Vec::from_iter(partitions.iter().map(|it| it.fields(name)));
        let arguments = [name.database[..].into(), name.table[..].into(), all.into(), context(&[])];
        self.connection.call("alter_partitions_with_environment_context", arguments).map(drop)
    }

    /// Its files stay.
    pub fn drop_partition(&mut self, name: &WarehouseName, partition: &str) -> Result<()> {
        let arguments =
            [name.database[..].into(), name.table[..].into(), partition.into(), Value::Bool(false)];
        unless(1, self.connection.call("drop_partition_by_name", arguments)).map(drop)
    }

    /// Works under the table's lock. No two living processes may be the same `holder`, so that a lock
    /// which it has already is known to be left over from a kill.
    pub fn locked<T>(
        &mut self,
        name: &WarehouseName,
        holder: u64,
        work: impl FnOnce(&mut Metastore) -> Result<T>,
    ) -> Result<T> {
        let (agent, host) =
            (format!("{AGENT}{holder:016x}"), whoami::hostname().unwrap_or("unknown".into()));
        let component = Fields::default().with(1, EXCLUSIVE).with(2, TABLE_LEVEL);
        let component = component.with(3, &name.database[..]).with(4, &name.table[..]);
        let request =
            Fields::default().with(1, vec![component]).with(3, self.user()).with(4, &host[..]);
        let lock = self.connection.call("lock", [request.with(5, &agent[..]).into()]).map_err(|error| {
            anyhow!(
                "cannot lock {name}: {error}\nhint: a metastore with no lock tables needs `lock = false` in \
                 export.catalog_options, which is safe from Hive 2.3.10 and 4 on"
            )
        });
        let mut lock = lock?.child(0);
        let (id, began) = (lock.number(1), Instant::now());
        let done = (|| {
            while lock.number(2) != ACQUIRED {
                let all = self.connection.call("show_locks", [named(name).into()])?.child(0);
                for other in all.items(1).iter().map(Value::fields).filter(|it| it.number(1) != id)
                {
                    let is_old = now() / 1000 - other.number(8) > LOCK_LIFE_MS;
                    if other.text(13) == agent || (other.text(13).starts_with(AGENT) && is_old) {
                        self.unlock(other.number(1))?;
                    } else if began.elapsed() > self.timeout {
                        bail!(
                            "{name} is locked by {} on {}\nhint: wait for that job; `SHOW LOCKS` in Hive lists lock {}",
                            other.text(10),
                            other.text(11),
                            other.number(1)
                        );
                    }
                }
                std::thread::sleep(Duration::from_millis(100));
                let request = Fields::default().with(1, Value::Long(id));
                lock = self.connection.call("check_lock", [request.into()])?.child(0);
            }
            work(self)
        })();
        if let Err(error) = self.unlock(id) {
            tracing::warn!("{name} stays locked until the next export: {error:#}");
        }
        done
    }

    fn unlock(&mut self, id: i64) -> Result<()> {
        let request = Fields::default().with(1, Value::Long(id));
        unless(1, self.connection.call("unlock", [request.into()])).map(drop)
    }
}
