//! What has become of cards: the report, and the endings that chats are to be told.

use hermes_core::board::{Kanban, is_ending};
use hermes_home::DEFAULT_PROFILE;
use hermes_proto::error::Error;
use hermes_proto::kanban::CardSubscription;
use hermes_proto::methods::*;

use super::Board;
use crate::api::{Caller, CardEventQuery};

const DAY_SECONDS: i64 = 86_400;
const ENDINGS_OF_AN_ANSWER: usize = 20;

impl Caller {
    pub(in crate::api) async fn board_report(
        &self,
        query: GetBoardReport,
    ) -> Result<BoardReport, Error> {
        self.check_may_read_board()?;
        let mut board = self.api.board().lock().await?;
        // A broken config must not hide what has happened.
        _ = self.api.board().refresh(&mut board);
        board.report(query.board.as_deref(), query.since.unwrap_or(board.now - DAY_SECONDS))
    }

    pub(in crate::api) async fn card_endings(
        &self,
        params: WaitForCardEndings,
    ) -> Result<CardEndings, Error> {
        self.check_rules_board()?;
        let (board, told) = (self.api.board(), params.told.unwrap_or_default());
        if !told.is_empty() {
            let note = |board: &mut Kanban| {
                told.iter().for_each(|chat| board.note_told(chat));
                Ok(())
            };
            board.change(note).await?;
        }
        let mut changes = board.watch();
        loop {
            let endings = board.unheard_endings(&params.profile).await?;
            if !endings.is_empty() {
                return Ok(CardEndings { endings });
            }
            self.api.draining().run_until_cancelled(changes.changed()).await;
            self.api.check_not_draining()?;
        }
    }
}

impl Board<'_> {
    async fn unheard_endings(self, profile: &str) -> Result<Vec<CardEnding>, Error> {
        let is_own = |notifier: Option<&str>| notifier.unwrap_or(DEFAULT_PROFILE) == profile;
        let mut endings = Vec::new();
        for (chat, last) in self.read(|board| board.unheard(is_own)).await? {
            let Some(now) = self.read(|board| board.outline_of(&chat.task_id)).await? else {
                continue;
            };
            let (card, after_id) = (Some(chat.task_id.clone()), chat.last_event_id);
            let query = CardEventQuery { board: None, card, after_id, limit: usize::MAX };
            for event in self.events(query).await?.into_iter().filter(is_ending) {
                let mut card = now.clone();
                card.diagnostics.retain(|_| event.id == last);
                let chat = CardSubscription { last_event_id: event.id, ..chat.clone() };
                endings.push(CardEnding { chat, event, card });
            }
            if endings.len() >= ENDINGS_OF_AN_ANSWER {
                break;
            }
        }
        endings.sort_by_key(|ending| ending.event.id);
        endings.truncate(ENDINGS_OF_AN_ANSWER);
        Ok(endings)
    }
}
