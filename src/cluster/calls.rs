//! A node's answers to the others' calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use prost::Message;

use super::link::{CLEAN, RELAY, REPORT, SAVE, SCAN};
use crate::backup::parts::Uploader;
use crate::engine::Node;
use crate::ops::forget::cleaner::Cleaner;
use crate::proto::{Parts, PartsWanted, Relayed, Report, Scan};
use crate::service::Instance;

/// How long a standby may take to reach the frame that it is asked to clean through.
const PATIENCE: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(20);

pub fn answer(instance: &Instance, name: &str, body: &[u8]) -> Result<Vec<u8>> {
    let node = &instance.node;
    Ok(match (name, instance.tenure.get()) {
        (REPORT, Some(tenure)) => {
            let report = Report::decode(body)?;
            let (process, session) = (report.process, report.session);
            ensure!(
                report.node != tenure.node,
                "the owner has the same name\nhint: give each its own cluster.node"
            );
            tenure.intake.hear(&report);
            let mut orders = tenure.roster.hear(report)?;
            tenure.intake.order(process, session, &mut orders);
            orders.encode_to_vec()
        }
        (RELAY, Some(tenure)) => tenure.intake.take(Relayed::decode(body)?)?.encode_to_vec(),
        (SCAN, None) => {
            let scan = Scan::decode(body)?;
            node.cuts.at(scan.frame)?.scan(&scan)?.encode_to_vec()
        }
        (SAVE, None) => save(node, PartsWanted::decode(body)?)?.encode_to_vec(),
        (CLEAN, None) => clean(node, u64::decode(body)?).map(|()| Vec::new())?,
        _ => bail!("this node has changed its role"),
    })
}

fn save(node: &Node, PartsWanted { frame, shards, cleaned }: PartsWanted) -> Result<Parts> {
    let (cut, tmp) = (node.cuts.at(frame)?, node.dir.tmp());
    let is_clean = || {
        node.cleaned
            .try_lock()
            .is_some_and(|it| *it >= cleaned && Arc::ptr_eq(cut.store(), &node.store()))
    };
    ensure!(cleaned == 0 || is_clean(), "it has yet to finish an erasure or a purge");
    let mut uploader = Uploader::new(&node.cluster_archive()?.remote, &tmp)?;
    uploader.shards(&cut, &shards)?;
    Ok(Parts { files: uploader.finish()? })
}

fn clean(node: &Node, last: u64) -> Result<()> {
    let (archive, began) = (node.cluster_archive()?, Instant::now());
    while node.catalog().progress.sequence < last {
        ensure!(began.elapsed() < PATIENCE, "it is too far behind");
        archive.go_on().map(|()| std::thread::sleep(GLANCE))?;
    }
    Cleaner { node, go_on: &|_| archive.go_on() }.standby()
}
