//! What each node can get of a pool that serves only some nodes, or is cut into blocks.

use std::collections::HashMap;

use crate::controllers::subnets::{
    cni::Usable,
    index::Index,
    records::{BlockRules, Limit},
};

/// More addresses than the pods of any node take.
const PLENTY: u64 = 256;

/// For each node of the zone, how many pods the zone can take before one on that node could go without an
/// address. `None` if all nodes can get all addresses. `claimed` has the pods that are on their way, by node.
pub fn room<'a>(
    index: &'a Index,
    subnet: &Usable,
    claimed: &HashMap<&str, i64>,
) -> Option<HashMap<&'a str, i64>> {
    let (pool, nodes) = (index.pool(subnet.name).filter(|_| !index.is_offline)?, index.nodes_in(subnet.zone));
    if pool.limits.nodes != Limit::Any {
        let served = nodes.filter(|(name, node)| pool.limits.nodes.allows(name, &node.labels));
        return Some(served.map(|(name, _)| (name, i64::MAX)).collect());
    }
    let (blocks, BlockRules { may_borrow, most_per_node }) = pool.blocks.zip(index.block_rules())?;
    let size = (1u64 << blocks.host_bits.min(32)) - blocks.lost;
    let has_low_limit = most_per_node.saturating_mul(size) < PLENTY;
    if may_borrow && !has_low_limit {
        return None;
    }
    let count = nodes.clone().count() as u64;
    let used = index.block_use(subnet.name, if has_low_limit { u64::MAX } else { 2 * count + PLENTY });
    // A node may get the very blocks that the reservations are in. Each still has an address.
    let least_in = |blocks: u64| blocks.saturating_mul(size).saturating_sub(used.reserved).max(blocks);

    // Pods that are on their way fill their node's blocks first, and then make it take new ones.
    let after_claims = |(name, _): (&'a str, _)| {
        let (owned, free) = used.nodes.get(name).copied().unwrap_or_default();
        let arriving = claimed.get(name).map_or(0, |pods| pods.unsigned_abs());
        let lacking = arriving.saturating_sub(free);
        let needed = lacking.saturating_add(used.reserved).div_ceil(size).min(lacking);
        (name, owned + needed, free.saturating_add(least_in(needed)).saturating_sub(arriving), needed)
    };
    let nodes: Vec<_> = nodes.map(after_claims).collect();
    let unassigned = used.unassigned.checked_sub(nodes.iter().map(|(.., needed)| needed).sum());
    // At worst each pod lands on another node, and takes a whole block from the rest.
    let shared =
        unassigned.map_or(0, |blocks| blocks.max(least_in(blocks.saturating_add(1).saturating_sub(count))));
    let room = |(name, owned, free, needed): (&'a str, u64, u64, u64)| {
        let allowed = least_in(most_per_node.saturating_sub(owned));
        let room = match (may_borrow, unassigned) {
            (true, _) => free.saturating_add(allowed),
            (false, None) if needed > 0 => 0,
            (false, _) => free.saturating_add(allowed.min(shared)),
        };
        (name, room.try_into().unwrap_or(i64::MAX))
    };
    Some(nodes.into_iter().map(room).collect())
}
