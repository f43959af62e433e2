//! Why the requested release was not accepted.

use std::time::Duration;

use crate::{
    api::{cluster_version::MISSING_VALUES, version::Version},
    k8s::error::ApiError,
    manifest::problem::Problems,
    util::text::some_of,
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", some_of(problems, 30, "; "))]
pub struct Rejection {
    pub reason: RejectionReason,
    pub problems: Vec<String>,
    /// What a server has asked for.
    pub retry_after: Duration,
    /// The held version, if the spec names one that was rolled back and only the spec's changes wait.
    pub for_held: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RejectionReason {
    RetrievePayload,
    VerifySignature,
    LoadPayload,
    /// For the release that is held. A rollback gets past it.
    MissingValues,
    VerifyPayloadVersion,
    PreconditionChecks,
    OwnershipConflict,
    PreflightFailed,
    ClusterUnavailable,
    RolledBack,
    Paused,
    WaitingForWindow,
}

impl RejectionReason {
    /// As status shows it. Scripts and alerts rely on these words.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RetrievePayload => "RetrievePayload",
            Self::VerifySignature => "VerifySignature",
            Self::LoadPayload => "LoadPayload",
            Self::MissingValues => MISSING_VALUES,
            Self::VerifyPayloadVersion => "VerifyPayloadVersion",
            Self::PreconditionChecks => "PreconditionChecks",
            Self::OwnershipConflict => "OwnershipConflict",
            Self::PreflightFailed => "PreflightFailed",
            Self::ClusterUnavailable => "ClusterUnavailable",
            Self::RolledBack => "RolledBack",
            Self::Paused => "Paused",
            Self::WaitingForWindow => "WaitingForWindow",
        }
    }

    pub fn because(self, problem: impl Into<String>) -> Rejection {
        Rejection {
            reason: self,
            problems: vec![problem.into()],
            retry_after: Duration::ZERO,
            for_held: None,
        }
    }

    pub fn listing(self, problems: Problems) -> Rejection {
        Rejection { problems: problems.all().iter().map(ToString::to_string).collect(), ..self.because("") }
    }

    /// Checking again would not end it.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::RolledBack | Self::Paused | Self::WaitingForWindow)
    }
}

impl From<ApiError> for Rejection {
    fn from(error: ApiError) -> Self {
        Self {
            retry_after: error.retry_after,
            ..RejectionReason::ClusterUnavailable.because(error.to_string())
        }
    }
}
