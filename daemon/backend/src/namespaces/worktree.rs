//! The mount namespace of a worktree, in which it has the project's ignored folders copy-on-write,
//! and the project's path leads to it. All its commands share one, as an overlay requires.

mod lower_folders;
mod removal;

use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use hermes_home::config::Config;
use hermes_home::worktree::{BOUNDS_FILE, WorktreeBounds};
use hermes_home::{Home, create_private_dir};
use hermes_proto::ids::AgentId;
use hermes_sys::confine::mounts;
use hermes_sys::confine::namespaces::{Namespaces, mount_namespace_of, root_of};
use hermes_sys::confine::overlay::{Overlay, OverlayMounter};
use hermes_sys::file_id::FileId;
use hermes_sys::fs::PathHandle;
use hermes_sys::process;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::lower_folders::LowerStamps;
pub use self::removal::MountedLayer;
use super::entry::{self, HelperTask, ReadyHelper};
use super::helper::mount_each;
use super::key_of;
use crate::{BackendContext, Shared, lock};

/// This file among the layers names the namespace that was made last.
const RECORD: &str = "namespace";
/// ssh refuses these files unless they are root's or the user's, and in a user namespace they are
/// neither.
const SSH_INCLUDES: [&str; 2] =
    ["/etc/ssh/ssh_config.d", "/etc/crypto-policies/back-ends/openssh.config"];

/// One agent's access to the namespace of its worktree.
pub struct WorktreeMounts {
    shared: Arc<Shared>,
    pub bounds: WorktreeBounds,
    /// Python environments outside the project, which are copy-on-write too.
    pub environments: Vec<PathBuf>,
    agent: AgentId,
    idle: CancellationToken,
    /// The namespace that was opened last, while somebody holds it.
    opened: Mutex<Weak<MountedWorktree>>,
}

/// A worktree's namespace, which lasts at least as long as this does.
pub struct MountedWorktree {
    pub namespaces: Namespaces,
    /// The state of the folders below its layers when they were mounted.
    pub(crate) stamps: LowerStamps,
    root: PathHandle,
}

/// What the helper mounts for a worktree.
#[derive(Serialize, Deserialize)]
pub struct WorktreeMountSpec {
    overlays: Vec<Overlay>,
    own: PathBuf,
    project: PathBuf,
    /// The folders of the real project that stay in sight, read-only.
    kept: Vec<PathBuf>,
    scratch: PathBuf,
}

/// Whether the worktrees of this project can have a namespace.
pub fn can_mount(home: &Home, config: &Config, project: &Path) -> bool {
    // A home within the project would be covered, and the worktree with it.
    let covers_home = home.path().canonicalize().is_ok_and(|home| home.starts_with(project));
    config.terminal.worktree_mounts && !covers_home && refusal(home).is_none()
}

/// Why this machine cannot mount a worktree, if it cannot. Until that has worked once, it finds out
/// by trying, and blocks.
pub fn refusal(home: &Home) -> Option<String> {
    static HAS_WORKED: Mutex<bool> = Mutex::new(false);
    let mut has_worked = lock(&HAS_WORKED);
    let tried = if *has_worked { Ok(()) } else { try_mounting(home) };
    *has_worked = tried.is_ok();
    tried.err().map(|error| format!("{error:#}"))
}

fn try_mounting(home: &Home) -> Result<()> {
    let folder =
        tempfile::Builder::new().prefix(".mounts-").tempdir_in(home.path().canonicalize()?)?;
    let [own, project, state] = ["own", "project", "state"].map(|name| folder.path().join(name));
    [&own, &project].into_iter().try_for_each(fs::create_dir)?;
    let overlay = Overlay { lower: vec![project.clone()], state, target: own.clone() };
    let scratch = folder.path().into();
    let spec =
        WorktreeMountSpec { overlays: vec![overlay], own, project, kept: Vec::new(), scratch };
    let warnings = spec.start()?.warnings;
    ensure!(warnings.is_empty(), "{}", warnings.trim());
    Ok(())
}

impl WorktreeMounts {
    /// Returns `None` for a worktree that has no namespace.
    pub(crate) fn of(
        shared: &Arc<Shared>,
        context: &BackendContext<'_>,
        bounds: &WorktreeBounds,
    ) -> Option<Arc<Self>> {
        bounds.mounted.then(|| {
            Arc::new(Self {
                shared: shared.clone(),
                bounds: bounds.clone(),
                environments: bounds.outside_environments(&context.settings.env),
                agent: context.agent.clone(),
                idle: context.cancel.clone(),
                opened: Mutex::default(),
            })
        })
    }

    /// Returns the namespace, which is made if no process is in it. This blocks.
    pub fn open(&self) -> Result<Arc<MountedWorktree>> {
        let key = key_of(&(&self.bounds.own, FileId::at(&self.bounds.own)));
        let slot = self.shared.namespaces.worktrees.take(key, &self.agent, &self.idle);
        let mut slot = lock(&slot);
        let known = slot.take().or_else(|| self.find().map(Arc::new));
        // An overlay goes on showing a folder that has been deleted below it, as an empty one.
        let mounted = match known.filter(|it| it.stamps.changed(&self.bounds).is_empty()) {
            Some(mounted) => mounted,
            None => Arc::new(self.make().context("cannot mount the worktree")?),
        };
        *slot = Some(mounted.clone());
        *lock(&self.opened) = Arc::downgrade(&mounted);
        self.unmount_emptied_layers(&mounted);
        self.protect_link_targets(&mounted)?;
        Ok(mounted)
    }

    /// Returns what the agent should hear of its layers after a call.
    pub fn take_notes(&self) -> Vec<String> {
        let mounted = lock(&self.opened).upgrade();
        let emptied = mounted.iter().flat_map(|mounted| self.unmount_emptied_layers(mounted));
        let notes = emptied.map(|folder| {
            format!(
                "{} was a mount point, and is an ordinary folder now that it is empty. If the \
                 command found it busy, run it again.",
                folder.display()
            )
        });
        Vec::from_iter(notes).into_iter().chain(self.take_change_note()).collect()
    }

    /// This is done before each command, since a file that the person replaces loses its mount.
    fn protect_link_targets(&self, mounted: &MountedWorktree) -> Result<()> {
        let mut paths = self.bounds.links.read_only.clone();
        paths.extend(self.bounds.start.original.clone());
        paths.retain(|path| mounts::is_on_writable_mount(&mounted.path(path)));
        if !paths.is_empty() {
            entry::mount(&mounted.namespaces, HelperTask::MountReadOnly(paths))
                .context("cannot protect the files that the worktree's links lead to")?;
        }
        Ok(())
    }

    /// Looks for a process that an earlier command left in the namespace.
    fn find(&self) -> Option<MountedWorktree> {
        let WorktreeBounds { own, project, .. } = &self.bounds;
        let name = fs::read_to_string(self.bounds.layers_folder().join(RECORD)).ok()?;
        let members =
            process::list().filter(|it| mount_namespace_of(it.pid).as_ref() == Some(&name));
        // The name may have passed to another namespace, such as that of a sandbox.
        let stamps = LowerStamps::as_mounted(&self.bounds);
        members.flat_map(|member| MountedWorktree::of(member.pid, stamps.clone())).find(|found| {
            FileId::at(found.path(project)) == FileId::at(own)
                && found.path(&self.bounds.folder().join(BOUNDS_FILE)).exists()
        })
    }

    fn make(&self) -> Result<MountedWorktree> {
        let (bounds, scratch) = (&self.bounds, self.bounds.layers_folder());
        create_private_dir(&scratch)?;
        let (stamps, mut overlays) = (LowerStamps::now(bounds), bounds.overlays());
        // What was written to a layer stays in sight even if its lower folders are gone.
        fs::create_dir_all(scratch.join("empty"))?;
        overlays.iter_mut().for_each(|overlay| overlay.lower.push(scratch.join("empty")));
        // A merge into the worktree may have put files there, which must not be hidden.
        overlays.retain(|overlay| is_empty(&overlay.target));
        overlays.extend(self.environments.iter().map(|folder| Overlay {
            lower: vec![folder.clone()],
            state: scratch.join(format!("environment-{:x}", key_of(folder))),
            target: folder.clone(),
        }));
        let (own, project) = (bounds.own.clone(), bounds.project.clone());
        let spec =
            WorktreeMountSpec { overlays, own, project, kept: kept_folders(bounds), scratch };
        let helper = spec.start()?;
        if !helper.warnings.is_empty() {
            tracing::warn!("{}", helper.warnings.trim());
        }
        let pid = helper.process.info.pid;
        fs::write(
            bounds.layers_folder().join(RECORD),
            mount_namespace_of(pid).unwrap_or_default(),
        )?;
        stamps.save_as_mounted(bounds)?;
        MountedWorktree::of(pid, stamps)
    }
}

/// The folders of the project that the worktree's git borrows from, which must stay in sight.
pub fn kept_folders(bounds: &WorktreeBounds) -> Vec<PathBuf> {
    let git_dir = bounds.project.join(".git");
    let others = bounds.borrowed_folders().filter(|folder| !folder.starts_with(&git_dir)).cloned();
    let is_folder = |path: &Path| {
        PathHandle::open_without_links(path)
            .and_then(|it| it.metadata())
            .is_ok_and(|it| it.is_dir())
    };
    let can_stay = |folder: &PathBuf| {
        folder.starts_with(&bounds.project)
            && is_folder(folder)
            && is_folder(&bounds.counterpart(folder))
    };
    others.chain([git_dir.clone()]).filter(can_stay).collect()
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

impl MountedWorktree {
    fn of(pid: i32, stamps: LowerStamps) -> Result<Self> {
        Ok(Self {
            stamps,
            root: PathHandle::open(&root_of(pid))?,
            namespaces: Namespaces::of(pid)?,
        })
    }

    /// Returns the path by which the daemon reaches what commands have at `path`. A link on the way
    /// would lead back out.
    pub fn path(&self, path: &Path) -> PathBuf {
        self.root.path().join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn root(&self) -> PathBuf {
        self.root.path()
    }
}

impl WorktreeMountSpec {
    fn start(self) -> Result<ReadyHelper<process::Child>> {
        entry::mount(&Namespaces::default(), HelperTask::MountWorktree(self))
    }

    /// This runs in the helper.
    pub(super) fn mount(&self) -> Result<()> {
        let (mounter, open) = (OverlayMounter::new()?, PathHandle::open_without_links);
        if mounts::unshare_mounts()? {
            self.take_over_ssh_includes();
        }
        mount_each(&mounter, &self.overlays);
        let kept = self.kept.iter().map(|folder| Ok((folder, open(folder)?)));
        let kept = kept.collect::<Result<Vec<_>>>()?;
        mounts::bind(open(&self.own)?.as_fd(), open(&self.project)?.as_fd(), false)
            .context("cannot mount it at the project's path, which needs Linux 5.12")?;
        for (folder, real) in kept {
            mounts::bind(real.as_fd(), open(folder)?.as_fd(), true)?;
        }
        Ok(())
    }

    fn take_over_ssh_includes(&self) {
        let listed = fs::read_dir(SSH_INCLUDES[0]).into_iter().flatten().flatten();
        let files = listed.map(|entry| entry.path()).chain([SSH_INCLUDES[1].into()]);
        for (number, file) in files.enumerate() {
            let copy = self.scratch.join(format!("ssh-{number}"));
            let _ = fs::remove_file(&copy);
            let _ = fs::copy(&file, &copy).and_then(|_| {
                mounts::bind(
                    PathHandle::open(&copy)?.as_fd(),
                    PathHandle::open(&file)?.as_fd(),
                    true,
                )
            });
        }
    }
}
