//! Where in a home the snapshots, worktrees and trash are.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_home::worktree::WORKTREES;
use hermes_home::{Home, create_private_dir};
use hermes_proto::ids::AgentId;

/// This lies among the sessions' files, which no sandbox sees and no copy of a profile takes.
const FOLDER: &str = "sessions/changes";
/// This folder of a home has the copies of the history that worktrees borrow.
pub const HISTORY: &str = "sessions/changes/history";

/// The paths in a home at which this crate stores things.
#[derive(Clone)]
pub struct StorageLayout {
    /// The home's path has its links resolved.
    pub home: Home,
    /// The folder that holds all profiles. It is in no snapshot, even if it lies in a project.
    pub profiles_root: PathBuf,
}

impl StorageLayout {
    pub fn of(home: &Home) -> Result<Self> {
        let home = Home::at(home.path().canonicalize()?);
        Ok(Self { profiles_root: home.own_root().path().to_owned(), home })
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.home.join(FOLDER).join(name)
    }

    pub fn worktrees(&self) -> PathBuf {
        self.home.join(WORKTREES)
    }

    /// Returns the folder that holds a worktree's checkout and what Hermes knows about it.
    pub fn worktree(&self, id: &AgentId) -> PathBuf {
        self.worktrees().join(id.as_str())
    }

    pub fn history(&self) -> PathBuf {
        self.home.join(HISTORY)
    }

    pub fn trash(&self) -> PathBuf {
        self.home.join("trash")
    }

    /// Returns the folder for temporary files, which each start empties.
    pub fn scratch(&self) -> PathBuf {
        self.join("scratch")
    }

    pub fn temporary_folder(&self) -> Result<tempfile::TempDir> {
        create_private_dir(&self.scratch())?;
        Ok(tempfile::tempdir_in(self.scratch())?)
    }
}
