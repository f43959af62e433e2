//! Completes an inventory that was stored before adoption and spent delete manifests were recorded.

use std::sync::Arc;

use super::{Contents, Phase, Progress, history};
use crate::{
    api::cluster_version::HistoryEntry,
    manifest::{Intent, Manifest},
};

/// Assumes the safe answer for all that was not recorded. `Contents::adopted` stays `None`, which
/// counts every object as adopted.
pub fn migrate(progress: &mut Progress, contents: &mut Contents) {
    if contents.adopted.is_some() {
        return;
    }
    // The stored history may or may not have this rollout's own entry yet.
    let is_own =
        |entry: &&HistoryEntry| entry.started_time.0 == progress.started && entry.version == progress.version;
    let before: Vec<_> = progress.history.iter().skip_while(is_own).cloned().collect();
    progress.going_back |= progress.rollback.is_some() || history::is_going_back(&before, &progress.version);
    progress.repeat |= history::completed(&before).next() == Some(&progress.version);

    let is_deletion = |manifest: &&Arc<Manifest>| manifest.intent == Intent::Delete;
    let has_acted = |manifest: &&Arc<Manifest>| {
        Phase::Applying(manifest.stage) < progress.phase || progress.runs.contains_key(&manifest.id)
    };
    let earlier = contents.fallback.iter().flat_map(|last| &last.manifests).chain(&contents.awaiting_prune);
    let spent = contents.target.iter().filter(has_acted).chain(earlier).filter(is_deletion);
    let spent: Vec<_> = spent.map(|manifest| manifest.id.clone()).collect();
    progress.spent.extend(spent);

    let fallback = contents.fallback.iter_mut().flat_map(|last| &mut last.manifests);
    for manifest in contents.target.iter_mut().chain(&mut contents.carried).chain(fallback) {
        *manifest = manifest.disarmed();
    }
}
