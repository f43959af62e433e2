//! Certificates change under load, with no failed call.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::json::Json;
use serde_json::json;

use crate::{
    objects::Objects,
    servers::Proxy,
    support::{
        control_plane::ControlPlane,
        eventually,
        operator::Operator,
        process::free_port,
        webhook::{Caller, ca_bundle},
    },
    webhook::{place_pods, try_pod},
    world::World,
};

/// Calls through the API server, and afresh to each replica as the API server would, since it keeps
/// its connections. Answers the certificates that were served.
fn call_all(w: &World, ports: &[u16]) -> Vec<Vec<u8>> {
    assert_eq!(try_pod(w, &w.pod("p")), (201, true));
    let served = |port: &u16| {
        Caller::connect(*port, &ca_bundle(&w.api))
            .expect("the stored bundle trusts the replica")
            .certificate()
    };
    ports.iter().map(served).collect()
}

fn authorities(w: &World) -> usize {
    ca_bundle(&w.api).matches("BEGIN CERTIFICATE").count()
}

#[test]
fn pitfall_22_two_replicas_share_one_ca_and_rotate_it() {
    let w = World::on(ControlPlane::start().with_workloads());
    let secret = Objects { ns: "racing".into() }.secret("mainstay-webhook-tls", json!({}));
    let ports = [free_port(), free_port()];
    let (balancer, kubeconfig) = (Proxy::to(&ports), w.plane().operator_kubeconfig(w.plane().port));
    let launch = |port: u16| {
        let (url, address) = (
            format!("--webhook-url=https://127.0.0.1:{}", balancer.port),
            format!("--webhook-addr=127.0.0.1:{port}"),
        );
        let flags = ["--enable=subnets", "--namespace=racing", "--certificate-lifetime=24s", &url, &address];
        Operator::launch(&kubeconfig, &w.scratch.path, w.scratch.path.join(format!(".{port}")), &flags)
            .ready()
    };
    let _replicas = std::thread::scope(|scope| {
        ports.map(|port| scope.spawn(move || launch(port))).map(|thread| thread.join().unwrap())
    });
    place_pods(&w);
    let first = call_all(&w, &ports);
    assert_eq!(first[0], first[1]);
    assert!(!ca_bundle(&w.api).replace('\n', "").contains(&BASE64_STANDARD.encode(&first[0])));

    let (mut served, mut sizes) = (HashSet::new(), Vec::new());
    eventually("two rotations are over", || {
        served.extend(call_all(&w, &ports));
        sizes.push(authorities(&w));
        sizes.dedup();
        sizes.ends_with(&[2, 1, 2, 1])
    });
    assert_eq!(served.len(), 3);

    let stored = w.api.get(&secret)["data"].take();
    w.api.delete(&secret);
    eventually("a lost Secret is put back as it was", || {
        call_all(&w, &ports);
        w.api.get(&secret)["data"]["tls.crt"].text() == stored["tls.crt"].text()
    });
}

#[test]
fn mounted_files_are_reloaded() {
    let mut w = World::disposable();
    let mount = |w: &World, generation: &str| {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        for (name, text) in [
            ("ca.crt", issued.cert.pem()),
            ("tls.crt", issued.cert.pem()),
            ("tls.key", issued.signing_key.serialize_pem()),
        ] {
            w.scratch.write(&format!("{generation}/{name}"), text);
        }
        std::os::unix::fs::symlink(generation, w.scratch.path.join("next")).unwrap();
        std::fs::rename(w.scratch.path.join("next"), w.scratch.path.join("tls")).unwrap();
        issued.cert.der().to_vec()
    };
    let first = mount(&w, "one");
    w.start(&["--webhook-url=$WEBHOOK", &format!("--tls-dir={}", w.scratch.path.join("tls").display())]);
    place_pods(&w);
    let ports = [w.operator().webhook_port];
    assert_eq!(call_all(&w, &ports), [first]);
    let second = [mount(&w, "two")];
    eventually("the new certificate is served", || call_all(&w, &ports) == second);
    w.scratch.write("two/tls.key", "half written");
    eventually("the fault is logged", || w.operator().process.log().contains("the last good one stays"));
    assert_eq!(call_all(&w, &ports), second);
}
