//! Loopback servers that the API server and the operator call, and a proxy that loses connections.

use std::{net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    objects::{With, cluster_object},
    support::{
        RUNTIME, eventually, fetch,
        process::{Process, Scratch, free_port, program},
    },
};

pub struct Https {
    pub address: SocketAddr,
    /// The certificate as a `caBundle`.
    pub ca_bundle: String,
    _task: AbortOnDropHandle<()>,
}

struct TlsListener(TcpListener, TlsAcceptor);

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl Https {
    /// Answers each request from its path and JSON body; `None` is a 404.
    pub fn serve(
        address: &str,
        answer: impl Fn(&str, Value) -> Option<Value> + Clone + Send + Sync + 'static,
    ) -> Self {
        let handler = move |uri: http::Uri, body: String| async move {
            let answer = answer(uri.path(), serde_json::from_str(&body).unwrap_or_default());
            answer
                .map(|answer| ([("content-type", "application/json")], answer.to_string()))
                .ok_or(http::StatusCode::NOT_FOUND)
        };
        Self::route(address, axum::Router::new().fallback(handler))
    }

    pub fn route(address: &str, routes: axum::Router) -> Self {
        let listener =
            RUNTIME.block_on(TcpListener::bind(address)).unwrap_or_else(|error| panic!("{address}: {error}"));
        let address = listener.local_addr().unwrap();
        assert!(address.ip().is_loopback());
        let issued = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
        let key = issued.signing_key.serialize_der().try_into().unwrap();
        #[expect(deprecated, reason = "the alternative names the ring provider, which is deprecated too")]
        let config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key);
        let listener = TlsListener(listener, Arc::new(config.unwrap()).into());
        let task = RUNTIME.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self {
            address,
            ca_bundle: BASE64_STANDARD.encode(issued.cert.pem()),
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// A backend for an APIService, with no resources, on its Service's ClusterIP.
    pub fn aggregated_api(service: &Value) -> Self {
        let address = format!(
            "{}:{}",
            service["spec"]["clusterIP"].as_str().unwrap(),
            service["spec"]["ports"][0]["port"]
        );
        Self::serve(&address, |path, _| {
            let group_version = path.strip_prefix("/apis/")?;
            Some(
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": []}),
            )
        })
    }

    /// A mutating webhook for one resource in one namespace, and its configuration.
    /// `review` answers an object with a JSON patch or a denial.
    pub fn webhook(
        namespace: &str,
        resource: &str,
        review: fn(&Value) -> Result<Value, String>,
    ) -> (Self, Value) {
        let server = Self::serve("127.0.0.1:0", move |_, request| {
            let response = match review(&request["request"]["object"]) {
                Ok(patch) => {
                    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
                }
                Err(message) => json!({"allowed": false, "status": {"message": message}}),
            };
            let response = response.with(json!({"uid": request["request"]["uid"]}));
            Some(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            )
        });
        let configuration = server.configuration(namespace, resource);
        (server, configuration)
    }

    /// Has the API server call this one as a mutating webhook.
    pub fn configuration(&self, namespace: &str, resource: &str) -> Value {
        let webhook = json!({
            "name": "test.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": format!("https://{}/", self.address), "caBundle": self.ca_bundle},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}],
        });
        let configuration =
            cluster_object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", namespace);
        configuration.with(json!({"webhooks": [webhook]}))
    }
}

pub struct Http {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Http {
    pub fn route(routes: axum::Router) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        Self {
            address,
            _task: AbortOnDropHandle::new(
                RUNTIME.spawn(async { axum::serve(listener, routes).await.unwrap() }),
            ),
        }
    }
}

/// The real one.
pub struct Prometheus {
    port: u16,
    _process: Process,
    _exporter: Option<Http>,
    _scratch: Scratch,
}

impl Prometheus {
    /// Returns once it has scraped each port.
    pub fn scraping(ports: &[u16]) -> Self {
        let (scratch, port) = (Scratch::new(), free_port());
        let targets: Vec<String> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let job = json!({"job_name": "mainstay", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
        let flags = [
            format!(
                "--config.file={}",
                scratch.write("config.yaml", json!({"scrape_configs": [job]}).to_string()).display()
            ),
            format!("--storage.tsdb.path={}", scratch.path.join("data").display()),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ];
        let process = Process::start(&program("prometheus"), &flags, &[], scratch.path.join("log"));
        let prometheus = Self { port, _process: process, _exporter: None, _scratch: scratch };
        eventually("Prometheus has scraped", || {
            prometheus.query("up == 1").is_some_and(|series| series.len() == ports.len())
        });
        prometheus
    }

    pub fn holding(metrics: &'static str) -> Self {
        let exporter = Http::route(axum::Router::new().fallback(move || async move { metrics }));
        let prometheus = Self::scraping(&[exporter.address.port()]);
        Self { _exporter: Some(exporter), ..prometheus }
    }

    pub fn flag(&self) -> String {
        format!("--prometheus-url=http://127.0.0.1:{}", self.port)
    }

    /// `None` if it refuses the query.
    pub fn query(&self, query: &str) -> Option<Vec<Value>> {
        let query = percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC);
        let (_, answer) = fetch(&format!("http://127.0.0.1:{}/api/v1/query?query={query}", self.port));
        serde_json::from_str::<Value>(&answer).ok()?["data"]["result"].as_array().cloned()
    }
}

pub struct Proxy {
    pub port: u16,
    /// Where new connections go.
    pub targets: Arc<parking_lot::Mutex<Vec<u16>>>,
    /// Whether new connections get through.
    open: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Sends connections to these ports in turn.
    pub fn to(targets: &[u16]) -> Self {
        let targets = Arc::new(parking_lot::Mutex::new(targets.to_vec()));
        let shared = targets.clone();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (open, mut state) = watch::channel(true);
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            for turn in 0.. {
                let (mut client, _) = listener.accept().await.unwrap();
                let target = {
                    let targets = shared.lock();
                    targets[turn % targets.len()]
                };
                while connections.try_join_next().is_some() {}
                let is_open = *state.borrow_and_update();
                let mut state = state.clone();
                connections.spawn(async move {
                    let Ok(mut server) = TcpStream::connect(("127.0.0.1", target)).await else { return };
                    [&client, &server].into_iter().for_each(|stream| drop(stream.set_nodelay(true)));
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server), if is_open => return,
                        _ = state.changed() => {}
                    }
                    // Nothing moves and nothing is reset, as behind a NAT that forgot them.
                    drop(tokio::io::copy(&mut client, &mut tokio::io::sink()).await);
                });
            }
        });
        Self { port, targets, open, _task: AbortOnDropHandle::new(task) }
    }

    /// Every existing connection goes silent for good, with no reset. So do new ones while not open.
    pub fn set_open(&self, open: bool) {
        self.open.send_replace(open);
    }

    /// Like `set_open`, but new connections fare as before.
    pub fn drop_connections(&self) {
        self.open.send_modify(|_| ());
    }
}
