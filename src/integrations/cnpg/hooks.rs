//! Admission for Clusters and PostgresSidecars. CloudNativePG never calls a plugin's RPCs for that.

mod clusters;
mod definitions;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;

use super::{
    Shared,
    cache::{CLUSTER, DEFINITION},
};
use crate::{
    api::object_id::ObjectId,
    webhook::{
        Entries, Hook, Hooks, Route, fixed,
        review::{AdmissionRequest, Answers, Verdict},
    },
};

pub fn all(shared: &Arc<Shared>) -> Hooks {
    let routes = [
        Route { name: "cnpg-mutate", path: "/mutate-cnpg-cluster", mutating: true },
        Route { name: "cnpg-validate", path: "/validate-cnpg-cluster", mutating: false },
    ];
    routes.into_iter().map(|route| Arc::new(SidecarHook { route, shared: shared.clone() }) as _).collect()
}

struct SidecarHook {
    route: Route,
    shared: Arc<Shared>,
}

impl Hook for SidecarHook {
    fn route(&self) -> Route {
        self.route
    }

    fn entries(&self) -> Entries {
        fixed(
            [clusters::entry()].into_iter().chain((!self.route.mutating).then(definitions::entry)).collect(),
        )
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        let state = self.shared.state.lock();
        match (request.group_kind(), self.route.mutating) {
            (kind, true) if kind == CLUSTER.kind => clusters::mutate(request, &state),
            (kind, false) if kind == CLUSTER.kind => clusters::validate(request, &state),
            (kind, false) if kind == DEFINITION.kind => definitions::validate(request, &state),
            _ => Verdict::default(),
        }
    }

    fn started(&self) -> BoxFuture<'_, ()> {
        async { drop(self.shared.changed.subscribe().wait_for(|()| self.shared.state.lock().synced).await) }
            .boxed()
    }

    fn on_stored(&self, id: &ObjectId, object: &Value) {
        self.shared.state.lock().store(id, object);
    }
}
