//! An open data directory with its backup and its sinks: a command's own, or that of `zipper run`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock};

use super::meters::Meters;
use super::publication::Exports;
use crate::backup::{Copy, Remote, is_refusal};
use crate::catalog::settings;
use crate::cluster::tenure::Tenure;
use crate::config::Config;
use crate::engine::{Mode, Node, upkeep};
use crate::model::time::Micros;
use crate::ops::implied;
use crate::sink::changelog::Changelog;
use crate::source::kafka::Watch;

pub struct Instance {
    pub node: Node,
    pub backup: Option<Copy>,
    pub changelog: Option<Changelog>,
    /// Present in `zipper run`.
    pub watch: Option<Watch>,
    /// Held from an operation's plan to its commit, so that the plan stays true.
    pub operating: Mutex<()>,
    pub exports: Exports,
    /// By table, why its last scheduled audit failed.
    pub audit_problems: Mutex<BTreeMap<String, String>>,
    /// Why the last try at finishing an erasure or a purge failed.
    pub cleaning_problem: Mutex<Option<String>>,
    pub ending: AtomicBool,
    /// Once it is a cluster's owner.
    pub(crate) tenure: OnceLock<Arc<Tenure>>,
    pub(super) meters: Meters,
    /// Held for reading by each command that the service is running.
    pub commands: RwLock<()>,
}

impl Instance {
    pub fn open_service(config: Arc<Config>) -> Result<Instance> {
        let instance = Instance::for_service(Node::open(config, Mode::Write)?)?;
        settings::check_config(&instance.node.config, &instance.node.catalog())?;
        instance.refuse_anothers_backup()?;
        Ok(instance)
    }

    pub fn for_service(node: Node) -> Result<Instance> {
        Ok(Instance { watch: Some(Watch::default()), ..Instance::around(node)? })
    }

    /// Shows why nothing is consumed, and logs it unless it is the `last` reason.
    pub fn halt(&self, error: &anyhow::Error, last: &mut String) {
        let problem = format!("{error:#}");
        if std::mem::replace(last, problem.clone()) != problem {
            tracing::error!("nothing is consumed until this is mended: {problem}");
        }
        self.watch.iter().for_each(|watch| watch.set_problem(Some(problem.clone())));
    }

    pub fn stop(&self) {
        self.changelog.iter().for_each(Changelog::stop);
        self.wind_down();
    }

    /// Ends the service's tasks, but lets the changelog finish what it is sending.
    pub(super) fn wind_down(&self) {
        self.ending.store(true, Ordering::SeqCst);
        self.watch.iter().for_each(Watch::stop);
    }

    pub fn open(config: Arc<Config>, mode: Mode) -> Result<Instance> {
        Instance::around(Node::open(config, mode)?)
    }

    pub fn around(node: Node) -> Result<Instance> {
        let backup = &node.config.backup;
        let remote =
            backup.url.as_ref().map(|url| Remote::new(url, &backup.options).context("backup.url"));
        Ok(Instance {
            backup: remote.transpose()?.map(|it| Copy::new(it, node.config.cluster.is_some())),
            changelog: Changelog::open(&node),
            node,
            watch: None,
            operating: Mutex::new(()),
            exports: Exports::default(),
            audit_problems: Mutex::default(),
            cleaning_problem: Mutex::default(),
            ending: AtomicBool::new(false),
            tenure: OnceLock::new(),
            meters: Meters::new()?,
            commands: RwLock::new(()),
        })
    }

    /// Refuses to add to a history that the backup has left behind, such as an empty one.
    pub fn refuse_anothers_backup(&self) -> Result<()> {
        let Some(backup) = self.backup.as_ref().filter(|backup| backup.status().sequence.is_none())
        else {
            return Ok(());
        };
        match backup.inspect(|| self.node.segments()) {
            Err(error) if is_refusal(&error) => Err(error),
            // An unreachable store stops nothing. The fence still guards it once it is back.
            _ => Ok(()),
        }
    }

    pub fn is_ending(&self) -> bool {
        self.ending.load(Ordering::SeqCst)
    }

    /// Whether all that was in Kafka at this time has been stored.
    pub fn is_drained(&self, since: Micros) -> bool {
        let partitions = self.watch.iter().flat_map(|watch| watch.view().partitions);
        partitions.into_iter().all(|partition| partition.drained_at > Some(since))
    }

    /// Logs the changes that the stored ones imply.
    pub fn settle(&self) -> Result<()> {
        implied::settle(&self.node, &|| false)
    }

    pub fn back_up(&self, with_checkpoints: bool) -> Result<()> {
        let Some(backup) = &self.backup else { return Ok(()) };
        let _files = self.node.files.read_recursive();
        self.node.confirm()?;
        backup.upload_deltas(|| self.node.segments())?;
        if with_checkpoints {
            upkeep::mirror(&self.node, backup)?;
        }
        Ok(())
    }

    pub fn keep_up_if_due(&self) -> Result<()> {
        if upkeep::checkpoint_is_due(&self.node)? {
            let manifest = upkeep::checkpoint(&self.node)?;
            tracing::info!("made a checkpoint at frame {}", manifest.sequence);
            self.prune()?;
        }
        Ok(())
    }

    pub fn prune(&self) -> Result<upkeep::Pruned> {
        // If this fails, whatever has not been uploaded stays.
        let _ = self.back_up(false);
        let copied =
            self.backup.as_ref().map_or(u64::MAX, |backup| backup.status().sequence.unwrap_or(0));
        let sent = self.changelog.as_ref().map_or(u64::MAX, Changelog::copied);
        // A rewind that was planned within retention must not find its changes expired.
        let _operating = self.operating.lock();
        upkeep::prune(&self.node, copied.min(sent))
    }
}
