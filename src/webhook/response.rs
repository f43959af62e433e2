//! A verdict as the API server reads it.
//!
//! kube's `AdmissionResponse` writes its patch as a list of numbers, about three times the size of base64.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::review::{AdmissionRequest, Verdict};
use crate::util::text::printable;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionReview<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: AdmissionResponse<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionResponse<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    /// In base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

impl<'a> AdmissionReview<'a> {
    pub fn answering(request: &'a AdmissionRequest, verdict: Verdict) -> Self {
        let allowed = verdict.denial.is_none();
        let mutated = verdict.mutated.filter(|_| allowed);
        let patch = mutated.map(|mutated| json_patch::diff(&request.object, &mutated));
        let patch = patch.filter(|patch| !patch.is_empty());
        let response = AdmissionResponse {
            uid: &request.uid,
            allowed,
            status: verdict.denial.map(|message| Status { code: 403, reason: "Forbidden", message }),
            patch_type: patch.is_some().then_some("JSONPatch"),
            patch: patch.map(|patch| BASE64_STANDARD.encode(patch.to_string())),
            warnings: verdict.warnings.iter().map(|warning| printable(warning)).collect(),
        };
        Self { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response }
    }

    /// Labels the hook's metrics.
    pub fn outcome(&self) -> &'static str {
        if !self.response.allowed {
            "denied"
        } else if self.response.patch.is_some() {
            "patched"
        } else if !self.response.warnings.is_empty() {
            "warned"
        } else {
            "allowed"
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_response_has_only_the_fields_of_its_outcome() {
        let request = AdmissionRequest { uid: "u".into(), object: json!({}), ..AdmissionRequest::default() };
        let mutating = |object| Verdict { mutated: Some(object), ..Verdict::default() };
        let patch = BASE64_STANDARD.encode(r#"[{"op":"add","path":"/a","value":1}]"#);
        let status = json!({"code": 403, "reason": "Forbidden", "message": "no"});
        for (verdict, outcome, response) in [
            (mutating(json!({})), "allowed", json!({"uid": "u", "allowed": true})),
            (
                Verdict { warnings: vec!["mind".into()], ..Verdict::default() },
                "warned",
                json!({"uid": "u", "allowed": true, "warnings": ["mind"]}),
            ),
            (
                mutating(json!({"a": 1})),
                "patched",
                json!({"uid": "u", "allowed": true, "patchType": "JSONPatch", "patch": patch}),
            ),
            (
                Verdict { denial: Some("no".into()), ..mutating(json!({"a": 1})) },
                "denied",
                json!({"uid": "u", "allowed": false, "status": status}),
            ),
        ] {
            let review = AdmissionReview::answering(&request, verdict);
            assert_eq!((review.outcome(), &json!(review)["response"]), (outcome, &response));
        }
    }
}
