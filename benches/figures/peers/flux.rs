//! Flux's source-controller and kustomize-controller: one OCIRepository, and a Kustomization for each package.

use std::process::Command;

use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::{
    peer::{Peer, Setup, await_status, is_ready, listening},
    work::Version,
};
use crate::{
    rig::{CONCURRENCY, Rig},
    support::{
        objects::{Objects, With},
        process::{Process, free_port, program, succeeds},
    },
};

const NAMESPACE: &str = "flux-system";
/// Longer than a run, so that Flux works only when it is told to.
const INTERVAL: &str = "1h";

pub struct Flux {
    controllers: [Process; 2],
    repository: String,
    _registry: Process,
}

impl Flux {
    pub fn start(setup: &Setup) -> Box<dyn Peer> {
        setup.install_manifests(NAMESPACE);
        let scratch = &setup.rig.plane.scratch;
        let [host, storage] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let serve = ["registry", "serve", "--address", &host].map(String::from);
        let registry = Process::start(&program("crane"), &serve, &[], scratch.path.join("registry.log"));
        let artifacts = scratch.write("artifacts/.keep", "");

        // Both lift their own throttle when the server has flow control.
        let controller = |name: &str, flags: &[String]| {
            let common = [
                "--metrics-addr=0".into(),
                "--health-addr=0".into(),
                "--log-level=error".into(),
                format!("--concurrent={CONCURRENCY}"),
            ];
            setup.launch(name, &[&common, flags].concat(), &[("RUNTIME_NAMESPACE", NAMESPACE)])
        };
        let source = controller(
            "source-controller",
            &[
                format!("--storage-path={}", artifacts.parent().unwrap().display()),
                format!("--storage-addr={storage}"),
                format!("--storage-adv-addr={storage}"),
            ],
        );
        // With the cache, a health check lists each kind. That is cheaper for many small objects, not for large CRDs.
        let gates = format!(
            "--feature-gates=DisableConfigWatchers=true,DisableStatusPollerCache={}",
            !setup.is_generated
        );
        let kustomize =
            controller("kustomize-controller", &[format!("--concurrent-ssa={CONCURRENCY}"), gates]);
        for package in &setup.blank.packages {
            setup.rig.plane.api.apply_as("bench", &kustomization(&package.name));
        }
        setup.warmed(Self {
            controllers: [listening(source, &storage), kustomize],
            repository: format!("{host}/bench"),
            _registry: listening(registry, &host),
        })
    }
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    Objects { ns: NAMESPACE.into() }.object(api_version, kind, name).with(json!({"spec": spec}))
}

fn kustomization(package: &str) -> Value {
    let source = json!({"kind": "OCIRepository", "name": "bench"});
    let spec =
        json!({"sourceRef": source, "path": package, "interval": INTERVAL, "prune": true, "wait": true});
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", package, spec)
}

/// A revision is `TAG@DIGEST`.
fn is_of(revision: &Value, version: &Version) -> bool {
    revision.text().split('@').next() == Some(version.name)
}

impl Peer for Flux {
    fn publish(&mut self, rig: &Rig, version: &Version) {
        let (scratch, folder) = (&rig.plane.scratch, format!("sources/{}", version.name));
        version.write(scratch, &folder);
        let layer = scratch.path.join("layer.tar");
        succeeds(
            Command::new("tar").arg("-cf").arg(&layer).arg("-C").arg(scratch.path.join(folder)).arg("."),
        );
        let image = format!("{}:{}", self.repository, version.name);
        succeeds(
            Command::new(program("crane")).args(["append", "--new_tag", &image, "--new_layer"]).arg(layer),
        );
    }

    /// The others read a local folder, so Flux is not timed while it pulls.
    fn deliver(&mut self, rig: &Rig, version: &Version) {
        let url = format!("oci://{}", self.repository);
        let spec = json!({"url": url, "ref": {"tag": version.name}, "insecure": true, "interval": INTERVAL});
        let source = object("source.toolkit.fluxcd.io/v1", "OCIRepository", "bench", spec);
        rig.plane.api.apply_as("bench", &source);
        await_status(self, rig, &source, |status| is_of(&status["artifact"]["revision"], version));
    }

    fn roll_out(&mut self, rig: &Rig, version: &Version) {
        for package in &version.packages {
            await_status(self, rig, &kustomization(&package.name), |status| {
                is_of(&status["lastAppliedRevision"], version)
                    && is_ready(status, &status["observedGeneration"])
            });
        }
    }

    fn processes(&self) -> Vec<&Process> {
        self.controllers.iter().collect()
    }
}
