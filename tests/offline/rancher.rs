//! Rancher's provisioning clusters, through `mainstay admit`.

pub mod generated;

use generated::{DENIED, Generated, HASH, TEMPLATE, TOO_OLD, answer, cluster, content};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::cases::{RANCHER, check_sample, named, run};
use crate::objects::{Objects, With};

pub fn template() -> Value {
    let mut case = named(RANCHER, "create-template-rke2-prepends-arg-appends-file");
    case["state"].items_mut("").iter().find(|object| object["metadata"]["name"] == "strict").unwrap().clone()
}

/// Admits a create, or an update from `old`, by a user who may read no Secret.
pub fn judge(old: Option<Value>, new: Value) -> Value {
    let fleet = Objects { ns: "fleet-default".into() };
    let (operation, old) = old.map_or(("CREATE", Value::Null), |old| ("UPDATE", cluster(&fleet, old)));
    run(
        &json!({"operation": operation, "user": {"username": "alice"}, "denyAccess": true, "state": [template()], "object": cluster(&fleet, new), "oldObject": old}),
    )
}

#[test]
fn the_verdicts_and_stored_clusters_are_the_real_webhooks() {
    let Generated { templates, mut cases } = generated::generated();
    for case in &mut cases {
        let is_named = |template: &&Value| template["metadata"]["name"] == case["object"]["spec"][TEMPLATE];
        case["state"] = templates.iter().filter(is_named).cloned().collect();
    }
    let cases = [generated::written(), cases].concat();
    let recorded: Vec<&str> = include_str!("../data/recorded/rancher.txt").lines().collect();
    assert_eq!(recorded.len(), cases.len());
    let (mut differences, mut untouched) = (Vec::new(), 0);
    for (case, expected) in cases.iter().zip(recorded) {
        let result = run(case);
        if answer(case, (result["allowed"] == true).then_some(&result["object"])) != expected {
            println!("{expected}: {case}\n  gave {result}");
            differences.push(case["name"].text());
        }
        let keeps_spec = content(&result["object"])["spec"] == content(&case["oldObject"])["spec"];
        untouched += usize::from(keeps_spec && !expected.ends_with(DENIED));
    }
    assert_eq!(differences, [TOO_OLD]);
    assert!(untouched >= 50, "only {untouched} updates would show a needless restart");
}

#[test]
fn what_git_leaves_out_comes_back_exactly_as_it_is_stored() {
    let mut stored = judge(None, json!({TEMPLATE: "strict"}))["object"].take();
    assert!(stored.pointer(HASH).is_some());
    stored["spec"]["rkeConfig"]["machineSelectorFiles"][0]["fileSources"][0]["configMap"] =
        json!({"name": ""});
    assert_eq!(
        judge(Some(stored["spec"].clone()), json!({TEMPLATE: "strict"}))["object"]["spec"],
        stored["spec"]
    );
}

#[test]
fn the_better_verdicts() {
    let rke = |config: Value| json!({"rkeConfig": config});
    let directories = |agent: &str, distro: &str| {
        rke(json!({"dataDirectories": {"systemAgent": agent, "k8sDistro": distro}}))
    };
    let tolerating = |toleration: Value| json!({"clusterAgentDeploymentCustomization": {"appendTolerations": [toleration]}});
    let legacy = json!({"agentEnvVars": [{"name": "CATTLE_AGENT_VAR_DIR", "value": "/a b"}]});
    for (old, new, field) in [
        (None, rke(json!({"machineGlobalConfig": {"kube-apiserver-arg": []}})), ""),
        (None, directories("/a", "/a/b/c"), "spec.rkeConfig.dataDirectories: "),
        (None, directories("/", "/a"), "spec.rkeConfig.dataDirectories: "),
        (None, directories("/a", "/a-b"), ""),
        (None, directories("/a\\b", ""), "dataDirectories.systemAgent: "),
        (Some(legacy), directories("/a b", ""), "dataDirectories.systemAgent: must not contain white space"),
        (None, tolerating(json!({"operator": "Exists"})), ""),
        (None, tolerating(json!({"operator": "Equal"})), "appendTolerations[0]: "),
        (Some(tolerating(json!({"key": "-"}))), tolerating(json!({"key": "-"})), ""),
        (
            None,
            rke(json!({"etcd": {"s3": {"cloudCredentialName": "absent"}}})),
            "cloudCredentialName: user \"alice\" may not get",
        ),
        (
            None,
            rke(json!({"machinePools": [{"name": "a", "cloudCredentialSecretName": "c"}]})),
            "machinePools[0].cloudCredentialSecretName: ",
        ),
        (Some(json!({})), rke(json!({"machinePools": [{"name": "a".repeat(64)}]})), "machinePools[0].name: "),
        (
            None,
            json!({"agentEnvVars": [{"name": "NO_PROXY", "value": "a"}, {"name": "no_proxy", "value": "a,\tb"}]}),
            "spec.agentEnvVars: ",
        ),
        (
            None,
            json!({TEMPLATE: "strict", "kubernetesVersion": "v1.31.4"}),
            "spec.kubernetesVersion: must name k3s or rke2",
        ),
    ] {
        let result = judge(old, new.clone());
        assert!(
            result["allowed"] == field.is_empty() && result["message"].text().contains(field),
            "{new}: {result}"
        );
    }
}

#[test]
fn a_change_of_runtime_strands_nothing_and_an_override_is_warned_of() {
    let own = "admission-control-config-file=/mine";
    let first = judge(
        None,
        json!({TEMPLATE: "strict", "rkeConfig": {"machineGlobalConfig": {"kube-apiserver-arg": [own]}}}),
    );
    assert!(first["warnings"][0].text().contains("may override"));
    let spec = first["object"]["spec"].clone();
    let rke = &judge(Some(spec.clone()), spec.with(json!({"kubernetesVersion": "v1.31.4+k3s1"})))["object"]["spec"]
        ["rkeConfig"];
    assert_eq!(
        rke["machineGlobalConfig"]["kube-apiserver-arg"],
        json!(["admission-control-config-file=/etc/rancher/k3s/config/rancher-psact.yaml", own])
    );
    assert!(rke["machineSelectorFiles"].items().len() == 1 && !rke.to_string().contains("rke2"));
}

#[test]
fn a_foreign_snapshot_and_a_locked_feature_are_refused() {
    for (name, kind, change, text) in [
        (
            "update-restore-all",
            "ETCDSnapshot",
            json!({"spec": {"clusterName": "other"}}),
            "belongs to another cluster",
        ),
        (
            "create-scheduling-with-feature-on",
            "Feature",
            json!({"status": {"lockedValue": false}}),
            "which is off",
        ),
    ] {
        let mut case = named(RANCHER, name);
        case.items_mut("/state")
            .iter_mut()
            .filter(|object| object["kind"] == kind)
            .for_each(|object| *object = object.with(change.clone()));
        assert!(run(&case)["message"].text().contains(text));
    }
}

#[test]
fn what_a_go_client_adds_and_drops_is_no_change() {
    let budget = |budget: Value| json!({"clusterAgentDeploymentCustomization": {"schedulingCustomization": {"podDisruptionBudget": budget}}});
    let restore = |restore: Value| json!({"rkeConfig": {"etcdSnapshotRestore": json!({"name": "gone", "restoreRKEConfig": "all"}).with(restore)}});
    let mut mounted = judge(None, json!({TEMPLATE: "strict"}))["object"]["spec"].take();
    mounted["rkeConfig"]["machineSelectorFiles"][0]["fileSources"][0]["configMap"] = json!({"name": ""});
    for (old, new) in [
        (budget(json!({"minAvailable": "1", "maxUnavailable": ""})), budget(json!({"minAvailable": "1"}))),
        (restore(json!({"generation": 0})), restore(json!({}))),
        (mounted.clone(), mounted),
    ] {
        let result = judge(Some(old), new.clone());
        assert_eq!(result["allowed"], true, "{result}");
        assert_eq!(result["object"]["spec"], result["object"]["spec"].with(new));
    }
    let invalid = cluster(&Objects { ns: "fleet-default".into() }, json!({"kubernetesVersion": "nonsense"}));
    let old = invalid.with(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["a", "b"], "annotations": {"field.cattle.io/creatorId": "x", "field.cattle.io/no-creator-rbac": ""}}}));
    for (finalizers, spec, allowed) in [
        (json!(["a"]), json!({"localClusterAuthEndpoint": {}}), true),
        (json!([]), json!({"cloudCredentialSecretName": "c"}), true),
        (json!(["a"]), json!({"cloudCredentialSecretName": "c"}), false),
    ] {
        let new = old.with(json!({"metadata": {"finalizers": finalizers}, "spec": spec}));
        let result = run(
            &json!({"operation": "UPDATE", "user": {"username": "alice"}, "denyAccess": true, "object": new, "oldObject": old}),
        );
        assert_eq!(result["allowed"], allowed, "{result}");
    }
}

#[test]
fn an_etcd_only_restore_and_the_local_cluster_are_checked_too() {
    let mut foreign = named(RANCHER, "update-restore-all");
    foreign["object"]["spec"]["rkeConfig"]["etcdSnapshotRestore"]["restoreRKEConfig"] = "none".into();
    foreign
        .items_mut("/state")
        .iter_mut()
        .for_each(|object| object.set(&["spec", "clusterName"], "other".into()));
    let endpoint = json!({"spec": {"localClusterAuthEndpoint": {"enabled": true, "caCerts": "x"}}});
    for (case, text) in [
        (foreign, "belongs to another cluster"),
        (
            named(RANCHER, "update-local-gains-rke-config")
                .with(json!({"object": endpoint, "oldObject": endpoint})),
            "needs an fqdn",
        ),
        (
            named(RANCHER, "create-local-skips-template-and-s3-checks").with(json!({"denyAccess": true})),
            "may not get",
        ),
    ] {
        assert!(run(&case)["message"].text().contains(text), "{text}");
    }
}

#[test]
fn the_reference_page_shows_real_output() {
    check_sample(include_str!("../../docs/reference/rancher.md"));
}
