//! Finding an agent's sandbox, or starting it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsFd, RawFd};
use std::path::Path;

use anyhow::{Context, Result};
use hermes_core::shell_state::ProcessIdentity;
use hermes_home::create_private_dir;
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_proto::ids::AgentId;
use hermes_sys::confine::namespaces::Namespaces;
use hermes_sys::fs::memory_file;
use hermes_sys::process::{Child, ProcessInfo, ProcessKey};
use serde::Deserialize;
use tokio::runtime::Handle;

use super::caches::CacheOverlays;
use super::view::SandboxView;
use super::{Bubblewrap, START_FAILURE, init};
use crate::lock;
use crate::namespaces::entry::{
    HelperLaunch, HelperTask, Spawner, descriptors_for, open_own_program, spawn_here,
};
use crate::namespaces::key_of;
use crate::tracker;

const PROGRAM_FD: RawFd = 20;
const CACHE_LOCK_FD: RawFd = 22;
const INFO_FD: RawFd = 23;

const ISOLATION_OPTIONS: &str = "--unshare-user-try --unshare-pid --unshare-ipc --unshare-uts \
    --cap-drop ALL --as-pid-1 --proc /proc --dev /dev --chdir /";

/// A sandbox that this daemon has a lease on.
pub struct RunningSandbox {
    lease: File,
    /// The sandbox's first process, which the lease file names too.
    init: ProcessKey,
    read_only: bool,
}

/// What a command needs to enter a sandbox.
pub struct OpenSandbox {
    pub namespaces: Namespaces,
    pub lease: File,
    pub init: ProcessKey,
    pub read_only: bool,
}

/// How one sandbox is started.
struct SandboxSpec<'a> {
    view: &'a SandboxView,
    read_only: bool,
    /// The namespace of the worktree, if there is one.
    within: &'a Namespaces,
    caches: Option<CacheOverlays>,
    lease_file: &'a Path,
    marker: String,
    spawner: Spawner<'a, ()>,
}

impl Bubblewrap {
    /// Opens the agent's sandbox. Its commands share one for as long as they are to see the same
    /// files with the same rights. This blocks.
    pub(super) fn open_sandbox(&self, agent: &AgentId, read_only: bool) -> Result<OpenSandbox> {
        let worktree = self.worktree.as_ref().map(|mounts| mounts.open()).transpose()?;
        // A sandbox has its own copy of the worktree's mounts, so new mounts need a new sandbox.
        let layers = worktree.as_ref().map(|mounted| &mounted.stamps);
        let key = key_of(&(agent, self.network, read_only, self.view.fingerprint(), layers));
        let slot = self.shared.namespaces.sandboxes.take(key, agent, &self.idle);
        let mut slot = lock(&slot);
        if let Some(open) = slot.as_ref().and_then(RunningSandbox::open) {
            return Ok(open);
        }
        let file = self.view.session_folder.join(format!("lease-{key:x}"));
        let lease = take_lease(&file)?;
        // The protection follows the identity in that file.
        let text = std::fs::read(&file)?;
        let recorded =
            ProcessIdentity::deserialize(&mut serde_json::Deserializer::from_slice(&text)).ok();
        let running = recorded.as_ref().and_then(tracker::key_of).filter(|it| it.alive().is_some());
        let none = Namespaces::default();
        let within = worktree.as_ref().map_or(&none, |mounted| &mounted.namespaces);
        let init = running.map_or_else(|| self.start_for(agent, read_only, within, &file), Ok)?;
        if running.is_none() {
            std::fs::write(&file, serde_json::to_vec(&tracker::identity_of(init))?)?;
        }
        slot.insert(RunningSandbox { lease, init, read_only })
            .open()
            .context("the sandbox has ended")
    }

    fn start_for(
        &self,
        agent: &AgentId,
        read_only: bool,
        within: &Namespaces,
        lease_file: &Path,
    ) -> Result<ProcessKey> {
        let mut view = self.view.clone();
        view.show_personal_settings()?;
        view.show_git_guards(&self.env)?;
        let caches = CacheOverlays::claim(&self.view.session_folder, view.personal_caches())?;
        let marker = self.shared.tracker.next_marker(agent, self.grace);
        // The supervisor puts it among the agent's commands, where it outlives the daemon's service.
        let spawner: Spawner<'_, ()> = &|options| {
            let launching = self.shared.supervisor.launch(agent, options, self.limits);
            Handle::current().block_on(launching).map(drop)
        };
        self.start(SandboxSpec {
            view: &view,
            read_only,
            within,
            caches,
            lease_file,
            marker,
            spawner,
        })
    }

    /// Starts a sandbox that is nobody's, to learn whether that works. This blocks.
    pub(super) fn open_trial_sandbox(&self) -> Result<OpenSandbox> {
        create_private_dir(&self.view.session_folder)?;
        let file = tempfile::NamedTempFile::new_in(&self.view.session_folder)?;
        let lease = take_lease(file.path())?;
        let init = self.start(SandboxSpec {
            view: &self.view,
            read_only: false,
            within: &Namespaces::default(),
            caches: None,
            lease_file: file.path(),
            marker: self.shared.tracker.helper_marker(),
            spawner: &|options| spawn_here(options).map(Child::detach),
        })?;
        RunningSandbox { lease, init, read_only: false }.open().context(START_FAILURE)
    }

    /// Returns the sandbox's first process. It ends by itself, also after a failure here.
    fn start(&self, spec: SandboxSpec<'_>) -> Result<ProcessKey> {
        let SandboxSpec { view, read_only, within, caches, lease_file, marker, spawner } = spec;
        let mut argv = vec![self.program.clone().into_os_string()];
        argv.extend(ISOLATION_OPTIONS.split_whitespace().map(OsString::from));
        argv.extend((!self.network).then(|| "--unshare-net".into()));
        argv.extend(caches.iter().flat_map(CacheOverlays::options));
        argv.extend(view.options(read_only)?);
        let (info_fd, init_program) = (INFO_FD.to_string(), format!("/proc/self/fd/{PROGRAM_FD}"));
        argv.extend(["--info-fd", &info_fd, &init_program, init::FLAG].map(OsString::from));

        let (program, mut info) = (open_own_program()?, memory_file(c"hermes-sandbox")?);
        let leases = File::options().write(true).open(lease_file)?;
        let mut descriptors = vec![
            (PROGRAM_FD, program.as_fd()),
            (init::LEASE_FILE_FD, leases.as_fd()),
            (INFO_FD, info.as_fd()),
        ];
        descriptors.extend(caches.iter().map(|caches| (CACHE_LOCK_FD, caches.lock.as_fd())));
        let env =
            Env::from_iter([(AGENT_MARKER, &*marker), ("HOME", &view.home.to_string_lossy())]);
        let task = HelperTask::Run {
            env: Env::default(),
            cwd: "/".into(),
            protection: None,
            removable: Vec::new(),
        };
        let own = descriptors_for(within, task)?;
        let launch = HelperLaunch { own, more: descriptors, program: argv, env: env.clone() };
        launch.run_until_ready(spawner).context(START_FAILURE)?;
        drop(launch);

        let mut text = String::new();
        info.rewind().and_then(|()| info.read_to_string(&mut text))?;
        let pid = serde_json::from_str::<serde_json::Value>(&text)?["child-pid"].as_i64();
        let init = pid.and_then(|pid| ProcessInfo::of(pid as i32)).context(START_FAILURE)?;
        if let Some(caches) = caches {
            caches.mount(&Namespaces::of(init.pid)?)?;
        }
        if !read_only {
            let task = HelperTask::WatchSandbox { init: init.pid, lease_file: lease_file.into() };
            let own = descriptors_for(&Namespaces::of(init.pid)?, task)?;
            let launch = HelperLaunch { own, more: Vec::new(), program: Vec::new(), env };
            launch.run_until_ready(spawner).context("cannot start the sandbox's watcher")?;
        }
        Ok(init.key())
    }
}

impl RunningSandbox {
    fn open(&self) -> Option<OpenSandbox> {
        let namespaces =
            Namespaces::of(self.init.pid).ok().filter(|_| self.init.alive().is_some())?;
        let (lease, init, read_only) = (self.lease.try_clone().ok()?, self.init, self.read_only);
        Some(OpenSandbox { namespaces, lease, init, read_only })
    }
}

fn take_lease(file: &Path) -> Result<File> {
    if let Some(folder) = file.parent() {
        create_private_dir(folder)?;
        // A folder that has not been used for long is removed.
        File::open(folder)?.set_modified(std::time::SystemTime::now())?;
    }
    let lease = File::options().read(true).write(true).create(true).truncate(false).open(file)?;
    lease.lock_shared()?;
    Ok(lease)
}
