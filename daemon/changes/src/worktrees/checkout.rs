//! Laying out the folder of a worktree.
//!
//! It is a repository of its own that borrows the project's history. A linked worktree would share
//! the user's branches, stash, config and hooks with the subagent, and no sandbox could then let it
//! commit.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use hermes_home::create_private_dir;
use hermes_home::worktree::{BOUNDS_FILE, WorktreeBounds, WorktreeOrigin};
use hermes_proto::ids::AgentId;

use super::git_settings::{GitSettings, GitUser};
use super::history;
use super::leftovers::REFERENCES;
use super::state::{EXCLUDES, Fingerprint};
use super::store::{FileTree, TreeStore, WorkingTree};
use super::trees::SUBMODULE;
use crate::disk::{self, StoredPath};
use crate::git::{self, Git};
use crate::repository::Repository;
use crate::snapshots::bytes;

/// Starts the name of a worktree that a merge makes for itself, and of the agent that its commands
/// count as.
pub const TEMPORARY_PREFIX: &str = "sa-check-";
/// Starts the name of a folder that is being filled or removed.
pub const UNFINISHED_PREFIX: &str = ".unfinished-";
const INCLUDE: &str = ".worktreeinclude";
const CONFIG: &str = "[core]\n\tbare = false\n\tlogAllRefUpdates = true\n[gc]\n\tauto = 0\n\
    [user]\n\tname = Hermes\n\temail = hermes@localhost\n[commit]\n\tgpgSign = false\n[tag]\n\tgpgSign = false\n";
/// Where git-crypt and transcrypt keep what their filters need.
const KEY_FOLDERS: [&str; 2] = ["git-crypt", "crypt"];

/// What a new checkout is to hold.
pub struct CheckoutSpec<'a> {
    pub id: &'a AgentId,
    pub user: &'a GitUser,
    pub settings: &'a GitSettings,
    /// The session's directory.
    pub workspace: &'a Path,
    /// Where the files come from that are in no tree.
    pub parent: &'a WorkingTree,
    pub files: &'a FileTree,
    pub start: WorktreeOrigin,
}

/// A checkout that is complete, and not yet in its place. Dropping it deletes it.
pub struct Checkout {
    pub folder: tempfile::TempDir,
    /// These are the bounds as they will be once the folder is in its place.
    pub bounds: WorktreeBounds,
    pub included: Vec<StoredPath>,
    pub large_files: BTreeMap<StoredPath, Fingerprint>,
}

impl Checkout {
    pub fn top(&self) -> PathBuf {
        self.folder.path().join(self.bounds.own.file_name().unwrap_or_default())
    }

    pub fn move_into_place(&mut self) -> Result<()> {
        fs::rename(self.folder.path(), self.bounds.folder())?;
        self.folder.disable_cleanup(true);
        Ok(())
    }
}

impl TreeStore {
    /// Makes a repository at the commit `spec.start`, in which all that `spec.files` adds to that
    /// is uncommitted. It is made under another name, so that a crash leaves no half of one.
    pub fn check_out(&self, spec: CheckoutSpec<'_>) -> Result<Checkout> {
        let CheckoutSpec { id, user, settings, workspace, parent, files, start } = spec;
        let repository = &self.repository;
        create_private_dir(&self.layout.worktrees())?;
        let folder = tempfile::Builder::new()
            .prefix(UNFINISHED_PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(self.layout.worktrees())?;
        let name = repository.top.file_name().context("the repository has no name")?;
        let top = folder.path().join(name);
        fs::create_dir(&top)?;

        let index = self.new_index(id.as_str())?;
        let git = self.git()?.slow().within(&top).env("GIT_INDEX_FILE", &index);
        git.args(["read-tree", "--reset", "-u", &files.tree]).run()?;
        let included = self.include(&parent.top, &top, &index)?;
        for (name, mode) in &files.modes {
            if let Ok(file) = disk::open(&top.join(&name.0)) {
                file.set_permissions(fs::Permissions::from_mode(*mode))?;
            }
        }
        let mut large_files = BTreeMap::new();
        for name in
            files.left_out.iter().filter(|name| disk::open(&parent.top.join(&name.0)).is_ok())
        {
            disk::copy(&parent.top.join(&name.0), &top.join(&name.0))?;
            large_files
                .extend(Fingerprint::of(&top.join(&name.0)).map(|copy| (name.clone(), copy)));
        }

        let branch = Some(id.as_str());
        let mut borrowed = self.make_repository(
            repository,
            settings,
            &top,
            (branch, start.commit.as_deref()),
            Some(&index),
        )?;
        for StoredPath(path) in &files.submodules {
            let Ok(submodule) =
                Repository::at(&self.layout, &repository.top.join(path), user.trust)
            else {
                continue;
            };
            let (settings, head) = (GitSettings::read(&submodule, user)?, submodule.head()?);
            disk::OpenFolder::make(&top.join(path))?;
            borrowed.extend(self.make_repository(
                &submodule,
                &settings,
                &top.join(path),
                (None, head.as_deref()),
                None,
            )?);
            borrowed.push(submodule.objects());
        }
        let (project, workspace) = (repository.top.clone(), workspace.canonicalize()?);
        disk::OpenFolder::make(
            &top.join(workspace.strip_prefix(&project).unwrap_or(Path::new(""))),
        )?;
        let own = self.layout.worktree(id).join(name);
        let bounds = WorktreeBounds {
            own,
            project,
            workspace,
            objects: repository.objects(),
            borrowed,
            start,
            ..WorktreeBounds::default()
        };
        fs::write(folder.path().join(BOUNDS_FILE), serde_json::to_vec(&bounds)?)?;
        fs::write(folder.path().join(EXCLUDES), &settings.excludes)?;
        fs::copy(top.join(".git/packed-refs"), folder.path().join(REFERENCES))?;
        Ok(Checkout { folder, bounds, included, large_files })
    }

    /// Gives the files at `top` a git folder like `source`'s, on a branch named after a subagent
    /// or on none. `index` knows the files' times. Returns what it borrows besides the objects.
    fn make_repository(
        &self,
        source: &Repository,
        settings: &GitSettings,
        top: &Path,
        (agent, commit): (Option<&str>, Option<&str>),
        index: Option<&Path>,
    ) -> Result<Vec<PathBuf>> {
        let (git_dir, references) = (top.join(".git"), source.references()?);
        let is_taken = references.iter().any(|[name, ..]| name == "refs/heads/hermes");
        let branch =
            format!("hermes{}{}", if is_taken { '-' } else { '/' }, agent.unwrap_or("work"));
        let format =
            if *source == self.repository { self.format.clone() } else { source.format()? };
        git::init_git_dir(&git_dir, &format, &branch, CONFIG)?;
        let history = history::keep(&self.layout, source)?;
        git::set_alternates(&git_dir, &[&source.objects(), &history])?;
        let mut packed = String::new();
        for [name, id, target] in &references {
            match target.is_empty() {
                true => writeln!(packed, "{id} {name}")?,
                false => {
                    disk::write_new(&git_dir.join(name), format!("ref: {target}\n").as_bytes())?
                }
            }
        }
        fs::write(git_dir.join("packed-refs"), packed)?;
        // Most repositories are neither shallow nor sparse.
        let _ = disk::copy(&source.common_dir.join("shallow"), &git_dir.join("shallow"));
        let _ = disk::copy(
            &source.git_dir.join("info/sparse-checkout"),
            &git_dir.join("info/sparse-checkout"),
        );
        if let Some(commit) = commit {
            let holder =
                if agent.is_some() { format!("refs/heads/{branch}") } else { "HEAD".into() };
            disk::write_new(&git_dir.join(holder), format!("{commit}\n").as_bytes())?;
            if let Some(index) = index {
                fs::copy(index, git_dir.join("index"))?;
                // Nobody has touched the files since, so git need not read the newest of them
                // again.
                let later = SystemTime::now() + Duration::from_secs(2);
                fs::File::options().write(true).open(git_dir.join("index"))?.set_modified(later)?;
            }
            self.reset_index(source, top, index.is_none())?;
        }
        // The config is written only now, since the host's git must not see the programs that the
        // config names.
        settings.write_to(&git_dir, true)?;
        let mut borrowed = vec![history];
        borrowed.extend(Some(source.common_dir.join("lfs/objects")).filter(|it| it.is_dir()));
        for name in KEY_FOLDERS {
            let mut places =
                [&source.git_dir, &source.common_dir].into_iter().map(|folder| folder.join(name));
            if let Some(keys) = places.find(|keys| disk::OpenFolder::open(keys).is_ok()) {
                link_files(&keys, &git_dir.join(name))?;
                borrowed.push(keys);
            }
        }
        Ok(borrowed)
    }

    /// Makes the index of a new repository that of its `HEAD`, with the marks that `source`'s has.
    fn reset_index(&self, source: &Repository, top: &Path, refresh: bool) -> Result<()> {
        // Nobody else can write this git folder yet.
        let git = || anyhow::Ok(Git::new(&top.join(".git"))?.slow().within(top));
        let (skipped, output) = std::thread::scope(|scope| {
            let skipped = std::thread::Builder::new()
                .spawn_scoped(scope, || self.skipped(&source.top, &source.git_dir))?;
            git()?.args(["read-tree", "-i", "--reset", "HEAD"]).run()?;
            let output = git()?.args(["ls-files", "-z", "--stage"]).run()?;
            anyhow::Ok((skipped.join().ok().context("reading the index broke down")??, output))
        })?;
        let mut marked = Vec::new();
        for item in git::split_nul(&output) {
            let name = git::path(&item[memchr::memchr(b'\t', item).map_or(0, |tab| tab + 1)..]);
            if !skipped.is_empty() && skipped.contains(name) {
                marked.push(bytes(name));
            } else if item.starts_with(SUBMODULE.as_bytes()) {
                // Without its empty folder, a submodule would count as deleted.
                let _ = disk::OpenFolder::make(&top.join(name));
            }
        }
        if !marked.is_empty() {
            git()?
                .args(["update-index", "-z", "--skip-worktree", "--stdin"])
                .run_with_input(&git::join_nul(marked))?;
        }
        if refresh {
            git()?.args(["update-index", "-q", "--ignore-submodules", "--refresh"]).output(&[])?;
        }
        Ok(())
    }

    /// Copies what `.worktreeinclude` lists, of the parent's files that `index` lacks.
    fn include(&self, parent: &Path, own: &Path, index: &Path) -> Result<Vec<StoredPath>> {
        let Ok(mut list) = disk::open(&parent.join(INCLUDE)) else { return Ok(Vec::new()) };
        let mut patterns = tempfile::NamedTempFile::new_in(&self.folder)?;
        std::io::copy(&mut std::io::Read::take(&mut list, 1 << 20), &mut patterns)?;
        let git = self.git()?.within(parent).env("GIT_INDEX_FILE", index);
        let git =
            git.args(["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-from"]);
        let output = git.args([patterns.path()]).run()?;
        let names =
            git::split_nul(&output).map(|name| StoredPath(git::path(name).components().collect()));
        // The Hermes home, and so this worktree, may lie in the project.
        let mut names = Vec::from_iter(names.filter(|name| !own.starts_with(parent.join(&name.0))));
        // Git also names a folder that merely holds nothing else, where new files must still be
        // merged.
        names.reverse();
        names.dedup_by(|folder, inner| inner.0.starts_with(&folder.0));
        for StoredPath(name) in &names {
            disk::copy(&parent.join(name), &own.join(name)).with_context(|| {
                format!("cannot copy {}, which {INCLUDE} lists", name.display())
            })?;
        }
        Ok(names)
    }
}

/// Makes a link for each file, so that no key is copied, and locking the worktree deletes only
/// links.
fn link_files(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for name in disk::names(from) {
        match from.join(&name).symlink_metadata()?.is_dir() {
            true => link_files(&from.join(&name), &to.join(&name))?,
            false => symlink(from.join(&name), to.join(&name))?,
        }
    }
    Ok(())
}
