//! What the owner knows of the other nodes, which is only what they have told it. Nothing that it gets
//! wrong can harm the history: at worst a shard is copied for nothing, or cannot be read for a while.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::{Condvar, Mutex};

use crate::model::shard::Shards;
use crate::proto::{Orders, Report, Shard, Wanted};

/// An answer is kept back for this long while there is nothing new.
const HELD_BACK: Duration = Duration::from_secs(1);
const SILENT: Duration = Duration::from_secs(5);
const FORGOTTEN: Duration = Duration::from_secs(3600);
const GLANCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Roster {
    state: Mutex<State>,
    changed: Condvar,
    /// The nodes that have finished the last cleaning.
    pub cleaned: Mutex<Vec<String>>,
}

#[derive(Default)]
struct State {
    peers: BTreeMap<String, Peer>,
    tip: u64,
    pinned: Vec<Weak<u64>>,
    wanted: BTreeMap<String, Shards>,
    /// Counts the changes that every node should hear of at once.
    edition: u64,
    is_closed: bool,
}

struct Peer {
    report: Report,
    heard: Instant,
}

#[derive(Clone, PartialEq)]
pub struct Standby {
    pub node: String,
    pub url: String,
    pub process: u64,
    pub frame: u64,
    pub shards: Shards,
    pub is_split: bool,
    pub settings: u64,
    /// It answers, and follows the journal.
    pub is_present: bool,
}

impl Peer {
    fn answers(&self) -> bool {
        self.heard.elapsed() < SILENT
    }

    fn standby(&self) -> Standby {
        let Report {
            ref node,
            ref url,
            process,
            frame,
            ref shards,
            settings,
            is_out,
            is_split,
            ..
        } = self.report;
        let (shards, is_present) =
            (shards.iter().map(|it| it.number).collect(), self.answers() && !is_out);
        Standby {
            node: node.clone(),
            url: url.clone(),
            process,
            frame,
            shards,
            is_split,
            settings,
            is_present,
        }
    }

    fn readable_at(&self, frame: u64) -> Shards {
        let cut = self.report.cuts.iter().find(|it| it.frame == frame && self.answers());
        cut.iter().flat_map(|it| &it.shards).copied().collect()
    }
}

impl Roster {
    /// Returns once there is something to tell that node, or it is time to hear from it again.
    pub fn hear(&self, report: Report) -> Result<Orders> {
        let (node, frame, mut state) = (report.node.clone(), report.frame, self.state.lock());
        let is_taken = |it: &Peer| it.standby().is_present && it.report.url != report.url;
        ensure!(
            !state.peers.get(&node).is_some_and(is_taken),
            "another node has the same name\nhint: give each its own cluster.node"
        );
        let (edition, is_out) = (state.edition, report.is_out);
        state.peers.retain(|_, it| it.heard.elapsed() < FORGOTTEN);
        state.peers.insert(node.clone(), Peer { report, heard: Instant::now() });
        self.changed.notify_all();
        let is_quiet =
            |it: &mut State| it.tip <= frame && it.edition == edition && !it.is_closed && !is_out;
        self.changed.wait_while_for(&mut state, is_quiet, HELD_BACK);
        Ok(Orders {
            tip: state.tip,
            pinned: state.pinned.iter().filter_map(|it| Some(*it.upgrade()?)).collect(),
            wanted: state
                .wanted
                .get(&node)
                .map(|it| Wanted { shards: it.iter().copied().collect() }),
            ..Orders::default()
        })
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    /// The journal has reached this frame.
    pub fn announce(&self, tip: u64) {
        self.change(|state| state.tip = tip);
    }

    /// Has every node ask for its orders.
    pub fn rouse(&self) {
        self.change(|state| state.edition += 1);
    }

    pub fn want(&self, wanted: BTreeMap<String, Shards>) {
        if std::mem::replace(&mut self.state.lock().wanted, wanted.clone()) != wanted {
            self.rouse();
        }
    }

    /// Ends all waiting, for good.
    pub fn close(&self) {
        self.change(|state| state.is_closed = true);
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub fn standbys(&self) -> Vec<Standby> {
        self.state.lock().peers.values().map(Peer::standby).collect()
    }

    /// Whether a call to that process is no longer worth waiting for.
    pub fn has_lost(&self, standby: &Standby) -> bool {
        let state = self.state.lock();
        let is_there = |it: &Peer| it.answers() && it.report.process == standby.process;
        state.is_closed || !state.peers.get(&standby.node).is_some_and(is_there)
    }

    /// Keeps a frame readable on every node, until the result is dropped.
    pub fn pin(&self, frame: u64) -> Arc<u64> {
        let (pin, pinned) = (Arc::new(frame), &mut self.state.lock().pinned);
        pinned.retain(|it| it.strong_count() > 0);
        pinned.push(Arc::downgrade(&pin));
        pin
    }

    /// Waits until each shard has reached the newest frame on some node, or has none that is following.
    /// Returns the counts of those that have.
    pub fn await_frame(&self, frame: u64, shards: &Shards) -> Vec<Shard> {
        let (mut state, mut found) = (self.state.lock(), BTreeMap::new());
        loop {
            let mut coming = Shards::new();
            for peer in state.peers.values() {
                let (ready, Standby { is_present, .. }) = (peer.readable_at(frame), peer.standby());
                for shard in peer.report.shards.iter().filter(|it| shards.contains(&it.number)) {
                    if peer.report.frame == frame && ready.contains(&shard.number) {
                        found.entry(shard.number).or_insert_with(|| shard.clone());
                    } else if is_present && peer.report.frame < frame {
                        coming.insert(shard.number);
                    }
                }
            }
            if state.is_closed || coming.iter().all(|it| found.contains_key(it)) {
                return found.into_values().collect();
            }
            self.changed.wait_for(&mut state, GLANCE);
        }
    }

    /// Few nodes that have those shards between them, as far as any but the `shunned` can be read at the frame.
    pub fn cover(&self, frame: u64, shards: &Shards, shunned: &[u64]) -> Vec<(Standby, Shards)> {
        let (state, mut left, mut chosen) = (self.state.lock(), shards.clone(), Vec::new());
        let fit = state.peers.values().filter(|it| !shunned.contains(&it.report.process));
        let fit = Vec::from_iter(fit.map(|peer| (peer, peer.readable_at(frame))));
        while let Some((peer, its)) = (fit.iter().map(|(peer, its)| (peer, its & &left)))
            .max_by_key(|(_, its)| its.len())
            .filter(|(_, its)| !its.is_empty())
        {
            left = &left - &its;
            chosen.push((peer.standby(), its));
        }
        chosen
    }
}
