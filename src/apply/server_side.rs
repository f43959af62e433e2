//! Makes one live object match its manifest.

pub mod conflicting_fields;
mod delete_manifest;
pub(super) mod desired;
pub mod ignored_fields;
mod job;
pub mod merge;
mod quirks;
pub mod replace;
pub mod stored_versions;

use std::{mem::take, sync::Arc};

use conflicting_fields::Removal;
use serde_json::{Value, json};

use super::{
    Applier,
    cached_object::CachedObject,
    crd_schema,
    delete::{Cause, DeleteRequest, Deleter, keep_reason::KeepReason, live::Live, retention::Retention},
    managed_fields::{field_set::Path, ownership::Ownership, rules},
    request::{Applied, ApplyRequest, ApplyResult, Autoscaler, Diff, OnDataLoss, Outcome},
};
use crate::{
    api::{
        cluster_version::CRD_SCHEMA_CHECK,
        object_id::{CLAIM, CRD, JOB, SECRET, SERVICE_ACCOUNT},
    },
    k8s::{
        client::Client,
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
    },
    manifest::Intent,
    util::{digest::Digest, json::Json},
};

/// How often one write starts over because the object changed under it.
const PASSES: usize = 8;

/// Makes the live object match the manifest.
pub async fn apply(applier: &Arc<Applier>, request: &ApplyRequest) -> Result<Applied, ApiError> {
    Writer::new(applier, request, false).write(Start::FromCache).await
}

/// Asks the server what [`apply`] would do, in as few requests as that would take.
pub async fn dry_run(applier: &Arc<Applier>, request: &ApplyRequest) -> Result<Applied, ApiError> {
    Ok(Writer::new(applier, request, true).write(Start::FromCache).await?.without_diff())
}

/// A dry run that reads the object first, and so can return it as it is before and after.
pub(super) async fn dry_run_on_live(
    applier: &Arc<Applier>,
    request: &ApplyRequest,
) -> Result<Applied, ApiError> {
    Writer::new(applier, request, true).write(Start::FromLive).await
}

#[derive(PartialEq)]
enum Start {
    FromCache,
    FromLive,
}

fn done(outcome: Outcome, live: Option<&Value>) -> Applied {
    Applied::Done(ApplyResult::new(outcome, live.map(CachedObject::of)))
}

fn left_as_it_is(crd: &Value, fault: &str) -> Applied {
    let retention = Some(Retention::for_good(&format!("stays as it is, since its manifest {fault}")));
    Applied::Done(ApplyResult {
        retention,
        ..ApplyResult::new(Outcome::Unchanged, Some(CachedObject::of(crd)))
    })
}

struct Writer<'a> {
    applier: &'a Arc<Applier>,
    client: &'a Client,
    request: &'a ApplyRequest,
    objects: DynamicApi,
    dry_run: bool,
    name: &'a str,
    attempts: Attempts,
}

/// What earlier passes of one write learnt and did.
#[derive(Default)]
struct Attempts {
    /// The object as it was found.
    first: Option<Value>,
    /// The server's reasons for calling the merged object invalid.
    refusals: Vec<ApiError>,
    removed: Vec<Path>,
    irremovable: Vec<Path>,
    /// A webhook changed the Job as it was created, and its template cannot be changed back.
    keeps_template: bool,
    deleted: bool,
    is_created: bool,
    lost_fields: Option<String>,
    autoscaler: Option<Arc<Autoscaler>>,
    /// The fields, as the server names them, whose null it refused.
    nulls: Vec<String>,
    /// An update has been sent in place of an apply that was refused.
    is_updated: bool,
}

impl<'a> Writer<'a> {
    fn new(applier: &'a Arc<Applier>, request: &'a ApplyRequest, dry_run: bool) -> Self {
        let (client, id) = (&applier.client, &request.manifest.id);
        let objects = client.api(&request.resource, id.namespace()).dry_run(dry_run);
        Self { applier, client, request, objects, dry_run, name: id.name(), attempts: Attempts::default() }
    }

    async fn write(mut self, start: Start) -> Result<Applied, ApiError> {
        match self.request.manifest.intent {
            Intent::Delete => delete_manifest::delete(&self.deleter(), self.request, self.dry_run).await,
            Intent::CreateOnly => self.create_only().await,
            Intent::Hold => self.hold(start).await,
        }
    }

    fn deleter(&self) -> Arc<Deleter> {
        let alone =
            || Arc::new(Deleter::new(self.applier.clone(), self.request.release.clone(), self.dry_run));
        self.request.deleter.clone().unwrap_or_else(alone)
    }

    fn desired(&self) -> Value {
        let mut desired = desired::new_object(self.request);
        quirks::drop_nulls(&mut desired, &self.attempts.nulls);
        desired
    }

    /// Returns whether the refusal is about nulls of the manifest, which the next pass leaves out.
    fn learn_nulls(&mut self, error: &ApiError, desired: &Value) -> bool {
        let is_news =
            error.class == Class::Invalid && quirks::drop_nulls(&mut desired.clone(), &error.fields);
        self.attempts.nulls.extend(error.fields.iter().filter(|_| is_news).cloned());
        is_news
    }

    async fn create_only(&self) -> Result<Applied, ApiError> {
        match self.objects.get(self.name).await? {
            Some(live) => Ok(done(Outcome::Unchanged, Some(&live))),
            None => Ok(done(Outcome::Created, Some(&self.objects.create(&self.desired()).await?))),
        }
    }

    async fn hold(&mut self, start: Start) -> Result<Applied, ApiError> {
        let from_cache = if start == Start::FromCache { self.apply_from_cache().await } else { Ok(None) };
        match from_cache {
            Ok(Some(written)) => return Ok(written),
            Err(error) if !matches!(error.class, Class::Conflict | Class::Invalid | Class::Unmergeable) => {
                return Err(error);
            }
            _ => {}
        }
        let mut seen = self.request.seen.clone();
        for _ in 0..PASSES {
            match self.pass(seen.take()).await {
                Ok(Some(Applied::Done(done))) => {
                    return Ok(Applied::Done(ApplyResult {
                        lost_fields: self.attempts.lost_fields.take(),
                        autoscaler: self.attempts.autoscaler.take(),
                        ..done
                    }));
                }
                Ok(Some(written)) => return Ok(written),
                Err(error) if error.class != Class::Conflict => return Err(error),
                // What changed it meanwhile may be the drift that this write undoes.
                Err(_) if self.attempts.removed.is_empty() => self.attempts.first = None,
                _ => {}
            }
        }
        Err(ApiError::new(Class::Conflict, "the object keeps changing while it is written"))
    }

    /// One request, where the cache shows that there is nothing to look at first. Preconditions make
    /// it fail if the cache was wrong.
    async fn apply_from_cache(&self) -> Result<Option<Applied>, ApiError> {
        let ApplyRequest { policy, live, manifest, .. } = self.request;
        let mut desired = self.desired();
        let needs_live = policy.drifted
            || live.as_ref().is_some_and(|live| quirks::needs_live_object(&desired, live))
            || live.as_ref().is_some_and(|live| live.release != Some(Digest::of([&*self.request.release])))
            || !policy.options.ignored_fields.is_empty()
            || manifest.id.is(CRD)
            || manifest.id.is(SECRET)
            || matches!(manifest.id.group_kind(), CLAIM | ("", "PersistentVolume"))
            || manifest.id.is(SERVICE_ACCOUNT) && desired.get("imagePullSecrets").is_some();
        match live {
            _ if policy.discard.is_some() || policy.is_replacing || manifest.on_creation.is_some() => {
                return Ok(None);
            }
            // No stored object has this version, and the server ignores it when it creates one.
            None if !policy.never_create => desired.set(&["metadata", "resourceVersion"], "1".into()),
            Some(live) if live.undisputed && !needs_live => {
                set_preconditions(&mut desired, &live.uid, &live.resource_version)
            }
            _ => return Ok(None),
        }
        let (created, stored) = self.objects.apply(self.name, &desired).await?;
        let stored = CachedObject::of(&stored);
        let outcome = match live {
            _ if created => Outcome::Created,
            Some(live) if live.content == stored.content => Outcome::Unchanged,
            _ => Outcome::Changed,
        };
        Ok(Some(Applied::Done(ApplyResult::new(outcome, Some(stored)))))
    }

    /// Reads the object, settles who owns what, and applies. `None` asks for another pass.
    async fn pass(&mut self, seen: Option<Value>) -> Result<Option<Applied>, ApiError> {
        let ApplyRequest { policy, manifest, .. } = self.request;
        let live = if seen.is_some() { seen } else { self.objects.get(self.name).await? };
        let Some(mut live) = live else {
            if policy.never_create {
                return Ok(Some(Applied::Postponed("has ended and is gone".into())));
            }
            let desired = self.desired();
            let (_, stored) = match self.objects.apply(self.name, &desired).await {
                Err(error) if self.learn_nulls(&error, &desired) => return Ok(None),
                answer => answer?,
            };
            // The next pass gives up the fields that are stated only here.
            self.attempts.is_created = manifest.on_creation.is_some() && !self.dry_run;
            if self.attempts.is_created {
                return Ok(None);
            }
            return Ok(Some(done(
                if self.attempts.deleted || policy.is_replacing {
                    Outcome::Replaced
                } else {
                    Outcome::Created
                },
                Some(&stored),
            )));
        };
        if !live["metadata"]["deletionTimestamp"].is_null() {
            return Ok(Some(if self.attempts.deleted {
                Applied::Replacing
            } else {
                Applied::Postponed("is being deleted".into())
            }));
        }
        if policy.discard.as_deref() == Some(live["metadata"]["uid"].text()) {
            return self.delete_to_replace(&live).await;
        }
        self.attempts.first.get_or_insert_with(|| live.clone());
        let found = Ownership::of(&live);
        let mut desired;
        (desired, self.attempts.autoscaler) =
            desired::object_over(self.applier, self.request, &live, &found).await?;
        quirks::drop_nulls(&mut desired, &self.attempts.nulls);
        if self.attempts.keeps_template {
            ignored_fields::keep_live(&mut desired, &live, "/spec/template");
        }
        if manifest.id.is(CRD)
            && let Some(kept) = self.check_schema(&live, &desired).await?
        {
            return Ok(Some(kept));
        }
        let mut ownership = desired::ownership(self.request, &live, &found, &desired);
        if let Some(refusal) = quirks::stays_headless(&manifest.id, &desired, &live, &found) {
            replace::check(&self.objects, self.request, &live, self.desired(), refusal.clone()).await?;
            self.attempts.refusals.push(refusal);
            return self.delete_to_replace(&live).await;
        }
        let mut additions = rules::unwanted(manifest.id.group_kind(), &desired, &live, &ownership);
        additions.retain(|_| !policy.keeps_additions);
        let refused = self.attempts.refusals.len();
        let mut removal = Removal::default();
        if refused < 2 && (refused == 1 || !additions.is_empty()) {
            removal = conflicting_fields::search(
                &self.objects,
                &manifest.id,
                &live,
                &desired,
                &ownership,
                additions,
            )
            .await?;
        }
        if let Some(refusal) = self.attempts.refusals.last().filter(|_| removal.removed.is_empty()) {
            replace::check(&self.objects, self.request, &live, self.desired(), refusal.clone()).await?;
            if manifest.id.is(JOB) && !self.dry_run && job::is_running(self.client, &live).await? {
                return Ok(Some(Applied::Postponed(
                    "still runs its earlier spec; delete the Job to stop waiting".into(),
                )));
            }
            return self.delete_to_replace(&live).await;
        }
        if self.dry_run && !removal.removed.is_empty() {
            return Ok(Some(merge::foresee(
                Some(Outcome::Changed),
                &live,
                &desired,
                &ownership,
                removal.removed,
            )));
        }
        ownership.take_ownership(&removal.removed);
        ownership.tolerate(&removal.irremovable);
        if ownership != found && !self.dry_run {
            live = self.store_ownership(&live, &ownership).await?;
            self.attempts.removed.extend(removal.removed);
            self.attempts.irremovable.extend(removal.irremovable);
        }

        set_preconditions(
            &mut desired,
            live["metadata"]["uid"].text(),
            live["metadata"]["resourceVersion"].text(),
        );
        match self.objects.apply(self.name, &desired).await {
            Ok((_, stored)) if !self.dry_run && Ownership::of(&stored).has_before_first_apply() => Ok(None),
            // A dry run cannot take fields from the adopted manager first, so the server has kept them.
            Ok(_) if self.dry_run && ownership.dropped(&desired) != found.dropped(&desired) => {
                Ok(Some(merge::foresee(None, &live, &desired, &ownership, Vec::new())))
            }
            Ok((_, stored)) => Ok(Some(self.finish(&stored))),
            Err(error) => self.recover(error, &live, &desired, &ownership).await,
        }
    }

    async fn store_ownership(&self, live: &Value, ownership: &Ownership) -> Result<Value, ApiError> {
        let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": ownership.to_json()});
        self.objects.patch(self.name, &json!({"metadata": metadata})).await
    }

    /// Returns the end of the write if the CRD must stay as it is.
    async fn check_schema(&mut self, live: &Value, desired: &Value) -> Result<Option<Applied>, ApiError> {
        let lost = crd_schema::lost_fields(self.applier, self.request, live, desired).await;
        let lost = match lost {
            // Its conversion webhook may be the very thing that is broken.
            Err(error)
                if error.backend.is_some() && self.request.policy.on_data_loss != OnDataLoss::Refuse =>
            {
                Some("fields of objects that cannot be read".into())
            }
            lost => lost?,
        };
        let Some(fields) = lost else { return Ok(None) };
        match self.request.policy.on_data_loss {
            OnDataLoss::KeepLive => Ok(Some(left_as_it_is(live, &format!("would drop {fields}")))),
            OnDataLoss::Refuse => {
                Err(ApiError::new(Class::Invalid, format!("would drop what objects hold: {fields}"))
                    .with_advice(&format!(
                        "move those values first, or waive {CRD_SCHEMA_CHECK} to lose them"
                    )))
            }
            OnDataLoss::Proceed => {
                self.attempts.lost_fields = Some(fields);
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
    ) -> Result<Option<Applied>, ApiError> {
        match error.class {
            Class::Invalid if self.request.manifest.id.is(CRD) && stored_versions::is_only_fault(&error) => {
                match stored_versions::check(live, desired, error) {
                    Err(_) if self.request.policy.on_data_loss == OnDataLoss::KeepLive => {
                        return Ok(Some(left_as_it_is(live, "lacks a version that objects are stored in")));
                    }
                    result => result?,
                }
                if !self.dry_run {
                    stored_versions::migrate(self.client, &self.objects, live).await?;
                }
            }
            Class::Invalid if job::is_same_run(live, desired) && !self.attempts.keeps_template => {
                self.attempts.keeps_template = true;
                return Ok(None);
            }
            Class::Invalid if self.learn_nulls(&error, desired) => return Ok(None),
            Class::Invalid if self.attempts.is_updated || !quirks::has_made_a_null(&error) => {
                self.attempts.refusals.push(error);
                return Ok(None);
            }
            Class::Unmergeable if let Some(moved) = quirks::without_lost_version(&error, live) => {
                self.store_ownership(live, &moved).await?;
            }
            // An update needs no merge. That also helps where a CRD changed a field's type under the stored object.
            Class::Invalid | Class::Unmergeable => {
                self.attempts.is_updated = true;
                let merged = merge::predict(live, desired, &ownership.shape(), &ownership.dropped(desired));
                self.objects.update(self.name, &merged).await?;
            }
            _ => return Err(error),
        }
        Ok(self.dry_run.then(|| merge::foresee(Some(Outcome::Changed), live, desired, ownership, Vec::new())))
    }

    async fn delete_to_replace(&mut self, live: &Value) -> Result<Option<Applied>, ApiError> {
        let request =
            DeleteRequest { replacement: Some(self.desired()), ..DeleteRequest::new(Cause::Replace) };
        let (deleter, found) = (self.deleter(), Live::of(self.request.manifest.id.clone(), live));
        let stays = if self.dry_run {
            deleter.judge(&request, &found).await?
        } else {
            deleter.delete(&request, found).await?.stays
        };
        match stays {
            None | Some(KeepReason::Terminating(_)) => {}
            Some(reason) => {
                let refusal = self
                    .attempts
                    .refusals
                    .pop()
                    .unwrap_or_else(|| ApiError::new(Class::Invalid, "it failed before"));
                return Err(refusal.with_advice(&format!("it cannot be replaced: {reason}")));
            }
        }
        if self.dry_run {
            return Ok(Some(merge::foresee(
                Some(Outcome::Replaced),
                live,
                &self.desired(),
                &Ownership::of(live),
                Vec::new(),
            )));
        }
        self.attempts =
            Attempts { deleted: true, nulls: take(&mut self.attempts.nulls), ..Attempts::default() };
        Ok(None)
    }

    fn finish(&mut self, stored: &Value) -> Applied {
        if self.attempts.is_created {
            return done(Outcome::Created, Some(stored));
        }
        let Attempts { first, removed, irremovable, .. } = &mut self.attempts;
        let (first, removed, irremovable) =
            (first.take().unwrap_or_default(), take(removed), take(irremovable));
        let live = CachedObject::of(stored);
        let outcome = if CachedObject::of(&first).content == live.content {
            Outcome::Unchanged
        } else {
            Outcome::Changed
        };
        let drift = Ownership::of(&first).drift(&Ownership::of(stored), &removed);
        let diff = self.dry_run.then(|| Box::new(Diff { before: first, after: stored.clone() }));
        Applied::Done(ApplyResult { drift, irremovable, diff, ..ApplyResult::new(outcome, Some(live)) })
    }
}

/// Makes an apply fail unless the object is exactly the one that was looked at.
fn set_preconditions(desired: &mut Value, uid: &str, resource_version: &str) {
    desired.set(&["metadata", "uid"], uid.into());
    desired.set(&["metadata", "resourceVersion"], resource_version.into());
}
