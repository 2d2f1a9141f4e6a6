//! `hermes kanban` alone: a board's columns, live, with keys to add, move, open and attach.
//!
//! This file keeps the state in step with the daemon. `keys` acts on it and `layout` draws it.

mod columns;
mod keys;
mod layout;

use std::time::Duration;

use anyhow::{Result, anyhow};
use crossterm::event::KeyEvent;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardEvent, CardStatus, Worker};
use hermes_proto::methods::{CardDetail, Diff, GetCardDiff, ShowCard, SubscribeCards};
use tokio::sync::mpsc::UnboundedReceiver;

use self::columns::Columns;
use self::keys::InputMode;
use crate::chat::editor::LineEditor;
use crate::daemon::{Daemon, Feed, launch};
use crate::screen::pane::ScrollPane;
use crate::screen::widgets::{self, Frame};
use crate::screen::{self, Screen, Urgency, typing};
use crate::view::text::{self, Line, WARN};

/// The least time between two listings, however many events come.
const LISTING_INTERVAL: Duration = Duration::from_millis(50);

/// `profile` is the assignee that a new card is offered.
pub async fn run(daemon: Daemon, board: Option<String>, profile: String) -> Result<()> {
    let columns = Columns::fetch(&daemon, board, Some(columns::FIRST_CARDS)).await?;
    let feed = daemon.follow(subscription(&columns)).await?;
    let mut board = BoardScreen {
        notices: daemon.divert_notices(),
        daemon,
        profile,
        connection: ConnectionState::Live(feed),
        columns,
        filter: String::new(),
        selection: Selection::default(),
        open: None,
        mode: InputMode::Browse,
        editor: LineEditor::default(),
        notice: None,
        is_stale: false,
        listing: None,
        actions: FuturesUnordered::new(),
    };
    while let Some(Worker { profile, session_id, subagent_id }) = screen::run(&mut board).await? {
        let home = board.daemon.home().profile(&profile);
        if let Some(error) = screen::attach(home, session_id, subagent_id).await? {
            board.report(Err(error));
        }
    }
    board.notice.iter().for_each(|last| note!("{last}"));
    Ok(())
}

fn subscription(columns: &Columns) -> SubscribeCards {
    let (board, after_id) = (Some(columns.board.clone()), Some(columns.last_event_id));
    SubscribeCards { board, after_id, ..SubscribeCards::default() }
}

/// The state of the board screen.
struct BoardScreen {
    daemon: Daemon,
    profile: String,
    connection: ConnectionState,
    columns: Columns,
    /// The text to search for, in lower case.
    filter: String,
    selection: Selection,
    open: Option<OpenCard>,
    mode: InputMode,
    editor: LineEditor,
    /// A message that is shown until the next key.
    notice: Option<Line>,
    notices: UnboundedReceiver<String>,
    /// Whether the columns must be listed again.
    is_stale: bool,
    listing: Option<LocalBoxFuture<'static, Result<Columns>>>,
    actions: FuturesUnordered<PendingAction>,
}

/// It gives a sentence to show, and the card that it has made.
type PendingAction = LocalBoxFuture<'static, Result<(String, Option<CardId>)>>;

/// The selected card, which stays selected when it moves, and where it was last.
#[derive(Default)]
struct Selection {
    card: Option<CardId>,
    status: CardStatus,
    row: usize,
    /// How many cards a page key moves.
    page: usize,
    /// The last card of the column is wanted, once all of them are listed.
    wants_last: bool,
}

/// The card that has the whole window.
struct OpenCard {
    id: CardId,
    pane: ScrollPane,
    detail: Option<CardDetail>,
    diff: Option<Result<Diff>>,
    /// The rows, with the width that they were laid out for.
    rows: Option<(usize, Vec<Line>)>,
    fetch: Option<LocalBoxFuture<'static, Result<CardPart>>>,
}

enum CardPart {
    Detail(Box<CardDetail>),
    Diff(Result<Diff>),
}

/// The state of the subscription to the board's events.
enum ConnectionState {
    Live(Feed<CardEvent>),
    /// Holds the error, and a future that subscribes once another client has started a daemon.
    Down(String, LocalBoxFuture<'static, Result<Feed<CardEvent>>>),
}

impl OpenCard {
    fn new(id: CardId, daemon: &Daemon) -> Self {
        let pane = ScrollPane::default();
        let mut open = Self { id, pane, detail: None, diff: None, rows: None, fetch: None };
        open.reload(daemon);
        open
    }

    fn reload(&mut self, daemon: &Daemon) {
        let (daemon, task_id) = (daemon.clone(), self.id.clone());
        self.fetch = Some(Box::pin(async move {
            Ok(CardPart::Detail(daemon.call(ShowCard { board: None, task_id }).await?.into()))
        }));
    }

    /// The diff takes longer, so it is asked for once the rest is there.
    fn add(&mut self, part: CardPart, daemon: &Daemon) {
        (self.fetch, self.rows) = (None, None);
        match part {
            CardPart::Diff(diff) => self.diff = Some(diff),
            CardPart::Detail(detail) => {
                if detail.task.unlanded {
                    let (daemon, task_id) = (daemon.clone(), self.id.clone());
                    self.fetch = Some(Box::pin(async move {
                        Ok(CardPart::Diff(daemon.call(GetCardDiff { board: None, task_id }).await))
                    }));
                } else {
                    self.diff = None;
                }
                self.detail = Some(*detail);
            }
        }
    }
}

impl BoardScreen {
    /// While this is false no call is made, since it would start a daemon that someone has stopped.
    fn is_live(&self) -> bool {
        matches!(self.connection, ConnectionState::Live(_))
    }

    fn act(
        &mut self,
        action: impl AsyncFnOnce(Daemon) -> Result<(String, Option<CardId>)> + 'static,
    ) {
        if !self.is_live() {
            return self.report(Err(anyhow!("Nothing was done: the daemon is not running.")));
        }
        let daemon = self.daemon.clone();
        self.actions.push(Box::pin(async move { action(daemon).await }));
    }

    fn report(&mut self, outcome: Result<String>) {
        self.notice = Some(widgets::outcome(outcome));
    }

    fn list_again(&mut self) {
        let (daemon, board) = (self.daemon.clone(), Some(self.columns.board.clone()));
        let (limit, due) = (self.wanted_cards(), self.columns.listed_at + LISTING_INTERVAL);
        self.listing = Some(Box::pin(async move {
            tokio::time::sleep_until(due).await;
            Columns::fetch(&daemon, board, limit).await
        }));
    }

    /// How many cards of each column are needed; all of them for a search.
    fn wanted_cards(&self) -> Option<usize> {
        let beyond_selection =
            (self.selection.row + columns::FIRST_CARDS / 2).next_multiple_of(columns::FIRST_CARDS);
        (self.filter.is_empty() && !self.selection.wants_last).then_some(beyond_selection)
    }

    fn handle_event(&mut self, event: Result<Option<CardEvent>>) {
        match event {
            Ok(event) => {
                self.is_stale = true;
                let concerns =
                    |open: &&mut OpenCard| event.as_ref().is_none_or(|it| it.task_id == open.id);
                if let Some(open) = self.open.as_mut().filter(concerns) {
                    open.reload(&self.daemon);
                }
            }
            Err(error) => {
                let (daemon, params) = (self.daemon.clone(), subscription(&self.columns));
                let back = async move {
                    launch::wait_for_external_start(daemon.home().clone()).await;
                    daemon.follow(params).await
                };
                self.connection = ConnectionState::Down(format!("{error:#}"), back.boxed_local());
                (self.listing, self.notice) = (None, None);
            }
        }
    }
}

impl ConnectionState {
    /// The next event, or none when the daemon is back.
    async fn next(&mut self) -> Result<Option<CardEvent>> {
        match self {
            Self::Live(feed) => feed.next().await.map(Some),
            Self::Down(_, back) => {
                *self = Self::Live(back.await?);
                Ok(None)
            }
        }
    }
}

impl Screen for BoardScreen {
    /// The worker to attach to, or none to quit.
    type Exit = Option<Worker>;

    fn compose(&mut self, width: usize, height: usize) -> Frame {
        layout::compose(self, width, height)
    }

    fn press(&mut self, key: KeyEvent) -> Option<Self::Exit> {
        self.handle_key(key)
    }

    fn paste(&mut self, text: &str) {
        if matches!(self.mode, InputMode::Typing(_)) {
            typing::paste(&mut self.editor, text);
            self.follow_search();
        }
    }

    async fn step(&mut self) -> Urgency {
        let needs_more = !self.columns.has_at_least(self.wanted_cards());
        if self.listing.is_none()
            && self.is_live()
            && (std::mem::take(&mut self.is_stale) || needs_more)
        {
            self.list_again();
        }
        tokio::select! {
            biased;
            Some(notice) = self.notices.recv() => self.notice = Some(text::line(notice, WARN)),
            Some(outcome) = self.actions.next() => {
                if let Ok((_, Some(made))) = &outcome {
                    self.columns.awaited = Some(made.clone());
                    self.is_stale = true;
                }
                self.report(outcome.map(|(done, _)| done));
            }
            Some(listed) = async { Some(self.listing.as_mut()?.await) } => {
                self.listing = None;
                match listed {
                    Ok(columns) => self.replace_columns(columns),
                    Err(error) => self.handle_event(Err(error)),
                }
            }
            Some(part) = async { Some(self.open.as_mut()?.fetch.as_mut()?.await) } => {
                match (part, &mut self.open) {
                    (Ok(part), Some(open)) => open.add(part, &self.daemon),
                    (failed, open) => {
                        *open = None;
                        self.report(failed.map(|_| String::new()));
                    }
                }
            }
            event = self.connection.next() => {
                self.handle_event(event);
                return Urgency::Background;
            }
        }
        Urgency::Awaited
    }

    /// A change that was asked for just before leaving must still reach the daemon.
    async fn finish(&mut self) {
        let all = self.actions.by_ref().collect::<Vec<_>>();
        for outcome in tokio::time::timeout(Duration::from_secs(10), all).await.unwrap_or_default()
        {
            self.report(outcome.map(|(done, _)| done));
        }
    }
}
