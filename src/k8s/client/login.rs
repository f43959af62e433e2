//! The credentials that all pools of a process share, renewed when they expire or are refused.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use kube::{Config, config::ExecConfig};

use super::exec_plugin;
use crate::{
    k8s::error::{ApiError, Class},
    util::task::off_thread,
};

/// Keeps a burst of refusals from running the plugin once each.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// So that nothing expires on its way to the server.
const EARLY: SignedDuration = SignedDuration::from_secs(10);

pub struct Login {
    /// Without the plugin.
    pub config: Config,
    plugin: Option<ExecConfig>,
    current: Arc<tokio::sync::Mutex<Option<Arc<Session>>>>,
    renewing_since: parking_lot::Mutex<Option<Instant>>,
}

/// The outcome of one renewal. Each pool connects anew for it, which also reads the files that it names.
pub struct Session {
    pub config: Result<Config, ApiError>,
    began: Instant,
    expires: Option<Timestamp>,
    is_refused: AtomicBool,
}

impl Login {
    pub fn new(mut config: Config) -> Self {
        let plugin = exec_plugin::take(&mut config.auth_info);
        Self { config, plugin, current: Arc::default(), renewing_since: Default::default() }
    }

    pub async fn session(self: &Arc<Self>) -> Result<Arc<Session>, ApiError> {
        let mut current = self.current.clone().lock_owned().await;
        if let Some(session) = current.as_ref().filter(|held| !held.is_over(Instant::now(), Timestamp::now()))
        {
            return Ok(session.clone());
        }
        // The thread has the lock, so a caller that gives up does not let a second plugin start.
        let login = self.clone();
        let renewal = off_thread(move || current.insert(Arc::new(login.renew())).clone());
        renewal.await.map_err(|why| ApiError::new(Class::Unavailable, why))
    }

    /// For how long the plugin has been running, if it is.
    pub fn renewing_for(&self) -> Option<Duration> {
        self.renewing_since.lock().map(|since| since.elapsed())
    }

    fn renew(&self) -> Session {
        *self.renewing_since.lock() = Some(Instant::now());
        let issued = self.plugin.as_ref().map(exec_plugin::run).transpose();
        *self.renewing_since.lock() = None;
        let (mut config, mut expires) = (self.config.clone(), None);
        let config = issued.map_err(|why| ApiError::new(Class::Unavailable, why)).map(|issued| {
            if let Some(issued) = issued {
                expires = issued.expiration_timestamp;
                issued.give_to(&mut config.auth_info);
            }
            config
        });
        Session { is_refused: config.is_err().into(), config, began: Instant::now(), expires }
    }
}

impl Session {
    pub fn refuse(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }

    fn is_over(&self, now: Instant, wall_clock: Timestamp) -> bool {
        let is_expiring = self.expires.is_some_and(|time| time.duration_since(wall_clock) <= EARLY);
        (is_expiring || self.is_refused.load(Ordering::Relaxed)) && now >= self.began + SHORTEST_LIFE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_when_it_expires_or_is_refused_but_never_at_once() {
        let (began, wall_clock) = (Instant::now(), Timestamp::now());
        for (age, left, is_refused, is_over) in [
            (9999, None, false, false),
            (5, Some(60), false, false),
            (5, Some(9), false, true),
            (5, Some(-9), false, true),
            (5, Some(60), true, true),
            (0, Some(-9), true, false),
        ] {
            let session = Session {
                config: Ok(Config::new(http::Uri::default())),
                began,
                expires: left.map(|left| wall_clock + SignedDuration::from_secs(left)),
                is_refused: is_refused.into(),
            };
            let now = began + Duration::from_secs(age);
            assert_eq!(session.is_over(now, wall_clock), is_over, "{age} {left:?} {is_refused}");
        }
    }
}
