//! The runs of a job that a model scheduled spend from the budget of that model's session, the
//! payer. Each run is a session of its own, so each of its requests is reserved for in both trees.

use hermes_proto::budget::Budget;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::subagent::Status;

use super::{ROOT, Tree};
use crate::records::Payer;
use crate::spend::{Amount, CostEstimate};

/// What a payer's budget says to a request of a run.
pub enum JobGrant {
    /// The request may be sent, with at most this many output tokens.
    Granted(u64),
    /// It fits once other reservations are settled.
    Wait,
    Refused(String),
}

impl Tree {
    pub fn as_payer(&self) -> Payer {
        let budget = self.budget(ROOT);
        let left = |limit: f64| (limit - self.seconds_spent(ROOT, self.now)).max(0.0);
        let budget = Budget { seconds: budget.seconds.map(left), ..budget };
        Payer { session: self.session.id().clone(), budget }
    }

    pub fn reserve_for_job(&mut self, agent: &AgentId, estimate: &CostEstimate) -> JobGrant {
        let (budget, spent) = (self.budget(ROOT), self.spent(ROOT));
        if let Some(error) = estimate.price_error(&budget) {
            return JobGrant::Refused(error);
        }
        let left = spent.left_of(&budget);
        let Some(estimate) = estimate.within(left) else {
            return JobGrant::Refused(format!(
                "the budget of session {}, which scheduled the job, has too little left for another \
                 request ({} spent); {}",
                self.session.id(),
                spent.against(&budget),
                self.how_to_raise(ROOT, &budget)
            ));
        };
        if !(left - self[ROOT].reserved).covers(estimate.amount()) {
            return JobGrant::Wait;
        }
        self[ROOT].reserved += estimate.amount();
        *self.edit_session().jobs.reserved.entry(agent.clone()).or_default() += estimate.amount();
        JobGrant::Granted(estimate.output)
    }

    /// Does nothing without a reservation, since recovery has then charged it whole.
    pub fn settle_for_job(&mut self, agent: &AgentId, charged: Amount) {
        let Some(&reserved) = self.session.jobs.reserved.get(agent) else { return };
        self[ROOT].reserved -= reserved;
        let jobs = &mut self.edit_session().jobs;
        jobs.reserved.remove(agent);
        jobs.spent += charged;
        self.budgets_changed = true;
    }

    pub fn charge_job_seconds(&mut self, seconds: f64) {
        self.edit_session().jobs.seconds += seconds;
        self.arm_deadline(ROOT);
    }

    /// The session stays loaded while it has any, so those found on loading were cut off by a
    /// crash.
    pub fn has_job_reservations(&self) -> bool {
        !self.session.jobs.reserved.is_empty()
    }

    pub(super) fn charge_cut_off_jobs(&mut self) {
        for (agent, reserved) in self.session.jobs.reserved.clone() {
            self.settle_for_job(&agent, reserved);
        }
    }

    /// The session that pays for this one, if this is a scheduled run.
    pub fn payer(&self) -> Option<SessionId> {
        self.session.payer.as_ref().map(|payer| payer.session.clone())
    }

    pub fn worked_seconds(&self) -> f64 {
        self.seconds_spent(ROOT, self.now)
    }

    /// Ends an agent of a scheduled run whose request the payer has refused.
    pub fn refused_by_payer(&mut self, agent: &AgentId, error: &str) {
        if let Some(at) = self.find_open(agent) {
            self.conclude(at, Status::BudgetExhausted, Some(error.into()));
        }
    }
}
