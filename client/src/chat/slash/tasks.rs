//! The commands that give the agent work: `/plan TASK`, `/goal`, `/init` and `/review`, and what the
//! chat does when that work ends.

use anyhow::{Context, Result, ensure};
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{GetSubagent, Prompt, UpdateSession};
use hermes_proto::session::Requirements;
use hermes_proto::subagent::Status;

use super::{inspect, send_prompt};
use crate::chat::actions::{Action, ActionOutcome, QueuedInput};
use crate::chat::picker::{Item, Picker};
use crate::chat::{Chat, width};
use crate::view::markdown;
use crate::view::text::{DIM, GOOD};
use crate::view::transcript::SectionKind;

const PLAN: &str = "Plan this, and change nothing yet. You may run tests; if they write in the \
project, run them in a copy under $TMPDIR. End with the steps, and how to verify them.";

const CARRY_OUT: &str = "Carry out the plan. You can change files now.";

const INIT: &str = "Write AGENTS.md for this project, for an agent that is new to it. Read the \
README, the build files, the CI setup and some of the code first. Give the commands that build, lint \
and test it (one test too), having run them; the layout; and the conventions that the code does not \
make plain. Leave out general advice, and keep it under 60 lines. If AGENTS.md, CLAUDE.md or other \
rules exist, keep what they say and improve on them.";

/// The work that this terminal has started, and acts on when it ends.
#[derive(Default)]
pub struct AwaitedWork {
    /// The session in which a plan is being made.
    planning: Option<SessionId>,
    reviewers: Vec<AgentId>,
}

pub(super) fn plan(chat: &Chat, task: &str) -> Action {
    let prompt = Prompt { verbatim: Some(PLAN.into()), plan: Some(true), ..typed(task) };
    switch_and_send(chat, true, prompt)
}

/// Has the next answer in the chat's session offered as a plan.
pub(super) fn await_plan(chat: &mut Chat) {
    chat.awaited.planning = Some(chat.conversation.session.session_id.clone());
}

pub(super) fn init(chat: &mut Chat, wishes: &str) -> Action {
    send_prompt(chat, typed(format!("{INIT}\n\n{wishes}").trim_end()))
}

pub(super) fn goal(chat: &mut Chat, arguments: &str) -> Result<Action> {
    let (text, check) = split_goal(arguments)?;
    let requirements = Requirements { check: Some(check.into()), ..Requirements::default() };
    Ok(send_prompt(chat, Prompt { requirements: Some(requirements), ..typed(text) }))
}

pub(super) fn review(chat: &Chat, focus: &str) -> Action {
    let (daemon, session) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    let focus = focus.to_owned();
    Box::pin(async move {
        let id = inspect::review(&daemon, &session, &focus).await?;
        Ok(ActionOutcome::Then(Box::new(move |chat| {
            chat.say(&format!("{id} reviews the changes, and cannot change a file."), DIM);
            chat.awaited.reviewers.push(id);
            show_reviews(chat);
        })))
    })
}

/// Acts on an event that the conversation has just taken in.
pub(in crate::chat) fn observe(chat: &mut Chat, event: &Event) {
    match &event.body {
        // A question that waits must not be hidden.
        Body::ApprovalRequested { .. } => chat.picker = None,
        Body::SubagentEnded { .. } => show_reviews(chat),
        Body::SessionQuiet { outcome } if outcome.status == Status::Completed => {
            let passed = outcome.check.as_ref().filter(|verdict| verdict.passed);
            if let Some(command) = passed.and_then(|verdict| verdict.command.as_ref()) {
                chat.say(&format!("The goal is reached: `{command}` passes."), GOOD);
            }
            // A retry of the plan goes on in a copy of the session.
            let session = &chat.conversation.session;
            let ids = [Some(&session.session_id), session.forked_from.as_ref()];
            let is_planning =
                chat.awaited.planning.as_ref().is_some_and(|id| ids.contains(&Some(id)));
            if is_planning && session.read_only && !outcome.answer.trim().is_empty() {
                chat.awaited.planning = Some(event.session_id.clone());
                offer_plan(chat);
            }
        }
        _ => {}
    }
}

fn offer_plan(chat: &mut Chat) {
    if chat.picker.is_some() {
        return;
    }
    let option = |label: &str| Item { label: label.into(), ..Item::default() };
    let options = vec![option("Yes, carry it out"), option("No, keep planning")];
    let menu = Picker::menu("Carry out this plan?", options).ask(|chat, at| match at {
        0 => switch_and_send(chat, false, Prompt { text: CARRY_OUT.into(), ..Prompt::default() }),
        _ => {
            let text = "Still read-only. Say what to change in the plan, or type /plan off.";
            Box::pin(async { Ok(ActionOutcome::Say(text.into())) })
        }
    });
    chat.inputs.push_back(QueuedInput::Run(Box::new(|_| Box::pin(async { Ok(menu) }))));
}

fn switch_and_send(chat: &Chat, read_only: bool, prompt: Prompt) -> Action {
    let (daemon, session_id) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    Box::pin(async move {
        let planning = read_only.then(|| session_id.clone());
        let read_only = Some(read_only);
        daemon.call(UpdateSession { session_id, read_only, ..Default::default() }).await?;
        Ok(ActionOutcome::Then(Box::new(|chat| {
            chat.awaited.planning = planning;
            chat.inputs.push_front(QueuedInput::Run(Box::new(|chat| send_prompt(chat, prompt))));
        })))
    })
}

/// Prints the whole report of each reviewer that has ended. Of other subagents a line is shown.
fn show_reviews(chat: &mut Chat) {
    let tree = &chat.conversation.tree;
    let has_ended = |id: &mut AgentId| tree.get(id).is_some_and(|it| !it.status.is_live());
    for subagent_id in chat.awaited.reviewers.extract_if(.., has_ended) {
        let daemon = chat.daemon.clone();
        let show = async move {
            let result = daemon.call(GetSubagent { subagent_id, session_id: None }).await?.result;
            Ok(ActionOutcome::Then(Box::new(|chat| {
                let Some(entry) = result.filter(|entry| entry.success) else { return };
                let report = markdown::render(&entry.summary, width());
                chat.conversation.add(SectionKind::Message, report, &mut chat.transcript);
                chat.say("The agent reads this review with your next message.", DIM);
            })))
        };
        chat.inputs.push_back(QueuedInput::Run(Box::new(|_| Box::pin(show))));
    }
}

/// A prompt of the person's own words, in which `@` references count.
fn typed(text: &str) -> Prompt {
    Prompt { text: text.into(), references: Some(true), ..Prompt::default() }
}

/// The command is all that follows the first `--check`, with or without quotes around it.
fn split_goal(arguments: &str) -> Result<(&str, &str)> {
    const USAGE: &str =
        "type /goal TEXT --check COMMAND; the agent works until the command succeeds";
    let is_flag = |&(at, flag): &(usize, &str)| {
        arguments[..at].ends_with(char::is_whitespace)
            && arguments[at + flag.len()..].starts_with(|c: char| c.is_whitespace() || c == '=')
    };
    let (at, flag) = arguments.match_indices("--check").find(is_flag).context(USAGE)?;
    let command = arguments[at + flag.len()..].trim_start_matches('=').trim();
    let unquoted = ['"', '\''].into_iter().find_map(|quote| {
        command.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))
    });
    ensure!(!command.is_empty(), USAGE);
    Ok((arguments[..at].trim(), unquoted.unwrap_or(command)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_is_split_from_its_check() {
        for (typed, check) in [
            ("fix it --check cargo fmt --check", "cargo fmt --check"),
            ("fix it --check='make test'", "make test"),
            ("fix it\n--check \"a\" && \"b\"", "\"a\" && \"b\""),
        ] {
            assert_eq!(split_goal(typed).unwrap(), ("fix it", check));
        }
        for typed in ["", "fix it", "fix it --check", "--check true", "fix --checked it"] {
            assert!(split_goal(typed).is_err(), "{typed}");
        }
    }
}
