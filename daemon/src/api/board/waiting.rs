//! The cards that wait for a person, for the inbox, with or without a daemon.

use hermes_core::board::Kanban;
use hermes_home::Home;
use hermes_journal::Journal;
use hermes_proto::error::Error;
use hermes_proto::methods::{CardDiagnostics, GetDiagnostics};

use super::{Board, refresh};

impl Board<'_> {
    pub(in crate::api) async fn waiting_cards(self) -> Result<Vec<CardDiagnostics>, Error> {
        waiting(self.0.home(), &mut *self.lock().await?)
    }
}

/// With no daemon, every card that could start is waiting too.
pub async fn waiting_cards_without_daemon(
    home: &Home,
    journal: &Journal,
) -> Result<Vec<CardDiagnostics>, Error> {
    let (header, cards) = journal.board().await?;
    waiting(home, &mut Kanban::new(header, cards, true))
}

fn waiting(home: &Home, board: &mut Kanban) -> Result<Vec<CardDiagnostics>, Error> {
    // A broken config must not hide what waits.
    _ = refresh(home, board);
    board.diagnostics(&GetDiagnostics { all_boards: Some(true), ..GetDiagnostics::default() })
}
