//! Laying out the folder of a worktree.
//!
//! It is a repository of its own that borrows the project's history. A linked worktree would share
//! the user's branches, stash, config and hooks with the subagent, and no sandbox could then let it
//! commit.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use hermes_proto::home::create_private_dir;
use hermes_proto::ids::AgentId;

use super::Changes;
use super::disk::{self, Name};
use super::git::{self, Git};
use super::store::{Site, Snapshot, Store};
use crate::worktree::{FENCE, Fence};

const INCLUDE: &str = ".worktreeinclude";
const CONFIG: &str = "[core]\n\tbare = false\n\tlogAllRefUpdates = true\n\
    [user]\n\tname = Hermes\n\temail = hermes@localhost\n[commit]\n\tgpgSign = false\n";

impl Changes {
    /// Makes a repository whose last commit is `base` and whose files are `files`.
    pub(super) fn check_out(
        &self,
        store: &Store,
        id: &AgentId,
        workspace: &Path,
        parent: &Site<'_>,
        base: &Snapshot,
        files: &Snapshot,
    ) -> Result<(Fence, Vec<Name>)> {
        let (repository, folder) = (&store.repository, self.place(id));
        disk::remove_tree(&folder)?;
        create_private_dir(&folder)?;
        let own = folder.join(repository.top.file_name().context("the repository has no name")?);
        let (project, workspace) = (repository.top.clone(), workspace.canonicalize()?);
        let fence = Fence { own, project, workspace, objects: repository.objects() };
        fs::write(folder.join(FENCE), serde_json::to_vec(&fence)?)?;

        let (git_dir, branch) = (fence.own.join(".git"), format!("hermes/{id}"));
        git::lay_out(&git_dir, &store.format, &branch, CONFIG)?;
        git::borrow(&git_dir, &[&fence.objects, &store.folder.join("objects")])?;
        for name in ["shallow", "info/exclude"] {
            // Most repositories lack the first.
            let _ = disk::copy(&repository.common_dir.join(name), &git_dir.join(name));
        }
        // Nobody else can write this git folder yet.
        let git = || anyhow::Ok(Git::new(&git_dir)?.within(&fence.own));
        let parents = repository.head()?.into_iter().flat_map(|head| ["-p".into(), head]);
        let commit =
            git()?.args(["commit-tree", "-m", "Start from the parent's files", &base.tree]);
        let commit = commit.args(parents).line()?;
        fs::create_dir(git_dir.join("refs/heads/hermes"))?;
        fs::write(git_dir.join("refs/heads").join(&branch), format!("{commit}\n"))?;
        git()?.checking_out().args(["read-tree", "--reset", "-u", &files.tree]).run()?;
        store.pack(&[&base.tree, &files.tree], &git_dir.join("objects/pack"))?;
        git::borrow(&git_dir, &[&fence.objects])?;
        for (name, mode) in &files.modes {
            if let Ok(file) = disk::open(&fence.own.join(&name.0)) {
                file.set_permissions(fs::Permissions::from_mode(*mode))?;
            }
        }
        let included = include(store, parent.top, &fence.own, &git_dir.join("index"))?;
        disk::Folder::make(&fence.own_workspace())?;
        Ok((fence, included))
    }
}

/// Copies what `.worktreeinclude` lists, of the parent's files that `index` lacks.
fn include(store: &Store, parent: &Path, own: &Path, index: &Path) -> Result<Vec<Name>> {
    let Ok(mut list) = disk::open(&parent.join(INCLUDE)) else { return Ok(Vec::new()) };
    let mut patterns = tempfile::NamedTempFile::new_in(&store.folder)?;
    std::io::copy(&mut std::io::Read::take(&mut list, 1 << 20), &mut patterns)?;
    let git = store.git()?.within(parent).env("GIT_INDEX_FILE", index);
    let git =
        git.args(["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-from"]);
    let listed = git.args([patterns.path()]).run()?;
    let names = git::items(&listed).map(|name| Name(git::path(name).components().collect()));
    // The Hermes home, and so this worktree, may lie in the project.
    let mut names = Vec::from_iter(names.filter(|name| !own.starts_with(parent.join(&name.0))));
    // Git also names a folder that merely holds nothing else, where new files must still be merged.
    names.reverse();
    names.dedup_by(|folder, inner| inner.0.starts_with(&folder.0));
    for Name(name) in &names {
        disk::copy(&parent.join(name), &own.join(name))
            .with_context(|| format!("cannot copy {}, which {INCLUDE} lists", name.display()))?;
    }
    Ok(names)
}
