//! A second export rewrites only what changed, and equals a first one.

use std::os::unix::fs::MetadataExt;

use super::*;

fn export(home: &Home, flags: &str) -> Value {
    home.rows(&format!("export db.t --out out {flags}")).remove(0)
}

fn digests(home: &Home, dir: &str) -> Vec<(Value, Value)> {
    let manifest: Value = serde_json::from_slice(&files(home, dir)["_manifest.json"]).unwrap();
    let partitions = manifest["partitions"].as_object().unwrap().values();
    partitions.map(|partition| (partition["folder"].clone(), partition["digest"].clone())).collect()
}

#[test]
fn unchanged_partitions_keep_their_files_through_new_days_and_rewinds() {
    let home = Home::new();
    home.ingest(&moves()[..2]);
    assert_eq!(export(&home, "")["partitions_written"], 2);
    let first = files(&home, "out").into_keys().find(|path| path.contains("03-01/")).unwrap();
    let inode = || fs::metadata(home.path("out").join(&first)).unwrap().ino();
    let original = inode();
    assert_eq!(export(&home, "")["partitions_written"], 0);

    home.ingest(&moves());
    let report = export(&home, "");
    assert_eq!((&report["partitions"], &report["partitions_written"]), (&json!(3), &json!(2)));
    assert_eq!(report["read"], "changed keys");
    assert_eq!(report["complete_through"], "2024-03-02");
    duckdb_reads(&home, "out parquet", &query(&home, "db.t"));

    home.ok("rewind --all --to 2024-03-02 --yes");
    let report = export(&home, "");
    assert_eq!((&report["partitions"], &report["partitions_written"]), (&json!(2), &json!(1)));
    assert_eq!(inode(), original);
    duckdb_reads(&home, "out parquet", &query(&home, "db.t"));
}

#[test]
fn a_schema_change_reaches_every_partition() {
    let home = Home::new();
    home.ingest(&moves());
    export(&home, "");
    let source = json!({
        "connector": "mysql", "ts_ms": common::events::millis("2024-03-04T08:00:00"), "db": "db",
        "table": "t", "snapshot": "false", "server_id": 1, "file": "binlog.000002", "pos": 4, "row": 0,
    });
    let ddl = "ALTER TABLE t RENAME COLUMN city TO town, ADD COLUMN fee DECIMAL(6,2) DEFAULT 1.5";
    home.ingest(&[json!({"source": source, "databaseName": "db", "ddl": ddl, "tableChanges": []})]);
    assert_eq!(export(&home, "")["partitions_written"], 3);
    let rows = query(&home, "db.t");
    assert!(rows.contains(r#""town":"Rome","fee":"1.50""#), "{rows}");
    duckdb_reads(&home, "out parquet", &rows);
}

#[test]
fn a_lost_or_damaged_file_is_written_again() {
    let home = Home::new();
    home.ingest(&moves()[..2]);
    export(&home, "");
    let path = |part: &str| {
        home.path("out").join(files(&home, "out").into_keys().find(|p| p.contains(part)).unwrap())
    };
    fs::remove_file(path("03-01/")).unwrap();
    assert_eq!(export(&home, "")["partitions_written"], 1);
    let length = fs::metadata(path("9999")).unwrap().len();
    fs::write(path("9999"), vec![0; length as usize]).unwrap();
    home.ingest(&moves());
    assert_eq!(export(&home, "")["read"], "all keys");
    duckdb_reads(&home, "out parquet", &query(&home, "db.t"));
}

#[test]
fn late_changes_deletes_and_operations_leave_what_a_first_export_would() {
    for (seed, grain) in [(1, "day"), (2, "change")] {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut messages = Vec::new();
        for key in 0..300 {
            let id = if key % 2 == 0 { json!(key * 97) } else { json!(format!("k{key}")) };
            let mut steps: Vec<(String, Value)> = Vec::new();
            for slot in (0..16).filter(|&slot| slot == 0 || random.bool()).collect::<Vec<_>>() {
                let may_go = steps.last().is_some_and(|(_, row)| !row.is_null());
                let row = match may_go && random.u8(..5) == 0 {
                    true => Value::Null,
                    false => json!({"id": id, "n": random.u8(..3), "seen": slot}),
                };
                steps.push((format!("{:02}T{:02}:00:00", 1 + slot / 2, 8 + slot % 2), row));
            }
            let steps: Vec<_> = steps.iter().map(|(time, row)| (&**time, row.clone())).collect();
            messages.extend(debezium(&story(&steps)));
        }
        random.shuffle(&mut messages);
        let home =
            Home::with_config(&format!("[tables.\"db.t\"]\ngrain = '{grain}'\nignore = ['seen']"));
        let operations =
            ["", "", "rewind --all --to 2024-03-04 --yes", "", "resume --all --yes", "", ""];
        let mut patched = 0;
        for (round, batch) in messages.chunks(messages.len().div_ceil(7)).enumerate() {
            home.ingest(batch);
            if !operations[round].is_empty() {
                home.ok(operations[round]);
            }
            patched += usize::from(export(&home, "")["read"] == "changed keys");
            home.ok(&format!("export db.t --out fresh{round}"));
            assert_eq!(digests(&home, "out"), digests(&home, &format!("fresh{round}")), "{round}");
        }
        assert_eq!(patched, 4);
        duckdb_reads(&home, "out parquet valid_to_date", &query(&home, "db.t"));
    }
}

#[test]
fn another_history_of_the_same_table_replaces_the_export_whole() {
    let home = Home::new();
    for (dir, city) in [("a", "Oslo"), ("b", "Lima")] {
        let row = json!({"id": 1, "city": city});
        home.write("events", lines(&debezium(&story(&[("01T08:00:00", row)]))));
        home.ok(&format!("ingest events --key id --data-dir {dir}"));
        assert_eq!(export(&home, &format!("--data-dir {dir}"))["partitions_written"], 1);
    }
}

#[test]
fn files_that_name_no_calendar_are_written_again_under_the_same_statements() {
    use parquet::file::reader::{FileReader, SerializedFileReader};

    let (home, line) = (Home::new(), "export db.t --out out");
    home.ingest(&moves());
    let statements = home.ok(line);
    let manifest = fs::read_to_string(home.path("out/_manifest.json")).unwrap();
    home.write("out/_manifest.json", manifest.replace(r#""edition": 1,"#, ""));
    let ran = home.attempt(line);
    assert!(
        ran.stderr.contains("writing 3 of 3") && !ran.stderr.contains("drop"),
        "{}",
        ran.stderr
    );
    assert_eq!(ran.stdout, statements);
    assert_eq!(home.rows(line)[0]["partitions_written"], 0);

    let (_, file) = files(&home, "out").pop_last().unwrap();
    let file = SerializedFileReader::new(bytes::Bytes::from(file)).unwrap();
    let marks = file.metadata().file_metadata().key_value_metadata().unwrap();
    let marks: Vec<_> = marks.iter().map(|it| (&*it.key, it.value.as_deref().unwrap())).collect();
    assert_eq!(
        marks,
        [
            ("org.apache.spark.version", "3.1.0"),
            ("writer.date.proleptic", "true"),
            ("writer.time.zone", "UTC"),
            ("writer.zone.conversion.legacy", "false")
        ]
    );
}

#[test]
fn old_and_far_times_outlast_a_patch_and_a_change_of_encoding() {
    let types =
        "history.grain = 'change'\ntables.'db.t'.types = { id = 'int', made = 'datetime(6)' }\n";
    let home = Home::with_config(types);
    home.write(
        "t.csv",
        "id,made\n1,0001-01-01 00:00:00\n2,1969-12-31 23:59:59.999999\n3,9999-12-31 23:59:59\n",
    );
    home.ok("load db.t t.csv --key id --date 2024-03-01");
    let statements = home.ok("export db.t --out out");
    home.write("t.csv", "id,made\n4,2024-03-02 00:00:00\n");
    home.ok("load db.t t.csv --date 2024-03-02");
    for settings in ["", "export.timestamps = 'int64'", "export.compression = 'zstd'"] {
        home.write("zipper.toml", format!("{types}{settings}"));
        let ran = home.attempt("export db.t --out out");
        assert_eq!(ran.stdout, statements);
        assert!(
            ran.stderr.contains("writing 1 of 1") && !ran.stderr.contains("changed"),
            "{}",
            ran.stderr
        );
        duckdb_reads(&home, "out parquet valid_to_date", &query(&home, "db.t"));
    }
}
