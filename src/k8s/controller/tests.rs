use prometheus::Opts;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::k8s::{error::Class, leadership::Deadline};

/// A reconcile that lasts until the test gives its result.
type Call = (ObjectId, oneshot::Sender<Result<Action, ApiError>>);

const DONE: Result<Action, ApiError> = Ok(Action::await_change());

fn key(name: &str) -> ObjectId {
    ObjectId::new(("", "Widget"), "ns", name)
}

struct Rig {
    leadership: Arc<Leadership>,
    reconciles: IntCounterVec,
    queue: Queue,
    calls: mpsc::UnboundedReceiver<Call>,
    _task: AbortOnDropHandle<()>,
}

impl Rig {
    /// Its cache holds the one object `cached`.
    fn standby() -> Self {
        let leadership = Arc::new(Leadership::default());
        let reconciles = IntCounterVec::new(Opts::new("total", "help"), &["kind", "result"]).unwrap();
        let controller = Controller::new(&leadership, &reconciles).concurrency(2);
        let (queue, (sender, calls)) = (controller.queue(), mpsc::unbounded_channel());
        let reconcile = |id, calls: Arc<mpsc::UnboundedSender<Call>>| async move {
            let (finish, result) = oneshot::channel();
            calls.send((id, finish)).unwrap();
            result.await.unwrap_or(DONE)
        };
        let run = controller.run(reconcile, |_| vec![key("cached")], Arc::new(sender));
        Self { leadership, reconciles, queue, calls, _task: AbortOnDropHandle::new(tokio::spawn(run)) }
    }

    fn lead(&self) {
        self.leadership.extend(Deadline::after(Duration::from_secs(600)));
    }

    async fn expect(&mut self, name: &str) -> oneshot::Sender<Result<Action, ApiError>> {
        let (id, finish) =
            tokio::time::timeout(Duration::from_secs(20), self.calls.recv()).await.unwrap().unwrap();
        assert_eq!(id, key(name));
        finish
    }

    async fn expect_nothing(&mut self) {
        assert!(tokio::time::timeout(Duration::from_millis(50), self.calls.recv()).await.is_err());
    }
}

#[tokio::test]
async fn only_the_leader_reconciles_and_each_term_starts_from_the_cache() {
    let mut rig = Rig::standby();
    for _ in 0..2 {
        rig.queue.add(key("dropped"));
        rig.expect_nothing().await;
        rig.lead();
        let under_way = rig.expect("cached").await;
        rig.expect_nothing().await;
        rig.leadership.stand_by().await;
        assert!(under_way.is_closed() && rig.queue.is_empty());
    }
}

#[tokio::test]
async fn changes_during_a_reconcile_cost_one_more_and_hold_up_no_other_key() {
    let mut rig = Rig::standby();
    rig.lead();
    let first = rig.expect("cached").await;
    rig.queue.extend(["cached", "cached", "deleted", "cached"].map(key));
    rig.expect("deleted").await.send(DONE).unwrap();
    rig.expect_nothing().await;
    first.send(DONE).unwrap();
    rig.expect("cached").await.send(DONE).unwrap();
    rig.expect_nothing().await;
    assert!(rig.queue.is_empty());
}

#[tokio::test]
async fn a_failure_and_a_requeue_run_again_and_are_counted() {
    let mut rig = Rig::standby();
    rig.lead();
    for result in [Err(ApiError::new(Class::Denied, "")), Ok(Action::requeue(Duration::ZERO)), DONE] {
        rig.expect("cached").await.send(result).unwrap();
    }
    rig.expect_nothing().await;
    let count = |result| rig.reconciles.with_label_values(&["Widget", result]).get();
    assert_eq!((count("error"), count("success"), rig.queue.is_empty()), (1, 2, true));
}
