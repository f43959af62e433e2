//! What goes wrong.

use std::{process::Command, thread::sleep, time::Duration};

use http::StatusCode;
use serde_json::{Value, json};

use super::{LEASE, Rig};
use crate::{
    cluster::operator::failover::lease,
    support::{api::path, control_plane::PROGRAMS, eventually, process::succeeds, webhook::configuration},
};

pub type Fault = (&'static str, fn(&mut Rig));

pub const FAULTS: &[Fault] = &[
    ("leader killed", |rig| {
        rig.let_the_mortal_lead();
        rig.kill_the_mortal();
    }),
    ("leader stopped", |rig| {
        rig.let_the_mortal_lead();
        assert_eq!(rig.replicas[1].operator.process.terminate(), Some(0));
        rig.replicas[1].operator.process.restart(|| ());
    }),
    ("leader frozen", |rig| {
        let (leader, pause) = (rig.leader(), rig.spell());
        rig.replicas[leader].operator.process.signal("STOP");
        sleep(pause);
        rig.replicas[leader].operator.process.signal("CONT");
    }),
    ("leader cut off", |rig| {
        let (leader, pause) = (rig.leader(), rig.spell());
        rig.replicas[leader].link.set_open(false);
        sleep(pause);
        rig.replicas[leader].link.set_open(true);
    }),
    ("connections dropped silently", |rig| {
        rig.replicas.iter().for_each(|replica| replica.link.set_open(true))
    }),
    ("API server restarted", |rig| rig.w.plane_mut().restart(false)),
    ("etcd restarted", |rig| rig.w.plane_mut().restart(true)),
    ("etcd compacted", |rig| {
        // A watch expires only if it has missed something.
        rig.replicas.iter().for_each(|replica| replica.link.set_open(true));
        sleep(Duration::from_millis(500));
        let latest = rig.w.api.read("/api/v1/namespaces")["metadata"]["resourceVersion"].take();
        let endpoint = format!("--endpoints=127.0.0.1:{}", rig.w.plane().etcd_port);
        succeeds(Command::new(PROGRAMS.join("etcdctl")).args([
            &endpoint,
            "compaction",
            latest.as_str().unwrap(),
        ]));
    }),
    ("429 replies", |rig| rig.fail_with(StatusCode::TOO_MANY_REQUESTS)),
    ("500 replies", |rig| rig.fail_with(StatusCode::INTERNAL_SERVER_ERROR)),
    ("Lease damaged", |rig| {
        let holder = rig.rng.choice(["nobody", ""]);
        rig.damage(&path(&lease()), json!({"spec": {"holderIdentity": holder}}))
    }),
    ("inventory damaged", |rig| {
        let secrets = rig
            .w
            .api
            .read("/api/v1/secrets?labelSelector=mainstay.dev/inventory,!mainstay.dev/source")["items"]
            .take();
        let secret = rig.rng.choice(secrets.as_array().unwrap()).unwrap()["metadata"]["name"]
            .as_str()
            .unwrap()
            .to_owned();
        rig.damage(
            &format!("/api/v1/namespaces/mainstay-system/secrets/{secret}"),
            json!({"stringData": {"data": "junk"}}),
        );
    }),
    ("certificates damaged", |rig| {
        rig.damage(
            "/api/v1/namespaces/mainstay-system/secrets/mainstay-webhook-tls",
            json!({"stringData": {"tls.key": "junk"}}),
        )
    }),
    ("webhook configuration damaged", |rig| {
        rig.damage(&path(&configuration("Validating")), json!({"webhooks": []}))
    }),
];

impl Rig {
    fn leader(&self) -> usize {
        let mut leader = None;
        eventually("a replica leads", || {
            leader = self.replicas.iter().position(|replica| replica.operator.leads());
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Sometimes shorter than the Lease, and sometimes longer.
    fn spell(&mut self) -> Duration {
        LEASE.mul_f64(0.2 + 1.5 * self.rng.f64())
    }

    /// Replica 0 is never killed, so that its memory tells of the whole run.
    fn let_the_mortal_lead(&mut self) {
        if self.leader() == 0 {
            self.replicas[0].operator.process.signal("STOP");
            eventually("the other leads", || self.replicas[1].operator.leads());
            self.replicas[0].operator.process.signal("CONT");
            sleep(Duration::from_millis(self.rng.u64(..300)));
        }
    }

    fn kill_the_mortal(&mut self) {
        let pause = self.spell();
        self.replicas[1].operator.process.restart(|| sleep(pause));
    }

    fn fail_with(&mut self, code: StatusCode) {
        self.ledger.lock().failing = Some((code, self.rng.fork()));
        sleep(self.spell());
        self.ledger.lock().failing = None;
    }

    /// Deletes the object, or patches it.
    fn damage(&mut self, url: &str, patch: Value) {
        let (method, body) = if self.rng.bool() { ("DELETE", Value::Null) } else { ("PATCH", patch) };
        let (code, answer) = self.w.api.call(method, url, "merge-patch+json", &body);
        assert!(matches!(code, 200 | 404), "{answer}");
    }
}
