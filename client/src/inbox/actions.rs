//! The calls that deal with an item, on the daemon of its profile.

use anyhow::{Result, bail};
use hermes_home::Home;
use hermes_proto::budget::Budget;
use hermes_proto::error::Kind;
use hermes_proto::ids::AgentId;
use hermes_proto::kanban::{CardStatus, DiagnosticKind};
use hermes_proto::methods::*;
use hermes_proto::text::tail;

use crate::daemon::{self, Daemon, request_id};
use crate::view::{approval, card, format};

/// What the person has decided for an item.
pub enum Request {
    Respond(Respond),
    /// Holds the new limits, if a budget stands in the way.
    Resume(Option<Budget>),
    Unblock(String),
    Assign(String),
    Land,
    SendBack(String),
    /// Paused work is stopped.
    Discard,
}

/// Returns what was done, as a sentence.
pub async fn carry_out(home: Home, item: InboxItem, request: Request) -> Result<String> {
    let daemon = &Daemon::open(home).await?;
    // On stderr, a notice would garble the screen.
    let _notices = daemon.divert_notices();
    let id = &item.id;
    match (&item.subject, request) {
        (InboxSubject::Card(card), request) => on_card(daemon, card, request).await,
        (_, Request::Respond(answer)) => {
            let verdict = approval::verdict(Some(answer.decision));
            daemon.call(answer).await?;
            Ok(format!(
                "{id} {}.",
                if item.kind == InboxKind::Question { "answered" } else { verdict }
            ))
        }
        (InboxSubject::Paused(paused), Request::Resume(budget)) => {
            // The budget that is spent may be that of an agent above those that are paused.
            let owner = item.actions.first().and_then(|hint| hint.arguments.get(1));
            let owner = owner.filter(|_| budget.is_some()).map(|id| vec![id.as_str().into()]);
            for agent in owner.as_ref().unwrap_or(&paused.agent_ids) {
                resume(daemon, paused, agent.clone(), budget).await?;
            }
            Ok(format!("Resumed {id}."))
        }
        (InboxSubject::Paused(paused), Request::Discard) => {
            for agent in &paused.agent_ids {
                let (session_id, subagent_id) = (paused.session_id.clone(), agent.clone());
                if subagent_id == session_id.root() {
                    daemon.call(StopSession { session_id }).await?;
                } else {
                    let (session_id, request_id) = (Some(session_id), request_id());
                    daemon.call(StopSubagent { subagent_id, session_id, request_id }).await?;
                }
            }
            Ok(format!("Stopped {id}."))
        }
        (InboxSubject::Work(work), Request::Land) => merge(daemon, work).await,
        (InboxSubject::Work(work), Request::SendBack(message)) => {
            if work.agent_id == work.session_id.root() {
                daemon.resume_session(work.session_id.clone(), Some(message)).await?;
            } else {
                daemon.resume_subagent(work.agent_id.clone(), Some(message), request_id()).await?;
            }
            Ok(format!("Sent {id} back."))
        }
        (InboxSubject::Work(_), Request::Discard) => {
            daemon.call(Discard { ids: vec![id.clone()], card: None }).await?;
            Ok(format!("Discarded the work of {id}."))
        }
        _ => bail!("That cannot be done to {id}."),
    }
}

async fn resume(
    daemon: &Daemon,
    paused: &PausedWork,
    subagent_id: AgentId,
    budget: Option<Budget>,
) -> Result<()> {
    let (session_id, env, request_id) =
        (paused.session_id.clone(), Some(daemon.env()), request_id());
    let resumed = if subagent_id == session_id.root() {
        daemon.call(ResumeSession { session_id, message: None, budget, env, request_id }).await
    } else {
        let resume = ResumeSubagent { subagent_id, budget, env, request_id, ..Default::default() };
        daemon.call(resume).await
    };
    match resumed {
        // Work that only lacked a daemon may have finished since that started.
        Err(error) if paused.pause.is_none() && daemon::kind(&error) == Some(Kind::WrongState) => {
            Ok(())
        }
        resumed => resumed.map(drop),
    }
}

async fn merge(daemon: &Daemon, work: &UnmergedWork) -> Result<String> {
    let id = &work.agent_id;
    // The person has seen a passed check, so it must also pass on the files as they are now.
    let check = work.check.as_ref().filter(|check| check.passed).and_then(|it| it.command.clone());
    let (ids, env, request_id) = (vec![id.to_string()], Some(daemon.env()), request_id());
    let merge = Merge { ids, check, env, request_id, ..Merge::default() };
    loop {
        let merged = daemon.call(merge.clone()).await?;
        let (who, notes) = (format::short_list(&merged.subagent_ids), merged.notes.join(" "));
        return Ok(match (merged.status, merged.change_id) {
            (MergeStatus::Running, _) => continue,
            (MergeStatus::Merged, Some(change)) => {
                let undo = daemon.hint(format!("undo {change}"));
                format!("Landed {who}, uncommitted; `{undo}` takes it back. {notes}")
            }
            (MergeStatus::Merged | MergeStatus::Nothing, _) => {
                format!("{id} has nothing to land. {notes}")
            }
            (MergeStatus::Conflict, _) => bail!(
                "{id} stays out: it conflicts in {}. `{}` has a subagent fix that.",
                format::short_list(&merged.conflicts),
                daemon.hint(format!("merge {id} --reconcile"))
            ),
            (MergeStatus::CheckFailed, _) => bail!(
                "{id} stays out: its check fails on your files as they are now: {}",
                tail(&merged.check_output.unwrap_or_default(), 160)
            ),
            (MergeStatus::Reconciling, _) => bail!("{id} stays out: it is still being reconciled."),
        });
    }
}

async fn on_card(daemon: &Daemon, card: &CardDiagnostics, request: Request) -> Result<String> {
    let id = &card.task_id;
    let (env, request_id) = (Some(daemon.env()), request_id());
    let edit = EditCard { task_id: id.clone(), env, request_id, ..EditCard::default() };
    let is_held = card.diagnostics.iter().any(|it| it.kind == DiagnosticKind::Held);
    let (action, reason, done) = match request {
        Request::Land if card.task.unlanded => {
            let landings = daemon.land_cards(None, vec![id.clone()], None).await?;
            return card::landings(&landings, daemon.home());
        }
        Request::Assign(profile) => {
            daemon.call(EditCard { assignee: Some(profile.clone()), ..edit }).await?;
            return Ok(format!("Assigned {id} to {profile}."));
        }
        Request::Land => (CardAction::Complete, None, "Approved"),
        Request::SendBack(message) => (CardAction::RequestChanges, Some(message), "Sent back"),
        Request::Unblock(answer) => (CardAction::Unblock, Some(answer), "Answered"),
        Request::Resume(budget) => {
            if budget.is_some() {
                daemon.call(EditCard { budget, ..edit }).await?;
            }
            match card.status {
                CardStatus::Blocked => (CardAction::Unblock, None, "Unblocked"),
                CardStatus::Triage => (CardAction::Promote, None, "Promoted"),
                _ if is_held => (CardAction::Release, None, "Released"),
                _ => bail!("{id} is not held."),
            }
        }
        Request::Discard => (CardAction::Discard, None, "Discarded"),
        Request::Respond(_) => bail!("{id} asks for no approval."),
    };
    let request = MoveCards { task_ids: vec![id.clone()], action, reason, ..MoveCards::default() };
    Ok(format!("{done} {id}. {}", daemon.move_cards(request).await?.notes.join(" ")))
}
