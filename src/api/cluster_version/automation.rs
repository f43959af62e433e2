//! The parts of a ClusterVersion that let upgrades run unattended.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::version::Version;

/// `VERSION TIME`: lets that version start until that time, whatever the windows and the delay say. It also
/// starts a failed soak again.
pub const START_NOW_ANNOTATION: &str = "mainstay.dev/start-now";
/// How far ahead `upgrade --now` sets that time. It covers a slow check, and clocks that differ.
pub const START_WITHIN: Duration = Duration::from_secs(15 * 60);
/// `VERSION`: if `autoUpdate` took that version and it is held, go back to the one before.
pub const ROLL_BACK_ANNOTATION: &str = "mainstay.dev/roll-back-from";

/// The reasons of `Progressing` and `Failing` for a soak.
pub const SOAKING: &str = "Soaking";
pub const SOAK_FAILED: &str = "SoakFailed";

fn duration_rule() -> kube::core::Rule {
    kube::core::Rule::new("self.matches('^(0|([0-9]{1,6}[dhms])+)$')")
        .message("must be whole days, hours, minutes and seconds, such as 3d or 1h30m")
}

fn date_rule() -> kube::core::Rule {
    let pattern = "^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}(:[0-9]{2})?(Z|[+-][0-9]{2}:[0-9]{2})?)?$";
    kube::core::Rule::new(format!("self.matches('{pattern}')"))
        .message("must be a date such as 2027-12-20, or a time such as 2027-12-20T18:00")
}

/// Which of the channel's updates to take unasked.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AutoUpdate {
    /// How long a version must have been in the channel, such as `72h` or `3d`. No time by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = duration_rule())]
    pub delay: Option<String>,
    /// The largest step to take: `Patch`, `Minor` (the default) or `Major`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Step>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Step {
    Patch,
    #[default]
    Minor,
    Major,
}

/// A time in which a rollout may start, or a freeze in which none may.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("has(self.schedule) == has(self.duration) && has(self.schedule) != has(self.freeze)")
    .message("give either schedule and duration, or freeze"))]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When the window opens, in cron's five fields, such as `0 2 * * TUE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub schedule: Option<String>,
    /// How long it stays open, such as `3h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[x_kube(validation = duration_rule())]
    pub duration: Option<String>,
    /// Dates on which no rollout starts, whatever other entries say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freeze: Option<Freeze>,
    /// The IANA time zone of the schedule or the dates, such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
}

/// A stretch of the calendar.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    /// Its first day, such as `2027-12-20`, or a time such as `2027-12-20T18:00`.
    #[schemars(length(max = 32))]
    #[x_kube(validation = date_rule())]
    pub from: String,
    /// Its last day, which is frozen too, or the time at which it ends.
    #[schemars(length(max = 32))]
    #[x_kube(validation = date_rule())]
    pub to: String,
}

/// A time under watch, between a rollout's last stage and its pruning.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Soak {
    /// How long it lasts.
    #[schemars(range(min = 0, max = 604_800))]
    pub seconds: i32,
    /// Conditions that must hold throughout. They need the operator's `--prometheus-url`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub checks: Vec<SoakCheck>,
}

impl Soak {
    pub fn length(&self) -> Duration {
        Duration::from_secs(self.seconds.unsigned_abs().into())
    }
}

/// A condition in PromQL.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SoakCheck {
    /// What status calls it.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// A comparison that must be true of every series, such as `rate(errors_total[5m]) < 0.1`, or a query that
    /// gives 1 while all is well and 0 otherwise.
    #[schemars(length(min = 1, max = 4096))]
    pub promql: String,
}

/// The rollout that comes next, or why the channel's newer version does not.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Next {
    /// Its version, or its image if the spec names only that.
    pub version: Version,
    /// When it is to start. Unset if that depends on more than time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// `Starting`, or what it waits for: `Window`, `Delay`, `Rollout`, `Paused` or `Channel`. Or why it is held
    /// back: `Refused`, `RolledBack` or `NotAllowed`.
    pub reason: String,
    /// The same in full.
    pub message: String,
    /// True if `autoUpdate` chose it, and false if the spec asks for it.
    #[serde(default)]
    pub automatic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextReason {
    Starting,
    Window,
    Delay,
    Rollout,
    Paused,
    Channel,
    Refused,
    RolledBack,
    NotAllowed,
}

impl NextReason {
    /// As status shows it. Scripts and alerts rely on these words.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "Starting",
            Self::Window => "Window",
            Self::Delay => "Delay",
            Self::Rollout => "Rollout",
            Self::Paused => "Paused",
            Self::Channel => "Channel",
            Self::Refused => "Refused",
            Self::RolledBack => "RolledBack",
            Self::NotAllowed => "NotAllowed",
        }
    }
}

impl Next {
    pub fn is(&self, reason: NextReason) -> bool {
        self.reason == reason.as_str()
    }
}

/// A time in which a rollout may start.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenWindow {
    /// When it opens, or opened. Unset if it has always been open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Time>,
    /// When it closes. Unset if it never does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Time>,
}
