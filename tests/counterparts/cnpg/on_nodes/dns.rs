//! The cluster has no DNS, and CloudNativePG dials Services by name.

use std::net::{Ipv4Addr, UdpSocket};

use mainstay::util::json::Json;

use super::NAMESPACE;
use crate::cluster::{API, REGISTRY};

const HEADER_BYTES: usize = 12;

/// Answers for `SERVICE` in the databases' namespace and `SERVICE.NAMESPACE`, to the pods that start from now on.
pub fn serve(state: &str) {
    let (host, _) = REGISTRY.split_once(':').unwrap();
    let socket = UdpSocket::bind((host, 53)).unwrap();
    std::fs::write(format!("{state}/resolv.conf"), format!("nameserver {host}\n")).unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, peer)) = socket.recv_from(&mut query) {
            drop(socket.send_to(&answer(&query), peer));
        }
    });
}

fn answer(query: &[u8]) -> Vec<u8> {
    let (mut labels, mut at) = (Vec::new(), HEADER_BYTES);
    while query[at] != 0 {
        let end = at + 1 + usize::from(query[at]);
        labels.push(String::from_utf8_lossy(&query[at + 1..end]));
        at = end;
    }
    let wants_ipv4 = query[at + 1..at + 3] == [0, 1];
    let address = wants_ipv4.then(|| {
        let namespace = labels.get(1).map_or(NAMESPACE, |label| label);
        let service = API.read(&format!("/api/v1/namespaces/{namespace}/services/{}", labels[0]));
        service["spec"]["clusterIP"].text().parse::<Ipv4Addr>().ok()
    });
    let address = address.flatten();
    let header = [query[0], query[1], 0x85, 0x80, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
    let mut reply = [&header, &query[HEADER_BYTES..at + 5]].concat();
    if let Some(address) = address {
        // The question's name, type A, class IN, a lifetime of 5 s, and four bytes.
        reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4]);
        reply.extend(address.octets());
    }
    reply
}
