//! Counts pods by the pool they were pinned to, including those admitted a moment ago that the pod
//! cache has not seen yet. Without the latter, a burst would all land in one zone.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

/// An admitted pod that has not appeared by then was refused by something else.
const TICKET_LIFE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub namespace: String,
    pub spread: String,
    /// The UID of the pod's controller, if it has one.
    pub owner: String,
    pub pool: String,
}

#[derive(Default)]
pub struct Reservations {
    counts: HashMap<String, i64>,
    tickets: HashMap<String, Reservation>,
    issued: VecDeque<(Instant, String)>,
}

impl Reservation {
    /// Among its controller's pods, and among all of its PodSubnetTopologySpread.
    fn keys(&self) -> [String; 2] {
        let all = format!("{}/{}/{}", self.pool, self.namespace, self.spread);
        [format!("{all}/{}", self.owner), all]
    }
}

impl Reservations {
    pub fn count(&mut self, reservation: &Reservation, change: i64) {
        reservation.keys().into_iter().for_each(|key| self.add(key, change));
    }

    fn add(&mut self, key: String, change: i64) {
        let count = self.counts.remove(&key).unwrap_or(0) + change;
        if count != 0 {
            self.counts.insert(key, count);
        }
    }

    /// How many siblings, and how many pods in all, are in the pool already.
    pub fn load(&self, reservation: &Reservation) -> [i64; 2] {
        reservation.keys().map(|key| self.counts.get(&key).copied().unwrap_or(0))
    }

    /// Addresses promised to pods that do not exist yet.
    pub fn promised(&self, pool: &str) -> u64 {
        self.counts.get(pool).map_or(0, |count| count.unsigned_abs())
    }

    pub fn reserve(&mut self, ticket: &str, reservation: Reservation, now: Instant) {
        self.redeem(ticket);
        self.count(&reservation, 1);
        self.add(reservation.pool.clone(), 1);
        self.tickets.insert(ticket.into(), reservation);
        self.issued.push_back((now, ticket.into()));
    }

    pub fn redeem(&mut self, ticket: &str) {
        if let Some(reservation) = self.tickets.remove(ticket) {
            self.count(&reservation, -1);
            self.add(reservation.pool, -1);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some((_, ticket)) = self.issued.pop_front_if(|(time, _)| *time + TICKET_LIFE <= now) {
            self.redeem(&ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_counts_until_its_pod_appears_or_it_expires() {
        let reservation =
            Reservation { namespace: "n".into(), spread: "s".into(), owner: "o".into(), pool: "p".into() };
        let (mut pins, now) = (Reservations::default(), Instant::now());
        pins.reserve("created", reservation.clone(), now);
        pins.reserve("refused", reservation.clone(), now);
        assert_eq!((pins.load(&reservation), pins.promised("p")), ([2, 2], 2));
        pins.redeem("created");
        pins.count(&reservation, 1);
        pins.expire(now + TICKET_LIFE);
        assert_eq!((pins.load(&reservation), pins.promised("p")), ([1, 1], 0));
    }
}
