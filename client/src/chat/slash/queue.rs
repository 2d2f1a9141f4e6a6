//! `/queue`: holding a message for the next turn, and listing or dropping those that are held.

use anyhow::{Result, ensure};
use hermes_proto::methods::{Prompt, Unqueue};

use crate::chat::actions::{Action, ActionOutcome};
use crate::chat::{Chat, width};
use crate::daemon::request_id;
use crate::view::format;
use crate::view::text::{self, DIM, PLAIN, span};

pub fn run(chat: &mut Chat, arguments: &str) -> Result<Action> {
    let is_root = chat.conversation.subagent().is_none();
    ensure!(is_root, "a subagent has no next turn; type the message to steer it");
    let (daemon, session) = (chat.daemon.clone(), &chat.conversation.session);
    let position = match arguments.split_once(' ') {
        None if matches!(arguments, "" | "list") => {
            let row = |(text, number): (&String, usize)| {
                text::marked(span(format!("{number}. "), DIM), text, PLAIN, width())
            };
            let outcome = match Vec::from_iter(session.queued.iter().zip(1..).flat_map(row)) {
                rows if rows.is_empty() => ActionOutcome::Say("Nothing is queued.".into()),
                rows => ActionOutcome::Show(rows),
            };
            return Ok(Box::pin(async { Ok(outcome) }));
        }
        None if arguments == "clear" => None,
        Some(("rm", number)) if number.trim().parse::<usize>().is_ok() => {
            number.trim().parse().ok()
        }
        _ => {
            let prompt = Prompt { next_turn: Some(true), ..chat.prompt(arguments.into()) };
            chat.conversation.queued.extend(prompt.request_id.clone());
            return Ok(Box::pin(async move {
                daemon.call(prompt).await.map(|_| ActionOutcome::Prompted)
            }));
        }
    };
    let unqueue =
        Unqueue { session_id: session.session_id.clone(), position, request_id: request_id() };
    Ok(Box::pin(async move {
        let dropped = daemon.call(unqueue).await?.texts.len();
        Ok(ActionOutcome::Say(format!("Dropped {}.", format::count(dropped, "queued message"))))
    }))
}
