//! The ClusterVersion that `upgrade` or `rollback` changes and follows.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    api::{
        cluster_version::{
            ClusterVersion, ClusterVersionStatus, ConditionType, HistoryState, Update, Waiver,
        },
        version::Version,
    },
    cli::{
        access::Access,
        rollback_target::{MARK, mark},
        target::{self, SILENCE},
    },
    controllers::cluster_version::auto_update::Request,
    k8s::{client::Client, discovery::Resource, informer::Single},
    source::channel,
};

const TIMEOUT: Duration = Duration::from_secs(150);

pub struct Watched {
    pub client: Client,
    single: Single,
    pub object: ClusterVersion,
    pub is_going_back: bool,
    /// The spec names a release that was rolled back, and only its values or patches are to start.
    pub is_for_held: bool,
    pub is_started_by_hand: bool,
    /// The version to reach with no change to `desiredUpdate`, since `autoUpdate` is in charge.
    pub automatic: Option<Version>,
    /// The next request sets or removes these.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    /// If set, the next request replaces `spec.waivers` with these.
    pub waivers: Option<Vec<Waiver>>,
}

impl Watched {
    pub async fn open(access: &Access, name: Option<&str>) -> anyhow::Result<Self> {
        let client = access.connect().await?;
        let object = target::choose(&target::list(&client).await?, name)?.clone();
        let single = Single::watch(&client, Resource::of::<ClusterVersion>(), "", &object.name_any());
        Ok(Self {
            client,
            single,
            object,
            is_going_back: false,
            is_for_held: false,
            is_started_by_hand: false,
            automatic: None,
            annotations: BTreeMap::new(),
            waivers: None,
        })
    }

    pub async fn advance(&mut self) -> anyhow::Result<()> {
        self.single.changed().await;
        let current =
            self.single.current().filter(|object| object["metadata"]["uid"] == json!(self.object.uid()));
        let current: ClusterVersion =
            serde_json::from_value(current.context("the ClusterVersion was deleted")?)?;
        // The watch may still be behind the answer to the request.
        if current.metadata.generation >= self.object.metadata.generation {
            self.object = current;
        }
        Ok(())
    }

    /// The status, if it answers the latest spec.
    pub fn status(&self) -> Option<&ClusterVersionStatus> {
        self.object
            .status
            .as_ref()
            .filter(|status| status.observed_generation == self.object.metadata.generation)
    }

    pub fn is_unfinished(&self) -> bool {
        let newest = self.object.history().first();
        newest.is_some_and(|entry| entry.state == HistoryState::Partial)
    }

    /// The release that is held, if `autoUpdate` has led there from this one.
    pub fn reached_from(&self, start: &Update) -> Option<Update> {
        let history = self.object.history();
        let request = Request::of(start, &BTreeMap::new(), history, false);
        request.auto_update_from.map(|_| request.update)
    }

    pub fn reached(&self) -> Option<Update> {
        self.reached_from(&self.object.spec.desired_update)
    }

    /// Just after a change, the operator has yet to hear from the upstream.
    pub async fn await_channel(&mut self) -> anyhow::Result<()> {
        let is_known = |status: &ClusterVersionStatus| {
            status
                .condition(ConditionType::RetrievedUpdates)
                .is_some_and(|retrieved| retrieved.reason != channel::RETRIEVING)
        };
        while self.object.spec.channel.is_some() && !self.status().is_some_and(is_known) {
            timeout(TIMEOUT, self.advance()).await.context(SILENCE)??;
        }
        Ok(())
    }

    pub async fn request(&mut self, update: &Update) -> anyhow::Result<()> {
        let asked = &self.object.spec.desired_update;
        if self.automatic.is_some() {
            return self.send(json!({})).await;
        }
        // Asking for the same again must change the spec, or the last refusal would stand.
        if (&asked.version, &asked.image) == (&update.version, &update.image) {
            let renews_force = asked.force && update.force;
            self.patch(update, Some(false)).await?;
            // A used-up force counts again only once the operator has seen it unset.
            while renews_force && self.status().is_none() {
                timeout(TIMEOUT, self.advance()).await.context(SILENCE)??;
            }
        }
        self.patch(update, update.force.then_some(true)).await
    }

    /// Left in the spec, it would force whatever version is applied next.
    pub async fn unset_force(&mut self, update: &Update) -> anyhow::Result<()> {
        if update.force && self.object.spec.desired_update == *update {
            self.patch(update, None).await?;
        }
        Ok(())
    }

    async fn patch(&mut self, update: &Update, force: Option<bool>) -> anyhow::Result<()> {
        let desired = json!({"version": update.version, "image": update.image, "force": force});
        let annotations = json!({MARK: self.is_going_back.then(|| mark(update))});
        self.send(json!({"metadata": {"annotations": annotations}, "spec": {"desiredUpdate": desired}})).await
    }

    pub async fn send(&mut self, mut patch: Value) -> anyhow::Result<()> {
        patch["metadata"]["uid"] = json!(self.object.uid());
        for (key, value) in std::mem::take(&mut self.annotations) {
            patch["metadata"]["annotations"][key] = value.into();
        }
        if let Some(waivers) = self.waivers.take() {
            patch["spec"]["waivers"] = json!(waivers);
        }
        let answer = self.client.api(&self.single.resource, "").patch(&self.object.name_any(), &patch).await;
        self.object = serde_json::from_value(answer.context("cannot make the request")?)?;
        Ok(())
    }
}
