//! Removing a layer's mount point, which no command in the namespace can do. From outside that
//! works, and ends the mount in every namespace.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use hermes_sys::fs::PathHandle;

use super::{MountedWorktree, WorktreeMounts, is_empty};
use crate::Command;

impl WorktreeMounts {
    /// If the command starts by deleting a layer, leaves it an ordinary, empty folder to delete.
    pub fn unmount_deleted_layers(&self, command: &Command<'_>) {
        let cwd = command.shell.cwd.as_deref().unwrap_or(command.workspace);
        let cwd = cwd.join(command.workdir.unwrap_or_default());
        for path in deleted_first(command.text, cwd) {
            let path = self.bounds.as_mounted(&path);
            for (layer, written) in self.bounds.live_layers() {
                let folder = self.bounds.own.join(&layer.folder);
                if folder.starts_with(&path)
                    && let Some((above, name)) = give_up(&folder, &written)
                {
                    let _ = fs::create_dir(above.path().join(name));
                }
            }
        }
    }

    /// Removes the layers that a command has emptied, and returns their paths from the top.
    pub(super) fn give_up_emptied_layers(&self, mounted: &MountedWorktree) -> Vec<PathBuf> {
        let mut removed = Vec::new();
        for (layer, written) in self.bounds.live_layers() {
            let folder = self.bounds.own.join(&layer.folder);
            // An overlay records a deletion as a device.
            let is_deletion = |it: fs::DirEntry| it.file_type().is_ok_and(|it| it.is_char_device());
            let mut entries = fs::read_dir(&written).into_iter().flatten().flatten();
            if entries.next().is_some_and(is_deletion)
                && is_empty(&mounted.path(&folder))
                && give_up(&folder, &written).is_some()
            {
                removed.push(layer.folder.clone());
            }
        }
        removed
    }
}

/// Returns the folder that the mount point was in, and its name there.
fn give_up<'a>(folder: &'a Path, written: &Path) -> Option<(PathHandle, &'a std::ffi::OsStr)> {
    let (above, name) = folder.parent().zip(folder.file_name())?;
    let above = PathHandle::open_without_links(above).ok()?;
    fs::remove_dir(above.path().join(name)).ok()?;
    let _ = fs::rename(written, written.with_file_name("emptied"));
    Some((above, name))
}

/// Returns folders that a command is sure to delete before it does anything else: those that an
/// `rm -r` names in plain words, with at most a `cd` before it.
fn deleted_first(text: &str, mut cwd: PathBuf) -> Vec<PathBuf> {
    let is_plain = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "/._-@+".contains(c));
    let mut text = text.trim_start();
    if let Some((folder, rest)) = text.strip_prefix("cd ").and_then(|it| it.split_once("&&"))
        && is_plain(folder.trim())
        && !folder.trim().is_empty()
    {
        (cwd, text) = (cwd.join(folder.trim()), rest.trim_start());
    }
    let Some(rest) = text.strip_prefix("rm ") else { return Vec::new() };
    let rest = rest.split([';', '&', '|', '\n', '#', '<', '>']).next().unwrap_or_default();
    // Quotes and expansions change where words begin and end.
    if rest.contains(['\'', '"', '\\', '`', '$', '(']) {
        return Vec::new();
    }
    let (flags, names): (Vec<_>, Vec<_>) =
        rest.split_whitespace().partition(|word| word.starts_with('-'));
    let letters = String::from_iter(flags.iter().map(|flag| match *flag {
        "--recursive" => "r",
        "--force" => "f",
        _ => &flag[1..],
    }));
    if !letters.contains(['r', 'R']) || !letters.chars().all(|c| "rRfv".contains(c)) {
        return Vec::new();
    }
    // `rm` refuses a path that ends in a dot.
    let is_sure = |name: &&str| is_plain(name) && !name.trim_end_matches('/').ends_with('.');
    names.into_iter().filter(is_sure).map(|name| cwd.join(name)).collect()
}
