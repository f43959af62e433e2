//! Who gets a field when the manifest and someone else both have a say. It does no I/O.
//!
//! By default the manifest gets what it states, a person's additions go, and a controller's stay. [`RULES`]
//! has every exception, and is the source of the table in `docs/reference/drift.md`.

pub mod extensions;
mod placeholders;
mod pull_secrets;
pub mod replicas;

use serde_json::Value;

use super::{field_set::Path, ownership::Ownership};
use crate::{
    api::{
        object_id::{CLAIM, CONFIG_MAP, GroupKind, NAMESPACE, RBAC, SECRET, SERVICE_ACCOUNT},
        quantity,
    },
    apply::secret_keys,
    util::json::Json,
};

/// A live object, as the rules see it.
pub struct Subject<'a> {
    pub kind: GroupKind<'a>,
    pub live: &'a Value,
    pub ownership: &'a Ownership,
    /// See [`replicas::is_in_question`].
    pub is_autoscaled: bool,
}

struct Rule {
    /// Its row in the reference.
    #[cfg_attr(not(test), expect(dead_code))]
    row: [&'static str; 2],
    kinds: fn(GroupKind) -> bool,
    effects: &'static [Effect],
}

enum Effect {
    /// Fields that stay when the manifest omits them, even if a person added them. The path has no list keys.
    Tolerate(fn(&[&str]) -> bool),
    /// Changes what is applied, so that it leaves something to others.
    Yield(fn(&mut Value, &Subject)),
    /// Fields that go when the manifest omits them, whoever added them.
    Remove(fn(&Value) -> &'static [&'static [&'static str]]),
}

use Effect::{Remove, Tolerate, Yield};

const ANY: fn(GroupKind) -> bool = |_| true;
/// Every kind but RBAC and network policies, in which an empty or longer list grants something.
const BUT_RIGHTS: fn(GroupKind) -> bool = |(group, kind)| group != RBAC && !kind.ends_with("NetworkPolicy");

const RULES: &[Rule] = &[
    Rule {
        row: [
            "Anyone adds rules, subjects or an aggregation rule to an RBAC object",
            "Removed, except the rules of an aggregated role",
        ],
        kinds: |(group, _)| group == RBAC,
        effects: &[
            Remove(|desired| match desired["aggregationRule"].is_object() {
                true => &[],
                false => &[&["rules"], &["subjects"], &["aggregationRule"]],
            }),
            Tolerate(|path| path == ["rules"]),
        ],
    },
    Rule {
        row: ["Anyone adds ingress or egress rules to a NetworkPolicy", "Removed"],
        kinds: |kind| kind == ("networking.k8s.io", "NetworkPolicy"),
        effects: &[Remove(|_| &[&["spec", "ingress"], &["spec", "egress"]])],
    },
    Rule {
        row: [
            "Anyone adds labels, annotations, finalizers or owners, also to a pod template (`kubectl rollout restart`)",
            "Kept",
        ],
        kinds: ANY,
        effects: &[Tolerate(|path| {
            matches!(path, ["metadata" | "status" | "apiVersion" | "kind"] | [.., "template", "metadata"])
        })],
    },
    Rule {
        row: ["A controller fills in a value that the manifest leaves empty or as a placeholder", "Kept"],
        kinds: BUT_RIGHTS,
        effects: &[Yield(placeholders::leave_filled)],
    },
    Rule {
        row: [
            "A controller sets any `caBundle`, or anyone sets one that the manifest omits or leaves blank",
            "Kept",
        ],
        kinds: BUT_RIGHTS,
        effects: &[
            Yield(placeholders::leave_ca_bundles),
            Tolerate(|path| matches!(path, ["spec", "caBundle"] | [.., "clientConfig", "caBundle"])),
        ],
    },
    Rule {
        row: [
            "A controller adds to a list or map that is replaced whole, such as a selector, and leaves the manifest's part intact",
            "Kept, through upgrades too",
        ],
        // The record would show a Secret's values.
        kinds: |kind| BUT_RIGHTS(kind) && kind != SERVICE_ACCOUNT && kind != SECRET,
        effects: &[Yield(extensions::keep)],
    },
    Rule {
        row: [
            "Anyone sets `replicas` that the manifest omits, or while an autoscaler targets the object",
            "[Kept](#autoscalers)",
        ],
        kinds: ANY,
        effects: &[Yield(replicas::leave_to_autoscaler), Tolerate(|path| path == ["spec", "replicas"])],
    },
    Rule {
        row: [
            "Anyone adds a key to a Secret, or fills in one that the manifest leaves blank",
            "[Kept](deletion.md#secrets)",
        ],
        kinds: |kind| kind == SECRET,
        effects: &[
            Yield(|desired, subject| secret_keys::spare_foreign(desired, subject.live, subject.ownership)),
            Tolerate(|path| matches!(path, ["data" | "stringData"])),
        ],
    },
    Rule {
        row: [
            "`kubectl apply` leaves a copy of a Secret's values in its `last-applied-configuration`",
            "Removed",
        ],
        kinds: |kind| kind == SECRET,
        effects: &[Remove(|_| {
            &[&["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"]]
        })],
    },
    Rule {
        row: ["Anyone makes a ConfigMap or Secret `immutable`", "Kept"],
        kinds: |kind| matches!(kind, CONFIG_MAP | SECRET),
        effects: &[Tolerate(|path| path == ["immutable"])],
    },
    Rule {
        row: ["Anyone adds to a ServiceAccount's `secrets` or `imagePullSecrets`", "Kept"],
        kinds: |kind| kind == SERVICE_ACCOUNT,
        effects: &[
            Yield(pull_secrets::keep_added),
            Tolerate(|path| matches!(path, ["secrets" | "imagePullSecrets"])),
        ],
    },
    Rule {
        row: ["Anyone adds to the spec of a Namespace, claim or volume", "Kept"],
        kinds: |kind| matches!(kind, NAMESPACE | CLAIM | ("", "PersistentVolume")),
        effects: &[Tolerate(|path| path == ["spec"])],
    },
    Rule {
        row: ["A claim or volume is larger than its manifest says", "Kept"],
        kinds: |kind| matches!(kind, CLAIM | ("", "PersistentVolume")),
        effects: &[Yield(never_shrink)],
    },
    Rule {
        row: ["Anyone adds `overrides` or `capabilities` to a ClusterVersion", "Kept"],
        kinds: |(_, kind)| kind == "ClusterVersion",
        effects: &[Tolerate(|path| matches!(path, ["spec", "overrides" | "capabilities"]))],
    },
];

fn effects(kind: GroupKind<'_>) -> impl Iterator<Item = &'static Effect> {
    RULES.iter().filter(move |rule| (rule.kinds)(kind)).flat_map(|rule| rule.effects)
}

pub fn is_tolerated(kind: GroupKind, path: &[&str]) -> bool {
    effects(kind).any(|effect| matches!(effect, Tolerate(matches) if matches(path)))
}

/// Takes out of a manifest what is left to others, and puts in what they added.
pub fn fit(desired: &mut Value, subject: &Subject) {
    for effect in effects(subject.kind) {
        if let Yield(change) = effect {
            change(desired, subject);
        }
    }
}

/// What the live object has beyond `desired`, and must lose.
pub fn unwanted(kind: GroupKind, desired: &Value, live: &Value, ownership: &Ownership) -> Vec<Path> {
    let mut paths = ownership.added_by_hand(desired, &|path| is_tolerated(kind, path));
    for effect in effects(kind) {
        let Remove(fields) = effect else { continue };
        let has = |object: &Value, names: &[&str]| !object.at(names).is_null();
        let added = fields(desired).iter().filter(|names| has(live, names) && !has(desired, names));
        let added = added.map(|names| names.iter().map(|name| format!("f:{name}")).collect::<Path>());
        // An apply removes by itself what only mainstay owns.
        for path in added.filter(|path| !ownership.is_ours_alone(path)) {
            paths.retain(|known| !known.starts_with(&path));
            paths.push(path);
        }
    }
    paths
}

/// What the rules must hear of even when neither mainstay nor a person owns it.
pub fn watched(object: &Value, ownership: &Ownership) -> String {
    let is_aggregated = ownership.ours().at(&["f:aggregationRule"]) != &Default::default();
    match object["kind"].text() {
        "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding" if !is_aggregated => {
            format!("{}{}{}", object["rules"], object["subjects"], object["aggregationRule"])
        }
        "NetworkPolicy" => format!("{}{}", object["spec"]["ingress"], object["spec"]["egress"]),
        // The server records no manager for a scale to zero.
        _ if object["spec"]["replicas"] == 0 => "0".into(),
        _ => String::new(),
    }
}

fn never_shrink(desired: &mut Value, subject: &Subject) {
    for pointer in ["/spec/resources/requests/storage", "/spec/capacity/storage"] {
        if let (Some(stated), Some(live)) = (desired.pointer_mut(pointer), subject.live.pointer(pointer))
            && quantity::amount(stated)
                .zip(quantity::amount(live))
                .is_some_and(|(stated, live)| stated < live)
        {
            *stated = live.clone();
        }
    }
}

#[cfg(test)]
mod tests;
