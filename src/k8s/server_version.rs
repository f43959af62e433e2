//! The version of Kubernetes that the API server runs.

use std::collections::BTreeMap;

use http::Request;
use k8s_openapi::api::coordination::v1::Lease;
use semver::Version;
use serde_json::Value;
use tokio::sync::watch;

use super::{
    client::Client,
    discovery::Resource,
    error::{ApiError, Class},
    informer::{Change, Filter, Informer},
};
use crate::util::{backoff::Backoff, json::Json, task::Task};

const RETRY: Backoff = Backoff::new(500, 60);

pub async fn read(client: &Client) -> Result<Version, ApiError> {
    let (_, info): (_, Value) = client.send(Request::get("/version").body(Vec::new()), false).await?;
    let text = info["gitVersion"].text();
    let numbers = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    numbers
        .parse()
        .map_err(|_| ApiError::new(Class::Malformed, format!("the API server's version is {text:?}")))
}

/// Asks again whenever an API server starts, which its identity Lease tells.
pub struct Follower {
    latest: watch::Receiver<Option<Version>>,
    _task: Task<()>,
}

impl Follower {
    pub fn new(client: Client) -> Self {
        let (sender, latest) = watch::channel(None);
        Self { latest, _task: Task::spawn(follow(client, sender)) }
    }

    pub fn latest(&self) -> Option<Version> {
        self.latest.borrow().clone()
    }

    pub async fn changed(&mut self) {
        if self.latest.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

async fn follow(client: Client, latest: watch::Sender<Option<Version>>) {
    let (holders, mut starts) = watch::channel(BTreeMap::new());
    let handle = move |change: Change<String>| match change {
        Change::Listed(leases) => drop(holders.send_replace(leases.into_iter().collect())),
        Change::Applied(id, holder) => {
            holders.send_if_modified(|holders| holders.insert(id, holder.clone()) != Some(holder));
        }
        Change::Deleted(id, _) => holders.send_modify(|holders| drop(holders.remove(&id))),
        Change::Failed(_) => {}
    };
    let filter =
        Filter::labelled("apiserver.kubernetes.io/identity=kube-apiserver").in_namespace("kube-system");
    let holder = |lease: &Value| lease["spec"]["holderIdentity"].text().to_owned();
    let _informer = Informer::start(&client, Resource::of::<Lease>(), filter, holder, handle);
    loop {
        for failures in 1.. {
            match read(&client).await {
                Ok(version) => {
                    latest.send_replace(Some(version));
                    break;
                }
                Err(error) => tokio::time::sleep(RETRY.wait(failures, error.retry_after)).await,
            }
        }
        if starts.changed().await.is_err() {
            return;
        }
    }
}
