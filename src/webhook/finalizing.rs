//! The exemption that lets an object that is being deleted drop its finalizers, whatever its spec.
//!
//! It covers an update that touches no more than finalizers and status, and one that drops the last
//! finalizer, since nothing is then stored.

use k8s_openapi::api::admissionregistration::v1::MatchCondition;

use super::{
    configuration::match_condition,
    review::{AdmissionRequest, Operation},
};
use crate::util::json::{Json, same_but_for_empties};

/// With the spec, what an exempt update leaves as it is.
const UNCHANGED_METADATA: [&str; 2] = ["labels", "annotations"];

/// The match condition, which works with mainstay away.
pub fn not_finalizing() -> MatchCondition {
    let is_same = |path: &str| {
        format!(
            "(has(object.{path}) ? has(oldObject.{path}) && object.{path} == oldObject.{path} : !has(oldObject.{path}))"
        )
    };
    let same_metadata = UNCHANGED_METADATA.map(|key| is_same(&format!("metadata.{key}"))).join(" && ");
    let unchanged = format!("{} && {same_metadata}", is_same("spec"));
    let is_last = "!has(object.metadata.finalizers) || size(object.metadata.finalizers) == 0";
    let is_deleting = "request.operation == 'UPDATE' && has(oldObject.metadata.deletionTimestamp)";
    match_condition("not-finalizing", format!("!({is_deleting} && ({is_last} || {unchanged}))"))
}

impl AdmissionRequest {
    /// The same test for a hook. Unlike CEL, it can overlook the empty fields that Go clients add and drop.
    pub fn is_finalizing(&self) -> bool {
        let (new, old) = (&self.object, &self.old_object);
        let is_unchanged = || {
            same_but_for_empties(&new["spec"], &old["spec"])
                && UNCHANGED_METADATA.iter().all(|key| new["metadata"][key] == old["metadata"][key])
        };
        let is_last = new["metadata"]["finalizers"].items().is_empty()
            && !old["metadata"]["finalizers"].items().is_empty();
        self.operation == Operation::Update
            && !new["metadata"]["deletionTimestamp"].is_null()
            && (is_last || is_unchanged())
    }
}
