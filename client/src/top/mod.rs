//! `hermes top`: every session of the profile and its subagents, live, with keys to control them.
//!
//! This file keeps the state in step with the daemon. `keys` acts on it and `layout` draws it.

mod keys;
mod layout;
mod pane;
mod processes;
mod profile_state;
mod table;
mod token_rate;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use crossterm::event::KeyEvent;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hermes_home::config::Settings;
use hermes_proto::event::Event;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{EventPage, SubscribeAll};
use tokio::sync::mpsc::UnboundedReceiver;

use self::keys::InputMode;
use self::pane::TranscriptPane;
use self::profile_state::{ProfileSnapshot, ProfileState, RowFilter};
use crate::app::App;
use crate::chat::editor::LineEditor;
use crate::daemon::{Daemon, Feed, launch};
use crate::output;
use crate::pager::Pager;
use crate::screen::widgets::{self, Frame};
use crate::screen::{self, Screen, Urgency};
use crate::view::notifier::Notifier;
use crate::view::text::{self, Line, WARN};
use crate::view::{approval, live};

// A doc comment here would replace the summary that `--help` shows.
#[derive(clap::Args)]
pub struct Args {
    /// Print the screen once and exit, as happens in a pipe
    #[arg(long)]
    once: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    if args.once || app.json || !screen::is_possible() {
        return print_once(&daemon, app).await;
    }
    let mut top = Top::new(daemon);
    while let ScreenExit::Attach(session, agent) = screen::run(&mut top).await? {
        top.connection = ConnectionState::open(&top.daemon);
        if let Some(error) = screen::attach(top.daemon.home().clone(), session, agent).await? {
            top.report(Err(error));
        }
    }
    Ok(())
}

async fn print_once(daemon: &Daemon, app: &App) -> Result<()> {
    let snapshot = ProfileSnapshot::take(daemon).await?;
    if app.json {
        return output::json(&snapshot);
    }
    let mut profile = ProfileState::default();
    profile.replace(snapshot);
    let width = if std::io::stdout().is_terminal() { live::size().0 } else { 160 };
    let (columns, rows) =
        (table::Columns::within(width, &profile), profile.rows(&RowFilter::default()));
    let head = [table::summary(&profile, daemon.home(), width), columns.heading()];
    for line in head.into_iter().chain(rows.iter().map(|row| columns.line(row, &profile))) {
        outln!("{}", line.to_string().trim_end());
    }
    for (at, line) in processes::lines(&profile.processes, width, usize::MAX).iter().enumerate() {
        outln!("{}{line}", if at == 0 { "\n" } else { "" });
    }
    for open in &profile.approvals {
        outln!("\n{}", approval::with_commands(open, daemon.home()));
    }
    Ok(())
}

/// The state of the `top` screen.
struct Top {
    daemon: Daemon,
    connection: ConnectionState,
    profile: ProfileState,
    filter: RowFilter,
    /// The selection is an id, so that a key still acts on the same agent when rows come and go.
    selected: Option<AgentId>,
    /// The first row in view, and how many rows a page key moves.
    first_row: usize,
    page: usize,
    pane: TranscriptPane,
    /// Whether the transcript fills the whole window.
    zoomed: bool,
    /// While it is open, it has the window and the keys.
    pager: Option<Pager>,
    notifier: Notifier,
    mode: InputMode,
    editor: LineEditor,
    /// A message that is shown until the next key.
    notice: Option<Line>,
    notices: UnboundedReceiver<String>,
    pane_fetch: Option<LocalBoxFuture<'static, (AgentId, Result<EventPage>)>>,
    process_fetch: Option<processes::ProcessFetch>,
    /// Whether a command has ended since that fetch began.
    processes_are_stale: bool,
    actions: FuturesUnordered<LocalBoxFuture<'static, Result<String>>>,
}

/// The state of the subscription to the daemon's events.
enum ConnectionState {
    Opening(LocalBoxFuture<'static, Result<(Feed, ProfileSnapshot)>>),
    Live(Feed),
    /// Holds the error, and a future that ends when another client starts a daemon.
    Down(String, LocalBoxFuture<'static, ()>),
}

/// Why the screen's loop has ended.
enum ScreenExit {
    Quit,
    Attach(SessionId, AgentId),
}

/// Something that has happened on the connection to the daemon.
enum ConnectionEvent {
    Opened(Feed, ProfileSnapshot),
    Event(Box<Event>),
    DaemonIsBack,
}

impl Top {
    fn new(daemon: Daemon) -> Self {
        Self {
            connection: ConnectionState::open(&daemon),
            notices: daemon.divert_notices(),
            notifier: Notifier::new(Settings::load(daemon.home(), &daemon.env()).ok().as_ref()),
            pager: None,
            daemon,
            profile: ProfileState::default(),
            filter: RowFilter::default(),
            selected: None,
            first_row: 0,
            page: 1,
            pane: TranscriptPane::default(),
            zoomed: false,
            mode: InputMode::Browse,
            editor: LineEditor::default(),
            notice: None,
            pane_fetch: None,
            process_fetch: None,
            processes_are_stale: false,
            actions: FuturesUnordered::new(),
        }
    }

    /// Waits for the next notice, result or event, and applies it. It is safe to cancel.
    async fn apply_next(&mut self) {
        if self.pane_fetch.is_none() && matches!(self.connection, ConnectionState::Live(_)) {
            self.pane_fetch = self.pane.fetch(&self.daemon);
        }
        let is_live = matches!(self.connection, ConnectionState::Live(_));
        if self.process_fetch.is_none()
            && is_live
            && (std::mem::take(&mut self.processes_are_stale) || !self.profile.processes.is_empty())
        {
            self.process_fetch = Some(processes::fetch(&self.daemon));
        }
        tokio::select! {
            biased;
            Some(listed) = async { Some(self.process_fetch.as_mut()?.await) } => {
                self.process_fetch = None;
                self.profile.processes = listed.unwrap_or_else(|| self.profile.processes.clone());
            }
            Some(notice) = self.notices.recv() => self.notice = Some(text::line(notice, WARN)),
            Some(outcome) = self.actions.next() => self.report(outcome),
            Some((agent, page)) = async { Some(self.pane_fetch.as_mut()?.await) } => {
                self.pane_fetch = None;
                self.pane.fill(&agent, page);
            }
            event = self.connection.next() => self.handle_connection_event(event),
            () = self.pane.follow_output(&self.daemon), if is_live => {}
            Some(()) = OptionFuture::from(self.pager.as_mut().map(Pager::step)), if is_live => {}
        }
        if let Some(pager) = &mut self.pager {
            pager.is_awaited = !self.profile.approvals.is_empty();
        }
    }

    fn handle_connection_event(&mut self, event: Result<ConnectionEvent>) {
        match event {
            Ok(ConnectionEvent::Event(event)) if self.profile.apply(&event) => {
                self.notifier.note(&event, event.agent_id == event.session_id.root());
                self.pager.iter_mut().for_each(|pager| pager.note(&event));
                self.processes_are_stale |= processes::may_have_started_one(&event);
                self.pane.add(*event)
            }
            Ok(ConnectionEvent::Event(_) | ConnectionEvent::DaemonIsBack) => {
                self.connection = ConnectionState::open(&self.daemon)
            }
            Ok(ConnectionEvent::Opened(feed, snapshot)) => {
                self.connection = ConnectionState::Live(feed);
                self.profile.replace(snapshot);
                self.pane.refresh();
                self.pane_fetch = None;
                // A warning about reconnecting is out of date now.
                self.notice.take_if(|notice| notice.spans.iter().all(|span| span.style == WARN));
            }
            Err(error) => {
                let wait = launch::wait_for_external_start(self.daemon.home().clone());
                self.connection = ConnectionState::Down(format!("{error:#}"), wait.boxed_local());
                (self.pane_fetch, self.notice) = (None, None);
            }
        }
        if let InputMode::Answer(review) = &self.mode
            && !self.profile.approvals.contains(&review.approval)
        {
            self.mode = InputMode::Browse;
            self.report(Ok("That request no longer waits.".into()));
        }
    }

    fn report(&mut self, outcome: Result<String>) {
        self.notice = Some(widgets::outcome(outcome));
    }
}

impl Screen for Top {
    type Exit = ScreenExit;

    fn compose(&mut self, width: usize, height: usize) -> Frame {
        match &mut self.pager {
            Some(pager) => pager.compose(width, height),
            None => layout::compose(self, width, height),
        }
    }

    fn press(&mut self, key: KeyEvent) -> Option<ScreenExit> {
        self.handle_key(key)
    }

    fn paste(&mut self, text: &str) {
        self.handle_paste(text);
    }

    async fn step(&mut self) -> Urgency {
        self.apply_next().await;
        if self.pane.needs_first_draw() { Urgency::Awaited } else { Urgency::Background }
    }

    /// A stop or steer that was typed just before leaving must still reach the daemon.
    async fn finish(&mut self) {
        let all = self.actions.by_ref().collect::<Vec<_>>();
        let outcomes = tokio::time::timeout(Duration::from_secs(2), all).await;
        outcomes.unwrap_or_default().into_iter().for_each(|outcome| self.report(outcome));
    }

    fn redraw_after(&mut self) -> Option<Duration> {
        let is_up = !matches!(self.connection, ConnectionState::Down(..));
        (is_up && self.profile.is_animated()).then_some(Duration::from_secs(1))
    }

    fn set_focus(&mut self, has_focus: bool) {
        self.notifier.set_focus(has_focus);
    }

    fn take_notifications(&mut self) -> String {
        self.notifier.take()
    }
}

impl ConnectionState {
    /// Subscribes before it lists, so that nothing falls between the two.
    fn open(daemon: &Daemon) -> Self {
        let daemon = daemon.clone();
        Self::Opening(Box::pin(async move {
            Ok((daemon.follow(SubscribeAll {}).await?, ProfileSnapshot::take(&daemon).await?))
        }))
    }

    async fn next(&mut self) -> Result<ConnectionEvent> {
        match self {
            Self::Opening(future) => {
                future.await.map(|(feed, snapshot)| ConnectionEvent::Opened(feed, snapshot))
            }
            Self::Live(feed) => Ok(ConnectionEvent::Event(Box::new(feed.next().await?))),
            Self::Down(_, wait) => Ok(wait.map(|()| ConnectionEvent::DaemonIsBack).await),
        }
    }
}
