//! Two replicas.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::{
    cluster::{
        servers::Proxy,
        webhook::server::{place_pods, try_pod},
        world::World,
    },
    objects::{Objects, namespace},
    support::{
        api::path,
        control_plane::ControlPlane,
        eventually,
        operator::Operator,
        process::free_port,
        webhook::{Caller, POD_HOOK, ca_bundle, ca_bundle_of, configuration, review},
    },
};

pub fn lease() -> Value {
    Objects { ns: "mainstay-system".into() }.object("coordination.k8s.io/v1", "Lease", "mainstay")
}

/// Returns once it is ready. It reaches the API server through this port.
fn replica(w: &World, port: u16, flags: &[&str]) -> Operator {
    let log = w.scratch.path.join(format!(".{}", free_port()));
    Operator::launch(&w.plane().operator_kubeconfig(port), &w.scratch.path, log, flags).ready()
}

fn writes(operator: &Operator) -> f64 {
    ["PATCH", "POST", "PUT", "DELETE"]
        .map(|verb| operator.metric("mainstay_api_requests_total", &format!("verb=\"{verb}\"")))
        .iter()
        .sum()
}

#[test]
fn a_standby_admits_and_writes_nothing_until_a_clean_stop_hands_over() {
    let w = World::on(ControlPlane::start().with_workloads());
    let balancer = Proxy::to(&[]);
    // No test outlasts this Lease, so only a handover can pass it on.
    let flags = [&*format!("--webhook-url=https://127.0.0.1:{}", balancer.port), "--lease-duration=290s"];
    let (mut leader, standby) = (replica(&w, w.plane().port, &flags), replica(&w, w.plane().port, &flags));
    *balancer.targets.lock() = vec![standby.webhook_port];
    let (map, space) = (w.marker("map"), namespace("released"));
    w.rollout("1", &[&map, &space]);
    place_pods(&w);
    assert_eq!(try_pod(&w, &w.pod("p")), (201, true));
    let is_guarded = || w.api.call("DELETE", &path(&space), "json", &json!({"dryRun": ["All"]})).0 == 403;
    eventually("the standby guards the release", is_guarded);
    w.recreates(&map);
    assert_eq!((leader.leads(), standby.leads(), writes(&standby)), (true, false, 0.0));

    leader.process.signal("TERM");
    eventually("the standby leads, and its guard is never down", || {
        (0..20).for_each(|_| assert!(is_guarded()));
        standby.leads()
    });
    assert_eq!(leader.process.exit_code(), Some(0));
    w.recreates(&map);
    w.rollout("2", &[&map]);
    let late = w.spread("late", &["a"]);
    w.api.create_as("user", &late);
    w.condition(&late, "Ready", "True", &[]);
    assert_eq!(w.release().history(), ["2 Completed", "1 Completed"]);
    assert_eq!((standby.leads(), &w.api.get(&lease())["spec"]["leaseTransitions"]), (true, &json!(1)));
}

#[test]
fn a_frozen_or_cut_off_leader_never_puts_the_old_release_back() {
    let w = World::on(ControlPlane::start());
    let (map, flags) = (
        |version: &str| w.config_map("map", json!({"v": version})),
        ["--lease-duration=4s", "--request-timeout=2s", "--webhook-url=$WEBHOOK"],
    );
    for (old, new, is_frozen) in [("1", "2", true), ("3", "4", false)] {
        let proxy = Proxy::to(&[w.plane().port]);
        let first = replica(&w, proxy.port, &flags);
        w.rollout(old, &[&map(old)]);
        let mut second = replica(&w, w.plane().port, &flags);
        if is_frozen {
            first.process.signal("STOP")
        } else {
            proxy.set_open(false)
        }
        // The old leader will find this in its watch, and would repair it to the old version.
        w.edit(&map(old), json!({"data": {"v": "drift"}}));
        w.rollout(new, &[&map(new)]);
        let upgraded = w.api.get(&map(new));
        if is_frozen {
            first.process.signal("CONT");
        } else {
            assert!(!first.leads());
            assert_eq!(
                Caller::connect(first.webhook_port, &ca_bundle_of(&w.api.get(&configuration("Validating"))))
                    .unwrap()
                    .post(POD_HOOK, &review(&w.pod("p")))
                    .0,
                200
            );
            proxy.set_open(true);
        }
        eventually("it knows", || !first.leads());
        w.settle();

        // Its watches may be dead and its caches old, and yet it leads from where the other left off.
        second.process.terminate();
        eventually("it leads again", || first.metric("mainstay_applies_total", "unchanged") >= 1.0);
        assert_eq!(w.api.get(&map(new)), upgraded);
        assert_eq!(
            w.release().ready().history()[..2],
            [new, old].map(|version| format!("{version} Completed"))
        );
    }
}

#[test]
fn a_rolling_restart_fails_no_admission() {
    let w = World::on(ControlPlane::start().with_workloads());
    let balancer = Proxy::to(&[]);
    let flags = [&*format!("--webhook-url=https://127.0.0.1:{}", balancer.port), "--shutdown-delay=2s"];
    let mut replicas = vec![replica(&w, w.plane().port, &flags), replica(&w, w.plane().port, &flags)];
    *balancer.targets.lock() = replicas.iter().map(|replica| replica.webhook_port).collect();
    place_pods(&w);
    let (bundle, stop) = (ca_bundle(&w.api), AtomicBool::new(false));
    let load = || {
        let answers =
            std::iter::repeat_with(|| try_pod(&w, &w.pod("p"))).take_while(|_| !stop.load(Ordering::Relaxed));
        answers.take(20_000).collect::<Vec<_>>()
    };
    let answers = std::thread::scope(|scope| {
        let callers = [(); 3].map(|()| scope.spawn(load));
        for _ in 0..2 {
            let (mut old, new) = (replicas.remove(0), replica(&w, w.plane().port, &flags));
            balancer.targets.lock().push(new.webhook_port);
            replicas.push(new);
            // As in a cluster, the signal comes before the Service has let go of the pod.
            old.process.signal("TERM");
            eventually("it is no longer ready", || old.http("/readyz").0 == 503);
            balancer.targets.lock().remove(0);
            assert_eq!(old.process.exit_code(), Some(0));
        }
        stop.store(true, Ordering::Relaxed);
        callers.map(|caller| caller.join().unwrap()).concat()
    });
    assert!(
        answers.len() > 30 && answers.iter().all(|answer| *answer == (201, true)),
        "{:?}",
        answers.iter().find(|answer| answer.0 != 201)
    );
    assert!(
        replicas.iter().any(|replica| replica.metric("mainstay_admission_requests_total", "patched") > 0.0)
    );
    assert_eq!(ca_bundle(&w.api), bundle);
}

#[test]
fn an_inventory_that_is_deleted_or_damaged_is_written_again() {
    let mut w = World::new();
    let (old, store) = (w.marker("old"), Objects { ns: "mainstay-system".into() });
    let head = store.secret(&format!("inventory-{}", w.ns), json!({}));
    w.rollout("1", &[&old]);
    let selector = format!("-n mainstay-system secrets -l mainstay.dev/inventory={}", w.ns);
    w.kubectl(&format!("delete --wait=false {selector}"));
    eventually("both are back", || w.kubectl(&format!("get -o name {selector}")).lines().count() == 2);
    let damaged = w.edit(&head, json!({"stringData": {"data": "junk"}}));
    eventually("the head is mended", || w.api.get(&head)["data"] != damaged["data"]);
    w.release().announces(&["InventoryRestored"]);
    w.settle();
    w.kill();
    w.api.set_status(&w.release().object, Value::Null);
    w.release().begin("2", &[&[&w.marker("new")]]);
    w.start(&[]);
    assert_eq!(
        (w.release().ready().history(), w.api.exists(&old)),
        (vec!["2 Completed".into(), "1 Completed".into()], false)
    );
}

#[test]
fn clearing_or_deleting_the_lease_of_a_frozen_leader_frees_it_no_sooner() {
    let mut w = World::on(ControlPlane::start());
    w.start(&[]);
    w.rollout("1", &[&w.marker("map")]);
    w.operator().process.signal("STOP");
    w.edit(&lease(), json!({"spec": {"holderIdentity": null}}));
    assert!(!replica(&w, w.plane().port, &["--lease-duration=290s"]).leads());
    w.api.delete(&lease());
    assert!(!replica(&w, w.plane().port, &["--lease-duration=290s"]).leads());
}
