//! `mainstay status`.

mod overview;
mod page;
mod summary;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use kube::ResourceExt;
use overview::{Answer, Overview};
use serde::Serialize;
use summary::Summary;

use super::{
    access::Access,
    additions::Additions,
    fleet::{self, Cluster, Fleet},
    output::Output,
    target,
};
use crate::{api::cluster_version::ClusterVersion, k8s::client::Client};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    question: Question,
    /// Ask every context of the kubeconfig at once, whatever --context says, and show one table
    #[arg(long)]
    all_contexts: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    fleet: fleet::Options,
}

#[derive(clap::Args)]
struct Question {
    /// The ClusterVersion to show; all of them by default
    name: Option<String>,
    /// Also list the fields that others have in its objects, and whose they are
    #[arg(long)]
    additions: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    cluster_versions: Vec<Summary>,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { question, all_contexts, output, access, fleet } = arguments;
    if all_contexts {
        let overview = question.ask_all(Fleet::new(&access.kubeconfig, fleet)?).await;
        return output.print(&overview, |overview| overview.describe(Timestamp::now()));
    }
    let client = access.connect().await?;
    let objects = question.objects(&client).await?;
    let lease = Cluster::new(client.clone(), &fleet).lease().await;
    let report = Report { cluster_versions: question.summarize(&client, &objects, lease.ok()).await? };
    output.print(&report, |report| page::describe_all(&report.cluster_versions, Timestamp::now()))
}

impl Question {
    async fn ask_all(&self, fleet: Fleet) -> Overview {
        let ask = async |cluster: Cluster<'_>| {
            let objects = cluster.in_time(self.objects(&cluster.client)).await?;
            let lease = cluster.lease().await;
            cluster.in_time(self.summarize(&cluster.client, &objects, lease.ok())).await
        };
        let contexts = fleet.contexts();
        let answers = fleet.ask(contexts, ask).await.into_iter().map(|(context, answer)| Answer {
            context,
            error: answer.as_ref().err().cloned(),
            cluster_versions: answer.unwrap_or_default(),
        });
        Overview { clusters: answers.collect() }
    }

    async fn objects(&self, client: &Client) -> anyhow::Result<Vec<ClusterVersion>> {
        let all = target::list(client).await?;
        match self.name.as_deref() {
            None => Ok(all),
            name => Ok(vec![target::choose(&all, name)?.clone()]),
        }
    }

    /// The Lease is optional, since the right to read a ClusterVersion must be enough.
    async fn summarize(
        &self,
        client: &Client,
        objects: &[ClusterVersion],
        lease: Option<LeaseSpec>,
    ) -> anyhow::Result<Vec<Summary>> {
        let silent_since = lease.and_then(|lease| summary::silent_since(&lease, Timestamp::now()));
        let mut summaries = Vec::new();
        for object in objects {
            let mut summary = Summary::of(object, silent_since);
            if self.additions {
                summary.additions = Some(Additions::find(client, &object.name_any()).await?);
            }
            summaries.push(summary);
        }
        Ok(summaries)
    }
}
