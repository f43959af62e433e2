//! PostgresSidecars, Clusters and their pods, reduced to what the rollout and the hooks read.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{
    assignment::{Assignment, FAILURE, Failure, Sidecars, annotation},
    definition::Template,
    failover::{BYPASS, RECONCILE_POD_SPEC, is_plugin_away},
    instance::Instance,
    parameters,
};
use crate::{
    api::{
        object_id::ObjectId,
        postgres_sidecar::{PostgresSidecarStatus, SidecarRollout},
    },
    k8s::informer,
    util::{digest::Digest, json::Json},
    webhook::offline::Input,
};

/// CloudNativePG's default, in seconds.
const STOP_DELAY: i64 = 1800;

pub type WatchedKind = informer::WatchedKind<fn(&Value) -> Record>;

pub const DEFINITION: WatchedKind =
    WatchedKind::cluster("mainstay.dev", "v1alpha1", "PostgresSidecar", "postgressidecars", |object| {
        Record::Definition(Definition::of(object))
    });
pub const CLUSTER: WatchedKind =
    WatchedKind::cluster("postgresql.cnpg.io", "v1", "Cluster", "clusters", |object| {
        Record::Cluster(Box::new(Cluster::of(object)))
    })
    .in_namespaces();
pub const POD: WatchedKind =
    WatchedKind::cluster("", "v1", "Pod", "pods", |object| Record::Instance(Instance::of(object)))
        .in_namespaces();

#[derive(PartialEq)]
pub enum Record {
    Definition(Definition),
    Cluster(Box<Cluster>),
    Instance(Instance),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub generation: i64,
    /// With its revision, or what is wrong with it.
    pub template: Result<(Template, Digest), String>,
    pub rollout: SidecarRollout,
    pub status: PostgresSidecarStatus,
}

impl Definition {
    pub fn of(object: &Value) -> Self {
        let with_revision = |template: Template| {
            let revision = template.revision(object["metadata"]["name"].text());
            (template, revision)
        };
        Self {
            generation: object["metadata"]["generation"].as_i64().unwrap_or_default(),
            template: Template::of(object).map(with_revision).map_err(|errors| errors.to_string()),
            rollout: SidecarRollout::deserialize(&object["spec"]["rollout"]).unwrap_or_default(),
            status: PostgresSidecarStatus::deserialize(&object["status"]).unwrap_or_default(),
        }
    }

    pub fn revision(&self) -> Option<Digest> {
        self.template.as_ref().ok().map(|(_, revision)| *revision)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Entry {
    /// Absent or disabled.
    #[default]
    Off,
    Invalid,
    /// With the revision of the sidecar that its parameters describe, if they do.
    On(Option<Digest>),
}

/// CloudNativePG's `status.phase`, as far as it matters here.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    Healthy,
    /// The replicas are up to date, and the primary waits for a switchover by hand.
    WaitingForUser,
    PluginError,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub uid: String,
    pub entry: Entry,
    /// The PostgresSidecars that it names.
    pub names: Vec<String>,
    pub assignment: Option<Assignment>,
    pub failure: Option<Failure>,
    pub phase: Phase,
    pub is_plugin_away: bool,
    /// Since when mainstay has had its entry turned off, to let it fail over.
    pub bypassed: Option<Timestamp>,
    /// Its owner has told CloudNativePG to leave the pods alone, or is deleting it.
    pub is_paused: bool,
    /// Those that have a volume, with or without a pod.
    pub instances: Vec<String>,
    /// Empty until PostgreSQL has run for the first time.
    pub primary: String,
    pub is_changing_primary: bool,
    /// How long a pod may take to stop.
    pub stop_delay: SignedDuration,
}

impl Cluster {
    pub fn of(object: &Value) -> Self {
        let (annotations, status) = (&object["metadata"]["annotations"], &object["status"]);
        let entry = match parameters::validate(object) {
            Err(_) => Entry::Invalid,
            Ok(_) if parameters::entry(object).is_none() => Entry::Off,
            Ok(inline) => Entry::On(inline.map(|sidecar| sidecar.revision)),
        };
        let phase = match status["phase"].text() {
            "Cluster in healthy state" => Phase::Healthy,
            "Waiting for user action" => Phase::WaitingForUser,
            other if other.contains("plugin") => Phase::PluginError,
            _ => Phase::Other,
        };
        let is_paused = annotations["cnpg.io/reconciliationLoop"] == "disabled"
            || annotations[RECONCILE_POD_SPEC] == "disabled"
            || annotations["cnpg.io/hibernation"] == "on"
            || !matches!(annotations["cnpg.io/fencedInstances"].text(), "" | "[]")
            || !object["metadata"]["deletionTimestamp"].is_null();
        let stop_delay = i32::deserialize(&object["spec"]["stopDelay"]).ok().filter(|seconds| *seconds > 0);
        Self {
            uid: object["metadata"]["uid"].text().into(),
            entry,
            names: parameters::definitions(object),
            assignment: Assignment::of(object),
            failure: annotation(object, FAILURE),
            phase,
            is_plugin_away: is_plugin_away(status),
            bypassed: annotations[BYPASS].text().parse().ok(),
            is_paused,
            instances: status["instanceNames"].items().iter().map(|name| name.text().into()).collect(),
            primary: status["currentPrimary"].text().into(),
            is_changing_primary: status["currentPrimary"] != status["targetPrimary"],
            stop_delay: SignedDuration::from_secs(stop_delay.map_or(STOP_DELAY, i64::from)),
        }
    }
}

#[derive(Default)]
pub struct State {
    /// False until every kind has been listed or found missing.
    pub synced: bool,
    pub records: BTreeMap<ObjectId, Record>,
}

impl State {
    /// For `mainstay admit`, which has no watches.
    pub fn from_files(inputs: &[Input]) -> Self {
        let mut state = Self { synced: true, ..Self::default() };
        inputs.iter().for_each(|input| state.store(&input.id, &input.object));
        state
    }

    /// A null object has been deleted.
    pub fn store(&mut self, id: &ObjectId, object: &Value) {
        for watched in [DEFINITION, CLUSTER].into_iter().filter(|watched| id.is(watched.kind)) {
            let id = watched.id(id.namespace(), id.name());
            match object {
                Value::Null => self.records.remove(&id),
                _ => self.records.insert(id, (watched.reduce)(object)),
            };
        }
    }

    pub fn definition(&self, name: &str) -> Option<&Definition> {
        match self.records.get(&DEFINITION.id("", name))? {
            Record::Definition(definition) => Some(definition),
            _ => None,
        }
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&str, &Definition)> {
        self.records.iter().filter_map(|(id, record)| match record {
            Record::Definition(definition) => Some((id.name(), definition)),
            _ => None,
        })
    }

    pub fn cluster(&self, id: &ObjectId) -> Option<&Cluster> {
        match self.records.get(id)? {
            Record::Cluster(cluster) => Some(cluster),
            _ => None,
        }
    }

    pub fn clusters(&self) -> impl Iterator<Item = (&ObjectId, &Cluster)> {
        self.records.iter().filter_map(|(id, record)| match record {
            Record::Cluster(cluster) => Some((id, &**cluster)),
            _ => None,
        })
    }

    pub fn instance(&self, namespace: &str, name: &str) -> Option<&Instance> {
        match self.records.get(&POD.id(namespace, name))? {
            Record::Instance(instance) => Some(instance),
            _ => None,
        }
    }

    /// What a Cluster should have. Where a definition is missing or invalid it keeps the copy that it has;
    /// the error lists the names for which it has none.
    pub fn resolve(&self, names: &[String], copies: Option<&Sidecars>) -> Result<Sidecars, Vec<String>> {
        let template = |name: &String| {
            let defined = self.definition(name).and_then(|definition| definition.template.as_ref().ok());
            defined.map(|(template, _)| template).or_else(|| copies?.get(name))
        };
        let missing: Vec<String> = names.iter().filter(|name| template(name).is_none()).cloned().collect();
        let found = names.iter().filter_map(|name| Some((name.clone(), template(name)?.clone())));
        if missing.is_empty() { Ok(found.collect()) } else { Err(missing) }
    }
}
