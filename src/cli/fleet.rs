//! Asks many clusters at once. None of them can hold up another, or the command.

use std::{collections::HashMap, time::Duration};

use anyhow::{anyhow, ensure};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared},
    stream,
};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::config::{ExecConfig, Kubeconfig};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::access::{self, KubeconfigFile};
use crate::{
    k8s::{
        client::{Client, exec_plugin, exec_plugin::Issued},
        discovery::Resource,
        leader_election,
    },
    util::{duration, task::off_thread},
};

/// Each takes up to four file descriptors, of which a process often has 1,024.
const AT_ONCE: usize = 240;

#[derive(Clone, clap::Args)]
#[group(id = "fleet")]
#[command(next_help_heading = "Several clusters")]
pub struct Options {
    /// How long each cluster has to answer, its credential plugin included
    #[arg(long, default_value = "10s", value_parser = duration::within::<1, 600>)]
    timeout: Duration,
    /// The operator's namespace, whose Lease shows that it runs
    #[arg(long, env = "MAINSTAY_NAMESPACE", default_value = "mainstay-system")]
    namespace: String,
}

type Login = Shared<BoxFuture<'static, Result<Issued, String>>>;

pub struct Fleet {
    kubeconfig: Kubeconfig,
    options: Options,
    /// Contexts that log in the same way share one run of the plugin.
    logins: Mutex<HashMap<String, Login>>,
}

pub struct Cluster<'a> {
    pub client: Client,
    options: &'a Options,
    deadline: Instant,
}

impl Fleet {
    pub fn new(file: &KubeconfigFile, options: Options) -> anyhow::Result<Self> {
        let kubeconfig = file.read()?.map_err(access::unusable)?;
        ensure!(!kubeconfig.contexts.is_empty(), "the kubeconfig has no context; set KUBECONFIG");
        Ok(Self { kubeconfig, options, logins: Mutex::default() })
    }

    pub fn contexts(&self) -> Vec<String> {
        self.kubeconfig.contexts.iter().map(|context| context.name.clone()).collect()
    }

    /// Returns each context's answer, in the order of their names.
    pub async fn ask<T>(
        self,
        mut contexts: Vec<String>,
        question: impl AsyncFn(Cluster) -> anyhow::Result<T>,
    ) -> Vec<(String, Result<T, String>)> {
        contexts.sort();
        contexts.dedup();
        let answer = async |context: String| {
            let answer = async { question(self.connect(&context).await?).await }.await;
            (context, answer.map_err(|error| format!("{error:#}")))
        };
        let mut answers: Vec<_> =
            stream::iter(contexts).map(answer).buffer_unordered(AT_ONCE).collect().await;
        answers.sort_by(|left, right| left.0.cmp(&right.0));
        answers
    }

    async fn connect(&self, context: &str) -> anyhow::Result<Cluster<'_>> {
        let (options, deadline) = (&self.options, Instant::now() + self.options.timeout);
        let is_known = self.kubeconfig.contexts.iter().any(|known| known.name == context);
        ensure!(is_known, "the kubeconfig has no context {context:?}");
        let mut config = access::config_of(self.kubeconfig.clone(), Some(context.into())).await?;
        if let Some(plugin) = exec_plugin::take(&mut config.auth_info) {
            self.login(plugin).await.map_err(|why| anyhow!(why))?.give_to(&mut config.auth_info);
        }
        // It reads files, and may run the command of an `auth-provider`.
        let connect = async { off_thread(|| access::connect(config)).await.map_err(|why| anyhow!(why))? };
        Ok(Cluster { client: options.until(deadline, connect).await?, options, deadline })
    }

    fn login(&self, plugin: ExecConfig) -> Login {
        let (key, limit) = (json!([plugin, plugin.cluster]).to_string(), self.options.timeout);
        let run = || exec_plugin::run_unattended(plugin, limit).boxed().shared();
        self.logins.lock().entry(key).or_insert_with(run).clone()
    }
}

impl Options {
    async fn until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let late = |_| Err(anyhow!("no answer in {}", humantime::format_duration(self.timeout)));
        timeout_at(deadline, work).await.unwrap_or_else(late)
    }
}

impl<'a> Cluster<'a> {
    pub fn new(client: Client, options: &'a Options) -> Self {
        Self { client, options, deadline: Instant::now() + options.timeout }
    }

    /// Every request must go through here.
    pub async fn in_time<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        self.options.until(self.deadline, work).await
    }

    /// Waits, and starts the time-out anew.
    pub async fn pause(&mut self, wait: Duration) {
        tokio::time::sleep(wait).await;
        self.deadline = Instant::now() + self.options.timeout;
    }

    pub async fn lease(&self) -> anyhow::Result<LeaseSpec> {
        let (namespace, name) = (&self.options.namespace, leader_election::NAME);
        let leases = self.client.api(&Resource::of::<Lease>(), namespace);
        let mut lease = self.in_time(async { Ok(leases.get(name).await?) }).await?.ok_or_else(|| {
            anyhow!("there is no Lease {namespace}/{name}; if the operator runs elsewhere, give --namespace")
        })?;
        Ok(serde_json::from_value(lease["spec"].take()).unwrap_or_default())
    }
}

/// How long a Lease lasts without a renewal, within what `--lease-duration` allows.
pub fn term(lease: &LeaseSpec) -> Duration {
    Duration::from_secs(lease.lease_duration_seconds.unwrap_or(0).clamp(2, 300).unsigned_abs().into())
}
