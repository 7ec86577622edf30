//! What `status` says of a cluster.

use crate::cluster::tenure::Tenure;
use crate::commands::out::Field;
use crate::error::Incomplete;
use crate::model::shard::{self, Shards};
use crate::proto::Progress;
use crate::service::Instance;

/// The owner first.
pub fn nodes(tenure: &Tenure, own: &Progress) -> Vec<Vec<(&'static str, Field)>> {
    let node = |name: &str, role: &str, frame: u64, shards: &Shards, is_reading: bool| {
        let behind = own.sequence.saturating_sub(frame);
        let mut fields =
            vec![("node", name.into()), ("role", role.into()), ("frames_behind", behind.into())];
        if own.is_split() {
            fields.extend([
                ("shards", shard::show(shards).into()),
                ("reads_kafka", is_reading.into()),
            ]);
        }
        fields
    };
    let standbys = tenure.roster.standbys().into_iter().map(|it| {
        let role = if it.is_present { "standby" } else { "silent" };
        node(&it.node, role, it.frame, &it.shards, tenure.intake.is_reading(it.process))
    });
    [node(&tenure.node, "owner", own.sequence, &own.held(), true)]
        .into_iter()
        .chain(standbys)
        .collect()
}

/// Why some shards cannot be read.
pub fn lost_shards(instance: &Instance) -> Option<String> {
    let copies = instance.tenure.get()?.copies(&instance.node.catalog().progress);
    let lost = Shards::from_iter((0..).zip(copies).filter(|it| it.1 == 0).map(|it| it.0));
    (!lost.is_empty()).then(|| Incomplete(shard::show(&lost)).to_string().replace("\nhint:", ";"))
}
