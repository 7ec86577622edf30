//! Finds the schema's id, before the body or in a header.

use std::fmt;

use crate::config::Framing;
use crate::proto::Header;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Confluent's two kinds.
    Number(i32),
    Guid(u128),
    /// Apicurio's two kinds.
    Global(i64),
    Content(i64),
}

impl SchemaId {
    /// The collection that holds it in the registry's API, and its name there.
    pub fn resource(self) -> (&'static str, String) {
        match self {
            SchemaId::Number(id) => ("ids", id.to_string()),
            SchemaId::Guid(id) => {
                let mut text = format!("{id:032x}");
                [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
                ("guids", text)
            }
            SchemaId::Global(id) => ("globalIds", id.to_string()),
            SchemaId::Content(id) => ("contentIds", id.to_string()),
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.resource().1)
    }
}

/// A record's key or its value, each framed on its own.
pub struct Part {
    pub name: &'static str,
    confluent: &'static str,
    global: &'static str,
    content: &'static str,
}

pub const KEY: Part = Part {
    name: "key",
    confluent: "__key_schema_id",
    global: "apicurio.key.globalId",
    content: "apicurio.key.contentId",
};

pub const VALUE: Part = Part {
    name: "value",
    confluent: "__value_schema_id",
    global: "apicurio.value.globalId",
    content: "apicurio.value.contentId",
};

impl Part {
    /// The id and the body, if the bytes are framed as Avro.
    pub fn unframe<'a>(
        &self,
        bytes: &'a [u8],
        headers: &[Header],
        framing: Framing,
    ) -> Option<(SchemaId, &'a [u8])> {
        // A bare body can start with any byte, so the headers come first.
        let in_header = headers.iter().rev().find_map(|header| self.id_in(header));
        in_header.map(|id| (id, bytes)).or_else(|| prefixed(bytes, framing))
    }

    fn id_in(&self, header: &Header) -> Option<SchemaId> {
        let bytes = header.value.as_deref()?;
        let long = || bytes.try_into().ok().map(i64::from_be_bytes);
        match header.name.as_str() {
            name if name == self.confluent => Some(prefixed(bytes, Framing::Confluent)?.0),
            name if name == self.global => long().map(SchemaId::Global),
            name if name == self.content => long().map(SchemaId::Content),
            _ => None,
        }
    }
}

fn prefixed(bytes: &[u8], framing: Framing) -> Option<(SchemaId, &[u8])> {
    match (bytes.split_first()?, framing) {
        ((0, rest), Framing::Apicurio2) => {
            let (id, body) = rest.split_first_chunk()?;
            Some((SchemaId::Global(i64::from_be_bytes(*id)), body))
        }
        ((0, rest), _) => {
            let (id, body) = rest.split_first_chunk()?;
            let id = match (i32::from_be_bytes(*id), framing) {
                (id, Framing::Confluent) => SchemaId::Number(id),
                (id, Framing::Apicurio3) => SchemaId::Content(id.into()),
                (id, _) => SchemaId::Global(id.into()),
            };
            Some((id, body))
        }
        ((1, rest), Framing::Confluent) => {
            let (id, body) = rest.split_first_chunk()?;
            Some((SchemaId::Guid(u128::from_be_bytes(*id)), body))
        }
        _ => None,
    }
}
