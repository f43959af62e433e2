//! Gives a pod every zone that is sure to have an address for it. The scheduler chooses among them.

use std::time::Duration;

use super::{Case, Placement, Turn, Wait, reach::awaits_volume};
use crate::controllers::subnets::{
    claims::{Claim, Hold},
    room::Zone,
};

/// How long a pod waits for the scheduler to bind those before it, in case that leaves it one more zone.
const BINDING_TIMEOUT: Duration = Duration::from_secs(3);

pub fn grant<'a>(case: &Case<'a, '_>) -> Placement<'a> {
    let reach = case.reach();
    let (allowed, likely) = (reach.allowed(), reach.likely());
    let any_of = |names: &[&str], test: &dyn Fn(&Zone) -> bool| {
        names.iter().filter_map(|name| case.zones.0.get(name)).any(test)
    };
    let may_wait = matches!(case.turn, Turn::Gate { waited } if waited < BINDING_TIMEOUT);
    if allowed.is_empty() {
        return case.waiting(Wait::Stuck(
            "has a node affinity or a volume that excludes every zone with a subnet".into(),
        ));
    } else if any_of(&allowed, &|zone| zone.free > 0 && case.is_scarce(zone.unheld()))
        || (may_wait && any_of(&allowed, &|zone| zone.unheld() <= 0 && zone.unheld() + zone.scheduling > 0))
        || (any_of(&allowed, &|zone| zone.unheld() <= 0)
            && awaits_volume(case.index, case.applicant.namespace, case.pod))
    {
        return case.waiting(Wait::Turn);
    }

    // Pods that cannot be scheduled must not keep the last addresses from other workloads. Their own siblings
    // would get no further than they do.
    let tiers: [&dyn Fn(&Zone) -> bool; 2] =
        [&|zone| zone.unheld() > 0, &|zone| zone.unheld() + zone.parked_others > 0];
    let Some(has_room) = tiers.into_iter().find(|has_room| any_of(&likely, has_room)) else {
        return case.waiting(if any_of(&likely, &|zone| zone.free > zone.parked_siblings) {
            Wait::Turn
        } else if any_of(&likely, &|zone| zone.free > 0) {
            Wait::Stuck("needs an address, and the free ones are held for pods of its controller that cannot be scheduled".into())
        } else {
            case.full(if likely.is_empty() { &allowed } else { &likely })
        });
    };
    let granted = || case.zones.0.iter().filter(|(_, zone)| has_room(zone));
    let claim =
        |zone: &str| Claim::Zone { spread: case.id.clone(), zone: zone.into(), hold: Hold::Scheduling };
    Placement {
        zones: granted().map(|(name, _)| *name).collect(),
        barred: granted().flat_map(|(_, zone)| &zone.barred).copied().collect(),
        claims: granted().filter(|(name, _)| allowed.contains(name)).map(|(name, _)| claim(name)).collect(),
        ..case.scheduled()
    }
}
