//! In a worktree without a namespace, keeping a check on the `local` backend from reading the user's
//! own tree, so that it cannot pass on code that is not the worktree's. Like all of `local`, it
//! guards against mistakes only.
//!
//! `hermesd` runs itself as the check's first process, hides the project and becomes the shell.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::LazyLock;

use anyhow::Result;
use hermes_home::worktree::WorktreeBounds;
use hermes_sys::confine::HidingMethod;
use hermes_sys::process::own_program;
use serde::{Deserialize, Serialize};

const FLAG: &str = "--isolate";

/// The note for a check that ran without isolation.
pub const UNAVAILABLE: &str = "This kernel allows neither user namespaces nor Landlock, so the check \
    could read your own tree. Only variables that lead there were kept from it.";

/// The best method that works on this machine, which is found by trying each.
static METHOD: LazyLock<Option<HidingMethod>> = LazyLock::new(|| {
    let works = |method: &HidingMethod| {
        let spec = HidingSpec {
            method: *method,
            hidden: HidingMethod::PROBE_FOLDER.into(),
            kept: Vec::new(),
        };
        let mut command = Command::new(own_program());
        command.args(&spec.arguments()[1..]).stdin(Stdio::null()).stderr(Stdio::null());
        command.status().is_ok_and(|status| status.success())
    };
    HidingMethod::ALL.into_iter().find(works)
});

/// What the check's first process is to hide, passed to it as a JSON argument.
#[derive(Serialize, Deserialize)]
struct HidingSpec {
    method: HidingMethod,
    hidden: PathBuf,
    /// The folders within `hidden` that stay readable.
    kept: Vec<PathBuf>,
}

pub fn is_available() -> bool {
    METHOD.is_some()
}

/// Returns what goes before a shell's own arguments, which is nothing if the kernel offers no way.
pub fn command_prefix(bounds: &WorktreeBounds) -> Vec<OsString> {
    let needed = bounds.borrowed_folders().map(PathBuf::as_path).chain([bounds.folder()]);
    let kept =
        needed.filter(|folder| folder.starts_with(&bounds.project)).map(Path::to_owned).collect();
    METHOD
        .map(|method| HidingSpec { method, hidden: bounds.project.clone(), kept }.arguments())
        .unwrap_or_default()
}

/// If this process was started with that prefix, it returns only on failure.
pub fn serve() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|flag| flag == FLAG)?;
    let mut run = || {
        let spec: HidingSpec =
            serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes())?;
        spec.method.hide(&spec.hidden, &spec.kept)?;
        let Some(program) = arguments.next() else { return Ok(()) };
        let mut command = Command::new(program);
        if let Some(folder) = spec.method.replacement_temp_dir(&spec.hidden) {
            command.env("TMPDIR", folder);
        }
        Result::<()>::Err(command.args(&mut arguments).exec().into())
    };
    Some(run().map_or_else(
        |error| {
            eprintln!("cannot hide the project from the check: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

impl HidingSpec {
    fn arguments(&self) -> Vec<OsString> {
        vec![
            own_program().into(),
            FLAG.into(),
            serde_json::to_string(self).unwrap_or_default().into(),
        ]
    }
}
