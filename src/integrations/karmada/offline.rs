//! The API server's part, for `mainstay admit`: it drops unknown fields, and refuses what the CRD would.
//!
//! These hooks are never registered. A cluster has the CRD itself, which may be newer than `--karmada-version`.

use std::sync::Arc;

use super::{
    Version,
    kinds::{KINDS, mutating, validating},
};
use crate::{
    api::field_error::FieldErrors,
    webhook::{
        Entries, Hook, Hooks, Route, fixed,
        review::{AdmissionRequest, Answers, Verdict},
    },
};

pub fn hooks(version: Version) -> Hooks {
    let routes = [
        mutating("karmada-prune", "/prune-karmada-policy"),
        validating("karmada-schema", "/check-karmada-schema"),
    ];
    routes.map(|route| Arc::new(SchemaHook { route, version }) as Arc<dyn Hook>).into()
}

struct SchemaHook {
    route: Route,
    version: Version,
}

impl Hook for SchemaHook {
    fn route(&self) -> Route {
        self.route
    }

    fn entries(&self) -> Entries {
        fixed(Vec::new())
    }

    fn admit(&self, request: &AdmissionRequest, _: Answers) -> Verdict {
        let Some(kind) = KINDS.iter().find(|kind| kind.concerns(request)) else { return Verdict::default() };
        if !self.route.mutating {
            return Verdict::unless(&kind.shape().errors(&request.object, self.version));
        }
        let (mut policy, mut unknown) = (request.object.clone(), FieldErrors::default());
        kind.shape().prune(&mut policy, "", self.version, &mut unknown);
        let warnings = unknown.iter().map(String::from).collect();
        Verdict { mutated: Some(policy), warnings, ..Verdict::default() }
    }
}
