//! Handing over to a daemon that this one cannot start itself, as when a service is installed or
//! removed. The two meet at a socket that exists only for that moment.

use std::fs::{self, File};
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hermes_home::{Home, lock, socket};
use nix::unistd::geteuid;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

use super::systemd;
use crate::session::Vault;

const FILE: &str = "handover.sock";

/// How long the old daemon waits for the new, and the new for the old beyond its drain.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(20);

/// The lock is held until the secrets have passed, so that no client starts a third daemon.
pub async fn offer(home: &Home, lock: File, vault: &Vault) -> Result<()> {
    let path = home.run().join(FILE);
    let _ = fs::remove_file(&path);
    let listener = socket::with_address(home, FILE, |address| UnixListener::bind(address))?;
    let given = tokio::time::timeout(HANDOVER_TIMEOUT, async {
        let (mut successor, _) = listener.accept().await?;
        anyhow::ensure!(successor.peer_cred()?.uid() == geteuid().as_raw(), "another user came");
        successor.write_all(&serde_json::to_vec(vault)?).await?;
        Ok(successor)
    });
    let given = given.await;
    let _ = fs::remove_file(&path);
    // In this order: the end of the stream tells the successor that the lock is free.
    drop(lock);
    given.context("no daemon came to take over")?.map(drop)
}

/// Waits for the lock, with the secrets if its holder offers them. None if the holder stays.
pub fn claim(home: &Home, drain: Duration) -> Result<Option<(File, Option<Vault>)>> {
    let (began, timeout) = (Instant::now(), drain.saturating_add(HANDOVER_TIMEOUT));
    let (mut vault, mut told) = (None, false);
    while began.elapsed() < timeout {
        let connect = |address: &std::path::Path| std::os::unix::net::UnixStream::connect(address);
        if let Ok(mut predecessor) = socket::with_address(home, FILE, connect) {
            let mut bytes = Vec::new();
            predecessor.set_read_timeout(Some(HANDOVER_TIMEOUT))?;
            let _ = predecessor.read_to_end(&mut bytes);
            vault = serde_json::from_slice(&bytes).ok();
        }
        if let Some(lock) = lock::acquire(home)? {
            return Ok(Some((lock, vault)));
        }
        if !std::mem::replace(&mut told, true) {
            systemd::waiting_for(lock::holder(home).unwrap_or_default().pid, timeout);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(None)
}
