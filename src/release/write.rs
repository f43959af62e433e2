//! Makes one live object match its manifest.

mod delete_manifest;
pub mod leftovers;
pub mod merge;
pub mod order;
pub mod replace;
pub mod stored_versions;
pub mod tailor;

use std::sync::Arc;

use futures::TryStreamExt;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use leftovers::Shed;
use order::{Done, Mode, OnDataLoss, Order, Outcome, Preview, Written};
use serde_json::{Value, json};

use super::{inventory::retained::Retention, observed::Observed};
use crate::{
    api::{
        RELEASE_LABEL,
        cluster_version::CRD_SCHEMA_CHECK,
        object_id::{CRD, JOB, SECRET, SERVICE_ACCOUNT},
    },
    apply::{
        Applier, crd_schema,
        delete::{Cause, Deleter, Request, live::Live, reason::Reason},
        managed_fields::{
            field_set::{EMPTY, Path},
            ownership::Ownership,
        },
        secret_keys,
    },
    cluster::{
        connection::Connection,
        discovery::Resource,
        error::{ApiError, Class},
        object::Objects,
    },
    json::Json,
    payload::manifest::Intent,
};

/// How often one write starts over because the object changed under it.
const PASSES: usize = 8;
/// Says which spec a live Job was made from, whatever admission did to it.
const RUN_ANNOTATION: &str = "mainstay.dev/run";

/// Carries out an order. A dry run writes nothing and answers what would happen.
pub async fn write(applier: &Arc<Applier>, order: &Order, mode: Mode) -> Result<Written, ApiError> {
    let (id, dry_run) = (&order.manifest.id, mode != Mode::Write);
    let connection = &applier.connection;
    let objects = connection.objects(&order.resource, id.namespace()).dry_run(dry_run);
    let mut writer = Writer {
        applier,
        connection,
        order,
        objects,
        mode,
        dry_run,
        name: id.name(),
        trail: Trail::default(),
    };
    match order.manifest.intent {
        Intent::Delete => {
            let alone = || Arc::new(Deleter::new(applier.clone(), order.release.clone(), dry_run));
            delete_manifest::delete(&order.deleter.clone().unwrap_or_else(alone), order, dry_run).await
        }
        Intent::CreateOnly => writer.create_only().await,
        Intent::Hold => writer.hold().await,
    }
}

fn done(outcome: Outcome, live: Option<&Value>) -> Written {
    Written::Done(Done::new(outcome, live.map(Observed::of)))
}

fn left_as_it_is(crd: &Value, fault: &str) -> Written {
    let retention = Some(Retention::for_good(&format!("stays as it is, since its manifest {fault}")));
    Written::Done(Done { retention, ..Done::new(Outcome::Unchanged, Some(Observed::of(crd))) })
}

struct Writer<'a> {
    applier: &'a Arc<Applier>,
    connection: &'a Connection,
    order: &'a Order,
    objects: Objects,
    mode: Mode,
    dry_run: bool,
    name: &'a str,
    trail: Trail,
}

/// What earlier passes of one write learnt and did.
#[derive(Default)]
struct Trail {
    /// The object as it was found.
    first: Option<Value>,
    /// The server's reasons for calling the merged object invalid.
    refusals: Vec<ApiError>,
    removed: Vec<Path>,
    irremovable: Vec<Path>,
    /// A webhook changed the Job as it was created, and its template cannot be changed back.
    keeps_template: bool,
    deleted: bool,
    lost_fields: Option<String>,
}

impl Writer<'_> {
    fn desired(&self) -> Value {
        let mut desired = self.order.manifest.object();
        desired.set(&["metadata", "labels", RELEASE_LABEL], (*self.order.release).into());
        if let Some(run) = self.order.manifest.run {
            desired.set(&["metadata", "annotations", RUN_ANNOTATION], run.to_string().into());
        }
        if self.order.plan.terms.withhold_ttl {
            desired.remove_at("/spec", "ttlSecondsAfterFinished");
        }
        desired
    }

    async fn create_only(&self) -> Result<Written, ApiError> {
        match self.objects.get(self.name).await? {
            Some(live) => Ok(done(Outcome::Unchanged, Some(&live))),
            None if self.mode == Mode::Guess => Ok(done(Outcome::Created, None)),
            None => Ok(done(Outcome::Created, Some(&self.objects.create(&self.desired()).await?))),
        }
    }

    async fn hold(&mut self) -> Result<Written, ApiError> {
        match self.apply_from_cache().await {
            Ok(Some(written)) => return Ok(written),
            Err(error) if !matches!(error.class, Class::Conflict | Class::Invalid | Class::Unmergeable) => {
                return Err(error);
            }
            _ => {}
        }
        for _ in 0..PASSES {
            match self.pass().await {
                Ok(Some(Written::Done(done))) => {
                    return Ok(Written::Done(Done { lost_fields: self.trail.lost_fields.take(), ..done }));
                }
                Ok(Some(written)) => return Ok(written),
                Err(error) if error.class != Class::Conflict => return Err(error),
                // What changed it meanwhile may be the drift that this write undoes.
                Err(_) if self.trail.removed.is_empty() => self.trail.first = None,
                _ => {}
            }
        }
        Err(ApiError::new(Class::Conflict, "the object keeps changing while it is written"))
    }

    /// One request, where the cache shows that there is nothing to look at first. Preconditions make
    /// it fail if the cache was wrong.
    async fn apply_from_cache(&self) -> Result<Option<Written>, ApiError> {
        let Order { plan, live, manifest, .. } = self.order;
        let mut desired = self.desired();
        let needs_live = plan.drifted
            || !plan.terms.ignored_fields.is_empty()
            || manifest.id.is(CRD)
            || manifest.id.is(SECRET)
            || manifest.id.is(SERVICE_ACCOUNT) && desired.get("imagePullSecrets").is_some();
        match live {
            _ if plan.discard.is_some()
                || plan.is_replacing
                || matches!(self.mode, Mode::Preview | Mode::Guess) =>
            {
                return Ok(None);
            }
            // No stored object has this version, and the server ignores it when it creates one.
            None if !plan.never_create => desired.set(&["metadata", "resourceVersion"], "1".into()),
            Some(live) if live.undisputed && !needs_live => {
                require(&mut desired, &live.uid, &live.resource_version)
            }
            _ => return Ok(None),
        }
        let (created, stored) = self.objects.apply(self.name, &desired).await?;
        let stored = Observed::of(&stored);
        let outcome = match live {
            _ if created => Outcome::Created,
            Some(live) if live.content == stored.content => Outcome::Unchanged,
            _ => Outcome::Changed,
        };
        Ok(Some(Written::Done(Done::new(outcome, Some(stored)))))
    }

    /// Reads the object, settles who owns what, and applies. `None` asks for another pass.
    async fn pass(&mut self) -> Result<Option<Written>, ApiError> {
        let Order { plan, manifest, .. } = self.order;
        let Some(mut live) = self.objects.get(self.name).await? else {
            if plan.never_create {
                return Ok(Some(Written::Postponed("has ended and is gone".into())));
            } else if self.mode == Mode::Guess {
                return Ok(Some(done(Outcome::Created, None)));
            }
            let (_, stored) = self.objects.apply(self.name, &self.desired()).await?;
            return Ok(Some(done(
                if self.trail.deleted || plan.is_replacing { Outcome::Replaced } else { Outcome::Created },
                Some(&stored),
            )));
        };
        if !live["metadata"]["deletionTimestamp"].is_null() {
            return Ok(Some(if self.trail.deleted {
                Written::Replacing
            } else {
                Written::Postponed("is being deleted".into())
            }));
        }
        if plan.discard.as_deref() == Some(live["metadata"]["uid"].text()) {
            return self.delete_to_replace(&live).await;
        }
        self.trail.first.get_or_insert_with(|| live.clone());
        let found = Ownership::of(&live);
        let mut desired = self.tailored(&live, &found).await?;
        if manifest.id.is(CRD)
            && self.mode != Mode::Guess
            && let Some(kept) = self.check_schema(&live, &desired).await?
        {
            return Ok(Some(kept));
        }
        let mut ownership = found.clone();
        if found.ours().is_empty() && !plan.held_before {
            ownership.adopt(&desired);
        } else if found.is_strangers() {
            ownership.mark_adopted();
        }
        if ownership.has_heir() {
            let known =
                self.order.live.as_ref().filter(|known| *known.uid == *live["metadata"]["uid"].text());
            ownership.settle_inheritance(known.and_then(|known| known.foreign()).as_ref());
        }
        ownership.disown_adopted(&desired);

        let additions = ownership.additions(manifest.id.group_kind(), &desired);
        if self.mode == Mode::Guess {
            return Ok(Some(self.foresee(None, &live, &desired, &ownership, additions)));
        }
        let refused = self.trail.refusals.len();
        let mut shed = Shed::default();
        if refused < 2 && (refused == 1 || !additions.is_empty()) {
            shed = leftovers::search(&self.objects, &manifest.id, &live, &desired, &ownership, additions)
                .await?;
        }
        if let Some(refusal) = self.trail.refusals.last().filter(|_| shed.removed.is_empty()) {
            replace::check(&self.objects, self.order, &live, self.desired(), refusal.clone()).await?;
            if manifest.id.is(JOB) && !self.dry_run && replace::is_running(self.connection, &live).await? {
                return Ok(Some(Written::Postponed(
                    "still runs its earlier spec; delete the Job to stop waiting".into(),
                )));
            }
            return self.delete_to_replace(&live).await;
        }
        if self.dry_run && !shed.removed.is_empty() {
            return Ok(Some(self.foresee(Some(Outcome::Changed), &live, &desired, &ownership, shed.removed)));
        }
        ownership.seize(&shed.removed);
        ownership.tolerate(&shed.irremovable);
        if ownership != found && !self.dry_run {
            let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": ownership.to_json()});
            live = self.objects.patch(self.name, &json!({"metadata": metadata})).await?;
            self.trail.removed.extend(shed.removed);
            self.trail.irremovable.extend(shed.irremovable);
        }

        require(&mut desired, live["metadata"]["uid"].text(), live["metadata"]["resourceVersion"].text());
        match self.objects.apply(self.name, &desired).await {
            Ok((_, stored)) if !self.dry_run && Ownership::of(&stored).has_heir() => Ok(None),
            // A dry run cannot take fields from the adopted manager first, so the server has kept them.
            Ok(_) if self.dry_run && ownership.dropped(&desired) != found.dropped(&desired) => {
                Ok(Some(self.foresee(None, &live, &desired, &ownership, Vec::new())))
            }
            Ok((_, stored)) => Ok(Some(self.finish(&stored))),
            Err(error) => self.recover(error, &live, &desired, &ownership).await,
        }
    }

    /// Answers the end of the write if the CRD must stay as it is.
    async fn check_schema(&mut self, live: &Value, desired: &Value) -> Result<Option<Written>, ApiError> {
        let lost = crd_schema::lost_fields(self.applier, &self.order.release, live, desired).await;
        let lost = match lost {
            // Its conversion webhook may be the very thing that is broken.
            Err(error) if error.backend.is_some() && self.order.plan.on_data_loss != OnDataLoss::Refuse => {
                Some("fields of objects that cannot be read".into())
            }
            lost => lost?,
        };
        let Some(fields) = lost else { return Ok(None) };
        match self.order.plan.on_data_loss {
            OnDataLoss::KeepLive => Ok(Some(left_as_it_is(live, &format!("would drop {fields}")))),
            OnDataLoss::Refuse => {
                Err(ApiError::new(Class::Invalid, format!("would drop what objects hold: {fields}"))
                    .with_advice(&format!(
                        "move those values first, or waive {CRD_SCHEMA_CHECK} to lose them"
                    )))
            }
            OnDataLoss::Proceed => {
                self.trail.lost_fields = Some(fields);
                Ok(None)
            }
        }
    }

    /// Clears the way for another pass, where a refusal allows it.
    async fn recover(
        &mut self,
        error: ApiError,
        live: &Value,
        desired: &Value,
        ownership: &Ownership,
    ) -> Result<Option<Written>, ApiError> {
        match error.class {
            Class::Invalid if self.order.manifest.id.is(CRD) && stored_versions::is_only_fault(&error) => {
                match stored_versions::check(live, desired, error) {
                    Err(_) if self.order.plan.on_data_loss == OnDataLoss::KeepLive => {
                        return Ok(Some(left_as_it_is(live, "lacks a version that objects are stored in")));
                    }
                    result => result?,
                }
                if !self.dry_run {
                    stored_versions::migrate(self.connection, &self.objects, live).await?;
                }
            }
            Class::Invalid if is_same_run(live, desired) && !self.trail.keeps_template => {
                self.trail.keeps_template = true;
                return Ok(None);
            }
            Class::Invalid => {
                self.trail.refusals.push(error);
                return Ok(None);
            }
            // A CRD changed a field's type under the stored object. An update needs no merge.
            Class::Unmergeable => {
                let merged = merge::predict(live, desired, &ownership.shape(), &ownership.dropped(desired));
                self.objects.update(self.name, &merged).await?;
            }
            _ => return Err(error),
        }
        Ok(self.dry_run.then(|| self.foresee(Some(Outcome::Changed), live, desired, ownership, Vec::new())))
    }

    async fn delete_to_replace(&mut self, live: &Value) -> Result<Option<Written>, ApiError> {
        let request = Request { replacement: Some(self.desired()), ..Request::new(Cause::Replace) };
        let deleter = Deleter::new(self.applier.clone(), self.order.release.clone(), self.dry_run);
        match deleter.delete(&request, Live::of(self.order.manifest.id.clone(), live)).await?.stays {
            None | Some(Reason::Terminating(_)) => {}
            Some(reason) => {
                let refusal = self
                    .trail
                    .refusals
                    .pop()
                    .unwrap_or_else(|| ApiError::new(Class::Invalid, "it failed before"));
                return Err(refusal.with_advice(&format!("it cannot be replaced: {reason}")));
            }
        }
        if self.dry_run {
            return Ok(Some(self.foresee(
                Some(Outcome::Replaced),
                live,
                &self.desired(),
                &Ownership::of(live),
                Vec::new(),
            )));
        }
        self.trail = Trail { deleted: true, ..Trail::default() };
        Ok(None)
    }

    fn finish(&mut self, stored: &Value) -> Written {
        let Trail { first, removed, irremovable, lost_fields, .. } = std::mem::take(&mut self.trail);
        self.trail.lost_fields = lost_fields;
        let first = first.unwrap_or_default();
        let live = Observed::of(stored);
        let outcome =
            if Observed::of(&first).content == live.content { Outcome::Unchanged } else { Outcome::Changed };
        let drift = Ownership::of(&first).drift(&Ownership::of(stored), &removed);
        let preview =
            (self.mode == Mode::Preview).then(|| Box::new(Preview { before: first, after: stored.clone() }));
        Written::Done(Done { drift, irremovable, preview, ..Done::new(outcome, Some(live)) })
    }

    /// The result of a write whose later steps a dry run cannot reach.
    fn foresee(
        &self,
        outcome: Option<Outcome>,
        live: &Value,
        desired: &Value,
        ownership: &Ownership,
        shed: Vec<Path>,
    ) -> Written {
        let mut removed = ownership.dropped(desired);
        shed.iter().for_each(|path| removed.insert(path, &EMPTY));
        let after = merge::predict(live, desired, &ownership.shape(), &removed);
        let is_same = Observed::of(live).content == Observed::of(&after).content;
        let outcome = outcome.unwrap_or(if is_same { Outcome::Unchanged } else { Outcome::Changed });
        let drift = ownership.drift(ownership, &shed);
        let preview =
            (self.mode != Mode::Rehearse).then(|| Box::new(Preview { before: live.clone(), after }));
        Written::Done(Done { drift, preview, ..Done::new(outcome, None) })
    }

    async fn tailored(&self, live: &Value, ownership: &Ownership) -> Result<Value, ApiError> {
        let mut desired = self.desired();
        let (stated, count) = (&desired["spec"]["replicas"], &live["spec"]["replicas"]);
        // An autoscaler leaves a workload at zero alone, so only a repair can bring it back.
        let rescaled = !stated.is_null()
            && stated != count
            && *count != 0
            && !ownership.ours().at(&["f:spec", "f:replicas"]).member;
        if ownership.is_autoscaled() || (rescaled && self.has_autoscaler().await?) {
            desired.remove_at("/spec", "replicas");
        }
        if self.order.manifest.id.is(SERVICE_ACCOUNT) {
            tailor::keep_added_pull_secrets(&mut desired, live);
        }
        if self.order.manifest.id.is(SECRET) {
            secret_keys::spare_foreign(&mut desired, live, ownership);
        }
        if self.trail.keeps_template {
            tailor::keep_live(&mut desired, live, "/spec/template");
        }
        for pointer in &self.order.plan.terms.ignored_fields {
            tailor::keep_live(&mut desired, live, pointer);
        }
        // An ignored `/metadata` must not take the label or bring in the server's bookkeeping.
        desired.remove_at("/metadata", "managedFields");
        desired.set(&["metadata", "labels", RELEASE_LABEL], (*self.order.release).into());
        Ok(desired)
    }

    async fn has_autoscaler(&self) -> Result<bool, ApiError> {
        let id = &self.order.manifest.id;
        let autoscalers = self.connection.objects(&Resource::of::<HorizontalPodAutoscaler>(), id.namespace());
        let targets_this = |autoscaler: Value| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            std::future::ready(target["kind"] == id.group_kind().1 && target["name"] == id.name())
        };
        autoscalers.list().try_any(targets_this).await
    }
}

fn is_same_run(live: &Value, desired: &Value) -> bool {
    let [live, desired] = [live, desired].map(|job| &job["metadata"]["annotations"][RUN_ANNOTATION]);
    live.is_string() && live == desired
}

/// Makes an apply fail unless the object is exactly the one that was looked at.
fn require(desired: &mut Value, uid: &str, resource_version: &str) {
    desired.set(&["metadata", "uid"], uid.into());
    desired.set(&["metadata", "resourceVersion"], resource_version.into());
}
