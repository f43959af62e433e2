//! All that shapes a release's manifests for one cluster, besides its files.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Contents, Inventory, Origin};
use crate::{
    api::cluster_version::{
        Capabilities, ClusterVersionSpec, Fingerprint, HistoryEntry, ImageRewrite, Override,
    },
    manifest::{
        overrides::{Overrides, named},
        values::ExternalValues,
    },
    util::digest::Digest,
};

/// It may hold secret values, so it is stored only beside the manifests.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shaping {
    capabilities: Option<Capabilities>,
    profile: Option<String>,
    feature_set: Option<String>,
    feature_gates: Vec<String>,
    values: BTreeMap<String, Value>,
    patches: Vec<Override>,
    image_rewrites: Vec<ImageRewrite>,
    pub external: Arc<ExternalValues>,
}

impl Shaping {
    pub fn of(spec: &ClusterVersionSpec, external: Arc<ExternalValues>) -> Self {
        Self {
            capabilities: spec.capabilities.clone(),
            profile: spec.profile.clone(),
            feature_set: spec.feature_set.clone(),
            feature_gates: spec.feature_gates.clone(),
            values: spec.values.clone(),
            patches: Overrides::new(&spec.overrides).patches(),
            image_rewrites: spec.image_rewrites.clone(),
            external,
        }
    }

    /// Its part of a release's origin.
    pub fn origin(&self) -> Origin {
        let selectors = json!([self.capabilities, self.profile, self.feature_set, self.feature_gates]);
        let stated = json!([selectors, self.values, self.patches]).to_string();
        let rewrites = self.image_rewrites.iter().map(|rewrite| json!(rewrite).to_string());
        let external = self.external.iter().map(|(key, value)| {
            Digest::of([key.as_bytes(), &value.bytes, &[value.is_secret.into()]]).to_string()
        });
        Origin {
            external: self.external.first_key_value().map(|_| Digest::of(external.clone())),
            shaping: Some(Digest::of([stated].into_iter().chain(rewrites).chain(external))),
            ..Origin::default()
        }
    }

    /// Of the spec's part and of `valuesFrom`, for the status, which more people may read than the Secrets. `None` if
    /// a secret value was stored without salt.
    pub fn public_digests(&self) -> Option<(String, String)> {
        let stated = Self { external: Arc::default(), ..self.clone() }.origin().shaping?;
        let secrets = self.external.values().filter(|value| value.is_secret);
        let mut external: Vec<String> = secrets.map(|value| value.salt.clone()).collect::<Option<_>>()?;
        external.extend(self.origin().external.map(|digest| digest.to_string()));
        Some((stated.to_string(), Digest::of(external).to_string()))
    }

    /// An entry without a fingerprint cannot tell.
    pub fn differs_from(&self, entry: &HistoryEntry) -> bool {
        let known = entry.fingerprint.clone().map(|known| (known.spec, known.values_from));
        known.is_some() && known != self.public_digests()
    }

    /// The spec with this in place of its own. What is unmanaged, ignored or on hold stays as the spec says.
    pub fn applied_to(&self, spec: &ClusterVersionSpec) -> ClusterVersionSpec {
        let unpatched = |entry: &Override| Override {
            patch: Default::default(),
            json_patch: Vec::new(),
            ..entry.clone()
        };
        let current = Overrides::new(&spec.overrides);
        // The first entry for an object decides, so it must have both parts.
        let patched =
            self.patches.iter().map(|patched| match current.find(&named(patched, &patched.namespace)) {
                Some((_, entry)) => Override {
                    unmanaged: entry.unmanaged,
                    ignore_fields: entry.ignore_fields.clone(),
                    ..patched.clone()
                },
                None => patched.clone(),
            });
        let Self { capabilities, profile, feature_set, feature_gates, values, image_rewrites, .. } =
            self.clone();
        ClusterVersionSpec {
            capabilities,
            profile,
            feature_set,
            feature_gates,
            values,
            image_rewrites,
            overrides: patched.chain(spec.overrides.iter().map(unpatched)).collect(),
            ..spec.clone()
        }
    }
}

impl Contents {
    /// Stores `new` as what shaped `origin`, and forgets all but that and the fallback's.
    pub(super) fn note_shaping(&mut self, origin: &Origin, new: Option<Arc<Shaping>>) {
        if let Some((digest, new)) = origin.shaping.zip(new) {
            self.shapings.retain(|(known, _)| *known != digest);
            self.shapings.push((digest, new));
        }
        let needed = [origin.shaping, self.fallback.as_ref().and_then(|last| last.origin.shaping)];
        self.shapings.retain(|(digest, _)| needed.contains(&Some(*digest)));
    }
}

impl Inventory {
    /// What shaped the accepted release. `None` if that was not recorded.
    pub fn shaping(&self) -> Option<&Shaping> {
        let mut known = self.contents.shapings.iter();
        known.find(|(digest, _)| Some(*digest) == self.progress.origin.shaping).map(|(_, shaping)| &**shaping)
    }

    pub fn history_entry(&self) -> HistoryEntry {
        let (serial, files) = (self.progress.serial, self.progress.source.to_string());
        // Empty ones match no spec.
        let unknown = self.progress.origin.as_found.map(|_| Default::default());
        let digests = unknown.or_else(|| self.shaping().and_then(Shaping::public_digests));
        let fingerprint = digests.map(|(spec, values_from)| Fingerprint { serial, files, spec, values_from });
        HistoryEntry { fingerprint, ..self.progress.history_entry() }
    }

    /// Records what shaped the accepted release, unless that is known. Returns whether it was news.
    pub fn record_shaping(&mut self, shaping: Arc<Shaping>) -> bool {
        let is_news = self.shaping().is_none_or(|known| known.public_digests() != shaping.public_digests());
        if is_news {
            Arc::make_mut(&mut self.contents).note_shaping(&self.progress.origin, Some(shaping));
            self.progress.amendments += 1;
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::values::ExternalValue;

    #[test]
    fn the_public_digest_depends_on_each_secret_and_on_its_salt() {
        let digest = |text: &str, is_secret, salt: Option<&str>| {
            let value = ExternalValue {
                bytes: text.into(),
                source: String::new(),
                is_secret,
                salt: salt.map(Into::into),
            };
            let external = ExternalValues::from([("token".into(), value)]);
            Shaping::of(&ClusterVersionSpec::default(), external.into()).public_digests()
        };
        let known = [
            digest("a", true, Some("1")),
            digest("b", true, Some("1")),
            digest("a", true, Some("2")),
            digest("a", false, None),
        ];
        assert_eq!(known.iter().flatten().collect::<std::collections::BTreeSet<_>>().len(), 4);
        assert_eq!(digest("a", true, None), None);
    }

    #[test]
    fn a_stored_shaping_replaces_the_specs_own_and_nothing_else() {
        let spec = |mut spec: Value| -> ClusterVersionSpec {
            spec["desiredUpdate"] = json!({"version": "1"});
            serde_json::from_value(spec).unwrap()
        };
        let running = spec(json!({
            "values": {"a": 1},
            "profile": "old",
            "overrides": [{"kind": "K", "name": "x", "patch": {"p": 1}}, {"kind": "K", "name": "y", "patch": {"p": 1}}],
        }));
        let waiting = spec(json!({
            "values": {"b": 2},
            "featureGates": ["New"],
            "imageRewrites": [{"from": "a", "to": "b"}],
            "autoRollback": true,
            "overrides": [
                {"kind": "K", "name": "z", "patch": {"p": 2}, "unmanaged": true},
                {"kind": "K", "name": "y", "patch": {"p": 2}, "ignoreFields": ["/f"]},
            ],
        }));
        let shaping = Shaping::of(&running, Arc::default());
        let stored: Shaping = serde_json::from_value(json!(shaping)).unwrap();
        let merged = stored.applied_to(&waiting);
        assert_eq!(Shaping::of(&merged, Arc::default()).origin().shaping, shaping.origin().shaping);
        let (overrides, id) =
            (Overrides::new(&merged.overrides), |index: usize| named(&waiting.overrides[index], ""));
        assert!(merged.auto_rollback && overrides.is_unmanaged(&id(0)));
        assert_eq!(overrides.ignored_fields(&id(1)), ["/f"]);
    }
}
