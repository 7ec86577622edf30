//! Which nodes should hold which shards: two for each, evenly, and with as little copying as that allows.
//!
//! Kafka's assignors know nothing of copies, and would hand a shard to a node that has yet to fetch it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::shard::Shards;

pub const COPIES: usize = 2;

/// By node.
pub type Holdings = BTreeMap<String, Shards>;

pub struct Placer {
    count: u32,
    grace: Duration,
    plan: Holdings,
    /// When each planned node was last there.
    seen: BTreeMap<String, Duration>,
}

fn copies(holdings: &Holdings, shard: u32) -> usize {
    holdings.values().filter(|it| it.contains(&shard)).count()
}

impl Placer {
    pub fn new(count: u32, grace: Duration) -> Placer {
        Placer { count, grace, plan: Holdings::new(), seen: BTreeMap::new() }
    }

    /// What each node that is there should hold now. `now` runs from the takeover. While it `is_busy`, it
    /// plans again only for a shard that nobody has.
    pub fn round(&mut self, now: Duration, held: &Holdings, is_busy: bool) -> Holdings {
        for (node, shards) in held {
            self.plan.entry(node.clone()).or_insert_with(|| shards.clone());
            self.seen.insert(node.clone(), now);
        }
        self.seen.retain(|node, seen| held.contains_key(node) || now - *seen < self.grace);
        self.plan.retain(|node, _| self.seen.contains_key(node));

        let fewest = |holdings| (0..self.count).map(|it| copies(holdings, it)).min().unwrap_or(0);
        // A new owner has not heard from every node. Too few copies tell of one, unless a node has just joined.
        let has_heard_all = now >= self.grace
            || fewest(&self.plan) >= COPIES
            || (fewest(&self.plan) > 0 && self.plan.values().any(Shards::is_empty));
        if has_heard_all && self.plan.len() == held.len() && (!is_busy || fewest(held) == 0) {
            self.balance();
        }
        // A shard is let go only once those that are to have it do.
        let is_handed_over = |shard: &u32| {
            let mut heirs = self.plan.iter().filter(|(_, its)| its.contains(shard));
            heirs.all(|(heir, _)| held.get(heir).is_some_and(|it| it.contains(shard)))
        };
        let wanted = |(node, its): (&String, &Shards)| {
            let kept =
                its.iter().filter(|it| !is_handed_over(it) || copies(&self.plan, **it) < COPIES);
            (node.clone(), kept.chain(&self.plan[node]).copied().collect())
        };
        held.iter().map(wanted).collect()
    }

    fn balance(&mut self) {
        let mut loads = Vec::from_iter(self.plan.values_mut());
        for shard in 0..self.count {
            loads.sort_by_key(|it| (!it.contains(&shard), it.len()));
            for (nth, load) in loads.iter_mut().enumerate() {
                if nth < COPIES {
                    load.insert(shard)
                } else {
                    load.remove(&shard)
                };
            }
        }
        loop {
            loads.sort_by_key(|it| it.len());
            let [least, .., most] = &mut loads[..] else { return };
            let Some(&shard) =
                most.difference(least).next().filter(|_| most.len() > least.len() + 1)
            else {
                return;
            };
            most.remove(&shard);
            least.insert(shard);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(60);

    /// Obeys until nothing is left to do, one node at a time. Returns how many shards were fetched.
    fn settle(placer: &mut Placer, now: Duration, held: &mut Holdings) -> usize {
        let mut fetched = 0;
        loop {
            let wanted = placer.round(now, held, false);
            let Some((node, its)) = wanted.into_iter().find(|(node, its)| held[node] != *its)
            else {
                return fetched;
            };
            let before = Vec::from_iter((0..placer.count).map(|it| copies(held, it).min(COPIES)));
            fetched += (&its - &held[&node]).len();
            held.insert(node, its);
            assert!((0..).zip(before).all(|(shard, before)| copies(held, shard) >= before));
        }
    }

    #[test]
    fn nodes_come_and_go_and_only_what_must_move_does() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.u32(2..40);
            let (mut placer, mut now) = (Placer::new(count, GRACE), Duration::ZERO);
            let mut held = Holdings::from([("first".into(), (0..count).collect())]);
            for name in 0..12 {
                if held.len() < 2 || random.u8(..5) < 3 {
                    held.insert(name.to_string(), Shards::new());
                    assert_eq!(
                        settle(&mut placer, now, &mut held),
                        held[&name.to_string()].len(),
                        "{seed}"
                    );
                } else {
                    let gone = held.keys().nth(random.usize(..held.len())).unwrap().clone();
                    let lost = held.remove(&gone).unwrap().len();
                    assert_eq!(settle(&mut placer, now + GRACE / 2, &mut held), 0, "{seed}");
                    now += GRACE;
                    // Its shards' other holders may be the ones that had room for more.
                    assert!(
                        settle(&mut placer, now, &mut held) <= lost + lost.div_ceil(2),
                        "{seed}"
                    );
                }
                assert!((0..count).all(|it| copies(&held, it) == COPIES.min(held.len())), "{seed}");
                let loads = || held.values().map(Shards::len);
                assert!(loads().max().unwrap() <= loads().min().unwrap() + 1, "{seed}");
                if random.bool() {
                    (placer, now) = (Placer::new(count, GRACE), Duration::ZERO);
                    assert_eq!(settle(&mut placer, now, &mut held), 0, "{seed}");
                }
            }
        }
    }

    #[test]
    fn a_new_owner_waits_for_the_nodes_that_it_has_not_heard_from() {
        let mut placer = Placer::new(3, GRACE);
        let mut held = Holdings::from([("a".into(), [0, 1].into()), ("b".into(), [1, 2].into())]);
        assert_eq!(settle(&mut placer, GRACE / 2, &mut held), 0);
        assert_eq!(placer.round(GRACE, &held, true), held);
        assert_eq!(settle(&mut placer, GRACE, &mut held), 2);
    }
}
