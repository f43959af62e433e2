//! Kubernetes Events, sent in the background so that they never hold up or fail a reconcile.
//!
//! kube's `Recorder` folds events with the same reason into a series and drops their notes,
//! which here say who changed what.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event as KubeEvent},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use serde_json::json;
use tokio::sync::mpsc;

use super::{client::Client, discovery::Resource};
use crate::util::text::elide;

/// Beyond this backlog an event reaches only the log.
const BACKLOG: usize = 256;
const NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { warning: false, reason, message }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { warning: true, reason, message }
    }
}

/// Boxed, because a channel allocates its slots in blocks.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Box<KubeEvent>>);

impl Events {
    /// The returned future does the sending.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::channel::<Box<KubeEvent>>(BACKLOG);
        let send = async move {
            let resource = Resource::of::<KubeEvent>();
            while let Some(event) = receiver.recv().await {
                let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
                if let Err(error) = client.api(&resource, namespace).create(&json!(event)).await {
                    tracing::warn!(%error, "cannot record an event");
                }
            }
        };
        (Self(sender), send)
    }

    /// Logs the note and queues it as an Event.
    pub fn publish(&self, regarding: &ObjectReference, event: Event) {
        let Event { warning, reason, message } = event;
        if warning {
            tracing::warn!(reason, "{message}");
        } else {
            tracing::info!(reason, "{message}");
        }
        let now = jiff::Timestamp::now();
        // Names sort by time, and so does `kubectl get events`.
        let name = format!("{}.{:x}", regarding.name.as_deref().unwrap_or_default(), now.as_nanosecond());
        let namespace = regarding.namespace.as_deref().unwrap_or("default").into();
        let event = KubeEvent {
            metadata: ObjectMeta { name: Some(name), namespace: Some(namespace), ..ObjectMeta::default() },
            event_time: Some(MicroTime(now)),
            reporting_controller: Some("mainstay.dev/mainstay".into()),
            reporting_instance: Some("mainstay".into()),
            action: Some("Reconcile".into()),
            type_: Some(if warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            note: Some(elide(&message, NOTE_BYTES)),
            regarding: Some(regarding.clone()),
            ..KubeEvent::default()
        };
        let _ = self.0.try_send(Box::new(event));
    }
}
