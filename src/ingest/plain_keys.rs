//! Knows the keys that were erased before the table's key was hashed. The writer cannot, as it sees
//! only digests.

use std::collections::HashMap;

use anyhow::Result;

use super::RowEncoder;
use crate::catalog::erased::key_digest;
use crate::decode::{RowChange, Shape};
use crate::engine::Node;
use crate::proto::{Erasure, Settings};
use crate::store::keys;

/// Has the encoder leave out their changes from before their erasure.
pub fn leave_out_erased(encoder: &mut RowEncoder, node: &Node, shape: &Shape) -> Result<()> {
    let (catalog, Settings { spec, options }) = (node.catalog(), &encoder.settings);
    let Some(state) = catalog.tables.get(&spec.name).filter(|_| !spec.hashed.is_empty()) else {
        return Ok(());
    };
    let former = catalog.progress.forgotten_in(&spec.name).into_iter().flat_map(|it| &it.specs);
    let former =
        former.filter(|it| (&it.key, &it.hashed) != (&spec.key, &spec.hashed)).flat_map(|spec| {
            let settings = Settings { spec: spec.clone(), options: options.clone() };
            RowEncoder::new(settings, shape, Some(&state.writing().columns))
                .map(RowEncoder::trusting)
        });
    let (mut former, mut untils) = (Vec::from_iter(former), HashMap::new());
    if former.is_empty() {
        return Ok(());
    }
    node.store().snapshot().each(&[keys::ERASURE], |_, bytes| {
        let erasure: Erasure = prost::Message::decode(bytes)?;
        untils.insert(erasure.digest, erasure.until);
        Ok(())
    })?;
    encoder.is_left_out = Some(Box::new(move |change: RowChange| {
        former.iter_mut().any(|plain| {
            let mut key = Vec::new();
            let _ = plain.feed(change, |own, _| own.clone_into(&mut key));
            untils
                .get(&key_digest(&plain.settings.spec, &key))
                .is_some_and(|&until| change.time <= until)
        })
    }));
    Ok(())
}
