use clap::Parser;
use proptest::prelude::*;

use super::*;
use crate::{
    admission::{HOOKS, review::Kind},
    payload::tests::json_with_keys,
    spread::{
        Settings,
        cni::BACKENDS,
        index::Index,
        records::{SUBNET, TABLE},
    },
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

const KEYS: &str = "metadata annotations labels spec affinity nodeAffinity requiredDuringSchedulingIgnoredDuringExecution \
    nodeSelectorTerms matchExpressions matchFields values key topologySpreadConstraints containers resources limits nodeSelector \
    tolerations volumes ownerReferences subnets selector matchLabels type ipv4 ipv4Range priority cidr name";

/// A pod with whatever under each field that the hook reads or writes.
fn any_pod() -> impl Strategy<Value = Value> {
    let terms =
        "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    let places = vec![
        "",
        "/metadata",
        "/metadata/annotations",
        "/spec",
        "/spec/containers",
        "/spec/topologySpreadConstraints",
        terms,
    ];
    prop::collection::vec((prop::sample::select(places), json_with_keys(KEYS)), 0..5).prop_map(|parts| {
        let mut pod = json!({});
        for (place, value) in parts {
            pod.set(&place.split('/').skip(1).collect::<Vec<_>>(), value);
        }
        pod
    })
}

proptest! {
    #[test]
    fn no_object_panics_a_rule_and_a_second_pass_changes_nothing(object in any_pod(), backend in 0..BACKENDS.len()) {
        let Flags { settings } = Flags::parse_from(["", "--cni", BACKENDS[backend].name]);
        let mut index = Index::new(settings.cni);
        (index.synced, index.trusts_status) = (true, true);
        for zone in ["a", "b"] {
            let subnet = json!({"metadata": {"name": zone}, "spec": {"availabilityZone": zone}, "status": {"enable": true, "availableIPNum": 9}});
            index.set(&SUBNET.id("", zone), (SUBNET.reduce)(&subnet, settings.cni));
        }
        let spread = json!({"metadata": {}, "spec": {"subnets": {"a": {}, "b": {}}, "enablePodTopologySpread": true}});
        index.set(&SPREAD.id("n", "s"), (SPREAD.reduce)(&spread, settings.cni));
        let view = View { subnets: &index, settings: &settings, namespace: "own", is_held_by: &|_, _| true };
        let request = |(group, kind): (&str, &str), operation, object: &Value| Request {
            kind: Kind { group: group.into(), kind: kind.into() },
            namespace: "n".into(),
            object: object.clone(),
            old_object: json!({"metadata": object}),
            dry_run: Some(true),
            operation,
            ..Request::default()
        };
        for kind in [("", "Binding"), ("", "Namespace"), SUBNET.kind, SPREAD.kind, TABLE.kind] {
            for operation in [Operation::Create, Operation::Update, Operation::Delete] {
                let request = request(kind, operation, &object);
                HOOKS.iter().for_each(|hook| drop((hook.rule)(&request, &view).into_review(&request)));
            }
        }
        if let Some(once) = admit(&request(POD.kind, Operation::Create, &object), &view).mutated {
            prop_assert_eq!(&once["metadata"]["annotations"][crate::spread::SPREAD_ANNOTATION], "s");
            prop_assert_eq!(admit(&request(POD.kind, Operation::Create, &once), &view).mutated, Some(once));
        }
    }
}
