//! The git program that Hermes runs itself, and whether it is new enough for worktrees.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Git is looked for here and not on the session's `PATH`, a part of which an agent may be able to
/// write.
const FOLDERS: [&str; 4] = ["/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin"];
/// This is the first version with `merge-tree --write-tree`.
const OLDEST: [u32; 2] = [2, 38];

pub fn program() -> Result<PathBuf> {
    let mut programs = FOLDERS.iter().map(|folder| Path::new(folder).join("git"));
    programs.find(|program| program.is_file()).context("git is not installed; install it")
}

/// Gives the version, if worktrees can be merged with it.
pub fn check_version() -> Result<String> {
    let program = program()?;
    let output = Command::new(&program).arg("--version").env_clear().stdin(Stdio::null()).output();
    let printed = output.with_context(|| format!("cannot run {}", program.display()))?.stdout;
    let printed = String::from_utf8_lossy(&printed);
    let version = printed.split_whitespace().nth(2).unwrap_or("unknown");
    let numbers = Vec::from_iter(version.split('.').take(2).map(|n| n.parse().unwrap_or(0)));
    let [major, minor] = OLDEST;
    ensure!(
        numbers[..] >= OLDEST[..],
        "{} is version {version}, and merging needs git {major}.{minor}; install a newer one",
        program.display()
    );
    Ok(version.into())
}
