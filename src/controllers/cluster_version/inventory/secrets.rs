//! The form in which inventories, copies of files and seals are stored: gzipped JSON in Secrets.

use std::{collections::BTreeMap, io::Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use futures::TryStreamExt;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::store::INVENTORY_LABEL;
use crate::{
    controllers::cluster_version::context::Context,
    k8s::{
        discovery::Resource,
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
    },
    util::{json::Json, task::off_thread},
};

pub const FORMAT: &str = "1";
pub const FORMAT_ANNOTATION: &str = "mainstay.dev/format";
/// A Secret holds 1 MiB.
pub const PART_BYTES: usize = 900 << 10;
/// Earlier versions of mainstay took releases of 128 MiB, and their inventories must still open.
pub const UNPACKED_BYTES: u64 = 1 << 30;

pub fn fault(why: impl ToString) -> ApiError {
    ApiError::new(Class::ServerFault, why.to_string())
}

pub fn secrets(context: &Context) -> DynamicApi {
    context.client.api(&Resource::of::<Secret>(), &context.namespace)
}

pub fn secret(name: &str, labels: Value, owner: Option<&OwnerReference>, bytes: &[u8]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": INVENTORY_LABEL,
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": {FORMAT_ANNOTATION: FORMAT},
            "ownerReferences": owner.as_slice(),
        },
        "data": {"data": BASE64_STANDARD.encode(bytes)},
    })
}

pub fn data(secret: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(secret["data"]["data"].text()).unwrap_or_default()
}

/// Growing would copy what has been packed so far, while room that is never used costs nothing.
pub fn pack(value: &impl Serialize, room: usize) -> Result<Vec<u8>, ApiError> {
    let write = || {
        let mut writer =
            std::io::BufWriter::new(GzEncoder::new(Vec::with_capacity(room), Compression::new(3)));
        serde_json::to_writer(&mut writer, value)?;
        writer.into_inner()?.finish()
    };
    write().map_err(|error: std::io::Error| fault(error))
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(bytes).take(UNPACKED_BYTES))).ok()
}

/// Stores what was packed as `NAME-000`, `NAME-001` and so on.
pub async fn save_parts(
    context: &Context,
    owner: &OwnerReference,
    name: &str,
    labels: &Value,
    packed: &[u8],
) -> Result<(), ApiError> {
    let secrets = secrets(context);
    for (index, part) in packed.chunks(PART_BYTES).enumerate() {
        let name = format!("{name}-{index:03}");
        let secret = secret(&name, labels.clone(), Some(owner), part);
        context.client.creating_namespace(&context.namespace, || secrets.apply(&name, &secret)).await?;
    }
    Ok(())
}

/// `None` unless the parts that the selector finds are whole.
pub async fn load_parts<T: DeserializeOwned + Send + 'static>(
    context: &Context,
    selector: &str,
) -> Result<Option<T>, ApiError> {
    let part = |secret: Value| (secret["metadata"]["name"].text().to_owned(), data(&secret));
    let parts: BTreeMap<String, Vec<u8>> =
        secrets(context).labelled(selector).list().map_ok(part).try_collect().await?;
    let packed: Vec<u8> = parts.into_values().flatten().collect();
    off_thread(move || unpack(&packed)).await.map_err(fault)
}
