//! Certificates change under load, with no failed call.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use serde_json::json;

use super::server::{place_pods, try_pod};
use crate::{
    cluster::{servers::Proxy, subnets::subnet, world::World},
    objects::Objects,
    support::{
        control_plane::ControlPlane,
        eventually,
        operator::Operator,
        process::free_port,
        webhook::{Caller, ca_bundle, configuration},
    },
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
fn two_replicas_share_one_ca_and_rotate_it() {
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
    let mount = |w: &World, generation: &str, host: &str| {
        let issued = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        for (name, text) in [
            ("ca.crt", issued.signing_key.serialize_pem() + &issued.cert.pem()),
            ("tls.crt", issued.cert.pem()),
            ("tls.key", issued.signing_key.serialize_pem()),
        ] {
            w.scratch.write(&format!("{generation}/{name}"), text);
        }
        std::os::unix::fs::symlink(generation, w.scratch.path.join("next")).unwrap();
        std::fs::rename(w.scratch.path.join("next"), w.scratch.path.join("tls")).unwrap();
        issued.cert.der().to_vec()
    };
    let first = mount(&w, "one", "127.0.0.1");
    w.start(&["--webhook-url=$WEBHOOK", &format!("--tls-dir={}", w.scratch.path.join("tls").display())]);
    place_pods(&w);
    let ports = [w.operator().webhook_port];
    assert_eq!(call_all(&w, &ports), [first]);
    let second = [mount(&w, "two", "127.0.0.1")];
    eventually("the new certificate is served", || call_all(&w, &ports) == second);
    w.scratch.write("two/tls.key", "half written");
    eventually("the fault is logged", || w.operator().process.log().contains("the last good one stays"));
    mount(&w, "three", "elsewhere");
    eventually("the wrong name is logged", || w.operator().process.log().contains("is not for 127.0.0.1"));
    assert_eq!(call_all(&w, &ports), second);
    assert!(!ca_bundle(&w.api).contains("PRIVATE"));
}

#[test]
fn without_a_ca_file_the_bundle_is_left_to_an_injector() {
    let mut w = World::disposable();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    w.scratch.write("tls.crt", issued.cert.pem());
    w.scratch.write("tls.key", issued.signing_key.serialize_pem());
    w.start(&["--webhook-url=$WEBHOOK", &format!("--tls-dir={}", w.scratch.path.display())]);
    let (stored, spread) = (configuration("Mutating"), w.spread("s", &["a"]));
    let uid = w.api.uid(&stored);
    w.api.create_as("user", &subnet("a", 0));
    w.api.create_as("user", &spread);
    w.condition(&spread, "Ready", "False", &["does not call"]);
    assert_eq!(try_pod(&w, &w.pod("p")), (201, false));
    let bundle = BASE64_STANDARD.encode(issued.cert.pem());
    w.api.patch_as(
        "injector",
        &stored,
        &json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}]),
    );
    w.condition(&spread, "Ready", "True", &[]);
    assert_eq!(w.api.get(&stored)["webhooks"][0]["failurePolicy"], "Fail");
    w.api.delete(&spread);
    eventually("the entry is gone", || w.api.get(&stored)["webhooks"].is_null());
    assert_eq!(w.api.uid(&stored), uid);
}
