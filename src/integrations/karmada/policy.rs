//! The parts of a propagation policy that rules read. An absent field has the CRD's default, so that
//! a file checked offline is judged as the API server would present it.

use serde::{Deserialize, de::IgnoredAny};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub resource_selectors: Vec<ResourceSelector>,
    pub propagate_deps: bool,
    pub preemption: String,
    pub placement: Placement,
    pub failover: Failover,
    pub suspension: Suspension,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceSelector {
    pub namespace: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub cluster_affinity: Option<Affinity>,
    pub cluster_affinities: Vec<Affinity>,
    pub cluster_tolerations: Vec<Requirement>,
    pub spread_constraints: Vec<Constraint>,
    pub replica_scheduling: Option<Scheduling>,
    pub workload_affinity: WorkloadAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub affinity_name: String,
    pub label_selector: Option<IgnoredAny>,
    pub field_selector: Option<FieldSelector>,
    pub cluster_names: Vec<IgnoredAny>,
    pub exclude: Vec<IgnoredAny>,
    pub overflow_affinities: Vec<Affinity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldSelector {
    pub match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Constraint {
    pub spread_by_field: String,
    pub spread_by_label: String,
    pub min_groups: i64,
    pub max_groups: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scheduling {
    pub replica_scheduling_type: Option<String>,
    pub replica_division_preference: String,
    pub weight_preference: WeightPreference,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WeightPreference {
    pub dynamic_weight: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadAffinity {
    pub affinity: Option<Grouping>,
    pub anti_affinity: Option<Grouping>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Grouping {
    pub group_by_label_key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Failover {
    pub application: Option<Behaviour>,
    pub cluster: Option<Behaviour>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Behaviour {
    pub decision_conditions: Decision,
    pub purge_mode: Option<String>,
    pub grace_period_seconds: Option<i64>,
    pub state_preservation: Preservation,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Decision {
    pub toleration_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Preservation {
    pub rules: Vec<PreservationRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreservationRule {
    pub alias_label_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Suspension {
    pub dispatching: bool,
    pub dispatching_on_clusters: Affinity,
}

pub fn is_divided(scheduling_type: Option<&str>) -> bool {
    scheduling_type.is_none_or(|kind| kind == "Divided")
}

/// `Graciously` is the older spelling.
pub fn is_graceful(purge_mode: Option<&str>) -> bool {
    purge_mode.is_none_or(|mode| matches!(mode, "Gracefully" | "Graciously"))
}
