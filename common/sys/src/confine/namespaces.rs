//! The namespaces of a process, as descriptors that keep them alive and let another process enter.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns};
use serde::{Deserialize, Serialize};

use crate::fd::inherited;
use crate::file_id::FileId;

/// The request that opens the user namespace which owns another namespace.
const NS_GET_USERNS: libc::Ioctl = 0xb701;

/// Those namespaces of a process that are not ours, in the order in which they are entered.
#[derive(Default)]
pub struct Namespaces {
    /// The user namespace that owns the others comes first, since it gives the right to enter them.
    owned: Vec<OwnedFd>,
    /// The process's own user namespace, if that lies within the owner.
    inner_user: Option<OwnedFd>,
}

/// How the descriptors of [`Namespaces`] are to be read by the process that inherits them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct NamespaceLayout {
    owned: RawFd,
    has_inner_user: bool,
}

impl Namespaces {
    pub fn of(pid: i32) -> io::Result<Self> {
        let open = |kind: &str| File::open(format!("/proc/{pid}/ns/{kind}"));
        let id = |file: &File| file.metadata().ok().as_ref().map(FileId::of);
        let is_ours = |kind: &str, file| FileId::at(format!("/proc/self/ns/{kind}")) == id(file);
        let (mounts, user) = (open("mnt")?, open("user")?);
        // SAFETY: the request takes no argument, and returns a descriptor that nothing else owns.
        let owner = unsafe {
            File::from_raw_fd(Errno::result(libc::ioctl(mounts.as_raw_fd(), NS_GET_USERNS))?)
        };
        let inner_user = (id(&user) != id(&owner)).then(|| user.into());
        let mut all = vec![("user", owner), ("mnt", mounts)];
        for kind in ["pid", "net", "ipc", "uts"] {
            all.push((kind, open(kind)?));
        }
        let foreign = Vec::from_iter(all.iter().map(|(kind, file)| !is_ours(kind, file)));
        let owned = all.into_iter().zip(foreign).filter(|(_, is_foreign)| *is_foreign);
        Ok(Self { owned: owned.map(|((_, file), _)| file.into()).collect(), inner_user })
    }

    /// Takes the descriptors that this process was started with, from the number `first` on.
    pub fn inherited(first: RawFd, layout: NamespaceLayout) -> io::Result<Self> {
        let end = first + layout.owned;
        Ok(Self {
            owned: (first..end).map(inherited).collect::<io::Result<_>>()?,
            inner_user: layout.has_inner_user.then(|| inherited(end)).transpose()?,
        })
    }

    pub fn layout(&self) -> NamespaceLayout {
        let (owned, has_inner_user) = (self.owned.len() as RawFd, self.inner_user.is_some());
        NamespaceLayout { owned, has_inner_user }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.owned.iter().chain(&self.inner_user).map(AsFd::as_fd)
    }

    /// Enters them with the right to mount there. The process must have only one thread, and only
    /// its later children are in the namespace of processes.
    pub fn enter(&self) -> io::Result<()> {
        Ok(self.owned.iter().try_for_each(|file| setns(file, CloneFlags::empty()))?)
    }

    /// Takes on the ids that processes there have, which ends the right to mount.
    pub fn enter_inner_user(&self) -> io::Result<()> {
        Ok(self.inner_user.iter().try_for_each(|file| setns(file, CloneFlags::empty()))?)
    }
}

/// Names the mount namespace of a process. The name is used again once that namespace has ended.
pub fn mount_namespace_of(pid: i32) -> Option<String> {
    Some(fs::read_link(format!("/proc/{pid}/ns/mnt")).ok()?.to_string_lossy().into())
}

/// Returns a path that leads to the root folder as that process sees it.
pub fn root_of(pid: i32) -> PathBuf {
    format!("/proc/{pid}/root").into()
}

/// A setting of this machine that keeps an ordinary user from using namespaces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NamespaceRestriction {
    /// Only programs with an AppArmor profile may, as on Ubuntu from 24.04 on.
    AppArmor,
    /// The kernel parameter of this name is 0.
    Parameter(&'static str),
    Container,
}

impl NamespaceRestriction {
    pub fn find() -> Option<Self> {
        let is = |name: &str, value: &str| {
            let file = format!("/proc/sys/{}", name.replace('.', "/"));
            fs::read_to_string(file).is_ok_and(|found| found.trim() == value)
        };
        let mut parameters =
            ["user.max_user_namespaces", "kernel.unprivileged_userns_clone"].into_iter();
        (parameters.find(|name| is(name, "0")).map(Self::Parameter))
            .or(super::in_container().then_some(Self::Container))
            .or(is("kernel.apparmor_restrict_unprivileged_userns", "1").then_some(Self::AppArmor))
    }
}
