//! Two replicas whose caches lag, a leader, a scheduler and an IPAM, taking turns at random.

use clap::{Args, FromArgMatches};
use proptest::prelude::*;

use super::*;
use crate::util::json::Json;
use crate::{
    controllers::subnets::{
        Settings, Shared,
        affinity::{given_zones, is_gated},
        fixtures::{cluster, put, with},
        hooks,
    },
    webhook::review::{AdmissionRequest, Kind, Verdict},
};

const ZONES: [&str; 3] = ["a", "b", "c"];
/// How many writes a cache may be behind.
const LAG: usize = 16;

struct Simulation {
    replicas: [(Arc<Shared>, usize); 2],
    /// Every version of every pod, in order.
    writes: Vec<(usize, Value)>,
    pods: Vec<Value>,
    sizes: [usize; 3],
}

impl Simulation {
    fn new(sizes: [usize; 3]) -> Self {
        let settings = Settings::from_arg_matches(
            &Settings::augment_args(clap::Command::new("")).get_matches_from([""]),
        );
        let replica = |_| {
            let shared = Shared::new(settings.as_ref().unwrap().clone(), "own".into());
            *shared.index.lock() =
                cluster("none", &format!("a1={} b1={} c1={}", sizes[0], sizes[1], sizes[2]));
            shared.index.lock().synced = true;
            (Arc::new(shared), 0)
        };
        Self { replicas: [0, 1].map(replica), writes: Vec::new(), pods: Vec::new(), sizes }
    }

    fn write(&mut self, number: usize, patch: Value) {
        let version = json!({"metadata": {"resourceVersion": self.writes.len().to_string()}});
        self.pods[number] = with(with(self.pods[number].take(), patch), version);
        self.writes.push((number, self.pods[number].clone()));
        [0, 1].into_iter().for_each(|replica| self.catch_up(replica, LAG));
    }

    fn catch_up(&mut self, replica: usize, lag: usize) {
        let (shared, seen) = &mut self.replicas[replica];
        for (number, pod) in self.writes.iter().take(self.writes.len().saturating_sub(lag)).skip(*seen) {
            put(&mut shared.index.lock(), "Pod", &number.to_string(), pod.clone());
            *seen += 1;
        }
    }

    fn admit(&self, replica: usize, kind: &str, object: Value) -> Verdict {
        let (uid, kind) = (self.writes.len().to_string(), Kind { group: String::new(), kind: kind.into() });
        let request =
            AdmissionRequest { uid, kind, namespace: "ns".into(), object, ..AdmissionRequest::default() };
        hooks::all(&self.replicas[replica].0)[0].admit(&request, &|_| None)
    }

    fn create(&mut self, replica: usize) {
        let pod = self.admit(replica, "Pod", json!({"metadata": {"uid": self.pods.len().to_string()}}));
        self.pods.push(json!({}));
        self.write(self.pods.len() - 1, pod.mutated.unwrap());
    }

    fn lead(&mut self) {
        let (leader, mut pass) = (self.replicas[0].0.clone(), Pass { schedules: true, ..Pass::default() });
        let queue = queue(&leader.index.lock(), "ns");
        for id in queue {
            let Some((id, _, patch)) = pass.decide(&mut leader.index.lock(), id) else { continue };
            self.write(id.name().parse().unwrap(), patch);
        }
    }

    fn on(&self, zone: usize) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(move |pod| pod["spec"]["nodeName"] == format!("node-{}", ZONES[zone]))
    }

    /// The scheduler takes any zone that the pod allows, and does not think again.
    fn bind(&mut self, replica: usize, choice: usize) {
        let is_due = |pod: &Value| pod["spec"]["nodeName"].is_null() && !is_gated(pod);
        let Some(number) = self.pods.iter().position(is_due) else { return };
        let zones = given_zones(&self.pods[number]);
        let node = format!("node-{}", zones[choice % zones.len()]);
        let binding = json!({"metadata": {"name": number.to_string()}, "target": {"name": node}});
        if self.admit(replica, "Binding", binding).denial.is_none() {
            self.write(number, json!({"spec": {"nodeName": node}}));
        }
    }

    fn start(&mut self) {
        let is_due = |pod: &Value| pod["spec"]["nodeName"].is_string() && pod["status"].is_null();
        let Some(number) = self.pods.iter().position(is_due) else { return };
        let zone = self.pods[number]["spec"]["nodeName"].text().as_bytes()[5];
        self.write(number, json!({"status": {"podIP": format!("10.{zone}.10.{}", number + 1)}}));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_zone_is_overrun_and_no_pod_waits_while_one_has_room(
        sizes in [0..8usize, 0..50usize, 20..50usize],
        steps in prop::collection::vec((0..8u8, 0..2usize, 0..6usize), 100..300),
        favourite in 0..6usize,
    ) {
        let mut simulation = Simulation::new(sizes);
        for (step, replica, choice) in steps {
            match step {
                0..=2 => simulation.create(replica),
                3 => simulation.lead(),
                4 | 5 => simulation.bind(replica, choice),
                6 => simulation.start(),
                _ => simulation.catch_up(replica, choice),
            }
        }
        for turn in 0..=simulation.pods.len() {
            simulation.catch_up(0, 0);
            simulation.lead();
            simulation.catch_up(turn % 2, 0);
            simulation.bind(turn % 2, favourite);
        }
        let bound = [0, 1, 2].map(|zone| simulation.on(zone).count());
        prop_assert!((0..3).all(|zone| bound[zone] <= simulation.sizes[zone]), "{:?}", bound);
        prop_assert_eq!(bound.iter().sum::<usize>(), simulation.pods.len().min(sizes.iter().sum()));
    }
}
