//! Words for what a write did, for events and status.

use crate::{
    api::version::Version,
    apply::{
        managed_fields::{
            field_set::{Path, display},
            ownership::Drift,
        },
        request::{ApplyRequest, ApplyResult, Outcome},
    },
    controllers::cluster_version::inventory::{Loss, Progress},
    k8s::events::Event,
    util::text::{printable, some_of},
};

fn fields(paths: &[Path]) -> String {
    some_of(paths.iter().map(|path| display(path)), 5, ", ")
}

/// Names fields and managers, never values.
pub fn drift(drift: &Drift) -> String {
    let what = if drift.fields.is_empty() { "the object".into() } else { fields(&drift.fields) };
    if drift.managers.is_empty() {
        format!("{what} was changed or removed by an unrecorded client")
    } else {
        format!("{what} was changed by {}", some_of(&drift.managers, 5, ", "))
    }
}

pub fn waiver(version: &Version, check: &str) -> Event {
    Event::warning("Waived", format!("A waiver let {version} past the check {}", printable(check)))
}

pub fn force(version: &Version) -> Event {
    Event::warning("Forced", format!("{version} was accepted with force"))
}

/// What an inspection found, if anything.
pub fn finding(done: &ApplyResult) -> Option<String> {
    match done.outcome {
        Outcome::Unchanged => None,
        Outcome::Created => Some("is missing".into()),
        _ => Some(drift(&done.drift)),
    }
}

/// The events that a write deserves. A plain step of a rollout has none.
pub fn events(request: &ApplyRequest, done: &ApplyResult, is_repair: bool) -> Vec<Event> {
    let id = &request.manifest.id;
    let what = match done.outcome {
        Outcome::Created if is_repair => {
            Some(Event::normal("Repaired", format!("Repaired {id}: it was deleted")))
        }
        Outcome::Changed if is_repair => {
            Some(Event::normal("Repaired", format!("Repaired {id}: {}", drift(&done.drift))))
        }
        Outcome::Replaced => Some(Event::normal("Replaced", format!("Deleted {id} and created it again"))),
        Outcome::Deleted => {
            Some(Event::normal("Deleted", format!("Deleted {id}, as {} asks", request.manifest.origin())))
        }
        _ => None,
    };
    let stuck = (!done.irremovable.is_empty()).then(|| {
        Event::warning(
            "AdditionKept",
            format!("{id}: the API server does not allow removing {}", fields(&done.irremovable)),
        )
    });
    what.into_iter().chain(stuck).collect()
}

pub fn held_as_found(loss: Loss) -> String {
    let cause = match loss {
        Loss::Inventory => "the inventory was lost",
        Loss::OutdatedBackup => "the restored inventory is older than they are",
    };
    format!("Objects are held as they were found, since {cause}")
}

pub fn stopgap() -> Event {
    Event::normal("InventoryRecovered", held_as_found(Loss::Inventory))
}

pub fn recovery(progress: &Progress) -> Event {
    let adopted = || format!("Holding {} again while the request waits", progress.version);
    Event::normal("InventoryRecovered", progress.origin.as_found.map_or_else(adopted, held_as_found))
}
