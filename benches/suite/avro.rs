//! A workload's JSON as Confluent's Avro converter would send it, with a registry to serve the schemas.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use prost::encoding::encode_varint;
use serde_json::{Value, json};

/// Every field is optional, and one that is null in the sample is a string.
fn schema(name: &str, sample: &Value) -> Value {
    let Value::Object(members) = sample else {
        return json!(if sample.is_number() { "long" } else { "string" });
    };
    let field =
        |(name, value): (&String, _)| json!({"name": name, "type": ["null", schema(name, value)]});
    json!({"type": "record", "name": name, "fields": Vec::from_iter(members.iter().map(field))})
}

/// A schema's id is the place of its sample.
pub fn serve_schemas(samples: &[&str]) -> SocketAddr {
    let schema = |sample: &&str| schema("Envelope", &serde_json::from_str(sample).unwrap());
    let schemas = Vec::from_iter(samples.iter().map(schema));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let id: usize = head[0].split(['/', ' ', '?']).find_map(|it| it.parse().ok()).unwrap();
            let answer = json!({"schema": schemas[id].to_string()});
            write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{answer}").unwrap();
        }
    });
    address
}

pub fn encode(id: u32, json: &str) -> Vec<u8> {
    let mut out = [&[0][..], &id.to_be_bytes()].concat();
    put(&serde_json::from_str(json).unwrap(), &mut out);
    out
}

/// No number is negative, so doubling it is all of Avro's zigzag.
fn put(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Number(number) => encode_varint(2 * number.as_u64().unwrap(), out),
        Value::String(text) => {
            encode_varint(2 * text.len() as u64, out);
            out.extend(text.as_bytes());
        }
        Value::Object(members) => {
            for member in members.values() {
                out.push(if member.is_null() { 0 } else { 2 });
                put(member, out);
            }
        }
        _ => {}
    }
}
