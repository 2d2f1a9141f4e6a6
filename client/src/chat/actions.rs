//! Carries out what the person has entered, as calls to the daemon that run while events keep
//! coming.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use hermes_home::slash::FrontDoor;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Interrupt, Prompt, Respond, StopShell};

use super::conversation::Conversation;
use super::joining::{JoinedSession, discard_unused, print_heading};
use super::{Chat, shell, slash};
use crate::daemon::{self, Daemon, Feed, request_id};
use crate::view::format;
use crate::view::text::{BAD, DIM, Line};
use crate::view::transcript::SectionKind;

/// Something that the person has asked for, which waits for its turn.
pub(super) enum QueuedInput {
    Line(String),
    /// The next step of a slash command, such as the answer to its picker.
    Run(Box<dyn FnOnce(&mut Chat) -> Action>),
    Answer(Respond),
    Interrupt,
    StopShell,
    Reconnect,
    Quit,
}

/// The work that one input has started.
pub(super) type Action = LocalBoxFuture<'static, Result<ActionOutcome>>;

/// What the chat has to do once an action has succeeded.
pub(super) enum ActionOutcome {
    Nothing,
    /// The prompt was sent with the attached images. After a failure they stay for the next try.
    Prompted,
    /// A skill or a custom command has become this prompt, which is yet to be sent.
    Expanded(crate::custom_commands::ExpandedPrompt),
    Say(String),
    Show(Vec<Line>),
    Joined(Box<JoinedSession>),
    Reconnected(Feed),
    Then(Box<dyn FnOnce(&mut Chat)>),
}

impl Chat {
    pub(super) fn begin(&mut self, input: QueuedInput) {
        let (daemon, session_id) =
            (self.daemon.clone(), self.conversation.session.session_id.clone());
        let mut message = None;
        let action: Action = match input {
            QueuedInput::Quit => return self.quitting = true,
            QueuedInput::Reconnect if self.feed.is_some() => return,
            QueuedInput::Reconnect => {
                let subscription = self.conversation.subscription();
                Box::pin(async move {
                    daemon.follow(subscription).await.map(ActionOutcome::Reconnected)
                })
            }
            QueuedInput::Answer(respond) => {
                Box::pin(async move { daemon.call(respond).await.map(|_| ActionOutcome::Nothing) })
            }
            QueuedInput::Run(step) => step(self),
            QueuedInput::Interrupt => Box::pin(interrupt(daemon, session_id)),
            QueuedInput::StopShell => Box::pin(async move {
                daemon.call(StopShell { session_id }).await.map(|_| ActionOutcome::Nothing)
            }),
            QueuedInput::Line(line) => match FrontDoor::Chat.parse(&line) {
                Some(invocation) => slash::run(self, &invocation)
                    .unwrap_or_else(|error| Box::pin(async { Err(error) })),
                None if self.is_typed && shell::is_command(&line) => self.run_shell(&line[1..]),
                None => {
                    message = Some(line.clone());
                    self.send(self.prompt(line))
                }
            },
        };
        self.action = Some((action, message));
    }

    /// Prompts the root; steers a subagent, or resumes it if it has ended.
    pub(super) fn send(&mut self, prompt: Prompt) -> Action {
        let daemon = self.daemon.clone();
        self.conversation.sent.extend(prompt.request_id.clone());
        if let Some(subagent) = self.conversation.subagent() {
            if !prompt.tool_rules.is_empty() {
                let cause = "a command with `disallowed-tools` can go only to the main agent";
                return Box::pin(async move { Err(anyhow::anyhow!(cause)) });
            }
            let (id, Prompt { text, references, request_id, .. }) =
                (subagent.subagent_id.clone(), prompt);
            return Box::pin(async move {
                daemon
                    .steer_or_resume(id, text, references, request_id)
                    .await
                    .map(|_| ActionOutcome::Nothing)
            });
        }
        Box::pin(async move { daemon.call(prompt).await.map(|_| ActionOutcome::Prompted) })
    }

    pub(super) fn prompt(&self, text: String) -> Prompt {
        Prompt {
            session_id: self.conversation.session.session_id.clone(),
            text,
            images: Some(self.images.clone()),
            oneshot: Some(false),
            env: Some(self.daemon.env()),
            request_id: request_id(),
            references: Some(self.is_typed),
            ..Prompt::default()
        }
    }

    pub(super) fn finish(&mut self, outcome: Result<ActionOutcome>) {
        let message = self.action.take().and_then(|(_, message)| message);
        match outcome {
            Ok(ActionOutcome::Nothing) => {}
            Ok(ActionOutcome::Then(step)) => step(self),
            Ok(ActionOutcome::Prompted) => self.images.clear(),
            Ok(ActionOutcome::Expanded(prompt)) => {
                prompt.warnings.iter().for_each(|warning| self.say(warning, BAD));
                let prompt = Prompt { tool_rules: prompt.tool_rules, ..self.prompt(prompt.text) };
                self.action = Some((self.send(prompt), None));
            }
            Ok(ActionOutcome::Say(text)) => self.say(&text, DIM),
            Ok(ActionOutcome::Show(lines)) => self.transcript.add(SectionKind::Message, lines),
            Ok(ActionOutcome::Reconnected(feed)) => self.feed = Some(feed),
            Ok(ActionOutcome::Joined(joined)) => {
                self.print_exit_summary();
                print_heading(&joined, &self.daemon, &mut self.transcript);
                if self.created_session
                    && joined.conversation.session.session_id
                        != self.conversation.session.session_id
                {
                    let (daemon, left) =
                        (self.daemon.clone(), self.conversation.session.session_id.clone());
                    self.action =
                        Some((Box::pin(async move { discard_unused(&daemon, left).await }), None));
                }
                (self.created_session, self.feed) = (joined.warnings.is_some(), Some(joined.feed));
                self.conversation =
                    Conversation { echo: self.conversation.echo, ..joined.conversation };
            }
            // The session is gone, and no later try would find it.
            Err(error) if self.feed.is_none() && daemon::kind(&error).is_some() => {
                self.say(&format!("{error:#}"), BAD);
                self.quitting = true;
            }
            Err(error) => {
                self.say(&format!("{error:#}"), BAD);
                self.conversation.sent.clear();
                self.unsent = message;
            }
        }
    }
}

async fn interrupt(daemon: Daemon, session_id: SessionId) -> Result<ActionOutcome> {
    let running = daemon.call(Interrupt { session_id }).await?.running;
    if running.is_empty() {
        return Ok(ActionOutcome::Nothing);
    }
    Ok(ActionOutcome::Say(format!(
        "Still running: {}. /stop ends them too.",
        format::short_list(&running)
    )))
}
