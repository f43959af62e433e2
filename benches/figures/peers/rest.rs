//! What the tools that stay up cost at rest, and how soon they repair drift.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Contender, meter::ThreadClock, read_back::first_difference, run::Running, work::Work};

const MINUTE: Duration = Duration::from_secs(60);
/// Lets what follows an upgrade die down.
const LULL: Duration = Duration::from_secs(5);
/// A reading of the process status drops up to a tick each of user and system time.
const TICK_ERROR: Duration = Duration::from_millis(20);

pub struct Rested {
    pub contender: &'static Contender,
    /// In one minute, as are the requests.
    pub cpu: Duration,
    pub requests: usize,
    pub resident: f64,
    pub drift: Option<Drift>,
}

pub struct Drift {
    pub repairs: Vec<Duration>,
    pub requests: usize,
}

/// All rest for the same minute. Then each in turn gets its edits.
pub fn measure(all: &[Running], work: &Work) -> Vec<Rested> {
    if all.is_empty() {
        return Vec::new();
    }
    std::thread::sleep(LULL);
    let mut meters: Vec<Meter> = all.iter().map(Meter::start).collect();
    let start = Instant::now();
    while let Some(left) = MINUTE.checked_sub(start.elapsed()) {
        std::thread::sleep(left.min(Duration::from_millis(500)));
        meters.iter_mut().for_each(Meter::sample);
    }
    let mut rested: Vec<Rested> = meters.iter().map(Meter::stop).collect();
    for (rested, running) in rested.iter_mut().zip(all) {
        rested.drift = (running.contender.edits > 0).then(|| drift(running, &work.objects[1]));
    }
    rested
}

struct Meter<'a> {
    running: &'a Running,
    clock: ThreadClock,
    first: Duration,
    last: Duration,
    ticked: Duration,
    mark: u64,
}

impl<'a> Meter<'a> {
    fn start(running: &'a Running) -> Self {
        let mut clock = ThreadClock::default();
        let first = clock.read(&running.peer.processes());
        let (ticked, mark) = (running.peer.cpu_time(), running.rig.plane.audit_mark());
        Self { running, clock, first, last: first, ticked, mark }
    }

    fn sample(&mut self) {
        self.last = self.clock.read(&self.running.peer.processes());
    }

    fn stop(&self) -> Rested {
        let Running { contender, peer, rig } = self.running;
        // The ticks also count children, and threads that came and went between two samples.
        let by_ticks =
            (peer.cpu_time() - self.ticked).saturating_sub(TICK_ERROR * peer.processes().len() as u32);
        let audited = rig.plane.audited_since(self.mark);
        Rested {
            contender,
            cpu: by_ticks.max(self.last - self.first),
            requests: audited.iter().filter(|request| request.verb != "watch").count(),
            resident: peer.memory().resident.unwrap(),
            drift: None,
        }
    }
}

fn drift(running: &Running, objects: &[Value]) -> Drift {
    let (rig, edits) = (&running.rig, running.contender.edits);
    let mark = rig.plane.audit_mark();
    let maps: Vec<Value> = objects.iter().filter(|object| object["kind"] == "ConfigMap").cloned().collect();
    // A tool that goes on working after a repair gets to finish, or the next edit would wait for it.
    let batch = if running.peer.repairs_in_passes() { 1 } else { edits };
    let mut repairs = Vec::new();
    for maps in maps[..edits].chunks(batch) {
        repairs.extend(rig.drift(maps, maps.len(), 1));
        running.await_quiet();
    }
    let requests = rig.plane.requests_since(mark).len();
    assert_eq!(first_difference(&rig.plane.api, objects), None, "after {}", running.contender.name);
    Drift { repairs, requests }
}
