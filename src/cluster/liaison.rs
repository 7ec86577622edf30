//! A standby's dealings with the owner: it reports, takes its orders, and reads its share of Kafka.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossbeam_channel::{Receiver, Sender};

use super::journal::Owner;
use super::keeper::Keeper;
use super::link::{Link, RELAY, REPORT, Refused};
use crate::ingest::relay::{self, Relay};
use crate::proto::{Assignment, Orders, Relayed, Report};
use crate::server::front::{Front, Standing};
use crate::service::Instance;
use crate::source::kafka::{self, Share, Watch};

const ANSWER_WITHIN: Duration = Duration::from_secs(4);
const GOODBYE_WITHIN: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_millis(100);
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// How long a node may be unable to read Kafka before its partitions go to the others.
const TROUBLED: Duration = Duration::from_secs(3);

pub struct Liaison<'a> {
    pub instance: &'a Arc<Instance>,
    pub front: &'a Front,
    pub keeper: &'a Keeper,
    pub is_over: &'a AtomicBool,
    /// Tells the follower that the journal has more, and hears when it has had a look.
    pub nudge: Sender<()>,
    pub followed: Receiver<()>,
}

impl Liaison<'_> {
    pub fn run(&self) {
        let (mut found, mut reading, mut said) = (None::<Owner>, None::<Reading>, String::new());
        while !self.is_over.load(Ordering::SeqCst) {
            let Some(owner) = self.front.standing().owner.filter(|it| *it != self.front.me) else {
                std::thread::sleep(RETRY_AFTER);
                continue;
            };
            let (report, began) = (self.report(reading.as_mut()), Instant::now());
            let is_lost = || {
                self.is_over.load(Ordering::SeqCst)
                    || began.elapsed() > ANSWER_WITHIN
                    || self.front.standing().owner.as_ref() != Some(&owner)
            };
            let link = &self.front.link;
            let is_found =
                found.take().is_some_and(|it| it == owner) || link.find(&owner, &is_lost).is_ok();
            let asked = is_found.then(|| link.call(&owner.url, REPORT, &report)?.answer(&is_lost));
            match asked {
                Some(Ok(orders)) => self.obey(orders, &report, found.insert(owner), &mut reading),
                Some(Err(_)) if self.is_over.load(Ordering::SeqCst) => found = Some(owner),
                Some(Err(error))
                    if error.is::<Refused>()
                        && std::mem::replace(&mut said, error.to_string()) != said =>
                {
                    tracing::warn!(
                        "the owner, {}, turns this node away: {error}",
                        owner.node.escape_debug()
                    );
                }
                _ => std::thread::sleep(RETRY_AFTER),
            }
        }
        // The owner then need not wait to miss it.
        let (goodbye, began) =
            (Report { is_out: true, cuts: Vec::new(), ..self.report(None) }, Instant::now());
        let call = found.and_then(|owner| self.front.link.call(&owner.url, REPORT, &goodbye).ok());
        let _ = call.map(|it| it.answer::<Orders>(&|| began.elapsed() > GOODBYE_WITHIN));
    }

    fn report(&self, reading: Option<&mut Reading>) -> Report {
        let (node, Owner { node: name, url, process, .. }) =
            (&self.instance.node, self.front.me.clone());
        let (catalog, Standing { problem, .. }) = (node.catalog(), self.front.standing());
        let (session, has_failed) = reading.map_or((0, false), |it| (it.session, it.has_failed()));
        Report {
            node: name,
            url,
            process,
            frame: catalog.progress.sequence,
            is_out: problem.is_some(),
            shards: catalog.progress.shards.clone(),
            cuts: node.cuts.list(),
            settings: relay::settings(&node.config),
            session,
            has_failed,
            is_split: catalog.progress.is_split(),
        }
    }

    fn obey(&self, orders: Orders, report: &Report, owner: &Owner, reading: &mut Option<Reading>) {
        let Orders { tip, pinned, wanted, session, assignment } = orders;
        let node = &self.instance.node;
        node.cuts.claim(&pinned);
        self.keeper.want(wanted.map(|it| it.shards.into_iter().collect()));
        reading.take_if(|it| it.session != session);
        if let Some(assignment) = assignment {
            let (instance, link) = (Arc::clone(self.instance), self.front.link.clone());
            *reading =
                Some(Reading::start(instance, (link, owner.url.clone()), session, assignment));
        }
        if tip > report.frame || report.is_out {
            let (_, due) = (self.nudge.try_send(()), Instant::now() + REPORT_EVERY);
            let has_news = || {
                node.catalog().progress.sequence > report.frame
                    || self.is_over.load(Ordering::SeqCst)
            };
            while !has_news() && Instant::now() < due {
                let _ = self.followed.recv_timeout(RETRY_AFTER);
            }
        }
    }
}

/// This node's part in a session. Dropping it ends that, in the background.
struct Reading {
    session: u64,
    watch: Arc<Watch>,
    troubled: Option<Instant>,
}

impl Reading {
    fn start(
        instance: Arc<Instance>,
        (link, url): (Link, String),
        session: u64,
        assignment: Assignment,
    ) -> Reading {
        let reading = Reading { session, watch: Arc::default(), troubled: None };
        let watch = Arc::clone(&reading.watch);
        std::thread::spawn(move || {
            let (node, Assignment { place, readers, cursors }) = (&instance.node, assignment);
            let (numbers, is_stopped) = (AtomicU64::new(0), &|| watch.is_stopped());
            let deliver = |relayed: Relayed| -> Result<bool> {
                ensure!(!is_stopped(), "the session is over");
                let relayed = Relayed {
                    session,
                    place,
                    number: numbers.fetch_add(1, Ordering::SeqCst),
                    ..relayed
                };
                link.call(&url, RELAY, &relayed)?.answer(is_stopped)
            };
            let (kafka, queues, share) =
                (&node.config.kafka, node.config.memory / 8, Share { place, readers });
            let read = Relay { node, is_stopped, interrupt: &|| watch.stop(), deliver: &deliver }
                .run(|send| {
                    kafka::consume_share(kafka, queues, (&cursors, share), false, &watch, send)
                });
            if let Err(error) = read {
                tracing::info!("this node has stopped reading its share of Kafka: {error:#}");
            }
            watch.stop();
        });
        reading
    }

    fn has_failed(&mut self) -> bool {
        self.troubled =
            self.watch.view().problem.map(|_| self.troubled.unwrap_or_else(Instant::now));
        self.watch.is_stopped() || self.troubled.is_some_and(|since| since.elapsed() > TROUBLED)
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.watch.stop();
    }
}
