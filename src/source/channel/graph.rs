//! A Cincinnati graph, and the updates that it offers to one version.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::node::Node;
use crate::{
    api::{
        cluster_version::{ConditionalUpdate, ReleaseRef, Risk, Route, Updates},
        condition::{Finding, condition, finding, whole_seconds},
        version::Version,
    },
    source::prometheus::Answers,
    util::{
        json::null_as_empty,
        text::{elide, printable, some_of},
    },
};

pub const VERSION_NOT_FOUND: &str = "VersionNotFound";
/// The reason of `Recommended` for a version that is blocked.
pub const BLOCKED_REASON: &str = "Blocked";
/// OpenShift's largest channels take a few megabytes.
pub const BYTES: usize = 16 << 20;
pub(super) const CHANNELS: &str = "io.openshift.upgrades.graph.release.channels";
/// In a node's metadata. The first is followed by a channel's name and has a time; the second has a reason.
pub const PROMOTED: &str = "dev.mainstay.promoted.";
pub const BLOCKED: &str = "dev.mainstay.blocked";
/// The release's `previous`, with commas. It gives the edges from versions that the graph does not have yet.
pub(super) const PREVIOUS: &str = "dev.mainstay.previous";
/// With these, the three lists stay well inside what one object may hold.
const LISTED: usize = 200;
const RISKS_LISTED: usize = 200;
const RISKS_OF_ONE: usize = 10;
const ROUTE_STEPS: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Graph {
    #[serde(deserialize_with = "null_as_empty")]
    nodes: Vec<Node>,
    edges: Option<Vec<[usize; 2]>>,
    conditional_edges: Option<Vec<ConditionalEdges>>,
}

#[derive(Deserialize)]
struct ConditionalEdges {
    #[serde(default, deserialize_with = "null_as_empty")]
    edges: Vec<Edge>,
    /// Required, so that a misspelt key does not make an update look safe.
    #[serde(deserialize_with = "null_as_empty")]
    risks: Vec<Hazard>,
}

#[derive(Deserialize)]
struct Edge {
    from: Version,
    to: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hazard {
    name: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    url: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    message: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    matching_rules: Vec<Value>,
}

/// The graph as one version of one channel sees it.
pub struct Position<'a> {
    graph: &'a Graph,
    channel: &'a str,
    /// Whether the channel has a place for the version. If not, it has only blocks to tell of.
    pub is_found: bool,
    /// One past the last node, for a version that has none.
    current: usize,
    /// For each node, where it leads with no known risk.
    safe: Vec<Vec<usize>>,
    /// The current version's conditional updates, with the groups of edges that name them.
    risky: BTreeMap<usize, BTreeSet<usize>>,
    /// The blocked versions to tell of, in whichever channel.
    blocked: Vec<usize>,
}

pub(super) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let text = encoding_rs::UTF_8.decode(body).0;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
        .map_err(|error| shown(&format!("it is not an update graph: {error}"), 300))
}

fn shown(text: &str, bytes: usize) -> String {
    elide(&printable(text), bytes)
}

impl Graph {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let graph: Self = decode(body)?;
        let mut seen = HashSet::new();
        for (index, Node { version, payload, .. }) in graph.nodes.iter().enumerate() {
            if !version.is_valid() || version.semver().is_none() || !seen.insert(version) {
                return Err(format!("nodes[{index}].version is not a semantic version, or is listed twice"));
            } else if payload.len() > 512 {
                return Err(format!("nodes[{index}].payload is longer than 512 bytes"));
            }
        }
        if let Some(index) =
            graph.edges.iter().flatten().position(|edge| edge.iter().any(|node| *node >= seen.len()))
        {
            return Err(format!("edges[{index}] names a node that does not exist"));
        }
        Ok(graph)
    }

    fn groups(&self) -> &[ConditionalEdges] {
        self.conditional_edges.as_deref().unwrap_or_default()
    }

    /// A static file ignores the query, so nodes that name only other channels are left out here.
    pub fn position<'a>(&'a self, channel: &'a str, version: Option<&Version>) -> Position<'a> {
        let nodes = || self.nodes.iter().zip(0..);
        let is_offered = |node: &Node| node.is_in(channel) && node.blocked().is_none();
        let own = nodes().find(|(node, _)| Some(&node.version) == version);
        // A channel that is filled by promotion also serves the clusters that were there before it.
        let is_promoted_to = self.nodes.iter().any(|node| node.promoted(channel).is_some());
        let own = own.filter(|(node, _)| is_promoted_to || node.is_in(channel));
        let found = version.filter(|_| is_promoted_to || own.is_some());
        let current = own.map_or(self.nodes.len(), |(_, index)| index);
        let members =
            nodes().filter(|(node, _)| is_offered(node)).map(|(node, index)| (&node.version, index));
        let members: HashMap<&Version, usize> =
            members.chain(found.map(|version| (version, current))).collect();
        let (mut conditional, mut risky) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (group, ConditionalEdges { edges, .. }) in self.groups().iter().enumerate() {
            let resolve = |edge: &Edge| Some([*members.get(&edge.from)?, *members.get(&edge.to)?]);
            for [from, to] in edges.iter().filter_map(resolve) {
                conditional.insert([from, to]);
                if from == current && to != current {
                    risky.entry(to).or_default().insert(group);
                }
            }
        }
        let stranger = found.filter(|_| own.is_none());
        let implied = nodes().filter(|(node, _)| stranger.is_some_and(|version| node.follows(version)));
        let edges = self.edges.iter().flatten().copied().chain(implied.map(|(_, to)| [current, to]));
        let mut safe = vec![Vec::new(); self.nodes.len() + 1];
        for [from, to] in edges.filter(|edge| !conditional.contains(edge)) {
            if from != to && is_offered(&self.nodes[to]) {
                safe[from].push(to);
            }
        }
        // Going down takes `force` anyway, unless it is a rollback, which nothing may stop.
        let is_behind = |other: &Version| {
            version.is_some_and(|own| other == own || other.precedence(own) == Some(Ordering::Less))
        };
        let blocked = nodes().filter(|(node, _)| node.blocked().is_some() && !is_behind(&node.version));
        let blocked = blocked.map(|(_, index)| index).collect();
        Position { graph: self, channel, is_found: found.is_some(), current, safe, risky, blocked }
    }

    /// The channel's lower versions from which no updates in it lead to this one, newest first.
    pub fn stranded(&self, channel: &str, version: &Version) -> Vec<&Version> {
        let numbers: HashMap<&Version, usize> =
            self.nodes.iter().map(|node| &node.version).zip(0..).collect();
        let risky = self.groups().iter().flat_map(|group| &group.edges);
        let risky = risky.filter_map(|edge| Some([*numbers.get(&edge.from)?, *numbers.get(&edge.to)?]));
        let mut sources = vec![Vec::new(); self.nodes.len()];
        for [from, to] in self.edges.iter().flatten().copied().chain(risky) {
            if self.nodes[to].is_in(channel) && self.nodes[to].blocked().is_none() {
                sources[to].push(from);
            }
        }
        let mut queue: Vec<usize> = numbers.get(version).copied().into_iter().collect();
        let mut leading = HashSet::new();
        while let Some(node) = queue.pop() {
            queue.extend(sources[node].iter().filter(|source| leading.insert(**source)));
        }
        let is_stranded = |index: &usize| {
            let node = &self.nodes[*index];
            node.is_in(channel)
                && node.version.precedence(version) == Some(Ordering::Less)
                && !leading.contains(index)
        };
        let stranded = self.newest_first((0..self.nodes.len()).filter(is_stranded));
        stranded.into_iter().map(|index| &self.nodes[index].version).collect()
    }

    fn newest_first(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut nodes: Vec<usize> = nodes.into_iter().collect();
        nodes.sort_by_cached_key(|node| Reverse((self.nodes[*node].version.semver(), *node)));
        nodes.dedup();
        nodes
    }
}

fn promql(rule: &Value) -> Option<&str> {
    rule["promql"]["promql"].as_str().filter(|_| rule["type"] == "PromQL")
}

impl Hazard {
    /// The first rule that can be evaluated decides.
    fn applies(&self, answers: &Answers) -> Result<bool, String> {
        let mut verdict = Err("it has no rule of a known type".into());
        for rule in &self.matching_rules {
            verdict = verdict.or_else(|why| match promql(rule) {
                Some(query) => answers
                    .get(query)
                    .cloned()
                    .unwrap_or(Err("there are too many queries, or they take too long".into())),
                None if rule["type"] == "Always" => Ok(true),
                None => Err(why),
            });
        }
        verdict
    }
}

impl Position<'_> {
    fn release(&self, node: usize, previous: &Updates, now: Timestamp) -> ReleaseRef {
        let node @ Node { version, metadata, .. } = &self.graph.nodes[node];
        let (image, promoted) = (node.image().map(printable), node.promoted(self.channel));
        let seen = previous.releases().find(|seen| (&seen.version, &seen.image) == (version, &image));
        let since = promoted.or(seen.and_then(|seen| Some(seen.since.as_ref()?.0))).unwrap_or(now);
        ReleaseRef {
            version: version.clone(),
            image,
            url: metadata["url"].as_str().map(|url| shown(url, 256)),
            since: Some(Time(whole_seconds(since))),
        }
    }

    pub fn queries(&self) -> BTreeSet<String> {
        let groups: BTreeSet<&usize> = self.risky.values().flatten().collect();
        let hazards = groups.into_iter().flat_map(|group| &self.graph.groups()[*group].risks);
        hazards.flat_map(|hazard| &hazard.matching_rules).filter_map(promql).map(String::from).collect()
    }

    pub fn updates(&self, answers: &Answers, previous: &Updates, now: Timestamp) -> Updates {
        let graph = self.graph;
        let (mut recommended, mut conditional_updates) = (self.safe[self.current].clone(), Vec::new());
        let mut room = RISKS_LISTED;
        let doubted = self.risky.keys().chain(&self.blocked).copied();
        for node in graph.newest_first(doubted).into_iter().take(LISTED) {
            let release = self.release(node, previous, now);
            let before = previous.conditional_updates.iter().find(|update| update.release == release);
            let before = before.map_or(&[][..], |update| &update.conditions);
            if let Some(reason) = graph.nodes[node].blocked() {
                let found = finding(false, BLOCKED_REASON, format!("Blocked: {}", shown(reason, 600)));
                // With no risk to name, no waiver gets past it.
                let conditions = vec![recommended_condition(found, before, now)];
                conditional_updates.push(ConditionalUpdate {
                    release,
                    risks: Vec::new(),
                    has_unlisted_risks: true,
                    conditions,
                });
                continue;
            }
            let hazards: Vec<&Hazard> =
                self.risky[&node].iter().flat_map(|group| &graph.groups()[*group].risks).collect();
            let verdict = recommended_condition(recommendation(&hazards, answers), before, now);
            recommended.extend((verdict.status == "True").then_some(node));
            let is_ruled_out = |hazard: &&Hazard| hazard.applies(answers) == Ok(false);
            let risk = |hazard: &&Hazard| Risk {
                name: shown(&hazard.name, 128),
                url: shown(&hazard.url, 256),
                message: shown(&hazard.message, 600),
                ruled_out: is_ruled_out(hazard),
            };
            let risks: Vec<Risk> = hazards.iter().take(RISKS_OF_ONE.min(room)).map(risk).collect();
            let has_unlisted_risks = !hazards.iter().skip(risks.len()).all(is_ruled_out);
            room -= risks.len();
            conditional_updates.push(ConditionalUpdate {
                release,
                risks,
                has_unlisted_risks,
                conditions: vec![verdict],
            });
        }
        let recommended = graph.newest_first(recommended);
        Updates {
            available_updates: recommended
                .iter()
                .take(LISTED)
                .map(|node| self.release(*node, previous, now))
                .collect(),
            conditional_updates,
            routes: self.routes(&recommended),
        }
    }

    /// Breadth first, newest first. A later step's risks cannot be judged yet, so those steps are avoided.
    fn routes(&self, first_steps: &[usize]) -> Vec<Route> {
        let mut before: HashMap<usize, usize> =
            first_steps.iter().map(|node| (*node, self.current)).collect();
        let mut queue: VecDeque<usize> = first_steps.iter().copied().collect();
        while let Some(node) = queue.pop_front() {
            for next in self.graph.newest_first(self.safe[node].iter().copied()) {
                if next != self.current && !before.contains_key(&next) {
                    before.insert(next, node);
                    queue.push_back(next);
                }
            }
        }
        let name = |node: usize| self.graph.nodes[node].version.clone();
        let route = |node: usize| {
            let earlier = std::iter::successors(before.get(&node), |node| before.get(node));
            let mut via: Vec<String> = earlier
                .take_while(|node| **node != self.current)
                .take(ROUTE_STEPS + 1)
                .map(|node| name(*node).to_string())
                .collect();
            via.reverse();
            (1..=ROUTE_STEPS).contains(&via.len()).then(|| Route { version: name(node), via })
        };
        self.graph.newest_first(before.keys().copied()).into_iter().filter_map(route).take(LISTED).collect()
    }
}

fn recommended_condition(found: Finding, previous: &[Condition], now: Timestamp) -> Condition {
    Condition { observed_generation: None, ..condition("Recommended", found, previous, 0, now) }
}

fn recommendation(hazards: &[&Hazard], answers: &Answers) -> Finding {
    let (mut exposed, mut unknown) = (Vec::new(), Vec::new());
    for hazard in hazards {
        match hazard.applies(answers) {
            Ok(true) => exposed.push(hazard),
            Ok(false) => {}
            Err(why) => unknown.push(format!("{} cannot be evaluated: {why}", hazard.name)),
        }
    }
    let is_reason = |name: &str| {
        name.len() <= 128
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric())
    };
    let told =
        some_of(exposed.iter().map(|risk| format!("{}: {} {}", risk.name, risk.message, risk.url)), 3, "; ");
    let (status, reason, message) = match exposed[..] {
        [] if unknown.is_empty() => {
            (Some(true), "NotExposedToRisks", "No known risk applies to this cluster".into())
        }
        [] => (None, "EvaluationFailed", some_of(unknown, 3, "; ")),
        [risk] => (Some(false), if is_reason(&risk.name) { &risk.name } else { "ExposedToRisks" }, told),
        _ => (Some(false), "MultipleReasons", told),
    };
    finding(status, reason, elide(message.trim_end(), 800))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn offered(graph: Value) -> Result<Updates, String> {
        let graph = Graph::parse(graph.to_string().as_bytes())?;
        let position = graph.position("stable", Some(&"v1.0.0".into()));
        if !position.is_found {
            return Err(VERSION_NOT_FOUND.into());
        }
        let answers = [("no".into(), Ok(false)), ("broken".into(), Err("it broke".into()))].into();
        Ok(position.updates(&answers, &Updates::default(), Timestamp::UNIX_EPOCH))
    }

    fn nodes(count: usize) -> Value {
        (0..count).map(|minor| json!({"version": format!("1.{minor}.0")})).collect()
    }

    #[test]
    fn risks_decide_in_order_and_merge() {
        let query = |text: &str| json!({"type": "PromQL", "promql": {"promql": text}});
        let group = |to: &str, rules: Value| json!({"edges": [{"from": "1.0.0", "to": to}], "risks": [{"name": "Slow", "matchingRules": rules}]});
        let always = json!({"type": "Always"});
        let groups = [
            group("1.1.0", json!([{"type": "Future"}, query("no"), always])),
            group("1.2.0", json!([query("broken"), always])),
            group("1.3.0", json!([query("broken")])),
            group("1.4.0", json!([always])),
            group("1.4.0", json!([always])),
        ];
        let updates = offered(json!({"nodes": nodes(11), "edges": [[0, 2], [0, 10], [1, 5], [5, 6], [2, 7], [6, 0]], "conditionalEdges": groups})).unwrap();
        let versions: Vec<_> = updates.available_updates.iter().map(|release| &*release.version).collect();
        assert_eq!(versions, ["1.10.0", "1.1.0"]);
        let verdicts = updates
            .conditional_updates
            .iter()
            .map(|update| format!("{} {}", update.conditions[0].status, update.conditions[0].reason));
        assert_eq!(
            verdicts.collect::<Vec<_>>(),
            ["False MultipleReasons", "Unknown EvaluationFailed", "False Slow", "True NotExposedToRisks"]
        );
        assert_eq!(
            json!(updates.routes),
            json!([{"version": "1.6.0", "via": ["1.1.0", "1.5.0"]}, {"version": "1.5.0", "via": ["1.1.0"]}])
        );
    }

    #[test]
    fn other_channels_are_left_out() {
        let graph = |first: &str| json!({"nodes": [{"version": "1.0.0", "metadata": {CHANNELS: first}}, {"version": "2.0.0", "metadata": {CHANNELS: "fast"}}], "edges": [[0, 1]]});
        assert_eq!(offered(graph("fast, stable")), Ok(Updates::default()));
        assert_eq!(offered(graph("fast")), Err(VERSION_NOT_FOUND.into()));
    }

    #[test]
    fn an_update_dates_from_its_promotion_or_else_from_when_its_image_was_first_seen() {
        let since = |node: Value, previous: &Updates, second: i64| {
            let graph = json!({"nodes": [{"version": "1.0.0"}, node], "edges": [[0, 1]]});
            let graph = Graph::parse(graph.to_string().as_bytes()).unwrap();
            let position = graph.position("stable", Some(&"1.0.0".into()));
            let updates =
                position.updates(&Answers::new(), previous, Timestamp::from_second(second).unwrap());
            (updates.available_updates[0].since.as_ref().unwrap().0.as_second(), updates)
        };
        let node = |payload: &str, channel: &str| json!({"version": "1.1.0", "payload": payload, "metadata": {format!("{PROMOTED}{channel}"): "1970-01-01T00:00:07Z"}});
        let (first, seen) = since(node("a", "fast"), &Updates::default(), 100);
        let later =
            [node("a", "fast"), node("b", "fast"), node("a", "stable")].map(|node| since(node, &seen, 200).0);
        assert_eq!((first, later), (100, [100, 200, 7]));
    }

    #[test]
    fn null_is_empty_as_go_writes_it() {
        let risk = json!({"name": "Slow", "url": null, "message": null, "matchingRules": null});
        let groups = json!([{"edges": null, "risks": null}, {"edges": [{"from": "1.0.0", "to": "1.1.0"}], "risks": [risk]}]);
        let nodes = json!([{"version": "1.0.0", "payload": null, "metadata": null}, {"version": "1.1.0"}]);
        let updates = offered(json!({"nodes": nodes, "edges": null, "conditionalEdges": groups})).unwrap();
        assert_eq!(updates.conditional_updates[0].conditions[0].status, "Unknown");
        assert_eq!(offered(json!({"nodes": null})), Err(VERSION_NOT_FOUND.into()));
    }

    #[test]
    fn a_faulty_graph_is_refused() {
        for (graph, expected) in [
            (json!({"nodes": nodes(2), "edges": [[0, 2]]}), "edges[0] names a node"),
            (json!({"nodes": nodes(2), "edges": [[0]]}), "edges[0]: invalid length"),
            (json!({"nodes": [{"version": "../x"}]}), "nodes[0].version"),
            (json!("<html>"), "not an update graph"),
        ] {
            assert!(offered(graph).unwrap_err().contains(expected), "{expected}");
        }
    }
}
