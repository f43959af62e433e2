use proptest::prelude::*;
use serde_json::json;

use super::*;

const DEPLOYMENT: GroupKind = ("apps", "Deployment");
const WIDGET: GroupKind = ("example.com", "Widget");
/// The rollout wrote the object at second 1000, and it is now 1100.
const WRITTEN: i64 = 1000;
const NOW: i64 = 1100;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A pod in words: `old` or `new` for its age and revision, and then any of the states below.
fn pod(kind: GroupKind, index: usize, words: &str, now: Instant) -> (Arc<Pod>, Option<Timestamp>) {
    let has = |word: &str| words.split(' ').any(|found| found == word);
    let revision = if has("old") || has("same") {
        "a"
    } else if has("abandoned") {
        "c"
    } else {
        "b"
    };
    let generation = if has("abandoned") {
        "4"
    } else if has("old") {
        "1"
    } else {
        "5"
    };
    let created = at(if has("new") { WRITTEN } else { 0 });
    let owner = match kind {
        DEPLOYMENT => {
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("w-{revision}"), "controller": true})
        }
        (group, kind) => {
            json!({"apiVersion": format!("{group}/v1"), "kind": kind, "name": "w", "controller": true})
        }
    };
    let exited = json!({"terminated": {"exitCode": 1, "reason": "Error", "message": "password=hunter2"}});
    let waiting = |reason: &str, message: &str| json!({"waiting": {"reason": reason, "message": message}});
    let ready_at = at(if has("fresh") { NOW - 4 } else { created.as_second() });
    let state = match () {
        () if has("unpullable") => waiting("ImagePullBackOff", "Back-off pulling image"),
        () if has("creating") => waiting("ContainerCreating", ""),
        () if has("backoff") => waiting("CrashLoopBackOff", "back-off 10s"),
        () if has("exited") => exited.clone(),
        () => json!({"running": {"startedAt": ready_at}}),
    };
    let is_ready =
        state["running"].is_object() && !["unready", "unplaced", "lost", "felled"].into_iter().any(has);
    let restarts = words.split(' ').find_map(|word| word.parse::<u8>().ok()).unwrap_or(0);
    let object = json!({
        "metadata": {
            "name": format!("w-{index}"), "creationTimestamp": created, "ownerReferences": [owner],
            "deletionTimestamp": has("going").then_some(at(WRITTEN)),
            "labels": {"pod-template-hash": revision, "controller-revision-hash": revision, "pod-template-generation": generation},
        },
        "spec": {"nodeName": format!("n{index}")},
        "status": {
            "phase": if has("ended") { "Failed" } else if has("creating") { "Pending" } else { "Running" },
            "conditions": [
                {"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": if has("relapsed") { at(NOW - 1) } else { ready_at }},
                {"type": "PodScheduled", "status": if has("unplaced") { "False" } else { "True" }, "reason": "Unschedulable", "message": "0/3 nodes"},
            ],
            "containerStatuses": [{"name": "c", "restartCount": restarts, "state": state, "lastState": exited}],
        },
    });
    let lost_at = if has("felled") { Some(at(WRITTEN + 50)) } else { has("lost").then_some(at(500)) };
    (Arc::new(Pod::of(&object, now, at(NOW)).unwrap()), lost_at)
}

struct Case<'a> {
    kind: GroupKind<'a>,
    spec: Value,
    status: Value,
    /// `None` if nothing is observed.
    pods: Option<&'a [&'a str]>,
    expects: Expectation,
    past: Past,
    settle: u64,
}

impl<'a> Case<'a> {
    fn at_rest(kind: GroupKind<'a>, spec: Value, status: Value) -> Self {
        Self {
            kind,
            spec,
            status,
            pods: Some(&[]),
            expects: Expectation::default(),
            past: Past::default(),
            settle: 10,
        }
    }

    /// With the numbers of pods that are wanted, exist, are updated and are available.
    fn rolling(
        kind: GroupKind<'a>,
        [wanted, total, updated, available]: [i64; 4],
        pods: &'a [&'a str],
    ) -> Self {
        let status = json!({
            "observedGeneration": 2, "replicas": total, "updatedReplicas": updated, "availableReplicas": available,
            "desiredNumberScheduled": wanted, "updatedNumberScheduled": updated, "numberAvailable": available,
            "currentRevision": "a", "updateRevision": "b",
        });
        let past = Past { is_rolling_out: true, written_at: Some(at(WRITTEN)), ..Past::default() };
        Self { pods: Some(pods), past, ..Self::at_rest(kind, json!({"replicas": wanted}), status) }
    }

    fn ask<T>(&self, question: impl FnOnce(&Subject) -> T) -> T {
        let now = Instant::now();
        let metadata = json!({"generation": 2, "applied": at(WRITTEN - 1), "template": "5"});
        let status_view = json!({"metadata": metadata, "spec": self.spec, "status": self.status});
        let observed = self.pods.map(|pods| Observed {
            pods: pods.iter().enumerate().map(|(index, words)| pod(self.kind, index, words, now)).collect(),
            warnings: Vec::new(),
            has_load_balancers: !pods.is_empty(),
        });
        let (observed, settle) = (observed.as_ref(), Duration::from_secs(self.settle));
        question(&Subject {
            status_view: &status_view,
            expects: &self.expects,
            observed,
            past: self.past,
            settle,
            now,
        })
    }

    fn verdict(&self) -> String {
        self.ask(|subject| match check(self.kind, subject) {
            Health::Healthy => "healthy".into(),
            Health::Waiting(why) => why,
            Health::Growing(why) => format!("growing: {why}"),
            Health::WaitingUntil(why, time) => format!("{why}, for {:?}", time - subject.now),
            Health::CrashLoop { why, is_down } => format!("{}: {why}", if is_down { "down" } else { "up" }),
            Health::Failed(why) => format!("failed: {why}"),
            Health::Needs(need) => format!("needs {need:?}"),
        })
    }
}

#[test]
fn workloads_pass_only_when_rolled_out_at_the_current_generation() {
    let stalled = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    let two = json!({"replicas": 2});
    let partitioned = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let on_delete = json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}});
    let pods =
        |total, updated, available| Case::rolling(DEPLOYMENT, [total, total, updated, available], &[]).status;
    for (kind, spec, status, expected) in [
        ("Deployment", &two, pods(2, 2, 2), "healthy"),
        ("Deployment", &two, pods(3, 2, 3), "1 old pod left"),
        ("Deployment", &two, pods(2, 1, 2), "1 of 2 pods updated"),
        ("Deployment", &two, pods(2, 2, 1), "1 of 2 pods available"),
        (
            "Deployment",
            &two,
            json!({"observedGeneration": 1, "conditions": stalled}),
            "its controller has not seen generation 2",
        ),
        (
            "Deployment",
            &two,
            json!({"observedGeneration": 2, "conditions": stalled}),
            "failed: 0 of 2 pods updated; Progressing is False (ProgressDeadlineExceeded)",
        ),
        ("Deployment", &json!({"replicas": 0}), pods(0, 0, 0), "healthy"),
        ("DaemonSet", &json!({}), pods(3, 3, 3), "healthy"),
        ("DaemonSet", &json!({}), pods(3, 2, 3), "2 of 3 pods updated"),
        ("DaemonSet", &on_delete, pods(3, 0, 3), "healthy"),
        ("StatefulSet", &two, pods(2, 1, 2), "1 of 2 pods updated"),
        ("StatefulSet", &partitioned, pods(2, 1, 2), "healthy"),
        ("StatefulSet", &on_delete, pods(2, 0, 1), "1 of 2 pods available"),
    ] {
        assert_eq!(Case::at_rest(("apps", kind), spec.clone(), status).verdict(), expected, "{kind}");
    }
}

#[test]
fn pods_are_asked_for_only_while_a_workload_rolls_out_or_is_unhealthy() {
    let (rolling, recovering) =
        (Past { is_rolling_out: true, ..Past::default() }, Past { was_unhealthy: true, ..Past::default() });
    for (counts, past, settle, expected) in [
        ([1, 1, 1, 1], Past::default(), 10, "healthy"),
        ([1, 1, 1, 0], Past::default(), 0, "needs Pods"),
        ([1, 1, 1, 1], rolling, 10, "needs Pods"),
        ([1, 1, 1, 1], recovering, 10, "needs Pods"),
        ([1, 1, 1, 1], rolling, 0, "healthy"),
        ([0, 0, 0, 0], rolling, 10, "healthy"),
    ] {
        assert_eq!(
            Case { pods: None, past, settle, ..Case::rolling(DEPLOYMENT, counts, &[]) }.verdict(),
            expected
        );
    }
}

#[test]
fn a_new_pod_counts_once_it_has_stayed_up() {
    const SETTLING: &str = "its pods have not been ready for 10 s yet";
    const RESTARTED: &str = "container c: restarted 3 times, last after exit code 1 (Error)";
    for (available, pods, expected) in [
        (1, &[][..], "healthy".to_owned()),
        (1, &["new"], "healthy".into()),
        (1, &["old fresh"], "healthy".into()),
        (1, &["new fresh", "old going"], format!("{SETTLING}, for 7s")),
        (1, &["new exited"], format!("{SETTLING}; pod w-0: container c: exit code 1 (Error)")),
        (1, &["new 5"], "healthy".into()),
        (
            0,
            &["new backoff 1"],
            "0 of 1 pods available; pod w-0: container c: CrashLoopBackOff after exit code 1 (Error)".into(),
        ),
        (0, &["new exited 2"], "down: pod w-0 keeps crashing: container c: exit code 1 (Error)".into()),
        (1, &["new fresh 3"], format!("up: pod w-0 keeps crashing: {RESTARTED}")),
        // The release that is being replaced, or only scaled, is not this rollout's failure.
        (
            0,
            &["old exited 9", "new creating"],
            "0 of 1 pods available; pod w-0: container c: exit code 1 (Error)".into(),
        ),
        (
            0,
            &["old", "new same exited 9"],
            "0 of 1 pods available; pod w-1: container c: exit code 1 (Error)".into(),
        ),
        (1, &["old fresh 3"], format!("{SETTLING}; pod w-0: {RESTARTED}, for 7s")),
    ] {
        assert_eq!(Case::rolling(DEPLOYMENT, [1, 1, 1, available], pods).verdict(), expected, "{pods:?}");
    }
}

#[test]
fn the_cause_is_given_in_the_words_of_kubernetes() {
    for (words, expected) in [
        ("new unpullable", "container c: ImagePullBackOff: Back-off pulling image"),
        ("new unplaced", "Unschedulable: 0/3 nodes"),
        ("new creating", "container c: ContainerCreating"),
    ] {
        let found = Case::rolling(DEPLOYMENT, [1, 2, 1, 1], &["old", words, "new ended exited"]).verdict();
        assert_eq!(found, format!("1 old pod left; pod w-1: {expected}"));
    }
}

#[test]
fn pods_on_lost_nodes_are_left_out_and_the_rest_must_work() {
    for (kind, counts, pods, expected) in [
        (DAEMON_SET, [3, 3, 2, 2], &["new", "new", "old going lost"][..], "healthy"),
        (DAEMON_SET, [3, 3, 3, 2], &["new", "new", "new creating lost"], "healthy"),
        (DAEMON_SET, [3, 3, 2, 2], &["new", "new", "old going felled"], "healthy"),
        (
            DAEMON_SET,
            [3, 3, 0, 2],
            &["old", "old", "old going lost"],
            "0 of 2 pods updated; node n2 is not Ready",
        ),
        (DAEMON_SET, [3, 3, 2, 2], &["new", "old", "new lost"], "1 of 2 pods updated; node n2 is not Ready"),
        (DAEMON_SET, [2, 2, 1, 1], &["old", "new lost"], "0 of 1 pods updated; node n1 is not Ready"),
        (DAEMON_SET, [3, 2, 1, 1], &["new", "old going lost"], "1 of 2 pods updated; node n1 is not Ready"),
        (
            DAEMON_SET,
            [3, 3, 3, 1],
            &["new", "new creating", "new unpullable lost"],
            "1 of 2 pods available; pod w-1: container c: ContainerCreating; node n2 is not Ready",
        ),
        // Its own new pod may have taken the node down.
        (DAEMON_SET, [2, 2, 2, 1], &["new", "new felled"], "1 of 2 pods available; node n1 is not Ready"),
        (DEPLOYMENT, [2, 2, 2, 1], &["new", "new felled"], "healthy"),
        (
            DEPLOYMENT,
            [2, 2, 2, 1],
            &["new", "new unready", "new going lost"],
            "1 of 2 pods available; node n2 is not Ready",
        ),
        (
            DEPLOYMENT,
            [2, 2, 2, 0],
            &["new lost", "new lost"],
            "0 of 1 pods available; nodes n0, n1 are not Ready",
        ),
        (STATEFUL_SET, [2, 2, 1, 1], &["old going lost", "new"], "healthy"),
        (STATEFUL_SET, [2, 2, 1, 1], &["old", "new lost"], "0 of 1 pods updated; node n1 is not Ready"),
    ] {
        assert_eq!(Case::rolling(kind, counts, pods).verdict(), expected, "{kind:?} {pods:?}");
    }
    let mut canary = Case::rolling(STATEFUL_SET, [3, 3, 0, 2], &["old lost", "old", "old"]);
    canary.spec["updateStrategy"] = json!({"rollingUpdate": {"partition": 2}});
    assert_eq!(canary.verdict(), "0 of 1 pods updated; node n0 is not Ready");
    // The lost node's taint has taken it out of the wanted two, so the missing pod is a live node's.
    let mut case = Case::rolling(DAEMON_SET, [2, 1, 1, 1], &["new", "old lost"]);
    case.status["numberMisscheduled"] = 1.into();
    assert_eq!(case.verdict(), "1 of 2 pods updated; node n1 is not Ready");
}

#[test]
fn a_daemon_set_may_have_no_pods_but_not_lose_them_all() {
    let mut case = Case::rolling(DAEMON_SET, [0, 0, 0, 0], &[]);
    assert_eq!(case.verdict(), "healthy");
    case.past.had_pods = true;
    assert!(case.verdict().starts_with("failed: it had pods"));
}

#[test]
fn only_a_broken_pod_of_another_revision_is_stuck() {
    let stuck = |pods, strategy: Value, is_rolling_out| {
        let mut case = Case::rolling(STATEFUL_SET, [2, 2, 0, 1], pods);
        (case.spec["updateStrategy"], case.past.is_rolling_out) = (strategy, is_rolling_out);
        case.ask(|subject| stuck_pod(STATEFUL_SET, subject).map(|pod| pod.name.to_string()))
    };
    for (pods, expected) in [
        (&["old", "abandoned unpullable"][..], Some("w-1")),
        (&["old", "abandoned unready"], Some("w-1")),
        (&["old backoff 4", "old creating"], Some("w-0")),
        (&["old unready", "old creating"], Some("w-1")),
        // Pods that still run go one at a time.
        (&["abandoned unready", "abandoned unready"], Some("w-0")),
        (&["abandoned unready going", "abandoned unready"], None),
        (&["new ended", "abandoned unready"], None),
        (&["new unready", "abandoned unready"], None),
        (&["new", "abandoned unready"], Some("w-1")),
        (&["old", "old unready"], None),
        (&["old", "abandoned"], None),
        (&["old", "new unpullable"], None),
        (&["old", "abandoned unpullable going"], None),
        (&["old", "abandoned lost"], None),
    ] {
        assert_eq!(stuck(pods, json!({}), true).as_deref(), expected, "{pods:?}");
    }
    let broken = &["old", "abandoned unpullable"];
    assert_eq!(stuck(broken, json!({}), false), None);
    assert_eq!(stuck(broken, json!({"type": "OnDelete"}), true), None);
    assert_eq!(stuck(broken, json!({"rollingUpdate": {"partition": 2}}), true), None);
}

#[test]
fn a_daemon_set_goes_on_one_node_at_a_time_past_nodes_that_were_lost_before() {
    for (budget, [updated, available], pods, expected) in [
        (json!(1), [0, 2], &["old", "old", "old going lost"][..], Some("w-0")),
        (json!("10%"), [1, 2], &["new", "old", "old going lost"], Some("w-1")),
        // On the way back, the first pod is the current one.
        (json!(1), [2, 2], &["old", "abandoned", "old going lost"], Some("w-1")),
        (json!(1), [3, 2], &["old", "old", "old going lost"], None),
        (json!(1), [2, 2], &["new", "new", "old going lost"], None),
        (json!(1), [0, 2], &["old going", "old", "old going lost"], None),
        (json!(1), [0, 2], &["old", "old going lost"], None),
        (json!(1), [1, 1], &["new unready", "old", "old going lost"], None),
        (json!(1), [1, 1], &["new", "old", "old going lost"], None),
        (json!(1), [0, 2], &["old", "old", "old going felled"], None),
        (json!(1), [0, 3], &["old", "old", "old"], None),
        (json!(2), [0, 2], &["old", "old", "old going lost"], None),
        (json!(0), [0, 2], &["old", "old", "old going lost"], None),
    ] {
        let mut case = Case::rolling(DAEMON_SET, [3, 3, updated, available], pods);
        case.spec["updateStrategy"] = json!({"rollingUpdate": {"maxUnavailable": budget}});
        let found = case.ask(|subject| stuck_pod(DAEMON_SET, subject).map(|pod| pod.name.to_string()));
        assert_eq!(found.as_deref(), expected, "{budget} {pods:?}");
    }
}

#[test]
fn a_change_that_is_seen_is_timed_by_this_process() {
    let (now, later) = (Instant::now(), Instant::now() + Duration::from_secs(5));
    let seen = |words| Pod::clone(&pod(DEPLOYMENT, 0, words, now).0);
    // The node's clock says that it has been ready for 100 s.
    assert_eq!(seen("new").following(Some(&seen("new creating")), later).ready_since, Some(later));
    assert_eq!(seen("new 1").following(Some(&seen("new")), later).ready_since, Some(later));
    assert_eq!(seen("new").following(Some(&seen("new")), later).ready_since, seen("new").ready_since);
}

#[test]
fn a_job_between_retries_has_not_failed() {
    let job =
        |status: Value, pods| Case { pods: Some(pods), ..Case::at_rest(JOB, json!({}), status) }.verdict();
    let ended = |kind: &str| json!({"conditions": [{"type": kind, "status": "True"}]});
    assert_eq!(job(json!({"failed": 1}), &[]), "not complete: 0 active, 0 succeeded, 1 failed");
    assert!(job(json!({"active": 1}), &["new backoff 5"]).starts_with("not complete: 1 active"));
    assert_eq!(job(ended("Complete"), &[]), "healthy");
    assert_eq!(
        job(ended("Failed"), &["new ended exited"]),
        "failed: Failed is True; pod w-0: container c: exit code 1 (Error)"
    );
}

#[test]
fn a_pod_is_at_work_only_while_a_container_other_than_a_sidecar_runs() {
    let state = |runs: bool| if runs { json!({"running": {}}) } else { json!({"waiting": {}}) };
    for (sidecar, init, main, expected) in [
        (true, false, false, false),
        (true, true, false, true),
        (false, false, true, true),
        (false, false, false, false),
    ] {
        let pod = json!({
            "spec": {"initContainers": [{"name": "sidecar", "restartPolicy": "Always"}, {"name": "init"}]},
            "status": {
                "phase": "Running",
                "initContainerStatuses": [{"name": "sidecar", "state": state(sidecar)}, {"name": "init", "state": state(init)}],
                "containerStatuses": [{"name": "main", "state": state(main)}],
            },
        });
        assert_eq!(pod::is_at_work(&pod), expected);
    }
}

/// `Type=Status` words, each with `@N` if it names a generation, after `N` for the status's own.
fn widget(words: &str) -> Case<'static> {
    let condition = |word: &str| {
        let (kind, rest) = word.split_once('=')?;
        let (status, seen) =
            rest.split_once('@').map_or((rest, None), |(status, seen)| (status, seen.parse::<i64>().ok()));
        Some(json!({"type": kind, "status": status, "observedGeneration": seen}))
    };
    let seen = words.split(' ').find_map(|word| word.parse::<i64>().ok());
    let conditions: Vec<Value> = words.split(' ').filter_map(condition).collect();
    Case::at_rest(WIDGET, json!({}), json!({"observedGeneration": seen, "conditions": conditions}))
}

#[test]
fn a_custom_resource_is_judged_by_the_conventions() {
    const UNSEEN: &str = "its controller has not seen generation 2";
    for (words, expected, is_current) in [
        ("", "healthy", false),
        ("Synced=False", "healthy", false),
        ("Accepted=True@1", "healthy", false),
        ("Accepted=True@2", "healthy", true),
        ("Ready=True", "healthy", false),
        ("Ready=True@1", UNSEEN, false),
        ("1 Ready=True Stalled=True", UNSEEN, true),
        ("2 Ready=False", "Ready is False", true),
        ("2 Ready=True Reconciling=True Stalled=True", "Reconciling is True", true),
        ("2 Ready=False Stalled=True", "failed: Stalled is True", true),
        ("2 Ready=False Stalled=True@1", "Ready is False", true),
    ] {
        assert_eq!(
            (&*widget(words).verdict(), widget(words).ask(has_reacted)),
            (expected, is_current),
            "{words}"
        );
    }
}

#[test]
fn a_named_condition_replaces_the_conventions() {
    for (kind, status, words, expected) in [
        ("Synced", "True", "Synced=True Ready=False", "healthy"),
        ("Ready", "True", "", "has no Ready condition yet"),
        ("Ready", "True", "1 Ready=True", "its controller has not seen generation 2"),
        ("Stalled", "False", "2", "healthy"),
        ("Stalled", "False", "1", "its controller has not seen generation 2"),
        ("Stalled", "False", "Stalled=True", "Stalled is True"),
        ("Degraded", "False", "", "has no Degraded condition yet"),
    ] {
        let expects = Expectation { condition: Some((kind.into(), status.into())), ..Expectation::default() };
        assert_eq!(Case { expects, ..widget(words) }.verdict(), expected, "{kind} {words}");
    }
}

#[test]
fn a_load_balancer_is_waited_for_only_where_others_have_addresses() {
    let (some, none) = (Some(&["new"][..]), Some(&[][..]));
    for (kind, ingress, others, expected) in [
        ("ClusterIP", json!([]), None, "healthy"),
        ("LoadBalancer", json!([{"hostname": "a"}]), None, "healthy"),
        ("LoadBalancer", json!([]), None, "needs LoadBalancers"),
        ("LoadBalancer", json!([]), none, "healthy"),
        ("LoadBalancer", json!([]), some, "its load balancer has no address yet"),
    ] {
        let status = json!({"loadBalancer": {"ingress": ingress}});
        assert_eq!(
            Case { pods: others, ..Case::at_rest(SERVICE, json!({"type": kind}), status) }.verdict(),
            expected
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// With the status that the controller would write for these pods.
    #[test]
    fn a_lost_node_never_excuses_a_live_one(
        kind in prop::sample::select(&[DAEMON_SET, DEPLOYMENT, STATEFUL_SET][..]),
        pods in prop::collection::vec(
            prop::sample::select(&["new", "new", "new", "old", "new fresh", "new unready", "old lost", "new lost", "old going lost"][..]),
            1..5,
        ),
    ) {
        let count = |test: fn(&str) -> bool| pods.iter().filter(|words| test(words)).count() as i64;
        let all = pods.len() as i64;
        let counts = [all, all, count(|words| words.starts_with("new")), count(|words| !words.contains("lost") && !words.contains("unready"))];
        if Case::rolling(kind, counts, &pods).verdict() == "healthy" {
            prop_assert!(pods.iter().all(|words| *words == "new" || words.contains("lost")) && pods.contains(&"new"));
        }
    }
}

#[test]
fn a_soak_tells_more_pods_that_are_starting_from_pods_in_trouble() {
    for (pods, is_growing) in [
        (&["new"][..], true),
        (&["new", "new creating"], true),
        (&["new", "new unready"], true),
        (&["new", "new unready relapsed"], false),
        (&["new", "new backoff 1"], false),
        (&["new creating", "new creating"], false),
    ] {
        let mut case = Case::rolling(DEPLOYMENT, [2, 2, 2, 1], pods);
        assert!(!case.verdict().starts_with("growing"));
        case.past = Past { is_rolling_out: false, is_soaking: true, ..case.past };
        assert_eq!(case.verdict().starts_with("growing: 1 of 2"), is_growing, "{pods:?}: {}", case.verdict());
    }
}
