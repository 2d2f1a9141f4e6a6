//! Calls on the board that take more than one request, or that several commands make.

use anyhow::Result;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::Landing;
use hermes_proto::methods::{CardPage, Cards, LandCards, ListCards, MoveCards};

use super::{Daemon, request_id};

impl Daemon {
    /// Every page of a list, as one.
    pub async fn cards(&self, mut query: ListCards) -> Result<CardPage> {
        let mut all = self.call(query.clone()).await?;
        while all.next_cursor.is_some() {
            query.cursor = all.next_cursor;
            let page = self.call(query.clone()).await?;
            all.tasks.extend(page.tasks);
            all.rows.extend(page.rows);
            all.next_cursor = page.next_cursor;
        }
        Ok(all)
    }

    pub async fn move_cards(&self, request: MoveCards) -> Result<Cards> {
        self.call(MoveCards { env: Some(self.env()), request_id: request_id(), ..request }).await
    }

    /// Waits for the whole landing, however long its checks take.
    pub async fn land_cards(
        &self,
        board: Option<String>,
        task_ids: Vec<CardId>,
        branch: Option<String>,
    ) -> Result<Vec<Landing>> {
        let (env, request_id) = (Some(self.env()), request_id());
        let request = LandCards { board, task_ids, branch, env, request_id };
        loop {
            let landed = self.call(request.clone()).await?;
            if !landed.running {
                return Ok(landed.landings);
            }
            self.notify("Still at it. The landing goes on if you leave.".into());
        }
    }
}
