//! `/agents`, `/steer` and `/stop`, which editors have too.

use anyhow::{Context, Result};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{Steer, StopSession};

use crate::daemon::{self, Daemon, request_id};
use crate::exit;
use crate::view::text::Line;
use crate::view::tree::SubagentTree;

pub const NO_SUBAGENTS: &str = "This session has no subagents.";

pub async fn tree(daemon: &Daemon, session: &SessionId, width: usize) -> Result<Vec<Line>> {
    let mut tree = SubagentTree::default();
    tree.extend(daemon.subagents_of(session, false).await?);
    Ok(tree.rows(|_| true).iter().map(|row| row.line(width)).collect())
}

/// Queues the steer, and returns the confirmation to show.
pub async fn steer(daemon: &Daemon, session: &SessionId, arguments: &str) -> Result<String> {
    let (id, message) =
        arguments.split_once(char::is_whitespace).context("type /steer ID MESSAGE")?;
    let steer = Steer {
        subagent_id: id.into(),
        message: message.trim().into(),
        references: None,
        session_id: Some(session.clone()),
        request_id: request_id(),
    };
    Ok(format!("Queued for {}.", daemon.call(steer).await?.subagent_id))
}

/// Stops these subagents, or the whole session if `ids` is empty. Returns those that were stopped,
/// and the errors for the rest.
pub async fn stop(
    daemon: &Daemon,
    session: &SessionId,
    ids: &str,
) -> (Vec<AgentId>, Vec<anyhow::Error>) {
    let ids = Vec::from_iter(ids.split_whitespace().map(String::from));
    let outcomes = match ids.is_empty() {
        true => vec![daemon.call(StopSession { session_id: session.clone() }).await],
        false => daemon::stop::each(daemon, &ids, &Some(session.clone())).await,
    };
    let (outcome, errors) = exit::partition(outcomes);
    (outcome.into_iter().flat_map(|outcome| outcome.stopped).collect(), errors)
}
