//! Files as people write them, and the rows or the refusal that each gives.

use std::io::Write;

use clap::Parser;

use super::*;
use crate::model::cell::{Cell, Token};
use crate::model::record::MAX_RECORD_BYTES;
use crate::proto::Column;

/// Headers and rows with `|` between cells. NULL is `∅`, a number `#1` and nested JSON `@[]`.
#[derive(Default)]
pub struct Shown {
    pub lines: Vec<String>,
    numbers: Vec<u64>,
}

impl RowSink for Shown {
    fn columns(&mut self, _: &str, columns: &[Column]) -> Result<()> {
        let show = |column: &Column| match &column.sql_type {
            Some(sql_type) => format!("{} {sql_type}", column.name),
            None => column.name.clone(),
        };
        self.lines.push(columns.iter().map(show).collect::<Vec<_>>().join("|"));
        Ok(())
    }

    fn row(&mut self, line: u64, cells: &[Cell]) -> Result<()> {
        let show = |cell: &Cell| {
            let mark = match cell.token {
                Token::Absent => "?",
                Token::Null => "∅",
                Token::Number => "#",
                Token::Text => "",
                Token::Nested | Token::Hashed => "@",
            };
            format!("{mark}{}", str::from_utf8(cell.bytes).unwrap())
        };
        self.lines.push(cells.iter().map(show).collect::<Vec<_>>().join("|"));
        self.numbers.push(line);
        Ok(())
    }
}

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: FileOptions,
    #[arg(long, default_value = "id", value_delimiter = ',')]
    key: Vec<String>,
}

fn read_path(path: &Path, flags: &str) -> Result<Shown> {
    let arguments =
        Arguments::try_parse_from(["test"].into_iter().chain(flags.split_whitespace()))?;
    let mut shown = Shown::default();
    read(path, &arguments.options, ("db.t", &arguments.key), &mut shown)?;
    Ok(shown)
}

pub fn read_bytes(bytes: impl AsRef<[u8]>, flags: &str) -> Result<Shown> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    read_path(file.path(), flags)
}

#[track_caller]
pub fn rows(bytes: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    read_bytes(bytes, flags).unwrap().lines
}

#[track_caller]
pub fn assert_refused(bytes: impl AsRef<[u8]>, flags: &str, cause: &str) {
    let error = read_bytes(bytes, flags).map(|shown| shown.lines).expect_err(cause);
    assert!(format!("{error:#}").contains(cause), "{error:#}\nlacks {cause}");
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn directory(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    root
}

#[test]
fn an_untidy_file_equals_a_clean_one() {
    let clean = ["id|city|note", "007|上海|", "8|∅|x y"];
    for text in [
        "id,city,note\n007,上海,\n8,\\N,x y\n",
        "\u{feff}id,city,note\r\n007,上海,\r\n8,\\N,x y",
        "id,city,note\r007,上海,\r8,\\N,x y\r",
        "id;city;note\n007;上海;\n;;\n8;\\N;x y\n",
        "id\tcity\tnote\n007\t上海\t\n8\t\\N\tx y\n",
        "id\u{1}city\u{1}note\n007\u{1}上海\u{1}\n8\u{1}\\N\u{1}x y\n",
        "sep=:\nid:city:note\n007:上海:\n8:\\N:x y\n",
        "Users by id; March,,\n,,\n\nid,city,note\n\n007,上海,\n  \n8,\\N,x y\n,,\n",
        " id ,city ,note,,\n007,上海,,,\n8,\\N,x y\n",
        "\"id\",\"city\",\"note\"\n\"007\",\"上海\",\"\"\n\"8\",\"\\N\",\"x y\"\n",
        "id, city, note\n007, 上海, \n8, \\N, \"x y\"\n",
        "\"id\",\"city\",\"note\"\n\"007\",\"上海\",\"\"\n\"8\",\\N,\"x y\"\n",
    ] {
        assert_eq!(rows(text, ""), clean, "{text:?}");
        assert_eq!(rows(gzip(text), "--key ID"), clean, "{text:?}");
    }
}

#[test]
fn quotes_keep_what_is_inside() {
    let shown =
        read_bytes("id,v\n1,\"a,\"\"b\"\"\r\n\r\nc\"\n2,\"\\N\"\n3, 5\" C:\\new \n4,NULL\n", "")
            .unwrap();
    assert_eq!(shown.lines[1..], ["1|a,\"b\"\r\n\r\nc", "2|\\N", "3| 5\" C:\\new ", "4|NULL"]);
    assert_eq!(shown.numbers, [2, 5, 6, 7]);
    assert_eq!(rows("id,v\r1,\"a\nb\rc\"\r", "")[1], "1|a\nb\rc");
}

#[test]
fn a_faulty_file_names_the_line_and_the_cause() {
    for (text, cause) in [
        ("id,v\n1,a\n2\n", "line 3: the row has 1 field "),
        ("id,v,w\n1,a,b,\n", "line 2: the row has 4 fields"),
        ("id,v\n1,\"a\n2,b\n", "line 2: a quote is never closed"),
        ("id,v\n1,\"a\n2,\"b\"\n", "line 2: field 2 goes on after its closing quote, on line 3"),
        ("id,v,V\n", "line 1: two columns are named \"V\""),
        ("id,v\n1,a\n\u{feff}ID,v\n", "line 3: the header is repeated"),
        (",id\n0,1\n", "line 2: field 1 holds \"0\", but its column has no name"),
        ("1,a\n2,b\n", "found no header with id; line 1 is \"1,a\""),
        ("1,a\nid,v\n2,b\n", "line 1: this looks like a row"),
        ("id,a;id\n", "the delimiter could be"),
        ("id,v\n1,5\nTotal,5\n", "line 3: the last row looks like a row of totals"),
        (" \n", "is empty"),
        ("ORC\n\u{6}\0", "as ORC"),
    ] {
        assert_refused(text, "", cause);
    }
    let packed = gzip("id,v\n1,a\n");
    assert_refused(&packed[..packed.len() - 3], "", "cannot read");
}

#[test]
fn tabs_need_a_format_only_where_it_matters() {
    let text = "id\tv\n1\ta\\tb\\\\N\n2\t\"c\"\n";
    assert_refused(text, "", "line 2: column \"v\"");
    assert_refused("id\tv\n1\t\"a\n2\tb\"\n", "", "--input-format");
    assert_eq!(rows("id\tv\n1\t\"a \"\"b\"\"\"\n", "")[1], "1|a \"b\"");
    assert_eq!(rows(text, "--input-format mysql")[1..], ["1|a\tb\\N", "2|\"c\""]);
    assert_eq!(rows(text, "--input-format tsv")[1..], ["1|a\\tb\\\\N", "2|c"]);
    assert_eq!(rows(text, "--input-format hive")[1..], ["1|a\\tb\\\\N", "2|\"c\""]);
}

#[test]
fn into_outfile_escapes_real_tabs_and_line_feeds() {
    let flags = "--input-format mysql --columns id,v";
    let text = "1\ta\\\tb\\\nc\\0\n2\t\\N\n3\t\\\\N\n4\td\r\n";
    assert_eq!(rows(text, flags)[1..], ["1|a\tb\nc\0", "2|∅", "3|\\N", "4|d\r"]);
    assert_refused("1\ta\\", flags, "ends in the middle of a value");
}

#[test]
fn hive_and_sqoop_text_have_no_header() {
    let text = "1\u{1}\"a,b,c\u{1}\\N\n2\u{1}null\u{1}\n";
    assert_refused(text, "--columns id,v,w", "line 2: null in column \"v\" could be NULL or text");
    assert_eq!(rows(text, "--columns id,v,w --null null"), ["id|v|w", "1|\"a,b,c|∅", "2|∅|"]);
    assert_eq!(rows(text, r"--columns id,v,w --null \N --delimiter \001")[2], "2|null|");
    assert_refused(text, "--columns id,v", "line 1: the row has 3 fields");
    assert_refused(text, "--columns a,b,c", "there is no column \"id\"");
    assert_refused("1,a\tb\n", "--columns id,v", "--delimiter");
    assert_refused("v,id\na,1\n", "--columns id,v", "looks like a header");
    assert_eq!(rows("ID,V\n1,\n", "--columns id,v --null="), ["id|v", "1|∅"]);
    assert_eq!(rows("", "--columns id,v"), ["id|v"]);
}

#[test]
fn bytes_that_do_not_decode_are_never_replaced() {
    let text = "id,v\n1,a\n2,上海\n";
    let gbk = encoding_rs::GBK.encode(text).0;
    assert_eq!(rows(&gbk, "--encoding gbk"), rows(text, ""));
    assert_refused(&gbk, "", "line 3: the text is not valid UTF-8\nhint: name the file's encoding");
    assert_refused(b"id,v\n1,\x81\n", "--encoding gbk", "line 2: the text is not valid GBK");
    let utf16: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(rows(&utf16, ""), rows(text, ""));
    assert_refused(&utf16[..utf16.len() - 1], "", "not valid UTF-16BE");
    assert_eq!(rows(format!("\u{feff}{text}"), "--encoding gbk"), rows(text, ""));
}

#[test]
fn a_file_may_hold_the_replacement_character() {
    // Long enough for characters to straddle the blocks that are decoded.
    let value = "a\u{fffd}上😀".repeat(30_000);
    let text = format!("id\n{value}\n");
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let gb18030 = encoding_rs::GB18030.encode(&text).0;
    for (bytes, name) in [(text.as_bytes(), "utf-8"), (&utf16, "utf-16le"), (&gb18030, "gb18030")] {
        assert!(rows(bytes, &format!("--encoding {name}")) == ["id", &value], "{name}");
    }
    let lone_surrogate = [&utf16[..], b"\0\xd8\n\0"].concat();
    assert_refused(lone_surrogate, "--encoding utf-16le", "line 3: the text is not valid UTF-16LE");
}

#[test]
fn a_row_over_the_limit_is_refused() {
    let half = "x".repeat(MAX_RECORD_BYTES / 2 + 1);
    assert_refused(format!("id\n1\n{half}{half}\n"), "", "line 3: the line is over the limit");
    assert_refused(format!("id\n1\n\"{half}\n{half}\n"), "", "line 3: the row is over the limit");
    assert_refused(format!("id\n{}\n", ",".repeat(20_000)), "", "line 2: the row has over");
}

#[test]
fn json_may_be_nested_as_deep_as_in_a_message() {
    let row = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 2), "]".repeat(depth - 2));
        format!(r#"{{"id":1,"v":[[],{open}"[\"[\\"{close},{{}}]}}"#)
    };
    assert_eq!(rows(row(128), "").len(), 2);
    for depth in [129, 100_000] {
        assert_refused(row(depth), "", r#"line 1: in "v" the row is nested over 128 deep"#);
    }
}

#[test]
fn folders_add_columns_to_the_part_files() {
    let root = directory(&[
        ("dt=1/end=9999-12-31/000001_0.gz", &gzip("3\u{1}c\n")),
        ("dt=1/end=9999-12-31/000000_0", b"2\x01b\n"),
        ("dt=1/end=9999-12-31/.000000_0.crc", b"\0"),
        ("dt=1/end=2024-03-02 00%3A00/000000_0", b"1\x01a\n"),
        ("dt=1/end=__HIVE_DEFAULT_PARTITION__/000000_0", b"4\x01d\n"),
        ("dt=1/_temporary/0/part", b"x"),
        ("dt=1/_SUCCESS", b"x"),
    ]);
    let table = root.path().join("dt=1");
    for flags in ["--columns id,v", "--columns id,v,end --key id,end"] {
        let mut lines = read_path(&table, flags).unwrap().lines;
        lines.retain(|line| line != "id|v|end");
        assert_eq!(lines, ["1|a|2024-03-02 00:00", "2|b|9999-12-31", "3|c|9999-12-31", "4|d|∅"]);
    }
    let one = read_path(&table.join("end=9999-12-31/000000_0"), "--columns id,v --key id,END");
    assert_eq!(one.unwrap().lines, ["id|v|end", "2|b|9999-12-31"]);
}

#[test]
fn a_directory_that_is_not_one_plain_table_is_refused() {
    for (other, cause) in
        [("_delta_log/0.json", "_delta_log"), ("p=1/b", "not partitioned by the same")]
    {
        let root = directory(&[("a", b"id\n1\n"), (other, b"id\n2\n")]);
        assert!(read_path(root.path(), "").err().unwrap().to_string().contains(cause));
    }
}

#[test]
fn json_keeps_digits_and_reads_a_missing_member_as_null() {
    let text = "{\"id\":1,\"a\":1.10e400}\n\n{\"b\":[1, 2],\"ID\":\"0\\u00e9\",\"c\":true}\n";
    let expected = ["id|a|b|c", "#1|#1.10e400|∅|∅", "0é|∅|@[1, 2]|#1"];
    assert_eq!(rows(text, ""), expected);
    assert_eq!(rows(format!("[\n{}]", text.replacen('\n', ",", 1)), ""), expected);
    let root = directory(&[("0", b"{\"id\":1}"), ("1", b""), ("2", b"{\"id\":2,\"v\":3}")]);
    assert_eq!(read_path(root.path(), "").unwrap().lines, ["id|v", "#1|∅", "id|v", "#2|#3"]);
}

#[test]
fn faulty_json_names_the_line() {
    assert_refused(
        "{\"id\":1}\n{\"id\":\n{\"id\":3}\n",
        "",
        "line 2: \"{\\\"id\\\":\" is not a whole",
    );
    assert_refused("{\"id\":1}\n[1]\n", "", "line 2");
    assert_refused("{\"id\":1,\"Id\":2}\n", "", "line 1: two members are named");
    assert_refused("{\"key\":1}\n", "", "there is no column \"id\"");
    assert_refused("{\"id\":1}\n", "--null null", "leave out");
}

#[test]
fn whatever_the_csv_crate_writes_comes_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = ["a", "海", ",", ";", "\t", "\"", "\n", "\r\n", " ", "\\", "0"];
    for delimiter in *b",;\t" {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        let mut expected = vec!["id|v|w".to_owned()];
        writer.write_record(["id", "v", "w"]).unwrap();
        for id in 0..500 {
            let mut value =
                || (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let row: [String; 3] = [id.to_string(), value(), value()];
            writer.write_record(&row).unwrap();
            expected.push(row.join("|"));
        }
        assert_eq!(rows(writer.into_inner().unwrap(), "--input-format csv"), expected);
    }
}

#[test]
fn every_row_of_a_mangled_file_fits_its_columns() {
    let mut random = fastrand::Rng::with_seed(2);
    let pieces =
        ["id", ",", "\t", "\u{1}", "\"", "\n", "\r", "\\", "N", "é", "{", "}", "[", ":", "1", " "];
    let mut accepted = 0;
    for _ in 0..2000 {
        let start = ["", "id,v\n", "id\tv\n", "{\"id\":"][random.usize(..4)];
        let rest: String =
            (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let flags = ["", "--columns id,v", "--input-format mysql"][random.usize(..3)];
        if let Ok(Shown { lines, .. }) = read_bytes(format!("{start}{rest}"), flags) {
            accepted += 1;
            assert!(
                lines.iter().all(|line| line.split('|').count() == lines[0].split('|').count())
            );
        }
    }
    assert!(accepted > 100);
}
