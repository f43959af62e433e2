//! Who owns which fields of a live object, and the changes of ownership that make an apply complete.
//!
//! An apply removes only fields that its manager owned alone. So to remove anything else, mainstay
//! first takes the field into its own entry of `managedFields`, then applies a manifest without it.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::field_set::{EMPTY, FieldSet, Path, is_item};
use crate::{
    api::{ADOPTED_MANAGER, FIELD_MANAGER, RELEASE_LABEL, object_id::GroupKind},
    apply::kinds::is_tolerated,
    util::json::Json,
};

/// Tools that people edit with, besides `kubectl*`. Browser consoles call themselves `Mozilla`.
const INTERACTIVE_MANAGERS: [&str; 6] =
    ["k9s", "headlamp", "Mozilla", "curl", BEFORE_FIRST_APPLY, FIELD_MANAGER];

/// After someone clears `managedFields`, the next apply gives every other field to this manager.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";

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

    fn is_apply_by(&self, manager: &str) -> bool {
        self.manager() == manager && self.header["operation"] == "Apply" && self.subresource().is_empty()
    }

    fn is_ours(&self) -> bool {
        self.is_apply_by(FIELD_MANAGER)
    }

    fn is_interactive(&self) -> bool {
        let manager = self.manager();
        !self.is_ours()
            && self.subresource() != "status"
            && (manager.starts_with("kubectl") || INTERACTIVE_MANAGERS.contains(&manager))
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

    pub fn ours(&self) -> &FieldSet {
        self.entries.iter().find(|entry| entry.is_ours()).map_or(&EMPTY, |entry| &entry.fields)
    }

    /// Whether mainstay set the field, by an apply or as it created the object.
    pub fn has_written(&self, path: &[&str]) -> bool {
        let steps: Vec<String> = path.iter().map(|name| format!("f:{name}")).collect();
        self.entries.iter().any(|entry| entry.manager() == FIELD_MANAGER && entry.fields.at(&steps).member)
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

    /// A controller holds the replica count through the scale subresource.
    pub fn is_autoscaled(&self) -> bool {
        self.entries.iter().any(|entry| entry.subresource() == "scale" && !entry.is_interactive())
    }

    /// Turns an autoscaler's count into one set by hand, which the next repair undoes.
    pub fn end_autoscaling(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.subresource() == "scale") {
            entry.header.set(&["manager"], FIELD_MANAGER.into());
        }
    }

    /// What people added, short of anything that a controller shares or the object had when adopted.
    pub fn additions(&self, kind: GroupKind, desired: &Value) -> Vec<Path> {
        let hand = self.union(|entry| entry.is_interactive() && entry.subresource().is_empty());
        // The control plane fills the rules of an aggregated role.
        let aggregated = desired["aggregationRule"].is_object();
        let tolerated = hand.matching(&|path| is_tolerated(kind, path) || (aggregated && path == ["rules"]));
        let mut protected = self.union(|entry| !entry.is_interactive() && !entry.is_ours());
        protected.add(&protected.child(ADOPTED_COPY).clone());
        protected.add(&tolerated);
        let mut additions = FieldSet::default();
        collect_additions(&hand.minus(&tolerated), &protected, desired, &mut Path::new(), &mut additions);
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
        ownership.additions(("", "ConfigMap"), &desired).iter().map(|path| display(path)).collect()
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
