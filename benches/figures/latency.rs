//! A proxy on loopback that adds a round trip, and limits no bandwidth.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::RUNTIME;

pub struct Latency {
    pub port: u16,
    _listener: AbortOnDropHandle<()>,
}

impl Latency {
    pub fn before(target: u16, round_trip: Duration) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let accept = async move {
            loop {
                tokio::spawn(relay(listener.accept().await.unwrap().0, target, round_trip));
            }
        };
        Self { port, _listener: AbortOnDropHandle::new(RUNTIME.spawn(accept)) }
    }
}

/// The answers bear the whole delay: a timer rounds up to the millisecond, and two would do so twice.
async fn relay(client: TcpStream, target: u16, round_trip: Duration) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, to_client), (from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::select! {
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = copy_late(from_server, to_client, round_trip) => ended,
    }
}

/// Goes on reading while earlier bytes wait, so that their delays do not add up.
async fn copy_late(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from.read(&mut buffer).await? {
            _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
        io::Result::Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = in_flight.recv().await {
            tokio::time::sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
