//! Agents' changes to files: snapshots, undo, worktrees and merging.
//! It must not know of models, tools or running sessions.

mod binary_patch;
mod diff;
mod disk;
mod edit;
mod git;
mod layout;
mod merging;
mod overview;
mod patch;
mod pending_writes;
mod repository;
mod session_agents;
mod snapshots;
mod undo;
mod worktrees;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, RwLock};

use anyhow::{Context, Result};
use hermes_home::config::{Config, Settings};
use hermes_home::{Home, create_private_dir};
use hermes_journal::Journal;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{Undo, Undone};
use hermes_sys::tasks;

pub use self::diff::DiffOptions;
use self::edit::BlobFolder;
use self::layout::StorageLayout;
use self::merging::Merges;
pub use self::merging::{CheckEnv, MergeOutcome};
pub use self::overview::Overview;
pub use self::pending_writes::PendingWrite;
pub use self::session_agents::SessionAgents;
pub use self::snapshots::is_cache;
use self::undo::{ChangeSelector, UndoLog};
pub use self::undo::{
    CommandTargets, EditAuthor, HostAccess, RecordedChanges, Recording, Timeline,
};
pub use self::worktrees::{GitUser, WorktreeSpec};
use self::worktrees::{TrashLimits, Worktrees};

/// The entry point to a home's snapshots, undo log, worktrees and merges.
pub struct Changes {
    layout: StorageLayout,
    pub worktrees: Arc<Worktrees>,
    pub undo: Arc<UndoLog>,
    pub merges: Arc<Merges>,
    /// All work on the worktrees' stores holds the read lock. Shrinking takes the write lock, and
    /// so drops nothing in use.
    stores_in_use: RwLock<()>,
}

impl Changes {
    /// Brings what is stored up to date, and finishes what the last daemon left half done.
    /// `command_ends` says when the commands ended that it left running, by their agents.
    pub async fn start(
        home: &Home,
        journal: &Journal,
        command_ends: HashMap<AgentId, f64>,
    ) -> Result<Arc<Self>> {
        disk::protect_files_of(home);
        let layout = StorageLayout::of(home)?;
        let worktrees = Arc::new(Worktrees::new(&layout));
        let undo = Arc::new(UndoLog::new(&layout, worktrees.clone()));
        let merges = Arc::new(Merges::new(&layout, worktrees.clone(), undo.clone()));
        let changes =
            Arc::new(Self { layout, worktrees, undo, merges, stores_in_use: RwLock::default() });
        if changes.layout.join("").exists() || changes.layout.worktrees().exists() {
            // On a full disk the daemon must still start, so that room can be made.
            let recovered = changes.recover(journal, command_ends).await;
            recovered.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        Ok(changes)
    }

    /// Writes the unmerged worktrees of a home into a folder, as an export holds them.
    pub fn export_worktrees(home: &Home, target: &Path) -> Result<()> {
        worktrees_without_daemon(home)?.export(target)
    }

    /// Lists the subagents of a home whose work is unmerged.
    pub fn unmerged_worktrees(home: &Home) -> Result<Vec<AgentId>> {
        worktrees_without_daemon(home)?.unmerged_ids()
    }

    /// Runs `work` on a blocking thread to its end, even if nobody waits for it.
    pub fn run<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self) -> Result<T> + Send + 'static,
    {
        let changes = self.clone();
        let task = tasks::spawn_blocking(move || {
            let _in_use = changes.stores_in_use.read();
            work(&changes)
        });
        async { task.await.context("an internal error; see logs/hermesd.log")? }
    }

    /// Reverts a change. The id in `params` is a full id.
    pub fn undo(&self, family: &SessionAgents, params: &Undo) -> Result<Undone> {
        let scratch = BlobFolder(self.layout.temporary_folder()?);
        self.undo.undo(&ChangeSelector::new(family, &params.id), params, scratch)
    }

    /// Frees the memory held for a session that has become idle.
    pub fn release_session(&self, session: &SessionId) {
        self.undo.recorder.release_session(session);
        self.worktrees.release_session(session);
    }

    /// Deletes the worktrees and snapshots of a session that has been deleted.
    pub async fn forget(self: &Arc<Self>, session: &SessionId) {
        self.release_session(session);
        let session = session.clone();
        let forgotten = self.run(move |changes| {
            let had_worktrees = changes.worktrees.forget(&session)?;
            changes.merges.receipts.forget(&session)?;
            changes.undo.snapshots.forget(&session).map(|()| had_worktrees)
        });
        let changes = self.clone();
        let shrunk = match forgotten.await {
            Ok(true) => {
                let shrink =
                    move || changes.shrink_stores(u64::MAX).and(changes.drop_unused_history());
                tasks::spawn_blocking(shrink).await.unwrap_or(Ok(()))
            }
            other => other.map(drop),
        };
        shrunk.unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }

    /// Brings the trash, the stores and the snapshots back within their limits.
    pub fn enforce_limits_later(self: &Arc<Self>) {
        let changes = self.clone();
        tasks::spawn_blocking(move || {
            changes
                .enforce_limits()
                .unwrap_or_else(|error| tracing::warn!("cannot tidy up: {error:#}"))
        });
    }

    fn enforce_limits(&self) -> Result<()> {
        let config = Settings::load(&self.layout.home, &Default::default())?.config;
        self.worktrees.trash.enforce_limits(TrashLimits::of(&config))?;
        self.drop_unused_history()?;
        let size_limit = size_limit(&config);
        if self.worktrees.size_of_stores() > size_limit / 4 {
            self.shrink_stores(size_limit / 4)?;
        }
        if self.undo.snapshots.exist() {
            self.undo
                .snapshots
                .free_space(size_limit, self.worktrees.size_of_stores().min(size_limit / 4))?;
        }
        Ok(())
    }

    fn shrink_stores(&self, size_limit: u64) -> Result<()> {
        let Ok(_unused) = self.stores_in_use.try_write() else { return Ok(()) };
        self.worktrees.shrink_stores(size_limit)
    }

    fn drop_unused_history(&self) -> Result<()> {
        // The first look keeps nobody waiting.
        if !self.worktrees.unused_history()?.is_empty()
            && let Ok(_unused) = self.stores_in_use.try_write()
        {
            self.worktrees.unused_history()?.iter().try_for_each(|copy| disk::remove_tree(copy))?;
        }
        Ok(())
    }

    async fn recover(
        self: &Arc<Self>,
        journal: &Journal,
        command_ends: HashMap<AgentId, f64>,
    ) -> Result<()> {
        // They are listed now, so that what this daemon makes is not among them.
        let scratch = disk::names(&self.layout.scratch())
            .into_iter()
            .map(|name| self.layout.scratch().join(name));
        let leftovers = Vec::from_iter(scratch.chain(self.worktrees.unfinished_folders()));
        self.roll_back_writes();
        self.worktrees.upgrade()?;
        let moved = self.worktrees.find_relocation();
        for (old, new) in &moved.0 {
            journal.replace_folder(old, new).await?;
        }
        let open_turns = UndoLog::open_turns(&self.layout, journal).await;
        let recovered = self.run(move |changes| {
            changes.worktrees.adopt_imported()?;
            changes.undo.upgrade(&changes.layout, &open_turns)?;
            if !moved.0.is_empty() {
                changes.undo.relocate(|path| moved.apply(path))?;
                changes.worktrees.relocate(&moved)?;
            }
            changes.merges.receipts.finish_pending();
            if changes.undo.snapshots.exist() {
                changes.undo.recorder.recover(&command_ends)?;
                changes.undo.finish_plans()?;
            }
            Ok(())
        });
        let (recovered, changes) = (recovered.await, self.clone());
        tasks::spawn_blocking(move || {
            changes.undo.recorder.log_pending_edits();
            changes.undo.recorder.release_session(&SessionId::default());
            for path in leftovers {
                let _ = disk::remove(&path).and_then(|()| disk::remove_tree(&path));
            }
            changes.enforce_limits_later();
        });
        recovered
    }
}

/// Opens the worktrees of a home from a process that is not its daemon.
fn worktrees_without_daemon(home: &Home) -> Result<Worktrees> {
    disk::protect_files_of(home);
    let worktrees = Worktrees::new(&StorageLayout::of(home)?);
    if worktrees.needs_upgrade() {
        create_private_dir(&home.run())?;
        // An older daemon could not read its worktrees any more.
        let _lock = hermes_home::lock::acquire(home)?.with_context(|| {
            format!("an older daemon is running; `{HERMES} daemon restart` replaces it")
        })?;
        worktrees.upgrade()?;
    }
    Ok(worktrees)
}

/// Returns the bytes that snapshots may take.
pub fn size_limit(config: &Config) -> u64 {
    config.undo.max_size_mb.saturating_mul(1 << 20)
}

/// Makes the error for a request that does not fit the present state.
pub fn refusal(message: String) -> anyhow::Error {
    wrong_state(message).into()
}

/// Makes a refusal to which a hint can be added.
fn wrong_state(cause: String) -> Error {
    Error::new(Kind::WrongState, cause)
}

/// Displays a path relative to `top`, if it lies there.
fn display_path(path: &Path, top: &Path) -> String {
    path.strip_prefix(top).unwrap_or(path).display().to_string()
}

/// Lists the first few paths for a message, and says how many more there are.
pub fn list_paths(paths: impl IntoIterator<Item = impl AsRef<Path>>, top: &Path) -> String {
    const MAX_LISTED: usize = 20;
    let mut paths = paths.into_iter();
    let some = Vec::from_iter(
        paths.by_ref().take(MAX_LISTED).map(|path| display_path(path.as_ref(), top)),
    )
    .join(", ");
    match paths.count() {
        0 => some,
        more => format!("{some} and {more} more"),
    }
}
