//! One change, as it is listed.

use anyhow::Result;

use super::wanted::Wanted;
use crate::commands::out::Field;
use crate::model::key;
use crate::model::row::Row;
use crate::model::to_json::json_object;
use crate::read::changes::{Found, What};
use crate::read::frames::NO_OFFSET;

/// The row before and after, as JSON. An update's first has only the columns that it changed, and
/// so has its second if `is_brief`.
pub fn images(found: &Found, is_brief: bool) -> Result<[Option<String>; 2]> {
    let (columns, hit, [before, after]) =
        (&found.table_view.columns, found.columns_hit()?, found.images()?);
    let is_update = before.is_some() && after.is_some();
    let object = |row: Row, is_cut: bool| {
        let sent =
            columns.shown.iter().filter(|&id| !row.is_absent(*id) && (!is_cut || hit.contains(id)));
        json_object(sent.map(|&id| (columns.all[id].name.as_str(), row.get(id))))
    };
    Ok([
        before.map(|row| object(row, is_update)),
        after.map(|row| object(row, is_update && is_brief)),
    ])
}

pub fn key(found: &Found) -> Option<String> {
    if let What::Row(key, _) = found.what { Some(key::show(key)) } else { None }
}

pub fn fields(wanted: &Wanted, found: &Found) -> Result<Vec<(&'static str, Field)>> {
    let (view, table) = (wanted.scan.view, &wanted.scan.tables[found.table].table);
    let [before, after] = images(found, false)?.map(|it| it.map_or(Field::None, Field::Json));
    let partition = Some(i64::from(found.origin.partition))
        .filter(|&it| it >= 0 && !found.origin.topic.is_empty());
    let told = found.transaction();
    Ok(vec![
        ("time", Field::time(found.time)),
        ("op", found.op().into()),
        ("key", key(found).into()),
        ("topic", found.origin.topic.as_str().into()),
        ("partition", partition.into()),
        ("offset", Some(found.offset).filter(|&offset| offset != NO_OFFSET).into()),
        (
            "position",
            found.position().map(|at| format!("{}:{}:{}", at.file, at.offset, at.row)).into(),
        ),
        ("before", before),
        ("after", after),
        ("transaction", found.names().find_map(|(id, _)| view.transaction(table, id)).into()),
        ("thread", told.thread.into()),
        ("sql", wanted.sql(found.table, told.statement)?.into()),
        ("reverted", found.is_reverted().into()),
    ])
}
