//! Starting a program within namespaces. A process with threads cannot enter them, so `hermesd` runs
//! itself as a helper, which is given its task and the namespaces as descriptors.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_sys::confine::namespaces::{NamespaceLayout, Namespaces};
use hermes_sys::confine::overlay::Overlay;
use hermes_sys::fs::{PathHandle, memory_file};
use hermes_sys::process::{Child, SpawnOptions, own_program};
use serde::{Deserialize, Serialize};

use super::worktree::{MountedLayer, WorktreeMountSpec};
use crate::sandbox::Protection;
use crate::script::error_summary;

pub(super) const FLAG: &str = "--enter";
pub(super) const SPEC_FD: RawFd = 4;
pub(super) const PROGRAM_FD: RawFd = 5;
pub(super) const LEASE_FD: RawFd = 6;
pub(super) const FIRST_NAMESPACE_FD: RawFd = 7;

/// What goes before a program's own arguments. The helper is named by a descriptor, since whoever
/// starts it may be an older version, and may not be allowed to look into the daemon.
pub const PREFIX: [&str; 2] = ["/proc/self/fd/5", FLAG];

/// The helper's exit code if the program's directory cannot be entered.
pub const NO_DIRECTORY: i32 = 121;

/// What the helper reads from a file, which keeps the values of variables out of any command line.
#[derive(Serialize, Deserialize)]
pub(super) struct HelperSpec {
    pub layout: NamespaceLayout,
    pub task: HelperTask,
}

/// What the helper does once it has entered.
#[derive(Serialize, Deserialize)]
pub enum HelperTask {
    /// Runs the program in its arguments. With `protection`, it does so in a sandbox.
    Run {
        env: Env,
        cwd: PathBuf,
        protection: Option<Protection>,
        removable: Vec<MountedLayer>,
    },
    /// Mounts overlays, and then hides the folder from which they take their parts.
    MountCaches {
        overlays: Vec<Overlay>,
        staging: PathBuf,
    },
    /// Makes the namespace of a worktree.
    MountWorktree(WorktreeMountSpec),
    MountReadOnly(Vec<PathBuf>),
    /// Keeps the protected paths mounted until the sandbox's first process has exited.
    WatchSandbox {
        init: i32,
        lease_file: PathBuf,
    },
}

/// The namespaces that a shell runs in.
pub struct ShellWrapper<'a> {
    pub namespaces: &'a Namespaces,
    /// For a sandbox, its lease and what a command cannot change there.
    pub sandbox: Option<(&'a File, Protection)>,
    /// The layers of a worktree, unless the command may not write.
    pub removable: Vec<MountedLayer>,
    /// What to say if the shell never starts.
    pub start_failure: &'static str,
}

impl ShellWrapper<'_> {
    /// Returns the descriptors with which [`PREFIX`] is to be started. The helper runs unconfined,
    /// so it must not have `env` itself: an agent's `LD_PRELOAD` would apply to it.
    pub fn descriptors(&self, mut env: Env, cwd: &Path) -> Result<Vec<(RawFd, OwnedFd)>> {
        env.retain(|name, value| {
            !name.is_empty()
                && !name.contains(['=', '\0'])
                && !value.contains('\0')
                && name != AGENT_MARKER
        });
        let protection = self.sandbox.as_ref().map(|(_, protection)| protection.clone());
        let task =
            HelperTask::Run { env, cwd: cwd.into(), protection, removable: self.removable.clone() };
        let mut descriptors = descriptors_for(self.namespaces, task)?;
        if let Some((lease, _)) = &self.sandbox {
            descriptors.push((LEASE_FD, lease.try_clone()?.into()));
        }
        Ok(descriptors)
    }
}

/// One start of the helper, apart from a shell's.
pub struct HelperLaunch<'a> {
    /// These come from [`descriptors_for`] or [`ShellWrapper::descriptors`].
    pub own: Vec<(RawFd, OwnedFd)>,
    pub more: Vec<(RawFd, BorrowedFd<'a>)>,
    /// The program that it is to run, with its arguments.
    pub program: Vec<OsString>,
    pub env: Env,
}

/// Whoever starts a process: the daemon itself, or the supervisor.
pub type Spawner<'a, T> = &'a dyn Fn(&SpawnOptions<'_>) -> Result<T>;

/// A helper that has done its task. One that mounts lasts until this is dropped.
pub struct ReadyHelper<T> {
    pub process: T,
    /// What it printed on the way, which names the parts that it had to leave out.
    pub warnings: String,
    _input: std::io::PipeWriter,
}

impl HelperLaunch<'_> {
    pub fn spawn<T>(
        &self,
        input: BorrowedFd<'_>,
        output: BorrowedFd<'_>,
        spawner: Spawner<'_, T>,
    ) -> Result<T> {
        let program = self.program.iter().map(OsString::as_os_str);
        let argv = &Vec::from_iter(PREFIX.iter().map(OsStr::new).chain(program));
        let mut descriptors = [&[(0, input), (1, output), (2, output)], &self.more[..]].concat();
        descriptors.extend(self.own.iter().map(|(number, file)| (*number, file.as_fd())));
        let (env, cwd, descriptors) = (&self.env, Path::new("/"), &descriptors);
        spawner(&SpawnOptions { argv, env, cwd, terminal: None, descriptors })
    }

    /// Blocks until a NUL in the helper's output says that its task is done.
    pub fn run_until_ready<T>(&self, spawner: Spawner<'_, T>) -> Result<ReadyHelper<T>> {
        let ((child_input, input), (output, child_output)) = (std::io::pipe()?, std::io::pipe()?);
        let process = self.spawn(child_input.as_fd(), child_output.as_fd(), spawner)?;
        drop(child_output);
        let mut printed = Vec::new();
        BufReader::new(output).read_until(0, &mut printed)?;
        ensure!(printed.pop_if(|last| *last == 0).is_some(), error_summary(&printed));
        Ok(ReadyHelper {
            process,
            warnings: String::from_utf8_lossy(&printed).into(),
            _input: input,
        })
    }
}

pub fn spawn_here(options: &SpawnOptions<'_>) -> Result<Child> {
    Child::spawn(options).context("cannot start a helper process")
}

/// Has the helper do a task that mounts. This blocks.
pub fn mount(namespaces: &Namespaces, task: HelperTask) -> Result<ReadyHelper<Child>> {
    let (own, more, program) = (descriptors_for(namespaces, task)?, Vec::new(), Vec::new());
    HelperLaunch { own, more, program, env: Env::default() }.run_until_ready(&spawn_here)
}

/// Opens the running program, so that a child can execute it by the descriptor.
pub fn open_own_program() -> Result<OwnedFd> {
    Ok(PathHandle::open(own_program())?.as_fd().try_clone_to_owned()?)
}

pub fn descriptors_for(namespaces: &Namespaces, task: HelperTask) -> Result<Vec<(RawFd, OwnedFd)>> {
    let spec = memory_file(c"hermes-enter")?;
    spec.write_all_at(&serde_json::to_vec(&HelperSpec { layout: namespaces.layout(), task })?, 0)?;
    let mut descriptors = vec![(SPEC_FD, spec.into()), (PROGRAM_FD, open_own_program()?)];
    for (number, file) in (FIRST_NAMESPACE_FD..).zip(namespaces.descriptors()) {
        descriptors.push((number, file.try_clone_to_owned()?));
    }
    Ok(descriptors)
}
