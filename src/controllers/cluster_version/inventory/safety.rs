//! Random histories of a small cluster, run against the inventory and the guards.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    api::{
        cluster_version::HistoryEntry,
        object_id::{CLAIM, CONFIG_MAP, SECRET},
    },
    apply::{
        OtherOwner,
        delete::{
            DeleteRequest, guards,
            guards::{Subject, Surroundings},
            live::Live,
        },
    },
    controllers::cluster_version::prune::is_meant,
    manifest::tests::select_files,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const NAMES: u8 = 5;

/// For each name, its stage and whether its manifest is a delete manifest.
type Layout = BTreeMap<u8, (u8, bool)>;

#[derive(Clone, Debug)]
enum Event {
    Upgrade(Layout),
    /// By hand, to any earlier release.
    GoBack(prop::sample::Index),
    AutoRollback,
    /// The rollout takes this many steps.
    Advance(u8),
    /// Someone makes the object, in place of any that has its name, and may copy its label.
    Create(u8, bool),
    /// Another release makes it, and has dropped it or not.
    CreateElsewhere(u8, bool),
    /// A controller gives it a key, or a claim to own.
    Fill(u8),
    BackUp,
    /// Of the last backup, into a cluster at rest, with a spec that asks for what runs.
    Restore,
    /// The ClusterVersion is deleted at any time, and created again for the same release or a new one.
    Recreate(Option<Layout>),
}

fn any_event() -> impl Strategy<Value = Event> {
    let release = prop::collection::btree_map(0..NAMES, (1u8..3, prop::bool::weighted(0.25)), 1..5);
    prop_oneof![
        4 => release.clone().prop_map(Event::Upgrade),
        2 => any::<prop::sample::Index>().prop_map(Event::GoBack),
        1 => Just(Event::AutoRollback),
        7 => (1u8..6).prop_map(Event::Advance),
        3 => (0..NAMES, any::<bool>()).prop_map(|(name, labelled)| Event::Create(name, labelled)),
        1 => (0..NAMES, any::<bool>()).prop_map(|(name, dropped)| Event::CreateElsewhere(name, dropped)),
        1 => (0..NAMES).prop_map(Event::Fill),
        1 => Just(Event::BackUp),
        2 => Just(Event::Restore),
        1 => prop::option::of(release).prop_map(Event::Recreate),
    ]
}

fn id(name: u8) -> ObjectId {
    let kind = [CLAIM, SECRET].get(usize::from(name)).copied().unwrap_or(CONFIG_MAP);
    ObjectId::new(kind, "default", &name.to_string())
}

fn candidate(version: usize, release: &Layout) -> Release {
    let file = |(name, (stage, deletes)): (&u8, &(u8, bool))| {
        let metadata = json!({"name": name.to_string(), "annotations": deletes.then(|| json!({"mainstay.dev/delete": "true"}))});
        let object = json!({"apiVersion": "v1", "kind": id(*name).group_kind().1, "metadata": metadata});
        (format!("{stage}-{name}.json"), object.to_string())
    };
    let release = select_files(&release.iter().map(file).collect::<Vec<_>>()).unwrap();
    Release {
        version: version.to_string().as_str().into(),
        source: release.digest,
        ..Release::of(release.manifests)
    }
}

/// What the guards can see, and the truth that they cannot.
struct Object {
    live: Live,
    owns_claim: bool,
    held_elsewhere: bool,
    made_by_us: bool,
}

#[derive(Default)]
struct Cluster {
    objects: BTreeMap<ObjectId, Object>,
    inventory: Option<Inventory>,
    history: Vec<HistoryEntry>,
    backup: Option<(Inventory, Vec<HistoryEntry>)>,
    releases: Vec<Release>,
    /// The position of the accepted release, and of the last completed one.
    accepted: usize,
    completed: Option<usize>,
    /// Deleted by a delete manifest, and held by no release since.
    deleted: HashSet<ObjectId>,
    made: u32,
}

impl Cluster {
    fn make(&mut self, id: &ObjectId, label: Option<&str>, applied: bool) -> &mut Object {
        self.made += 1;
        let live = Live::of(id.clone(), &json!({"metadata": {"uid": self.made.to_string()}}));
        let live = Live { release: label.map(Box::from), applied, ..live };
        let object = Object { live, owns_claim: false, held_elsewhere: false, made_by_us: false };
        self.objects.insert(id.clone(), object);
        self.objects.get_mut(id).unwrap()
    }

    fn store(&mut self, inventory: Inventory) {
        history::record(&mut self.history, inventory.progress.history_entry());
        let desired = inventory.desired();
        self.deleted.retain(|id| desired.get(id).is_none_or(|held| held.manifest.intent == Intent::Delete));
        let progress = serde_json::from_value(json!(inventory.progress)).unwrap();
        self.inventory =
            Some(Inventory::new(progress, serde_json::from_value(json!(inventory.contents)).unwrap()));
    }

    fn request(&mut self, position: usize) {
        self.accept(position, Findings::default());
    }

    fn accept(&mut self, position: usize, mut findings: Findings) {
        let candidate = self.releases[position].clone();
        for manifest in candidate.manifests.iter().filter(|manifest| manifest.intent == Intent::Hold) {
            match self.objects.get(&manifest.id) {
                Some(object) if object.held_elsewhere => return,
                Some(_) => findings.existing.insert(manifest.id.clone()),
                None => findings.absent.insert(manifest.id.clone()),
            };
        }
        self.accepted = position;
        self.store(Inventory::accept(self.inventory.as_ref(), candidate, &self.history, &findings, NOW));
    }

    fn record(&self) -> Option<LastRollout> {
        let held = self.inventory.as_ref()?;
        let last = LastRollout::of(String::new(), held, &self.history, &held.unheld(&Overrides::default()));
        serde_json::from_value(json!(last)).unwrap()
    }

    fn restore(&mut self) {
        let last = self.record().filter(|last| last.is_complete);
        let Some((last, (mut backup, history))) = last.zip(self.backup.clone()) else { return };
        if last.serial == backup.progress.serial {
            self.history = history;
            last.catch_up(&mut backup.progress);
            self.store(backup);
        } else {
            self.recreate(history, self.accepted);
        }
        (0..4).for_each(|_| self.advance());
    }

    /// With no inventory, and the history that its status has.
    fn recreate(&mut self, mut history: Vec<HistoryEntry>, position: usize) {
        let Some(mut last) = self.record() else { return };
        let is_free = |manifest: &Arc<Manifest>| {
            self.objects.get(&manifest.id).is_none_or(|object| !object.held_elsewhere)
        };
        if !self.releases[position].manifests.iter().all(is_free) {
            return;
        }
        let is_ours = |object: &Object| object.live.applied && object.live.release.as_deref() == Some("ours");
        let strays =
            self.objects.iter().filter(|(_, object)| is_ours(object)).map(|(id, _)| id.clone()).collect();
        last.added
            .retain(|id| self.objects.get(id).is_some_and(|object| is_ours(object) && !object.live.adopted));
        last.complete_history(&mut history);
        (self.inventory, self.history) = (None, history);
        let last_completed =
            self.completed.filter(|last| *last != position).map(|last| self.releases[last].clone());
        let is_running = position == self.accepted && last.is_whole();
        self.accept(
            position,
            Findings { strays, last_completed, is_running, last_rollout: Some(last), ..Findings::default() },
        );
    }

    fn is_forwards(&self) -> bool {
        self.completed.is_some_and(|completed| completed < self.accepted)
    }

    fn delete(&mut self, id: &ObjectId, request: &DeleteRequest) -> Option<Retention> {
        let object = self.objects.get(id)?;
        let around = Surroundings {
            other_owner: object
                .held_elsewhere
                .then(|| OtherOwner { release: "other".into(), object: id.clone() }),
            dependent: object.owns_claim.then(|| id.clone()),
            ..Surroundings::default()
        };
        if let Some(reason) = guards::check(&Subject { request, live: &object.live, around: &around }) {
            let is_plain = object.made_by_us && id.is(CONFIG_MAP) && !object.owns_claim;
            let is_recorded_as_ours = !request.adopted && request.keep.is_none();
            assert!(!(is_plain && is_recorded_as_ours), "{id} is kept for nothing: {reason}");
            return Some(Retention::new(&reason, request.cause, &object.live.uid));
        }
        assert!(!object.held_elsewhere, "{id} is another release's");
        if request.cause == Cause::DeleteManifest {
            assert!(self.is_forwards(), "a delete manifest acted on {id} outside an upgrade");
            assert!(self.deleted.insert(id.clone()), "a delete manifest acted on {id} twice");
        } else {
            assert!(
                !id.is(CLAIM) && !object.owns_claim && object.live.foreign_keys.is_empty(),
                "{id} held data"
            );
            let had = |position: usize| {
                self.releases[position]
                    .manifests
                    .iter()
                    .any(|held| held.id == *id && held.intent == Intent::Hold)
            };
            let is_dropped_on_purpose = self.is_forwards() && self.completed.is_some_and(had);
            assert!(object.made_by_us || is_dropped_on_purpose, "{id} was someone else's");
        }
        self.objects.remove(id);
        None
    }

    fn advance(&mut self) {
        let Some(mut inventory) = self.inventory.clone() else { return };
        for (id, Desired { manifest, .. }) in inventory.desired() {
            if manifest.intent == Intent::Hold {
                match self.objects.get_mut(&id) {
                    Some(Object { live, .. }) => {
                        (live.adopted, live.applied, live.release) =
                            (live.adopted || !live.applied, true, Some("ours".into()))
                    }
                    None => self.make(&id, Some("ours"), true).made_by_us = true,
                }
            } else if inventory.progress.deletes(&id)
                && inventory.progress.phase == Phase::Applying(manifest.stage)
            {
                let retention = self.delete(&id, &DeleteRequest::new(Cause::DeleteManifest));
                inventory.spend(id, retention);
            }
        }
        if inventory.progress.phase < Phase::Pruning {
            return self.store(inventory.advanced(NOW));
        }
        let mut retained = Retained::default();
        for dropped in inventory.dropped() {
            if self.objects.get(&dropped.id).is_some_and(|object| is_meant(&dropped, &object.live, "ours")) {
                retained.0.extend(
                    self.delete(&dropped.id, &dropped.request).map(|retention| (dropped.id, retention)),
                );
            }
        }
        for (id, object) in &self.objects {
            let is_held =
                inventory.contents.target.iter().any(|held| held.id == *id && held.intent == Intent::Hold);
            let is_ours = object.live.applied && object.live.release.as_deref() == Some("ours");
            assert!(
                !is_ours || is_held || retained.0.contains_key(id),
                "{id} is in no release and on no list"
            );
        }
        self.completed = Some(self.accepted);
        self.store(inventory.completed(retained, NOW));
    }

    fn undergo(&mut self, event: &Event) {
        match event {
            Event::Upgrade(release) => {
                self.releases.push(candidate(self.releases.len(), release));
                self.request(self.releases.len() - 1);
            }
            Event::GoBack(index) if self.accepted > 0 => self.request(index.index(self.accepted)),
            Event::GoBack(_) => {}
            Event::AutoRollback => {
                let unfinished =
                    self.inventory.as_ref().filter(|inventory| inventory.progress.phase < Phase::Pruning);
                if let Some(back) =
                    unfinished.and_then(|inventory| inventory.rolled_back(String::new(), &self.history, NOW))
                {
                    self.accepted = self.completed.unwrap();
                    self.store(back);
                }
            }
            Event::Advance(steps) => (0..*steps).for_each(|_| self.advance()),
            Event::Create(name, labelled) => _ = self.make(&id(*name), labelled.then_some("ours"), false),
            Event::CreateElsewhere(name, dropped) => {
                let is_claimed =
                    self.inventory.iter().flat_map(Inventory::objects).any(|other| *other == id(*name));
                if !is_claimed {
                    self.make(&id(*name), Some("other"), true).held_elsewhere = !dropped;
                }
            }
            Event::BackUp => self.backup = self.inventory.clone().map(|held| (held, self.history.clone())),
            Event::Restore => self.restore(),
            Event::Recreate(None) => self.recreate(Vec::new(), self.accepted),
            Event::Recreate(Some(release)) => {
                self.releases.push(candidate(self.releases.len(), release));
                self.recreate(Vec::new(), self.releases.len() - 1);
            }
            Event::Fill(name) => match self.objects.get_mut(&id(*name)) {
                Some(object) if object.live.id.is(SECRET) => object.live.foreign_keys.push("key".into()),
                Some(object) => object.owns_claim = true,
                None => {}
            },
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Without a delete manifest no data goes, nor anything that the release did not make, unless an
    /// upgrade drops it from a completed release. A delete manifest acts once, and nothing is forgotten.
    #[test]
    fn nothing_is_lost(events in prop::collection::vec(any_event(), 1..40)) {
        let mut cluster = Cluster::default();
        events.iter().for_each(|event| cluster.undergo(event));
    }
}
