//! A cluster's name, creator, pool names, kind of provisioning and endpoint.

use std::collections::HashSet;

use super::Review;
use crate::util::json::Json;

pub const CREATOR: &str = "field.cattle.io/creatorId";
pub const NO_CREATOR: &str = "field.cattle.io/no-creator-rbac";
const NAME_BYTES: usize = 63;

pub(super) fn check(review: &mut Review) {
    let (has_rke, had_rke) = review.has_rke();
    if review.is_create {
        check_name(review);
    } else if has_rke != had_rke && (had_rke || !review.is_local()) {
        review.errors.add(
            "spec.rkeConfig",
            if had_rke { "cannot be removed" } else { "cannot be added to an existing cluster" },
        );
    }
    let (pools, old_pools) = review.both("spec.rkeConfig.machinePools");
    let known: HashSet<&str> = old_pools.items().iter().map(|pool| pool["name"].text()).collect();
    for (index, name) in pools.items().iter().map(|pool| pool["name"].text()).enumerate() {
        if name.len() > NAME_BYTES && !known.contains(name) {
            review
                .errors
                .add(&format!("spec.rkeConfig.machinePools[{index}].name"), "may have at most 63 characters");
        }
    }
    check_creator(review);
    let (endpoint, old_endpoint) = review.both("spec.localClusterAuthEndpoint");
    if has_rke && endpoint["enabled"] == true && (!had_rke || endpoint != old_endpoint) {
        let is_complete = endpoint["caCerts"].text().is_empty() || !endpoint["fqdn"].text().is_empty();
        review.errors.check(is_complete, "spec.localClusterAuthEndpoint", "caCerts needs an fqdn");
    }
}

fn check_name(review: &mut Review) {
    let name = review.new["metadata"]["name"].text();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name == "local" {
        review.errors.check(
            review.request.namespace == "fleet-local",
            "metadata.name",
            "local is reserved for the namespace fleet-local",
        );
    } else if name.strip_prefix("c-").is_some_and(|id| id.len() == 5 && id.chars().all(is_plain)) {
        if !review.cache.has_management_cluster(name) {
            review.missing(
                "metadata.name",
                "names of the form c-xxxxx are reserved for existing management clusters",
            );
        }
    } else if !(2..=NAME_BYTES).contains(&name.len())
        || name.starts_with('-')
        || !name.chars().all(|c| is_plain(c) || c == '-')
    {
        review.errors.add(
            "metadata.name",
            "must have 2 to 63 lower-case letters, digits or hyphens, and not start with a hyphen",
        );
    }
}

fn check_creator(review: &mut Review) {
    let (new, old) = review.both("metadata.annotations");
    let fault = match (new[CREATOR].as_str(), new.get(NO_CREATOR)) {
        (Some(_), Some(_)) => "cannot be set together with field.cattle.io/no-creator-rbac",
        (creator, None)
            if review.is_create && creator.unwrap_or_default() != review.request.user_info.username =>
        {
            "must be the user who creates the cluster"
        }
        (Some(creator), None) if !review.is_create && creator != old[CREATOR].text() => {
            "can be removed but not changed"
        }
        _ => return,
    };
    review.errors.add(&format!("metadata.annotations[{CREATOR}]"), fault);
}
