//! Data directories, and the agent's environment.

use std::path::Path;

use serde_json::Value;

use super::Review;
use crate::util::json::Json;

const DIRECTORIES: &str = "spec.rkeConfig.dataDirectories";
const VARIABLES: &str = "spec.agentEnvVars";
const LEGACY: &str = "CATTLE_AGENT_VAR_DIR";
const MEMBERS: [&str; 3] = ["systemAgent", "provisioning", "k8sDistro"];
/// The directories end up in shell scripts on each node.
const SHELL_CHARACTERS: &str = "\"'`*?#~=%$|&;<>{}[]()\\";

pub(super) fn check(review: &mut Review) {
    let (variables, old_variables) = review.both(VARIABLES);
    let is_spaced = |variables: &Value| {
        let mut lists = variables
            .items()
            .iter()
            .filter(|variable| variable["name"].text().eq_ignore_ascii_case("no_proxy"));
        lists.any(|variable| variable["value"].text().contains(char::is_whitespace))
    };
    review.errors.check(
        !is_spaced(variables) || is_spaced(old_variables),
        VARIABLES,
        "NO_PROXY must not contain white space",
    );
    match review.has_rke() {
        (true, true) => check_update(review),
        (true, false) if review.is_create && legacy(variables).is_some() => {
            review.errors.add(VARIABLES, format!("{LEGACY} is replaced by {DIRECTORIES}.systemAgent"));
        }
        _ => {}
    }
    check_new_values(review);
}

fn legacy(variables: &Value) -> Option<&str> {
    variables
        .items()
        .iter()
        .rfind(|variable| variable["name"] == LEGACY)
        .map(|variable| variable["value"].text())
}

fn check_new_values(review: &mut Review) {
    let (new, old) = review.both(DIRECTORIES);
    let set: Vec<(&str, &str, bool)> = MEMBERS
        .iter()
        .map(|member| (*member, new[member].text(), new[member].text() != old[member].text()))
        .filter(|(_, path, _)| !path.is_empty())
        .collect();
    for (index, (member, path, is_new)) in set.iter().enumerate() {
        if let Some(fault) = format_fault(path).filter(|_| *is_new) {
            review.errors.add(&format!("{DIRECTORIES}.{member}"), fault);
        }
        for (other, other_path, _) in
            set.iter().take(index).filter(|(.., other_is_new)| *is_new || *other_is_new)
        {
            let overlaps = Path::new(path).starts_with(other_path) || Path::new(other_path).starts_with(path);
            review.errors.check(
                !overlaps,
                DIRECTORIES,
                &format!("{other} and {member} must not be equal or lie one inside the other"),
            );
        }
    }
}

fn format_fault(path: &str) -> Option<&'static str> {
    match path.strip_prefix('/') {
        None => Some("must be an absolute path"),
        _ if path.contains(|c: char| SHELL_CHARACTERS.contains(c) || c.is_whitespace() || c.is_control()) => {
            Some("must not contain white space or shell characters")
        }
        Some(rest)
            if !rest.is_empty() && rest.split('/').any(|segment| matches!(segment, "" | "." | "..")) =>
        {
            Some("must have no empty, . or .. segment and no trailing slash")
        }
        Some(_) => None,
    }
}

/// Nothing moves, except that the legacy variable may become `systemAgent` with the same value.
fn check_update(review: &mut Review) {
    let ((new, old), (variables, old_variables)) = (review.both(DIRECTORIES), review.both(VARIABLES));
    let (variable, old_variable, agent) =
        (legacy(variables), legacy(old_variables).unwrap_or_default(), new["systemAgent"].text());
    let (errors, agent_path) = (&mut review.errors, format!("{DIRECTORIES}.systemAgent"));
    if !old_variable.is_empty() && !agent.is_empty() {
        errors.check(
            variable.is_none(),
            VARIABLES,
            &format!("{LEGACY} must be removed when systemAgent is set"),
        );
        errors.check(agent == old_variable, &agent_path, &format!("must equal the old {LEGACY}"));
    } else {
        errors.check(
            variable.unwrap_or_default() == old_variable,
            VARIABLES,
            &format!("{LEGACY} cannot be changed, only moved to {agent_path}"),
        );
        errors.check(
            !old_variable.is_empty() || agent == old["systemAgent"].text(),
            &agent_path,
            "cannot be changed",
        );
    }
    for member in ["k8sDistro", "provisioning"] {
        errors.check(
            new[member].text() == old[member].text(),
            &format!("{DIRECTORIES}.{member}"),
            "cannot be changed",
        );
    }
}
