//! Landing the first card in the queue, and deleting worktrees that cards no longer need. Both are
//! done by the daemon that has the worktree.

use hermes_core::board::{CardRecord, Kanban};
use hermes_proto::error::Error;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{Landing, LandingStatus, Worker, WorkspaceKind};
use hermes_proto::methods::{Discard, Merge, MergeStatus, Merged};
use hermes_proto::text::one_line;

use super::run::may_pass;
use crate::api::Board;

pub async fn land_next(board: Board<'_>) -> Result<(), Error> {
    let Some((id, refusal)) = board.read(|board| board.next_landing()).await? else {
        return Ok(());
    };
    let card = board.find(&None, &id).await?;
    let refused = |cause| Landing {
        status: LandingStatus::Refused,
        error: Some(cause),
        ..Landing::default()
    };
    let reviewed = card.reviewed.clone().filter(|_| card.view.reviewer.is_some());
    if refusal.is_none() && reviewed.is_some() {
        match board.capture(&card).await {
            Ok(Some(version)) if Some(&version) != reviewed.as_ref() => {
                let refuse = |board: &mut Kanban| {
                    board.refuse_unreviewed(&id, version);
                    Ok(())
                };
                return board.change(refuse).await;
            }
            Err(error) if may_pass(&error) => return Err(error),
            // The merge compares the version too, and reports what else is wrong.
            _ => {}
        }
    }
    let landing = match (refusal, &card.holder) {
        (Some(cause), _) => refused(cause),
        (None, None) => {
            let is_in_place = card.view.workspace_kind != WorkspaceKind::Worktree;
            let folder = card.view.workspace_path.as_ref().filter(|_| is_in_place);
            let note =
                folder.map(|it| format!("It has no worktree; its files are in {}.", it.display()));
            Landing { notes: Vec::from_iter(note), ..Landing::default() }
        }
        (None, Some(holder)) => match merge(board, &card, holder, reviewed).await {
            Ok(merged)
                if merged.subagent_ids.is_empty()
                    && merged.status == MergeStatus::Nothing
                    && card.view.unlanded =>
            {
                refused(format!(
                    "its work is gone; `{HERMES} kanban request-changes {id} TEXT` has it done again"
                ))
            }
            Ok(merged) => Landing { profile: Some(holder.profile.clone()), ..outcome(merged) },
            Err(error) if may_pass(&error) => return Err(error),
            Err(error) => refused(error.to_string()),
        },
    };
    let end = |board: &mut Kanban| {
        board.end_landing(Landing { task_id: id, ..landing });
        Ok(())
    };
    board.change(end).await
}

/// The request's id makes a merge that is asked for again answer as it did the first time.
async fn merge(
    board: Board<'_>,
    card: &CardRecord,
    holder: &Worker,
    version: Option<String>,
) -> Result<Merged, Error> {
    let (id, request) = (&card.view.id, card.landing_request.clone().unwrap_or_default());
    let (subject, title) = (one_line(&card.view.title, 72), one_line(&card.view.title, usize::MAX));
    let rest = if subject == title { String::new() } else { format!("{title}\n\n") };
    let params = Merge {
        ids: vec![holder.subagent_id.to_string()],
        branch: request.branch,
        extend_branch: Some(true),
        message: Some(format!("{subject}\n\n{rest}Card: {id}")),
        check: card.check(),
        version,
        card: Some(id.clone()),
        env: Some(board.environment(card).await?),
        request_id: Some(format!("card {id} landing {}", request.number)),
        ..Merge::default()
    };
    let peer = board.peer_with_work(card, holder)?;
    loop {
        let merged = peer.call(params.clone()).await?;
        if merged.status != MergeStatus::Running {
            return Ok(merged);
        }
    }
}

fn outcome(merged: Merged) -> Landing {
    let (status, error) = match merged.status {
        MergeStatus::Merged => (LandingStatus::Landed, None),
        MergeStatus::Nothing => (LandingStatus::Nothing, None),
        MergeStatus::Conflict => (LandingStatus::Conflict, None),
        MergeStatus::CheckFailed => (LandingStatus::CheckFailed, merged.check_output),
        MergeStatus::Reconciling | MergeStatus::Running => {
            (LandingStatus::Refused, Some("another merge of its work is under way".into()))
        }
    };
    Landing {
        status,
        error,
        branch: merged.branch,
        commit: merged.commit,
        change_id: merged.change_id,
        files: merged.files.into_iter().map(|file| file.path).collect(),
        conflicts: merged.conflicts,
        notes: merged.notes,
        ..Landing::default()
    }
}

pub async fn discard(board: Board<'_>, id: &CardId) -> Result<(), Error> {
    let workers = board.read(|board| board.get(id).map(|card| card.to_discard.clone())).await?;
    for worker in workers.unwrap_or_default() {
        let discard = Discard { ids: vec![worker.subagent_id.to_string()], card: Some(id.clone()) };
        match async { board.peer(&worker.profile)?.call(discard).await }.await {
            Err(error) if may_pass(&error) => return Err(error),
            Err(error) => tracing::warn!("the worktree of {} stays: {error}", worker.subagent_id),
            Ok(_) => {}
        }
        let note = |board: &mut Kanban| {
            board.note_discarded(id, &worker);
            Ok(())
        };
        board.change(note).await?;
    }
    Ok(())
}
