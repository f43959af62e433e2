//! The webhook's HTTPS listener.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, header::CONNECTION};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
};
use tokio_rustls::TlsAcceptor;

use super::{certs::Certificates, endpoint::Endpoint};
use crate::util::drain::Drain;

/// For the handshake, and again for the head of the first request.
const GREETING_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so that it is never caught reusing a closed one.
const IDLE_DEADLINE: Duration = Duration::from_secs(120);
const HEAD_BYTES: usize = 64 << 10;

pub async fn serve(listener: TcpListener, certificates: Arc<Certificates>, endpoint: Endpoint, drain: Drain) {
    let endpoint = Arc::new(endpoint);
    let serve = |(stream, _)| serve_connection(stream, certificates.clone(), endpoint.clone(), drain.clone());
    drain.accept_loop("webhook", || listener.accept(), serve).await
}

/// Each connection gets the certificate of its moment and keeps it, so a rotation breaks none.
async fn serve_connection(
    stream: TcpStream,
    certificates: Arc<Certificates>,
    endpoint: Arc<Endpoint>,
    drain: Drain,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let acceptor = TlsAcceptor::from(certificates.serving.borrow().clone()?);
    let stream = tokio::time::timeout(GREETING_DEADLINE, acceptor.accept(stream)).await.ok()?.ok()?;
    let greeted = Notify::new();
    let service = service_fn(|request: http::Request<hyper::body::Incoming>| {
        greeted.notify_one();
        let (endpoint, draining) = (endpoint.clone(), drain.begun.clone());
        async move {
            let mut response = endpoint.answer(request.map(axum::body::Body::new)).await;
            if draining.is_cancelled() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE).max_buf_size(HEAD_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return Some(()),
        Err(_) = tokio::time::timeout(GREETING_DEADLINE, greeted.notified()) => return None,
        () = drain.closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok()
}
