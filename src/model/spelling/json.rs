//! JSON as MySQL prints it: a space after `:` and `,`, and members by length of name, then name.

use std::fmt::Write;

use jiter::{Jiter, Peek};

use super::number::{self, Digits};

const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy)]
pub enum Numbers {
    /// As MySQL prints them, where `2.0` keeps its point.
    Printed,
    /// One spelling for each number.
    Normal,
}

/// On `None`, `text` is not JSON and `out` may hold a part of it.
pub fn write(text: &str, numbers: Numbers, out: &mut String) -> Option<()> {
    let mut json = Jiter::new(text.as_bytes());
    write_value(&mut json, numbers, 0, out)?;
    json.finish().ok()
}

/// A text that is equal for documents of equal meaning.
pub fn normal(text: &str) -> Option<String> {
    let mut out = String::with_capacity(text.len());
    write(text, Numbers::Normal, &mut out).map(|()| out)
}

fn write_value(json: &mut Jiter, numbers: Numbers, depth: usize, out: &mut String) -> Option<()> {
    match json.peek().ok()? {
        Peek::Array | Peek::Object if depth == MAX_DEPTH => return None,
        Peek::Object => write_object(json, numbers, depth, out)?,
        Peek::Array => {
            out.push('[');
            let mut more = json.known_array().ok()?.is_some();
            while more {
                write_value(json, numbers, depth + 1, out)?;
                more = json.array_step().ok()?.is_some();
                out.push_str(if more { ", " } else { "" });
            }
            out.push(']');
        }
        Peek::String => write_string(json.known_str().ok()?, out),
        Peek::Null => out.push_str(json.known_null().ok().map(|()| "null")?),
        peek @ (Peek::True | Peek::False) => {
            out.push_str(if json.known_bool(peek).ok()? { "true" } else { "false" });
        }
        peek => {
            write_number(str::from_utf8(json.known_number_bytes(peek).ok()?).ok()?, numbers, out)
        }
    }
    Some(())
}

fn write_object(json: &mut Jiter, numbers: Numbers, depth: usize, out: &mut String) -> Option<()> {
    out.push('{');
    let start = out.len();
    let mut members = Vec::new();
    let mut next = json.known_object().ok()?;
    while let Some(name) = next {
        let (from, length) = (out.len() - start, name.len());
        write_string(name, out);
        out.push_str(": ");
        write_value(json, numbers, depth + 1, out)?;
        members.push((length, from..out.len() - start));
        next = json.next_key().ok()?;
        out.push_str(if next.is_some() { ", " } else { "" });
    }
    let written = &out[start..];
    let members = members.into_iter().map(|(length, range)| (length, &written[range]));
    if !members.clone().is_sorted() {
        let mut members: Vec<_> = members.collect();
        members.sort_unstable();
        let sorted = members.iter().map(|member| member.1).collect::<Vec<_>>().join(", ");
        out.replace_range(start.., &sorted);
    }
    out.push('}');
    Some(())
}

pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str(r"\n"),
            '\r' => out.push_str(r"\r"),
            '\t' => out.push_str(r"\t"),
            '\u{8}' => out.push_str(r"\b"),
            '\u{c}' => out.push_str(r"\f"),
            '\0'..' ' => _ = write!(out, r"\u{:04x}", c as u32),
            _ => out.push(c),
        }
    }
    out.push('"');
}

fn write_number(text: &str, numbers: Numbers, out: &mut String) {
    let respelt = spelt_out_double(text).map(|double| {
        let mut short = String::new();
        number::write_float(double, &mut short);
        if number::is_integer(&short) { short + ".0" } else { short }
    });
    let text = respelt.as_deref().unwrap_or(text);
    match (numbers, Digits::parse(text)) {
        (Numbers::Normal, Some(digits)) => digits.write_normal(out),
        _ => out.push_str(text),
    }
}

/// The DOUBLE that Java wrote with an exponent, or that a binlog reader expanded to its last digit.
fn spelt_out_double(text: &str) -> Option<f64> {
    if text.contains('E') {
        let digits = Digits::parse(text)?;
        return number::double(text).filter(|d| Digits::parse(&format!("{d:e}")) == Some(digits));
    }
    let past_64_bits = text.len() >= 20 && text.parse::<u64>().is_err();
    (past_64_bits && text.parse::<i64>().is_err()).then_some(())?;
    number::double(text).filter(|double| format!("{double:.0}") == text)
}
