//! Noticing that the person has replaced or reinstalled a folder that shows through a layer.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_home::worktree::WorktreeBounds;
use hermes_sys::file_id::FileId;
use serde::{Deserialize, Serialize};

use super::WorktreeMounts;
use crate::namespaces::key_of;

/// This file among the layers has the stamps with which the last namespace was made.
const MOUNTED: &str = "stamps";

/// For each layer's mount point, a digest of what lies below it.
#[derive(Clone, Default, Hash, Serialize, Deserialize)]
pub struct LowerStamps(BTreeMap<PathBuf, u64>);

impl LowerStamps {
    pub fn now(bounds: &WorktreeBounds) -> Self {
        let stamps = bounds.overlays().into_iter().map(|overlay| {
            let lower =
                overlay.lower.iter().map(|it| (FileId::at(it), packages(it, &overlay.target)));
            let stamp = key_of(&Vec::from_iter(lower));
            (overlay.target.strip_prefix(&bounds.own).unwrap_or(&overlay.target).into(), stamp)
        });
        Self(stamps.collect())
    }

    pub fn as_mounted(bounds: &WorktreeBounds) -> Self {
        Self::load(&bounds.layers_folder().join(MOUNTED)).unwrap_or_default()
    }

    pub fn save_as_mounted(&self, bounds: &WorktreeBounds) -> Result<()> {
        self.save(&bounds.layers_folder().join(MOUNTED))
    }

    /// Returns the layers whose lower folders are no longer as they were.
    pub fn changed(&self, bounds: &WorktreeBounds) -> Vec<PathBuf> {
        self.differing(&Self::now(bounds))
    }

    fn differing(&self, now: &Self) -> Vec<PathBuf> {
        let differs = |(folder, stamp): &(&PathBuf, &u64)| {
            self.0.get(*folder).is_some_and(|then| then != *stamp)
        };
        now.0.iter().filter(differs).map(|(folder, _)| folder.clone()).collect()
    }

    fn load(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    fn save(&self, file: &Path) -> Result<()> {
        Ok(fs::write(file, serde_json::to_vec(self)?)?)
    }
}

impl WorktreeMounts {
    /// Says which lower folders have changed since this agent's last call.
    pub(super) fn take_change_note(&self) -> Option<String> {
        let file = self.bounds.layers_folder().join(format!("{MOUNTED}-{}", self.agent));
        let (told, now) = (LowerStamps::load(&file), LowerStamps::now(&self.bounds));
        let is_first = told.is_none();
        let changed = told.unwrap_or_else(|| LowerStamps::as_mounted(&self.bounds)).differing(&now);
        if is_first || !changed.is_empty() {
            let _ = now.save(&file);
        }
        let names = Vec::from_iter(changed.iter().map(|folder| folder.to_string_lossy()));
        (!names.is_empty()).then(|| {
            format!(
                "Outside your worktree, {} has been reinstalled, replaced or removed, and your copy \
                 builds on it. New commands see it as it is now, with your own changes on top. Run \
                 again what failed meanwhile, and restart background processes that use it.",
                names.join(" and ")
            )
        })
    }
}

/// Lists the installed packages with their inodes, since `npm ci` and pip keep the folder itself.
fn packages(lower: &Path, target: &Path) -> Vec<(PathBuf, u64)> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = match target.ends_with("node_modules") {
        true => vec![lower.to_owned()],
        false => entries(&lower.join("lib")).map(|it| it.path().join("site-packages")).collect(),
    };
    // Tools keep their caches beside the packages.
    let is_package = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        !name.as_encoded_bytes().starts_with(b".") && name != "__pycache__"
    };
    let all = folders.iter().flat_map(|folder| entries(folder)).filter(is_package);
    let mut all = Vec::from_iter(all.map(|entry| (entry.path(), entry.ino())));
    all.sort();
    all
}
