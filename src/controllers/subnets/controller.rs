//! Starts the controllers of Subnets, PodSubnetTopologySpreads, Tables and gated pods, and the watches that feed them.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

pub use super::context::Context;
use super::{
    cni::WatchedKind,
    kinds::{POD, SPREAD, SUBNET, TABLE},
    reconcile::{gate, spread, subnet, table},
    triggers::Triggers,
    watches::{Queues, Watches},
};
use crate::{
    api::object_id::ObjectId,
    k8s::{controller::Controller, leadership::Leadership},
    telemetry::probes::Part,
};

const CONCURRENCY: u16 = 4;
/// A Table's status repeats those of its children, which are written in bursts.
const TABLE_DEBOUNCE: Duration = Duration::from_millis(200);
/// Any change may make room for a pod, and changes come in bursts.
const GATE_DEBOUNCE: Duration = Duration::from_millis(20);

pub fn start(context: Context, leadership: &Arc<Leadership>, readiness: Part, tasks: &mut JoinSet<()>) {
    let context = Arc::new(context);
    let controller =
        || Controller::new(leadership, &context.metrics.subnet_reconciles).concurrency(CONCURRENCY);
    let (subnets, spreads, tables) = (controller(), controller(), controller().debounce(TABLE_DEBOUNCE));
    let gates = controller().debounce(GATE_DEBOUNCE);
    let queues = Queues {
        subnets: subnets.queue(),
        spreads: spreads.queue(),
        tables: tables.queue(),
        gates: gates.queue(),
    };
    tasks.spawn(Watches::start(context.clone(), queues, readiness).run(leadership.subscribe()));
    tasks.spawn(subnets.run(subnet::reconcile, |context| all_keys(context, &SUBNET), context.clone()));
    tasks.spawn(spreads.run(spread::reconcile, |context| all_keys(context, &SPREAD), context.clone()));
    tasks.spawn(gates.run(gate::reconcile, |context| all_keys(context, &POD), context.clone()));
    tasks.spawn(tables.run(table::reconcile, |context| all_keys(context, &TABLE), context));
}

/// None before the caches have synced; the watches add them then.
fn all_keys(context: &Context, watched: &WatchedKind) -> Vec<ObjectId> {
    let mut triggers = Triggers::default();
    if context.has_synced() {
        triggers.add_everything(&context.shared.index.lock());
    }
    triggers.urgent.into_iter().filter(|id| id.is(watched.kind)).collect()
}
