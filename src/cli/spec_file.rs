//! A ClusterVersion in a file, as `plan -f` previews it.

use std::path::Path;

use anyhow::{anyhow, bail};
use serde_json::{Value, json};

use super::input_file;
use crate::{
    api::{
        cluster_version::{ClusterVersion, Update},
        field_error,
    },
    k8s::{client::Client, discovery::Resource, error::Class},
    util::text::some_of,
};

pub struct SpecFile {
    file: String,
    written: Value,
    pub object: ClusterVersion,
}

impl SpecFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let file = path.display().to_string();
        let mut found: Vec<Value> = input_file::Reader::default()
            .documents(path)?
            .into_iter()
            .map(|document| document.value)
            .collect();
        let kinds = some_of(found.iter().map(|object| object["kind"].as_str().unwrap_or("no kind")), 5, ", ");
        found.retain(|object| object["kind"] == "ClusterVersion" && object["metadata"]["name"].is_string());
        let [written] = <[Value; 1]>::try_from(found).map_err(|found| {
            anyhow!("{file} must hold one named ClusterVersion, not {}; it has: {kinds}", found.len())
        })?;
        let object = field_error::parse(&written).map_err(|errors| anyhow!("{file}: {errors}"))?;
        Ok(Self { file, written, object })
    }

    /// Parsing drops a misspelt field, and the plan would then be of another spec.
    pub async fn validate(&self, client: &Client) -> anyhow::Result<()> {
        let mut fresh = self.written.clone();
        fresh["metadata"] = json!({"name": self.object.metadata.name});
        match client.api(&Resource::of::<ClusterVersion>(), "").dry_run(true).create(&fresh).await {
            // The server validates before it looks for the name.
            Err(error) if error.class != Class::AlreadyExists && !error.is_lack_of_rights() => {
                bail!("{}: {error}", self.file)
            }
            _ => Ok(()),
        }
    }

    /// `kubectl apply` keeps a field that `mainstay upgrade` has set.
    pub fn omissions(&self, live: &ClusterVersion) -> impl Iterator<Item = String> {
        let (in_file, live) = (&self.object.spec.desired_update, &live.spec.desired_update);
        let fields = |update: &Update| [update.version.is_some(), update.image.is_some(), update.force];
        let states = fields(in_file).into_iter().zip(fields(live));
        ["version", "image", "force"]
            .into_iter()
            .zip(states)
            .filter(|(_, state)| *state == (false, true))
            .map(|(field, _)| {
                format!(
                    "{} omits spec.desiredUpdate.{field}, which is set; an apply may leave it there",
                    self.file
                )
            })
    }
}
