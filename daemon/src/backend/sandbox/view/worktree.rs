//! What a subagent with a worktree sees besides: its parent's files, which it cannot change.

use super::{Mount, View};
use crate::worktree::Fence;

impl View {
    pub(super) fn show_worktree(&mut self, fence: Fence) {
        let Fence { own, workspace, objects, .. } = fence;
        // A session in a subfolder may write only there, and so may its worktrees.
        if own != self.start_dir {
            self.mounts.insert(own.join(".git"), Mount::Writable(own.join(".git")));
            self.mounts.insert(own.clone(), Mount::ReadOnly(own));
        }
        // Within the parent's folder they are shown already, and could be swapped for a link.
        if !objects.starts_with(&workspace) {
            self.mounts.insert(objects.clone(), Mount::ReadOnly(objects));
        }
        self.mounts.insert(workspace.clone(), Mount::ReadOnly(workspace.clone()));
        self.parents = Some(workspace);
    }
}
