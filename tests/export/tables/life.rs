//! Seeded lives of a table, after each step of which Iceberg has what `query` prints.

use super::*;

fn live(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let grain = ["day", "change"][seed as usize % 2];
    let (keep, strings) = (["0s", "2d"][random.usize(..2)], seed % 4 > 1);
    let mut lake = Lake::new(&format!(
        "keep = '{keep}'\ndates_as_strings = {strings}\n[history]\ngrain = '{grain}'"
    ));
    lake.put(0..4000, "Oslo");
    let (mut late, mut patched, mut most_deletes) = (Vec::new(), 0, 0);
    for step in 0..20 {
        eprintln!("seed {seed}, step {step}");
        match random.u8(..24) {
            0..5 => lake.next_day(),
            5 => {
                lake.alter(&format!(
                    "ALTER TABLE t RENAME COLUMN {} TO city{step}",
                    lake.names["city"]
                ));
                lake.names.insert("city", format!("city{step}"));
            }
            6 => lake.alter(&format!(
                "ALTER TABLE t MODIFY n {}",
                ["BIGINT", "INT", "DECIMAL(9,0)"][random.usize(..3)]
            )),
            7 if step > 0 => {
                let time =
                    jiff::Timestamp::from_millisecond(lake.clock - random.i64(0..2000) * 1000)
                        .unwrap();
                lake.home.ok(&format!("rewind db.t --to {time} --yes"));
                lake.export();
                lake.home.ok(["undo --yes", "resume db.t --yes"][random.usize(..2)]);
            }
            8 => drop(fs::remove_dir_all(lake.home.path("zipper-data/iceberg"))),
            9 | 10 => lake.home.ingest(&std::mem::take(&mut late)),
            _ => {}
        }
        // Few keys and few cities, so that rows come back as they were.
        let (count, keys) = ([3, 100, 900][random.usize(..3)], [50, 1500, 4500][random.usize(..3)]);
        let cities = [None, Some("Oslo"), Some("Oslo"), Some("Lima"), Some("Rome")];
        let mut messages =
            lake.messages((0..count).map(|_| (random.u32(..keys), cities[random.usize(..5)])));
        late.extend(messages.extract_if(.., |_| random.u8(..30) == 0));
        lake.home.ingest(&messages);
        if random.u8(..4) == 0 {
            killed_at(&lake.home, random.u32(1..16), EXPORT);
        }
        let ran = lake.home.attempt(&format!("{EXPORT} --format jsonl"));
        assert!(ran.status == Some(0) && !ran.stderr.contains("Iceberg"), "{}", ran.stderr);
        lake.check();
        patched += u32::from(ran.stdout.contains("changed keys"));
        most_deletes = most_deletes.max(lake.total("delete-files"));
    }
    assert!(patched >= 5 && most_deletes >= 1, "{patched} {most_deletes}");
}

fn seeds(first: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("ZIPPER_TEST_LIVES").map_or(1, |it| it.parse().unwrap());
    (0..count).map(move |nth| first + nth * 2)
}

#[test]
fn by_day() {
    seeds(0).for_each(live);
}

#[test]
fn by_change() {
    seeds(1).for_each(live);
}
