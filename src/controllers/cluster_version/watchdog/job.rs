//! The Job that runs the watchdog, made from the Deployment as it last completed.

use std::sync::Arc;

use k8s_openapi::{api::batch::v1::Job, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde_json::{Value, json};

use crate::{
    controllers::cluster_version::{context::Context, own_container::Container},
    k8s::{discovery::Resource, error::Class},
    util::{backoff::Backoff, digest::Digest, json::Json},
};

pub const RETRY: Backoff = Backoff::new(200, 30);
pub const NOT_RUNNING: &str = "is not running";
const CHECKED_IN: &str = "mainstay.dev/checked-in";

/// One Job serves every rollout that may go back to this Deployment. Both it and the leader work the name out.
pub fn name(owner: &OwnerReference, deployment: &Value) -> String {
    format!("mainstay-watchdog-{}", Digest::of([&owner.uid, &deployment["spec"]["template"].to_string()]))
}

/// Tells the leader that the watchdog runs, reaches the API server, and can read the inventory.
pub async fn check_in(context: Arc<Context>, name: String) {
    let jobs = context.client.api(&Resource::of::<Job>(), &context.namespace);
    for failures in 1.. {
        match jobs.patch(&name, &json!({"metadata": {"annotations": {CHECKED_IN: "true"}}})).await {
            Err(error) if error.class != Class::NotFound => {
                tracing::warn!(%error, "cannot check in; will try again");
                tokio::time::sleep(RETRY.wait(failures, error.retry_after)).await;
            }
            _ => return,
        }
    }
}

/// What keeps the watchdog from its post, as far as its Job tells.
pub fn shortfall(job: &Value) -> Option<&'static str> {
    match (job["status"]["ready"].as_u64() > Some(0), job["metadata"]["annotations"][CHECKED_IN] == "true") {
        (false, _) => Some(NOT_RUNNING),
        (true, false) => Some("runs and has not checked in; its pod's log may say why"),
        (true, true) => None,
    }
}

/// `None` if no container has `mainstay run`.
pub fn of(deployment: &Value, owner: &OwnerReference, namespace: &str) -> Option<Value> {
    let mut template = deployment["spec"]["template"].clone();
    // The Service and the disruption budget must not take it for a replica.
    for key in
        deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flat_map(|labels| labels.keys())
    {
        template.remove_at("/metadata/labels", key);
    }
    template.set(&["metadata", "labels", "app.kubernetes.io/component"], "mainstay-watchdog".into());

    // Claims, ports and rules that keep replicas apart could keep it from starting beside them.
    let is_light = |volume: &&Value| {
        ["configMap", "projected", "secret"].iter().any(|source| volume[source].is_object())
    };
    let volumes: Vec<Value> = template["spec"]["volumes"].items().iter().filter(is_light).cloned().collect();
    let mut container = Container::of(deployment)?.before_run();
    let is_kept = |mount: &&Value| volumes.iter().any(|volume| volume["name"] == mount["name"]);
    let mounts: Vec<&Value> = container["volumeMounts"].items().iter().filter(is_kept).collect();
    let mut words = container["args"].items().to_vec();
    words.extend(["watchdog", &owner.name, &format!("--namespace={namespace}")].map(Value::from));
    let changes = json!({
        "args": words,
        "volumeMounts": mounts,
        "ports": null,
        "livenessProbe": null,
        "readinessProbe": null,
        "startupProbe": null,
    });
    json_patch::merge(&mut container, &changes);
    let pod = json!({
        "containers": [container],
        "initContainers": null,
        "volumes": volumes,
        "affinity": {"podAntiAffinity": null},
        "topologySpreadConstraints": null,
        "restartPolicy": "OnFailure",
        // It has nothing to finish, and a new replica may need its place in a quota.
        "terminationGracePeriodSeconds": 1,
    });
    json_patch::merge(&mut template, &json!({"spec": pod}));
    Some(json!({
        "metadata": {"name": name(owner, deployment), "ownerReferences": [owner]},
        "spec": {"ttlSecondsAfterFinished": 0, "template": template},
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_old_container_without_what_makes_a_replica() {
        let owner = OwnerReference { name: "platform".into(), ..OwnerReference::default() };
        let words = json!(["watchdog", "platform", "--namespace=home"]);
        for (line, command) in [
            (json!({"args": ["run", "--cni=none"]}), Value::Null),
            (json!({"command": ["/mainstay", "run"], "args": ["--cni=none"]}), json!(["/mainstay"])),
        ] {
            let mounts = json!([{"name": "releases"}, {"name": "token"}]);
            let mut own =
                json!({"image": "old", "ports": [{}], "readinessProbe": {}, "volumeMounts": mounts});
            json_patch::merge(&mut own, &line);
            let volumes = json!([{"name": "releases", "persistentVolumeClaim": {}}, {"name": "token", "projected": {}}]);
            let pod = json!({"containers": [{"name": "proxy"}, own], "volumes": volumes, "serviceAccountName": "mainstay"});
            let template = json!({"metadata": {"labels": {"app": "mainstay", "team": "a"}}, "spec": pod});
            let deployment =
                json!({"spec": {"selector": {"matchLabels": {"app": "mainstay"}}, "template": template}});

            let job = of(&deployment, &owner, "home").unwrap();
            let (labels, pod) =
                (&job["spec"]["template"]["metadata"]["labels"], &job["spec"]["template"]["spec"]);
            assert_eq!(*labels, json!({"team": "a", "app.kubernetes.io/component": "mainstay-watchdog"}));
            let mut expected = json!({"image": "old", "args": words, "volumeMounts": [{"name": "token"}]});
            json_patch::merge(&mut expected, &json!({"command": command}));
            assert_eq!(pod["containers"], json!([expected]));
            assert_eq!(json!([pod["volumes"], pod["serviceAccountName"]]), json!([[volumes[1]], "mainstay"]));
        }
    }
}
