//! What a Kafka Connect schema tells of a column's MySQL type and spelling.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::decode::rows::Described;
use crate::model::reading::refines;
use crate::model::sql_type::{Family, SqlType};
use crate::proto::{Column, Dialect, Wire};

#[derive(Deserialize)]
struct Schema {
    #[serde(rename = "type")]
    carrier: Option<String>,
    name: Option<String>,
    field: Option<String>,
    parameters: Option<Map<String, Value>>,
    fields: Option<Vec<Schema>>,
}

/// The columns of a change event's schema.
pub(super) fn envelope(json: &[u8]) -> Option<Described> {
    let parts = serde_json::from_slice::<Schema>(json).ok()?.fields.unwrap_or_default();
    let images =
        parts.into_iter().filter(|part| matches!(part.field.as_deref(), Some("before" | "after")));
    Some(images.flat_map(columns).collect())
}

/// The columns of a key's or a flattened row's schema.
pub(super) fn row(json: &[u8]) -> Option<Described> {
    Some(columns(serde_json::from_slice(json).ok()?).collect())
}

fn columns(row: Schema) -> impl Iterator<Item = (String, Column)> {
    row.fields.into_iter().flatten().filter_map(|schema| {
        let parameter = |name: &str| match schema.parameters.as_ref()?.get(name)? {
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let (name, carrier) = (schema.field.as_deref()?, schema.carrier.as_deref()?);
        Some((name.into(), column(name, carrier, schema.name.as_deref(), &parameter)))
    })
}

/// `carrier` is Connect's type, such as `int64`, and `semantic` is the schema's name.
pub fn column(
    name: &str,
    carrier: &str,
    semantic: Option<&str>,
    parameter: &dyn Fn(&str) -> Option<String>,
) -> Column {
    let semantic = semantic.unwrap_or("");
    let semantic =
        ["io.debezium.", "org.apache.kafka.connect."].iter().find_map(|p| semantic.strip_prefix(p));
    let (type_name, wire) = match (semantic.unwrap_or(""), carrier) {
        ("data.Decimal", _) => ("decimal", Wire::Unscaled),
        ("data.VariableScaleDecimal", _) => ("decimal", Wire::Usual),
        ("time.Date" | "data.Date", _) => ("date", Wire::Days),
        ("time.Time" | "data.Time", _) => ("time", Wire::Millis),
        ("time.MicroTime", _) => ("time", Wire::Micros),
        ("time.NanoTime", _) => ("time", Wire::Nanos),
        ("time.Timestamp" | "data.Timestamp", _) => ("datetime", Wire::Millis),
        ("time.MicroTimestamp", _) => ("datetime(6)", Wire::Micros),
        ("time.NanoTimestamp", _) => ("datetime(6)", Wire::Nanos),
        ("time.IsoDate" | "time.StructuredDate", _) => ("date", Wire::Usual),
        ("time.IsoTime" | "time.StructuredTime" | "time.StructuredDuration", _) => {
            ("time", Wire::Usual)
        }
        ("time.IsoTimestamp" | "time.StructuredTimestamp", _) => ("datetime", Wire::Usual),
        ("time.ZonedTimestamp" | "time.StructuredZonedTimestamp", _) => ("timestamp", Wire::Usual),
        ("time.Year", _) => ("year", Wire::Usual),
        ("data.Bits", _) => ("bit", Wire::Usual),
        ("data.Enum", _) => ("enum", Wire::Usual),
        ("data.EnumSet", _) => ("set", Wire::Usual),
        ("data.Json", _) => ("json", Wire::Usual),
        ("data.geometry.Geometry", _) => ("geometry", Wire::Usual),
        ("data.geometry.Point", _) => ("point", Wire::Usual),
        (_, "boolean") => ("tinyint(1)", Wire::Usual),
        (_, "int8") => ("tinyint", Wire::Usual),
        (_, "int16") => ("smallint", Wire::Usual),
        (_, "int32") => ("int", Wire::Usual),
        (_, "int64") => ("bigint", Wire::Usual),
        (_, "float" | "float32") => ("float", Wire::Usual),
        (_, "double" | "float64") => ("double", Wire::Usual),
        (_, "bytes") => ("blob", Wire::Usual),
        // It may be text, a DECIMAL or binary, depending on the connector's modes.
        (_, "string") => ("", Wire::String),
        _ => ("", Wire::Usual),
    };
    let number = |name: &str| parameter(name)?.parse::<u32>().ok();
    let sent = type_name.parse::<SqlType>().ok().map(|mut sent| {
        match sent.family {
            Family::Decimal if wire == Wire::Unscaled => {
                sent.scale = number("scale");
                let digits = number("connect.decimal.precision").unwrap_or(65).min(65);
                sent.precision = sent.scale.map(|scale| digits.max(scale));
            }
            Family::Bit => sent.precision = number("length").filter(|n| (1..=64).contains(n)),
            Family::Enum | Family::Set => {
                sent.labels = parameter("allowed").map_or(Vec::new(), labels)
            }
            _ => {}
        }
        sent
    });
    let sql_type = match (sent, propagated(parameter)) {
        (Some(sent), Some(source)) if !refines(Dialect::Debezium, &source, &sent) => Some(sent),
        (sent, source) => source.or(sent),
    };
    Column { name: name.into(), sql_type: sql_type.map(|t| t.to_string()), wire: wire as i32 }
}

/// Commas part the labels, and a backslash marks a label's own.
fn labels(allowed: String) -> Vec<String> {
    allowed.replace(r"\,", "\0").split(',').map(|label| label.replace('\0', ",")).collect()
}

/// The type that `column.propagate.source.type` adds.
fn propagated(parameter: &dyn Fn(&str) -> Option<String>) -> Option<SqlType> {
    let part = |name: &str| parameter(&format!("__debezium.source.column.{name}"));
    let bare: SqlType = part("type")?.parse().ok()?;
    let arguments = match (bare.family, part("length"), part("scale")) {
        (Family::Decimal, Some(digits), Some(scale)) => format!("{digits},{scale}"),
        (Family::Integer | Family::Float | Family::Double, ..) | (_, None, _) => return Some(bare),
        (_, Some(length), _) => length,
    };
    let sized = format!("{}({arguments})", bare.name).parse::<SqlType>();
    Some(sized.map_or(bare.clone(), |sized| SqlType { unsigned: bare.unsigned, ..sized }))
}
