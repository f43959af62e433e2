//! HTTP to anything but the API server: registries, update graphs, Prometheus and the cloud.

use std::{path::Path, time::Duration};

use reqwest::{Certificate, Client, Response};

use super::text::{cause, elide, printable};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// For each read, so that a large download may take longer.
const SILENCE_DEADLINE: Duration = Duration::from_secs(30);

/// Trusts the system's authorities and those in the file, and honours the proxy variables.
pub fn client(ca_file: Option<&Path>) -> Result<Client, String> {
    #[expect(deprecated, reason = "ring is the one provider, and reqwest needs it installed")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let authorities =
        ca_file.map(|path| read_authorities(path).map_err(|why| format!("{}: {why}", path.display())));
    Client::builder()
        .user_agent(concat!("mainstay/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .read_timeout(SILENCE_DEADLINE)
        .referer(false)
        .tls_certs_merge(authorities.transpose()?.unwrap_or_default())
        .build()
        .map_err(describe)
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate>, String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    let found = Certificate::from_pem_bundle(&pem).map_err(describe)?;
    if found.is_empty() { Err("holds no PEM certificate".into()) } else { Ok(found) }
}

/// Leaves out the URL, which may hold a password or a signed query.
pub fn describe(error: reqwest::Error) -> String {
    elide(&printable(&cause(&error.without_url())), 300)
}

/// The whole body, unless it is larger than the limit.
pub async fn read(mut response: Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > limit {
            return Err(format!("the answer is larger than {} MiB", limit >> 20));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
