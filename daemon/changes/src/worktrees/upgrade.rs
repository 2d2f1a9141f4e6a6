//! Converts the worktree records of format 1, in which the bounds had another name. Each step is
//! atomic, so an upgrade that was cut off is simply run again.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_home::worktree::BOUNDS_FILE;
use serde_json::Value;

use super::portable::MANIFEST;
use super::{STATES, Worktrees};
use crate::disk;

const OLD_BOUNDS_FILE: &str = ".fence.json";
const OLD_BOUNDS_KEY: &str = "fence";
/// This file says that the upgrade is done, so that later starts need not read every record.
const FORMAT_FILE: &str = "worktrees-format.json";

impl Worktrees {
    pub fn needs_upgrade(&self) -> bool {
        !self.layout.join(FORMAT_FILE).exists() && self.old_records().next().is_some()
    }

    pub fn upgrade(&self) -> Result<()> {
        if self.layout.join(FORMAT_FILE).exists() {
            return Ok(());
        }
        for folder in entries(&self.layout.worktrees()) {
            let old = folder.join(OLD_BOUNDS_FILE);
            if old.exists() {
                std::fs::rename(&old, folder.join(BOUNDS_FILE))
                    .with_context(|| format!("cannot rename {}", old.display()))?;
            }
        }
        for (file, record) in self.old_records() {
            disk::save(&file, &record)?;
        }
        disk::save(&self.layout.join(FORMAT_FILE), &2)
    }

    /// Yields each file of format 1, with the record that is to replace it.
    fn old_records(&self) -> impl Iterator<Item = (PathBuf, Value)> {
        let states = entries(&self.layout.join(STATES)).flat_map(|session| entries(&session));
        let manifests = entries(&self.layout.worktrees()).map(|folder| folder.join(MANIFEST));
        let files = states.map(|file| (file, "")).chain(manifests.map(|file| (file, "/worktree")));
        files.filter_map(|(file, pointer)| {
            let mut record: Value = disk::load(&file).ok()??;
            let worktree = record.pointer_mut(pointer)?.as_object_mut()?;
            let bounds = worktree.remove(OLD_BOUNDS_KEY)?;
            worktree.insert("bounds".into(), bounds);
            Some((file, record))
        })
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let folder = folder.to_owned();
    disk::names(&folder).into_iter().map(move |name| folder.join(name))
}
