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
    rig::{CONCURRENCY, Rig},
    support::{
        control_plane::PROGRAMS,
        objects::cluster_object,
        operator::Operator,
        process::succeeds,
        webhook::{Caller, POD_HOOK, ca_bundle, review},
    },
    table::{Table, millis, percentile},
};

const ROUNDS: usize = 7;
const DRIFT_SAMPLES: usize = 200;
/// Longer than a watch lives, so that reopening them is part of what is counted.
const REST: Duration = Duration::from_secs(70);

/// An install, an upgrade that changes everything, and the return of 500 objects.
type Steps = [(Duration, usize); 3];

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
    let [install, upgrade] = objects.each_ref().map(|objects| rig.time(|| rig.apply(objects)));
    let doomed = deletable(&objects[1]);
    rig.delete(&doomed);
    [install, upgrade, rig.time(|| rig.apply(&doomed))]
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

fn roll_out(rig: &Rig, release: &Release) -> (Duration, usize) {
    release.write(rig);
    rig.time(|| rig.roll_out(&release.version))
}

/// The operator is frozen while they are deleted, so that it finds them all gone at once.
fn restore(rig: &Rig, operator: &Operator, doomed: &[Value]) -> (Duration, usize) {
    operator.process.signal("STOP");
    // Each deletion would wait for the frozen release guard, and the Lease would run out.
    rig.delete(&[cluster_object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "mainstay",
    )]);
    std::thread::sleep(Duration::from_millis(200));
    rig.delete(doomed);
    rig.time(|| {
        operator.process.signal("CONT");
        while operator.metric("mainstay_repairs_total", "") < doomed.len() as f64 {
            std::thread::sleep(Duration::from_millis(10));
        }
    })
}

fn median(rounds: &[Steps], step: usize) -> Duration {
    percentile(&rounds.iter().map(|steps| steps[step].0).collect::<Vec<_>>(), 50)
}

pub fn small(table: &mut Table) {
    let releases = [Release::new(50, 1, 0), Release::new(50, 2, 1000), Release::new(50, 3, 990)];
    let (objects, cvo) = (releases[1].objects(), cvo::run(table, &releases));
    let (mut floors, mut ours, mut last) = (Vec::new(), Vec::new(), None);
    for round in 0..ROUNDS {
        drop(last.take());
        floors.push(floor(&releases));
        let rig = Rig::new();
        let operator = rig.operator(&[]);
        let install = roll_out(&rig, &releases[0]);
        let installed = operator.process.memory("VmRSS");
        ours.push([install, roll_out(&rig, &releases[1]), restore(&rig, &operator, &deletable(&objects))]);
        eprintln!(
            "floor {:.2?}, mainstay {:.2?}, CPU {:.2?}",
            floors[round],
            ours[round],
            operator.process.cpu_time()
        );
        last = Some((operator, rig, installed));
    }
    let (operator, rig, installed) = last.unwrap();
    let against_floor = |step: usize, (time, requests): (Duration, usize)| {
        let floor = median(&floors, step);
        (time.div_duration_f64(floor), format!("{time:.2?} in {requests} requests; floor {floor:.2?}"))
    };
    let steps = [
        ("Install of 1,000 objects", 1.25),
        ("Upgrade that changes all, preflight included", 2.25),
        ("500 objects deleted at once", 1.5),
    ];
    for (step, (measure, limit)) in steps.into_iter().enumerate() {
        // The machine's speed wanders, so each round is held against the floor just before it.
        let mut ratios: Vec<f64> = ours
            .iter()
            .zip(&floors)
            .map(|(ours, floor)| ours[step].0.div_duration_f64(floor[step].0))
            .collect();
        ratios.sort_by(f64::total_cmp);
        let (_, detail) = against_floor(step, (median(&ours, step), ours[0][step].1));
        let detail = format!("{detail}; rounds from {:.2} to {:.2}", ratios[0], ratios[ROUNDS - 1]);
        table.judge(measure, ratios[ROUNDS / 2], "× floor", limit, detail);
    }
    table.install = Some(median(&ours, 0));
    let (time, requests) = roll_out(&rig, &releases[2]);
    table.judge("Upgrade that changes 10", requests as f64, " requests", 59.0, format!("{time:.0?}"));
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

    let mut peers = vec![("kubectl apply --server-side", kubectl(&releases))];
    peers.extend(cvo.map(|steps| ("CVO", steps)));
    for (peer, steps) in peers {
        for (step, name) in ["install", "upgrade"].into_iter().enumerate() {
            let (ratio, detail) = against_floor(step, steps[step]);
            table.note(&format!("{peer}: {name}"), ratio, "× floor", detail);
        }
    }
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
        (roll_out(&rig, release).0, operator, rig)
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
        let (upgrade, _) = roll_out(&rig, &releases[1]);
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
    table.judge(
        "Memory after that upgrade",
        operator.process.memory("VmRSS"),
        " MiB",
        80.0,
        memory_detail(&operator),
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
