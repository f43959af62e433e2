//! The rollout against a model of CloudNativePG, which does what tests/counterparts/cnpg/ saw the real one do.

use jiff::SignedDuration;
use serde_json::json;

use super::{
    super::{
        assignment::Failure,
        cache::{CLUSTER, Cluster, DEFINITION, POD, Phase, Record},
        status,
    },
    *,
};
use crate::util::json::Json;

const NAME: &str = "agent";

type Change = fn(&mut Fleet);

struct Fleet {
    state: State,
    now: Timestamp,
    /// Each step taken, as the Cluster's name and the step's.
    log: Vec<String>,
    /// Whether the primaries stream to their replicas.
    streams: bool,
}

impl Fleet {
    /// Clusters `a`, `b` and so on with these numbers of instances, all running the image `good:0`.
    fn new(sizes: &[usize]) -> Self {
        let mut fleet =
            Self { state: State::default(), now: Timestamp::UNIX_EPOCH, log: Vec::new(), streams: true };
        fleet.define("good:0", 1);
        for (name, size) in ('a'..).zip(sizes) {
            let names = vec![NAME.to_owned()];
            let cluster = Cluster {
                entry: Entry::On(None),
                assignment: Some(Assignment::following(None, fleet.state.resolve(&names, None).unwrap())),
                names,
                instances: (1..=*size).map(|serial| format!("{name}-{serial}")).collect(),
                primary: format!("{name}-1"),
                ..Cluster::default()
            };
            fleet.state.records.insert(CLUSTER.id("", &name.to_string()), Record::Cluster(cluster.into()));
        }
        (0..5).for_each(|_| fleet.run_cloudnative_pg());
        fleet
    }

    /// An image named `bad` fails at once, and one named `late` after it has been ready for a while.
    fn define(&mut self, image: &str, at_once: i32) {
        let rollout = json!({"maxConcurrentClusters": at_once});
        let spec = json!({"containers": [{"name": NAME, "image": image}], "rollout": rollout});
        self.state.store(&DEFINITION.id("", NAME), &json!({"metadata": {"name": NAME}, "spec": spec}));
    }

    fn cluster(&mut self, name: &str) -> &mut Cluster {
        let Some(Record::Cluster(cluster)) = self.state.records.get_mut(&CLUSTER.id("", name)) else {
            panic!()
        };
        cluster
    }

    fn pod(&mut self, name: &str) -> &mut Instance {
        let Some(Record::Instance(pod)) = self.state.records.get_mut(&POD.id("", name)) else { panic!() };
        pod
    }

    /// A pod's UID is its sidecar's image.
    fn images(&self, cluster: &str) -> Vec<&str> {
        let instances = &self.state.cluster(&CLUSTER.id("", cluster)).unwrap().instances;
        instances.iter().map(|name| self.state.instance("", name).map_or("", |pod| &pod.uid)).collect()
    }

    fn break_sidecar(&mut self, name: &str) {
        let pod = self.pod(name);
        (pod.ready_since, pod.is_held_back, pod.failure) = (None, true, Some("CrashLoopBackOff".into()));
    }

    /// Creates a missing pod, or else, while all are ready, deletes an outdated one, the primary last.
    fn run_cloudnative_pg(&mut self) {
        let clusters: Vec<_> =
            self.state.clusters().map(|(id, cluster)| (id.clone(), cluster.clone())).collect();
        for (id, cluster) in clusters.into_iter().filter(|(_, cluster)| !cluster.is_paused) {
            let assignment = cluster.assignment.unwrap_or_default();
            let pods: Vec<_> =
                cluster.instances.iter().map(|name| (name, self.state.instance("", name).cloned())).collect();
            let is_ready =
                pods.iter().all(|(_, pod)| pod.as_ref().is_some_and(|pod| pod.ready_since.is_some()));
            let outdated = pods.iter().rfind(|(name, pod)| {
                pod.as_ref()
                    .is_some_and(|pod| pod.injected.definitions != revisions(assignment.for_instance(name)))
            });
            self.cluster(id.name()).phase =
                if is_ready && outdated.is_none() { Phase::Healthy } else { Phase::Other };
            if let Some((name, _)) = pods.iter().find(|(_, pod)| pod.is_none()) {
                let sidecars = assignment.for_instance(name);
                let image =
                    sidecars.get(NAME).map_or("none", |template| template.containers[0]["image"].text());
                let mut pod =
                    Instance { uid: image.into(), cluster: id.name().into(), ..Instance::default() };
                pod.created = self.now;
                (pod.injected.definitions, pod.ready_since) = (revisions(sidecars), Some(self.now));
                self.state.records.insert(POD.id("", name), Record::Instance(pod));
            } else if let Some((name, _)) = outdated.filter(|_| is_ready) {
                self.state.records.remove(&POD.id("", name));
            }
            for name in &cluster.instances {
                let fails = self.state.instance("", name).is_some_and(|pod| {
                    let age = pod.ready_since.map_or(0, |since| self.now.duration_since(since).as_secs());
                    pod.uid.starts_with("bad") || (pod.uid.starts_with("late") && age >= 40)
                });
                if fails {
                    self.break_sidecar(name);
                }
            }
        }
    }

    fn run_operator(&mut self) {
        let mut skipped = HashSet::new();
        for _ in 0..100 {
            let Some((id, step)) = next_step(&self.state, &skipped, self.now) else { return };
            if matches!(step, Step::Rescue(Rescue::SwitchOver(_))) && !self.streams {
                skipped.insert(id);
                continue;
            }
            let kind: String = format!("{step:?}")
                .trim_start_matches("Rescue(")
                .chars()
                .take_while(char::is_ascii_alphabetic)
                .collect();
            self.log.push(format!("{} {kind}", id.name()));
            let (now, cluster) = (self.now, self.cluster(id.name()));
            let earlier = cluster.assignment.clone();
            cluster.assignment = step.assignment(earlier.as_ref(), now).or(earlier.clone());
            match step {
                Step::Fail(message) => {
                    let revisions = revisions(&earlier.unwrap().trial.unwrap().sidecars);
                    cluster.failure = Some(Failure { message, revisions, pod: None })
                }
                Step::ForgetFailure => cluster.failure = None,
                Step::Unassign => (cluster.assignment, cluster.failure) = (None, None),
                Step::DeletePod(name, _) => {
                    assert!(name != cluster.primary || cluster.instances.len() == 1);
                    self.state.records.remove(&POD.id("", &name));
                }
                Step::Rescue(Rescue::SwitchOver(replicas)) => cluster.primary = replicas[0].clone(),
                Step::Rescue(Rescue::Bypass) => {
                    (cluster.entry, cluster.is_paused, cluster.bypassed) = (Entry::Off, true, Some(now))
                }
                Step::Rescue(Rescue::EndBypass) => {
                    (cluster.entry, cluster.is_paused, cluster.bypassed) = (Entry::On(None), false, None)
                }
                _ => {}
            }
        }
        panic!("the steps do not end: {:?}", self.log);
    }

    /// Returns the steps taken.
    fn run(&mut self, seconds: i64) -> String {
        for _ in 0..seconds / 10 {
            self.run_operator();
            self.run_cloudnative_pg();
            self.now += SignedDuration::from_secs(10);
        }
        std::mem::take(&mut self.log).join(", ")
    }

    fn status(&self) -> String {
        let status = status::changed(&self.state, self.now).remove(0).1;
        let ready = &status.conditions[0];
        format!("{}/{} {} {}", status.updated_clusters, status.clusters, ready.reason, ready.message)
    }

    fn changing(&self) -> usize {
        Member::all(&self.state).iter().filter(|member| member.is_changing(self.now)).count()
    }
}

#[test]
fn clusters_take_turns_and_one_with_a_single_instance_goes_last() {
    let mut fleet = Fleet::new(&[1, 3, 2]);
    assert_eq!(fleet.run(100), "");
    fleet.define("good:1", 1);
    assert_eq!(fleet.run(60), "b StartTrial");
    assert_eq!(fleet.images("b"), ["good:0", "good:0", "good:1"]);
    assert_eq!(fleet.status(), "0/3 Progressing Updating /b");
    assert_eq!(fleet.run(600), "b Promote, c StartTrial, c Promote, a StartTrial, a Promote");
    assert_eq!(fleet.status(), "3/3 RolledOut ");
}

#[test]
fn several_go_at_once_only_after_the_first() {
    let mut fleet = Fleet::new(&[2, 2, 2, 2]);
    fleet.define("good:1", 2);
    assert_eq!(fleet.run(60), "a StartTrial");
    assert_eq!(fleet.run(70), "a Promote, b StartTrial, c StartTrial");
}

#[test]
fn a_failed_first_trial_stops_the_rollout_until_an_edit_or_a_retry() {
    for image in ["bad:1", "late:1"] {
        let mut fleet = Fleet::new(&[2, 2]);
        fleet.define(image, 1);
        assert_eq!(fleet.run(2000), "a StartTrial, a Fail, a DeletePod");
        assert_eq!(
            fleet.status(),
            "0/2 TrialFailed The rollout has stopped. Withdrawn from /a: a-2: CrashLoopBackOff"
        );
        fleet.cluster("a").failure = None;
        assert_eq!(fleet.run(2000), "a StartTrial, a Fail, a DeletePod");
        fleet.define("good:0", 1);
        assert_eq!(fleet.run(100), "a ForgetFailure");
        assert_eq!(fleet.status(), "2/2 RolledOut ");
    }
}

#[test]
fn a_later_failure_is_that_clusters_own() {
    let mut fleet = Fleet::new(&[2, 2, 2]);
    fleet.define("good:1", 1);
    while fleet.images("b") != ["good:0", "good:1"] {
        fleet.run(10);
    }
    fleet.break_sidecar("b-2");
    assert_eq!(fleet.run(600), "b Fail, b DeletePod, c StartTrial, c Promote");
    assert_eq!(fleet.status(), "2/3 TrialFailed Withdrawn from /b: b-2: CrashLoopBackOff");
}

#[test]
fn a_sidecar_that_fails_after_its_trial_stops_the_rollout_but_not_the_cure() {
    for (pod, cure) in [("a-2", "a StartTrial, a DeletePod, a Promote"), ("a-1", "a Adopt")] {
        let mut fleet = Fleet::new(&[2, 2]);
        fleet.define("good:1", 1);
        while fleet.images("a") != ["good:1", "good:1"] {
            fleet.run(10);
        }
        fleet.streams = false;
        fleet.break_sidecar(pod);
        assert_eq!(fleet.run(2000), "");
        assert_eq!(
            fleet.status(),
            format!("1/2 SidecarFailing The rollout has stopped. /{pod}: CrashLoopBackOff")
        );
        fleet.define("good:0", 1);
        assert_eq!(fleet.run(600), cure);
    }
}

#[test]
fn a_primary_whose_sidecar_fails_hands_over_to_a_sound_replica() {
    let changes: [(Change, &str); 7] = [
        (|_| {}, "a-2"),
        (|fleet| fleet.pod("a-2").crashed = Some(fleet.now), "a-3"),
        (|fleet| ["a-2", "a-3"].into_iter().for_each(|name| fleet.break_sidecar(name)), "a-1"),
        (|fleet| fleet.pod("a-1").failure = None, "a-1"),
        (|fleet| fleet.cluster("a").is_paused = true, "a-1"),
        (|fleet| fleet.cluster("a").is_changing_primary = true, "a-1"),
        (|fleet| fleet.cluster("a").phase = Phase::PluginError, "a-1"),
    ];
    for (position, (change, primary)) in changes.into_iter().enumerate() {
        let mut fleet = Fleet::new(&[3]);
        fleet.break_sidecar("a-1");
        change(&mut fleet);
        fleet.run_operator();
        assert_eq!(fleet.cluster("a").primary, primary, "{position}");
    }
}

/// Its primary's node is lost while the plugin is unreachable.
fn blocked_fleet() -> Fleet {
    let mut fleet = Fleet::new(&[2]);
    (fleet.cluster("a").is_plugin_away, fleet.pod("a-1").ready_since) = (true, None);
    fleet
}

#[test]
fn an_unreachable_plugin_is_bypassed_only_where_that_lets_a_failover_go_on() {
    let changes: [(Change, bool); 7] = [
        (|_| {}, true),
        (|fleet| fleet.cluster("a").is_plugin_away = false, false),
        (
            |fleet| {
                (fleet.pod("a-1").ready_since, fleet.pod("a-1").is_labelled_primary) = (Some(fleet.now), true)
            },
            false,
        ),
        (|fleet| fleet.pod("a-2").ready_since = None, false),
        (|fleet| fleet.cluster("a").is_paused = true, false),
        (|fleet| fleet.cluster("a").entry = Entry::Off, false),
        (
            |fleet| {
                fleet.cluster("a").assignment.as_mut().unwrap().sidecars.get_mut(NAME).unwrap().essential =
                    true
            },
            false,
        ),
    ];
    for (position, (change, is_bypassed)) in changes.into_iter().enumerate() {
        let mut fleet = blocked_fleet();
        change(&mut fleet);
        fleet.run_operator();
        assert_eq!(fleet.cluster("a").bypassed.is_some(), is_bypassed, "{position}");
    }
}

#[test]
fn a_bypass_lasts_until_the_service_has_a_primary_and_is_not_fought_over() {
    let mut fleet = blocked_fleet();
    assert_eq!(fleet.run(10), "a Bypass");
    fleet.cluster("a").entry = Entry::On(None);
    assert_eq!(fleet.run(20), "");
    assert_eq!(fleet.run(600), "a EndBypass, a Bypass");
    fleet.cluster("a").primary = "a-2".into();
    assert_eq!(fleet.run(10), "");
    fleet.pod("a-2").is_labelled_primary = true;
    assert_eq!(fleet.run(600), "a EndBypass");
}

#[test]
fn a_crash_loop_stops_the_rollout_between_two_crashes_too_and_a_reboot_does_not() {
    let after_a_run_of = |seconds: i64| {
        let end = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(100);
        let run = json!({"startedAt": end - SignedDuration::from_secs(seconds), "finishedAt": end});
        let status = json!({"name": NAME, "restartCount": 5, "lastState": {"terminated": run}});
        let injected = json!({"definitions": {}, "containers": [NAME], "volumes": []}).to_string();
        let metadata = json!({"annotations": {"mainstay.dev/injected": injected}});
        Instance::of(&json!({"metadata": metadata, "status": {"containerStatuses": [status]}}))
    };
    assert_eq!((after_a_run_of(86400).failure, after_a_run_of(86400).crashed), (None, None));
    let mut fleet = Fleet::new(&[2, 2]);
    fleet.define("good:1", 1);
    assert_eq!(fleet.run(80), "a StartTrial, a Promote");
    fleet.pod("a-2").crashed = after_a_run_of(90).crashed;
    assert_eq!(fleet.run(600), "");
    assert_eq!(fleet.run(200), "b StartTrial, b Promote");
}

#[test]
fn the_time_that_the_old_pod_takes_to_stop_does_not_count_against_a_trial() {
    let mut fleet = Fleet::new(&[2]);
    fleet.cluster("a").stop_delay = SignedDuration::from_mins(30);
    fleet.define("good:1", 1);
    fleet.run_operator();
    fleet.pod("a-2").ready_since = None;
    assert_eq!(fleet.run(1800), "a StartTrial");
    fleet.state.records.remove(&POD.id("", "a-2"));
    assert_eq!(fleet.run(100), "a Promote");
}

#[test]
fn a_cluster_that_is_unwell_or_paused_is_passed_over() {
    let mut fleet = Fleet::new(&[2, 2, 2]);
    fleet.pod("a-2").ready_since = None;
    fleet.cluster("b").is_paused = true;
    fleet.define("good:1", 1);
    assert_eq!(fleet.run(2000), "c StartTrial, c Promote");
    assert_eq!(fleet.status(), "1/3 Waiting /a is not healthy; /b is hibernated, fenced or not reconciled");
}

#[test]
fn a_cluster_that_loses_a_node_holds_the_next_up_only_until_the_deadline() {
    let mut fleet = Fleet::new(&[3, 2]);
    fleet.define("good:1", 1);
    assert_eq!(fleet.run(80), "a StartTrial, a Promote");
    fleet.pod("a-1").ready_since = None;
    assert_eq!(fleet.run(580), "");
    assert_eq!(fleet.run(200), "b StartTrial, b Promote");
}

#[test]
fn a_trial_whose_replica_becomes_the_primary_first_moves_to_another() {
    let mut fleet = Fleet::new(&[2]);
    fleet.define("good:1", 1);
    fleet.run_operator();
    fleet.cluster("a").primary = "a-2".into();
    assert_eq!(fleet.run(30), "a StartTrial, a Abandon, a StartTrial");
    assert_eq!(fleet.images("a"), ["good:1", "good:0"]);
}

#[test]
fn a_missing_or_invalid_definition_or_a_misspelt_name_strips_nothing() {
    let changes: [Change; 4] = [
        |fleet| (fleet.cluster("a").names, fleet.cluster("a").entry) = (Vec::new(), Entry::Invalid),
        |fleet| fleet.define("", 1),
        |fleet| drop(fleet.state.records.remove(&DEFINITION.id("", NAME))),
        |fleet| fleet.cluster("a").names = vec!["agnet".into()],
    ];
    for change in changes {
        let mut fleet = Fleet::new(&[2]);
        change(&mut fleet);
        assert_eq!(fleet.run(600), "");
    }
}

#[test]
fn a_stuck_replica_is_deleted_only_where_another_would_be_made() {
    let changes: [(Change, bool); 6] = [
        (|_| {}, true),
        (|fleet| fleet.cluster("a").is_paused = true, false),
        (|fleet| fleet.cluster("a").phase = Phase::PluginError, false),
        (|fleet| fleet.cluster("a").is_changing_primary = true, false),
        (|fleet| fleet.cluster("a").entry = Entry::Invalid, false),
        (|fleet| fleet.break_sidecar("a-1"), false),
    ];
    for (position, (change, is_deleted)) in changes.into_iter().enumerate() {
        let mut fleet = Fleet::new(&[2]);
        fleet.break_sidecar("a-2");
        fleet.cluster("a").entry = Entry::Off;
        change(&mut fleet);
        fleet.run_operator();
        assert_eq!(fleet.images("a")[1].is_empty(), is_deleted, "{position}");
    }
}

#[test]
fn in_any_order_of_events_no_bad_edit_reaches_a_primary_with_replicas_and_the_last_good_one_reaches_all() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes: Vec<usize> = (0..random.usize(1..5)).map(|_| random.usize(1..4)).collect();
        let mut fleet = Fleet::new(&sizes);
        let names: Vec<String> = ('a'..).take(sizes.len()).map(String::from).collect();
        for round in 0..200 {
            match random.u8(..20) {
                0 => fleet.define(&format!("{}:{round}", random.choice(["good", "bad", "late"]).unwrap()), 1),
                // The operator is away for a moment.
                1..5 => fleet.run_cloudnative_pg(),
                _ => drop(fleet.run(10)),
            }
            assert!(fleet.changing() <= 1, "seed {seed}");
            for images in names.iter().map(|name| fleet.images(name)).filter(|images| images.len() > 1) {
                assert!(images[0].is_empty() || images[0].starts_with("good"), "seed {seed}: {images:?}");
            }
        }
        fleet.define("good:last", 1);
        fleet.run(1000);
        assert!(
            names.iter().flat_map(|name| fleet.images(name)).all(|image| image == "good:last"),
            "seed {seed}"
        );
    }
}
