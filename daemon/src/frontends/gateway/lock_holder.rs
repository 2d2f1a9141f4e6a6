//! The process that the locks name. The Python program takes a lock away from a `hermesd`, and
//! signals what it takes for a gateway, so a child with a gateway's name stands in for the daemon.

use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_home::gateway::locks::HOLDER_NAME;
use hermes_sys::process;
use hermes_sys::tasks;
use tokio::process::Command;
use tokio_util::sync::{CancellationToken, DropGuard};

/// The child process whose pid is in the lock files. Dropping this ends it.
pub struct LockHolder {
    pub pid: u32,
    pub ended: CancellationToken,
    stop_guard: DropGuard,
}

impl LockHolder {
    pub fn start(home: &Home) -> Result<Self> {
        let mut command = Command::new(process::own_program());
        command.arg0(HOLDER_NAME).args(["-p", home.name()]).process_group(0);
        command.env("HERMES_HOME", home.path());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn().context("cannot start hermes-gateway")?;
        let (pid, stdin) = (child.id().context("hermes-gateway has ended")?, child.stdin.take());
        let (ended, stop) = (CancellationToken::new(), CancellationToken::new());
        let holder = Self { pid, ended: ended.clone(), stop_guard: stop.clone().drop_guard() };
        tasks::spawn(async move {
            if stop.run_until_cancelled(child.wait()).await.is_none() {
                let _ = child.kill().await;
            }
            drop(stdin);
            ended.cancel();
        });
        Ok(holder)
    }

    pub async fn end(self) {
        drop(self.stop_guard);
        self.ended.cancelled().await;
    }
}

/// If this process is the holder, waits until the daemon's end closes its stdin.
pub fn serve() -> Option<ExitCode> {
    std::env::args_os().next().filter(|name| Path::new(name).ends_with(HOLDER_NAME))?;
    let _ = process::set_own_name(HOLDER_NAME);
    let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    Some(ExitCode::SUCCESS)
}
