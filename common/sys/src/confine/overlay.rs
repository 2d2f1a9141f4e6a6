//! Showing folders copy-on-write, so that what is written to them goes elsewhere.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use serde::{Deserialize, Serialize};

use crate::fs::PathHandle;

/// The folder in an overlay's state that holds what was written.
pub const UPPER: &str = "upper";

/// One overlay. None of its paths may have a link in it, which an agent could have put there.
#[derive(Serialize, Deserialize)]
pub struct Overlay {
    /// The folders that show through, the uppermost first. Those that are gone are passed over.
    pub lower: Vec<PathBuf>,
    /// Where changes are kept. Only one mount at a time may use it.
    pub state: PathBuf,
    pub target: PathBuf,
}

/// Mounts overlays. It must be made before the process enters another mount namespace.
pub struct OverlayMounter {
    own_descriptors: PathHandle,
}

impl OverlayMounter {
    pub fn new() -> Result<Self> {
        Ok(Self { own_descriptors: PathHandle::open(Path::new("/proc/self/fd"))? })
    }

    /// Does nothing if no lower folder is left. It changes the working directory.
    pub fn mount(&self, overlay: &Overlay) -> Result<()> {
        let open = PathHandle::open_without_links;
        let lower = Vec::from_iter(overlay.lower.iter().flat_map(|folder| open(folder)));
        if lower.is_empty() {
            return Ok(());
        }
        let (upper, work) = (overlay.state.join(UPPER), overlay.state.join("work"));
        // A volatile mount leaves a mark there, which would refuse the next one.
        let _ = fs::remove_dir_all(&work);
        [&upper, &work].into_iter().try_for_each(fs::create_dir_all)?;
        let (upper, work, target) = (open(&upper)?, open(&work)?, open(&overlay.target)?);
        // The numbers of descriptors need no escaping, and lead to the folders that were checked.
        rustix::process::fchdir(&self.own_descriptors)?;
        let number = |handle: &PathHandle| handle.as_fd().as_raw_fd().to_string();
        // Without `volatile`, the last process to leave would wait for the whole disk to be synced.
        let options = format!(
            "lowerdir={},upperdir={},workdir={},userxattr,index=off,volatile",
            Vec::from_iter(lower.iter().map(number)).join(":"),
            number(&upper),
            number(&work)
        );
        let kind = Some("overlay");
        mount(kind, &*number(&target), kind, MsFlags::empty(), Some(&*options))
            .with_context(|| format!("cannot mount an overlay on {}", overlay.target.display()))?;
        // The kernel makes these folders without any permissions, so that `rm -r` would fail.
        for folder in ["work", "work/incompat", "work/incompat/volatile"] {
            let _ = fs::set_permissions(
                Path::new(&number(&work)).join(folder),
                PermissionsExt::from_mode(0o700),
            );
        }
        Ok(())
    }
}
