//! Choosing the changes that an id stands for, and showing as much of them as fits an answer.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{Diff, DiffPart};

use super::patch::pairs;
use super::record::{Edit, Kept};
use super::{Changes, Family, family, listed, refusal};
use crate::journal::records::Spec;

/// For all patches of one answer, which must fit a message on the socket.
const LONGEST_PATCH: usize = 2 << 20;

impl Changes {
    /// The work that is in worktrees, and else what was changed in place. `id` is whole.
    pub async fn diff(self: &Arc<Self>, family: &Family, id: &str, room: u64) -> Result<Diff> {
        let (session, members) = (family.session.id().clone(), self.members(family, id)?);
        let (mut apart, mut notes) = (members.clone(), Vec::new());
        apart.retain(|spec| spec.worktree);
        if !id.starts_with(AgentId::PREFIX) {
            apart = self.as_merged(family, id, apart, &mut notes)?;
        }
        let apart = Vec::from_iter(apart.iter().map(|spec| (spec.id.clone(), spec.goal.clone())));
        let in_place = members.iter().find(|spec| !spec.worktree);
        let is_session = id == session.as_str();
        let key = match in_place {
            Some(spec) if !is_session && !family.within(spec).is_empty() => {
                let above = &family.within(spec)[0];
                return Err(refusal(format!("{id} works in the worktree of {above}; diff that")));
            }
            Some(spec) if !is_session => family::delegation(spec),
            _ => id,
        };
        // One snapshot covers all siblings, so only the file tools know whose a change is.
        let siblings = family.members(key).into_iter().filter(|spec| !spec.worktree).count();
        let own = in_place.filter(|spec| spec.id.as_str() == id && siblings > 1);
        let own =
            own.map(|spec| family.state(&spec.id).map(|state| state.run.files_changed.clone()));
        let own: Option<BTreeSet<String>> = own.transpose()?;
        let wants_record = apart.is_empty() || (in_place.is_some() && !is_session);
        let (span, id, key) = (self.span(key).await, id.to_owned(), key.to_owned());
        self.work(move |changes| {
            let mut page = Page { diff: Diff { notes, ..Diff::default() }, room: LONGEST_PATCH };
            for (agent, goal) in apart {
                let Some(worktree) = changes.worktree(&session, &agent)? else { continue };
                if worktree.merged && is_session {
                    continue;
                }
                let worktree = changes.refresh(worktree, room)?;
                let (store, top) = (changes.store(&worktree.repository)?, &worktree.fence.own);
                for (_, base, result) in worktree.open_runs() {
                    let mut draft = changes.draft()?;
                    let lost = store.fetch(store.compare(base, result, top)?, &mut draft)?;
                    page.diff.notes.extend(
                        (!lost.is_empty()).then(|| format!("Not shown: {}.", listed(&lost, top))),
                    );
                    page.add(
                        agent.as_str(),
                        Some(goal.clone()),
                        draft.folder(),
                        &draft.edits,
                        top,
                    )?;
                }
                let notes = &mut page.diff.notes;
                notes.extend(worktree.check_whole().err().map(|error| format!("{error}.")));
                notes.extend(worktree.merged.then(|| format!("{agent} has been merged.")));
            }
            let wants_record = wants_record || (is_session && page.diff.parts.is_empty());
            if !wants_record {
                return Ok(page.diff);
            }
            let live = span.map(|span| changes.so_far(&span, &key)).transpose()?;
            let fits = |kept: &Kept| {
                is_session || kept.record.subject == key || kept.record.id.as_str() == key
            };
            let kept = changes.records(&session).into_iter().find(fits);
            let (folder, edits, record) = match (&live, &kept) {
                (Some((draft, record)), _) => (draft.folder(), &draft.edits, record),
                (None, Some(Kept { folder, record })) => (&**folder, &record.edits, record),
                (None, None) => return Ok(page.diff),
            };
            let mut edits = edits.clone();
            if let Some(own) = own {
                edits.retain(|edit| own.contains(&*edit.path.0.to_string_lossy()));
                let note = format!(
                    "Its siblings shared its files; `hermes diff {key}` adds what commands changed."
                );
                page.diff.notes.push(note);
            }
            if is_session && live.is_none() {
                page.diff
                    .notes
                    .push(format!("This is the session's latest change, {}.", record.id));
            }
            page.diff.notes.extend(record.notes.iter().cloned());
            page.add(&id, None, folder, &edits, &record.top.0)?;
            Ok(page.diff)
        })
        .await
    }

    /// The work of a delegation or a session, each piece once, with notes on what `merge` leaves out.
    fn as_merged<'a>(
        &self,
        family: &'a Family,
        id: &str,
        members: Vec<&'a Spec>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<&'a Spec>> {
        let session = family.session.id();
        let repeats = |spec: &Spec| id == session.as_str() && !spec.reconciles.is_empty();
        let chosen = members.iter().filter(|spec| family.has_succeeded(&spec.id) && !repeats(spec));
        let chosen = Vec::from_iter(chosen.map(|spec| spec.id.clone()));
        let taken = self.settle(family, &chosen, false)?;
        let (mut shown, mut covered) = (Vec::new(), HashSet::new());
        for spec in family.reconcilers().rev() {
            if taken.contains(&spec.id) {
                let id = &spec.id;
                let names = Vec::from_iter(spec.reconciles.iter().map(AgentId::as_str)).join(", ");
                notes.push(format!("{id} has reconciled {names}, and is shown in their place."));
                shown.push(spec);
                covered.insert(id);
            }
            if covered.contains(&spec.id) {
                covered.extend(&spec.reconciles);
            }
        }
        let taken = HashSet::<&AgentId>::from_iter(&taken);
        for spec in members.into_iter().filter(|spec| !covered.contains(&spec.id)) {
            let (id, state) = (&spec.id, family.state(&spec.id)?);
            if !taken.contains(id) && self.is_unmerged(session, id)? {
                if repeats(spec) {
                    notes.push(format!(
                        "The reconciler {id} is not shown; name it to see its work."
                    ));
                    continue;
                } else if !state.is_live() && !family.has_succeeded(id) {
                    let status = state.status;
                    notes.push(format!(
                        "`merge` leaves out {id}, as it did not succeed ({status})."
                    ));
                }
            }
            shown.push(spec);
        }
        Ok(shown)
    }
}

struct Page {
    diff: Diff,
    room: usize,
}

impl Page {
    fn add(
        &mut self,
        id: &str,
        goal: Option<String>,
        folder: &Path,
        edits: &[Edit],
        top: &Path,
    ) -> Result<()> {
        let mut part = DiffPart { id: id.into(), goal, ..DiffPart::default() };
        for pair in pairs(folder, edits)? {
            let (file, patch) = pair.describe(folder, top)?;
            if patch.len() <= self.room {
                self.room -= patch.len();
                part.patch.push_str(&patch);
            } else {
                self.diff.truncated = true;
            }
            part.files.push(file);
        }
        self.diff.parts.push(part);
        Ok(())
    }
}
