//! Whether a call may replace or delete a whole file, by what its agent has seen of the file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use encoding_rs::Encoding;
use hermes_core::file_view::{ContentHash, Coverage, FileView, FileViews, ViewFlaw, first_missing};
use hermes_home::secrets::Masker;
use hermes_journal::SeenFiles;

use super::draft::DraftEdit;
use super::encoding;
use crate::Context;

const READ_AGAIN: &str = "Read it again and redo your change on what it holds now, or use patch";

/// What an agent has read or written of the files that a call may change.
pub struct SeenContent {
    seen: SeenFiles,
    in_script: bool,
    /// Every file of a worktree is newer than its task, so their times say nothing.
    in_worktree: bool,
}

/// On what terms a file's old content may be dropped.
#[derive(PartialEq)]
pub enum OverwritePermit {
    /// The agent has seen all that it destroys.
    Seen,
    /// The agent has not seen all of it, so a copy of the old bytes must be kept.
    WithBackup,
}

impl SeenContent {
    pub async fn load(cx: &Context<'_>, paths: Vec<PathBuf>) -> Result<Self> {
        let mut seen = cx.journal.seen_files(cx.agent.clone(), paths).await?;
        // A script's calls are committed only with its result.
        for access in cx.script_accesses.into_iter().flatten() {
            if let Some(views) = seen.views.get_mut(&access.path) {
                views.record(access, 0);
            }
        }
        Ok(Self { seen, in_script: cx.script_accesses.is_some(), in_worktree: cx.bounds.is_some() })
    }

    /// The encoding that the agent last named for the file, if the file is still as it was then.
    pub fn encoding(&self, path: &Path, content: &[u8]) -> Option<&'static Encoding> {
        let views = self.seen.views.get(path)?;
        let mut named = views.model.iter().chain(&views.script).filter(|it| it.encoding.is_some());
        let view = named.find(|view| view.hash == Some(ContentHash::of(content)))?;
        encoding::named(view.encoding.as_deref()?).ok()?
    }

    pub fn check(&self, edit: &DraftEdit, masker: &Masker) -> Result<OverwritePermit> {
        let path = edit.path.display();
        let Some(old) = &edit.old else {
            let cause = edit.load_error.as_deref().unwrap_or_default();
            bail!("what {path} holds would be lost unseen: {cause}");
        };
        let present = ContentHash::of(old);
        let none = FileViews::default();
        let views = self.seen.views.get(&edit.path).unwrap_or(&none);
        let view = match self.in_script {
            true => views.for_script(&present),
            false => views.model.as_ref().or(views.script.as_ref()),
        };
        if let Some(view) = view {
            ensure!(
                view.hash.as_ref().is_none_or(|hash| *hash == present),
                "{path} has changed since you last read or wrote it. {READ_AGAIN}"
            );
        }
        let is_model_view = view.is_some() && view == views.model.as_ref();
        let unread_result = is_model_view && views.read_after >= self.seen.reply;
        let deletes = edit.new.is_none() || edit.moved_from.is_some();
        match view {
            _ if old.is_empty() => return Ok(OverwritePermit::Seen),
            Some(FileView { coverage: Coverage::Whole, hash: Some(_), .. }) => {
                ensure!(
                    !unread_result,
                    "you read {path} in this same reply, so this call was written without seeing \
                     it; send the call again if it is still right"
                );
                if self.in_script || is_model_view {
                    return Ok(OverwritePermit::Seen);
                }
            }
            Some(view) if !deletes => bail!("{}", explain(&view.coverage, &edit.path)),
            Some(FileView { hash: Some(_), .. }) => {}
            _ => ensure!(
                self.in_worktree || edit.modified.is_none_or(|at| at < self.seen.run_started_at),
                "{path} was made or changed while you were at work, and you have not read it. \
                 Read it first, or use patch"
            ),
        }
        // A backup would carry the secret into the home.
        ensure!(
            !masker.reveals(&String::from_utf8_lossy(old)),
            "{path} holds a secret, and you have not read all of it. Read it first, or use patch"
        );
        Ok(OverwritePermit::WithBackup)
    }
}

fn explain(coverage: &Coverage, path: &Path) -> String {
    const PATCH: &str = "Use patch, which keeps the rest";
    const DELETE: &str = "To drop all of it on purpose, delete it with patch first";
    let path = path.display();
    match coverage {
        Coverage::Partial { flaw: Some(ViewFlaw::CutLine(line)), .. } => {
            format!("line {line} of {path} was cut when you read it. {PATCH}. {DELETE}")
        }
        Coverage::Partial { flaw: Some(ViewFlaw::Undecodable(line)), .. } => format!(
            "line {line} of {path} has bytes that you saw only as \u{fffd}. {PATCH}, or read it \
             again and {}",
            encoding::ADVICE
        ),
        Coverage::Partial { flaw: Some(ViewFlaw::Binary), .. } => {
            format!("{path} was binary when you read it, so you saw none of it. {DELETE}")
        }
        Coverage::Partial { lines, .. } => format!(
            "you have seen only a part of {path}. {PATCH}, or read on with offset={} first. {DELETE}",
            first_missing(lines)
        ),
        Coverage::Compacted | Coverage::Whole => {
            format!("what you read of {path} is no longer all in your context. {READ_AGAIN}")
        }
    }
}
