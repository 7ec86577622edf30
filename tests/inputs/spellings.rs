//! Values and files as dumps, spreadsheets and Hive write them.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
};

use crate::common::Home;

const TYPES: &str =
    "[tables.'db.t']\nkey = ['id']\ntypes = { due = 'date', token = 'varbinary(4)' }";

fn load(content: impl AsRef<[u8]>, flags: &str) -> Result<Vec<String>, String> {
    let home = Home::with_config(TYPES);
    home.write("file", content);
    let ran = home.attempt(&format!("load db.t file {flags}"));
    if ran.status == Some(0) { Ok(home.versions("db.t")) } else { Err(ran.stderr) }
}

const DAY: &str = "--date 2024-03-02";

#[test]
fn one_date_settles_the_order_of_a_files_others() {
    let dates = |first, second| load(format!("id,due\n1,{first}\n2,{second}\n3,\n"), DAY);
    assert_eq!(
        dates("01/02/2020", "20/06/2020").unwrap(),
        ["1,2020-02-01,02,-", "2,2020-06-20,02,-", r"3,\N,02,-"]
    );
    assert_eq!(dates("1/31/2020", "1/2/2020").unwrap()[1], "2,2020-01-02,02,-");
    assert_eq!(
        dates("31 Jan 2020", "\"February 2, 2020\"").unwrap()[..2],
        ["1,2020-01-31,02,-", "2,2020-02-02,02,-"]
    );
    assert!(
        dates("01/02/2020", "03/04/2020")
            .unwrap_err()
            .contains("line 2: \"01/02/2020\" is ambiguous")
    );
    assert!(dates("20/06/2020", "06/20/2020").unwrap_err().contains("the other its month"));
    let history = "id,start_date,end_date\n1,01/03/2024,02/03/2024\n2,13/03/2024,31/12/9999\n";
    assert_eq!(load(history, "--history").unwrap(), ["1,01,02", "2,13,-"]);
}

#[test]
fn bytes_are_in_hex_if_their_columns_first_value_is() {
    let bytes = |first, second| load(format!("id,token\n1,{first}\n2,{second}\n"), DAY);
    assert_eq!(bytes("0x0A0B0C", "0xff").unwrap(), ["1,CgsM,02,-", "2,/w==,02,-"]);
    assert_eq!(bytes("CgsM", "0xAB").unwrap(), ["1,CgsM,02,-", "2,0xAB,02,-"]);
    assert!(bytes("0x0A", "CgsM").unwrap_err().contains("not in hex"));
}

const DUMP: &str = "/*M!999999\\- enable the sandbox mode */\n-- MariaDB dump 10.19\n\
    /*!40103 SET TIME_ZONE='+00:00' */;\nUSE `db`;\n\
    CREATE TABLE `other` (`id` int);\nINSERT INTO `other` VALUES (7);\n\
    CREATE TABLE `t` (`id` int COMMENT 'a;b', `v` text, `b` bit(3), `x` blob, `n` int AS (1), `at` timestamp);\n\
    INSERT IGNORE INTO `t` (`id`, `v`, `b`, `x`, `at`) VALUES\n(1,'a -- it''s; \\\\',b'101',0x0A0B0C,'2024-01-01 01:00:00'),\n\
    (-2,'NULL',_binary '\\0','',NULL);\n\
    DELIMITER ;;\n/*!50003 CREATE*/ TRIGGER g AFTER DELETE ON t BEGIN SET @a=1; INSERT INTO t VALUES (9); END ;;\nDELIMITER ;\n\
    -- Dump completed on 2024-03-02\n";

#[test]
fn a_dump_gives_one_tables_rows_and_is_refused_if_it_is_cut_short() {
    let rows = [r"-2,NULL,0,,\N,02,-", r#"1,"a -- it's; \",5,CgsM,2024-01-01T01:00:00Z,02,-"#];
    assert_eq!(load(DUMP, DAY).unwrap(), rows);
    for end in [
        DUMP.find("(-2").unwrap(),
        DUMP.find("'NULL'").unwrap() + 3,
        DUMP.find("-- Dump c").unwrap(),
    ] {
        assert!(load(&DUMP[..end], DAY).unwrap_err().contains("cut short"), "{end}");
    }
    assert!(
        load(DUMP.replace("`db`", "`elsewhere`"), DAY)
            .unwrap_err()
            .contains("no table called db.t")
    );
}

fn orc(names: [&str; 5]) -> Vec<u8> {
    let columns: [ArrayRef; 5] = [
        Arc::new(Int64Array::from_iter_values(0..300)),
        Arc::new(StringArray::from_iter((0..300).map(|n| (n > 0).then_some("长沙")))),
        Arc::new(Float64Array::from_iter_values((0..300).map(|n| f64::from(n) / 4.0))),
        Arc::new(BooleanArray::from_iter((0..300).map(|n| Some(n % 2 == 1)))),
        Arc::new(BinaryArray::from_iter_values((0..300).map(|_| [10, 11, 12]))),
    ];
    let (batch, mut file) =
        (RecordBatch::try_from_iter(names.into_iter().zip(columns)).unwrap(), Vec::new());
    let mut writer =
        orc_rust::ArrowWriterBuilder::new(&mut file, batch.schema()).try_build().unwrap();
    writer.write(&batch).and_then(|()| writer.close()).unwrap();
    file
}

#[test]
fn orc_is_read_with_its_own_names_or_given_ones() {
    let (named, unnamed) =
        (orc(["id", "v", "n", "is", "x"]), orc(["_col0", "_col1", "_col2", "_col3", "_col4"]));
    let rows = load(&named, DAY).unwrap();
    assert_eq!([&rows[0], &rows[299]], [r"0,\N,0,0,CgsM,02,-", "299,长沙,74.75,1,CgsM,02,-"]);
    assert!(load(&unnamed, DAY).unwrap_err().contains("--columns"));
    assert_eq!(load(&unnamed, &format!("{DAY} --columns id,v,n,is,x")).unwrap(), rows);
    assert!(load(&named[..named.len() - 9], DAY).unwrap_err().contains("as ORC"));
}
