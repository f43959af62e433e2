//! Feeds the index from watches, and runs the reconcilers for whatever that makes out of date.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use tokio::{
    sync::mpsc,
    task::{JoinError, JoinSet},
};
use tracing::Instrument;

pub use super::context::Context;
use super::{
    cni::WatchedKind,
    exempt_namespaces,
    kinds::{OWN_KINDS, SPREAD, SUBNET, TABLE, foreign_kinds},
    records::Record,
    work_queue::Work,
};
use crate::{
    api::object_id::{GroupKind, ObjectId},
    k8s::{
        error::{ApiError, Class},
        informer::{Change, Filter, Informer},
        leadership::Leadership,
    },
    telemetry::probes::Part,
    util::backoff::{Backoff, Retry},
};

/// For Subnets, which may wait on a cloud, and again for everything else.
const CONCURRENCY: usize = 4;
const RETRY: Backoff = Backoff::new(200, 30);
/// Counts are refreshed at most once a second, and at most fifty objects a second.
const LAZY_PAUSE: Duration = Duration::from_secs(1);
const LAZY_PAUSE_EACH: Duration = Duration::from_millis(20);

type Update = (WatchedKind, Change<Option<Record>>);

struct Controller {
    context: Arc<Context>,
    readiness: Part,
    leads: bool,
    updates: mpsc::UnboundedSender<Update>,
    watches: JoinSet<()>,
    unlisted: HashSet<GroupKind<'static>>,
    watches_foreign_kinds: bool,
    hooked: Option<BTreeSet<String>>,
    work: Work,
    lazy_at: Instant,
    poll_at: Option<Instant>,
    running: HashSet<ObjectId>,
    retries: HashMap<ObjectId, Retry>,
    retry_at: BTreeSet<(Instant, ObjectId)>,
    tasks: JoinSet<(ObjectId, Result<(), ApiError>)>,
}

/// Runs until a task crashes.
pub async fn run(context: Context, leadership: Arc<Leadership>, readiness: Part) -> JoinError {
    let mut role = leadership.subscribe();
    let (updates, mut inbox) = mpsc::unbounded_channel();
    let mut hooked = context.shared.hooked.subscribe();
    let mut controller = Controller {
        poll_at: context.cloud.as_ref().map(|cloud| Instant::now() + cloud.interval),
        context: Arc::new(context),
        readiness,
        leads: leadership.leads(),
        updates,
        watches: JoinSet::new(),
        unlisted: HashSet::new(),
        watches_foreign_kinds: false,
        hooked: None,
        work: Work::default(),
        lazy_at: Instant::now(),
        running: HashSet::new(),
        retries: HashMap::new(),
        retry_at: BTreeSet::new(),
        tasks: JoinSet::new(),
    };
    OWN_KINDS.into_iter().for_each(|source| controller.watch(source));
    loop {
        let timer = OptionFuture::from(
            controller.dispatch(Instant::now()).map(|time| tokio::time::sleep_until(time.into())),
        );
        tokio::select! {
            Some((source, change)) = inbox.recv() => controller.take_in(source, change),
            Ok(()) = hooked.changed() => controller.take_hooked(hooked.borrow_and_update().clone()),
            Ok(()) = role.changed() => controller.take_role(leadership.leads()),
            Some(Err(crash)) = controller.watches.join_next() => return crash,
            Some(result) = controller.tasks.join_next() => match result {
                Ok((id, result)) => controller.finish(id, result),
                Err(crash) => return crash,
            },
            Some(()) = timer => {}
        }
    }
}

impl Controller {
    fn watch(&mut self, source: WatchedKind) {
        let (updates, backend) = (self.updates.clone(), self.context.shared.settings.cni);
        let reduce = move |object: &serde_json::Value| (source.reduce)(object, backend);
        let report = move |change| drop(updates.send((source, change)));
        self.unlisted.insert(source.kind);
        let mut informer =
            Informer::start(&self.context.client, source.resource(), Filter::all(), reduce, report);
        self.watches.spawn(async move { crate::util::task::joined(Err(informer.crashed().await)) });
    }

    fn take_in(&mut self, source: WatchedKind, change: Change<Option<Record>>) {
        let shared = self.context.shared.clone();
        let is_own = OWN_KINDS.iter().any(|own| own.kind == source.kind);
        let mut index = shared.index.lock();
        let (id, record) = match change {
            Change::Applied(id, record) => (Some(id), record),
            Change::Deleted(id, _) => (Some(id), None),
            Change::Listed(records) => {
                index.replace(&source, records);
                self.unlisted.remove(&source.kind);
                self.work.add_everything(&index);
                (None, None)
            }
            // A CNI's kinds may be missing because a release has yet to install them.
            Change::Failed(error) if error.class == Class::NotFound && !is_own => {
                if self.unlisted.remove(&source.kind) {
                    tracing::warn!(
                        group = source.kind.0,
                        kind = source.kind.1,
                        "the API server does not serve this kind yet"
                    );
                    self.work.add_everything(&index);
                }
                (None, None)
            }
            Change::Failed(error) => {
                if self.unlisted.contains(&source.kind) {
                    self.readiness.stuck(error.about_listing(source.kind.1));
                    if error.class == Class::NotFound && source.kind == SPREAD.kind {
                        shared.namespaces.send_if_modified(|known| known.replace(BTreeSet::new()).is_none());
                    }
                }
                return;
            }
        };
        if let Some(id) = &id {
            let old = index.set(id, record.clone());
            self.work.add_change(&index, id, old.as_ref(), record.as_ref());
        }
        if is_own && !self.watches_foreign_kinds && index.all(&source).next().is_some() {
            self.watches_foreign_kinds = true;
            foreign_kinds(index.backend).into_iter().for_each(|source| self.watch(source));
        }
        // Placing a pod needs no Table.
        index.synced = self.unlisted.iter().all(|kind| *kind == TABLE.kind);
        if self.unlisted.is_empty() {
            self.readiness.done();
        }
        if source.kind == SPREAD.kind {
            let exempt = exempt_namespaces(&shared.namespace);
            shared.namespaces.send_if_modified(|known| {
                let is_known =
                    |id: &ObjectId| known.as_ref().is_some_and(|known| known.contains(id.namespace()));
                if id
                    .as_ref()
                    .is_some_and(|id| is_known(id) == index.spreads(id.namespace()).next().is_some())
                {
                    return false;
                }
                let namespaces = index
                    .all(&SPREAD)
                    .map(|(id, _)| id.namespace())
                    .filter(|namespace| !exempt.contains(namespace));
                let namespaces = Some(namespaces.map(String::from).collect());
                std::mem::replace(known, namespaces) != *known
            });
        }
        drop(index);
        shared.changed.send_replace(());
    }

    fn take_hooked(&mut self, hooked: Option<BTreeSet<String>>) {
        let (before, now) = (self.hooked.take().unwrap_or_default(), hooked.clone().unwrap_or_default());
        let index = self.context.shared.index.lock();
        for namespace in before.symmetric_difference(&now) {
            self.context.proven.lock().remove(namespace);
            self.work.urgent.extend(index.spreads(namespace).map(|(id, _)| id.clone()));
        }
        self.hooked = hooked;
    }

    fn take_role(&mut self, leads: bool) {
        self.leads = leads;
        self.context.metrics.forget_subnets();
        self.work.add_everything(&self.context.shared.index.lock());
    }

    /// Starts what is due, and returns when something next will be.
    fn dispatch(&mut self, now: Instant) -> Option<Instant> {
        if !self.leads {
            self.work = Work::default();
            return None;
        } else if !self.context.shared.index.lock().synced || self.hooked.is_none() {
            return None;
        }
        while self.retry_at.first().is_some_and(|(time, _)| *time <= now) {
            self.work.urgent.extend(self.retry_at.pop_first().map(|(_, id)| id));
        }
        if let Some(cloud) =
            self.context.cloud.as_ref().filter(|_| self.poll_at.is_some_and(|time| time <= now))
        {
            (self.poll_at, self.work.recount) = (Some(now + cloud.interval), true);
        }
        let has_lazy = |work: &Work| work.recount || !work.lazy.is_empty();
        if has_lazy(&self.work) && self.lazy_at <= now {
            self.lazy_at = now + LAZY_PAUSE.max(LAZY_PAUSE_EACH * self.work.lazy.len() as u32);
            self.work.urgent.append(&mut self.work.lazy);
            if std::mem::take(&mut self.work.recount) {
                self.work
                    .urgent
                    .extend(self.context.shared.index.lock().all(&SUBNET).map(|(id, _)| id.clone()));
            }
        }
        for subnets in [true, false] {
            let is_in_lane = |id: &&ObjectId| id.is(SUBNET.kind) == subnets;
            let free = CONCURRENCY.saturating_sub(self.running.iter().filter(is_in_lane).count());
            // Subnets sort after the other two kinds.
            let lane = if subnets {
                self.work.urgent.range(SUBNET.id("", "")..)
            } else {
                self.work.urgent.range(..SUBNET.id("", ""))
            };
            let next: Vec<ObjectId> =
                lane.filter(|id| !self.running.contains(id)).take(free).cloned().collect();
            next.into_iter().for_each(|id| self.start(id));
        }
        let lazy = has_lazy(&self.work).then_some(self.lazy_at);
        [lazy, self.poll_at, self.retry_at.first().map(|(time, _)| *time)].into_iter().flatten().min()
    }

    fn start(&mut self, id: ObjectId) {
        self.work.urgent.remove(&id);
        self.running.insert(id.clone());
        let (context, span) = (self.context.clone(), tracing::info_span!("reconcile", object = %id));
        self.tasks.spawn(async move { (id.clone(), context.reconcile(&id).await) }.instrument(span));
    }

    fn finish(&mut self, id: ObjectId, result: Result<(), ApiError>) {
        self.running.remove(&id);
        self.retry_at.retain(|(_, waiting)| *waiting != id);
        let outcome = if result.is_ok() { "success" } else { "error" };
        self.context.metrics.subnet_reconciles.with_label_values(&[id.group_kind().1, outcome]).inc();
        let Err(error) = result else {
            self.retries.remove(&id);
            return;
        };
        // The index was behind; the retry will find it caught up.
        if !matches!(error.class, Class::Conflict | Class::AlreadyExists) {
            tracing::warn!(object = %id, %error, "cannot reconcile; will try again");
        }
        let (now, retry) =
            (Instant::now(), self.retries.entry(id.clone()).or_insert_with(|| Retry::new(RETRY)));
        retry.fail(now);
        self.retry_at.extend(retry.pending(now).map(|time| (time, id)));
    }
}
