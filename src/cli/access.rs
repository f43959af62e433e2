//! Which cluster a command talks to.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{
    cluster::connection::{Connection, Timeouts},
    telemetry::metrics::Metrics,
};

#[derive(clap::Args)]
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
        let chosen = match (&self.kubeconfig, &self.context) {
            (None, None) => {
                let inferred = Config::infer().await.map_err(|error| anyhow!("{error}"));
                return inferred.context("cannot find a cluster; set KUBECONFIG");
            }
            (Some(path), _) => {
                async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await }.await
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await,
        };
        chosen.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        Ok(Connection::new(self.config().await?, Timeouts::default(), &Metrics::new()?.into())?)
    }
}
