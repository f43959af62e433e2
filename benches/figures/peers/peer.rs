//! What the benchmark asks of a tool, and what it gives one to start with.

use std::{
    net::TcpStream,
    path::{Path, PathBuf},
    time::Duration,
};

use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::wait::await_condition,
};
use mainstay::util::json::Json;
use serde_json::Value;

use super::{
    meter::{Memory, children_cpu},
    work::{Version, documents, files_in},
};
use crate::{
    rig::Rig,
    support::{RUNTIME, eventually, process::Process},
};

const STEP_TIMEOUT: Duration = Duration::from_secs(300);

pub trait Peer {
    /// Puts the version where the tool reads it. This is not timed.
    fn publish(&mut self, rig: &Rig, version: &Version);

    /// For a tool that must first fetch the version, or notice it. The clock starts when this returns.
    fn deliver(&mut self, _rig: &Rig, _version: &Version) {}

    /// Returns once the tool says that the version is applied and healthy.
    fn roll_out(&mut self, rig: &Rig, version: &Version);

    /// Those that stay up.
    fn processes(&self) -> Vec<&Process>;

    /// Whether a repair is part of a longer pass over the whole package.
    fn repairs_in_passes(&self) -> bool {
        false
    }

    /// So far, with the children that have ended.
    fn cpu_time(&self) -> Duration {
        self.processes().iter().map(|process| process.cpu_time() + children_cpu(process.id)).sum()
    }

    fn memory(&self) -> Memory {
        let sum = |field| self.processes().iter().map(|process| process.memory(field)).sum();
        Memory { resident: Some(sum("VmRSS")), peak: sum("VmHWM") }
    }
}

pub struct Setup<'a> {
    pub rig: &'a Rig,
    /// The tool's own, with its programs and `manifests/`.
    pub folder: PathBuf,
    pub blank: Version,
    pub is_generated: bool,
    pub will_rest: bool,
}

impl Setup<'_> {
    /// Its CRDs, and whatever else it ships and needs.
    pub fn install_manifests(&self, namespace: &str) {
        let api = &self.rig.plane.api;
        api.apply_as("setup", &crate::support::objects::namespace(namespace));
        for mut object in
            files_in(&self.folder.join("manifests")).iter().flat_map(|(_, text)| documents(text))
        {
            if object["kind"] == "CustomResourceDefinition" {
                api.install_crd(&object);
            } else {
                object.set(&["metadata", "namespace"], namespace.into());
                api.apply_as("setup", &object);
            }
        }
    }

    /// As the audited user, with a home and a temporary folder that go when the server does.
    pub fn launch(&self, program: &str, flags: &[String], environment: &[(&str, &str)]) -> Process {
        let scratch = &self.rig.plane.scratch.path;
        let mut all =
            vec![("KUBECONFIG", self.rig.kubeconfig.as_path()), ("HOME", scratch), ("TMPDIR", scratch)];
        // Argo CD calls a script that it ships.
        let path = format!("{}:{}", self.folder.display(), std::env::var("PATH").unwrap());
        all.push(("PATH", Path::new(&path)));
        all.extend(environment.iter().map(|(name, value)| (*name, Path::new(value))));
        let log = tempfile::Builder::new().prefix(program).suffix(".log").tempfile_in(scratch).unwrap();
        Process::start(&self.folder.join(program), flags, &all, log.keep().unwrap().1)
    }

    /// Lets the tool fill its caches, so that the install pays for none of its start.
    pub fn warmed(&self, mut peer: impl Peer + 'static) -> Box<dyn Peer> {
        peer.publish(self.rig, &self.blank);
        peer.deliver(self.rig, &self.blank);
        peer.roll_out(self.rig, &self.blank);
        Box::new(peer)
    }
}

pub fn listening(mut process: Process, address: &str) -> Process {
    eventually("it listens", || {
        process.assert_running();
        TcpStream::connect(address).is_ok()
    });
    process
}

/// Watches the object until its status passes. On a timeout, shows that status and the tool's logs.
pub fn await_status(peer: &dyn Peer, rig: &Rig, object: &Value, passes: impl Fn(&Value) -> bool) {
    let (group, version) = object["apiVersion"].text().split_once('/').unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, object["kind"].text()));
    let client = rig.plane.api.0.clone();
    let api = match object["metadata"]["namespace"].as_str() {
        Some(namespace) => kube::Api::namespaced_with(client, namespace, &resource),
        None => kube::Api::all_with(client, &resource),
    };
    let condition = |live: Option<&DynamicObject>| live.is_some_and(|live| passes(&live.data["status"]));
    let wait = await_condition(api, object["metadata"]["name"].text(), condition);
    let Ok(result) = RUNTIME.block_on(async { tokio::time::timeout(STEP_TIMEOUT, wait).await }) else {
        let logs: Vec<String> = peer.processes().iter().map(|process| process.log_tail()).collect();
        panic!(
            "timed out at {:.4000}\n{}",
            rig.plane.api.get(object)["status"].to_string(),
            logs.join("\n\n")
        );
    };
    result.unwrap();
}

/// Whether the condition is true of that generation.
pub fn is_ready(status: &Value, generation: &Value) -> bool {
    status["conditions"].items().iter().any(|condition| {
        condition["type"] == "Ready"
            && condition["status"] == "True"
            && condition["observedGeneration"] == *generation
    })
}
