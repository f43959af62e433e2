//! The releases, and what the run expects of the cluster.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

use crate::objects::{Objects, RBAC, With, cluster_object, namespace};

pub static SPACE: LazyLock<Objects> = LazyLock::new(|| Objects { ns: "apps".into() });
/// The ClusterVersion that most scenarios move, and the one that it hands objects to.
pub const MAIN: &str = "main";
pub const OTHER: &str = "other";
pub const RELEASE_LABEL: &str = "mainstay.dev/release";
pub const BROKEN_IMAGE: &str = "broken";
/// The key that no release states.
pub const FOREIGN_KEY: &str = "theirs";
pub const STAGES: usize = 3;
const HISTORY_LIMIT: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// The Deployment of this stage never comes up.
    Stage(usize),
    /// A check of its soak is false.
    Check,
}

#[derive(Clone)]
pub struct Release {
    pub owner: &'static str,
    pub version: String,
    /// What its first stage has beyond the usual.
    pub extras: Vec<Value>,
    pub flaw: Option<Flaw>,
}

impl Release {
    /// Every object carries this, so that each rollout writes all of them and a write tells which it is of.
    pub fn mark(&self, value: &str) -> String {
        format!("{}/{value}", self.version)
    }

    pub fn stages(&self, value: &str) -> Vec<Vec<Value>> {
        let stage = |index: usize| {
            let mut objects = vec![SPACE.marker(&format!("only-{}-{index}", self.version))];
            if self.owner == MAIN {
                let is_broken = self.flaw == Some(Flaw::Stage(index));
                objects.extend(lasting(index, &self.version, is_broken));
            }
            objects.extend(self.extras.iter().filter(|_| index == 0).cloned());
            objects.iter().map(|object| object.annotated("mark", &self.mark(value))).collect()
        };
        (0..if self.owner == MAIN { STAGES } else { 1 }).map(stage).collect()
    }
}

/// What every version of `MAIN` has in this stage.
fn lasting(stage: usize, version: &str, is_broken: bool) -> Vec<Value> {
    let name = |word: &str| format!("{word}-{stage}");
    let image = if is_broken { BROKEN_IMAGE.into() } else { format!("app:{version}") };
    let mut objects = vec![
        SPACE.deployment(&name("web")).with_container(json!({"image": image})),
        SPACE.config_map(&name("settings"), json!({"key": format!("of {version}")})),
        secret(&name("secret")),
        SPACE.object(RBAC, "Role", &name("role")),
        SPACE.service(&name("service")),
    ];
    objects.extend((stage == 1).then(|| [vault(), holdable()]).into_iter().flatten());
    objects
}

pub fn targets_of_drift() -> Vec<Value> {
    (0..STAGES).flat_map(|stage| lasting(stage, "", false)).filter(|object| *object != holdable()).collect()
}

pub fn secret(name: &str) -> Value {
    SPACE.object("v1", "Secret", name).with(json!({"data": {"key": "dmFsdWU="}}))
}

/// A Secret that is always released, and has a foreign key.
pub fn vault() -> Value {
    secret("vault")
}

pub fn holdable() -> Value {
    SPACE.marker("holdable")
}

/// Versions have and drop these at random.
pub fn holders_of_data() -> Vec<Value> {
    vec![SPACE.claim("data"), secret("keys"), namespace("tenant"), SPACE.widget_crd()]
}

/// A claim, a Secret and a ConfigMap, to be adopted or handed over.
pub fn movables(name: &str) -> Vec<Value> {
    vec![SPACE.claim(name), secret(name), SPACE.marker(name)]
}

pub fn foreign_key() -> Value {
    json!({"data": {FOREIGN_KEY: "b25seSBjb3B5"}})
}

pub fn cluster_version(name: &str) -> Value {
    cluster_object("mainstay.dev/v1alpha1", "ClusterVersion", name)
}

/// One ClusterVersion.
#[derive(Default)]
pub struct Track {
    /// The release that it is to hold once the round is over.
    pub held: Option<Release>,
    /// Of the variable `round`.
    pub value: u64,
    /// `version State`, newest first.
    pub history: Vec<String>,
    /// The metadata after the test's last edit. A status counts once it answers that.
    pub edited: Value,
}

impl Track {
    pub fn record(&mut self, version: &str, state: &str) {
        self.history.insert(0, format!("{version} {state}"));
        if self.history.len() > HISTORY_LIMIT {
            let oldest = self.history.len() - 2;
            let partial = (5..=oldest).rev().find(|index| self.history[*index].ends_with("Partial"));
            self.history.remove(partial.unwrap_or(oldest));
        }
    }

    pub fn objects(&self) -> Vec<Value> {
        self.held.iter().flat_map(|release| release.stages(&self.value.to_string())).flatten().collect()
    }
}

/// An object that must outlive the round as it is.
pub struct Precious {
    /// As it was when the run began to watch over it.
    pub live: Value,
    /// From this round on the run clears it away, once no release has it.
    pub expires: Option<u64>,
}

#[derive(Default)]
pub struct Model {
    pub tracks: BTreeMap<&'static str, Track>,
    pub precious: Vec<Precious>,
    /// Whether `OTHER` has the objects that are handed to and fro.
    pub is_handed_over: bool,
    pub versions: u64,
}

impl Model {
    pub fn track(&mut self, name: &'static str) -> &mut Track {
        self.tracks.entry(name).or_default()
    }
}
