//! The lock in `run/` that limits a profile to one daemon. The kernel drops it with its holder, so
//! it is never stale. It can be tested without being taken, so a test never keeps a daemon out.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_sys::file_lock;
use serde::{Deserialize, Serialize};

use crate::Home;
use crate::config::Settings;

/// The exit code of a `hermesd` that found the lock taken.
pub const ALREADY_RUNNING: u8 = 3;

const FILE: &str = "hermesd.lock";

/// What the holder wrote about itself. For a moment after it starts, `pid` is 0 or an old one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DaemonLockHolder {
    pub pid: u32,
    pub version: String,
    pub protocol: u32,
    pub started_at: f64,
}

/// The daemon that holds the lock now, if any.
pub fn holder(home: &Home) -> Option<DaemonLockHolder> {
    let mut file = File::open(home.run().join(FILE)).ok()?;
    if !file_lock::is_locked(&file).ok()? {
        return None;
    }
    let mut text = String::new();
    file.read_to_string(&mut text).ok()?;
    Some(serde_json::from_str(&text).unwrap_or_default())
}

/// Takes the lock, which lasts while the file or a duplicate of it is open. None if it is taken.
pub fn acquire(home: &Home) -> Result<Option<File>> {
    let path = home.run().join(FILE);
    let failed = || format!("cannot lock {}", path.display());
    let mut options = OpenOptions::new();
    let file = options.read(true).write(true).create(true).mode(0o600).open(&path);
    let file = file.with_context(failed)?;
    Ok(file_lock::try_lock(&file).with_context(failed)?.then_some(file))
}

/// Names this process as the holder.
pub fn sign(lock: &File) -> Result<DaemonLockHolder> {
    let holder = DaemonLockHolder {
        pid: std::process::id(),
        version: hermes_proto::VERSION.into(),
        protocol: hermes_proto::PROTOCOL,
        started_at: hermes_proto::now(),
    };
    // A fixed length, written in place, needs no new space on a full disk.
    let text = format!("{:<255}\n", serde_json::to_string(&holder)?);
    lock.write_all_at(text.as_bytes(), 0).context("cannot write the daemon's lock file")?;
    Ok(holder)
}

/// How long a holder that is asked to stop lets commands finish. A broken config must not keep it
/// from stopping.
pub fn drain_timeout(home: &Home) -> Duration {
    let config = Settings::load(home, &Default::default()).unwrap_or_default().config;
    Duration::try_from_secs_f64(config.agent.restart_drain_timeout).unwrap_or_default()
}
