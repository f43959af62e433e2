//! What a spec asks for once `autoUpdate` has led on from it, and which rollout comes next. It does no I/O.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, HashMap},
    ops::Range,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    acceptance::{
        machine::Verdict,
        rejection::{Rejection, RejectionReason},
        rollback_values,
    },
    inventory::{Inventory, Phase, Release, Shaping, history},
    windows::Windows,
};
use crate::{
    api::{
        cluster_version::{
            AutoUpdate, ClusterVersionSpec, HistoryEntry, HistoryState, Next, NextReason, OpenWindow,
            ROLL_BACK_ANNOTATION, ReleaseRef, START_NOW_ANNOTATION, START_WITHIN, Step, Update,
        },
        condition::whole_seconds,
        version::Version,
    },
    source::{channel::Offer, oci},
    util::{
        duration,
        duration::YEAR,
        text::{elide, printable},
    },
};

pub type Annotations = BTreeMap<String, String>;

/// The release to hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub update: Update,
    /// The spec's own request, if this one has taken its place.
    pub auto_update_from: Option<Update>,
}

impl Request {
    /// While the spec names what `autoUpdate` started from, it stands for the release that has been reached. That
    /// holds with `autoUpdate` unset too, or unsetting it would be a downgrade.
    pub fn of(asked: &Update, annotations: &Annotations, history: &[HistoryEntry], is_forced: bool) -> Self {
        let has_led_on = |newest: &&HistoryEntry| {
            newest
                .auto_update_from
                .as_ref()
                .is_some_and(|from| *from == asked.unforced() || names_start(asked, history))
        };
        let Some(newest) = history.first().filter(has_led_on).filter(|_| !is_forced) else {
            return Self { update: asked.clone(), auto_update_from: None };
        };
        let is_unwanted = annotations
            .get(ROLL_BACK_ANNOTATION)
            .is_some_and(|version| newest.version == version.as_str().into());
        let entry = way_back(history).filter(|_| is_unwanted).unwrap_or(newest);
        Self::in_place_of(asked, &entry.version, &entry.image)
    }

    pub fn in_place_of(asked: &Update, version: &Version, image: &Option<String>) -> Self {
        let update = Update { version: Some(version.clone()), image: image.clone(), force: false };
        Self { update, auto_update_from: Some(asked.unforced()) }
    }
}

/// Whether the request is for the release that `autoUpdate` started from, however it is spelt. Pinning its digest
/// or moving it to a mirror must not roll a fleet back.
fn names_start(asked: &Update, history: &[HistoryEntry]) -> bool {
    let Some(start) = history.iter().find(|entry| entry.auto_update_from.is_none()) else { return false };
    let [image, pinned] = [&asked.image, &start.image].map(|image| oci::parse(image.as_ref()?).ok());
    match (&asked.version, image) {
        (Some(version), _) => *version == start.version,
        (None, Some(image)) => {
            image.tag().is_some_and(|tag| start.version == tag.into())
                || image
                    .digest()
                    .is_some_and(|digest| pinned.is_some_and(|pinned| pinned.digest() == Some(digest)))
        }
        (None, None) => false,
    }
}

/// The release that the newest one was an update of.
pub fn way_back(history: &[HistoryEntry]) -> Option<&HistoryEntry> {
    let newest = &history.first()?.version;
    let last =
        history.iter().find(|entry| entry.state == HistoryState::Completed && entry.version != *newest);
    last.filter(|last| last.version.precedence(newest) == Some(Ordering::Less))
}

/// Whether a rollout of this version needs a window. Nothing is running yet for an install to disturb, and what
/// mends or ends an unfinished rollout must not wait.
pub fn needs_window(version: &Version, history: &[HistoryEntry], is_complete: bool) -> bool {
    let is_mending = !is_complete && history.first().is_some_and(|newest| newest.version == *version);
    history::completed(history).next().is_some() && !is_mending && !history::is_return(history, version)
}

/// The same for a release that has passed its checks, given the one that is held.
pub fn release_needs_window(
    candidate: &Release,
    shaping: &Shaping,
    held: Option<&Inventory>,
    history: &[HistoryEntry],
) -> bool {
    // Repair needs the manifests, so what was running when they were lost is taken up at once.
    let is_complete = match (held, history.first()) {
        _ if candidate.was_lost(shaping, held, history) => return false,
        (Some(held), _) if rollback_values::would_join_rollback(held, candidate) => return true,
        (Some(held), _) => held.progress.phase == Phase::Completed,
        (None, newest) => newest.is_some_and(|newest| newest.state == HistoryState::Completed),
    };
    needs_window(&candidate.version, history, is_complete)
}

/// Until when a person lets the release of this name start.
pub fn started_by_hand(annotations: &Annotations, name: &str, now: Timestamp) -> Option<Timestamp> {
    let (named, until) = annotations.get(START_NOW_ANNOTATION)?.trim().split_once(' ')?;
    until.parse().ok().filter(|until| Version::from(named) == name.into() && now < *until)
}

pub fn delay(auto_update: &AutoUpdate) -> Result<Duration, String> {
    auto_update.delay.as_deref().map_or(Ok(Duration::ZERO), duration::within::<0, YEAR>)
}

/// Why an update was not accepted, and when to check it again.
pub struct Refusal {
    pub why: String,
    /// How often in a row.
    pub failures: u32,
    pub retry_at: Timestamp,
}

pub struct Facts<'a> {
    pub spec: &'a ClusterVersionSpec,
    pub annotations: &'a Annotations,
    /// `None` if they do not parse, and then none is open.
    pub windows: Option<&'a Windows>,
    pub request: &'a Update,
    pub verdict: Option<&'a Verdict>,
    pub history: &'a [HistoryEntry],
    pub is_complete: bool,
    pub has_holds: bool,
    pub offer: &'a Offer,
    pub refusals: &'a HashMap<Version, Refusal>,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Outlook {
    pub next: Option<Next>,
    pub window: Option<OpenWindow>,
    pub due: Option<Due>,
    /// When time alone will change it.
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Due {
    /// The spec's request, which has waited for its window.
    Request,
    Update(ReleaseRef),
}

impl Facts<'_> {
    pub fn outlook(&self) -> Outlook {
        let window =
            self.windows.filter(|_| !self.spec.windows.is_empty()).and_then(|all| all.first_from(self.now));
        let bounded =
            |time: Timestamp| (time != Timestamp::MIN && time != Timestamp::MAX).then_some(Time(time));
        let mut outlook = match (self.verdict, &self.spec.auto_update) {
            (Some(Err(rejection)), _) if rejection.reason == RejectionReason::WaitingForWindow => {
                self.waiting(rejection)
            }
            (_, Some(auto_update)) => self.update(auto_update),
            _ => Outlook::default(),
        };
        let turns = window.iter().flat_map(|window| [window.start, window.end]).filter_map(bounded);
        outlook.expires =
            turns.map(|time| time.0).chain(outlook.expires).filter(|time| self.now < *time).min();
        outlook.window =
            window.map(|Range { start, end }| OpenWindow { start: bounded(start), end: bounded(end) });
        outlook
    }

    /// When the release of this name may start, if it is ready from this time on.
    pub fn start(&self, name: &str, ready: Timestamp) -> Option<Timestamp> {
        let by_hand = started_by_hand(self.annotations, name, self.now).map(|_| self.now);
        by_hand.or_else(|| self.windows?.opens(ready.max(self.now)))
    }

    fn waiting(&self, rejection: &Rejection) -> Outlook {
        let (name, start) = (self.request.name(), self.start(self.request.name(), self.now));
        let (reason, message) = self.wait_for_window(start);
        let version = rejection.for_held.clone().unwrap_or(name.into());
        let next = self.next(&version, start, reason, &message);
        Outlook {
            next: Some(Next { automatic: false, ..next }),
            due: (start == Some(self.now)).then_some(Due::Request),
            expires: start,
            ..Outlook::default()
        }
    }

    fn wait_for_window(&self, start: Option<Timestamp>) -> (NextReason, String) {
        match start {
            Some(start) if start == self.now => (NextReason::Starting, "is being checked".into()),
            Some(start) => (NextReason::Window, format!("waits for the window at {}", whole_seconds(start))),
            None => (NextReason::Window, "waits for a window, and none will open".into()),
        }
    }

    fn next(&self, version: &Version, time: Option<Timestamp>, reason: NextReason, rest: &str) -> Next {
        Next {
            version: version.clone(),
            time: time.filter(|time| self.now < *time).map(|time| Time(whole_seconds(time))),
            reason: reason.as_str().into(),
            message: elide(&printable(&format!("{version} {rest}")), 4096),
            automatic: true,
        }
    }

    fn update(&self, auto_update: &AutoUpdate) -> Outlook {
        let Some(current) = self.history.first().map(|newest| &newest.version) else {
            return Outlook::default();
        };
        // They come newest first.
        let newer = self.offer.updates.available_updates.iter();
        let newer: Vec<_> =
            newer.filter_map(|release| Some((release, step(current, &release.version)?))).collect();
        let allowed = auto_update.allow.unwrap_or_default();
        let objection = |(release, step): &(&ReleaseRef, Step)| {
            // It has been here, and the cluster is on a lower version now. A person's word counts for one more try.
            let asked = started_by_hand(self.annotations, &release.version, self.now)
                .map(|until| until - START_WITHIN);
            let is_later = |entry: &HistoryEntry| asked.is_none_or(|asked| asked <= entry.started_time.0);
            if self.history.iter().any(|entry| entry.version == release.version && is_later(entry)) {
                Some((NextReason::RolledBack, "was rolled back here, and is not tried again".into()))
            } else {
                (*step > allowed).then(|| {
                    (NextReason::NotAllowed, format!("is a {step:?} step, and allow is {allowed:?}"))
                })
            }
        };
        let held_back = |release: &ReleaseRef, (reason, why): (NextReason, String)| Outlook {
            next: Some(self.next(&release.version, None, reason, &why)),
            ..Outlook::default()
        };
        let delay = delay(auto_update).unwrap_or(Duration::MAX);
        let candidates = newer.iter().filter(|candidate| objection(candidate).is_none());
        let candidates: Vec<_> = candidates.map(|(release, _)| self.timed(release, delay)).collect();
        // Of those that can start first, the highest.
        let Some(first) = candidates
            .iter()
            .min_by_key(|found| (found.start.is_none(), found.start, Reverse(found.is_by_hand)))
        else {
            let newest = newer.first().and_then(|newest| Some(held_back(newest.0, objection(newest)?)));
            return newest.unwrap_or_default();
        };
        if let Some(obstacle) = self.obstacle(current) {
            return held_back(first.release, obstacle);
        }
        // Refused ones take turns to be checked again, and the status should not.
        let refused = |found: &Candidate| {
            let why = format!("was refused: {}", self.refusals.get(&found.release.version)?.why);
            Some(self.next(&found.release.version, None, NextReason::Refused, &why))
        };
        let next = refused(first).and_then(|_| candidates.iter().find_map(refused)).unwrap_or_else(|| {
            let (reason, why) = match first.start.filter(|start| *start == first.ripe && self.now < *start) {
                Some(start) => (NextReason::Delay, format!("has been in the channel long enough at {start}")),
                None => self.wait_for_window(first.start),
            };
            self.next(&first.release.version, first.start, reason, &why)
        });
        Outlook {
            next: Some(next),
            due: (first.start == Some(self.now)).then(|| Due::Update(first.release.clone())),
            expires: first.start,
            ..Outlook::default()
        }
    }

    fn timed<'a>(&self, release: &'a ReleaseRef, delay: Duration) -> Candidate<'a> {
        let since = release.since.as_ref().map_or(self.now, |since| since.0);
        // With no delay, a clock that is ahead where the version was promoted must not make one.
        let ripe =
            if delay.is_zero() { self.now } else { since.checked_add(delay).unwrap_or(Timestamp::MAX) };
        let retry_at =
            self.refusals.get(&release.version).map_or(self.now, |refusal| refusal.retry_at.max(self.now));
        let is_by_hand = started_by_hand(self.annotations, &release.version, retry_at).is_some();
        let start = if is_by_hand {
            Some(retry_at)
        } else {
            self.windows.and_then(|all| all.opens(ripe.max(retry_at)))
        };
        Candidate { release, ripe, start, is_by_hand }
    }

    /// What keeps any update from starting, whatever the time.
    fn obstacle(&self, current: &Version) -> Option<(NextReason, String)> {
        let retrieved = &self.offer.retrieved;
        Some(match self.verdict {
            _ if self.spec.paused => (NextReason::Paused, "waits until spec.paused is unset".into()),
            // A stage that changes a held object would wait for it, and miss its deadline.
            _ if self.has_holds => (NextReason::Paused, "waits until no object is on hold".into()),
            None | Some(Err(_)) => (NextReason::Rollout, "waits until the spec is accepted".into()),
            _ if !self.is_complete => (NextReason::Rollout, format!("waits until {current} is complete")),
            // It may have been blocked since the last answer.
            _ if retrieved.status != Some(true) => {
                (NextReason::Channel, format!("waits for the channel: {}", retrieved.message))
            }
            _ => return None,
        })
    }
}

struct Candidate<'a> {
    release: &'a ReleaseRef,
    /// When its delay ends.
    ripe: Timestamp,
    start: Option<Timestamp>,
    is_by_hand: bool,
}

/// `None` unless the move is upwards.
fn step(from: &Version, to: &Version) -> Option<Step> {
    let (from, to) = from.semver().zip(to.semver()).filter(|(from, to)| from.cmp_precedence(to).is_lt())?;
    Some(match (from.major == to.major, from.minor == to.minor) {
        (false, _) => Step::Major,
        (true, false) => Step::Minor,
        (true, true) => Step::Patch,
    })
}

#[cfg(test)]
mod tests;
