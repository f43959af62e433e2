//! Checks a PostgresSidecar.

use super::super::{
    cache::{DEFINITION, State},
    definition::Template,
};
use crate::{
    util::{json::Json, text::counted},
    webhook::{
        configuration::{Webhook, rule, webhook},
        review::{AdmissionRequest, Operation, Verdict},
    },
};

/// It fails open: the operator copies no definition that it has not checked itself.
pub fn entry() -> Webhook {
    let rules = ["CREATE", "UPDATE", "DELETE"]
        .map(|operation| rule(operation, DEFINITION.kind.0, &["postgressidecars"]));
    webhook("postgressidecars.mainstay.dev", rules)
}

pub fn validate(request: &AdmissionRequest, state: &State) -> Verdict {
    if request.operation == Operation::Delete {
        let name = request.old_object["metadata"]["name"].text();
        let users =
            state.clusters().filter(|(_, cluster)| cluster.names.iter().any(|named| named == name)).count();
        let warning =
            format!("it is named by {}, where its containers go on running", counted(users, "Cluster"));
        return Verdict {
            warnings: (users > 0).then_some(warning).into_iter().collect(),
            ..Verdict::default()
        };
    }
    if request.object["spec"] == request.old_object["spec"] && request.operation == Operation::Update {
        return Verdict::default();
    }
    Template::of(&request.object).err().map(|errors| Verdict::unless(&errors)).unwrap_or_default()
}
