//! Upgrading and reinstalling mainstay itself.

use std::{thread, time::Duration};

use serde_json::json;

use crate::{
    cluster::{API, HOME, helm, leader, pods, run},
    scenario::Scenario,
    support::{
        api::collection,
        objects::{With, cluster_object},
    },
};

#[test]
fn helm_upgrade_fails_no_admission() {
    let s = Scenario::new("admission");
    let subnet = cluster_object("mainstay.dev/v1alpha1", "Subnet", "a")
        .with(json!({"spec": {"availabilityZone": "zone-a", "cidr": "10.244.1.0/24"}}));
    API.create_as("user", &subnet);
    // The pod hook fails closed in a namespace that has one of these.
    API.create_as("user", &s.spread("all", &["a"]));
    let pod = s.pod("probe");
    let place = || {
        let (code, answer) = API.call("POST", &format!("{}?dryRun=All", collection(&pod)), "json", &pod);
        let is_placed = code == 201 && answer["spec"]["affinity"].is_object();
        if is_placed { Ok(()) } else { Err(format!("{code} {}", answer["message"])) }
    };
    s.until("pods are placed", || place().is_ok());

    let first_leader = leader();
    let upgrade = thread::spawn(|| helm("upgrade", json!({"podAnnotations": {"upgraded": "true"}})));
    let load = || {
        let mut answers = Vec::new();
        while !upgrade.is_finished() {
            answers.push(place());
            thread::sleep(Duration::from_millis(20));
        }
        answers
    };
    let answers =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(load)).map(|load| load.join().unwrap()).concat());
    upgrade.join().unwrap();

    let failures: Vec<&String> = answers.iter().filter_map(|answer| answer.as_ref().err()).collect();
    println!("During helm upgrade, {} of {} admissions failed", failures.len(), answers.len());
    assert!(failures.is_empty(), "{failures:#?}");
    assert_ne!(leader()["metadata"]["name"], first_leader["metadata"]["name"]);
}

#[test]
fn an_install_straight_after_an_uninstall_does_not_wait_for_the_old_lease() {
    let s = Scenario::new("reinstall");
    let marker = s.marker("held");
    s.roll_out("1.0.0", &[&marker]);

    run("helm", &format!("uninstall mainstay -n {HOME}"));
    // Any sooner, and the old leader might hand over with the rights that the new install grants.
    s.until("the old replicas have stopped", || pods(HOME).is_empty());
    // These replicas would wait longer than any test does, so only a handover lets them lead.
    helm("install", json!({"extraArgs": ["--lease-duration=290s"]}));
    s.await_repair_of(&marker);
    assert_eq!(s.history(), ["1.0.0 Completed"]);
    helm("upgrade", json!({}));
}
