//! Child processes that cannot outlive this one, even if it is killed.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

/// Runs the program, prints its id, and kills it once standard input closes.
const GUARD: &str = r#"
trap '' INT HUP
log=$1; shift
exec 3<&0
"$@" >>"$log" 2>&1 </dev/null 3<&- &
program=$!
echo "$program"
{ read -r _ <&3; kill -9 "$program"; } &
watchdog=$!
wait "$program"; code=$?
kill "$watchdog"
exit "$code"
"#;

pub struct Process {
    guard: Child,
    pub id: u32,
    log: PathBuf,
    command: Command,
}

impl Process {
    pub fn start(program: &Path, arguments: &[String], environment: &[(&str, &Path)], log: PathBuf) -> Self {
        assert!(program.exists(), "{} does not exist", program.display());
        let mut command = Command::new("sh");
        command
            .args(["-c", GUARD, "sh"])
            .args([&log, program])
            .args(arguments)
            .envs(environment.iter().copied());
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (guard, id) = spawn_guarded(&mut command);
        Self { guard, id, log, command }
    }

    /// Kills it, unless it has ended, and starts it again after `meanwhile`.
    pub fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.guard.wait().unwrap();
        meanwhile();
        (self.guard, self.id) = spawn_guarded(&mut self.command);
    }

    pub fn signal(&self, name: &str) {
        succeeds(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id)]));
    }

    pub fn memory(&self, field: &str) -> f64 {
        memory_of(self.id, field).unwrap()
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.id)).unwrap().count()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.guard.try_wait().unwrap().is_none(), "a process ended:\n{}", self.log_tail());
    }

    /// Sends SIGTERM and answers the exit code.
    pub fn terminate(&mut self) -> Option<i32> {
        self.signal("TERM");
        self.exit_code()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        super::eventually("the process exits", || self.guard.try_wait().unwrap().is_some());
        self.guard.wait().unwrap().code()
    }
}

/// In MiB, from Linux's process status. `None` once the process has ended.
pub fn memory_of(id: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

fn spawn_guarded(command: &mut Command) -> (Child, u32) {
    let (mut guard, mut id) = (command.spawn().unwrap(), String::new());
    BufReader::new(guard.stdout.take().unwrap()).read_line(&mut id).unwrap();
    (guard, id.trim().parse().unwrap())
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the guard's standard input first.
        self.guard.wait().unwrap();
    }
}

/// A temporary folder that is removed even if this process is killed or keeps it in a static.
pub struct Scratch {
    pub path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("mainstay-").tempdir().unwrap().keep();
        let script = r#"trap '' INT HUP; read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        let mut janitor = Command::new("sh");
        janitor
            .args(["-c", script, "sh"])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self { janitor: janitor.spawn().unwrap(), path }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.janitor.wait().unwrap();
    }
}

/// Below the range that outgoing connections use, so that none takes the port before its server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || {
        (10_000 + (std::process::id().wrapping_mul(997) + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000)
            as u16
    };
    std::iter::repeat_with(candidate).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The path that one of the install scripts prints.
pub fn installed(script: &str, arguments: &[&str]) -> PathBuf {
    // The lock also keeps two installs apart.
    static FOUND: parking_lot::Mutex<BTreeMap<String, PathBuf>> = parking_lot::Mutex::new(BTreeMap::new());
    let key = format!("{script} {arguments:?}");
    FOUND.lock().entry(key).or_insert_with(|| install(script, arguments)).clone()
}

fn install(script: &str, arguments: &[&str]) -> PathBuf {
    let found = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").join(script))
        .args(arguments)
        .output()
        .unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
}

pub fn program(name: &str) -> PathBuf {
    installed("test-programs", &[name])
}

/// Answers what the command printed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.env_remove("HTTPS_PROXY").env_remove("https_proxy").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}\n{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}
