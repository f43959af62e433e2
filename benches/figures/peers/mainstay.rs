//! mainstay, with its default modules and flags. All packages make one release.

use serde_json::{Value, json};

use super::{
    peer::{Peer, Setup, await_status, is_ready},
    work::Version,
};
use crate::{
    rig::Rig,
    support::{
        objects::{With, cluster_object},
        operator::Operator,
        process::Process,
    },
};

pub const NAME: &str = "mainstay";

pub struct Mainstay {
    operator: Operator,
    spec: Value,
}

impl Mainstay {
    pub fn start(setup: &Setup) -> Box<dyn Peer> {
        Box::new(Self { operator: setup.rig.operator(&[]), spec: json!({}) })
    }

    /// No peer waits for pods to stay up.
    pub fn start_without_settling(setup: &Setup) -> Box<dyn Peer> {
        Box::new(Self { operator: setup.rig.operator(&[]), spec: json!({"settleSeconds": 0}) })
    }
}

impl Peer for Mainstay {
    fn publish(&mut self, rig: &Rig, version: &Version) {
        version.write(&rig.plane.scratch, &format!("releases/bench/{}", version.name));
    }

    fn roll_out(&mut self, rig: &Rig, version: &Version) {
        let spec = self.spec.with(json!({"desiredUpdate": {"version": version.name}}));
        let object =
            cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", "bench").with(json!({"spec": spec}));
        let stored = rig.plane.api.apply_as("bench", &object);
        await_status(self, rig, &object, |status| is_ready(status, &stored["metadata"]["generation"]));
    }

    fn processes(&self) -> Vec<&Process> {
        vec![&self.operator.process]
    }
}
