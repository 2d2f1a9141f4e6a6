//! The checks of where commands run, and of the namespaces that the sandbox and worktrees need.

use hermes_proto::methods::CheckBackend;
use hermes_sys::confine::namespaces::NamespaceRestriction;

use super::{DoctorContext, Finding};

pub async fn backend(context: &DoctorContext) -> Vec<Finding> {
    let Ok(settings) = &context.settings else { return vec![Finding::skipped("a valid config")] };
    let Some(daemon) = context.daemon() else { return vec![Finding::skipped("the daemon")] };
    let name = &settings.config.terminal.backend;
    let checked = daemon.call(CheckBackend { env: Some(daemon.env()), backend: None }).await;
    vec![match (checked, crate::commands::setup::sandbox_advice(daemon).await) {
        (Err(error), _) => {
            let mut fix =
                format!("fix that, or {} to choose another", context.fix_command("config edit"));
            if name == "sandbox" {
                fix += &format!(
                    ". If bubblewrap is refused its namespaces: {}",
                    namespace_fix(context)
                );
            }
            Finding::error(format!("{error:#}"), fix)
        }
        (Ok(_), Some(advice)) => Finding::ok(format!("local. {advice}")),
        (Ok(_), None) if name == "local" => {
            Finding::ok("local: commands run as you, with all your files")
        }
        (Ok(_), None) => Finding::ok(format!("{name} is set up and can be reached")),
    }]
}

pub async fn worktrees(context: &DoctorContext) -> Vec<Finding> {
    let Ok(settings) = &context.settings else { return vec![Finding::skipped("a valid config")] };
    let Some(daemon) = context.daemon() else { return vec![Finding::skipped("the daemon")] };
    let terminal = &settings.config.terminal;
    if !terminal.works_in_host_folder() {
        return vec![Finding::skipped("the local or the sandbox backend")];
    } else if !terminal.worktree_mounts {
        return vec![Finding::ok("they need a setup, since terminal.worktree_mounts is off")];
    }
    let check = CheckBackend { env: Some(daemon.env()), backend: Some("local".into()) };
    vec![match daemon.call(check).await.map(|checked| checked.worktree_mounts_error) {
        Err(_) => Finding::skipped("a valid config"),
        Ok(None) => Finding::ok("they get the project's ignored folders, and need no setup"),
        Ok(Some(cause)) => {
            let message = format!("they get no ignored folders, so they need a setup: {cause}");
            Finding::warning(message, namespace_fix(context))
        }
    }]
}

/// How to let the daemon make namespaces on this machine.
fn namespace_fix(context: &DoctorContext) -> String {
    let restart = context.fix_command("daemon restart");
    let program = std::env::current_exe().unwrap_or_default().with_file_name("hermesd");
    let profile = format!(
        "abi <abi/4.0>, profile hermesd \"{}\" flags=(unconfined) {{ userns, }}",
        program.display()
    );
    let apparmor = format!(
        "AppArmor allows user namespaces only to programs with a profile. Install the .deb, or put \
         `{profile}` in /etc/apparmor.d/hermesd and run `sudo apparmor_parser -r \
         /etc/apparmor.d/hermesd`; then {restart}"
    );
    match NamespaceRestriction::find() {
        Some(NamespaceRestriction::AppArmor) => apparmor,
        Some(NamespaceRestriction::Parameter(name)) => {
            format!("{name} is 0; raise it with `sudo sysctl`, and {restart}")
        }
        Some(NamespaceRestriction::Container) => {
            "this is a container; its seccomp and AppArmor profiles must allow user namespaces and \
             mounts, and the Hermes home must be on a volume"
                .into()
        }
        None => format!(
            "it takes Linux 5.12, and for worktrees a Hermes home on a local disk. On Ubuntu from \
             24.04 on, {apparmor}"
        ),
    }
}
