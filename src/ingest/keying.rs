//! Chooses which of a table's keys the rows of one shape are stored under.
//!
//! ```text
//! the table's key   the messages name   stored under
//! id                id                  id
//! id                tenant, id          a later key: tenant, id
//! email             id                  email, which an operator chose
//! ```

use super::RowEncoder;
use super::column_names::{Names, Recent};
use crate::catalog::TableState;
use crate::catalog::hints::Hints;
use crate::catalog::settings::{SOURCE_COLUMN, place_of, same_name};
use crate::decode::Shape;
use crate::proto::{Key, Layout, Settings};

pub struct Keying<'a> {
    pub settings: &'a Settings,
    pub known: Option<&'a TableState>,
    pub recent: &'a Recent,
    pub hints: &'a mut Hints,
    /// A message or DDL has shown that the table's key is the source's.
    pub is_sources: bool,
}

impl Keying<'_> {
    /// `named` is the source's key for these rows, if that is known. An error is a dead letter's cause.
    pub fn encoder(&mut self, shape: &Shape, named: &[String]) -> Result<RowEncoder, String> {
        let Settings { spec, options } = self.settings;
        let (columns, recent) = (self.known.map(|state| &state.writing().columns), self.recent);
        let under = |key: Option<&Key>| {
            let source_key =
                if spec.is_keyed_by(&spec.source_key) { Vec::new() } else { shape.key.clone() };
            let layout = Layout { key: key.cloned(), source_key, ..shape.layout.clone() };
            RowEncoder::after(
                recent,
                self.settings.clone(),
                &Shape { layout, key: shape.key.clone() },
                columns,
            )
        };
        let names = Names { known: columns, recent };
        let covers = |encoder: &RowEncoder| {
            named.iter().all(|part| encoder.key_columns().any(|column| names.means(part, column)))
        };
        let first = under(None);
        let is_sources = self.is_sources
            || spec.is_keyed_by(&spec.source_key)
            || self.known.is_some_and(|state| state.table.has_sources_key());
        let follows = !self.hints.later_keys.is_empty() || (is_sources && !options.keeps_key());
        if !follows
            || spec.is_keyed_by(named)
            || (named.is_empty() && self.hints.later_keys.is_empty())
            || first.as_ref().is_ok_and(covers)
        {
            return first;
        }
        let is_it = |encoder: &RowEncoder| {
            let own = encoder.key_columns().filter(|column| column.name != SOURCE_COLUMN);
            covers(encoder) && (named.is_empty() || own.count() == named.len())
        };
        let mut known = self.hints.later_keys.iter().rev().filter_map(|key| under(Some(key)).ok());
        if let Some(encoder) = known.find(is_it) {
            return Ok(encoder);
        }
        if named.is_empty() || named.iter().any(|part| place_of(&shape.layout, part).is_none()) {
            return first;
        }
        let key = spec.later_key(named, |name| {
            let configured = options.types.iter().find(|it| same_name(&it.column, name));
            let sent = || shape.layout.columns[place_of(&shape.layout, name)?].sql_type.as_ref();
            configured.map(|it| &it.sql_type).or(self.hints.type_of(name)).or_else(sent).cloned()
        });
        under(Some(&key)).inspect(|_| self.hints.later_keys.push(key))
    }
}
