//! Listing, showing and counting cards.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::*;
use hermes_proto::methods::*;

use super::{CardRecord, Kanban};

/// The text of a page's cards stays well within what one message can hold.
const MAX_PAGE_BYTES: usize = 8 << 20;

impl Kanban {
    /// The keys of the environments of all cards that may yet run or land.
    pub fn environments_in_use(&self) -> BTreeSet<String> {
        let cards = self.cards.values().filter(|it| it.view.status.is_open() || it.view.unlanded);
        cards.filter_map(|card| card.environment.clone()).collect()
    }

    pub fn list(&self, query: &ListCards) -> Result<CardPage, Error> {
        let board = self.board_named(query.board.as_deref())?;
        let ids = query.ids.as_ref().map(BTreeSet::from_iter);
        let with_archived = query.archived == Some(true) || query.status.is_some();
        let mut cards = Vec::from_iter(self.cards_of(&board).filter(|card| {
            let view = &card.view;
            let fits =
                |wanted: &Option<String>, own: &Option<String>| wanted.is_none() || wanted == own;
            (with_archived || view.status != CardStatus::Archived)
                && query.status.is_none_or(|status| status == view.status)
                && ids.as_ref().is_none_or(|ids| ids.contains(&view.id))
                && fits(&query.assignee, &view.assignee)
                && fits(&query.tenant, &view.tenant)
                && fits(&query.session_id, &view.session_id)
                && fits(&query.workflow_template_id, &view.workflow_template_id)
                && fits(&query.step_key, &view.current_step_key)
        }));
        sort(&mut cards, query.sort.unwrap_or_default());
        let mut counts = StatusCounts::new();
        cards.retain(|card| {
            let count = counts.entry(card.view.status).or_default();
            *count += 1;
            query.limit_per_status.is_none_or(|limit| *count <= limit)
        });
        cards.truncate(query.limit.unwrap_or(usize::MAX));
        let mut rows = Vec::new();
        let (mut tasks, mut bytes, mut next_cursor) = (Vec::new(), 0, None);
        for (index, card) in cards.iter().enumerate().skip(query.cursor.unwrap_or(0) as usize) {
            if bytes > MAX_PAGE_BYTES {
                next_cursor = Some(index as u64);
                break;
            }
            if query.rows == Some(true) {
                bytes += card.view.title.len() + 250;
                rows.push(CardRow::from(&card.view));
                continue;
            }
            let mut view = card.view.clone();
            if query.brief == Some(true) {
                (view.body, view.result) = (None, None);
            }
            let texts = [&view.body, &view.result, &view.reason, &view.check].into_iter().flatten();
            bytes += view.title.len() + texts.map(String::len).sum::<usize>() + 500;
            tasks.push(view);
        }
        Ok(CardPage {
            board,
            tasks,
            rows,
            counts,
            last_event_id: self.header.last_event,
            next_cursor,
        })
    }

    /// All but its events, which are not in memory.
    pub fn show(&self, id: &CardId) -> CardDetail {
        let card = &self[id];
        CardDetail {
            task: card.view.clone(),
            latest_summary: card.last_report().and_then(|run| run.summary.clone()),
            parents: card.view.parents.clone(),
            children: self.children(id),
            comments: card.comments.iter().map(|comment| comment.view.clone()).collect(),
            events: Vec::new(),
            runs: card.runs.iter().map(|run| run.view.clone()).collect(),
            attachments: card.attachments.clone(),
            diagnostics: self.diagnose(card),
            total_tokens: self.total_tokens(id),
        }
    }

    pub fn stats(&self, board: Option<&str>) -> Result<BoardStats, Error> {
        let board = self.board_named(board)?;
        let mut stats = BoardStats { now: self.now, ..BoardStats::default() };
        for CardRecord { view, runs, .. } in self.cards_of(&board) {
            stats.tokens += view.tokens;
            for run in runs.iter().map(|run| &run.view).filter(|run| run.tokens.total() > 0) {
                let profile = run.profile.clone().unwrap_or_default();
                *stats.tokens_by_profile.entry(profile).or_default() += run.tokens;
            }
            if view.status == CardStatus::Archived {
                continue;
            }
            *stats.by_status.entry(view.status).or_default() += 1;
            if let Some(name) = &view.assignee {
                let counts = stats.by_assignee.entry(name.clone()).or_default();
                *counts.entry(view.status).or_default() += 1;
            }
            let age = (view.status == CardStatus::Ready)
                .then(|| self.now.saturating_sub(view.created_at));
            stats.oldest_ready_age_seconds = stats.oldest_ready_age_seconds.max(age);
        }
        let names =
            BTreeSet::from_iter(self.settings.profiles.iter().chain(stats.by_assignee.keys()));
        let assignee = |name: &String| Assignee {
            name: name.clone(),
            on_disk: self.settings.profiles.contains(name),
            counts: stats.by_assignee.get(name).cloned().unwrap_or_default(),
        };
        let assignees = names.into_iter().map(assignee).collect();
        Ok(BoardStats { assignees, ..stats })
    }

    /// The board and the card that a query is confined to.
    pub fn scope(
        &self,
        board: Option<&str>,
        all_boards: Option<bool>,
        card: Option<&CardId>,
    ) -> Result<(Option<String>, Option<CardId>), Error> {
        Ok(match card {
            Some(card) => (None, Some(self.find(board, card)?)),
            None if all_boards == Some(true) => (None, None),
            None => (Some(self.board_named(board)?), None),
        })
    }

    /// The cards of a [`Kanban::scope`], the oldest first.
    pub fn within(&self, (board, id): &(Option<String>, Option<CardId>)) -> Vec<&CardRecord> {
        let mut cards = Vec::from_iter(self.cards.values().map(|card| &**card).filter(|card| {
            board.as_ref().is_none_or(|board| *board == card.view.board)
                && id.as_ref().is_none_or(|id| *id == card.view.id)
        }));
        sort(&mut cards, CardOrder::Created);
        cards
    }
}

fn sort(cards: &mut [&CardRecord], order: CardOrder) {
    cards.sort_unstable_by_key(|card| (card.view.created_at, card.number));
    match order {
        CardOrder::Created => {}
        CardOrder::CreatedDesc => cards.reverse(),
        CardOrder::Priority => cards.sort_by_key(|card| Reverse(card.view.priority)),
        CardOrder::PriorityDesc => cards.sort_by_key(|card| card.view.priority),
        CardOrder::Status => cards.sort_by_key(|card| card.view.status.as_str()),
        CardOrder::Assignee => cards.sort_by(|a, b| a.view.assignee.cmp(&b.view.assignee)),
        CardOrder::Title => cards.sort_by(|a, b| a.view.title.cmp(&b.view.title)),
        CardOrder::Updated => cards.sort_by_key(|card| Reverse(card.last_event)),
    }
}
