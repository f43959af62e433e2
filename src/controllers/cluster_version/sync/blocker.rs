//! Why an object does not yet count as ready.

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub reason: BlockerReason,
    pub message: String,
    /// False for an object that must not hold up an upgrade: a healthy one that has drifted or that another
    /// controller keeps changing, and one that is `NotAwaited`.
    pub shuts_gate: bool,
    /// More waiting will not help, so `autoRollback` need not wait for the deadline.
    pub is_hopeless: bool,
    /// Pods are starting beside ready ones, as when a workload grows. That says nothing against a soak.
    pub is_routine: bool,
    /// Since when the object has been in trouble. `Blockers` keeps it.
    pub since: Option<Timestamp>,
}

/// From the most to the least telling: status lists blockers in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockerReason {
    /// The server keeps refusing the manifest.
    ApplyFailed,
    /// The object's own controller has given up, or a DaemonSet has lost all its pods.
    WorkloadFailed,
    /// A pod that the rollout started keeps crashing.
    CrashLooping,
    /// Another ClusterVersion has the object.
    OwnershipConflict,
    PruneFailed,
    /// Another controller keeps changing the object.
    Contested,
    /// A write failed in a way that time may cure.
    Retrying,
    /// A health gate is shut.
    NotHealthy,
    /// The object's kind, namespace, watch or watchdog is not there yet.
    MissingPrerequisite,
    /// It is in trouble, and the rollout under way does not wait for it.
    NotAwaited,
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
            Self::CrashLooping => "CrashLooping",
            Self::NotAwaited => "NotAwaited",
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

    /// Something is wrong, as opposed to under way or wanted so.
    pub fn is_trouble(self) -> bool {
        self <= Self::NotAwaited
    }

    pub fn is_about_health(self) -> bool {
        matches!(self, Self::WorkloadFailed | Self::CrashLooping | Self::NotHealthy)
    }

    pub fn because(self, message: impl Into<String>) -> Blocker {
        let is_hopeless = self == Self::WorkloadFailed;
        Blocker {
            reason: self,
            message: message.into(),
            shuts_gate: true,
            is_hopeless,
            is_routine: false,
            since: None,
        }
    }
}
