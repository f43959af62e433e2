//! The container of a Deployment that has `mainstay run`.
//!
//! The flags are read by hand, since a newer mainstay may have some that this one would refuse.

use std::path::Path;

use serde_json::{Value, json};

use crate::util::json::Json;

pub struct Container<'a>(pub &'a Value);

impl<'a> Container<'a> {
    pub fn of(deployment: &'a Value) -> Option<Self> {
        let containers = deployment["spec"]["template"]["spec"]["containers"].items().iter();
        containers.map(Self).find(|container| container.words().contains(&"run"))
    }

    fn words(&self) -> Vec<&'a str> {
        self.0["command"].items().iter().chain(self.0["args"].items()).map(Json::text).collect()
    }

    /// With its command line cut off at that word.
    pub fn before_run(&self) -> Value {
        let cut = |field: &str| {
            let words = self.0[field].items();
            words.iter().position(|word| word == "run").map(|end| &words[..end])
        };
        let changes = match cut("command") {
            Some(command) => json!({"command": command, "args": []}),
            None => json!({"args": cut("args")}),
        };
        let mut container = self.0.clone();
        json_patch::merge(&mut container, &changes);
        container
    }

    /// A reference stands for its value.
    pub fn variable(&self, name: &str) -> Option<String> {
        let variable = self.0["env"].items().iter().rfind(|variable| variable["name"] == name)?;
        Some(variable["value"].as_str().map_or_else(|| variable["valueFrom"].to_string(), String::from))
    }

    /// The flag's values with commas between them, or else its variable's.
    pub fn setting(&self, name: &str) -> Option<String> {
        let (words, flag) = (self.words(), format!("--{name}"));
        let value = |(index, word): (usize, &&'a str)| match word.strip_prefix(&flag)? {
            "" => Some(words.get(index + 1).copied().unwrap_or_default()),
            rest => rest.strip_prefix('='),
        };
        let values: Vec<&str> = words.iter().enumerate().filter_map(value).collect();
        let variable = || self.variable(&format!("MAINSTAY_{}", name.to_uppercase().replace('-', "_")));
        (!values.is_empty()).then(|| values.join(",")).or_else(variable)
    }

    pub fn holds_releases(&self) -> bool {
        self.setting("plugin-only").is_none_or(|value| value == "false")
            && self
                .setting("enable")
                .is_none_or(|modules| modules.split(',').any(|module| module == "releases"))
    }

    pub fn mounts_releases(&self) -> bool {
        let folder = self.setting("release-dir").unwrap_or("/releases".into());
        let mut paths =
            self.0["volumeMounts"].items().iter().map(|mount| Path::new(mount["mountPath"].text()));
        paths.any(|path| path.starts_with(&folder) || Path::new(&folder).starts_with(path))
    }
}
