//! Watches the autoscalers that replica counts were left to, so that a count returns when its autoscaler goes.

use std::{collections::HashMap, sync::Arc};

use crate::{
    api::object_id::ObjectId,
    apply::{managed_fields::rules::replicas::AUTOSCALERS, request::Autoscaler},
    controllers::cluster_version::cache::{Cache, Changes, Informer},
    k8s::informer::Filter,
};

/// By the object that each scales.
#[derive(Default)]
pub struct Autoscalers(HashMap<ObjectId, Watched>);

struct Watched {
    autoscaler: Arc<Autoscaler>,
    informer: Arc<Informer>,
}

impl Watched {
    fn has_changed(&self) -> bool {
        let Autoscaler { id, content, .. } = &*self.autoscaler;
        self.informer.is_unserved()
            || (self.informer.lists().is_ok()
                && self.informer.live(id).is_none_or(|live| live.content != *content))
    }
}

impl Autoscalers {
    /// Takes in what a write found. Returns false if that is out of date already.
    pub fn watch(&mut self, cache: &Cache, id: &ObjectId, autoscaler: Option<Arc<Autoscaler>>) -> bool {
        let Some(autoscaler) = autoscaler else {
            self.0.remove(id);
            return true;
        };
        let informer =
            cache.informer(autoscaler.resource.clone(), Filter::all().in_namespace(id.namespace()));
        !self.0.entry(id.clone()).insert_entry(Watched { autoscaler, informer }).get().has_changed()
    }

    /// The objects whose autoscalers are gone or may have another target.
    pub fn take_changed(&mut self, changes: &Changes) -> Vec<ObjectId> {
        let kinds = changes.kinds.iter().map(|resource| resource.group_kind());
        if !kinds
            .chain(changes.objects.iter().map(ObjectId::group_kind))
            .any(|kind| AUTOSCALERS.contains(&kind))
        {
            return Vec::new();
        }
        self.0.extract_if(|_, watched| watched.has_changed()).map(|(id, _)| id).collect()
    }

    pub fn scales(&self, id: &ObjectId) -> bool {
        self.0.contains_key(id)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&ObjectId) -> bool) {
        self.0.retain(|id, _| is_kept(id));
    }
}
