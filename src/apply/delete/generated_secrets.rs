//! Whether a Secret that a controller made for an object may be the only copy of what it holds.

use serde_json::Value;

use crate::{
    api::object_id::{GroupKind, JOB, POD, SERVICE, SERVICE_ACCOUNT},
    util::json::Json,
};

/// What an owner's Secrets hold.
pub enum Content {
    /// Nothing that outlasts the owner, or that the owner could not bring back.
    Reproducible,
    /// Reproducible if this holds of the owner.
    ReproducibleIf(fn(&Value) -> bool),
    /// Perhaps a password or a key that was generated once.
    Unknown,
}

pub fn content(owner: GroupKind) -> Content {
    match owner {
        // Tokens, serving certificates and scratch space.
        SERVICE_ACCOUNT | POD | JOB | SERVICE => Content::Reproducible,
        ("bitnami.com", "SealedSecret") | ("monitoring.coreos.com", _) => Content::Reproducible,
        ("external-secrets.io", "ExternalSecret") => Content::ReproducibleIf(has_no_generator),
        ("cert-manager.io", "Certificate") => Content::ReproducibleIf(|owner| owner["spec"]["isCA"] != true),
        _ => Content::Unknown,
    }
}

fn has_no_generator(external_secret: &Value) -> bool {
    let spec = &external_secret["spec"];
    let mut sources = spec["data"].items().iter().chain(spec["dataFrom"].items());
    sources.all(|source| source["sourceRef"]["generatorRef"].is_null())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_known_to_come_back_is_reproducible() {
        let (external, certificate) =
            (("external-secrets.io", "ExternalSecret"), ("cert-manager.io", "Certificate"));
        let generated = json!({"dataFrom": [{"extract": {}}, {"sourceRef": {"generatorRef": {}}}]});
        for (kind, spec, expected) in [
            (("example.com", "Database"), json!({}), false),
            (("apps", "Deployment"), json!({}), false),
            (("monitoring.coreos.com", "Prometheus"), json!({}), true),
            (SERVICE_ACCOUNT, json!({}), true),
            (external, json!({"data": [{"remoteRef": {}}]}), true),
            (external, generated, false),
            (certificate, json!({}), true),
            (certificate, json!({"isCA": true}), false),
        ] {
            let found = match content(kind) {
                Content::Reproducible => true,
                Content::ReproducibleIf(holds) => holds(&json!({"spec": spec})),
                Content::Unknown => false,
            };
            assert_eq!(found, expected, "{kind:?} {spec}");
        }
    }
}
