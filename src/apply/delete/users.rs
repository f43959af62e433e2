//! Which pods use an object, and which workloads would start a pod that does.

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    sync::Arc,
};

use futures::TryStreamExt;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::Pod,
};
use serde_json::Value;

use crate::{
    api::object_id::{CLAIM, CONFIG_MAP, GroupKind, JOB, ObjectId, POD, SECRET, SERVICE_ACCOUNT},
    apply::health::pod::workload,
    k8s::{client::Client, discovery::Resource, error::ApiError},
    manifest::{
        Intent, Manifest,
        pod_spec::{configuration, pod_spec},
    },
    util::json::Json,
};

const PRIORITY_CLASS: GroupKind = ("scheduling.k8s.io", "PriorityClass");
const RUNTIME_CLASS: GroupKind = ("node.k8s.io", "RuntimeClass");
const RESOURCE_CLAIM: GroupKind = ("resource.k8s.io", "ResourceClaim");
const RESOURCE_CLAIM_TEMPLATE: GroupKind = ("resource.k8s.io", "ResourceClaimTemplate");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Use {
    /// A pod or a workload.
    pub user: ObjectId,
    /// The object itself or, for a binding or role, the ServiceAccount that has the right.
    pub used: ObjectId,
}

/// One user of each object that has any.
pub struct Users(HashMap<ObjectId, ObjectId>);

pub fn is_usable(kind: GroupKind) -> bool {
    [
        CLAIM,
        CONFIG_MAP,
        PRIORITY_CLASS,
        RESOURCE_CLAIM,
        RESOURCE_CLAIM_TEMPLATE,
        RUNTIME_CLASS,
        SECRET,
        SERVICE_ACCOUNT,
    ]
    .contains(&kind)
}

impl Users {
    /// With a forecast, as they will be once those manifests are rolled out and the deleted workloads are gone.
    pub async fn list(
        client: &Client,
        namespace: &str,
        forecast: Option<&[Arc<Manifest>]>,
        deleted: &HashSet<ObjectId>,
    ) -> Result<Self, ApiError> {
        let mut users = Self(HashMap::new());
        let is_user = |manifest: &&Arc<Manifest>| {
            (namespace.is_empty() || manifest.id.namespace() == namespace)
                && !manifest.id.is(JOB)
                && manifest.intent != Intent::CreateOnly
                && pod_spec(manifest.id.group_kind(), &Value::Null).is_some()
        };
        let mut superseded = HashSet::new();
        for manifest in forecast.unwrap_or_default().iter().filter(is_user) {
            superseded.insert(&manifest.id);
            if manifest.intent == Intent::Hold {
                users.add(&manifest.id, &manifest.object(), namespace);
            }
        }
        // Workloads come first, as they outlast their pods.
        for resource in [
            Resource::of::<Deployment>(),
            Resource::of::<DaemonSet>(),
            Resource::of::<StatefulSet>(),
            Resource::of::<CronJob>(),
            Resource::of::<Job>(),
            Resource::of::<Pod>(),
        ] {
            let add = |object: Value| {
                let id = ObjectId::of(resource.group_kind(), &object);
                let is_going = |id: &ObjectId| superseded.contains(id) || deleted.contains(id);
                let goes_with_its_workload =
                    || id.is(POD) && workload(&object["metadata"]).is_some_and(|(owner, _)| is_going(&owner));
                if forecast.is_none() || !(is_going(&id) || goes_with_its_workload()) {
                    users.add(&id, &object, namespace);
                }
                ready(Ok(()))
            };
            client.api(&resource, namespace).list().try_for_each(add).await?;
        }
        Ok(users)
    }

    /// Only objects of that scope are asked about, and a whole cluster's pods use many others.
    fn add(&mut self, user: &ObjectId, object: &Value, scope: &str) {
        for used in used_by(user, object).into_iter().filter(|used| used.namespace() == scope) {
            self.0.entry(used).or_insert_with(|| user.clone());
        }
    }

    pub fn of(&self, id: &ObjectId) -> Option<Use> {
        self.0.get(id).map(|user| Use { user: user.clone(), used: id.clone() })
    }
}

pub fn account(namespace: &str, pod: &Value) -> ObjectId {
    let name = pod["serviceAccountName"].as_str().filter(|name| !name.is_empty());
    ObjectId::new(SERVICE_ACCOUNT, namespace, name.unwrap_or("default"))
}

/// What a pod or workload needs. A draining pod still does, and one that has ended does not.
pub fn used_by(user: &ObjectId, object: &Value) -> Vec<ObjectId> {
    let has_ended = if user.is(POD) {
        matches!(object["status"]["phase"].text(), "Succeeded" | "Failed")
    } else if user.is(JOB) {
        let is_end = |condition: &Value| {
            matches!(condition["type"].text(), "Complete" | "Failed") && condition["status"] == "True"
        };
        object["status"]["conditions"].items().iter().any(is_end)
            || !object["metadata"]["deletionTimestamp"].is_null()
    } else {
        object["metadata"]["deletionTimestamp"].is_string()
    };
    let Some(pod) = pod_spec(user.group_kind(), object).filter(|_| !has_ended) else { return Vec::new() };
    let mut named =
        vec![(PRIORITY_CLASS, &pod["priorityClassName"]), (RUNTIME_CLASS, &pod["runtimeClassName"])];
    named.extend(pod["imagePullSecrets"].items().iter().map(|secret| (SECRET, &secret["name"])));
    for claim in pod["resourceClaims"].items() {
        named.push((RESOURCE_CLAIM, &claim["resourceClaimName"]));
        named.push((RESOURCE_CLAIM_TEMPLATE, &claim["resourceClaimTemplateName"]));
    }
    named.extend(configuration(pod));
    named.extend(
        pod["volumes"].items().iter().map(|volume| (CLAIM, &volume["persistentVolumeClaim"]["claimName"])),
    );
    let identify = |(kind, name): (GroupKind, &Value)| {
        let namespace = if matches!(kind, PRIORITY_CLASS | RUNTIME_CLASS) { "" } else { user.namespace() };
        Some(ObjectId::new(kind, namespace, name.as_str()?))
    };
    named.into_iter().filter_map(identify).chain([account(user.namespace(), pod)]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn uses(kind: GroupKind, object: Value) -> Vec<String> {
        used_by(&ObjectId::new(kind, "ns", "user"), &object).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn every_way_for_a_pod_to_name_an_object_counts() {
        let x = json!({"name": "x"});
        for (spec, expected) in [
            (json!({}), "ServiceAccount ns/default"),
            (json!({"serviceAccountName": "x"}), "ServiceAccount ns/x"),
            (json!({"priorityClassName": "x"}), "PriorityClass x"),
            (json!({"runtimeClassName": "x"}), "RuntimeClass x"),
            (json!({"imagePullSecrets": [x]}), "Secret ns/x"),
            (json!({"resourceClaims": [{"resourceClaimTemplateName": "x"}]}), "ResourceClaimTemplate ns/x"),
            (json!({"containers": [{"envFrom": [{"configMapRef": x}]}]}), "ConfigMap ns/x"),
            (json!({"initContainers": [{"env": [{"valueFrom": {"secretKeyRef": x}}]}]}), "Secret ns/x"),
            (json!({"volumes": [{"name": "v", "configMap": x}]}), "ConfigMap ns/x"),
            (json!({"volumes": [{"secret": {"secretName": "x"}}]}), "Secret ns/x"),
            (json!({"volumes": [{"projected": {"sources": [{"secret": x}]}}]}), "Secret ns/x"),
            (json!({"volumes": [{"csi": {"nodePublishSecretRef": x}}]}), "Secret ns/x"),
            (
                json!({"volumes": [{"persistentVolumeClaim": {"claimName": "x"}}]}),
                "PersistentVolumeClaim ns/x",
            ),
        ] {
            assert_eq!(uses(POD, json!({"spec": spec}))[0], expected);
            let cron_job = json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}}});
            assert_eq!(uses(("batch", "CronJob"), cron_job)[0], expected);
        }
    }

    #[test]
    fn a_draining_pod_is_a_user_and_an_ended_one_is_not() {
        let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        assert_eq!(uses(POD, deleted.clone()).len(), 1);
        assert_eq!(uses(POD, json!({"status": {"phase": "Succeeded"}})).len(), 0);
        assert_eq!(uses(("apps", "Deployment"), deleted).len(), 0);
    }
}
