//! `/inbox`: what waits for an owner, in the gateway's profile and on the boards.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use hermes_home::{Home, lock};
use hermes_proto::kanban::DiagnosticKind;
use hermes_proto::methods::*;
use hermes_tools::peer::Peer;

use super::card_wording::{self, text};
use super::update::UpdateHandler;
use super::wording::{self, short};

const MAX_LISTED: usize = 15;
/// Each of these is a message of its own, with its buttons.
const MAX_APPROVALS: usize = 5;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(handler: &mut UpdateHandler<'_>) -> Result<()> {
    let (caller, home) = (handler.caller(), handler.gateway.home().clone());
    let inbox = caller.call(GetInbox {}).await?;
    let (mut asks, mut items, mut more) = (Vec::new(), Vec::new(), 0);
    for item in &inbox.items {
        match &item.subject {
            InboxSubject::Approval(open) if asks.len() < MAX_APPROVALS => {
                let preface = format!("**{}**\n", short(&item.title));
                asks.push(wording::ask(&handler.chat.target, open, None, &preface));
            }
            InboxSubject::Approval(_) => more += 1,
            InboxSubject::Paused(work) => items.push(paused(item, work)),
            InboxSubject::Work(_) => items.push(unmerged(item)),
            // A named profile's inbox has no cards, so every profile asks the board.
            InboxSubject::Card(_) => {}
        }
    }
    let mut notes = Vec::from_iter(inbox.errors.iter().map(|error| format!("⚠️ {}", text(error))));
    if home.board_files().exists() {
        let query = GetDiagnostics { all_boards: Some(true), ..GetDiagnostics::default() };
        match caller.call_board(query).await {
            Ok(Diagnostics { mut tasks }) => {
                tasks.sort_by_key(|card| {
                    card.diagnostics
                        .iter()
                        .map(|it| it.kind)
                        .min()
                        .unwrap_or(DiagnosticKind::Triage)
                });
                items.extend(tasks.iter().map(card_wording::waiting));
            }
            Err(error) => notes.push(format!("⚠️ The board: {}", text(&error.to_string()))),
        }
    }
    more += items.len().saturating_sub(MAX_LISTED);
    items.truncate(MAX_LISTED);
    items.extend((more > 0).then(|| format!("… and {more} more; `hermes inbox` shows them all.")));
    let mut others = home.profiles();
    others.retain(|other| other.name() != home.name());
    items.extend(join_all(others.into_iter().map(elsewhere)).await.into_iter().flatten());
    items.append(&mut notes);
    if !items.is_empty() {
        handler.send_text(items.join("\n\n"));
    } else if asks.is_empty() {
        handler.send_text("Nothing waits for you.");
    }
    handler.answers.append(&mut asks);
    Ok(())
}

fn paused(item: &InboxItem, work: &PausedWork) -> String {
    let why = work.pause.as_ref().map(|pause| wording::paused(pause, Some(&work.session_id)));
    let title = short(&item.title);
    format!("`{}` {title} (`/attach {}`)\n{}", item.id, work.session_id, why.unwrap_or_default())
}

fn unmerged(item: &InboxItem) -> String {
    let commands = Vec::from_iter(item.actions.iter().map(card_wording::command)).join(" or ");
    format!("`{}` is not merged: {}\n{commands}", item.id, short(&item.title))
}

/// An owner cannot answer for another profile, and so learns only how much waits there.
async fn elsewhere(home: Home) -> Option<String> {
    lock::holder(&home)?;
    let peer = Peer(home);
    let inbox = tokio::time::timeout(READ_TIMEOUT, peer.try_call(GetInbox {})).await.ok()??.ok()?;
    let count =
        inbox.items.iter().filter(|it| !matches!(it.subject, InboxSubject::Card(_))).count();
    let name = peer.0.name();
    (count > 0)
        .then(|| format!("Waiting in the profile `{name}`: {count} (`hermes -p {name} inbox`)"))
}
