//! Properties of every hook, on real objects with any JSON put anywhere in them.

use clap::Parser;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::object_id::{ObjectId, split_api_version},
    controllers::subnets::cni::BACKENDS,
    integrations::cnpg::PLUGIN,
    manifest::tests::json_with_keys,
    util::json::Json,
    webhook::{
        response::AdmissionReview,
        review::{AdmissionRequest, Kind, Operation},
    },
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    subnets: subnets::Settings,
    #[command(flatten)]
    karmada: karmada::Settings,
}

const KEYS: &str = "metadata annotations labels spec affinity nodeAffinity nodeSelectorTerms matchExpressions matchFields values key \
    containers resources limits subnets selector matchLabels type ipv4 name rkeConfig placement parameters enabled deletionTimestamp";

fn cases() -> Vec<Value> {
    let lines = include_str!("../../../tests/data/cases/karmada.jsonl")
        .lines()
        .chain(include_str!("../../../tests/data/cases/rancher.jsonl").lines());
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn input(object: Value) -> Input {
    let kind = (split_api_version(object["apiVersion"].text()).0, object["kind"].text());
    Input { origin: String::new(), id: ObjectId::of(kind, &object), object }
}

fn postgres_sidecar() -> Value {
    let container = json!({"name": "a", "image": "i", "ports": [{"containerPort": 1}], "env": [{"name": "A"}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let spec =
        json!({"containers": [container], "volumes": [{"name": "v", "emptyDir": {"sizeLimit": "1Gi"}}]});
    json!({"apiVersion": "mainstay.dev/v1alpha1", "kind": "PostgresSidecar", "metadata": {"name": "x"}, "spec": spec})
}

fn seeds() -> impl Strategy<Value = Value> {
    let object = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", "annotations": {}}, "spec": spec});
    let terms = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchFields": [{"key": "a"}]}]}}});
    let spread = json!({"subnets": {"a": {"type": "Manual", "ipv4": ["10.0.0.1"]}}, "selector": {"matchLabels": {"a": "b"}}});
    let others = vec![
        object(
            "v1",
            "Pod",
            json!({"containers": [{"resources": {}}], "affinity": terms, "topologySpreadConstraints": [{}]}),
        ),
        object("v1", "Binding", json!({})),
        object("v1", "Namespace", json!({})),
        object("mainstay.dev/v1alpha1", "Subnet", json!({"cidr": "10.0.0.0/8"})),
        object("mainstay.dev/v1alpha1", "PodSubnetTopologySpreadTable", json!([spread])),
        object("mainstay.dev/v1alpha1", "PodSubnetTopologySpread", spread),
        object(
            "postgresql.cnpg.io/v1",
            "Cluster",
            json!({"plugins": [{"name": PLUGIN, "parameters": {"image": "i", "cpu": "1", "command": "[]"}}]}),
        ),
        object(
            "postgresql.cnpg.io/v1",
            "Cluster",
            json!({"plugins": [{"name": PLUGIN, "parameters": {"sidecars": "x"}}]}),
        ),
        postgres_sidecar(),
    ];
    let recorded: Vec<Value> =
        cases().into_iter().map(|mut case| case["object"].take()).filter(Value::is_object).collect();
    prop_oneof![prop::sample::select(others), prop::sample::select(recorded)]
}

/// Replaces the value that a walk down the object ends at.
fn corrupt(object: &mut Value, walk: &[usize], value: Value) {
    let child = match (walk.split_first(), &mut *object) {
        (Some((step, rest)), Value::Object(map)) if !map.is_empty() => {
            let position = step % map.len();
            map.values_mut().nth(position).zip(Some(rest))
        }
        (Some((step, rest)), Value::Array(items)) if !items.is_empty() => {
            let position = step % items.len();
            items.get_mut(position).zip(Some(rest))
        }
        _ => None,
    };
    match child {
        Some((child, rest)) => corrupt(child, rest, value),
        None => *object = value,
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]
    #[test]
    fn no_json_panics_a_rule_and_a_second_pass_changes_nothing(
        seed in seeds(),
        damage in prop::collection::vec((prop::collection::vec(0usize..60, 0..8), json_with_keys(KEYS)), 0..3),
        backend in 0..BACKENDS.len(),
    ) {
        static RANCHER: std::sync::LazyLock<Arc<rancher::Shared>> = std::sync::LazyLock::new(|| {
            let state: Vec<Input> = cases().iter().flat_map(|case| case["state"].items()).cloned().map(input).collect();
            Arc::new(rancher::Shared { state: rancher::cache::State::from_files(&state).into(), ..Default::default() })
        });
        let flags = Flags::parse_from(["", "--cni", BACKENDS[backend].name, "--default-not-ready-toleration-seconds=5"]);
        let subnet = |zone| json!({"apiVersion": "mainstay.dev/v1alpha1", "kind": "Subnet", "metadata": {"name": zone}, "spec": {"availabilityZone": zone}, "status": {"enable": true, "availableIPNum": 9}});
        let spread = json!({"apiVersion": "mainstay.dev/v1alpha1", "kind": "PodSubnetTopologySpread", "metadata": {"namespace": "n", "name": "s"}, "spec": {"subnets": {"a": {}, "b": {}}, "enablePodTopologySpread": true}});
        let caches = Caches::from_files(&[subnet("a"), subnet("b"), spread, postgres_sidecar()].map(input), "own".into(), flags.subnets, flags.karmada).unwrap();
        let hooks = Caches { holder_of: Arc::new(|_, label| Some(label.into())), rancher: RANCHER.clone(), new_policy_id: || "id".into(), ..caches }.hooks(&MODULES);
        let mut object = seed.clone();
        damage.into_iter().for_each(|(walk, value)| corrupt(&mut object, &walk, value));
        let mut pod = json!({"metadata": {"labels": {"cnpg.io/podRole": "instance"}}, "spec": {"containers": [{"name": "postgres"}], "initContainers": object}});
        _ = cnpg::inject(&mut pod, &object);
        let once = pod.clone();
        _ = cnpg::inject(&mut pod, &object);
        prop_assert_eq!(pod, once);
        for operation in [Operation::Create, Operation::Update, Operation::Delete] {
            let request = |object: &Value| AdmissionRequest {
                kind: Kind { group: split_api_version(seed["apiVersion"].text()).0.into(), kind: seed["kind"].text().into() },
                namespace: "n".into(),
                object: object.clone(),
                old_object: if operation == Operation::Create { Value::Null } else { seed.clone() },
                dry_run: Some(true),
                operation,
                ..AdmissionRequest::default()
            };
            for hook in &hooks {
                let verdict = hook.admit(&request(&object), &|_| Some(true.into()));
                if let Some(once) = verdict.mutated.as_ref().filter(|_| verdict.denial.is_none()) {
                    let twice = hook.admit(&request(once), &|_| Some(true.into())).mutated;
                    prop_assert_eq!(twice.as_ref().unwrap_or(once), once, "{}", hook.route().name);
                }
                AdmissionReview::answering(&request(&object), verdict);
            }
        }
    }
}
