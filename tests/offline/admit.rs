//! The admission rules, through `mainstay admit`.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::subnets::{OPT_OUT, SPREAD, ZONE, required_zones, subnet, terms},
    objects::{Objects, With, cluster_object, namespace},
    support::{kubelet::node, operator::mainstay, process::Scratch},
};

fn shop() -> Objects {
    Objects { ns: "shop".into() }
}

fn pod() -> Value {
    shop().pod("p")
}

fn spread(spec: Value) -> Value {
    shop().spread("s", &["a", "b"]).with(json!({"spec": spec}))
}

/// Subnets `a` and `b` with their stored status, and whatever else is given, which may replace them.
fn state(more: &[Value]) -> Vec<Value> {
    let stored = |name: &str, index: usize| {
        subnet(name, index).with(json!({"status": {"enable": true, "availableIPNum": 9}}))
    };
    [&[stored("b", 1), stored("a", 0)], more].concat()
}

fn unusable(name: &str, status: Value) -> Value {
    subnet(name, 9).with(json!({"status": status}))
}

/// Answers the exit code and what was printed.
fn run(object: &Value, state: &[Value], flags: &[&str]) -> (i32, String) {
    let scratch = Scratch::new();
    let file = |name: &str, value: &Value| scratch.write(name, value.to_string()).display().to_string();
    let (input, state) =
        (file("in.json", object), file("state.json", &json!({"kind": "List", "items": state})));
    let flags: Vec<String> = flags
        .iter()
        .map(|flag| {
            flag.strip_prefix("old=")
                .map_or((*flag).into(), |old| format!("--old={}", scratch.write("old.json", old).display()))
        })
        .collect();
    let arguments: Vec<&str> = ["admit", "-f", &input, "--state", &state]
        .into_iter()
        .chain(flags.iter().map(String::as_str))
        .collect();
    let output = mainstay("unused".as_ref(), &arguments);
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

pub fn admit(object: &Value, state: &[Value], flags: &[&str]) -> Value {
    let (code, printed) = run(object, state, &[flags, &["-o", "json"]].concat());
    let result = serde_json::from_str::<Value>(&printed).unwrap_or_else(|_| panic!("{printed}"))[0].take();
    assert_eq!(code, if result["allowed"] == true { 0 } else { 1 });
    result
}

/// The admitted object, which a second pass must leave as it is.
#[track_caller]
pub fn mutated(object: &Value, state: &[Value], flags: &[&str]) -> Value {
    let result = admit(object, state, flags);
    assert_eq!(result["allowed"], true, "{result}");
    assert_eq!(admit(&result["object"], state, flags)["object"], result["object"]);
    result["object"].clone()
}

#[track_caller]
fn says(result: &Value, field: &str, texts: &[&str]) {
    assert_eq!(result["allowed"], field != "message", "{result}");
    assert!(texts.iter().all(|text| result[field].to_string().contains(text)), "{result}");
}

fn with_terms(terms: Value) -> Value {
    pod().with(json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}}}))
}

#[test]
fn every_term_gets_the_sorted_zones() {
    let (ours, theirs) = (
        json!({"key": ZONE, "operator": "In", "values": ["a", "b"]}),
        json!({"key": ZONE, "operator": "NotIn", "values": ["x"]}),
    );
    let input = with_terms(
        json!([{"matchExpressions": [theirs]}, {}, {"matchExpressions": [ours]}, {"matchFields": [theirs]}]),
    );
    let expected = json!([{"matchExpressions": [theirs, ours]}, {}, {"matchExpressions": [ours]}, {"matchFields": [theirs], "matchExpressions": [ours]}]);
    assert_eq!(terms(&mutated(&input, &state(&[spread(json!({}))]), &[])), &expected);
}

#[test]
fn priority_then_age_then_name() {
    let entry = |name: &str, priority: i32, year: i32| {
        spread(json!({"priority": priority}))
            .with(json!({"metadata": {"name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")}}))
    };
    let unmatched =
        entry("other", 9, 2020).with(json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}}));
    let invalid = entry("invalid", 9, 2020)
        .with(json!({"spec": {"selector": {"matchExpressions": [{"key": "a", "operator": "?"}]}}}));
    let all = [
        entry("a-low", 0, 2020),
        entry("b-young", 1, 2026),
        entry("d", 1, 2025),
        entry("c", 1, 2025),
        unmatched,
        invalid,
    ];
    assert_eq!(mutated(&pod(), &state(&all), &[])["metadata"]["annotations"][SPREAD], "c");
}

#[test]
fn the_constraint_counts_the_pod_and_is_never_doubled() {
    let constrained = |spec: Value, pod: &Value| {
        mutated(pod, &state(&[spread(spec.with(json!({"enablePodTopologySpread": true})))]), &[])
    };
    let everyone = constrained(json!({"maxSkew": 2}), &pod());
    let selector = json!({"matchLabels": {"mainstay.dev/subnet-spread": "s"}});
    let expected = json!([{"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector, "nodeTaintsPolicy": "Honor"}]);
    assert_eq!(everyone["spec"]["topologySpreadConstraints"], expected);
    assert_eq!(everyone["metadata"]["labels"]["mainstay.dev/subnet-spread"], "s");

    let selector = json!({"matchLabels": {"app": "p"}});
    assert_eq!(
        constrained(json!({"selector": selector}), &pod())["spec"]["topologySpreadConstraints"][0]["labelSelector"],
        selector
    );
    let own = json!([{"maxSkew": 7, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}]);
    assert_eq!(
        constrained(json!({}), &pod().with(json!({"spec": {"topologySpreadConstraints": own}})))["spec"]["topologySpreadConstraints"],
        own
    );
}

#[test]
fn full_and_disabled_subnets() {
    let (full, disabled) =
        (json!({"enable": true, "availableIPNum": 0}), json!({"enable": false, "reason": "PoolDisabled"}));
    let with = |a: &Value, b: Option<&Value>| {
        state(
            &[&[spread(json!({})), unusable("a", a.clone())], b.map(|b| unusable("b", b.clone())).as_slice()]
                .concat(),
        )
    };
    assert_eq!(required_zones(&mutated(&pod(), &with(&full, None), &[])), ["b"]);
    let all_full = admit(&pod(), &with(&full, Some(&full)), &[]);
    says(&all_full, "warnings", &["is full", "scheduling gate"]);
    let gate = json!({"spec": {"schedulingGates": [{"name": "mainstay.dev/subnet"}]}});
    assert_eq!(all_full["object"], pod().annotated(SPREAD, "s").with(gate));
    says(
        &admit(&pod(), &with(&disabled, Some(&disabled)), &[]),
        "message",
        &["shop/s has no enabled subnet", "a: PoolDisabled"],
    );
    says(&admit(&pod(), &[spread(json!({}))], &[]), "message", &["a: NotFound"]);
}

#[test]
fn cce_zones_are_translated_and_pods_request_an_address() {
    let cloud = |name: &str, zone: &str| {
        state(&[])[0].with(json!({"metadata": {"name": name}, "spec": {"availabilityZone": zone}}))
    };
    let all = [spread(json!({})), cloud("a", "cn-bj-d"), cloud("b", "cn-gz-k")];
    let stale = json!({"limits": {"cce.baidubce.com/eni": "1", "cce.baidubce.com/ip": "2", "cpu": "1"}});
    let input = pod().with(json!({"spec": {"containers": [{"name": "a", "resources": stale}, {"name": "b", "resources": stale}]}}));
    let placed = mutated(&input, &all, &["--cni=cce"]);
    assert_eq!(required_zones(&placed), ["zoneD", "zoneK"]);
    let one = json!({"cce.baidubce.com/ip": "1"});
    assert_eq!(
        placed["spec"]["containers"][0]["resources"],
        json!({"requests": one, "limits": one.with(json!({"cpu": "1"}))})
    );
    assert_eq!(placed["spec"]["containers"][1]["resources"], json!({"limits": {"cpu": "1"}}));
    assert_eq!(required_zones(&mutated(&input, &all, &[])), ["cn-bj-d", "cn-gz-k"]);
    assert_eq!(mutated(&input, &all, &[])["spec"]["containers"], input["spec"]["containers"]);
}

#[test]
fn a_pod_that_is_tied_to_a_node_gets_no_scheduling_rules() {
    let all = state(&[
        spread(json!({"enablePodTopologySpread": true})),
        node("in-a", Some("a")),
        node("in-z", Some("z")),
    ]);
    let daemon = |node: &str| {
        with_terms(json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]))
    };
    // A node that has no zone yet may have one by the time of the binding.
    assert_eq!(mutated(&daemon("new"), &all, &["--cni=cilium"]), daemon("new").annotated(SPREAD, "s"));
    let binding = shop().object("v1", "Binding", "p").with(json!({"target": {"name": "in-z"}}));
    assert_eq!(
        mutated(&binding, &[&all[..], &[daemon("in-z").annotated(SPREAD, "s")]].concat(), &["--cni=cilium"]),
        binding
    );
    for tie in [&daemon as &dyn Fn(&str) -> Value, &|node| pod().with(json!({"spec": {"nodeName": node}}))] {
        assert_eq!(mutated(&tie("in-z"), &all, &["--cni=cilium"]), tie("in-z"));
        assert_eq!(
            mutated(&tie("in-a"), &all, &["--cni=cilium"]),
            tie("in-a").annotated(SPREAD, "s").annotated("ipam.cilium.io/ipv4-pool", "a")
        );
    }
}

#[test]
fn a_stale_annotation_goes_and_unknown_fields_stay() {
    let future = pod().with(json!({"spec": {"fromTheFuture": {"a": [1]}}})).annotated("other", "1");
    assert_eq!(mutated(&future.annotated(SPREAD, "copied"), &state(&[]), &[]), future);
    assert_eq!(
        mutated(&future, &state(&[spread(json!({}))]), &[])["spec"]["fromTheFuture"],
        future["spec"]["fromTheFuture"]
    );
}

#[test]
fn opting_out_the_switches_and_exempt_pods() {
    let all = state(&[
        spread(json!({})),
        spread(json!({})).with(json!({"metadata": {"namespace": "kube-system"}})),
    ]);
    let opted_out = pod().annotated(OPT_OUT, "false");
    assert_eq!(mutated(&opted_out, &all, &[]), opted_out.annotated(SPREAD, "s"));
    assert_eq!(
        mutated(&pod(), &all, &["--enable-pod-topology-scheduler-webhook=false"]),
        pod().annotated(SPREAD, "s")
    );
    assert_eq!(mutated(&pod(), &all, &["--enable-pod-subnet-topology-webhook=false"]), pod());
    assert_eq!(mutated(&pod(), &[], &["--cni=cce", "--enable-pod-ip-resources-webhook=false"]), pod());
    assert_ne!(mutated(&pod(), &[], &["--enable-pod-ip-resources-webhook"]), pod());
    for exempt in [json!({"spec": {"hostNetwork": true}}), json!({"metadata": {"namespace": "kube-system"}})]
    {
        assert_eq!(mutated(&pod().with(exempt.clone()), &all, &["--cni=cce"]), pod().with(exempt));
    }
}

#[test]
fn a_pool_that_the_user_chose_is_kept_and_its_zone_required() {
    for (cni, key, value) in [
        ("calico", "cni.projectcalico.org/ipv4pools", r#"["b"]"#),
        ("calico", "cni.projectcalico.org/ipv4pools", r#"["10.1.0.0/24"]"#),
        ("calico", "cni.projectcalico.org/ipAddrs", r#"["10.1.0.9"]"#),
        ("kube-ovn", "ovn.kubernetes.io/ip_address", "10.1.0.9"),
        ("cilium", "ipam.cilium.io/ipv4-pool", "b"),
        ("kube-ovn", "ovn.kubernetes.io/logical_switch", "b"),
        ("spiderpool", "ipam.spidernet.io/ippool", r#"{"ipv4":["b"]}"#),
    ] {
        let result = admit(&pod().annotated(key, value), &state(&[spread(json!({}))]), &["--cni", cni]);
        says(&result, "warnings", &[key, "is kept"]);
        assert_eq!(
            (result["object"]["metadata"]["annotations"][key].text(), required_zones(&result["object"])),
            (value, vec!["b"])
        );
    }
    let all = state(&[spread(json!({})), node("in-a", Some("a"))]);
    let naming = |pools: &str| pod().annotated("cni.projectcalico.org/ipv4pools", pools);
    says(
        &admit(&naming(r#"["b"]"#).with(json!({"spec": {"nodeName": "in-a"}})), &all, &["--cni=calico"]),
        "warnings",
        &["NOT in the zone"],
    );
    says(
        &admit(&naming(r#"["a","b"]"#), &all, &["--cni=calico"]),
        "warnings",
        &["may be in different zones"],
    );
    says(
        &admit(&subnet("c", 2).with(json!({"spec": {"pool": "a"}})), &all, &["--cni=calico"]),
        "message",
        &["spec.pool: Subnet a puts"],
    );
    let fixed = pod().annotated("ovn.kubernetes.io/ip_address", "10.9.9.9");
    assert_eq!(
        mutated(&fixed, &state(&[spread(json!({}))]), &["--cni=kube-ovn"]),
        fixed.annotated(SPREAD, "s")
    );
}

#[test]
fn a_pinned_pod_goes_only_where_it_can_run() {
    let pinned = |pod: &Value, more: &[Value]| {
        let placed = mutated(pod, &state(&[&[spread(json!({}))], more].concat()), &["--cni=kube-ovn"]);
        assert_eq!(
            required_zones(&placed),
            [placed["metadata"]["annotations"]["ovn.kubernetes.io/logical_switch"].text()]
        );
        required_zones(&placed).concat()
    };
    let selecting = |zone: &str| pod().with(json!({"spec": {"nodeSelector": {ZONE: zone}}}));
    assert_eq!((pinned(&pod(), &[]), pinned(&selecting("b"), &[])), ("a".into(), "b".into()));
    let nodes = [
        node("1", Some("a")).with(json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})),
        node("2", Some("b")),
    ];
    assert_eq!(pinned(&pod(), &nodes), "b");
    assert_eq!(
        pinned(&pod().with(json!({"spec": {"tolerations": [{"key": "gpu", "operator": "Exists"}]}})), &nodes),
        "a"
    );

    let in_b = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]}});
    let volume =
        cluster_object("v1", "PersistentVolume", "disk").with(json!({"spec": {"nodeAffinity": in_b}}));
    let claim = shop().claim("data").with(json!({"spec": {"volumeName": "disk"}}));
    assert_eq!(
        pinned(
            &pod().with(json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}})),
            &[volume, claim]
        ),
        "b"
    );
    says(
        &admit(&selecting("z"), &state(&[spread(json!({}))]), &["--cni=kube-ovn"]),
        "message",
        &["exclude every zone"],
    );
}

#[test]
fn a_binding_gets_both_families_of_its_zone_or_is_refused() {
    let v6 = |name: &str, zone: &str| {
        state(&[])[0].with(
            json!({"metadata": {"name": name}, "spec": {"availabilityZone": zone, "cidr": "fd00::/64"}}),
        )
    };
    let all = state(&[
        spread(json!({"subnets": {"a6": {}}})),
        v6("a6", "a"),
        node("in-a", Some("a")),
        node("in-b", Some("b")),
        pod().annotated(SPREAD, "s"),
    ]);
    let binding = |node: &str| shop().object("v1", "Binding", "p").with(json!({"target": {"name": node}}));
    for (cni, expected) in [
        (
            "calico",
            json!({"cni.projectcalico.org/ipv4pools": r#"["a"]"#, "cni.projectcalico.org/ipv6pools": r#"["a6"]"#}),
        ),
        ("cilium", json!({"ipam.cilium.io/ipv4-pool": "a", "ipam.cilium.io/ipv6-pool": "a6"})),
        ("spiderpool", json!({"ipam.spidernet.io/ippool": r#"{"ipv4":["a"],"ipv6":["a6"]}"#})),
    ] {
        assert_eq!(mutated(&binding("in-a"), &all, &["--cni", cni])["metadata"]["annotations"], expected);
        assert_eq!(required_zones(&mutated(&pod(), &all, &["--cni", cni])), ["a"]);
        says(&admit(&binding("in-b"), &all, &["--cni", cni]), "message", &["no enabled subnet in zone"]);
    }
}

#[test]
fn a_denial_lists_every_problem_with_its_field() {
    let bad = spread(
        json!({"maxSkew": 0, "priority": -1, "whenUnsatisfiable": "Maybe", "selector": {}, "subnets": {"a": {"ipv4Range": ["10.0.0.0/30"], "releaseStrategy": "Never"}}}),
    );
    let fields = [
        "spec.maxSkew: ",
        "spec.priority: ",
        "spec.whenUnsatisfiable: ",
        "spec.selector: ",
        "spec.subnets[a].ipv4Range: ",
        "spec.subnets[a].releaseStrategy: ",
    ];
    says(&admit(&bad, &state(&[]), &[]), "message", &fields);
    says(&admit(&spread(json!({"maxSkew": "x"})), &[], &[]), "message", &["spec.maxSkew: invalid type"]);

    let exclusive =
        |name: &str, vpc: &str| subnet(name, 0).with(json!({"spec": {"exclusive": true, "vpcId": vpc}}));
    let listed = json!({"type": "Fixed", "ipv4": ["10.0.0.1", "10.9.0.1", "x"], "ipv4Range": ["10.0.0.0/30", "10.0.0.0/8"], "ipv6": ["10.0.0.9"], "ipv6Range": ["fd00::/64"]});
    let fixed = spread(json!({"subnets": {"a": listed, "b": {"type": "Fixed"}}}));
    let texts = [
        "must come from one subnet",
        "must all be in one VPC",
        "ipv4[0]: overlaps spec.subnets[a].ipv4Range[0]",
        "ipv4[1]: is outside",
        "ipv4[2]: must be an IPv4 address",
        "ipv4Range[1]: is outside",
        "ipv6[0]: must be an IPv6 address",
        "ipv6Range[0]: is outside",
        "spec.subnets[b]: needs ipv4",
    ];
    let reserved = [exclusive("a", "one"), exclusive("b", "two")];
    says(&admit(&fixed, &reserved, &["--cni=cce"]), "message", &texts);
    says(&admit(&spread(json!({})), &reserved, &["--cni=cce"]), "message", &["is exclusive"]);
    says(
        &admit(&fixed, &state(&[]), &["--cni=calico"]),
        "message",
        &["spec.subnets[a].type: Fixed address lists need CCE's IPAM"],
    );
    says(
        &admit(
            &cluster_object("mainstay.dev/v1alpha1", "Subnet", "x").with(json!({"spec": {"cidr": "10/8"}})),
            &[],
            &[],
        ),
        "message",
        &["spec.availabilityZone", "spec.cidr"],
    );
}

#[test]
fn missing_subnets_only_warn_and_names_must_differ() {
    says(&admit(&spread(json!({})), &[], &[]), "warnings", &["spec.subnets[a]", "NotFound"]);
    let bad = spread(json!({"maxSkew": 0}));
    assert_eq!(admit(&bad.annotated("a", "b"), &[], &[&format!("old={bad}")])["allowed"], true);
    let table = shop().table("t", &[("one", "a"), ("one", "a"), ("Not_DNS", "a")]);
    says(&admit(&table, &state(&[]), &[]), "message", &["spec[1].name: repeats", "spec[2].name: must be"]);
    says(&admit(&shop().table("t", &[]), &[], &[]), "message", &["spec: must have from 1"]);
    assert_eq!(
        mutated(&pod(), &state(&[shop().table("t", &[("child", "b")])]), &[])["metadata"]["annotations"]
            [SPREAD],
        "child"
    );
}

#[test]
fn the_guard_the_diff_and_bad_input() {
    let release = cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", "base")
        .with(json!({"spec": {"desiredUpdate": {"version": "1"}}}));
    let held = namespace("shop").with(json!({"metadata": {"labels": {"mainstay.dev/release": "base"}}}));
    let all = [release];
    says(&admit(&held, &all, &["--delete"]), "message", &["belongs to ClusterVersion base"]);
    says(&admit(&held, &all, &[&format!("old={held}")]), "warnings", &["spec.overrides"]);
    assert_eq!(
        admit(&held, &all, &[&format!("old={held}"), "--as=kubelet", "--as-group=system:nodes"])["warnings"],
        json!([])
    );

    let together =
        json!({"kind": "List", "items": [subnet("a", 0), subnet("b", 1), spread(json!({})), pod()]});
    let (_, printed) = run(&together, &[], &[]);
    assert!(
        !printed.contains("warning") && printed.contains("Pod shop/p: allowed, with changes"),
        "{printed}"
    );
    let (code, diff) = run(&pod(), &state(&[spread(json!({}))]), &[]);
    assert!(
        code == 0
            && diff.contains("in.json:1: Pod shop/p: allowed, with changes")
            && diff.contains(&format!("\n+    {SPREAD}: s\n")),
        "{diff}"
    );
    for (object, flags, text) in [
        (json!({"kind": "Pod"}), vec![], "in.json:1: the document has no apiVersion"),
        (pod(), vec!["old={"], "old.json:1: invalid JSON"),
    ] {
        let (code, printed) = run(&object, &[], &flags);
        assert!(code == 2 && printed.contains(text), "{printed}");
    }
}
