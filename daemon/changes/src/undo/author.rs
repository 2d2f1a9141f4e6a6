//! Who is about to change files, where, and which files their command names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_core::scope::Scope;
use hermes_home::config::Config;
use hermes_proto::ids::AgentId;
use serde::{Deserialize, Serialize};

use super::log::LogWriter;
use crate::disk::{self, MAX_FILE_BYTES, StoredPath};
use crate::edit::FileVersion;
use crate::repository::RepositoryTrust;

/// The agent whose tool call changes files in place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EditAuthor {
    pub agent: AgentId,
    /// Its edits belong to each of these scopes.
    pub scopes: Vec<Scope>,
    /// The session's directory.
    pub workspace: StoredPath,
    pub reach: HostAccess,
    /// The bytes that all snapshots may take.
    pub room: u64,
}

/// Which of the paths that an agent's tools use are paths of this machine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostAccess {
    Everywhere,
    Workspace,
    /// None of the paths are, but the workspace is mounted under another name.
    Mounted,
}

/// The files that a command's text names.
#[derive(Clone, Debug, Default)]
pub struct CommandTargets {
    /// The command may change any of these. A folder stands for what is in it.
    pub named: BTreeSet<PathBuf>,
    /// Those of `named` that the text spells out, with no wildcard.
    pub literal: BTreeSet<PathBuf>,
    /// Those of `named` that it deletes or moves away, with all that is in them.
    pub removed: BTreeSet<PathBuf>,
    /// Files that are there, and that it deletes or overwrites.
    pub destroyed: BTreeSet<PathBuf>,
    /// Files that it moves away.
    pub moved: BTreeSet<PathBuf>,
    /// The command has git discard or stash uncommitted changes.
    pub discards: bool,
}

impl HostAccess {
    /// Returns `None` if nothing is recorded under this config.
    pub fn under(config: &Config) -> Option<Self> {
        let terminal = &config.terminal;
        match terminal.backend.as_str() {
            _ if !config.undo.enabled => None,
            "local" => Some(Self::Everywhere),
            _ if terminal.works_in_host_folder() => Some(Self::Workspace),
            "docker" if terminal.docker_mount_cwd_to_workspace => Some(Self::Mounted),
            _ => None,
        }
    }

    pub fn includes(self, workspace: &Path, path: &Path) -> bool {
        self == Self::Everywhere || (self == Self::Workspace && path.starts_with(workspace))
    }

    pub(super) fn trust(self) -> RepositoryTrust {
        if self == Self::Everywhere { RepositoryTrust::Full } else { RepositoryTrust::Confined }
    }
}

impl EditAuthor {
    pub fn new(
        agent: &AgentId,
        scopes: Vec<Scope>,
        workspace: &Path,
        reach: HostAccess,
        config: &Config,
    ) -> Self {
        Self {
            agent: agent.clone(),
            scopes,
            workspace: StoredPath(workspace.into()),
            reach,
            room: crate::size_limit(config),
        }
    }

    /// Makes a logged edit a member of each of its scopes.
    pub(super) fn add_to_scopes(
        &self,
        log: &mut LogWriter<'_>,
        edit: i64,
        top: &StoredPath,
        is_certain: impl Fn(&Scope) -> bool,
    ) -> Result<()> {
        self.scopes.iter().try_for_each(|scope| {
            let change = log.change_of(scope, [top, &self.workspace])?;
            log.add_member(change, edit, is_certain(scope))
        })
    }
}

impl CommandTargets {
    /// Whether the text accounts for this outcome. A wildcard or a folder also covers files that
    /// the command leaves as they are, so new contents there may be a person's.
    pub(super) fn explains(&self, path: &Path, new: &FileVersion) -> bool {
        self.literal.contains(path)
            || (*new == FileVersion::Absent
                && path.ancestors().any(|above| self.removed.contains(above)))
    }

    /// Returns the destroyed files of which no copy can be kept within `size_limit`.
    pub fn unrecoverable(&self, size_limit: u64) -> Vec<&Path> {
        let mut left = size_limit / 2;
        let is_beyond = |path: &&Path| {
            let Ok(metadata) = path.symlink_metadata() else { return false };
            let fits = metadata.len() <= MAX_FILE_BYTES.min(left);
            left -= if fits { metadata.len() } else { 0 };
            !(fits && (metadata.is_symlink() || disk::open(path).is_ok()))
        };
        self.destroyed.iter().map(PathBuf::as_path).filter(is_beyond).collect()
    }
}
