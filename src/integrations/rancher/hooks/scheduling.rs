//! The agents' disruption budgets and priority classes.

use serde_json::Value;

use super::{AGENTS, Review};
use crate::{
    api::field_error::FieldErrors,
    util::json::{Json, same_but_for_empties},
};

const FEATURE_NAME: &str = "cluster-agent-scheduling-customization";
const PRIORITY_LIMIT: i64 = 1_000_000_000;

pub(super) fn check(review: &mut Review) {
    let is_on = review.cache.is_feature_on(FEATURE_NAME);
    for agent in AGENTS {
        for (block, check) in [
            ("podDisruptionBudget", check_budget as fn(&Value, &str, &mut FieldErrors)),
            ("priorityClass", check_priority),
        ] {
            let path = format!("{agent}.schedulingCustomization.{block}");
            let (new, old) = review.both(&path);
            match is_on {
                _ if new.is_null() || same_but_for_empties(new, old) => {}
                Some(true) => check(new, &path, &mut review.errors),
                Some(false) => {
                    review.errors.add(&path, format!("needs the feature {FEATURE_NAME}, which is off"))
                }
                None => {
                    review.missing(&path, format!("needs the feature {FEATURE_NAME}, which does not exist"))
                }
            }
        }
    }
}

pub fn check_budget(budget: &Value, path: &str, errors: &mut FieldErrors) {
    let members = ["minAvailable", "maxUnavailable"].map(|name| (name, budget[name].text()));
    let [(_, minimum), (_, maximum)] = members;
    let is_set = |text: &str| !matches!(text, "" | "0");
    if (is_set(minimum) && is_set(maximum)) || (minimum == maximum && !is_set(minimum)) {
        return errors.add(path, "must set exactly one of minAvailable and maxUnavailable");
    }
    for (name, text) in members.into_iter().filter(|(_, text)| !text.is_empty()) {
        let is_valid = match text.strip_suffix('%') {
            Some(percent) => {
                percent.parse::<u8>().is_ok_and(|number| number <= 100 && number.to_string() == percent)
            }
            None => text.parse::<i64>().is_ok_and(|count| count >= 0),
        };
        errors.check(is_valid, &format!("{path}.{name}"), "must be a count, or a percentage up to 100%");
    }
}

fn check_priority(class: &Value, path: &str, errors: &mut FieldErrors) {
    let is_known = matches!(class["preemptionPolicy"].text(), "" | "Never" | "PreemptLowerPriority");
    errors.check(is_known, &format!("{path}.preemptionPolicy"), "must be Never or PreemptLowerPriority");
    let is_in_range = class["value"].is_null()
        || class["value"].as_i64().is_some_and(|value| (-PRIORITY_LIMIT..=PRIORITY_LIMIT).contains(&value));
    errors.check(is_in_range, &format!("{path}.value"), "must be between -1000000000 and 1000000000");
}
