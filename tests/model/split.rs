//! Two more nodes in this process, which hold half of the shards each and follow the rig's log.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;
use zipper::backup::parts::Uploader;
use zipper::backup::sound_head;
use zipper::config::Config;
use zipper::deltas::Segments;
use zipper::engine::peers::Peers;
use zipper::engine::{Mode, Node, reshape};
use zipper::model::shard::{Shards, shard_of};
use zipper::ops::forget::cleaner::Cleaner;
use zipper::proto::{Action, CheckpointFile, Operation, Scan, Scanned, Shard, action};
use zipper::service::Instance;
use zipper::store::{Cut, Elsewhere, merge};

const SHARDS: u32 = 4;
pub const SETTINGS: &str =
    "cluster = { name = 'model' }\naccess.admin_token = 'made-up-admin-token'";

thread_local! {
    pub static IS_ASKED_FOR: Cell<bool> = const { Cell::new(false) };
}

pub struct Others {
    nodes: Arc<[Node; 2]>,
    pinned: Mutex<Vec<Weak<Cut>>>,
    deltas: PathBuf,
    _root: tempfile::TempDir,
}

/// Opens the rig's directory as the owner, holding one shard, which is another each `turn`.
pub fn open(config: Arc<Config>, others: &mut Option<Arc<Others>>, turn: usize) -> Instance {
    let open = || {
        let instance = Instance::open(Arc::clone(&config), Mode::Write).unwrap();
        *instance.node.gate.write() = None;
        instance
    };
    let others = others.get_or_insert_with(|| {
        let actions = vec![Action::on("", action::Kind::Split(SHARDS))];
        open().node.writer().unwrap().operate(Operation { actions, entry: None }).unwrap();
        Arc::new(Others::copying(&config))
    });
    others.follow();
    let instance = open();
    let node = &instance.node;
    assert!(node.peers.set(Arc::clone(others) as _).is_ok());
    node.writer().unwrap().gather();
    node.take_on_settings().unwrap();
    instance.back_up(false).unwrap();
    node.flush().unwrap();
    let head = sound_head(&node.archive.as_ref().unwrap().remote).unwrap().unwrap();
    node.writer()
        .unwrap()
        .change_log(|log| log.leave_to_archive(head.first, head.sequence))
        .unwrap();
    reshape::hold(node, &[turn as u32 % SHARDS].into()).unwrap();
    instance
}

fn copy(from: &Path, to: &Path) {
    for entry in walkdir::WalkDir::new(from).into_iter().map(Result::unwrap) {
        let target = to.join(entry.path().strip_prefix(from).unwrap());
        match entry.file_type().is_dir() {
            true => std::fs::create_dir(target).unwrap(),
            false => drop(std::fs::copy(entry.path(), target).unwrap()),
        }
    }
}

impl Others {
    /// An owner that holds every shard gathers nothing, so this comes before all that removes frames too.
    fn follow(&self) {
        let log = Segments::find(&self.deltas).unwrap();
        let last = log.all().last().map_or(0, |it| it.last);
        for node in self.nodes.iter() {
            let mut frames = Vec::new();
            log.after(node.segments().1, last, |frame| {
                frames.push(Ok(frame));
                Ok(())
            })
            .unwrap();
            if !frames.is_empty() {
                node.writer().unwrap().follow(&mut frames.into_iter()).unwrap();
            }
        }
    }

    fn claim(&self) {
        let pinned = &mut *self.pinned.lock();
        pinned.retain(|it| it.strong_count() > 0);
        let frames = Vec::from_iter(pinned.iter().filter_map(|it| Some(it.upgrade()?.frame)));
        self.nodes.iter().for_each(|node| node.cuts.claim(&frames));
    }

    fn copying(config: &Config) -> Others {
        let root = tempfile::tempdir().unwrap();
        let nodes = [0, 1].map(|half| {
            let data_dir = root.path().join(half.to_string());
            copy(&config.data_dir, &data_dir);
            let node =
                Node::open(Arc::new(Config { data_dir, ..config.clone() }), Mode::Write).unwrap();
            reshape::hold(&node, &(0..SHARDS).filter(|it| it % 2 == half).collect()).unwrap();
            node
        });
        Others {
            nodes: nodes.into(),
            pinned: Mutex::default(),
            deltas: config.data_dir.join("deltas"),
            _root: root,
        }
    }
}

/// Each node's cut, with those of the shards that it has.
fn having(nodes: &[Node], frame: u64, shards: &Shards) -> Vec<(Arc<Cut>, Vec<u32>)> {
    let cuts = nodes.iter().map(|node| node.cuts.at(frame).unwrap());
    cuts.map(|cut| (Arc::clone(&cut), cut.shards.intersection(shards).copied().collect())).collect()
}

impl Peers for Others {
    fn gather(&self, own: Cut) -> (Vec<Shard>, Arc<dyn Elsewhere>) {
        let (mut counts, lacking) = (Vec::new(), &Shards::from_iter(0..SHARDS) - &own.shards);
        let own = Arc::new(own);
        self.pinned.lock().push(Arc::downgrade(&own));
        self.follow();
        self.claim();
        for node in self.nodes.iter() {
            counts.extend(
                node.catalog()
                    .progress
                    .shards
                    .iter()
                    .filter(|it| lacking.contains(&it.number))
                    .cloned(),
            );
        }
        (counts, Arc::new(Gathered { nodes: Arc::clone(&self.nodes), own, lacking }))
    }

    fn save(&self, frame: u64, shards: &Shards, _: u64) -> Result<Vec<CheckpointFile>> {
        self.follow();
        let (node, tmp) = (&self.nodes[0], self.nodes[0].dir.tmp());
        let mut uploader = Uploader::new(&node.archive.as_ref().unwrap().remote, &tmp)?;
        having(&*self.nodes, frame, shards)
            .iter()
            .try_for_each(|(cut, shards)| uploader.shards(cut, shards))?;
        uploader.finish()
    }

    fn clean(&self, _: u64) {
        self.follow();
        self.claim();
        self.nodes.iter().for_each(|node| Cleaner { node, go_on: &|_| Ok(()) }.standby().unwrap());
    }
}

struct Gathered {
    nodes: Arc<[Node; 2]>,
    own: Arc<Cut>,
    lacking: Shards,
}

impl Elsewhere for Gathered {
    fn scan(&self, scan: Scan) -> Result<Scanned> {
        let mut cuts = having(&*self.nodes, self.own.frame, &self.lacking);
        cuts.push((Arc::clone(&self.own), self.own.shards.iter().copied().collect()));
        let answers = cuts.iter().filter_map(|(cut, shards)| {
            let keys = Vec::from_iter(
                scan.keys.iter().filter(|key| shards.contains(&shard_of(key, SHARDS))).cloned(),
            );
            // Batches that are small end everywhere, even between one key's pages.
            let own =
                Scan { shards: shards.clone(), budget: scan.budget / 64, keys, ..scan.clone() };
            (own.keys.is_empty() == scan.keys.is_empty()).then(|| cut.scan(&own))
        });
        merge(answers.collect::<Result<_>>()?)
    }
}
