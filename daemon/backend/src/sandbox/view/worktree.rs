//! What a subagent with a worktree sees besides: its parent's files, which it cannot change.
//! Its check does not see them at all.

use hermes_home::worktree::WorktreeBounds;

use super::{Mount, SandboxView};

impl SandboxView {
    pub(super) fn show_worktree(&mut self, bounds: WorktreeBounds, isolated: bool) {
        let (own, workspace) = (bounds.own.clone(), bounds.workspace.clone());
        // A session in a subfolder may write only there, and so may its worktrees.
        if own != self.start_dir {
            self.mounts.insert(own.join(".git"), Mount::Writable(own.join(".git")));
            self.mounts.insert(own.clone(), Mount::ReadOnly(own));
        }
        // Within the parent's folder they are shown already, and could be swapped for a link.
        for folder in bounds.borrowed_folders().filter(|it| isolated || !it.starts_with(&workspace))
        {
            self.mounts.insert(folder.clone(), Mount::ReadOnly(folder.clone()));
        }
        if !isolated {
            self.mounts.insert(workspace.clone(), Mount::ReadOnly(workspace.clone()));
        }
        self.parent_workspace = Some(workspace);
    }
}
