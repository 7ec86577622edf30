//! Values as JSON, the same in a command's output and in the changelog.

use super::value::{Kind, Value};

pub fn json(value: Value, out: &mut Vec<u8>) {
    if value.is_null() {
        out.extend_from_slice(b"null");
    } else if value.is_number() {
        out.extend_from_slice(value.text.as_bytes());
    } else {
        // Writing a string to memory cannot fail.
        let _ = serde_json::to_writer(out, value.text);
    }
}

pub fn json_object<'a>(members: impl Iterator<Item = (&'a str, Value<'a>)>) -> String {
    let mut out = vec![b'{'];
    for (index, (text, value)) in members.enumerate() {
        out.extend((index > 0).then_some(b','));
        json(Value { kind: Kind::Text, text }, &mut out);
        out.push(b':');
        json(value, &mut out);
    }
    out.push(b'}');
    String::from_utf8_lossy(&out).into_owned()
}
