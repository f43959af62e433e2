//! Reaching the API server: throttling, credential plugins and proxies.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use axum::response::IntoResponse;
use http::{StatusCode, request::Parts};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{servers::Http, world::World},
    objects::With,
    support::{RUNTIME, control_plane::ControlPlane, eventually, process::Scratch},
};

/// The flag for the administrator's kubeconfig with these changes, or with another user.
fn kubeconfig(w: &World, cluster: Value, user: Option<Value>) -> String {
    let mut config: Value = serde_json::from_slice(&std::fs::read(&w.plane().kubeconfig).unwrap()).unwrap();
    config["clusters"][0]["cluster"] = config["clusters"][0]["cluster"].with(cluster);
    if let Some(user) = user {
        config["users"][0]["user"] = user;
    }
    format!("--kubeconfig={}", w.scratch.write(".kubeconfig", config.to_string()).display())
}

/// Stands before the API server, and answers 429 where told to, as Priority and Fairness does.
fn throttle(w: &World, is_refused: impl FnMut(&str) -> bool + Send + 'static) -> (Http, String) {
    let (is_refused, client) = (Arc::new(Mutex::new(is_refused)), w.api.0.clone());
    let server = Http::route(axum::Router::new().fallback(
        move |mut head: Parts, body: axum::body::Bytes| async move {
            if is_refused.lock()(&head.uri.to_string()) {
                return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")], "Too many requests")
                    .into_response();
            }
            head.headers.remove("host");
            client
                .send(http::Request::from_parts(head, body.into()))
                .await
                .unwrap()
                .map(axum::body::Body::new)
        },
    ));
    let flag = kubeconfig(w, json!({"server": format!("http://{}", server.address)}), Some(json!({})));
    (server, flag)
}

#[test]
fn a_command_that_is_throttled_waits_as_told() {
    let (w, mut first) = (World::new(), None);
    let (_front, flag) =
        throttle(&w, move |_| first.get_or_insert_with(Instant::now).elapsed().as_secs() < 1);
    w.says(&format!("status {flag}"), 0, &[]);
}

#[test]
fn a_watch_that_is_throttled_waits_as_told_and_does_not_list_again() {
    let (mut w, requests) = (World::new(), Arc::new(Mutex::new(Vec::new())));
    let log = requests.clone();
    let (_front, flag) = throttle(&w, move |uri| {
        let mut log = log.lock();
        if uri.contains("/clusterversions?") {
            log.push((uri.contains("watch=true"), Instant::now()));
        }
        uri.contains("/clusterversions?")
            && uri.contains("watch=true")
            && log.iter().filter(|(is_watch, _)| *is_watch).count() <= 2
    });
    w.start(&[&flag]);
    let watches = || {
        requests.lock().iter().filter(|(is_watch, _)| *is_watch).map(|(_, time)| *time).collect::<Vec<_>>()
    };
    eventually("the watch is let in", || watches().len() >= 3);
    assert!(watches()[2] - watches()[0] >= Duration::from_secs(2));
    // One for the informer, and one for the start of the term as the leader.
    assert!(requests.lock().len() <= 3 + 2, "{requests:?}");
    w.rollout("1", &[&w.marker("map")]);
}

#[test]
fn a_plugins_certificate_is_fetched_once_and_renewed_and_readiness_tells_of_a_lockout() {
    let (scratch, mut authority) = (Scratch::new(), rcgen::CertificateParams::default());
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let trust = format!("--client-ca-file={}", scratch.write("ca.crt", authority.pem()).display());
    let mut w = World::on(ControlPlane::start_with(&trust));
    let issue = |seconds: u64| {
        let (mut params, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
        params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:masters");
        params.distinguished_name.push(rcgen::DnType::CommonName, "plugin");
        params.not_after = rcgen::date_time_ymd(1970, 1, 1)
            + SystemTime::UNIX_EPOCH.elapsed().unwrap()
            + Duration::from_secs(seconds);
        let certificate = params.signed_by(&key, &authority).unwrap().pem();
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem()});
        scratch.write("credential", json!({"kind": "ExecCredential", "status": status}).to_string());
    };
    let plugin = |script: &str| {
        let script = format!("cd {}; echo >>runs; {script}", scratch.path.display());
        Some(
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}}),
        )
    };
    issue(3600);
    let flag = kubeconfig(&w, json!({}), plugin("cat credential"));
    w.says(&format!("status {flag}"), 0, &[]);
    assert_eq!(std::fs::read_to_string(scratch.path.join("runs")).unwrap(), "\n");

    issue(3);
    w.launch(w.plane().port, &[&flag, "--request-timeout=2s", "--watch-timeout=1s"]);
    eventually("it is not ready", || {
        w.operator().http("/readyz").1.contains("refuses mainstay's credentials")
    });
    assert_eq!(w.operator().http("/healthz").0, 200);
    issue(3600);
    w.rollout("1", &[&w.marker("map")]);
    eventually("it is ready", || w.operator().http("/readyz").0 == 200);

    let flag = kubeconfig(&w, json!({}), plugin("cat credential; exit 3"));
    assert!(!w.says(&format!("status {flag}"), 2, &["the credential plugin /bin/sh ended"]).contains("KEY"));
}

#[test]
fn a_socks_proxy_is_used_with_its_password() {
    let w = World::new();
    let (listener, port) = (RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), w.plane().port);
    let url = format!("socks5://u:p%40@{}", listener.local_addr().unwrap());
    let connect = [&[5, 1, 0, 1, 127, 0, 0, 1], &port.to_be_bytes()[..]].concat();
    let proxy = AbortOnDropHandle::new(RUNTIME.spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        let dialogue: [(&[u8], &[u8]); 3] = [
            (&[5, 1, 2], &[5, 2]),
            (b"\x01\x01u\x02p@", &[1, 0]),
            (&connect, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
        ];
        for (expected, answer) in dialogue {
            let mut heard = vec![0; expected.len()];
            client.read_exact(&mut heard).await.unwrap();
            assert_eq!(heard, expected);
            client.write_all(answer).await.unwrap();
        }
        let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        drop(tokio::io::copy_bidirectional(&mut client, &mut server).await);
    }));
    w.says(&format!("status {}", kubeconfig(&w, json!({"proxy-url": url}), None)), 0, &[]);
    eventually("the proxy has carried it", || proxy.is_finished());
    let flag = kubeconfig(&w, json!({"proxy-url": "socks4://u:hidden@127.0.0.1:1"}), None);
    assert!(!w.says(&format!("status {flag}"), 2, &["proxy-url must start with"]).contains("hidden"));
}
