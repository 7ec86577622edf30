//! The changelog's part in `zipper run`.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use super::Instance;
use crate::sink::changelog::{ChangelogStatus, Interrupted, Sender};

const STEP_EVERY: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(60);

impl Instance {
    /// `None` without `[changelog]`.
    pub fn changelog_status(&self) -> Option<ChangelogStatus> {
        Some(self.changelog.as_ref()?.status(&self.node))
    }

    /// Returns once the topic has all that is committed now.
    pub(super) fn send_changelog(&self) -> Result<()> {
        let Some(changelog) = &self.changelog else { return Ok(()) };
        if self.watch.is_none() || self.is_ending() {
            return finish(&mut changelog.sender(&self.node)?);
        }
        let wanted = self.node.catalog().progress.sequence;
        while !changelog.has_sent(wanted) {
            if let Some(problem) = changelog.status(&self.node).problem {
                bail!("the changelog is behind: {problem}");
            }
            ensure!(!self.is_ending(), "the service was stopped");
            std::thread::sleep(STEP_EVERY / 10);
        }
        Ok(())
    }
}

/// Sends until `pause` says that the service has been stopped. No failure stops anything else.
pub fn keep_sending(sender: &mut Sender, pause: impl Fn(Duration) -> bool) {
    let (mut rest, mut failing_since) = (Duration::ZERO, None);
    while pause(rest) {
        match sender.catch_up() {
            Err(error) if error.is::<Interrupted>() => return,
            Err(error) => {
                let since = failing_since.get_or_insert_with(|| {
                    let cause = format!("{error:#}");
                    tracing::warn!(cause, "the changelog is behind, and ingestion goes on");
                    Instant::now()
                });
                // A try may read the whole topic, so a lasting problem gets fewer of them.
                rest = (since.elapsed() / 4).clamp(STEP_EVERY, LONGEST_REST);
            }
            Ok(()) => {
                if failing_since.take().is_some() {
                    tracing::info!("the changelog has caught up");
                }
                rest = STEP_EVERY;
            }
        }
    }
}

/// The last step of `--until-caught-up`, after the service's tasks have ended.
pub fn finish(sender: &mut Sender) -> Result<()> {
    sender.catch_up().map_err(|error| anyhow!("the changelog is behind: {error:#}"))
}
