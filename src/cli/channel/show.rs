//! `mainstay channel show`.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Context;
use jiff::Timestamp;
use serde::Serialize;

use super::location::Location;
use crate::{
    api::version::Version,
    cli::{output::Output, table},
    source::channel::{document::Document, node::Node},
    util::text::some_of,
};

#[derive(Serialize)]
struct Report {
    releases: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    version: Version,
    pub image: Option<String>,
    /// `None` if it is in every channel.
    channels: Option<Vec<String>>,
    pub promoted: BTreeMap<String, Timestamp>,
    /// The versions with an edge to it.
    from: Vec<Version>,
    blocked: Option<String>,
}

impl Entry {
    pub fn of(document: &Document, node: &Node) -> Self {
        Self {
            version: node.version.clone(),
            image: node.image().map(String::from),
            channels: node.channels().map(|channels| channels.into_iter().map(String::from).collect()),
            promoted: node.promotions().map(|(channel, time)| (channel.into(), time)).collect(),
            from: document.sources(&node.version).into_iter().cloned().collect(),
            blocked: node.blocked().map(String::from),
        }
    }

    fn row(&self) -> Vec<String> {
        let dated = |channel: &String| match self.promoted.get(channel) {
            Some(time) => format!("{channel} ({time})"),
            None => channel.clone(),
        };
        let channels = self.channels.as_ref().map(|channels| some_of(channels.iter().map(dated), 10, ", "));
        let blocked = self.blocked.clone().unwrap_or_default();
        vec![
            self.version.to_string(),
            channels.unwrap_or("all".into()),
            some_of(&self.from, 3, ", "),
            blocked,
        ]
    }
}

pub async fn execute(graph: &Location, output: Output) -> anyhow::Result<()> {
    let document = graph.read().await?.with_context(|| format!("there is no graph {graph}"))?;
    let mut releases: Vec<Entry> = document.nodes.iter().map(|node| Entry::of(&document, node)).collect();
    releases.sort_by_cached_key(|entry| Reverse(entry.version.semver()));
    output.print(&Report { releases }, |Report { releases }| {
        let header = ["VERSION", "CHANNELS", "FROM", "BLOCKED"].map(String::from).into();
        table(&[header].into_iter().chain(releases.iter().map(Entry::row)).collect::<Vec<_>>(), "")
    })
}
