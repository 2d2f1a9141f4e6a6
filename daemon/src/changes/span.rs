//! What a turn or a delegation changes: a span opens before its first change and closes at its end.
//!
//! In a repository each end has a snapshot. Everywhere, the file tools keep the first version of
//! each file that they edit, which also covers what git ignores.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hermes_proto::config::Config;
use hermes_proto::home::create_private_dir;
use hermes_proto::ids::{ChangeId, SessionId};
use hermes_proto::methods::ChangeKind;
use serde::{Deserialize, Serialize};

use super::disk::{self, Content, Name};
use super::record::{Draft, Edit, Record};
use super::repository::Repository;
use super::store::{Snapshot, Store, digest};
use super::stranded::Written;
use super::{Changes, RECORDS, SPANS, git, listed, room};
use crate::sync::lock;
use crate::worktree::Fence;

const SPAN: &str = "span.json";
pub const OUTSIDE_GIT: &str = "Outside a git repository, only the edits of write_file and patch \
    are covered, and not what commands changed.";

pub type Opening = Shared<BoxFuture<'static, Option<Arc<Span>>>>;

#[derive(Serialize, Deserialize)]
pub struct Span {
    session: SessionId,
    workspace: Name,
    began: f64,
    room: u64,
    /// Under which folder the paths of the file tools are this machine's.
    reach: Option<Name>,
    pub before: Option<(Repository, Snapshot)>,
    notes: Vec<String>,
}

/// What a call's changes belong to.
#[derive(Default)]
pub struct Spans {
    /// Each with its folder.
    open: Vec<(PathBuf, Arc<Span>)>,
    worktree: Option<Written>,
}

/// The first line of the file that has a first version. The bytes follow.
#[derive(Serialize, Deserialize)]
struct First {
    path: Name,
    /// None if there was no file.
    mode: Option<u32>,
    size: usize,
    /// The file was there before the span.
    #[serde(default)]
    older: bool,
}

impl Span {
    fn is_younger_than(&self, file: &Path) -> bool {
        let about = file.symlink_metadata();
        let born = about.and_then(|about| about.created().or_else(|_| about.modified()));
        let born = born.map(|at| at.duration_since(std::time::UNIX_EPOCH).unwrap_or_default());
        // The kernel's clock for files lags by a tick.
        born.is_ok_and(|born| born.as_secs_f64() < self.began - 0.011)
    }

    fn has_seen_edit_of(&self, file: &Path) -> bool {
        let edited = file.symlink_metadata().and_then(|about| about.modified());
        let edited = edited.map(|at| at.duration_since(std::time::UNIX_EPOCH).unwrap_or_default());
        edited.is_ok_and(|at| at.as_secs_f64() >= self.began - 0.011)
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
            let (mode, bytes) = old.map_or((None, Vec::new()), |old| (Some(old.mode), old.bytes));
            let first = First {
                path: Name(path.into()),
                mode,
                size: bytes.len(),
                older: span.is_younger_than(path),
            };
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&[&serde_json::to_vec(&first)?[..], b"\n", &bytes].concat())?;
            file.persist(note)?;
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

    pub(super) fn so_far(&self, span: &Span, key: &str) -> Result<(Draft, Record)> {
        let is_turn = key == span.session.as_str();
        let mut record = Record {
            id: ChangeId::random(),
            kind: if is_turn { ChangeKind::Turn } else { ChangeKind::Delegation },
            session: span.session.clone(),
            subject: key.into(),
            began: span.began,
            top: span.workspace.clone(),
            workspace: span.workspace.clone(),
            notes: span.notes.clone(),
            ..Record::default()
        };
        let (mut draft, mut firsts) = (self.draft()?, firsts(&self.folder(SPANS).join(key)));
        if let Some((repository, before)) = &span.before {
            record.top = Name(repository.top.clone());
            let compared = self
                .store(repository)
                .and_then(|store| compare(&store, span, before, &mut firsts, &mut draft));
            match compared {
                Ok(notes) => record.notes.extend(notes),
                Err(error) => record.notes.push(without_snapshot(&error)),
            }
        }
        for (path, note) in firsts {
            match (read_first(&note), disk::read(&path.0)) {
                (Ok((_, old)), Ok(new)) if old != new => draft.add(path, old, new)?,
                _ => {}
            }
        }
        draft.edits.sort_by(|a, b| a.path.cmp(&b.path));
        // Undoing it takes these merges back too.
        let merges = self.labels().into_iter().take_while(|label| label.ended >= span.began);
        for label in merges.filter(|label| label.session == span.session) {
            let Record { lands, runs, .. } = super::record::Kept::load(label.folder)?.record;
            record.runs.extend(runs.into_iter().filter(|(id, _)| lands.contains(id)));
            record.lands.extend(lands);
        }
        Ok((draft, record))
    }
}

/// Drafts what differs from `before`, and leaves in `firsts` only what that snapshot lacks. Gives
/// notes on the files that cannot be covered.
fn compare(
    store: &Store,
    span: &Span,
    before: &Snapshot,
    firsts: &mut Vec<(Name, PathBuf)>,
    draft: &mut Draft,
) -> Result<Vec<String>> {
    let (top, after) = (&store.repository.top, store.snapshot(&store.project(), span.room)?);
    let mut edits = store.compare(before, &after, top)?;
    let is_left_out = |edit: &Edit| {
        let mut all = before.left_out.iter().chain(&after.left_out);
        all.any(|name| edit.path.0.starts_with(top.join(&name.0)))
    };
    // A file comes and goes with the rules for ignoring it too.
    let is_still_there =
        |edit: &Edit| edit.new.is_none() && matches!(disk::read(&edit.path.0), Ok(Some(_)));
    edits.retain(|edit| !is_left_out(edit) && !is_still_there(edit));
    let mut older = only_uncovered(store, span, &edits, firsts)?;
    if older.iter().any(|file| span.has_seen_edit_of(&file.0)) {
        for (from, to) in renames(store, before, &after)? {
            let is_gone = edits.iter().any(|edit| edit.path == from && edit.new.is_none());
            if is_gone && span.has_seen_edit_of(&to.0) {
                older.remove(&to);
            }
        }
    }
    edits.retain(|edit| !older.contains(&edit.path));
    let covered = BTreeSet::from_iter(edits.iter().map(|edit| edit.path.clone()));
    firsts.retain(|(path, _)| !covered.contains(path));
    if !firsts.is_empty() {
        let noted = |name: &Name| firsts.iter().any(|(path, _)| path.0 == top.join(&name.0));
        let unchanged = store.files(before, noted)?;
        firsts.retain(|(path, _)| !unchanged.iter().any(|(name, ..)| path.0 == top.join(&name.0)));
    }
    let mut lost = store.fetch(edits, draft)?;
    let came_or_went = before.left_out.symmetric_difference(&after.left_out);
    lost.extend(came_or_went.map(|name| Name(top.join(&name.0))));
    let note = |cause: &str, names: Vec<Name>| {
        (!names.is_empty()).then(|| format!("{cause}: {}.", listed(&names, top)))
    };
    let lost = note("Not covered, being too large, unreadable or another repository", lost);
    let older = note("No undo deletes these, which existed before", Vec::from_iter(older));
    Ok(lost.into_iter().chain(older).collect())
}

/// The files that seem added, but are older than the span: they were ignored or out of sight. One
/// that has the bytes of a deleted file was renamed, and does not count.
fn only_uncovered(
    store: &Store,
    span: &Span,
    edits: &[Edit],
    firsts: &[(Name, PathBuf)],
) -> Result<BTreeSet<Name>> {
    let new_rules = edits.iter().any(|edit| edit.path.0.ends_with(".gitignore"));
    let mut deleted = BTreeMap::<&str, usize>::new();
    for old in edits.iter().filter(|edit| edit.new.is_none()).flat_map(|edit| &edit.old) {
        *deleted.entry(&old.blob).or_default() += 1;
    }
    let mut found = BTreeSet::new();
    for Edit { path, old, new } in edits {
        let (None, Some(new)) = (old, new) else { continue };
        // The file tools replace a file, so only their note knows its age.
        let note = firsts.iter().find(|(noted, _)| noted == path);
        let blob = match note.and_then(|(_, note)| read_first(note).ok()) {
            Some((first, Some(content))) if first.older || new_rules => {
                let id = store.git()?.args(["hash-object", "--stdin"]).feed(&content.bytes)?;
                String::from_utf8(id)?.trim().to_owned()
            }
            _ if span.is_younger_than(&path.0) => new.blob.clone(),
            _ => continue,
        };
        match deleted.get_mut(blob.as_str()).filter(|left| **left > 0) {
            Some(left) => *left -= 1,
            None => _ = found.insert(path.clone()),
        }
    }
    Ok(found)
}

/// Old and new paths, by git's likeness. A file that is renamed and then edited in place keeps its age.
fn renames(store: &Store, before: &Snapshot, after: &Snapshot) -> Result<Vec<(Name, Name)>> {
    let options = ["diff-tree", "-r", "-z", "-M25%", "--diff-filter=R", "--name-status"];
    let listed = store.git()?.args(options).args([&before.tree, &after.tree]).run()?;
    let name = |bytes: &[u8]| Name(store.repository.top.join(git::path(bytes)));
    let items = Vec::from_iter(git::items(&listed));
    Ok(items.chunks_exact(3).map(|rename| (name(rename[1]), name(rename[2]))).collect())
}

/// The files that the file tools edited, each with the note of its first version.
fn firsts(folder: &Path) -> Vec<(Name, PathBuf)> {
    let notes = disk::names(folder).into_iter().filter(|name| !name.contains('.'));
    let notes = notes.map(|name| folder.join(name));
    notes.filter_map(|note| Some((read_first(&note).ok()?.0.path, note))).collect()
}

fn read_first(note: &Path) -> Result<(First, Option<Content>)> {
    let mut bytes = fs::read(note)?;
    let end = memchr::memchr(b'\n', &bytes).context("the note is cut short")?;
    let first: First = serde_json::from_slice(&bytes[..end])?;
    bytes.drain(..=end);
    anyhow::ensure!(bytes.len() == first.size, "the note is cut short");
    let content = first.mode.map(|mode| Content { mode, bytes });
    Ok((first, content))
}

fn without_snapshot(error: &anyhow::Error) -> String {
    tracing::warn!("{error:#}");
    format!("Only the edits of write_file and patch are covered: {error:#}.")
}
