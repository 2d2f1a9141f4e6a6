//! What was spent and what is reserved, by day, session and model. It outlives its session, so that
//! deleting one frees nothing of the day's budget.

use std::collections::HashMap;

use anyhow::Result;
use hermes_core::spend::{Amount, Charge, CostEstimate, nanos};
use rusqlite::{Connection, params};

use super::{Journal, execute, select};

impl Journal {
    /// Returns the spending of each day that it can be now in some time zone, with reservations
    /// counted as spent.
    pub async fn recent_spending(&self) -> Result<HashMap<String, Amount>> {
        let sql = "SELECT day, total(input + output + held_tokens), total(usd + held_nanos / 1e9)
                   FROM spending WHERE day >= date('now', '-1 day') GROUP BY day";
        let read = |row: &rusqlite::Row| {
            let (tokens, usd): (f64, f64) = (row.get(1)?, row.get(2)?);
            Ok((row.get(0)?, Amount { tokens: tokens as u64, nanos: nanos(usd) }))
        };
        Ok(HashMap::from_iter(self.read(move |db| select(db, sql, [], read)).await?))
    }
}

/// `sign` is 1 to reserve and -1 to release.
pub(super) fn reserve(
    db: &Connection,
    session: &str,
    estimate: &CostEstimate,
    sign: i64,
) -> Result<usize> {
    let sql = "INSERT INTO spending (day, session_id, model, held_tokens, held_nanos)
               VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
               SET held_tokens = held_tokens + ?4, held_nanos = held_nanos + ?5";
    let Amount { tokens, nanos } = estimate.amount();
    let row =
        params![estimate.day, session, estimate.model, sign * signed(tokens), sign * signed(nanos)];
    execute(db, sql, row)
}

pub(super) fn charge(db: &Connection, session: &str, bill: &Charge) -> Result<usize> {
    let sql = "INSERT INTO spending (day, session_id, model, requests, input, output, cached,
                                     cache_written, usd, unpriced, estimated)
               VALUES (?1, ?2, ?3, 1, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO UPDATE
               SET requests = requests + 1, input = input + ?4, output = output + ?5,
                   cached = cached + ?6, cache_written = cache_written + ?7,
                   usd = usd + ?8, unpriced = unpriced OR ?9, estimated = estimated OR ?10";
    let Charge { day, model, tokens } = bill;
    let [input, output, cached, written] =
        [tokens.input, tokens.output, tokens.cached, tokens.cache_written].map(signed);
    let (usd, unpriced, estimated) =
        (tokens.usd.unwrap_or_default(), tokens.usd.is_none(), tokens.estimated);
    let row =
        params![day, session, model, input, output, cached, written, usd, unpriced, estimated];
    execute(db, sql, row)
}

/// The count is bounded, so that no count that a server makes up can overflow a sum.
fn signed(count: u64) -> i64 {
    count.min(1 << 44).cast_signed()
}
