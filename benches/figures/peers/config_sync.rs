//! Config Sync's root reconciler alone. The benchmark does the job of its git-sync: it moves a link.

use serde_json::{Value, json};

use super::{
    peer::{Peer, Setup, await_status},
    work::Version,
};
use crate::{
    rig::{CONCURRENCY, Rig},
    support::{
        objects::{Objects, With},
        process::Process,
    },
};

pub const NAME: &str = "Config Sync";
const NAMESPACE: &str = "config-management-system";
const REPOSITORY: &str = "https://example.com/bench";

pub struct ConfigSync {
    reconciler: Process,
}

impl ConfigSync {
    pub fn start(setup: &Setup) -> Box<dyn Peer> {
        setup.install_manifests(NAMESPACE);
        setup.rig.plane.api.apply_as("bench", &root_sync());
        let root = setup.rig.plane.scratch.path.display();
        // The wait for a poll is not timed, and a short one saves the run that wait. At rest it would cost CPU.
        let poll = if setup.will_rest { "15s" } else { "1s" };
        let flags = [
            "--scope=:root".into(),
            "--sync-name=root-sync".into(),
            "--reconciler-name=root-reconciler".into(),
            "--source-type=git".into(),
            "--source-format=unstructured".into(),
            format!("--source-repo={REPOSITORY}"),
            "--sync-dir=.".into(),
            format!("--repo-root={root}"),
            format!("--source-dir={root}/source/rev"),
            format!("--reconciler-signals={root}"),
            format!("--filesystem-polling-period={poll}"),
            format!("--workers={CONCURRENCY}"),
            "--status-mode=disabled".into(),
            "--reconcile-timeout=10m".into(),
            "--api-server-timeout=60s".into(),
        ];
        let reconciler = setup.launch("reconciler", &flags, &[("DISABLE_MONITORING", "true")]);
        setup.warmed(Self { reconciler })
    }
}

fn root_sync() -> Value {
    let spec = json!({"sourceFormat": "unstructured", "git": {"repo": REPOSITORY, "auth": "none"}});
    Objects { ns: NAMESPACE.into() }
        .object("configsync.gke.io/v1beta1", "RootSync", "root-sync")
        .with(json!({"spec": spec}))
}

impl Peer for ConfigSync {
    fn publish(&mut self, rig: &Rig, version: &Version) {
        version.write(&rig.plane.scratch, &format!("source/{}", version.name));
    }

    /// It takes the folder's name for the commit, and reports that before it reads any file.
    fn deliver(&mut self, rig: &Rig, version: &Version) {
        let source = rig.plane.scratch.path.join("source");
        std::os::unix::fs::symlink(version.name, source.join("next")).unwrap();
        std::fs::rename(source.join("next"), source.join("rev")).unwrap();
        await_status(self, rig, &root_sync(), |status| status["source"]["commit"] == version.name);
    }

    fn roll_out(&mut self, rig: &Rig, version: &Version) {
        await_status(self, rig, &root_sync(), |status| {
            assert!(status["source"]["errors"].is_null(), "{}", status["source"]["errors"]);
            status["lastSyncedCommit"] == version.name
        });
    }

    fn processes(&self) -> Vec<&Process> {
        vec![&self.reconciler]
    }
}
