//! Evaluates a soak's PromQL checks, round after round. `rollout::soak` decides what follows.

pub mod check;

use std::{path::PathBuf, time::Duration};

use check::Check;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::{
    api::cluster_version::Soak,
    source::prometheus,
    util::{http_client, task::Task},
};

const DEADLINE: Duration = Duration::from_secs(10);
const ROUNDS: u32 = 20;
const INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// New pods have not been scraped yet when a soak begins, and Prometheus may be restarting.
const ROUNDS_WITHOUT_ANSWER: u32 = 3;
/// The most rounds that a new leader makes up for. They are spread over the time that it missed.
const ROUNDS_MADE_UP: u32 = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Checks {
    #[default]
    Running,
    /// They have held up to the end. They go on while the soak waits for a gate.
    Passed,
    Failed(String),
}

/// Follows one soak from its start.
pub struct Watcher {
    pub of: (Soak, Timestamp),
    checks: watch::Receiver<Checks>,
    _task: Task<()>,
}

impl Watcher {
    pub fn new(
        soak: Soak,
        start: Timestamp,
        settings: prometheus::Settings,
        ca_file: Option<PathBuf>,
    ) -> Self {
        let (sender, checks) = watch::channel(Checks::Running);
        let of = (soak.clone(), start);
        let work = async move {
            let Err(why) = follow(&soak, start, &settings, ca_file, &sender).await;
            sender.send_replace(Checks::Failed(why));
        };
        Self { of, checks, _task: Task::spawn(work) }
    }

    pub fn checks(&self) -> Checks {
        self.checks.borrow().clone()
    }

    pub async fn changed(&mut self) {
        if self.checks.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// Stored times were rounded down to a second.
pub fn end(soak: &Soak, start: Timestamp) -> Timestamp {
    start.saturating_add(soak.length() + Duration::from_secs(1)).unwrap_or(start)
}

async fn follow(
    soak: &Soak,
    start: Timestamp,
    settings: &prometheus::Settings,
    ca_file: Option<PathBuf>,
    told: &watch::Sender<Checks>,
) -> Result<std::convert::Infallible, String> {
    let checks = check::parse_all(soak).map_err(|errors| errors.to_string())?;
    let client = http_client::client(ca_file.as_deref())?;
    // An error is a check that is false. Otherwise, why one could not be evaluated.
    let round = async |time: Option<Timestamp>| {
        let judge = async |check: Check| {
            let answer =
                tokio::time::timeout(DEADLINE, prometheus::evaluate(&client, settings, &check.query, time))
                    .await;
            check.judge(answer.unwrap_or(Err("Prometheus did not answer in time".into())), time)
        };
        let verdicts: Vec<_> =
            stream::iter(checks.clone()).map(judge).buffered(prometheus::CONCURRENCY).collect().await;
        Ok::<_, String>(verdicts.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().next())
    };
    let (interval, mut end) = ((soak.length() / ROUNDS).clamp(INTERVALS.0, INTERVALS.1), end(soak, start));
    let (mut missed, mut silent) = (missed(start, Timestamp::now(), interval), 0);
    loop {
        let began = Timestamp::now();
        if let Some(why) = round(None).await? {
            silent += 1;
            if silent == ROUNDS_WITHOUT_ANSWER {
                return Err(why);
            }
            tokio::time::sleep(interval).await;
            // Time with no answer was not under watch.
            end = end.saturating_add(Timestamp::now().duration_since(began)).unwrap_or(end);
            continue;
        }
        silent = 0;
        // Nobody may have been looking, but Prometheus remembers.
        for time in std::mem::take(&mut missed) {
            round(Some(time)).await?;
        }
        let left = Duration::try_from(end.duration_since(Timestamp::now())).unwrap_or_default();
        if end <= began {
            told.send_replace(Checks::Passed);
        }
        tokio::time::sleep(if end <= began { interval } else { left.min(interval) }).await;
    }
}

/// An outage would fail the soak, and the version would never be tried again.
pub async fn check_prometheus(
    settings: &prometheus::Settings,
    ca_file: Option<PathBuf>,
) -> Result<(), String> {
    let client = http_client::client(ca_file.as_deref())?;
    let answer = prometheus::evaluate(&client, settings, "vector(1)", None).await;
    answer.map(drop).map_err(|why| format!("its soak could not be watched: {why}"))
}

/// The times of the rounds between the start and now.
fn missed(start: Timestamp, now: Timestamp, interval: Duration) -> Vec<Timestamp> {
    let gap = Duration::try_from(now.duration_since(start)).unwrap_or_default();
    let step = interval.max(gap / ROUNDS_MADE_UP);
    let times = (1..=ROUNDS_MADE_UP).filter_map(|round| start.checked_add(step * round).ok());
    times.take_while(|time| *time < now).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_leader_makes_up_for_a_bounded_number_of_rounds() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        for (now, expected) in
            [(-5, (0, None)), (30, (0, None)), (100, (3, Some(90))), (1_000_000, (99, Some(990_000)))]
        {
            let times = missed(at(0), at(now), Duration::from_secs(30));
            assert_eq!((times.len(), times.last().map(|time| time.as_second())), expected);
        }
    }
}
