//! Finds what must leave a live object for its manifest to apply.
//!
//! A valid manifest can merge into an invalid object: `type: Recreate` beside a defaulted
//! `rollingUpdate`, or a renumbered port that keeps its name. No table could list such pairs for
//! every kind, so the server is asked, by dry runs, for the least that has to go.

use serde_json::Value;

use super::merge;
use crate::{
    api::object_id::ObjectId,
    apply::managed_fields::{
        field_set::{EMPTY, FieldSet, Path},
        ownership::Ownership,
        rules::is_tolerated,
    },
    k8s::{
        dynamic_api::DynamicApi,
        error::{ApiError, Class},
    },
};

/// The most dry runs that one search makes. Bisecting a thousand fields takes about twenty.
const TRIALS: usize = 64;

#[derive(Default)]
pub struct Removal {
    pub removed: Vec<Path>,
    /// Additions that the server will not let go.
    pub irremovable: Vec<Path>,
}

/// Removes every addition that can go, and as little else as makes the object valid.
/// The result is empty if no removal helps.
pub async fn search(
    objects: &DynamicApi,
    id: &ObjectId,
    live: &Value,
    desired: &Value,
    ownership: &Ownership,
    additions: Vec<Path>,
) -> Result<Removal, ApiError> {
    let (shape, dropped) = (ownership.shape(), ownership.dropped(desired));
    let mut trial =
        Trial { objects: objects.clone().dry_run(true), id, live, desired, shape, dropped, made: 0 };
    if !additions.is_empty() && trial.rejected_fields(&additions).await?.is_none() {
        return Ok(Removal { removed: additions, irremovable: Vec::new() });
    }

    let surplus = set_of(&merge::surplus(live, desired, &trial.shape));
    let tolerated = surplus.matching(&|path| is_tolerated(id.group_kind(), path));
    let optional = surplus
        .minus(&tolerated)
        .without_subtrees(&trial.dropped)
        .without_subtrees(&set_of(&additions))
        .roots();
    let mut removed = [additions.as_slice(), &optional].concat();
    // Start from removing it all, less whatever the server insists on keeping.
    loop {
        if removed.is_empty() && additions.is_empty() || trial.made >= TRIALS {
            return Ok(Removal::default());
        }
        let Some(fields) = trial.rejected_fields(&removed).await? else { break };
        let count = removed.len();
        removed.retain(|path| !fields.iter().any(|field| overlaps(path, field)));
        if removed.len() == count {
            return Ok(Removal::default());
        }
    }
    // Then put back all that can be put back, halving each group that cannot.
    let mut groups = vec![optional.as_slice()];
    while let Some(group) = groups.pop() {
        let fewer: Vec<Path> = removed.iter().filter(|path| !group.contains(path)).cloned().collect();
        if fewer.len() == removed.len() {
            continue;
        } else if trial.made >= TRIALS {
            return Ok(Removal::default());
        } else if trial.rejected_fields(&fewer).await?.is_none() {
            removed = fewer;
        } else if group.len() > 1 {
            let (first, second) = group.split_at(group.len() / 2);
            groups.extend([first, second]);
        }
    }
    let irremovable = additions.into_iter().filter(|path| !removed.contains(path)).collect();
    Ok(Removal { removed, irremovable })
}

struct Trial<'a> {
    objects: DynamicApi,
    id: &'a ObjectId,
    live: &'a Value,
    desired: &'a Value,
    shape: FieldSet,
    dropped: FieldSet,
    made: usize,
}

impl Trial<'_> {
    /// The fields that the server objects to once these paths are gone, or `None` if it accepts.
    async fn rejected_fields(&mut self, paths: &[Path]) -> Result<Option<Vec<String>>, ApiError> {
        self.made += 1;
        let mut removed = set_of(paths);
        removed.add(&self.dropped);
        let merged = merge::predict(self.live, self.desired, &self.shape, &removed);
        match self.objects.update(self.id.name(), &merged).await {
            Ok(_) => Ok(None),
            Err(error) if error.class == Class::Invalid => Ok(Some(error.fields)),
            Err(error) => Err(error),
        }
    }
}

fn set_of(paths: &[Path]) -> FieldSet {
    let mut set = FieldSet::default();
    paths.iter().for_each(|path| set.insert(path, &EMPTY));
    set
}

/// Whether one lies within the other, going by field names. `field` is like `spec.ports[1].name`.
fn overlaps(path: &Path, field: &str) -> bool {
    let outside_brackets = field.split('[').map(|part| part.rsplit(']').next().unwrap_or(part));
    let names = outside_brackets.flat_map(|part| part.split('.')).filter(|name| !name.is_empty());
    path.iter().filter_map(|step| step.strip_prefix("f:")).zip(names).all(|(ours, theirs)| ours == theirs)
}
