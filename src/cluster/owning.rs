//! A node's work as the owner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::group::Seat;
use super::keeper::Keeper;
use super::scatter::Scatter;
use super::steward;
use super::tenure::Tenure;
use crate::catalog::settings;
use crate::deltas::Gate;
use crate::server::front::{Front, Standing};
use crate::service::Instance;
use crate::service::run::Service;

const GLANCE: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
const GATHER_WITHIN: Duration = Duration::from_secs(2);

/// Returns once the service has been stopped or deposed.
pub fn serve(
    (front, is_stopping): (&Front, &dyn Fn() -> bool),
    instance: &Arc<Instance>,
    keeper: &Keeper,
    seat: Seat,
    tenure: &Arc<Tenure>,
) -> Result<()> {
    tracing::info!("this node is the owner in term {}", tenure.term);
    seat.sign();
    *instance.node.gate.write() = Some(Arc::clone(tenure) as _);
    let _ = instance.tenure.set(Arc::clone(tenure));
    let (node, roster) = (&instance.node, Arc::clone(&tenure.roster));
    roster.announce(node.catalog().progress.sequence);
    let _ = node.peers.set(Arc::new(Scatter { roster, link: front.link.clone() }));
    keeper.want(None);
    front.stand(Standing {
        term: tenure.term,
        owner: Some(front.me.clone()),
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
            let mut halted = String::new();
            let mut until_done = |step: &dyn Fn() -> Result<()>| {
                while let Err(error) = step() {
                    if instance.is_ending() || node.failure().is_some() {
                        return node.failure().map_or(Ok(false), |_| Err(error));
                    }
                    instance.halt(&error, &mut halted);
                    std::thread::sleep(RETRY_AFTER);
                }
                Ok(true)
            };
            if !until_done(&|| steward::begin(node, keeper))? {
                return Ok(());
            }
            front.serve(instance);
            scope.spawn(|| steward::run(instance, tenure, keeper));
            // Each node that reports later starts another session.
            let _ = node.await_shards(GATHER_WITHIN);
            // `rebuild` is the remedy, so commands are taken meanwhile.
            match until_done(&|| settings::check_config(&node.config, &node.catalog()))? {
                true => Service::run(instance, false),
                false => Ok(()),
            }
        });
        let mut ending = None;
        while !service.is_finished() {
            if is_stopping() || tenure.end().is_some() {
                seat.give_up();
                front.withdraw();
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
    front.withdraw();
    instance.stop();
    crate::server::let_finish(instance);
    match tenure.end() {
        Some(why) if !is_stopping() => {
            tracing::warn!("this node is no longer the owner: {why}")
        }
        _ => seat.leave(),
    }
    if tenure.end().is_some() { Ok(()) } else { served }
}
