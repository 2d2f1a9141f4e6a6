//! The board's cards and events. All that one command has changed is one write.

use anyhow::{Context, Result};
use hermes_core::board::{BoardBatch, BoardHeader, CardRecord};
use hermes_proto::env::Env;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardEvent;
use rusqlite::{Row, params};

use super::{Journal, Json, execute, json, select};

/// A client sends a request again within moments, so this is ample.
const REQUESTS_KEPT_SECONDS: i64 = 7 * 86_400;

/// What is saved along with a command's changes.
#[derive(Default)]
pub struct BoardExtras {
    /// The key of the request, and the cards that answer it.
    pub request: Option<(String, Vec<CardId>)>,
    pub environment: Option<CardEnvironment>,
}

/// What is saved of the variables that cards were made with.
#[derive(Clone)]
pub struct CardEnvironment {
    /// Cards name it by this digest of the other fields.
    pub key: String,
    /// The variables that are not secret.
    pub variables: Env,
    /// A provider key has its fingerprint as its value, and the other secrets have none.
    pub secret_names: Env,
}

/// Which events of cards to read.
#[derive(Clone, Default)]
pub struct CardEventQuery {
    pub board: Option<String>,
    pub card: Option<CardId>,
    pub after_id: u64,
    pub limit: usize,
}

impl Journal {
    pub async fn board(&self) -> Result<(BoardHeader, Vec<CardRecord>)> {
        let read = self.read(|db| {
            let header =
                select(db, "SELECT header FROM board_header", [], |row| json(row, 0))?.pop();
            let cards = select(db, "SELECT record FROM cards", [], |row| json(row, 0))?;
            Ok((header.unwrap_or_default(), cards))
        });
        read.await.context("the board in the journal cannot be read, and was left untouched")
    }

    pub fn save_board(
        &self,
        batch: BoardBatch,
        extras: BoardExtras,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.write(move |db| {
            execute(db, "REPLACE INTO board_header VALUES (1, ?)", [Json(&batch.header)])?;
            for (id, card) in &batch.cards {
                let Some(card) = card else {
                    execute(db, "DELETE FROM cards WHERE id = ?", [id.as_str()])?;
                    execute(db, "DELETE FROM card_events WHERE card_id = ?", [id.as_str()])?;
                    continue;
                };
                execute(db, "REPLACE INTO cards VALUES (?, ?)", params![id.as_str(), Json(card)])?;
            }
            for event in &batch.events {
                let (id, card) = (event.id.cast_signed(), event.task_id.as_str());
                let row = params![id, event.board, card, event.created_at, Json(event)];
                execute(db, "INSERT INTO card_events VALUES (?, ?, ?, ?, ?)", row)?;
            }
            if let Some(CardEnvironment { key, variables, secret_names }) = extras.environment {
                let sql = "INSERT OR IGNORE INTO card_environments VALUES (?, ?, ?)";
                execute(db, sql, params![key, Json(variables), Json(secret_names)])?;
            }
            if let Some((key, ids)) = extras.request {
                let now = hermes_proto::now() as i64;
                let sql = "DELETE FROM card_requests WHERE saved_at < ?";
                execute(db, sql, [now - REQUESTS_KEPT_SECONDS])?;
                let row = params![key, now, Json(ids)];
                execute(db, "REPLACE INTO card_requests VALUES (?, ?, ?)", row)?;
            }
            Ok(())
        })
    }

    pub async fn card_request(&self, key: &str) -> Result<Option<Vec<CardId>>> {
        let sql = "SELECT card_ids FROM card_requests WHERE key = ?";
        self.read_inline(|db| Ok(select(db, sql, [key], |row| json(row, 0))?.pop())).await
    }

    pub async fn card_environment(&self, key: &str) -> Result<Option<CardEnvironment>> {
        let sql = "SELECT key, variables, secret_names FROM card_environments WHERE key = ?";
        let read = |row: &Row| {
            let (key, variables, secret_names) = (row.get(0)?, json(row, 1)?, json(row, 2)?);
            Ok(CardEnvironment { key, variables, secret_names })
        };
        self.read_inline(move |db| Ok(select(db, sql, [key], read)?.pop())).await
    }

    pub async fn card_events(&self, query: CardEventQuery) -> Result<Vec<CardEvent>> {
        let CardEventQuery { board, card, after_id, limit } = query;
        let sql = match card {
            Some(_) => {
                "SELECT event FROM card_events WHERE card_id = ?1 AND id > ?2 ORDER BY id LIMIT ?3"
            }
            None => {
                "SELECT event FROM card_events WHERE (?1 IS NULL OR board = ?1) AND id > ?2
                 ORDER BY id LIMIT ?3"
            }
        };
        let scope = card.map(|card| card.to_string()).or(board);
        let [after_id, limit] =
            [after_id, limit as u64].map(|it| it.try_into().unwrap_or(i64::MAX));
        self.read(move |db| select(db, sql, params![scope, after_id, limit], |row| json(row, 0)))
            .await
    }

    /// Returns how many events of these cards were older than `time`.
    pub async fn delete_card_events(&self, cards: Vec<CardId>, time: i64) -> Result<usize> {
        let sql = "DELETE FROM card_events WHERE card_id = ? AND created_at < ?";
        self.write(move |db| {
            cards.iter().map(|id| execute(db, sql, params![id.as_str(), time])).sum()
        })
        .await
    }
}
