//! What a session has done, and what in it waits for a person.

use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Diff, Report};
use hermes_proto::subagent::Status;

use super::{Sessions, unknown_session};
use crate::changes::Family;

impl Sessions {
    pub async fn report(&self, id: &SessionId, cursor: u64) -> Result<Report, Error> {
        let report = self.journal().report(id.clone(), cursor).await?;
        let mut report = report.ok_or_else(|| unknown_session(id.as_str()))?;
        if cursor > 0 {
            return Ok(report);
        }
        let mut family = None;
        for agent in self.services.changes.open_worktrees(id).await? {
            let Some(subagent) = self.journal().subagent(agent.clone()).await? else { continue };
            if subagent.status.is_live() {
                continue;
            }
            if subagent.status != Status::Completed {
                let family = match &family {
                    Some(family) => family,
                    None => family.insert(Family::of(self.journal(), id).await?),
                };
                let diff = self.services.changes.diff(family, agent.as_str(), u64::MAX).await;
                if diff.is_ok_and(|diff| shows_nothing(&diff)) {
                    continue;
                }
            }
            report.unmerged.push(agent);
        }
        Ok(report)
    }
}

fn shows_nothing(diff: &Diff) -> bool {
    diff.notes.is_empty() && diff.parts.iter().all(|part| part.files.is_empty())
}
