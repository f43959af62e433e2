//! Who owns which fields of a live object, and the changes of ownership that make an apply complete.
//!
//! An apply removes only fields that its manager owned alone. So to remove anything else, mainstay
//! first takes the field into its own entry of `managedFields`, then applies a manifest without it.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    field_set::{EMPTY, FieldSet, Path, is_item},
    managers::{BEFORE_FIRST_APPLY, Manager, is_kubectl},
};
use crate::{
    api::{ADOPTED_MANAGER, FIELD_MANAGER, RELEASE_LABEL},
    util::json::Json,
};

/// An edit moves a field to its editor. A copy of the adopted fields under this step, which no
/// object has, keeps an edit of one of them from passing for an addition.
const ADOPTED_COPY: &str = "f:mainstay.dev/adopted";

/// This step, which no object has either, records that the object was there before mainstay wrote it.
const ADOPTED_MARK: &str = "f:mainstay.dev/existed";

#[derive(Clone, PartialEq)]
struct Entry {
    /// The entry without its fields.
    header: Value,
    fields: FieldSet,
}

impl Entry {
    fn manager(&self) -> &str {
        self.header["manager"].text()
    }

    fn subresource(&self) -> &str {
        self.header["subresource"].text()
    }

    fn time(&self) -> Option<Timestamp> {
        self.header["time"].text().parse().ok()
    }

    fn is_apply_by(&self, manager: &str) -> bool {
        self.manager() == manager && self.header["operation"] == "Apply" && self.subresource().is_empty()
    }

    fn is_ours(&self) -> bool {
        self.is_apply_by(FIELD_MANAGER)
    }

    fn is_interactive(&self) -> bool {
        !self.is_ours() && self.subresource() != "status" && Manager::of(self.manager()) == Manager::Person
    }
}

/// Who changed which fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drift {
    pub fields: Vec<Path>,
    /// Empty when a field or the object was removed: the server records no one for that.
    pub managers: BTreeSet<String>,
    pub by_controller: bool,
}

#[derive(Clone, PartialEq)]
pub struct Ownership {
    entries: Vec<Entry>,
    api_version: Value,
}

impl Ownership {
    pub fn of(live: &Value) -> Self {
        let entry = |entry: &Value| {
            let header = entry.as_object().into_iter().flatten().filter(|(key, _)| *key != "fieldsV1");
            let header = header.map(|(key, value)| (key.clone(), value.clone())).collect();
            Entry { header, fields: FieldSet::parse(&entry["fieldsV1"]) }
        };
        let entries = live["metadata"]["managedFields"].items().iter().map(entry).collect();
        Self { entries, api_version: live["apiVersion"].clone() }
    }

    pub fn to_json(&self) -> Value {
        let entry = |entry: &Entry| {
            let mut json = entry.header.clone();
            json.set(&["fieldsV1"], entry.fields.to_json());
            json
        };
        self.entries.iter().filter(|entry| !entry.fields.is_empty()).map(entry).collect()
    }

    fn union(&self, include: impl Fn(&Entry) -> bool) -> FieldSet {
        let mut union = FieldSet::default();
        self.entries.iter().filter(|entry| include(entry)).for_each(|entry| union.add(&entry.fields));
        union
    }

    fn our_entry(&self) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.is_ours())
    }

    pub fn ours(&self) -> &FieldSet {
        self.our_entry().map_or(&EMPTY, |entry| &entry.fields)
    }

    /// When an apply of mainstay's last changed the object.
    pub fn applied_at(&self) -> Option<Timestamp> {
        self.our_entry()?.time()
    }

    /// The `apiVersion` of that apply.
    pub fn applied_as(&self) -> Option<&str> {
        self.our_entry()?.header["apiVersion"].as_str()
    }

    /// Whether mainstay set the field, by an apply or as it created the object.
    pub fn has_written(&self, path: &[&str]) -> bool {
        let steps: Vec<String> = path.iter().map(|name| format!("f:{name}")).collect();
        self.entries.iter().any(|entry| entry.manager() == FIELD_MANAGER && entry.fields.at(&steps).member)
    }

    pub fn is_ours_alone(&self, path: &[String]) -> bool {
        let owns = |entry: &&Entry| !entry.fields.at(path).is_empty();
        !self.ours().at(path).is_empty() && self.entries.iter().filter(owns).all(Entry::is_ours)
    }

    pub fn is_adopted(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.is_apply_by(ADOPTED_MANAGER) && entry.fields.child(ADOPTED_MARK).member)
    }

    /// Someone else made this object. A cleared record is no sign of that.
    pub fn is_strangers(&self) -> bool {
        self.ours().is_empty() && self.foreign().is_some()
    }

    pub fn mark_adopted(&mut self) {
        self.fields_of(ADOPTED_MANAGER).insert(&[ADOPTED_MARK], &EMPTY);
    }

    pub fn interactive(&self) -> FieldSet {
        self.union(Entry::is_interactive)
    }

    /// Every manager's fields together.
    pub fn shape(&self) -> FieldSet {
        self.union(|_| true)
    }

    /// What controllers own outside status, with what was there at adoption. `None` if the record
    /// was cleared.
    pub fn foreign(&self) -> Option<FieldSet> {
        let is_foreign =
            |entry: &Entry| !entry.is_ours() && !entry.is_interactive() && entry.subresource().is_empty();
        (!self.entries.is_empty() && !self.has_before_first_apply()).then(|| self.union(is_foreign))
    }

    pub fn has_before_first_apply(&self) -> bool {
        self.entries.iter().any(|entry| entry.manager() == BEFORE_FIRST_APPLY)
    }

    /// After the record was cleared, shields what was foreign before. If that is unknown, shields all.
    pub fn split_before_first_apply(&mut self, foreign: Option<&FieldSet>) {
        let (mut shielded, ours) = (FieldSet::default(), self.ours().clone());
        for entry in self.entries.iter_mut().filter(|entry| entry.manager() == BEFORE_FIRST_APPLY) {
            let unexplained = foreign.map(|foreign| entry.fields.minus(foreign)).unwrap_or_default();
            shielded.add(&entry.fields.minus(&unexplained));
            entry.fields = unexplained.minus(&ours);
            entry.header.set(&["manager"], FIELD_MANAGER.into());
        }
        self.set_aside(&shielded);
    }

    /// Nobody else has written anything but status.
    pub fn is_undisputed(&self) -> bool {
        !self.ours().is_empty()
            && self.entries.iter().all(|entry| entry.is_ours() || entry.subresource() == "status")
    }

    /// What controllers own and mainstay does not, by manager.
    pub fn of_controllers(&self) -> Vec<(&str, FieldSet)> {
        let is_controllers = |entry: &&Entry| {
            entry.subresource().is_empty() && Manager::of(entry.manager()) == Manager::Controller
        };
        self.entries
            .iter()
            .filter(is_controllers)
            .map(|entry| (entry.manager(), entry.fields.minus(self.ours())))
            .collect()
    }

    /// What everyone else owns outside status, by manager.
    pub fn of_others(&self) -> Vec<(&str, FieldSet)> {
        let others = self.entries.iter().filter(|entry| !entry.is_ours() && entry.subresource() != "status");
        let fields = others.map(|entry| {
            let mut fields = entry.fields.minus(self.ours());
            fields
                .children
                .retain(|step, _| ![ADOPTED_COPY, ADOPTED_MARK, "f:status"].contains(&step.as_str()));
            (entry.manager(), fields)
        });
        fields.collect()
    }

    /// What a tool wrote before mainstay's last write was left in place then, so the tool did not count as a
    /// person. It may be all that the object had before adoption, and naming the tool must not cost that.
    pub fn shield_earlier_tools(&mut self) {
        let (applied, ours) = (self.applied_at(), self.ours().clone());
        let mut earlier = FieldSet::default();
        for entry in
            self.entries.iter_mut().filter(|entry| entry.is_interactive() && entry.subresource().is_empty())
        {
            let is_tool = !is_kubectl(entry.manager())
                && ![FIELD_MANAGER, BEFORE_FIRST_APPLY].contains(&entry.manager());
            if is_tool && entry.time().zip(applied).is_some_and(|(time, applied)| time < applied) {
                let own = entry.fields.minus(&ours);
                entry.fields = entry.fields.minus(&own);
                earlier.add(&own);
            }
        }
        self.set_aside(&earlier);
    }

    /// The server cannot merge into an object while an entry names a version that its kind has lost.
    pub fn move_to_served_version(&mut self, is_lost: impl Fn(&str) -> bool) -> bool {
        let lost = self.entries.iter_mut().filter(|entry| is_lost(entry.header["apiVersion"].text()));
        let moved = lost.map(|entry| entry.header.set(&["apiVersion"], self.api_version.clone())).count();
        // Of two entries with one identity, the server would keep only the last.
        let identity = |entry: &Entry| {
            ["manager", "operation", "apiVersion", "subresource"].map(|key| entry.header[key].clone())
        };
        for entry in std::mem::take(&mut self.entries) {
            match self.entries.iter_mut().find(|known| identity(known) == identity(&entry)) {
                Some(known) => known.fields.add(&entry.fields),
                None => self.entries.push(entry),
            }
        }
        moved > 0
    }

    /// What people added, short of anything that is tolerated, that a controller shares, or that the object
    /// had when adopted.
    pub fn added_by_hand(&self, desired: &Value, is_tolerated: &impl Fn(&[&str]) -> bool) -> Vec<Path> {
        let by_hand = self.union(|entry| entry.is_interactive() && entry.subresource().is_empty());
        let tolerated = by_hand.matching(is_tolerated);
        let mut protected = self.union(|entry| !entry.is_interactive() && !entry.is_ours());
        protected.add(&protected.child(ADOPTED_COPY).clone());
        protected.add(&tolerated);
        let mut additions = FieldSet::default();
        collect_additions(&by_hand.minus(&tolerated), &protected, desired, &mut Path::new(), &mut additions);
        additions.roots()
    }

    /// What the next apply of `desired` removes by itself.
    pub fn dropped(&self, desired: &Value) -> FieldSet {
        let others = self.union(|entry| !entry.is_ours());
        let dropped = self.ours().unstated(desired).minus(&others);
        let mut removed = FieldSet::default();
        collect_additions(&dropped, &others, desired, &mut Path::new(), &mut removed);
        removed
    }

    /// Makes mainstay the sole owner of what `desired` states. What an installer or a person owned
    /// beyond that moves to a manager of its own, where it is not taken for drift.
    pub fn adopt(&mut self, desired: &Value) {
        let (mut stated, mut rest) = (FieldSet::default(), FieldSet::default());
        // With no entry at all, the server would hand every field to `before-first-apply`.
        stated.insert(&["f:metadata", "f:labels", &format!("f:{RELEASE_LABEL}")], &EMPTY);
        for entry in self.entries.iter_mut().filter(|entry| entry.subresource().is_empty()) {
            let unstated = entry.fields.unstated(desired);
            stated.add(&entry.fields.minus(&unstated));
            entry.fields = unstated;
            if entry.is_interactive() || entry.manager() == "helm" {
                rest.add(&std::mem::take(&mut entry.fields));
            }
        }
        self.fields_of(FIELD_MANAGER).add(&stated);
        self.set_aside(&rest);
        self.mark_adopted();
    }

    /// For fields that the server does not store, and so never takes from their managers.
    pub fn forget(&mut self, paths: &[Path]) {
        self.take_from_others(paths);
    }

    /// Stops treating these fields as additions.
    pub fn tolerate(&mut self, paths: &[Path]) {
        let moved = self.take_from_others(paths);
        self.set_aside(&moved);
    }

    /// Takes fields from everyone, so that the next apply removes them.
    pub fn take_ownership(&mut self, paths: &[Path]) {
        if !paths.is_empty() {
            let moved = self.take_from_others(paths);
            self.fields_of(FIELD_MANAGER).add(&moved);
        }
    }

    /// Sets aside what mainstay owns of `created` beyond `desired`, so that no apply removes it.
    pub fn give_up(&mut self, created: &Value, desired: &Value) {
        let beyond = self.ours().unstated(desired).minus(&self.ours().unstated(created));
        if !beyond.is_empty() {
            *self.fields_of(FIELD_MANAGER) = self.ours().minus(&beyond);
            self.set_aside(&beyond);
        }
    }

    /// A field that a release stated after adoption is the release's, and goes when it is dropped.
    pub fn disown_adopted(&mut self, desired: &Value) {
        let dropped = self.ours().unstated(desired);
        for entry in self.entries.iter_mut().filter(|entry| entry.is_apply_by(ADOPTED_MANAGER)) {
            entry.fields = entry.fields.minus(&dropped);
        }
    }

    /// What an apply took back or removed, given the ownership after it.
    pub fn drift(&self, after: &Self, removed: &[Path]) -> Drift {
        let mut fields = after.ours().minus(self.ours()).roots();
        fields.extend_from_slice(removed);
        let lost = |entry: &&Entry| {
            !entry.is_ours()
                && entry.subresource() != "status"
                && fields.iter().any(|path| !entry.fields.at(path).is_empty())
        };
        let changers: Vec<&Entry> = self.entries.iter().filter(lost).collect();
        Drift {
            fields,
            by_controller: changers.iter().any(|entry| !entry.is_interactive()),
            managers: changers.iter().map(|entry| crate::util::text::printable(entry.manager())).collect(),
        }
    }

    fn take_from_others(&mut self, paths: &[Path]) -> FieldSet {
        let shape = self.shape();
        let mut moved = FieldSet::default();
        paths.iter().for_each(|path| moved.insert(path, shape.at(path)));
        for entry in self.entries.iter_mut().filter(|entry| !entry.is_ours()) {
            entry.fields = entry.fields.without_subtrees(&moved);
        }
        moved
    }

    fn set_aside(&mut self, fields: &FieldSet) {
        if !fields.is_empty() {
            let adopted = self.fields_of(ADOPTED_MANAGER);
            adopted.add(fields);
            adopted.children.entry(ADOPTED_COPY.into()).or_default().add(fields);
        }
    }

    fn fields_of(&mut self, manager: &str) -> &mut FieldSet {
        let index = self.entries.iter().position(|entry| entry.is_apply_by(manager)).unwrap_or_else(|| {
            let header =
                json!({"manager": manager, "operation": "Apply", "apiVersion": self.api_version, "fieldsType": "FieldsV1"});
            self.entries.push(Entry { header, fields: FieldSet::default() });
            self.entries.len() - 1
        });
        &mut self.entries[index].fields
    }
}

/// Finds the outermost members of `owned` that are not stated and hold nothing protected.
fn collect_additions(
    owned: &FieldSet,
    protected: &FieldSet,
    stated: &Value,
    path: &mut Path,
    found: &mut FieldSet,
) {
    let stated: HashMap<String, &Value> = owned.steps(stated).into_iter().collect();
    for (step, child) in &owned.children {
        let guard = protected.child(step);
        path.push(step.clone());
        match stated.get(step) {
            Some(value) => collect_additions(child, guard, value, path, found),
            // A list item stands or falls whole, with whoever added it.
            None if is_item(step) && (guard.member || !child.member) => {}
            None if is_item(step) || (child.member && guard.is_empty()) => found.insert(path, &EMPTY),
            None => collect_additions(child, guard, &Value::Null, path, found),
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::{super::field_set::display, *};

    fn owned(entries: &[(&str, &str, Value)]) -> Ownership {
        let entries: Vec<Value> = entries
            .iter()
            .map(|(manager, operation, fields)| json!({"manager": manager, "operation": operation, "fieldsV1": fields}))
            .collect();
        Ownership::of(&json!({"apiVersion": "v1", "metadata": {"managedFields": entries}}))
    }

    fn additions(ownership: &Ownership, desired: Value) -> Vec<String> {
        ownership
            .added_by_hand(&desired, &|path| path == ["metadata"])
            .iter()
            .map(|path| display(path))
            .collect()
    }

    #[test]
    fn additions_are_what_only_people_own() {
        let ownership = owned(&[
            ("mainstay", "Apply", json!({"f:data": {"f:a": {}}})),
            ("mainstay", "Update", json!({"f:data": {"f:impostor": {}}})),
            (
                "kubectl-edit",
                "Update",
                json!({"f:data": {"f:b": {}, "f:hand": {}, "f:shared": {}}, "f:metadata": {"f:labels": {}}}),
            ),
            ("injector", "Update", json!({"f:data": {"f:ca": {}, "f:shared": {}}})),
        ]);
        assert_eq!(
            additions(&ownership, json!({"data": {"a": "", "b": ""}})),
            ["data.hand", "data.impostor"]
        );
    }

    #[test]
    fn a_map_made_by_hand_stays_while_a_controller_uses_it() {
        let ownership = owned(&[
            ("kubectl-patch", "Update", json!({"f:data": {".": {}, "f:hand": {}}})),
            ("injector", "Update", json!({"f:data": {"f:ca": {}}})),
        ]);
        assert_eq!(additions(&ownership, json!({})), ["data.hand"]);
    }

    #[test]
    fn a_tool_that_is_newly_named_loses_only_what_it_added_since_the_last_write() {
        let entry = |manager: &str, operation: &str, key: &str, second: u8| {
            let time = format!("2026-01-01T00:00:0{second}Z");
            json!({"manager": manager, "operation": operation, "time": time, "fieldsV1": {"f:data": {format!("f:{key}"): {}}}})
        };
        let entries = [
            entry("Terraform", "Update", "before", 1),
            entry("mainstay", "Apply", "a", 2),
            entry("oc", "Update", "since", 2),
        ];
        let mut ownership = Ownership::of(&json!({"metadata": {"managedFields": entries}}));
        ownership.shield_earlier_tools();
        assert_eq!(additions(&ownership, json!({"data": {"a": ""}})), ["data.since"]);
    }

    #[test]
    fn adoption_owns_what_is_stated_and_shields_the_rest() {
        let mut ownership =
            owned(&[("kubectl-create", "Update", json!({"f:data": {"f:a": {}, "f:extra": {}}}))]);
        let desired = json!({"data": {"a": ""}});
        ownership.adopt(&desired);
        assert!(ownership.ours().at(&["f:data", "f:a"]).member);
        assert!(!ownership.ours().at(&["f:data", "f:extra"]).member);
        assert_eq!(additions(&ownership, desired), [""; 0]);
    }
}
