//! Having `hermesd` do one task and exit, with no daemon started.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hermes_home::Home;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TaskResult {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The rows of a refreshed catalogue.
    pub models: Option<usize>,
}

pub fn run(home: &Home, flag: &str) -> Result<TaskResult> {
    let mut command = Command::new(super::launch::program()?);
    command.env_clear().envs(crate::environment::for_daemon_of(home).iter());
    command.arg("--home").arg(home.path()).arg(flag).stdin(Stdio::null());
    let done = command.output().context("cannot run hermesd")?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{}", complaint.trim().trim_start_matches("error: "));
    serde_json::from_slice(&done.stdout).context("cannot read what hermesd printed")
}
