//! The user's repository: finding it, reading its head, and the one write to it, a new branch.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::home::{Home, user_home};
use serde::{Deserialize, Serialize};

use super::disk::{self, Folder, Place};
use super::git::Git;

/// Its paths have no links in them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub top: PathBuf,
    /// Holds the index and `HEAD`.
    pub git_dir: PathBuf,
    /// Holds the objects and branches. It differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The one that a folder is in. One that spans the user's home, as dotfiles do, is no project.
    pub fn around(home: &Home, folder: &Path) -> Result<Option<Self>> {
        let folder = folder.canonicalize()?;
        let user = user_home().and_then(|user| Ok(user.canonicalize()?)).unwrap_or_default();
        let hermes = home.own_root().path().canonicalize()?;
        let mut tops =
            folder.ancestors().take_while(|top| !user.starts_with(top) && *top != hermes);
        let Some(top) = tops.find(|top| {
            let git = top.join(".git");
            git.is_file() || git.join("HEAD").exists()
        }) else {
            return Ok(None);
        };
        let found = Self::at(top);
        found.map(Some).with_context(|| format!("cannot use the repository at {}", top.display()))
    }

    /// An agent may have written `.git`, so it leads elsewhere only if that place agrees.
    fn at(top: &Path) -> Result<Self> {
        let own = top.join(".git");
        let (mut git_dir, mut common_dir) = (own.clone(), own.clone());
        if Folder::open(&own).is_err() {
            let pointer = short_text(&own).context(".git is a link")?;
            let target = pointer.strip_prefix("gitdir: ").context(".git is not git's")?;
            git_dir = top.join(target).canonicalize().context("its git folder is gone")?;
            let points_back = short_text(&git_dir.join("gitdir"))
                .is_ok_and(|back| git_dir.join(back).canonicalize().is_ok_and(|back| back == own));
            let linked = git_dir.parent().filter(|up| up.ends_with("worktrees") && points_back);
            let is_submodule =
                top.ancestors().skip(1).any(|up| git_dir.starts_with(up.join(".git/modules")));
            common_dir = match linked.and_then(Path::parent) {
                Some(common) => common.to_owned(),
                None if is_submodule => git_dir.clone(),
                None => bail!("its .git leads to {}, which does not lead back", git_dir.display()),
            };
        }
        let plain = |path: &Path| path.to_str().is_some_and(|text| !text.contains('\n'));
        ensure!(plain(top) && plain(&git_dir), "its path is not one line of UTF-8");
        let repository = Self { top: top.into(), git_dir, common_dir };
        Folder::open(&repository.objects())
            .context("its objects are not in a folder of its own")?;
        Ok(repository)
    }

    pub fn objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }

    /// `sha1` or `sha256`.
    pub fn format(&self) -> Result<String> {
        self.ask()?.args(["rev-parse", "--show-object-format"]).line()
    }

    /// None before the first commit.
    pub fn head(&self) -> Result<Option<String>> {
        self.resolve("HEAD")
    }

    /// Who the user commits as, if git knows.
    pub fn identity(&self, user_home: Option<&str>) -> Option<[String; 2]> {
        let get = |key| {
            let git = self.ask().ok()?.env("HOME", user_home.unwrap_or("/"));
            git.args(["config", "--get", key]).line().ok().filter(|value| !value.is_empty())
        };
        Some([get("user.name")?, get("user.email")?])
    }

    pub fn check_new_branch(&self, name: &str) -> Result<()> {
        let reference = format!("refs/heads/{name}");
        let valid = !name.starts_with('-')
            && name != "HEAD"
            && self.ask()?.args(["check-ref-format", &reference]).run().is_ok();
        ensure!(valid, "{name:?} is not a name that git takes for a branch");
        ensure!(
            !self.common_dir.join("reftable").exists(),
            "this repository keeps its branches in a reftable; merge without a branch, and commit"
        );
        let all = self.ask()?.args(["for-each-ref", "--format=%(refname)", "refs/heads"]).line()?;
        let new = Path::new(&reference);
        let clashes = |old: &&str| new.starts_with(old) || Path::new(old).starts_with(new);
        match all.lines().find(clashes).and_then(|old| old.strip_prefix("refs/heads/")) {
            Some(old) => bail!("the branch {old} exists already; choose another name"),
            None => Ok(()),
        }
    }

    /// Adds the packs in `packs`, and then the branch. By hand, as git would run hooks.
    pub fn add_branch(&self, name: &str, commit: &str, packs: &Path) -> Result<()> {
        self.check_new_branch(name)?;
        let mut files = disk::names(packs);
        // An index makes its pack visible.
        files.sort_by_key(|file| file.ends_with(".idx"));
        for file in files {
            let target = Place::make(&self.objects().join("pack").join(&file))?;
            create(&target, "tmp_hermes", &mut fs::File::open(packs.join(file))?)?;
        }
        let target = Place::make(&self.common_dir.join("refs/heads").join(name))?;
        let lock = format!("{}.lock", name.rsplit('/').next().unwrap_or(name));
        create(&target, &lock, &mut format!("{commit}\n").as_bytes())
    }

    pub fn resolve(&self, name: &str) -> Result<Option<String>> {
        let output = self.ask()?.args(["rev-parse", "--quiet", "--verify", name]).output(&[])?;
        let id = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        Ok(output.status.success().then_some(id))
    }

    /// Only for commands that read a config value or a reference, and so run no program.
    fn ask(&self) -> Result<Git> {
        Ok(Git::new(&self.git_dir)?.env("GIT_COMMON_DIR", &self.common_dir))
    }
}

fn create(target: &Place, spare: &str, content: &mut impl Read) -> Result<()> {
    let spare = target.folder.join(spare);
    let _ = fs::remove_file(&spare);
    let mut file = OpenOptions::new().write(true).create_new(true).open(&spare)?;
    std::io::copy(content, &mut file)?;
    file.flush().and_then(|()| file.sync_all())?;
    fs::rename(spare, &target.path)?;
    Ok(target.folder.sync()?)
}

fn short_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    disk::open(path)?.take(4096).read_to_string(&mut text)?;
    Ok(text.trim_end().to_owned())
}
