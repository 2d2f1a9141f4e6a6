//! The worktrees of subagents: making them, knowing what is in them, and removing them.
//!
//! Only `discard` deletes one that holds anything. Methods that are not `async` block.

mod attributes;
mod checkout;
mod combine;
mod create;
mod fork;
mod git_settings;
mod history;
mod ignored;
mod layer_files;
mod leftovers;
mod links;
mod locks;
mod portable;
mod pruning;
mod relocation;
mod removal;
mod sparse;
mod starting_work;
mod state;
mod store;
mod trash;
mod trees;
mod uncommitted;
mod upgrade;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use hermes_core::records::AgentSpec;
use hermes_home::create_private_dir;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::sync::lock;

pub use self::attributes::{Converters, GitOutput, PRESENT, TemporaryRepository};
pub use self::checkout::{CheckoutSpec, TEMPORARY_PREFIX};
pub use self::combine::CombinedTree;
pub use self::create::WorktreeSpec;
pub use self::git_settings::{GitSettings, GitUser};
pub use self::leftovers::head_of;
pub use self::locks::WorktreeLock;
use self::locks::WorktreeLocks;
pub use self::state::Worktree;
pub use self::store::{FileTree, TreeStore, WorkingTree};
use self::trash::Trash;
pub use self::trash::TrashLimits;
pub use self::trees::{SUBMODULE, TreeEntries};
use super::edit::{BlobFolder, FileEdit};
use super::layout::StorageLayout;
use super::repository::{Repository, RepositoryTrust};
use super::{SessionAgents, disk};

const STATES: &str = "worktrees";
const STORES: &str = "stores";

/// All worktrees of a home, with their object stores and the trash.
pub struct Worktrees {
    layout: StorageLayout,
    pub locks: Arc<WorktreeLocks>,
    pub trash: Trash,
    stores: Mutex<HashMap<PathBuf, Arc<TreeStore>>>,
    /// The files that the worktrees of one delegation start from.
    start_trees: Mutex<HashMap<String, Arc<Mutex<Option<FileTree>>>>>,
    /// This is held while an imported worktree is unpacked.
    unpacking: Mutex<()>,
}

impl Worktrees {
    pub fn new(layout: &StorageLayout) -> Self {
        let (locks, stores, start_trees, unpacking) = Default::default();
        Self {
            layout: layout.clone(),
            locks,
            trash: Trash::new(layout.trash()),
            stores,
            start_trees,
            unpacking,
        }
    }

    pub fn get(&self, session: &SessionId, id: &AgentId) -> Result<Option<Worktree>> {
        let mut found: Option<Worktree> = disk::load(&self.state_file(session, id))?;
        // The home may have been moved or copied, and a copy must never touch the original's
        // folder.
        found.iter_mut().for_each(|worktree| worktree.bounds.move_to(&self.layout.worktree(id)));
        Ok(found)
    }

    pub fn of_session(&self, session: &SessionId) -> Result<Vec<Worktree>> {
        let names = disk::names(&self.layout.join(STATES).join(session.as_str()));
        let ids = names.iter().filter_map(|name| name.strip_suffix(".json"));
        ids.filter_map(|id| self.get(session, &id.into()).transpose()).collect()
    }

    /// Lists the unmerged worktrees of all sessions.
    pub fn unmerged_ids(&self) -> Result<Vec<AgentId>> {
        let unmerged = self.all()?.into_iter().filter(|worktree| !worktree.merged);
        let names = disk::names(&self.layout.worktrees()).into_iter();
        let folders = names.filter(|name| name.starts_with(AgentId::PREFIX)).map(AgentId::from);
        let ids = BTreeSet::from_iter(unmerged.map(|worktree| worktree.id).chain(folders));
        Ok(ids.into_iter().collect())
    }

    pub fn is_unmerged(&self, session: &SessionId, id: &AgentId) -> Result<bool> {
        Ok(self.get(session, id)?.is_some_and(|worktree| !worktree.merged))
    }

    /// Returns the nearest enclosing worktree that still exists. `None` stands for the user's own
    /// tree.
    pub fn parent(&self, session: &SessionId, within: &[AgentId]) -> Result<Option<Worktree>> {
        let found = within.iter().filter_map(|id| self.get(session, id).transpose());
        let nearest = found.collect::<Result<Vec<_>>>()?.into_iter().find(Worktree::is_present);
        nearest.map(|worktree| self.unpacked(worktree)).transpose()
    }

    /// This extends `SessionAgents::members`. A session also stands for unmerged work whose enclosing
    /// worktree is gone.
    pub fn members<'a>(&self, family: &'a SessionAgents, id: &str) -> Result<Vec<&'a AgentSpec>> {
        let (session, mut members) = (family.session.id(), family.members(id));
        for spec in family.nested().filter(|_| id == session.as_str()) {
            if let Some(worktree) = self.get(session, &spec.id)?.filter(|w| !w.merged)
                && !worktree.within.iter().any(|id| {
                    self.get(session, id).is_ok_and(|w| w.is_some_and(|w| w.is_present()))
                })
            {
                members.push(spec);
            }
        }
        Ok(members)
    }

    /// Returns those of `ids` that have a worktree to merge, each with its present result.
    pub fn unmerged(&self, session: &SessionId, ids: &[AgentId]) -> Result<Vec<Worktree>> {
        let found = ids.iter().filter_map(|id| self.get(session, id).transpose());
        let mut found = found.collect::<Result<Vec<_>>>()?;
        found.retain(|worktree| !worktree.merged);
        found.into_iter().map(|worktree| self.refresh(worktree)).collect()
    }

    /// Returns the worktree with the files that it has now as its result.
    pub fn refresh(&self, worktree: Worktree) -> Result<Worktree> {
        if !worktree.is_present() {
            if let Ok(store) = self.store(&worktree.repository) {
                store.restore_pruned(&worktree)?;
            }
            return Ok(worktree);
        }
        let worktree = self.unpacked(worktree)?;
        self.refresh_as(worktree.working_tree(), worktree)
    }

    fn refresh_as(&self, working: WorkingTree, worktree: Worktree) -> Result<Worktree> {
        let store = self.store(&worktree.repository)?;
        store.restore_pruned(&worktree)?;
        let result =
            sparse::without_cone_changes(&store, &worktree, store.capture(&working, u64::MAX)?)?;
        uncommitted::put_back(&store, Worktree { result, ..worktree })
    }

    /// Saves the present files of an unmerged worktree as its result, and returns their version.
    /// The caller holds its lock.
    pub fn capture(&self, session: &SessionId, id: &AgentId) -> Result<Option<String>> {
        let found = self.unmerged(session, std::slice::from_ref(id))?.pop();
        found.map(|worktree| self.save(&worktree).map(|()| worktree.version())).transpose()
    }

    pub fn save(&self, worktree: &Worktree) -> Result<()> {
        disk::save(&self.state_file(&worktree.session, &worktree.id), worktree)
    }

    pub fn store(&self, repository: &Repository) -> Result<Arc<TreeStore>> {
        let (mut stores, folder) = (lock(&self.stores), self.store_folder(repository));
        let known = stores.get(&folder).filter(|store| store.repository == *repository);
        if let Some(store) = known.filter(|_| folder.exists()) {
            return Ok(store.clone());
        }
        let top = repository.top.display();
        anyhow::ensure!(
            repository.objects().is_dir(),
            "the repository at {top} is gone; put it back there first"
        );
        create_private_dir(&folder)?;
        let store =
            Arc::new(TreeStore::open(folder.clone(), repository.clone(), self.layout.clone())?);
        stores.insert(folder, store.clone());
        Ok(store)
    }

    pub fn repository(&self, workspace: &Path, trust: RepositoryTrust) -> Result<Repository> {
        Repository::containing(&self.layout, workspace, trust)?.with_context(|| {
            format!("{} is not in a git repository; run `git init` there", workspace.display())
        })
    }

    /// Returns how the user's files differ now from `before`, with the contents in `blobs`.
    pub fn project_since(
        &self,
        repository: &Repository,
        before: &FileTree,
        blobs: &BlobFolder,
    ) -> Result<Vec<FileEdit>> {
        let store = self.store(repository)?;
        let excludes = GitSettings::read(repository, &GitUser::default())?.excludes;
        let now = store.capture(&store.project(excludes), u64::MAX)?;
        Ok(store.fetch(store.compare(before, &now, &repository.top)?, blobs)?.0)
    }

    /// Drops the start trees that are cached for a session that has become idle.
    pub fn release_session(&self, session: &SessionId) {
        lock(&self.start_trees).retain(|key, _| !key.starts_with(session.as_str()));
    }

    fn all(&self) -> Result<Vec<Worktree>> {
        let sessions = disk::names(&self.layout.join(STATES)).into_iter();
        Ok(sessions
            .map(|session| self.of_session(&session.into()))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    fn store_folder(&self, repository: &Repository) -> PathBuf {
        self.layout.join(STORES).join(store::digest(&repository.top))
    }

    fn state_file(&self, session: &SessionId, id: &AgentId) -> PathBuf {
        self.layout.join(STATES).join(session.as_str()).join(format!("{id}.json"))
    }
}
