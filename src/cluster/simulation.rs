//! Nodes that take over from each other at random, over a store that stalls and fails. Each call of the
//! store is one step, and a seed chooses whose turn it is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use parking_lot::{Condvar, Mutex};

use super::journal::{Foreign, Journal, Objects, Owner, Replica};
use crate::deltas::{Frames, Packed, RawFrame, Tip};

const NODES: usize = 3;
const STEPS: u64 = 1500;

struct World {
    random: fastrand::Rng,
    objects: BTreeMap<String, Vec<u8>>,
    /// A beginning of the log, as frames' bytes. It may end anywhere.
    backup: Vec<Vec<u8>>,
    /// The checksum of each frame that any node has taken into its log.
    agreed: Vec<u64>,
    step: u64,
    turn: usize,
    asleep_until: [u64; NODES],
    terms: u64,
    fault: Option<String>,
}

#[derive(Clone, Copy)]
struct Store<'a> {
    shared: &'a (Mutex<World>, Condvar),
    node: usize,
}

impl Store<'_> {
    /// May fail before the call takes effect, or after.
    fn call<T>(&self, effect: impl FnOnce(&mut World) -> T) -> Result<T> {
        let (world, turned) = self.shared;
        let mut world = world.lock();
        world.step += 1;
        if world.random.u32(..40) == 0 {
            world.asleep_until[self.node] = world.step + world.random.u64(..300);
        }
        if world.random.u32(..3) == 0 || world.asleep_until[self.node] > world.step {
            let (first, step) = (world.random.usize(..NODES), world.step);
            let all = (0..NODES).map(|it| (first + it) % NODES);
            world.turn = all.min_by_key(|&it| world.asleep_until[it].max(step)).unwrap();
        }
        turned.notify_all();
        turned.wait_while(&mut world, |it| it.turn != self.node && it.step < STEPS);
        ensure!(world.step < STEPS && world.random.u32(..150) > 0, "the request is lost");
        let answer = effect(&mut world);
        ensure!(world.random.u32(..150) > 0, "the answer is lost");
        Ok(answer)
    }

    fn chance(&self, one_in: u32) -> bool {
        self.shared.0.lock().random.u32(..one_in) == 0
    }
}

impl Objects for Store<'_> {
    fn read(&self, name: &str, part: Option<Range<u64>>) -> Result<Option<Vec<u8>>> {
        let of = |bytes: &Vec<u8>| match part {
            Some(Range { start, end }) => bytes[start as usize..end as usize].to_vec(),
            None => bytes.clone(),
        };
        self.call(|it| it.objects.get(name).map(of))
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        self.call(|it| {
            it.objects.get(name).cloned().or_else(|| it.objects.insert(name.into(), bytes))
        })
    }

    fn upload(&self, name: &str, file: &Path) -> Result<()> {
        self.call(|it| drop(it.objects.insert(name.into(), std::fs::read(file).unwrap())))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let inside = |name: &String| Some(name.strip_prefix(folder)?.strip_prefix('/')?.into());
        self.call(|it| it.objects.keys().filter_map(inside).collect())
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.call(|it| drop(it.objects.remove(name)))
    }
}

struct Disk<'a> {
    store: Store<'a>,
    frames: Vec<(Tip, Vec<u8>)>,
}

impl Replica for Disk<'_> {
    fn tip(&self) -> Tip {
        self.frames.last().map(|it| it.0).unwrap_or_default()
    }

    fn take(&mut self, frames: &mut Frames) -> Result<()> {
        for frame in frames {
            let (frame, mut bytes) = (frame?, Vec::new());
            ensure!(self.tip().precedes(&frame), Foreign);
            // A crash can keep only some of a commit's frames.
            ensure!(!self.store.chance(100), "it has crashed");
            let mut world = self.store.shared.0.lock();
            match world.agreed.get(self.frames.len()) {
                Some(&agreed) => ensure!(agreed == frame.checksum, Foreign),
                None => world.agreed.push(frame.checksum),
            }
            frame.write(&mut bytes)?;
            self.frames.push(((&frame).into(), bytes));
        }
        Ok(())
    }

    fn follow_backup(&mut self) -> Result<(u64, u64)> {
        let backup = self.store.call(|it| it.backup.clone())?;
        self.take(&mut RawFrame::all(
            &backup.get(self.frames.len()..).unwrap_or_default().concat()[..],
        ))?;
        Ok((
            backup.len() as u64,
            backup.len().checked_sub(1).map_or(0, |last| self.frames[last].0.checksum),
        ))
    }
}

/// One process's life, which any failure ends.
fn live(journal: &Journal<Store>, disk: &mut Disk, process: u64) -> Result<()> {
    let store = journal.store;
    journal.locate(disk)?;
    while !store.chance(12) {
        if journal.follow(disk)?.is_none() {
            journal.locate(disk)?;
        }
    }
    let term = journal.take_over(
        disk,
        &Owner {
            cluster: String::new(),
            node: store.node.to_string(),
            url: String::new(),
            process,
        },
    )?;
    store.shared.0.lock().terms += 1;
    loop {
        let (mut tip, count) = (disk.tip(), 1 + usize::from(store.chance(2)) * 2);
        let mut frames = (0..count).map(|_| {
            let body = format!("{} {process}", store.node).into();
            let frame = tip.followed_by(Packed { spans: Vec::new(), serials: 1, body }, 0, false);
            tip = (&frame).into();
            Ok(frame)
        });
        disk.take(&mut RawFrame::all(journal.commit(term, &mut frames)?))?;
        if store.chance(3) {
            let copied = disk.frames.len() - usize::from(store.chance(3));
            let copy = |it: &mut World| {
                it.backup.extend(
                    disk.frames[..copied].iter().skip(it.backup.len()).map(|it| it.1.clone()),
                )
            };
            store.call(copy)?;
            journal.trim(copied as u64)?;
        }
        if store.chance(60) {
            bail!("it is killed");
        }
    }
}

/// Returns how many frames and terms there were.
fn run(seed: u64) -> (usize, u64) {
    let (objects, backup, agreed, asleep_until) = Default::default();
    let random = fastrand::Rng::with_seed(seed);
    let world = World {
        random,
        objects,
        backup,
        agreed,
        step: 0,
        turn: 0,
        asleep_until,
        terms: 0,
        fault: None,
    };
    let (shared, tmp) = (&(Mutex::new(world), Condvar::new()), tempfile::tempdir().unwrap());
    std::thread::scope(|scope| {
        for node in 0..NODES {
            let journal =
                Journal { store: Store { shared, node }, tmp: tmp.path().into(), largest: 100 };
            scope.spawn(move || {
                let mut disk = Disk { store: journal.store, frames: Vec::new() };
                shared.1.wait_while(&mut shared.0.lock(), |it| it.turn != node && it.step < STEPS);
                for process in (0..).take_while(|_| shared.0.lock().step < STEPS) {
                    if live(&journal, &mut disk, process).is_err_and(|it| it.is::<Foreign>()) {
                        shared
                            .0
                            .lock()
                            .fault
                            .get_or_insert(format!("node {node} has met another history"));
                    }
                    if journal.store.chance(10) {
                        disk.frames.clear();
                    }
                }
            });
        }
    });
    let world = shared.0.lock();
    assert_eq!(world.fault, None, "seed {seed}");
    (world.agreed.len(), world.terms)
}

#[test]
fn all_logs_are_beginnings_of_one() {
    let seeds = std::env::var("ZIPPER_TEST_FENCES").map_or(100, |it| it.parse().unwrap());
    let (frames, terms) = (0..seeds).map(run).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!("{frames} frames in {terms} terms");
    assert!(frames as u64 > seeds * 30 && terms > seeds * 5, "{frames} frames in {terms} terms");
}
