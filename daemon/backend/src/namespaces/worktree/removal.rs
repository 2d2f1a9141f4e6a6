//! Letting a command remove a layer, whose mount point no process in the namespace can remove. From
//! outside that works, and ends the mount in every namespace.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use hermes_sys::confine::rmdir_hook::RmdirHook;
use hermes_sys::file_id::FileId;
use hermes_sys::fs::PathHandle;
use serde::{Deserialize, Serialize};

use super::{MountedWorktree, WorktreeMounts, is_empty};

/// Where a layer is mounted, and the folder of what was written to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct MountedLayer {
    mount_point: PathBuf,
    written: PathBuf,
}

impl MountedLayer {
    /// Returns a hook that unmounts an empty layer just before a command removes it. This runs in
    /// the helper, while that is still outside the namespace.
    pub fn hook(layers: &[Self]) -> Option<RmdirHook> {
        let before = |folder: &Path| {
            if let Some(layer) = layers.iter().find(|layer| layer.is_at(folder))
                && is_empty(folder)
            {
                layer.unmount();
            }
        };
        (!layers.is_empty()).then(|| RmdirHook::start("hermes-layers", &before).ok())?
    }

    fn is_at(&self, folder: &Path) -> bool {
        let above = |path: &Path| FileId::at(path.parent()?);
        folder.file_name() == self.mount_point.file_name()
            && above(folder) == above(&self.mount_point)
            && self.written.is_dir()
    }

    /// Leaves an ordinary, empty folder in the layer's place.
    fn unmount(&self) -> Option<()> {
        let above = PathHandle::open_without_links(self.mount_point.parent()?).ok()?;
        let folder = above.path().join(self.mount_point.file_name()?);
        fs::remove_dir(&folder).ok()?;
        let _ = fs::rename(&self.written, self.written.with_file_name("emptied"));
        fs::create_dir(folder).ok()
    }

    fn starts_with_deletion(&self) -> bool {
        // An overlay records a deletion as a device.
        let first = fs::read_dir(&self.written).into_iter().flatten().flatten().next();
        first.is_some_and(|it| it.file_type().is_ok_and(|kind| kind.is_char_device()))
    }
}

impl WorktreeMounts {
    pub fn layers(&self) -> Vec<MountedLayer> {
        let all = self.bounds.live_layers().map(|(layer, written)| MountedLayer {
            mount_point: self.bounds.own.join(&layer.folder),
            written,
        });
        all.collect()
    }

    /// Unmounts the layers that a command has emptied, and returns their mount points. So a second
    /// try removes them where the kernel refuses the hook.
    pub(super) fn unmount_emptied_layers(&self, mounted: &MountedWorktree) -> Vec<PathBuf> {
        let is_emptied = |layer: &MountedLayer| {
            layer.starts_with_deletion() && is_empty(&mounted.path(&layer.mount_point))
        };
        let emptied = self.layers().into_iter().filter(is_emptied);
        emptied.filter_map(|layer| layer.unmount().map(|()| layer.mount_point)).collect()
    }
}
