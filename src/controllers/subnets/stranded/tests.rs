use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::{
    controllers::subnets::{
        GATE, TICKET_ANNOTATION, ZONE_LABEL,
        fixtures::{cluster, put, sent_to, unschedulable, with},
        kinds::SPREAD,
    },
    k8s::selector::Labels,
};

const REFUSAL: &str = r#"admission webhook "pods.mainstay.dev" denied the request: no room"#;

fn of(kind: &str, pod: Value) -> Value {
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let owner =
        json!({"controller": true, "apiVersion": api_version, "kind": kind, "name": "web", "uid": "u"});
    with(pod, json!({"metadata": {"ownerReferences": [owner]}}))
}

fn parked(zones: &str, said: &str) -> Value {
    of("ReplicaSet", unschedulable(sent_to(zones), said))
}

/// The zones for whose sake the pod would be deleted.
fn better(mut index: Index, pod: &Value) -> String {
    put(&mut index, "Pod", "p", pod.clone());
    find(&index, &SPREAD.id("ns", "shop")).pop().map(|pod| pod.zones.join("+")).unwrap_or_default()
}

#[test]
fn a_pod_is_stranded_only_if_the_next_would_get_further() {
    let only_a = json!({"spec": {"nodeSelector": {"rack": "a"}}});
    let nominated = json!({"status": {"nominatedNodeName": "node-a"}});
    let own_pool = json!({"metadata": {"annotations": {"cni.projectcalico.org/ipv4pools": r#"["a1"]"#}}});
    for (subnets, pod, expected) in [
        ("a1=off b1=5", parked("a", "no CPU"), "b"),
        ("a1=0 b1=5 c1=5", parked("a", "no CPU"), "b+c"),
        ("a1=0 b1=0", parked("a", "no CPU"), ""),
        ("a1=off b1=5", of("ReplicaSet", sent_to("a")), ""),
        ("a1=0 b1=5", with(parked("a", "no CPU"), only_a.clone()), ""),
        // An autoscaler may add such a node in the one zone that is left.
        ("a1=off b1=5", with(parked("a", "no CPU"), only_a), "b"),
        ("a1=off b1=5", with(parked("a", "no CPU"), own_pool), ""),
        ("a1=off b1=5", parked("a+b", REFUSAL), "b"),
        ("a1=5 b1=5", parked("a+b", REFUSAL), ""),
        ("a1=0 b1=5", parked("a+b", "no CPU"), ""),
        ("a1=0 b1=5", parked("a+b", "1 node(s) didn't match pod topology spread constraints"), "b"),
        ("a1=5 b1=5", parked("a+b", "no CPU"), ""),
        ("a1=5 b1=5", parked("a", "no CPU"), "b"),
        ("a1=5 b1=5", with(parked("a", "no CPU"), nominated), ""),
    ] {
        assert_eq!(better(cluster("calico", subnets), &pod), expected, "{subnets} {pod}");
    }
}

#[test]
fn a_pod_stays_if_deleting_it_could_lose_anything() {
    let metadata = |metadata: Value| json!({"metadata": metadata});
    let mounting =
        |claim: &str| json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": claim}}]}});
    let failures = json!({"annotations": {"batch.kubernetes.io/job-index-failure-count": "1"}});
    for (kind, change, expected) in [
        ("StatefulSet", json!({}), "b"),
        ("Job", metadata(json!({"finalizers": ["batch.kubernetes.io/job-tracking"]})), "b"),
        ("Job", metadata(failures), ""),
        ("Workflow", json!({}), ""),
        ("ReplicaSet", metadata(json!({"ownerReferences": null})), ""),
        ("ReplicaSet", metadata(json!({"finalizers": ["example.com/queue"]})), ""),
        ("ReplicaSet", json!({"spec": {"nodeName": "node-a"}}), ""),
        ("ReplicaSet", json!({"spec": {"schedulerName": "volcano"}}), ""),
        ("ReplicaSet", json!({"spec": {"schedulingGates": [{"name": "example.com/quota"}]}}), ""),
        ("ReplicaSet", json!({"spec": {"schedulingGates": [{"name": GATE}]}}), ""),
        ("ReplicaSet", metadata(json!({"annotations": {OPT_OUT_ANNOTATION: ""}})), ""),
        ("StatefulSet", mounting("anywhere"), "b"),
        ("StatefulSet", mounting("in-a"), ""),
        ("StatefulSet", mounting("condemned"), ""),
        ("StatefulSet", mounting("missing"), ""),
    ] {
        let mut index = cluster("none", "a1=off b1=5");
        for (claim, owner) in [("anywhere", "StatefulSet"), ("in-a", "StatefulSet"), ("condemned", "Pod")] {
            let object =
                json!({"metadata": {"ownerReferences": [{"kind": owner}]}, "spec": {"volumeName": claim}});
            put(&mut index, "PersistentVolumeClaim", claim, object);
        }
        put(&mut index, "PersistentVolume", "in-a", json!({"metadata": {"labels": {ZONE_LABEL: "a"}}}));
        let pod = with(of(kind, parked("a", "no CPU")), change);
        assert_eq!(better(index, &pod), expected, "{pod}");
    }
}

#[test]
fn a_pinned_pod_is_stranded_without_an_address_or_without_a_node() {
    let annotated = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let pinned = |pod| {
        with(
            with(pod, annotated("ovn.kubernetes.io/logical_switch", json!("a1"))),
            annotated(TICKET_ANNOTATION, json!("t")),
        )
    };
    let bound = with(pinned(of("ReplicaSet", sent_to("a"))), json!({"spec": {"nodeName": "node-a"}}));
    let served = |pod| with(pod, annotated("ovn.kubernetes.io/ip_address", json!("10.97.10.5")));
    let unscheduled = served(pinned(parked("a", "no CPU")));
    for (subnets, pod, expected) in [
        ("a1=0 b1=5", bound.clone(), "b"),
        ("a1=1 b1=5", bound.clone(), ""),
        ("a1=0 b1=0", bound.clone(), ""),
        ("a1=0 b1=5", served(bound.clone()), ""),
        ("a1=0 b1=5", with(bound, annotated(TICKET_ANNOTATION, Value::Null)), ""),
        ("a1=5 b1=5", unscheduled.clone(), ""),
        ("a1=off b1=5", unscheduled.clone(), "b"),
        ("a1=5 b1=5", with(unscheduled.clone(), json!({"spec": {"nodeSelector": {"rack": "b"}}})), "b"),
        ("a1=off b1=5", of("StatefulSet", unscheduled), ""),
    ] {
        let mut index = cluster("kube-ovn", subnets);
        if !pod["metadata"]["annotations"]["ovn.kubernetes.io/ip_address"].is_null() {
            let spec = json!({"namespace": "ns", "podName": "p", "subnet": "a1", "ipAddress": "10.97.10.5"});
            put(&mut index, "IP", "p.ns", json!({"spec": spec}));
        }
        assert_eq!(better(index, &pod), expected, "{subnets} {pod}");
    }
}

#[test]
fn the_controller_must_be_there_and_make_the_same_pod_for_another_zone() {
    let controller = Controller::of(&of("StatefulSet", json!({}))).unwrap();
    let labels = Labels::of(&json!({"metadata": {"labels": {"controller-revision-hash": "1"}}}));
    let on_delete = |revision| json!({"spec": {"updateStrategy": {"type": "OnDelete"}}, "status": {"updateRevision": revision}});
    for (change, expected) in [
        (json!({}), true),
        (json!({"metadata": {"uid": "namesake"}}), false),
        (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), false),
        (json!({"spec": {"managedBy": "example.com/queue"}}), false),
        (json!({"spec": {"template": sent_to("a")}}), false),
        (on_delete("1"), true),
        (on_delete("2"), false),
    ] {
        let live = with(json!({"metadata": {"uid": "u"}}), change);
        assert_eq!(controller.will_replace(&live, &labels, &["b".into()]), expected, "{live}");
    }
}

#[test]
fn the_wait_starts_afresh_after_a_break_and_doubles_for_the_pods_that_follow() {
    let (mut delays, start) = (Delays::default(), Instant::now());
    // Each letter is a stranded pod of the one controller.
    for (second, stranded, expected) in [
        (0, "ab", ""),
        (5, "ac", ""),
        (10, "abc", "a"),
        (15, "bcd", "c"),
        (29, "bd", ""),
        (35, "bd", "bd"),
        (36, "e", ""),
        (75, "e", ""),
        (76, "e", "e"),
        (2000, "f", ""),
        (2010, "f", "f"),
    ] {
        let mut index = cluster("none", "a1=off b1=5");
        for name in stranded.chars().map(String::from) {
            put(&mut index, "Pod", &name, with(parked("a", "no CPU"), json!({"metadata": {"uid": name}})));
        }
        let (due, next) =
            delays.take_due(find(&index, &SPREAD.id("ns", "shop")), start + Duration::from_secs(second));
        assert_eq!(due.iter().map(|pod| pod.id.name()).collect::<String>(), expected, "{second}");
        assert!(next.is_some());
    }
}
