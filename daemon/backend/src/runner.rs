//! One command as a fresh `bash -c` on this machine, bare or behind a wrapping program.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use hermes_core::shell_state::ProcessIdentity;
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_proto::ids::AgentId;
use hermes_sys::fs::{bounded_memory_file, memory_file};
use hermes_sys::process::{self, Child, ProcessInfo, ProcessKey, SpawnOptions};
use hermes_sys::pty;
use tokio_util::sync::CancellationToken;

use super::script::error_summary;
use super::shell::{ShellReport, ShellStart};
use super::stream::{InputWriter, OutputReader};
use super::{Command, DirectoryGone, Exit, Input, Process, Shared, Sink};

/// The shell runs its command only after it has read a line from this descriptor.
const START_FD: RawFd = 3;
const WRAPPER_OPTIONS_FD: RawFd = 4;

/// The file that carries the command in and the report out. Its number is far from those that
/// scripts pick for themselves, such as 9 and 200.
const EXCHANGE_FD: RawFd = 217;

const FIRST_OUTPUT_BYTES: usize = 256;
const MAX_REPORT_BYTES: u64 = 8 * 1024 * 1024;
/// A command that is assigned later takes its room in the exchange file from the report.
const MAX_ASSIGNED_BYTES: usize = 64 * 1024;
const TERMINAL_ROWS: u16 = 40;
const TERMINAL_COLUMNS: u16 = 120;

/// Waits for a line, reads the command from the exchange file, and appends its report there.
///
/// It is one line, so that errors give the command's own line numbers. The report is made by
/// whichever comes first: the command's end, `exit` (for a command with its own EXIT trap), or our
/// trap (for `set -e` and signals). `&& :` keeps a status from tripping `set -e`.
const SCRIPT: &str = concat!(
    "read -u 3 _ || exit 125; exec 3<&-; SECONDS=0; IFS= read -r -d '' -u 217 __hermes_command; ",
    "__hermes_report() { [[ $BASHPID != \"$$\" || ${__hermes_reported-} ]] || { ",
    "[[ -d ${PWD:-.} ]] && builtin pwd; ",
    "builtin printf '\\0'; builtin export -p; builtin printf '\\0'; ",
    "__hermes_reported=1; } >&217; return \"$1\"; }; ",
    "[[ -o posix ]] || ",
    "function exit { { __hermes_report \"$?\" && :; } 2>/dev/null; builtin exit \"$@\"; }; ",
    "trap '{ __hermes_report \"$?\" && :; } 2>/dev/null' EXIT; ",
    "eval -- \"$__hermes_command\"; { __hermes_report \"$?\" && :; } 2>/dev/null",
);

/// All that is needed to start the shell for one command.
pub struct ShellSpec<'a> {
    pub command: &'a Command<'a>,
    pub start: ShellStart,
    pub wrapper: Option<ShellWrapper<'a>>,
    /// A program with its arguments, which prepares the process and then becomes the shell.
    pub prefix: &'a [OsString],
    pub grace: Duration,
}

/// The bubblewrap program that a shell runs behind, with its options.
pub struct ShellWrapper<'a> {
    pub program: &'a Path,
    pub options: Vec<OsString>,
    /// What to say if the shell never starts.
    pub start_failure: &'static str,
}

/// A shell that has started, and waits to be told to run its command.
pub struct ShellProcess {
    shared: Arc<Shared>,
    agent: AgentId,
    marker: String,
    grace: Duration,
    start: ShellStart,
    cwd: PathBuf,
    start_failure: Option<&'static str>,
    child: Child,
    start_signal: std::io::PipeWriter,
    exchange: File,
    report_at: u64,
    output: OutputReader,
    input: Option<InputWriter>,
}

impl ShellProcess {
    pub fn prepare(shared: &Arc<Shared>, spec: ShellSpec<'_>) -> Result<Self> {
        let ShellSpec { command, start, wrapper, prefix, grace } = spec;
        let marker = shared.tracker.next_marker(command.agent, grace);
        let (cwd, mut env) = (start.directory(command.workdir), start.env());
        // By this, bash keeps the name under which the directory was entered.
        env.insert("PWD".into(), cwd.to_string_lossy().into_owned());

        let bash = find_bash(&start.base)?;
        let (mut argv, mut spawn_in, mut options) = (Vec::new(), &*cwd, None);
        if let Some(wrapper) = &wrapper {
            // The wrapper runs unconfined, so an agent's `LD_PRELOAD` must not apply to it.
            options = Some(options_file(wrapper, &std::mem::take(&mut env), &cwd)?);
            argv.extend([wrapper.program.as_os_str(), "--args".as_ref(), "4".as_ref()]);
            spawn_in = Path::new("/");
        }
        env.insert(AGENT_MARKER.into(), marker.clone());
        argv.extend(prefix.iter().map(OsString::as_os_str).chain([bash.as_os_str()]));
        argv.extend(["--norc", "-c", SCRIPT, "bash"].map(OsStr::new));

        let (start_receiver, start_signal) = std::io::pipe()?;
        let exchange = exchange_file(command.text)?;
        let streams = CommandIo::open(command)?;
        let mut descriptors =
            vec![(START_FD, start_receiver.as_fd()), (EXCHANGE_FD, exchange.as_fd())];
        descriptors.extend(options.iter().map(|file| (WRAPPER_OPTIONS_FD, file.as_fd())));
        if let Some((input, output)) = &streams.pipes {
            descriptors.extend([(0, input.as_fd()), (1, output.as_fd()), (2, output.as_fd())]);
        }
        let terminal = streams.terminal.as_deref();
        let spawn = SpawnOptions {
            argv: &argv,
            env: &env,
            cwd: spawn_in,
            terminal,
            descriptors: &descriptors,
        };
        let child = Child::spawn(&spawn)
            .with_context(|| format!("cannot start {} in {}", argv[0].display(), cwd.display()))?;
        shared.tracker.started(command.agent, child.info.key());
        Ok(Self {
            shared: shared.clone(),
            agent: command.agent.clone(),
            marker,
            grace,
            start,
            cwd,
            start_failure: wrapper.map(|wrapper| wrapper.start_failure),
            child,
            start_signal,
            exchange,
            report_at: command.text.len() as u64 + 1,
            output: streams.output,
            input: streams.input,
        })
    }

    /// Gives a command to a shell that was prepared with none. Returns false if it cannot take it.
    pub fn assign(&mut self, command: &str) -> bool {
        self.report_at = command.len() as u64 + 1;
        command.len() <= MAX_ASSIGNED_BYTES
            && ProcessInfo::of(self.child.info.pid).is_some_and(|info| !info.is_dead())
            && self.exchange.write_all_at(command.as_bytes(), 0).is_ok()
    }

    /// Ends a shell that has run nothing.
    pub fn discard(self) {
        self.shared.tracker.forget(&self.agent, self.child.info.key());
    }
}

#[async_trait]
impl Process for ShellProcess {
    fn identity(&self) -> Option<ProcessIdentity> {
        let ProcessKey { pid, start_time } = self.child.info.key();
        Some(ProcessIdentity { pid, start_time, boot_id: process::boot_id().to_owned() })
    }

    fn take_input(&mut self) -> Option<Box<dyn Input>> {
        Some(Box::new(self.input.take()?))
    }

    async fn run(mut self: Box<Self>, sink: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        if let Some(mut unused) = self.input.take() {
            let _ = unused.close().await;
        }
        if !stop.is_cancelled() {
            // If the shell has died already, its output says why.
            let _ = self.start_signal.write_all(b"\n");
        }
        drop(self.start_signal);
        let (tracker, shell) = (&self.shared.tracker, self.child.info.key());
        let ending = async {
            let stopped = stop.run_until_cancelled(self.child.exited()).await.is_none();
            if stopped {
                tracker.end_command(&self.marker, shell, self.grace).await;
            }
            stopped
        };
        let mut first_output = Vec::new();
        let sink = &mut |bytes: &[u8]| {
            first_output.extend(bytes.iter().take(FIRST_OUTPUT_BYTES - first_output.len()));
            sink(bytes);
        };
        let stopped = self.output.copy_until(sink, ending).await;
        let code = self.child.reap().unwrap_or(-1);
        let finished = tracker.finished(&self.agent, shell, self.start_failure.is_some());
        tokio::join!(finished, self.output.finish(sink));

        // The shell and the daemon share one offset in the file.
        let reached = self.exchange.stream_position()?;
        if reached == 0 && !stopped {
            if !error_summary(&first_output).contains("Can't chdir") {
                bail!(self.start_failure.unwrap_or("bash ended before it ran the command"));
            }
            ensure!(!self.start.has_workdir, "workdir {} is not a directory", self.cwd.display());
            return Err(DirectoryGone { gone: self.cwd, now: self.start.workspace }.into());
        }
        let mut exit = Exit { code, stopped, ..Exit::default() };
        let report = read_report(&self.exchange, self.report_at..reached);
        exit.shell = report.and_then(|report| self.start.after(report, &mut exit.notes));
        Ok(exit)
    }
}

/// Both ends of a command's input and output.
struct CommandIo {
    output: OutputReader,
    input: Option<InputWriter>,
    terminal: Option<PathBuf>,
    /// The command's input and output, when it has no terminal.
    pipes: Option<(OwnedFd, OwnedFd)>,
}

impl CommandIo {
    fn open(command: &Command<'_>) -> Result<Self> {
        if command.pty {
            let (ours, path) =
                pty::open(TERMINAL_ROWS, TERMINAL_COLUMNS).context("cannot open a terminal")?;
            let input = Some(InputWriter::new(ours.try_clone()?, true)?);
            return Ok(Self {
                output: OutputReader::new(ours)?,
                input,
                terminal: Some(path),
                pipes: None,
            });
        }
        let (output, child_output) = std::io::pipe()?;
        let (child_input, input) = if command.input {
            let (child_input, input) = std::io::pipe()?;
            (child_input.into(), Some(InputWriter::new(input.into(), false)?))
        } else {
            (File::open("/dev/null")?.into(), None)
        };
        let pipes = Some((child_input, child_output.into()));
        Ok(Self { output: OutputReader::new(output.into())?, input, terminal: None, pipes })
    }
}

/// In a file, a command may be of any length and shows in no list of processes, so that its own
/// `pkill -f` does not match it. Nobody has to read while the report is written, either.
fn exchange_file(command: &str) -> Result<File> {
    // The zeros that follow the command mark its end.
    let file = bounded_memory_file(c"hermes-shell", command.len() as u64 + MAX_REPORT_BYTES)?;
    file.write_all_at(command.as_bytes(), 0)?;
    Ok(file)
}

fn read_report(exchange: &File, place: Range<u64>) -> Option<ShellReport> {
    let length = place.end.checked_sub(place.start)?.min(MAX_REPORT_BYTES);
    let mut report = vec![0; usize::try_from(length).ok()?];
    exchange.read_exact_at(&mut report, place.start).ok()?;
    ShellReport::parse(&report)
}

/// Passing options in a file keeps the values of variables out of any command line.
fn options_file(wrapper: &ShellWrapper<'_>, env: &Env, cwd: &Path) -> Result<File> {
    let settable = |(name, value): &(&String, &String)| {
        !name.is_empty()
            && !name.contains(['=', '\0'])
            && !value.contains('\0')
            && *name != AGENT_MARKER
    };
    let variables = env.iter().filter(settable).flat_map(|(name, value)| ["--setenv", name, value]);
    let words = (wrapper.options.iter().map(OsString::as_os_str))
        .chain(variables.map(OsStr::new))
        .chain(["--chdir".as_ref(), cwd.as_os_str()]);
    let mut text = Vec::new();
    for word in words.map(OsStr::as_bytes) {
        // It would end the word, and let the rest be read as options.
        ensure!(!word.contains(&0), "a path holds a NUL");
        text.extend([word, b"\0"].concat());
    }
    let file = memory_file(c"hermes-options")?;
    file.write_all_at(&text, 0)?;
    Ok(file)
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
