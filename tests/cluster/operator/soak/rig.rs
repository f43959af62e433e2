//! One seed's cluster: a control plane, a Prometheus, an update service and two replicas.

use std::{fs::File, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;

use super::{admin::Admin, mirror::Mirror, model::SPACE, relay::Relay};
use crate::{
    cluster::servers::{Http, Prometheus, Proxy},
    objects::namespace,
    support::{
        control_plane::ControlPlane,
        eventually,
        operator::Operator,
        process::{Scratch, free_port},
    },
};

pub const LEASE: Duration = Duration::from_secs(4);

pub struct Replica {
    /// A fault holds the lock for as long as it has the process.
    pub operator: Mutex<Operator>,
    pub link: Proxy,
    pub log: PathBuf,
    _relay: Http,
}

pub struct Rig {
    pub replicas: [Replica; 2],
    pub relay: Arc<Relay>,
    pub admin: Admin,
    pub cluster_versions: Mirror,
    pub plane: Mutex<ControlPlane>,
    upstream: Http,
    _prometheus: Prometheus,
    /// The releases and the logs.
    pub scratch: Scratch,
}

impl Rig {
    pub fn start() -> Self {
        // Without its watch cache, the server can replay only what etcd has not compacted.
        let plane = ControlPlane::start_with("--watch-cache=false");
        let (scratch, prometheus, api) = (Scratch::new(), Prometheus::scraping(&[]), plane.api.clone());
        for name in ["mainstay-system", &SPACE.ns] {
            api.create_as("setup", &namespace(name));
        }
        let journal = File::options().append(true).open(scratch.write("journal.log", "")).unwrap();
        let (relay, ports) = (Relay::new(api.clone(), journal), [free_port(), free_port()]);
        let replicas = [0, 1].map(|index| {
            let flags = [
                format!("--lease-duration={}s", LEASE.as_secs()),
                format!("--webhook-addr=127.0.0.1:{}", ports[index]),
                format!("--webhook-url=https://127.0.0.1:{}", ports[0]),
                "--watch-timeout=2s".into(),
                "--request-timeout=2s".into(),
                prometheus.flag(),
            ];
            Replica::start(index, &relay, &scratch, &flags.each_ref().map(String::as_str))
        });
        Self {
            replicas,
            relay,
            cluster_versions: Mirror::of(&api, "mainstay.dev", "v1alpha1", "ClusterVersion"),
            admin: Admin(api),
            plane: Mutex::new(plane),
            upstream: Http::route(axum::Router::new().fallback(graph)),
            _prometheus: prometheus,
            scratch,
        }
    }

    /// The URL of a graph with this one update.
    pub fn offering(&self, from: &str, to: &str) -> String {
        format!("http://{}/{from}/{to}", self.upstream.address)
    }

    /// Gives up as soon as the witness has seen a violation.
    #[track_caller]
    pub fn wait(&self, what: &str, mut check: impl FnMut() -> bool) {
        self.relay.note(format_args!("waiting until {what}"));
        eventually(what, || {
            let is_done = check();
            assert_eq!(self.relay.witness.lock().violations, [""; 0]);
            is_done
        });
    }

    /// Resident MiB and open descriptors of the replica that is never killed.
    pub fn footprint(&self) -> (f64, usize) {
        let process = &self.replicas[0].operator.lock().process;
        (process.memory("RssAnon"), process.descriptors())
    }
}

impl Replica {
    fn start(index: usize, relay: &Arc<Relay>, scratch: &Scratch, flags: &[&str]) -> Self {
        let relay = relay.serve(index);
        let link = Proxy::to(&[relay.address.port()]);
        let cluster = json!({"name": "c", "cluster": {"server": format!("http://127.0.0.1:{}", link.port)}});
        let context = json!({"name": "c", "context": {"cluster": "c"}});
        let config = json!({"current-context": "c", "clusters": [cluster], "contexts": [context]});
        let kubeconfig = scratch.write(&format!("{index}.kubeconfig"), config.to_string());
        let log = scratch.path.join(format!("replica-{index}.log"));
        let operator = Operator::launch(&kubeconfig, &scratch.path, log.clone(), flags).ready();
        Self { operator: Mutex::new(operator), link, log, _relay: relay }
    }
}

async fn graph(uri: http::Uri) -> String {
    let nodes: Vec<_> = uri.path().split('/').skip(1).map(|version| json!({"version": version})).collect();
    json!({"nodes": nodes, "edges": [[0, 1]]}).to_string()
}
