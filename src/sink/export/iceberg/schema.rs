//! An export's columns as Iceberg's fields, and its partitions as Iceberg's.

use std::sync::Arc;

use anyhow::{Context, Result};
use iceberg::spec::{
    Literal, NestedField, PartitionSpecRef, PrimitiveLiteral, PrimitiveType, Schema, Struct,
    TableMetadata, Transform, Type, UnboundPartitionSpec,
};

use super::state::State;
use crate::model::time::{Day, Moment};
use crate::sink::export::layout::{ExportColumn, Layout, Part};
use crate::sink::export::names::ICEBERG_PARTITION as PARTITION;
use crate::sink::export::shape::Shape;

pub fn type_of(shape: Shape) -> PrimitiveType {
    match shape {
        Shape::Empty | Shape::Text => PrimitiveType::String,
        Shape::Int => PrimitiveType::Int,
        Shape::BigInt => PrimitiveType::Long,
        Shape::Decimal(digits, scale) => {
            PrimitiveType::Decimal { precision: digits.into(), scale: scale.into() }
        }
        Shape::Float => PrimitiveType::Float,
        Shape::Double => PrimitiveType::Double,
        Shape::Date => PrimitiveType::Date,
        Shape::DateTime => PrimitiveType::Timestamp,
        Shape::Timestamp => PrimitiveType::Timestamptz,
        Shape::Binary => PrimitiveType::Binary,
    }
}

/// Whether Iceberg lets a field change so.
fn widens(from: Shape, to: Shape) -> bool {
    match (from, to) {
        (Shape::Int, Shape::BigInt) | (Shape::Float, Shape::Double) => true,
        (Shape::Decimal(digits, scale), Shape::Decimal(more, same)) => {
            digits <= more && scale == same
        }
        _ => type_of(from) == type_of(to),
    }
}

/// What makes a day of the column that ends a version, and where that column is.
fn transform(layout: &Layout) -> Option<(usize, Transform)> {
    let at = layout.end_column()?;
    Some(match (layout.grain, layout.columns[at].shape) {
        (crate::proto::Grain::Day, _) => (at, Transform::Identity),
        (_, Shape::Text) => (at, Transform::Truncate(10)),
        _ => (at, Transform::Day),
    })
}

/// The layout's columns, each with the id of its field.
pub struct Fields {
    pub columns: Vec<ExportColumn>,
    /// Whether a column that had values is in a new field, so that no old file serves.
    pub is_retyped: bool,
}

impl Fields {
    pub fn first(layout: &Layout) -> Fields {
        let numbered = layout
            .columns
            .iter()
            .zip(1..)
            .map(|(it, id)| ExportColumn { id: Some(id), ..it.clone() });
        Fields { columns: numbered.collect(), is_retyped: false }
    }

    /// Before the first commit there is no `state`, and the table's fields are known by their names.
    pub fn of(
        layout: &Layout,
        table: &TableMetadata,
        state: Option<&State>,
        spec: &Partitioning,
    ) -> Fields {
        let (mut unused, mut is_retyped) = (table.last_column_id() as u32 + 1.., false);
        let mut field = |(at, column): (usize, &ExportColumn)| {
            let known = match state {
                _ if layout.end_column() == Some(at) => {
                    spec.spec.fields().first().map(|it| it.source_id as u32)
                }
                Some(state) => {
                    let old = state
                        .columns
                        .iter()
                        .zip(&state.fields)
                        .find(|(old, _)| old.id == column.id);
                    is_retyped |= old.is_some_and(|(old, _)| {
                        old.shape != Shape::Empty && !widens(old.shape, column.shape)
                    });
                    old.filter(|(old, _)| widens(old.shape, column.shape)).map(|(_, &id)| id)
                }
                None => (table.current_schema().field_by_name(&column.name))
                    .filter(|it| *it.field_type == Type::Primitive(type_of(column.shape)))
                    .filter(|it| spec.spec.fields().iter().all(|by| by.source_id != it.id))
                    .map(|it| it.id as u32),
            };
            ExportColumn { id: known.or_else(|| unused.next()), ..column.clone() }
        };
        let columns = layout.columns.iter().enumerate().map(&mut field).collect();
        Fields { columns, is_retyped }
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.columns.iter().map(|it| it.id.unwrap_or_default())
    }

    /// Comments are carried over from `now`.
    pub fn schema(&self, now: Option<&Schema>) -> Result<Schema> {
        let field = |(column, id): (&ExportColumn, u32)| {
            let field =
                NestedField::optional(id as i32, &column.name, type_of(column.shape).into());
            let doc = now.and_then(|it| it.field_by_id(id as i32)?.doc.clone());
            Arc::new(NestedField { doc, ..field })
        };
        Ok(Schema::builder().with_fields(self.columns.iter().zip(self.ids()).map(field)).build()?)
    }
}

pub struct Partitioning {
    pub spec: PartitionSpecRef,
    is_text: bool,
    /// The one partition of a snapshot.
    open: Part,
}

impl Partitioning {
    /// For the fields that `Fields::first` gives.
    pub fn first(layout: &Layout) -> Result<UnboundPartitionSpec> {
        let mut spec = UnboundPartitionSpec::builder().with_spec_id(0);
        if let Some((at, transform)) = transform(layout) {
            let field = iceberg::spec::UnboundPartitionField {
                source_id: at as i32 + 1,
                field_id: Some(1000),
                name: PARTITION.into(),
                transform,
            };
            spec = spec.add_partition_fields([field])?;
        }
        Ok(spec.build())
    }

    /// The one that the table was made with. Fails if the layout is dated otherwise.
    pub fn of(layout: &Layout, table: &TableMetadata) -> Result<Partitioning> {
        let wanted =
            transform(layout).map(|(at, it)| (it, Type::from(type_of(layout.columns[at].shape))));
        let is_it = |spec: &&PartitionSpecRef| {
            let source = |id| {
                table
                    .schemas_iter()
                    .find_map(|it| it.field_by_id(id))
                    .map(|it| (*it.field_type).clone())
            };
            spec.fields()
                .iter()
                .map(|it| Some((it.transform, source(it.source_id)?)))
                .eq(wanted.clone().map(Some))
        };
        let spec = table.partition_spec_by_id(0).filter(is_it).context(
            "it was made with another `grain` or `dates_as_strings`\nhint: set those back, drop the table with its files, or choose \
             another name with export.catalog_table",
        )?;
        let is_text = wanted.is_some_and(|(_, it)| it == PrimitiveType::String.into());
        Ok(Partitioning { spec: spec.clone(), is_text, open: layout.open_part() })
    }

    pub fn value(&self, part: Part) -> Struct {
        let day = if self.is_text { Literal::string(Day(part)) } else { Literal::date(part) };
        self.spec.fields().iter().map(|_| Some(day.clone())).collect()
    }

    pub fn part(&self, value: &Struct) -> Option<Part> {
        match value.fields() {
            [] => Some(self.open),
            [Some(Literal::Primitive(PrimitiveLiteral::Int(day)))] => Some(*day),
            [Some(Literal::Primitive(PrimitiveLiteral::String(day)))] => match day.parse() {
                Ok(Moment::Day(day)) => Some(day.0),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn folder(&self, part: Part) -> String {
        if self.spec.is_unpartitioned() {
            "data".into()
        } else {
            format!("data/{PARTITION}={}", Day(part))
        }
    }
}
