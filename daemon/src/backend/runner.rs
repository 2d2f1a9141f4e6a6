//! One command as a fresh `bash -c` on this machine, bare or behind a wrapping program.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_proto::ids::AgentId;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::child::{Child, Spawn};
use super::shell::{Report, Start};
use super::stream::{Reader, Writer, open_terminal};
use super::{Command, Exit, Input, Process, Shared, Sink};
use crate::shell_state::ProcessIdentity;

const GATE: RawFd = 3;

/// Far from the numbers that scripts pick for themselves, such as 9 and 200.
const EXCHANGE: RawFd = 217;

const LONGEST_REPORT: u64 = 8 * 1024 * 1024;

/// Waits at the gate, reads the command from the exchange file, and appends its report there.
///
/// It is one line, so that errors give the command's own line numbers. The report is made by
/// whichever comes first: the command's end, `exit` (for a command with its own EXIT trap), or our
/// trap (for `set -e` and signals). `&& :` keeps a status from tripping `set -e`.
const SCRIPT: &str = concat!(
    "read -u 3 _ || exit 125; exec 3<&-; IFS= read -r -d '' -u 217 __hermes_command; ",
    "__hermes_report() { [[ $BASHPID != \"$$\" || ${__hermes_reported-} ]] || { ",
    "builtin pwd; builtin printf '\\0'; builtin export -p; builtin printf '\\0'; ",
    "__hermes_reported=1; } >&217; return \"$1\"; }; ",
    "[[ -o posix ]] || ",
    "function exit { { __hermes_report \"$?\" && :; } 2>/dev/null; builtin exit \"$@\"; }; ",
    "trap '{ __hermes_report \"$?\" && :; } 2>/dev/null' EXIT; ",
    "eval -- \"$__hermes_command\"; { __hermes_report \"$?\" && :; } 2>/dev/null",
);

pub struct Launch<'a> {
    pub command: &'a Command<'a>,
    pub start: Start,
    pub cwd: &'a Path,
    /// A program and its arguments, to put before `bash`.
    pub wrapper: &'a [OsString],
    pub grace: Duration,
}

pub struct Shell {
    shared: Arc<Shared>,
    agent: AgentId,
    marker: String,
    grace: Duration,
    start: Start,
    child: Child,
    gate: std::io::PipeWriter,
    exchange: File,
    report_at: u64,
    output: Reader,
    input: Option<Writer>,
}

impl Shell {
    pub fn prepare(shared: &Arc<Shared>, launch: Launch<'_>) -> Result<Self> {
        let Launch { command, start, cwd, wrapper, grace } = launch;
        let marker = shared.tracker.next_marker(command.agent, grace);
        let mut env = start.env();
        env.insert(AGENT_MARKER.into(), marker.clone());
        // By this, bash keeps the name under which the directory was entered.
        env.insert("PWD".into(), cwd.to_string_lossy().into_owned());

        let bash = find_bash(&start.base)?;
        let mut argv: Vec<&OsStr> = wrapper.iter().map(OsString::as_os_str).collect();
        argv.push(bash.as_os_str());
        argv.extend(["--norc", "-c", SCRIPT, "bash"].map(OsStr::new));

        let (gate_exit, gate) = std::io::pipe()?;
        let exchange = exchange_file(command.text)?;
        let ends = Ends::open(command)?;
        let mut descriptors = vec![(GATE, gate_exit.as_fd()), (EXCHANGE, exchange.as_fd())];
        if let Some((input, output)) = &ends.pipes {
            descriptors.extend([(0, input.as_fd()), (1, output.as_fd()), (2, output.as_fd())]);
        }
        let terminal = ends.terminal.as_deref();
        let spawn = Spawn { argv: &argv, env: &env, cwd, terminal, descriptors: &descriptors };
        let child = Child::spawn(&spawn)
            .with_context(|| format!("cannot start {} in {}", argv[0].display(), cwd.display()))?;
        shared.tracker.started(command.agent, child.stat.key());
        Ok(Self {
            shared: shared.clone(),
            agent: command.agent.clone(),
            marker,
            grace,
            start,
            child,
            gate,
            exchange,
            report_at: command.text.len() as u64 + 1,
            output: ends.output,
            input: ends.input,
        })
    }
}

#[async_trait]
impl Process for Shell {
    fn identity(&self) -> Option<ProcessIdentity> {
        Some(self.child.stat.identity())
    }

    fn take_input(&mut self) -> Option<Input> {
        Some(Box::new(self.input.take()?))
    }

    async fn run(mut self: Box<Self>, sink: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        if let Some(mut unused) = self.input.take() {
            let _ = unused.shutdown().await;
        }
        if !stop.is_cancelled() {
            // If the shell has died already, its output says why.
            let _ = self.gate.write_all(b"\n");
        }
        drop(self.gate);
        let (tracker, shell) = (&self.shared.tracker, self.child.stat.key());
        let ending = async {
            let stopped = stop.run_until_cancelled(self.child.exited()).await.is_none();
            if stopped {
                tracker.end_command(&self.marker, shell, self.grace).await;
            }
            stopped
        };
        let stopped = self.output.copy_until(sink, ending).await;
        let code = self.child.reap().unwrap_or(-1);
        tokio::join!(tracker.finished(&self.agent, shell), self.output.finish(sink));

        let mut exit = Exit { code, stopped, ..Exit::default() };
        if let Some(mut report) = read_report(&self.exchange, self.report_at) {
            if let Some(cwd) =
                report.cwd.as_mut().filter(|cwd| !self.start.visiting && !cwd.is_dir())
            {
                *cwd = super::local::refuge(&self.start.workspace);
                exit.notes
                    .push(format!("The directory is gone; the shell is now in {}.", cwd.display()));
            }
            exit.shell = self.start.after(report, &mut exit.notes);
        }
        Ok(exit)
    }
}

/// Both ends of a command's input and output.
struct Ends {
    output: Reader,
    input: Option<Writer>,
    terminal: Option<PathBuf>,
    /// The command's input and output, when it has no terminal.
    pipes: Option<(OwnedFd, OwnedFd)>,
}

impl Ends {
    fn open(command: &Command<'_>) -> Result<Self> {
        if command.pty {
            let (ours, path) = open_terminal().context("cannot open a terminal")?;
            let input = Some(Writer::new(ours.try_clone()?, true)?);
            return Ok(Self {
                output: Reader::new(ours)?,
                input,
                terminal: Some(path),
                pipes: None,
            });
        }
        let (output, its_output) = std::io::pipe()?;
        let (its_input, input) = if command.input {
            let (its_input, input) = std::io::pipe()?;
            (its_input.into(), Some(Writer::new(input.into(), false)?))
        } else {
            (File::open("/dev/null")?.into(), None)
        };
        let pipes = Some((its_input, its_output.into()));
        Ok(Self { output: Reader::new(output.into())?, input, terminal: None, pipes })
    }
}

/// In a file, a command may be of any length and shows in no list of processes, so that its own
/// `pkill -f` does not match it. Nobody has to read while the report is written, either.
fn exchange_file(command: &str) -> Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(c"hermes-shell", flags)?);
    file.write_all_at(command.as_bytes(), 0)?;
    // The zeros that this adds end the command, and take no memory.
    file.set_len(command.len() as u64 + LONGEST_REPORT)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW))?;
    Ok(file)
}

fn read_report(mut exchange: &File, start: u64) -> Option<Report> {
    let length = exchange.stream_position().ok()?.checked_sub(start)?.min(LONGEST_REPORT);
    let mut report = vec![0; usize::try_from(length).ok()?];
    exchange.read_exact_at(&mut report, start).ok()?;
    let mut ends = memchr::memchr_iter(0, &report);
    let (first, second) = (ends.next()?, ends.next()?);
    Some(Report::parse(&report[..first], &report[first + 1..second]))
}

fn find_bash(env: &Env) -> Result<PathBuf> {
    let usual = Some(PathBuf::from("/bin/bash")).filter(|path| is_program(path));
    usual.or_else(|| find_program("bash", env)).context("commands need bash; install it")
}

/// Looks along a session's `PATH`, but never in a relative entry, which an agent could fill.
pub fn find_program(name: &str, env: &Env) -> Option<PathBuf> {
    let folders =
        std::env::split_paths(env.value("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin"));
    folders.map(|folder| folder.join(name)).find(|path| path.is_absolute() && is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
