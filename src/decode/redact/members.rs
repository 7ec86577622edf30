//! Where the members of a JSON text lie. It refuses nothing, as a broken record has secrets too.

use std::ops::Range;

use crate::decode::json::unescape;

pub struct Member {
    pub name: String,
    /// The member in whose object it is, with any arrays between them passed over.
    pub parent: Option<usize>,
    /// Runs to the end of the text if the value is never closed.
    pub value: Range<usize>,
}

/// In the order in which they start.
pub fn members(text: &[u8]) -> Vec<Member> {
    let mut members: Vec<Member> = Vec::new();
    // For each open bracket, the member that it lies in, and whether it is that one's whole value.
    let mut open: Vec<(Option<usize>, bool)> = Vec::new();
    let (mut at, mut named) = (0, None::<usize>);
    while let Some(&byte) = text.get(at) {
        let (start, parent) = (at, open.last().and_then(|&(member, _)| member));
        at += 1;
        match byte {
            b' ' | b'\t' | b'\n' | b'\r' | b':' => continue,
            b',' => named = None,
            b'{' | b'[' => {
                open.push((named.or(parent), named.is_some()));
                named.take().into_iter().for_each(|it| members[it].value = start..text.len());
            }
            b'}' | b']' => {
                named = None;
                if let Some((Some(member), true)) = open.pop() {
                    members[member].value.end = at;
                }
            }
            b'"' => {
                at = string_end(text, at);
                if text[at..].trim_ascii_start().starts_with(b":") {
                    let name = &text[start + 1..at - 1];
                    let name =
                        unescape(name).unwrap_or_else(|| String::from_utf8_lossy(name).into());
                    named = Some(members.len());
                    members.push(Member { name, parent, value: at..at });
                }
            }
            _ => {
                at += text[at..].iter().take_while(|byte| !b",\"{}[] \t\n\r".contains(byte)).count()
            }
        }
        // In broken text a value may be several tokens long.
        if let Some(Member { value, .. }) = named.map(|member| &mut members[member])
            && value.end < at
        {
            *value = if value.start == value.end { start } else { value.start }..at;
        }
    }
    members
}

/// The place after the quote that closes a string.
fn string_end(text: &[u8], mut at: usize) -> usize {
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    text.len()
}

/// The text with other values for these members, which are in order.
pub fn blank<'a>(text: &[u8], members: impl Iterator<Item = (&'a Member, String)>) -> Vec<u8> {
    let (mut out, mut copied) = (Vec::with_capacity(text.len()), 0);
    for (Member { value, .. }, filler) in members {
        if value.start >= copied && !value.is_empty() {
            out.extend_from_slice(&text[copied..value.start]);
            out.extend_from_slice(filler.as_bytes());
            copied = value.end;
        }
    }
    out.extend_from_slice(&text[copied..]);
    out
}
