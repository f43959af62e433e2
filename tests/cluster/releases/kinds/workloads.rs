use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{With, container, container_patch, pod_patch},
    support::eventually,
};

#[test]
fn deployments() {
    let w = World::new();
    let counted = w.deployment("counted").with(json!({"spec": {"replicas": 1, "revisionHistoryLimit": 3}}));
    let free = w.deployment("free");
    w.rollout("1", &[&counted, &free]);
    w.undoes(&counted, || drop(w.kubectl("scale deploy/counted --replicas=0")));
    w.undoes(&counted, || drop(w.kubectl("rollout pause deploy/counted")));
    for spec in [
        json!({"replicas": 3}),
        json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}),
        json!({"strategy": {"rollingUpdate": {"maxSurge": 5}}}),
        json!({"minReadySeconds": 5, "revisionHistoryLimit": 9, "progressDeadlineSeconds": 99}),
    ] {
        w.restores(&counted, json!({"spec": spec}));
    }
    w.keeps("kubectl-edit", &free, json!({"spec": {"replicas": 2}}));
    w.keeps("tuning-controller", &free, json!({"spec": {"revisionHistoryLimit": 1}}));
    w.recreates(&counted);
}

#[test]
fn daemon_sets() {
    let w = World::new();
    let set = w.workload("DaemonSet", "agent");
    w.rollout("1", &[&set]);
    assert_eq!(w.api.get(&set)["status"]["numberAvailable"], 2);
    w.restores(
        &set,
        json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}, "minReadySeconds": 4}}),
    );
    w.restores(&set, container_patch(json!({"image": "other"})));
    let tuned = set.with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}, "minReadySeconds": 1, "revisionHistoryLimit": 2}}));
    w.rollout("2", &[&tuned]);
    let spec = &w.api.get(&set)["spec"];
    assert_eq!(
        json!([spec["updateStrategy"]["type"], spec["minReadySeconds"], spec["revisionHistoryLimit"]]),
        json!(["OnDelete", 1, 2])
    );
    w.restores(&set, json!({"spec": {"revisionHistoryLimit": 7}}));
    let reselected = tuned.with(json!({"spec": {"selector": {"matchLabels": {"b": "1"}}, "template": {"metadata": {"labels": {"b": "1"}}}}}));
    w.release().begin("3", &[&[&reselected]]).refused(&["DaemonSet", "spec.selector"]);
}

#[test]
fn stateful_sets() {
    let w = World::new();
    let set = w.workload("StatefulSet", "db").with(json!({"spec": {"replicas": 2}}));
    w.rollout("1", &[&set]);
    w.restores(&set, json!({"spec": {"replicas": 1}}));
    w.restores(&set, container_patch(json!({"env": [{"name": "A", "value": "1"}]})));
    w.rollout("2", &[&set.with_container(json!({"image": "app:2"}))]);
    let status = &w.api.get(&set)["status"];
    assert_eq!(json!([status["updatedReplicas"], status["availableReplicas"]]), json!([2, 2]));
}

/// A Deployment that states much, and runs no pods.
fn detailed(w: &World) -> Value {
    let app = json!({
        "workingDir": "/srv",
        "args": ["a", "b"],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
        "ports": [{"containerPort": 80}, {"containerPort": 81}],
        "resources": {"limits": {"cpu": "1000m"}},
        "livenessProbe": {"httpGet": {"port": 80}},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        "securityContext": {"privileged": false, "capabilities": {"add": ["NET_ADMIN"]}},
        "imagePullPolicy": "Always",
    });
    let pod = json!({
        "initContainers": [{"name": "one", "image": "i"}, {"name": "two", "image": "i"}],
        "volumes": [{"name": "tmp", "emptyDir": {}}, {"name": "all", "projected": {"sources": [{"configMap": {"name": "c"}}]}}],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "serviceAccountName": "runner",
        "hostPID": false,
    });
    w.deployment("web").with(json!({"spec": {"replicas": 0}})).with_container(app).with_pod(pod)
}

#[test]
fn containers_are_exactly_the_manifests() {
    let w = World::new();
    let web = detailed(&w);
    w.rollout("1", &[&web]);
    for patch in [
        json!({"image": "other", "workingDir": "/", "imagePullPolicy": "Never"}),
        json!({"command": ["sh"], "args": ["a", "b", "c"]}),
        json!({"env": [{"name": "A", "value": "9"}, {"name": "C", "value": "3"}], "envFrom": [{"secretRef": {"name": "s"}}]}),
        json!({"resources": {"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "2"}}}),
        json!({"ports": [{"containerPort": 82}, {"containerPort": 80, "name": "named"}]}),
        json!({"livenessProbe": {"periodSeconds": 1}, "readinessProbe": {"tcpSocket": {"port": 1}}}),
        json!({"livenessProbe": {"httpGet": null, "exec": {"command": ["true"]}}}),
        json!({"livenessProbe": null, "lifecycle": {"preStop": {"exec": {"command": ["true"]}}}}),
        json!({"securityContext": {"privileged": true, "runAsGroup": 0, "capabilities": {"add": ["NET_ADMIN", "SYS_ADMIN"]}}}),
    ] {
        w.restores(&web, container_patch(patch));
    }
    for list in ["initContainers", "containers/0/env"] {
        let list = format!("/spec/template/spec/{list}");
        w.restores(&web, json!([{"op": "move", "from": format!("{list}/1"), "path": format!("{list}/0")}]));
    }
}

#[test]
fn pod_specs_are_exactly_the_manifests() {
    let w = World::new();
    let web = detailed(&w);
    w.rollout("1", &[&web]);
    let affinity = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}}});
    for patch in [
        json!({"containers": [{"name": "debug", "image": "sh"}], "initContainers": [{"name": "three", "image": "i"}]}),
        json!({"volumes": [{"name": "host", "hostPath": {"path": "/"}}], "containers": [{"name": "app", "volumeMounts": [{"name": "host", "mountPath": "/host"}]}]}),
        json!({"volumes": [{"name": "tmp", "emptyDir": null, "hostPath": {"path": "/"}}]}),
        json!({"securityContext": {"runAsUser": 0, "supplementalGroups": [0], "sysctls": [{"name": "a.b", "value": "1"}]}}),
        json!({"tolerations": [], "nodeSelector": {"disk": "ssd"}}),
        json!({"hostPID": true, "hostIPC": true, "dnsPolicy": "Default", "terminationGracePeriodSeconds": 1}),
        json!({"hostNetwork": true, "automountServiceAccountToken": true}),
        json!({"serviceAccountName": "admin", "priorityClassName": "high", "imagePullSecrets": [{"name": "s"}]}),
        affinity.clone(),
    ] {
        w.restores(&web, pod_patch(patch));
    }
    w.keeps("placement-controller", &web, pod_patch(affinity));
    w.keeps(
        "kubectl-edit",
        &web,
        json!({"spec": {"template": {"metadata": {"labels": {"a": "1"}, "annotations": {"a": "1"}}}}}),
    );

    // An upgraded object equals a fresh one, short of what was kept above.
    let next = w
        .deployment("web")
        .with(json!({"spec": {"replicas": 0}}))
        .with_pod(json!({"initContainers": [{"name": "new", "image": "i"}]}));
    let fresh = next.with(json!({"metadata": {"name": "fresh"}}));
    w.rollout("2", &[&next, &fresh]);
    let pod =
        |workload: &Value| w.api.get(workload)["spec"]["template"]["spec"].with(json!({"affinity": null}));
    assert_eq!(pod(&next), pod(&fresh));
}

#[test]
fn jobs() {
    let w = World::new();
    let selector = json!({"manualSelector": true, "selector": {"matchLabels": {"job": "a"}}, "template": {"metadata": {"labels": {"job": "a"}}}});
    let job = w
        .locked(w.job("job", "task:1"), "key")
        .with(json!({"spec": selector}))
        .with(json!({"spec": {"parallelism": 1}}));
    w.release().begin("1", &[&[&job]]).waits_for(&["1 active"]);
    w.restores(&job, json!({"spec": {"parallelism": 2, "backoffLimit": 3}}));
    w.restores(&job, json!({"spec": {"activeDeadlineSeconds": 999, "ttlSecondsAfterFinished": 999}}));
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready();

    let uid = w.api.uid(&job);
    w.rollout("2", &[&job.with_container(json!({"image": "task:2"}))]);
    assert_ne!(w.api.uid(&job), uid);
    assert_eq!(container(&w.api.get(&job))["image"], "task:2");
    w.writes_nothing(|| w.api.delete(&job));
    eventually("its pods are gone too", || w.kubectl("get pods -o name").is_empty());
    assert!(!w.api.exists(&job));
}
