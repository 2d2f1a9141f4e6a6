//! What a subagent with a worktree sees besides. Where the worktree has a namespace, the project's
//! path leads to it. Elsewhere its parent's files are there read-only, and its check sees none.

use std::path::PathBuf;

use hermes_home::worktree::WorktreeBounds;

use super::{Mount, SandboxView};
use crate::namespaces::worktree::kept_folders;

impl SandboxView {
    pub(super) fn show_worktree(&mut self, bounds: &WorktreeBounds, isolated: bool) {
        let WorktreeBounds { own, project, workspace, .. } = bounds;
        let mut shown = Vec::from_iter(bounds.borrowed_folders().cloned());
        if bounds.mounted {
            let mirrored = |(path, mount): (&PathBuf, &Mount)| {
                let inner = path.strip_prefix(own).ok()?;
                Some((project.components().chain(inner.components()).collect(), mount.clone()))
            };
            let mirrored: Vec<(PathBuf, Mount)> = self.mounts.iter().filter_map(mirrored).collect();
            self.mounts.extend(mirrored);
            self.mirror = Some((own.clone(), project.clone()));
            let layers = bounds.layers.iter();
            self.indirect
                .extend(layers.flat_map(|it| [own, project].map(|top| top.join(&it.folder))));
            shown.retain(|folder| !folder.starts_with(project));
            shown.extend(kept_folders(bounds));
        } else if !isolated {
            // Within the parent's folder they are shown already, and could be swapped for a link.
            shown.retain(|folder| !folder.starts_with(workspace));
            shown.push(workspace.clone());
        }
        self.mounts
            .extend(shown.into_iter().map(|folder| (folder.clone(), Mount::ReadOnly(folder))));
        self.parent_workspace = Some(workspace.clone());
    }
}
