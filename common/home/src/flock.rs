//! The lock files that the Python program takes too, around its memory files and its jobs.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::create_private_dir;

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Takes the lock until the file is dropped. Gives `None` while another process holds it.
pub fn try_take(path: &Path) -> Result<Option<File>> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    let failed = || format!("cannot lock {}", path.display());
    let file =
        File::options().append(true).create(true).mode(0o600).open(path).with_context(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(failed),
    }
}

/// Blocks, but gives up in time, so that a stuck holder cannot hang an agent.
pub fn wait_for(path: &Path) -> Result<File> {
    let began = Instant::now();
    while began.elapsed() < LOCK_TIMEOUT {
        if let Some(lock) = try_take(path)? {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    bail!("another program holds {}; try again later", path.display())
}
