//! The engine against a plain model of the rules, driven in this process.
//!
//! `ZIPPER_TEST_SEEDS` is a number of seeds (`1000`) or a range of them (`17..18`).
//! With an odd seed the history is split over three nodes.

mod cases;
mod messages;
mod migrations;
mod order;
mod plain;
mod renames;
mod reverts;
mod rig;
mod simulation;
mod source;
mod split;
mod syncs;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

fn for_seeds(by_default: u64, test: impl Fn(&mut Rng)) {
    let number = |text: &str| text.parse::<u64>().expect("ZIPPER_TEST_SEEDS is N or FROM..TO");
    let seeds = std::env::var("ZIPPER_TEST_SEEDS").map_or(0..by_default, |text| {
        let (from, to) = text.split_once("..").unwrap_or(("0", &text));
        number(from)..number(to)
    });
    let fails = |&seed: &u64| {
        split::IS_ASKED_FOR.set(seed % 2 == 1);
        let failed = catch_unwind(AssertUnwindSafe(|| test(&mut Rng::with_seed(seed)))).is_err();
        if failed {
            eprintln!("to run it again: ZIPPER_TEST_SEEDS={seed}..{}\n", seed + 1);
        }
        failed
    };
    let failed: Vec<u64> = seeds.filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}
