//! The informers of several kinds that feed one cache, and whether that cache has synced.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Change, Filter, Informer, SyncStatus, WatchedKind};
use crate::{
    api::object_id::GroupKind,
    k8s::{client::Client, discovery::Resource},
    telemetry::probes::Part,
};

/// What it means that the API server does not serve a kind.
#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    /// The cache does not sync, and the readiness probe says why.
    Wait,
    /// The kind is reported as an empty list, since its CRD may be installed later or never.
    Empty,
}

/// Dropping it ends the watches.
pub struct InformerSet<T> {
    client: Client,
    readiness: Part,
    informers: HashMap<GroupKind<'static>, Informer>,
    kinds: HashMap<GroupKind<'static>, KindStatus>,
    sender: mpsc::UnboundedSender<(GroupKind<'static>, Change<T>)>,
    changes: mpsc::UnboundedReceiver<(GroupKind<'static>, Change<T>)>,
}

impl<T: Send + 'static> InformerSet<T> {
    /// `readiness` is done once every kind has synced.
    pub fn new(client: Client, readiness: Part) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        Self { client, readiness, informers: HashMap::new(), kinds: HashMap::new(), sender, changes }
    }

    pub fn start(
        &mut self,
        watched: &WatchedKind<impl Copy>,
        filter: Filter,
        if_missing: IfMissing,
        reduce: impl Fn(&Value) -> T + Send + 'static,
    ) {
        let (kind, sender) = (watched.kind, self.sender.clone());
        let handle = move |change| drop(sender.send((kind, change)));
        let resources = (watched.resource(), watched.fallback());
        self.informers.insert(kind, Informer::start_either(&self.client, resources, filter, reduce, handle));
        self.kinds.insert(kind, KindStatus::new(if_missing));
    }

    /// The next change of any kind. Safe to use in `select!`. A crash of an informer is a crash of the caller.
    pub async fn next(&mut self) -> (GroupKind<'static>, Change<T>) {
        // Only now has the caller stored the last change, and started any informer that it called for.
        if self.unsynced().next().is_none() {
            self.readiness.done();
        }
        let mut crashes: FuturesUnordered<_> = self.informers.values_mut().map(Informer::crashed).collect();
        let (kind, change) = tokio::select! {
            biased;
            Some(next) = self.changes.recv() => next,
            Some(crash) = crashes.next() => std::panic::resume_unwind(Box::new(crash)),
        };
        let Some(status) = self.kinds.get_mut(&kind) else { return (kind, change) };
        let change = status.observe(change);
        if let Change::Failed(error) = &change
            && !status.has_synced
        {
            self.readiness.stuck(error.about_listing(kind.1));
        }
        (kind, change)
    }

    /// The kinds that have been neither listed nor taken for empty.
    pub fn unsynced(&self) -> impl Iterator<Item = GroupKind<'static>> {
        self.kinds.iter().filter(|(_, status)| !status.has_synced).map(|(kind, _)| *kind)
    }

    /// The resource under which a kind was last listed.
    pub fn served(&self, kind: GroupKind<'static>) -> Option<Arc<Resource>> {
        self.informers.get(&kind)?.served.borrow().clone()
    }

    pub fn status(&self, kind: GroupKind<'static>) -> Option<&SyncStatus> {
        self.kinds.get(&kind).map(|status| &status.sync)
    }
}

struct KindStatus {
    if_missing: IfMissing,
    sync: SyncStatus,
    /// Never goes back: with the API server away, an old cache beats none.
    has_synced: bool,
}

impl KindStatus {
    fn new(if_missing: IfMissing) -> Self {
        Self { if_missing, sync: SyncStatus::default(), has_synced: false }
    }

    /// Returns the change as the cache is to see it.
    fn observe<T>(&mut self, change: Change<T>) -> Change<T> {
        self.sync.observe(&change);
        if !self.has_synced && self.sync.is_missing() && self.if_missing == IfMissing::Empty {
            self.has_synced = true;
            return Change::Listed(Vec::new());
        }
        self.has_synced |= self.sync.lists() > 0;
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::error::{ApiError, Class};

    /// Returns whether the cache is given a list.
    fn fail(status: &mut KindStatus, class: Class) -> bool {
        let change = status.observe::<()>(Change::Failed(ApiError::new(class, "")));
        matches!(change, Change::Listed(_))
    }

    #[test]
    fn only_a_missing_optional_kind_counts_as_empty() {
        for (if_missing, class, is_empty) in [
            (IfMissing::Empty, Class::NotFound, true),
            (IfMissing::Empty, Class::Denied, false),
            (IfMissing::Wait, Class::NotFound, false),
        ] {
            let mut status = KindStatus::new(if_missing);
            assert_eq!((fail(&mut status, class), status.has_synced), (is_empty, is_empty), "{class:?}");
        }
    }

    #[test]
    fn a_kind_that_was_listed_is_never_emptied_by_a_failure() {
        let mut status = KindStatus::new(IfMissing::Empty);
        status.observe::<()>(Change::Listed(Vec::new()));
        assert!(!fail(&mut status, Class::NotFound) && status.has_synced);
    }
}
