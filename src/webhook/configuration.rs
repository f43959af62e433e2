//! The entries of the two webhook configurations.

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhook, RuleWithOperations, ServiceReference, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement, ObjectMeta},
};
use serde::{Deserialize, Serialize};

use super::Route;

/// Names both configurations, and the Service.
pub const NAME: &str = "mainstay";

/// An entry of either configuration: a ValidatingWebhook is a MutatingWebhook with no `reinvocationPolicy`.
pub type Webhook = MutatingWebhook;

/// A MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub metadata: ObjectMeta,
    pub webhooks: Vec<Webhook>,
}

impl Configuration {
    /// The CA certificates that it trusts.
    pub fn ca_bundle(&self) -> &str {
        let bundle = self.webhooks.first().and_then(|webhook| webhook.client_config.ca_bundle.as_ref());
        bundle.and_then(|bundle| str::from_utf8(&bundle.0).ok()).unwrap_or_default()
    }
}

/// How the API server reaches the webhook.
#[derive(Clone)]
pub enum Target {
    Url(http::Uri),
    /// The Service `mainstay`, in this namespace and at this port.
    Service(String, u16),
}

impl Target {
    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).into(),
            Self::Service(namespace, _) => format!("{NAME}.{namespace}.svc"),
        }
    }

    fn client_config(&self, path: &str, ca_bundle: &str) -> WebhookClientConfig {
        let ca_bundle = (!ca_bundle.is_empty()).then(|| ByteString(ca_bundle.into()));
        match self {
            Self::Url(url) => {
                let url = format!("{}{path}", url.to_string().trim_end_matches('/'));
                WebhookClientConfig { ca_bundle, url: Some(url), service: None }
            }
            Self::Service(namespace, port) => {
                let service = ServiceReference {
                    namespace: namespace.clone(),
                    name: NAME.into(),
                    port: Some((*port).into()),
                    path: Some(path.into()),
                };
                WebhookClientConfig { ca_bundle, url: None, service: Some(service) }
            }
        }
    }
}

/// An entry that fails open. `complete` fills in whatever its hook leaves unset.
pub fn webhook(name: &str, rules: impl IntoIterator<Item = RuleWithOperations>) -> Webhook {
    Webhook { name: name.into(), rules: Some(rules.into_iter().collect()), ..Webhook::default() }
}

pub fn rule(operation: &str, group: &str, resources: &[&str]) -> RuleWithOperations {
    RuleWithOperations {
        operations: list(&[operation]),
        api_groups: list(&[group]),
        api_versions: list(&["*"]),
        resources: list(resources),
        scope: Some("*".into()),
    }
}

pub fn match_condition(name: &str, expression: impl Into<String>) -> MatchCondition {
    MatchCondition { name: name.into(), expression: expression.into() }
}

pub fn selector(key: &str, operator: &str, values: &[&str]) -> LabelSelector {
    let requirement =
        LabelSelectorRequirement { key: key.into(), operator: operator.into(), values: list(values) };
    LabelSelector { match_expressions: Some(vec![requirement]), match_labels: None }
}

pub fn namespaces(operator: &str, names: &[&str]) -> LabelSelector {
    selector("kubernetes.io/metadata.name", operator, names)
}

/// The API server drops an empty list.
fn list(items: &[&str]) -> Option<Vec<String>> {
    (!items.is_empty()).then(|| items.iter().copied().map(String::from).collect())
}

/// Spells out every default, so that a stored configuration that is right compares equal.
pub fn complete(
    Route { path, mutating, .. }: Route,
    entry: Webhook,
    target: &Target,
    ca_bundle: &str,
) -> Webhook {
    // Until an injector supplies the bundle, no call can succeed.
    let failure_policy = entry.failure_policy.filter(|_| !ca_bundle.is_empty());
    Webhook {
        admission_review_versions: vec!["v1".into()],
        client_config: target.client_config(path, ca_bundle),
        failure_policy: failure_policy.or(Some("Ignore".into())),
        match_policy: entry.match_policy.or(Some("Equivalent".into())),
        namespace_selector: Some(entry.namespace_selector.unwrap_or_default()),
        object_selector: Some(entry.object_selector.unwrap_or_default()),
        reinvocation_policy: mutating.then(|| entry.reinvocation_policy.unwrap_or("IfNeeded".into())),
        side_effects: if mutating { "NoneOnDryRun" } else { "None" }.into(),
        timeout_seconds: entry.timeout_seconds.or(Some(5)),
        ..entry
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_validating_entry_has_only_the_fields_of_its_kind() {
        let route = Route { name: "a", path: "/a", mutating: false };
        let entry = Webhook { reinvocation_policy: Some("Never".into()), ..webhook("a", []) };
        let written = json!(complete(route, entry, &Target::Service("ns".into(), 443), "ca"));
        assert_eq!(json!(ValidatingWebhook::deserialize(&written).unwrap()), written);
    }
}
