//! Words for what a write did, for events and status.

use crate::{
    api::version::Version,
    apply::managed_fields::{
        field_set::{Path, display},
        ownership::Drift,
    },
    cluster::events::Note,
    release::write::order::{Done, Order, Outcome},
    text::{printable, some_of},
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

pub fn waiver(version: &Version, check: &str) -> Note {
    Note::warning("Waived", format!("A waiver let {version} past the check {}", printable(check)))
}

pub fn force(version: &Version) -> Note {
    Note::warning("Forced", format!("{version} was accepted with force"))
}

/// What an inspection found, if anything.
pub fn finding(done: &Done) -> Option<String> {
    match done.outcome {
        Outcome::Unchanged => None,
        Outcome::Created => Some("is missing".into()),
        _ => Some(drift(&done.drift)),
    }
}

/// The events that a write deserves. A plain step of a rollout has none.
pub fn notes(order: &Order, done: &Done, is_repair: bool) -> Vec<Note> {
    let id = &order.manifest.id;
    let what = match done.outcome {
        Outcome::Created if is_repair => {
            Some(Note::normal("Repaired", format!("Repaired {id}: it was deleted")))
        }
        Outcome::Changed if is_repair => {
            Some(Note::normal("Repaired", format!("Repaired {id}: {}", drift(&done.drift))))
        }
        Outcome::Replaced => Some(Note::normal("Replaced", format!("Deleted {id} and created it again"))),
        Outcome::Deleted => {
            Some(Note::normal("Deleted", format!("Deleted {id}, as {} asks", order.manifest.origin())))
        }
        _ => None,
    };
    let stuck = (!done.irremovable.is_empty()).then(|| {
        Note::warning(
            "AdditionKept",
            format!("{id}: the API server does not allow removing {}", fields(&done.irremovable)),
        )
    });
    what.into_iter().chain(stuck).collect()
}
