//! Whole lists, from methods that answer a page at a time.

use anyhow::Result;
use hermes_proto::methods::{ListSessions, ListSubagents};
use hermes_proto::session::Session;
use hermes_proto::subagent::Subagent;

use super::Daemon;

impl Daemon {
    pub async fn subagents(&self, mut query: ListSubagents) -> Result<Vec<Subagent>> {
        let mut subagents = Vec::new();
        loop {
            let page = self.call(query.clone()).await?;
            subagents.extend(page.subagents);
            query.cursor = page.next_cursor;
            if query.cursor.is_none() {
                return Ok(subagents);
            }
        }
    }

    /// `query.limit` counts for the whole list.
    pub async fn sessions(&self, mut query: ListSessions) -> Result<Vec<Session>> {
        let mut sessions = Vec::new();
        loop {
            let page = self.call(query.clone()).await?;
            query.limit = query.limit.map(|limit| limit.saturating_sub(page.sessions.len()));
            query.cursor = page.next_cursor;
            sessions.extend(page.sessions);
            if query.cursor.is_none() || query.limit == Some(0) {
                return Ok(sessions);
            }
        }
    }
}
