//! Taking a recorded change back. That is a change like any other, so it can be undone in turn.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::{ChangeKind, Undo, Undone};

use super::record::{Draft, Kept, Record, content};
use super::span::OUTSIDE_GIT;
use super::{Changes, Family, disk, family, listed, patch, refusal, shown};

/// Which records an id stands for.
struct Wanted {
    id: String,
    session: SessionId,
    /// The delegation whose changes in place are meant.
    subject: Option<String>,
    /// Those whose merges are meant.
    members: Vec<AgentId>,
}

impl Changes {
    /// The id of `params` is whole.
    pub async fn undo(
        self: &Arc<Self>,
        family: &Family,
        params: Undo,
        room: u64,
    ) -> Result<Undone> {
        let (id, session) = (params.id.clone(), family.session.id().clone());
        let members = family.members(&id);
        let subject =
            members.iter().find(|spec| !spec.worktree).map(|spec| family::delegation(spec));
        if let Some(subject) = subject.filter(|_| id.starts_with(AgentId::PREFIX))
            && family.members(subject).iter().filter(|spec| !spec.worktree).count() > 1
        {
            return Err(refusal(format!(
                "{id} shared its files with its siblings; `hermes undo {subject}` takes back the work of all"
            )));
        }
        let is_session = id == session.as_str();
        if is_session && self.has_open(&session) || subject.is_some_and(|key| self.is_open(key)) {
            return Err(refusal(format!(
                "{id} is still at work; `hermes wait {id}` waits for it, and `hermes stop {id}` ends it"
            )));
        }
        let members = members.iter().map(|spec| spec.id.clone()).collect();
        let wanted = Wanted { subject: subject.map(Into::into), id, session, members };
        let outside_git = self.check_repository(family.session.cwd()).is_err();
        let undone = self.work(move |changes| {
            changes.take_back(&wanted, &params)?.ok_or_else(|| {
                let cause = match outside_git {
                    true => OUTSIDE_GIT,
                    false => {
                        "It has changed no file here that is covered, or has been undone, or \
                              its record has made room for newer ones."
                    }
                };
                refusal(format!("{} has nothing to undo. {cause}", wanted.id))
            })
        });
        undone.await.inspect(|_| self.tidy_later(room))
    }

    fn take_back(&self, wanted: &Wanted, params: &Undo) -> Result<Option<Undone>> {
        let records = self.records(&wanted.session);
        let same =
            |kept: &&Kept| kept.record.answers(ChangeKind::Undo, params.request_id.as_deref());
        if let Some(Kept { folder, record }) = records.iter().find(same) {
            let target =
                records.iter().find(|kept| Some(&kept.record.id) == record.undoes.as_ref());
            let files = patch::files(folder, &record.edits, &record.top.0)?;
            let done = Undone { files, change_id: Some(record.id.clone()), ..Undone::default() };
            return Ok(target.map(|target| about(&target.record, done)));
        }
        // The second is when the earliest turn or delegation began that is undone and ended later.
        let (mut undone, mut undone_from) = (HashSet::new(), f64::INFINITY);
        for (index, Kept { folder, record }) in records.iter().enumerate() {
            let is_undone = undone.contains(&record.id);
            let taken_along = undone_from <= record.began;
            if is_undone && matches!(record.kind, ChangeKind::Turn | ChangeKind::Delegation) {
                undone_from = undone_from.min(record.began);
            }
            undone.extend(record.undoes.clone().filter(|_| !is_undone));
            if !wanted.covers(record) || (is_undone && record.id.as_str() != wanted.id) {
                continue;
            }
            let (mut draft, mut refused) = (self.draft()?, Vec::new());
            for edit in &record.edits {
                let (old, now) = (content(folder, &edit.old)?, disk::read(&edit.path.0));
                match now {
                    Ok(now) if now == old => {}
                    Ok(now) if now == content(folder, &edit.new)? => {
                        draft.add(edit.path.clone(), now, old)?
                    }
                    _ => refused.push(edit.path.clone()),
                }
            }
            if draft.edits.is_empty() && refused.is_empty() {
                // The undo of a turn has taken its delegations and merges along.
                if taken_along || record.edits.is_empty() {
                    continue;
                }
                let mut older = records.iter().skip(index + 1).map(|kept| &kept.record);
                let next = older.find(|older| wanted.covers(older) && !undone.contains(&older.id));
                let advice = next.map(|Record { id, .. }| {
                    format!("; `hermes undo {id}` takes back the change before it")
                });
                return Err(refusal(format!(
                    "nothing was undone, since {} is already reverted{}",
                    record.id,
                    advice.unwrap_or_default()
                )));
            }
            let top = &record.top.0;
            let done = Undone {
                files: patch::files(draft.folder(), &draft.edits, top)?,
                refused: refused.iter().map(|name| shown(name, top)).collect(),
                ..Undone::default()
            };
            if params.dry_run == Some(true) {
                return Ok(Some(about(record, done)));
            }
            if !refused.is_empty() && (params.partial != Some(true) || draft.edits.is_empty()) {
                let rest =
                    if draft.edits.is_empty() { "" } else { "; --partial undoes the other files" };
                return Err(refusal(format!(
                    "nothing was undone, since these files were changed after {}: {}{rest}",
                    record.id,
                    listed(&refused, top)
                )));
            }
            let change_id = Some(self.revert(record, draft, params)?);
            return Ok(Some(about(record, Undone { change_id, ..done })));
        }
        Ok(None)
    }

    fn revert(&self, target: &Record, draft: Draft, params: &Undo) -> Result<ChangeId> {
        let record = Record {
            id: ChangeId::random(),
            kind: ChangeKind::Undo,
            session: target.session.clone(),
            began: hermes_proto::now(),
            top: target.top.clone(),
            workspace: target.workspace.clone(),
            undoes: Some(target.id.clone()),
            lands: target.takes_back.clone(),
            takes_back: target.lands.clone(),
            runs: target.runs.clone(),
            request_id: params.request_id.clone(),
            ..Record::default()
        };
        Ok(self.apply(draft, record)?.record.id)
    }
}

impl Wanted {
    /// An undo must be named, so that undoing a session again goes further back.
    fn covers(&self, record: &Record) -> bool {
        match record.kind {
            _ if record.id.as_str() == self.id => true,
            ChangeKind::Undo => false,
            _ if self.id == self.session.as_str() => true,
            ChangeKind::Merge => record.lands.iter().any(|id| self.members.contains(id)),
            _ => self.subject.as_ref() == Some(&record.subject),
        }
    }
}

fn about(target: &Record, done: Undone) -> Undone {
    Undone { undone_id: target.id.clone(), kind: target.kind, notes: target.notes.clone(), ..done }
}
