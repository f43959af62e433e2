//! An OpenShift ClusterOperator passes once it is available at the versions its manifest lists.

use super::{Health, Subject, condition};
use crate::util::{json::Json, text::printable};

pub fn check(subject: &Subject) -> Health {
    if subject.expects.versions.is_empty() {
        return Health::Failed("its manifest lists no status.versions to wait for".into());
    }
    let available = condition::require(subject, "Available", "True");
    if available != Health::Healthy {
        return available;
    }
    // While a cluster is first installed, operators are degraded for want of each other.
    let undegraded = condition::require(subject, "Degraded", "False");
    if !subject.past.installing && undegraded != Health::Healthy {
        return undegraded;
    }
    for (name, expected) in &subject.expects.versions {
        let reported =
            subject.status_view["status"]["versions"].items().iter().find(|entry| entry["name"] == **name);
        let version = reported.map_or("no version", |entry| entry["version"].text());
        if version != expected {
            return Health::Waiting(printable(&format!("{name} reports {version}, not {expected}")));
        }
    }
    Health::Healthy
}
