//! The user's repository: finding it, reading its references, and the one write to it, that of a
//! branch.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hermes_home::user_home;
use serde::{Deserialize, Serialize};

use super::disk::{self, AnchoredPath, OpenFolder};
use super::git::{self, Git};
use super::layout::StorageLayout;

/// A git repository of the user's. Its paths have no links in them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub top: PathBuf,
    /// This folder holds the index and `HEAD`.
    pub git_dir: PathBuf,
    /// This folder holds the objects and branches. It differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

/// Whether whoever can write in the project has the user's rights anyway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RepositoryTrust {
    Full,
    /// A sandbox may have written `.git` and its config, to get at files that it cannot see.
    #[default]
    Confined,
}

impl Repository {
    /// Finds the repository that a folder is in. One that spans the user's home, as dotfiles do, is
    /// no project.
    pub fn containing(
        layout: &StorageLayout,
        folder: &Path,
        trust: RepositoryTrust,
    ) -> Result<Option<Self>> {
        let folder = folder.canonicalize()?;
        let user = user_home().and_then(|user| Ok(user.canonicalize()?)).unwrap_or_default();
        let mut tops = folder
            .ancestors()
            .take_while(|top| !user.starts_with(top) && *top != layout.profiles_root);
        let Some(top) = tops.find(|top| {
            let git = top.join(".git");
            git.is_file() || git.join("HEAD").exists()
        }) else {
            return Ok(None);
        };
        let found = Self::at(layout, top, trust);
        found.map(Some).with_context(|| format!("cannot use the repository at {}", top.display()))
    }

    pub fn at(layout: &StorageLayout, top: &Path, trust: RepositoryTrust) -> Result<Self> {
        let own = top.join(".git");
        let (mut git_dir, mut common_dir, mut is_linked_back) = (own.clone(), own.clone(), true);
        if OpenFolder::open(&own).is_err() {
            let pointer = if own.is_dir() { "gitdir: .git".into() } else { short_text(&own)? };
            let target = pointer.strip_prefix("gitdir: ").context(".git is not git's")?;
            git_dir = top.join(target).canonicalize().context("its git folder is gone")?;
            let points_back = short_text(&git_dir.join("gitdir"))
                .is_ok_and(|back| git_dir.join(back).canonicalize().is_ok_and(|back| back == own));
            let linked =
                git_dir.parent().filter(|up| up.ends_with("worktrees")).and_then(Path::parent);
            let linked = linked.filter(|_| git_dir.join("commondir").exists());
            let is_submodule =
                top.ancestors().skip(1).any(|up| git_dir.starts_with(up.join(".git/modules")));
            is_linked_back = is_submodule || (linked.is_some() && points_back);
            common_dir = linked.unwrap_or(&git_dir).to_owned();
        }
        let plain = |path: &Path| path.to_str().is_some_and(|text| !text.contains('\n'));
        ensure!(plain(top) && plain(&git_dir), "its path is not one line of UTF-8");
        let repository = Self { top: top.into(), git_dir, common_dir };
        OpenFolder::open(&repository.objects())
            .context("its objects are not in a folder of its own")?;
        ensure!(
            is_linked_back
                || trust == RepositoryTrust::Full
                || repository.has_seen_its_files(layout)?,
            "its .git leads to {}, whose index knows none of these files; run `git status` there",
            repository.git_dir.display()
        );
        Ok(repository)
    }

    /// Whether the index has the inode and times of a file here, which no sandbox could arrange.
    fn has_seen_its_files(&self, layout: &StorageLayout) -> Result<bool> {
        let scratch = layout.temporary_folder()?;
        git::init_git_dir(scratch.path(), &self.format()?, "unused", "")?;
        git::set_alternates(scratch.path(), &[&self.objects()])?;
        git::copy_index(&self.git_dir, &scratch.path().join("index"), scratch.path())?;
        let run =
            |arguments: &[&str]| Git::new(scratch.path())?.within(&self.top).args(arguments).run();
        let stale = run(&["diff-files", "-z", "--name-only", "--ignore-submodules=all"])?;
        let (stale, all) = (
            HashSet::<&[u8]>::from_iter(git::split_nul(&stale)),
            run(&["ls-files", "-z", "-v", "--stage"])?,
        );
        let is_current = |(words, name): (Vec<&str>, &[u8])| {
            matches!(words[..], ["H", mode, ..] if mode != "160000") && !stale.contains(name)
        };
        Ok(git::split_nul(&all).map(git::split_item).any(is_current))
    }

    /// Copies a file of `info/`, which most repositories lack, to a git folder of ours.
    pub fn copy_info(&self, name: &str, git_dir: &Path) {
        let _ =
            disk::copy(&self.common_dir.join("info").join(name), &git_dir.join("info").join(name));
    }

    /// Lists its branches, tags, remote branches and notes: each name, its id, and what it stands
    /// for.
    pub fn references(&self) -> Result<Vec<[String; 3]>> {
        let git =
            self.query_git()?.args(["for-each-ref", "--format=%(refname) %(objectname) %(symref)"]);
        let output = git.args(["refs/heads", "refs/tags", "refs/remotes", "refs/notes"]).run()?;
        let lines =
            output.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
        Ok(lines
            .filter_map(|line| Vec::from_iter(line.split(' ').map(String::from)).try_into().ok())
            .collect())
    }

    pub fn objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }

    /// Returns the object format, `sha1` or `sha256`.
    pub fn format(&self) -> Result<String> {
        self.query_git()?.args(["rev-parse", "--show-object-format"]).line()
    }

    /// Returns `None` before the first commit.
    pub fn head(&self) -> Result<Option<String>> {
        self.resolve("HEAD")
    }

    /// Fails unless the branch can be made, or `may_exist` and be moved. Gives its commit if it exists.
    pub fn branch_tip(&self, name: &str, may_exist: bool) -> Result<Option<String>> {
        let reference = format!("refs/heads/{name}");
        let valid = !name.starts_with('-')
            && name != "HEAD"
            && self.query_git()?.args(["check-ref-format", &reference]).run().is_ok();
        ensure!(valid, "{name:?} is not a name that git takes for a branch");
        ensure!(
            !self.common_dir.join("reftable").exists(),
            "this repository keeps its branches in a reftable; merge without a branch, and commit"
        );
        let all =
            self.query_git()?.args(["for-each-ref", "--format=%(refname)", "refs/heads"]).line()?;
        let new = Path::new(&reference);
        let clashes = |old: &&str| new.starts_with(old) || Path::new(old).starts_with(new);
        if may_exist && all.lines().any(|old| old == reference) {
            // The files and the index of such a checkout would seem to undo the new commits.
            let linked = self.common_dir.join("worktrees");
            let linked = disk::names(&linked).into_iter().map(|name| linked.join(name));
            let is_on_it = |git_dir: PathBuf| {
                short_text(&git_dir.join("HEAD")).is_ok_and(|it| it == format!("ref: {reference}"))
            };
            ensure!(
                !linked.chain([self.common_dir.clone()]).any(is_on_it),
                "the branch {name} is checked out; name another, or none to change the working tree"
            );
            return self.resolve(&reference);
        }
        match all.lines().find(clashes).and_then(|old| old.strip_prefix("refs/heads/")) {
            Some(old) => bail!("the branch {old} exists already; choose another name"),
            None => Ok(None),
        }
    }

    /// Adds the packs in `packs`, and then makes the branch or moves it on from `tip`. It writes the
    /// files itself, since git would run hooks.
    pub fn add_branch(
        &self,
        name: &str,
        (tip, commit): (Option<&str>, &str),
        packs: &Path,
    ) -> Result<()> {
        let now = self.branch_tip(name, tip.is_some())?;
        ensure!(now.as_deref() == tip, "the branch {name} has moved meanwhile; try again");
        let mut files = disk::names(packs);
        // An index makes its pack visible.
        files.sort_by_key(|file| file.ends_with(".idx"));
        for file in files {
            let target = AnchoredPath::make(&self.objects().join("pack").join(&file))?;
            create(&target, "tmp_hermes", &mut fs::File::open(packs.join(file))?)?;
        }
        let target = AnchoredPath::make(&self.common_dir.join("refs/heads").join(name))?;
        let lock = format!("{}.lock", name.rsplit('/').next().unwrap_or(name));
        create(&target, &lock, &mut format!("{commit}\n").as_bytes())
    }

    /// Adds the files that Git LFS keeps in the git folder `from`, each only if its name is its
    /// hash.
    pub fn add_lfs_objects(&self, from: &Path) -> Result<()> {
        let mut open = vec![PathBuf::from("lfs/objects")];
        while let Some(name) = open.pop() {
            let (source, target) = (from.join(&name), self.common_dir.join(&name));
            if let Ok(folder) = OpenFolder::open(&source) {
                open.extend(disk::names(&folder.join(".")).iter().map(|inner| name.join(inner)));
            } else if let (Ok(file), false) = (disk::open(&source), target.exists())
                && name.ends_with(sha256(file)?)
            {
                create(&AnchoredPath::make(&target)?, "tmp_hermes", &mut disk::open(&source)?)?;
            }
        }
        Ok(())
    }

    pub fn has_commit(&self, id: &str) -> Result<bool> {
        Ok(self.resolve(&format!("{id}^{{commit}}"))?.is_some())
    }

    pub fn resolve(&self, name: &str) -> Result<Option<String>> {
        let output =
            self.query_git()?.args(["rev-parse", "--quiet", "--verify", name]).output(&[])?;
        let id = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        Ok(output.status.success().then_some(id))
    }

    /// Runs git in the user's own git folder. This is only for commands that read a config value or
    /// a reference, and so run no program.
    pub fn query_git(&self) -> Result<Git> {
        Ok(Git::new(&self.git_dir)?.env("GIT_COMMON_DIR", &self.common_dir))
    }
}

fn create(target: &AnchoredPath, temp_name: &str, content: &mut impl Read) -> Result<()> {
    let temp_name = target.folder.join(temp_name);
    let _ = fs::remove_file(&temp_name);
    let mut file = OpenOptions::new().write(true).create_new(true).open(&temp_name)?;
    std::io::copy(content, &mut file)?;
    file.flush().and_then(|()| file.sync_all())?;
    fs::rename(temp_name, &target.path)?;
    Ok(target.folder.sync()?)
}

/// Returns the hash in hexadecimal, without holding the whole file in memory.
fn sha256(mut file: fs::File) -> Result<String> {
    let (mut hash, mut buffer) =
        (ring::digest::Context::new(&ring::digest::SHA256), vec![0; 64 << 10]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    Ok(hex::encode(hash.finish()))
}

fn short_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    disk::open(path)?.take(4096).read_to_string(&mut text)?;
    Ok(text.trim_end().to_owned())
}
