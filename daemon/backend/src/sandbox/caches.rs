//! The person's package caches, which a sandbox sees copy-on-write.
//!
//! What it changes goes to a numbered folder of the session's, which it has to itself while it runs.
//! A later sandbox takes the first that is free, so that a package is seldom fetched twice.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_home::create_private_dir;
use hermes_sys::confine::namespaces::Namespaces;
use hermes_sys::confine::overlay::Overlay;

use crate::namespaces::entry::{self, HelperTask};
use crate::namespaces::key_of;

/// An overlay's parts must be in its own namespace. They are here until it is mounted.
const STAGING: &str = "/run/overlays";

/// The overlays of one sandbox, before they are mounted.
pub struct CacheOverlays {
    /// The folder for changes is the sandbox's own for as long as it holds this.
    pub lock: File,
    changes: PathBuf,
    /// Each cache by its path in the sandbox and its real one.
    caches: Vec<(PathBuf, PathBuf)>,
}

impl CacheOverlays {
    pub fn claim(session_folder: &Path, caches: Vec<(PathBuf, PathBuf)>) -> Result<Option<Self>> {
        if caches.is_empty() {
            return Ok(None);
        }
        for number in 0_u32.. {
            let changes = session_folder.join(format!("caches-{number}"));
            create_private_dir(&changes)?;
            let lock = File::open(&changes)?;
            match lock.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => continue,
                locked => locked?,
            }
            return Ok(Some(Self { lock, changes, caches }));
        }
        Ok(None)
    }

    /// Returns bubblewrap's options that bring the parts in.
    pub fn options(&self) -> Vec<OsString> {
        let mut options = Vec::from(["--tmpfs", STAGING, "--bind"].map(OsString::from));
        options.extend([self.changes.clone().into(), staged("changes").into()]);
        for (number, (_, real)) in self.caches.iter().enumerate() {
            options.extend(["--ro-bind".into(), real.into(), staged(number).into()]);
        }
        options
    }

    /// Where the kernel refuses an overlay, the sandbox has an empty cache of its own there.
    pub fn mount(self, sandbox: &Namespaces) -> Result<()> {
        let overlay = |(number, (target, real)): (usize, (PathBuf, PathBuf))| Overlay {
            lower: vec![staged(number)],
            state: staged("changes").join(format!("{:x}", key_of(&real))),
            target,
        };
        let overlays = self.caches.into_iter().enumerate().map(overlay).collect();
        let task = HelperTask::MountCaches { overlays, staging: STAGING.into() };
        let warnings = entry::mount(sandbox, task)?.warnings;
        if !warnings.is_empty() {
            tracing::warn!("{}", warnings.trim());
        }
        Ok(())
    }
}

fn staged(name: impl ToString) -> PathBuf {
    Path::new(STAGING).join(name.to_string())
}
