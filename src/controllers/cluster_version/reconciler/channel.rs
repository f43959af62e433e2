//! Keeps the channel's follower aimed at the spec and the accepted version.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    api::{
        cluster_version::{ClusterVersion, ClusterVersionSpec, ClusterVersionStatus, ConditionType},
        condition::{Finding, finding},
    },
    controllers::cluster_version::{acceptance::fetch, context::Context},
    source::channel::{Follower, Offer, Query, Registries, Settings},
};

/// An answer older than this is asked for again before a version is taken, which may have been blocked since.
const FRESH: Duration = Duration::from_secs(1);
/// How long a person's request waits for that.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Channel {
    pub follower: Follower,
    pub settings: Settings,
    pub registries: Registries,
    asked: Instant,
}

impl Channel {
    /// What the stored status says stands until the upstream answers.
    pub fn new(
        object: &ClusterVersion,
        status: &ClusterVersionStatus,
        settings: Settings,
        context: Arc<Context>,
    ) -> Self {
        let registries = registries(context);
        let query = Query::new(&object.spec, status.desired.as_ref().map(|release| &*release.version));
        let known = status
            .condition(ConditionType::RetrievedUpdates)
            .filter(|known| known.observed_generation == object.metadata.generation);
        let known = known.map(|known| Offer {
            retrieved: finding(known.status == "True", &known.reason, &known.message),
            updates: status.updates.clone(),
            answered: None,
        });
        Self {
            follower: Follower::new(query, known, &settings, &registries),
            settings,
            registries,
            asked: Instant::now(),
        }
    }

    pub fn aim(&mut self, spec: &ClusterVersionSpec, version: Option<&str>) {
        let query = Query::new(spec, version);
        if query != self.follower.query {
            self.ask(query, None);
        }
    }

    fn ask(&mut self, query: Result<Query, Finding>, known: Option<Offer>) {
        (self.follower, self.asked) =
            (Follower::new(query, known, &self.settings, &self.registries), Instant::now());
    }

    /// Whether the upstream has just given its offer. If its last one is old, it is asked again.
    pub fn is_fresh(&mut self, now: Instant) -> bool {
        let Some((answered, true)) = self.follower.last_answer() else { return false };
        if now < answered + FRESH {
            return true;
        }
        self.ask(self.follower.query.clone(), Some(Offer { answered: None, ..self.follower.offer() }));
        false
    }

    /// Whether as much is known as can be soon. An upstream that is down does not stop a person's request.
    pub fn is_consulted(&mut self, now: Instant) -> bool {
        let is_done =
            self.follower.query.is_err() || self.is_fresh(now) || self.follower.last_answer().is_some();
        is_done || (self.follower.is_informed() && self.answer_deadline(now).is_none())
    }

    pub fn answer_deadline(&self, now: Instant) -> Option<Instant> {
        Some(self.asked + ANSWER_TIMEOUT).filter(|time| now < *time)
    }
}

fn registries(context: Arc<Context>) -> Registries {
    Registries {
        settings: context.settings.registry.clone(),
        credentials: Arc::new(move |secrets| {
            let context = context.clone();
            Box::pin(
                async move { fetch::credentials(&context, &secrets).await.map_err(|why| why.to_string()) },
            )
        }),
    }
}
