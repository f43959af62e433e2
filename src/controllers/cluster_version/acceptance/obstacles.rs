//! Refuses a release that would be accepted and then wait for ever behind an object that it drops.

use std::{collections::HashMap, sync::Arc};

use super::{dry_run::DryRunFinding, forecaster, preflight::Report, request::UpdateRequest};
use crate::{
    controllers::cluster_version::{
        context::Context,
        inventory::Inventory,
        prune::obstacles::{Refusal, prunable},
    },
    manifest::overrides::Overrides,
    util::text::some_of,
};

/// Looks again at the denials that the dry runs left for the rollout to settle.
pub async fn check(
    context: &Arc<Context>,
    request: &UpdateRequest,
    proposed: &Inventory,
    report: &mut Report,
) {
    if report.results.iter().all(|result| result.denial.is_none()) {
        return;
    }
    let dropped = prunable(proposed, &Overrides::new(&request.spec.overrides));
    // The way back is never refused on a guess.
    let may_refuse = !request.is_forced() && !proposed.progress.going_back;
    let mut blocked = HashMap::new();
    for result in &mut report.results {
        let Some(denial) = &result.denial else { continue };
        let refusal = Refusal::of(&result.manifest.id, denial);
        let obstacles = refusal.obstacles(&dropped);
        let mut siblings = dropped.iter().map(|manifest| &manifest.id).filter(|id| refusal.is_sibling(id));
        let is_new = proposed.progress.upgrade && !report.findings.existing.contains(&result.manifest.id);
        if !obstacles.is_empty() {
            let why = format!("{} is pruned first: {denial}", some_of(&obstacles, 3, ", "));
            result.finding = Some(DryRunFinding::Unchecked(why));
            blocked.extend(obstacles.into_iter().map(|id| (id, (result.manifest.clone(), denial.clone()))));
        } else if let Some(sibling) = siblings.next().filter(|_| is_new && may_refuse) {
            result.finding = Some(DryRunFinding::Fault(format!(
                "{denial}; if {sibling} is the cause, remove it with a delete manifest in an earlier stage and set force"
            )));
        }
    }
    let mut first = proposed.dropped();
    first.retain(|dropped| may_refuse && blocked.contains_key(&dropped.id));
    let forecast = forecaster(context, request, proposed, report).prune(first).await;
    for (id, retention) in &forecast.retained.0 {
        let Some((manifest, denial)) = blocked.get(id) else { continue };
        report
            .faults
            .push(manifest.problem(format!("{denial}; {id} cannot be pruned first: {}", retention.reason)));
    }
}
