//! A run that puts a card on a board, instead of starting a session.

use anyhow::{Context, Result};
use hermes_home::config::Config;
use hermes_proto::budget::Budget;
use hermes_proto::env::Env;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardStatus, DEFAULT_BOARD, NewCard, WorkspaceKind};
use hermes_proto::methods::{CreateCards, FollowingChat, JobCard, ListCards};
use hermes_proto::text::one_line;
use hermes_tools::schedule::StoredJob;

use super::prompt;
use crate::api::{Api, CronRun};

const TITLE_CHARS: usize = 200;

/// Returns the run's answer. `env` is the job's own, without this profile's secrets, since the
/// card may go to another.
pub async fn make(
    api: &Api,
    run: &mut CronRun,
    (job, card): (&StoredJob, JobCard),
    config: &Config,
    env: Option<Env>,
) -> Result<String> {
    job.check_may_make_cards()?;
    let (profile, mut body) = (api.home().name(), job.prompt.clone().unwrap_or_default());
    body.extend(run.script_output.as_deref().map(prompt::script_section));
    // The board takes this key once, so a run that a crash has cut off makes no second card.
    let key = format!("cron {profile} {}", run.key);
    let filled = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    let is_scratch = card.workspace_kind == Some(WorkspaceKind::Scratch);
    let task = NewCard {
        title: one_line(job.name(), TITLE_CHARS),
        body: Some(body),
        assignee: filled(card.assignee).or_else(|| Some(profile.into())),
        workspace_kind: card.workspace_kind,
        workspace_path: job.workdir.clone().filter(|_| !is_scratch),
        priority: card.priority,
        initial_status: (card.triage == Some(true)).then_some(CardStatus::Triage),
        idempotency_key: Some(key.clone()),
        created_by: Some(format!("cron job {}", job.id)),
        skills: Some(job.skills()),
        model: job.model.clone(),
        provider: job.provider.clone(),
        check: card.check,
        budget: card.budget.unwrap_or_default().or(Budget::from(&config.budget.cron_run)).if_any(),
        reviewer: card.reviewer,
        toolsets: job.enabled_toolsets.clone(),
        ..NewCard::default()
    };
    let board = filled(card.board).or_else(|| Some(DEFAULT_BOARD.into()));
    if task.initial_status.is_none()
        && let Some(id) = waiting_copy(api, board.clone(), &task).await?
    {
        let answer = format!("The card `{id}` has not started yet, so no other was made.");
        run.view.task_id = Some(id);
        return Ok(answer);
    }
    let settings = api.unattended_settings()?;
    let chats =
        job.targets(&settings.config, &settings.env).into_iter().flatten().map(|chat| {
            FollowingChat { target: chat.to_string(), notifier_profile: profile.into() }
        });
    let create = CreateCards {
        board,
        tasks: vec![task],
        env,
        notify: Some(chats.collect()),
        request_id: Some(key),
        ..CreateCards::default()
    };
    let made = api.draining().run_until_cancelled(api.cron_runs().create_cards(create)).await;
    let made = made.context("the daemon is stopping")??;
    let id = made.tasks.first().context("its card has been deleted")?.id.clone();
    let answer = format!("Made the card `{id}`.");
    run.view.task_id = Some(id);
    Ok(answer)
}

/// An equal card of this job that has yet to start. Copies would pile up while the board is full or
/// held, and then all do the same work.
async fn waiting_copy(api: &Api, board: Option<String>, task: &NewCard) -> Result<Option<CardId>> {
    let (status, assignee) = (Some(CardStatus::Ready), task.assignee.clone());
    let query = ListCards { board, status, assignee, ..ListCards::default() };
    let page = api.draining().run_until_cancelled(api.cron_runs().list_cards(query)).await;
    let copy = page.context("the daemon is stopping")??.tasks.into_iter().find(|card| {
        card.started_at.is_none()
            && (&card.created_by, &card.body, &card.check, &card.workspace_path)
                == (&task.created_by, &task.body, &task.check, &task.workspace_path)
    });
    Ok(copy.map(|card| card.id))
}
