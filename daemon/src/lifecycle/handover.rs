//! A graceful restart. The lock passes to the new daemon without ever being free, so no client starts
//! a third in between, and the secrets pass through a pipe, so they never touch the disk.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use hermes_home::Home;
use nix::unistd::{dup2_stdin, dup2_stdout};

use crate::session::Vault;

pub fn give(program: &Path, home: &Home, lock: &File, vault: &Vault) -> Result<()> {
    let mut command = Command::new(program);
    command.arg("--home").arg(home.path()).args(["--detached", "--take-over"]);
    command.stdin(Stdio::piped()).stdout(lock.try_clone()?).stderr(Stdio::null());
    let started = command.current_dir("/").process_group(0).spawn();
    let successor = started.with_context(|| format!("cannot run {}", program.display()))?;
    let pipe = std::io::BufWriter::new(successor.stdin.context("the new daemon has no stdin")?);
    serde_json::to_writer(pipe, vault).context("cannot hand the secrets to the new daemon")
}

pub fn receive() -> Result<(File, Vault)> {
    let lock = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    // Without the secrets, this start is one after a crash.
    let vault = serde_json::from_reader(std::io::stdin().lock()).unwrap_or_default();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok((lock, vault))
}
