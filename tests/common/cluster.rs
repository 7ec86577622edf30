//! Nodes of one cluster, on an embedded broker and a store in a directory.

use zipper::source::kafka::embedded::Embedded;

use super::{Home, Running, eventually};

pub const ADMIN_TOKEN: &str = "made-up-admin-token";

pub struct Cluster {
    pub broker: Embedded,
    /// Its folder `backup` is the store.
    pub shared: Home,
    settings: String,
}

impl Cluster {
    pub fn new(settings: &str) -> Cluster {
        let broker = Embedded::start().unwrap();
        broker
            .create_topic("cdc", 5)
            .and_then(|()| broker.create_topic("zipper-cluster-test", 1))
            .unwrap();
        Cluster { broker, shared: Home::new(), settings: settings.into() }
    }

    pub fn node(&self, name: &str) -> Home {
        Home::with_config(&format!(
            "access.admin_token = '{ADMIN_TOKEN}'\nkafka = {{ brokers = '{}', topics = ['cdc'] }}\nbackup.url = '{}'\n\
             cluster.name = 'test'\ncluster.node = '{name}'\ncluster.listen = '127.0.0.1:0'\n{}",
            self.broker.brokers(),
            self.shared.path("backup").display(),
            self.settings
        ))
    }

    /// An owner and its standby.
    pub fn pair(&self) -> [(Home, Running); 2] {
        let nodes = [("one", "is the owner"), ("two", "standing by")].map(|(name, role)| {
            let home = self.node(name);
            let running = home.serve("");
            eventually(role, || running.log().contains(role).then_some(()));
            (home, running)
        });
        await_standby(&nodes[0].0);
        nodes
    }
}

/// Until `status` shows one with no frame behind.
pub fn await_standby(asked: &Home) {
    let is_warm = |row: &serde_json::Value| row["role"] == "standby" && row["frames_behind"] == 0;
    eventually("a standby", || asked.rows("status").into_iter().find(is_warm));
}
