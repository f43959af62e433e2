//! A mounted serving pair and the clients' CA, for a server that asks its clients for certificates.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::ServerConfig;

use super::files::read;

/// They are read anew for each connection, so that rotation needs no restart.
pub struct MutualFiles {
    folder: PathBuf,
    client_ca: PathBuf,
    last_good: Mutex<Arc<ServerConfig>>,
}

impl MutualFiles {
    pub async fn open(folder: PathBuf, client_ca: PathBuf) -> Result<Self, String> {
        Ok(Self { last_good: Self::load(&folder, &client_ca).await?.into(), folder, client_ca })
    }

    pub async fn current(&self) -> Arc<ServerConfig> {
        match Self::load(&self.folder, &self.client_ca).await {
            Ok(config) => *self.last_good.lock() = config,
            Err(error) => {
                tracing::warn!(error, "cannot load the plugin's certificates; the last good ones stay")
            }
        }
        self.last_good.lock().clone()
    }

    async fn load(folder: &Path, client_ca: &Path) -> Result<Arc<ServerConfig>, String> {
        let authorities = tokio::fs::read_to_string(client_ca)
            .await
            .map_err(|error| format!("{}: {error}", client_ca.display()))?;
        let (_, pair) = read(folder).await?;
        pair.mutual_config(&authorities).map_err(|error| error.to_string())
    }
}
