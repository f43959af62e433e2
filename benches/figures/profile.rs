//! Where the time of a step went, by the API server's audit log.

use std::{fmt, time::Duration};

use jiff::Timestamp;

use crate::support::control_plane::{Audited, ControlPlane};

/// Each moment counts for the first of these that holds then.
const STATES: [&str; 4] = ["with a write open", "with only dry runs", "with only reads", "with no request"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    spent: [Duration; STATES.len()],
    /// Of kube-apiserver and etcd.
    server_cpu: Duration,
}

impl Profile {
    pub fn of(plane: &ControlPlane, step: impl FnOnce()) -> Self {
        let server_cpu = || plane.servers().iter().map(|server| server.cpu_time()).sum::<Duration>();
        let (mark, cpu_before, start) = (plane.audit_mark(), server_cpu(), Timestamp::now());
        step();
        let (end, server_cpu) = (Timestamp::now(), server_cpu() - cpu_before);
        Self { spent: split(&plane.requests_since(mark), start, end), server_cpu }
    }

    pub fn time(&self) -> Duration {
        self.spent.iter().sum()
    }
}

fn split(requests: &[Audited], start: Timestamp, end: Timestamp) -> [Duration; STATES.len()] {
    let mut edges = vec![(end, 0, 0)];
    for request in requests {
        let state = match request.verb.as_str() {
            "get" | "list" => 2,
            _ => usize::from(request.uri.contains("dryRun=All")),
        };
        edges.extend([(request.open.start, state, 1), (request.open.end, state, -1)]);
    }
    edges.sort();
    let (mut open, mut spent, mut last) = ([0; STATES.len()], [Duration::ZERO; STATES.len()], start);
    for (time, state, change) in edges {
        let time = time.clamp(start, end);
        let current = open.iter().position(|count| *count > 0).unwrap_or(STATES.len() - 1);
        spent[current] += time.duration_since(last).unsigned_abs();
        (open[state], last) = (open[state] + change, time);
    }
    spent
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            self.spent.iter().zip(STATES).map(|(time, state)| format!("{:.2} s {state}", time.as_secs_f64()));
        let parts: Vec<String> = parts.collect();
        write!(
            formatter,
            "{}; the servers used {:.2} s of CPU",
            parts.join(", "),
            self.server_cpu.as_secs_f64()
        )
    }
}
