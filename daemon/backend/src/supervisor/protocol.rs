//! The messages between a daemon and the supervisor, which may be of different releases.
//!
//! Each command has a connection of its own. It opens with `Shell` or `Attach`, and goes on with
//! `Claim`, `Run` and `Forget`. A new field needs a default; any other change needs a new
//! [`VERSION`], and a daemon should go on speaking the one before it.

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use hermes_home::config::Terminal;
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use hermes_sys::confine::Restriction;
use hermes_sys::control_group::machine_memory;
use hermes_sys::process::ProcessKey;
use serde::{Deserialize, Serialize};

/// The first byte of every frame, in this version and in all to come.
pub const VERSION: u8 = 1;

/// What a daemon asks. The bytes and descriptors that come with a message are named with it.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Starts a shell that waits for its command. It comes with [`pack`]ed arguments, a descriptor
    /// for each of its `descriptors`, and last our end of its input, if it has one.
    Shell(Box<ShellRequest>),
    /// Starts a program that the supervisor does not hold. It comes with the same as a shell.
    Launch(Box<ProgramRequest>),
    /// Takes over a command, whose output then comes again from the start.
    Attach(ProcessKey),
    List,
    /// Closes the supervisor's end of a command's input.
    CloseInput(ProcessKey),
    /// Like `Forget`, for a command that has no connection.
    Release(ProcessKey),

    /// Gives the shell its command. The bytes are that, and then a context for the next daemon.
    Claim {
        retention: Retention,
        command_bytes: usize,
    },
    /// Lets the command run, unless it does already, and asks for its output and its end.
    Run {
        timeout: Option<Duration>,
    },
    /// Ends the command with all that it started, and asks for its output and its end.
    Stop,
    /// Drops the command with its result, and ends it if it still runs.
    Forget,
}

/// What the supervisor answers.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// After an `Attach` it comes with the context, and with our end of the input if that is open.
    Started {
        process: ProcessKey,
        is_running: bool,
        has_terminal: bool,
    },
    Refused(String),
    Held(Vec<HeldCommand>),
    Done,
    Output,
    /// So many bytes of output were not kept.
    Gap(u64),
    /// It comes with what the shell reported of its state.
    Ended(Ending),
}

/// A program to start for an agent.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramRequest {
    pub agent: AgentId,
    pub env: Env,
    /// The numbers that the passed descriptors get.
    pub descriptors: Vec<RawFd>,
    /// The terminal whose master is the input. Without one, the output goes to a pipe.
    pub terminal: Option<PathBuf>,
    pub restriction: Restriction,
    pub limits: Limits,
}

/// A shell to start, which may stand behind a wrapping program.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellRequest {
    pub program: ProgramRequest,
    pub marker: String,
    /// How long the command has between TERM and KILL.
    pub grace: Duration,
    pub has_input: bool,
    /// The shell gets a pipe as this descriptor, on which a line tells it to run its command.
    pub start_fd: RawFd,
    /// It gets a file of `exchange_bytes` as this one, with the command, and appends its report.
    pub exchange_fd: RawFd,
    pub exchange_bytes: u64,
}

/// What becomes of a command when its daemon goes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Retention {
    /// It is ended.
    #[default]
    None,
    /// It goes on, and the start and the end of its output are kept.
    Foreground,
    /// It goes on, and the newest of its output is kept.
    Background,
}

/// What all commands of one agent may use together, where control groups are delegated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub memory_mb: Option<u64>,
    pub processes: Option<u64>,
}

/// A command in the supervisor's list.
#[derive(Serialize, Deserialize)]
pub struct HeldCommand {
    pub process: ProcessKey,
    pub agent: AgentId,
    pub grace: Duration,
    /// How long ago it ended, or zero while it runs.
    #[serde(default)]
    pub since_end: Duration,
}

/// How a command ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub code: i32,
    /// Whether a stop or its time limit ended it.
    pub stopped: bool,
    /// Whether the shell came as far as to read its command.
    pub read_command: bool,
    /// The limits that have struck the agent's commands since the last of them ended.
    pub struck: Limits,
}

impl Limits {
    pub fn of(terminal: &Terminal) -> Self {
        static USUAL_MB: LazyLock<Option<u64>> =
            LazyLock::new(|| machine_memory().map(|bytes| (bytes >> 20) / 4 * 3));
        Self {
            memory_mb: terminal.max_memory_mb.or(*USUAL_MB).filter(|&limit| limit > 0),
            processes: Some(terminal.max_processes).filter(|&limit| limit > 0),
        }
    }
}

/// Joins a directory and arguments, which need not be UTF-8.
pub fn pack(cwd: &Path, argv: &[&OsStr]) -> Result<Vec<u8>> {
    let words = Vec::from_iter([cwd.as_os_str()].iter().chain(argv).map(|word| word.as_bytes()));
    ensure!(!words.iter().any(|word| word.contains(&0)), "a path holds a NUL");
    Ok(words.join(&0))
}

pub fn unpack(packed: &[u8]) -> (&Path, Vec<&OsStr>) {
    let mut words = packed.split(|&byte| byte == 0).map(OsStr::from_bytes);
    (Path::new(words.next().unwrap_or_default()), words.collect())
}
