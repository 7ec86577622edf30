//! Thrift's values, with no generated types. A table that is read and sent back thus keeps the fields
//! of any release of Hive.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol, TType,
};

const DEEPEST: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(Vec<u8>),
    Struct(Fields),
    /// A list or a set, which are sent alike, and the type of its items.
    Items(TType, TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

/// A struct's fields, by their numbers. One that is absent, or of another type, reads as empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub BTreeMap<i16, Value>);

pub type Parameters = BTreeMap<String, String>;

impl Fields {
    pub fn with(mut self, number: i16, value: impl Into<Value>) -> Fields {
        self.0.insert(number, value.into());
        self
    }

    pub fn text(&self, number: i16) -> String {
        self.0.get(&number).map(Value::text).unwrap_or_default()
    }

    pub fn number(&self, number: i16) -> i64 {
        match self.0.get(&number) {
            Some(&Value::Int(it)) => it.into(),
            Some(&Value::Long(it)) => it,
            _ => 0,
        }
    }

    pub fn child(&self, number: i16) -> Fields {
        self.0.get(&number).map(Value::fields).unwrap_or_default()
    }

    pub fn items(&self, number: i16) -> &[Value] {
        match self.0.get(&number) {
            Some(Value::Items(_, _, items)) => items,
            _ => &[],
        }
    }

    pub fn parameters(&self, number: i16) -> Parameters {
        match self.0.get(&number) {
            Some(Value::Map(_, _, pairs)) => {
                pairs.iter().map(|(k, v)| (k.text(), v.text())).collect()
            }
            _ => Parameters::new(),
        }
    }

    pub fn read(from: &mut dyn TInputProtocol, depth: usize) -> Result<Fields> {
        let mut fields = Fields::default();
        while let TFieldIdentifier { field_type, id: Some(id), .. } = from.read_field_begin()?
            && field_type != TType::Stop
        {
            fields.0.insert(id, Value::read(from, field_type, depth + 1)?);
        }
        Ok(fields)
    }

    pub fn write(&self, to: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        for (&number, value) in &self.0 {
            to.write_field_begin(&TFieldIdentifier::new("", value.kind(), number))?;
            value.write(to)?;
        }
        to.write_field_stop()
    }
}

impl Value {
    pub fn text(&self) -> String {
        match self {
            Value::Text(bytes) => String::from_utf8_lossy(bytes).into(),
            _ => String::new(),
        }
    }

    pub fn fields(&self) -> Fields {
        match self {
            Value::Struct(fields) => fields.clone(),
            _ => Fields::default(),
        }
    }

    fn kind(&self) -> TType {
        match self {
            Value::Bool(_) => TType::Bool,
            Value::Byte(_) => TType::I08,
            Value::Short(_) => TType::I16,
            Value::Int(_) => TType::I32,
            Value::Long(_) => TType::I64,
            Value::Double(_) => TType::Double,
            Value::Text(_) => TType::String,
            Value::Struct(_) => TType::Struct,
            Value::Items(kind, ..) => *kind,
            Value::Map(..) => TType::Map,
        }
    }

    fn read(from: &mut dyn TInputProtocol, kind: TType, depth: usize) -> Result<Value> {
        ensure!(depth < DEEPEST, "the answer is nested too deeply");
        Ok(match kind {
            TType::Bool => Value::Bool(from.read_bool()?),
            TType::I08 => Value::Byte(from.read_i8()?),
            TType::I16 => Value::Short(from.read_i16()?),
            TType::I32 => Value::Int(from.read_i32()?),
            TType::I64 => Value::Long(from.read_i64()?),
            TType::Double => Value::Double(from.read_double()?),
            TType::String => Value::Text(from.read_bytes()?),
            TType::Struct => Value::Struct(Fields::read(from, depth)?),
            TType::List | TType::Set => {
                let TListIdentifier { element_type, size } = from.read_list_begin()?;
                let items = (0..size).map(|_| Value::read(from, element_type, depth + 1));
                Value::Items(kind, element_type, items.collect::<Result<_>>()?)
            }
            TType::Map => {
                let TMapIdentifier { key_type, value_type, size } = from.read_map_begin()?;
                let (keys, values) =
                    (key_type.unwrap_or(TType::Stop), value_type.unwrap_or(TType::Stop));
                let pair = |_| {
                    Ok((Value::read(from, keys, depth + 1)?, Value::read(from, values, depth + 1)?))
                };
                Value::Map(keys, values, (0..size).map(pair).collect::<Result<_>>()?)
            }
            other => bail!("the answer has a value of type {other}"),
        })
    }

    fn write(&self, to: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Value::Bool(it) => to.write_bool(*it),
            Value::Byte(it) => to.write_i8(*it),
            Value::Short(it) => to.write_i16(*it),
            Value::Int(it) => to.write_i32(*it),
            Value::Long(it) => to.write_i64(*it),
            Value::Double(it) => to.write_double(*it),
            Value::Text(it) => to.write_bytes(it),
            Value::Struct(it) => it.write(to),
            Value::Items(_, kind, items) => {
                to.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(to))
            }
            Value::Map(keys, values, pairs) => {
                to.write_map_begin(&TMapIdentifier::new(*keys, *values, pairs.len() as i32))?;
                pairs
                    .iter()
                    .try_for_each(|(key, value)| key.write(to).and_then(|()| value.write(to)))
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.into())
    }
}

impl From<Fields> for Value {
    fn from(fields: Fields) -> Value {
        Value::Struct(fields)
    }
}

impl From<Vec<Fields>> for Value {
    fn from(items: Vec<Fields>) -> Value {
        Value::Items(TType::List, TType::Struct, items.into_iter().map(Value::from).collect())
    }
}

impl From<&[&str]> for Value {
    fn from(items: &[&str]) -> Value {
        Value::Items(TType::List, TType::String, items.iter().map(|&it| it.into()).collect())
    }
}

impl From<&Parameters> for Value {
    fn from(parameters: &Parameters) -> Value {
        let pairs = parameters.iter().map(|(key, value)| (key[..].into(), value[..].into()));
        Value::Map(TType::String, TType::String, pairs.collect())
    }
}

#[cfg(test)]
mod tests {
    use thrift::protocol::{TBinaryInputProtocol, TBinaryOutputProtocol};

    use super::*;

    #[test]
    fn a_struct_comes_back_as_it_was_and_damage_causes_no_panic() {
        let parameters = Parameters::from([("a".into(), "拉链".into())]);
        let inner =
            Fields::default().with(1, Value::Long(-7)).with(9, &parameters).with(3, &["x", ""][..]);
        let sent = Fields::default().with(0, vec![inner.clone(), inner]).with(2, Value::Bool(true));
        let mut bytes = Vec::new();
        sent.write(&mut TBinaryOutputProtocol::new(&mut bytes, true)).unwrap();
        let read = |bytes: &[u8]| Fields::read(&mut TBinaryInputProtocol::new(bytes, true), 0);
        assert_eq!(read(&bytes).unwrap(), sent);
        assert!((0..bytes.len()).all(|end| read(&bytes[..end]).is_err()));
        assert!(read(&[12, 0, 1].repeat(100_000)).is_err());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut damaged = bytes.clone();
            (0..3).for_each(|_| damaged[random.usize(..bytes.len())] = random.u8(..20));
            let _ = read(&damaged);
        }
    }
}
