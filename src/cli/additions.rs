//! `mainstay status --additions`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::table;
use crate::{
    api::object_id::ObjectId,
    apply::managed_fields::{field_set::display, ownership::Ownership, rules::extensions},
    controllers::cluster_version::labelled,
    k8s::{client::Client, discovery::Discovery},
    util::text::some_of,
};

/// Every Deployment has it.
const REVISION: &str = "metadata.annotations.deployment.kubernetes.io/revision";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Additions {
    additions: BTreeSet<Addition>,
    /// Those that the user may not list.
    forbidden_kinds: Vec<String>,
}

/// Names fields and managers, never values.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Addition {
    object: String,
    manager: String,
    fields: BTreeSet<String>,
}

impl Additions {
    pub async fn find(client: &Client, release: &str) -> anyhow::Result<Self> {
        let mapper = Discovery::new(client.clone()).refresh().await?;
        let (found, mut forbidden_kinds) = labelled::objects(client, &mapper, release, additions_to).await?;
        forbidden_kinds.sort();
        // A set, since two groups may serve one object.
        Ok(Self { additions: found.into_iter().flatten().collect(), forbidden_kinds })
    }

    pub fn describe(&self) -> anyhow::Result<String> {
        let rows = self.additions.iter().map(|Addition { object, manager, fields }| {
            vec![object.clone(), manager.clone(), some_of(fields, 20, ", ")]
        });
        let header = ["ADDED TO", "BY", "FIELDS"].map(String::from).into();
        let mut page = match self.additions.is_empty() {
            true => "  Nobody else has fields in its objects.\n".into(),
            false => table(&[header].into_iter().chain(rows).collect::<Vec<_>>(), "  ")?,
        };
        if !self.forbidden_kinds.is_empty() {
            page += &table(
                &[vec![format!("You may not list {}.", some_of(&self.forbidden_kinds, 5, ", "))]],
                "  ",
            )?;
        }
        Ok(page)
    }
}

fn additions_to(id: ObjectId, object: &Value) -> Vec<Addition> {
    let ownership = Ownership::of(object);
    let mut fields = BTreeMap::<String, BTreeSet<String>>::new();
    for (manager, owned) in ownership.of_others() {
        let shown = owned.leaves().into_iter().map(|path| display(&path));
        let is_news =
            |field: &String| ![REVISION, "metadata.annotations", "metadata.labels"].contains(&field.as_str());
        fields.entry(manager.into()).or_default().extend(shown.filter(is_news));
    }
    for extension in extensions::recorded(object, &ownership) {
        fields.entry(extension.manager).or_default().insert(format!("part of {}", display(&extension.path)));
    }
    fields.retain(|_, fields| !fields.is_empty());
    fields.into_iter().map(|(manager, fields)| Addition { object: id.to_string(), manager, fields }).collect()
}
