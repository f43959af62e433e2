//! Replays what the real CloudNativePG built, and what it stored after mainstay's answer.

use super::{
    super::{
        PLUGIN,
        assignment::{ASSIGNMENT, Trial},
        cache::{Cluster, Phase},
        instance::Instance,
    },
    *,
};

fn recorded(name: &str) -> Value {
    let path = format!("{}/tests/data/recorded/cnpg-{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn built() -> Value {
    let metadata = json!({"name": "orders-2", "labels": {"cnpg.io/podRole": "instance"}});
    json!({"metadata": metadata, "spec": recorded("definitions")["built"]})
}

fn sidecars() -> Sidecars {
    let template = |object: &Value| (object["metadata"]["name"].text().into(), Template::of(object).unwrap());
    recorded("definitions")["definitions"].items().iter().map(template).collect()
}

fn cluster(parameters: &Value, assignment: Option<Assignment>) -> Value {
    let mut cluster = json!({"spec": {"plugins": [{"name": PLUGIN, "parameters": parameters}]}});
    assignment.iter().for_each(|assignment| annotate(&mut cluster, ASSIGNMENT, assignment));
    cluster
}

fn with_definitions(assignment: Assignment) -> Value {
    cluster(&recorded("definitions")["parameters"], Some(assignment))
}

fn injected(mut pod: Value, cluster: &Value) -> Result<Value, String> {
    inject(&mut pod, cluster).map(|()| pod)
}

/// Go writes `resources` even where it is empty.
fn as_go_writes(mut spec: Value) -> Value {
    for container in
        spec.items_mut("/containers").iter_mut().filter(|container| container["resources"].is_null())
    {
        container.set(&["resources"], json!({}));
    }
    spec
}

/// A difference would restart the instances: for ever if Go made it, and at an upgrade if mainstay did.
#[test]
fn the_answer_is_what_cloudnative_pg_stored() {
    let inline = recorded("parameters");
    for (cluster, stored) in [
        (with_definitions(Assignment::following(None, sidecars())), &recorded("definitions")["stored"]),
        (cluster(&inline["parameters"], None), &inline["stored"]),
    ] {
        let pod = injected(built(), &cluster).unwrap();
        assert_eq!(&as_go_writes(pod["spec"].clone()), stored);
        assert_eq!(injected(pod.clone(), &cluster), Ok(pod));
    }
}

#[test]
fn data_is_read_only_unless_the_mount_says_otherwise() {
    let mut sidecars = sidecars();
    let data_mount = |sidecars: &Sidecars| {
        let pod =
            injected(built(), &with_definitions(Assignment::following(None, sidecars.clone()))).unwrap();
        named(&pod, "containers", &"reporter".into())["volumeMounts"][1].clone()
    };
    assert_eq!(data_mount(&sidecars), json!({"name": "pgdata", "mountPath": "/data", "readOnly": true}));
    sidecars.get_mut("reporter").unwrap().containers[0]["volumeMounts"][1]["readOnly"] = false.into();
    assert_eq!(data_mount(&sidecars)["readOnly"], false);
}

#[test]
fn a_trial_reaches_only_its_instance_and_replaces_what_was_there() {
    let mut tried = sidecars();
    tried.remove("reporter");
    tried.get_mut("agent").unwrap().essential = true;
    let on = |instance: &str| {
        let trial = Some(Trial { instances: vec![instance.into()], sidecars: tried.clone() });
        with_definitions(Assignment { trial, ..Assignment::following(None, sidecars()) })
    };
    let before = injected(built(), &on("orders-1")).unwrap();
    assert_eq!(Injected::of(&before).containers, ["agent", "reporter"]);
    let after = injected(built(), &on("orders-2")).unwrap();
    assert_eq!(named(&after, "initContainers", &"agent".into())["restartPolicy"], "Always");
    assert_eq!(injected(before, &on("orders-2")), Ok(after));
}

#[test]
fn what_cannot_be_added_is_an_error_and_not_a_pod_without_it() {
    let assigned = with_definitions(Assignment::following(None, sidecars()));
    let with = |list: &str, item: Value| {
        let mut pod = built();
        pod.append(&["spec", list], item);
        pod
    };
    let mut without_data = built();
    without_data["spec"]["volumes"].as_array_mut().unwrap().retain(|volume| volume["name"] != "pgdata");
    for (pod, cluster, said) in [
        (built(), &cluster(&json!({"sidecars": "agent"}), None), "waiting for a valid PostgresSidecar"),
        (with("initContainers", json!({"name": "agent"})), &assigned, "a container named \"agent\""),
        (with("containers", json!({"ports": [{"containerPort": 9000}]})), &assigned, "the port 9000/TCP"),
        (with("volumes", sidecars()["agent"].volumes[0].clone()), &assigned, "a volume named \"out\""),
        (without_data, &assigned, "mounts \"pgdata\""),
    ] {
        let error = injected(pod, cluster).unwrap_err();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn the_real_kubelets_and_operators_reports_are_understood() {
    let faults = recorded("faults");
    for (name, is_failing) in [
        ("unpulled", true),
        ("unpulled-native", true),
        ("secretless", true),
        ("exiting", true),
        ("probed", false),
    ] {
        let mut pod = injected(built(), &with_definitions(Assignment::following(None, sidecars()))).unwrap();
        pod["status"] =
            json!({"phase": faults[name]["phase"], "containerStatuses": [faults[name]["sidecar"]]});
        let instance = Instance::of(&pod);
        assert_eq!(faults[name]["isReady"], false);
        assert_eq!((instance.is_held_back, instance.failure.is_some()), (true, is_failing), "{name}");
    }
    for (name, phase) in [("definitions", Phase::Healthy), ("plugin-away", Phase::PluginError)] {
        assert_eq!(Cluster::of(&json!({"status": {"phase": recorded(name)["phase"]}})).phase, phase);
    }
}
