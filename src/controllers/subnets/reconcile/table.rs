//! A Table's children and status.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use kube::Resource;
use serde_json::json;

use crate::{
    api::{
        condition::{condition, finding, wall_clock},
        object_id::ObjectId,
        spread::{
            PodSubnetTopologySpread, PodSubnetTopologySpreadTable, SpreadSpec, SpreadStatus, TableStatus,
        },
    },
    controllers::subnets::{
        context::Context,
        kinds::{SPREAD, TABLE},
        records::{Record, Spread},
        validation::is_entry_name,
    },
    k8s::{controller::Action, dynamic_api::Propagation, error::ApiError, events::Event},
};

pub async fn reconcile(id: ObjectId, context: Arc<Context>) -> Result<Action, ApiError> {
    let (table, mut spreads) = {
        let index = context.shared.index.lock();
        let Some(Record::Table(table)) = index.get(&TABLE, id.namespace(), id.name()) else {
            return Ok(Action::await_change());
        };
        let spreads =
            index.spreads(id.namespace()).map(|(id, spread)| (id.name().to_owned(), spread.clone()));
        (table.clone(), spreads.collect::<BTreeMap<String, Arc<Spread>>>())
    };
    // The garbage collector removes the children.
    if table.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let previous = table.status.clone().unwrap_or_default();
    let announce = |event: Event| context.events.publish(&table.object_ref(&()), event);
    let (mut statuses, mut names, mut outcome) = (Vec::new(), HashSet::new(), Ok(Action::await_change()));
    for entry in &table.spec.0 {
        let child = spreads.remove(&entry.name);
        let (reason, message) = if !is_entry_name(&entry.name) || !names.insert(&entry.name) {
            ("InvalidSpec", format!("The name {:?} is invalid or repeated", entry.name))
        } else if child.as_ref().is_some_and(|child| !owns(&table, child)) {
            (
                "NameConflict",
                format!("PodSubnetTopologySpread {} exists and does not belong to this Table", entry.name),
            )
        } else {
            match reconcile_child(&context, &table, entry, child.as_deref()).await {
                Ok(status) => {
                    statuses.push(status);
                    continue;
                }
                Err(error) if error.is_stale_write() => {
                    return Err(error);
                }
                Err(error) => {
                    outcome = Err(error.clone());
                    ("WriteFailed", error.to_string())
                }
            }
        };
        let before = previous.0.get(statuses.len()).map_or(&[][..], |status| &status.conditions);
        let ready = condition(
            "Ready",
            finding(false, reason, message),
            before,
            table.metadata.generation.unwrap_or_default(),
            wall_clock(),
        );
        if before.first().is_none_or(|before| before.reason != reason) {
            announce(Event::warning(reason, ready.message.clone()));
        }
        statuses.push(SpreadStatus {
            name: entry.name.clone(),
            conditions: vec![ready],
            ..SpreadStatus::default()
        });
    }
    for (name, dropped) in spreads.iter().filter(|(_, spread)| owns(&table, spread)) {
        let preconditions = json!({"uid": dropped.object.metadata.uid});
        if context
            .api(&SPREAD, id.namespace())
            .delete(name, preconditions, Propagation::Background)
            .await?
            .is_some()
        {
            announce(Event::normal("CleanPSTS", format!("Deleted PodSubnetTopologySpread {name}")));
        }
    }
    if statuses != previous.0 {
        context.write_status(&TABLE, &*table, &TableStatus(statuses)).await?;
    }
    outcome
}

/// Returns the child's status, or an empty one while it has none for this entry.
async fn reconcile_child(
    context: &Context,
    table: &PodSubnetTopologySpreadTable,
    entry: &SpreadSpec,
    child: Option<&Spread>,
) -> Result<SpreadStatus, ApiError> {
    let objects = context.api(&SPREAD, table.metadata.namespace.as_deref().unwrap_or_default());
    let pending = SpreadStatus { name: entry.name.clone(), ..SpreadStatus::default() };
    match child {
        Some(child) if child.object.spec == *entry => return Ok(child.status().unwrap_or(pending)),
        Some(child) => {
            let changed = PodSubnetTopologySpread { spec: entry.clone(), ..child.object.clone() };
            objects.update(&entry.name, &json!(changed)).await?
        }
        None => {
            let mut child = PodSubnetTopologySpread::new(&entry.name, entry.clone());
            let mut owner = table.controller_owner_ref(&()).unwrap_or_default();
            owner.block_owner_deletion = Some(true);
            child.metadata.owner_references = Some(vec![owner]);
            objects.create(&json!(child)).await?
        }
    };
    Ok(pending)
}

fn owns(table: &PodSubnetTopologySpreadTable, spread: &Spread) -> bool {
    let mut owners = spread.object.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.controller == Some(true) && Some(&owner.uid) == table.metadata.uid.as_ref())
}
