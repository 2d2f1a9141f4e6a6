//! Where a subagent's worktree is and which paths it must not touch, for the crates that enforce
//! that.

mod environment;
mod layers;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_proto::ids::AgentId;
use serde::{Deserialize, Serialize};

pub use self::environment::GIT_LOCATION_VARIABLES;
pub use self::layers::{Layer, check_outside_mounts};
pub use self::setup::setup_advice;
use crate::Home;

/// The folder of a home that has a folder for each worktree, with its checkout and its bounds file.
pub const WORKTREES: &str = "worktrees";
pub const BOUNDS_FILE: &str = ".bounds.json";
/// This file marks a checkout in which a git command has been asked to discard uncommitted changes.
const DISCARDED: &str = ".discarded";
/// A worktree's location and the paths outside it that matter to it, with links resolved. It is
/// stored, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorktreeBounds {
    /// The top of the worktree.
    pub own: PathBuf,
    /// The top of the user's repository.
    pub project: PathBuf,
    /// The session's directory, somewhere in `project`.
    pub workspace: PathBuf,
    /// The objects that the worktree's history is borrowed from.
    pub objects: PathBuf,
    /// Other folders that its git reads: copies of the history, submodules' objects, LFS files and
    /// keys of filters.
    pub borrowed: Vec<PathBuf>,
    pub start: WorktreeOrigin,
    /// What `own` was before each move of the home, the latest last.
    pub former: Vec<PathBuf>,
    /// Its agents have not been told of the latest move.
    pub has_moved: bool,
    /// Its commands run in a mount namespace, where they have its layers, and the project's path
    /// leads to the worktree.
    pub mounted: bool,
    pub layers: Vec<Layer>,
    pub links: LinkTargets,
}

/// Where the links of a worktree lead outside the project. It is stored, so a new field needs a
/// default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkTargets {
    /// Python environments, which its commands see copy-on-write.
    pub environments: Vec<PathBuf>,
    /// All other files and folders, which are read-only to it.
    pub read_only: Vec<PathBuf>,
    /// The ignored links that did not come along, from the top of the project.
    pub left_out: Vec<PathBuf>,
}

/// What a worktree started from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorktreeOrigin {
    /// The commit, or `None` if the project had none yet.
    pub commit: Option<String>,
    /// The tasks whose work it started with, each with a list of the files that it changed.
    pub inherited: Vec<(AgentId, String)>,
    /// The worktree that it is a copy of, for a review. That one is read-only to its commands.
    pub original: Option<PathBuf>,
}

impl WorktreeBounds {
    /// The bounds of the worktree that holds `workspace`. If there is none, finding that out costs
    /// no system call.
    pub fn containing(home: &Home, workspace: &Path) -> Result<Option<Self>> {
        let holds_worktrees = |folder: &Path| {
            folder.ends_with(WORKTREES) && folder.parent().is_some_and(|up| home.is(&Home::at(up)))
        };
        let mut folders = workspace.ancestors();
        let Some(folder) = folders.find(|folder| folder.parent().is_some_and(holds_worktrees))
        else {
            return Ok(None);
        };
        let read =
            || anyhow::Ok(serde_json::from_slice(&std::fs::read(folder.join(BOUNDS_FILE))?)?);
        read().with_context(|| format!("the worktree in {} is damaged", folder.display()))
    }

    /// The folder that holds the checkout and the bounds file.
    pub fn folder(&self) -> &Path {
        self.own.parent().unwrap_or(&self.own)
    }

    pub fn note_discard(&self) -> std::io::Result<()> {
        std::fs::write(self.folder().join(DISCARDED), "")
    }

    /// Whether git may have discarded or stashed the uncommitted changes that it started with.
    pub fn has_discarded(&self) -> bool {
        self.folder().join(DISCARDED).exists() || self.own.join(".git/refs/stash").exists()
    }

    pub fn move_to(&mut self, folder: &Path) {
        self.own = folder.join(self.own.file_name().unwrap_or_default());
    }

    /// Whether a path leads its commands to the user's tree, to another worktree, or to where this
    /// one used to be.
    pub fn is_off_limits(&self, path: &Path) -> bool {
        let all = self.own.ancestors().nth(2).unwrap_or(&self.own);
        let project = Some(&self.project).filter(|_| !self.mounted);
        let mut others = self.former.iter().chain(project).map(PathBuf::as_path).chain([all]);
        let is_other = others.any(|other| path.starts_with(other));
        !path.starts_with(&self.own) && (is_other || self.is_of_another_profile(all, path))
    }

    /// Whether a path lies among the worktrees of any profile. `all` holds those of its own.
    fn is_of_another_profile(&self, all: &Path, path: &Path) -> bool {
        let Some(home) = all.parent().filter(|_| !path.starts_with(&self.project)) else {
            return false;
        };
        let named = home.parent().filter(|up| up.ends_with("profiles"));
        let root = named.and_then(Path::parent).unwrap_or(home);
        let within = path.strip_prefix(root.join("profiles")).ok();
        path.starts_with(root.join(WORKTREES))
            || within.and_then(|it| it.iter().nth(1)).is_some_and(|name| name == WORKTREES)
    }

    /// All that its git reads outside its own folder. A folder that has become a link is left out.
    pub fn borrowed_folders(&self) -> impl Iterator<Item = &PathBuf> {
        let all = [&self.objects].into_iter().chain(&self.borrowed);
        all.filter(|folder| folder.canonicalize().is_ok_and(|real| real == **folder))
    }

    /// The session's directory in the worktree.
    pub fn own_workspace(&self) -> PathBuf {
        self.counterpart(&self.workspace)
    }

    /// Maps a path in the project, or in a former location of the worktree, to the same path in the
    /// worktree.
    pub fn counterpart(&self, path: &Path) -> PathBuf {
        let inner =
            self.former.iter().chain([&self.project]).find_map(|top| path.strip_prefix(top).ok());
        self.own.components().chain(inner.unwrap_or(Path::new("")).components()).collect()
    }

    /// The text that tells the worktree's agents where they are.
    pub fn description(&self) -> String {
        let (project, own) = (self.project.display(), self.own.display());
        let (paths, ignored) = match self.mounted {
            true => (
                format!(
                    "whose path also leads to your worktree, {own}; run git only in the latter"
                ),
                "are private copies of the project's. Large ones are mount points, which only an \
                 `rm -r` that starts a command can remove",
            ),
            false => (
                format!(
                    "which you cannot change: take any path under that to mean the same one under {own}"
                ),
                "did not come along; if you need them, install them within the worktree",
            ),
        };
        let mut text = format!(
            " It is in your own git worktree of {project}, {paths}. What you leave here is merged \
             later, committed or not, except what git ignores. Uncommitted changes that are here \
             already are not yours: if you commit, add only your own files. Ignored folders such as \
             .venv and node_modules {ignored}."
        );
        for (paths, what) in [
            (&self.links.read_only, "Links lead to files of the user's, which are read-only here"),
            (&self.links.left_out, "These ignored links did not come along"),
        ] {
            let some = Vec::from_iter(paths.iter().take(5).map(|path| path.to_string_lossy()));
            let more = if paths.len() > some.len() { " and more" } else { "" };
            if self.mounted && !some.is_empty() {
                text += &format!(" {what}: {}{more}.", some.join(", "));
            }
        }
        let commit = self
            .start
            .commit
            .as_ref()
            .map_or("an empty history".into(), |id| format!("commit {id:.12}"));
        for (id, files) in &self.start.inherited {
            let files = if files.is_empty() { "no file" } else { files };
            text += &format!(
                " The work of {id} is here, uncommitted on top of {commit}; it changed {files}."
            );
        }
        text
    }
}
