//! What a workload's pods add to its status: whether they stay up, and why not.

use std::{collections::BTreeSet, iter::repeat, time::Instant};

use super::{
    Health, Subject,
    pod::Pod,
    warning::{FAILED_CREATE, FAILED_PROBE, Warning},
};
use crate::{apply::cached_object::applied_at, util::text::some_of};

/// The kubelet restarts a container at once the first time, so two crashes may be a moment's trouble.
const CRASHES_IN_A_LOOP: u64 = 3;

pub struct Pods<'a> {
    subject: &'a Subject<'a>,
    /// Those that the gate looks at.
    pub counted: Vec<&'a Pod>,
    /// Those that it leaves out, as their nodes are not Ready.
    pub lost: Vec<&'a Pod>,
    /// The nodes that are not Ready, whether or not their pods are left out.
    nodes: BTreeSet<&'a str>,
}

impl<'a> Pods<'a> {
    /// `None` until they are observed.
    pub fn of(subject: &'a Subject) -> Option<Self> {
        let mut pods = Self { subject, counted: Vec::new(), lost: Vec::new(), nodes: BTreeSet::new() };
        for (pod, lost_at) in subject.observed?.pods.iter().filter(|(pod, _)| !pod.has_ended) {
            // A node agent may be what took its node down, and must not get past the gate that way.
            let is_suspect = pod.workload.group_kind().1 == "DaemonSet"
                && pods.is_new(pod)
                && lost_at.is_some_and(|time| time > pod.created);
            pods.nodes.extend(lost_at.map(|_| &*pod.node));
            if lost_at.is_some() && !is_suspect { &mut pods.lost } else { &mut pods.counted }.push(pod);
        }
        Some(pods)
    }

    /// With those that have ended, which tell why it failed.
    pub fn of_job(subject: &'a Subject) -> Option<Self> {
        Some(Self {
            counted: subject.observed?.pods.iter().map(|(pod, _)| &**pod).collect(),
            ..Self::of(subject)?
        })
    }

    pub fn staying(&self) -> impl Iterator<Item = &'a Pod> + Clone {
        self.counted.iter().copied().filter(|pod| !pod.terminating)
    }

    pub fn lost_nodes(&self) -> usize {
        self.lost.iter().map(|pod| &pod.node).collect::<BTreeSet<_>>().len()
    }

    /// Some pod is ready, and those that are not have never been, and have not crashed.
    pub fn are_only_starting(&self) -> bool {
        self.staying().any(Pod::is_ready)
            && self.staying().all(|pod| pod.is_ready() || (pod.crashes == 0 && !pod.was_ready))
    }

    fn is_new(&self, pod: &Pod) -> bool {
        self.subject.past.written_at.is_some_and(|time| pod.created >= time)
    }

    /// When the pod will have been ready for long enough, if that is still to come.
    fn settles_at(&self, pod: &Pod) -> Option<Instant> {
        let must_settle = (self.subject.past.is_rolling_out && self.is_new(pod)) || pod.crashes > 0;
        Some(pod.ready_since? + self.subject.settle).filter(|time| must_settle && self.subject.now < *time)
    }

    fn warnings(&self) -> impl DoubleEndedIterator<Item = &'a Warning> {
        self.subject.observed.into_iter().flat_map(|observed| &observed.warnings).map(|warning| &**warning)
    }

    /// Why the controller's latest try to create a pod failed, if it has made none since.
    fn refusal(&self) -> Option<&'a str> {
        let made = self.counted.iter().chain(&self.lost).map(|pod| pod.created);
        let since = made.chain(applied_at(self.subject.status_view)).max();
        let refusal = self.warnings().rfind(|warning| warning.text.starts_with(FAILED_CREATE));
        refusal.filter(|warning| Some(warning.time) >= since).map(|warning| &*warning.text)
    }

    /// Adds the most telling pod, and the nodes that are not Ready. A lost pod tells only if no other does.
    pub fn explain(&self, mut why: String) -> String {
        let (counted, lost) = (self.counted.iter().zip(repeat(true)), self.lost.iter().zip(repeat(false)));
        let telling = counted.chain(lost).filter_map(|(pod, is_counted)| {
            let is_waited_for = !pod.is_ready() || self.settles_at(pod).is_some();
            let held_up = self.warnings().rfind(|warning| {
                warning.about == pod.uid
                    && !pod.is_ready()
                    && warning.text.starts_with(FAILED_PROBE) == pod.has_started
            });
            let fault = pod.fault.as_ref().or(held_up.map(|warning| &warning.text));
            let cause = fault.or(pod.delay.as_ref().filter(|_| is_waited_for && !pod.terminating))?;
            Some((
                (is_counted, !pod.terminating, fault.is_some(), self.is_new(pod), pod.crashes, pod.created),
                pod,
                cause,
            ))
        });
        if let Some((_, pod, cause)) = telling.max_by_key(|(rank, ..)| *rank) {
            why += &format!("; pod {}: {cause}", pod.name);
        }
        why.extend(self.refusal().map(|refusal| format!("; {refusal}")));
        match self.nodes.len() {
            0 => why,
            1 => format!("{why}; node {} is not Ready", some_of(&self.nodes, 3, ", ")),
            _ => format!("{why}; nodes {} are not Ready", some_of(&self.nodes, 3, ", ")),
        }
    }

    /// Only a template that the rollout brought can be blamed on it.
    pub fn crash_loop(&self) -> Option<Health> {
        let earlier: BTreeSet<&str> =
            self.counted.iter().filter(|pod| !self.is_new(pod)).map(|pod| &*pod.revision).collect();
        let looping = self.staying().filter(|pod| {
            pod.crashes >= CRASHES_IN_A_LOOP
                && !earlier.contains(&*pod.revision)
                && (!pod.is_ready() || self.settles_at(pod).is_some())
        });
        let pod = looping.max_by_key(|pod| pod.is_down)?;
        let cause = pod.fault.as_ref().or(pod.delay.as_ref()).map(|cause| format!(": {cause}"));
        let why = format!("pod {} keeps crashing{}", pod.name, cause.unwrap_or_default());
        Some(Health::CrashLoop { why, is_down: pod.is_down })
    }

    /// For a workload whose status says that all is well. That status may be behind its pods.
    pub fn settling(&self) -> Health {
        let is_watched = |pod: &&Pod| self.is_new(pod) || pod.crashes > 0;
        let seconds = self.subject.settle.as_secs();
        let why = || self.explain(format!("its pods have not been ready for {seconds} s yet"));
        if seconds > 0 && self.staying().filter(is_watched).any(|pod| !pod.is_ready()) {
            return Health::Waiting(why());
        }
        let settles_at = self.staying().filter_map(|pod| self.settles_at(pod)).max();
        settles_at.map_or(Health::Healthy, |time| Health::WaitingUntil(why(), time))
    }
}

/// A StatefulSet's first ordinal, and the first that its partition lets the controller update.
pub fn ordinals(subject: &Subject) -> (u64, u64) {
    let spec = &subject.status_view["spec"];
    let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
    (first, first.saturating_add(spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0)))
}
