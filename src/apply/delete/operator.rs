//! mainstay's own workload and rights. A release may hold them, and must never take them away.

use std::{collections::HashSet, future::ready};

use futures::TryStreamExt;
use k8s_openapi::api::{
    authentication::v1::SelfSubjectReview,
    rbac::v1::{ClusterRoleBinding, RoleBinding},
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::live::{Live, user};
use crate::{
    api::object_id::{CRD, NAMESPACE, ObjectId, POD, RBAC, SECRET, SERVICE, SERVICE_ACCOUNT},
    k8s::{client::Client, discovery::Resource, error::ApiError},
    util::json::Json,
};

/// What the chart calls the Deployment, its Service and its ServiceAccount.
pub const NAME: &str = "mainstay";
const SERVING_SECRET: &str = "mainstay-serving";
/// What the chart calls the Certificates and Issuers behind that Secret.
const ISSUING_CHAIN: [&str; 3] = [SERVING_SECRET, "mainstay-ca", "mainstay-self-signed"];
/// A binding to one of these is not meant for mainstay, or grants it nothing that it lacks.
const BROAD_GROUPS: [&str; 3] = ["system:authenticated", "system:masters", "system:serviceaccounts"];

pub struct Operator {
    pub namespace: String,
    /// The accounts, user and groups that it runs as.
    subjects: OnceCell<HashSet<ObjectId>>,
}

impl Operator {
    /// This process, which asks the API server who it is.
    pub fn this_process(namespace: String) -> Self {
        Self { namespace, subjects: OnceCell::new() }
    }

    /// One that runs elsewhere, as the chart sets it up.
    pub fn of_chart(namespace: String) -> Self {
        Self { subjects: OnceCell::from(subjects(&namespace, &Value::Null)), namespace }
    }

    async fn subjects(&self, client: &Client) -> Result<&HashSet<ObjectId>, ApiError> {
        let ask = async || {
            let reviews = client.api(&Resource::of::<SelfSubjectReview>(), "").dry_run(true);
            Ok(subjects(&self.namespace, &reviews.create(&json!({})).await?["status"]["userInfo"]))
        };
        self.subjects.get_or_try_init(ask).await
    }

    /// For any kind but a role.
    pub async fn runs_on(&self, client: &Client, live: &Live) -> Result<bool, ApiError> {
        Ok(runs_on(&self.namespace, self.subjects(client).await?, live))
    }

    /// The Secret that it serves its webhook from, if cert-manager needs this object to renew that.
    pub fn secret_renewed_by(&self, id: &ObjectId) -> Option<ObjectId> {
        let is_issuing = matches!(id.group_kind(), ("cert-manager.io", "Certificate" | "Issuer"));
        (is_issuing && id.namespace() == self.namespace && ISSUING_CHAIN.contains(&id.name()))
            .then(|| ObjectId::new(SECRET, &self.namespace, SERVING_SECRET))
    }

    /// The roles that are bound to it in a namespace or, for the empty one, in the whole cluster.
    pub async fn roles(&self, client: &Client, namespace: &str) -> Result<HashSet<ObjectId>, ApiError> {
        let subjects = self.subjects(client).await?;
        let resource = if namespace.is_empty() {
            Resource::of::<ClusterRoleBinding>()
        } else {
            Resource::of::<RoleBinding>()
        };
        let role = |binding: Value| {
            let binding = Live::of(ObjectId::of(resource.group_kind(), &binding), &binding);
            ready(Ok(runs_on(&self.namespace, subjects, &binding).then_some(binding.role).flatten()))
        };
        client.api(&resource, namespace).list().try_filter_map(role).try_collect().await
    }
}

fn subjects(namespace: &str, user_info: &Value) -> HashSet<ObjectId> {
    let groups =
        user_info["groups"].items().iter().map(Json::text).filter(|group| !BROAD_GROUPS.contains(group));
    groups
        .map(|group| ObjectId::new((RBAC, "Group"), "", group))
        .chain(user_info["username"].as_str().map(user))
        .chain([ObjectId::new(SERVICE_ACCOUNT, namespace, NAME)])
        .collect()
}

fn runs_on(namespace: &str, subjects: &HashSet<ObjectId>, live: &Live) -> bool {
    let id = &live.id;
    let is_charts = id.namespace() == namespace && id.name() == NAME;
    // Any pod may run as `default`.
    let runs_as_it = live
        .account
        .as_ref()
        .is_some_and(|account| subjects.contains(account) && account.name() != "default");
    match id.group_kind() {
        NAMESPACE => id.name() == namespace || subjects.iter().any(|subject| live.contains(subject)),
        CRD => live.defines.as_ref().is_some_and(|(group, _)| group == "mainstay.dev"),
        SERVICE_ACCOUNT => subjects.contains(id),
        SERVICE => is_charts,
        ("apps", _) | POD => is_charts || runs_as_it,
        _ => live.subjects.iter().any(|subject| subjects.contains(subject)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operator_is_known_by_its_account_and_by_the_charts_names() {
        let me = json!({"username": "system:serviceaccount:ops:robot", "groups": ["system:authenticated", "admins"]});
        let subjects = subjects("state", &me);
        let running_as =
            |account: &str| json!({"spec": {"template": {"spec": {"serviceAccountName": account}}}});
        let binding = |kind: &str, name: &str| json!({"subjects": [{"kind": kind, "name": name}]});
        let (deployment, role_binding) = (("apps", "Deployment"), (RBAC, "RoleBinding"));
        for (kind, namespace, name, object, expected) in [
            (deployment, "ops", "renamed", running_as("robot"), true),
            (deployment, "state", "mainstay", json!({}), true),
            (deployment, "state", "other", json!({}), false),
            (deployment, "web", "mainstay", running_as("robot"), false),
            (("batch", "Job"), "ops", "task", running_as("robot"), false),
            (("", "Service"), "state", "mainstay", json!({}), true),
            (SERVICE_ACCOUNT, "ops", "robot", json!({}), true),
            (NAMESPACE, "", "ops", json!({}), true),
            (NAMESPACE, "", "state", json!({}), true),
            (NAMESPACE, "", "web", json!({}), false),
            (CRD, "", "x", json!({"spec": {"group": "mainstay.dev", "names": {"kind": "Subnet"}}}), true),
            (role_binding, "ops", "x", binding("ServiceAccount", "robot"), true),
            (role_binding, "web", "x", binding("ServiceAccount", "robot"), false),
            (role_binding, "web", "x", binding("User", "system:serviceaccount:ops:robot"), true),
            (role_binding, "web", "x", binding("Group", "admins"), true),
            (role_binding, "web", "x", binding("Group", "system:authenticated"), false),
        ] {
            let live = Live::of(ObjectId::new(kind, namespace, name), &object);
            assert_eq!(runs_on("state", &subjects, &live), expected, "{} {object}", live.id);
        }
    }
}
