//! Which worktrees the ids of a merge stand for.

use std::collections::BTreeSet;

use anyhow::Result;
use hermes_core::records::AgentSpec;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::Merged;

use crate::SessionAgents;
use crate::worktrees::Worktrees;

/// A subagent that is named is taken however it ended; of a delegation, only what succeeded. Also
/// gives all worktrees that the merge reads or changes.
pub fn choose(
    worktrees: &Worktrees,
    family: &SessionAgents,
    ids: &[String],
    outcome: &mut Merged,
) -> Result<(Vec<AgentId>, BTreeSet<AgentId>)> {
    let (session, mut chosen) = (family.session.id(), Vec::new());
    let is_open = |id: &AgentId| worktrees.is_unmerged(session, id);
    for id in ids {
        let members = worktrees.members(family, id)?;
        for AgentSpec { id, .. } in family.nested().filter(|_| id == session.as_str()) {
            if is_open(id)? && !members.iter().any(|member| member.id == *id) {
                outcome.notes.push(format!(
                    "{id} was left out, as its worktree lies within another; name it to merge it."
                ));
            }
        }
        for spec in members.into_iter().filter(|spec| spec.worktree) {
            let (named, reconciles) = (spec.id.as_str() == id, !spec.reconciles.is_empty());
            if reconciles && id == session.as_str() {
                continue;
            }
            family.check_ended(&spec.id)?;
            if family.has_succeeded(&spec.id) || (named && !reconciles) {
                chosen.push(spec.id.clone());
            } else if is_open(&spec.id)? {
                let (id, status) = (&spec.id, family.state(&spec.id)?.status);
                let advice =
                    if reconciles { "resume or discard it" } else { "name it to merge it" };
                outcome.notes.push(format!(
                    "{id} was left out, as it did not succeed ({status}); {advice}."
                ));
            }
        }
    }
    let settled = resolve_reconcilers(worktrees, family, &chosen, true)?;
    let is_live = |id: &&AgentId| family.state(id).is_ok_and(|state| state.is_live());
    let mut reconcilers = family.reconcilers().map(|spec| &spec.id);
    outcome.reconciler_id = reconcilers.rfind(|id| is_live(id) && settled.contains(id)).cloned();
    if outcome.reconciler_id.is_some() {
        return Ok(Default::default());
    }
    let (mut involved, mut open) = (BTreeSet::new(), settled.clone());
    while let Some(id) = open.pop() {
        family.check_ended(&id)?;
        open.extend(family.spec(&id)?.reconciles.iter().cloned());
        involved
            .extend(worktrees.get(session, &id)?.into_iter().flat_map(|worktree| worktree.within));
        involved.insert(id);
    }
    Ok((settled, involved))
}

/// Returns the unmerged ones of `chosen` and of their predecessors, with each reconciler that has
/// succeeded, or `also_live` is at work, in the place of those that it reconciles.
pub fn resolve_reconcilers(
    worktrees: &Worktrees,
    family: &SessionAgents,
    chosen: &[AgentId],
    also_live: bool,
) -> Result<Vec<AgentId>> {
    let is_open = |id: &AgentId| worktrees.is_unmerged(family.session.id(), id);
    let mut settled = Vec::new();
    for id in family.with_predecessors(chosen) {
        settled.extend(is_open(&id)?.then_some(id));
    }
    // The latest goes first, and the search repeats, since one may reconcile the work of another.
    while let Some(spec) = family.reconcilers().rev().find(|spec| {
        let live = also_live && family.state(&spec.id).is_ok_and(|state| state.is_live());
        spec.reconciles.iter().all(|id| settled.contains(id))
            && (live || (family.has_succeeded(&spec.id) && is_open(&spec.id).unwrap_or(false)))
    }) {
        settled.retain(|id| !spec.reconciles.contains(id) && *id != spec.id);
        settled.insert(0, spec.id.clone());
    }
    Ok(settled)
}
