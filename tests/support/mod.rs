//! A real control plane and the real binary, for tests, the benchmark and the demo.

pub mod api;
pub mod control_plane;
pub mod kubelet;
pub mod objects;
pub mod operator;
pub mod process;
pub mod webhook;

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Only a bound on failure: tests do not assert speed.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
    while !check() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// The status is 0 if nothing answers.
pub fn fetch(url: &str) -> (u16, String) {
    let url: http::Uri = url.parse().unwrap();
    let exchange = || {
        let (mut stream, mut response) = (TcpStream::connect(url.authority()?.as_str()).ok()?, String::new());
        stream.write_all(format!("GET {} HTTP/1.0\r\n\r\n", url.path_and_query()?).as_bytes()).ok()?;
        stream.read_to_string(&mut response).ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
    };
    exchange().unwrap_or_default()
}
