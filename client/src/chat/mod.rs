//! The interactive screen of `chat` and `attach`. All that it shows comes from events and all that
//! it does is a call, so any number of terminals can share a session.
//!
//! This file is the part that knows no terminal. `screen` draws it; `plain` serves one that cannot.

mod conversation;
pub mod editor;
mod history;
mod joining;
mod keys;
mod layout;
mod plain;
mod reply;
mod screen;
mod slash;

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use hermes_proto::config::Settings;
use hermes_proto::env::Env;
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::image::Image;
use hermes_proto::methods::{Interrupt, Prompt, Respond, Steer};
use hermes_proto::session::Approval;
use ratatui::style::Style;
use tokio::sync::mpsc::UnboundedReceiver;

use self::conversation::Conversation;
use self::joining::{Joined, discard_unused, introduce};
pub use self::slash::parse as parse_command;
use crate::commands::resume;
use crate::daemon::{self, Daemon, Feed, StoppedOnPurpose, launch, request_id};
use crate::opening::SessionOptions;
use crate::view::text::{self, BAD, DIM, Line, WARN, span};
use crate::view::transcript::{Part, Transcript};
use crate::view::{approval, format, live};

/// Talks to the agent: the root of a session, or one of its subagents.
pub async fn attach(
    daemon: Daemon,
    session: SessionId,
    agent: AgentId,
    options: SessionOptions,
) -> Result<()> {
    let joined = Joined::existing(&daemon, session, agent).await?;
    run(daemon, joined, options).await
}

pub async fn start(daemon: Daemon, options: SessionOptions) -> Result<()> {
    let joined = Joined::new(&daemon, &options).await?;
    run(daemon, joined, options).await
}

async fn run(daemon: Daemon, joined: Joined, options: SessionOptions) -> Result<()> {
    let mut chat = Chat::new(daemon, joined, options);
    chat.images = chat.options.images()?;
    let drawable =
        std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && text::is_capable();
    let ended = if drawable { screen::run(&mut chat).await } else { plain::run(&mut chat).await };
    if chat.made_here && chat.feed.is_some() {
        let session = chat.conversation.session.session_id.clone();
        _ = tokio::time::timeout(Duration::from_secs(2), discard_unused(&chat.daemon, session))
            .await;
    }
    ended
}

struct Chat {
    /// They go with the next prompt.
    images: Vec<Image>,
    daemon: Daemon,
    conversation: Conversation,
    transcript: Transcript,
    /// None while the daemon is stopped.
    feed: Option<Feed>,
    notices: UnboundedReceiver<String>,
    /// For `/new`.
    options: SessionOptions,
    settings: Option<Settings>,
    made_here: bool,
    /// Carried out one at a time, so that a prompt typed after `/new` goes to the new session.
    inputs: VecDeque<Input>,
    job: Option<(Job, Option<String>)>,
    /// A line that was refused, to be put back in the editor.
    unsent: Option<String>,
    quitting: bool,
}

enum Input {
    Line(String),
    Answer(Respond),
    Interrupt,
    Reconnect,
    Quit,
}

type Job = LocalBoxFuture<'static, Result<Done>>;

enum Done {
    Nothing,
    /// The images have gone with it. After a failure they stay for the next try.
    Prompted,
    Say(String),
    Show(Vec<Line>),
    Joined(Box<Joined>),
    Reconnected(Feed),
}

impl Chat {
    fn new(daemon: Daemon, joined: Joined, options: SessionOptions) -> Self {
        let mut transcript = Transcript::default();
        introduce(&joined, &daemon, &mut transcript);
        Self {
            notices: daemon.divert_notices(),
            settings: Settings::load(daemon.home(), &Env::of_this_process()).ok(),
            daemon,
            conversation: joined.conversation,
            transcript,
            feed: Some(joined.feed),
            options,
            made_here: joined.warnings.is_some(),
            inputs: VecDeque::new(),
            job: None,
            unsent: None,
            images: Vec::new(),
            quitting: false,
        }
    }

    /// Takes a line that the person has entered.
    fn submit(&mut self, line: String) {
        if !matches!(slash::parse(&line), Some(("quit" | "exit" | "help", _))) {
            self.inputs.push_back(Input::Reconnect);
        }
        self.inputs.push_back(Input::Line(line));
    }

    /// Takes the line if it answers the request that the person has been shown.
    fn answer(&mut self, asked: Option<&Approval>, line: &str) -> bool {
        let asked = asked.filter(|_| slash::parse(line).is_none());
        let Some(respond) = asked.and_then(|asked| approval::answer(asked, line)) else {
            return false;
        };
        self.inputs.extend([Input::Reconnect, Input::Answer(respond)]);
        true
    }

    /// Stops the root's turn, if it has one. Only `/stop` ends a subagent.
    fn interrupt(&mut self) -> bool {
        let conversation = &self.conversation;
        let in_turn = conversation.status().is_live() || !conversation.sent.is_empty();
        let stoppable = in_turn && conversation.subagent().is_none() && self.feed.is_some();
        // A second press, with the first still unanswered, is on its way to leaving.
        let waiting = self.inputs.iter().any(|input| matches!(input, Input::Interrupt));
        if stoppable && !waiting {
            self.inputs.push_back(Input::Interrupt);
        }
        stoppable && !waiting
    }

    fn is_working(&self) -> bool {
        self.job.is_some() || !self.inputs.is_empty()
    }

    /// Waits for one thing to happen, and takes it in. Safe to cancel.
    async fn step(&mut self) {
        if let Some(input) = self.job.is_none().then(|| self.inputs.pop_front()).flatten() {
            return self.begin(input);
        }
        let stopped = self.feed.is_none() && self.job.is_none();
        tokio::select! {
            biased;
            Some(notice) = self.notices.recv() => self.say(&notice, WARN),
            Some(done) = async { Some((&mut self.job.as_mut()?.0).await) } => self.finish(done),
            Some(event) = async { Some(self.feed.as_mut()?.next().await) } => match event {
                Ok(event) => self.conversation.apply(&event, &mut self.transcript, width()),
                Err(error) => {
                    self.feed = None;
                    self.conversation.reply.lose_track();
                    self.say(&format!("{error:#}"), if error.is::<StoppedOnPurpose>() { WARN } else { BAD });
                }
            },
            // Someone else may start the daemon again; this terminal does so only when typed at.
            () = launch::by_another(self.daemon.home().clone()), if stopped => {
                self.inputs.push_back(Input::Reconnect);
            }
        }
    }

    fn begin(&mut self, input: Input) {
        let (daemon, session_id) =
            (self.daemon.clone(), self.conversation.session.session_id.clone());
        self.job = Some(match input {
            Input::Quit => return self.quitting = true,
            Input::Reconnect if self.feed.is_some() => return,
            Input::Reconnect => {
                let subscription = self.conversation.subscription();
                (
                    Box::pin(
                        async move { daemon.follow(subscription).await.map(Done::Reconnected) },
                    ),
                    None,
                )
            }
            Input::Answer(respond) => {
                (Box::pin(async move { daemon.call(respond).await.map(|_| Done::Nothing) }), None)
            }
            Input::Interrupt => (Box::pin(interrupt(daemon, session_id)), None),
            Input::Line(line) => {
                let job = match slash::parse(&line) {
                    Some((name, arguments)) => slash::run(self, name, arguments),
                    None => Ok(self.send(line.clone())),
                };
                (job.unwrap_or_else(|error| Box::pin(async { Err(error) })), Some(line))
            }
        });
    }

    /// Prompts the root; steers a subagent, or resumes it if it has ended.
    fn send(&mut self, text: String) -> Job {
        let (daemon, request_id) = (self.daemon.clone(), request_id());
        let conversation = &mut self.conversation;
        conversation.sent.extend(request_id.clone());
        let session_id = conversation.session.session_id.clone();
        let subagent = conversation.subagent().map(|subagent| subagent.subagent_id.clone());
        let images = subagent.is_none().then(|| self.images.clone());
        Box::pin(async move {
            let Some(subagent_id) = subagent else {
                let env = Some(daemon.env());
                daemon
                    .call(Prompt {
                        session_id,
                        text,
                        images,
                        oneshot: Some(false),
                        env,
                        request_id,
                    })
                    .await?;
                return Ok(Done::Prompted);
            };
            let steer = Steer { subagent_id, message: text, session_id: None, request_id };
            match daemon.call(steer.clone()).await {
                Err(error) if daemon::kind(&error) == Some(Kind::Ended) => {
                    resume::subagent(
                        &daemon,
                        steer.subagent_id,
                        Some(steer.message),
                        steer.request_id,
                    )
                    .await?;
                }
                steered => drop(steered?),
            }
            Ok(Done::Nothing)
        })
    }

    fn finish(&mut self, done: Result<Done>) {
        let line = self.job.take().and_then(|(_, line)| line);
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
                self.unsent = line;
            }
        }
    }

    fn say(&mut self, text: &str, style: Style) {
        let mark = span(if style == BAD { "✗ " } else { "· " }, style);
        self.conversation.add(
            Part::Note,
            text::marked(mark, text, style, width()),
            &mut self.transcript,
        );
    }
}

/// One column short of the window, where terminals disagree on when to wrap.
fn width() -> usize {
    if std::io::stdout().is_terminal() { live::size().0.saturating_sub(1) } else { 1000 }
}

async fn interrupt(daemon: Daemon, session_id: SessionId) -> Result<Done> {
    let running = daemon.call(Interrupt { session_id }).await?.running;
    if running.is_empty() {
        return Ok(Done::Nothing);
    }
    Ok(Done::Say(format!("Still running: {}. /stop ends them too.", format::some_of(&running))))
}
