//! Having `hermesd` do one task and exit, with no daemon started.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hermes_home::Home;
use serde::Deserialize;

use super::program;

/// The JSON that `hermesd` prints at the end of a task.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TaskResult {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// How many models the catalogue has, if the task refreshed it.
    pub models: Option<usize>,
}

/// Runs the task that `flag` names, in the environment that the profile's daemon would be sent.
pub fn run(home: &Home, flag: &str) -> Result<TaskResult> {
    let mut command = Command::new(program()?);
    command.env_clear().envs(crate::environment::for_daemon_of(home).iter());
    command.arg("--home").arg(home.path()).arg(flag).stdin(Stdio::null());
    let done = command.output().context("cannot run hermesd")?;

    ensure!(done.status.success(), "{}", hermes_home::daemon_error::from_stderr(&done.stderr));
    serde_json::from_slice(&done.stdout).context("cannot read what hermesd printed")
}

/// Runs `hermesd` with an option that makes it do one thing and exit, and returns its stdout.
pub fn output(
    home: &Home,
    arguments: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
) -> Result<String> {
    let mut command = Command::new(program()?);
    command.arg("--home").arg(home.path()).args(arguments);
    let done = command.stdin(Stdio::null()).output().context("cannot run hermesd")?;

    ensure!(done.status.success(), "{}", hermes_home::daemon_error::from_stderr(&done.stderr));
    Ok(String::from_utf8_lossy(&done.stdout).into())
}
