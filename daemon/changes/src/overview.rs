//! What the user's repository says of itself: its branch, status and last commits for a prompt, and
//! the files that it tracks for a search. No program that its config names is run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::git::{self, Git};
use super::repository::Repository;
use super::snapshots::GitIndex;
use super::worktrees::{GitSettings, GitUser};
use super::{Changes, disk};

/// A first request waits for the status, which a model can also ask for itself.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);
const COMMITS: &str = "--max-count=5";

/// The state of a repository at one moment.
pub struct Overview {
    /// None if `HEAD` is detached.
    pub branch: Option<String>,
    /// An operation that has begun and not ended, such as `rebase`.
    pub unfinished: Option<&'static str>,
    /// The lines of `git status --short`, from the top. None if git failed or took too long.
    pub status: Option<Vec<String>>,
    /// The short id and subject of each, the newest first.
    pub commits: Vec<String>,
}

impl Changes {
    /// None outside a repository.
    pub fn overview(&self, folder: &Path, user: &GitUser) -> Result<Option<Overview>> {
        let Some(repository) = Repository::containing(&self.layout, folder, user.trust)? else {
            return Ok(None);
        };
        let ask = |arguments: &[&str]| {
            repository.query_git()?.with_timeout(STATUS_TIMEOUT).args(arguments).line()
        };
        let answer =
            ask(&["rev-parse", "--show-object-format", "HEAD", "--symbolic-full-name", "HEAD"]);
        let answer = answer.unwrap_or_default();
        let (format, head, name) = match Vec::from_iter(answer.lines())[..] {
            [format, head, name] if git::is_id(head) => (format.into(), Some(head), name.into()),
            // Before the first commit, there is a branch and nothing on it.
            _ => {
                let name = ask(&["symbolic-ref", "HEAD"])?;
                (ask(&["rev-parse", "--show-object-format"])?, None, name)
            }
        };

        let scratch = self.layout.temporary_folder()?;
        let (own, settings) = (scratch.path(), GitSettings::read(&repository, user)?);
        let is_off = |key| settings.get(key) == Some("false");
        let config = format!("\tfilemode = {}\n", !is_off("core.filemode"));
        git::init_git_dir(own, &format, "unused", &config)?;
        git::set_alternates(own, &[&repository.objects()])?;
        git::copy_index(&repository.git_dir, &own.join("index"), own)?;
        settings.write_to(own, false)?;
        let _ = disk::copy(&repository.common_dir.join("shallow"), &own.join("shallow"));
        if let Some(head) = head {
            std::fs::write(own.join("HEAD"), format!("{head}\n"))?;
        }
        let lines = |arguments: &[&str]| {
            let git = Git::new(own)?.within(&repository.top).with_timeout(STATUS_TIMEOUT);
            let git = git.env("GIT_OPTIONAL_LOCKS", "0").args(["-c", "core.quotePath=false"]);
            let output = git.args(arguments).run()?;
            anyhow::Ok(Vec::from_iter(String::from_utf8_lossy(&output).lines().map(String::from)))
        };
        let (status, commits) = std::thread::scope(|scope| {
            let commits = scope.spawn(|| lines(&["log", COMMITS, "--format=%h %s"]));
            let status = lines(&["status", "--porcelain", "--ignore-submodules=all"]);
            (status.ok(), commits.join().ok().and_then(Result::ok).unwrap_or_default())
        });
        let branch = name.strip_prefix("refs/heads/").map(String::from);
        Ok(Some(Overview { branch, unfinished: unfinished(&repository), status, commits }))
    }

    /// The top of the folder's repository, and the paths below it that git tracks, in byte order.
    pub fn tracked_files(
        &self,
        folder: &Path,
        user: &GitUser,
    ) -> Option<(PathBuf, Arc<[Vec<u8>]>)> {
        let repository = Repository::containing(&self.layout, folder, user.trust).ok()??;
        let top = repository.top.clone();
        Some((top, GitIndex::new(self.layout.clone(), repository).tracked()))
    }
}

fn unfinished(repository: &Repository) -> Option<&'static str> {
    let signs = [
        ("rebase-merge", "rebase"),
        ("rebase-apply", "rebase"),
        ("MERGE_HEAD", "merge"),
        ("CHERRY_PICK_HEAD", "cherry-pick"),
        ("REVERT_HEAD", "revert"),
        ("BISECT_LOG", "bisect"),
    ];
    let is_there = |file: &str| repository.git_dir.join(file).symlink_metadata().is_ok();
    signs.into_iter().find(|(file, _)| is_there(file)).map(|(_, operation)| operation)
}
