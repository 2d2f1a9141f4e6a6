//! The ignored folders that a worktree's commands see copy-on-write, and where their changes are.

use std::path::{Path, PathBuf};

use hermes_sys::confine::overlay::{Overlay, UPPER};
use hermes_sys::file_id::FileId;
use serde::{Deserialize, Serialize};

use super::{WORKTREES, WorktreeBounds};
use crate::Home;

/// This folder beside a checkout holds what its commands changed in each layer.
const LAYERS: &str = ".layers";

/// An ignored folder of the parent's that is mounted on an empty one in the worktree. It is stored,
/// so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Layer {
    /// Its path from the top of the worktree.
    pub folder: PathBuf,
    /// What the enclosing worktrees have of it, the nearest first. Each path starts at the folder of
    /// all worktrees, so that it holds when the home is moved.
    pub enclosing: Vec<PathBuf>,
    /// Whether the project's own folder lies below those.
    pub from_project: bool,
    /// A tool can make it again, so what is written there is no result.
    pub is_cache: bool,
}

impl WorktreeBounds {
    pub fn layers_folder(&self) -> PathBuf {
        self.folder().join(LAYERS)
    }

    /// The folder with what commands wrote to the layer of this number.
    pub fn written_to_layer(&self, number: usize) -> PathBuf {
        self.layers_folder().join(number.to_string()).join(UPPER)
    }

    /// Each layer that has not been given up, with the folder of what was written to it.
    pub fn live_layers(&self) -> impl Iterator<Item = (&Layer, PathBuf)> {
        let all = self.layers.iter().enumerate();
        all.map(|(number, layer)| (layer, self.written_to_layer(number)))
            .filter(|(_, written)| written.is_dir())
    }

    pub fn overlays(&self) -> Vec<Overlay> {
        let all = self.folder().parent().unwrap_or(Path::new("/"));
        let overlay = |(layer, mut state): (&Layer, PathBuf)| {
            let project = layer.from_project.then(|| self.project.join(&layer.folder));
            let lower = layer.enclosing.iter().map(|path| all.join(path)).chain(project).collect();
            state.pop();
            Overlay { lower, state, target: self.own.join(&layer.folder) }
        };
        self.live_layers().map(overlay).collect()
    }

    /// The path as the worktree's commands understand it, to whom the project is the worktree.
    pub fn as_mounted(&self, path: &Path) -> PathBuf {
        match self.mounted && path.starts_with(&self.project) {
            true => self.counterpart(path),
            false => path.to_owned(),
        }
    }
}

/// Fails in the namespace of any profile's worktree. A daemon there would take that worktree for the
/// person's project.
pub fn check_outside_mounts(home: &Home) -> anyhow::Result<()> {
    for profile in home.profiles() {
        for entry in std::fs::read_dir(profile.join(WORKTREES)).into_iter().flatten().flatten() {
            let Ok(Some(bounds)) = WorktreeBounds::containing(&profile, &entry.path()) else {
                continue;
            };
            anyhow::ensure!(
                FileId::at(&bounds.own).is_none_or(|own| FileId::at(&bounds.project) != Some(own)),
                "a command in a worktree cannot start a daemon; start it from a terminal"
            );
        }
    }
    Ok(())
}
