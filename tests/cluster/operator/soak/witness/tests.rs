//! Each check passes on a right history of made-up writes, and fails on a wrong one.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Rollout, Witness, Write};

/// 1 is installed. 2 drops `old`, has a window from second 100, and soaks for 10 seconds. 3 is bad, and is undone.
fn witness() -> Witness {
    let rollout = |version: &str, extras: &[&str]| {
        let first = ["/deployments/web"].iter().chain(extras).map(|path| ((*path).into(), 0));
        let objects = first.chain([("/late".into(), 1)]).collect();
        Rollout { version: version.into(), mark: version.into(), objects, ..Rollout::default() }
    };
    let (opens, soak) = (Timestamp::from_second(100).ok(), SignedDuration::from_secs(10));
    Witness {
        holder: Some(0),
        rollouts: vec![
            rollout("1", &["/old", "/kept", "/persistentvolumeclaims/data"]),
            Rollout { opens, soak, ..rollout("2", &[]) },
            Rollout { is_bad: true, ..rollout("3", &["/new"]) },
            rollout("2", &[]),
        ],
        kept: ["/kept".into()].into(),
        foreign: ["/theirs".into()].into(),
        keyed: ["/vault".into()].into(),
        on_hold: Some("/held".into()),
        ..Witness::default()
    }
}

fn violations(script: &str) -> Vec<String> {
    let (mut witness, mut time, mut replica) = (witness(), Timestamp::UNIX_EPOCH, 0);
    for step in script.replace("web", "/deployments/web").split(", ") {
        let mut send =
            |method, path, body: &Value| witness.judge(&Write { replica, method, path, body, time });
        match step.split(' ').collect::<Vec<_>>()[..] {
            ["at", second] => time = Timestamp::from_second(second.parse().unwrap()).unwrap(),
            ["standby"] => replica = 1,
            ["healthy", path, mark] => witness.note_healthy(path, mark, time),
            ["delete", path] => send("DELETE", path, &Value::Null),
            ["completed", ref versions @ ..] => {
                let history: Value = versions
                    .iter()
                    .map(|version| json!({"version": version, "state": "Completed"}))
                    .collect();
                send("PATCH", "/clusterversions/main/status", &json!([{}, {"value": {"history": history}}]));
            }
            ["write", path, mark, ref keys @ ..] => {
                let data: Value = keys.iter().map(|key| (*key, "value")).collect();
                let mark = Some(mark).filter(|mark| *mark != "-");
                let object = json!({"metadata": {"annotations": {"mark": mark}}, "data": data});
                send("PATCH", path, &object);
                witness.note_stored(path, &object);
            }
            _ => panic!("{step}"),
        }
    }
    witness.violations
}

#[test]
fn each_check_can_fail() {
    let first =
        "write web 1, write /old 1, write /kept 1, write /persistentvolumeclaims/data 1, healthy web 1";
    let one = &format!("{first}, write /late 1");
    let two = &format!("{one}, at 100, write web 2, healthy web 2, write /late 2");
    let three = &format!("{two}, at 110, write /new 3, write web 3");
    for (before, steps, expected) in [
        (one, "write web 1, write /vault - theirs", ""),
        (one, "standby, write web 1", "does not hold the Lease"),
        (one, "write /theirs -", "someone else's"),
        (one, "delete /theirs", "someone else's"),
        (one, "delete /unknown", "no release had"),
        (one, "write /vault - key", "removed a foreign key"),
        (one, "write /held -", "while on hold"),
        (one, "at 99, write web 2", "outside its window"),
        (one, "at 100, write web 2, write /late 2", "web is not ready for 2"),
        (one, "at 100, write web 2, healthy web 1, write /late 2", "web is not ready for 2"),
        (one, "at 100, write web 2, healthy web 2, at 200, delete /old", "late is not ready for 2"),
        (two, "write web 1", "puts back 1"),
        (two, "at 109, delete /old", "has not soaked"),
        (two, "at 110, delete /old, completed 2 1", ""),
        (two, "at 110, delete /kept", "must never be lost"),
        (two, "at 110, delete /persistentvolumeclaims/data", "must never be lost"),
        (three, "write /late 2, write web 2, healthy web 2, delete /new, completed 2 3", ""),
        (three, "delete /late", "no good release has dropped"),
        (three, "write web 2, delete /new", "web is not ready for 2"),
        (three, "completed 3 2", "the bad release 3 is Completed"),
        (three, "completed 2 3", "the bad release stays live"),
        (three, "write web 2, write web 3", "puts back 3"),
    ] {
        let found = violations(&format!("{before}, {steps}"));
        let is_right = found.len() == usize::from(!expected.is_empty());
        assert!(is_right && found.concat().contains(expected), "{steps}: {found:?}");
    }
}
