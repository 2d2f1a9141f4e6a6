//! Spending, summed by day, session and model.

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{DayUsage, ModelUsage, SessionUsage, Spent, Usage};
use hermes_proto::subagent::Tokens;
use rusqlite::{Row, params};

use super::{Journal, select};

const SUMS: &str = "total(requests), total(input), total(output), total(cached),
    total(cache_written), total(usd), total(unpriced), total(estimated), total(NOT unpriced)";
const CHOSEN: &str = "FROM spending WHERE requests > 0
    AND day >= coalesce(?1, '') AND (?2 IS NULL OR session_id = ?2)";
const COSTLIEST_FIRST: &str = "ORDER BY total(usd) DESC, total(input) + total(output) DESC";
const MAX_SESSIONS: usize = 1000;

impl Journal {
    pub async fn usage(&self, since: Option<String>, session: Option<SessionId>) -> Result<Usage> {
        self.read(move |db| {
            let chosen = params![since, session.as_ref().map(SessionId::as_str)];
            let total = db.query_row(&format!("SELECT {SUMS} {CHOSEN}"), chosen, spent)?;

            let sql = format!("SELECT {SUMS}, day {CHOSEN} GROUP BY day ORDER BY day DESC");
            let days = select(db, &sql, chosen, |row| {
                Ok(DayUsage { day: row.get(9)?, spent: spent(row)? })
            })?;

            let sql = format!("SELECT {SUMS}, model {CHOSEN} GROUP BY model {COSTLIEST_FIRST}");
            let models = select(db, &sql, chosen, |row| {
                Ok(ModelUsage { model: row.get(9)?, spent: spent(row)? })
            })?;

            let sql = format!(
                "SELECT {SUMS}, session_id,
                     (SELECT record ->> '$.view.title' FROM sessions WHERE id = session_id)
                 {CHOSEN} GROUP BY session_id {COSTLIEST_FIRST} LIMIT {MAX_SESSIONS}"
            );
            let sessions = select(db, &sql, chosen, |row| {
                let session_id = row.get::<_, String>(9)?.into();
                Ok(SessionUsage { session_id, title: row.get(10)?, spent: spent(row)? })
            })?;
            Ok(Usage { since: since.clone(), total, days, sessions, models })
        })
        .await
    }
}

/// `total` gives floats, and so cannot overflow on what a server made up.
fn spent(row: &Row) -> rusqlite::Result<Spent> {
    let count = |column| row.get::<_, f64>(column).map(|sum| sum as u64);
    let usd: f64 = row.get(5)?;
    let any_priced = usd > 0.0 || count(8)? > 0;
    let tokens = Tokens {
        input: count(1)?,
        output: count(2)?,
        cached: count(3)?,
        cache_written: count(4)?,
        usd: any_priced.then(|| (usd * 1e9).round() / 1e9),
        unpriced: any_priced && count(6)? > 0,
        estimated: count(7)? > 0,
    };
    Ok(Spent { requests: count(0)?, tokens })
}
