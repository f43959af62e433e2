//! Keeps the certificates in a Secret that the leader writes and every replica serves from.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing::Instrument;

pub use super::rotation::Policy;
use super::{Certificates, Trust, material::Pair, rotation::Stored};
use crate::{
    api::object_id::{ObjectId, SECRET},
    k8s::{
        client::Client,
        controller::{Action, Controller, Queue},
        discovery::Resource,
        error::{ApiError, Class},
        informer::Single,
        leadership::{Leadership, Role},
    },
    telemetry::probes::Part,
    util::json::Json,
};

const NAME: &str = "mainstay-webhook-tls";
const LEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// Paces a Secret that something keeps damaging.
const WRITE_PAUSE: Duration = Duration::from_secs(1);

pub struct Rotation {
    pub client: Client,
    pub leadership: Arc<Leadership>,
    pub readiness: Part,
    pub namespace: String,
    pub policy: Policy,
    pub certificates: Arc<Certificates>,
}

struct Context {
    rotation: Rotation,
    /// `None` until the Secret has been listed.
    observed: Mutex<Option<Observed>>,
    next_write: Mutex<Instant>,
}

#[derive(Clone, Default)]
struct Observed {
    /// Null while there is no Secret.
    live: Value,
    /// The last contents that were fit to serve.
    in_use: Stored,
    /// Since when the Secret has been unchanged, with its authorities published.
    settled_since: Option<Instant>,
}

impl Rotation {
    pub fn start(self, controller: Controller, tasks: &mut JoinSet<()>) {
        let context = Arc::new(Context {
            rotation: self,
            observed: Mutex::default(),
            next_write: Instant::now().into(),
        });
        tasks.spawn(
            watch(context.clone(), controller.queue()).instrument(tracing::info_span!("certificates")),
        );
        tasks.spawn(controller.run(reconcile, |context| vec![context.rotation.key()], context));
    }

    fn key(&self) -> ObjectId {
        ObjectId::new(SECRET, &self.namespace, NAME)
    }

    /// Expiry goes by the wall clock, which runs on while a suspended machine's timers do not. Each look
    /// verifies signatures, so there are few unless a step is awaited.
    fn clock_check_interval(&self, observed: Option<&Observed>) -> Duration {
        let is_at_rest = observed.is_some_and(|Observed { live, in_use, .. }| {
            *in_use != Stored::default() && in_use.next.is_none() && decode(live) == *in_use
        });
        let usual = self.policy.overlap() / 4;
        if is_at_rest { usual } else { usual.min(Duration::from_secs(2)) }
    }

    /// Serves from the Secret if it is fit for that.
    fn observe(&self, observed: &mut Observed, live: Value) {
        let (stored, certificates) = (decode(&live), &self.certificates);
        let is_published = *certificates.published.borrow() == stored.authorities;
        if stored != observed.in_use
            && stored.serving.is_valid(&stored.authorities, &self.policy.host, SystemTime::now())
        {
            certificates.serving.send_replace(stored.serving.server_config().ok());
            certificates
                .set_trust(Trust { authorities: stored.authorities.clone(), keep_others_until: None });
            self.readiness.done();
            (observed.in_use, observed.settled_since) = (stored, None);
        }
        observed.settled_since = observed.settled_since.or(Some(Instant::now())).filter(|_| is_published);
        observed.live = live;
    }
}

/// Follows the Secret, on every replica.
async fn watch(context: Arc<Context>, queue: Queue) {
    let rotation = &context.rotation;
    let mut secret = Single::watch(&rotation.client, Resource::of::<Secret>(), &rotation.namespace, NAME);
    let (mut published, role) =
        (rotation.certificates.published.subscribe(), rotation.leadership.subscribe());
    let started = Instant::now();
    loop {
        let interval = rotation.clock_check_interval(context.observed.lock().as_ref());
        let is_news = tokio::select! {
            () = secret.changed() => true,
            _ = published.changed() => true,
            () = tokio::time::sleep(interval) => false,
        };
        let Some(live) = secret.current() else { continue };
        let mut observed = context.observed.lock();
        let has_changed = is_news || observed.as_ref().is_none_or(|observed| observed.live != live);
        let observed = observed.get_or_insert_default();
        rotation.observe(observed, live);
        if has_changed {
            queue.add(rotation.key());
        }
        let has_none = observed.in_use == Stored::default();
        if has_none && *role.borrow() == Role::Standby && started.elapsed() > LEADER_TIMEOUT {
            let host = &rotation.policy.host;
            rotation
                .readiness
                .stuck(format!("the leader has stored no certificate for {host} in Secret {NAME}"));
        }
    }
}

/// Takes the next step of a rotation, if one is due.
async fn reconcile(_: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let Rotation { client, namespace, policy, .. } = &context.rotation;
    let Some(observed) = context.observed.lock().clone() else { return Ok(Action::await_change()) };
    if let Some(pause) = context.next_write.lock().checked_duration_since(Instant::now()) {
        return Ok(Action::requeue(pause));
    }
    let settled = observed.settled_since.map(|time| time.elapsed()).unwrap_or_default();
    let wanted = policy
        .restore_or_step(&decode(&observed.live), &observed.in_use, SystemTime::now(), settled)
        .map_err(|error| ApiError::new(Class::Malformed, error.to_string()))?;
    let interval = context.rotation.clock_check_interval(Some(&observed));
    if let Some(wanted) = wanted {
        let next_write = Instant::now() + interval.min(WRITE_PAUSE);
        write(client, namespace, &observed.live, &wanted).await?;
        tracing::info!(secret = NAME, "stored the webhook's certificates");
        *context.next_write.lock() = next_write;
    }
    Ok(Action::requeue(interval))
}

fn decode(secret: &Value) -> Stored {
    let text = |key: &str| {
        String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].text()).unwrap_or_default())
            .unwrap_or_default()
    };
    let next = Pair { certificate: text("next.crt"), key: text("next.key") };
    Stored {
        authorities: text("ca.crt"),
        serving: Pair { certificate: text("tls.crt"), key: text("tls.key") },
        next: Some(next).filter(|next| !next.certificate.is_empty()),
    }
}

async fn write(client: &Client, namespace: &str, live: &Value, stored: &Stored) -> Result<(), ApiError> {
    let encode = |text: &String| BASE64_STANDARD.encode(text);
    let mut data = json!({"ca.crt": encode(&stored.authorities), "tls.crt": encode(&stored.serving.certificate), "tls.key": encode(&stored.serving.key)});
    if let Some(next) = &stored.next {
        data.set(&["next.crt"], encode(&next.certificate).into());
        data.set(&["next.key"], encode(&next.key).into());
    }
    let secrets = client.api(&Resource::of::<Secret>(), namespace);
    if live.is_null() {
        let secret = json!({"metadata": {"name": NAME}, "type": "kubernetes.io/tls", "data": data});
        client.creating_namespace(namespace, || secrets.create(&secret)).await
    } else {
        secrets.update(NAME, &json!({"metadata": live["metadata"], "type": live["type"], "data": data})).await
    }
    .map(drop)
}
