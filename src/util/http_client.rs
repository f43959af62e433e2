//! HTTP to anything but the API server: registries, update graphs, Prometheus and the cloud.

use std::{error::Error, io, path::Path, time::Duration};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use hyper::body::Bytes;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response};

use super::{
    backoff,
    text::{cause, elide, printable},
};

pub const CUT_SHORT: &str = "the answer was cut short";
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// For each read, so that a large download may take longer.
const SILENCE_DEADLINE: Duration = Duration::from_secs(30);

/// Trusts the system's authorities and those in the file, and honours the proxy variables.
pub fn client(ca_file: Option<&Path>) -> Result<Client, String> {
    builder(ca_file)?.read_timeout(SILENCE_DEADLINE).build().map_err(describe)
}

/// For a long upload, which reqwest would count as silence. Each request must bring its own deadline.
pub fn uploading_client(ca_file: Option<&Path>) -> Result<Client, String> {
    builder(ca_file)?.build().map_err(describe)
}

fn builder(ca_file: Option<&Path>) -> Result<ClientBuilder, String> {
    #[expect(deprecated, reason = "ring is the one provider, and reqwest needs it installed")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let authorities =
        ca_file.map(|path| read_authorities(path).map_err(|why| format!("{}: {why}", path.display())));
    Ok(Client::builder()
        .user_agent(concat!("mainstay/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .referer(false)
        .tls_certs_merge(authorities.transpose()?.unwrap_or_default()))
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate>, String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    let found = Certificate::from_pem_bundle(&pem).map_err(describe)?;
    if found.is_empty() { Err("holds no PEM certificate".into()) } else { Ok(found) }
}

/// Sends a request that is safe to repeat, and makes it anew after a fault that may pass.
pub async fn send(request: impl Fn() -> RequestBuilder) -> reqwest::Result<Response> {
    send_while(request, may_pass).await
}

/// The same, with the caller's choice of the statuses that are worth another try.
pub async fn send_while(
    request: impl Fn() -> RequestBuilder,
    may_pass: fn(StatusCode) -> bool,
) -> reqwest::Result<Response> {
    let asked = |sent: &reqwest::Result<Response>| match sent {
        Ok(response) => may_pass(response.status()).then(|| retry_after(response.headers())),
        Err(error) => is_dropped(error).then_some(Duration::ZERO),
    };
    backoff::retry(|| request().send(), asked).await
}

pub fn may_pass(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502 | 503 | 504)
}

/// A server that is down, silent or untrusted is not worth waiting for: there may be a mirror to try.
fn is_dropped(error: &reqwest::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    std::iter::successors(error.source(), |error| (*error).source()).any(|cause| {
        let kind = cause.downcast_ref().map(io::Error::kind);
        matches!(kind, Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof))
            || cause.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
    })
}

/// Zero unless the server asks for a wait, in seconds or until a date.
pub fn retry_after(headers: &HeaderMap) -> Duration {
    let text = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    text.and_then(|text| parse_wait(text, Timestamp::now())).unwrap_or_default()
}

fn parse_wait(text: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(now).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// Leaves out the URL, which may hold a password or a signed query.
pub fn describe(error: reqwest::Error) -> String {
    elide(&printable(&cause(&error.without_url())), 300)
}

/// The next part of a body. Whoever can start over may do so after an error that has [`CUT_SHORT`].
pub async fn chunk(response: &mut Response) -> Result<Option<Bytes>, String> {
    let explain = |error: reqwest::Error| match error.is_timeout() {
        true => describe(error),
        false => format!("{CUT_SHORT}: {}", describe(error)),
    };
    response.chunk().await.map_err(explain)
}

/// The whole body, unless it is larger than the limit.
pub async fn read(mut response: Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = chunk(&mut response).await? {
        if body.len() + chunk.len() > limit {
            return Err(format!("the answer is larger than {} MiB", limit >> 20));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_given_in_seconds_or_as_a_date() {
        let now = "2027-01-02T00:00:00Z".parse().unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(u64::MAX)),
            ("Sat, 02 Jan 2027 00:00:30 GMT", Some(30)),
            ("Fri, 01 Jan 2027 00:00:30 GMT", None),
            ("-1", None),
            ("", None),
        ] {
            assert_eq!(parse_wait(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
