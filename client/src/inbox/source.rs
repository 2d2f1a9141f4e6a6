//! Reading the inboxes of profiles. A daemon is asked without the usual handshake, whose keys would
//! resume work that is paused for lack of them, and a profile without one is read from its journal.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use hermes_home::{Home, lock};
use hermes_proto::error::Kind;
use hermes_proto::event::Body;
use hermes_proto::methods::*;
use tokio::sync::{mpsc, watch};

use crate::daemon::launch;
use crate::hermesd::{CallError, Connection, task};
use crate::hint::hint;

const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// Events that come within this time share one reading.
const EVENT_DELAY: Duration = Duration::from_millis(60);

/// The profiles whose items are shown.
#[derive(Clone)]
pub struct Scope {
    pub homes: Vec<Home>,
    /// With `-p`, the profile whose own items and cards are wanted.
    only: Option<String>,
}

impl Scope {
    pub fn new(selected: Home, is_named: bool) -> Self {
        let only = is_named.then(|| selected.name().to_owned());
        let mut homes = selected.profiles();
        homes.retain(|home| !is_named || !home.is_named() || home.name() == selected.name());
        Self { homes, only }
    }

    pub fn home_of(&self, item: &InboxItem) -> Home {
        self.homes[0].profile(&item.profile)
    }

    pub async fn read_all(&self) -> Inbox {
        self.combine(&join_all(self.homes.iter().map(read)).await)
    }

    pub fn combine<'a>(&self, inboxes: impl IntoIterator<Item = &'a Inbox>) -> Inbox {
        let is_wanted = |item: &&InboxItem| match (&self.only, &item.subject) {
            (None, _) => true,
            (Some(name), InboxSubject::Card(card)) => {
                card.assignee.as_ref().unwrap_or(&item.profile) == name
            }
            (Some(name), _) => item.profile == *name,
        };
        let mut all = Inbox::default();
        for inbox in inboxes {
            all.items.extend(inbox.items.iter().filter(is_wanted).cloned());
            all.errors.extend(inbox.errors.iter().cloned());
            all.omitted += inbox.omitted;
        }
        all.sort();
        all
    }
}

/// A profile that cannot be read gives an inbox with only its error, and hides no other.
async fn read(home: &Home) -> Inbox {
    let failed = |error| Inbox { errors: vec![format!("{error:#}")], ..Inbox::default() };
    let mut inbox = try_read(home).await.unwrap_or_else(failed);
    inbox.errors.iter_mut().for_each(|error| *error = format!("{}: {error}", home.name()));
    inbox
}

async fn try_read(home: &Home) -> Result<Inbox> {
    if let Some(connection) = connect_if_running(home) {
        let restart = hint(home, "daemon restart");
        match connection.call_with_timeout(READ_TIMEOUT, &GetInbox {}).await {
            Ok(inbox) => return Ok(inbox),
            Err(CallError::Disconnected) => {}
            Err(CallError::Refused(error)) if error.kind == Kind::MethodNotFound => {
                bail!("its daemon is of an older version; `{restart}` replaces it")
            }
            Err(CallError::Refused(error)) => return Err(error.into()),
            Err(failure) => bail!("{failure}; `{restart}` replaces it"),
        }
    }
    if !home.journal().exists() {
        return Ok(Inbox::default());
    }
    let home = home.clone();
    let json = hermes_sys::tasks::spawn_blocking(move || task::output(&home, ["--print-inbox"]));
    serde_json::from_str(&json.await??).context("cannot read what hermesd printed")
}

/// The lock is looked at first, since connecting to systemd's socket would start the daemon.
fn connect_if_running(home: &Home) -> Option<Connection> {
    lock::holder(home).and_then(|_| Connection::open(home).ok())
}

/// Sends the profile's inbox with its `index`, and again whenever it may have changed.
pub async fn follow(
    index: usize,
    home: Home,
    mut refresh: watch::Receiver<()>,
    updates: mpsc::UnboundedSender<(usize, Inbox)>,
) {
    loop {
        let connection = connect_if_running(&home);
        let mut changes = match &connection {
            Some(connection) => changes(connection, &home).await,
            None => stream::once(launch::wait_for_external_start(home.clone()))
                .map(|()| Change::OfDaemon)
                .boxed(),
        };
        let mut change = Change::OfItems;
        while change == Change::OfItems {
            refresh.mark_unchanged();
            _ = updates.send((index, read(&home).await));
            change = tokio::select! {
                Ok(()) = refresh.changed() => match connection {
                    Some(_) => continue,
                    None => break,
                },
                next = changes.next() => next.unwrap_or(Change::OfDaemon),
            };
            tokio::time::sleep(EVENT_DELAY).await;
            while change == Change::OfItems
                && let Some(next) = changes.next().now_or_never()
            {
                change = next.unwrap_or(Change::OfDaemon);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    OfItems,
    /// A daemon has started, or the connection has ended.
    OfDaemon,
}

async fn changes(connection: &Connection, home: &Home) -> BoxStream<'static, Change> {
    let end = || stream::iter([Change::OfDaemon]);
    let Ok(events) = connection.subscribe(&SubscribeAll {}).await else {
        return stream::once(tokio::time::sleep(Duration::from_secs(1)))
            .map(|()| Change::OfDaemon)
            .boxed();
    };
    let events = events.filter_map(|event| {
        let matters = event.ok().is_none_or(|event| may_change_items(&event.body));
        std::future::ready(matters.then_some(Change::OfItems))
    });
    let events = events.chain(end());
    let cards = SubscribeCards { all_boards: Some(true), ..SubscribeCards::default() };
    if !home.is_named()
        && let Ok(cards) = connection.subscribe(&cards).await
    {
        return stream::select(events, cards.map(|_| Change::OfItems).chain(end())).boxed();
    }
    events.boxed()
}

fn may_change_items(event: &Body) -> bool {
    matches!(
        event,
        Body::ApprovalRequested { .. }
            | Body::ApprovalResolved { .. }
            | Body::StatusChanged { .. }
            | Body::SubagentEnded { .. }
            | Body::SubagentResumed { .. }
            | Body::SessionQuiet { .. }
            | Body::MessageQueued { .. }
            | Body::Lagged
    )
}

/// The changes of an item's work. A daemon that has to start for this pauses what is unfinished.
pub async fn diff(home: Home, item: InboxItem) -> Result<Diff> {
    let worker = match &item.subject {
        InboxSubject::Card(card) => card.task.worker.as_ref(),
        _ => None,
    };
    let worker = worker.and_then(|worker| home.existing_profile(&worker.profile).ok());
    for needed in worker.iter().chain([&home]) {
        if lock::holder(needed).is_none() {
            launch::start(needed, true).await?;
        }
    }
    let connection = launch::connect(&home).await?;
    Ok(match item.subject {
        InboxSubject::Card(card) => {
            connection.call(&GetCardDiff { board: None, task_id: card.task_id }).await?
        }
        _ => connection.call(&GetDiff { id: item.id, ..GetDiff::default() }).await?,
    })
}
