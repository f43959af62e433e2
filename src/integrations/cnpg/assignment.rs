//! What mainstay keeps in a Cluster's annotations: the copies that its instances are built from.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::definition::Template;
use crate::util::{digest::Digest, json::Json};

pub const ASSIGNMENT: &str = "mainstay.dev/sidecars";
/// Apart from the assignment, so that its owner can remove it to ask for another trial.
pub const FAILURE: &str = "mainstay.dev/sidecars-failed";

/// Both are by the name of the PostgresSidecar.
pub type Sidecars = BTreeMap<String, Template>;
pub type Revisions = BTreeMap<String, Digest>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Rises with each write, so that admission can tell one from an old copy in a manifest.
    pub serial: u64,
    pub sidecars: Sidecars,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// When the operator last changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

/// A change that only these instances get, until it has proved itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub instances: Vec<String>,
    pub sidecars: Sidecars,
}

/// A change that was withdrawn from the Cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub revisions: Revisions,
    /// The UID of the pod that a refused dry run was made from. Its successor may have room for the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

impl Assignment {
    pub fn of(cluster: &Value) -> Option<Self> {
        annotation(cluster, ASSIGNMENT)
    }

    pub fn following(earlier: Option<&Self>, sidecars: Sidecars) -> Self {
        let serial = earlier.map_or(0, |earlier| earlier.serial).saturating_add(1);
        Self { serial, sidecars, trial: None, since: None }
    }

    pub fn for_instance(&self, name: &str) -> &Sidecars {
        let trial =
            self.trial.as_ref().filter(|trial| trial.instances.iter().any(|instance| instance == name));
        trial.map_or(&self.sidecars, |trial| &trial.sidecars)
    }
}

pub fn revisions(sidecars: &Sidecars) -> Revisions {
    sidecars.iter().map(|(name, template)| (name.clone(), template.revision(name))).collect()
}

/// `None` if it is absent or unreadable.
pub fn annotation<T: DeserializeOwned>(object: &Value, key: &str) -> Option<T> {
    serde_json::from_str(object["metadata"]["annotations"][key].text()).ok()
}

pub fn annotate(object: &mut Value, key: &str, content: &impl Serialize) {
    object.set(&["metadata", "annotations", key], json!(content).to_string().into());
}
