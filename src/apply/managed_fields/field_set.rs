//! Sets of field paths, as `managedFields` records them.
//!
//! A step is `f:<name>` for a field, `k:<key as JSON>` for an item of a keyed list and
//! `v:<value as JSON>` for a member of a set. The server's sets are mainstay's only knowledge of
//! how a kind's lists merge, which is why one mechanism serves every kind.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value};

pub type Path = Vec<String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet {
    /// Whether the path that leads here is itself in the set.
    pub member: bool,
    pub children: BTreeMap<String, FieldSet>,
}

pub static EMPTY: FieldSet = FieldSet { member: false, children: BTreeMap::new() };

pub fn is_item(step: &str) -> bool {
    !step.starts_with("f:")
}

impl FieldSet {
    pub fn parse(fields_v1: &Value) -> Self {
        Self { member: false, ..Self::parse_node(fields_v1) }
    }

    fn parse_node(node: &Value) -> Self {
        let steps = node.as_object().into_iter().flatten().filter(|(step, _)| *step != ".");
        let children: BTreeMap<_, _> =
            steps.map(|(step, child)| (canonical(step), Self::parse_node(child))).collect();
        Self { member: children.is_empty() || node.get(".").is_some(), children }
    }

    pub fn to_json(&self) -> Value {
        let mut node: Map<_, _> =
            self.children.iter().map(|(step, child)| (step.clone(), child.to_json())).collect();
        if self.member && !node.is_empty() {
            node.insert(".".into(), Map::new().into());
        }
        node.into()
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub fn child(&self, step: &str) -> &Self {
        self.children.get(step).unwrap_or(&EMPTY)
    }

    pub fn at(&self, path: &[impl AsRef<str>]) -> &Self {
        path.iter().fold(self, |node, step| node.child(step.as_ref()))
    }

    /// Adds a path and everything that `subtree` holds below it.
    pub fn insert(&mut self, path: &[impl AsRef<str>], subtree: &Self) {
        let node =
            path.iter().fold(self, |node, step| node.children.entry(step.as_ref().into()).or_default());
        node.add(subtree);
        node.member = true;
    }

    pub fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().add(child);
        }
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.rebuilt(self.member && !other.member, |step, child| child.minus(other.child(step)))
    }

    /// Drops the members of `roots` and everything below them.
    pub fn without_subtrees(&self, roots: &Self) -> Self {
        if roots.member {
            return Self::default();
        }
        self.rebuilt(self.member, |step, child| child.without_subtrees(roots.child(step)))
    }

    /// The part of the set that an object does not mention.
    pub fn unstated(&self, object: &Value) -> Self {
        let stated: HashMap<String, &Value> = self.steps(object).into_iter().collect();
        self.rebuilt(false, |step, child| {
            stated.get(step).map_or_else(|| child.clone(), |value| child.unstated(value))
        })
    }

    /// The subtrees whose path, as field names, meets the test.
    pub fn matching(&self, test: &impl Fn(&[&str]) -> bool) -> Self {
        self.matching_below(&[], test)
    }

    fn matching_below(&self, names: &[&str], test: &impl Fn(&[&str]) -> bool) -> Self {
        self.rebuilt(false, |step, child| {
            let names: Vec<&str> = names.iter().copied().chain(step.strip_prefix("f:")).collect();
            if test(&names) { child.clone() } else { child.matching_below(&names, test) }
        })
    }

    fn rebuilt(&self, member: bool, mut rebuild: impl FnMut(&str, &Self) -> Self) -> Self {
        let children = self.children.iter().map(|(step, child)| (step.clone(), rebuild(step, child)));
        Self { member, children: children.filter(|(_, child)| !child.is_empty()).collect() }
    }

    /// The shortest paths that are in the set.
    pub fn roots(&self) -> Vec<Path> {
        let below = |(step, child): (&String, &Self)| {
            let paths = if child.member { vec![Path::new()] } else { child.roots() };
            paths.into_iter().map(|rest| [vec![step.clone()], rest].concat()).collect::<Vec<_>>()
        };
        self.children.iter().flat_map(below).collect()
    }

    /// The paths to its values and to its whole list items.
    pub fn leaves(&self) -> Vec<Path> {
        let below = |(step, child): (&String, &Self)| {
            let is_leaf = child.children.is_empty() || (child.member && is_item(step));
            let paths = if is_leaf { vec![Path::new()] } else { child.leaves() };
            paths.into_iter().map(|rest| [vec![step.clone()], rest].concat()).collect::<Vec<_>>()
        };
        self.children.iter().flat_map(below).collect()
    }

    /// The values that an object has at the set's paths. List items keep their order.
    pub fn project(&self, object: &Value) -> Value {
        if self.children.is_empty() {
            return object.clone();
        }
        let present = self.steps(object).into_iter();
        let projected = present.filter_map(|(step, value)| {
            let value = self.children.get(&step)?.project(value);
            Some(Value::Array(vec![step.into(), value]))
        });
        // The count shows the loss of a field that the server does not store, such as a `false`.
        projected.chain([self.children.len().into()]).collect()
    }

    /// The part of a value that the set has. `shape` is every manager's fields together.
    pub fn extract(&self, value: &Value, shape: &Self) -> Value {
        let steps = shape.steps(value);
        if shape.children.is_empty() || steps.is_empty() {
            return value.clone();
        }
        let children = steps.into_iter().filter_map(|(step, value)| {
            let part = self.children.get(&step)?.extract(value, shape.child(&step));
            Some((step, part))
        });
        assemble(value, children)
    }

    /// Visits those children of a value that the set has something of.
    pub fn for_each_child(&self, value: &mut Value, mut visit: impl FnMut(&str, &Self, &mut Value)) {
        if self.children.is_empty() {
            return;
        }
        let steps: Vec<String> = self.steps(value).into_iter().map(|(step, _)| step).collect();
        let children: Vec<&mut Value> = match value {
            Value::Object(map) => map.values_mut().collect(),
            Value::Array(items) => items.iter_mut().collect(),
            _ => Vec::new(),
        };
        for (step, child) in steps.iter().zip(children) {
            self.children.get(step).into_iter().for_each(|set| visit(step, set, child));
        }
    }

    /// A value's children, each with the step that leads to it. A list has children only if this
    /// set shows how its items are told apart.
    pub fn steps<'a>(&self, value: &'a Value) -> Vec<(String, &'a Value)> {
        match value {
            Value::Object(map) => map.iter().map(|(name, child)| (format!("f:{name}"), child)).collect(),
            Value::Array(items) => {
                let keys: Vec<Map<String, Value>> = self
                    .children
                    .keys()
                    .filter_map(|step| serde_json::from_str(step.strip_prefix("k:")?).ok())
                    .collect();
                let names: BTreeSet<&String> = keys.iter().flat_map(Map::keys).collect();
                if !names.is_empty() {
                    items.iter().map(|item| (key_step(item, &names, &keys), item)).collect()
                } else if self.children.keys().any(|step| step.starts_with("v:")) {
                    items.iter().map(|item| (format!("v:{item}"), item)).collect()
                } else {
                    Vec::new()
                }
            }
            _ => Vec::new(),
        }
    }
}

/// A list or a map, as `like` is, of children with the steps that lead to them.
pub fn assemble(like: &Value, children: impl Iterator<Item = (String, Value)>) -> Value {
    if like.is_array() {
        children.map(|(_, value)| value).collect()
    } else {
        children.map(|(step, value)| (step.strip_prefix("f:").unwrap_or(&step).to_owned(), value)).collect()
    }
}

/// Go escapes JSON differently, so keys are compared in serde_json's spelling.
fn canonical(step: &str) -> String {
    match step.split_at_checked(2) {
        Some((prefix @ ("k:" | "v:"), json)) => serde_json::from_str::<Value>(json)
            .map_or_else(|_| step.into(), |value| format!("{prefix}{value}")),
        _ => step.into(),
    }
}

/// A manifest may leave part of a key to its default, which the server's own key spells out.
fn key_step(item: &Value, names: &BTreeSet<&String>, known: &[Map<String, Value>]) -> String {
    let mut key: Map<_, _> =
        names.iter().filter_map(|name| Some(((*name).clone(), item.get(name)?.clone()))).collect();
    if names.iter().any(|name| *name == "protocol") {
        key.entry("protocol").or_insert("TCP".into());
    }
    if key.len() < names.len()
        && !known.contains(&key)
        && let Some(full) =
            known.iter().find(|full| key.iter().all(|(name, value)| full.get(name) == Some(value)))
    {
        key = full.clone();
    }
    format!("k:{}", Value::Object(key))
}

/// A path as people write it: `spec.containers[app].image`. A set's member is a value, so it is not shown.
pub fn display(path: &[String]) -> String {
    let mut shown = String::new();
    for step in path {
        if let Some(name) = step.strip_prefix("f:") {
            shown.push_str(if shown.is_empty() { "" } else { "." });
            shown.push_str(name);
        } else {
            let key: Map<String, Value> =
                step.strip_prefix("k:").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
            let parts: Vec<String> =
                key.values().map(|part| part.as_str().map_or(part.to_string(), Into::into)).collect();
            shown.push_str(&format!("[{}]", parts.join("/")));
        }
    }
    crate::util::text::printable(&shown)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ports() -> FieldSet {
        FieldSet::parse(&json!({"f:ports": {
            r#"k:{"port":53,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}},
            r#"k:{"port":53,"protocol":"UDP"}"#: {".": {}, "f:port": {}},
        }}))
    }

    #[test]
    fn a_set_survives_the_trip_through_json() {
        assert_eq!(FieldSet::parse(&ports().to_json()), ports());
    }

    #[test]
    fn an_omitted_protocol_means_tcp() {
        let left = ports().unstated(&json!({"ports": [{"port": 53}]}));
        let shown: Vec<String> = left.roots().iter().map(|path| display(path)).collect();
        assert_eq!(shown, ["ports[53/TCP].name", "ports[53/UDP]"]);
    }

    #[test]
    fn keys_match_however_go_escaped_them() {
        let set = FieldSet::parse(&json!({"f:env": {r#"k:{"name":"a\u0026b"}"#: {}}}));
        assert!(set.unstated(&json!({"env": [{"name": "a&b"}]})).is_empty());
    }

    #[test]
    fn an_extract_has_what_the_set_has_and_nothing_that_others_put_inside_it() {
        let item = r#"k:{"name":"A"}"#;
        let shape = FieldSet::parse(&json!({
            "f:env": {item: {"f:name": {}, "f:value": {}}, r#"k:{"name":"B"}"#: {}},
            "f:labels": {"f:theirs": {}},
            "f:args": {},
        }));
        let live = json!({"env": [{"name": "B"}, {"name": "A", "value": "1"}], "labels": {"theirs": "x"}, "args": [1, 2], "default": 1});
        for (set, expected) in [
            (json!({"f:env": {item: {"f:name": {}}}}), json!({"env": [{"name": "A"}]})),
            (json!({"f:labels": {}}), json!({"labels": {}})),
            (json!({"f:args": {}, "f:gone": {}}), json!({"args": [1, 2]})),
        ] {
            assert_eq!(FieldSet::parse(&set).extract(&live, &shape), expected);
        }
    }

    #[test]
    fn a_projection_sees_order_and_owned_values_only() {
        let (tcp, udp) = (json!({"port": 53, "protocol": "TCP"}), json!({"port": 53, "protocol": "UDP"}));
        let base = ports().project(&json!({"ports": [tcp, udp]}));
        assert_eq!(base, ports().project(&json!({"other": 1, "ports": [tcp, {"port": 1}, udp]})));
        assert_ne!(base, ports().project(&json!({"ports": [udp, tcp]})));
    }
}
