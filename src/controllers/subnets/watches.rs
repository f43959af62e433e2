//! Fills the index from the informers, on every replica, and queues what each change makes out of date.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use tokio::{sync::watch, time::MissedTickBehavior};

use super::{
    claims,
    claims::Ticket,
    cni::{WatchedKind, cce, cce::Driver},
    context::Context,
    exempt_namespaces,
    index::Index,
    kinds::{OWN_KINDS, POD, SPREAD, SUBNET, TABLE, foreign_kinds},
    records::Record,
    triggers::Triggers,
};
use crate::{
    api::object_id::{GroupKind, ObjectId},
    k8s::{
        controller::Queue,
        error::Class,
        informer::{Change, Filter, IfMissing, InformerSet, SyncStatus},
        leadership::Role,
    },
    telemetry::probes::Part,
};

/// How often CCE's driver asks the cloud about a subnet.
const DRIVER_INTERVAL: Duration = Duration::from_secs(20);

pub struct Queues {
    pub subnets: Queue,
    pub spreads: Queue,
    pub tables: Queue,
    pub gates: Queue,
}

impl Queues {
    fn add(&self, id: ObjectId) {
        match id.group_kind() {
            kind if kind == SUBNET.kind => self.subnets.add(id),
            kind if kind == SPREAD.kind => self.spreads.add(id),
            kind if kind == POD.kind => self.gates.add(id),
            _ => self.tables.add(id),
        }
    }
}

pub struct Watches {
    context: Arc<Context>,
    queues: Queues,
    informers: InformerSet<Option<Record>>,
    watched: Vec<WatchedKind>,
    /// The namespaces that the pod hook was last known to cover.
    hooked: BTreeSet<String>,
    triggers: Triggers,
}

impl Watches {
    pub fn start(context: Arc<Context>, queues: Queues, readiness: Part) -> Self {
        let mut watches = Self {
            informers: InformerSet::new(context.client.clone(), readiness),
            context,
            queues,
            watched: Vec::new(),
            hooked: BTreeSet::new(),
            triggers: Triggers::default(),
        };
        OWN_KINDS.into_iter().for_each(|watched| watches.watch(watched, IfMissing::Wait));
        watches
    }

    pub async fn run(mut self, mut role: watch::Receiver<Role>) {
        let mut hooked = self.context.shared.hooked.subscribe();
        hooked.mark_changed();
        // A cloud cannot be watched.
        let mut cloud_poll = self.context.cloud.as_ref().map(|cloud| {
            let mut poll = tokio::time::interval_at((Instant::now() + cloud.interval).into(), cloud.interval);
            poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
            poll
        });
        loop {
            let next_batch = self.queue_what_is_due().map(|time| tokio::time::sleep_until(time.into()));
            tokio::select! {
                (kind, change) = self.informers.next() => self.on_change(kind, change),
                Ok(()) = hooked.changed() => {
                    let namespaces = hooked.borrow_and_update().clone();
                    self.on_hooked(namespaces.unwrap_or_default());
                }
                Ok(()) = role.changed() => {
                    if *role.borrow_and_update() != Role::Leader {
                        self.context.metrics.forget_subnets();
                    }
                }
                Some(_) = OptionFuture::from(cloud_poll.as_mut().map(|poll| poll.tick())) => {
                    self.triggers.add_recount();
                }
                Some(()) = OptionFuture::from(next_batch) => {}
            }
        }
    }

    fn watch(&mut self, watched: WatchedKind, if_missing: IfMissing) {
        let backend = self.context.shared.settings.cni;
        self.informers
            .start(&watched, Filter::all(), if_missing, move |object| (watched.reduce)(object, backend));
        self.watched.push(watched);
    }

    /// Returns when more will be due.
    fn queue_what_is_due(&mut self) -> Option<Instant> {
        if !self.context.has_synced() {
            return None;
        }
        let due = self.triggers.take_due(&self.context.shared.index.lock(), Instant::now());
        due.into_iter().for_each(|id| self.queues.add(id));
        self.triggers.next_batch()
    }

    fn on_change(&mut self, kind: GroupKind<'static>, change: Change<Option<Record>>) {
        let Some(watched) = self.watched.iter().find(|watched| watched.kind == kind).copied() else { return };
        let shared = self.context.shared.clone();
        let mut index = shared.index.lock();
        match change {
            Change::Applied(id, record) => self.store(&mut index, &id, record),
            Change::Deleted(id, _) => self.store(&mut index, &id, None),
            Change::Listed(records) => {
                if self.informers.status(kind).is_some_and(SyncStatus::is_missing) {
                    tracing::warn!(
                        group = kind.0,
                        kind = kind.1,
                        "the API server does not serve this kind yet"
                    );
                }
                if let Some(served) = self.informers.served(kind).filter(|_| kind == cce::SPREAD.kind) {
                    index.set_driver(if served.group == cce::V2 { Driver::V2 } else { Driver::V1 });
                }
                // What was deleted unseen is only in the index as it was.
                self.triggers.add_everything(&index);
                index.replace(&watched, records);
                self.triggers.add_everything(&index);
                if kind == SPREAD.kind {
                    self.publish_namespaces(&index);
                }
            }
            // Registration waits for the namespaces, and without the CRD there are none.
            Change::Failed(error) if error.class == Class::NotFound && kind == SPREAD.kind => {
                return self.publish_namespaces(&index);
            }
            Change::Failed(_) => return,
        }
        let watches_only_own_kinds = self.watched.len() == OWN_KINDS.len();
        if watches_only_own_kinds && index.all(&watched).next().is_some() {
            // A CNI's kinds may be missing because a release has yet to install them.
            foreign_kinds(index.backend)
                .into_iter()
                .for_each(|watched| self.watch(watched, IfMissing::Empty));
        }
        // Placing a pod needs no Table.
        index.synced = self.informers.unsynced().all(|kind| kind == TABLE.kind);
        drop(index);
        shared.changed.send_replace(());
    }

    fn store(&mut self, index: &mut Index, id: &ObjectId, record: Option<Record>) {
        let old = index.set(id, record.clone());
        // A cloud's count is some seconds old, so a pod that gets its address goes on claiming one for a while.
        if let (Some(Record::Pod(old)), Some(Record::Pod(new))) = (&old, &record)
            && index.backend.discovers_subnets()
            && old.placed.is_some()
            && old.addresses.len() < new.addresses.len()
        {
            let lag = self.context.cloud.as_ref().map_or(DRIVER_INTERVAL, |cloud| cloud.interval) * 2;
            index.claims.expire(Instant::now());
            index.claims.reserve(
                Ticket::Addressed(new.uid),
                claims::of_pod(id, old, index.backend),
                Instant::now() + lag,
            );
        }
        self.triggers.add_change(index, id, old.as_ref(), record.as_ref());
        if id.is(SPREAD.kind) && old.is_some() != record.is_some() {
            let is_first_or_last = index.spreads(id.namespace()).all(|(other, _)| other == id);
            if is_first_or_last {
                self.publish_namespaces(index);
            }
        }
    }

    /// Tells the pod hook which namespaces to register for.
    fn publish_namespaces(&self, index: &Index) {
        let shared = &self.context.shared;
        let exempt = exempt_namespaces(&shared.namespace);
        let namespaces = index.all(&SPREAD).map(|(id, _)| id.namespace());
        let namespaces = Some(namespaces.filter(|name| !exempt.contains(name)).map(String::from).collect());
        shared.namespaces.send_if_modified(|known| std::mem::replace(known, namespaces) != *known);
    }

    fn on_hooked(&mut self, hooked: BTreeSet<String>) {
        let index = self.context.shared.index.lock();
        for namespace in self.hooked.symmetric_difference(&hooked) {
            self.context.proven.lock().remove(namespace);
            self.triggers.urgent.extend(index.spreads(namespace).map(|(id, _)| id.clone()));
        }
        self.hooked = hooked;
    }
}
