//! A connection that sends nothing once the leader's term that it was opened in is over.
//!
//! Another task puts a request on the wire. If the process is frozen in between, that task would send it
//! when the next leader has long begun.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};

use crate::k8s::leadership::Leadership;

#[derive(Clone, Default)]
pub struct Fence(Option<(Arc<Leadership>, u64)>);

impl Fence {
    pub fn from_now(leadership: Option<&Arc<Leadership>>) -> Self {
        Self(leadership.map(|leadership| (leadership.clone(), leadership.terms_ended())))
    }

    /// One that was made before the process began to contend is not.
    pub fn is_current(&self, leadership: Option<&Arc<Leadership>>) -> bool {
        self.0.as_ref().map(|(_, ended)| *ended) == leadership.map(|leadership| leadership.terms_ended())
    }

    fn check(&self) -> io::Result<()> {
        match &self.0 {
            Some((leadership, ended)) if leadership.terms_ended() != *ended => {
                Err(io::Error::other("this replica's term as leader has ended"))
            }
            _ => Ok(()),
        }
    }
}

pub struct FencedStream<S>(pub S, pub Fence);

impl<S: Connection> Connection for FencedStream<S> {
    fn connected(&self) -> Connected {
        self.0.connected()
    }
}

impl<S: Read + Unpin> Read for FencedStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<S: Write + Unpin> Write for FencedStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.1.check()?;
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::k8s::{client::transport::transport, leadership::Deadline};

    #[tokio::test]
    async fn nothing_is_sent_once_the_term_is_over() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || "")).into_future());
        let leadership = Arc::<Leadership>::default();
        let connect = || transport(&config, Fence::from_now(Some(&leadership))).unwrap();
        let gets_through = async |client: &kube::Client| {
            client.send(http::Request::delete("/object").body(Vec::new().into()).unwrap()).await.is_ok()
        };

        let client = connect();
        leadership.extend(Deadline::after(Duration::from_secs(3600)));
        assert!(gets_through(&client).await);
        leadership.extend(Deadline::after(Duration::ZERO));
        assert!(!gets_through(&client).await);
        leadership.stand_by().await;
        assert!(!gets_through(&client).await);
        assert!(gets_through(&connect()).await);
    }
}
