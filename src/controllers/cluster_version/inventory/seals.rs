//! Keeps the seals of `sync::baselines` in a Secret. It is only a cache, so no failure here stops anything.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use super::secrets::{data, pack, secret, secrets, unpack};
use crate::{controllers::cluster_version::context::Context, util::digest::Digest};

const LABEL: &str = "mainstay.dev/baselines";
/// As many as surely fit in a Secret.
const MOST: usize = 40_000;

fn name(release: &str) -> String {
    format!("baselines-{release}")
}

pub async fn load(context: &Context, release: &str) -> Vec<Digest> {
    let found = secrets(context).get(&name(release)).await.ok().flatten();
    found.and_then(|secret| unpack(&data(&secret))).unwrap_or_default()
}

pub async fn save(context: Arc<Context>, owner: OwnerReference, mut seals: Vec<Digest>) {
    seals.truncate(MOST);
    let write = async {
        let name = name(&owner.name);
        let secret = secret(&name, json!({LABEL: owner.name}), Some(&owner), &pack(&seals, 0)?);
        secrets(&context).apply(&name, &secret).await
    };
    if let Err(error) = write.await {
        tracing::warn!(%error, "cannot store the baselines; the next restart will apply those objects again");
    }
}
