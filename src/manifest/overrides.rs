//! Looks up `spec.overrides` by object.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{Intent, Manifest, builtin::Schema};
use crate::{
    api::{cluster_version::Override, object_id::ObjectId},
    util::text::printable,
};

/// The wall clock may be set while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Overrides {
    entries: Arc<[Override]>,
    /// The first entry for each object. Each is also under an empty namespace, for cluster-scoped objects.
    positions: HashMap<ObjectId, usize>,
    /// The same for the entries with an `until` that has not passed. They stand apart, so that a hold
    /// never hides the patch of another entry.
    holds: HashMap<ObjectId, usize>,
}

/// The object that an entry names, were it in that namespace.
pub fn named(entry: &Override, namespace: &str) -> ObjectId {
    ObjectId::new((&entry.group, &entry.kind), namespace, &entry.name)
}

impl Overrides {
    /// As they stand now.
    pub fn new(entries: &[Override]) -> Self {
        Self::at(entries, Timestamp::now())
    }

    fn at(entries: &[Override], now: Timestamp) -> Self {
        let (mut positions, mut holds) = (HashMap::new(), HashMap::new());
        for (position, entry) in entries.iter().enumerate() {
            let table = match &entry.until {
                None => &mut positions,
                Some(until) if now < until.0 => &mut holds,
                Some(_) => continue,
            };
            table.entry(named(entry, &entry.namespace)).or_insert(position);
            table.entry(named(entry, "")).or_insert(position);
        }
        Self { entries: entries.into(), positions, holds }
    }

    fn holds(&self) -> impl Iterator<Item = (&Override, Timestamp)> {
        let positions: BTreeSet<usize> = self.holds.values().copied().collect();
        positions.into_iter().filter_map(|position| {
            let entry = self.entries.get(position)?;
            Some((entry, entry.until.as_ref()?.0))
        })
    }

    /// How long these stay true: until the first hold ends.
    pub fn valid_for(&self) -> Option<Duration> {
        let end = self.holds().map(|(_, until)| until).min()?;
        Some(Duration::try_from(end.duration_since(Timestamp::now())).unwrap_or_default().min(LONGEST_SLEEP))
    }

    /// `Kind namespace/name: until TIME (reason)` for each hold.
    pub fn describe_holds(&self) -> impl Iterator<Item = String> {
        self.holds().map(|(entry, until)| {
            let reason = entry.reason.as_ref().map(|reason| format!(" ({})", printable(reason)));
            format!("{}: until {until}{}", named(entry, &entry.namespace), reason.unwrap_or_default())
        })
    }

    pub fn has_unmanaged(&self) -> bool {
        !self.holds.is_empty() || self.entries.iter().any(|entry| entry.unmanaged && entry.until.is_none())
    }

    /// The entry that decides about an object, and its position.
    pub fn find(&self, id: &ObjectId) -> Option<(usize, &Override)> {
        let position = *self.positions.get(id)?;
        Some((position, self.entries.get(position)?))
    }

    /// For a time, and not for good as well.
    pub fn is_on_hold(&self, id: &ObjectId) -> bool {
        self.holds.contains_key(id) && self.find(id).is_none_or(|(_, entry)| !entry.unmanaged)
    }

    pub fn is_unmanaged(&self, id: &ObjectId) -> bool {
        self.holds.contains_key(id) || self.find(id).is_some_and(|(_, entry)| entry.unmanaged)
    }

    /// The objects that a release with these manifests claims as its own.
    pub fn managed(&self, manifests: &[Arc<Manifest>]) -> HashSet<ObjectId> {
        let managed = manifests
            .iter()
            .filter(|manifest| manifest.intent != Intent::Delete && !self.is_unmanaged(&manifest.id));
        managed.map(|manifest| manifest.id.clone()).collect()
    }

    pub fn ignored_fields(&self, id: &ObjectId) -> &[String] {
        self.find(id).map_or(&[], |(_, entry)| &entry.ignore_fields)
    }

    /// The part of the entries that shapes manifests.
    pub fn patches(&self) -> Vec<Override> {
        let decides = |(position, entry): &(usize, &Override)| {
            entry.has_patch() && self.positions.get(&named(entry, &entry.namespace)) == Some(position)
        };
        let bare = |(_, entry): (usize, &Override)| Override {
            unmanaged: false,
            reason: None,
            ignore_fields: Vec::new(),
            ..entry.clone()
        };
        self.entries.iter().enumerate().filter(decides).map(bare).collect()
    }

    /// Describes each entry that decides about none of these objects, and each ignored field that cannot exist.
    pub fn unmatched<'a>(
        &self,
        objects: impl Iterator<Item = &'a ObjectId>,
        manifests: &[Arc<Manifest>],
    ) -> Vec<String> {
        let matched: HashSet<usize> =
            objects.flat_map(|id| [self.positions.get(id), self.holds.get(id)]).flatten().copied().collect();
        let describe = |(position, entry): (usize, &Override)| {
            let id = named(entry, &entry.namespace);
            let why = match self.positions.get(&id).filter(|first| matched.contains(first)) {
                Some(first) => format!("spec.overrides[{first}] already decides about {id}"),
                None => format!("the release has no {id} in group {:?}", entry.group),
            };
            format!("spec.overrides[{position}]: {why}")
        };
        self.entries
            .iter()
            .enumerate()
            .filter(|(position, _)| !matched.contains(position))
            .filter(|(position, entry)| {
                entry.until.is_none() || self.holds.get(&named(entry, &entry.namespace)) == Some(position)
            })
            .map(describe)
            .chain(manifests.iter().flat_map(|manifest| self.misspelt_fields(manifest)))
            .collect()
    }

    fn misspelt_fields(&self, manifest: &Manifest) -> Vec<String> {
        let Some((position, entry)) =
            self.find(&manifest.id).filter(|(_, entry)| !entry.ignore_fields.is_empty())
        else {
            return Vec::new();
        };
        let object = manifest.object();
        let unknown = entry
            .ignore_fields
            .iter()
            .filter(|pointer| object.pointer(pointer).is_none() && !Schema::of(&object).may_have(pointer));
        unknown
            .map(|pointer| {
                printable(&format!("spec.overrides[{position}]: {} can have no field {pointer}", manifest.id))
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hold_ends_by_itself_and_hides_no_other_entry() {
        let entries: Vec<Override> = serde_json::from_value(json!([
            {"kind": "ConfigMap", "namespace": "a", "name": "x", "unmanaged": true, "until": "1970-01-01T00:01:00Z", "reason": "INC-1"},
            {"kind": "ConfigMap", "namespace": "a", "name": "x", "patch": {"data": {"k": "v"}}},
        ]))
        .unwrap();
        let id = ObjectId::new(("", "ConfigMap"), "a", "x");
        for (second, holds) in [(59, &["ConfigMap a/x: until 1970-01-01T00:01:00Z (INC-1)"][..]), (60, &[])] {
            let overrides = Overrides::at(&entries, Timestamp::from_second(second).unwrap());
            assert_eq!(overrides.describe_holds().collect::<Vec<_>>(), holds);
            assert_eq!([overrides.is_unmanaged(&id), overrides.has_unmanaged()], [!holds.is_empty(); 2]);
            assert_eq!(overrides.patches(), Overrides::new(&entries[1..]).patches());
            assert_eq!(overrides.unmatched([&id].into_iter(), &[]), [""; 0]);
        }
    }
}
