//! The folders of this machine that no sandbox, container or pod may be given.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hermes_home::{Home, user_home};
use hermes_proto::env::Env;

use super::provisions::PRIVATE_PARTS;

/// The folders that no backend but `local` may see: the user's home and the roots of all profiles.
#[derive(Clone)]
pub struct ProtectedFolders {
    pub user_homes: Vec<PathBuf>,
    pub hermes_roots: Vec<PathBuf>,
    own: PathBuf,
    /// The scratch folders of cards, which a run of any profile may work in.
    of_cards: PathBuf,
}

impl ProtectedFolders {
    pub fn of(home: &Home, env: &Env) -> Self {
        let real = |paths: Vec<PathBuf>| {
            let paths: BTreeSet<_> = paths.iter().flat_map(fs::canonicalize).collect();
            Vec::from_iter(paths)
        };
        let user_homes =
            real(env.value("HOME").map(PathBuf::from).into_iter().chain(user_home()).collect());
        let usual = user_homes.iter().map(|user| user.join(".hermes"));
        let hermes_roots =
            real(usual.chain([home.own_root().path().into(), home.path().into()]).collect());
        let own = home.path().canonicalize().unwrap_or_default();
        Self { user_homes, hermes_roots, of_cards: Home::at(&own).board_workspaces(), own }
    }

    /// Fails unless a folder, given with its links resolved, can be shown whole.
    pub fn check(&self, folder: &Path) -> Result<()> {
        let shown = folder.display();
        if let Some(home) = self.user_homes.iter().find(|home| home.starts_with(folder)) {
            bail!("{shown} contains your home folder, {}", home.display());
        }
        if let Some(root) = self.hermes_roots.iter().find(|root| root.starts_with(folder)) {
            bail!("{shown} contains the Hermes home {}", root.display());
        }
        let open_part = folder.strip_prefix(&self.own).is_ok_and(|relative| {
            !PRIVATE_PARTS.iter().chain(&["home"]).any(|part| relative.starts_with(part))
        });
        let inside = self.hermes_roots.iter().any(|root| folder.starts_with(root));
        let is_of_card = folder.parent() == Some(&self.of_cards);
        ensure!(open_part || is_of_card || !inside, "{shown} is a private part of a Hermes home");
        ensure!(!folder.join("sessions/journal.db").exists(), "{shown} is a Hermes home");
        Ok(())
    }

    /// The workspace with its links resolved, if a backend may be given it.
    pub fn workspace(&self, workspace: &Path, backend: &str) -> Result<PathBuf> {
        let real = workspace.canonicalize();
        let real =
            real.with_context(|| format!("cannot find the workspace {}", workspace.display()))?;
        self.check(&real).map_err(|cause| {
            anyhow::anyhow!(
                "the {backend} backend refuses this workspace: {cause}; start Hermes in a project's folder"
            )
        })?;
        Ok(real)
    }
}
