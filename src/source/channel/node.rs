//! One release in a graph, and what its metadata says.

use std::cmp::Ordering;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::graph::{BLOCKED, CHANNELS, PREVIOUS, PROMOTED};
use crate::{
    api::version::Version,
    util::json::{Json, null_as_empty},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub version: Version,
    /// Empty for a release that is a folder.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub payload: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub metadata: Value,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

impl Node {
    /// Cincinnati's metadata holds only strings, so a list has commas.
    fn list(&self, key: &str) -> Option<impl Iterator<Item = &str> + use<'_>> {
        Some(self.metadata[key].as_str()?.split(',').map(str::trim).filter(|item| !item.is_empty()))
    }

    /// `None` if it is in every channel.
    pub fn channels(&self) -> Option<Vec<&str>> {
        self.list(CHANNELS).map(Iterator::collect)
    }

    pub fn is_in(&self, channel: &str) -> bool {
        self.list(CHANNELS).is_none_or(|mut names| names.any(|name| name == channel))
    }

    pub fn promoted(&self, channel: &str) -> Option<Timestamp> {
        self.metadata[format!("{PROMOTED}{channel}")].as_str()?.parse().ok()
    }

    pub fn promotions(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        let keys = self.metadata.as_object().into_iter().flat_map(Map::keys);
        let channels = keys.filter_map(|key| key.strip_prefix(PROMOTED));
        channels.filter_map(|channel| Some((channel, self.promoted(channel)?)))
    }

    /// The reason, if it is blocked. A value of the wrong type blocks too.
    pub fn blocked(&self) -> Option<&str> {
        Some(&self.metadata[BLOCKED]).filter(|reason| !reason.is_null()).map(Json::text)
    }

    pub fn image(&self) -> Option<&str> {
        Some(&*self.payload).filter(|image| !image.is_empty())
    }

    /// Whether it stands for a release. One that was only ever blocked has nothing but a version.
    pub fn has_release(&self) -> bool {
        self.image().is_some() || self.channels().is_none_or(|channels| !channels.is_empty())
    }

    /// Whether the release's `previous`, if the graph has it, allows the update from that version.
    pub fn follows(&self, earlier: &Version) -> bool {
        let Some(previous) = self.list(PREVIOUS) else { return false };
        let previous: Vec<Version> = previous.map(Version::from).collect();
        match earlier.precedence(&self.version) {
            Some(Ordering::Greater) => false,
            Some(Ordering::Less) if previous.is_empty() => true,
            _ => *earlier != self.version && previous.contains(earlier),
        }
    }
}
