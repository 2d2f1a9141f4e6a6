//! What a session has done, and what in it waits for a person.

use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::Report;

use super::{Sessions, unknown_session};

impl Sessions {
    pub async fn report(&self, id: &SessionId, cursor: u64) -> Result<Report, Error> {
        let report = self.journal().report(id.clone(), cursor).await?;
        let mut report = report.ok_or_else(|| unknown_session(id.as_str()))?;
        if cursor > 0 {
            return Ok(report);
        }
        for agent in self.services.changes.open_worktrees(id).await? {
            let subagent = self.journal().subagent(agent.clone()).await?;
            report
                .unmerged
                .extend(subagent.is_some_and(|it| !it.status.is_live()).then_some(agent));
        }
        Ok(report)
    }
}
