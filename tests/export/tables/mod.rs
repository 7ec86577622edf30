//! Iceberg tables, in a directory and a mock of a REST catalog.

mod faults;
mod lake;
mod life;

use crate::common::catalog::Fate;
use crate::*;
use lake::{EXPORT, Lake, NAME, read};

fn field(lake: &Lake, name: &str) -> (i32, String) {
    let field = lake.table().current_schema().field_by_name(name).unwrap().clone();
    (field.id, field.field_type.to_string())
}

#[test]
fn a_commit_writes_what_changed_and_an_operation_is_one_commit() {
    let mut lake = Lake::new("");
    lake.put(0..3000, "Oslo");
    lake.next_day();
    lake.put(0..1, "Rome");
    lake.export();
    let first = lake.files(".parquet");
    lake.put(10..20, "Lima");
    assert_eq!(lake.export()["read"], "changed keys");
    assert_eq!(lake.total("position-deletes"), 10);
    assert!(first.is_subset(&lake.files(".parquet")));
    assert_eq!(lake.table().properties()["zipper.complete-through"], "2024-03-01");

    let before = lake.table();
    lake.export();
    assert_eq!(lake.table(), before, "with nothing new there is no commit");
    for operation in [
        "revert db.t --from 2024-03-02 --to 2024-03-02",
        "undo",
        "rewind db.t --to 2024-03-01",
        "resume db.t",
    ] {
        let (rows, snapshots) = (read(lake.table()), lake.table().snapshots().len());
        lake.home.ok(&format!("{operation} --yes"));
        lake.export();
        assert_ne!(read(lake.table()), rows);
        assert_eq!(lake.table().snapshots().len(), snapshots + 1);
    }

    lake.home.ok(&format!("{EXPORT} --as-of 2024-03-01"));
    let snapshot = read(lake.catalog.table("db.t_snapshot"));
    assert!(snapshot.len() == 3000 && snapshot[0] == "id=0 city=Oslo n=0", "{}", snapshot[0]);
    lake.home.ok("rewind db.t --to 2024-02-01 --yes");
    assert_eq!(lake.export()["rows"], 0);
}

#[test]
fn columns_are_followed_by_field_id() {
    let mut lake = Lake::new("");
    lake.put(0..3000, "Oslo");
    lake.next_day();
    lake.export();
    let (city, n, files) = (field(&lake, "city"), field(&lake, "n"), lake.files(".parquet"));
    lake.alter(
        "ALTER TABLE t RENAME COLUMN city TO town, MODIFY n BIGINT, ADD COLUMN end_date DATE",
    );
    lake.names.extend([("city", "town".into()), ("none", "end_date".into())]);
    lake.home.ok(EXPORT);
    assert_eq!((field(&lake, "town"), field(&lake, "n")), (city, (n.0, "long".into())));
    assert_eq!(
        field(&lake, "end_date_").0,
        lake.table().default_partition_spec().fields()[0].source_id
    );
    assert_eq!(lake.files(".parquet"), files, "no row was written again");
    lake.check();

    // The old files are indexed and merged under the new columns.
    fs::remove_dir_all(lake.home.path("zipper-data/iceberg")).unwrap();
    for (ids, deletes) in [(0..1, 1), (1..2, 2), (2..2000, 0)] {
        lake.put(ids, "Lima");
        lake.export();
        assert!(lake.total("position-deletes") <= deletes);
    }

    lake.alter("ALTER TABLE t MODIFY n VARCHAR(9)");
    lake.export();
    assert!(field(&lake, "n").0 > n.0 && field(&lake, "n").1 == "string");
}

#[test]
fn small_files_are_merged_and_old_ones_removed() {
    let mut lake = Lake::new("keep = '0s'");
    lake.put(0..20_000, "Oslo");
    lake.next_day();
    for round in 0..12 {
        lake.put(round * 520..round * 520 + 520, "Lima");
        lake.home.ok(EXPORT);
        assert!(lake.total("data-files") <= 8, "{}", lake.total("data-files"));
        assert_eq!(
            lake.files(".parquet").len() as u64,
            lake.total("data-files") + lake.total("delete-files")
        );
        assert_eq!(
            (
                lake.table().snapshots().len(),
                lake.files("").iter().filter(|it| it.contains("snap-")).count()
            ),
            (1, 1)
        );
    }
    lake.export();
    assert_eq!(lake.files(".parquet").iter().filter(|it| it.contains("=2024-03-01")).count(), 1);
}

#[test]
fn an_erasure_reaches_deleted_rows_old_snapshots_and_manifests() {
    const SECRET: &str = "zzQ8Xw3Jk7Vy1";
    let mut lake = Lake::new("");
    lake.put(0..3000, "Oslo");
    lake.put(7..8, SECRET);
    lake.export();
    let first = lake.table().current_snapshot_id().unwrap();
    // Only a position delete hides the row now.
    let messages = lake.messages([(7, None)]);
    lake.home.ingest(&messages);
    lake.export();
    assert!(lake.home.holders(SECRET).iter().any(|it| it.ends_with(".avro")));

    let tag = iceberg::spec::SnapshotRetention::Tag { max_ref_age_ms: None };
    lake.catalog
        .change(NAME, |it| it.set_ref("audit", iceberg::spec::SnapshotReference::new(first, tag)));
    assert!(lake.home.refused("erase db.t --key 7 --yes").contains("\"audit\""));
    assert_eq!(lake.table().snapshots().len(), 2);
    lake.catalog.change(NAME, |it| Ok(it.remove_ref("audit")));
    lake.put(1..2, "Lima");
    lake.home.assert_gone(SECRET);
    lake.export();
}

#[test]
fn a_table_that_is_not_this_export_is_left_alone() {
    let mut lake = Lake::new("");
    lake.put(0..3, "Oslo");
    lake.home.ok("export db.t --out folders");
    assert!(
        lake.home
            .refused(&format!("{EXPORT} --out folders"))
            .contains("holds an export in folders")
    );
    lake.home.ok(&format!("{EXPORT} --out elsewhere"));
    assert!(lake.table().location().ends_with("/elsewhere"));
    lake.configure("dates_as_strings = true");
    assert!(lake.home.refused(EXPORT).contains("another `grain` or `dates_as_strings`"));
    lake.catalog.change(NAME, |it| it.remove_properties(&["zipper.table".into()]));
    let theirs = lake.table();
    assert!(lake.home.refused(EXPORT).contains("did not make"));
    lake.home.ok("erase db.t --key 1 --yes");
    assert_eq!(lake.table(), theirs);
}

#[test]
fn a_login_is_renewed_and_never_shown() {
    let mut lake = Lake::new("catalog_options = { credential = 'me:hunter2' }");
    lake.put(0..3, "Oslo");
    // Each token serves twice.
    let uses = parking_lot::Mutex::new(BTreeMap::<String, u32>::new());
    lake.catalog.set(move |request| {
        let token = request.head.lines().find(|it| it.starts_with("authorization: Bearer token-"));
        let is_fresh = |it: &str| {
            *uses.lock().entry(it.into()).and_modify(|count| *count += 1).or_default() < 2
        };
        if request.body.contains("client_id=me&client_secret=hunter2")
            || token.is_some_and(is_fresh)
        {
            Fate::Served
        } else {
            Fate::Refused(401)
        }
    });
    lake.export();
    for options in ["credential = 'me:hunter3'", "token = 'hunter3'"] {
        lake.configure(&format!("catalog_options = {{ {options} }}"));
        let message = lake.home.refused(EXPORT);
        assert!(message.contains("catalog_options") && !message.contains("hunter"), "{message}");
    }
}

#[test]
fn a_dropped_tables_files_are_not_left_in_the_next_ones_folder() {
    let mut lake = Lake::new("");
    lake.put(0..3, "Oslo");
    lake.export();
    for flags in ["--out warehouse/db.t_zipper", ""] {
        lake.catalog.tables.lock().clear();
        assert!(lake.home.refused(&format!("{EXPORT} {flags}")).contains("another table's files"));
    }
    fs::remove_dir_all(lake.home.path("warehouse")).unwrap();
    lake.export();
}
