//! `@diff`, `@staged` and `@git:N`. Git runs on the session's backend, since an agent may have
//! written the repository's config.

use std::path::Path;

use anyhow::{Result, ensure};
use hermes_backend::Backends;
use hermes_home::secrets::{Masker, is_secret_file};
use hermes_proto::ids::AgentId;
use hermes_proto::text::one_line;
use tokio_util::sync::CancellationToken;

use super::Content;
use super::parse::GitQuery;
use crate::session::RootFolder;

const TIMEOUT_SECONDS: u64 = 20;
const MAX_COMMITS: u32 = 20;
const GIT: &str = "GIT_OPTIONAL_LOCKS=0 git --no-pager -c core.quotePath=false";
/// These keep the person's settings from changing the form of a patch.
const PATCH: &str = "--no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/";
const FILE_HEADER: &str = "diff --";

pub async fn read(
    backends: &Backends,
    folder: &RootFolder,
    masker: &Masker,
    query: GitQuery,
    room: usize,
) -> Result<Content> {
    let (command, nothing) = match query {
        GitQuery::Unstaged => (
            format!(
                "{GIT} diff {PATCH} 2>/dev/null && {GIT} ls-files --others --exclude-standard \
                 --directory --no-empty-directory | sed 's/^/Untracked: /'"
            ),
            "there are no unstaged changes; @staged has the staged ones",
        ),
        GitQuery::Staged => (format!("{GIT} diff --staged {PATCH}"), "nothing is staged"),
        GitQuery::Commits(count) => {
            ensure!((1..=MAX_COMMITS).contains(&count), "it takes 1 to {MAX_COMMITS} commits");
            (format!("{GIT} log -{count} -p {PATCH}"), "there are no commits")
        }
    };
    let command = format!("git rev-parse --git-dir >/dev/null && {command}");
    let (marker, stop, mut bytes) = (AgentId::random(), CancellationToken::new(), Vec::new());
    let process = folder.prepare(&marker, &command).await?;
    let mut keep = |more: &[u8]| {
        if bytes.len() > room { stop.cancel() } else { bytes.extend_from_slice(more) }
    };
    let exit = process.run_within(TIMEOUT_SECONDS, &mut keep, &stop).await;
    backends.end_agent(&marker).await;
    let (exit, text) = (exit?, String::from_utf8_lossy(&bytes).replace('\0', "␀"));
    let kib = room / 1024;
    ensure!(
        bytes.len() <= room,
        "it is too large (over {kib} KiB); let the agent read it in parts"
    );
    ensure!(!exit.stopped, "git took over {TIMEOUT_SECONDS} seconds");
    ensure!(exit.code == 0, "git failed: {}", one_line(&masker.mask(&text), 200));
    ensure!(!text.trim().is_empty(), nothing);
    Ok(Content::Text(masker.mask(&without_secret_files(&text)).into_owned()))
}

/// A patch also has a file's old values, which no masker knows.
fn without_secret_files(patch: &str) -> String {
    let (mut kept, mut is_secret) = (String::new(), false);
    for line in patch.split_inclusive('\n') {
        if line.starts_with(FILE_HEADER) {
            let mut names = line.split_whitespace().map(|name| name.trim_matches('"'));
            is_secret = names.any(|name| is_secret_file(Path::new(name)));
            kept += line;
            kept += if is_secret { "[Left out: this file holds secrets.]\n" } else { "" };
        } else if !is_secret || !line.starts_with(['+', '-', ' ', '@']) {
            kept += line;
        }
    }
    kept
}
