//! The state of the inbox screen, kept in step with every profile.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use crossterm::event::KeyEvent;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hermes_home::Home;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{Diff, Inbox};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::keys::InputMode;
use super::open_item::{LineComment, OpenItem};
use super::source::{self, Scope};
use super::{actions, item, layout};
use crate::chat::editor::LineEditor;
use crate::screen::widgets::{self, Frame};
use crate::screen::{Screen, Urgency, typing};
use crate::view::text::{self, DIM, Line};

/// Why the screen's loop has ended.
pub enum ScreenExit {
    Quit,
    Attach(Home, SessionId, AgentId),
}

/// The inbox screen. Items are known by [`item::identity`].
pub struct InboxScreen {
    pub scope: Scope,
    /// Each profile's items, once they have been read.
    profiles: Vec<Option<Inbox>>,
    pub inbox: Inbox,
    /// The place of the open item in the list, and of the first one in view.
    pub position: usize,
    pub first_row: usize,
    /// It stays while something is typed or confirmed, so that an answer cannot reach another item.
    pub open: Option<OpenItem>,
    pub mode: InputMode,
    pub editor: LineEditor,
    pub comments: HashMap<String, Vec<LineComment>>,
    /// A message that is shown until the next key.
    pub notice: Option<Line>,
    /// Whether the last key landed something.
    pub has_just_landed: bool,
    /// The items with an action under way.
    pub busy: HashSet<String>,
    actions: FuturesUnordered<LocalBoxFuture<'static, (String, Result<String>)>>,
    diff_fetch: Option<LocalBoxFuture<'static, Result<Diff>>>,
    updates: mpsc::UnboundedReceiver<(usize, Inbox)>,
    refresh: watch::Sender<()>,
    _followers: Vec<AbortOnDropHandle<()>>,
}

impl InboxScreen {
    pub fn new(scope: Scope) -> Self {
        let ((sender, updates), refresh) = (mpsc::unbounded_channel(), watch::Sender::new(()));
        let follow = |(index, home): (usize, &Home)| {
            let follower = source::follow(index, home.clone(), refresh.subscribe(), sender.clone());
            AbortOnDropHandle::new(hermes_sys::tasks::spawn(follower))
        };
        Self {
            _followers: scope.homes.iter().enumerate().map(follow).collect(),
            profiles: vec![None; scope.homes.len()],
            scope,
            inbox: Inbox::default(),
            position: 0,
            first_row: 0,
            open: None,
            mode: InputMode::Browse,
            editor: LineEditor::default(),
            comments: HashMap::new(),
            notice: None,
            has_just_landed: false,
            busy: HashSet::new(),
            actions: FuturesUnordered::new(),
            diff_fetch: None,
            updates,
            refresh,
        }
    }

    pub fn is_loading(&self) -> bool {
        self.profiles.iter().any(Option::is_none)
    }

    /// Where the open item is in the list, unless it no longer waits.
    pub fn position_of_open(&self) -> Option<usize> {
        let identity = item::identity(&self.open.as_ref()?.item);
        self.inbox.items.iter().position(|item| item::identity(item) == identity)
    }

    pub fn open_comments(&self) -> &[LineComment] {
        let identity = self.open.as_ref().map(|open| item::identity(&open.item));
        identity.and_then(|identity| self.comments.get(&identity)).map_or(&[], Vec::as_slice)
    }

    /// Opens the item at `position`, or the last one.
    pub fn select(&mut self, position: usize) {
        self.position = position.min(self.inbox.items.len().saturating_sub(1));
        if self.position_of_open() == Some(self.position) {
            return;
        }
        let item = self.inbox.items.get(self.position).cloned();
        let with_diff = item.clone().filter(item::has_diff);
        self.diff_fetch =
            with_diff.map(|item| source::diff(self.scope.home_of(&item), item).boxed_local());
        self.open = item.map(OpenItem::new);
    }

    /// Carries out a request on the open item.
    pub fn act(&mut self, request: actions::Request) {
        let Some(item) = self.open.as_ref().map(|open| open.item.clone()) else { return };
        let (identity, home) = (item::identity(&item), self.scope.home_of(&item));
        if self.position_of_open().is_none() {
            return self.report(Err(anyhow::anyhow!("Nothing was done: that no longer waits.")));
        }
        self.busy.insert(identity.clone());
        self.notice = Some(text::line(format!("Working on {}…", item.id), DIM));
        let action = actions::carry_out(home, item, request);
        self.actions.push(action.map(|outcome| (identity, outcome)).boxed_local());
    }

    pub fn report(&mut self, outcome: Result<String>) {
        self.notice = Some(widgets::outcome(outcome));
    }

    pub fn read_again(&self) {
        self.refresh.send_replace(());
    }

    fn update(&mut self, index: usize, inbox: Inbox) {
        self.profiles[index] = Some(inbox);
        self.inbox = self.scope.combine(self.profiles.iter().flatten());
        if let Some((position, open)) = self.position_of_open().zip(self.open.as_mut()) {
            let item = &self.inbox.items[position];
            if item::describe(item, usize::MAX) != item::describe(&open.item, usize::MAX) {
                open.invalidate();
            }
            (self.position, open.item) = (position, item.clone());
        }
    }

    fn end_action(&mut self, (identity, outcome): (String, Result<String>)) {
        self.busy.remove(&identity);
        if outcome.is_ok() {
            self.comments.remove(&identity);
        }
        self.report(outcome);
        self.read_again();
    }
}

impl Screen for InboxScreen {
    type Exit = ScreenExit;

    fn compose(&mut self, width: usize, height: usize) -> Frame {
        // The first choice waits a moment for all profiles, so that it falls on the most urgent.
        let may_choose = self.open.is_some() || !self.is_loading();
        if matches!(self.mode, InputMode::Browse) && may_choose {
            self.select(self.position);
        }
        layout::compose(self, width, height)
    }

    fn press(&mut self, key: KeyEvent) -> Option<ScreenExit> {
        self.handle_key(key)
    }

    fn paste(&mut self, text: &str) {
        if matches!(self.mode, InputMode::Typing(_)) {
            typing::paste(&mut self.editor, text);
        }
    }

    async fn step(&mut self) -> Urgency {
        tokio::select! {
            biased;
            Some(ended) = self.actions.next() => self.end_action(ended),
            Some((index, inbox)) = self.updates.recv() => self.update(index, inbox),
            Some(diff) = async { Some(self.diff_fetch.as_mut()?.await) } => {
                self.diff_fetch = None;
                if let Some(open) = &mut self.open {
                    open.set_diff(diff);
                }
            }
            else => std::future::pending().await,
        }
        Urgency::Awaited
    }

    /// An answer that was typed just before leaving must still reach its daemon.
    async fn finish(&mut self) {
        let all = async {
            while let Some(ended) = self.actions.next().await {
                self.end_action(ended);
            }
        };
        _ = tokio::time::timeout(Duration::from_secs(10), all).await;
    }

    fn redraw_after(&mut self) -> Option<Duration> {
        // The list shows ages in minutes.
        (!self.inbox.items.is_empty()).then_some(Duration::from_secs(60))
    }

    /// A merge or a discard in another terminal has no event.
    fn set_focus(&mut self, has_focus: bool) {
        if has_focus {
            self.read_again();
        }
    }
}
