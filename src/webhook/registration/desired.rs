//! What one webhook configuration should be, and the write that makes it so.

use std::time::Instant;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::webhook::{
    Route,
    certs::Trust,
    configuration::{Configuration, NAME, Target, Webhook, complete},
};

/// An administrator's way out while mainstay runs: it leaves such a configuration alone.
const SUSPENDED: &str = "mainstay.dev/suspended";

pub struct Desired {
    pub entries: Vec<(Route, Webhook)>,
    /// `None` while there is nothing to call, when a hook that fails closed would only do harm.
    pub target: Option<Target>,
    pub trust: Trust,
    pub owner: Option<OwnerReference>,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    None,
    /// Out of date, and left so.
    Suspended {
        /// It calls hooks, and does not trust the current authorities.
        blocks_rotation: bool,
    },
    Create(Configuration),
    /// A merge patch.
    Patch(Configuration),
    Delete {
        uid: Option<String>,
    },
}

impl Desired {
    pub fn change(&self, stored: Option<&Configuration>, now: Instant) -> Change {
        let bundle = self.trust.bundle(stored.map_or("", Configuration::ca_bundle), now);
        let webhooks = self.target.as_ref().map_or_else(Vec::new, |target| {
            self.entries
                .iter()
                .map(|(route, entry)| complete(*route, entry.clone(), target, &bundle))
                .collect()
        });
        // An injector's annotation lives on the configuration, which must then exist even if empty.
        let must_exist = !webhooks.is_empty() || (self.target.is_some() && self.trust.authorities.is_empty());
        let owner_references = self.owner.clone().filter(|_| must_exist).map(|owner| vec![owner]);
        let metadata = ObjectMeta { name: Some(NAME.into()), owner_references, ..ObjectMeta::default() };
        let mut wanted = Configuration { metadata, webhooks };

        let Some(stored) = stored else {
            // No stored object has version 1, and the server ignores it when it creates one.
            wanted.metadata.resource_version = Some("1".into());
            return if must_exist { Change::Create(wanted) } else { Change::None };
        };
        let owners = &wanted.metadata.owner_references;
        let is_owned = owners.is_none() || stored.metadata.owner_references == *owners;
        let suspended =
            stored.metadata.annotations.as_ref().and_then(|annotations| annotations.get(SUSPENDED));
        if stored.webhooks == wanted.webhooks && is_owned {
            Change::None
        } else if suspended.is_some_and(|value| value == "true") {
            let blocks_rotation = !stored.webhooks.is_empty() && stored.ca_bundle() != self.trust.authorities;
            Change::Suspended { blocks_rotation }
        } else if must_exist {
            wanted.metadata.resource_version = stored.metadata.resource_version.clone();
            Change::Patch(wanted)
        } else {
            Change::Delete { uid: stored.metadata.uid.clone() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::webhook::configuration::webhook;

    fn desired(entries: usize, authorities: &str) -> Desired {
        let entry = Webhook { failure_policy: Some("Fail".into()), ..webhook("a", []) };
        Desired {
            entries: vec![(Route { name: "a", path: "/a", mutating: true }, entry); entries],
            target: Some(Target::Service("ns".into(), 443)),
            trust: Trust { authorities: authorities.into(), keep_others_until: None },
            owner: None,
        }
    }

    fn created(desired: &Desired) -> Configuration {
        let Change::Create(configuration) = desired.change(None, Instant::now()) else { panic!() };
        configuration
    }

    #[test]
    fn a_configuration_is_written_only_if_it_differs_and_is_not_suspended() {
        let stored = created(&desired(1, "ca"));
        let mut suspended = stored.clone();
        suspended.metadata.annotations = Some([(SUSPENDED.into(), "true".into())].into());
        let owned = Desired { owner: Some(OwnerReference::default()), ..desired(1, "ca") };
        for (desired, stored, expected) in [
            (desired(1, "ca"), Some(&stored), "None"),
            (desired(0, "ca"), None, "None"),
            (desired(0, ""), None, "Create"),
            (desired(1, ""), Some(&stored), "None"),
            (desired(1, "new"), Some(&stored), "Patch"),
            (owned, Some(&stored), "Patch"),
            (desired(0, "ca"), Some(&stored), "Delete"),
            (Desired { target: None, ..desired(1, "") }, Some(&stored), "Delete"),
            (desired(2, "ca"), Some(&suspended), "Suspended { blocks_rotation: false"),
            (desired(1, "new"), Some(&suspended), "Suspended { blocks_rotation: true"),
        ] {
            let change = format!("{:?}", desired.change(stored, Instant::now()));
            assert!(change.starts_with(expected), "{expected}: {change}");
        }
    }

    #[test]
    fn a_hook_fails_open_until_there_is_a_bundle() {
        let policy =
            |authorities| created(&desired(1, authorities)).webhooks[0].failure_policy.clone().unwrap();
        assert_eq!(["", "ca"].map(policy), ["Ignore", "Fail"]);
    }
}
