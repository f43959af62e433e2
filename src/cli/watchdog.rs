//! `mainstay watchdog`. A later mainstay starts this one's, so its arguments must stay as they are.

use std::sync::Arc;

use tracing::level_filters::LevelFilter;

use super::access::Access;
use crate::{
    apply::delete::operator::Operator,
    controllers::cluster_version::{self, Context, watchdog},
    telemetry::logs,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The ClusterVersion
    name: String,
    /// The operator's namespace
    #[arg(long)]
    namespace: String,
    #[command(flatten)]
    releases: cluster_version::Settings,
    #[command(flatten)]
    access: Access,
}

pub async fn execute(Arguments { name, namespace, releases, access }: Arguments) -> anyhow::Result<()> {
    logs::init(logs::Format::Text, LevelFilter::INFO);
    let context = Context::new(releases, Operator::this_process(namespace), access.connect().await?);
    watchdog::run(Arc::new(context), &name).await;
    Ok(())
}
