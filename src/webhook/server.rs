//! The webhook's HTTPS listener.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use http::{HeaderValue, header::CONNECTION};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
};
use tokio_rustls::TlsAcceptor;

use super::{certs::Certificates, endpoint::Endpoint};
use crate::util::drain::Drain;

/// For the handshake, and again for the head of the first request.
const GREETING_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so that it is never caught reusing a closed one.
const IDLE_DEADLINE: Duration = Duration::from_secs(120);
const HEAD_BYTES: usize = 16 << 10;
/// Each has buffers for TLS and HTTP, and may hold a small body.
const CONNECTIONS: usize = 512;
const CROWDED_AFTER: Duration = Duration::from_millis(500);

pub async fn serve(listener: TcpListener, certificates: Arc<Certificates>, endpoint: Endpoint, drain: Drain) {
    let endpoint = Arc::new(endpoint);
    let (places, crowded) = (Arc::new(Semaphore::new(CONNECTIONS)), Arc::new(Notify::new()));
    let accept = || async {
        let (stream, _) = listener.accept().await?;
        // Idle connections must not keep a caller out. Closing one fails a request that is just being sent on it,
        // so the busy ones get to make room first.
        let mut place = std::pin::pin!(places.clone().acquire_owned());
        if let Ok(place) = tokio::time::timeout(CROWDED_AFTER, &mut place).await {
            return Ok((stream, place.ok()));
        }
        crowded.notify_waiters();
        Ok((stream, place.await.ok()))
    };
    let serve = |(stream, place): (TcpStream, Option<OwnedSemaphorePermit>)| {
        let crowded = crowded.clone().notified_owned();
        let served = serve_connection(
            stream,
            certificates.clone(),
            endpoint.clone(),
            drain.clone(),
            places.clone(),
            crowded,
        );
        served.map(|_| drop(place))
    };
    drain.accept_loop("webhook", accept, serve).await
}

/// Each connection gets the certificate of its moment and keeps it, so a rotation breaks none.
async fn serve_connection(
    stream: TcpStream,
    certificates: Arc<Certificates>,
    endpoint: Arc<Endpoint>,
    drain: Drain,
    places: Arc<Semaphore>,
    crowded: impl Future<Output = ()>,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let acceptor = TlsAcceptor::from(certificates.serving.borrow().clone()?);
    let stream = tokio::time::timeout(GREETING_DEADLINE, acceptor.accept(stream)).await.ok()?.ok()?;
    let greeted = Notify::new();
    let service = service_fn(|request: http::Request<hyper::body::Incoming>| {
        greeted.notify_one();
        let (endpoint, draining, places) = (endpoint.clone(), drain.begun.clone(), places.clone());
        async move {
            let mut response = endpoint.answer(request.map(axum::body::Body::new)).await;
            if draining.is_cancelled() || places.available_permits() == 0 {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE).max_buf_size(HEAD_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    // A new connection gets to make its first request, however crowded it is.
    let dismissed = async {
        tokio::time::timeout(GREETING_DEADLINE, greeted.notified()).await.ok()?;
        crowded.await;
        Some(())
    };
    tokio::select! {
        _ = &mut connection => return Some(()),
        gently = dismissed => gently.map(|()| connection.as_mut().graceful_shutdown())?,
        () = drain.closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok()
}
