//! Helm: a chart and a release for each package, all rolled out at once.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::json;

use super::{
    meter::{Memory, children_cpu},
    peer::{Peer, Setup},
    work::{Package, Version},
};
use crate::{
    rig::Rig,
    support::process::{Process, memory_of, program},
};

const FLAGS: [&str; 7] = [
    "--install",
    "--server-side=true",
    "--timeout=10m",
    "--qps=100000",
    "--burst-limit=100000",
    "--disable-openapi-validation",
    "--skip-schema-validation",
];

pub struct Helm {
    program: PathBuf,
    wait: &'static str,
    cpu_time: Duration,
    /// Of the largest one process, since they could as well have run in turn.
    peak: f64,
}

impl Helm {
    pub fn start(_: &Setup) -> Box<dyn Peer> {
        Self::with("--wait=watcher")
    }

    /// This takes less CPU, but notices later.
    pub fn start_polling(_: &Setup) -> Box<dyn Peer> {
        Self::with("--wait=legacy")
    }

    fn with(wait: &'static str) -> Box<dyn Peer> {
        Box::new(Self { program: program("helm"), wait, cpu_time: Duration::ZERO, peak: 0.0 })
    }

    /// Returns its peak memory.
    fn upgrade(&self, rig: &Rig, version: &Version, package: &Package) -> f64 {
        let scratch = &rig.plane.scratch.path;
        let mut helm = Command::new(&self.program);
        helm.env_clear().env("KUBECONFIG", &rig.kubeconfig).env("HOME", scratch);
        helm.args(["upgrade", &package.name])
            .arg(scratch.join(chart(version, package)))
            .args(FLAGS)
            .arg(self.wait);
        let child = helm.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let id = child.id();
        let sampler = std::thread::spawn(move || {
            let mut peak = 0.0;
            while let Some(so_far) = memory_of(id, "VmHWM") {
                peak = so_far;
                std::thread::park_timeout(Duration::from_millis(20));
            }
            peak
        });
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // The clock is still running.
        sampler.thread().unpark();
        sampler.join().unwrap()
    }
}

fn chart(version: &Version, package: &Package) -> String {
    format!("charts/{}/{}", version.name, package.name)
}

impl Peer for Helm {
    /// CRDs are templates too, since Helm never upgrades those in `crds/`.
    fn publish(&mut self, rig: &Rig, version: &Version) {
        for package in &version.packages {
            let (scratch, chart) = (&rig.plane.scratch, chart(version, package));
            let metadata = json!({"apiVersion": "v2", "name": package.name, "version": version.name});
            scratch.write(&format!("{chart}/Chart.yaml"), metadata.to_string());
            package.write(scratch, &format!("{chart}/templates"));
        }
    }

    fn roll_out(&mut self, rig: &Rig, version: &Version) {
        // No other child of the benchmark ends meanwhile.
        let (helm, before) = (&*self, children_cpu(std::process::id()));
        self.peak = std::thread::scope(|scope| {
            let upgrade = |package| scope.spawn(move || helm.upgrade(rig, version, package));
            let upgrades: Vec<_> = version.packages.iter().map(upgrade).collect();
            upgrades.into_iter().map(|upgrade| upgrade.join().unwrap()).fold(helm.peak, f64::max)
        });
        self.cpu_time += children_cpu(std::process::id()) - before;
    }

    fn processes(&self) -> Vec<&Process> {
        Vec::new()
    }

    fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    fn memory(&self) -> Memory {
        Memory { resident: None, peak: self.peak }
    }
}
