//! Which cluster a command talks to.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::{
    k8s::client::{Client, Timeouts},
    telemetry::metrics::Metrics,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster access")]
pub struct Access {
    #[command(flatten)]
    pub kubeconfig: KubeconfigFile,
    /// The kubeconfig's context, in place of its current one
    #[arg(long, env = "MAINSTAY_CONTEXT")]
    context: Option<String>,
}

#[derive(clap::Args)]
pub struct KubeconfigFile {
    /// The kubeconfig, in place of KUBECONFIG or ~/.kube/config
    #[arg(long, env = "MAINSTAY_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl KubeconfigFile {
    /// The outer error is for a file that cannot be parsed. After the inner one, a pod's account may still do.
    pub fn read(&self) -> anyhow::Result<Result<Kubeconfig, KubeconfigError>> {
        match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            // The parser's own text quotes the lines around the fault, credentials and all.
            Err(KubeconfigError::Parse(error)) => {
                let line = error.location().map(|location| format!(" at line {}", location.line()));
                bail!("the kubeconfig cannot be parsed{}", line.unwrap_or_default())
            }
            read => Ok(read),
        }
    }
}

pub fn unusable(error: KubeconfigError) -> anyhow::Error {
    anyhow!("cannot use the kubeconfig: {error}")
}

pub async fn config_of(kubeconfig: Kubeconfig, context: Option<String>) -> anyhow::Result<Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)
}

impl Access {
    pub async fn config(&self) -> anyhow::Result<Config> {
        let read = self.kubeconfig.read()?;
        if self.kubeconfig.kubeconfig.is_none() && self.context.is_none() {
            let inferred = Config::infer().await.map_err(|error| anyhow!("{error}"));
            return inferred.context("cannot find a cluster; set KUBECONFIG");
        }
        config_of(read.map_err(unusable)?, self.context.clone()).await
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        connect(self.config().await?)
    }
}

pub fn connect(config: Config) -> anyhow::Result<Client> {
    Ok(Client::new(config, Timeouts::default(), &Metrics::new()?.into())?.patient())
}
