//! Charges a job's run to the session that pays for it. The rules are in `tree/jobs.rs`.

use std::sync::Arc;

use hermes_core::spend::{Amount, CostEstimate};
use hermes_core::tree::JobGrant;
use hermes_proto::ids::{AgentId, SessionId};

use super::Sessions;
use super::owner::OnSaveFailure::Retry;

impl Sessions {
    /// Gives the output that the payer's budget allows, or why it allows no request.
    pub(super) async fn reserve_with_payer(
        self: &Arc<Self>,
        payer: &SessionId,
        agent: &AgentId,
        estimate: CostEstimate,
        waiting: &mut (dyn FnMut() + Send),
    ) -> Result<u64, String> {
        loop {
            let (commit, agent, estimate) =
                (self.commits.notified(), agent.clone(), estimate.clone());
            let asked =
                self.call(payer, Retry, move |tree| Ok(tree.reserve_for_job(&agent, &estimate)));
            match asked.await {
                Ok(JobGrant::Granted(output)) => return Ok(output),
                Ok(JobGrant::Refused(error)) => return Err(error),
                Ok(JobGrant::Wait) => waiting(),
                Err(error) => return Err(format!("the job's session cannot pay: {error}")),
            }
            commit.await;
        }
    }

    pub(super) fn settle_with_payer(
        self: &Arc<Self>,
        payer: &SessionId,
        agent: AgentId,
        charged: Amount,
    ) {
        drop(self.call(payer, Retry, move |tree| {
            tree.settle_for_job(&agent, charged);
            Ok(())
        }));
    }
}
