//! Logs the changes that MySQL makes without logging them, once their causes have been committed.
//!
//! ```text
//! new frames ─▶ follow: the keys that they may concern ─▶ reconcile each ─▶ a frame of implied changes
//!     ▲                                                                           │
//!     └───────────────────────── which may have children of their own ────────────┘
//! ```
//!
//! From there on they are changes like any other. One that a late change proves wrong is withdrawn.

mod causes;
mod follow;
pub mod forget;
mod plan;
mod reconcile;
mod slots;

use std::collections::HashSet;

use anyhow::Result;
use prost::Message;

use self::follow::Follower;
use self::plan::Plan;
use self::reconcile::{IMPLIED, Reconciler};
use self::slots::Part;
use super::stating::Stater;
use crate::deltas::Tip;
use crate::engine::Node;
use crate::error::is_damage;
use crate::model::time::Micros;
use crate::progress::{Ticker, counted};
use crate::proto::{Action, Followed, Grain, IndexBasis, Table, TableEvent, action};
use crate::read::frames::Frames;
use crate::read::{Reader, View};
use crate::sorter::Sorter;
use crate::store::{Index, keys};
use crate::zip::fold::Trace;

/// Returns once all that has been committed has been followed, and all that followed from it.
pub fn settle(node: &Node, is_stopped: &dyn Fn() -> bool) -> Result<()> {
    let _implying = node.implying.lock();
    let _files = node.files.read_recursive();
    // A cascade is at most 15 tables deep, and each takes a round.
    for _ in 0..64 {
        if !node.read(|view| {
            Round { node, view, index: Index::beside(&view.snapshot), is_stopped }.run()
        })? {
            break;
        }
    }
    Ok(())
}

struct Round<'a> {
    node: &'a Node,
    view: &'a View<'a>,
    index: Index<'a>,
    is_stopped: &'a dyn Fn() -> bool,
}

impl Round<'_> {
    /// Returns whether it has logged any change.
    fn run(mut self) -> Result<bool> {
        let (view, catalog) = (self.view, self.view.catalog);
        let Tip { epoch, sequence, checksum, next_serial } = Tip::from(&catalog.progress);
        let (now, then) =
            (Followed { epoch, sequence, checksum, next_serial }, self.index.get(keys::FOLLOWED)?);
        if then == Some(now) {
            return Ok(false);
        }
        let plans =
            Vec::from_iter(catalog.with_rows().filter_map(|state| Plan::of(catalog, state)));
        if plans.is_empty() {
            return Ok(false);
        }
        let mut followers = self.followers(&plans, then.is_none())?;
        if let Some(Followed { epoch, sequence, checksum, next_serial }) = then {
            match self.follow(&mut followers, Tip { epoch, sequence, checksum, next_serial }) {
                // They have been pruned, or were another history's.
                Err(error) if is_damage(&error) => followers = self.followers(&plans, true)?,
                followed => followed?,
            }
        }
        let mut has_logged = false;
        for follower in &mut followers {
            let table = &follower.plan.state.table;
            if follower.is_afresh {
                self.index.clear(table.id)?;
                for (place, link) in follower.plan.links.iter().enumerate() {
                    let (tmp, memory, times) =
                        (&self.node.dir.tmp(), self.node.config.memory, (Micros::MIN, Micros::MAX));
                    let frames = Frames {
                        view,
                        table: &link.parent.table,
                        times,
                        key_prefix: &[],
                        tmp,
                        memory,
                    };
                    frames.each(&mut |frame, serial| {
                        follower.parents(view, &mut self.index, place, (frame, serial))
                    })?;
                }
            }
            let due = follower.finish(&mut self.index)?;
            has_logged |=
                self.reconcile(follower.plan, Some(due).filter(|_| !follower.is_afresh))?;
            if (self.is_stopped)() {
                return Ok(false);
            }
            self.tell_doubts(table)?;
            self.index.set(Part::Basis.key(table.id, None, &[]), &follower.basis)?;
            self.index.flush()?;
        }
        self.index.set(keys::FOLLOWED.into(), &now)?;
        self.index.flush().map(|()| has_logged)
    }

    fn followers<'p>(&self, plans: &'p [Plan<'p>], all_afresh: bool) -> Result<Vec<Follower<'p>>> {
        let budget = self.node.config.memory / 8 / plans.len();
        let followers = plans.iter().map(|plan| {
            let hash = plan.basis(self.view.catalog);
            let known: Option<IndexBasis> =
                self.index.get(&Part::Basis.key(plan.state.table.id, None, &[]))?;
            let is_afresh = all_afresh || known.as_ref().is_none_or(|known| known.hash != hash);
            let due = Sorter::new(&self.node.dir.tmp(), budget.max(64 << 10));
            Ok(Follower::new(
                plan,
                IndexBasis { hash, ..known.unwrap_or_default() },
                is_afresh,
                due,
            ))
        });
        followers.collect()
    }

    fn follow(&mut self, followers: &mut [Follower], from: Tip) -> Result<()> {
        let view = self.view;
        let current = followers.iter().filter(|it| !it.is_afresh);
        let names =
            HashSet::<String>::from_iter(current.flat_map(|it| it.names(view)).map(String::from));
        if names.is_empty() {
            return Ok(());
        }
        view.segments.after(from, view.catalog.progress.sequence, |raw| {
            if !raw
                .header
                .spans
                .iter()
                .any(|span| span.table.is_empty() || names.contains(&span.table))
            {
                return Ok(());
            }
            let frame = (&view.frame(&raw)?, raw.header.first_serial);
            let mut current = followers.iter_mut().filter(|it| !it.is_afresh);
            current.try_for_each(|follower| follower.frame(view, &mut self.index, frame))
        })
    }

    /// Looks at some keys, or at all. Returns whether it has logged any change.
    fn reconcile(&mut self, plan: &Plan, keys: Option<Sorter>) -> Result<bool> {
        let (node, view, state) = (self.node, self.view, plan.state);
        let stater = Stater::new(Some(state), state.settings(), IMPLIED);
        let mut reconciler = Reconciler { view, plan, stater, layouts: Default::default() };
        let (mut reader, known) =
            (None, Vec::from_iter(plan.links.iter().map(|it| (it.id, it.known_from))));
        let (mut seen, mut ticker, mut has_logged) = (0_u64, Ticker::default(), false);
        let mut look = |reader: &mut Reader, key: &[u8]| {
            reader.folds.own.trace = Some(Trace::new(known.clone()));
            reader.versions(&mut |_, _| Ok(()))?;
            reconciler.key(
                &mut self.index,
                key,
                reader.folds.own.trace.take().unwrap_or_default(),
            )?;
            if reconciler.stater.builder.is_full() {
                reconciler.stater.commit(&mut node.writer()?, None)?;
                has_logged = true;
            }
            seen += 1;
            if seen.is_multiple_of(1024) && ticker.is_due() {
                tracing::info!(
                    "{}: following its constraints, {} so far",
                    state.table.name(),
                    counted(seen, "key")
                );
            }
            anyhow::Ok(())
        };
        let new = || Reader::new(view, plan.view(), Grain::Change);
        match keys {
            Some(keys) => keys.visit(|key, _| {
                let reader = reader.get_or_insert_with(new);
                let is_new = !(self.is_stopped)() && reader.key()?.is_some_and(|next| next <= key);
                if is_new && reader.advance_to(key)? { look(reader, key) } else { Ok(()) }
            })?,
            None => {
                let reader = reader.insert(new());
                while let Some(key) =
                    reader.key()?.map(<[u8]>::to_vec).filter(|_| !(self.is_stopped)())
                {
                    look(reader, &key)?;
                }
            }
        }
        if !reconciler.stater.is_empty() {
            reconciler.stater.commit(&mut node.writer()?, None)?;
            has_logged = true;
        }
        Ok(has_logged)
    }

    /// Puts the table in the doubts that its keys now have, and takes back the others.
    fn tell_doubts(&mut self, table: &Table) -> Result<()> {
        let mut doubts = Vec::new();
        self.index.flush()?;
        self.index.each(&Part::Doubt.key(table.id, None, &[]), |rest, event| {
            doubts.push(TableEvent::decode(event)?);
            Ok(rest.first_chunk().map(|hash| (u64::from_be_bytes(*hash) + 1).to_be_bytes().into()))
        })?;
        let told = table.doubts.iter().map(|noted| noted.event.clone());
        let told = Vec::from_iter(told.filter(|event| event.feeder() == IMPLIED));
        let ended =
            told.iter().filter(|it| !doubts.contains(it)).cloned().map(action::Kind::Retract);
        let new = doubts.iter().filter(|it| !told.contains(it)).cloned().map(action::Kind::Doubt);
        let actions = Vec::from_iter(ended.chain(new).map(|kind| Action::on(table.name(), kind)));
        if actions.is_empty() { Ok(()) } else { self.node.writer()?.act(actions) }
    }
}
