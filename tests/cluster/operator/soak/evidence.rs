//! What a failed seed leaves behind.

use std::{any::Any, fs, path::Path};

use serde_json::Value;

use super::rig::Rig;

/// Copies the logs and the last state out of the scratch folders, prints the account of the failure and returns it.
pub fn keep(rig: &Rig, seed: u64, title: &str, panic: &(dyn Any + Send)) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("target/soak-logs/seed-{seed}"));
    fs::create_dir_all(&folder).unwrap();
    let sources = [rig.scratch.path.clone(), rig.plane.lock().scratch.path.clone()];
    for file in sources.iter().flat_map(|source| fs::read_dir(source).unwrap()).flatten() {
        if file.path().extension().is_some_and(|extension| extension == "log") {
            fs::copy(file.path(), folder.join(file.file_name())).unwrap();
        }
    }
    for url in
        ["/apis/mainstay.dev/v1alpha1/clusterversions", "/api/v1/configmaps", "/apis/apps/v1/deployments"]
    {
        let (_, list) = rig.admin.0.call("GET", url, "json", &Value::Null);
        fs::write(folder.join(url.rsplit('/').next().unwrap()).with_extension("json"), format!("{list:#}"))
            .unwrap();
    }
    let why = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let account =
        format!("FAILED {title}\n{}\nThe logs are in {}", why.unwrap_or_default(), folder.display());
    eprintln!("{account}");
    account
}
