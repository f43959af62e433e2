//! `mainstay hold`.

use std::{io::Write, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    access::{self, Access},
    target,
};
use crate::{
    api::{
        RELEASE_LABEL,
        cluster_version::{ClusterVersion, Override},
        condition::whole_seconds,
        object_id::ObjectId,
    },
    k8s::{
        client::Client,
        discovery::{Discovery, Resource},
        error::Class,
    },
    manifest::{is_builtin_group, overrides::named},
    util::{
        duration::{self, DAY},
        text::{printable, some_of},
    },
};

/// The operator's writes of the status also move the ClusterVersion's resource version.
const TRIES: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The object, as kubectl names it
    #[arg(value_name = "KIND/NAME", required_unless_present = "release")]
    object: Option<String>,
    /// The object's namespace, in place of the context's
    #[arg(short, long, requires = "object")]
    namespace: Option<String>,
    /// How long the hold lasts, such as 2h; at most 30 days
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "release")]
    #[arg(value_parser = duration::within::<1, { 30 * DAY }>)]
    duration: Option<Duration>,
    /// Why; status shows it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// End the object's hold now, or every hold if no object is named
    #[arg(long, conflicts_with_all = ["duration", "reason"])]
    release: bool,
    #[command(flatten)]
    access: Access,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let config = arguments.access.config().await?;
    let namespace = arguments.namespace.unwrap_or_else(|| config.default_namespace.clone());
    let client = access::connect(config)?;
    let object = match &arguments.object {
        Some(text) => Some(identify(&client, text, &namespace).await?),
        None => None,
    };
    match (object, arguments.duration) {
        (Some((resource, id)), Some(duration)) => {
            hold(&client, &resource, &id, duration, arguments.reason).await
        }
        (object, _) => release(&client, object.map(|(_, id)| id)).await,
    }
}

async fn identify(client: &Client, text: &str, namespace: &str) -> anyhow::Result<(Arc<Resource>, ObjectId)> {
    let parts = text.split_once('/').filter(|(_, name)| !matches!(*name, "" | "." | ".."));
    let (word, name) = parts.context("name the object as KIND/NAME, such as deployment/portal")?;
    let mut found = Discovery::new(client.clone()).refresh().await?.named(word);
    // As with kubectl, `service` is Kubernetes' own.
    if found.iter().any(|resource| is_builtin_group(&resource.group)) {
        found.retain(|resource| is_builtin_group(&resource.group));
        found.truncate(1);
    }
    match &found[..] {
        [] => bail!("the API server has no kind {word:?}"),
        [resource] => {
            let id =
                ObjectId::new(resource.group_kind(), if resource.namespaced { namespace } else { "" }, name);
            Ok((resource.clone(), id))
        }
        _ => {
            let names = found.iter().map(|resource| format!("{}.{}", resource.plural, resource.group));
            bail!("{word:?} may be {}", some_of(names, 10, " or "))
        }
    }
}

async fn hold(
    client: &Client,
    resource: &Resource,
    id: &ObjectId,
    duration: Duration,
    reason: Option<String>,
) -> anyhow::Result<()> {
    let owner = &owner(client, resource, id).await?;
    let (until, (group, kind)) =
        (whole_seconds(Timestamp::now() + duration + Duration::from_secs(1)), id.group_kind());
    let entry = Override {
        group: group.into(),
        kind: kind.into(),
        namespace: id.namespace().into(),
        name: id.name().into(),
        unmanaged: true,
        until: Some(Time(until)),
        reason,
        ..Override::default()
    };
    let stored = rewrite_overrides(client, owner, |other| is_about(other, id), Some(entry)).await?;
    // A change made before the operator has seen the hold would still be repaired.
    if !target::is_observed(client, owner, stored["metadata"]["generation"].as_i64()).await {
        writeln!(std::io::stderr(), "warning: {}", target::SILENCE)?;
    }
    Ok(writeln!(std::io::stdout(), "{id} of ClusterVersion {} is on hold until {until}", printable(owner))?)
}

async fn owner(client: &Client, resource: &Resource, id: &ObjectId) -> anyhow::Result<String> {
    let live = client.api(resource, id.namespace()).get(id.name()).await?;
    if let Some(owner) = live.as_ref().and_then(|live| live["metadata"]["labels"][RELEASE_LABEL].as_str()) {
        return Ok(owner.into());
    }
    // It may have been deleted or made anew during a hold, which is now to be extended.
    let has_hold = |object: &ClusterVersion| {
        object.spec.overrides.iter().any(|entry| is_active_hold(entry) && is_about(entry, id))
    };
    target::list(client).await?.into_iter().find(has_hold).map(|object| object.name_any()).with_context(
        || match live {
            Some(_) => format!("{id} belongs to no release, so nothing repairs it"),
            None => format!("there is no {id}"),
        },
    )
}

async fn release(client: &Client, id: Option<ObjectId>) -> anyhow::Result<()> {
    let is_meant = |entry: &Override| id.as_ref().is_none_or(|id| is_about(entry, id));
    let mut released = 0;
    for object in target::list(client).await? {
        let held: Vec<_> =
            object.spec.overrides.iter().filter(|entry| is_active_hold(entry) && is_meant(entry)).collect();
        if !held.is_empty() {
            rewrite_overrides(client, &object.name_any(), is_meant, None).await?;
        }
        for entry in held {
            writeln!(std::io::stdout(), "{} is repaired again", named(entry, &entry.namespace))?;
            released += 1;
        }
    }
    match id {
        Some(id) => ensure!(released > 0, "{id} is not on hold"),
        None if released == 0 => writeln!(std::io::stdout(), "Nothing is on hold")?,
        None => {}
    }
    Ok(())
}

fn is_about(entry: &Override, id: &ObjectId) -> bool {
    named(entry, &entry.namespace) == *id || named(entry, "") == *id
}

fn is_active_hold(entry: &Override) -> bool {
    entry.until.as_ref().is_some_and(|until| Timestamp::now() < until.0)
}

/// Takes out the holds that are meant or have ended. Every other entry stays exactly as it was written.
async fn rewrite_overrides(
    client: &Client,
    name: &str,
    is_meant: impl Fn(&Override) -> bool,
    added: Option<Override>,
) -> anyhow::Result<Value> {
    let objects = client.api(&Resource::of::<ClusterVersion>(), "");
    for _ in 0..TRIES {
        let mut object =
            objects.get(name).await?.with_context(|| format!("there is no ClusterVersion named {name:?}"))?;
        let mut entries = object["spec"]["overrides"].as_array_mut().map(std::mem::take).unwrap_or_default();
        entries.retain(|entry| {
            let entry = serde_json::from_value::<Override>(entry.clone()).unwrap_or_default();
            entry.until.is_none() || (is_active_hold(&entry) && !is_meant(&entry))
        });
        entries.extend(added.as_ref().map(|entry| json!(entry)));
        let metadata = json!({"resourceVersion": object["metadata"]["resourceVersion"]});
        let patch =
            json!({"metadata": metadata, "spec": {"overrides": (!entries.is_empty()).then_some(&entries)}});
        // An older CRD would drop `until`, and the hold would never end.
        let dry_run = objects.clone().dry_run(true).patch(name, &patch).await;
        let has_no_end = |answer: &Value| {
            added.is_some() && answer["spec"]["overrides"][entries.len() - 1]["until"].is_null()
        };
        ensure!(
            !dry_run.as_ref().is_ok_and(has_no_end),
            "this cluster's mainstay has no holds yet; upgrade it first"
        );
        match objects.patch(name, &patch).await {
            Err(error) if error.class == Class::Conflict => {}
            answer => return answer.context("cannot change spec.overrides"),
        }
    }
    bail!("ClusterVersion {} keeps changing; try again", printable(name))
}
