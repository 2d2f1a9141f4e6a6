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
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio_util::sync::CancellationToken;

use super::child::{Child, Spawn};
use super::procfs::Stat;
use super::script::complaint;
use super::shell::{Report, Start};
use super::stream::{Reader, Writer, open_terminal};
use super::{Command, DirectoryGone, Exit, Input, Process, Shared, Sink};

const GATE: RawFd = 3;
const WRAPPER_OPTIONS: RawFd = 4;

/// Far from the numbers that scripts pick for themselves, such as 9 and 200.
const EXCHANGE: RawFd = 217;

const FIRST_WORDS: usize = 256;
const LONGEST_REPORT: u64 = 8 * 1024 * 1024;
/// A command that is given later takes its room from the report.
const LONGEST_ASSIGNED: usize = 64 * 1024;

/// Waits at the gate, reads the command from the exchange file, and appends its report there.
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

pub struct Launch<'a> {
    pub command: &'a Command<'a>,
    pub start: Start,
    pub wrapper: Option<Wrapper<'a>>,
    /// A program with its arguments, which prepares the process and then becomes the shell.
    pub prefix: &'a [OsString],
    pub grace: Duration,
}

/// Bubblewrap, to run the shell behind.
pub struct Wrapper<'a> {
    pub program: &'a Path,
    pub options: Vec<OsString>,
    /// What to say if the shell never starts.
    pub advice: &'static str,
}

pub struct Shell {
    shared: Arc<Shared>,
    agent: AgentId,
    marker: String,
    grace: Duration,
    start: Start,
    cwd: PathBuf,
    advice: Option<&'static str>,
    child: Child,
    gate: std::io::PipeWriter,
    exchange: File,
    report_at: u64,
    output: Reader,
    input: Option<Writer>,
}

impl Shell {
    pub fn prepare(shared: &Arc<Shared>, launch: Launch<'_>) -> Result<Self> {
        let Launch { command, start, wrapper, prefix, grace } = launch;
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

        let (gate_exit, gate) = std::io::pipe()?;
        let exchange = exchange_file(command.text)?;
        let ends = Ends::open(command)?;
        let mut descriptors = vec![(GATE, gate_exit.as_fd()), (EXCHANGE, exchange.as_fd())];
        descriptors.extend(options.iter().map(|file| (WRAPPER_OPTIONS, file.as_fd())));
        if let Some((input, output)) = &ends.pipes {
            descriptors.extend([(0, input.as_fd()), (1, output.as_fd()), (2, output.as_fd())]);
        }
        let terminal = ends.terminal.as_deref();
        let spawn =
            Spawn { argv: &argv, env: &env, cwd: spawn_in, terminal, descriptors: &descriptors };
        let child = Child::spawn(&spawn)
            .with_context(|| format!("cannot start {} in {}", argv[0].display(), cwd.display()))?;
        shared.tracker.started(command.agent, child.stat.key());
        Ok(Self {
            shared: shared.clone(),
            agent: command.agent.clone(),
            marker,
            grace,
            start,
            cwd,
            advice: wrapper.map(|wrapper| wrapper.advice),
            child,
            gate,
            exchange,
            report_at: command.text.len() as u64 + 1,
            output: ends.output,
            input: ends.input,
        })
    }

    /// Gives a command to one that was prepared with none. False if it cannot take it.
    pub fn assign(&mut self, command: &str) -> bool {
        self.report_at = command.len() as u64 + 1;
        command.len() <= LONGEST_ASSIGNED
            && Stat::of(self.child.stat.pid).is_some_and(|stat| !stat.is_dead())
            && self.exchange.write_all_at(command.as_bytes(), 0).is_ok()
    }

    /// Ends one that has run nothing.
    pub fn discard(self) {
        self.shared.tracker.forget(&self.agent, self.child.stat.key());
    }
}

#[async_trait]
impl Process for Shell {
    fn identity(&self) -> Option<ProcessIdentity> {
        Some(self.child.stat.identity())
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
        let mut first_words = Vec::new();
        let sink = &mut |bytes: &[u8]| {
            first_words.extend(bytes.iter().take(FIRST_WORDS - first_words.len()));
            sink(bytes);
        };
        let stopped = self.output.copy_until(sink, ending).await;
        let code = self.child.reap().unwrap_or(-1);
        let finished = tracker.finished(&self.agent, shell, self.advice.is_some());
        tokio::join!(finished, self.output.finish(sink));

        // The shell and the daemon share their place in the file.
        let reached = self.exchange.stream_position()?;
        if reached == 0 && !stopped {
            if !complaint(&first_words).contains("Can't chdir") {
                bail!(self.advice.unwrap_or("bash ended before it ran the command"));
            }
            ensure!(!self.start.visiting, "workdir {} is not a directory", self.cwd.display());
            return Err(DirectoryGone { gone: self.cwd, now: self.start.workspace }.into());
        }
        let mut exit = Exit { code, stopped, ..Exit::default() };
        let report = read_report(&self.exchange, self.report_at..reached);
        exit.shell = report.and_then(|report| self.start.after(report, &mut exit.notes));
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

fn read_report(exchange: &File, place: Range<u64>) -> Option<Report> {
    let length = place.end.checked_sub(place.start)?.min(LONGEST_REPORT);
    let mut report = vec![0; usize::try_from(length).ok()?];
    exchange.read_exact_at(&mut report, place.start).ok()?;
    Report::parse(&report)
}

/// In a file, the values of variables are in no command line.
fn options_file(wrapper: &Wrapper<'_>, env: &Env, cwd: &Path) -> Result<File> {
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
    let file = File::from(memfd_create(c"hermes-options", MFdFlags::MFD_CLOEXEC)?);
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
