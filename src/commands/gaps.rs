//! `zipper accept-gap`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Call, Consent};
use crate::catalog::TableState;
use crate::config::Kafka;
use crate::proto::table_event::Kind;
use crate::proto::{Action, Frame, Operation, TableEvent, action};
use crate::source::kafka::find_gaps;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct AcceptGap {
    /// The topic whose records expired, or that was created again
    #[arg(long)]
    pub topic: String,
    /// The brokers, if the configuration does not name them
    #[arg(long, value_name = "HOST:PORT,...")]
    pub brokers: Option<String>,
    #[command(flatten)]
    pub consent: Consent,
}

impl AcceptGap {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let (node, topic) = (&call.instance.node, &self.topic);
        ensure!(
            call.instance.watch.is_none() || node.config.cluster.is_some(),
            "`zipper run` is consuming, so it has met no gap\nhint: it stops when it does"
        );
        let configured = &node.config.kafka;
        let brokers = self.brokers.clone().unwrap_or(configured.brokers.clone());
        let kafka = Kafka { brokers, topics: vec![topic.clone()], ..configured.clone() };
        let catalog = node.catalog();
        let mut gaps = find_gaps(&kafka, &catalog.progress.cursors)?;
        gaps.retain(|gap| gap.resume.topic == *topic);
        ensure!(!gaps.is_empty(), "{topic} has no gap, so nothing was changed");
        let mut causes: Vec<&str> = gaps.iter().map(|gap| gap.cause.as_str()).collect();
        causes.dedup();
        causes.iter().try_for_each(|cause| call.out.say(cause))?;
        // Naming the topic is consent enough: the message that stopped `run` said what it means.
        if !call.confirm(&Consent { yes: true, ..self.consent.clone() }, String::new())? {
            return Ok(());
        }
        let cursors = || (0..).zip(&catalog.progress.cursors).filter(|(_, at)| at.topic == *topic);
        let is_fed = |state: &&Arc<TableState>| {
            let kin = catalog.kin(&state.table);
            cursors().any(|(place, _)| kin.iter().any(|table| table.partitions.contains(&place)))
        };
        // A topic that has brought no rows may have held any table's DDL.
        let has_rows = catalog.with_rows().any(|state| is_fed(&state));
        let states = Vec::from_iter(catalog.listed().filter(|state| !has_rows || is_fed(state)));
        let read =
            cursors().filter(|(_, at)| gaps.iter().any(|gap| gap.resume.partition == at.partition));
        let read =
            read.filter_map(|(place, _)| catalog.progress.clocks.get(place as usize)?.newest).min();
        let actions = states.iter().map(|state| {
            let (table, newest) =
                (state.table.name().to_owned(), catalog.counters(&state.table).newest);
            let warning = Some(format!(
                "records of {topic} were lost before they were read (frame {})",
                catalog.progress.sequence
            ));
            let (kind, time) = (Kind::Warning.into(), read.or(newest).unwrap_or(0) + 1);
            let event =
                TableEvent { kind, source: table.clone(), time, warning, ..Default::default() };
            Action::on(&table, action::Kind::Doubt(event))
        });
        let tables = states.iter().map(|state| state.table.name().to_owned()).collect();
        let entry = call.log_entry(
            "accept-gap",
            &self.consent,
            tables,
            causes.join("; "),
            &[("partitions", gaps.len() as u64)],
        );
        let operation = Some(Operation { actions: actions.collect(), entry: Some(entry) });
        let cursors = gaps.iter().map(|gap| gap.resume.clone()).collect();
        node.writer()?.commit_frame(Frame { cursors, operation, ..Frame::default() })?;
        call.out.say(format!(
            "`zipper run` will carry on from the oldest record of {topic}. Its tables are in doubt \
             until a new snapshot, `zipper load --full` of a dump, or `zipper audit --heal`."
        ))
    }
}
