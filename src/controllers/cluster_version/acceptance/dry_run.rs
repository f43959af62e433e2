//! Tells a fault of a release from what one of its own steps may still cure.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::{
    api::object_id::{ADMISSION, API_SERVICE, CLUSTER_OPERATOR, CRD, ObjectId},
    apply::{kinds::is_interceptor_named, request::Outcome},
    controllers::cluster_version::inventory::Desired,
    k8s::{
        discovery::RestMapper,
        error::{ApiError, Class},
    },
    manifest::{Intent, Manifest, is_builtin_group, prerequisites::Prerequisites, stage::Stage},
    util::json::Json,
};

#[derive(Clone)]
pub enum DryRunFinding {
    /// It refuses the release.
    Fault(String),
    /// Only the rollout can tell.
    Unchecked(String),
}

pub struct DryRunClassifier<'a> {
    target: HashMap<&'a ObjectId, &'a Manifest>,
    desired: &'a BTreeMap<ObjectId, Desired>,
    prerequisites: Prerequisites,
    /// The admission objects of both the old release and the new.
    interceptors: Vec<&'a Manifest>,
    /// The first stage that changes a workload, which may install CRDs.
    first_workload: Option<Stage>,
    /// The first stage that changes a custom resource or an admission object, which may be a policy.
    first_policy: Option<Stage>,
    /// The Services that are deleted or changed, and so may give up a port or an address.
    vacating: Vec<&'a Manifest>,
    forced: bool,
    going_back: bool,
    /// What the dry runs of Namespaces and CRDs found.
    pub outcomes: HashMap<ObjectId, Outcome>,
}

impl<'a> DryRunClassifier<'a> {
    pub fn new(
        target: &'a [Arc<Manifest>],
        desired: &'a BTreeMap<ObjectId, Desired>,
        forced: bool,
        going_back: bool,
    ) -> Self {
        let both = target.iter().chain(desired.values().map(|held| &held.manifest)).map(Arc::as_ref);
        let mut classifier = Self {
            target: target.iter().map(|manifest| (&manifest.id, &**manifest)).collect(),
            desired,
            prerequisites: Prerequisites::of(target),
            interceptors: both.filter(|manifest| manifest.id.group_kind().0 == ADMISSION).collect(),
            first_workload: None,
            first_policy: None,
            vacating: Vec::new(),
            forced,
            going_back,
            outcomes: HashMap::new(),
        };
        let vacates = |manifest: &&Manifest| {
            manifest.intent == Intent::Delete
                || (desired.contains_key(&manifest.id) && classifier.is_changed(manifest))
        };
        classifier.vacating = target
            .iter()
            .map(Arc::as_ref)
            .filter(|manifest| manifest.id.is(("", "Service")))
            .filter(vacates)
            .collect();
        let first = |is_wanted: fn(&str) -> bool| {
            let wanted = target.iter().filter(|manifest| is_wanted(manifest.id.group_kind().0));
            wanted.filter(|manifest| classifier.is_changed(manifest)).map(|manifest| manifest.stage).min()
        };
        (classifier.first_workload, classifier.first_policy) = (
            first(|group| matches!(group, "apps" | "batch")),
            first(|group| group == ADMISSION || !is_builtin_group(group)),
        );
        classifier
    }

    pub fn is_changed(&self, manifest: &Manifest) -> bool {
        self.desired.get(&manifest.id).is_none_or(|held| held.manifest.digest != manifest.digest)
    }

    /// Why a dry run of the object would say nothing yet.
    pub fn awaited(&self, id: &ObjectId) -> Option<DryRunFinding> {
        self.prerequisites.needed_by(id).find_map(|needed| match self.outcomes.get(needed)? {
            Outcome::Created => Some(DryRunFinding::Unchecked(format!("{needed} is new"))),
            Outcome::Changed if needed.is(CRD) => {
                Some(DryRunFinding::Unchecked(format!("{needed} changes first")))
            }
            _ => None,
        })
    }

    /// Whether the release's own CRD takes away the API version that the manifest uses.
    pub fn withdrawn_version(
        &self,
        manifest: &Manifest,
        served: &mut HashMap<ObjectId, Vec<String>>,
    ) -> Option<DryRunFinding> {
        let definition = self.target.get(self.prerequisites.definition(&manifest.id)?)?;
        let versions = served.entry(definition.id.clone()).or_insert_with(|| {
            let object = definition.object();
            let versions =
                object["spec"]["versions"].items().iter().filter(|version| version["served"] == true);
            versions.map(|version| version["name"].text().into()).collect()
        });
        (definition.intent == Intent::Hold && !versions.iter().any(|version| **version == *manifest.version))
            .then(|| {
                DryRunFinding::Fault(format!(
                    "the CRD at {} does not serve {}",
                    definition.origin(),
                    manifest.served_as()
                ))
            })
    }

    /// For an object whose kind the server does not serve at that version. `None` if it is skipped.
    pub fn unserved(&self, manifest: &Manifest, mapper: &RestMapper) -> Option<DryRunFinding> {
        let (id, kind) = (&manifest.id, manifest.id.group_kind());
        let service = ObjectId::new(API_SERVICE, "", &format!("{}.{}", manifest.version, kind.0));
        if let Some(provider) =
            self.prerequisites.definition(id).or(self.target.contains_key(&service).then_some(&service))
        {
            return Some(DryRunFinding::Unchecked(format!("{provider} comes first")));
        } else if id.is(CLUSTER_OPERATOR) {
            return None;
        }
        let other = mapper.preferred(kind);
        let instead =
            other.as_ref().map(|other| format!("; it serves {}", other.version)).unwrap_or_default();
        let message = format!("the API server does not serve {}{instead}", manifest.served_as());
        let was_served =
            other.is_some() || self.desired.get(id).is_some_and(|held| held.stage_started && !held.changed);
        let may_come = !was_served || self.first_workload.is_some_and(|stage| stage <= manifest.stage);
        let is_lost = !mapper.is_stale(kind.0) && (is_builtin_group(kind.0) || !may_come);
        Some(if is_lost { DryRunFinding::Fault(message) } else { DryRunFinding::Unchecked(message) })
    }

    pub fn refused(&self, manifest: &Manifest, error: &ApiError) -> DryRunFinding {
        let is_fault = match error.class {
            Class::Invalid | Class::Malformed => {
                !error.to_string().contains("already allocated")
                    || !self
                        .vacating
                        .iter()
                        .any(|other| other.id != manifest.id && other.stage <= manifest.stage)
            }
            Class::Denied => {
                !error.interceptors.is_empty() && !self.forced && !self.may_be_admitted(manifest, error)
            }
            _ => false,
        };
        match (is_fault, error.class) {
            (true, Class::Denied) => {
                DryRunFinding::Fault(format!("{error}; if the release itself lifts that, set force"))
            }
            (true, _) => DryRunFinding::Fault(error.to_string()),
            (false, _) => DryRunFinding::Unchecked(error.to_string()),
        }
    }

    /// Whether a 5xx comes from a backend that the release may mend, or that must not stop a rollback.
    /// Any other means that the check could not be made.
    pub fn may_outlast(&self, manifest: &Manifest, error: &ApiError) -> bool {
        let has = |id: &ObjectId| self.target.contains_key(id) || self.desired.contains_key(id);
        let is_webhooks = !error.interceptors.is_empty() || error.backend.is_some();
        let api =
            ObjectId::new(API_SERVICE, "", &format!("{}.{}", manifest.version, manifest.id.group_kind().0));
        (is_webhooks && (self.forced || self.going_back))
            || error.backend.as_ref().is_some_and(has)
            || self
                .interceptors
                .iter()
                .any(|interceptor| is_interceptor_named(interceptor, &error.interceptors))
            || has(&api)
    }

    /// The webhook or policy is the release's own, or the release first changes something that it may read.
    fn may_be_admitted(&self, manifest: &Manifest, denial: &ApiError) -> bool {
        self.interceptors.iter().any(|interceptor| is_interceptor_named(interceptor, &denial.interceptors))
            || self.first_policy.is_some_and(|stage| stage < manifest.stage)
            || self.prerequisites.definition(&manifest.id).is_some()
            || self
                .prerequisites
                .needed_by(&manifest.id)
                .any(|needed| self.outcomes.get(needed) == Some(&Outcome::Changed))
    }
}

#[cfg(test)]
mod tests;
