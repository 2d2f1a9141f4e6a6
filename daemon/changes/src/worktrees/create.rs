//! Giving a subagent a worktree: whether it can have one, and which files it starts with.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hermes_backend::can_mount_worktrees;
use hermes_core::scope::EnteredWorktree;
use hermes_home::config::Config;
use hermes_home::worktree::{BOUNDS_FILE, WorktreeBounds, WorktreeOrigin, setup_advice};
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::subagent::{StartingWork, Task};
use hermes_sys::sync::lock;

use super::{
    CheckoutSpec, Converters, FileTree, GitSettings, GitUser, TreeStore, WorkingTree, Worktree,
    Worktrees,
};
use crate::{disk, list_paths};

/// What a worktree is to start from.
#[derive(Clone, Default)]
pub struct WorktreeSpec {
    pub id: AgentId,
    pub session: SessionId,
    pub user: GitUser,
    /// The session's directory.
    pub workspace: PathBuf,
    pub within: Vec<AgentId>,
    /// It starts with the work of these subagents, the earliest first.
    pub sources: Vec<AgentId>,
    /// It also starts with this work of other sessions.
    pub starts_from: Vec<StartingWork>,
    /// It replaces its sources, and starts with their conflicts.
    pub reconciles: bool,
    /// Worktrees with one key start from the same state of the parent's files.
    pub shared: Option<String>,
    /// The bytes of the parent's files that may be stored.
    pub size_limit: u64,
}

impl Worktrees {
    /// Fails if a task asks for a worktree that it cannot have. Returns advice on a `setup` that is
    /// missing.
    pub fn check_tasks(
        &self,
        tasks: &[Task],
        workspace: &Path,
        env: &Env,
        config: &Config,
    ) -> Result<Option<String>> {
        let Some(index) = tasks.iter().position(|task| task.worktree == Some(true)) else {
            return Ok(None);
        };
        let possible = || {
            let bounds = WorktreeBounds::containing(&self.layout.home, workspace)?;
            let workspace = bounds.as_ref().map_or(workspace, |bounds| &bounds.workspace);
            self.check_possible(workspace, env, config)?;
            let repository = self.repository(workspace, GitUser::of(env, config).trust)?;
            let lacks_setup = |task: &Task| task.worktree == Some(true) && task.setup.is_none();
            let advice = tasks
                .iter()
                .any(lacks_setup)
                .then(|| setup_advice(&repository.top, workspace, env));
            Ok(advice
                .flatten()
                .filter(|_| !can_mount_worktrees(&self.layout.home, config, &repository.top)))
        };
        let refuse = |cause: anyhow::Error| {
            Error::invalid(format!("nothing was spawned: task {index}: worktree: {cause:#}"))
        };
        Ok(possible().map_err(refuse)?)
    }

    /// Fails if the folder cannot have a worktree.
    pub fn check_possible(&self, workspace: &Path, env: &Env, config: &Config) -> Result<()> {
        let (terminal, backend) = (&config.terminal, &config.terminal.backend);
        ensure!(
            terminal.works_in_host_folder(),
            "the `{backend}` backend has no worktrees; use local or sandbox"
        );
        hermes_home::git::check_version()?;
        self.repository(workspace, GitUser::of(env, config).trust).map(drop)
    }

    /// Returns `None` if the subagent has no worktree now. The caller holds its lock.
    pub fn enter(
        &self,
        session: &SessionId,
        id: &AgentId,
        config: &Config,
    ) -> Result<Option<EnteredWorktree>> {
        let Some(worktree) = self.get(session, id)?.filter(Worktree::is_present) else {
            return Ok(None);
        };
        let worktree = self.unpacked(worktree)?;
        let file = worktree.bounds.folder().join(BOUNDS_FILE);
        let mut bounds = disk::load(&file)?.unwrap_or(worktree.bounds);
        let moved_from = bounds.former.last().filter(|_| bounds.has_moved).cloned();
        // The kernel or the config may have changed its mind since the worktree was made.
        let mounted = (bounds.mounted || !bounds.layers.is_empty())
            && can_mount_worktrees(&self.layout.home, config, &bounds.project);
        if bounds.has_moved || bounds.mounted != mounted {
            (bounds.has_moved, bounds.mounted) = (false, mounted);
            disk::save(&file, &bounds)?;
        }
        Ok(Some(EnteredWorktree { folder: bounds.own_workspace(), is_new: false, moved_from }))
    }

    /// Makes a worktree, or makes it anew for a subagent that goes on after its first one is gone.
    /// The caller holds its lock.
    pub fn create(&self, mut spec: WorktreeSpec, config: &Config) -> Result<EnteredWorktree> {
        let repository = self.repository(&spec.workspace, spec.user.trust)?;
        let (store, settings) =
            (self.store(&repository)?, GitSettings::read(&repository, &spec.user)?);
        let earlier = self.get(&spec.session, &spec.id)?;
        let mut sources = self.unmerged(&spec.session, &spec.sources)?;
        if let Some(first) = sources.first().filter(|_| spec.reconciles) {
            spec.within.clone_from(&first.within);
        }
        // It is read before the parent's files, so that work which lands meanwhile is in one of them.
        let starting = self.starting_work(&store, &spec.starts_from)?;
        let parent = self.parent(&spec.session, &spec.within)?;
        let parent = parent
            .as_ref()
            .map_or_else(|| store.project(settings.excludes.clone()), Worktree::working_tree);
        let commit = repository.head()?;
        let key = spec.shared.filter(|_| earlier.is_none()).map(|key| format!("{key} {commit:?}"));
        let present = self.parents_files(&store, &parent, key, spec.size_limit)?;

        let converters = Converters::new(&store, &settings, false, None);
        let (mut base, mut inherited) = starting.base(&store, &converters, present)?;
        if !spec.reconciles {
            let conflicts;
            (base, conflicts) = converters.combine_all(&base, &sources)?;
            ensure!(
                conflicts.is_empty(),
                "the work that it starts from conflicts in {}; land that with `{HERMES} merge \
                 --reconcile`, and resume this subagent",
                list_paths(&conflicts, Path::new(""))
            );
            for source in std::mem::take(&mut sources) {
                inherited.push((
                    source.id.clone(),
                    list_paths(self.changed_paths(&source)?, &source.bounds.own),
                ));
            }
        }
        let original = starting.original();
        let runs = earlier.clone().map(Worktree::into_runs).unwrap_or_default();
        // It starts with its own earlier work, if the merge of that was undone.
        let own = earlier.or(starting.continued).filter(|earlier| !earlier.merged);
        let own = Vec::from_iter(own);
        let files = converters.combine_all(&base, if own.is_empty() { &sources } else { &own })?.0;
        let mut checkout = store.check_out(CheckoutSpec {
            id: &spec.id,
            user: &spec.user,
            settings: &settings,
            workspace: &spec.workspace,
            parent: &parent,
            files: &files,
            start: WorktreeOrigin { commit, inherited, original },
        })?;
        // A crash may have left one that was never entered, but only a look at it could tell.
        if self.layout.worktree(&spec.id).exists() {
            self.trash.put(&self.layout.worktree(&spec.id), &spec.session, true, Vec::new())?;
        }
        checkout.move_into_place()?;
        let copied = match can_mount_worktrees(&self.layout.home, config, &repository.top) {
            true => store.share_ignored(&parent, &files, &mut checkout.bounds, spec.user.trust)?,
            false => Default::default(),
        };
        let worktree = Worktree {
            replaces: sources.into_iter().map(|source| (source.id, source.result)).collect(),
            id: spec.id,
            session: spec.session,
            user: spec.user,
            within: spec.within,
            result: FileTree { left_out: Default::default(), ..files },
            checked_out: true,
            merged: false,
            earlier: runs,
            trashed_as: None,
            branch_commit: None,
            put_back: Vec::new(),
            repository,
            bounds: checkout.bounds,
            base,
            included: checkout.included,
            copied,
            large_files: checkout.large_files,
        };
        self.save(&worktree)?;
        Ok(EnteredWorktree {
            folder: worktree.bounds.own_workspace(),
            is_new: true,
            moved_from: None,
        })
    }

    /// Returns the files that its unmerged runs changed, by their paths in its folder.
    pub fn changed_paths(
        &self,
        worktree: &Worktree,
    ) -> Result<std::collections::BTreeSet<PathBuf>> {
        let store = self.store(&worktree.repository)?;
        let runs = worktree
            .open_runs()
            .map(|(_, base, result)| store.compare(base, result, &worktree.bounds.own));
        Ok(runs.collect::<Result<Vec<_>>>()?.into_iter().flatten().map(|edit| edit.path).collect())
    }

    fn parents_files(
        &self,
        store: &TreeStore,
        parent: &WorkingTree,
        key: Option<String>,
        size_limit: u64,
    ) -> Result<FileTree> {
        let Some(key) = key else { return store.capture(parent, size_limit) };
        let cell = lock(&self.start_trees).entry(key).or_default().clone();
        let mut shared = lock(&cell);
        match &*shared {
            Some(files) => Ok(files.clone()),
            None => Ok(shared.insert(store.capture(parent, size_limit)?).clone()),
        }
    }
}
