//! A profile appears and disappears by one rename, so nobody sees half of one.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hermes_home::{Home, create_private_dir};
use hermes_sys::process::ProcessInfo;

use crate::files::remove_if_present;

const FOLDERS: &[&str] =
    &["memories", "sessions", "skills", "skins", "logs", "plans", "workspace", "cron", "home"];

/// A profile under construction, in a hidden folder beside the others. Dropping it removes the
/// folder.
pub struct Staging {
    pub home: Home,
    target: Home,
}

impl Staging {
    pub fn begin(target: &Home) -> Result<Self> {
        let path = staging_path(target)?;
        create_private_dir(&path)?;
        Ok(Self { home: Home::at(path), target: target.clone() })
    }

    pub fn publish(self) -> Result<()> {
        for folder in FOLDERS.iter().map(|name| self.home.join(name)) {
            if folder.symlink_metadata().is_err() {
                create_private_dir(&folder)?;
            }
        }
        move_into_place(&self.home, &self.target)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        _ = remove_tree(self.home.path());
    }
}

pub fn move_into_place(from: &Home, to: &Home) -> Result<()> {
    match fs::rename(from.path(), to.path()) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
            bail!("the profile `{}` already exists", to.name())
        }
        moved => moved.with_context(|| format!("cannot create {}", to.path().display()))?,
    }
    let profiles = to.own_root().join("profiles");
    _ = File::open(&profiles).and_then(|folder| folder.sync_all());
    // The Python program's mark on a deleted name would hide the new profile.
    remove_if_present(&profiles.join(".deleted").join(to.name()))
}

/// Deletes a profile's folder. If that is a symlink, only the link is removed.
pub fn discard(home: &Home) -> Result<()> {
    let path = staging_path(home)?;
    fs::rename(home.path(), &path)
        .with_context(|| format!("cannot remove {}", home.path().display()))?;
    remove_tree(&path).with_context(|| format!("cannot remove all of {}", path.display()))
}

/// A hidden path for this process to work in. It also removes those that killed commands left
/// behind.
fn staging_path(home: &Home) -> Result<PathBuf> {
    let profiles = home.own_root().join("profiles");
    create_private_dir(&profiles)?;
    let own = std::process::id();
    for entry in fs::read_dir(&profiles)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let pid = name.strip_prefix('.').and_then(|name| name.rsplit_once(".staging-"));
        let pid = pid.and_then(|(_, pid)| pid.parse::<u32>().ok());
        if pid.is_some_and(|pid| pid == own || ProcessInfo::of(pid.cast_signed()).is_none()) {
            _ = remove_tree(&entry.path());
        }
    }
    Ok(profiles.join(format!(".{}.staging-{own}", home.name())))
}

/// Tools such as Go leave read-only folders in a home.
fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !path.is_symlink() => {
            make_writable(path)?;
            fs::remove_dir_all(path)
        }
        removed => removed,
    }
}

fn make_writable(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    let entries = fs::read_dir(folder)?.flatten();
    let mut folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.try_for_each(|entry| make_writable(&entry.path()))
}
