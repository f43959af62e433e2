//! Packs the images, and installs CloudNativePG and mainstay.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use serde_json::json;

use super::{NAMESPACE, dns, until};
use crate::{
    cluster::{API, HOME, REGISTRY, ROOT, helm, run},
    programs::counterpart,
    support::{
        objects::{Objects, With, namespace},
        operator::binary,
        process::succeeds,
    },
};

pub const CNPG_HOME: &str = "cnpg-system";
/// Copies an installation, with its libraries, to the same paths under the folder `$2`.
const PACK_POSTGRES: &str = r#"
config() { "$1/bin/pg_config" "$2"; }
bin=$(config "$1" --bindir) lib=$(config "$1" --pkglibdir) share=$(config "$1" --sharedir)
cp -a "$STATE/images/busybox" "$2"
modules=$(ls "$lib"/*.so | grep -v llvmjit)
libraries=$(env -u LD_LIBRARY_PATH ldd "$bin"/* $modules | grep -o '[[:space:]]/[^ ]*' | sort -u)
cp -R --parents --dereference --target-directory "$2" "$bin" "$share" $modules $libraries
[ ! -d /usr/share/zoneinfo ] || cp -a --parents /usr/share/zoneinfo "$2"
echo postgres:x:26:26::/var/lib/postgresql:/bin/sh >"$2/etc/passwd"
printf %s "$bin"
"#;

/// The cluster's scratch folder, which every node sees.
pub fn state() -> String {
    std::env::var("STATE").unwrap()
}

/// CloudNativePG reads the major version from the tag.
fn postgres_image() -> String {
    let version = succeeds(Command::new(counterpart("postgresql/bin/pg_config")).arg("--version"));
    format!("postgresql:{}", version.split_whitespace().nth(1).unwrap())
}

pub fn postgres_reference() -> String {
    format!("{}/{}", *REGISTRY, postgres_image())
}

pub fn install() {
    prepare();
    push_mainstay(&binary());
    helm("install", json!({"modules": ["cnpg"]}));
}

/// Installs the last release's program. The chart's next upgrade brings this one.
pub fn install_previous() {
    prepare();
    push_mainstay(&counterpart("mainstay-previous"));
    let flags = ["--entrypoint", "/mainstay", "--user", "65532:65532"];
    push(&format!("{}/images/mainstay", state()), "mainstay:previous", &flags);
    push_mainstay(&binary());
    helm("install", json!({"modules": ["cnpg"], "image": {"tag": "previous"}}));
}

fn push_mainstay(program: &Path) {
    succeeds(Command::new(format!("{ROOT}/scripts/nodes/push-mainstay")).arg(program));
}

fn prepare() {
    dns::serve(&state());
    install_manager();
    push_postgres();
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    for name in [HOME, NAMESPACE] {
        API.create_as("setup", &namespace(name).with(json!({"metadata": {"labels": labels}})));
    }
    until("the manager runs", || {
        API.get(&deployment("cnpg-controller-manager"))["status"]["readyReplicas"] == 1
    });
}

pub fn deployment(name: &str) -> serde_json::Value {
    Objects { ns: CNPG_HOME.into() }.object("apps/v1", "Deployment", name)
}

fn push(folder: &str, image: &str, flags: &[&str]) {
    succeeds(Command::new(format!("{ROOT}/scripts/nodes/push-image")).args([folder, image]).args(flags));
}

fn push_postgres() {
    let folder = format!("{}/images/postgresql", state());
    let bin = succeeds(
        Command::new("sh").args(["-ec", PACK_POSTGRES, "sh"]).arg(counterpart("postgresql")).arg(&folder),
    );
    push(&folder, &postgres_image(), &["--env", &format!("PATH={bin}:/bin"), "--user", "26"]);
}

fn install_manager() {
    let folder = format!("{}/images/cnpg", state());
    let program = format!("operator/manager_{}", run("dpkg", "--print-architecture").trim());
    fs::create_dir_all(format!("{folder}/operator")).unwrap();
    fs::copy(counterpart("cnpg-manager"), format!("{folder}/{program}")).unwrap();
    symlink(program, format!("{folder}/manager")).unwrap();
    push(&folder, "cnpg:test", &["--entrypoint", "/manager", "--user", "65532:65532"]);

    succeeds(Command::new("kubectl").args(["apply", "--server-side", "-f"]).arg(counterpart("cnpg.yaml")));
    let image = format!("{}/cnpg:test", *REGISTRY);
    // Upstream's limits and probes leave no room for a busy machine.
    let manager = json!({
        "name": "manager",
        "image": image,
        "args": ["controller", "--max-concurrent-reconciles=10", "--webhook-port=9443"],
        "env": [{"name": "OPERATOR_IMAGE_NAME", "value": image}],
        "resources": null,
        "livenessProbe": null,
        "startupProbe": null,
        "readinessProbe": {"periodSeconds": 2, "timeoutSeconds": 10},
    });
    // Node 1 is the one that no test cuts off.
    let pod = json!({"nodeSelector": {"kubernetes.io/hostname": "node1"}, "containers": [manager]});
    let patch = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}).with_pod(pod);
    API.patch_as("setup", &deployment("cnpg-controller-manager"), &patch);
}
