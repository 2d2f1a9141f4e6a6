//! Finding out which files each tool call changes.
//!
//! A folder is scanned whenever a command starts or ends there, so between two scans the same
//! commands ran. What changed while none did is the person's, and is not logged. A file tool, a
//! merge and an undo know their files, and log their edits themselves.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hermes_home::user_home;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::sync::lock;
use hermes_sys::tasks;

use super::author::{CommandTargets, EditAuthor, HostAccess};
use super::known_edits::KnownEdits;
use super::tracked_folder::{RecordedCommand, RunningCommand, TrackedFolder};
use crate::disk::StoredPath;
use crate::layout::StorageLayout;
use crate::list_paths;
use crate::repository::Repository;
use crate::snapshots::Snapshots;

/// The part of the undo log that finds and logs the edits of tool calls.
pub struct Recorder {
    layout: StorageLayout,
    pub(super) snapshots: Arc<Snapshots>,
    /// The folders are keyed by their top paths. One leaves memory when no session that used it has
    /// work.
    folders: Mutex<HashMap<PathBuf, Arc<TrackedFolder>>>,
    /// The files whose edits are being logged by those who make them, which scans pass over.
    pub(super) claims: Mutex<Vec<Arc<BTreeSet<PathBuf>>>>,
    /// What has been logged for each agent and not yet reported.
    pub(super) unreported: Mutex<HashMap<AgentId, UnreportedChanges>>,
}

/// What an agent's commands have changed.
#[derive(Default)]
pub struct UnreportedChanges {
    pub changed: BTreeSet<PathBuf>,
    /// These are the changed files whose earlier contents are not kept.
    pub unrecoverable: BTreeSet<PathBuf>,
}

/// The files that a command changed, and the warnings to show once it has ended.
#[derive(Default)]
pub struct RecordedChanges {
    pub files: BTreeSet<PathBuf>,
    pub warnings: Vec<String>,
}

/// A command whose changes are being recorded. If it is dropped, the recording ends all the same.
#[derive(Default)]
pub struct Recording {
    open: Option<OpenRecording>,
    pub warnings: Vec<String>,
}

struct OpenRecording {
    recorder: Arc<Recorder>,
    folder: Arc<TrackedFolder>,
    command: Arc<RunningCommand>,
    /// The files that it names and that no scan covers.
    watched: Option<KnownEdits>,
}

/// A guard that keeps scans from logging some files, for as long as it lives.
pub(super) struct PathClaim {
    recorder: Arc<Recorder>,
    paths: Arc<BTreeSet<PathBuf>>,
}

impl Recorder {
    pub fn new(layout: StorageLayout, snapshots: Arc<Snapshots>) -> Self {
        let (folders, claims, unreported) = Default::default();
        Self { layout, snapshots, folders, claims, unreported }
    }

    /// Starts recording a command that is about to start. A failure is a warning, and never keeps
    /// it from running.
    pub fn begin_command(
        self: &Arc<Self>,
        author: EditAuthor,
        targets: &CommandTargets,
        background: bool,
    ) -> Recording {
        self.try_begin(author, targets, background).unwrap_or_else(|error| {
            tracing::warn!("{error:#}");
            Recording { open: None, warnings: vec![without_snapshot(&error)] }
        })
    }

    /// Runs `write`, which changes the files at `paths` and no others. They have no links in them.
    pub fn edit<T>(
        self: &Arc<Self>,
        mut author: EditAuthor,
        paths: &[&Path],
        write: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if author.reach == HostAccess::Mounted {
            let recording = self.begin_command(author, &CommandTargets::default(), false);
            let written = write();
            recording.finish();
            return written;
        }
        let top = StoredPath(self.locate(&mut author)?.0);
        let here = paths.iter().filter(|path| author.reach.includes(&author.workspace.0, path));
        let known =
            KnownEdits::begin(self, &author, &top, here.map(|path| path.to_path_buf()).collect());
        let known =
            known.map_err(|error| error.context("cannot keep the old version for an undo"))?;
        let written = write();
        known.finish(None);
        written
    }

    /// Logs what running commands have changed so far, and what those did that a crash cut off.
    pub fn log_pending_edits(&self) {
        let folders = Vec::from_iter(lock(&self.folders).values().cloned());
        folders.iter().filter(|folder| folder.has_commands()).for_each(|folder| folder.scan(self));
    }

    /// Takes up the commands that the last daemon left running.
    pub fn recover(&self, command_ends: &HashMap<AgentId, f64>) -> Result<()> {
        for (row, command) in RecordedCommand::saved(&self.snapshots)? {
            let mut author = command.author.clone();
            let end = command_ends.get(&author.agent).copied();
            match self.locate(&mut author) {
                Ok(place) => self.folder(place, &author).adopt(row, command, end),
                Err(_) => RecordedCommand::delete(&self.snapshots, row)?,
            }
        }
        Ok(())
    }

    /// Unloads the folders that only this session, now idle, was using.
    pub fn release_session(&self, session: &SessionId) {
        let idle = |_: &PathBuf, folder: &mut Arc<TrackedFolder>| {
            folder.leave(session) && Arc::strong_count(folder) == 1
        };
        let idle = Vec::from_iter(lock(&self.folders).extract_if(idle));
        // Freeing the listing of a large project takes a while.
        if !idle.is_empty() {
            tasks::spawn_blocking(move || drop(idle));
        }
    }

    pub(super) fn claim(self: &Arc<Self>, paths: BTreeSet<PathBuf>) -> PathClaim {
        self.scan_folders_of(&paths);
        let paths = Arc::new(paths);
        lock(&self.claims).push(paths.clone());
        PathClaim { recorder: self.clone(), paths }
    }

    /// Keeps a running command's changes of these files apart from those that come before or after.
    fn scan_folders_of(&self, paths: &BTreeSet<PathBuf>) {
        let folders = Vec::from_iter(lock(&self.folders).values().cloned());
        let holds =
            |folder: &&Arc<TrackedFolder>| paths.iter().any(|path| path.starts_with(&folder.top.0));
        let busy = folders.iter().filter(holds).filter(|folder| folder.has_commands());
        busy.for_each(|folder| folder.scan(self));
    }

    fn try_begin(
        self: &Arc<Self>,
        mut author: EditAuthor,
        targets: &CommandTargets,
        background: bool,
    ) -> Result<Recording> {
        let place = self.locate(&mut author)?;
        let folder = self.folder(place, &author);
        let (command, failure) =
            folder.begin(self, RecordedCommand::new(author, targets, background));
        let author = &command.command.author;
        let mut open = OpenRecording {
            recorder: self.clone(),
            folder: folder.clone(),
            command: command.clone(),
            watched: None,
        };
        let mut warnings = Vec::new();
        let mut watched = BTreeSet::from_iter(targets.destroyed.iter().chain(&targets.moved));
        if let Some(error) = failure {
            warnings.extend(folder.note_failure(&self.snapshots, author, &error));
            watched.extend(
                targets
                    .named
                    .iter()
                    .filter(|path| path.starts_with(&folder.top.0) && !path.is_dir()),
            );
        }
        let watched = folder.uncovered(watched);
        if !watched.is_empty() {
            let known = KnownEdits::begin(self, author, &folder.top, watched);
            open.watched = known.inspect_err(|error| warnings.push(without_snapshot(error))).ok();
        }
        Ok(Recording { open: Some(open), warnings })
    }

    /// Returns the folder that an author's snapshots are of, and its repository. Resolves the
    /// workspace's links.
    fn locate(&self, author: &mut EditAuthor) -> Result<(PathBuf, Option<Repository>)> {
        author.workspace.0 = author.workspace.0.canonicalize()?;
        let found = Repository::containing(&self.layout, &author.workspace.0, author.reach.trust());
        let repository = found.inspect_err(|error| tracing::debug!("{error:#}")).ok().flatten();
        let top = repository.as_ref().map_or(&author.workspace.0, |repository| &repository.top);
        Ok((top.clone(), repository))
    }

    fn folder(
        &self,
        (top, repository): (PathBuf, Option<Repository>),
        author: &EditAuthor,
    ) -> Arc<TrackedFolder> {
        let make = || {
            let user = user_home().and_then(|user| Ok(user.canonicalize()?)).unwrap_or_default();
            let holds_keys = user.starts_with(&top) || self.layout.home.path() == top;
            let refusal = holds_keys
                .then(|| "it holds your whole home folder; start in a project's folder".into());
            Arc::new(TrackedFolder::new(top.clone(), repository, refusal))
        };
        lock(&self.folders).entry(top.clone()).or_insert_with(make).enter(author).clone()
    }
}

impl Recording {
    /// Blocks until the command's changes are logged.
    pub fn finish(mut self) -> RecordedChanges {
        let mut recorded = self.open.take().map(OpenRecording::finish).unwrap_or_default();
        recorded.warnings.splice(..0, std::mem::take(&mut self.warnings));
        recorded
    }

    /// Begins to record the same command as one in the background, for what it leaves running.
    /// Call this before `finish`, so that no edit falls between the two recordings.
    pub fn continue_in_background(&self) -> Self {
        let Some(open) = &self.open else { return Self::default() };
        // The files that the command named may be the person's to edit while its server runs.
        let author = open.command.command.author.clone();
        open.recorder.begin_command(author, &CommandTargets::default(), true)
    }

    pub fn author(&self) -> Option<&EditAuthor> {
        self.open.as_ref().map(|open| &open.command.command.author)
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some((open, runtime)) =
            self.open.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            tasks::spawn_blocking_on(&runtime, move || open.end());
        }
    }
}

impl OpenRecording {
    fn finish(self) -> RecordedChanges {
        let (recorder, top) = (self.recorder.clone(), self.folder.top.0.clone());
        let agent = self.command.command.author.agent.clone();
        let mut warnings = Vec::from_iter(self.end());
        let UnreportedChanges { changed, unrecoverable } =
            lock(&recorder.unreported).remove(&agent).unwrap_or_default();
        if !unrecoverable.is_empty() {
            let names = list_paths(&unrecoverable, &top);
            warnings.push(format!(
                "No snapshot had these files, so no undo can take their change back: {names}."
            ));
        }
        RecordedChanges { files: changed, warnings }
    }

    /// Returns a warning if the last scan failed.
    fn end(self) -> Option<String> {
        let Self { recorder, folder, command, watched } = self;
        let author = &command.command.author;
        let targets = Some(&command.command.targets);
        let changed = watched.map(|known| known.finish(targets)).unwrap_or_default();
        if !changed.is_empty() {
            lock(&recorder.unreported)
                .entry(author.agent.clone())
                .or_default()
                .changed
                .extend(changed);
        }
        let failure = folder.end(&recorder, &command)?;
        folder.note_failure(&recorder.snapshots, author, &failure)
    }
}

impl Drop for PathClaim {
    fn drop(&mut self) {
        self.recorder.scan_folders_of(&self.paths);
        lock(&self.recorder.claims).retain(|other| !Arc::ptr_eq(other, &self.paths));
    }
}

pub(super) fn without_snapshot(error: &anyhow::Error) -> String {
    format!(
        "An undo covers only the files that the file tools edit or that a command names: {error:#}."
    )
}
