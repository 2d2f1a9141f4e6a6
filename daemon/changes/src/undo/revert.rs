//! Choosing the change that an id stands for, and taking it back. That is a change like any other,
//! so it can be undone in turn.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use hermes_core::scope::Scope;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{ChangeKind, LeftBecause, LeftFile, Undo, Undone};

use super::UndoLog;
use super::log::{self, Change, ChangeDetails, LoggedEdit};
use super::plan::UndoPlan;
use crate::edit::BlobFolder;
use crate::session_agents::still_live;
use crate::{SessionAgents, display_path, list_paths, patch, refusal, wrong_state};

/// Which changes an id stands for.
pub struct ChangeSelector {
    id: String,
    pub session: SessionId,
    /// The subject of the changes in place that are meant.
    subject: Option<String>,
    /// The merges of these subagents are meant.
    members: Vec<AgentId>,
    /// The scopes that may still get edits.
    unfinished: Vec<Scope>,
}

impl ChangeSelector {
    /// `id` is a full id.
    pub fn new(family: &SessionAgents, id: &str) -> Self {
        let members = family.members(id);
        let subject = match members[..] {
            [spec] if spec.id.as_str() == id => family.own_scope(spec).map(|scope| scope.subject),
            _ => Some(id.to_owned()),
        };
        Self {
            id: id.into(),
            session: family.session.id().clone(),
            subject,
            members: members.iter().map(|spec| spec.id.clone()).collect(),
            unfinished: family.unfinished_scopes(),
        }
    }

    /// An undo must be named, so that undoing a session again goes further back.
    pub fn includes(&self, change: &Change) -> bool {
        match change.details.kind {
            _ if self.names(change) => true,
            ChangeKind::Undo => false,
            kind if self.is_session() => kind != ChangeKind::Subagent,
            ChangeKind::Merge => change.details.lands.iter().any(|id| self.members.contains(id)),
            _ => self.subject.as_ref() == Some(&change.subject),
        }
    }

    pub fn is_session(&self) -> bool {
        self.id == self.session.as_str()
    }

    /// For a merge of several subagents, keeps the edits of those that are meant.
    fn narrow(&self, change: &Change, members: &mut Vec<LoggedEdit>) -> Result<()> {
        let ChangeDetails { files_of, top, .. } = &change.details;
        if files_of.is_empty() || self.is_session() || self.names(change) {
            return Ok(());
        }
        let owners = |member: &LoggedEdit| change.details.owners(&member.edit.path).into_iter();
        members.retain(|member| owners(member).any(|id| self.members.contains(id)));
        let shared =
            members.iter().filter(|member| owners(member).any(|id| !self.members.contains(id)));
        let shared = list_paths(shared.map(|member| &member.edit.path), &top.0);
        if shared.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "nothing was undone, since {} was merged together with other work in {shared}",
            self.id
        );
        let effect = "takes back that whole merge, and you can then merge the rest again";
        Err(wrong_state(cause).with_hint(format!("undo {}", change.id), effect).into())
    }

    fn names(&self, change: &Change) -> bool {
        change.id.as_str() == self.id
    }

    fn is_unfinished(&self, change: &Change) -> bool {
        self.unfinished
            .iter()
            .any(|scope| scope.subject == change.subject && scope.run == change.run)
    }
}

impl UndoLog {
    pub fn undo(
        &self,
        selection: &ChangeSelector,
        params: &Undo,
        scratch: BlobFolder,
    ) -> Result<Undone> {
        self.recorder.log_pending_edits();
        let (history, id) = (self.history(&selection.session)?, &selection.id);
        let request = params.request_id.as_deref();
        if let Some((undo, _)) =
            history.iter().find(|(change, _)| change.answers(ChangeKind::Undo, request))
        {
            let target =
                history.iter().find(|(change, _)| Some(&change.id) == undo.details.undoes.as_ref());
            return Ok(Undone {
                undone_id: undo.details.undoes.clone().unwrap_or_default(),
                kind: target.map(|(target, _)| target.details.kind).unwrap_or_default(),
                change_id: Some(undo.id.clone()),
                files: patch::files(
                    &*self.snapshots,
                    &Self::net_edits(&self.members(undo)?, &undo.details.top.0).0,
                    &undo.details.top.0,
                )?,
                notes: undo.details.notes.clone(),
                ..Undone::default()
            });
        }
        let included = history.iter().filter(|(change, _)| selection.includes(change));
        if included.clone().any(|(change, _)| selection.is_unfinished(change)) {
            let id = if id.starts_with(hermes_proto::ids::ChangeId::PREFIX) {
                selection.session.as_str()
            } else {
                id
            };
            return Err(still_live(id, "is still at work"));
        }
        let mut open = included.filter(|(change, is_open)| *is_open || selection.names(change));
        let Some((target, _)) = open.next() else {
            return Err(refusal(format!(
                "{id} has nothing to undo. It has changed no file on this machine, or has been \
                 undone, or its record has made room for newer ones."
            )));
        };
        let force = params.force == Some(true);
        let mut members = self.members(target)?;
        members.retain(|member| !member.undone || selection.names(target));
        let top = &target.details.top.0;
        selection.narrow(target, &mut members)?;
        let files =
            Vec::from_iter(members.iter().filter(|member| member.edit.path != *top).cloned());
        // Siblings that take turns in one file must not stand in each other's way.
        let later = match (target.details.kind, files.first()) {
            (ChangeKind::Subagent | ChangeKind::Delegation, Some(first)) => {
                self.snapshots.query(|database| log::versions_since(database, first.seq))?
            }
            _ => HashMap::new(),
        };
        let mut plan = UndoPlan::new(&files, &*self.snapshots, &later, scratch, force)?;
        if params.keep_unnamed == Some(true) {
            let kept = plan.take_unnamed(&files);
            plan.left.extend(kept.into_iter().map(|path| (path, LeftBecause::Uncertain)));
        }
        if plan.edits.is_empty() && plan.refused.is_empty() {
            return Err(nothing_to_revert(target, &plan, open.next().map(|(change, _)| change)));
        }
        let left = |(path, cause): &(PathBuf, LeftBecause)| LeftFile {
            path: display_path(path, top),
            cause: *cause,
        };
        let mut done = Undone {
            undone_id: target.id.clone(),
            kind: target.details.kind,
            change_id: None,
            files: patch::files(&plan.blobs, &plan.edits, top)?,
            refused: plan.refused.iter().map(|path| display_path(path, top)).collect(),
            left: plan.left.iter().map(left).collect(),
            unnamed: plan.unnamed(&files).iter().map(|path| display_path(path, top)).collect(),
            notes: target
                .details
                .notes
                .iter()
                .filter(|_| !target.subject.is_empty())
                .cloned()
                .collect(),
        };
        if params.dry_run == Some(true) {
            return Ok(done);
        }
        if !plan.refused.is_empty() && (params.partial != Some(true) || plan.edits.is_empty()) {
            let rest =
                if plan.edits.is_empty() { "" } else { "; --partial undoes the other files" };
            return Err(refusal(format!(
                "nothing was undone, since these files were changed after {}: {}{rest}; --force undoes those too",
                target.id,
                list_paths(&plan.refused, top)
            )));
        }
        let reverted = members.iter().filter(|member| member.certain || force);
        let details = ChangeDetails {
            request_id: params.request_id.clone(),
            notes: done.notes.clone(),
            ..undo_of(target, reverted)
        };
        let merges = self.merges_touched_by(&details)?;
        let _locked = self
            .worktrees
            .locks
            .acquire_blocking(merges.into_iter().flat_map(|merge| merge.details.lands))?;
        done.change_id =
            Some(self.apply(&target.session, details, (&plan.edits, &plan.blobs), None)?.id);
        Ok(done)
    }
}

/// Describes the undo of `target`. Undoing an undo also reverses what that one did to other edits.
pub(super) fn undo_of<'a>(
    target: &Change,
    reverted: impl Iterator<Item = &'a LoggedEdit>,
) -> ChangeDetails {
    let ChangeDetails { top, workspace, reverts, restores, .. } = target.details.clone();
    ChangeDetails {
        kind: ChangeKind::Undo,
        top,
        workspace,
        undoes: Some(target.id.clone()),
        reverts: reverted.map(|member| member.seq).chain(restores).collect(),
        restores: reverts,
        ..ChangeDetails::default()
    }
}

/// An older change is never taken instead, since the person meant this one.
fn nothing_to_revert(target: &Change, plan: &UndoPlan, earlier: Option<&Change>) -> anyhow::Error {
    let (id, top) = (&target.id, &target.details.top.0);
    let those = |causes: &[LeftBecause]| {
        let paths =
            plan.left.iter().filter(|(_, cause)| causes.contains(cause)).map(|(path, _)| path);
        Some(list_paths(paths, top)).filter(|names| !names.is_empty())
    };
    let uncovered =
        those(&[LeftBecause::NotCovered]).map(|names| format!("no snapshot had {names}"));
    let shared = those(&[LeftBecause::Uncertain, LeftBecause::EditedByOthers]).map(|names| {
        format!("somebody else may have changed {names}, which `{HERMES} undo {id} --force` takes back all the same")
    });
    let notes = target.details.notes.iter().filter(|_| !target.subject.is_empty());
    let notes = notes.map(|note| format!("{id} had no snapshot ({})", note.trim_end_matches('.')));
    let mut causes = Vec::from_iter(notes.chain(uncovered).chain(shared));
    if causes.is_empty() {
        causes.push(format!("{id} is already reverted"));
    }
    let error = wrong_state(format!("nothing was undone, since {}", causes.join(", and ")));
    match earlier {
        Some(Change { id, .. }) => {
            error.with_hint(format!("undo {id}"), "takes back the change before it").into()
        }
        None => error.into(),
    }
}
