//! `hermes kanban specify` and `decompose`

use anyhow::Result;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardStatus;
use hermes_proto::methods::{ListCards, PlanCard, Planned};
use hermes_proto::text::one_line;
use serde_json::json;

use super::Kanban;
use crate::daemon::{kind, request_id};
use crate::exit::Exit;
use crate::view::format;

#[derive(clap::Args)]
#[command(after_help = "This profile's model is asked, within the card's budget, and the card is \
    charged. An answer that cannot be used leaves the card as it was. With --json, each card is one line.")]
pub struct Args {
    /// A card in triage
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    id: Option<CardId>,
    /// Every card in triage; it fails only if all of them do
    #[arg(long)]
    all: bool,
    /// With --all, only the cards with this label
    #[arg(long)]
    tenant: Option<String>,
    /// Who is recorded as the author of the change [default: this profile]
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
}

pub async fn run(args: Args, split: bool, kanban: &Kanban<'_>) -> Result<()> {
    let ids = match args.id {
        Some(id) => vec![id],
        None => in_triage(args.tenant, kanban).await?,
    };
    if ids.is_empty() {
        let name = if split { "decomposed" } else { "specified" };
        return kanban
            .app
            .print(&json!({name: 0, "total": 0}), |_| outln!("No card is in triage."));
    }
    let mut has_succeeded = false;
    for task_id in ids {
        let request = PlanCard {
            board: kanban.board.clone(),
            task_id,
            split: Some(split),
            profile: Some(kanban.profile.clone()),
            author: args.author.clone(),
            env: Some(kanban.daemon.env()),
            request_id: request_id(),
        };
        let planned = plan(request, kanban).await?;
        has_succeeded |= planned.ok;
        kanban.app.print(&planned, print)?;
    }
    if has_succeeded { Ok(()) } else { Err(Exit::Failed.into()) }
}

async fn in_triage(tenant: Option<String>, kanban: &Kanban<'_>) -> Result<Vec<CardId>> {
    let (board, status) = (kanban.board.clone(), Some(CardStatus::Triage));
    let query = ListCards { board, status, tenant, brief: Some(true), ..ListCards::default() };
    Ok(kanban.daemon.cards(query).await?.tasks.into_iter().map(|card| card.id).collect())
}

/// A refusal is an outcome like any other, so that the next card still gets its turn.
async fn plan(request: PlanCard, kanban: &Kanban<'_>) -> Result<Planned> {
    loop {
        match kanban.daemon.call(request.clone()).await {
            Ok(planned) if planned.running => {
                kanban.daemon.notify("Still at it. It goes on if you leave.".into());
            }
            Err(error) if kind(&error).is_some() => {
                let (task_id, reason) = (request.task_id, format!("{error:#}"));
                return Ok(Planned { task_id, reason, ..Planned::default() });
            }
            result => return result,
        }
    }
}

fn print(planned: &Planned) {
    let (id, spent) = (&planned.task_id, format::spent(planned.tokens));
    match (&planned.child_ids, &planned.new_title) {
        _ if !planned.ok => note!("error: {id} is unchanged: {}", planned.reason),
        (Some(parts), _) => {
            let parts = Vec::from_iter(parts.iter().map(CardId::as_str)).join(", ");
            outln!("Decomposed {id} into {parts}, which it now waits for ({spent}).");
        }
        (None, Some(title)) => outln!("Specified {id} as “{}” ({spent}).", one_line(title, 200)),
        (None, None) => outln!("Specified {id} ({spent})."),
    }
    planned.notes.iter().for_each(|note| note!("note: {note}"));
}
