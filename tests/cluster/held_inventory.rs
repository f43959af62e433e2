//! A webhook that makes writes of an inventory hang.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{servers::Https, world::World};
use crate::{
    objects::{Objects, With},
    support::{
        api::{Api, collection},
        eventually,
    },
};

/// Dropping it refuses the writes that hang, and lets later ones through.
pub struct HeldInventory {
    api: Api,
    configuration: Value,
    has_held: Arc<AtomicBool>,
    _release: DropGuard,
    _server: Https,
}

impl HeldInventory {
    pub fn when(w: &World, is_held: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Self {
        let (has_held, released) = (Arc::new(AtomicBool::new(false)), CancellationToken::new());
        let (held, release) = (has_held.clone(), released.clone().drop_guard());
        let review = move |body: String| async move {
            let request = serde_json::from_str::<Value>(&body).unwrap()["request"].take();
            let is_probe = request["dryRun"] == true;
            let hangs = !is_probe && tokio::task::spawn_blocking(is_held).await.unwrap();
            if hangs {
                held.store(true, Ordering::Relaxed);
                released.cancelled().await;
            }
            let response = json!({"uid": request["uid"], "allowed": !is_probe && !hangs});
            let review =
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            ([("content-type", "application/json")], review.to_string())
        };
        let server = Https::route("127.0.0.1:0", axum::Router::new().fallback(review));
        let (own, labels) =
            (Objects { ns: "mainstay-system".into() }, json!({"mainstay.dev/inventory": w.ns}));
        let mut configuration = server.configuration(&own.ns, "secrets");
        configuration["webhooks"][0]["objectSelector"] = json!({"matchLabels": labels});
        configuration["webhooks"][0]["timeoutSeconds"] = 30.into();
        w.api.create_as("setup", &configuration);
        let probe = own.secret("probe", json!({})).with(json!({"metadata": {"labels": labels}}));
        eventually("the webhook is called", || {
            w.api.call("POST", &format!("{}?dryRun=All", collection(&probe)), "json", &probe).0 == 400
        });
        Self { api: w.api.clone(), configuration, has_held, _release: release, _server: server }
    }

    pub fn await_held(&self) {
        eventually("a write of the inventory hangs", || self.has_held.load(Ordering::Relaxed));
    }
}

impl Drop for HeldInventory {
    fn drop(&mut self) {
        self.api.delete(&self.configuration);
    }
}
