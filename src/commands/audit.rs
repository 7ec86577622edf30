//! `zipper audit`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::out::Field;
use super::tables::{Tables, required};
use super::{Call, Consent};
use crate::ops::audit::Difference;
use crate::progress::{Ticker, counted, grouped};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct Audit {
    #[command(flatten)]
    pub tables: Tables,
    /// Record the differences as changes, which also ends a doubt
    #[arg(long)]
    pub heal: bool,
    #[command(flatten)]
    pub consent: Consent,
}

impl Audit {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let catalog = call.instance.node.catalog();
        let states = self.tables.select(&catalog)?;
        let wanted = states.into_iter().filter(|it| it.has_source() || self.tables.spells(it));
        let mut different = Vec::new();
        for name in wanted.map(|state| state.table.name()) {
            different.extend((!self.one(call, name)?).then_some(name));
        }
        let (names, lag) = (different.join(", "), call.instance.watch.is_none().then_some(
            "`zipper run` is not running, so changes that it has not read count as differences. Otherwise "
        ));
        let is_reverted = |name: &&str| catalog.table(name).is_ok_and(|it| it.reading().has_rules);
        let repair = different.iter().any(is_reverted).then_some(
            ". That would also bring back what was reverted or skipped, so run `zipper repair` first",
        );
        ensure!(
            different.is_empty(),
            "{names} and MySQL differ\nhint: {}--heal records MySQL's rows{}",
            lag.unwrap_or_default(),
            repair.unwrap_or_default()
        );
        Ok(())
    }

    /// Returns whether it leaves the table equal to MySQL.
    fn one(&self, call: &mut Call, name: &str) -> Result<bool> {
        let (instance, catalog) = (call.instance, call.instance.node.catalog());
        let state = catalog.table(name)?;
        ensure!(
            !state.reading().is_held(),
            "{name} is held after a rewind\nhint: `zipper resume` first"
        );
        let (doubts, lost_events) =
            (catalog.doubts(state), catalog.counters(&state.table).open_gaps());
        let mut ticker = Ticker::default();
        let findings = instance.audit(name, false, &mut |rows| {
            !ticker.is_due()
                || call.out.note(format!("{name}: {} read so far", counted(rows, "row"))).is_ok()
        })?;
        let mut print = |result: &str, column: Option<&str>, rows: u64, keys: &[String]| {
            call.out.fields(&[
                ("table", name.into()),
                ("result", result.into()),
                ("column", column.into()),
                ("rows", rows.into()),
                ("sample_keys", Field::list(keys)),
            ])
        };
        print("read", None, findings.rows, &[])?;
        if findings.busy > 0 {
            print("changed at every look", None, findings.busy, &[])?;
        }
        for (difference, (rows, keys)) in &findings.differences {
            match difference {
                Difference::OnlyInMysql => print("only in MySQL", None, *rows, keys)?,
                Difference::OnlyInTable => print("only in the table", None, *rows, keys)?,
                Difference::Column(column) => print("different", Some(column), *rows, keys)?,
            }
        }
        let count = findings.count();
        if count == 0 {
            call.out.say(format!("{name} equals MySQL."))?;
        }
        let closed = findings.differences.get(&Difference::OnlyInTable).map_or(0, |it| it.0);
        let question = format!(
            "This would close {} of {name}, as MySQL has only {}. Is that the right server?",
            counted(closed, "row"),
            grouped(findings.rows)
        );
        let consent =
            Consent { yes: self.consent.yes || closed <= findings.rows, ..self.consent.clone() };
        if !self.heal || !call.confirm(&consent, question)? {
            return Ok(count == 0);
        }
        let detail = format!("{} read from MySQL", counted(findings.rows, "row"));
        let entry = call.log_entry(
            "audit --heal",
            &consent,
            vec![name.into()],
            detail,
            &[("rows_healed", count)],
        );
        findings.heal(&instance.node, name, (&doubts, lost_events), Some(entry))?;
        if count > 0 {
            call.out.say(format!("Healed {} of {name}.", counted(count, "row")))?;
        }
        Ok(true)
    }
}
