//! `mainstay status --additions`.

use std::collections::{BTreeMap, BTreeSet};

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

pub async fn describe(client: &Client, release: &str) -> anyhow::Result<String> {
    let mapper = Discovery::new(client.clone()).refresh().await?;
    let (found, mut forbidden) = labelled::objects(client, &mapper, release, rows).await;
    // Two groups may serve one object.
    let rows: BTreeSet<Vec<String>> = found.into_iter().flatten().collect();
    let header = ["ADDED TO", "BY", "FIELDS"].map(String::from).into();
    let mut page = match rows.is_empty() {
        true => "  Nobody else has fields in its objects.\n".into(),
        false => table(&[header].into_iter().chain(rows).collect::<Vec<_>>(), "  ")?,
    };
    if !forbidden.is_empty() {
        forbidden.sort();
        page += &table(&[vec![format!("You may not list {}.", some_of(forbidden, 5, ", "))]], "  ")?;
    }
    Ok(page)
}

/// Names fields and managers, never values.
fn rows(id: ObjectId, object: &Value) -> Vec<Vec<String>> {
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
    fields
        .into_iter()
        .map(|(manager, fields)| vec![id.to_string(), manager, some_of(fields, 20, ", ")])
        .collect()
}
