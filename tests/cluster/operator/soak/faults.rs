//! What goes wrong. Each fault runs in a thread of its own, and those that need the same process take turns.

use std::{process::Command, thread::sleep, time::Duration};

use fastrand::Rng;
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    model::SPACE,
    rig::{LEASE, Replica, Rig},
};
use crate::{
    cluster::operator::failover::lease,
    objects::{With, cluster_object, namespace},
    support::{control_plane::PROGRAMS, eventually, process::succeeds, webhook::configuration},
};

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    /// How often it is drawn.
    pub weight: usize,
    pub strike: fn(&Rig, &mut Rng),
}

const fn fault(name: &'static str, strike: fn(&Rig, &mut Rng)) -> Fault {
    Fault { name, weight: 3, strike }
}

pub const LEADER_KILLED: &str = "leader killed";
pub const LEADER_STOPPED: &str = "leader stopped";
pub const INVENTORY_DAMAGED: &str = "inventory damaged";

pub const FAULTS: &[Fault] = &[
    fault(LEADER_KILLED, |rig, rng| restart_the_mortal(rig, Some(spell(rng)))),
    fault(LEADER_STOPPED, |rig, _| restart_the_mortal(rig, None)),
    fault("leader frozen", |rig, rng| {
        let operator = leader(rig).operator.lock();
        operator.process.signal("STOP");
        sleep(spell(rng));
        operator.process.signal("CONT");
    }),
    fault("leader cut off", |rig, rng| {
        let link = &leader(rig).link;
        link.set_open(false);
        sleep(spell(rng));
        link.set_open(true);
    }),
    fault("connections dropped silently", |rig, _| drop_connections(rig)),
    // A start of the server takes more processor time than several rounds.
    Fault { weight: 1, ..fault("API server restarted", |rig, _| rig.plane.lock().restart(false)) },
    fault("etcd restarted", |rig, _| rig.plane.lock().restart(true)),
    fault("etcd compacted", compact),
    fault("429 replies", |rig, rng| fail_with(rig, rng, StatusCode::TOO_MANY_REQUESTS)),
    fault("500 replies", |rig, rng| fail_with(rig, rng, StatusCode::INTERNAL_SERVER_ERROR)),
    fault("Lease damaged", |rig, rng| {
        let holder = rng.choice(["nobody", ""]);
        damage(rig, rng, &lease(), json!({"spec": {"holderIdentity": holder}}))
    }),
    fault(INVENTORY_DAMAGED, |rig, rng| {
        let secrets =
            rig.admin.list("/api/v1/secrets?labelSelector=mainstay.dev/inventory,!mainstay.dev/source");
        let secret = rng.choice(&secrets).unwrap();
        damage(rig, rng, secret, json!({"stringData": {"data": "junk"}}));
    }),
    fault("certificates damaged", |rig, rng| {
        let secret = cluster_object("v1", "Secret", "mainstay-webhook-tls");
        let secret = secret.with(json!({"metadata": {"namespace": "mainstay-system"}}));
        damage(rig, rng, &secret, json!({"stringData": {"tls.key": "junk"}}))
    }),
    fault("webhook configuration damaged", |rig, rng| {
        damage(rig, rng, &configuration("Validating"), json!({"webhooks": []}))
    }),
];

fn leader(rig: &Rig) -> &Replica {
    &rig.replicas[rig.relay.witness.lock().holder.unwrap()]
}

/// Sometimes shorter than the Lease, and sometimes longer.
fn spell(rng: &mut Rng) -> Duration {
    LEASE.mul_f64(0.1 + 1.3 * rng.f64())
}

/// Replica 0 is never killed, so that its memory tells of the whole run.
pub fn let_the_mortal_lead(rig: &Rig) {
    let [immortal, mortal] = rig.replicas.each_ref().map(|replica| replica.operator.lock());
    if !mortal.leads() {
        immortal.process.signal("STOP");
        rig.wait("the other leads", || mortal.leads());
        immortal.process.signal("CONT");
    }
}

/// Kills it and keeps it away for that long, or else stops it in good order.
fn restart_the_mortal(rig: &Rig, killed_for: Option<Duration>) {
    let mut operator = rig.replicas[1].operator.lock();
    if killed_for.is_none() {
        assert_eq!(operator.process.terminate(), Some(0));
    }
    operator.process.restart(|| sleep(killed_for.unwrap_or_default()));
    eventually("the replica answers", || {
        operator.process.assert_running();
        operator.http("/healthz").0 == 200
    });
}

fn drop_connections(rig: &Rig) {
    rig.replicas.iter().for_each(|replica| replica.link.drop_connections());
}

fn compact(rig: &Rig, rng: &mut Rng) {
    let plane = rig.plane.lock();
    // A watch expires only if it has missed a revision that is gone.
    drop_connections(rig);
    let mut touch =
        || rig.admin.edit(&namespace(&SPACE.ns), json!({}).annotated("at", &rng.u64(..).to_string()));
    let [_, latest] = [touch(), touch()];
    let endpoint = format!("--endpoints=127.0.0.1:{}", plane.etcd_port);
    let revision = latest["metadata"]["resourceVersion"].as_str().unwrap();
    succeeds(Command::new(PROGRAMS.join("etcdctl")).args([
        &endpoint,
        "--command-timeout=2m",
        "compaction",
        revision,
    ]));
}

fn fail_with(rig: &Rig, rng: &mut Rng, code: StatusCode) {
    rig.relay.failing.lock().push((code, rng.fork()));
    sleep(spell(rng));
    rig.relay.failing.lock().retain(|(failing, _)| *failing != code);
}

/// Deletes the object, or patches it.
fn damage(rig: &Rig, rng: &mut Rng, object: &Value, patch: Value) {
    let deletes = rng.bool();
    rig.relay.note(format_args!("damaging {}, deletes: {deletes}", object["metadata"]["name"]));
    if deletes { rig.admin.delete(object) } else { drop(rig.admin.edit(object, patch)) }
}
