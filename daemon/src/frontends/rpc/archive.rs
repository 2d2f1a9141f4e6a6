//! `session.search` and `session.import`

use std::time::{Duration, Instant};

use hermes_journal::Query;
use hermes_proto::error::Error;
use hermes_proto::methods::{ImportSessions, Matches, SearchSessions};

use super::{Caller, Table};

/// How long one call indexes before it tells its client how much is left.
const INDEXING_TIME: Duration = Duration::from_secs(1);

const DEFAULT_MATCHES: u32 = 20;
const MAX_MATCHES: u32 = 1000;

pub fn register(table: &mut Table) {
    table.method(search);
    table.method(
        |c: Caller, params: ImportSessions| async move { c.sessions().import(params).await },
    );
}

async fn search(caller: Caller, params: SearchSessions) -> Result<Matches, Error> {
    let (query, began) = (Query::parse(&params.query)?, Instant::now());
    let limit = params.limit.unwrap_or(DEFAULT_MATCHES);
    if limit > MAX_MATCHES {
        return Err(Error::invalid(format!("`limit` may be at most {MAX_MATCHES}")));
    }
    while let unindexed @ 1.. = caller.journal().index_some().await? {
        if began.elapsed() > INDEXING_TIME {
            return Ok(Matches { sessions: Vec::new(), unindexed });
        }
    }
    Ok(Matches { sessions: caller.journal().search(query, limit).await?, unindexed: 0 })
}
