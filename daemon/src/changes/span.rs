//! What a turn or a delegation changes: a span opens before its first change and closes at its end.
//!
//! In a repository each end has a snapshot. Everywhere, the file tools keep the first version of
//! each file that they edit, which also covers what git ignores.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hermes_proto::config::Config;
use hermes_proto::home::create_private_dir;
use hermes_proto::ids::SessionId;
use serde::{Deserialize, Serialize};

use super::disk::{self, Name};
use super::firsts::First;
use super::repository::Repository;
use super::store::{Snapshot, digest};
use super::stranded::Written;
use super::{Changes, RECORDS, SPANS, room};
use crate::sync::lock;
use crate::worktree::Fence;

const SPAN: &str = "span.json";
pub const OUTSIDE_GIT: &str = "Outside a git repository, only the edits of write_file and patch \
    are covered, and not what commands changed.";

pub type Opening = Shared<BoxFuture<'static, Option<Arc<Span>>>>;

/// A stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Span {
    pub session: SessionId,
    pub workspace: Name,
    pub began: f64,
    pub room: u64,
    /// Under which folder the paths of the file tools are this machine's.
    reach: Option<Name>,
    pub before: Option<(Repository, Snapshot)>,
    pub notes: Vec<String>,
}

/// What a call's changes belong to.
#[derive(Default)]
pub struct Spans {
    /// Each with its folder.
    open: Vec<(PathBuf, Arc<Span>)>,
    worktree: Option<Written>,
}

impl Span {
    pub fn is_younger_than(&self, file: &Path) -> bool {
        let about = file.symlink_metadata();
        let born = about.and_then(|about| about.created().or_else(|_| about.modified()));
        born.is_ok_and(|born| !self.had_begun_at(born))
    }

    pub fn has_seen_edit_of(&self, file: &Path) -> bool {
        let edited = file.symlink_metadata().and_then(|about| about.modified());
        edited.is_ok_and(|edited| self.had_begun_at(edited))
    }

    fn had_begun_at(&self, file_time: SystemTime) -> bool {
        // The kernel's clock for files lags by a tick.
        file_time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() >= self.began - 0.011
    }
}

impl Spans {
    /// For a file that is about to be edited. This blocks.
    pub fn keep(&self, path: &Path) -> Result<()> {
        self.worktree.iter().try_for_each(|written| written.note(path))?;
        for (folder, span) in &self.open {
            let note = folder.join(digest(path));
            if span.reach.as_ref().is_none_or(|reach| !path.starts_with(&reach.0)) || note.exists()
            {
                continue;
            }
            // What cannot be read cannot be restored, which is no reason to refuse the edit.
            let Ok(old) = disk::read(path) else { continue };
            create_private_dir(folder)?;
            if !folder.join(SPAN).exists() {
                disk::save(&folder.join(SPAN), &**span)?;
            }
            let first = First { content: old, older: span.is_younger_than(path) };
            first.write(&note, path)?;
        }
        Ok(())
    }
}

impl Changes {
    /// Opens those of the spans that are not open yet, on one snapshot. Each key is the id of a
    /// delegation, or of the session for its turn.
    pub async fn open(
        self: &Arc<Self>,
        session: &SessionId,
        keys: Vec<String>,
        workspace: &Path,
        config: &Config,
    ) -> Spans {
        if keys.is_empty() || !config.undo.enabled {
            let fence = Fence::around(&self.home, workspace).ok().flatten();
            return Spans { open: Vec::new(), worktree: fence.map(|fence| self.written(&fence)) };
        }
        let openings = {
            let mut open = lock(&self.spans);
            let new = Vec::from_iter(keys.iter().filter(|key| !open.contains_key(*key)).cloned());
            if !new.is_empty() {
                let opening = self.begin(session, new.clone(), workspace, config);
                open.extend(new.into_iter().map(|key| (key, (session.clone(), opening.clone()))));
            }
            Vec::from_iter(keys.iter().map(|key| open[key].1.clone()))
        };
        let mut spans = Spans::default();
        for (key, opening) in keys.iter().zip(openings) {
            spans.open.extend(opening.await.map(|span| (self.folder(SPANS).join(key), span)));
        }
        spans
    }

    fn begin(
        self: &Arc<Self>,
        session: &SessionId,
        keys: Vec<String>,
        workspace: &Path,
        config: &Config,
    ) -> Opening {
        let (session, workspace, room) = (session.clone(), workspace.to_owned(), room(config));
        let terminal = &config.terminal;
        let mounted = terminal.backend == "docker" && terminal.docker_mount_cwd_to_workspace;
        let (on_host, backend) = (terminal.works_in_host_folder(), terminal.backend.clone());
        let opened = self.work(move |changes| {
            let workspace = Name(workspace.canonicalize()?);
            let reach = if backend == "local" { Name("/".into()) } else { workspace.clone() };
            let mut span = Span {
                session,
                began: hermes_proto::now(),
                room,
                reach: on_host.then_some(reach),
                before: None,
                notes: Vec::new(),
                workspace,
            };
            let snapshot = || {
                let found = Repository::around(&changes.home, &span.workspace.0)?;
                let Some(repository) = found else { return Ok(None) };
                let store = changes.store(&repository)?;
                anyhow::Ok(Some((repository, store.snapshot(&store.project(), room)?)))
            };
            match (on_host || mounted).then(snapshot) {
                None => {}
                Some(Ok(None)) => span.notes.push(OUTSIDE_GIT.into()),
                Some(Ok(before)) => span.before = before,
                Some(Err(error)) => span.notes.push(without_snapshot(&error)),
            }
            for key in keys.iter().filter(|_| span.before.is_some()) {
                disk::save(&changes.folder(SPANS).join(key).join(SPAN), &span)?;
            }
            Ok(Arc::new(span))
        });
        let warn =
            |error: &anyhow::Error| tracing::warn!("changes will not be recorded: {error:#}");
        opened.map(move |opened| opened.inspect_err(warn).ok()).boxed().shared()
    }

    pub fn is_open(&self, key: &str) -> bool {
        lock(&self.spans).contains_key(key)
    }

    pub(super) fn has_open(&self, session: &SessionId) -> bool {
        lock(&self.spans).values().any(|(owner, _)| owner == session)
    }

    /// Makes a record of what has changed since the span opened, if anything has.
    pub async fn close(self: &Arc<Self>, key: String) {
        let Some((_, opening)) = lock(&self.spans).remove(&key) else { return };
        let Some(span) = opening.await else { return };
        let folder = self.folder(SPANS).join(&key);
        if span.before.is_none() && !folder.exists() {
            return;
        }
        let room = span.room;
        let closed = self.work(move |changes| {
            let kept = changes.so_far(&span, &key).and_then(|(draft, record)| {
                let shelf = changes.folder(RECORDS);
                (!draft.edits.is_empty()).then(|| draft.keep(record, &shelf)).transpose()
            });
            disk::remove_tree(&folder).and(kept)
        });
        match closed.await {
            Ok(None) => {}
            Ok(Some(_)) => self.tidy_later(room),
            Err(error) => tracing::warn!("cannot record what was changed: {error:#}"),
        }
    }

    pub(super) async fn span(&self, key: &str) -> Option<Arc<Span>> {
        let opening = lock(&self.spans).get(key)?.1.clone();
        opening.await
    }

    /// Takes up the spans that the last daemon left open.
    pub(super) fn reopen(&self) {
        for key in disk::names(&self.folder(SPANS)) {
            let folder = self.folder(SPANS).join(&key);
            let Ok(Some(span)) = disk::load::<Span>(&folder.join(SPAN)) else {
                let _ = disk::remove_tree(&folder);
                continue;
            };
            let session = span.session.clone();
            let opening = std::future::ready(Some(Arc::new(span))).boxed().shared();
            lock(&self.spans).insert(key, (session, opening));
        }
    }

    pub(super) fn saved_spans(&self) -> Vec<Span> {
        let load = |key: String| disk::load(&self.folder(SPANS).join(key).join(SPAN)).ok()?;
        disk::names(&self.folder(SPANS)).into_iter().filter_map(load).collect()
    }
}

pub fn without_snapshot(error: &anyhow::Error) -> String {
    tracing::warn!("{error:#}");
    format!("Only the edits of write_file and patch are covered: {error:#}.")
}
