//! Keeping a check on the `local` backend from reading the user's own tree, so that it cannot pass
//! on code that is not the worktree's. Like all of `local`, it guards against mistakes only.
//!
//! `hermesd` runs itself as the check's first process, hides the project and becomes the shell.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use hermes_home::worktree::WorktreeBounds;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::landlock::{self, Ruleset};

const FLAG: &str = "--isolate";
/// This path works also after an upgrade has replaced the file.
const OWN_PROGRAM: &str = "/proc/self/exe";
/// Landlock's rights to execute and to read a file, and to move one between folders.
const READ_FILE: u64 = 1 | 1 << 2;
const MOVE_FILE: u64 = 1 << 13;
const MOVE_FILE_SINCE: nix::libc::c_long = 2;

pub const UNAVAILABLE: &str = "This kernel allows neither user namespaces nor Landlock, so the check \
    could read your own tree. Only variables that lead there were kept from it.";

/// The first that works here.
static METHOD: LazyLock<Option<Method>> = LazyLock::new(|| {
    let works = |method: &Method| {
        let plan = Plan { method: *method, hidden: "/sys".into(), kept: Vec::new() };
        let mut command = Command::new(OWN_PROGRAM);
        command.args(&plan.arguments()[1..]).stdin(Stdio::null()).stderr(Stdio::null());
        command.status().is_ok_and(|status| status.success())
    };
    [Method::Mounts, Method::Landlock].into_iter().find(works)
});

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Method {
    /// An empty folder covers the project.
    Mounts,
    /// All else that is there at the start may be read. So a file that the check makes in a folder
    /// above the project cannot be.
    Landlock,
}

#[derive(Serialize, Deserialize)]
struct Plan {
    method: Method,
    hidden: PathBuf,
    /// The folders within it that stay.
    kept: Vec<PathBuf>,
}

pub fn is_available() -> bool {
    METHOD.is_some()
}

/// What goes before a shell's own arguments. Empty if the kernel offers no way.
pub fn command_prefix(bounds: &WorktreeBounds) -> Vec<OsString> {
    let needed = bounds.borrowed_folders().map(PathBuf::as_path).chain([bounds.folder()]);
    let kept =
        needed.filter(|folder| folder.starts_with(&bounds.project)).map(Path::to_owned).collect();
    METHOD
        .map(|method| Plan { method, hidden: bounds.project.clone(), kept }.arguments())
        .unwrap_or_default()
}

/// If this process was started with that prefix, it returns only on failure.
pub fn serve() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|flag| flag == FLAG)?;
    let mut run = || {
        let plan: Plan =
            serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes())?;
        match plan.method {
            Method::Mounts => plan.cover()?,
            Method::Landlock => plan.allow_the_rest()?,
        }
        let Some(program) = arguments.next() else { return Ok(()) };
        let mut command = Command::new(program);
        if matches!(plan.method, Method::Landlock) && plan.hidden.starts_with(std::env::temp_dir())
        {
            command.env("TMPDIR", "/dev/shm");
        }
        anyhow::Result::<()>::Err(command.args(&mut arguments).exec().into())
    };
    Some(run().map_or_else(
        |error| {
            eprintln!("cannot hide the project from the check: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

impl Plan {
    fn arguments(&self) -> Vec<OsString> {
        vec![
            OWN_PROGRAM.into(),
            FLAG.into(),
            serde_json::to_string(self).unwrap_or_default().into(),
        ]
    }

    fn cover(&self) -> Result<()> {
        let (user, group, cwd) = (geteuid(), getegid(), std::env::current_dir());
        if unshare(CloneFlags::CLONE_NEWNS).is_err() {
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        }
        let none = None::<&str>;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
        let kept = self
            .kept
            .iter()
            .map(|folder| Ok((folder, handle(folder)?)))
            .collect::<Result<Vec<_>>>()?;
        mount(Some("tmpfs"), &self.hidden, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
        for (folder, handle) in kept {
            fs::create_dir_all(folder)?;
            let source = format!("/proc/self/fd/{}", handle.as_raw_fd());
            mount(Some(&*source), folder, none, MsFlags::MS_BIND | MsFlags::MS_REC, none)?;
        }
        // A write that would vanish had better fail.
        mount(none, &self.hidden, none, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, none)?;
        // From the old directory, `..` would still lead into what is covered.
        let _ = cwd.and_then(std::env::set_current_dir);
        Ok(())
    }

    fn allow_the_rest(&self) -> Result<()> {
        ensure!(
            landlock::version() >= MOVE_FILE_SINCE,
            "this kernel lacks the Landlock of Linux 5.19"
        );
        let beside = self.hidden.ancestors().skip(1).flat_map(fs::read_dir).flatten().flatten();
        let beside = beside.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
        let allowed =
            beside.map(|entry| entry.path()).filter(|path| !self.hidden.starts_with(path));
        let rule = |path: PathBuf| {
            Some((
                handle(&path).ok()?,
                if path.is_dir() { READ_FILE | MOVE_FILE } else { READ_FILE },
            ))
        };
        let rules = allowed.chain(self.kept.iter().cloned()).filter_map(rule);
        Ruleset { handled_files: READ_FILE | MOVE_FILE, ..Ruleset::default() }
            .enforce(rules)
            .context("Landlock failed")
    }
}

fn handle(path: &Path) -> Result<File> {
    Ok(File::options().read(true).custom_flags(nix::libc::O_PATH).open(path)?)
}
