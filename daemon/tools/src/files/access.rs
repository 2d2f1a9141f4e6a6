//! What the file tools share: reading a model's paths, and a thread on which to block.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hermes_backend::files::{FileChange, FileEntry, FileKind, Files};
use hermes_home::user_home;
use hermes_sys::tasks;

use super::near_names::Missing;
use crate::Context;
use crate::call::recording;

const MAX_PATH_BYTES: usize = 4096;

/// The path as the agent's shell would take it: from its directory, with `~` for its home.
pub fn absolute(cx: &Context<'_>, path: &str) -> Result<PathBuf> {
    ensure!(!path.trim().is_empty(), "the path is empty");
    ensure!(path.len() <= MAX_PATH_BYTES, "the path is longer than {MAX_PATH_BYTES} bytes");
    // A remote shell's home may be `~` itself, which must not be joined to the directory.
    let path = match Path::new(path).starts_with("~") {
        true => hermes_home::expand_tilde(path, Some(&shell_home(cx)?)),
        false => cx.cwd().join(path),
    };
    Ok(path.components().collect())
}

pub fn shell_home(cx: &Context<'_>) -> Result<PathBuf> {
    let exported = cx.shell.exported.value("HOME").map(PathBuf::from);
    let home =
        exported.or_else(|| cx.backend.home()).or_else(|| cx.env.value("HOME").map(Into::into));
    home.map_or_else(user_home, Ok)
}

pub fn inspect(files: &dyn Files, path: &Path) -> Result<FileEntry> {
    files.inspect(path).with_context(|| format!("cannot reach {}", path.display()))
}

pub fn expect_file(entry: &FileEntry) -> Result<()> {
    let path = entry.path.display();
    match entry.kind {
        FileKind::File => Ok(()),
        FileKind::Missing => Err(Missing(entry.path.clone()).into()),
        FileKind::Directory => bail!("{path} is a folder; search_files lists its files"),
        FileKind::Special => {
            bail!("{path} is a pipe, socket or device; file tools take regular files")
        }
    }
}

/// Runs work that changes nothing. A stop does not wait for it, since a dead mount can hold it.
pub async fn run_read_only<T: Send + 'static>(
    cx: &Context<'_>,
    work: impl FnOnce(&dyn Files) -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = cx.cancel.run_until_cancelled(finish(start(cx, work))).await;
    finished.unwrap_or_else(|| Err(anyhow!("stopped before it was done")))
}

/// Runs work to its end, so that what it changed is always reported.
pub async fn run_with_side_effects<T: Send + 'static>(
    cx: &Context<'_>,
    work: impl FnOnce(&dyn Files) -> Result<T> + Send + 'static,
) -> Result<T> {
    ensure!(!cx.cancel.is_cancelled(), "stopped; nothing was changed");
    cx.host.begin(None).await?;
    finish(start(cx, work)).await
}

/// Runs work that edits files to its end. It edits through the function that it is given,
/// which records the changes for an undo.
pub async fn run_recorded<T: Send + 'static>(
    cx: &Context<'_>,
    work: impl FnOnce(&dyn Files, &dyn Fn(&[FileChange]) -> Result<()>) -> Result<T> + Send + 'static,
) -> Result<T> {
    ensure!(!cx.cancel.is_cancelled(), "stopped; nothing was changed");
    let (author, store) = (recording::begin_change(cx, None).await?, cx.changes.clone());
    let is_here = cx.config.terminal.works_in_host_folder();
    let recorded = move |files: &dyn Files| {
        work(files, &|changes| {
            let write = || {
                let pending = (is_here && changes.len() > 1).then(|| store.begin_write(changes));
                let _pending = pending.transpose().context("cannot keep the old files")?;
                anyhow::Ok(files.apply(changes)?)
            };
            let paths = Vec::from_iter(changes.iter().map(FileChange::path));
            match author.clone() {
                Some(author) => store.undo.recorder.edit(author, &paths, write),
                None => write(),
            }
        })
    };
    finish(start(cx, recorded)).await
}

fn start<T: Send + 'static>(
    cx: &Context<'_>,
    work: impl FnOnce(&dyn Files) -> T + Send + 'static,
) -> tasks::BlockingTask<T> {
    let backend = cx.backend.clone();
    tasks::spawn_blocking(move || work(backend.files()))
}

async fn finish<T: 'static>(work: tasks::BlockingTask<Result<T>>) -> Result<T> {
    work.await.context("the tool broke down, which is a bug in Hermes")?
}
