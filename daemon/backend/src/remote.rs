//! Backends whose commands run on another machine: a container, a host, a pod, a cloud sandbox.
//!
//! To add one, write a file with a [`BackendKind`] and a [`Machine`], add the kind to [`KINDS`] and
//! its keys to `Terminal` in the config of `hermes-home`, and give it a line in
//! `tests/backends.rs`. A machine only has to exist and run shell scripts; `docker.rs` is a short
//! example. The rest is shared: shell state, timeouts, stops, background processes and their input
//! (`command.rs`), file tools (`script/`), credential files (`mirror.rs`), and loss, idle clean-up
//! and recovery (`pool.rs`). The machine needs Linux, `sh` and the common tools that BusyBox has.

mod cloud;
mod command;
mod connection;
mod docker;
mod handle;
mod kubernetes;
mod mirror;
mod pool;
mod records;
mod singularity;
mod ssh;

use std::path::PathBuf;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use hermes_home::Home;
use hermes_home::config::Terminal;
use hermes_home::secrets::SavableEnv;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::env::{AGENT_MARKER, DEFAULT_PATH, Env};
use hermes_proto::ids::{AgentId, SessionId};

pub use self::handle::Remote;
pub use self::pool::MachinePool;
use super::program::Program;
use super::runner::find_program;
use super::script::{Output, quote};

/// Every remote backend.
pub const KINDS: &[&BackendKind] = &[
    &docker::KIND,
    &ssh::KIND,
    &singularity::KIND,
    &kubernetes::KIND,
    &cloud::modal::KIND,
    &cloud::daytona::KIND,
    &cloud::vercel::KIND,
    &cloud::managed_modal::KIND,
];

/// The kind that the config chooses, if it is one of these.
pub fn kind_of(terminal: &Terminal, env: &Env) -> Option<&'static BackendKind> {
    if cloud::managed_modal::is_chosen_by_mode(terminal, env) {
        return Some(&cloud::managed_modal::KIND);
    }
    KINDS.iter().copied().find(|kind| kind.name == terminal.backend)
}

/// Describes one remote backend: its name, what it supports, and how its machine is reached.
pub struct BackendKind {
    /// The value of `terminal.backend`, and the prefix of its keys.
    pub name: &'static str,
    pub scope: MachineScope,
    pub lacks: &'static [Capability],
    /// Where commands start when `terminal.cwd` does not say. `~` is the home on the remote
    /// machine.
    pub start_dir: fn(&Terminal) -> &'static str,
    /// Checks the settings, and names the fix if they fall short. It is called for every tool call,
    /// so it is cheap and reaches nothing.
    pub machine: fn(&MachineSpec) -> Result<Box<dyn Machine>>,
}

/// Who shares a machine.
#[derive(Clone, Copy, PartialEq)]
pub enum MachineScope {
    Session,
    Agent,
}

/// A feature that a backend may lack. A request that needs it is then refused, with its name.
#[derive(Clone, Copy, PartialEq)]
pub enum Capability {
    /// Output arrives while a script runs. Background processes need this.
    Streaming,
    /// It may be sent credential files and skills.
    Upload,
    /// A background process can be sent input, and have a terminal.
    Input,
}

/// The one machine that [`MachineSpec::name`] stands for. It may have been made by an earlier
/// daemon, so `find` and `remove` work from the name alone.
#[async_trait]
pub trait Machine: Send + Sync {
    /// Whether it exists and can run scripts. An error, within seconds, if that cannot be learned.
    /// It is asked before the first use, and whenever a script's output breaks off.
    async fn find(&self) -> Result<bool>;

    /// Makes or resumes it, replacing a broken one, and returns once it can run scripts.
    async fn create(&self) -> Result<()>;

    /// Starts `sh` on a script of at most 48 KiB, and never starts it twice. The script may hold
    /// secrets, so it goes in no command line on this machine. It reports its own exit code, and
    /// another script ends it: the output may just be dropped. Only standard output matters.
    async fn exec(&self, script: &str) -> Result<Output>;

    /// Writes a new file in `/tmp`, for a script too long for `exec`.
    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let mut rest = text;
        while !rest.is_empty() {
            // Quoting can make text four times as long.
            let size =
                if hermes_proto::text::head(rest, 40_000).contains('\'') { 10_000 } else { 40_000 };
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(size));
            let script = format!("umask 077; printf %s {} >>{}", quote(piece), quote(path));
            self.exec(&script).await?.try_collect::<Vec<_>>().await?;
        }
        Ok(())
    }

    /// Gets rid of it, after keeping what `container_persistent` asks for. One that is gone
    /// already is no error.
    async fn remove(&self) -> Result<()>;

    fn properties(&self) -> MachineProperties {
        MachineProperties::default()
    }
}

/// The ways in which a machine differs from the default.
#[derive(Default)]
pub struct MachineProperties {
    /// It is left for the next daemon when this one restarts.
    pub outlives_daemon: bool,
    /// `$HERMES_HOME` there, if it is not `~/.hermes`.
    pub hermes_home: Option<String>,
    /// The backend applies `terminal.home_mode` itself.
    pub places_home: bool,
    /// Variables for every command, and the names of more to pass from the session.
    pub env: Env,
    pub forwarded: Vec<String>,
    /// The workspace on this machine, to be kept in step with the start directory there.
    pub mirrored: Option<PathBuf>,
}

/// All that a backend is told about the machine to be.
#[derive(Clone)]
pub struct MachineSpec {
    /// This is `hermes-` and hex digits, and is the same for the same home, owner and settings.
    pub name: String,
    pub home: Home,
    /// Hex digits that stand for the home, for labels.
    pub home_id: String,
    pub session: SessionId,
    /// The session's root, unless each agent has a machine.
    pub owner: AgentId,
    pub terminal: Terminal,
    /// The session's variables with `.env`, keys included. After a crash, the secret ones that came
    /// only from a client are missing.
    pub env: Env,
    /// The part of `env` that may be saved on disk for the next daemon.
    pub savable: SavableEnv,
    /// The session's directory on this machine.
    pub workspace: PathBuf,
    /// Marks a process on this machine as this daemon's, for the next to end after a crash.
    pub marker: String,
}

impl MachineSpec {
    /// A program on the session's `PATH`, to be run with its variables less the provider keys.
    pub fn program(&self, name: &str) -> Result<Program> {
        let mut env = self.env.clone();
        // What the remote machine can write, such as a `.venv/bin`, must not be run here.
        if self.terminal.docker_mount_cwd_to_workspace || self.terminal.kubernetes_sync_workspace {
            let workspace =
                self.workspace.canonicalize().unwrap_or_else(|_| self.workspace.clone());
            let outside = |folder: &PathBuf| {
                !folder.starts_with(&self.workspace)
                    && !folder.canonicalize().is_ok_and(|real| real.starts_with(&workspace))
            };
            let folders = std::env::split_paths(env.value("PATH").unwrap_or(DEFAULT_PATH));
            let path = std::env::join_paths(folders.filter(outside))?;
            env.insert("PATH".into(), path.to_string_lossy().into_owned());
        }
        let path = find_program(name, &env).with_context(|| {
            let backend = &self.terminal.backend;
            format!("the {backend} backend needs `{name}`, which is not on your PATH; install it")
        })?;
        env.retain(|name, value| sensitivity(name, value) != Sensitivity::Credential);
        env.insert(AGENT_MARKER.into(), self.marker.clone());
        Ok(Program::new(path, env, self.home.run()))
    }
}

/// A command that writes this text from its input to a new private file.
fn upload_command(path: &str, text: &str) -> [String; 3] {
    // The check also keeps the shell, and with it standard output: containerd ends a command's
    // input as soon as its output closes.
    let (path, size) = (quote(path), text.len());
    let script = format!("umask 077; set -C; cat >{path} && [ $(wc -c <{path}) -eq {size} ]");
    ["sh".into(), "-c".into(), script]
}
