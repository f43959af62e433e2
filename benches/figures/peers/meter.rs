//! CPU time and memory, from Linux's process files.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use crate::{rig::cpu_times, support::process::Process};

/// In MiB.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// `None` for a tool that does not stay up.
    pub resident: Option<f64>,
    pub peak: f64,
}

pub fn children_cpu(id: u32) -> Duration {
    cpu_times(id)[1]
}

/// CPU time to the nanosecond, which Linux's files give only for each live thread. A thread that has ended counts
/// as it was last seen, so this must be read often.
#[derive(Default)]
pub struct ThreadClock(HashMap<PathBuf, Duration>);

impl ThreadClock {
    pub fn read(&mut self, processes: &[&Process]) -> Duration {
        let threads = |process: &&Process| std::fs::read_dir(format!("/proc/{}/task", process.id)).unwrap();
        for thread in processes.iter().flat_map(threads).flatten() {
            if let Ok(statistics) = std::fs::read_to_string(thread.path().join("schedstat")) {
                let on_cpu = statistics.split(' ').next().unwrap().parse().unwrap();
                self.0.insert(thread.path(), Duration::from_nanos(on_cpu));
            }
        }
        self.0.values().sum()
    }
}
