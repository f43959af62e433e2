//! Why the requested release was not accepted.

use crate::{cluster::error::ApiError, payload::problem::Problems, text::some_of};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", some_of(problems, 30, "; "))]
pub struct Refusal {
    pub reason: RefusalReason,
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalReason {
    RetrievePayload,
    VerifySignature,
    LoadPayload,
    VerifyPayloadVersion,
    PreconditionChecks,
    OwnershipConflict,
    PreflightFailed,
    ClusterUnavailable,
    RolledBack,
    Paused,
}

impl RefusalReason {
    pub fn because(self, problem: impl Into<String>) -> Refusal {
        Refusal { reason: self, problems: vec![problem.into()] }
    }

    pub fn listing(self, problems: Problems) -> Refusal {
        Refusal { reason: self, problems: problems.all().iter().map(ToString::to_string).collect() }
    }

    /// Only a change of the spec can end it.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::RolledBack | Self::Paused)
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        RefusalReason::ClusterUnavailable.because(error.to_string())
    }
}
