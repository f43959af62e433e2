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
    /// The kubeconfig, in place of KUBECONFIG or ~/.kube/config
    #[arg(long, env = "MAINSTAY_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, in place of its current one
    #[arg(long, env = "MAINSTAY_CONTEXT")]
    context: Option<String>,
}

impl Access {
    pub async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let read = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let chosen = match read {
            // The parser's own text quotes the lines around the fault, credentials and all.
            Err(KubeconfigError::Parse(error)) => {
                let line = error.location().map(|location| format!(" at line {}", location.line()));
                bail!("the kubeconfig cannot be parsed{}", line.unwrap_or_default())
            }
            _ if self.kubeconfig.is_none() && self.context.is_none() => {
                let inferred = Config::infer().await.map_err(|error| anyhow!("{error}"));
                return inferred.context("cannot find a cluster; set KUBECONFIG");
            }
            Ok(kubeconfig) => Config::from_custom_kubeconfig(kubeconfig, &options).await,
            Err(error) => Err(error),
        };
        chosen.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        connect(self.config().await?)
    }
}

pub fn connect(config: Config) -> anyhow::Result<Client> {
    Ok(Client::new(config, Timeouts::default(), &Metrics::new()?.into())?.patient())
}
