//! A skill or a custom command, typed in the chat.

use anyhow::bail;
use hermes_home::slash::Invocation;

use crate::chat::Chat;
use crate::chat::actions::{Action, ActionOutcome};
use crate::custom_commands;

pub(super) fn run(chat: &Chat, invocation: &Invocation) -> Action {
    let (daemon, session) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    let (name, line) =
        (invocation.name.clone(), format!("/{} {}", invocation.name, invocation.arguments));
    Box::pin(async move {
        let Some(prompt) = custom_commands::expand(&daemon, &session, &line).await? else {
            bail!(
                "there is no command or skill /{name}; /help lists them, and a leading space sends the line as it is"
            );
        };
        Ok(ActionOutcome::Expanded(prompt))
    })
}
