//! Keeps the certificates in a Secret that the leader writes and every replica serves from.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

pub use super::rotation::Policy;
use super::{Certificates, Trust, material::Pair, rotation::Stored};
use crate::{
    k8s::{
        client::Client,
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

pub async fn maintain(
    client: Client,
    namespace: String,
    policy: Policy,
    certificates: Arc<Certificates>,
    leadership: Arc<Leadership>,
    readiness: Part,
) {
    let mut secret = Single::watch(&client, Resource::of::<Secret>(), &namespace, NAME);
    let (mut published, mut role) = (certificates.published.subscribe(), leadership.subscribe());
    let (mut in_use, mut settled_since, mut write_after) = (Stored::default(), None, Instant::now());
    let started = Instant::now();
    loop {
        // Expiry is checked against the wall clock, which a suspended machine does not stop.
        let mut pause = (policy.overlap() / 4).min(Duration::from_secs(2));
        if let Some(live) = secret.current() {
            let (stored, now) = (decode(&live), SystemTime::now());
            if stored != in_use && stored.serving.is_valid(&stored.authorities, &policy.host, now) {
                certificates.serving.send_replace(stored.serving.server_config().ok());
                certificates
                    .set_trust(Trust { authorities: stored.authorities.clone(), keep_others_until: None });
                readiness.done();
                (in_use, settled_since) = (stored.clone(), None);
            }
            if in_use == Stored::default()
                && *role.borrow() == Role::Standby
                && started.elapsed() > LEADER_TIMEOUT
            {
                readiness.stuck(format!(
                    "the leader has stored no certificate for {} in Secret {NAME}",
                    policy.host
                ));
            }
            let is_published = *published.borrow_and_update() == stored.authorities;
            settled_since = settled_since.or(Some(Instant::now())).filter(|_| is_published);
            // If the Secret is lost, putting back what is being served fails no call.
            let is_lost = stored != in_use && in_use.serving.is_valid(&in_use.authorities, &policy.host, now);
            let settled = settled_since.map(|time| time.elapsed()).unwrap_or_default();
            let wanted = if is_lost { Ok(Some(in_use.clone())) } else { policy.step(&stored, now, settled) };
            if let Some(wanted) = wanted.transpose().filter(|_| leadership.leads()) {
                pause = pause.min(WRITE_PAUSE);
                if write_after <= Instant::now() {
                    write_after = Instant::now() + pause;
                    let wanted = wanted.map_err(|error| ApiError::new(Class::Malformed, error.to_string()));
                    match async { write(&client, &namespace, &live, &wanted?).await }.await {
                        Ok(()) => tracing::info!(secret = NAME, "stored the webhook's certificates"),
                        Err(error) if matches!(error.class, Class::Conflict | Class::AlreadyExists) => {}
                        Err(error) => {
                            tracing::warn!(secret = NAME, %error, "cannot store the webhook's certificates")
                        }
                    }
                }
            }
        }
        tokio::select! {
            () = secret.changed() => {}
            _ = published.changed() => {}
            _ = role.changed() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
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
