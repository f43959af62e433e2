//! Finds what a lost inventory had listed, so that nothing is left in no release and on no list.

use crate::{
    api::object_id::ObjectId,
    controllers::cluster_version::{context::Context, labelled},
};

pub async fn find(context: &Context, name: &str) -> Vec<ObjectId> {
    labelled::objects(&context.client, &context.discovery.latest(), name, |id, _| id).await.0
}
