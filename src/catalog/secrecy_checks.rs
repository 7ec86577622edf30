//! Which changes to `exclude`, `hash` and `hash_key` a stored table can take.

use anyhow::{Result, bail, ensure};

use super::TableState;
use super::columns::Columns;
use super::secrecy::{fingerprint, key_excluded, means};
use crate::config::Config;
use crate::proto::{Spec, Table};
use crate::zip::condition::Condition;

impl Table {
    /// A column in `names` that a revert's condition tests, and so must go on reading as it does.
    pub fn tested<'n>(&self, columns: &Columns, names: &'n [String]) -> Option<&'n String> {
        let conditions = self.reverts.iter().filter_map(|it| it.revert.condition.as_ref());
        let conditions = Vec::from_iter(conditions.flat_map(|text| text.parse::<Condition>()));
        let tested = Vec::from_iter(conditions.iter().flat_map(Condition::columns));
        names.iter().find(|name| tested.iter().any(|it| means(Some(columns), name, it)))
    }
}

/// Refuses an `exclude`, a `hash` or a `hash_key` that the stored table cannot take on.
pub fn check(config: &Config, spec: &Spec, state: &TableState) -> Result<()> {
    let (table, name, columns) = (&state.table, &spec.name, &state.writing().columns);
    let section = config.tables.get(name).cloned().unwrap_or_default();
    let is_key = |name: &&String| spec.key.iter().any(|part| means(Some(columns), name, part));
    if let Some(column) = section.exclude.iter().flatten().find(is_key) {
        bail!(
            "{}\nhint: take it out of that under [tables.\"{name}\"]",
            key_excluded(name, column)
        );
    }
    let (stored, wanted) = (&table.options().hash, state.secrecy().configured(&section).hashed);
    let made_with = state.lineage().members.iter().find_map(|it| it.options().hash_key);
    match (made_with.filter(|_| !wanted.is_empty()), fingerprint(config)) {
        (Some(_), None) => bail!(
            "{name} has hashed columns, but there is no hash_key\nhint: nothing was changed; set \
             `hash_key` under [history] to the key that it was started with"
        ),
        (Some(then), Some(now)) if then != now => bail!(
            "hash_key is not the key that the digests of {name} were made with\nhint: nothing was \
             changed; put the earlier key back. Digests cannot be made again under another"
        ),
        _ => {}
    }
    let Some(wanted) = &section.hash else { return Ok(()) };
    let is_in =
        |names: &[String], part: &str| names.iter().any(|it| means(Some(columns), it, part));
    let mut later = table.later_keys().into_iter().flat_map(|key| &key.columns);
    if let Some(part) = later.find(|part| is_in(stored, part) != is_in(wanted, part)) {
        bail!(
            "rows of {name} are stored under {part}, so that can neither join nor leave `hash`\n\
             hint: keep `hash` as it was, or go on in a new table by `sources`"
        );
    }
    let added = Vec::from_iter(wanted.iter().filter(|name| !is_in(stored, name)).cloned());
    let tested = table.tested(columns, &added);
    ensure!(
        tested.is_none(),
        "a revert of {name} tests the values of {}, so that cannot be hashed\nhint: `zipper undo` \
         the revert, and give it again with a condition on other columns",
        tested.map_or("", |it| it)
    );
    Ok(())
}

/// Refuses a `hash` under which new rows would have other keys than the stored ones.
pub fn check_key(config: &Config, spec: &Spec, columns: Option<&Columns>) -> Result<()> {
    let name = &spec.name;
    let Some(names) = config.tables.get(name).and_then(|it| it.hash.as_ref()) else {
        return Ok(());
    };
    let wanted = Spec { hashed: spec.hashed_by(names, columns), ..spec.clone() };
    match (0..spec.key.len()).find(|&part| spec.is_hashed(part) != wanted.is_hashed(part)) {
        Some(part) if wanted.is_hashed(part) => bail!(
            "{} is in `hash`, but {name} is stored under its plain values\nhint: `zipper rebuild \
             {name}`, and then `zipper purge {name}`",
            spec.key[part]
        ),
        Some(part) => bail!(
            "{name} is stored under the digests of {}, which cannot be turned back\nhint: keep it in `hash`",
            spec.key[part]
        ),
        None => Ok(()),
    }
}
