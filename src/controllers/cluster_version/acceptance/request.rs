//! What a spec asks for, and where that release is to be found.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use super::rejection::{Rejection, RejectionReason};
use crate::{
    api::{
        cluster_version::{ClusterVersionSpec, HistoryEntry, Update, Updates},
        version::Version,
    },
    controllers::cluster_version::inventory::{
        FirstRequest, Inventory, LastRollout, Origin, Release, Shaping, history,
    },
    manifest::values::ExternalValues,
    source::oci,
    util::digest::Digest,
};

#[derive(Clone)]
pub struct UpdateRequest {
    pub name: Arc<str>,
    pub generation: i64,
    /// When the ClusterVersion was created. A plan has no use for it.
    pub created: Option<Timestamp>,
    /// Its `desiredUpdate` is the release to check, which `autoUpdate` may have put in place of the one below.
    pub spec: ClusterVersionSpec,
    pub auto_update_from: Option<Update>,
    /// False if the operator has nothing to evaluate a soak's checks with.
    pub has_prometheus: bool,
    /// What `spec.valuesFrom` holds.
    pub external_values: Arc<ExternalValues>,
    pub inventory: Option<Inventory>,
    pub history: Vec<HistoryEntry>,
    /// The record, if it tells more than the inventory and the history.
    pub last_rollout: Option<LastRollout>,
    pub updates: Updates,
    /// The ClusterVersion. A plan has none, since it stores nothing.
    pub owner: Option<OwnerReference>,
    /// A folder to preview in place of what the spec names.
    pub draft: Option<PathBuf>,
    /// Checks to preview as waived, whichever version is found.
    pub waive: Vec<String>,
}

pub enum Place {
    Folder(PathBuf),
    Image(String),
    /// The accepted release, whose folder is not on this machine.
    Accepted(Rejection),
}

/// Of what is asked for, forced or not.
pub fn digest(update: &Update) -> Digest {
    Digest::of([json!([update.version, update.image]).to_string()])
}

/// A `force` that is left in the spec must not wave through whatever a restart or another edit finds.
pub fn is_forced(update: &Update, generation: i64, inventory: Option<&Inventory>) -> bool {
    let is_used = |Inventory { progress, .. }: &Inventory| {
        progress.forced_generation == Some(generation) || progress.forced_request == Some(digest(update))
    };
    update.force && !inventory.is_some_and(is_used)
}

/// The version of the earlier release that the request names, if it names one.
pub fn named_in_history<'a>(update: &Update, history: &'a [HistoryEntry]) -> Option<&'a Version> {
    let is_named = |entry: &&HistoryEntry| match &update.version {
        Some(version) => *version == entry.version,
        None => update.image == entry.image,
    };
    history.iter().find(is_named).map(|entry| &entry.version)
}

pub fn is_return(update: &Update, history: &[HistoryEntry]) -> bool {
    named_in_history(update, history).is_some_and(|version| history::is_return(history, version))
}

/// Whether the channel has a say. It has none on the held release or the way back, so an upstream that hangs
/// holds up neither.
pub fn needs_channel(update: &Update, inventory: Option<&Inventory>, history: &[HistoryEntry]) -> bool {
    let is_settled = |Inventory { progress, .. }: &Inventory| {
        let failed = progress.given_up().filter(|_| !update.force).map(|(_, failed)| failed);
        failed.into_iter().chain([&progress.origin]).any(|origin| origin.requested == Some(digest(update)))
    };
    let is_held =
        history.first().is_some_and(|newest| named_in_history(update, history) == Some(&newest.version));
    !(is_held || is_return(update, history) || inventory.is_some_and(is_settled))
}

impl UpdateRequest {
    pub fn is_forced(&self) -> bool {
        is_forced(&self.spec.desired_update, self.generation, self.inventory.as_ref())
    }

    /// The same spec, asking for a release of the history.
    pub fn for_entry(&self, entry: &HistoryEntry) -> Self {
        let mut request = self.clone();
        request.spec.desired_update =
            Update { version: Some(entry.version.clone()), image: entry.image.clone(), force: false };
        request
    }

    pub fn waives(&self, version: &Version, check: &str) -> bool {
        self.spec.waives(version, check) || self.waive.iter().any(|waived| waived.eq_ignore_ascii_case(check))
    }

    /// A risk that applies to this cluster, or cannot be evaluated, needs a waiver or `force`. Returns the waivers used.
    pub fn check_risks(&self, version: &Version) -> Result<Vec<String>, Rejection> {
        let Some(update) = self.updates.doubted(version) else { return Ok(Vec::new()) };
        update.waived_risks(|risk| self.waives(version, risk)).or_else(|why| {
            self.unless_forced(format_args!("it is not recommended for this cluster: {why}"))
                .map(|()| Vec::new())
        })
    }

    /// The versions that the history gives this image, newest first.
    pub fn versions_of<'a>(&'a self, image: &'a str) -> impl Iterator<Item = &'a Version> {
        self.history
            .iter()
            .filter(move |entry| entry.image.as_deref() == Some(image))
            .map(|entry| &entry.version)
    }

    /// An image that was left in the spec must not pass for the version that someone has since asked for.
    pub fn check_image(&self, image: &str, version: &Version) -> Result<(), Rejection> {
        let is_known = self.versions_of(image).any(|earlier| earlier == version);
        match self.versions_of(image).next().filter(|_| !is_known) {
            Some(earlier) => self.unless_forced(format_args!(
                "its image is that of version {earlier}, so spec.desiredUpdate.image may be left over"
            )),
            None => Ok(()),
        }
    }

    /// Neither a graph nor a tag is signed, so either could pass off an old release as a new one.
    pub fn check_signed_version(
        &self,
        version: &Version,
        image: &str,
        is_stated: bool,
    ) -> Result<(), Rejection> {
        let update = &self.spec.desired_update;
        let named = update.image.as_deref().and_then(|named| oci::parse(named).ok());
        let tag = named
            .filter(|named| named.digest().is_none())
            .map(|named| Version::from(named.tag().unwrap_or_default()));
        let is_offered = self.auto_update_from.is_some()
            || self.updates.releases().any(|release| release.version == *version && release.image.is_some());
        let unstated = |speaker: &str, alternative: &str| {
            self.unless_forced(format_args!(
                "only {speaker} says that this is {version}, and no signature covers that; publish it with a version \
                 in release-metadata or `release push --version`{alternative}"
            ))
        };
        let has_run = self.versions_of(image).any(|earlier| earlier == version);
        match tag {
            Some(tag) if update.version.is_none() && tag.contradicts(version) && self.pinned().is_none() => self.unless_forced(format_args!(
                "its tag says {tag}, and what is signed is version {version}; if that is meant, give the version too"
            )),
            _ if is_stated || has_run => Ok(()),
            _ if is_offered => unstated("the channel", ""),
            Some(_) => unstated("its tag", ", or name it by digest"),
            None => Ok(()),
        }
    }

    pub fn unless_forced(&self, message: impl std::fmt::Display) -> Result<(), Rejection> {
        let advice = "set spec.desiredUpdate.force, anew if it is set, to apply it all the same";
        if self.is_forced() {
            Ok(())
        } else {
            Err(RejectionReason::PreconditionChecks.because(format!("{message}; {advice}")))
        }
    }

    pub fn has_lost_inventory(&self) -> bool {
        Inventory::is_lost(self.inventory.as_ref(), &self.history)
    }

    /// Whether the history is older than the ClusterVersion, and so may be from a backup.
    pub fn has_restored_history(&self) -> bool {
        self.history.first().is_some_and(|newest| Some(newest.started_time.0) < self.created)
    }

    /// What the ClusterVersion was created with, while it has taken over a record and no release yet.
    pub fn first_request(&self) -> Option<FirstRequest> {
        self.last_rollout.as_ref()?.first_request
    }

    /// With no inventory, only the record can tell that `force` was not written for an earlier day.
    pub fn is_forced_anew(&self) -> bool {
        let is_new =
            |first: FirstRequest| !first.has_force || first.digest != digest(&self.spec.desired_update);
        self.is_forced() && self.first_request().is_some_and(is_new)
    }

    /// With the inventory lost, whether the last rollout had that release's files, values and patches.
    pub fn is_what_ran(&self, release: &Release) -> bool {
        match &self.last_rollout {
            Some(last) => last.is_of(&release.version, release.source, &release.origin),
            None => release.was_lost(&self.shaping(), self.inventory.as_ref(), &self.history),
        }
    }

    /// The same for the spec's values and patches alone. The history's fingerprint also changes if a Secret is restored.
    pub fn has_other_values(&self) -> bool {
        match &self.last_rollout {
            Some(last) => last.origin.shaping != self.origin().shaping,
            None => self.history.first().is_some_and(|newest| self.shaping().differs_from(newest)),
        }
    }

    /// The variables of earlier releases, which the spec may still set. With the inventory lost, it may have been
    /// written for any of them, or for a later one.
    pub fn declared_before(&self) -> BTreeSet<String> {
        let known = self.inventory.iter().flat_map(|held| &held.progress.variables);
        let has_run = named_in_history(&self.spec.desired_update, &self.history).is_some();
        known
            .chain(self.spec.values.keys().filter(|_| has_run && self.has_lost_inventory()))
            .cloned()
            .collect()
    }

    /// The origin of whatever this request finds, before an image is known.
    pub fn origin(&self) -> Origin {
        Origin { requested: Some(digest(&self.spec.desired_update)), ..self.shaping().origin() }
    }

    pub fn shaping(&self) -> Shaping {
        Shaping::of(&self.spec, self.external_values.clone())
    }

    /// The accepted image, if the spec still names what it named then. To create a ClusterVersion anew is to ask anew.
    pub fn pinned(&self) -> Option<&Origin> {
        let is_same_spec = self.first_request().is_none_or(|first| first.is_outdated);
        let recorded = self.last_rollout.as_ref().filter(|_| is_same_spec).map(|last| &last.origin);
        let origin = self.inventory.as_ref().map(|held| &held.progress.origin).or(recorded)?;
        (self.draft.is_none() && origin.image.is_some() && origin.requested == self.origin().requested)
            .then_some(origin)
    }

    /// `folder` is where the version would be on disk.
    pub fn locate(&self, folder: PathBuf, exists: bool) -> Result<Place, Rejection> {
        let update = &self.spec.desired_update;
        if let Some(image) = self.pinned().and_then(|origin| origin.image.as_ref()).or(update.image.as_ref())
        {
            return Ok(Place::Image(image.clone()));
        } else if exists && self.spec.verification.is_none() {
            return Ok(Place::Folder(folder));
        }
        let is_wanted = |other: &Version| update.version.as_ref() == Some(other);
        let offered = self.updates.releases().filter(|release| is_wanted(&release.version));
        let offered = offered.map(|release| &release.image);
        let earlier = self.history.iter().filter(|entry| is_wanted(&entry.version)).map(|entry| &entry.image);
        if let Some(image) = offered.chain(earlier).flatten().next() {
            return Ok(Place::Image(image.clone()));
        }
        Err(match update.version.as_ref().and_then(|wanted| self.updates.route_to(wanted)) {
            _ if exists => RejectionReason::VerifySignature.because("it is a folder, and spec.verification asks for a signed image"),
            Some(route) => RejectionReason::RetrievePayload.because(format!("the channel has no direct update to it; {route}")),
            None => RejectionReason::RetrievePayload.because(format!(
                "there is no release folder {}, and neither the available updates nor the history has an image of it",
                folder.display()
            )),
        })
    }
}
