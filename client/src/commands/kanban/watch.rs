//! `hermes kanban tail` and `watch`

use anyhow::Result;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardEvent;
use hermes_proto::methods::{ListCards, SubscribeCards};

use super::{Kanban, show};
use crate::view::card;
use crate::watch::Interrupts;
use crate::{output, sanitize};

#[derive(clap::Args)]
pub struct TailArgs {
    id: CardId,
    /// Events come at once
    #[arg(long, hide = true)]
    interval: Option<f64>,
}

#[derive(clap::Args)]
pub struct WatchArgs {
    /// Only of this profile's cards
    #[arg(long, value_name = "PROFILE")]
    assignee: Option<String>,
    /// Only of cards with this label
    #[arg(long)]
    tenant: Option<String>,
    /// Only these, such as completed,blocked,gave_up
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    kinds: Vec<String>,
    /// Events come at once
    #[arg(long, hide = true)]
    interval: Option<f64>,
}

pub async fn tail(args: TailArgs, kanban: &Kanban<'_>) -> Result<()> {
    let card = show::detail(args.id, kanban).await?.task;
    let (board, task_id) = (Some(card.board), Some(card.id));
    follow(SubscribeCards { board, task_id, after_id: Some(0), all_boards: None }, |_| true, kanban)
        .await
}

pub async fn watch(args: WatchArgs, kanban: &Kanban<'_>) -> Result<()> {
    // From a known event on, none is missed if the connection is lost before the first.
    let now = ListCards { board: kanban.board.clone(), limit: Some(1), ..ListCards::default() };
    let now = kanban.daemon.call(now).await?;
    let is_wanted = |event: &CardEvent| {
        (args.assignee.is_none() || args.assignee == event.assignee)
            && (args.tenant.is_none() || args.tenant == event.tenant)
            && (args.kinds.is_empty()
                || args.kinds.iter().any(|it| it.trim() == event.kind.as_str()))
    };
    let (board, after_id) = (Some(now.board), Some(now.last_event_id));
    follow(SubscribeCards { board, after_id, ..SubscribeCards::default() }, is_wanted, kanban).await
}

/// Ctrl-C is the usual way to end it, and so is no failure.
async fn follow(
    subscription: SubscribeCards,
    is_wanted: impl Fn(&CardEvent) -> bool,
    kanban: &Kanban<'_>,
) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let mut feed = kanban.daemon.follow(subscription).await?;
    note!("Following; Ctrl-C ends that.");
    while !output::is_closed() {
        let event = tokio::select! {
            () = interrupts.next() => break,
            event = feed.next() => event?,
        };
        if is_wanted(&event) {
            kanban.app.print(&event, |event| {
                outln!("{}", sanitize::line(&card::event(event, &format!("{}  ", event.task_id))));
            })?;
        }
    }
    Ok(())
}
