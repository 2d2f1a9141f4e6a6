//! The helper process that enters namespaces, and then mounts or runs something there.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use hermes_proto::env::Env;
use hermes_sys::confine::namespaces::Namespaces;
use hermes_sys::confine::overlay::{Overlay, OverlayMounter};
use hermes_sys::confine::rmdir_hook::RmdirHook;
use hermes_sys::confine::{mounts, pid_namespace};
use hermes_sys::fd::inherited;
use hermes_sys::fs::PathHandle;
use hermes_sys::process::set_own_name;

use super::entry::{
    FIRST_NAMESPACE_FD, FLAG, HelperSpec, HelperTask, LEASE_FD, NO_DIRECTORY, PROGRAM_FD, SPEC_FD,
};
use super::worktree::MountedLayer;
use crate::sandbox::{Protection, init, watcher};

const FAILED: u8 = 125;

/// Returns `None` unless this process was started as the helper or as a sandbox's first process.
pub fn serve() -> Option<ExitCode> {
    let served = match std::env::args_os().nth(1)?.to_str()? {
        FLAG => run(),
        init::FLAG => init::run().map(|()| 0),
        _ => return None,
    };
    Some(ExitCode::from(served.unwrap_or_else(|error| {
        eprintln!("{error:#}");
        FAILED
    })))
}

fn run() -> Result<u8> {
    let mut spec = Vec::new();
    File::from(inherited(SPEC_FD)?).read_to_end(&mut spec)?;
    drop(inherited(PROGRAM_FD)?);
    let HelperSpec { layout, task } = serde_json::from_slice(&spec)?;
    let namespaces = Namespaces::inherited(FIRST_NAMESPACE_FD, layout)?;
    let enter = || namespaces.enter().context("cannot enter a namespace");
    match task {
        HelperTask::Run { env, cwd, protection, removable } => {
            let hook = MountedLayer::hook(&removable);
            enter()?;
            hook.map(RmdirHook::install).transpose()?;
            return match protection {
                Some(protection) => run_in_sandbox(&namespaces, &protection, &env, &cwd),
                None => execute(&env, &cwd),
            };
        }
        HelperTask::MountCaches { overlays, staging } => {
            let mounter = OverlayMounter::new()?;
            enter()?;
            mount_each(&mounter, &overlays);
            mounts::detach(&staging)?;
        }
        HelperTask::WatchSandbox { init, lease_file } => {
            return watcher::run(namespaces, init, &lease_file).map(|()| 0);
        }
        HelperTask::MountWorktree(spec) => spec.mount()?,
        HelperTask::MountReadOnly(paths) => {
            enter()?;
            // A path that has gone, or become a link, is no longer the file that was found.
            for handle in paths.iter().flat_map(|path| PathHandle::open_without_links(path)) {
                mounts::bind(handle.as_fd(), handle.as_fd(), true)?;
            }
        }
    }
    say_ready()?;
    // The daemon opens the namespace meanwhile.
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(0)
}

pub fn say_ready() -> std::io::Result<()> {
    let mut output = std::io::stdout();
    output.write_all(&[0]).and_then(|()| output.flush())
}

/// One folder on a file system that cannot be a layer does not cost the others theirs.
pub(super) fn mount_each(mounter: &OverlayMounter, overlays: &[Overlay]) {
    for error in overlays.iter().filter_map(|overlay| mounter.mount(overlay).err()) {
        eprintln!("{error:#}");
    }
}

/// Only a child can be among the sandbox's processes, so this one stays outside and waits for it.
fn run_in_sandbox(
    namespaces: &Namespaces,
    protection: &Protection,
    env: &Env,
    cwd: &Path,
) -> Result<u8> {
    let lease = File::from(inherited(LEASE_FD)?);
    let _ = set_own_name("hermes-sandbox");
    let missing = protection.apply()?;
    // The watcher learns of a path only now, so that the two do not mount over each other.
    protection.publish(&lease).context("cannot write the sandbox's lease file")?;
    pid_namespace::set_private(true)?;
    let Some(child) = pid_namespace::fork_with_same_id().context("the sandbox has ended")? else {
        namespaces.enter_inner_user()?;
        pid_namespace::drop_privileges()?;
        return execute(env, cwd);
    };
    pid_namespace::drop_privileges()?;
    // The daemon must be able to read this process's marker.
    pid_namespace::set_private(false)?;
    let code = pid_namespace::wait_in_place_of(child)? as u8;
    let has_overstepped = Protection::report_new(&missing);
    Ok(code.max(has_overstepped.into()))
}

fn execute(env: &Env, cwd: &Path) -> Result<u8> {
    if std::env::set_current_dir(cwd).is_err() {
        return Ok(NO_DIRECTORY as u8);
    }
    let mut arguments = std::env::args_os().skip(2);
    let program = arguments.next().context("no program is named")?;
    let error = Command::new(&program).args(arguments).envs(env.iter()).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
