//! A sink that holds decoders to their promises, and reads every cell.

use std::sync::{Arc, LazyLock};

use crate::decode::{Failure, RowChange, Shape, Sink};
use crate::model::cell::Cell;
use crate::model::conversion::Conversion;
use crate::model::reading::Reading;
use crate::model::spelling::dates::parse_instant;
use crate::model::sql_type::SqlType;
use crate::model::time::Zone;
use crate::model::value::Value;
use crate::proto::{Column, Dialect, TableEvent};

/// What DDL or the `types` setting may declare for a column, whatever it holds.
static TYPES: LazyLock<Vec<SqlType>> = LazyLock::new(|| {
    let names = "bool|bigint unsigned|bit(12)|float|double|decimal|decimal(10,0)|decimal(65,30)|\
        date|time|time(6)|datetime|datetime(6)|timestamp(3)|year|text|binary(4)|blob|\
        enum('a','b,c')|set('a','b')|json|geometry|vector";
    names.split('|').map(|name| name.parse().unwrap()).collect()
});

static ZONE: LazyLock<Zone> = LazyLock::new(|| Zone::named("America/Sao_Paulo").unwrap());

pub struct Checks {
    /// Picks the next declared type.
    turn: usize,
}

impl Checks {
    pub fn new(turn: usize) -> Checks {
        Checks { turn }
    }

    fn read(&mut self, dialect: Dialect, column: &Column, cell: Cell) {
        assert!(str::from_utf8(cell.bytes).is_ok(), "a cell is UTF-8");
        self.turn += 1;
        let _ = parse_instant(str::from_utf8(cell.bytes).unwrap(), &ZONE);
        let declared = Some(&TYPES[self.turn % TYPES.len()]);
        for (dialect, declared) in
            [(dialect, None), (dialect, declared), (Dialect::Mysql, declared)]
        {
            let reading = Reading::new(dialect, column, declared, &ZONE);
            let mut text = String::new();
            match reading.read(cell, &mut text) {
                Ok(kind) => self.convert(reading.sql_type(), Value { kind, text: &text }),
                Err(_) => {
                    assert!(reading.can_fail() && text.is_empty());
                    let kind = reading.read_or_raw(cell, &mut text);
                    compare(Value { kind, text: &text });
                }
            }
        }
    }

    fn convert(&self, from: Option<&SqlType>, value: Value) {
        compare(value);
        let conversion = Conversion {
            from: from.cloned(),
            to: TYPES[self.turn / 3 % TYPES.len()].clone(),
            padding: (self.turn % 5 == 0).then_some(6),
            rounding: (self.turn % 7 == 0).then_some(2),
            for_null: None,
            zone: ZONE.clone(),
        };
        if let Some(converted) = conversion.apply(value) {
            compare(Value { kind: converted.kind, text: &converted.text });
        }
    }
}

fn compare(value: Value) {
    let key = value.key_text();
    assert!(value.same(value) && value.alike(value));
    let other = Value { text: &key, ..value };
    assert_eq!(value.same(other), other.same(value));
}

impl Sink for Checks {
    fn row(&mut self, shape: &Arc<Shape>, change: RowChange) -> Result<(), Failure> {
        let layout = &shape.layout;
        for image in [Some(change.row), change.before].into_iter().flatten() {
            assert_eq!(image.len(), layout.columns.len());
            for (column, cell) in layout.columns.iter().zip(image) {
                self.read(layout.dialect(), column, *cell);
            }
        }
        Ok(())
    }

    fn table_event(&mut self, event: TableEvent) -> Result<(), Failure> {
        assert!(event.source.contains('.'));
        for alteration in event.alterations {
            let Some(sql_type) = alteration.sql_type else { continue };
            sql_type.parse::<SqlType>().unwrap();
            let column = Column { sql_type: Some(sql_type), ..Column::default() };
            self.read(
                Dialect::Mysql,
                &column,
                alteration.default.as_deref().map_or(Cell::NULL, Cell::text),
            );
        }
        Ok(())
    }
}
