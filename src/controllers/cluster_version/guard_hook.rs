//! Tells people that an object belongs to a release, and stops the two deletions that repair cannot
//! undo. It fails open.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{
        CREATE_ONLY_ANNOTATIONS, FIELD_MANAGER, RELEASE_LABEL,
        object_id::{CRD, JOB, NAMESPACE, ObjectId},
    },
    manifest::is_builtin_group,
    util::json::Json,
    webhook::{
        Entries, Hook, Route,
        configuration::{Webhook, match_condition, rule, selector, webhook},
        fixed,
        review::{AdmissionRequest, Answers, Operation, Verdict},
    },
};

/// The ClusterVersion that holds an object. With no cluster at hand, the object's release label is a hint.
pub type HolderOf = Arc<dyn Fn(&ObjectId, &str) -> Option<Arc<str>> + Send + Sync>;

/// The resources whose `scale` is watched over, and their kinds.
const SCALABLE: [(&str, &str); 3] =
    [("deployments", "Deployment"), ("replicasets", "ReplicaSet"), ("statefulsets", "StatefulSet")];

pub struct GuardHook(pub HolderOf);

impl Hook for GuardHook {
    fn route(&self) -> Route {
        Route { name: "release-guard", path: "/validating-release-guard", mutating: false }
    }

    fn entries(&self) -> Entries {
        fixed(entries())
    }

    fn reads(&self, path: &[&str]) -> bool {
        match path {
            ["oldObject", field] => *field == "metadata",
            _ => path != ["object"],
        }
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        admit(request, &self.0)
    }
}

fn entries() -> Vec<Webhook> {
    // mainstay's own writes are most of what matches, and would each cost a call.
    let is_ours = format!(
        "has(request.options) && has(request.options.fieldManager) && request.options.fieldManager == '{FIELD_MANAGER}'"
    );
    // Autoscalers, the garbage collector and pruning read no warnings, and must not wait for one.
    let is_person =
        "(!request.userInfo.username.startsWith('system:') || request.userInfo.username == 'system:admin')";
    let is_deletion_of_note = format!(
        "request.operation != 'DELETE' || request.kind.kind in ['{}', '{}'] || {is_person}",
        NAMESPACE.1, CRD.1
    );
    let objects = Webhook {
        timeout_seconds: Some(2),
        object_selector: Some(selector(RELEASE_LABEL, "Exists", &[])),
        match_conditions: Some(vec![
            match_condition("not-mainstay", format!("!({is_ours})")),
            match_condition("deletion-of-note", is_deletion_of_note),
        ]),
        ..webhook("release-guard.mainstay.dev", [rule("UPDATE", "*", &["*"]), rule("DELETE", "*", &["*"])])
    };
    // A Scale has no labels to select by.
    let scalable = SCALABLE.map(|(resource, _)| format!("{resource}/scale"));
    let scales = Webhook {
        timeout_seconds: Some(2),
        match_conditions: Some(vec![match_condition("by-a-person", is_person)]),
        ..webhook(
            "release-guard-scale.mainstay.dev",
            [rule("UPDATE", "apps", &scalable.each_ref().map(String::as_str))],
        )
    };
    vec![objects, scales]
}

fn admit(request: &AdmissionRequest, holder_of: &HolderOf) -> Verdict {
    let metadata = &request.old_object["metadata"];
    let scaled = SCALABLE
        .iter()
        .find(|(resource, _)| request.sub_resource == "scale" && request.resource.resource == *resource);
    let kind = scaled.map_or(request.group_kind(), |(_, kind)| ("apps", kind));
    let id = ObjectId::new(kind, metadata["namespace"].text(), metadata["name"].text());
    let label = metadata["labels"][RELEASE_LABEL].text();
    let holder = holder_of(&id, label).filter(|holder| scaled.is_some() || **holder == *label);
    // The controller that finishes a deletion must not be stopped halfway.
    let Some(release) = holder.filter(|_| metadata["deletionTimestamp"].is_null()) else {
        return Verdict::default();
    };
    let entry = json!({"group": kind.0, "kind": kind.1, "namespace": id.namespace(), "name": id.name(), "unmanaged": true});
    let effect = match request.operation {
        Operation::Delete if kind == NAMESPACE || kind == CRD => {
            return Verdict::deny(format!(
                "{id} belongs to ClusterVersion {release}, and deleting it would destroy all that it holds. \
                 To delete it, first add {entry} to that ClusterVersion's spec.overrides"
            ));
        }
        _ if is_control_plane(request) => return Verdict::default(),
        // Deleting a Job is the way to run it again.
        Operation::Delete if kind != JOB => "creates it again",
        Operation::Update if !is_create_only(metadata) => "undoes changes to what it states",
        _ => return Verdict::default(),
    };
    // The API server may cut a warning at 256 characters.
    let warnings = vec![
        format!("{id} belongs to ClusterVersion {release}, which {effect}"),
        format!("To stop that for a time, run `{}`; for good, use spec.overrides", hold_command(&id)),
    ];
    Verdict { warnings, ..Verdict::default() }
}

fn hold_command(id: &ObjectId) -> String {
    let (group, kind) = id.group_kind();
    let group = if is_builtin_group(group) { String::new() } else { format!(".{group}") };
    let namespace = if id.namespace().is_empty() { String::new() } else { format!(" -n {}", id.namespace()) };
    // It will be pasted into a shell, and the names of some kinds may hold anything.
    let is_plain = id.name().chars().all(|c| c.is_ascii_alphanumeric() || "-.:_".contains(c));
    let name = if is_plain { id.name() } else { "NAME" };
    format!("mainstay hold {}{group}/{name}{namespace} --for 2h", kind.to_lowercase())
}

fn is_create_only(metadata: &Value) -> bool {
    CREATE_ONLY_ANNOTATIONS.iter().any(|key| metadata["annotations"][key].text().eq_ignore_ascii_case("true"))
}

/// Nobody reads a warning that is sent to these.
fn is_control_plane(request: &AdmissionRequest) -> bool {
    let user = &request.user_info;
    user.username == "system:kube-controller-manager"
        || user
            .groups
            .iter()
            .any(|group| group == "system:nodes" || group == "system:serviceaccounts:kube-system")
}
