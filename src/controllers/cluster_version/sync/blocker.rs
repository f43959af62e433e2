//! Why an object does not yet count as ready.

use std::time::Instant;

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub reason: BlockerReason,
    pub message: String,
    /// False only for a healthy object that has drifted or that another controller keeps changing, which must not hold up an upgrade.
    pub shuts_gate: bool,
}

/// From the most to the least telling: status lists blockers in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockerReason {
    /// The server keeps refusing the manifest.
    ApplyFailed,
    /// A Job failed, or a Deployment passed its own deadline.
    WorkloadFailed,
    /// Another ClusterVersion has the object.
    OwnershipConflict,
    PruneFailed,
    /// Another controller keeps changing the object.
    Contested,
    /// A write failed in a way that time may cure.
    Retrying,
    /// A health gate is shut.
    NotHealthy,
    /// The object's kind, namespace or watch is not there yet.
    MissingPrerequisite,
    /// It differs from its manifest, and the spec says to leave it so.
    Drifted,
    /// Its write waits for `spec.paused` to be unset.
    Paused,
    /// A write is queued or under way.
    Applying,
}

impl BlockerReason {
    /// As status shows it. Scripts and alerts rely on these words.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ApplyFailed => "ApplyFailed",
            Self::WorkloadFailed => "WorkloadFailed",
            Self::OwnershipConflict => "OwnershipConflict",
            Self::PruneFailed => "PruneFailed",
            Self::Contested => "Contested",
            Self::Retrying => "Retrying",
            Self::NotHealthy => "NotHealthy",
            Self::MissingPrerequisite => "MissingPrerequisite",
            Self::Drifted => "Drifted",
            Self::Paused => "Paused",
            Self::Applying => "Applying",
        }
    }

    /// Sets `Failing` without waiting for the deadline.
    pub fn is_failure(self) -> bool {
        self <= Self::Contested
    }

    pub fn because(self, message: impl Into<String>) -> Blocker {
        Blocker { reason: self, message: message.into(), shuts_gate: true }
    }
}

/// A blocker, and since when its object has had one.
pub struct Blocked {
    pub blocker: Blocker,
    pub since: Instant,
}
