//! One command as a fresh `bash -c` on this machine, bare or behind a wrapping program. This
//! says how its shell starts; the supervisor starts it.

use std::ffi::{OsStr, OsString};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::env::{AGENT_MARKER, DEFAULT_PATH, Env};
use hermes_sys::confine::Restriction;
use hermes_sys::pty;

use super::command_context::CommandContext;
use super::namespaces::entry::{self, ShellWrapper};
use super::shell::ShellStart;
use super::stream::InputWriter;
use super::supervised::ShellLaunch;
pub use super::supervised::ShellProcess;
use super::supervisor::{self, Limits, ProgramRequest, Request, ShellRequest};
use super::{Command, Shared};

/// The shell runs its command only after it has read a line from this descriptor.
const START_FD: RawFd = 3;

/// The file that carries the command in and the report out. Its number is far from those that
/// scripts pick for themselves, such as 9 and 200. In a file, a command may be of any length and
/// shows in no list of processes, so that its own `pkill -f` does not match it.
const EXCHANGE_FD: RawFd = 217;

const MAX_REPORT_BYTES: u64 = 8 * 1024 * 1024;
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
    pub restriction: Restriction,
    pub limits: Limits,
}

impl ShellProcess {
    pub(crate) fn prepare(shared: &Arc<Shared>, spec: ShellSpec<'_>) -> Result<Self> {
        let ShellSpec { command, start, wrapper, prefix, grace, restriction, limits } = spec;
        let marker = shared.tracker.next_marker(command.agent, grace);
        let (cwd, mut env) = (start.directory(command.workdir), start.env());
        // By this, bash keeps the name under which the directory was entered.
        env.insert("PWD".into(), cwd.to_string_lossy().into_owned());

        let bash = find_bash(&start.base)?;
        let (mut argv, mut spawn_in, mut descriptors) = (Vec::new(), &*cwd, Vec::new());
        if let Some(wrapper) = &wrapper {
            descriptors = wrapper.descriptors(std::mem::take(&mut env), &cwd)?;
            argv.extend(entry::PREFIX.map(OsStr::new));
            spawn_in = Path::new("/");
        }
        env.insert(AGENT_MARKER.into(), marker.clone());
        argv.extend(prefix.iter().map(OsString::as_os_str).chain([bash.as_os_str()]));
        argv.extend(["--norc", "-c", SCRIPT, "bash"].map(OsStr::new));

        let packed = supervisor::pack(spawn_in, &argv)?;
        let failure = format!("cannot start {} in {}", bash.display(), cwd.display());

        let (input, terminal) = open_input(command, &mut descriptors)?;
        let (descriptors, mut files): (_, Vec<_>) = descriptors.into_iter().unzip();
        files.extend(input.as_ref().map(OwnedFd::try_clone).transpose()?);
        let agent = command.agent.clone();
        let request = Request::Shell(Box::new(ShellRequest {
            program: ProgramRequest { agent, env, descriptors, terminal, restriction, limits },
            marker: marker.clone(),
            grace,
            has_input: input.is_some(),
            start_fd: START_FD,
            exchange_fd: EXCHANGE_FD,
            exchange_bytes: command.text.len() as u64 + MAX_REPORT_BYTES,
        }));
        let input = input.map(|input| InputWriter::new(input, command.pty)).transpose()?;
        let start_failure = wrapper.map(|wrapper| wrapper.start_failure.to_owned());
        let (start, secrets) = (Some(start), Vec::new());
        let context = CommandContext { marker, grace, start, cwd, start_failure, secrets };
        let launch = ShellLaunch { request, packed, files, failure };
        Ok(Self::start(shared, (command.agent, command.text), launch, context, input))
    }
}

/// Returns our end of a command's input, and the path of its terminal, as far as it has them. The
/// command's end of a pipe is added to `descriptors`.
fn open_input(
    command: &Command<'_>,
    descriptors: &mut Vec<(RawFd, OwnedFd)>,
) -> Result<(Option<OwnedFd>, Option<PathBuf>)> {
    if command.pty {
        let (ours, path) =
            pty::open(TERMINAL_ROWS, TERMINAL_COLUMNS).context("cannot open a terminal")?;
        return Ok((Some(ours), Some(path)));
    }
    if !command.input {
        return Ok((None, None));
    }
    let (theirs, ours) = std::io::pipe()?;
    descriptors.push((0, theirs.into()));
    Ok((Some(ours.into()), None))
}

pub fn find_bash(env: &Env) -> Result<PathBuf> {
    let usual = Some(PathBuf::from("/bin/bash")).filter(|path| is_program(path));
    usual.or_else(|| find_program("bash", env)).context("commands need bash; install it")
}

/// Looks along a session's `PATH`, but never in a relative entry, which an agent could fill.
pub fn find_program(name: &str, env: &Env) -> Option<PathBuf> {
    let folders = std::env::split_paths(env.value("PATH").unwrap_or(DEFAULT_PATH));
    folders.map(|folder| folder.join(name)).find(|path| path.is_absolute() && is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
