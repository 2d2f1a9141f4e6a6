//! The `hermes kanban` commands that move cards, and `land`. Of several cards each moves on its own,
//! so one that is refused holds up no other.

use std::io::IsTerminal;

use anyhow::Result;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::BlockKind;
use hermes_proto::methods::{CardAction, Cards, MoveCards};
use serde_json::{Value, json};

use super::{Kanban, joined, metadata};
use crate::exit::{self, Exit};
use crate::view::{card, format};
use crate::{ask, output};

// A doc comment on one of these would replace the summary that `--help` shows.
#[derive(clap::Args)]
pub struct OneArgs {
    id: CardId,
    /// Why; it is also left as a comment
    reason: Vec<String>,
    /// More cards
    #[arg(long, num_args = 1.., value_name = "ID")]
    ids: Vec<CardId>,
}

#[derive(clap::Args)]
pub struct SeveralArgs {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<CardId>,
    /// Why; it is also left as a comment
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct BlockArgs {
    #[command(flatten)]
    pub cards: OneArgs,
    /// needs_input, capability, transient, or dependency to wait for its parents
    #[arg(long)]
    pub kind: Option<BlockKind>,
}

#[derive(clap::Args)]
pub struct PromoteArgs {
    #[command(flatten)]
    cards: OneArgs,
    /// Even if its parents are not done
    #[arg(long)]
    force: bool,
    /// Only say whether it could be done
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct CompleteArgs {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<CardId>,
    /// What came of it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    result: Option<String>,
    #[command(flatten)]
    handoff: HandoffArgs,
}

#[derive(clap::Args)]
pub struct ReviewArgs {
    id: CardId,
    /// A profile, or `person` for you
    #[arg(long, value_name = "PROFILE")]
    reviewer: Option<String>,
    #[command(flatten)]
    handoff: HandoffArgs,
}

#[derive(clap::Args)]
pub struct HandoffArgs {
    /// What the next agent is told of the work
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub summary: Option<String>,
    /// Facts for the next agent, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = metadata)]
    pub metadata: Option<Value>,
}

#[derive(clap::Args)]
pub struct ReleaseArgs {
    #[arg(required_unless_present = "all", value_name = "ID")]
    ids: Vec<CardId>,
    /// Every held card of the board
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

#[derive(clap::Args)]
pub struct DiscardArgs {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<CardId>,
    /// Do not ask on a terminal
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct ArchiveArgs {
    #[arg(required_unless_present = "rm", value_name = "ID")]
    ids: Vec<CardId>,
    /// Delete these archived cards for good
    #[arg(long, num_args = 1.., value_name = "ID", conflicts_with = "ids")]
    rm: Vec<CardId>,
}

#[derive(clap::Args)]
pub struct LandArgs {
    /// In this order, each on top of the last and with its check run again
    #[arg(required = true, value_name = "ID")]
    ids: Vec<CardId>,
    /// Add a commit for each to this branch, and leave your files as they are
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
}

fn request(action: CardAction) -> MoveCards {
    MoveCards { action, ..MoveCards::default() }
}

async fn each(ids: &[CardId], request: &MoveCards, kanban: &Kanban<'_>) -> Vec<Result<Cards>> {
    let mut outcomes = Vec::new();
    for id in ids {
        let (board, task_ids) = (kanban.board.clone(), vec![id.clone()]);
        outcomes
            .push(kanban.daemon.move_cards(MoveCards { board, task_ids, ..request.clone() }).await);
    }
    outcomes
}

async fn move_each(ids: &[CardId], request: MoveCards, kanban: &Kanban<'_>) -> Result<()> {
    let verb = match request.action {
        CardAction::Complete => "Completed",
        CardAction::Block => "Blocked",
        CardAction::Schedule => "Scheduled",
        CardAction::Unblock => "Unblocked",
        CardAction::Promote if request.dry_run == Some(true) => "Would promote",
        CardAction::Promote => "Promoted",
        CardAction::Reclaim => "Reclaimed",
        CardAction::RequestReview => "Asked for a review of",
        CardAction::RequestChanges => "Sent back",
        CardAction::Release => "Released",
        CardAction::Discard => "Discarded",
        CardAction::Archive => "Archived",
        CardAction::Delete => "Deleted",
    };
    let (moved, errors) = exit::partition(each(&distinct(ids), &request, kanban).await);
    let mut all = Cards::default();
    for Cards { tasks, notes } in moved {
        all.tasks.extend(tasks);
        all.notes.extend(notes);
    }
    if !all.tasks.is_empty() || errors.is_empty() {
        kanban.print_changed(verb, &all)?;
    }
    exit::all_of(errors)
}

fn distinct(ids: &[CardId]) -> Vec<CardId> {
    let mut seen = std::collections::HashSet::new();
    ids.iter().filter(|id| seen.insert(*id)).cloned().collect()
}

impl OneArgs {
    fn all_ids(&self) -> Vec<CardId> {
        distinct(&[std::slice::from_ref(&self.id), &self.ids].concat())
    }

    pub async fn run(
        self,
        action: CardAction,
        kind: Option<BlockKind>,
        kanban: &Kanban<'_>,
    ) -> Result<()> {
        let request = MoveCards { reason: joined(&self.reason), kind, ..request(action) };
        move_each(&self.all_ids(), request, kanban).await
    }
}

impl SeveralArgs {
    pub async fn run(self, action: CardAction, kanban: &Kanban<'_>) -> Result<()> {
        let usual =
            || (action == CardAction::RequestChanges).then(|| "The review was reopened.".into());
        let reason = self.reason.or_else(usual);
        move_each(&self.ids, MoveCards { reason, ..request(action) }, kanban).await
    }
}

pub async fn complete(args: CompleteArgs, kanban: &Kanban<'_>) -> Result<()> {
    let CompleteArgs { ids, result, handoff: HandoffArgs { summary, metadata } } = args;
    if ids.len() > 1 && (summary.is_some() || metadata.is_some()) {
        return Err(exit::usage("--summary and --metadata are about one card; name only one"));
    }
    let request = MoveCards { result, summary, metadata, ..request(CardAction::Complete) };
    move_each(&ids, request, kanban).await
}

pub async fn request_review(args: ReviewArgs, kanban: &Kanban<'_>) -> Result<()> {
    let ReviewArgs { id, reviewer, handoff: HandoffArgs { summary, metadata } } = args;
    let request = MoveCards { reviewer, summary, metadata, ..request(CardAction::RequestReview) };
    move_each(&[id], request, kanban).await
}

pub async fn request_changes(id: CardId, text: Vec<String>, kanban: &Kanban<'_>) -> Result<()> {
    let request = MoveCards { reason: joined(&text), ..request(CardAction::RequestChanges) };
    move_each(&[id], request, kanban).await
}

pub async fn promote(args: PromoteArgs, kanban: &Kanban<'_>) -> Result<()> {
    let (ids, reason) = (args.cards.all_ids(), joined(&args.cards.reason));
    let (force, dry_run) = (Some(args.force), Some(args.dry_run));
    let request = MoveCards { reason, force, dry_run, ..request(CardAction::Promote) };
    if !kanban.app.json {
        return move_each(&ids, request, kanban).await;
    }
    let outcomes = each(&ids, &request, kanban).await;
    let results = Vec::from_iter(ids.iter().zip(&outcomes).map(|(id, outcome)| {
        let card = outcome.as_ref().ok().and_then(|moved| moved.tasks.first());
        json!({
            "task_id": card.map_or(id, |card| &card.id),
            "promoted": outcome.is_ok(),
            "dry_run": args.dry_run,
            "forced": args.force,
            "reason": request.reason,
            "error": outcome.as_ref().err().map(|error| format!("{error:#}")),
        })
    }));
    match &results[..] {
        [only] => output::json(only)?,
        _ => output::json(&results)?,
    }
    if outcomes.iter().all(Result::is_ok) { Ok(()) } else { Err(Exit::Failed.into()) }
}

pub async fn release(args: ReleaseArgs, kanban: &Kanban<'_>) -> Result<()> {
    if !args.all {
        return move_each(&args.ids, request(CardAction::Release), kanban).await;
    }
    let all = MoveCards { board: kanban.board.clone(), ..request(CardAction::Release) };
    let released = kanban.daemon.move_cards(all).await?;
    if released.tasks.is_empty() {
        note!("No card is held.");
    }
    kanban.print_changed("Released", &released)
}

pub async fn discard(DiscardArgs { ids, yes }: DiscardArgs, kanban: &Kanban<'_>) -> Result<()> {
    if !yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
        ask::confirm(&format!(
            "Discard {} and all work that has not landed?",
            format::short_list(&ids)
        ))?;
    }
    move_each(&ids, request(CardAction::Discard), kanban).await
}

pub async fn archive(ArchiveArgs { ids, rm }: ArchiveArgs, kanban: &Kanban<'_>) -> Result<()> {
    match rm.is_empty() {
        true => move_each(&ids, request(CardAction::Archive), kanban).await,
        false => move_each(&rm, request(CardAction::Delete), kanban).await,
    }
}

pub async fn land(LandArgs { ids, branch }: LandArgs, kanban: &Kanban<'_>) -> Result<()> {
    let landings = kanban.daemon.land_cards(kanban.board.clone(), ids, branch).await?;
    kanban.app.print(&json!({"landings": landings}), |_| {
        for landing in &landings {
            outln!("{}", card::landing(landing, kanban.daemon.home()));
            landing.notes.iter().for_each(|note| note!("{note}"));
        }
    })?;
    let any_failed = landings.iter().any(|landing| landing.status.is_failure());
    if any_failed { Err(Exit::Failed.into()) } else { Ok(()) }
}
