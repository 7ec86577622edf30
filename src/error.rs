//! The failures that a script may want to tell apart, each with its own exit status.

use std::path::{Path, PathBuf};

/// Stored data is not as it was written.
#[derive(Debug, thiserror::Error)]
#[error("{} is damaged: {what}\nhint: {remedy}", file.display())]
pub struct Damaged {
    pub file: PathBuf,
    pub what: String,
    pub remedy: &'static str,
}

impl Damaged {
    pub fn state(file: &Path, what: impl ToString) -> Damaged {
        let remedy = "`zipper rewind --all --to now --method replay` rebuilds the state from \
                      checkpoint and deltas; then `zipper resume --all`";
        Damaged { file: file.into(), what: what.to_string(), remedy }
    }

    pub fn deltas(file: &Path, what: impl ToString) -> Damaged {
        let remedy = "if `zipper verify` finds the state sound, `zipper checkpoint create` lets \
                      replay start after the damage. If not, `zipper restore` the backup into another \
                      directory, and keep this one, which may hold newer changes";
        Damaged { file: file.into(), what: what.to_string(), remedy }
    }

    pub fn checkpoint(file: &Path, what: impl ToString) -> Damaged {
        let remedy = "if `zipper verify` finds the state sound, run `zipper checkpoint create`";
        Damaged { file: file.into(), what: what.to_string(), remedy }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is in use by {holder}\nhint: a data directory has one writer; wait for that one to end, \
     or choose another --data-dir",
    dir.display()
)]
pub struct InUse {
    pub dir: PathBuf,
    pub holder: String,
}

/// The command has shown its plan and changed nothing. With `--yes` it goes on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unconfirmed(pub String);

/// What a command failed with in `zipper run`.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Relayed {
    pub status: u8,
    pub message: String,
}

/// Some records were parked, and all the others applied.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} parked, and the rest applied\nhint: `zipper dead-letters list` shows them; mend the cause, \
     then `zipper dead-letters retry`",
    crate::progress::counted(*.0, "record")
)]
pub struct Parked(pub u64);

/// Why a day is not ready. Time may mend it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotYet(pub String);

pub const PARKED: u8 = 5;
pub const NOT_YET: u8 = 6;

pub fn is_damage(error: &anyhow::Error) -> bool {
    error.is::<Damaged>() || error.is::<crate::model::packed::Malformed>()
}

pub fn exit_status(error: &anyhow::Error) -> u8 {
    if let Some(relayed) = error.downcast_ref::<Relayed>() {
        relayed.status
    } else if error.is::<InUse>() {
        3
    } else if error.is::<Parked>() {
        PARKED
    } else if error.is::<NotYet>() {
        NOT_YET
    } else if is_damage(error) {
        4
    } else {
        1
    }
}

/// No node that answers has these shards.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the history cannot be read whole, as no node answers for shard {0}\nhint: start the nodes that `zipper status` \
     shows to have held it. After cluster.replace_after, the others fetch it from the backup"
)]
pub struct Incomplete(pub String);
