//! Connections to the API server.
//!
//! kube's own stack cannot turn Nagle's algorithm off, which stalls the first request of each connection
//! by 40 ms. It also drops a SOCKS proxy's password.

use std::time::Duration;

use http::Uri;
use hyper::rt::{Read, Write};
use hyper_util::{
    client::{
        legacy,
        legacy::connect::{Connection, HttpConnector, proxy::SocksV5},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::fenced_stream::{Fence, FencedStream};

/// Each connection keeps its buffer, which would otherwise grow to 400 KiB.
const READ_BUFFER_BYTES: usize = 32 << 10;
const IDLE_CONNECTIONS: usize = 64;
/// A rollout opens dozens, and each keeps its buffers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const SOCKS_PORT: u16 = 1080;

pub fn transport(config: &Config, fence: Fence) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = &config.proxy_url else { return over(tcp, config, fence) };
    match proxy.scheme_str().unwrap_or_default() {
        "socks5" | "socks5h" => over(socks(proxy, tcp)?, config, fence),
        "http" | "https" => config.clone().try_into(),
        // kube's own refusal quotes the URL, password and all.
        _ => Err(kube::Error::Service("proxy-url must start with http://, https:// or socks5://".into())),
    }
}

fn socks(proxy: &Uri, tcp: HttpConnector) -> kube::Result<SocksV5<HttpConnector>> {
    let address = format!("{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(SOCKS_PORT));
    let address = Uri::builder().scheme("socks5").authority(address).path_and_query("/").build();
    let socks = SocksV5::new(address.map_err(kube::Error::HttpError)?, tcp);
    let Some((login, _)) = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return Ok(socks);
    };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let [user, password] =
        [user, password].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    Ok(socks.with_auth(user, password))
}

fn over<C>(connector: C, config: &Config, fence: Fence) -> kube::Result<kube::Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let connector = connector.map_response(move |stream| FencedStream(stream, fence));
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .http1_max_buf_size(READ_BUFFER_BYTES)
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, &config.default_namespace))
}
