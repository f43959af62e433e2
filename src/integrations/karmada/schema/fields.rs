//! The fields of Karmada's policies in each version.

use super::{
    Field, Shape,
    Shape::{Any, Flag, Integer, List, Map, NonEmptyList, Object, OneOf, Text, TextOfLength},
};
use crate::integrations::karmada::Version::{self, V1_14, V1_15, V1_17, V1_18};

const fn optional(name: &'static str, shape: &'static Shape) -> Field {
    Field { name, shape, is_required: false, since: V1_14, removed_in: None }
}

const fn required(name: &'static str, shape: &'static Shape) -> Field {
    Field { is_required: true, ..optional(name, shape) }
}

impl Field {
    const fn since(self, since: Version) -> Self {
        Self { since, ..self }
    }

    const fn before(self, version: Version) -> Self {
        Self { removed_in: Some(version), ..self }
    }
}

const INT32: Shape = Integer(i32::MIN as i64..=i32::MAX as i64);
const INT64: Shape = Integer(i64::MIN..=i64::MAX);
const TEXTS: Shape = List(&Text);

const HEADER: &[Field] = &[optional("apiVersion", &Any), optional("kind", &Any), optional("metadata", &Any)];

const EXPRESSIONS: Field = optional(
    "matchExpressions",
    &List(&Object(&[&[required("key", &Text), required("operator", &Text), optional("values", &TEXTS)]])),
);

const LABEL_SELECTOR: Field =
    optional("labelSelector", &Object(&[&[EXPRESSIONS, optional("matchLabels", &Map(&Text))]]));

const RESOURCE_SELECTOR: Shape = Object(&[&[
    required("apiVersion", &Text),
    required("kind", &Text),
    optional("namespace", &Text),
    optional("name", &Text),
    LABEL_SELECTOR,
]]);

const CLUSTERS: &[Field] = &[
    LABEL_SELECTOR,
    optional("fieldSelector", &Object(&[&[EXPRESSIONS]])),
    optional("clusterNames", &TEXTS),
    optional("exclude", &TEXTS),
];

pub static PROPAGATION_POLICY: Shape = Object(&[HEADER, &[required("spec", &PROPAGATION)]]);

const PROPAGATION: Shape = Object(&[&[
    required("resourceSelectors", &NonEmptyList(&RESOURCE_SELECTOR)),
    optional("placement", &PLACEMENT),
    optional("failover", &FAILOVER),
    optional("suspension", &SUSPENSION),
    optional("schedulePriority", &SCHEDULE_PRIORITY),
    optional("schedulerName", &Text),
    optional("priority", &INT32),
    optional("preemption", &OneOf(&["Always", "Never"])),
    optional("conflictResolution", &OneOf(&["Abort", "Overwrite"])),
    optional("activationPreference", &OneOf(&["Lazy"])),
    optional("dependentOverrides", &TEXTS),
    optional("association", &Flag),
    optional("propagateDeps", &Flag),
    optional("preserveResourcesOnDeletion", &Flag),
]]);

const SUSPENSION: Shape = Object(&[&[
    optional("dispatching", &Flag),
    optional("dispatchingOnClusters", &Object(&[&[optional("clusterNames", &TEXTS)]])),
]]);

const SCHEDULE_PRIORITY: Shape = Object(&[&[
    required("priorityClassSource", &OneOf(&["KubePriorityClass"])),
    required("priorityClassName", &Text),
]]);

const PLACEMENT: Shape = Object(&[&[
    optional("clusterAffinity", &Object(&[CLUSTERS])),
    optional("clusterAffinities", &List(&TERM)),
    optional("clusterTolerations", &List(&TOLERATION)),
    optional("spreadConstraints", &List(&CONSTRAINT)),
    optional("replicaScheduling", &SCHEDULING),
    optional("workloadAffinity", &WORKLOAD_AFFINITY).since(V1_17),
]]);

const AFFINITY_NAME: Field = required("affinityName", &TextOfLength(1..=32));
const OVERFLOW: Shape = Object(&[CLUSTERS, &[AFFINITY_NAME]]);
const TERM: Shape =
    Object(&[CLUSTERS, &[AFFINITY_NAME, optional("overflowAffinities", &List(&OVERFLOW)).since(V1_18)]]);

const TOLERATION: Shape = Object(&[&[
    optional("key", &Text),
    optional("operator", &Text),
    optional("value", &Text),
    optional("effect", &Text),
    optional("tolerationSeconds", &INT64),
]]);

const CONSTRAINT: Shape = Object(&[&[
    optional("spreadByField", &OneOf(&["cluster", "region", "zone", "provider"])),
    optional("spreadByLabel", &Text),
    optional("minGroups", &INT64),
    optional("maxGroups", &INT64),
]]);

const SCHEDULING: Shape = Object(&[&[
    optional("replicaSchedulingType", &OneOf(&["Duplicated", "Divided"])),
    optional("replicaDivisionPreference", &OneOf(&["Aggregated", "Weighted"])),
    optional("weightPreference", &WEIGHTS),
]]);

const WEIGHTS: Shape = Object(&[&[
    optional("staticWeightList", &List(&STATIC_WEIGHT)),
    optional("dynamicWeight", &OneOf(&["AvailableReplicas"])),
]]);

const STATIC_WEIGHT: Shape =
    Object(&[&[required("targetCluster", &Object(&[CLUSTERS])), required("weight", &Integer(1..=i64::MAX))]]);

const GROUPING: Shape = Object(&[&[required("groupByLabelKey", &Text)]]);
const WORKLOAD_AFFINITY: Shape =
    Object(&[&[optional("affinity", &GROUPING), optional("antiAffinity", &GROUPING)]]);

const FAILOVER: Shape = Object(&[&[
    optional("application", &APPLICATION_FAILOVER),
    optional("cluster", &CLUSTER_FAILOVER).since(V1_15),
]]);

const APPLICATION_FAILOVER: Shape = Object(&[&[
    required("decisionConditions", &Object(&[&[optional("tolerationSeconds", &INT32)]])),
    optional("purgeMode", &OneOf(&["Immediately", "Graciously", "Never"])).before(V1_15),
    optional("purgeMode", &OneOf(&["Directly", "Gracefully", "Never", "Immediately", "Graciously"]))
        .since(V1_15),
    optional("gracePeriodSeconds", &INT32),
    STATE_PRESERVATION,
]]);

const CLUSTER_FAILOVER: Shape =
    Object(&[&[optional("purgeMode", &OneOf(&["Directly", "Gracefully"])), STATE_PRESERVATION]]);

const STATE_RULE: Shape = Object(&[&[required("aliasLabelName", &Text), required("jsonPath", &Text)]]);
const STATE_PRESERVATION: Field =
    optional("statePreservation", &Object(&[&[required("rules", &List(&STATE_RULE))]]));

pub static OVERRIDE_POLICY: Shape = Object(&[HEADER, &[required("spec", &OVERRIDE)]]);

const TARGET: Field = optional("targetCluster", &Object(&[CLUSTERS]));

const OVERRIDE: Shape = Object(&[&[
    optional("resourceSelectors", &List(&RESOURCE_SELECTOR)),
    optional("overrideRules", &List(&Object(&[&[TARGET, required("overriders", &OVERRIDERS)]]))),
    TARGET,
    optional("overriders", &OVERRIDERS),
]]);

const OVERRIDERS: Shape = Object(&[&[
    optional("plaintext", &List(&Object(&[&[required("path", &Text), OPERATOR, VALUE]]))),
    optional("imageOverrider", &List(&IMAGE)),
    optional("commandOverrider", &List(&COMMAND)),
    optional("argsOverrider", &List(&COMMAND)),
    optional("labelsOverrider", &List(&METADATA)),
    optional("annotationsOverrider", &List(&METADATA)),
    optional("fieldOverrider", &List(&EMBEDDED)),
]]);

const OPERATOR: Field = required("operator", &OneOf(&["add", "remove", "replace"]));
const VALUE: Field = optional("value", &Any);

const IMAGE: Shape = Object(&[&[
    optional("predicate", &Object(&[&[required("path", &Text)]])),
    required("component", &OneOf(&["Registry", "Repository", "Tag"])),
    OPERATOR,
    optional("value", &Text),
]]);

const COMMAND: Shape = Object(&[&[
    required("containerName", &Text),
    required("operator", &OneOf(&["add", "remove"])),
    optional("value", &TEXTS),
]]);

const METADATA: Shape = Object(&[&[OPERATOR, required("value", &Map(&Text))]]);

const PATCHES: Shape = List(&Object(&[&[required("subPath", &Text), OPERATOR, VALUE]]));
const EMBEDDED: Shape =
    Object(&[&[required("fieldPath", &Text), optional("json", &PATCHES), optional("yaml", &PATCHES)]]);
