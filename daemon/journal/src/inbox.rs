//! What the list of things that wait for a person reads, with or without a daemon.

use std::path::Path;

use anyhow::{Context, Result};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::subagent::Tokens;
use tempfile::TempDir;

use super::{Journal, Json, open, select};

impl Journal {
    /// Opens a journal so that every write fails. One of an older format is upgraded in a copy,
    /// which lasts as long as the returned folder.
    pub fn open_read_only(path: &Path) -> Result<(Self, Option<TempDir>)> {
        let failed = || format!("cannot read the journal {}", path.display());
        let db = open::for_reading(path).with_context(failed)?;
        if open::is_current(&db).with_context(failed)? {
            return Ok((Self::with_connection(db, path)?, None));
        }
        let folder = TempDir::new_in(path.with_file_name(""))?;
        let copy = folder.path().join("journal.db");
        open::copy_database(path, &copy)?;
        Ok((Self::open(&copy)?, Some(folder)))
    }

    /// When a subagent last ended, and what all its runs have cost.
    pub async fn ended_runs(&self, session: SessionId, agent: AgentId) -> Result<(f64, Tokens)> {
        let sql = "SELECT event ->> 'at', event -> '$.entry.tokens' FROM events
                   WHERE agent_id = ? AND session_id = ? AND event ->> 'type' = 'subagent_ended'
                   ORDER BY seq";
        self.read(move |db| {
            let mut total = Tokens::default();
            let times = select(db, sql, [agent.as_str(), session.as_str()], |row| {
                total += row.get::<_, Json<Tokens>>(1)?.0;
                row.get::<_, f64>(0)
            })?;
            Ok((times.last().copied().unwrap_or_default(), total))
        })
        .await
    }
}
