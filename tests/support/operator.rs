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
pub fn binary() -> PathBuf {
    let beside_examples = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("mainstay");
    option_env!("CARGO_BIN_EXE_mainstay").map_or_else(beside_examples, PathBuf::from)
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
        let metrics_port = free_port();
        let given = flags
            .iter()
            .find_map(|flag| flag.strip_prefix("--webhook-addr=")?.rsplit(':').next()?.parse().ok());
        let webhook_port = given.unwrap_or_else(free_port);
        let mut arguments = vec!["run".to_owned(), format!("--metrics-addr=127.0.0.1:{metrics_port}")];
        arguments.extend(given.is_none().then(|| format!("--webhook-addr=127.0.0.1:{webhook_port}")));
        arguments.extend(
            flags.iter().map(|flag| flag.replace("$WEBHOOK", &format!("https://127.0.0.1:{webhook_port}"))),
        );
        let environment = [("KUBECONFIG", kubeconfig), ("MAINSTAY_RELEASE_DIR", releases)];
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

    pub fn http(&self, path: &str) -> (u16, String) {
        super::http_get(self.metrics_port, path)
    }

    /// The sum of a metric's series whose labels contain this text.
    pub fn metric(&self, name: &str, labels: &str) -> f64 {
        let (_, text) = self.http("/metrics");
        let series =
            text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(labels));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
