//! Statements, and the table events that each gives.

use super::*;
use crate::model::cell::Cell;
use crate::model::reading::Reading;
use crate::model::time::Zone;
use crate::proto::{Column, Dialect};

fn statement(sql: &str) -> Statement<'_> {
    Statement {
        sql,
        database: "d",
        table: Some("t"),
        time: 7,
        position: None,
        gtid: None,
        snapshot: false,
    }
}

/// One line for each event, with `!` for a warning.
fn told(statement: Statement) -> String {
    let line = |event: &TableEvent| {
        let mut words = vec![event.kind().as_str_name().to_owned(), event.source.clone()];
        words.extend(event.renamed_to.clone());
        for step in &event.alterations {
            let details = [&step.new_name, &step.sql_type, &step.default];
            let details: String = details.into_iter().flatten().map(|d| format!(" {d}")).collect();
            words.push(format!("[{} {}{details}]", step.kind().as_str_name(), step.column));
        }
        words.extend(event.key.iter().map(|column| format!("key:{column}")));
        words.extend(event.warning.as_ref().map(|_| "!".into()));
        words.join(" ")
    };
    events(&statement).iter().map(line).collect::<Vec<_>>().join("\n")
}

fn tell(sql: &str) -> String {
    told(statement(sql))
}

fn added(definition: &str) -> TableEvent {
    events(&statement(&format!("ALTER TABLE t ADD COLUMN c {definition}"))).remove(0)
}

#[test]
fn foreign_keys_come_with_their_rules_and_their_parents_database() {
    let sql = "ALTER TABLE e.c DROP FOREIGN KEY old, ADD CONSTRAINT `k` FOREIGN KEY i (a, b) \
               REFERENCES p (x, y) ON UPDATE SET NULL ON DELETE CASCADE, ADD FOREIGN KEY (a) REFERENCES f.p (x)";
    let [event] = &events(&statement(sql))[..] else { panic!("one event") };
    let told = event.foreign_keys.iter().map(|it| {
        format!(
            "{} {:?} {} {:?} {:?} {:?}",
            it.name,
            it.columns,
            it.parent,
            it.parent_columns,
            it.on_delete(),
            it.on_update()
        )
    });
    let expected =
        [r#"k ["a", "b"] e.p ["x", "y"] Cascade SetNull"#, r#" ["a"] f.p ["x"] Restrict Restrict"#];
    assert_eq!(
        (Vec::from_iter(told), &event.dropped_constraints[..]),
        (expected.map(String::from).into(), &["old".into()][..])
    );
    // MySQL reads a column's own REFERENCES, and ignores it.
    assert_eq!(added("INT REFERENCES p (x) ON DELETE CASCADE").foreign_keys, []);
}

#[test]
fn create_declares_the_columns_and_the_key() {
    assert_eq!(
        tell(
            "CREATE TABLE `e`.`a``b` (Id int(11) NOT NULL, `key` varchar(9) COMMENT 'x, (y',
               UNIQUE KEY u (`key`), CONSTRAINT pk PRIMARY KEY USING BTREE (`key`(4) DESC, id),
               CONSTRAINT f FOREIGN KEY (id) REFERENCES o (id) ON DELETE SET NULL, CHECK (id > 0)
             ) ENGINE=InnoDB /*!50100 PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (5)) */"
        ),
        "SCHEMA e.a`b [DECLARE Id int] [DECLARE key varchar(9)] key:key key:Id"
    );
    assert_eq!(
        tell("create table 2024_t (a int unique key, 1b serial primary key, 名 text)"),
        "SCHEMA d.2024_t [DECLARE a int] [DECLARE 1b bigint unsigned] [DECLARE 名 text] key:1b"
    );
    assert_eq!(
        tell("CREATE TABLE t (a char(2), b text CHARSET utf8) DEFAULT CHARSET=binary"),
        "SCHEMA d.t [DECLARE a binary(2)] [DECLARE b text]"
    );
    assert_eq!(tell("CREATE OR REPLACE TABLE t (a int)"), "DROP d.t\nSCHEMA d.t [DECLARE a int]");
}

#[test]
fn a_create_that_found_its_table_declares_nothing() {
    let create = statement("CREATE TABLE IF NOT EXISTS t (a int)");
    assert_eq!(told(create), "SCHEMA d.t [DECLARE a int]");
    assert_eq!(told(Statement { table: None, ..create }), "");
}

#[test]
fn types_are_written_as_mysql_writes_them() {
    for (typed, written) in [
        ("INTEGER(10) UNSIGNED", "int unsigned"),
        ("INT(5) ZEROFILL", "int unsigned"),
        ("BOOLEAN", "tinyint(1)"),
        ("NUMERIC(8, 3)", "decimal(8,3)"),
        ("DEC", "decimal(10,0)"),
        ("FLOAT(30)", "double"),
        ("DOUBLE PRECISION(8,2)", "double"),
        ("BIT", "bit(1)"),
        ("DATETIME", "datetime"),
        ("TIMESTAMP(6) NULL", "timestamp(6)"),
        ("NATIONAL CHARACTER VARYING(5)", "varchar(5)"),
        ("VARCHAR(5) BINARY", "varchar(5)"),
        ("VARCHAR(5) CHARACTER SET binary", "varbinary(5)"),
        ("TEXT COLLATE 'binary'", "blob"),
        ("LONG VARBINARY", "mediumblob"),
        ("POINT /*!80003 SRID 4326 */", "point"),
        (r#"ENUM('a ', "it's", 'b\\c', 'x,y')"#, r"enum('a','it''s','b\\c','x,y')"),
    ] {
        assert_eq!(added(typed).alterations[0].sql_type(), written);
    }
}

#[test]
fn existing_rows_read_the_default() {
    for (definition, value) in [
        ("INT", None),
        ("INT DEFAULT NULL AFTER byte", None),
        ("INT REFERENCES o (id) ON DELETE SET DEFAULT", None),
        ("DATETIME ON UPDATE CURRENT_TIMESTAMP", None),
        ("INT NOT NULL", Some("0")),
        ("INT DEFAULT '007'", Some("7")),
        ("INT DEFAULT -5 NOT NULL FIRST", Some("-5")),
        ("BIGINT UNSIGNED DEFAULT 18446744073709551615", Some("18446744073709551615")),
        ("BOOL DEFAULT TRUE", Some("1")),
        ("DECIMAL(6,2) NOT NULL", Some("0.00")),
        ("DECIMAL(6,2) DEFAULT -.5", Some("-0.50")),
        ("DOUBLE DEFAULT 1.5e3", Some("1.5e3")),
        ("BIT(12) DEFAULT b'100000010'", Some("258")),
        ("BIT(8) DEFAULT 0b11", Some("3")),
        ("BIT NOT NULL", Some("0")),
        ("VARCHAR(9) NOT NULL", Some("")),
        ("VARCHAR(9) DEFAULT 'NULL'", Some("NULL")),
        ("VARCHAR(9) DEFAULT 1.50", Some("1.50")),
        (r"VARCHAR(9) DEFAULT 'it''s\n\a' 'b' COMMENT 'c'", Some("it's\nab")),
        ("CHAR(4) DEFAULT 'a  '", Some("a")),
        ("TEXT DEFAULT (_utf8mb4'é')", Some("é")),
        ("BINARY(3) DEFAULT 'a'", Some("YQAA")),
        ("BINARY(2) NOT NULL", Some("AAA=")),
        ("VARBINARY(4) DEFAULT 0xFF00", Some("/wA=")),
        ("ENUM('Small','Big') NOT NULL", Some("Small")),
        ("ENUM('Small','Big') DEFAULT 'big'", Some("Big")),
        ("SET('r','g','b') DEFAULT 'b,r'", Some("r,b")),
        ("SET('r','g') NOT NULL", Some("")),
        ("JSON NOT NULL", Some("null")),
        ("DATE NOT NULL", Some("0000-00-00")),
        ("DATETIME(3) DEFAULT '2024-3-2'", Some("2024-03-02 00:00:00.000")),
        ("TIMESTAMP DEFAULT 0", Some("0000-00-00 00:00:00")),
        ("TIME DEFAULT '-100:30'", Some("-100:30:00")),
        ("YEAR NOT NULL", Some("0000")),
    ] {
        let event = added(definition);
        assert_eq!(event.alterations[0].default.as_deref(), value, "{definition}");
        assert_eq!(event.warning, None, "{definition}");

        let column = Column { sql_type: event.alterations[0].sql_type.clone(), ..<_>::default() };
        let reading = Reading::new(Dialect::Mysql, &column, None, &Zone::UTC);
        let read = reading.read(value.map_or(Cell::NULL, Cell::text), &mut String::new());
        assert!(reading.sql_type().is_some() && read.is_ok(), "{definition}: {read:?}");
    }
}

#[test]
fn a_value_that_cannot_be_known_is_a_warning() {
    for definition in [
        "DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP",
        "DATETIME(3) DEFAULT NOW(3)",
        "INT DEFAULT (1 + 2)",
        "INT NOT NULL AUTO_INCREMENT UNIQUE",
        "INT GENERATED ALWAYS AS (a + 1) STORED",
        "DECIMAL(4,1) DEFAULT 1.25",
        "FLOAT(4,1) DEFAULT 1.25",
        "TIMESTAMP NOT NULL",
        "POINT NOT NULL",
    ] {
        let event = added(definition);
        assert_eq!((event.kind(), &event.alterations[0].default), (Kind::Schema, &None));
        assert!(event.warning().contains("column \"c\""), "{definition}");
    }
}

#[test]
fn clauses_mean_the_old_names() {
    assert_eq!(
        tell("ALTER TABLE t CHANGE a b INT, RENAME COLUMN B TO a"),
        "SCHEMA d.t [RENAME a a ] [RENAME B B ] [RENAME a  b] [RENAME B  a] [DECLARE b int]"
    );
    assert_eq!(
        tell("ALTER TABLE t ADD a DATE, CHANGE COLUMN a b TEXT, DROP b, CHANGE c c BIGINT"),
        "SCHEMA d.t [DROP b] [RENAME a b] [ADD a date] [DECLARE b text] [DECLARE c bigint]"
    );
}

#[test]
fn columns_are_found_among_other_clauses() {
    assert_eq!(
        tell(
            "/* a tool */ alter /* gh-ost */ table T add (a int, `$% ^,& *(` char), add index i (a),
             drop primary key, add primary key (id, a), algorithm=inplace, lock none,
             modify z bigint partition by key (id) partitions 4;"
        ),
        "SCHEMA d.t [ADD a int 0] [ADD $% ^,& *( char(1)] [DECLARE z bigint] key:id key:a"
    );
    assert_eq!(
        tell("SET STATEMENT max_statement_time=6 FOR ALTER TABLE t DROP COLUMN IF EXISTS `index`"),
        "SCHEMA d.t [DROP index]"
    );
    assert_eq!(tell("ALTER TABLE t DROP a, RENAME TO e.u"), "SCHEMA d.t [DROP a]\nRENAME d.t e.u");
}

#[test]
fn removals_count_except_in_a_snapshot() {
    for (sql, outcome) in [
        ("TRUNCATE t", "TRUNCATE d.t"),
        ("USE e; truncate table `u`;", "TRUNCATE e.u"),
        ("DROP TABLE IF EXISTS `t`,e.u /* generated by server */", "DROP d.t\nDROP e.u"),
        ("RENAME TABLE t TO _t_del, d._t_gho TO t", "RENAME d.t d._t_del\nRENAME d._t_gho d.t"),
        ("ALTER TABLE t RENAME u", "RENAME d.t d.u"),
        ("RENAME TABLE u TO D.T", "RENAME *.u d.t"),
        ("RENAME TABLE T TO t", "RENAME d.T d.t"),
        ("DROP DATABASE d", "DROP d.t"),
    ] {
        assert_eq!(tell(sql), outcome);
        assert_eq!(told(Statement { snapshot: true, ..statement(sql) }), "");
    }
}

#[test]
fn rows_that_vanish_without_events_are_a_doubt() {
    assert_eq!(tell("ALTER TABLE t DROP PARTITION p1, p2"), "WARNING d.t !");
    assert_eq!(tell("ALTER TABLE t TRUNCATE PARTITION ALL"), "WARNING d.t !");
    assert_eq!(tell("ALTER IGNORE TABLE t ADD UNIQUE (a)"), "SCHEMA d.t !");
    assert_eq!(
        tell("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u"),
        "WARNING d.t !\nWARNING d.u !"
    );
    let drop = Statement { table: None, ..statement("DROP SCHEMA IF EXISTS e") };
    assert_eq!(told(drop), "DROP e.*");
    assert_eq!(told(Statement { snapshot: true, ..drop }), "");
}

#[test]
fn what_touches_no_column_or_row_gives_nothing() {
    for sql in [
        "",
        "# a comment",
        "SET character_set_server=utf8mb4, collation_server=utf8mb4_0900_ai_ci",
        "CREATE DATABASE `d` CHARSET utf8mb4",
        "CREATE UNIQUE INDEX i ON t (a)",
        "DROP INDEX i ON t",
        "CREATE TEMPORARY TABLE t (a int)",
        "DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`",
        "CREATE OR REPLACE ALGORITHM=MERGE VIEW v AS SELECT 1",
        "CREATE DEFINER=`a`@`%` PROCEDURE p() BEGIN SELECT 1; TRUNCATE t; DROP TABLE t; END",
        "/*!50003 CREATE*/ /*!50017 DEFINER=a@b*/ /*!50003 TRIGGER g AFTER DELETE ON t DO 1 */",
        "ALTER USER a IDENTIFIED BY 'unfinished",
        "RENAME USER a TO b",
        "OPTIMIZE TABLE t",
        "INSERT INTO t VALUES ('; DROP TABLE t')",
        "/*!40000 ALTER TABLE `t` DISABLE KEYS */",
        "ALTER TABLE t",
        "ALTER TABLE t ENGINE InnoDB COMMENT 'x', PAGE_COMPRESSED=1, DEFAULT CHARSET utf8, FORCE",
        "ALTER TABLE t ADD FULLTEXT f (a) WITH PARSER ngram, RENAME KEY a TO b",
        "ALTER TABLE t ALTER COLUMN a SET DEFAULT 1, ALTER INDEX i INVISIBLE, ORDER BY a, b",
        "ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        "ALTER TABLE t ADD PARTITION (PARTITION p VALUES LESS THAN MAXVALUE)",
        "ALTER TABLE t REORGANIZE PARTITION a, b INTO (PARTITION c VALUES IN (1, 2))",
    ] {
        assert_eq!(tell(sql), "", "{sql}");
    }
}

#[test]
fn what_is_not_understood_is_a_warning() {
    for sql in [
        "ALTER TABLE t FROBNICATE a",
        "ALTER TABLE t ADD a CHAR(3) DEFAULT 'unfinished",
        "ALTER TABLE t CHANGE a",
        "CREATE TABLE t (a int",
        "TRUNCATE TABLE t PARTITION p",
        "FLASHBACK TABLE t",
        "DROP TABLE",
    ] {
        assert_eq!(tell(sql), "WARNING d.t !", "{sql}");
    }
    assert_eq!(tell("ALTER TABLE t DROP a, ADD b MONEY"), "SCHEMA d.t [DROP a] !");
}

#[test]
fn deep_and_long_statements_are_quoted_briefly() {
    let deep = format!("INT DEFAULT {}1{}", "(".repeat(100_000), ")".repeat(100_000));
    assert_eq!(added(&deep).alterations[0].sql_type(), "int");
    let event = added(&format!("TEXT COMMENT '\u{1b}{}'", "é".repeat(1 << 20)));
    assert_eq!(event.kind(), Kind::Warning);
    assert!((100..MAX_QUOTED_CHARS).contains(&event.warning().matches('é').count()));
    assert!(!event.warning().contains('\u{1b}'));
}
