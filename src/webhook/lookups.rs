//! Asks the API server what no cache can know.

use k8s_openapi::api::{authorization::v1::SubjectAccessReview, core::v1::Secret};
use serde_json::json;

use super::review::{Answer, Lookup, User};
use crate::k8s::{client::Client, discovery::Resource};

pub async fn ask(client: &Client, lookup: &Lookup, user: &User) -> Answer {
    let answered = match lookup {
        Lookup::MayGet(secret) => {
            let attributes = json!({"verb": "get", "version": "v1", "resource": "secrets", "namespace": secret.namespace(), "name": secret.name()});
            let spec = json!({"user": user.username, "groups": user.groups, "uid": user.uid, "extra": user.extra, "resourceAttributes": attributes});
            let reviews = client.api(&Resource::of::<SubjectAccessReview>(), "");
            reviews.create(&json!({"spec": spec})).await.map(|review| review["status"]["allowed"] == true)
        }
        Lookup::Exists(secret) if !crate::api::names::is_subdomain(secret.name()) => Ok(false),
        Lookup::Exists(secret) => client
            .api(&Resource::of::<Secret>(), secret.namespace())
            .get(secret.name())
            .await
            .map(|found| found.is_some()),
    };
    answered.map_or_else(|error| Answer::Failed(error.to_string()), Answer::from)
}
