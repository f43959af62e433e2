//! The real `mainstay` binary.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
};

use super::{
    eventually,
    process::{Process, free_port},
};

/// Cargo names the binary to tests and benchmarks; an example finds it one folder up.
/// `MAINSTAY_PROGRAM` names an installed copy to test instead.
pub fn binary() -> PathBuf {
    let beside_examples = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("mainstay");
    let built = || option_env!("CARGO_BIN_EXE_mainstay").map_or_else(beside_examples, PathBuf::from);
    std::env::var_os("MAINSTAY_PROGRAM").map_or_else(built, PathBuf::from)
}

pub fn mainstay(kubeconfig: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(binary());
    command
        .env("KUBECONFIG", kubeconfig)
        .env_remove("HTTPS_PROXY")
        .env_remove("https_proxy")
        .args(arguments)
        .output()
        .unwrap()
}

pub struct Operator {
    pub process: Process,
    pub metrics_port: u16,
    pub webhook_port: u16,
}

impl Operator {
    /// Returns once the operator answers probes, ready or not. `$WEBHOOK` in a flag is its own URL.
    pub fn launch(kubeconfig: &Path, releases: &Path, log: PathBuf, flags: &[&str]) -> Self {
        let mut arguments = vec!["run".to_owned()];
        let [metrics_port, webhook_port] = ["--metrics-addr=", "--webhook-addr="].map(|name| {
            let given =
                flags.iter().find_map(|flag| flag.strip_prefix(name)?.rsplit(':').next()?.parse().ok());
            given.unwrap_or_else(|| {
                let port = free_port();
                arguments.push(format!("{name}127.0.0.1:{port}"));
                port
            })
        });
        arguments.extend(
            flags.iter().map(|flag| flag.replace("$WEBHOOK", &format!("https://127.0.0.1:{webhook_port}"))),
        );
        // Tests finish writing a folder before they request it.
        let environment = [
            ("KUBECONFIG", kubeconfig),
            ("MAINSTAY_RELEASE_DIR", releases),
            ("MAINSTAY_RELEASE_QUIET_PERIOD", "0s".as_ref()),
        ];
        let mut operator = Self {
            process: Process::start(&binary(), &arguments, &environment, log),
            metrics_port,
            webhook_port,
        };
        eventually("the operator answers", || {
            operator.process.assert_running();
            operator.http("/healthz").0 == 200
        });
        operator
    }

    pub fn ready(self) -> Self {
        eventually("the operator is ready", || self.http("/readyz").0 == 200);
        self
    }

    pub fn leads(&self) -> bool {
        self.metric("mainstay_leader", "") == 1.0
    }

    pub fn http(&self, path: &str) -> (u16, String) {
        super::fetch(&format!("http://127.0.0.1:{}{path}", self.metrics_port))
    }

    /// The sum of a metric's series whose labels contain this text.
    pub fn metric(&self, name: &str, labels: &str) -> f64 {
        let (_, text) = self.http("/metrics");
        let series =
            text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(labels));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
