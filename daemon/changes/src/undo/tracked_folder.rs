//! One folder with the commands that run in it, and the attribution of each edit to a command.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use hermes_core::scope::Scope;
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use rusqlite::Transaction;
use serde::{Deserialize, Serialize};

use super::author::{CommandTargets, EditAuthor};
use super::log::{self, Attribution, LogWriter};
use super::recorder::{Recorder, without_snapshot};
use crate::disk::StoredPath;
use crate::edit::{FileEdit, FileVersion};
use crate::repository::Repository;
use crate::snapshots::{Durability, FolderSnapshot, FoundEdit, Snapshots};

/// A command's end is known only roughly, and its last write must not seem to come after it.
const END_MARGIN: Duration = Duration::from_millis(20);

/// A folder that is scanned for the edits of the commands that run in it.
pub struct TrackedFolder {
    pub top: StoredPath,
    repository: Option<Repository>,
    /// This is held for the length of a scan.
    state: Mutex<ScanState>,
    commands: Mutex<Vec<Arc<RunningCommand>>>,
    sessions: Mutex<HashSet<SessionId>>,
    /// The ignored files without a copy that commands have changed.
    large_outputs: Mutex<HashSet<PathBuf>>,
    size_limit: AtomicU64,
    /// Counts the requests for a scan. One scan serves all that came before it began.
    requests: AtomicU64,
}

#[derive(Default)]
struct ScanState {
    snapshot: Option<FolderSnapshot>,
    /// Why the folder gets no snapshot at all.
    refusal: Option<String>,
    /// The last request that a scan has served.
    served: u64,
}

/// A command whose edits are recorded. It is stored, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct RecordedCommand {
    pub author: EditAuthor,
    named: BTreeSet<StoredPath>,
    /// It runs for so long that a change meanwhile may well be the person's.
    background: bool,
    began: Option<SystemTime>,
    /// These are not stored. After a restart, even a file that it names may hold a person's edit.
    #[serde(skip)]
    pub targets: CommandTargets,
    /// When it ended, if no daemon ran then and the supervisor knows.
    #[serde(skip)]
    ended: Option<SystemTime>,
}

/// A recorded command that has begun and not yet ended.
pub struct RunningCommand {
    pub command: RecordedCommand,
    /// Its row in the database, from the moment that changes may be its own.
    row: OnceLock<i64>,
    /// It ran under an earlier daemon, and ends with the next scan.
    cut_off: bool,
}

impl RecordedCommand {
    pub fn new(author: EditAuthor, targets: &CommandTargets, background: bool) -> Self {
        let named = targets.named.iter().cloned().map(StoredPath).collect();
        Self { author, named, background, began: None, ended: None, targets: targets.clone() }
    }

    pub fn saved(snapshots: &Snapshots) -> Result<Vec<(i64, Self)>> {
        snapshots.query(|database| {
            let read = |row: &rusqlite::Row<'_>| {
                anyhow::Ok((row.get(0)?, serde_json::from_str(row.get_ref(1)?.as_str()?)?))
            };
            database
                .prepare("SELECT id, command FROM commands")?
                .query_and_then([], read)?
                .collect()
        })
    }

    pub fn delete(snapshots: &Snapshots, row: i64) -> Result<()> {
        snapshots.commit(Durability::Process, |database| {
            Ok(database
                .prepare_cached("DELETE FROM commands WHERE id = ?")?
                .execute([row])
                .map(drop)?)
        })
    }

    fn names(&self, path: &Path) -> bool {
        !self.named.is_empty()
            && path.ancestors().any(|above| self.named.contains(&StoredPath(above.into())))
    }

    /// Whether the file last changed after the command had ended. Unlike the time of modification,
    /// the inode's time cannot be set by a program.
    fn ended_before_change(&self, path: &Path) -> bool {
        self.ended.is_some_and(|ended| {
            path.symlink_metadata().is_ok_and(|file| {
                let changed =
                    Duration::new(file.ctime().max(0).cast_unsigned(), file.ctime_nsec() as u32);
                SystemTime::UNIX_EPOCH + changed > ended + END_MARGIN
            })
        })
    }
}

impl TrackedFolder {
    pub fn new(top: PathBuf, repository: Option<Repository>, refusal: Option<String>) -> Self {
        let (commands, sessions, large_outputs, size_limit, requests) = Default::default();
        let state = Mutex::new(ScanState { refusal, ..ScanState::default() });
        Self {
            top: StoredPath(top),
            repository,
            state,
            commands,
            sessions,
            large_outputs,
            size_limit,
            requests,
        }
    }

    pub fn enter<'a>(self: &'a Arc<Self>, author: &EditAuthor) -> &'a Arc<Self> {
        lock(&self.sessions).extend(author.scopes.iter().map(|scope| scope.session.clone()));
        self.size_limit.store(author.room, Ordering::Relaxed);
        self
    }

    /// Returns true if nobody needs the folder in memory any more.
    pub fn leave(&self, session: &SessionId) -> bool {
        let mut sessions = lock(&self.sessions);
        sessions.remove(session);
        sessions.is_empty() && !self.has_commands()
    }

    pub fn has_commands(&self) -> bool {
        !lock(&self.commands).is_empty()
    }

    /// When the daemon died is not known, so the command counts like one in the background. `end`
    /// is that of its agent's last command in the foreground, which may be another one.
    pub fn adopt(&self, row: i64, command: RecordedCommand, end: Option<f64>) {
        let end = end.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let ended = end.map(|end| SystemTime::UNIX_EPOCH + end);
        let ended = ended.filter(|_| !command.background && ended >= command.began);
        let command = RecordedCommand { background: true, ended, ..command };
        lock(&self.commands).push(Arc::new(RunningCommand {
            command,
            row: row.into(),
            cut_off: true,
        }));
    }

    /// Registers a command. Also returns the reason, if the command's changes will not be found.
    pub fn begin(
        &self,
        recorder: &Recorder,
        command: RecordedCommand,
    ) -> (Arc<RunningCommand>, Option<anyhow::Error>) {
        let running = Arc::new(RunningCommand { command, row: OnceLock::new(), cut_off: false });
        // From here on, those who log their own edits scan around them.
        lock(&self.commands).push(running.clone());
        let begun = self.scan_then(recorder, |snapshot| {
            let RecordedCommand { author, named, background, .. } = &running.command;
            let (author, named, began) = (author.clone(), named.clone(), Some(snapshot.scanned_at));
            let saved = RecordedCommand {
                author,
                named,
                background: *background,
                began,
                ended: None,
                targets: CommandTargets::default(),
            };
            let row = recorder.snapshots.commit(Durability::Process, |database| {
                saved
                    .author
                    .scopes
                    .iter()
                    .take(1)
                    .try_for_each(|scope| snapshot.note_use(database, &scope.session))?;
                let mut insert =
                    database.prepare_cached("INSERT INTO commands VALUES (NULL, ?)")?;
                Ok(insert.insert([serde_json::to_string(&saved)?])?)
            })?;
            running.row.get_or_init(|| row);
            Ok(())
        });
        if begun.is_err() {
            self.remove(&running);
        }
        (running, begun.err())
    }

    /// Logs a command's last edits. Returns the reason, if the command's changes could not be
    /// found.
    pub fn end(&self, recorder: &Recorder, running: &Arc<RunningCommand>) -> Option<anyhow::Error> {
        let row = *running.row.get()?;
        let scanned = self.scan_then(recorder, |_| {
            self.remove(running);
            Ok(())
        });
        self.remove(running);
        scanned.and(RecordedCommand::delete(&recorder.snapshots, row)).err()
    }

    pub fn scan(&self, recorder: &Recorder) {
        self.scan_then(recorder, |_| Ok(())).unwrap_or_else(|error| tracing::debug!("{error:#}"));
    }

    /// Returns those of the files of which the snapshot has no copy.
    pub fn uncovered(&self, mut paths: BTreeSet<&PathBuf>) -> BTreeSet<PathBuf> {
        if !paths.is_empty()
            && let Some(snapshot) = &lock(&self.state).snapshot
        {
            paths.retain(|path| !snapshot.covers(path));
        }
        paths.into_iter().cloned().collect()
    }

    /// Logs that an author's scopes lack a snapshot, so that no undo passes over them. Returns the
    /// warning, unless each of them has it already.
    pub fn note_failure(
        &self,
        snapshots: &Snapshots,
        author: &EditAuthor,
        error: &anyhow::Error,
    ) -> Option<String> {
        let note = without_snapshot(error);
        let is_new = snapshots.commit(Durability::Disk, |database| {
            let (mut log, mut is_new) = (LogWriter::new(database), false);
            for scope in &author.scopes {
                let seq = log.change_of(scope, [&self.top, &author.workspace])?;
                for mut change in log::changes(database, "seq = ?", [seq])? {
                    if !change.details.notes.contains(&note) {
                        change.details.notes.push(note.clone());
                        change.update(database)?;
                        is_new = true;
                    }
                }
            }
            if is_new {
                let (path, old, new) =
                    (self.top.0.clone(), FileVersion::Unknown, FileVersion::Unknown);
                let edit = log.add_edit(&FileEdit { path, old, new }, Attribution::Named)?;
                author.add_to_scopes(&mut log, edit, &self.top, |_| true)?;
            }
            Ok(is_new)
        });
        is_new.unwrap_or(true).then_some(note)
    }

    fn remove(&self, running: &Arc<RunningCommand>) {
        lock(&self.commands).retain(|other| !Arc::ptr_eq(other, running));
    }

    /// No other scan comes between this one and `then`.
    fn scan_then(
        &self,
        recorder: &Recorder,
        then: impl FnOnce(&FolderSnapshot) -> Result<()>,
    ) -> Result<()> {
        let request = self.requests.fetch_add(1, Ordering::SeqCst) + 1;
        let state = &mut *lock(&self.state);
        let mut attempt = || {
            if let Some(refusal) = &state.refusal {
                return Err(anyhow!("{refusal}"));
            }
            let snapshot = match &mut state.snapshot {
                Some(snapshot) => snapshot,
                none => none.insert(FolderSnapshot::load(
                    &recorder.snapshots,
                    &self.top.0,
                    self.repository.clone(),
                )?),
            };
            if state.served < request {
                let serves = self.requests.load(Ordering::SeqCst);
                self.scan_now(recorder, snapshot)?;
                state.served = serves;
            }
            Ok(())
        };
        let scanned = attempt();
        for cut_off in lock(&self.commands).extract_if(.., |running| running.cut_off) {
            let _ = cut_off.row.get().map(|row| RecordedCommand::delete(&recorder.snapshots, *row));
        }
        scanned.with_context(|| format!("cannot take a snapshot of {}", self.top.0.display()))?;
        state.snapshot.as_ref().map_or(Ok(()), then)
    }

    fn scan_now(&self, recorder: &Recorder, snapshot: &mut FolderSnapshot) -> Result<()> {
        let mut commands = lock(&self.commands).clone();
        commands.retain(|running| running.row.get().is_some());
        let commands = Vec::from_iter(commands.iter().map(|running| &running.command));
        let began = commands.iter().filter_map(|command| command.began).min();
        snapshot.scanned_at = snapshot.scanned_at.max(began.unwrap_or(SystemTime::UNIX_EPOCH));
        // The claims are read only after the walk, by when the writer of any file that it found has
        // claimed that file.
        let claims = std::cell::OnceCell::new();
        let wanted = |path: &Path| {
            let claims = claims.get_or_init(|| lock(&recorder.claims).clone());
            !commands.is_empty() && !claims.iter().any(|claimed| claimed.contains(path))
        };
        let log = |database: &Transaction<'_>, found: Vec<FoundEdit>| {
            let mut log = LogWriter::new(database);
            found
                .into_iter()
                .try_for_each(|found| self.attribute(recorder, &mut log, &commands, found))
        };
        snapshot.scan(self.size_limit.load(Ordering::Relaxed), wanted, log)
    }

    /// An edit belongs to the commands that name its file, or else to those in the foreground. It
    /// is certain for each scope that all of those share.
    fn attribute(
        &self,
        recorder: &Recorder,
        log: &mut LogWriter<'_>,
        commands: &[&RecordedCommand],
        FoundEdit { edit, ignored, appeared, untouched }: FoundEdit,
    ) -> Result<()> {
        let those = |fits: &dyn Fn(&RecordedCommand) -> bool| {
            Some(Vec::from_iter(commands.iter().copied().filter(|command| fits(command))))
                .filter(|some| !some.is_empty())
        };
        let naming =
            those(&|command| command.names(&edit.path) && !command.ended_before_change(&edit.path));
        // Python writes these whenever it runs, also where git is not told to ignore them.
        let is_bytecode = edit.path.parent().is_some_and(|above| above.ends_with("__pycache__"));
        if (untouched || is_bytecode) && naming.is_none() {
            return Ok(());
        }
        let explains = |command: &&RecordedCommand| command.targets.explains(&edit.path, &edit.new);
        let attribution = match &naming {
            Some(all) if all.iter().any(explains) => Attribution::Named,
            Some(_) => Attribution::Unnamed,
            None if ignored => Attribution::Incidental,
            None => Attribution::Unnamed,
        };
        let incidental = attribution == Attribution::Incidental;
        let likely = naming.or_else(|| those(&|command| !command.background));
        let is_certain = |scope: &Scope| {
            likely
                .as_ref()
                .is_some_and(|all| all.iter().all(|command| command.author.scopes.contains(scope)))
        };
        let seq = log.add_edit(&edit, attribution)?;
        for command in likely.as_deref().unwrap_or(commands) {
            command.author.add_to_scopes(log, seq, &self.top, is_certain)?;
        }
        // A log or a build's output changes again and again, and is worth one warning at most.
        let is_first = !incidental
            || ([&edit.old, &edit.new].contains(&&FileVersion::Unknown)
                && lock(&self.large_outputs).insert(edit.path.clone()));
        for command in likely.iter().flatten().filter(|_| is_first) {
            let mut unreported = lock(&recorder.unreported);
            let unreported = unreported.entry(command.author.agent.clone()).or_default();
            unreported.changed.extend((!incidental).then(|| edit.path.clone()));
            if edit.old == FileVersion::Unknown && !appeared {
                unreported.unrecoverable.insert(edit.path.clone());
            }
        }
        Ok(())
    }
}
