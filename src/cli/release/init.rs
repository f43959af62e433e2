//! `mainstay release init`.

use std::{collections::BTreeMap, fs::File, io::Write, path::PathBuf};

use anyhow::{Context, anyhow, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Secret;

use crate::{
    api::object_id::{ObjectId, SECRET},
    build::draft::{Draft, Record, draft, find_repository},
    cli::access::Access,
    k8s::{client::Client, discovery::Resource, server_version},
    util::{
        json::Json,
        text::{counted, printable},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Take the components from the releases that Helm has installed
    #[arg(long, required = true)]
    from_helm: bool,
    /// Only the Helm releases of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Where a Helm release's chart is: a repository's URL, an oci:// reference, or a path from the new file.
    /// By default it is sought in the repositories of `helm repo list`
    #[arg(long, value_name = "NAME=PLACE", value_parser = place)]
    chart: Vec<(String, String)>,
    /// The file to write, which must not exist
    #[arg(long, value_name = "FILE", default_value = "release.yaml")]
    out: PathBuf,
    #[command(flatten)]
    access: Access,
}

fn place(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, place)| (name.into(), place.into()))
        .ok_or("must look like shop=./charts/shop")
}

pub async fn execute(Arguments { only, chart, out, access, .. }: Arguments) -> anyhow::Result<()> {
    let client = access.connect().await?;
    let (mut records, mut advice) = deployed(&client, &only).await?;
    // A release that held mainstay could take away what has to roll it back.
    records.retain(|record| record.chart_name() != "mainstay" || only.contains(&record.name));
    for name in only.iter().chain(chart.iter().map(|(name, _)| name)) {
        ensure!(
            records.iter().any(|record| record.name == *name),
            "Helm has no deployed release named {name:?}"
        );
    }
    ensure!(!records.is_empty(), "this cluster has no deployed Helm release");
    let locate = async |record: Record| {
        let place = match chart.iter().find(|(name, _)| *name == record.name) {
            Some((_, place)) => Some(place.clone()),
            None => find_repository(&record).await,
        };
        (record, place)
    };
    let located = futures::future::join_all(records.into_iter().map(locate)).await;
    let components = counted(located.len(), "component");
    let Draft { text, advice: more } =
        draft(located, &server_version::read(&client).await?).map_err(|why| anyhow!(why))?;
    File::create_new(&out)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", out.display()))?;

    writeln!(
        std::io::stdout(),
        "Wrote {} with {components}. Check its stages, and read its values before you commit it.",
        out.display()
    )?;
    advice.extend(more);
    Ok(advice.iter().try_for_each(|line| writeln!(std::io::stdout(), "to do: {}", printable(line)))?)
}

/// The newest deployed revision of each release, and a word about each whose last change did not end well.
async fn deployed(client: &Client, only: &[String]) -> anyhow::Result<(Vec<Record>, Vec<String>)> {
    let secrets = client
        .api(&Resource::of::<Secret>(), "")
        .labelled("owner=helm,status notin (superseded,uninstalled)");
    let (mut listed, mut records, mut unsettled) =
        (std::pin::pin!(secrets.list()), BTreeMap::new(), BTreeMap::new());
    while let Some(secret) = listed.try_next().await.context("cannot list Helm's Secrets")? {
        let (id, labels) = (ObjectId::of(SECRET, &secret), &secret["metadata"]["labels"]);
        let key = (id.namespace().to_owned(), labels["name"].text().to_owned());
        if !only.is_empty() && !only.contains(&key.1) {
            continue;
        } else if labels["status"] == "deployed" {
            let record =
                Record::of(&secret).with_context(|| format!("{id} is not a record that Helm wrote"))?;
            if records.get(&key).is_none_or(|known: &Record| known.version < record.version) {
                records.insert(key, record);
            }
        } else {
            let revision =
                (labels["version"].text().parse().unwrap_or(0u64), labels["status"].text().to_owned());
            unsettled
                .entry(key)
                .and_modify(|known: &mut (u64, String)| *known = revision.clone().max(known.clone()))
                .or_insert(revision);
        }
    }
    let warn = |(key, (revision, status)): ((String, String), (u64, String))| match records.get(&key) {
        Some(record) if record.version > revision => None,
        Some(record) => Some(format!(
            "{}: revision {revision} is {status}, so the draft is of revision {}",
            key.1, record.version
        )),
        None => Some(format!("{}: it is {status} and was never deployed, so it is left out", key.1)),
    };
    let advice = unsettled.into_iter().filter_map(warn).collect();
    Ok((records.into_values().collect(), advice))
}
