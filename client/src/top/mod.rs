//! `hermes top`: every session of the profile and its subagents, live, with keys to control them.
//!
//! This file keeps the board in step with the daemon. `keys` acts on it and `layout` draws it.

mod board;
mod keys;
mod layout;
mod pane;
mod pulse;
mod screen;
mod table;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hermes_proto::event::Event;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{EventPage, SubscribeAll};
use tokio::sync::mpsc::UnboundedReceiver;

use self::board::{Board, Filter, Snapshot};
use self::keys::Mode;
use self::pane::Pane;
use crate::app::App;
use crate::chat::editor::Editor;
use crate::daemon::{Daemon, Feed, launch};
use crate::exit::Exit;
use crate::opening::SessionOptions;
use crate::view::text::{self, BAD, GOOD, Line, WARN};
use crate::view::{approval, live};
use crate::{chat, output};

#[derive(clap::Args)]
pub struct Args {
    /// Print the screen once and exit, as happens in a pipe
    #[arg(long)]
    once: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let attended = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if args.once || app.json || !attended || !text::is_capable() {
        return print_once(&daemon, app).await;
    }
    let mut top = Top::new(daemon);
    while let Leave::Attach(session, agent) = screen::run(&mut top).await? {
        top.link = Link::open(&top.daemon);
        let attached = async {
            // A handle of its own, since a chat adopts its session and takes the notices.
            let daemon = Daemon::open(top.daemon.home().clone()).await?;
            chat::attach(daemon, session, agent, SessionOptions::default()).await
        };
        match attached.await {
            Err(error) if error.is::<Exit>() => return Err(error),
            Err(error) => top.report(Err(error)),
            Ok(()) => {}
        }
    }
    Ok(())
}

async fn print_once(daemon: &Daemon, app: &App) -> Result<()> {
    let snapshot = Snapshot::take(daemon).await?;
    if app.json {
        return output::json(&snapshot);
    }
    let mut board = Board::default();
    board.replace(snapshot);
    let width = if std::io::stdout().is_terminal() { live::size().0 } else { 160 };
    let (columns, rows) = (table::Columns::within(width, &board), board.rows(&Filter::default()));
    let head = [table::summary(&board, daemon.home(), width), columns.heading()];
    for line in head.into_iter().chain(rows.iter().map(|row| columns.line(row, &board))) {
        outln!("{}", line.to_string().trim_end());
    }
    for open in &board.approvals {
        outln!("\n{}", approval::with_commands(open, daemon.home()));
    }
    Ok(())
}

struct Top {
    daemon: Daemon,
    link: Link,
    board: Board,
    filter: Filter,
    /// By id, so that a key still acts on the same agent when rows come and go.
    selected: Option<AgentId>,
    /// The first row in view, and how many rows a page key moves.
    first_row: usize,
    page: usize,
    pane: Pane,
    /// The transcript has the whole window.
    zoomed: bool,
    mode: Mode,
    editor: Editor,
    /// Stays until the next key.
    notice: Option<Line>,
    notices: UnboundedReceiver<String>,
    reading: Option<Job<(AgentId, Result<EventPage>)>>,
    actions: FuturesUnordered<Job<Result<String>>>,
}

type Job<T> = LocalBoxFuture<'static, T>;

enum Link {
    Opening(Job<Result<(Feed, Snapshot)>>),
    Live(Feed),
    /// Why, and the wait for someone else to start a daemon.
    Down(String, Job<()>),
}

enum Leave {
    Quit,
    Attach(SessionId, AgentId),
}

enum News {
    Opened(Feed, Snapshot),
    Event(Box<Event>),
    DaemonIsBack,
}

impl Top {
    fn new(daemon: Daemon) -> Self {
        Self {
            link: Link::open(&daemon),
            notices: daemon.divert_notices(),
            daemon,
            board: Board::default(),
            filter: Filter::default(),
            selected: None,
            first_row: 0,
            page: 1,
            pane: Pane::default(),
            zoomed: false,
            mode: Mode::Browse,
            editor: Editor::default(),
            notice: None,
            reading: None,
            actions: FuturesUnordered::new(),
        }
    }

    /// Waits for one thing to happen, and takes it in. Safe to cancel.
    async fn step(&mut self) {
        if self.reading.is_none() && matches!(self.link, Link::Live(_)) {
            self.reading = self.pane.fetch(&self.daemon);
        }
        tokio::select! {
            biased;
            Some(notice) = self.notices.recv() => self.notice = Some(text::line(notice, WARN)),
            Some(outcome) = self.actions.next() => self.report(outcome),
            Some((agent, page)) = async { Some(self.reading.as_mut()?.await) } => {
                self.reading = None;
                self.pane.fill(&agent, page);
            }
            news = self.link.next() => self.learn(news),
        }
    }

    fn learn(&mut self, news: Result<News>) {
        match news {
            Ok(News::Event(event)) if self.board.apply(&event) => self.pane.add(*event),
            Ok(News::Event(_) | News::DaemonIsBack) => self.link = Link::open(&self.daemon),
            Ok(News::Opened(feed, snapshot)) => {
                self.link = Link::Live(feed);
                self.board.replace(snapshot);
                self.pane.refresh();
                self.reading = None;
                // Word of the reconnection is out of date now.
                self.notice.take_if(|notice| notice.spans.iter().all(|span| span.style == WARN));
            }
            Err(error) => {
                let wait = launch::by_another(self.daemon.home().clone());
                self.link = Link::Down(format!("{error:#}"), wait.boxed_local());
                (self.reading, self.notice) = (None, None);
            }
        }
        if let Mode::Answer(review) = &self.mode
            && !self.board.approvals.contains(&review.approval)
        {
            self.mode = Mode::Browse;
            self.report(Ok("That request no longer waits.".into()));
        }
    }

    /// A stop or steer that was typed just before leaving must still reach the daemon.
    async fn finish_actions(&mut self) {
        let all = self.actions.by_ref().collect::<Vec<_>>();
        let outcomes = tokio::time::timeout(Duration::from_secs(2), all).await;
        outcomes.unwrap_or_default().into_iter().for_each(|outcome| self.report(outcome));
    }

    fn report(&mut self, outcome: Result<String>) {
        self.notice = Some(match outcome {
            Ok(done) => text::line(done, GOOD),
            Err(error) => text::line(hermes_proto::text::one_line(&format!("{error:#}"), 500), BAD),
        });
    }
}

impl Link {
    /// Subscribes before it lists, so that nothing falls between the two.
    fn open(daemon: &Daemon) -> Self {
        let daemon = daemon.clone();
        Self::Opening(Box::pin(async move {
            Ok((daemon.follow(SubscribeAll {}).await?, Snapshot::take(&daemon).await?))
        }))
    }

    async fn next(&mut self) -> Result<News> {
        match self {
            Self::Opening(job) => job.await.map(|(feed, snapshot)| News::Opened(feed, snapshot)),
            Self::Live(feed) => Ok(News::Event(Box::new(feed.next().await?))),
            Self::Down(_, wait) => Ok(wait.map(|()| News::DaemonIsBack).await),
        }
    }
}
