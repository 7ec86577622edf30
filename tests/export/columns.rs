//! Types, names and text formats.

use super::common::gzipped_lines;
use super::*;

#[test]
fn every_column_type_reads_back_as_query_prints_it() {
    let settings = ["", "export = { timestamps = 'int64', compression = 'zstd' }"];
    for (capture, config) in ["types-plain", "types-schemas"]
        .into_iter()
        .flat_map(|it| settings.map(|config| (it, config)))
    {
        let home = Home::with_config(config);
        home.write("events", lines(&gzipped_lines(&format!("debezium/{capture}/events.jsonl.gz"))));
        home.ok("ingest events --grain change");
        let rows = query(&home, "types.all_types");
        let ran = home.attempt("export types.all_types --out out");
        assert_eq!(ran.status, Some(0), "{}", ran.stderr);
        assert!(ran.stderr.contains("a warehouse's decimal has 38 digits"), "{}", ran.stderr);
        if let Some(types) = duckdb_reads(&home, "out parquet valid_to_date", &rows) {
            let types: Vec<_> = types.as_object().unwrap().values().collect();
            for real in
                ["INTEGER", "BIGINT", "DECIMAL(20,0)", "FLOAT", "DOUBLE", "BLOB", "TIMESTAMP"]
            {
                assert!(types.contains(&&json!(real)), "no {real} among {types:?}");
            }
            assert_eq!(types.contains(&&json!("TIMESTAMP WITH TIME ZONE")), !config.is_empty());
        }
        home.ok("export types.all_types --out csv --file-format csv --grain day");
        duckdb_reads(&home, "csv csv", &query(&home, "types.all_types --grain day"));
    }
}

#[test]
fn a_value_that_its_type_cannot_hold_widens_the_column_wherever_it_is() {
    let home =
        Home::with_config("[tables.\"db.t\"]\ntypes = { id = 'int', born = 'date', n = 'int' }");
    let sound: String = (0..1500).map(|id| format!("{id},2001-02-03,{id}\n")).collect();
    home.write("day1.csv", format!("id,born,n\n{sound}"));
    home.write("day2.csv", "id,born,n\n1499,0000-00-00,5000000000\n");
    home.ok("load db.t day1.csv --key id --date 2024-03-01");
    assert!(home.ok("export db.t --out out").contains("`born` date,\n  `n` int,"));
    home.ok("load db.t day2.csv --date 2024-03-02");
    let ran = home.attempt("export db.t --out out");
    assert!(ran.stdout.contains("`born` string,\n  `n` bigint,"), "{}", ran.stdout);
    assert!(ran.stderr.contains("column born is exported as string"), "{}", ran.stderr);
    assert!(ran.stderr.contains("the columns or the format have changed"), "{}", ran.stderr);
    duckdb_reads(&home, "out parquet", &query(&home, "db.t"));
}

#[test]
fn an_untyped_column_takes_the_type_of_its_values() {
    let home = Home::new();
    home.ingest(&debezium(&story(&[
        ("01T08:00:00", json!({"id": 1, "price": 1, "mixed": 7, "a`b": null, "end_date": "x"})),
        (
            "02T08:00:00",
            json!({"id": 1, "price": 0.1, "mixed": "007", "a`b": null, "end_date": "y"}),
        ),
    ])));
    let ran = home.attempt("export db.t --out out");
    let columns = "`id` bigint,\n  `price` decimal(38,18),\n  `mixed` string,\n  `a``b` string,";
    assert!(ran.stdout.contains(columns), "{}", ran.stdout);
    assert!(
        ran.stdout.contains("PARTITION (`_end_date` = '2024-03-01') LOCATION"),
        "{}",
        ran.stdout
    );
    assert!(ran.stderr.contains("column mixed is exported as string"), "{}", ran.stderr);
    duckdb_reads(&home, "out parquet", &query(&home, "db.t"));
}

#[test]
fn the_settings_shape_the_added_columns() {
    let home = Home::new();
    home.ingest(&moves());
    home.ok("export db.t --out out");
    home.write(
        "zipper.toml",
        "[export]\nstart_column = 'dw_start'\nend_column = 'dw_end'\nopen_end = 2999-01-01\n\
         end = 'exclusive'\ndates_as_strings = true",
    );
    let statements = home.ok("export db.t --out out");
    assert!(statements.contains("`dw_start` string\n)\nPARTITIONED BY (`dw_end` string)"));
    let row = |city, start, end| json!({"id": 1, "city": city, "dw_start": start, "dw_end": end});
    let rows = [
        row("Oslo", "2024-03-01", "2024-03-02"),
        row("Lima", "2024-03-02", "2024-03-03"),
        row("Rome", "2024-03-03", "2999-01-01"),
    ];
    duckdb_reads(&home, "out parquet", &lines(&rows));

    home.write("zipper.toml", "[export]\nopen_end = '2024-03-02'");
    assert!(home.refused("export db.t --out out").contains("not before the open end date"));
    home.write("zipper.toml", "[export]\nend_column = '../x'");
    assert!(home.refused("export db.t --out out").contains("cannot name an added column"));
    home.write("zipper.toml", "[export]\nopen_end = '99991231'\ndates_as_strings = true");
    assert!(home.refused("export db.t --out out").contains(r#"is written is "9999-12-31""#));

    home.write("zipper.toml", "[export]\nstart_column = 'city'\nopen_end = '99991231'");
    let ran = home.attempt("export db.t --out out");
    assert!(ran.stdout.contains("`_city` date"), "{}", ran.stdout);
    assert!(ran.stderr.contains("so the added one is named _city"), "{}", ran.stderr);
}

#[test]
fn rows_with_every_column_excluded_are_refused() {
    let home = Home::new();
    // With no DDL, `pin` is not known to be the key of the earlier row.
    let row = |key: &str, day: i64| {
        json!({"database": "db", "table": "t", "type": "INSERT", "isDdl": false,
            "es": 1_709_251_200_000 + day * 86_400_000, "pkNames": [key], "data": [{key: day}]})
    };
    home.write("in", lines(&[row("id", 4), row("pin", 1)]));
    home.ok("ingest in");
    home.ok("export db.t --out out");
    home.ok("rewind --all --to 2024-03-03 --yes");
    home.write("zipper.toml", "[tables.'db.t']\nexclude = ['pin']");
    assert!(home.refused("export db.t --out out").contains("every column of the table is in"));
}

#[test]
fn a_rewind_to_before_the_first_row_empties_an_export_and_keeps_its_columns() {
    let home = Home::new();
    home.ingest(&moves());
    for (dir, flags) in [("history", ""), ("snapshot", "--as-of 2024-03-02")] {
        let line = format!("export db.t --out {dir} {flags}");
        let statements = home.ok(&line);
        home.ok("rewind --all --to 2020-01-01 --yes");
        for _ in 0..2 {
            assert_eq!(home.ok(&line), statements);
            duckdb_reads(&home, &format!("{dir} parquet"), "");
        }
        assert!(home.refused(&line.replace(dir, "new")).contains("its columns are not known"));
        home.write("zipper.toml", "[export]\ndates_as_strings = true");
        assert!(home.ok(&line).contains("`city` string"));
        home.write("zipper.toml", "");
        home.ok("resume --all --yes");
        assert_eq!(home.ok(&line), statements);
    }
    duckdb_reads(&home, "history parquet", &query(&home, "db.t"));
    duckdb_reads(&home, "snapshot parquet", &lines(&[json!({"id": 1, "city": "Lima"})]));
}

#[test]
fn a_change_grain_table_is_partitioned_by_the_day_of_valid_to_in_its_zone() {
    let home = Home::with_config("[history]\ngrain = 'change'\ntime_zone = 'Asia/Shanghai'");
    home.ingest(&moves());
    home.ok("export db.t --out out --file-format hive-text");
    let part = |day: &str, row: &str| (format!("valid_to_date={day}"), row.replace('|', "\x01"));
    assert_eq!(
        texts(&home, "out"),
        [
            part("2024-03-02", "1|Oslo|2024-03-01 08:00:00|2024-03-02 08:00:00|0\n"),
            part("2024-03-04", "1|Lima|2024-03-02 08:00:00|2024-03-03 20:00:00|0\n"),
            part("9999-12-31", "1|Rome|2024-03-03 20:00:00|9999-12-31 00:00:00|0\n"),
        ]
    );
}

#[test]
fn a_snapshot_has_the_sources_columns_alone() {
    let home = Home::new();
    home.ingest(&moves());
    assert!(!home.ok("export db.t --out out --as-of 2024-03-02").contains("PARTITION"));
    duckdb_reads(&home, "out parquet", &lines(&[json!({"id": 1, "city": "Lima"})]));
    home.ok("export db.t --out out --as-of 2020-01-01");
    duckdb_reads(&home, "out parquet", "");
}

#[test]
fn text_files_keep_every_character() {
    let home = Home::new();
    let row =
        json!({"id": 1, "a": "x\u{1}\"y\",\r\n\\", "b": "\\N", "c": null, "d": "", "e": "=1"});
    home.ingest(&debezium(&story(&[("01T08:00:00", row)])));
    assert!(home.refused("export db.t --out out --format csv").contains("--file-format csv"));
    home.ok("export db.t --out out --file-format csv");
    let csv =
        "id,a,b,c,d,e,start_date\n1,\"x\u{1}\"\"y\"\",\r\n\\\",\"\\N\",\\N,\"\",=1,2024-03-01\n";
    assert_eq!(texts(&home, "out")[0].1, csv);
    home.ok("export db.t --out out --file-format hive-text");
    let hive = r#"1|x\|"y",\r\n\\|\\N|\N||=1|2024-03-01"#.replace('|', "\x01") + "\n";
    assert_eq!(texts(&home, "out")[0].1, hive);
}

#[test]
fn every_column_has_the_sort_order_that_old_readers_know() {
    use parquet::basic::ColumnOrder;
    use parquet::file::reader::{FileReader, SerializedFileReader};

    let home = Home::with_config(
        "tables.'db.t'.types = { id = 'int', a = 'float', b = 'double', c = 'datetime' }",
    );
    home.write("t.csv", "id,a,b,c\n1,-0.0,1.5,2024-03-01 08:00:00\n");
    home.ok("load db.t t.csv --key id --date 2024-03-01");
    home.ok("export db.t --out out");
    let (_, file) = files(&home, "out").pop_last().unwrap();
    let file = SerializedFileReader::new(bytes::Bytes::from(file)).unwrap();
    let orders = file.metadata().file_metadata().column_orders().unwrap();
    assert_eq!(orders.len(), 5);
    assert!(orders.iter().all(|it| matches!(it, ColumnOrder::TYPE_DEFINED_ORDER(_))), "{orders:?}");
}

#[test]
fn an_export_loads_back_as_the_same_history_whatever_its_columns_are_called() {
    let row = |day: &str| json!({"id": 1, "start_date": day, "end_date": "2020-02-02", "valid_to_date": "own"});
    let changes = [("01T08:00:00", row("2020-01-01")), ("02T08:00:00", row("2020-01-02"))];
    for (grain, format) in [("change", "parquet"), ("change", "csv"), ("day", "parquet")] {
        let home = Home::with_config(&format!("history.grain = '{grain}'"));
        home.ingest(&debezium(&story(&changes)));
        home.ok(&format!("export db.t --out out --file-format {format}"));
        home.ok("compare db.t out --history");
        home.ok("load db.again out --history --key id");
        let [first, again] =
            ["t", "again"].map(|it| home.ok(&format!("query db.{it} --format csv")));
        assert_eq!(again, first);
    }
}
