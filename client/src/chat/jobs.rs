//! Carrying out what the person has entered, as calls that run while events keep coming.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use hermes_home::slash::FrontDoor;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Interrupt, Prompt, Respond};

use super::conversation::Conversation;
use super::joining::{Joined, discard_unused, introduce};
use super::{Chat, slash};
use crate::daemon::{self, Daemon, Feed, request_id};
use crate::view::format;
use crate::view::text::{BAD, DIM, Line};
use crate::view::transcript::Part;

pub enum Input {
    Line(String),
    Answer(Respond),
    Interrupt,
    Reconnect,
    Quit,
}

pub type Job = LocalBoxFuture<'static, Result<Done>>;

pub enum Done {
    Nothing,
    /// The images have gone with it. After a failure they stay for the next try.
    Prompted,
    Say(String),
    Show(Vec<Line>),
    Joined(Box<Joined>),
    Reconnected(Feed),
}

impl Chat {
    pub(super) fn begin(&mut self, input: Input) {
        let (daemon, session_id) =
            (self.daemon.clone(), self.conversation.session.session_id.clone());
        let mut message = None;
        let job: Job = match input {
            Input::Quit => return self.quitting = true,
            Input::Reconnect if self.feed.is_some() => return,
            Input::Reconnect => {
                let subscription = self.conversation.subscription();
                Box::pin(async move { daemon.follow(subscription).await.map(Done::Reconnected) })
            }
            Input::Answer(respond) => {
                Box::pin(async move { daemon.call(respond).await.map(|_| Done::Nothing) })
            }
            Input::Interrupt => Box::pin(interrupt(daemon, session_id)),
            Input::Line(line) => match FrontDoor::Chat.parse(&line) {
                Some(invocation) => slash::run(self, &invocation)
                    .unwrap_or_else(|error| Box::pin(async { Err(error) })),
                None => {
                    message = Some(line.clone());
                    self.send(line)
                }
            },
        };
        self.job = Some((job, message));
    }

    /// Prompts the root; steers a subagent, or resumes it if it has ended.
    pub(super) fn send(&mut self, text: String) -> Job {
        let (daemon, request_id) = (self.daemon.clone(), request_id());
        self.conversation.sent.extend(request_id.clone());
        if let Some(subagent) = self.conversation.subagent() {
            let id = subagent.subagent_id.clone();
            return Box::pin(async move {
                daemon.steer_or_resume(id, text, request_id).await.map(|_| Done::Nothing)
            });
        }
        let prompt = Prompt {
            session_id: self.conversation.session.session_id.clone(),
            text,
            images: Some(self.images.clone()),
            oneshot: Some(false),
            env: Some(daemon.env()),
            request_id,
        };
        Box::pin(async move { daemon.call(prompt).await.map(|_| Done::Prompted) })
    }

    pub(super) fn finish(&mut self, done: Result<Done>) {
        let message = self.job.take().and_then(|(_, message)| message);
        match done {
            Ok(Done::Nothing) => {}
            Ok(Done::Prompted) => self.images.clear(),
            Ok(Done::Say(text)) => self.say(&text, DIM),
            Ok(Done::Show(lines)) => self.transcript.add(Part::Words, lines),
            Ok(Done::Reconnected(feed)) => self.feed = Some(feed),
            Ok(Done::Joined(joined)) => {
                self.part();
                introduce(&joined, &self.daemon, &mut self.transcript);
                if self.made_here
                    && joined.conversation.session.session_id
                        != self.conversation.session.session_id
                {
                    let (daemon, left) =
                        (self.daemon.clone(), self.conversation.session.session_id.clone());
                    self.job =
                        Some((Box::pin(async move { discard_unused(&daemon, left).await }), None));
                }
                (self.made_here, self.feed) = (joined.warnings.is_some(), Some(joined.feed));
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

async fn interrupt(daemon: Daemon, session_id: SessionId) -> Result<Done> {
    let running = daemon.call(Interrupt { session_id }).await?.running;
    if running.is_empty() {
        return Ok(Done::Nothing);
    }
    Ok(Done::Say(format!("Still running: {}. /stop ends them too.", format::some_of(&running))))
}
