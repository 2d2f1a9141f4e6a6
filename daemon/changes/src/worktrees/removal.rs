//! When worktrees go: to the trash after a merge, and for good if they are discarded or hold
//! nothing.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::tasks;

use super::checkout::{TEMPORARY_PREFIX, UNFINISHED_PREFIX};
use super::ignored::put_layers_in_place;
use super::leftovers::Leftovers;
use super::store::forget_index;
use super::{STATES, Worktree, Worktrees};
use crate::disk::{self, StoredPath};
use crate::wrong_state;

impl Worktrees {
    /// This is called when a subagent has ended. It returns the files that the subagent changed,
    /// and removes a worktree that holds nothing. The caller holds its lock.
    pub fn finish(&self, session: &SessionId, id: &AgentId) -> Result<BTreeSet<PathBuf>> {
        let Some(worktree) = self.get(session, id)?.filter(Worktree::is_present) else {
            return Ok(BTreeSet::new());
        };
        let mut worktree = self.refresh(worktree)?;
        let encloses = |other: &Worktree| !other.merged && other.within.contains(id);
        let leftovers = self.leftovers(&worktree)?;
        if worktree.has_changes()
            || leftovers.holds_work()
            || !worktree.replaces.is_empty()
            || self.of_session(session)?.iter().any(encloses)
        {
            self.save(&worktree)?;
            return self.changed_paths(&worktree);
        }
        // A staged file or an edit of a dependency is nothing to merge, but may be wanted back.
        if leftovers.has_objects || !leftovers.caches.is_empty() {
            self.move_to_trash(&mut worktree, leftovers)?;
        }
        if worktree.earlier.is_empty() {
            fs::remove_file(self.state_file(session, id))?;
        } else {
            (worktree.checked_out, worktree.merged) = (false, true);
            self.save(&worktree)?;
        }
        // The subagent's result need not wait for this.
        if let Some(folder) = self.set_aside(&worktree)? {
            tasks::spawn_blocking(move || disk::remove_tree(&folder));
        }
        Ok(BTreeSet::new())
    }

    /// Whether deleting it would lose anything. It has just been refreshed.
    pub fn holds_work(&self, worktree: &Worktree) -> Result<bool> {
        Ok(worktree.has_changes() || self.leftovers(worktree)?.holds_work())
    }

    pub fn leftovers(&self, worktree: &Worktree) -> Result<Leftovers> {
        if !worktree.is_present() {
            return Ok(Leftovers::default());
        }
        let parent = self.parent(&worktree.session, &worktree.within)?;
        let top = parent.as_ref().map_or(&worktree.bounds.project, |parent| &parent.bounds.own);
        self.store(&worktree.repository)?.leftovers(worktree, top)
    }

    /// Moves the worktrees of merged runs to the trash, and says what was not merged. It may be
    /// called again after a crash. Their results stay in the store, for an undo.
    pub fn retire_merged(
        &self,
        session: &SessionId,
        runs: &[(AgentId, usize)],
        branch_commit: Option<&str>,
    ) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for (id, run) in runs {
            let Some(mut worktree) = self.get(session, id)? else { continue };
            if worktree.merged || worktree.earlier.len() != *run {
                continue;
            }
            worktree.earlier.iter_mut().for_each(|run| run.merged = true);
            if worktree.is_present() {
                let now = self.refresh(worktree.clone());
                if !now.is_ok_and(|now| {
                    now.result.has_same_files(&worktree.result) && now.check_mergeable().is_ok()
                }) {
                    notes.push(format!("The worktree of {id} was edited meanwhile, so it stays; `{HERMES} merge {id}` lands the rest."));
                    worktree.close_run();
                    self.save(&worktree)?;
                    continue;
                }
                let leftovers = self.leftovers(&worktree).unwrap_or_else(|error| Leftovers {
                    kinds: vec![format!("whatever git ignores ({error:#})")],
                    ..Leftovers::default()
                });
                notes.extend(self.move_to_trash(&mut worktree, leftovers)?);
            }
            worktree.branch_commit = branch_commit.map(Into::into);
            self.save(&Worktree { checked_out: false, merged: true, ..worktree })?;
        }
        Ok(notes)
    }

    /// Returns a note on the leftovers, if there are any.
    fn move_to_trash(
        &self,
        worktree: &mut Worktree,
        leftovers: Leftovers,
    ) -> Result<Option<String>> {
        let described = leftovers.described();
        let Leftovers { kinds, caches, .. } = leftovers;
        let checkout = Path::new(worktree.bounds.own.file_name().unwrap_or_default());
        let caches = caches.into_iter().map(|cache| StoredPath(checkout.join(cache.0))).collect();
        put_layers_in_place(&worktree.bounds);
        let name = self.trash.put(
            worktree.bounds.folder(),
            &worktree.session,
            !kinds.is_empty(),
            caches,
        )?;
        forget_index(&self.store_folder(&worktree.repository), worktree.id.as_str());
        let note = (!described.is_empty()).then(|| {
            let place = self.trash.folder.join(&name).join(checkout);
            format!(
                "Not merged from {}: {}. Its worktree is in the trash: {}",
                worktree.id,
                described.join("; "),
                place.display()
            )
        });
        worktree.trashed_as = Some(name);
        Ok(note)
    }

    /// Returns the worktree's git folder, if that still exists in place or in the trash.
    pub fn git_dir_of(&self, worktree: &Worktree) -> Option<PathBuf> {
        let trashed = worktree.trashed_as.as_ref().zip(worktree.bounds.own.file_name());
        let trashed = trashed.map(|(name, checkout)| self.trash.folder.join(name).join(checkout));
        let top = if worktree.is_present() { Some(worktree.bounds.own.clone()) } else { trashed };
        top.map(|top| top.join(".git"))
            .filter(|git_dir| disk::OpenFolder::open(&git_dir.join("objects")).is_ok())
    }

    /// Marks runs as merged or unmerged after an undo. The work in a folder that is there is
    /// unmerged, whatever happens to the rest.
    pub fn mark(
        &self,
        session: &SessionId,
        id: &AgentId,
        runs: &[(AgentId, usize)],
        merged: bool,
    ) -> Result<()> {
        let Some(mut worktree) = self.get(session, id)? else { return Ok(()) };
        let is_present = worktree.is_present();
        for (_, number) in runs.iter().filter(|(owner, _)| owner == id) {
            match worktree.earlier.get_mut(*number) {
                Some(run) => run.merged = merged,
                None if is_present => {}
                None => worktree.merged = merged,
            }
        }
        // It has work to merge again, of which its latest run is no part.
        if worktree.merged && worktree.earlier.iter().any(|run| !run.merged) {
            worktree.close_run();
            worktree.merged = false;
        }
        self.save(&worktree)
    }

    /// Deletes the unmerged worktrees among `ids`, and returns their ids. The caller holds their
    /// locks.
    pub fn discard(&self, session: &SessionId, ids: Vec<AgentId>) -> Result<Vec<AgentId>> {
        let mut discarded = Vec::new();
        for id in ids {
            if let Some(worktree) = self.get(session, &id)?.filter(|worktree| !worktree.merged) {
                self.remove(&worktree)?;
                discarded.push(id);
            }
        }
        Ok(discarded)
    }

    /// Deletes a worktree with all that is in it. This needs no free space.
    pub(super) fn remove(&self, worktree: &Worktree) -> Result<()> {
        fs::remove_file(self.state_file(&worktree.session, &worktree.id))?;
        let aside =
            self.set_aside(worktree).unwrap_or_else(|_| Some(self.layout.worktree(&worktree.id)));
        aside.iter().try_for_each(|folder| disk::remove_tree(folder))
    }

    /// Gives its folder a name under which the next start deletes it.
    fn set_aside(&self, worktree: &Worktree) -> Result<Option<PathBuf>> {
        forget_index(&self.store_folder(&worktree.repository), worktree.id.as_str());
        let (folder, name) = (
            self.layout.worktree(&worktree.id),
            format!("{UNFINISHED_PREFIX}{:08x}", fastrand::u32(..)),
        );
        if !folder.exists() {
            return Ok(None);
        }
        hermes_home::create_private_dir(&self.layout.scratch())?;
        let aside = self.layout.scratch().join(name);
        fs::rename(folder, &aside)?;
        Ok(Some(aside))
    }

    /// Fails if deleting the session would lose work.
    pub fn check_all_merged(&self, session: &SessionId) -> Result<()> {
        for worktree in self.of_session(session)?.into_iter().filter(|w| !w.merged) {
            let id = worktree.id.clone();
            if self.refresh(worktree).and_then(|now| self.holds_work(&now)).unwrap_or(true) {
                let cause = format!("session {session} has unmerged work, in the worktree of {id}");
                let effect = format!("lands it, and `{HERMES} discard {session}` drops it");
                return Err(wrong_state(cause)
                    .with_hint(format!("merge {session}"), effect)
                    .into());
            }
        }
        Ok(())
    }

    /// Removes the worktrees of a deleted session. Returns true if it had a worktree.
    pub fn forget(&self, session: &SessionId) -> Result<bool> {
        let worktrees = self.of_session(session)?;
        worktrees.iter().try_for_each(|worktree| self.remove(worktree))?;
        let _ = fs::remove_dir(self.layout.join(STATES).join(session.as_str()));
        self.trash.forget(session)?;
        Ok(!worktrees.is_empty())
    }

    /// Lists the folders that a daemon was making or using for itself when it ended.
    pub fn unfinished_folders(&self) -> Vec<PathBuf> {
        let names = disk::names(&self.layout.worktrees()).into_iter();
        let names = names.filter(|name| {
            name.starts_with(TEMPORARY_PREFIX) || name.starts_with(UNFINISHED_PREFIX)
        });
        names.map(|name| self.layout.worktrees().join(name)).collect()
    }
}
