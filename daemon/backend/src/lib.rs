//! Running commands and reaching files: on this machine, in a sandbox or on a remote one.
//! It must not know of the journal, models, tools or sessions.

mod backends;
mod build_folders;
pub mod capture;
mod command_context;
mod contract;
pub mod files;
mod helper;
pub mod isolation;
mod job_log;
mod job_record;
pub mod jobs;
mod kill;
mod leftovers;
pub mod live_tail;
mod local;
mod namespaces;
mod non_interactive;
mod program;
mod protected_folders;
pub mod provisions;
mod recovery;
mod remote;
mod runner;
mod sandbox;
mod sanitize;
mod script;
mod shell;
mod stream;
mod supervised;
mod supervisor;
mod tracker;
pub mod watch;

use std::path::Path;
use std::time::Duration;

use hermes_home::config::Terminal;
use hermes_sys::sync::lock;

pub use self::backends::Backends;
use self::backends::Shared;
pub use self::contract::{
    Backend, BackendContext, Command, DirectoryGone, Exit, Input, Process, Sink,
};
pub use self::helper::{HelperLauncher, HelperProcess};
pub use self::leftovers::{Leftover, LeftoverWatch};
pub use self::namespaces::helper::serve as serve_namespace_helper;
pub use self::namespaces::worktree::{
    can_mount as can_mount_worktrees, refusal as worktree_mounts_error,
};
pub use self::recovery::end_all_commands;
pub use self::supervised::{OutcomeUnknown, ShellProcess};
pub use self::supervisor::{Retention, serve as serve_as_supervisor};
pub use self::tracker::agent_of_any_profile;

/// What to tell a model about where its tools work, unless that is simply this machine.
pub fn describe(terminal: &Terminal, workspace: &Path) -> Option<String> {
    let folder = workspace.display();
    Some(match terminal.backend.as_str() {
        "local" => return None,
        "sandbox" => format!(
            "You start in {folder}, in a Linux sandbox. You can write there and in a private /tmp, \
             but not git's config and hooks or agent settings. The user's other files and logins \
             are hidden{}.",
            if terminal.sandbox_network { "" } else { ", and there is no network" }
        ),
        name if reaches_workspace(terminal) => format!(
            "Your commands and file tools run on the {name} backend, on Linux. The user's {folder} \
             is /workspace there, and your changes reach it."
        ),
        name => format!(
            "Your commands and file tools run on the {name} backend, a Linux machine apart from \
             the user's, whose {folder} you cannot reach."
        ),
    })
}

/// Whether an agent works on the user's files, or on a copy that is kept in step with them.
pub fn reaches_workspace(terminal: &Terminal) -> bool {
    match terminal.backend.as_str() {
        "local" | "sandbox" => true,
        "docker" => terminal.docker_mount_cwd_to_workspace,
        "kubernetes" => terminal.kubernetes_sync_workspace,
        _ => false,
    }
}

/// How long a process has between TERM and KILL.
fn grace(terminal: &Terminal) -> Duration {
    let seconds = terminal.daemon_term_grace_seconds.clamp(0.0, 600.0);
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
