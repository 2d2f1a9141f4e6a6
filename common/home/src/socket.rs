//! Reaching `run/hermesd.sock`, also in a home too deep for a socket address.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_sys::fs::PathHandle;
use sha2::{Digest, Sha256};

use crate::{Home, create_private_dir};

const FILE: &str = "hermesd.sock";
pub const MAX_ADDRESS: usize = 107;

pub fn file(home: &Home) -> PathBuf {
    home.run().join(FILE)
}

pub fn connect(home: &Home) -> io::Result<UnixStream> {
    with_address(home, FILE, |address| UnixStream::connect(address))
}

/// Replaces a socket that a dead daemon left, so only the holder of the lock may call this.
pub fn bind(home: &Home) -> io::Result<UnixListener> {
    match fs::remove_file(file(home)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => with_address(home, FILE, |address| UnixListener::bind(address)),
    }
}

/// A path that any program can connect to. For a deep home it leads through a link in a private
/// folder of `/tmp`, which this makes.
pub fn public_path(home: &Home) -> Result<PathBuf> {
    let direct = file(home);
    if direct.as_os_str().len() <= MAX_ADDRESS {
        return Ok(direct);
    }
    let uid = nix::unistd::geteuid().as_raw();
    let folder = PathBuf::from(format!("/tmp/hermes-{uid}"));
    create_private_dir(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    ensure!(
        found.is_dir() && found.uid() == uid && found.mode() & 0o077 == 0,
        "{} is not a folder of yours alone; remove it, or use a shorter HERMES_HOME",
        folder.display()
    );
    let digest = format!("{:x}", Sha256::digest(home.path().as_os_str().as_bytes()));
    let link = folder.join(&digest[..16]);
    match symlink(home.run(), &link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot create {}", link.display()))
        }
        _ => Ok(link.join(FILE)),
    }
}

/// Gives `open` an address of the socket `name` in `run/`.
pub fn with_address<T>(
    home: &Home,
    name: &str,
    open: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let direct = home.run().join(name);
    if direct.as_os_str().len() <= MAX_ADDRESS {
        return open(&direct);
    }
    let folder = PathHandle::open(&home.run())?;
    open(&folder.path().join(name))
}
