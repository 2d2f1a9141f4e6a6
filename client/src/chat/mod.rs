//! The interactive screen of `chat` and `attach`. All that it shows comes from events and all that
//! it does is a call, so any number of terminals can share a session.
//!
//! This file holds the state and does no terminal I/O. `screen` draws it, and `plain` prints it
//! line by line.

mod actions;
mod bursts;
mod conversation;
pub mod editor;
mod history;
mod joining;
mod key_reader;
mod keys;
mod layout;
mod paths;
pub mod picker;
mod plain;
mod processes;
mod reply;
mod screen;
mod shell;
pub mod slash;

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use hermes_home::config::Settings;
use hermes_home::slash::{FrontDoor, SlashCommand};
use hermes_proto::env::Env;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::image::Image;
use hermes_proto::session::Approval;
use hermes_proto::subagent::Status;
use ratatui::style::Style;
use tokio::sync::mpsc::UnboundedReceiver;

use self::actions::{Action, QueuedInput};
use self::conversation::Conversation;
use self::joining::{JoinedSession, discard_unused, print_heading};
use crate::daemon::{Daemon, Feed, StoppedOnPurpose, launch};
use crate::pager::Pager;
use crate::session_options::SessionOptions;
use crate::view::notifier::Notifier;
use crate::view::text::{self, BAD, WARN, span};
use crate::view::transcript::{SectionKind, Transcript};
use crate::view::{approval, live};

/// Talks to the agent: the root of a session, or one of its subagents.
pub async fn attach(
    daemon: Daemon,
    session: SessionId,
    agent: AgentId,
    options: SessionOptions,
) -> Result<()> {
    let joined = JoinedSession::existing(&daemon, session, agent).await?;
    run(daemon, joined, options).await
}

pub async fn start(daemon: Daemon, options: SessionOptions) -> Result<()> {
    let joined = JoinedSession::new(&daemon, &options).await?;
    run(daemon, joined, options).await
}

async fn run(daemon: Daemon, joined: JoinedSession, options: SessionOptions) -> Result<()> {
    let mut chat = Chat::new(daemon, joined, options);
    chat.images = chat.options.images()?;
    if let Some(prompt) = chat.options.first_prompt.take().filter(|it| !it.trim().is_empty()) {
        chat.submit(prompt);
    }
    let ended = if can_draw() { screen::run(&mut chat).await } else { plain::run(&mut chat).await };
    if chat.feed.is_some() {
        let session_id = chat.conversation.session.session_id.clone();
        let ending = chat.daemon.call(hermes_proto::methods::EndSessionHooks { session_id });
        _ = tokio::time::timeout(Duration::from_secs(2), ending).await;
        processes::print_still_running(&chat.daemon, &chat.conversation.session.session_id).await;
    }
    if chat.created_session && chat.feed.is_some() {
        let session = chat.conversation.session.session_id.clone();
        _ = tokio::time::timeout(Duration::from_secs(2), discard_unused(&chat.daemon, session))
            .await;
    }
    ended
}

/// The state of an interactive chat, whichever way it is displayed.
struct Chat {
    /// The images that will be sent with the next prompt.
    images: Vec<Image>,
    daemon: Daemon,
    conversation: Conversation,
    transcript: Transcript,
    /// This is `None` while the daemon is stopped.
    feed: Option<Feed>,
    notices: UnboundedReceiver<String>,
    /// The options with which `/new` creates a session.
    options: SessionOptions,
    settings: Option<Settings>,
    created_session: bool,
    /// Inputs are carried out one at a time, so that a prompt typed after `/new` goes to the new
    /// session.
    inputs: VecDeque<QueuedInput>,
    /// The action in progress, and the message that it sends if it sends one.
    action: Option<(Action, Option<String>)>,
    /// A message that was refused, to be put back in the editor. A command that fails is left to
    /// the history, as in a shell.
    unsent: Option<String>,
    picker: Option<picker::OpenPicker>,
    awaited: slash::tasks::AwaitedWork,
    quitting: bool,
    /// Whether a person types the input. Piped lines run no `!` command and attach no file.
    is_typed: bool,
    /// While it is open, it has the window and the keys.
    pager: Option<Pager>,
    notifier: Notifier,
}

impl Chat {
    fn new(daemon: Daemon, joined: JoinedSession, options: SessionOptions) -> Self {
        let mut transcript = Transcript::default();
        print_heading(&joined, &daemon, &mut transcript);
        let settings = Settings::load(daemon.home(), &Env::of_this_process()).ok();
        Self {
            notices: daemon.divert_notices(),
            is_typed: std::io::stdin().is_terminal(),
            pager: None,
            notifier: Notifier::new(settings.as_ref()).ringing_for_requests(),
            settings,
            daemon,
            conversation: joined.conversation,
            transcript,
            feed: Some(joined.feed),
            options,
            created_session: joined.warnings.is_some(),
            inputs: VecDeque::new(),
            action: None,
            unsent: None,
            images: Vec::new(),
            picker: None,
            awaited: Default::default(),
            quitting: false,
        }
    }

    /// Takes a line that the person has entered.
    fn submit(&mut self, line: String) {
        if self.enter_in_picker(&line) {
            return;
        }
        let command = FrontDoor::Chat.parse(&line).and_then(|invocation| invocation.command());
        // These two work without a daemon, and must not start one.
        if !matches!(command, Some(SlashCommand::Quit | SlashCommand::Help)) {
            self.inputs.push_back(QueuedInput::Reconnect);
        }
        self.inputs.push_back(QueuedInput::Line(line));
    }

    /// Queues the line as the answer to the approval on the screen. Returns false if it is no
    /// answer.
    fn answer(&mut self, asked: Option<&Approval>, line: &str) -> bool {
        let is_command = FrontDoor::Chat.parse(line).is_some() || shell::is_command(line);
        let asked = asked.filter(|_| !is_command);
        let Some(respond) = asked.and_then(|asked| approval::answer(asked, line)) else {
            return false;
        };
        self.inputs.extend([QueuedInput::Reconnect, QueuedInput::Answer(respond)]);
        true
    }

    /// Stops the person's own command, or else the root's turn. Only `/stop` ends a subagent.
    fn interrupt(&mut self) -> bool {
        let conversation = &self.conversation;
        if conversation.shells.any() && self.feed.is_some() {
            self.inputs.push_back(QueuedInput::StopShell);
            return true;
        }
        let in_turn = conversation.status().is_live() || !conversation.sent.is_empty();
        let stoppable = in_turn && conversation.subagent().is_none() && self.feed.is_some();
        // While one interrupt is still queued, a second press counts towards quitting instead.
        let waiting = self.inputs.iter().any(|input| matches!(input, QueuedInput::Interrupt));
        if stoppable && !waiting {
            self.inputs.push_back(QueuedInput::Interrupt);
        }
        stoppable && !waiting
    }

    fn is_working(&self) -> bool {
        self.action.is_some() || !self.inputs.is_empty()
    }

    /// Waits for the next notice, result or event, and applies it. It is safe to cancel.
    async fn step(&mut self) {
        if let Some(input) = self.action.is_none().then(|| self.inputs.pop_front()).flatten() {
            return self.begin(input);
        }
        let stopped = self.feed.is_none() && self.action.is_none();
        tokio::select! {
            biased;
            Some(notice) = self.notices.recv() => self.say(&notice, WARN),
            Some(outcome) = async { Some((&mut self.action.as_mut()?.0).await) } => {
                self.finish(outcome)
            }
            Some(event) = async { Some(self.feed.as_mut()?.next().await) } => match event {
                Ok(event) => {
                    self.apply(&event);
                    slash::tasks::observe(self, &event);
                }
                Err(error) => {
                    self.feed = None;
                    self.conversation.reply.note_gap();
                    self.say(&format!("{error:#}"), if error.is::<StoppedOnPurpose>() { WARN } else { BAD });
                }
            },
            Some(()) = async { self.pager.as_mut()?.step().await; Some(()) }, if !stopped => {}
            Some(()) = async { self.picker.as_mut()?.picker.load().await; Some(()) } => {}
            // Another client may start the daemon again. This one does so only when the person
            // types.
            () = launch::wait_for_external_start(self.daemon.home().clone()), if stopped => {
                self.inputs.push_back(QueuedInput::Reconnect);
            }
        }
    }

    fn apply(&mut self, event: &Event) {
        let conversation = &mut self.conversation;
        // The person is not called for a turn that a queued message follows.
        let goes_on = matches!(event.body, Body::TurnEnded { status: Status::Completed, .. })
            && !conversation.session.queued.is_empty();
        self.notifier.note(event, event.agent_id == conversation.agent && !goes_on);
        self.pager.iter_mut().for_each(|pager| pager.note(event));
        conversation.apply(event, &mut self.transcript, width());
        if event.body == Body::Lagged && conversation.shells.any() {
            self.say("If the daemon has crashed, your command ended with it.", WARN);
        }
    }

    fn say(&mut self, text: &str, style: Style) {
        let mark = span(if style == BAD { "✗ " } else { "· " }, style);
        self.conversation.add(
            SectionKind::Note,
            text::marked(mark, text, style, width()),
            &mut self.transcript,
        );
    }
}

fn can_draw() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && text::can_move_cursor()
}

/// The width to draw in. It leaves out the last column, where terminals disagree on when to wrap.
fn width() -> usize {
    if std::io::stdout().is_terminal() { live::size().0.saturating_sub(1) } else { 1000 }
}
