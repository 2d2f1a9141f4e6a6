//! Calls to the user's systemd manager.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use hermes_home::user_home;
use hermes_proto::text::one_line;
use nix::unistd::{User, geteuid};
use tokio::process::Command;

use super::units::resolved;

/// Runs `systemctl --user`, and gives what it printed.
pub async fn systemctl(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.arg("--user").args(arguments).stdin(Stdio::null());
    // `su` and cron leave it unset, though the manager may be running.
    let runtime = format!("/run/user/{}", geteuid());
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() && Path::new(&runtime).is_dir() {
        command.env("XDG_RUNTIME_DIR", runtime);
    }
    let output = command.output().await.context("cannot run `systemctl`")?;
    let error_output = one_line(&String::from_utf8_lossy(&output.stderr), 400);
    ensure!(output.status.success(), "`systemctl --user {}` failed: {error_output}", arguments[0]);
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The folder of this `HOME` from which the manager reads units. A manager that reads none belongs to
/// another `HOME`, whose units may have the same names as ours.
pub async fn unit_folder() -> Result<PathBuf> {
    let searched = systemctl(&["show", "--value", "--property=UnitPath"]).await.context(
        "no systemd user manager answers. Where systemd runs, one starts at a real login (not \
         `su`), or with `sudo loginctl enable-linger $USER`",
    )?;
    // The list is quoted as for a shell.
    let bare = |text: &str| format!(" {} ", text.replace(['\\', '"'], ""));
    let is_searched = |folder: &PathBuf| bare(&searched).contains(&bare(&folder.to_string_lossy()));
    possible_folders().into_iter().find(is_searched).context(
        "the systemd user manager reads no units from this HOME or XDG_CONFIG_HOME; use those \
         that you log in with",
    )
}

/// The folders that may hold user units. The manager need not have the `XDG_CONFIG_HOME` of this
/// shell.
pub fn possible_folders() -> Vec<PathBuf> {
    let chosen = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let chosen = chosen.filter(|folder| belongs_to_this_home(folder));
    let usual = user_home().ok().map(|home| home.join(".config"));
    let folders = chosen.into_iter().chain(usual).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join("systemd/user").components().collect()).collect()
}

/// A shell that changes only `HOME` still has the `XDG_CONFIG_HOME` of the real one, whose units mean
/// the real one by `%h`.
fn belongs_to_this_home(folder: &Path) -> bool {
    let Ok(home) = user_home() else { return false };
    let account = || User::from_uid(geteuid()).ok().flatten();
    folder.starts_with(&home)
        || account().is_some_and(|user| resolved(&user.dir) == resolved(&home))
}
