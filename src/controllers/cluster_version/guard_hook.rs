//! Tells people that an object belongs to a release, and stops the two deletions that repair cannot
//! undo. It fails open.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{
        CREATE_ONLY_ANNOTATIONS, FIELD_MANAGER, RELEASE_LABEL,
        object_id::{CRD, NAMESPACE, ObjectId},
    },
    util::json::Json,
    webhook::{
        Entries, Hook, Route,
        configuration::{Webhook, match_condition, rule, selector, webhook},
        fixed,
        review::{AdmissionRequest, Answers, Operation, Verdict},
    },
};

/// Whether the named ClusterVersion holds an object.
pub type IsHeldBy = Arc<dyn Fn(&ObjectId, &str) -> bool + Send + Sync>;

pub struct GuardHook(pub IsHeldBy);

impl Hook for GuardHook {
    fn route(&self) -> Route {
        Route { name: "release-guard", path: "/validating-release-guard", mutating: false }
    }

    fn entries(&self) -> Entries {
        fixed(entries())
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
    let rules = [
        rule("UPDATE", "*", &["*"]),
        rule("DELETE", NAMESPACE.0, &["namespaces"]),
        rule("DELETE", CRD.0, &["customresourcedefinitions"]),
    ];
    vec![Webhook {
        timeout_seconds: Some(2),
        object_selector: Some(selector(RELEASE_LABEL, "Exists", &[])),
        match_conditions: Some(vec![match_condition("not-mainstay", format!("!({is_ours})"))]),
        ..webhook("release-guard.mainstay.dev", rules)
    }]
}

fn admit(request: &AdmissionRequest, is_held_by: &IsHeldBy) -> Verdict {
    let metadata = &request.old_object["metadata"];
    let (kind, release) = (request.group_kind(), metadata["labels"][RELEASE_LABEL].text());
    let id = ObjectId::new(kind, metadata["namespace"].text(), metadata["name"].text());
    // The controller that finishes a deletion must not be stopped halfway.
    if !metadata["deletionTimestamp"].is_null() || !is_held_by(&id, release) {
        return Verdict::default();
    }
    let entry = json!({"group": kind.0, "kind": kind.1, "namespace": id.namespace(), "name": id.name(), "unmanaged": true});
    match request.operation {
        Operation::Delete if kind == NAMESPACE || kind == CRD => Verdict::deny(format!(
            "{id} belongs to ClusterVersion {release}, and deleting it would destroy all that it holds. \
             To delete it, first add {entry} to that ClusterVersion's spec.overrides"
        )),
        Operation::Update if !is_create_only(metadata) && !is_control_plane(request) => {
            let warning = format!(
                "{id} belongs to ClusterVersion {release}, which undoes changes to what it states. \
                 To keep one, list the object in spec.overrides with ignoreFields or unmanaged: true"
            );
            Verdict { warnings: vec![warning], ..Verdict::default() }
        }
        _ => Verdict::default(),
    }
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
