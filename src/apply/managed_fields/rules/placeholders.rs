//! Values that a manifest only keeps a place for.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::Subject;
use crate::apply::managed_fields::field_set::FieldSet;

/// In lower case, and without `-` and `_`.
const WORDS: [&str; 4] = ["", "placeholder", "changeme", "replaceme"];

pub fn leave_filled(desired: &mut Value, subject: &Subject) {
    leave(desired, subject, &|_, stated| is_unfilled(stated));
}

pub fn leave_ca_bundles(desired: &mut Value, subject: &Subject) {
    leave(desired, subject, &is_ca_bundle);
}

/// The same for a field inside an atomic value, which has no owner of its own.
pub fn may_be_filled(name: &str, stated: &Value) -> bool {
    is_unfilled(stated) || is_ca_bundle(name, stated)
}

fn is_unfilled(stated: &Value) -> bool {
    stated.is_null() || stated.as_str().is_some_and(is_placeholder)
}

fn is_ca_bundle(name: &str, stated: &Value) -> bool {
    name == "caBundle" && stated.is_string()
}

fn is_placeholder(text: &str) -> bool {
    let is_word = |text: &str| WORDS.contains(&&*text.trim().to_lowercase().replace(['-', '_'], ""));
    let decoded = || String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok();
    text.len() < 32 && (is_word(text) || decoded().is_some_and(|text| is_word(&text)))
}

/// Omits the fields that meet the test and that a controller has taken, so that they stay its own.
fn leave(desired: &mut Value, subject: &Subject, yields: &impl Fn(&str, &Value) -> bool) {
    for (_, owned) in subject.ownership.of_controllers() {
        omit(desired, &owned, yields);
    }
}

fn omit(desired: &mut Value, owned: &FieldSet, yields: &impl Fn(&str, &Value) -> bool) {
    if let Value::Object(map) = desired {
        map.retain(|name, stated| !(owned.child(&format!("f:{name}")).member && yields(name, stated)));
    }
    owned.for_each_child(desired, |_, owned, child| omit(child, owned, yields));
}
