//! The flags that say how to read a file.

use encoding_rs::Encoding;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct FileOptions {
    /// The file's format [default: told from its content]
    #[arg(long, value_name = "FORMAT")]
    pub input_format: Option<InputFormat>,
    /// The column names of a text file that has no header, or of an ORC file that has _col0
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// The character between fields, such as ';', '\t' or '\001' [default: told from the header]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,
    /// Text that stands for NULL besides \N, such as null, NULL or ''
    #[arg(long, value_name = "TEXT")]
    pub null: Option<String>,
    /// The encoding of a text file, such as gbk [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub encoding: Option<&'static Encoding>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    /// Commas or semicolons, with double quotes
    Csv,
    /// Tabs, with double quotes, as spreadsheets write it
    Tsv,
    /// Tabs, with backslash escapes, from `mysql -B` or INTO OUTFILE
    Mysql,
    /// Hive or Sqoop text, with no quotes or escapes
    Hive,
    /// One JSON object for each row
    Jsonl,
    Parquet,
    Orc,
    /// SQL from mysqldump or mariadb-dump
    Mysqldump,
}

fn parse_delimiter(text: &str) -> Result<u8, String> {
    let byte = match text.as_bytes() {
        [byte] => Some(*byte),
        br"\t" | b"tab" => Some(b'\t'),
        b"^A" => Some(1),
        [b'\\', b'x' | b'u', ..] => u8::from_str_radix(&text[2..], 16).ok(),
        [b'\\', ..] => u8::from_str_radix(&text[1..], 8).ok(),
        _ => None,
    };
    byte.filter(|byte| byte.is_ascii() && !b"\r\n\"\\".contains(byte))
        .ok_or_else(|| r"give one ASCII character, such as ';', '|', '\t' or '\001'".into())
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| "give a name such as utf-8, gbk, gb18030, big5, latin1 or utf-16le".into())
}
