//! Upgrades back and forth under drift and faults. `make soak` runs the long form.

mod faults;
mod witness;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use faults::FAULTS;
use mainstay::util::json::Json;
use parking_lot::Mutex;
use serde_json::{Value, json};
use witness::{Ledger, round_of};

use crate::{
    cluster::{
        servers::{Http, Proxy},
        world::World,
    },
    objects::{RBAC, With, namespace},
    support::{
        api::{Api, path},
        control_plane::ControlPlane,
        eventually,
        operator::Operator,
        process::free_port,
        webhook::{Caller, ca_bundle_of, configuration},
    },
};

const LEASE: Duration = Duration::from_secs(4);

struct Replica {
    operator: Operator,
    link: Proxy,
    _witness: Http,
}

pub struct Rig {
    replicas: [Replica; 2],
    ledger: Arc<Mutex<Ledger>>,
    rng: fastrand::Rng,
    w: World,
}

/// Version 1 has what holds data, and version 2 drops it. The round is a value, so that every round writes everything.
fn stages(w: &World, version: u64, round: &str) -> [Vec<Value>; 3] {
    let stage = |index: u64| {
        let name = |word: &str| format!("{word}-{index}");
        let mut objects = vec![
            w.deployment(&name("web")).with_container(json!({"image": format!("app:{version}")})),
            w.config_map(&name("settings"), json!({"key": format!("of {version}")})),
            w.config_map(&name(&format!("only-{version}")), json!({"key": "value"})),
            w.object("v1", "Secret", &name("secret")).with(json!({"data": {"key": "dmFsdWU="}})),
            w.object(RBAC, "Role", &name("role")),
            w.service(&name("service")),
        ];
        objects.extend(holders_of_data(w).into_iter().filter(|_| (version, index) == (1, 0)));
        objects.iter().map(|object| object.annotated("round", round)).collect()
    };
    [0, 1, 2].map(stage)
}

fn holders_of_data(w: &World) -> [Value; 3] {
    [w.claim("data"), namespace("tenant"), w.widget_crd()]
}

fn is_within(stated: &Value, live: &Value) -> bool {
    match stated {
        Value::Object(fields) => fields.iter().all(|(key, field)| is_within(field, &live[key])),
        Value::Array(items) => {
            items.len() == live.items().len()
                && items.iter().zip(live.items()).all(|(item, live)| is_within(item, live))
        }
        _ => stated == live,
    }
}

/// The Deployment controller's part, done late enough that a stage which does not wait is caught.
fn report_rollouts(api: &Api, ledger: &Mutex<Ledger>, stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) {
        let (_, list) = api.call("GET", "/apis/apps/v1/deployments", "json", &Value::Null);
        sleep(Duration::from_millis(150));
        for item in list["items"]
            .items()
            .iter()
            .filter(|item| item["status"]["observedGeneration"] != item["metadata"]["generation"])
        {
            let url = path(&item.with(json!({"apiVersion": "apps/v1", "kind": "Deployment"})));
            ledger.lock().healthy.insert(url.clone(), round_of(item).unwrap());
            let status = json!({"observedGeneration": item["metadata"]["generation"], "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
            api.call(
                "PATCH",
                &format!("{url}/status"),
                "merge-patch+json",
                &json!({"metadata": {"uid": item["metadata"]["uid"]}, "status": status}),
            );
        }
    }
}

/// Answers how many changes the server took.
fn drift(api: &Api, objects: &[Value], mut rng: fastrand::Rng, stop: &AtomicBool) -> usize {
    let mut change = || {
        sleep(Duration::from_millis(rng.u64(20..300)));
        let object = rng.choice(objects).unwrap();
        let patch = match (rng.u8(..4), object["kind"].text()) {
            (0, _) => return api.call("DELETE", &path(object), "json", &Value::Null).0,
            (1, _) => json!({"metadata": {"labels": {"mainstay.dev/release": "tampered"}}}),
            (_, "Deployment") => {
                json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "edited"}]}}}})
            }
            (2, "ConfigMap") => json!({"data": {"added": "ZWRpdGVk"}}),
            (_, "ConfigMap" | "Secret") => json!({"data": {"key": "ZWRpdGVk"}}),
            _ => json!({"metadata": {"labels": null}}),
        };
        api.call("PATCH", &format!("{}?fieldManager=kubectl-edit", path(object)), "merge-patch+json", &patch)
            .0
    };
    std::iter::repeat_with(&mut change)
        .take_while(|_| !stop.load(Ordering::Relaxed))
        .filter(|code| *code == 200)
        .count()
}

/// Ends a helper thread even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Rig {
    fn new(seed: u64) -> Self {
        // Without its watch cache, the server can replay only what etcd has not compacted.
        let (w, ledger) = (World::on(ControlPlane::start_with("--watch-cache=false")), Arc::default());
        w.api.create_as("setup", &namespace("mainstay-system"));
        let ports = [free_port(), free_port()];
        let replicas = [0, 1].map(|index| {
            let witness = witness::serve(index, w.api.clone(), Arc::clone(&ledger));
            let link = Proxy::to(&[witness.address.port()]);
            let cluster = json!({"name": "c", "cluster": {"server": format!("http://127.0.0.1:{}", link.port)}});
            let config = json!({"current-context": "c", "clusters": [cluster], "contexts": [{"name": "c", "context": {"cluster": "c"}}]});
            let flags = [
                format!("--lease-duration={}s", LEASE.as_secs()),
                format!("--webhook-addr=127.0.0.1:{}", ports[index]),
                format!("--webhook-url=https://127.0.0.1:{}", ports[0]),
                "--watch-timeout=2s".into(),
                "--request-timeout=2s".into(),
            ];
            let (kubeconfig, log) = (w.scratch.write(&format!(".{index}.kubeconfig"), config.to_string()), w.scratch.path.join(format!(".{index}.log")));
            let operator = Operator::launch(&kubeconfig, &w.scratch.path, log, &flags.each_ref().map(String::as_str)).ready();
            Replica { operator, link, _witness: witness }
        });
        for version in [1, 2] {
            let stages = stages(&w, version, "${round}");
            let stages = stages.each_ref().map(|stage| stage.iter().collect::<Vec<_>>());
            let release = w.release();
            release.publish(&version.to_string(), &stages.each_ref().map(Vec::as_slice));
            release.write(&version.to_string(), "release-metadata", "values: {round: 0}");
        }
        Self { replicas, ledger, rng: fastrand::Rng::with_seed(seed), w }
    }

    /// Answers how many changes of drift it made.
    fn play(&mut self, round: u64, fault: fn(&mut Self)) -> usize {
        let version = 1 + round % 2;
        let stages = stages(&self.w, version, &round.to_string());
        let paths = stages
            .iter()
            .zip(0..)
            .flat_map(|(objects, stage)| objects.iter().map(move |object| (stage, path(object))));
        self.ledger.lock().releases.insert(round, paths.collect());
        let (api, rng, stop) = (self.w.api.clone(), self.rng.fork(), AtomicBool::new(false));
        let targets: Vec<Value> = stages.iter().flat_map(|objects| objects[..6].to_vec()).collect();
        self.w
            .release()
            .set(json!({"desiredUpdate": {"version": version.to_string()}, "values": {"round": round}}));
        let changes = std::thread::scope(|scope| {
            let (drifting, guard) = (scope.spawn(|| drift(&api, &targets, rng, &stop)), Stop(&stop));
            sleep(Duration::from_millis(self.rng.u64(..900)));
            fault(self);
            drop(guard);
            drifting.join().unwrap()
        });
        self.check(round, &stages.concat());
        changes
    }

    fn check(&mut self, round: u64, objects: &[Value]) {
        let (w, release) = (&self.w, self.w.release());
        let is_right = |object: &Value| {
            let live = w.api.get(object);
            is_within(object, &live)
                && live["data"] == object["data"]
                && live["metadata"]["labels"]["mainstay.dev/release"] == w.ns
        };
        release.ready();
        eventually("the cluster equals the release", || objects.iter().all(is_right));
        let dropped = format!("only-{}-", 2 - round % 2);
        assert!(!w.api.read("/api/v1/configmaps").to_string().contains(&dropped), "{dropped} was not pruned");
        let expected: Vec<String> =
            (0..=round).rev().map(|round| format!("{} Completed", 1 + round % 2)).collect();
        let history = release.ready().history();
        assert_eq!(
            (history.len(), &history[..history.len() - 1]),
            (expected.len().min(100), &expected[..history.len() - 1])
        );
        eventually("one replica leads, and both are ready and trusted", || {
            let bundle = ca_bundle_of(&w.api.get(&configuration("Validating")));
            let serves = |Replica { operator, .. }: &Replica| {
                operator.http("/readyz").0 == 200 && Caller::connect(operator.webhook_port, &bundle).is_ok()
            };
            self.replicas.iter().all(serves)
                && self.replicas.iter().filter(|replica| replica.operator.leads()).count() == 1
        });
        eventually("the inventory and the certificates are whole", || {
            let secrets =
                w.api.read("/api/v1/namespaces/mainstay-system/secrets?labelSelector=!mainstay.dev/source");
            let copies = w.api.read("/api/v1/secrets?labelSelector=mainstay.dev/source");
            assert!(copies["items"].items().len() <= 3, "outdated copies are left");
            secrets["items"].items().len() == 3 && !secrets.to_string().contains("\"anVuaw==\"")
        });
        assert_eq!(self.ledger.lock().violations, [""; 0]);
        self.replicas.iter_mut().for_each(|replica| replica.operator.process.assert_running());
    }

    /// Resident MiB and open descriptors of the replica that is never killed.
    fn footprint(&self) -> (f64, f64) {
        let process = &self.replicas[0].operator.process;
        (process.memory("RssAnon"), process.descriptors() as f64)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for (index, replica) in self.replicas.iter().enumerate().filter(|_| std::thread::panicking()) {
            eprintln!("replica {index}:\n{}", replica.operator.process.log_tail());
        }
    }
}

#[test]
fn upgrades_survive_drift_and_faults() {
    let setting = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (rounds, seed) = (
        setting("MAINSTAY_SOAK_ROUNDS").unwrap_or(FAULTS.len() as u64),
        setting("MAINSTAY_SOAK_SEED").unwrap_or(1),
    );
    let (mut rig, stop, started) = (Rig::new(seed), AtomicBool::new(false), Instant::now());
    let (api, ledger) = (rig.w.api.clone(), rig.ledger.clone());
    let (mut counts, mut footprints, mut changes) = (BTreeMap::<&str, u64>::new(), Vec::new(), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| report_rollouts(&api, &ledger, &stop));
        let _guard = Stop(&stop);
        rig.play(0, |_| ());
        // It has the release's label, and is still no part of it.
        let foreign =
            rig.w.marker("foreign").with(json!({"metadata": {"labels": {"mainstay.dev/release": rig.w.ns}}}));
        api.create_as("user", &foreign);
        let precious = [&holders_of_data(&rig.w)[..], &[foreign]].concat();
        let identities = || {
            precious
                .iter()
                .map(|object| api.get(object)["metadata"].take())
                .map(|metadata| json!([metadata["uid"], metadata["deletionTimestamp"]]))
                .collect::<Vec<_>>()
        };
        let (original, mut deck) = (identities(), Vec::new());
        for round in 1..=rounds {
            if deck.is_empty() {
                deck = FAULTS.to_vec();
                rig.rng.shuffle(&mut deck);
            }
            let (name, fault) = deck.pop().unwrap();
            eprintln!("round {round}, {:.0?}: {name}, at {:.1?}", started.elapsed(), rig.footprint());
            changes += rig.play(round, fault);
            assert_eq!(identities(), original);
            *counts.entry(name).or_default() += 1;
            footprints.push(rig.footprint());
        }
    });
    let peak = |part: &[(f64, f64)]| {
        part.iter().fold((0.0, 0.0), |peak: (f64, f64), next| (peak.0.max(next.0), peak.1.max(next.1)))
    };
    let (early, late) = footprints.split_at(footprints.len() / 2);
    let (early, late, ledger) = (peak(early), peak(late), ledger.lock());
    eprintln!("{rounds} rounds with seed {seed} in {:.0?}: {counts:#?}", started.elapsed());
    eprintln!(
        "{changes} changes of drift, {} writes judged, {} failed replies injected",
        ledger.writes, ledger.injected
    );
    eprintln!("peak anonymous MiB and descriptors: {early:.1?} in the first half, {late:.1?} in the second");
    // In a short run, replica 0 may not have led by halfway.
    assert!(rounds < 100 || (late.0 < early.0 + 2.0 && late.1 < early.1 + 16.0));
    assert!(late.1 < 100.0);
}
