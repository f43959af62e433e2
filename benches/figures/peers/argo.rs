//! Argo CD's application controller, repo server and Redis: one git repository, and an Application for each package.

use std::{
    path::PathBuf,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    peer::{Peer, Setup, await_status, listening},
    work::Version,
};
use crate::{
    rig::{CONCURRENCY, Rig},
    support::{
        api::Api,
        objects::{Objects, With},
        process::{Process, free_port, succeeds},
    },
};

const NAMESPACE: &str = "argocd";
const REFRESH: Duration = Duration::from_secs(1);
const SYNC_OPTIONS: [&str; 4] =
    ["ServerSideApply=true", "ApplyOutOfSyncOnly=true", "Validate=false", "ClientSideApplyMigration=false"];

pub struct Argo {
    processes: [Process; 3],
    repository: PathBuf,
    /// Of the version that was published last.
    commit: String,
    has_crds: bool,
    /// Only where drift is measured: with no backoff, it syncs over and over while its cache learns of new CRDs.
    self_heal: bool,
}

impl Argo {
    pub fn start(setup: &Setup) -> Box<dyn Peer> {
        setup.install_manifests(NAMESPACE);
        let anything = json!([{"group": "*", "kind": "*"}]);
        let anywhere = json!([{"server": "*", "namespace": "*"}]);
        let project =
            json!({"sourceRepos": ["*"], "destinations": anywhere, "clusterResourceWhitelist": anything});
        setup.rig.plane.api.apply_as("bench", &object("AppProject", "default", project));

        let scratch = &setup.rig.plane.scratch.path;
        let [redis_port, repo_port] = [(); 2].map(|()| free_port());
        let [redis_address, repo_address] = [redis_port, repo_port].map(|port| format!("127.0.0.1:{port}"));
        let in_memory =
            ["--bind", "127.0.0.1", "--port", &redis_port.to_string(), "--save", ""].map(String::from);
        let redis = listening(setup.launch("redis-server", &in_memory, &[]), &redis_address);

        let socket = scratch.join("ask-pass.sock").display().to_string();
        let component = |name: &str, flags: &[String]| {
            let environment = [
                ("ARGOCD_BINARY_NAME", name),
                ("ARGOCD_FAKE_IN_CLUSTER", "true"),
                ("ARGOCD_GPG_ENABLED", "false"),
                ("ARGOCD_ASK_PASS_SOCK", &socket),
                ("ARGOCD_K8S_CLIENT_QPS", "100000"),
                ("ARGOCD_LOG_LEVEL", "warn"),
                ("ARGOCD_SYNC_WAVE_DELAY", "0"),
            ];
            let common = [
                format!("--redis={redis_address}"),
                "--redis-compress=none".into(),
                "--loglevel=warn".into(),
                format!("--metrics-port={}", free_port()),
            ];
            setup.launch("argocd", &[&common, flags].concat(), &environment)
        };
        let repo_flags = [
            "--address=127.0.0.1".into(),
            format!("--port={repo_port}"),
            "--disable-tls".into(),
            "--client-ca-path=".into(),
        ];
        let repo_server = listening(component("argocd-repo-server", &repo_flags), &repo_address);
        let controller = component(
            "argocd-application-controller",
            &[
                format!("--namespace={NAMESPACE}"),
                format!("--repo-server={repo_address}"),
                "--repo-server-plaintext".into(),
                format!("--operation-processors={CONCURRENCY}"),
                "--self-heal-backoff-timeout-seconds=0".into(),
                // It is told of each change, so it need not poll git.
                "--app-resync=0".into(),
            ],
        );
        let repository = scratch.join("repository");
        setup.warmed(Self {
            processes: [controller, repo_server, redis],
            repository,
            commit: String::new(),
            has_crds: false,
            self_heal: setup.will_rest,
        })
    }

    fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&self.repository);
        succeeds(git.args(["-c", "user.name=bench", "-c", "user.email=bench@example.com"]).args(arguments))
    }

    fn application(&self, package: &str) -> Value {
        let url = format!("file://{}", self.repository.display());
        // The server drops this field when it is false. Argo CD's docs say to ignore it, or the CRD is never in sync.
        let dropped = json!({"group": "apiextensions.k8s.io", "kind": "CustomResourceDefinition", "jsonPointers": ["/spec/preserveUnknownFields"]});
        let spec = json!({
            "ignoreDifferences": [dropped],
            "project": "default",
            "source": {"repoURL": url, "path": package, "targetRevision": self.commit},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": "default"},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": self.self_heal}, "syncOptions": SYNC_OPTIONS},
        });
        object("Application", package, spec)
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    Objects { ns: NAMESPACE.into() }.object("argoproj.io/v1alpha1", kind, name).with(json!({"spec": spec}))
}

fn is_done(status: &Value, commit: &str) -> bool {
    status["sync"]["revision"] == commit
        && status["sync"]["status"] == "Synced"
        && status["health"]["status"] == "Healthy"
}

/// Argo CD sees that a CRD has become healthy only at its next refresh, minutes later. This asks for one, as
/// `argocd app get --refresh` does, once the sync is over.
fn refresh_if_stale(api: &Api, application: &Value, commit: &str) {
    let status = &api.get(application)["status"];
    let sync = &status["operationState"];
    if sync["phase"] == "Succeeded" && sync["syncResult"]["revision"] == commit && !is_done(status, commit) {
        api.patch_as("refresh", application, &json!({}).annotated("argocd.argoproj.io/refresh", "normal"));
    }
}

impl Peer for Argo {
    fn publish(&mut self, rig: &Rig, version: &Version) {
        std::fs::create_dir_all(&self.repository).unwrap();
        self.git(&["init"]);
        self.git(&["rm", "-r", "--ignore-unmatch", "."]);
        version.write(&rig.plane.scratch, "repository");
        self.git(&["add", "."]);
        self.git(&["commit", "--message", version.name]);
        self.commit = self.git(&["rev-parse", "HEAD"]).trim().into();
        self.has_crds = version.files().any(|(_, text)| text.contains("kind: CustomResourceDefinition"));
    }

    fn roll_out(&mut self, rig: &Rig, version: &Version) {
        let applications: Vec<Value> =
            version.packages.iter().map(|package| self.application(&package.name)).collect();
        for application in &applications {
            rig.plane.api.apply_as("bench", application);
        }
        let (argo, (finished, is_finished)) = (&*self, mpsc::channel::<()>());
        let api = &rig.plane.api;
        std::thread::scope(|scope| {
            if argo.has_crds {
                let (commit, applications) = (&argo.commit, &applications);
                scope.spawn(move || {
                    while is_finished.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                        applications
                            .iter()
                            .for_each(|application| refresh_if_stale(api, application, commit));
                    }
                });
            }
            for application in &applications {
                await_status(argo, rig, application, |status| is_done(status, &argo.commit));
            }
            drop(finished);
        });
    }

    fn processes(&self) -> Vec<&Process> {
        self.processes.iter().collect()
    }

    fn repairs_in_passes(&self) -> bool {
        true
    }
}
