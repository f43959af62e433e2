//! One contender's install and upgrade, on a fresh server.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use super::{
    Contender,
    meter::Memory,
    peer::{Peer, Setup},
    read_back::{first_difference, first_leftover},
    work::{Version, Work},
};
use crate::{profile::Profile, rig::Rig};

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub profile: Profile,
    pub cpu: Duration,
    pub requests: usize,
}

#[derive(Debug)]
pub struct Round {
    /// The install and the upgrade.
    pub steps: [Step; 2],
    pub memory: Memory,
}

/// Fields drop in order: the tool, then its server.
pub struct Running {
    pub contender: &'static Contender,
    pub peer: Box<dyn Peer>,
    pub rig: Rig,
}

pub fn round(contender: &'static Contender, folder: &Path, work: &Work, will_rest: bool) -> (Round, Running) {
    let began = Instant::now();
    let versions = work
        .versions
        .each_ref()
        .map(|version| if contender.is_split { version.split() } else { version.clone() });
    let rig = if work.is_generated { Rig::new() } else { Rig::with_workloads() };
    let setup = Setup {
        rig: &rig,
        folder: folder.join(contender.tool),
        blank: versions[0].blank(),
        is_generated: work.is_generated,
        will_rest,
    };
    let mut running = Running { contender, peer: (contender.start)(&setup), rig };

    let steps = [0, 1].map(|index| {
        let (name, objects) = (contender.name, &work.objects[index]);
        assert!(first_difference(&running.rig.plane.api, objects).is_some(), "the step has work to do");
        let step = running.step(&versions[index]);
        let api = &running.rig.plane.api;
        assert_eq!(first_difference(api, objects), None, "after {name}");
        assert_eq!(first_leftover(api, &work.objects[0], objects), None, "after {name}");
        step
    });
    let round = Round { steps, memory: running.peer.memory() };
    eprintln!("{}, {} ({:.0?} in all): {round:.2?}", work.name, contender.name, began.elapsed());
    (round, running)
}

impl Running {
    fn step(&mut self, version: &Version) -> Step {
        self.peer.publish(&self.rig, version);
        self.rig.warm_up();
        self.await_quiet();
        self.peer.deliver(&self.rig, version);
        let (mark, cpu) = (self.rig.plane.audit_mark(), self.peer.cpu_time());
        let profile = Profile::of(&self.rig.plane, || self.peer.roll_out(&self.rig, version));
        // The work that follows a step belongs to it.
        self.await_quiet();
        Step { profile, cpu: self.peer.cpu_time() - cpu, requests: self.rig.plane.requests_since(mark).len() }
    }

    /// Until the tool uses next to no CPU.
    pub fn await_quiet(&self) {
        crate::support::eventually("the tool is quiet", || {
            let before = self.peer.cpu_time();
            std::thread::sleep(Duration::from_millis(300));
            self.peer.cpu_time() - before <= Duration::from_millis(10)
        });
    }
}
