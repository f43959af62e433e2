//! rancher-webhook, alone and beside mainstay.

#[allow(dead_code)]
#[path = "../offline/rancher/generated.rs"]
mod generated;
mod rig;

use generated::{
    Generated, HASH, TEMPLATE, TOO_OLD, answer, cluster, content, file_in, hash, usual, with_users,
};
use mainstay::util::json::Json;
use rig::{Outcome, Rancher, insist, secret_of, stub};
use serde_json::{Value, json};

use crate::{
    programs::{counterpart, recorded},
    support::{
        api::{collection, path},
        eventually,
        objects::Objects,
    },
};

/// With a CRD that takes anything, so that each verdict is a webhook's.
#[test]
fn its_answers_are_the_recorded_ones_and_stay_so_beside_mainstay_in_either_order() {
    let Generated { templates, cases } = generated::generated();
    let cases = [generated::written(), cases].concat();
    let rancher = Rancher::start(&stub("provisioning.cattle.io", "v1", "Cluster", "Namespaced"), &templates);
    let alone: Vec<[Outcome; 2]> = cases.iter().map(|case| rancher.play(case)).collect();
    let lines = cases.iter().zip(&alone).map(|(case, [first, _])| answer(case, first.as_ref().ok()) + "\n");
    recorded("rancher.txt", &lines.collect::<String>());
    let mut mislabelled = Vec::new();
    for (case, [outcome, _]) in cases.iter().zip(&alone).filter(|(case, _)| case["expect"].is_object()) {
        println!("{}: {}", case["name"].text(), outcome.as_ref().err().map_or("allowed", String::as_str));
        mislabelled.extend((case["expect"]["allowed"] != outcome.is_ok()).then(|| case["name"].text()));
    }
    assert_eq!(mislabelled, [TOO_OLD]);

    let mut failures = Vec::new();
    let mut check_beside = |order: &str| {
        for (case, alone) in cases.iter().zip(&alone) {
            let [beside, _] = rancher.play(case);
            // Two mutating hooks do at once what upstream would finish at the next update.
            let is_same =
                |alone: &Outcome| alone.as_ref().ok().map(content) == beside.as_ref().ok().map(content);
            if !alone.iter().any(is_same) && !may_differ(case, &alone[0], &beside) {
                let [alone, beside] =
                    [&alone[0], &beside].map(|outcome| json!(outcome.as_ref().map(content)));
                failures.push(format!("{case}\n  upstream alone: {alone}\n  {order}: {beside}"));
            }
        }
    };
    let mainstay = rancher.start_mainstay();
    check_beside("mainstay first");
    rancher.call_upstream_first(&mainstay);
    check_beside("upstream first");
    assert!(failures.is_empty(), "{} differ:\n{}", failures.len(), failures.join("\n"));
}

fn may_differ(case: &Value, alone: &Outcome, beside: &Outcome) -> bool {
    match (alone, beside) {
        (Ok(_), Err(_)) => case["name"] == TOO_OLD,
        // Upstream removes one entry and then refuses the other. Each hook removes one.
        (Err(_), Ok(_)) => {
            let spec = &case["object"]["spec"];
            spec[TEMPLATE] == "" && spec["rkeConfig"]["machineSelectorFiles"].items().len() > 1
        }
        _ => false,
    }
}

#[test]
fn a_clusters_life_beside_it_has_no_restart_and_no_fight_in_either_order() {
    let file =
        std::fs::read_to_string(counterpart("rancher-crds/provisioning.cattle.io_clusters.yaml")).unwrap();
    let rancher = Rancher::start(&serde_saphyr::from_str(&file).unwrap(), &[usual(), with_users()]);
    let (api, fleet) = (&rancher.plane.api, Objects { ns: "fleet-default".into() });
    let shop =
        cluster(&fleet, json!({TEMPLATE: "users", "rkeConfig": {"machineGlobalConfig": {"cni": "calico"}}}));
    let secret = secret_of(&shop);
    let update = |patch: Value| insist(api, "PATCH", &path(&shop), "merge-patch+json", &patch).unwrap();
    let label = |value: &str| update(json!({"metadata": {"labels": {"team": value}}}));
    let is_mounted = || api.get(&shop).pointer(HASH) == Some(&hash(&file_in(&api.get(&secret))));
    let await_label = || {
        eventually("mainstay has seen to the Secret", || {
            api.get(&secret)["metadata"]["labels"]["mainstay.dev/pod-security"] == "true"
        });
    };
    insist(api, "POST", &collection(&shop), "json", &shop).unwrap();
    let mut before = label("upstream-alone");
    let mainstay = rancher.start_mainstay();
    let start = rancher.plane.audit_mark();

    for level in ["restricted", "privileged"] {
        await_label();
        let labelled = label(level);
        assert_eq!(labelled["spec"], before["spec"]);
        assert_eq!(labelled["metadata"]["generation"], before["metadata"]["generation"]);

        // Upstream rewrites or deletes the Secret before each of these is stored.
        let mark = rancher.plane.audit_mark();
        for template in ["usual", "users", "", "users"].repeat(10) {
            update(json!({"spec": {TEMPLATE: template}}));
        }
        let requests = rancher.plane.requests_since(mark);
        assert!(requests.iter().all(|request| request.verb == "get"), "{requests:?}");
        before = api.get(&shop);

        rancher.sudo.patch_as(
            "admin",
            &with_users(),
            &json!({"configuration": {"defaults": {"enforce": level}}}),
        );
        await_label();
        assert!(api.get(&shop) == before && is_mounted());
        assert_ne!(label("after-the-edit").pointer(HASH), before.pointer(HASH));
        assert!(is_mounted());

        // Upstream alone leaves the Secret deleted after this refusal.
        let refused =
            json!({"spec": {TEMPLATE: "", "rkeConfig": {"dataDirectories": {"k8sDistro": "/moved"}}}});
        before = api.get(&shop);
        insist(api, "PATCH", &path(&shop), "merge-patch+json", &refused).unwrap_err();
        eventually("the Secret is back", is_mounted);
        if level == "restricted" {
            rancher.call_upstream_first(&mainstay);
        }
    }
    api.delete(&shop);
    eventually("the Secret goes with the cluster", || !api.exists(&secret));
    let requests = rancher.plane.requests_since(start);
    assert!(
        !requests
            .iter()
            .any(|request| request.uri.contains("cattle.io") && !["get", "list"].contains(&&*request.verb))
    );
}
