//! Running a program with a deadline, and looking at processes.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::wait::{Watched, deadline, eventually};

/// Runs a [`Command`], such as one from [`Hermes::command`](super::Hermes::command).
pub trait Run {
    /// Starts it with these bytes piped in; with none, its input is `/dev/null`.
    fn start_with(&mut self, input: Option<&[u8]>) -> Running;

    fn start(&mut self) -> Running {
        self.start_with(None)
    }

    #[track_caller]
    fn run(&mut self) -> Output {
        self.start().finish()
    }

    #[track_caller]
    fn run_with_input(&mut self, input: impl AsRef<[u8]>) -> Output {
        self.start_with(Some(input.as_ref())).finish()
    }
}

impl Run for Command {
    fn start_with(&mut self, input: Option<&[u8]>) -> Running {
        let args: Vec<_> = self.get_args().collect();
        let line = format!("{:.300}", format!("{args:?}"));
        self.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
        self.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = self.spawn().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        if let (Some(mut stdin), Some(input)) = (child.stdin.take(), input.map(<[u8]>::to_vec)) {
            std::thread::spawn(move || stdin.write_all(&input));
        }
        let stdout = capture(child.stdout.take().unwrap());
        let stderr = capture(child.stderr.take().unwrap());
        Running { line, child, stdout, stderr }
    }
}

/// How a program ended.
#[derive(Debug)]
pub struct Output {
    /// The exit code as a shell reports it: 128 plus the signal's number if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    line: String,
}

impl Output {
    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let Self { line, stdout, stderr, .. } = &self;
        assert_eq!(self.code, code, "exit code of {line}\nstdout: {stdout}\nstderr: {stderr}");
        self
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    /// Asserts the exit code, and returns stderr.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        self.exits(code).stderr
    }

    /// Stdout as one JSON value, whatever the exit code.
    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("not JSON: {self:#?}") };
        value
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let values = self.stdout.lines().map(serde_json::from_str).collect();
        let Ok(values) = values else { panic!("not a JSON value a line: {self:#?}") };
        values
    }
}

/// A program in the background. Dropping this kills it.
pub struct Running {
    line: String,
    child: Child,
    stdout: Watched<Captured>,
    stderr: Watched<Captured>,
}

#[derive(Default)]
struct Captured {
    bytes: Vec<u8>,
    closed: bool,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    /// Waits until it has printed `text`, on stdout or stderr.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(&format!("{} to print {text:?}", self.line), || {
            let over = self.stdout.get().closed && self.stderr.get().closed;
            let printed = self.printed();
            let found = printed.contains(text);
            assert!(found || !over, "{} ended without printing {text:?}:\n{printed}", self.line);
            found
        });
    }

    /// Its stdout so far, then its stderr.
    pub fn printed(&self) -> String {
        so_far(&self.stdout) + &so_far(&self.stderr)
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        for stream in [&self.stdout, &self.stderr] {
            let closed = stream.wait_at_most(deadline(), |stream| stream.closed.then_some(()));
            assert!(closed.is_some(), "{} did not end; it printed:\n{}", self.line, self.printed());
        }
        let status = self.child.wait().unwrap();
        Output {
            code: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap(),
            stdout: so_far(&self.stdout),
            stderr: so_far(&self.stderr),
            line: self.line.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn capture(mut pipe: impl Read + Send + 'static) -> Watched<Captured> {
    let captured = Watched::<Captured>::default();
    let writer = captured.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            writer.change(|captured| captured.bytes.extend(&buffer[..count]));
        }
        writer.change(|captured| captured.closed = true);
    });
    captured
}

fn so_far(stream: &Watched<Captured>) -> String {
    String::from_utf8_lossy(&stream.get().bytes).into_owned()
}

/// Does nothing to a process that is gone already.
pub fn send_signal(pid: u32, signal: Signal) {
    assert!(pid > 1, "{pid} is not a process that a test started");
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

/// A zombie is dead, but only once its last thread has let go of its files.
pub fn is_alive(pid: u32) -> bool {
    let Ok(status) = fs::read_to_string(format!("/proc/{pid}/status")) else { return false };
    let dead = status.contains("State:\tZ") || status.contains("State:\tX");
    !(dead && (status.contains("Threads:\t1\n") || status.contains("Threads:\t0\n")))
}

#[track_caller]
pub fn wait_gone(pid: u32) {
    eventually(&format!("process {pid} to end"), || !is_alive(pid));
}

/// A `sleep` command with a unique duration. That identifies its process even in a container or a
/// pod, where a pid would mean nothing.
pub struct Sleeper(String);

impl Default for Sleeper {
    fn default() -> Self {
        Self(fastrand::u32(100_000_000..1_000_000_000).to_string())
    }
}

impl Sleeper {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn is_running(&self) -> bool {
        let line = format!("sleep\0{}\0", self.0);
        let pids = fs::read_dir("/proc").unwrap().flatten();
        pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(|pid: u32| {
            let found = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            found.ends_with(line.as_bytes()) && is_alive(pid)
        })
    }

    #[track_caller]
    pub fn wait_running(&self) {
        eventually(&format!("`{self}` to start"), || self.is_running());
    }

    #[track_caller]
    pub fn wait_gone(&self) {
        eventually(&format!("`{self}` to end"), || !self.is_running());
    }
}

/// Displays the shell command.
impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sleep {}", self.0)
    }
}
