//! `zipper run` in a cluster: a standby until the group chooses it, then the owner until it is deposed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::bounded;

use super::group::Seat;
use super::journal::{Foreign, Journal, Owner, Replica};
use super::keeper::{Keeper, copy_manifests};
use super::liaison::Liaison;
use super::scatter::Scatter;
use super::standby::{self, Stale, Standby};
use super::steward;
use super::tenure::Tenure;
use crate::backup::{Remote, is_refusal, sound_head};
use crate::catalog::settings;
use crate::config::{Cluster, Config};
use crate::deltas::Gate;
use crate::engine::{DataDir, Mode, Node, upkeep};
use crate::error::{InUse, is_damage};
use crate::server::Server;
use crate::server::front::{Front, Standing};
use crate::service::Instance;
use crate::service::run::Service;

const GLANCE: Duration = Duration::from_millis(50);
const FOLLOW_EVERY: Duration = Duration::from_millis(250);
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const UPKEEP_EVERY: Duration = Duration::from_secs(10);
const GATHER_WITHIN: Duration = Duration::from_secs(2);
/// For the commands of a deposed owner to end.
const PATIENCE: Duration = Duration::from_secs(120);

struct Member<'a> {
    config: &'a Arc<Config>,
    cluster: &'a Cluster,
    journal: Arc<Journal>,
    front: Arc<Front>,
    me: Owner,
    is_stopping: Arc<AtomicBool>,
}

/// `dir` is the open data directory. `started` is given the server once it listens.
pub fn run(
    config: &Arc<Config>,
    dir: DataDir,
    started: impl FnOnce(&Server) -> Result<()>,
) -> Result<()> {
    let (cluster, url) =
        config.cluster.as_ref().zip(config.backup.url.as_ref()).context("there is no cluster")?;
    let store = Remote::new(url, &config.backup.options).context("backup.url")?;
    // A mode that cannot be set is reported when the backup is written.
    let _ = store.close_to_others();
    let (journal, is_stopping) =
        (Journal { store, tmp: dir.tmp(), largest: 8 << 20 }, Arc::new(AtomicBool::new(false)));
    let (server, front) = Server::in_cluster(config, cluster, &dir, Arc::clone(&is_stopping))?;
    let me = front.me.clone();
    let member = Member { config, cluster, journal: Arc::new(journal), front, me, is_stopping };
    let done = started(&server).and_then(|()| member.live(dir));
    server.stop();
    done.map_err(|error| match is_damage(&error) {
        true => error.context("this node's files are damaged. If another node is the owner, empty this one's data_dir"),
        false => error,
    })
}

impl Member<'_> {
    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    fn pause(&self, period: Duration) {
        let began = Instant::now();
        while !self.is_stopping() && began.elapsed() < period {
            std::thread::sleep(GLANCE);
        }
    }

    fn live(&self, dir: DataDir) -> Result<()> {
        let (mut dir, mut is_stale) = (Some(dir), false);
        while !self.is_stopping() {
            let dir = dir.take().map_or_else(|| self.reopen(), Ok)?;
            let Some(node) = self.open(dir, is_stale)? else { continue };
            let instance = Arc::new(Instance::for_service(node)?);
            is_stale = false;
            let keeper = Keeper::start(&instance);
            self.front.attend(&instance);
            match self.stand_by(&instance, &keeper) {
                Ok(Some((seat, tenure))) => self.own(&instance, &keeper, seat, &tenure)?,
                Ok(None) => instance.node.flush()?,
                Err(error)
                    if error.is::<Stale>() && standby::is_copy(&instance.node.dir, self.config) =>
                {
                    is_stale = true
                }
                Err(error) if error.is::<Stale>() || error.is::<Foreign>() => {
                    return Err(anyhow!(
                        "{} cannot join the cluster {}: {error}\nhint: nothing was changed. If the cluster's history is the \
                         right one, give this node an empty data_dir. If this directory's is, stop the other nodes, set \
                         backup.url to an empty place, and start this node first",
                        self.config.data_dir.display(),
                        self.cluster.name
                    ));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Once the last command and checkpoint of the former role have let go of it.
    fn reopen(&self) -> Result<DataDir> {
        let began = Instant::now();
        loop {
            match DataDir::write(&self.config.data_dir) {
                Err(error) if error.is::<InUse>() && began.elapsed() < PATIENCE => {
                    std::thread::sleep(GLANCE)
                }
                opened => return opened,
            }
        }
    }

    /// `None` if the directory has to be filled, and that has failed for now.
    fn open(&self, dir: DataDir, is_stale: bool) -> Result<Option<Node>> {
        let store = &self.journal.store;
        if !is_stale && !dir.has_no_history()? {
            return Node::open_in(dir, Arc::clone(self.config), Mode::Write).map(Some);
        }
        let fill = || {
            if sound_head(store)?.is_none_or(|it| it.sequence == 0) && !is_stale {
                return Node::open_in(dir, Arc::clone(self.config), Mode::Write);
            }
            // The node that has the history may be part of the way through its first upload.
            ensure!(
                self.journal.marks()?.term > 0,
                "the backup has a history, and no cluster has been started on it\nhint: start the node that has its data \
                 directory, or first make one with `zipper restore` and no [cluster]"
            );
            self.front.stand(Standing {
                problem: Some("it is copying the history".into()),
                ..self.front.standing()
            });
            standby::fill(dir, self.config, store)
        };
        Ok(fill().map_err(|error| self.wait_out(&error)).ok())
    }

    fn wait_out(&self, error: &anyhow::Error) {
        let (problem, standing) = (Some(format!("{error:#}")), self.front.standing());
        if standing.problem != problem {
            tracing::warn!("this node cannot take over for now: {error:#}");
        }
        self.front.stand(Standing { problem, ..standing });
        self.pause(RETRY_AFTER);
    }

    /// Follows until this node has taken over. `None` if it is stopped first.
    fn stand_by(
        &self,
        instance: &Arc<Instance>,
        keeper: &Keeper,
    ) -> Result<Option<(Seat, Arc<Tenure>)>> {
        let ((nudge, nudged), (has_followed, followed)) = (bounded(1), bounded(1));
        let (front, is_over) = (&*self.front, &AtomicBool::new(false));
        let liaison = Liaison { instance, front, keeper, is_over, nudge, followed };
        std::thread::scope(|scope| {
            scope.spawn(|| liaison.run());
            let ended = self.keep_following(instance, keeper, &|| {
                let _ = has_followed.try_send(());
                let _ = nudged.recv_timeout(FOLLOW_EVERY);
            });
            is_over.store(true, Ordering::SeqCst);
            ended
        })
    }

    fn keep_following(
        &self,
        instance: &Arc<Instance>,
        keeper: &Keeper,
        rest: &dyn Fn(),
    ) -> Result<Option<(Seat, Arc<Tenure>)>> {
        let mut standby = Standby::new(&instance.node, &self.journal.store);
        let (mut seat, mut is_located, mut upkeep) = (None::<Seat>, false, Upkeep::default());
        while !self.is_stopping() {
            let round = (|| {
                let term = self.follow(instance, &mut standby, &mut is_located)?;
                // Only a node that is up to date may be chosen.
                let seat = match &mut seat {
                    Some(seat) => seat,
                    none => none.insert(Seat::take(&self.config.kafka, self.cluster)?),
                };
                self.report(term, standby.tip().sequence, seat.problem())?;
                if seat.is_chosen() {
                    return self.take_over(instance, &mut standby, term).map(Some);
                }
                upkeep.start_if_due(instance, (keeper, &self.journal.store), || {
                    self.follow(instance, &mut standby, &mut is_located).map(drop)
                })?;
                anyhow::Ok(None)
            })();
            match round {
                Ok(Some(tenure)) => return Ok(seat.zip(Some(tenure))),
                Ok(None) => rest(),
                Err(error) if is_lasting(&error) || instance.node.failure().is_some() => {
                    return Err(error);
                }
                Err(error) => {
                    (seat, is_located) = (None, false);
                    self.wait_out(&error);
                }
            }
        }
        seat.into_iter().for_each(Seat::leave);
        Ok(None)
    }

    /// Returns the newest term. Before the first there is nothing to follow.
    fn follow(
        &self,
        instance: &Instance,
        standby: &mut Standby,
        is_located: &mut bool,
    ) -> Result<u64> {
        loop {
            if !*is_located {
                if self.journal.marks()?.term == 0 {
                    let is_fresh = standby.tip().sequence == 0;
                    ensure!(
                        !is_fresh
                            || sound_head(&self.journal.store)?.is_none_or(|it| it.sequence == 0),
                        "another node is bringing a history to the cluster"
                    );
                    return Ok(0);
                }
                if standby.tip().sequence == 0 {
                    standby::mark_as_copy(&instance.node.dir, self.config)?;
                }
                self.journal.locate(standby)?;
                standby::mark_as_copy(&instance.node.dir, self.config)?;
            }
            let marks = self.journal.follow(standby)?;
            *is_located = marks.is_some();
            if let Some(marks) = marks {
                return Ok(marks.term);
            }
        }
    }

    fn report(&self, term: u64, frame: u64, problem: Option<String>) -> Result<()> {
        let known = self.front.standing();
        let owner = if term == known.term { known.owner } else { self.journal.owner(term)? };
        if let Some(problem) = problem.as_ref().filter(|_| problem != known.problem) {
            tracing::warn!("{problem}");
        }
        if let Some(owner) = owner.as_ref().filter(|it| term != known.term && **it != self.me) {
            tracing::info!(
                "standing by for {}, the owner in term {term}",
                owner.node.escape_debug()
            );
        }
        self.front.stand(Standing { term, owner, frame, problem });
        Ok(())
    }

    fn take_over(
        &self,
        instance: &Instance,
        standby: &mut Standby,
        known: u64,
    ) -> Result<Arc<Tenure>> {
        let (node, store) = (&instance.node, &self.journal.store);
        store.check_fence()?;
        if let Some(backup) = instance.backup.as_ref().filter(|_| known == 0) {
            tracing::info!("starting the cluster with this node's history");
            let _files = node.files.read_recursive();
            backup.upload_deltas(|| node.segments())?;
            upkeep::mirror(node, backup)?;
        }
        let term = self.journal.take_over(standby, &self.me)?;
        standby::mark_as_copy(&node.dir, self.config)?;
        Ok(Arc::new(Tenure::new(Arc::clone(&self.journal), term, self.me.node.clone())))
    }

    /// Returns once the service has been stopped or deposed.
    fn own(
        &self,
        instance: &Arc<Instance>,
        keeper: &Keeper,
        seat: Seat,
        tenure: &Arc<Tenure>,
    ) -> Result<()> {
        tracing::info!("this node is the owner in term {}", tenure.term);
        *instance.node.gate.write() = Some(Arc::clone(tenure) as _);
        let _ = instance.tenure.set(Arc::clone(tenure));
        let (node, roster) = (&instance.node, Arc::clone(&tenure.roster));
        roster.announce(node.catalog().progress.sequence);
        let _ = node.peers.set(Arc::new(Scatter { roster, link: self.front.link.clone() }));
        keeper.want(None);
        self.front.stand(Standing {
            term: tenure.term,
            owner: Some(self.me.clone()),
            frame: 0,
            problem: None,
        });
        let (confirming, serving) = (Arc::downgrade(tenure), Arc::downgrade(instance));
        // Not joined, as the store may keep it waiting.
        std::thread::spawn(move || {
            while let Some(tenure) =
                confirming.upgrade().filter(|it| it.end().is_none() && serving.strong_count() > 0)
            {
                let _ = tenure.confirm();
                std::thread::sleep(CONFIRM_EVERY);
            }
        });
        let served = std::thread::scope(|scope| {
            let service = scope.spawn(|| {
                node.take_on_settings()?;
                steward::begin(node, keeper)?;
                self.front.serve(instance);
                scope.spawn(|| steward::run(instance, tenure, keeper));
                // Each node that reports later starts another session.
                let _ = node.await_shards(GATHER_WITHIN);
                // `rebuild` is the remedy, so commands are taken meanwhile.
                let mut halted = String::new();
                while let Err(error) = settings::check_config(&node.config, &node.catalog()) {
                    instance.halt(&error, &mut halted);
                    std::thread::sleep(FOLLOW_EVERY);
                    if instance.is_ending() {
                        return Ok(());
                    }
                }
                Service::run(instance, false)
            });
            let mut ending = None;
            while !service.is_finished() {
                if self.is_stopping() || tenure.end().is_some() {
                    seat.give_up();
                    self.front.withdraw();
                    instance.stop();
                    let since = *ending.get_or_insert_with(Instant::now);
                    // The last commit needs no other node, and must not wait for one that is slow.
                    if since.elapsed() > GLANCE * 4 {
                        tenure.roster.close();
                    }
                }
                std::thread::sleep(GLANCE);
            }
            instance.stop();
            tenure.roster.close();
            service.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        // What the service failed for may be only that another has taken over.
        let _ = served.is_err().then(|| tenure.confirm());
        self.front.withdraw();
        instance.stop();
        crate::server::let_finish(instance);
        match tenure.end() {
            Some(why) if !self.is_stopping() => {
                tracing::warn!("this node is no longer the owner: {why}")
            }
            _ => seat.leave(),
        }
        if tenure.end().is_some() { Ok(()) } else { served }
    }
}

fn is_lasting(error: &anyhow::Error) -> bool {
    error.is::<Stale>() || error.is::<Foreign>() || is_refusal(error)
}

/// A standby's checkpoints are made beside its following, so that they hold up no takeover.
#[derive(Default)]
struct Upkeep {
    running: Option<JoinHandle<()>>,
    looked: Option<Instant>,
}

impl Upkeep {
    /// `catch_up` takes the frames that the journal has.
    fn start_if_due(
        &mut self,
        instance: &Arc<Instance>,
        (keeper, store): (&Keeper, &Remote),
        catch_up: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let is_busy = self.running.as_ref().is_some_and(|it| !it.is_finished());
        let every = UPKEEP_EVERY.min(instance.node.config.backup.checkpoint_every.0);
        if is_busy || self.looked.is_some_and(|it| it.elapsed() < every) {
            return Ok(());
        }
        self.looked = Some(Instant::now());
        let (node, head) = (&instance.node, sound_head(store)?.unwrap_or_default());
        // The frames that say what has expired come first.
        catch_up()?;
        if node.catalog().progress.is_split() {
            keeper.shed(&head)?;
            if node.checkpoints().has_files() {
                node.upkeep
                    .try_lock()
                    .map_or(Ok(()), |_upkeep| copy_manifests(store, &node.checkpoints()))?;
            }
        }
        if standby::is_due(node)? {
            let (pruned, instance) = (head.first.saturating_sub(1), Arc::clone(instance));
            self.running = Some(std::thread::spawn(move || {
                if let Err(error) = standby::keep_up(&instance.node, pruned) {
                    tracing::error!("{error:#}");
                }
            }));
        }
        Ok(())
    }
}
