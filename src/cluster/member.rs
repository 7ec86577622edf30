//! `zipper run` in a cluster: a standby until the group chooses it, then the owner until it is deposed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossbeam_channel::bounded;

use super::group::Seat;
use super::journal::{Foreign, Journal, Owner, Replica};
use super::keeper::Keeper;
use super::liaison::Liaison;
use super::owning;
use super::standby::{self, Stale, Standby};
use super::tenure::Tenure;
use super::upkeep::Upkeep;
use crate::backup::{Remote, is_refusal, sound_head};
use crate::config::{Cluster, Config};
use crate::engine::{DataDir, Mode, Node, upkeep};
use crate::error::{InUse, is_damage};
use crate::server::Server;
use crate::server::front::{Front, Standing};
use crate::service::Instance;

const GLANCE: Duration = Duration::from_millis(50);
const FOLLOW_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// For the commands of a deposed owner to end.
const PATIENCE: Duration = Duration::from_secs(120);

/// This node's settings are not those of the cluster that they name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Misfit(String);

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
    let (journal, is_stopping) = (
        Journal { store, tmp: dir.tmp(), largest: super::journal::LARGEST },
        Arc::new(AtomicBool::new(false)),
    );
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
                Ok(Some((seat, tenure))) => owning::serve(
                    (&self.front, &|| self.is_stopping()),
                    &instance,
                    &keeper,
                    seat,
                    &tenure,
                )?,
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
        let mut seat = None;
        let tenure = std::thread::scope(|scope| {
            scope.spawn(|| liaison.run());
            let ended = self.keep_following(instance, keeper, &mut seat, &|| {
                let _ = has_followed.try_send(());
                let _ = nudged.recv_timeout(FOLLOW_EVERY);
            });
            is_over.store(true, Ordering::SeqCst);
            ended
        });
        // After the owner has been told, as it can take seconds.
        seat.take_if(|_| !matches!(tenure, Ok(Some(_)))).into_iter().for_each(Seat::leave);
        Ok(seat.zip(tenure?))
    }

    fn keep_following(
        &self,
        instance: &Arc<Instance>,
        keeper: &Keeper,
        seat: &mut Option<Seat>,
        rest: &dyn Fn(),
    ) -> Result<Option<Arc<Tenure>>> {
        let mut standby = Standby::new(&instance.node, &self.journal.store);
        let (mut is_located, mut upkeep) = (false, Upkeep::default());
        while !self.is_stopping() {
            let round = (|| {
                let term = self.follow(instance, &mut standby, &mut is_located)?;
                self.check_name(term)?;
                // Only a node that is up to date may be chosen.
                let is_blank = term == 0 && standby.tip().sequence == 0;
                let seat = match &mut *seat {
                    Some(seat) => seat,
                    none => none.insert(Seat::take(&self.config.kafka, self.cluster, is_blank)?),
                };
                // The marks are read again, as the first owner may have come meanwhile.
                if seat.is_barred(is_blank) && self.journal.marks()?.term == 0 {
                    bail!(Misfit(format!(
                        "the cluster {} has had an owner, and {} has no history\nhint: give this node the others' backup.url. \
                         To start a new history, give it another cluster.name",
                        self.cluster.name, self.journal.store.url
                    )));
                }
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
                Ok(Some(tenure)) => return Ok(Some(tenure)),
                Ok(None) => rest(),
                Err(error) if is_lasting(&error) || instance.node.failure().is_some() => {
                    return Err(error);
                }
                Err(error) => {
                    (*seat, is_located) = (None, false);
                    self.wait_out(&error);
                }
            }
        }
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

    /// Two groups on one store would depose each other without end. A cluster that has stopped may be renamed.
    fn check_name(&self, term: u64) -> Result<()> {
        let is_new = term != self.front.standing().term;
        let owner = is_new.then(|| self.journal.owner(term)).transpose()?.flatten();
        let Some(owner) = owner.filter(|it| it.cluster != self.cluster.name) else { return Ok(()) };
        let began = Instant::now();
        ensure!(
            self.front.link.find(&owner, &|| began.elapsed() > ANSWER_WITHIN).is_err(),
            Misfit(format!(
                "{} is the store of the running cluster {}, and this node's cluster.name is {}\nhint: correct \
                 cluster.name or backup.url",
                self.journal.store.url,
                owner.cluster.escape_debug(),
                self.cluster.name
            ))
        );
        Ok(())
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
}

fn is_lasting(error: &anyhow::Error) -> bool {
    error.is::<Stale>() || error.is::<Foreign>() || error.is::<Misfit>() || is_refusal(error)
}
