//! File operations beyond POSIX: opening without side effects, exchanging two files, extended
//! attributes, reserved space and files in memory.

use std::ffi::{CStr, OsStr};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{
    AT_FDCWD, AtFlags, FallocateFlags, FcntlArg, OFlag, OpenHow, ResolveFlag, SealFlag, fallocate,
    fcntl, openat, openat2,
};
use nix::libc::{O_NONBLOCK, O_PATH};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, faccessat};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use xattr::FileExt;

/// Refers to one file or folder without opening it for reading or writing. So it wakes no pipe or
/// device, and closing it drops no lock that this process holds on the file.
pub struct PathHandle(File);

impl PathHandle {
    /// Follows symbolic links.
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(O_PATH).open(path).map(Self)
    }

    /// Fails if any part of the path is a symbolic link.
    pub fn open_without_links(path: &Path) -> io::Result<Self> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
        Ok(Self(openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?.into()))
    }

    /// Fails unless the last part of the path is a folder, and not a symbolic link to one.
    pub fn open_folder(path: &Path) -> io::Result<Self> {
        Self::open_folder_at(AT_FDCWD, path)
    }

    /// Like [`Self::open_folder`], for `name` in this folder.
    pub fn open_subfolder(&self, name: &OsStr) -> io::Result<Self> {
        Self::open_folder_at(self.as_fd(), name.as_ref())
    }

    fn open_folder_at(parent: BorrowedFd<'_>, path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(Self(openat(parent, path, flags, Mode::empty())?.into()))
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    /// Returns a path that leads to this very file for as long as the handle lives, whatever
    /// happens to its name.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Opens this very file for reads that never block, as those of `/proc/kmsg` would.
    pub fn open_for_reading(&self) -> io::Result<File> {
        File::options().read(true).custom_flags(O_NONBLOCK).open(self.path())
    }

    /// Fails unless this thread, with the privileges that it has now, may write to `name` in this
    /// folder. A symbolic link is not followed.
    pub fn check_writable(&self, name: &OsStr) -> io::Result<()> {
        // Without `AT_EACCESS`, capabilities that root has set aside would count.
        let flags = AtFlags::AT_EACCESS | AtFlags::AT_SYMLINK_NOFOLLOW;
        Ok(faccessat(&self.0, name, AccessFlags::W_OK, flags)?)
    }
}

impl AsFd for PathHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Swaps two files in one step. Fails with [`ErrorKind::Unsupported`] on a file system that cannot,
/// such as NFS.
pub fn exchange(first: &Path, second: &Path) -> io::Result<()> {
    rename_with(first, second, RenameFlags::EXCHANGE)
}

/// Renames a file unless something has the new name already. Like [`exchange`], it may be
/// unsupported.
pub fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    rename_with(from, to, RenameFlags::NOREPLACE)
}

fn rename_with(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    renameat_with(CWD, from, CWD, to, flags).map_err(|error| match error {
        Errno::INVAL | Errno::NOSYS => ErrorKind::Unsupported.into(),
        other => other.into(),
    })
}

/// Gives a file's replacement its extended attributes, which include its access control lists.
pub fn copy_extended_attributes(from: &Path, to: &File) -> io::Result<()> {
    // The kernel drops these at any write, since they vouch for the old content.
    const CONTENT_BOUND: [&str; 3] = ["security.capability", "security.ima", "security.evm"];
    for name in xattr::list(from).into_iter().flatten() {
        if CONTENT_BOUND.iter().any(|dropped| name == *dropped) {
            continue;
        }
        let copied = xattr::get(from, &name)
            .and_then(|value| value.map_or(Ok(()), |value| to.set_xattr(&name, &value)));
        // A security module labels the new file itself, and may forbid another label.
        let is_label = name.as_encoded_bytes().starts_with(b"security.");
        match copied {
            Err(error) if !is_label && error.kind() != ErrorKind::Unsupported => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Copies every extended attribute that it can and skips the rest, such as those that only root may
/// set. It follows no symbolic link.
pub fn copy_permitted_extended_attributes(from: &Path, to: &Path) {
    for name in xattr::list(from).into_iter().flatten() {
        if let Ok(Some(value)) = xattr::get(from, &name) {
            let _ = xattr::set(to, &name, &value);
        }
    }
}

/// Takes disk space for the first `size` bytes of a file, without writing them.
pub fn allocate(file: &File, size: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::empty(), 0, size.cast_signed())?)
}

/// Creates an empty file that has no path and is never written to disk. `label` shows in lists of
/// open files.
pub fn memory_file(label: &CStr) -> io::Result<File> {
    Ok(memfd_create(label, MFdFlags::MFD_CLOEXEC)?.into())
}

/// Like [`memory_file`], but it holds `size` zeros, which take no memory, and can never grow.
pub fn bounded_memory_file(label: &CStr, size: u64) -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(label, flags)?);
    file.set_len(size)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW))?;
    Ok(file)
}
