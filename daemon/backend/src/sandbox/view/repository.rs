//! What a sandbox sees of the git repository around its workspace, and what it cannot change there.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use hermes_home::normalize;
use hermes_sys::fs::PathHandle;

use super::hook_paths::HookPaths;
use super::{Mount, SandboxView};
use crate::files::open_unfollowed;
use crate::protected_folders::ProtectedFolders;
use crate::sandbox::protection::{AGENT_SETTINGS, Placeholder, Protection};
use crate::sandbox::worktree_records::WorktreeRecords;

/// Each of these in a git folder names programs, or leads to a folder that does.
const GIT_SETTINGS: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];
/// A sandbox can make folders among the submodules, so the search for them is bounded.
const MAX_MODULE_FOLDERS: usize = 2000;
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Where a repository's parts are, with links resolved.
#[derive(Clone)]
pub struct GitFolders {
    top: PathBuf,
    /// This holds the index and `HEAD`.
    git_dir: PathBuf,
    /// This holds the objects and branches. It differs from `git_dir` in a linked worktree.
    common_dir: PathBuf,
}

impl GitFolders {
    /// A repository that spans a home, as dotfiles do, is not found.
    pub fn around(workspace: &Path, protected: &ProtectedFolders) -> Option<Self> {
        // A sandbox cannot remove `.git`, but it could remove anything else that marks a repository.
        let is_top = |top: &&Path| top.join(".git").symlink_metadata().is_ok();
        let top = workspace.ancestors().find(is_top)?;
        let own = top.join(".git");
        let found = match own.symlink_metadata().ok()?.is_dir() {
            true => Self { top: top.into(), git_dir: own.clone(), common_dir: own },
            false => Self::linked(top)?,
        };
        let is_open =
            |folder: &Path| folder != Path::new("/tmp") && protected.check(folder).is_ok();
        (is_open(top) && is_open(&found.common_dir)).then_some(found)
    }

    /// A sandbox may have written the `.git` file, to be shown another repository. So that counts
    /// only if it names this worktree too, or is a submodule of one that the folder lies in.
    fn linked(top: &Path) -> Option<Self> {
        let own = top.join(".git");
        let git_dir = top.join(short_text(&own)?.strip_prefix("gitdir: ")?).canonicalize().ok()?;
        if top.ancestors().skip(1).any(|up| git_dir.starts_with(up.join(".git/modules"))) {
            return Some(Self { top: top.into(), common_dir: git_dir.clone(), git_dir });
        }
        let common_dir =
            git_dir.parent().filter(|up| up.ends_with("worktrees"))?.parent()?.to_owned();
        let is_linked_back = !git_dir.starts_with(top)
            && common_dir.join("config").exists()
            && worktree_of(&git_dir)?.canonicalize().ok()? == top;
        is_linked_back.then(|| Self { top: top.into(), git_dir, common_dir })
    }
}

impl SandboxView {
    /// A session in a subfolder may write only there, but git must see the other files, or it would
    /// take them for deleted.
    pub(super) fn show_repository(&mut self) {
        let Some(GitFolders { top, common_dir, .. }) = self.repository.clone() else { return };
        if !common_dir.starts_with(&self.start_dir) {
            self.mounts.insert(common_dir.clone(), Mount::Writable(common_dir));
        }
        self.mounts.entry(top.clone()).or_insert(Mount::ReadOnly(top));
    }

    /// Looks at what there is to protect now.
    pub fn protection(&self) -> Protection {
        let mut paths = Vec::from(AGENT_SETTINGS.map(|name| self.start_dir.join(name)));
        let mut placeholders = BTreeMap::new();
        if let Some(repository) = &self.repository {
            let submodules = self.add_git_paths(repository, &mut paths);
            for path in &paths {
                if path.ends_with("hooks") {
                    placeholders.insert(path.clone(), Placeholder::Folder);
                } else if path.ends_with("config.worktree") && is_worktree_config_on(path) {
                    placeholders.insert(path.clone(), Placeholder::File { ignored_by: None });
                }
            }
            for repository in submodules.iter().chain([repository]) {
                // A workspace that is itself the folder for hooks was opened to be worked on.
                let named = self.named_in_config(repository).into_iter();
                for (path, placeholder) in named.filter(|it| !self.start_dir.starts_with(&it.0)) {
                    paths.push(path.clone());
                    placeholders.insert(path, placeholder);
                }
            }
        } else if self.start_dir.join(".git").symlink_metadata().is_ok() {
            paths.push(self.start_dir.join(".git"));
        }
        paths.retain(|path| !self.opened.contains(path) && self.has_writable_mount(path));
        let worktree_records = self.repository.clone().map(|it| WorktreeRecords {
            common_dir: it.common_dir,
            kept_writable: [it.top, it.git_dir].into_iter().chain(self.opened.clone()).collect(),
        });
        let mut protection = Protection { worktree_records, ..Protection::default() };
        for path in paths {
            if path.symlink_metadata().is_err() {
                let Some(placeholder) = placeholders.get(&path) else {
                    protection.missing.push(path);
                    continue;
                };
                protection.placeholders.insert(path.clone(), placeholder.clone());
            }
            let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
            for path in [path].into_iter().chain(target.filter(|it| self.has_writable_mount(it))) {
                let above =
                    path.ancestors().skip(1).take_while(|it| !self.mounts.contains_key(*it));
                for folder in above {
                    protection.pinned.entry(folder.into()).or_default();
                }
                protection.pinned.insert(path, true);
            }
        }
        if let Some((own, project)) = &self.mirror {
            let mirrored = |(path, read_only): (&PathBuf, &bool)| {
                Some((project.join(path.strip_prefix(own).ok()?), *read_only))
            };
            let mirrored = Vec::from_iter(protection.pinned.iter().filter_map(mirrored));
            protection
                .pinned
                .extend(mirrored.into_iter().filter(|it| self.has_writable_mount(&it.0)));
        }
        protection
    }

    /// Returns the folders for hooks and the included files, each with what stands in if it is missing.
    fn named_in_config(&self, repository: &GitFolders) -> Vec<(PathBuf, Placeholder)> {
        let GitFolders { top, git_dir, common_dir } = repository;
        let mut configs = Vec::from_iter(self.personal.iter().flat_map(|it| it.git_configs()));
        configs.extend([common_dir.join("config"), git_dir.join("config.worktree")]);
        let HookPaths { folders, includes, .. } = HookPaths::read(configs, top, &self.home);
        let with_target = |path: PathBuf| {
            // A link that leads nowhere yet is one more way to a missing path.
            let target = fs::read_link(&path).ok().filter(|_| !path.exists());
            let target = target.zip(path.parent()).map(|(it, above)| normalize(&above.join(it)));
            target.into_iter().chain([path])
        };
        let as_file = |path: PathBuf| {
            let name = path.strip_prefix(top).ok().filter(|_| !path.starts_with(common_dir));
            let ignored_by = name.map(|name| (common_dir.join("info/exclude"), name.to_owned()));
            (path, Placeholder::File { ignored_by })
        };
        let folders = folders.into_iter().flat_map(with_target).map(|it| (it, Placeholder::Folder));
        folders.chain(includes.into_iter().flat_map(with_target).map(as_file)).collect()
    }

    /// Returns the submodule that has this git folder, if it is checked out.
    fn submodule(&self, git_dir: &Path) -> Option<GitFolders> {
        let configs = vec![git_dir.join("config.worktree"), git_dir.join("config")];
        let top = normalize(&git_dir.join(HookPaths::read(configs, git_dir, &self.home).worktree?));
        let is_checked_out = top.join(".git").exists();
        is_checked_out.then(|| GitFolders {
            top,
            git_dir: git_dir.into(),
            common_dir: git_dir.into(),
        })
    }

    /// Whether a sandbox can have put a worktree at this path, where it can also remove it.
    fn may_have_made(&self, worktree: &Path, read_only: &[PathBuf]) -> bool {
        // The person may have one at the same path in their own `/tmp`.
        let is_there = |real: PathBuf| real.exists() && (real == worktree || !worktree.exists());
        !read_only.iter().any(|path| worktree.starts_with(path))
            && self.on_host(worktree).is_some_and(is_there)
    }

    /// Returns the submodules that are checked out.
    fn add_git_paths(&self, repository: &GitFolders, paths: &mut Vec<PathBuf>) -> Vec<GitFolders> {
        let GitFolders { top, git_dir, common_dir } = repository;
        paths.extend(GIT_SETTINGS.map(|name| common_dir.join(name)));
        if *git_dir != top.join(".git") {
            paths.push(top.join(".git"));
        }
        if git_dir != common_dir {
            paths.extend(["commondir", "config.worktree", "gitdir"].map(|name| git_dir.join(name)));
            // These are the main worktree's.
            paths.extend(["HEAD", "index"].map(|name| common_dir.join(name)));
        }
        for record in subfolders(&common_dir.join("worktrees")).filter(|it| it != git_dir) {
            match worktree_of(&record) {
                Some(other) if other.starts_with(common_dir) && !top.starts_with(&other) => {
                    paths.extend([record, other]);
                }
                Some(other) if self.may_have_made(&other, paths) => {}
                _ => paths.push(record),
            }
        }
        let (mut open, mut submodules) = (vec![git_dir.join("modules")], Vec::new());
        for _ in 0..MAX_MODULE_FOLDERS {
            let Some(folder) = open.pop() else { break };
            if folder.join("config").is_file() {
                paths.extend(GIT_SETTINGS.map(|name| folder.join(name)));
                submodules.extend(self.submodule(&folder));
                open.push(folder.join("modules"));
            } else {
                open.extend(subfolders(&folder));
            }
        }
        paths.extend((!open.is_empty()).then(|| git_dir.join("modules")));
        submodules
    }
}

/// Whether git may read the `config.worktree` at this path, which takes a key in the main config.
pub fn is_worktree_config_on(file: &Path) -> bool {
    // A linked worktree's record has no config, and lies two folders below the one that has.
    let mut configs = file.ancestors().skip(1).step_by(2).take(2).map(|it| it.join("config"));
    let read = |config: PathBuf| {
        // `short_text` needs `/proc/self`, which the helper lacks in a sandbox.
        let (file, mut text) = (open_unfollowed(&config).ok()?, String::new());
        file.take(MAX_TEXT_BYTES).read_to_string(&mut text).ok().map(|_| text)
    };
    let text = configs.find(|it| it.exists()).and_then(read);
    text.is_none_or(|text| text.to_lowercase().contains("worktreeconfig"))
}

/// The top of the linked worktree that this git folder is the record of.
fn worktree_of(git_dir: &Path) -> Option<PathBuf> {
    let file = git_dir.join(short_text(&git_dir.join("gitdir"))?);
    let top = file.parent()?;
    Some(top.canonicalize().unwrap_or_else(|_| top.into()))
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path())
}

/// A sandbox may have put a link or a pipe there.
pub(super) fn short_text(path: &Path) -> Option<String> {
    let (file, mut text) = (PathHandle::open_without_links(path).ok()?, String::new());
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    file.open_for_reading().ok()?.take(MAX_TEXT_BYTES).read_to_string(&mut text).ok()?;
    Some(text.trim_end().into())
}
