//! Keeps the channel's follower aimed at the spec and the accepted version.

use std::path::PathBuf;

use crate::{
    api::{
        cluster_version::{ClusterVersion, ClusterVersionSpec, ClusterVersionStatus, ConditionType},
        condition::finding,
    },
    source::channel::{Follower, Offer, Query, Settings},
};

pub struct Channel {
    pub follower: Follower,
    settings: Settings,
    ca_file: Option<PathBuf>,
}

impl Channel {
    /// What the stored status says stands until the upstream answers.
    pub fn new(
        object: &ClusterVersion,
        status: &ClusterVersionStatus,
        settings: Settings,
        ca_file: Option<PathBuf>,
    ) -> Self {
        let query = Query::new(&object.spec, status.desired.as_ref().map(|release| &*release.version));
        let known = status
            .condition(ConditionType::RetrievedUpdates)
            .filter(|known| known.observed_generation == object.metadata.generation);
        let known = known.map(|known| Offer {
            retrieved: finding(known.status == "True", &known.reason, &known.message),
            updates: status.updates.clone(),
            answered: None,
        });
        Self { follower: Follower::new(query, known, &settings, &ca_file), settings, ca_file }
    }

    pub fn aim(&mut self, spec: &ClusterVersionSpec, version: Option<&str>) {
        let query = Query::new(spec, version);
        if query != self.follower.query {
            self.follower = Follower::new(query, None, &self.settings, &self.ca_file);
        }
    }
}
