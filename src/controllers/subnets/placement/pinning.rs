//! Chooses one subnet for a pod whose CNI assigns its address before it has a node.

use std::time::Duration;

use super::{Case, Placement, Wait};
use crate::{
    controllers::subnets::{
        claims::{Claim, Pin},
        cni::Usable,
    },
    util::json::Json,
};

/// By then every replica has counted the pod, and no later one is sent to take its address.
const SETTLED: Duration = Duration::from_secs(3);

/// The pod must name a subnet from the start, or it would get the default one. So where addresses are few,
/// only its zone waits for the leader.
pub fn pin<'a>(case: &Case<'a, '_>) -> Result<Placement<'a>, String> {
    let subnet = choose(case).ok_or_else(|| {
        format!("the pod's node affinity or volumes exclude every zone in which {} has a subnet", case.id)
    })?;
    let wait = match subnet.free {
        ..=0 => Some(case.full(&case.reach().allowed())),
        free => case.is_scarce(free).then_some(Wait::Turn),
    };
    let zones = if wait.is_some() { Vec::new() } else { vec![subnet.zone] };
    Ok(Placement { zones, wait, ..naming(case, subnet) })
}

/// Lets a pod go once its address is certain, and moves it if its subnet has filled up first.
pub fn confirm<'a>(case: &Case<'a, '_>, waited: Duration) -> Placement<'a> {
    let (index, metadata) = (case.index, &case.pod["metadata"]);
    let named = index.backend.named_by(&metadata["annotations"]).pop().unwrap_or_default();
    let go = || Placement { zones: index.zones_of_pool(&named), ..case.matched() };
    let pod = index.pod(case.applicant.namespace, metadata["name"].text());
    if pod.is_some_and(|pod| !pod.addresses.is_empty()) {
        return go();
    }
    let mut subnets = case.zones.0.values().flat_map(|zone| zone.subnets(None));
    match subnets.find(|subnet| subnet.pool == named) {
        // Its own claim is among those counted.
        Some(subnet) if subnet.free >= 0 && waited >= SETTLED => go(),
        // The CNI may be giving it an address this moment.
        Some(subnet) if index.usable(subnet.name).is_ok_and(|unclaimed| unclaimed.free > 0) => {
            case.waiting(Wait::Turn)
        }
        _ => match choose(case).filter(|subnet| subnet.free > 0) {
            Some(subnet) => Placement { wait: Some(Wait::Turn), ..naming(case, subnet) },
            None => case.waiting(case.full(&case.reach().allowed())),
        },
    }
}

/// Of the zones that suit the pod best and have room, that with the fewest of its siblings, then of all pods.
fn choose<'c, 'a>(case: &'c Case<'a, '_>) -> Option<&'c Usable<'a>> {
    let reach = case.reach();
    let candidates = |names: Vec<&str>, least: i64| {
        let zones = names.into_iter().filter_map(|name| case.zones.0.get(name));
        zones.filter(|zone| zone.free >= least).map(|zone| zone.subnets(None)).collect::<Vec<_>>()
    };
    let tiers = [1, i64::MIN]
        .into_iter()
        .flat_map(|least| [candidates(reach.served(), least), candidates(reach.likely(), least)]);
    let load = |subnets: &Vec<&Usable>| {
        let pins = subnets.iter().map(|subnet| Pin::both(case.id, case.applicant.owner, subnet.pool));
        pins.map(|pins| pins.map(|pin| case.index.claims.pinned(&pin)))
            .fold([0, 0], |sum, load| [sum[0] + load[0], sum[1] + load[1]])
    };
    tiers.into_iter().find_map(|zones| zones.into_iter().min_by_key(load))?.first().copied()
}

fn naming<'a>(case: &Case<'a, '_>, subnet: &Usable) -> Placement<'a> {
    let pod = (case.applicant.namespace, case.pod["metadata"]["name"].text());
    let address =
        Claim::address(case.index.backend, pod, Some(case.id.clone()), "", vec![subnet.pool.into()]);
    let pins = Pin::both(case.id, case.applicant.owner, subnet.pool).map(Claim::Pin);
    Placement {
        annotations: case.annotate(&[subnet]),
        claims: pins.into_iter().chain([address]).collect(),
        ..case.matched()
    }
}
