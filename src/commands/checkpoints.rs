//! `zipper checkpoint`.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Call;
use super::out::Field;
use crate::engine::upkeep;
use crate::progress::counted;
use crate::proto::Manifest;

#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Checkpoint {
    /// Make a checkpoint now, and prune what has passed retention
    #[command(after_help = "Example:\n  zipper checkpoint create")]
    Create,
    /// List the checkpoints, oldest first
    #[command(after_help = "Example:\n  zipper checkpoint list")]
    List,
}

impl Checkpoint {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let instance = call.instance;
        if let Checkpoint::List = self {
            let _files = instance.node.files.read_recursive();
            let checkpoints = instance.node.checkpoints();
            let manifests = checkpoints.sequences()?.into_iter().map(|at| checkpoints.manifest(at));
            let printed: Vec<Result<()>> =
                manifests.map(|manifest| print(call, &manifest?)).collect();
            return printed.into_iter().collect();
        }
        anyhow::ensure!(
            instance.node.catalog().progress.sequence > 0,
            "there is no history yet\nhint: check --data-dir"
        );
        print(call, &upkeep::checkpoint(&instance.node)?)?;
        let upkeep::Pruned { segments, checkpoints } = instance.prune()?;
        if segments + checkpoints > 0 {
            let (segments, checkpoints) = (
                counted(segments as u64, "segment"),
                counted(checkpoints as u64, "older checkpoint"),
            );
            call.out.note(format!("pruned {segments} of expired deltas and {checkpoints}"))?;
        }
        Ok(())
    }
}

fn print(call: &mut Call, manifest: &Manifest) -> Result<()> {
    call.out.fields(&[
        ("checkpoint", manifest.sequence.into()),
        ("epoch", manifest.epoch.into()),
        ("created", Field::clock(manifest.created)),
        ("files", (manifest.files.len() as u64).into()),
        ("bytes", manifest.size().into()),
    ])
}
