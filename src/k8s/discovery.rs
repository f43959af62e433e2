//! Which kinds the server serves, from aggregated discovery.

use std::{collections::HashSet, sync::Arc};

use http::{Request, header::ACCEPT};
use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    client::Client,
    error::{ApiError, Class},
};
use crate::{api::object_id::GroupKind, util::json::Json};

/// One kind at one API version.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// For a kind whose names are fixed, with no need for discovery.
    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>() -> Arc<Self> {
        let scope = std::any::TypeId::of::<K::Scope>();
        Arc::new(Self {
            group: K::group(&()).into(),
            version: K::version(&()).into(),
            kind: K::kind(&()).into(),
            plural: K::plural(&()).into(),
            namespaced: scope == std::any::TypeId::of::<k8s_openapi::NamespaceResourceScope>(),
        })
    }

    /// The kind that a CRD defines.
    pub fn defined_by(crd: &Value, version: &str) -> Self {
        let spec = &crd["spec"];
        Self {
            group: spec["group"].text().into(),
            version: version.into(),
            kind: spec["names"]["kind"].text().into(),
            plural: spec["names"]["plural"].text().into(),
            namespaced: spec["scope"] == "Namespaced",
        }
    }

    pub fn group_kind(&self) -> GroupKind<'_> {
        (&self.group, &self.kind)
    }
}

/// What the server served at one moment.
#[derive(Default)]
pub struct RestMapper {
    /// Each group's versions come in the server's order of preference.
    by_kind: std::collections::HashMap<String, Vec<Arc<Resource>>>,
    /// Groups whose backend did not answer: their kinds are unknown, not gone.
    stale_groups: HashSet<String>,
    with_status: HashSet<Arc<Resource>>,
    short_names: Vec<(String, Arc<Resource>)>,
}

impl RestMapper {
    pub fn versions(&self, (group, kind): GroupKind) -> impl Iterator<Item = &Arc<Resource>> {
        self.by_kind.get(kind).into_iter().flatten().filter(move |resource| resource.group == group)
    }

    pub fn find(&self, kind: GroupKind, version: &str) -> Option<Arc<Resource>> {
        self.versions(kind).find(|resource| resource.version == version).cloned()
    }

    pub fn preferred(&self, kind: GroupKind) -> Option<Arc<Resource>> {
        self.versions(kind).next().cloned()
    }

    /// Each kind once.
    pub fn all(&self) -> HashSet<Arc<Resource>> {
        self.by_kind.values().flatten().filter_map(|resource| self.preferred(resource.group_kind())).collect()
    }

    pub fn has_status(&self, resource: &Resource) -> bool {
        self.with_status.contains(resource)
    }

    /// The kinds that kubectl would take the word for, as in `deploy`, `Deployment` or `deployments.apps`.
    pub fn named(&self, word: &str) -> Vec<Arc<Resource>> {
        let (name, group) = word.split_once('.').map_or((word, None), |(name, group)| (name, Some(group)));
        let is_named = |resource: &Arc<Resource>| {
            let short =
                self.short_names.iter().filter(|(_, other)| other == resource).map(|(short, _)| short);
            group.is_none_or(|group| resource.group == group)
                && short
                    .chain([&resource.kind, &resource.plural])
                    .any(|known| known.eq_ignore_ascii_case(name))
        };
        let mut found: Vec<_> = self.all().into_iter().filter(is_named).collect();
        found.sort_by(|left, right| left.group.cmp(&right.group));
        found
    }

    pub fn is_stale(&self, group: &str) -> bool {
        self.stale_groups.contains(group)
    }

    fn add(&mut self, list: APIGroupDiscoveryList) {
        for group in list.items {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in group.versions {
                if version.freshness.as_deref() == Some("Stale") {
                    self.stale_groups.insert(name.clone());
                }
                for resource in version.resources {
                    let kind = resource.response_kind.and_then(|response| response.kind);
                    let (Some(kind), Some(plural)) = (kind, resource.resource) else { continue };
                    let served = Arc::new(Resource {
                        group: name.clone(),
                        version: version.version.clone().unwrap_or_default(),
                        namespaced: resource.scope.as_deref() == Some("Namespaced"),
                        kind: kind.clone(),
                        plural,
                    });
                    if resource.subresources.iter().any(|part| part.subresource.as_deref() == Some("status"))
                    {
                        self.with_status.insert(served.clone());
                    }
                    self.short_names
                        .extend(resource.short_names.into_iter().map(|short| (short, served.clone())));
                    self.by_kind.entry(kind).or_default().push(served);
                }
            }
        }
    }
}

pub struct Discovery {
    client: Client,
    latest: Mutex<Arc<RestMapper>>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, latest: Mutex::default() }
    }

    pub fn latest(&self) -> Arc<RestMapper> {
        self.latest.lock().clone()
    }

    pub async fn refresh(&self) -> Result<Arc<RestMapper>, ApiError> {
        let fetch = |path: &str| {
            let request = Request::get(path).header(ACCEPT, ACCEPT_AGGREGATED_DISCOVERY_V2).body(Vec::new());
            self.client.send::<APIGroupDiscoveryList>(request, false)
        };
        let ((_, core), (_, groups)) = tokio::try_join!(fetch("/api"), fetch("/apis"))?;
        if core.items.is_empty() || groups.items.is_empty() {
            return Err(ApiError::new(
                Class::ServerFault,
                "the API server has no aggregated discovery (Kubernetes 1.30)",
            ));
        }
        let mut mapper = RestMapper::default();
        mapper.add(core);
        mapper.add(groups);
        let mapper = Arc::new(mapper);
        *self.latest.lock() = mapper.clone();
        Ok(mapper)
    }
}
