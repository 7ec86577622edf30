//! Directories and buckets: refusals, swaps and kills.

use futures_util::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use super::common::s3::{S3, block_on};
use super::*;

#[test]
fn a_path_that_holds_something_else_is_refused() {
    let home = Home::new();
    home.ingest(&moves());
    home.write("theirs/notes.txt", "mine");
    assert!(home.refused("export db.t --out theirs").contains("holds notes.txt"));
    assert!(home.refused("export db.t --out theirs/notes.txt").contains("not a directory"));
    std::os::unix::fs::symlink("zipper-data", home.path("link")).unwrap();
    for path in ["zipper-data/out", "link/out", "missing/../zipper-data/out"] {
        let refusal = home.refused(&format!("export db.t --out {path}"));
        assert!(refusal.contains("inside the data directory"), "{refusal}");
    }
    assert_eq!(files(&home, "theirs"), [("notes.txt".into(), b"mine".into())].into());

    home.ok("export db.t --out out");
    home.write("other.csv", "id\n1\n");
    home.ok("load db.other other.csv --key id --date 2024-03-01");
    assert!(home.refused("export db.other --out out").contains("holds the export of db.t"));
    home.write("out/end_date=2024-03-01/added.parquet", "mine");
    let before = files(&home, "out");
    assert!(home.refused("export db.t --out out").contains("added.parquet"));
    assert_eq!(files(&home, "out"), before);
}

#[test]
fn a_path_inside_another_export_is_refused() {
    let home = Home::new();
    home.ingest(&moves());
    home.ok("export db.t --out out");
    let before = files(&home, "out");
    std::os::unix::fs::symlink("out/end_date=2024-03-01", home.path("link")).unwrap();
    for path in ["out/snapshot", "out/new/deeper", "link/snapshot", "missing/../out/snapshot"] {
        let refusal = home.refused(&format!("export db.t --as-of 2024-03-02 --out {path}"));
        assert!(refusal.contains("is inside the export in"), "{refusal}");
    }
    assert_eq!(files(&home, "out"), before);
    home.ok("export db.t --as-of 2024-03-02 --out out/../beside");
    home.ok("export db.t --out out");
}

#[test]
fn a_link_to_an_empty_directory_stays_a_link() {
    let home = Home::new();
    home.ingest(&moves());
    fs::create_dir(home.path("it's")).unwrap();
    std::os::unix::fs::symlink("it's", home.path("link")).unwrap();
    assert!(home.ok("export db.t --out link/").contains(r"/it\'s';"));
    assert!(home.path("link").is_symlink() && home.path("it's/_SUCCESS").exists());
}

#[test]
fn a_kill_at_any_step_leaves_the_old_export_or_the_new() {
    let home = Home::new();
    home.ingest(&moves());
    let line = "export db.t --out out --file-format csv";
    home.ok(line);
    let whole = texts(&home, "out");
    home.ok("rewind --all --to 2024-03-02 --yes");
    home.ok(line);
    let rewound = texts(&home, "out");
    home.ok("resume --all --yes");
    fs::rename(home.path("out"), home.path("old")).unwrap();
    let mut outcomes = Vec::new();
    for step in 1.. {
        let _ = fs::remove_dir_all(home.path("out"));
        for (path, bytes) in files(&home, "old") {
            home.write(&format!("out/{path}"), bytes);
        }
        if !killed_at(&home, step, line) {
            break;
        }
        let left = texts(&home, "out");
        assert!(left == whole || left == rewound, "step {step}: {left:?}");
        assert!(home.path("out/_SUCCESS").exists());
        outcomes.push(left == whole);
        home.ok(line);
        assert_eq!(texts(&home, "out"), whole);
        assert!(!home.path(".out.zipper-next").exists());
    }
    assert!(outcomes.contains(&false) && outcomes.contains(&true), "{outcomes:?}");
}

#[test]
fn s3_gets_a_new_version_whose_success_comes_last() {
    let Some(s3) = S3::start() else { return };
    let home = Home::with_config(&format!("[export]\noptions = {}", s3.options()));
    let store = s3.store();
    let get =
        |path: &str| block_on(async { store.get(&path.into()).await?.bytes().await }).unwrap();
    let list = || -> Vec<String> {
        let objects = store.list(Some(&"t".into())).map_ok(|object| object.location.to_string());
        block_on(objects.try_collect()).unwrap()
    };
    let successes = || list().iter().filter(|path| path.ends_with("/_SUCCESS")).count();
    let check_latest = || {
        let latest = String::from_utf8(get("t/_LATEST").into()).unwrap();
        let version = latest.trim().strip_prefix(&s3.url("")).unwrap();
        for path in list().iter().filter(|path| path.starts_with(version)) {
            home.write(path, get(path));
        }
        duckdb_reads(&home, &format!("{version} parquet"), &query(&home, "db.t"));
    };
    let line = format!("export db.t --out {}", s3.url("t"));

    home.ingest(&moves()[..2]);
    block_on(store.put(&"theirs/deep/file".into(), "mine".into())).unwrap();
    let foreign = home.refused(&format!("export db.t --out {}", s3.url("theirs")));
    assert!(foreign.contains("not part of a zipper export"), "{foreign}");
    home.ok(&line);
    home.ok(&line);
    for path in ["t/snapshot", "t/v1/end_date=9999-12-31/x/"] {
        let nested = home.refused(&format!("export db.t --out {}", s3.url(path)));
        assert!(nested.contains(&format!("inside the export in {}\n", s3.url("t"))), "{nested}");
    }
    assert_eq!(successes(), 1);

    home.ingest(&moves());
    for step in 1..=4 {
        assert!(killed_at(&home, step, &line));
        assert_eq!(successes(), 1, "step {step}");
    }
    let report = home.rows(&line).remove(0);
    assert_eq!(
        (&report["partitions_written"], &report["read"]),
        (&json!(2), &json!("changed keys"))
    );
    assert_eq!(successes(), 2);
    check_latest();

    home.ok("rewind --all --to 2024-03-02 --yes");
    assert!(killed_at(&home, 4, &line));
    let statements = home.ok(&line);
    assert!(statements.contains("DROP IF EXISTS PARTITION (`end_date` = '2024-03-02');"));
    assert!(
        statements.contains("PARTITION (`end_date` = '2024-03-01') SET LOCATION 's3://zipper/t/v")
    );
    assert_eq!(successes(), 3);
    check_latest();

    home.write("zipper.toml", format!("[export]\nkeep = '0s'\noptions = {}", s3.options()));
    assert!(!home.ok(&line).is_empty());
    assert_eq!(successes(), 1);
    assert_eq!(list().iter().filter(|path| path.ends_with(".parquet")).count(), 2);
    check_latest();

    // A version's number may be ahead of the clock.
    block_on(store.put(&"t/v4000000000/_STARTED".into(), "".into())).unwrap();
    home.ok("undo --yes");
    home.ok(&line);
    assert_eq!(successes(), 1);
    assert_eq!(list().iter().filter(|path| path.ends_with(".parquet")).count(), 3);
    check_latest();
}
