//! A graph as it is stored, and the edits that can be made to it. What mainstay does not know stays as it is.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    graph::{self, BLOCKED, CHANNELS, Graph, PREVIOUS, PROMOTED},
    node::Node,
};
use crate::{
    api::version::Version,
    source::oci::digest_of,
    util::json::{Json, null_as_empty},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Document {
    #[serde(deserialize_with = "null_as_empty")]
    pub nodes: Vec<Node>,
    #[serde(default, deserialize_with = "null_as_empty")]
    edges: Vec<[usize; 2]>,
    /// The edits in a registry that it includes. They are named here so that they survive an edit by hand.
    #[serde(default, rename = "dev.mainstay.edits")]
    pub edits: BTreeSet<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Edits that were made at the same time give clusters the same updates in whichever order they are applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    /// `release` may be left out for a version that the graph has.
    Promote {
        version: Version,
        channel: String,
        time: Timestamp,
        release: Option<Release>,
    },
    Block {
        version: Version,
        reason: String,
    },
    /// Lifts only the block that its author saw.
    Unblock {
        version: Version,
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// By digest; none for a folder.
    pub image: Option<String>,
    pub previous: Vec<Version>,
}

/// What came of an edit.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Changed,
    Unchanged,
    Refused(String),
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        Graph::parse(bytes)?;
        graph::decode(bytes)
    }

    /// Has a line for each node and edge, for the sake of diffs. Fails if a cluster would refuse it.
    pub fn to_bytes(&self) -> Result<Vec<u8>, String> {
        let mut members = vec![member("nodes", &self.nodes), member("edges", &self.edges)];
        members.extend(self.unknown.iter().map(|(key, value)| match value {
            Value::Array(items) => member(key, items),
            _ => format!("  {}: {value}", Value::from(&**key)),
        }));
        members.extend((!self.edits.is_empty()).then(|| member("dev.mainstay.edits", &self.edits)));
        let bytes = format!("{{\n{}\n}}\n", members.join(",\n")).into_bytes();
        if bytes.len() > graph::BYTES {
            return Err(format!("the graph would be larger than {} MiB", graph::BYTES >> 20));
        }
        Graph::parse(&bytes).map(|_| bytes)
    }

    pub fn into_graph(self) -> Result<Graph, String> {
        Graph::parse(&self.to_bytes()?)
    }

    pub fn node(&self, version: &Version) -> Option<&Node> {
        self.nodes.iter().find(|node| node.version == *version)
    }

    /// The versions with an edge to this one.
    pub fn sources(&self, version: &Version) -> Vec<&Version> {
        let to = self.nodes.iter().position(|node| node.version == *version);
        let edges = self.edges.iter().filter(|edge| Some(edge[1]) == to);
        let mut sources: Vec<&Version> = edges.map(|edge| &self.nodes[edge[0]].version).collect();
        sources.sort_by_cached_key(|version| std::cmp::Reverse(version.semver()));
        sources
    }

    /// Why the edit must not be made or, once it is made, why it has not had its effect.
    pub fn objection(&self, edit: &Edit) -> Option<String> {
        match edit {
            Edit::Promote { version, release, .. } => {
                let node = self.node(version);
                if let Some(reason) = node.and_then(Node::blocked) {
                    return Some(format!("{version} is blocked: {reason}"));
                }
                match (node.filter(|node| node.has_release()), release) {
                    (None, None) => Some(format!("the graph has no release {version}")),
                    (Some(node), Some(release)) => {
                        conflict(node, release).map(|why| format!("{why}; give the change a new version"))
                    }
                    _ => None,
                }
            }
            Edit::Block { .. } => None,
            Edit::Unblock { version, reason } => match self.node(version).map(Node::blocked) {
                None => Some(format!("the graph has no version {version}")),
                Some(Some(other)) if other != reason => {
                    Some(format!("{version} has just been blocked again: {other}"))
                }
                Some(_) => None,
            },
        }
    }

    /// Makes the edit unless something speaks against it.
    pub fn attempt(&mut self, edit: &Edit) -> Outcome {
        if let Some(why) = self.objection(edit) {
            return Outcome::Refused(why);
        }
        let before = self.nodes.clone();
        self.apply(edit);
        if self.nodes == before { Outcome::Unchanged } else { Outcome::Changed }
    }

    /// Makes an edit that its author has checked, though perhaps against an older graph.
    pub fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::Promote { version, channel, time, release } => {
                let index = self.add(version);
                if let Some(release) = release {
                    self.describe(index, release);
                }
                self.promote(index, channel, *time, release.is_some());
            }
            Edit::Block { version, reason } => {
                let index = self.add(version);
                self.nodes[index].metadata.set(&[BLOCKED], reason.as_str().into());
            }
            Edit::Unblock { version, reason } => {
                let is_meant = |node: &&mut Node| node.version == *version && node.blocked() == Some(reason);
                if let Some(node) = self.nodes.iter_mut().find(is_meant) {
                    node.metadata.remove_at("", BLOCKED);
                }
            }
        }
    }

    /// Returns the node's position. A new one is in no channel, and leads to each release that follows it.
    fn add(&mut self, version: &Version) -> usize {
        if let Some(index) = self.nodes.iter().position(|node| node.version == *version) {
            return index;
        }
        let new = self.nodes.len();
        let later = self.nodes.iter().zip(0..).filter(|(node, _)| node.follows(version));
        self.edges.extend(later.map(|(_, to)| [new, to]));
        let metadata = serde_json::json!({CHANNELS: ""});
        self.nodes.push(Node { version: version.clone(), metadata, ..Node::default() });
        new
    }

    /// Edges are drawn once, so one that was removed by hand stays away.
    fn describe(&mut self, index: usize, release: &Release) {
        let node = &mut self.nodes[index];
        if let Some(why) = conflict(node, release).filter(|_| node.has_release()) {
            // Each author may have been told of success, so neither release can be chosen.
            if node.blocked().is_none() {
                node.metadata.set(&[BLOCKED], format!("two releases were promoted at once: {why}").into());
            }
            return;
        } else if digest_of(&node.payload).is_none() {
            node.payload = release.image.clone().unwrap_or_default();
        }
        if node.metadata[PREVIOUS].is_string() {
            return;
        }
        let previous: Vec<&str> = release.previous.iter().map(|version| &**version).collect();
        node.metadata.set(&[PREVIOUS], previous.join(",").into());
        let drawn: HashSet<usize> =
            self.edges.iter().filter(|edge| edge[1] == index).map(|edge| edge[0]).collect();
        let is_missing =
            |from: &usize| !drawn.contains(from) && self.nodes[index].follows(&self.nodes[*from].version);
        self.edges.extend((0..self.nodes.len()).filter(is_missing).map(|from| [from, index]));
    }

    fn promote(&mut self, index: usize, channel: &str, time: Timestamp, is_described: bool) {
        let node = &mut self.nodes[index];
        if !is_described && !node.has_release() {
            return;
        }
        // A node with no list is in every channel, and a list would take it out of the others.
        if let Some(mut channels) = node.channels().filter(|_| !node.is_in(channel)) {
            channels.push(channel);
            let channels = channels.join(",");
            node.metadata.set(&[CHANNELS], channels.into());
        }
        if node.promoted(channel).is_none() {
            node.metadata.set(&[&format!("{PROMOTED}{channel}")], time.to_string().into());
        }
    }
}

/// A version names one release for good. Only an image that is named by a tag may still be pinned.
fn conflict(node: &Node, release: &Release) -> Option<String> {
    let is_same = match (node.image(), release.image.as_deref()) {
        (Some(known), Some(given)) => digest_of(known).is_none_or(|known| Some(known) == digest_of(given)),
        (known, given) => known == given,
    };
    let [known, given] = [node.image(), release.image.as_deref()].map(|image| image.unwrap_or("a folder"));
    (!is_same).then(|| format!("{} is {known} in the graph, not {given}", node.version))
}

fn member<T: Serialize>(key: &str, items: impl IntoIterator<Item = T>) -> String {
    let line = |item: T| format!("\n    {}", serde_json::to_string(&item).unwrap_or_default());
    let lines: Vec<String> = items.into_iter().map(line).collect();
    format!("  {}: [{}{}]", Value::from(key), lines.join(","), if lines.is_empty() { "" } else { "\n  " })
}

#[cfg(test)]
mod tests;
