//! Shares the partitions out among the nodes, and feeds what they relay to the owner's pipeline.
//!
//! A *session* fixes who reads what, and from where. It takes each node's messages only in an unbroken
//! run. Whatever goes wrong ends it, and the next starts from the cursors that have been committed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::Sender;
use parking_lot::Mutex;

use super::roster::{Roster, Standby};
use crate::engine::Node;
use crate::ingest::relay;
use crate::ingest::work::Work;
use crate::proto::{Assignment, Cursor, Orders, Relayed, Report};
use crate::source::kafka::{self, Share, Watch};

/// For this long a node that has failed is given nothing to read.
const DISGRACE: Duration = Duration::from_secs(30);
/// New partitions end a session, so that they are shared out, but not before it has lasted this long.
const SHORTEST: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(50);
const OVER: &str = "the session is over";

#[derive(Default)]
pub struct Intake {
    session: Mutex<Option<Session>>,
    /// By process.
    failed: Mutex<HashMap<u64, Instant>>,
}

struct Session {
    id: u64,
    /// The processes in the places from 1 on, each with the number of its next message.
    readers: Vec<(u64, u64)>,
    cursors: Vec<Cursor>,
    inbox: Sender<(u32, Work)>,
}

impl Intake {
    /// Runs one session, until `watch` is stopped. It stops that itself when the readers should be others.
    pub fn consume(
        &self,
        (node, roster, watch): (&Node, &Roster, &Watch),
        cursors: &[Cursor],
        send: &(dyn Fn(Work) -> Result<()> + Sync),
    ) -> Result<()> {
        let settings = relay::settings(&node.config);
        let fit = || {
            let mut failed = self.failed.lock();
            failed.retain(|_, since| since.elapsed() < DISGRACE);
            let is_fit = |it: &Standby| {
                it.is_present && it.settings == settings && !failed.contains_key(&it.process)
            };
            Vec::from_iter(roster.standbys().into_iter().filter(is_fit).map(|it| it.process))
        };
        let (readers, (inbox, relayed)) = (fit(), crossbeam_channel::bounded(0));
        let share = Share { place: 0, readers: readers.len() as u32 + 1 };
        let places = readers.iter().map(|&process| (process, 0)).collect();
        *self.session.lock() = Some(Session {
            id: fastrand::u64(1..),
            readers: places,
            cursors: cursors.into(),
            inbox,
        });
        roster.rouse();

        let promises = Mutex::new(vec![false; share.readers as usize]);
        let send = |place: u32, mut work: Work| {
            let mut promises = promises.lock();
            promises[place as usize] = *work.more();
            // Records that a standby could not decode for the owner call for a commit.
            *work.more() =
                promises.contains(&true) && (place == 0 || matches!(work, Work::Decoded(_)));
            drop(promises);
            send(work)
        };
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (relayed, began, mut looked) = (relayed, Instant::now(), Instant::now());
                while !is_over.load(Ordering::SeqCst) && !watch.is_stopped() {
                    if let Ok((place, work)) = relayed.recv_timeout(GLANCE) {
                        watch.sending(work.cursors());
                        if send(place, work).is_err() {
                            break;
                        }
                    }
                    if looked.elapsed() >= GLANCE {
                        looked = Instant::now();
                        let has_new = || {
                            !readers.is_empty()
                                && node.catalog().progress.cursors.len() > cursors.len()
                        };
                        if fit() != readers || (began.elapsed() >= SHORTEST && has_new()) {
                            watch.stop();
                        }
                    }
                }
                // Before any node is turned away, so that none is blamed for it.
                self.session.lock().take();
                roster.rouse();
            });
            let (kafka, queues) = (&node.config.kafka, node.config.memory / 8);
            let own = &mut |chunk| send(0, Work::Records(chunk));
            let consumed = kafka::consume_share(kafka, queues, (cursors, share), false, watch, own);
            is_over.store(true, Ordering::SeqCst);
            consumed
        })
    }

    pub fn is_reading(&self, process: u64) -> bool {
        self.session.lock().iter().flat_map(|it| &it.readers).any(|it| it.0 == process)
    }

    pub fn hear(&self, report: &Report) {
        if report.has_failed
            && self.session.lock().as_ref().is_some_and(|it| it.id == report.session)
        {
            self.failed.lock().insert(report.process, Instant::now());
        }
    }

    /// `known` is the session that the process was last given.
    pub fn order(&self, process: u64, known: u64, orders: &mut Orders) {
        let Some(Session { id, readers, cursors, .. }) = &*self.session.lock() else { return };
        let Some(nth) = readers.iter().position(|it| it.0 == process) else { return };
        let (place, readers) = (nth as u32 + 1, readers.len() as u32 + 1);
        orders.session = *id;
        orders.assignment =
            (known != *id).then(|| Assignment { place, readers, cursors: cursors.clone() });
    }

    /// Returns whether it counts, which is not yet to say that it has been committed.
    pub fn take(&self, relayed: Relayed) -> Result<bool> {
        let (place, (verdict, told)) = (relayed.place, crossbeam_channel::bounded(1));
        let inbox = {
            let mut session = self.session.lock();
            let session = session.as_mut().filter(|it| it.id == relayed.session).context(OVER)?;
            let (_, next) =
                session.readers.get_mut(place.wrapping_sub(1) as usize).context(OVER)?;
            ensure!(*next == relayed.number, "a message is out of turn");
            *next += 1;
            session.inbox.clone()
        };
        inbox.send((place, relay::unpack(relayed, verdict)?)).ok().context(OVER)?;
        told.recv().context(OVER)
    }
}
