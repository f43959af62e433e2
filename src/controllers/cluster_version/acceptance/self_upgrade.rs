//! Refuses a release that would leave no mainstay able to take it back.
//!
//! A new replica that never gets ready replaces no old one, and needs no check. These changes get past that: the
//! replica is ready and holds no release, or the old ones stop or lose their rights first.

mod deployment;

use k8s_openapi::api::{apps::v1::Deployment, rbac::v1::ClusterRoleBinding};
use serde_json::Value;

use super::{preflight::Report, request::UpdateRequest};
use crate::{
    api::{cluster_version::SELF_UPGRADE_CHECK, object_id::DEPLOYMENT},
    apply::{delete::live::Live, request::Outcome},
    controllers::cluster_version::{context::Context, inventory::Inventory},
    k8s::{discovery::Resource, error::ApiError},
    manifest::{Intent, Manifest, problem::Problem},
};

pub async fn check(
    context: &Context,
    request: &UpdateRequest,
    proposed: &Inventory,
    report: &mut Report,
) -> Result<(), ApiError> {
    // It has worked here before.
    if proposed.progress.is_rollback() {
        return Ok(());
    }
    let changed = report.results.iter().filter(|found| {
        found.manifest.intent == Intent::Hold
            && !matches!(found.outcome, Some(Outcome::Created | Outcome::Unchanged))
    });
    let (mut faults, advice) = (Vec::new(), format!("if that is meant, waive {SELF_UPGRADE_CHECK}"));
    for manifest in changed.map(|found| &found.manifest) {
        let problems = problems(context, proposed, manifest).await?;
        faults.extend(problems.iter().map(|why| manifest.problem(format!("{why}; {advice}"))));
    }
    if proposed.drops_succession(&context.namespace) {
        let why =
            "this drops mainstay in the middle of its own upgrade, which nothing would then finish or undo";
        faults.push(Problem::general(format!("{why}; roll that back first or, {advice}")));
    }
    if !faults.is_empty() && request.waives(&proposed.progress.version, SELF_UPGRADE_CHECK) {
        report.findings.waived.insert(SELF_UPGRADE_CHECK.into());
    } else {
        report.faults.extend(faults);
    }
    Ok(())
}

async fn problems(
    context: &Context,
    proposed: &Inventory,
    manifest: &Manifest,
) -> Result<Vec<String>, ApiError> {
    let id = &manifest.id;
    let resource = if id.is_binding() && id.namespace().is_empty() {
        Resource::of::<ClusterRoleBinding>()
    } else if id.is(DEPLOYMENT) && id.namespace() == context.namespace {
        Resource::of::<Deployment>()
    } else {
        return Ok(Vec::new());
    };
    let earlier = proposed.earlier().find(|earlier| earlier.id == *id).map(Manifest::object);
    let is_adoption = earlier.is_none();
    let before = match earlier {
        Some(earlier) => earlier,
        None => context.client.api(&resource, id.namespace()).get(id.name()).await?.unwrap_or_default(),
    };
    let (after, operator) = (manifest.object(), &context.applier.operator);
    let is_own =
        async |object: &Value| operator.runs_on(&context.client, &Live::of(id.clone(), object)).await;
    if id.is_binding() {
        let is_lost =
            before["subjects"] != after["subjects"] && is_own(&before).await? && !is_own(&after).await?;
        let why = "mainstay would lose the rights that this gives it, and could not put them back";
        return Ok(is_lost.then(|| why.into()).into_iter().collect());
    }
    let change = deployment::Change {
        before: &before,
        after: &after,
        is_adoption,
        namespace: &context.namespace,
        is_from_image: proposed.progress.origin.image.is_some(),
    };
    let problems = change.problems();
    Ok(if !problems.is_empty() && is_own(&before).await? { problems } else { Vec::new() })
}
