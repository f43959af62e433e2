//! Which ClusterVersion each object belongs to.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use tokio::sync::watch;

use super::inventory::Inventory;
use crate::{
    api::object_id::ObjectId,
    apply::{OtherOwner, Owners, delete::live::Live, kinds::holds_data},
    manifest::overrides::Overrides,
};

const RESTORE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3);

/// Subscribers wake when an object is let go or a release gets further.
#[derive(Default)]
pub struct OwnerIndex(watch::Sender<Register>);

#[derive(Default)]
pub struct Register {
    owners: HashMap<ObjectId, Arc<str>>,
    /// Those of them that their owner has only regained. It yields them to a release that has them outright.
    yielding: HashSet<ObjectId>,
    releases: HashMap<Arc<str>, Owner>,
    /// The owners before a change of leader. The guard goes by them until each release has been read again.
    former: HashMap<ObjectId, Arc<str>>,
}

#[derive(Default)]
struct Owner {
    /// Its stored inventory has been read, so its objects are in `owners`.
    restored: bool,
    /// The newest generation of its spec, and the newest that has had a verdict.
    generation: i64,
    checked: i64,
    /// What it has asked for and not got, for whatever reason. These are handed over, not pruned.
    wants: HashSet<ObjectId>,
    /// What it lists and does not hold: unmanaged, retained, or yet to be pruned.
    unheld: HashSet<ObjectId>,
}

impl OwnerIndex {
    pub fn subscribe(&self) -> watch::Receiver<Register> {
        self.0.subscribe()
    }

    fn update(&self, release: &str, change: impl FnOnce(&mut Owner) -> bool) {
        self.0.send_if_modified(|register| register.releases.get_mut(release).is_some_and(change));
    }

    pub fn announce(&self, release: &Arc<str>, generation: i64) {
        self.0.send_if_modified(|register| {
            let entry = register.releases.entry(release.clone()).or_default();
            if std::mem::replace(&mut entry.generation, generation) != generation {
                entry.wants.clear();
            }
            false
        });
    }

    pub fn mark_restored(&self, release: &str) {
        self.update(release, |entry| !std::mem::replace(&mut entry.restored, true));
    }

    pub fn mark_checked(&self, release: &str, generation: i64) {
        self.update(release, |entry| std::mem::replace(&mut entry.checked, generation) != generation);
    }

    pub fn set_unheld(&self, release: &str, unheld: HashSet<ObjectId>) {
        self.update(release, |entry| {
            entry.unheld = unheld;
            false
        });
    }

    pub fn forget(&self, release: &str) {
        self.0.send_modify(|register| {
            register.releases.remove(release);
            register.owners.retain(|_, owner| **owner != *release);
            register.yielding.retain(|id| register.owners.contains_key(id));
            register.former.retain(|_, owner| **owner != *release);
        });
    }

    pub fn start_over(&self) {
        self.0.send_modify(|register| {
            register.releases.clear();
            register.yielding.clear();
            register.former.extend(std::mem::take(&mut register.owners));
        });
    }

    /// For releases that went during a change of leader.
    pub fn forget_unannounced(&self) {
        self.0.send_modify(|Register { releases, former, .. }| {
            former.retain(|_, owner| releases.contains_key(owner))
        });
    }

    /// Waits until every inventory has been read, and otherwise returns whose has not.
    pub async fn await_restored(&self) -> Result<(), Arc<str>> {
        let mut changes = self.subscribe();
        drop(
            tokio::time::timeout(
                RESTORE_TIMEOUT,
                changes.wait_for(|register| register.unread_release().is_none()),
            )
            .await,
        );
        self.unread_release().map_or(Ok(()), Err)
    }

    /// Claims all of these objects or none, and then returns who has which.
    pub fn reserve(
        &self,
        release: &Arc<str>,
        ids: HashSet<ObjectId>,
    ) -> Result<(), HashMap<ObjectId, Arc<str>>> {
        let mut taken = HashMap::new();
        self.0.send_if_modified(|register| {
            taken.extend(ids.iter().filter_map(|id| Some((id.clone(), register.other_owner(release, id)?))));
            let Some(entry) = register.releases.get_mut(release) else { return false };
            if taken.is_empty() {
                register.owners.extend(ids.iter().map(|id| (id.clone(), release.clone())));
            }
            entry.wants = ids;
            false
        });
        if taken.is_empty() { Ok(()) } else { Err(taken) }
    }

    /// Keeps or takes the inventory's objects where they are free, and lets all others go.
    pub fn settle(&self, release: &Arc<str>, inventory: Option<&Inventory>, overrides: &Overrides) {
        match inventory {
            Some(held) => {
                self.claim(release, overrides.managed(&held.contents.target), &held.progress.regained)
            }
            None => self.claim(release, HashSet::new(), &BTreeSet::new()),
        }
    }

    fn claim(&self, release: &Arc<str>, ids: HashSet<ObjectId>, regained: &BTreeSet<ObjectId>) {
        self.0.send_if_modified(|register| {
            register.former.retain(|_, owner| owner != release);
            register.former.shrink_to_fit();
            if let Some(entry) = register.releases.get_mut(release) {
                entry.wants.retain(|id| !ids.contains(id));
                entry.wants.shrink_to_fit();
            }
            let before = register.owners.len();
            register.owners.retain(|id, owner| owner != release || ids.contains(id));
            register.yielding.retain(|id| register.owners.contains_key(id));
            let mut let_go = register.owners.len() < before;
            for id in ids {
                let (is_regained, is_taken) =
                    (regained.contains(&id), register.other_owner(release, &id).is_some());
                if is_taken && (is_regained || !register.yielding.contains(&id)) {
                    continue;
                }
                let_go |= is_taken;
                register.yielding.remove(&id);
                register.yielding.extend(is_regained.then(|| id.clone()));
                register.owners.insert(id, release.clone());
            }
            let_go
        });
    }

    pub fn owner_of(&self, id: &ObjectId) -> Option<Arc<str>> {
        let register = self.0.borrow();
        register.owners.get(id).or(register.former.get(id)).cloned()
    }

    /// The other ClusterVersion that has this object.
    pub fn other_owner(&self, release: &str, id: &ObjectId) -> Option<Arc<str>> {
        self.0.borrow().other_owner(release, id)
    }

    /// Whether this release once let the object go, and another that has yet to be heard from may have taken it.
    pub fn may_be_taken(&self, release: &str, id: &ObjectId) -> bool {
        let register = self.0.borrow();
        let mut others = register.releases.iter().filter(|(name, _)| ***name != *release);
        (!register.owners.contains_key(id) || register.yielding.contains(id))
            && others.any(|(_, entry)| !entry.restored || entry.checked == 0)
    }

    /// Another ClusterVersion that is waiting for this object.
    pub fn wanted_by(&self, release: &str, id: &ObjectId) -> Option<Arc<str>> {
        let register = self.0.borrow();
        let waiting =
            register.releases.iter().filter(|(name, entry)| ***name != *release && entry.wants.contains(id));
        waiting.map(|(name, _)| name).min().cloned()
    }

    /// Until every spec has had its verdict, some release may be about to claim what another dropped.
    pub fn are_all_checked(&self) -> bool {
        self.0.borrow().releases.values().all(|entry| entry.checked == entry.generation)
    }
}

impl Owners for OwnerIndex {
    fn other_owner_within(&self, release: &str, live: &Live) -> Option<OtherOwner> {
        let register = self.0.borrow();
        let owner = register.owners.get(&live.id).or_else(|| {
            // The label of a ClusterVersion that was deleted counts for nothing.
            register.releases.get_key_value(live.release.as_deref()?).map(|(name, _)| name)
        });
        let unheld =
            register.releases.iter().flat_map(|(name, entry)| entry.unheld.iter().map(move |id| (id, name)));
        let inside = holds_data(live.id.group_kind()).then(|| register.owners.iter().chain(unheld));
        let inside = inside.into_iter().flatten().filter(|(id, _)| live.contains(id));
        let others = owner
            .map(|name| (&live.id, name))
            .into_iter()
            .chain(inside)
            .filter(|(_, name)| ***name != *release);
        let (object, release) = others.min_by_key(|(id, _)| (**id != live.id, *id))?;
        Some(OtherOwner { release: release.clone(), object: object.clone() })
    }

    fn unread_release(&self) -> Option<Arc<str>> {
        self.0.borrow().unread_release()
    }
}

impl Register {
    fn unread_release(&self) -> Option<Arc<str>> {
        self.releases.iter().find(|(_, entry)| !entry.restored).map(|(name, _)| name.clone())
    }

    fn other_owner(&self, release: &str, id: &ObjectId) -> Option<Arc<str>> {
        self.owners.get(id).filter(|owner| ***owner != *release).cloned()
    }
}

#[cfg(test)]
mod tests;
