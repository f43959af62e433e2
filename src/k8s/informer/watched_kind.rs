//! A kind whose names are known in advance, with the function that reduces its objects for a cache.

use std::sync::Arc;

use crate::{
    api::object_id::{GroupKind, ObjectId},
    k8s::discovery::Resource,
};

#[derive(Clone, Copy)]
pub struct WatchedKind<Reduce> {
    pub kind: GroupKind<'static>,
    version: &'static str,
    plural: &'static str,
    pub namespaced: bool,
    pub reduce: Reduce,
    /// Group, version, kind and plural.
    fallback: Option<[&'static str; 4]>,
}

impl<Reduce: Copy> WatchedKind<Reduce> {
    pub const fn cluster(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
        reduce: Reduce,
    ) -> Self {
        Self { kind: (group, kind), version, plural, namespaced: false, reduce, fallback: None }
    }

    pub const fn in_namespaces(self) -> Self {
        Self { namespaced: true, ..self }
    }

    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId::new(self.kind, if self.namespaced { namespace } else { "" }, name)
    }

    /// The names that the same objects have where this kind is not served.
    pub const fn or(
        self,
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { fallback: Some([group, version, kind, plural]), ..self }
    }

    /// Under either name.
    pub fn covers(&self, id: &ObjectId) -> bool {
        id.is(self.kind) || self.fallback.is_some_and(|[group, _, kind, _]| id.is((group, kind)))
    }

    pub fn resource(&self) -> Arc<Resource> {
        self.named([self.kind.0, self.version, self.kind.1, self.plural])
    }

    pub fn fallback(&self) -> Option<Arc<Resource>> {
        self.fallback.map(|names| self.named(names))
    }

    fn named(&self, names: [&str; 4]) -> Arc<Resource> {
        let [group, version, kind, plural] = names.map(String::from);
        Arc::new(Resource { group, version, kind, plural, namespaced: self.namespaced })
    }
}
