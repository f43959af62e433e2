//! Which pods use an object, and which workloads would start a pod that does.

mod forecast;
mod references;
pub mod referrers;

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    sync::Arc,
};

use forecast::Forecast;
use futures::TryStreamExt;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::{Pod, ReplicationController, ServiceAccount},
};
use serde_json::Value;

use crate::{
    api::object_id::{
        CLAIM, CONFIG_MAP, GroupKind, JOB, ObjectId, POD, PRIORITY_CLASS, REPLICA_SET, RUNTIME_CLASS, SECRET,
        SERVICE_ACCOUNT,
    },
    k8s::{client::Client, discovery::Resource, error::ApiError},
    manifest::{
        Manifest,
        pod_spec::{configuration, pod_spec},
    },
    util::json::Json,
};

const RESOURCE_CLAIM: GroupKind = ("resource.k8s.io", "ResourceClaim");
const RESOURCE_CLAIM_TEMPLATE: GroupKind = ("resource.k8s.io", "ResourceClaimTemplate");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Use {
    pub user: ObjectId,
    /// The object itself or, for a binding or role, the ServiceAccount that has the right.
    pub used: ObjectId,
}

#[derive(Default)]
pub struct Users {
    /// One user of each object that has any.
    by_used: HashMap<ObjectId, ObjectId>,
    /// By pull Secret, the accounts that no pod runs as.
    idle_accounts: HashMap<ObjectId, Vec<ObjectId>>,
}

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

/// Workloads come before their pods, which they outlast, and accounts after all that may run as them.
fn user_kinds(namespace: &str) -> Vec<Arc<Resource>> {
    let mut kinds = vec![
        Resource::of::<Deployment>(),
        Resource::of::<DaemonSet>(),
        Resource::of::<StatefulSet>(),
        Resource::of::<CronJob>(),
        Resource::of::<Job>(),
        Resource::of::<ReplicaSet>(),
        Resource::of::<ReplicationController>(),
        Resource::of::<Pod>(),
    ];
    // They name only Secrets, which are in a namespace.
    if !namespace.is_empty() {
        kinds.push(Resource::of::<ServiceAccount>());
    }
    kinds
}

impl Users {
    /// With a forecast, as they will be once those manifests are rolled out and the deleted objects are gone.
    pub async fn list(
        client: &Client,
        namespace: &str,
        forecast: Option<&[Arc<Manifest>]>,
        deleted: HashSet<ObjectId>,
    ) -> Result<Self, ApiError> {
        let mut users = Self::default();
        let mut forecast = forecast.map(|manifests| Forecast::of(manifests, namespace, deleted));
        for resource in user_kinds(namespace) {
            let kind = resource.group_kind();
            for manifest in forecast.iter().flat_map(Forecast::held).filter(|manifest| manifest.id.is(kind)) {
                users.add(&manifest.id, &manifest.object(), namespace);
            }
            let add = |object: Value| {
                let id = ObjectId::of(kind, &object);
                if forecast
                    .as_mut()
                    .is_none_or(|forecast| !forecast.collects(&id, &object) && forecast.leaves(&id, &object))
                {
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
        // An account's pull Secrets matter only to what runs as it.
        let is_idle = user.is(SERVICE_ACCOUNT) && !self.by_used.contains_key(user);
        for used in used_by(user, object).into_iter().filter(|used| used.namespace() == scope) {
            if is_idle {
                self.idle_accounts.entry(used).or_default().push(user.clone());
            } else {
                self.by_used.entry(used).or_insert_with(|| user.clone());
            }
        }
    }

    pub fn of(&self, id: &ObjectId) -> Option<Use> {
        self.by_used.get(id).map(|user| Use { user: user.clone(), used: id.clone() })
    }

    pub fn idle_accounts_pulling_with(&self, secret: &ObjectId) -> &[ObjectId] {
        self.idle_accounts.get(secret).map_or(&[], Vec::as_slice)
    }
}

pub fn account(namespace: &str, pod: &Value) -> ObjectId {
    let name = pod["serviceAccountName"].as_str().filter(|name| !name.is_empty());
    ObjectId::new(SERVICE_ACCOUNT, namespace, name.unwrap_or("default"))
}

/// Whether a user of any kind still needs each of these.
pub fn uses_all(user: &ObjectId, object: &Value, used: &[ObjectId]) -> bool {
    if referrers::is_referrer(user.group_kind()) {
        let named = references::of(user, object);
        used.iter().all(|id| references::spellings(id).any(|spelling| named.contains(&spelling)))
    } else {
        let named = used_by(user, object);
        used.iter().all(|id| named.contains(id))
    }
}

fn used_by(user: &ObjectId, object: &Value) -> Vec<ObjectId> {
    if !user.is(SERVICE_ACCOUNT) {
        return used_by_pods(user, object);
    }
    let names = object["imagePullSecrets"].items().iter().filter_map(|entry| entry["name"].as_str());
    names.map(|name| ObjectId::new(SECRET, user.namespace(), name)).collect()
}

/// A draining pod still needs what it names, and one that has ended does not.
fn used_by_pods(user: &ObjectId, object: &Value) -> Vec<ObjectId> {
    let has_ended = if user.is(POD) {
        matches!(object["status"]["phase"].text(), "Succeeded" | "Failed")
    } else if user.is(JOB) {
        let is_end = |condition: &Value| {
            matches!(condition["type"].text(), "Complete" | "Failed") && condition["status"] == "True"
        };
        object["status"]["conditions"].items().iter().any(is_end)
            || !object["metadata"]["deletionTimestamp"].is_null()
    } else {
        // A Deployment keeps its earlier ReplicaSets like that.
        let is_history = user.is(REPLICA_SET) && object["spec"]["replicas"] == 0;
        is_history || object["metadata"]["deletionTimestamp"].is_string()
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
        assert_eq!([0, 1].map(|count| uses(REPLICA_SET, json!({"spec": {"replicas": count}})).len()), [0, 1]);
    }
}
