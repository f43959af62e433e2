//! Installs, upgrades and repairs, against the floor and kubectl.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    admission, cvo,
    generated::Release,
    latency::Latency,
    memory::SETTLING,
    profile::Profile,
    rig::{CONCURRENCY, Rig},
    support::{
        control_plane::PROGRAMS,
        objects::cluster_object,
        operator::Operator,
        process::succeeds,
        webhook::{Caller, POD_HOOK, ca_bundle, review},
    },
    table::{Table, millis},
};

const ROUNDS: usize = 7;
/// In times the floor.
const INSTALL_TARGET: f64 = 1.2;
const ROUND_TRIP: Duration = Duration::from_millis(20);
/// Waiting varies less than work does.
const DISTANT_ROUNDS: usize = 3;
const WIDER: &str = "--concurrency=64";
const DRIFT_SAMPLES: usize = 200;
/// Longer than a watch lives, so that reopening them is part of what is counted.
const REST: Duration = Duration::from_secs(70);

/// An install, an upgrade that changes everything, and the return of 500 objects.
type Steps = [(Profile, usize); 3];

fn deletable(objects: &[Value]) -> Vec<Value> {
    let kinds = ["ConfigMap", "Role", "RoleBinding", "ClusterRole"];
    objects
        .iter()
        .filter(|object| kinds.iter().any(|kind| object["kind"] == *kind))
        .take(500)
        .cloned()
        .collect()
}

fn floor(releases: &[Release]) -> Steps {
    let (rig, objects) = (Rig::new(), [releases[0].objects(), releases[1].objects()]);
    let [install, upgrade] = objects.each_ref().map(|objects| rig.profile(|| rig.apply(objects)));
    let doomed = deletable(&objects[1]);
    rig.delete(&doomed);
    [install, upgrade, rig.profile(|| rig.apply(&doomed))]
}

fn checked_floor(release: &Release) -> (Profile, usize) {
    let (rig, objects) = (Rig::new(), release.objects());
    rig.profile(|| rig.check_and_apply(&objects))
}

fn kubectl(releases: &[Release]) -> [(Duration, usize); 2] {
    let rig = Rig::new();
    [&releases[0], &releases[1]].map(|release| {
        let (folder, objects) = (release.write(&rig).join("release-manifests"), release.objects());
        let mut command = Command::new(PROGRAMS.join("kubectl"));
        command.env("KUBECONFIG", &rig.kubeconfig).env("KUBECACHEDIR", rig.plane.scratch.path.join("cache"));
        rig.time(|| {
            succeeds(command.args(["apply", "--server-side", "-f"]).arg(folder));
            rig.await_rollouts(&objects);
        })
    })
}

fn roll_out(rig: &Rig, release: &Release) -> (Profile, usize) {
    release.write(rig);
    rig.profile(|| rig.roll_out(&release.version))
}

/// The operator is frozen while they are deleted, so that it finds them all gone at once.
fn restore(rig: &Rig, operator: &Operator, doomed: &[Value]) -> (Profile, usize) {
    operator.process.signal("STOP");
    // Each deletion would wait for the frozen release guard, and the Lease would run out.
    rig.delete(&[cluster_object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "mainstay",
    )]);
    std::thread::sleep(Duration::from_millis(200));
    rig.delete(doomed);
    rig.profile(|| {
        operator.process.signal("CONT");
        while operator.metric("mainstay_repairs_total", "") < doomed.len() as f64 {
            std::thread::sleep(Duration::from_millis(10));
        }
    })
}

/// A profile and a count of requests for each round.
type Rounds = Vec<(Profile, usize)>;

fn of_step(rounds: &[Steps], step: usize) -> Rounds {
    rounds.iter().map(|steps| steps[step]).collect()
}

fn median(rounds: &Rounds) -> Profile {
    let mut profiles: Vec<Profile> = rounds.iter().map(|(profile, _)| *profile).collect();
    profiles.sort_by_key(Profile::time);
    profiles[profiles.len() / 2]
}

fn beside_floor(time: Duration, requests: usize, floors: &Rounds) -> String {
    format!("{time:.2?} in {requests} requests; floor {:.2?}", median(floors).time())
}

/// The machine's speed wanders, so each round is held against the floor just before it.
fn compare_rounds(ours: &Rounds, floors: &Rounds) -> (f64, String) {
    let mut ratios: Vec<f64> =
        ours.iter().zip(floors).map(|(ours, floor)| ours.0.time().div_duration_f64(floor.0.time())).collect();
    ratios.sort_by(f64::total_cmp);
    let detail = format!(
        "{}; rounds from {:.2} to {:.2}",
        beside_floor(median(ours).time(), ours[0].1, floors),
        ratios[0],
        ratios[ratios.len() - 1]
    );
    (ratios[ratios.len() / 2], detail)
}

fn judge_rounds(table: &mut Table, measure: &str, limit: f64, ours: &Rounds, floors: &Rounds) {
    let (ratio, detail) = compare_rounds(ours, floors);
    table.judge(measure, ratio, "× floor", limit, detail);
    for (whose, profile) in [("its", median(ours)), ("the floor's", median(floors))] {
        table.note(
            &format!("{measure}: {whose} profile"),
            profile.time().as_secs_f64(),
            " s",
            profile.to_string(),
        );
    }
}

pub fn distant(table: &mut Table) {
    let release = &Release::new(50, 1, 0);
    let from_afar = |install: &dyn Fn(&Rig) -> (Profile, usize)| {
        let rig = Rig::new();
        let proxy = Latency::before(rig.plane.port, ROUND_TRIP);
        install(&rig.through(proxy.port))
    };
    let objects = release.objects();
    let round = |_| {
        let floor = from_afar(&|rig| rig.profile(|| rig.apply(&objects)));
        let least = ROUND_TRIP * (objects.len() / CONCURRENCY) as u32;
        assert!(floor.0.time() >= least, "the proxy delays every request");
        let [ours, wider] = [&[][..], &[WIDER]].map(|flags| {
            from_afar(&|rig| {
                let _operator = rig.operator(flags);
                roll_out(rig, release)
            })
        });
        (floor, ours, wider)
    };
    let (floors, ours, wider): (Rounds, Rounds, Rounds) = (0..DISTANT_ROUNDS).map(round).collect();
    let measure = format!("Install of 1,000 objects, with {ROUND_TRIP:?} of round trip");
    judge_rounds(table, &measure, INSTALL_TARGET, &ours, &floors);
    let (ratio, detail) = compare_rounds(&wider, &floors);
    table.note(&format!("The same with `{WIDER}`"), ratio, "× floor", detail);
}

pub fn small(table: &mut Table) {
    let releases = [Release::new(50, 1, 0), Release::new(50, 2, 1000), Release::new(50, 3, 990)];
    let (objects, cvo) = (releases[1].objects(), cvo::run(table, &releases));
    let (mut checked, mut floors, mut ours, mut last) = (Vec::new(), Vec::new(), Vec::new(), None);
    for _ in 0..ROUNDS {
        drop(last.take());
        checked.push(checked_floor(&releases[0]));
        floors.push(floor(&releases));
        let rig = Rig::new();
        let operator = rig.operator(&[]);
        let install = roll_out(&rig, &releases[0]);
        let installed = operator.process.memory("VmRSS");
        ours.push([install, roll_out(&rig, &releases[1]), restore(&rig, &operator, &deletable(&objects))]);
        last = Some((operator, rig, installed));
    }
    let (operator, rig, installed) = last.unwrap();
    let steps = [
        ("Install of 1,000 objects", INSTALL_TARGET),
        ("Upgrade that changes all, preflight included", 2.25),
        ("500 objects deleted at once", 1.5),
    ];
    for (step, (measure, limit)) in steps.into_iter().enumerate() {
        judge_rounds(table, measure, limit, &of_step(&ours, step), &of_step(&floors, step));
    }
    let (ratio, detail) = compare_rounds(&checked, &of_step(&floors, 0));
    table.note("The floor with the install's dry runs and lists of pods", ratio, "× floor", detail);
    table.install = Some(median(&of_step(&ours, 0)).time());
    let (profile, requests) = roll_out(&rig, &releases[2]);
    table.judge(
        "Upgrade that changes 10",
        requests as f64,
        " requests",
        59.0,
        format!("{:.0?}", profile.time()),
    );
    report_drift(table, "Drift repair", &rig.drift(&objects, DRIFT_SAMPLES, 1));
    table.judge(
        "At rest, besides watches and the Lease",
        rig.requests_at_rest(REST) as f64,
        " requests",
        0.0,
        format!("{REST:?}"),
    );
    let detail = format!("{installed:.1} MiB after the install; {}", memory_detail(&operator));
    table.judge("Memory after all that", operator.process.memory("VmRSS"), " MiB", 25.0, detail);
    drop((operator, rig));
    drift_floor(table, &objects);

    let mut peers = vec![("kubectl apply --server-side", kubectl(&releases))];
    peers.extend(cvo.map(|steps| ("CVO", steps)));
    for (peer, steps) in peers {
        for (step, name) in ["install", "upgrade"].into_iter().enumerate() {
            let floors = of_step(&floors, step);
            let (time, requests) = steps[step];
            let ratio = time.div_duration_f64(median(&floors).time());
            table.note(&format!("{peer}: {name}"), ratio, "× floor", beside_floor(time, requests, &floors));
        }
    }
}

fn drift_floor(table: &mut Table, objects: &[Value]) {
    let rig = Rig::new();
    rig.apply(objects);
    let _repairs = rig.repair_blindly(objects);
    rig.warm_up();
    let repairs = rig.drift(objects, DRIFT_SAMPLES, 1);
    let detail = format!("p99 {:.2} ms; a watch and one apply", millis(&repairs, 99));
    table.note("The floor of drift repair, median", millis(&repairs, 50), " ms", detail);
}

pub fn memory_detail(operator: &Operator) -> String {
    format!(
        "{:.1} MiB anonymous; peak {:.1} MiB",
        operator.process.memory("RssAnon"),
        operator.process.memory("VmHWM")
    )
}

fn report_drift(table: &mut Table, measure: &str, repairs: &[Duration]) {
    table.judge(
        &format!("{measure}, median"),
        millis(repairs, 50),
        " ms",
        20.0,
        format!("{} edits", repairs.len()),
    );
    table.judge(&format!("{measure}, p99"), millis(repairs, 99), " ms", 100.0, String::new());
}

pub fn large(table: &mut Table) {
    let install = |release: &Release| {
        let rig = Rig::new();
        let operator = rig.operator(&[]);
        (roll_out(&rig, release).0.time(), operator, rig)
    };
    let small = table.install.unwrap_or_else(|| install(&Release::new(50, 1, 0)).0);
    let releases = [Release::new(500, 1, 0), Release::new(500, 2, 10_000)];
    let (time, operator, rig) = install(&releases[0]);
    table.judge(
        "Install of 10,000 objects",
        time.div_duration_f64(small),
        "× 1,000",
        11.0,
        format!("{time:.1?}"),
    );
    report_drift(table, "Drift repair among 10,000", &rig.drift(&releases[0].objects(), DRIFT_SAMPLES, 1));
    table.judge(
        "Memory with 10,000",
        operator.process.memory("VmRSS"),
        " MiB",
        80.0,
        memory_detail(&operator),
    );

    admission::create_spreads(&rig, &operator, 1);
    let (pod, stop) = (admission::pod(0), AtomicBool::new(false));
    let (mut caller, body) =
        (Caller::connect(operator.webhook_port, &ca_bundle(&rig.plane.api)).unwrap(), review(&pod));
    let direct = || caller.post(POD_HOOK, &body).1["response"]["patch"].is_string();
    let through_server = || {
        let (code, answer) =
            rig.plane.api.call("POST", "/api/v1/namespaces/default/pods?dryRun=All", "json", &pod);
        code == 201 && answer["spec"]["affinity"] != json!(null)
    };
    let (upgrade, loads) = std::thread::scope(|scope| {
        let loads =
            [scope.spawn(|| call_until(&stop, direct)), scope.spawn(|| call_until(&stop, through_server))];
        let upgrade = roll_out(&rig, &releases[1]).0.time();
        stop.store(true, Ordering::Relaxed);
        (upgrade, loads.map(|load| load.join().unwrap()))
    });
    let [(direct, _), (indirect, _)] = &loads;
    let detail = format!(
        "{} calls in {upgrade:.1?}, with {CONCURRENCY} writes at a time",
        direct.len() + indirect.len()
    );
    table.judge(
        "Admission during an upgrade of all 10,000",
        (loads[0].1 + loads[1].1) as f64,
        " failed",
        0.0,
        detail,
    );
    table.note(
        "Its p99 at the webhook",
        millis(direct, 99),
        " ms",
        format!("{:.0} ms for the whole request through the API server", millis(indirect, 99)),
    );
    let (resident, detail) = (operator.process.memory("VmRSS"), memory_detail(&operator));
    std::thread::sleep(SETTLING);
    let later = operator.process.memory("VmRSS");
    table.judge(
        "Memory after that upgrade",
        resident,
        " MiB",
        80.0,
        format!("{detail}; {later:.1} MiB after {SETTLING:?}"),
    );
}

/// Answers the time of each call, and how many failed.
fn call_until(stop: &AtomicBool, mut call: impl FnMut() -> bool) -> (Vec<Duration>, usize) {
    let (mut times, mut failed) = (Vec::new(), 0);
    while !stop.load(Ordering::Relaxed) {
        let start = Instant::now();
        failed += usize::from(!call());
        times.push(start.elapsed());
        std::thread::sleep(Duration::from_millis(10));
    }
    (times, failed)
}
