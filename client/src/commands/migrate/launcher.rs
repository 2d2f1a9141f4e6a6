//! `~/.local/bin/hermes`, where the Python program's installer puts it ahead of ours on `PATH`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hermes_home::user_home;

use crate::commands::doctor::is_python_hermes;

pub const MOVED_NAME: &str = "hermes-python";

pub fn path() -> Result<PathBuf> {
    Ok(user_home()?.join(".local/bin/hermes"))
}

/// Whether the launcher is the Python program, and the name to keep it under is free.
pub fn can_replace() -> bool {
    let is_free = |path: &PathBuf| path.with_file_name(MOVED_NAME).symlink_metadata().is_err();
    path().is_ok_and(|path| is_python_hermes(&path) && is_free(&path))
}

pub fn replace() -> Result<()> {
    let (path, ours) = (path()?, std::env::current_exe().context("cannot find this program")?);
    fs::rename(&path, path.with_file_name(MOVED_NAME))
        .and_then(|()| std::os::unix::fs::symlink(ours, &path))
        .with_context(|| format!("cannot replace {}", path.display()))
}

pub fn is_moved() -> bool {
    path().is_ok_and(|path| path.with_file_name(MOVED_NAME).symlink_metadata().is_ok())
}

pub fn restore() -> Result<()> {
    let path = path()?;
    ensure!(
        path.is_symlink() || !path.exists(),
        "{} is no longer the link that `migrate` made; move it away",
        path.display()
    );
    fs::rename(path.with_file_name(MOVED_NAME), &path)
        .with_context(|| format!("cannot restore {}", path.display()))
}
