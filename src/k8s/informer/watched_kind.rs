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
}

impl<Reduce: Copy> WatchedKind<Reduce> {
    pub const fn cluster(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
        reduce: Reduce,
    ) -> Self {
        Self { kind: (group, kind), version, plural, namespaced: false, reduce }
    }

    pub const fn in_namespaces(self) -> Self {
        Self { namespaced: true, ..self }
    }

    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId::new(self.kind, if self.namespaced { namespace } else { "" }, name)
    }

    pub fn resource(&self) -> Arc<Resource> {
        let (group, kind, version, plural) =
            (self.kind.0.into(), self.kind.1.into(), self.version.into(), self.plural.into());
        Arc::new(Resource { group, version, kind, plural, namespaced: self.namespaced })
    }
}
