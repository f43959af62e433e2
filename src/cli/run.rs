//! `mainstay run`.

use tracing::level_filters::LevelFilter;

use super::access::Access;
use crate::{operator, telemetry::logs};

#[derive(clap::Args)]
pub struct Arguments {
    /// How logs are written to standard error
    #[arg(long, env = "MAINSTAY_LOG_FORMAT", default_value = "text")]
    log_format: logs::Format,
    /// The least severe level to log: error, warn, info or debug
    #[arg(long, env = "MAINSTAY_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    operator: operator::Options,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<()> {
    logs::init(arguments.log_format, arguments.log_level);
    let config =
        if arguments.operator.needs_cluster() { Some(arguments.access.config().await?) } else { None };
    Ok(operator::run(config, arguments.operator).await?)
}
