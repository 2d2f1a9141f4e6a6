//! What a session has done, and what in it waits for a person.

use std::collections::BTreeSet;

use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::Report;

use super::{Sessions, unknown_session};

impl Sessions {
    pub async fn report(&self, id: &SessionId, cursor: u64) -> Result<Report, Error> {
        let report = self.journal().report(id.clone(), cursor).await?;
        let mut report = report.ok_or_else(|| unknown_session(id.as_str()))?;
        if cursor > 0 {
            return Ok(report);
        }
        report.unmerged = self.unmerged(id).await?;
        report.waiting_elsewhere = self.waiting_besides(id).await?;
        Ok(report)
    }

    async fn waiting_besides(&self, id: &SessionId) -> Result<Vec<SessionId>, Error> {
        let asking = self.journal().approvals(None).await?.into_iter().map(|it| it.session_id);
        let paused = self.journal().standing_pauses().await?.into_iter().map(|it| it.0);
        let mut waiting = Vec::from_iter(BTreeSet::from_iter(asking.chain(paused)));
        waiting.retain(|other| other != id);
        for other in self.journal().sessions_with_worktrees().await? {
            // One whose work cannot be read is named, and its own report says why.
            if other != *id
                && !waiting.contains(&other)
                && !self.unmerged(&other).await.is_ok_and(|agents| agents.is_empty())
            {
                waiting.push(other);
            }
        }
        Ok(waiting)
    }

    async fn unmerged(&self, id: &SessionId) -> Result<Vec<AgentId>, Error> {
        let (session, mut unmerged) = (id.clone(), Vec::new());
        let worktrees =
            self.services.changes.run(move |changes| changes.worktrees.of_session(&session));
        for agent in worktrees.await?.into_iter().filter(|it| !it.merged).map(|it| it.id) {
            let Some(subagent) = self.journal().subagent(agent.clone()).await? else { continue };
            if subagent.status.is_live() {
                continue;
            }
            unmerged.push(agent);
        }
        Ok(unmerged)
    }
}
