//! The Landlock rulesets, by which a thread gives up rights for itself and for all that it starts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope,
};

use super::Unsupported;
use crate::fs::PathHandle;

const WRITABLE_DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts"];

/// Rights that stay for one file, or for all that is below a folder.
type Exception = (PathHandle, BitFlags<AccessFs>);

/// Covers writing, truncating, creating, removing and moving. Later versions of Landlock count
/// `ioctl` on devices as writing too, which terminals need.
fn write_rights() -> BitFlags<AccessFs> {
    AccessFs::from_write(ABI::V3)
}

/// By default the crate would silently leave out whatever the kernel cannot enforce.
fn strict_ruleset() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

pub fn write_ruleset() -> Result<Ruleset, Unsupported> {
    let ruleset = strict_ruleset().handle_access(write_rights());
    ruleset.map_err(|_| Unsupported("the Landlock of Linux 6.2"))
}

/// Returns `None` before Linux 6.12.
pub fn abstract_socket_ruleset() -> Option<Ruleset> {
    strict_ruleset().scope(Scope::AbstractUnixSocket).ok()
}

/// Enforces a [`write_ruleset`], with exceptions for `scratch` and some harmless devices.
pub fn forbid_writing(ruleset: Ruleset, scratch: &Path) -> Result<()> {
    let devices = WRITABLE_DEVICES.iter().flat_map(|path| PathHandle::open(path.as_ref()));
    let devices = devices.map(|device| (device, AccessFs::WriteFile.into()));
    let in_scratch = write_rights() & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    enforce(ruleset, devices.chain([(PathHandle::open(scratch)?, in_scratch)]))
}

/// Landlock has no rules that deny, so this allows all that lies beside the path to `hidden`.
pub fn forbid_reading(hidden: &Path, kept: &[PathBuf]) -> Result<()> {
    let for_files = AccessFs::Execute | AccessFs::ReadFile;
    // Under any ruleset, a file moves between folders only where `Refer` is granted.
    let for_folders = for_files | AccessFs::Refer;
    let ruleset = strict_ruleset().handle_access(for_folders);
    let ruleset = ruleset.map_err(|_| Unsupported("the Landlock of Linux 5.19"))?;
    let beside = hidden.ancestors().skip(1).flat_map(fs::read_dir).flatten().flatten();
    let beside = beside.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    let allowed = beside.map(|entry| entry.path()).filter(|path| !hidden.starts_with(path));
    let exception = |path: PathBuf| {
        Some((PathHandle::open(&path).ok()?, if path.is_dir() { for_folders } else { for_files }))
    };
    let exceptions = allowed.chain(kept.iter().cloned()).filter_map(exception);
    enforce(ruleset, exceptions).context("Landlock failed")
}

/// Restricts the calling thread, and sets `no_new_privs` on it.
pub fn enforce(ruleset: Ruleset, exceptions: impl IntoIterator<Item = Exception>) -> Result<()> {
    let mut ruleset = ruleset.create()?;
    for (file, rights) in exceptions {
        ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
    }
    let status = ruleset.restrict_self()?;
    let enforced = status.ruleset == RulesetStatus::FullyEnforced && status.no_new_privs;
    ensure!(enforced, "the kernel did not enforce every rule");
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_write_rights_are_writing_and_all_from_removing_a_folder_to_truncating() {
        assert_eq!(super::write_rights().bits(), 1 << 1 | 0x7ff << 4);
    }
}
