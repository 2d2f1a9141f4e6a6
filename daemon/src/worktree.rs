//! Where a subagent's worktree is and what it is kept from, for the floors that enforce that.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_proto::env::Env;
use hermes_proto::home::Home;
use serde::{Deserialize, Serialize};

/// The folder of a home that holds a folder for each worktree: its checkout, and its fence.
pub const WORKTREES: &str = "worktrees";
pub const FENCE: &str = ".fence.json";
pub const LEADS_GIT_ELSEWHERE: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// Its paths have no links in them. A stored format: a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fence {
    /// The top of the worktree.
    pub own: PathBuf,
    /// The top of the user's repository.
    pub project: PathBuf,
    /// The session's directory, somewhere in `project`.
    pub workspace: PathBuf,
    /// The objects that the worktree's history is borrowed from.
    pub objects: PathBuf,
}

impl Fence {
    /// None if `workspace` is in no worktree, which costs no system call to find out.
    pub fn around(home: &Home, workspace: &Path) -> Result<Option<Self>> {
        let holds_worktrees = |folder: &Path| {
            folder.ends_with(WORKTREES) && folder.parent().is_some_and(|up| home.is(&Home::at(up)))
        };
        let mut folders = workspace.ancestors();
        let Some(folder) = folders.find(|folder| folder.parent().is_some_and(holds_worktrees))
        else {
            return Ok(None);
        };
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(folder.join(FENCE))?)?);
        read().with_context(|| format!("the worktree in {} is damaged", folder.display()))
    }

    /// Whether a path is in the user's tree or in another worktree.
    pub fn keeps_from(&self, path: &Path) -> bool {
        let all = self.own.ancestors().nth(2).unwrap_or(&self.own);
        !path.starts_with(&self.own) && (path.starts_with(&self.project) || path.starts_with(all))
    }

    /// The session's directory in the worktree.
    pub fn own_workspace(&self) -> PathBuf {
        self.counterpart(&self.workspace)
    }

    /// The same place in the worktree.
    pub fn counterpart(&self, path: &Path) -> PathBuf {
        let inner = path.strip_prefix(&self.project).unwrap_or(Path::new(""));
        self.own.components().chain(inner.components()).collect()
    }
}

/// For commands in a worktree: without the variables, as a git hook has them, that would lead git
/// back to the user's repository.
pub fn environment(env: &Env) -> Cow<'_, Env> {
    let mut kept = Cow::Borrowed(env);
    for name in LEADS_GIT_ELSEWHERE.into_iter().filter(|name| env.contains_key(*name)) {
        kept.to_mut().remove(name);
    }
    kept
}
