//! The table of `mainstay status --all-contexts`.

use jiff::Timestamp;
use serde::Serialize;

use super::summary::{Summary, describe_window};
use crate::{
    cli::table,
    util::text::{elide, printable},
};

const HEADER: [&str; 8] = ["CONTEXT", "NAME", "VERSION", "CHANNEL", "HEALTH", "NEXT", "WINDOW", "BLOCKED BY"];
const CAUSE_BYTES: usize = 160;

#[derive(Serialize)]
pub struct Overview {
    pub clusters: Vec<Answer>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub context: String,
    pub error: Option<String>,
    pub cluster_versions: Vec<Summary>,
}

impl Overview {
    pub fn describe(&self, now: Timestamp) -> anyhow::Result<String> {
        let (mut rows, mut additions) = (vec![HEADER.map(String::from).into()], String::new());
        for Answer { context, error, cluster_versions } in &self.clusters {
            if cluster_versions.is_empty() {
                let (health, cause) =
                    error.as_ref().map_or(("", "no ClusterVersion"), |why| ("Unknown", why));
                rows.push(row([context, "", "", "", health, "", ""], cause));
            }
            for summary in cluster_versions {
                rows.push(summary_row(context, summary, now));
                if let Some(found) = &summary.additions {
                    let title = printable(&format!("{context}, ClusterVersion {}", summary.name));
                    additions += &format!("\n{title}:\n{}", found.describe()?);
                }
            }
        }
        Ok(table(&rows, "")? + &additions)
    }
}

fn row(cells: [&str; 7], cause: &str) -> Vec<String> {
    let cause = elide(cause, CAUSE_BYTES);
    cells.into_iter().chain([&*cause]).map(|cell| if cell.is_empty() { "-" } else { cell }.into()).collect()
}

fn summary_row(context: &str, summary: &Summary, now: Timestamp) -> Vec<String> {
    let Summary { name, version, channel, health, cause, status, .. } = summary;
    let target = status.desired.as_ref().map(|release| &release.version);
    let version = match target.filter(|target| Some(*target) != version.as_ref()) {
        Some(target) => format!("{} -> {target}", version.as_deref().unwrap_or("none")),
        None => version.as_deref().unwrap_or_default().into(),
    };
    let next = status.next.as_ref().map(|next| match &next.time {
        Some(time) => format!("{} at {}", next.version, time.0),
        None => format!("{} ({})", next.version, next.reason),
    });
    let window = status.window.as_ref().map(|window| describe_window(window, now));
    let [channel, next, window, cause] =
        [channel, &next, &window, cause].map(|cell| cell.as_deref().unwrap_or_default());
    row([context, name, &version, channel, &format!("{health:?}"), next, window], cause)
}
