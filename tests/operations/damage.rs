//! Flipped bytes, lost files and full disks.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::common::events::{debezium, story};
use crate::common::{Home, eventually, lines};
use crate::kafka::{Cluster, UNTIL_CAUGHT_UP};
use crate::rig::{BACKUP, day, files, flip, says, table, three_days, twin};

/// Gives `check` a copy in which one file is damaged, for each file and each kind of damage.
fn damage_each(home: &Home, folder: &str, check: impl Fn(&Home, &str, bool)) {
    // A checkpoint has many files, and one stands for the rest.
    let mut all = files(&home.path(folder));
    all.retain(|file| fs::metadata(home.path(folder).join(file)).unwrap().len() > 0);
    all.dedup_by(|a, b| [a, b].iter().all(|file| file.parent().unwrap().ends_with("files")));
    for (file, lost) in all.iter().flat_map(|file| [(file, false), (file, true)]) {
        eprintln!("{file:?}, lost: {lost}");
        let home = twin(home);
        let path = home.path(folder).join(file);
        if lost {
            fs::remove_file(path).unwrap()
        } else {
            flip(&path)
        }
        check(&home, file.to_str().unwrap(), lost);
    }
}

#[test]
fn damaged_deltas_and_checkpoints_are_named_and_give_no_wrong_table() {
    let home = three_days("");
    let right = table(&home, "");
    for folder in ["zipper-data/deltas", "zipper-data/checkpoints"] {
        damage_each(&home, folder, |home, file, lost| {
            // These only repeat what other files hold.
            if file == "HEAD" || file.ends_with("summary") || (lost && file.ends_with("manifest")) {
                home.ok("verify --deep");
            } else {
                says(&home.refused("verify --deep"), file);
            }
            home.attempt("rewind --all --to now --method replay --yes");
            assert_eq!(table(home, ""), right);
        });
    }
}

#[test]
fn a_damaged_backup_is_named_and_restores_rightly_or_not_at_all() {
    let home = three_days(BACKUP);
    let right = table(&home, "");
    damage_each(&home, "backup", |home, file, _| {
        says(&home.refused("verify --deep"), file);
        let other = Home::new();
        let ran = other.attempt(&format!("restore --from {}", home.path("backup").display()));
        says(&ran.stderr, file);
        assert_eq!(table(&other, ""), right.clone().filter(|_| ran.status == Some(0)));
    });
}

#[test]
fn a_torn_tail_is_cut() {
    let home = three_days("");
    let deltas = home.path("zipper-data/deltas");
    let last = files(&deltas).into_iter().rfind(|file| file.extension() == Some("log".as_ref()));
    let last = deltas.join(last.unwrap());
    let bytes = fs::read(&last).unwrap();
    fs::write(last, [&bytes[..], &bytes[..30]].concat()).unwrap();
    home.ingest(&day(4));
    home.ok("verify --deep");
    assert_eq!(home.rows("query db.t").len(), 12);
}

#[test]
fn replay_mends_a_damaged_or_missing_state() {
    let sound = three_days("");
    let right = table(&sound, "");
    for (part, lost) in [(".sst", false), (".sst", true), ("MANIFEST", false), ("", true)] {
        let home = twin(&sound);
        let state = home.path("zipper-data/state-1");
        for file in files(&state).iter().filter(|file| file.to_str().unwrap().contains(part)) {
            if lost { fs::remove_file(state.join(file)).unwrap() } else { flip(&state.join(file)) }
        }
        home.ok("rewind --all --to now --method replay --yes");
        home.ok("resume --all --yes");
        home.ok("verify --deep");
        assert_eq!(table(&home, ""), right);
    }
}

#[test]
fn a_future_target_or_an_unknown_table_changes_nothing() {
    let home = three_days("");
    says(&home.refused("rewind --all --to 2999-01-01 --yes"), "in the future");
    says(&home.refused("rewind --table db.t --table db.u --to 2024-03-01 --yes"), "no table db.u");
    assert_eq!((home.rows("log").len(), home.rows("query db.t").len()), (0, 9));
}

#[test]
fn a_full_disk_stops_it_and_it_carries_on_once_there_is_room() {
    let home = Home::new();
    let mount = home.path("disk");
    fs::create_dir(&mount).unwrap();
    // The mount is private to this shell, and goes when its input is closed.
    let script = "mount -t tmpfs -o size=4m none \"$0\" && echo mounted && read -r _";
    let mut unshare = Command::new("unshare");
    unshare.args(["-Urm", "sh", "-c", script]).arg(&mount);
    let mut shell = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let output = shell.as_mut().ok().and_then(|shell| shell.stdout.take());
    if output.and_then(|output| BufReader::new(output).lines().next()).is_none() {
        return eprintln!("Skipped: `unshare -Urm` cannot mount a tmpfs here.");
    }
    let mut shell = shell.unwrap();
    let disk = format!("/proc/{}/root{}", shell.id(), mount.display());
    home.write("zipper.toml", format!("data_dir = \"{disk}/data\""));
    home.ingest(&day(1));
    let mut random = fastrand::Rng::with_seed(1);
    let wide = (10..60).flat_map(|id| {
        let noise: String = (0..4000).map(|_| random.alphanumeric()).collect();
        debezium(&story(&[("02T09:00:00", json!({"id": id, "v": noise}))]))
    });
    home.write("wide.jsonl", lines(&wide.collect::<Vec<_>>()));
    // Room for nothing, for part of the deltas, and for the deltas but not the state.
    for room in [0, 80_000, 260_000] {
        let ballast = format!("{disk}/ballast");
        fs::write(&ballast, vec![0; 4 << 20]).unwrap_err();
        let file = fs::OpenOptions::new().write(true).open(&ballast).unwrap();
        file.set_len(file.metadata().unwrap().len() - room).unwrap();
        says(&home.refused("ingest wide.jsonl"), "No space left");
        file.set_len(0).unwrap();
        home.ok("verify --deep");
    }
    home.ok("ingest wide.jsonl");
    assert_eq!(home.rows("query db.t").len(), 53);

    let cluster = Cluster::at(None, "cdc.".into());
    home.write("zipper.toml", format!("data_dir = \"{disk}/data\"\n{}", cluster.config));
    cluster.produce(&day(2));
    let mut running = home.serve("");
    eventually("the second day", || (home.rows("query db.t").len() == 56).then_some(()));
    fs::write(format!("{disk}/ballast"), vec![0; 4 << 20]).unwrap_err();
    let noise: String = (0..40_000).map(|_| random.alphanumeric()).collect();
    cluster.produce(&debezium(&story(&[("03T09:00:00", json!({"id": 99, "v": noise}))])));
    let ended = eventually("the service to stop", || running.child.try_wait().unwrap());
    assert_eq!(ended.code(), Some(1));
    says(&running.log(), "No space left");
    fs::remove_file(format!("{disk}/ballast")).unwrap();
    home.ok(UNTIL_CAUGHT_UP);
    home.ok("verify --deep");
    assert_eq!(home.rows("query db.t").len(), 57);
    shell.wait().unwrap();
}

#[test]
fn a_restore_can_stop_at_the_damage() {
    let home = three_days(BACKUP);
    let deltas = home.path("backup/deltas");
    flip(&deltas.join(files(&deltas).pop().unwrap()));
    let other = Home::new();
    let restore = format!("restore --from {}", home.path("backup").display());
    says(&other.refused(&restore), "--up-to-damage");
    other.ok(&format!("{restore} --up-to-damage"));
    other.ok("verify --deep");
    assert_eq!(other.rows("query db.t").len(), 6);
}

#[test]
fn a_lost_checkpoint_that_replay_needs_is_named() {
    let home = three_days("[backup]\nretain = \"0s\"");
    let checkpoints = home.path("zipper-data/checkpoints");
    let manifest = files(&checkpoints).remove(0);
    fs::remove_file(checkpoints.join(&manifest)).unwrap();
    says(&home.refused("verify --deep"), manifest.to_str().unwrap());
    home.ok("checkpoint create");
    home.ok("verify --deep");
}

#[test]
fn damaged_deltas_can_be_pruned_to_start_a_new_backup() {
    let home = three_days("");
    let right = table(&home, "");
    flip(&home.path("zipper-data/deltas/00000000000000000001.log"));
    home.write("zipper.toml", "[backup]\nretain = \"0s\"");
    home.ok("checkpoint create");
    home.write("zipper.toml", BACKUP);
    home.ok("checkpoint create");
    home.ok("verify --deep");
    assert_eq!(crate::rig::restored(&home), right);
}
