//! Keeps the manifests that were taken from the labelled objects, so that a restart takes no later edit for them.
//!
//! They are labelled as contents that no head names, so the next inventory tidies them away.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use super::{
    secrets::{fault, load_parts, pack, save_parts},
    store::{CONTENTS_LABEL, INVENTORY_LABEL},
};
use crate::{
    controllers::cluster_version::context::Context,
    k8s::error::ApiError,
    manifest::Manifest,
    util::{digest::Digest, task::off_thread},
};

pub struct FoundCopy {
    owner: OwnerReference,
    key: Digest,
}

impl FoundCopy {
    /// One that another ClusterVersion made, or that is from before the rollout with this serial, does not count.
    pub fn new(owner: OwnerReference, serial: u64) -> Self {
        Self { key: Digest::of([&owner.uid, &serial.to_string()]), owner }
    }

    pub async fn save(&self, context: &Context, manifests: Vec<Arc<Manifest>>) -> Result<(), ApiError> {
        let (release, key) = (&self.owner.name, self.key);
        let packed = off_thread(move || pack(&manifests, 0)).await.map_err(fault)??;
        let labels = json!({INVENTORY_LABEL: release, CONTENTS_LABEL: key});
        save_parts(context, &self.owner, &format!("inventory-{release}-found-{key}"), &labels, &packed).await
    }

    pub async fn load(&self, context: &Context) -> Result<Option<Vec<Arc<Manifest>>>, ApiError> {
        let selector = format!("{INVENTORY_LABEL}={},{CONTENTS_LABEL}={}", self.owner.name, self.key);
        load_parts(context, &selector).await
    }
}
