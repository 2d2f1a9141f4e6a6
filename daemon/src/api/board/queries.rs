//! The requests that only read the board.

use std::sync::Arc;

use hermes_core::board::CardRecord;
use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::WorkspaceKind;
use hermes_proto::methods::*;
use hermes_tools::peer::Peer;

use super::Board;
use crate::api::{Caller, CardEventQuery, DEFAULT_PAGE};

impl Board<'_> {
    /// The card that an id or a prefix stands for, as it is now.
    pub async fn find(self, slug: &Option<String>, id: &CardId) -> Result<Arc<CardRecord>, Error> {
        let board = self.lock().await?;
        let id = board.find(slug.as_deref(), id)?;
        board.get(&id).cloned().ok_or_else(|| Error::internal("the card is gone"))
    }

    /// The daemon of a profile.
    pub fn peer(self, profile: &str) -> Result<Peer, Error> {
        self.0.home().existing_profile(profile).map(Peer).map_err(Error::config)
    }

    /// Asks the daemon that has the card's work.
    pub async fn diff(self, card: &CardRecord) -> Result<Diff, Error> {
        let in_worktree = card.view.workspace_kind == WorkspaceKind::Worktree;
        let has_work = card.view.unlanded || card.view.landing.is_some();
        let (worker, id) = match (&card.holder, &card.author) {
            (Some(holder), _) if has_work => (holder, holder.subagent_id.to_string()),
            // Its first run is still at work.
            (None, Some(author)) if in_worktree && card.open_run().is_some() => {
                (&author.worker, author.worker.subagent_id.to_string())
            }
            (_, Some(author)) if !in_worktree => {
                (&author.worker, author.worker.session_id.to_string())
            }
            _ => return Ok(Diff::default()),
        };
        self.peer_with_work(card, worker)?
            .call(GetDiff { id, as_file: None, all: Some(!in_worktree) })
            .await
    }
}

impl Caller {
    pub(in crate::api) async fn list_cards(&self, query: ListCards) -> Result<CardPage, Error> {
        self.check_may_read_board()?;
        self.api.board().read(|board| board.list(&query)).await?
    }

    pub(in crate::api) async fn show_card(&self, query: ShowCard) -> Result<CardDetail, Error> {
        self.check_may_read_board()?;
        let mut board = self.api.board().lock().await?;
        // A card can be looked at while the config is broken.
        _ = self.api.board().refresh(&mut board);
        let id = board.find(query.board.as_deref(), &query.task_id)?;
        let events =
            CardEventQuery { card: Some(id.clone()), limit: usize::MAX, ..Default::default() };
        let detail = board.show(&id);
        Ok(CardDetail { events: self.api.board().events(events).await?, ..detail })
    }

    pub(in crate::api) async fn card_context(
        &self,
        query: GetCardContext,
    ) -> Result<CardContext, Error> {
        self.check_may_read_board()?;
        let board = self.api.board().lock().await?;
        let id = board.find(query.board.as_deref(), &query.task_id)?;
        let (briefing, goal) = (board.briefing(&id), board[&id].goal());
        Ok(CardContext { text: format!("# Context\n{briefing}\n\n# Your task\n{goal}") })
    }

    /// A diff may hold secrets of the project, so no agent gets it.
    pub(in crate::api) async fn card_diff(&self, query: GetCardDiff) -> Result<Diff, Error> {
        self.check_rules_board()?;
        let card = self.api.board().find(&query.board, &query.task_id).await?;
        self.api.board().diff(&card).await
    }

    pub(in crate::api) async fn card_events(
        &self,
        query: GetCardEvents,
    ) -> Result<CardEventPage, Error> {
        let GetCardEvents { board, all_boards, task_id, after_id, limit } = query;
        let after_id = Some(after_id.unwrap_or(0));
        let scope = SubscribeCards { board, all_boards, task_id, after_id };
        let limit = limit.unwrap_or(DEFAULT_PAGE).clamp(1, 10 * DEFAULT_PAGE);
        let query = CardEventQuery { limit: limit + 1, ..self.card_event_query(&scope).await? };
        let after_id = query.after_id;
        let mut events = self.api.board().events(query).await?;
        let more = events.drain(limit.min(events.len())..).next().is_some();
        let last_event_id = events.last().map_or(after_id, |event| event.id);
        Ok(CardEventPage { events, last_event_id, more })
    }

    /// The first page of a subscription, if the caller may have it.
    pub async fn card_event_query(&self, of: &SubscribeCards) -> Result<CardEventQuery, Error> {
        self.check_may_read_board()?;
        let state = self.api.board().lock().await?;
        let (board, card) = state.scope(of.board.as_deref(), of.all_boards, of.task_id.as_ref())?;
        let after_id = of.after_id.unwrap_or(state.last_event_id());
        Ok(CardEventQuery { board, card, after_id, limit: DEFAULT_PAGE })
    }

    pub(in crate::api) async fn board_stats(
        &self,
        query: GetBoardStats,
    ) -> Result<BoardStats, Error> {
        self.check_may_read_board()?;
        self.api.board().lock_fresh().await?.stats(query.board.as_deref())
    }

    pub(in crate::api) async fn diagnostics(
        &self,
        query: GetDiagnostics,
    ) -> Result<Diagnostics, Error> {
        self.check_may_read_board()?;
        Ok(Diagnostics { tasks: self.api.board().lock_fresh().await?.diagnostics(&query)? })
    }

    pub(in crate::api) async fn card_chats(
        &self,
        query: ListCardSubscriptions,
    ) -> Result<CardSubscriptions, Error> {
        self.check_may_read_board()?;
        let board = self.api.board().lock().await?;
        let scope =
            board.scope(query.board.as_deref(), query.all_boards, query.task_id.as_ref())?;
        let chats = board.within(&scope).into_iter().flat_map(|card| card.chats.clone());
        Ok(CardSubscriptions { subscriptions: chats.collect() })
    }
}
