//! Child processes, each ended when its handle is dropped.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::eventually;

/// A temporary folder that commands run in, with no environment but `env`.
pub struct Scratch {
    folder: TempDir,
    pub env: Vec<(&'static str, String)>,
}

impl Scratch {
    pub fn new() -> Self {
        Scratch { folder: TempDir::new().unwrap(), env: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: impl AsRef<OsStr>, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(line).unwrap()).current_dir(&self.folder).stdin(Stdio::null());
        command.env_clear().env("HOME", self.folder.path()).envs(self.env.iter().cloned());
        command
    }

    /// `needle` with these arguments, which are split as a shell would.
    pub fn needle(&self, line: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_needle"), line)
    }

    pub fn needled(&self, line: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_needled"), line)
    }

    /// Runs `needle`, which must succeed, and gives its standard output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.needle(line).output().unwrap();
        assert!(status.success(), "needle {line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    /// Runs `needle`, which must fail without a panic, and gives its standard error.
    #[track_caller]
    pub fn fail(&self, line: &str) -> String {
        let mut process = Running::start(self.needle(line));
        let (status, log) = (process.wait(), process.log());
        assert!(matches!(status.code(), Some(1 | 2)) && !log.contains("panic"), "needle {line}: {status}, {log}");
        log
    }

    /// Starts a daemon on `idx`.
    #[track_caller]
    pub fn serve(&self, flags: &str) -> Daemon {
        Daemon::start(self.needled(&format!("--index idx {flags}")))
    }
}

/// A process whose standard error goes to a file.
pub struct Running {
    child: Child,
    log: NamedTempFile,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        Running { child: command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.has_ended());
        self.child.wait().unwrap()
    }

    pub fn terminate(&mut self) {
        assert!(!self.has_ended(), "{}", self.log());
        // SAFETY: `kill` touches no memory, and the id is still our child's, since nothing has reaped it.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) }, 0);
    }

    #[cfg(all(target_os = "linux", feature = "lake"))]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    #[cfg(target_os = "linux")]
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

/// A daemon on a free loopback port.
pub struct Daemon {
    pub process: Running,
    pub port: u16,
}

impl Daemon {
    #[track_caller]
    pub fn start(mut command: Command) -> Self {
        command.env("NEEDLE_BIND", "127.0.0.1:0");
        let mut process = Running::start(command);
        let mut port = None;
        eventually("the daemon listens", || {
            assert!(!process.has_ended(), "the daemon ended");
            let log = process.log();
            port = log.split_once("://127.0.0.1:").and_then(|(_, rest)| rest.split_once('\n')?.0.parse().ok());
            port.is_some()
        });
        Daemon { process, port: port.unwrap() }
    }
}
