//! The list of what waits for a person. It only reads, so it also works without a daemon.

mod cards;
mod sessions;

use anyhow::Result;
use hermes_changes::Changes;
use hermes_home::Home;
use hermes_journal::Journal;
use hermes_proto::error::Error;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{CardDiagnostics, GetInbox, Inbox};

use self::sessions::SessionItems;
use super::Caller;
use super::board::waiting_cards_without_daemon;

/// The items of one answer take at most about this much, which a message on the socket holds.
const MAX_BYTES: usize = 6 << 20;
/// A screen reads the list again at every change, and nobody goes through more at once.
const MAX_ITEMS: usize = 500;
/// A long text is cut to this size. A command that needs approval never is.
const TEXT_BYTES: usize = 8000;

impl Caller {
    pub(super) async fn inbox(&self, _: GetInbox) -> Result<Inbox, Error> {
        let unmerged = self.services().changes.run(|changes| changes.worktrees.unmerged_ids());
        let (home, journal) = (self.api.home(), self.journal());
        let cards = match home.is_named() {
            true => Ok(Vec::new()),
            false => self.api.board().waiting_cards().await,
        };
        Ok(list(SessionItems { home, journal, has_daemon: true }, unmerged.await, cards).await?)
    }
}

/// The inbox of a profile whose daemon does not run.
pub async fn inbox_without_daemon(home: &Home) -> Result<Inbox> {
    let (journal, _copy) = Journal::open_read_only(&home.journal())?;
    let items = SessionItems { home, journal: &journal, has_daemon: false };
    let cards = waiting_cards_without_daemon(home, &journal).await;
    list(items, Changes::unmerged_worktrees(home), cards).await
}

async fn list(
    source: SessionItems<'_>,
    unmerged: Result<Vec<AgentId>>,
    cards: Result<Vec<CardDiagnostics>, Error>,
) -> Result<Inbox> {
    let mut inbox = Inbox::default();
    inbox.items.extend(source.approvals().await?);
    inbox.items.extend(source.pauses().await?);
    match unmerged {
        Ok(agents) => inbox.items.extend(source.unmerged(agents).await?),
        // A damaged record of a worktree must not hide an approval.
        Err(error) => inbox.errors.push(format!("cannot list the unmerged work: {error:#}")),
    }
    match cards {
        Ok(all) => {
            inbox.items.extend(all.into_iter().filter_map(|it| cards::item(source.home, it)))
        }
        Err(error) => inbox.errors.push(error.to_string()),
    }
    inbox.sort();
    let mut bytes = 0;
    let fitting = inbox.items.iter().take(MAX_ITEMS).take_while(|item| {
        let has_room = bytes < MAX_BYTES;
        bytes += serde_json::to_vec(item).map_or(0, |json| json.len());
        has_room
    });
    let fitting = fitting.count();
    inbox.omitted = inbox.items.drain(fitting..).count();
    Ok(inbox)
}

fn shortened(text: &str) -> String {
    hermes_proto::text::ends(text, TEXT_BYTES, "the middle is left out")
}
