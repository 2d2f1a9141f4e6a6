//! The budgets of a session and its tasks: setting them, and what happens when one is spent.

use hermes_proto::budget::Budget;
use hermes_proto::error::Error;
use hermes_proto::hint::Hint;
use hermes_proto::session::Source;
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::{AgentIndex, ROOT, Tree};
use crate::spend::Amount;

impl Tree {
    /// Stops an agent that `account`'s budget cannot pay for; `how` ends the sentence "the budget
    /// ...". A session pauses, but a scheduled run ends, since a pause would block its job
    /// unnoticed.
    pub(super) fn exhaust_budget(&mut self, at: AgentIndex, account: AgentIndex, how: &str) {
        if account == ROOT && self.session.view.source != Source::Cron {
            let (why, raise) = (
                format!("the session's budget {how}"),
                self.how_to_raise(ROOT, &self.budget(ROOT)),
            );
            return drop(
                self.pause_subtree(ROOT, &Pause::with_hint(PauseCause::Budget, why, raise)),
            );
        }
        let error = self.budget_error(at, account, how);
        self.conclude(at, Status::BudgetExhausted, Some(error));
    }

    fn budget_error(&self, at: AgentIndex, account: AgentIndex, how: &str) -> String {
        let id = &self[account].spec.id;
        let raise = self.how_to_raise(account, &self.budget(account));
        match account {
            ROOT => {
                let payer = self.payer().map(|id| format!(", within that of session {id}"));
                let payer = payer.unwrap_or_default();
                format!("the run's budget {how}; `budget.cron_run` in the config sets it{payer}")
            }
            _ if account == at => format!("its budget {how}; {raise}"),
            _ => format!("the budget of {id}, above it, {how}; {raise}"),
        }
    }

    /// The command that raises those limits of `budget` that are in the way.
    pub(super) fn how_to_raise(&self, account: AgentIndex, budget: &Budget) -> Hint {
        let limits = match (budget.usd, budget.tokens) {
            _ if self.is_out_of_time(account, budget) => "seconds=N",
            (Some(_), Some(_)) => "usd=N,tokens=N",
            (Some(_), None) => "usd=N",
            (None, _) => "tokens=N",
        };
        Hint::new(format!("resume {} --budget {limits}", self[account].spec.id), "raises it")
    }

    /// Refuses to resume an agent that its session's budget, with `raise`, would pause again at once.
    pub(super) fn check_resumable(
        &self,
        at: AgentIndex,
        raise: Option<Budget>,
    ) -> Result<(), Error> {
        let pause = self[at].state.pause();
        let Some(pause) = pause.filter(|pause| pause.cause == PauseCause::Budget) else {
            return Ok(());
        };
        if pause.resume_at.is_some() {
            let message = format!("it is not the session's budget that is spent: {}", pause.reason);
            return raise.map_or(Ok(()), |_| Err(Error::invalid(message)));
        }
        let budget = raise.unwrap_or_default().or(self.budget(ROOT)).in_force();
        let (left, wanted) = (self.spent(ROOT).left_of(&budget), &self.session.unaffordable);
        if self.is_out_of_time(ROOT, &budget)
            || wanted.as_ref().is_some_and(|estimate| estimate.within(left).is_none())
        {
            let raise = self.how_to_raise(ROOT, &budget);
            let cause = format!("a budget of {budget} leaves the session too little to go on");
            return Err(Error::invalid(cause).with_hint(raise.arguments.join(" "), raise.effect));
        }
        Ok(())
    }

    /// Refuses a budget that is already spent, since it was most likely meant as an addition.
    pub(super) fn check_raise(&self, at: AgentIndex, budget: &Budget) -> Result<(), Error> {
        budget.check().map_err(|error| Error::invalid(error.to_string()))?;
        let budget = &budget.in_force();
        let (spent, seconds) = (self.spent(at), self.seconds_spent(at, self.now));
        let left = spent.left_of(budget);
        let state =
            if (left.tokens == 0 && spent.tokens > 0) || (left.nanos == 0 && spent.nanos > 0) {
                spent.against(budget)
            } else if let Some(limit) = budget.seconds.filter(|&limit| limit < seconds) {
                format!("{seconds:.0} of {limit} s")
            } else {
                return Ok(());
            };
        let id = &self[at].spec.id;
        Err(Error::invalid(format!(
            "{id} has spent {state} already; a budget is a total, so give a larger one"
        )))
    }

    /// Sets or lifts the limits that `budget` names, and leaves the others.
    pub(super) fn set_budget(&mut self, at: AgentIndex, budget: Budget) {
        if at == ROOT {
            let session = self.edit_session();
            session.chosen_budget = budget.or(session.chosen_budget);
            return self.apply_session_budget();
        }
        self.edit(at).budget_state.budget = limits_of(Some(budget.or(self.budget(at))));
        self.budget_was_set(at);
    }

    pub(super) fn apply_session_budget(&mut self) {
        let budget = limits_of(self.session.budget());
        if budget != self.session.view.budget {
            self.edit_session().view.budget = budget;
            self.announce_update();
            self.budget_was_set(ROOT);
        }
    }

    fn budget_was_set(&mut self, at: AgentIndex) {
        self.budgets_changed = true;
        self.arm_deadline(at);
        for below in self.subtree(at) {
            self.edit(below).needs_new_runner = true;
        }
    }

    pub(super) fn nearest_limits(&self, at: AgentIndex) -> Budget {
        self.lineage(at)
            .into_iter()
            .map(|account| self.budget(account))
            .chain(self.session.payer.as_ref().map(|payer| payer.budget))
            .fold(Budget::default(), Budget::or)
    }

    /// The agent's own budget, which for the root is the session's.
    pub(super) fn budget(&self, at: AgentIndex) -> Budget {
        let budget =
            if at == ROOT { self.session.view.budget } else { self[at].state.budget_state.budget };
        budget.unwrap_or_default()
    }

    pub(super) fn spent(&self, at: AgentIndex) -> Amount {
        match at {
            ROOT => self.session.spent(),
            _ => self[at].state.budget_state.spent,
        }
    }
}

/// What the tree keeps of a budget that was asked for. Only a session's choice remembers a lifted
/// limit, so that the config's does not come back.
pub(super) fn limits_of(requested: Option<Budget>) -> Option<Budget> {
    requested?.in_force().if_any()
}
