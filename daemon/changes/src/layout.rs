//! Where in a home the snapshots, worktrees and trash are.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_home::worktree::WORKTREES;
use hermes_home::{Home, create_private_dir};
use hermes_proto::ids::AgentId;

/// Among the sessions' files, which no sandbox sees and no copy of a profile takes.
const FOLDER: &str = "sessions/changes";

#[derive(Clone)]
pub struct Layout {
    /// With its links resolved.
    pub home: Home,
    /// The folder that holds all profiles. It is in no snapshot, even if it lies in a project.
    pub homes: PathBuf,
}

impl Layout {
    pub fn of(home: &Home) -> Result<Self> {
        let home = Home::at(home.path().canonicalize()?);
        Ok(Self { homes: home.own_root().path().to_owned(), home })
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.home.join(FOLDER).join(name)
    }

    pub fn worktrees(&self) -> PathBuf {
        self.home.join(WORKTREES)
    }

    /// Holds a worktree's checkout and what Hermes knows about it.
    pub fn worktree(&self, id: &AgentId) -> PathBuf {
        self.worktrees().join(id.as_str())
    }

    pub fn trash(&self) -> PathBuf {
        self.home.join("trash")
    }

    /// Emptied at each start.
    pub fn scratch(&self) -> PathBuf {
        self.join("scratch")
    }

    pub fn temporary_folder(&self) -> Result<tempfile::TempDir> {
        create_private_dir(&self.scratch())?;
        Ok(tempfile::tempdir_in(self.scratch())?)
    }
}
