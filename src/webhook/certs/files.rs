//! Serves certificates that something else, such as cert-manager, keeps in a mounted folder.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Certificates, Trust,
    material::{Pair, split},
};
use crate::telemetry::probes::Part;

/// The kubelet swaps a link to update a mount, which file notifications follow poorly.
const POLL: Duration = Duration::from_secs(1);
/// Longer than the kubelet takes to bring a changed Secret to every replica.
const KEEP_OTHERS: Duration = Duration::from_secs(600);
/// How long a published CA takes to reach every API server.
const PROPAGATION: Duration = Duration::from_secs(2);

pub async fn follow(folder: PathBuf, host: String, certificates: Arc<Certificates>, readiness: Part) {
    let mut last = None;
    loop {
        let read = read(&folder).await;
        if last.as_ref() != Some(&read) {
            match async { load(&certificates, &host, read.clone()?).await }.await {
                Ok(()) => {
                    tracing::info!(folder = %folder.display(), "loaded the webhook's certificate");
                    readiness.done();
                }
                Err(error) => {
                    tracing::warn!(folder = %folder.display(), error, "cannot load the webhook's certificate; the last good one stays");
                    readiness.stuck(format!("{}: {error}", folder.display()));
                }
            }
            last = Some(read);
        }
        tokio::time::sleep(POLL).await;
    }
}

pub(super) async fn read(folder: &Path) -> Result<(String, Pair), String> {
    let file = async |name: &str| {
        tokio::fs::read_to_string(folder.join(name))
            .await
            .map_err(|error| (error.kind(), format!("{name}: {error}")))
    };
    let authorities = match file("ca.crt").await {
        Err((std::io::ErrorKind::NotFound, _)) => Ok(String::new()),
        other => other.map(|text| split(&text).concat()),
    };
    let all = async {
        Ok((authorities?, Pair { certificate: file("tls.crt").await?, key: file("tls.key").await? }))
    };
    all.await.map_err(|(_, message): (std::io::ErrorKind, String)| message)
}

async fn load(
    certificates: &Certificates,
    host: &str,
    (authorities, pair): (String, Pair),
) -> Result<(), String> {
    let config = pair.server_config().map_err(|error| error.to_string())?;
    if !pair.names(host) {
        return Err(format!("tls.crt is not for {host}"));
    }
    let known = certificates.trust.borrow().as_ref().map(|trust| trust.authorities.clone());
    if known.as_ref() != Some(&authorities) {
        certificates.set_trust(Trust {
            authorities: authorities.clone(),
            keep_others_until: Some(Instant::now() + KEEP_OTHERS),
        });
        // The old certificate serves until the API server trusts the new one.
        if known.is_some() {
            let mut published = certificates.published.subscribe();
            drop(
                tokio::time::timeout(KEEP_OTHERS, published.wait_for(|published| *published == authorities))
                    .await,
            );
            tokio::time::sleep(PROPAGATION).await;
        }
    }
    certificates.serving.send_replace(Some(config));
    Ok(())
}
