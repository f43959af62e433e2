//! etcd and kube-apiserver on loopback, and optionally the controllers that make workloads run.

use std::{
    io::{Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::LazyLock,
};

use jiff::Timestamp;
use mainstay::util::json::Json;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    api::Api,
    eventually, kubelet,
    process::{Process, Scratch, free_port, installed},
};

pub static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| installed("control-plane-programs", &[]));

/// The benchmark measures against servers with their stock settings. Anything else trades their memory
/// and durability for processor time.
static IS_STOCK: LazyLock<bool> = LazyLock::new(|| env!("CARGO_CRATE_NAME") == "figures");

/// Fields drop in order: clients, then servers, then their files.
pub struct ControlPlane {
    pub api: Api,
    pub port: u16,
    pub etcd_port: u16,
    pub kubeconfig: PathBuf,
    tokens: [String; 2],
    kubelet: Option<AbortOnDropHandle<()>>,
    processes: Vec<Process>,
    pub scratch: Scratch,
}

/// A request by the operator, from the audit log.
#[derive(Debug)]
pub struct Audited {
    pub verb: String,
    pub uri: String,
    pub code: u64,
    /// From its arrival to the end of its answer.
    #[allow(dead_code, reason = "only the benchmark reads it")]
    pub open: Range<Timestamp>,
}

impl ControlPlane {
    /// An API server with mainstay's CRDs and no controllers.
    pub fn start() -> Self {
        Self::start_with("")
    }

    pub fn start_with(server_flags: &str) -> Self {
        let scratch = Scratch::new();
        let dir = scratch.path.display().to_string();
        let [etcd_port, peer_port, port] = [(); 3].map(|()| free_port());
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let tokens = [(); 2].map(|()| {
            hex::encode(ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new()).unwrap().expose())
        });
        scratch.write("tls.crt", serving.cert.pem());
        scratch.write("tls.key", serving.signing_key.serialize_pem());
        let accounts = rcgen::KeyPair::generate().unwrap();
        scratch.write("accounts.key", accounts.serialize_pem());
        scratch.write("accounts.pub", accounts.public_key_pem());
        scratch.write(
            "tokens.csv",
            format!("{},admin,1,system:masters\n{},mainstay,2,system:masters\n", tokens[0], tokens[1]),
        );
        let rules = json!([{"level": "Metadata", "users": ["mainstay", "system:serviceaccount:mainstay-system:mainstay"]}, {"level": "None"}]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        scratch.write("audit.json", policy.to_string());

        // Tests kill etcd but never the kernel, so nothing is lost without fsync. A lone member still waits
        // out an election.
        let haste =
            if *IS_STOCK { "" } else { "--unsafe-no-fsync --heartbeat-interval=50 --election-timeout=250" };
        let etcd = launch(
            &scratch,
            "etcd",
            format!(
                "--data-dir={dir}/etcd --quota-backend-bytes=8000000000
                --listen-client-urls=http://127.0.0.1:{etcd_port} --advertise-client-urls=http://127.0.0.1:{etcd_port}
                --listen-peer-urls=http://127.0.0.1:{peer_port} --initial-advertise-peer-urls=http://127.0.0.1:{peer_port}
                --initial-cluster=default=http://127.0.0.1:{peer_port} {haste}"
            ),
        );
        // The server dials ClusterIPs for webhooks and APIServices, so they must be loopback addresses.
        let server = launch(
            &scratch,
            "kube-apiserver",
            format!(
                "--etcd-servers=http://127.0.0.1:{etcd_port} --secure-port={port} --bind-address=127.0.0.1
                --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=127.77.0.0/16
                --tls-cert-file={dir}/tls.crt --tls-private-key-file={dir}/tls.key --token-auth-file={dir}/tokens.csv
                --authorization-mode=RBAC --allow-privileged --service-account-issuer=https://127.0.0.1
                --service-account-key-file={dir}/accounts.pub --service-account-signing-key-file={dir}/accounts.key
                --audit-policy-file={dir}/audit.json --audit-log-path={dir}/audit.log --audit-log-maxsize=10000
                --disable-admission-plugins=TaintNodesByCondition {server_flags}"
            ),
        );
        let kubeconfig = write_kubeconfig(&scratch, "admin", &tokens[0], port);
        let api = Api::connect(&kubeconfig);
        let mut plane = Self {
            api,
            port,
            etcd_port,
            kubeconfig,
            tokens,
            kubelet: None,
            processes: vec![server, etcd],
            scratch,
        };
        plane.await_ready();
        for crd in mainstay::api::crds() {
            plane.api.install_crd(&serde_json::to_value(crd).unwrap());
        }
        plane
    }

    fn await_ready(&mut self) {
        eventually("the API server is ready", || {
            self.processes.iter_mut().for_each(Process::assert_running);
            ["/readyz", "/api/v1/namespaces/default"]
                .iter()
                .all(|url| self.api.call("GET", url, "json", &Value::Null).0 == 200)
        });
    }

    /// The API server and etcd.
    #[allow(dead_code, reason = "only the benchmark calls it")]
    pub fn servers(&self) -> &[Process] {
        &self.processes[self.processes.len() - 2..]
    }

    /// Kills etcd or else the API server, and starts it again.
    pub fn restart(&mut self, etcd: bool) {
        self.processes.iter_mut().rev().nth((!etcd).into()).unwrap().restart(|| ());
        self.await_ready();
    }

    /// Adds the real controller manager and scheduler, and Nodes with a stand-in for their kubelets.
    pub fn with_workloads(mut self) -> Self {
        let common = format!(
            "--kubeconfig={} --secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=1000",
            self.kubeconfig.display()
        );
        let controllers = format!("{common} --controllers=*,-node-lifecycle-controller");
        self.processes.insert(0, launch(&self.scratch, "kube-controller-manager", controllers));
        self.processes.insert(0, launch(&self.scratch, "kube-scheduler", common));
        self.kubelet = Some(kubelet::start(&self.api));
        eventually("the controllers run", || {
            self.processes.iter_mut().for_each(Process::assert_running);
            !self.api.read("/api/v1/namespaces/default/serviceaccounts/default").is_null()
        });
        self
    }

    /// For the user `mainstay`, through this port.
    pub fn operator_kubeconfig(&self, port: u16) -> PathBuf {
        write_kubeconfig(&self.scratch, "mainstay", &self.tokens[1], port)
    }

    pub fn account_kubeconfig(&self, namespace: &str, name: &str) -> PathBuf {
        let token =
            String::from_utf8(self.kubectl(&["create", "token", "-n", namespace, name]).stdout).unwrap();
        write_kubeconfig(&self.scratch, &format!("{namespace}.{name}"), token.trim(), self.port)
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(PROGRAMS.join("kubectl"));
        command
            .arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .arg("--cache-dir")
            .arg(self.scratch.path.join("cache"));
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy").args(arguments).output().unwrap()
    }

    /// A position in the audit log.
    pub fn audit_mark(&self) -> u64 {
        self.scratch.path.join("audit.log").metadata().map_or(0, |file| file.len())
    }

    pub fn audited_since(&self, mark: u64) -> Vec<Audited> {
        let mut log = std::fs::File::open(self.scratch.path.join("audit.log")).unwrap();
        let mut text = String::new();
        log.seek(SeekFrom::Start(mark)).unwrap();
        log.read_to_string(&mut text).unwrap();
        let events = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let time = |stamp: &Value| stamp.text().parse().unwrap();
        events
            .map(|event| Audited {
                open: time(&event["requestReceivedTimestamp"])..time(&event["stageTimestamp"]),
                verb: event["verb"].text().into(),
                uri: event["requestURI"].text().into(),
                code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            })
            .collect()
    }

    /// Every request but watches and those about the Lease.
    pub fn requests_since(&self, mark: u64) -> Vec<Audited> {
        self.audited_since(mark)
            .into_iter()
            .filter(|request| request.verb != "watch" && !request.uri.contains("/leases"))
            .collect()
    }
}

fn launch(scratch: &Scratch, program: &str, flags: String) -> Process {
    // Splitting before each flag keeps a path with spaces whole.
    let flags: Vec<String> =
        format!(" {flags}").split(" --").skip(1).map(|flag| format!("--{}", flag.trim())).collect();
    // With Go's defaults, a third of a server's start goes on collecting garbage.
    let environment = [("GOGC", Path::new("400")), ("GOMEMLIMIT", Path::new("1500MiB"))];
    let environment = if *IS_STOCK { &[][..] } else { &environment };
    Process::start(&PROGRAMS.join(program), &flags, environment, scratch.path.join(format!("{program}.log")))
}

fn write_kubeconfig(scratch: &Scratch, user: &str, token: &str, port: u16) -> PathBuf {
    let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": scratch.path.join("tls.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
    });
    scratch.write(&format!("{user}.{port}.kubeconfig"), config.to_string())
}
