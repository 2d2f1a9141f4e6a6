//! The end of an agent's model calls. It is told when few are left, and its last is for a report.

use hermes_proto::history::{NOTICE_TAG, UserKind, UserMessage};
use hermes_proto::session::Source;
use hermes_proto::subagent::Status;

use super::{AgentIndex, ROOT, Tree};
use crate::records::{AgentRun, RequestCost};

/// The warning comes with this many calls left, or with half of a smaller limit.
const FEW: u32 = 5;
const ADVICE: &str = "Finish what matters most, and leave the work in a usable state.";

impl Tree {
    /// Ends an agent that has had all its calls.
    pub(super) fn end_at_call_limit(&mut self, at: AgentIndex) -> bool {
        let reached = self.call_limit(at).filter(|&limit| self[at].state.run.api_calls >= limit);
        if let Some(limit) = reached {
            let setting = match at {
                ROOT if self[ROOT].spec.max_iterations > 0 => "max_turns",
                ROOT => "agent.max_turns",
                _ => "max_iterations",
            };
            let error = format!("not finished after {limit} model calls, the limit ({setting})");
            self.conclude(at, Status::MaxIterations, Some(error));
        }
        reached.is_some()
    }

    /// Warns before a request that few calls are left. Each notice is given once, even if the
    /// request is retried.
    pub(super) fn warn_of_last_calls(&mut self, at: AgentIndex) {
        let AgentRun { api_calls: made, warned, asked_for_report, .. } = self[at].state.run;
        // An answer to the first call is an ordinary one, whatever the limit.
        if made == 0 || asked_for_report {
            return;
        }
        let left = self.call_limit(at).map(|limit| limit - made);
        let text = if left == Some(1) {
            self.edit(at).run.asked_for_report = true;
            format!(
                "{NOTICE_TAG} This is your last model call. Call no tool. Report what is done, what is not, \
             and what should happen next."
            )
        } else if warned {
            return;
        } else if let Some(left) = left.filter(|&left| left <= FEW.min(made)) {
            format!(
                "{NOTICE_TAG} You have {left} model calls left, and the last is for your report. {ADVICE}"
            )
        } else if let Some(left) = self.affordable_calls(at).filter(|&left| left <= FEW.min(made)) {
            format!(
                "{NOTICE_TAG} Your budget has about {left} model calls left. {ADVICE} Report before it \
                 is spent, and say plainly what is not done."
            )
        } else {
            return;
        };
        self.edit(at).run.warned = true;
        self.deliver(at, UserMessage::new(UserKind::Notice, text));
    }

    /// Ends an agent whose last reply is the report that it was told to give. That is no success.
    pub(super) fn end_with_report(&mut self, at: AgentIndex) -> bool {
        self[at].state.run.asked_for_report && self.end_at_call_limit(at)
    }

    fn call_limit(&self, at: AgentIndex) -> Option<u32> {
        let spec = &self[at].spec;
        match at {
            _ if spec.has_default_limit && self.has_spending_budget(at) => None,
            ROOT => Some(self.root_call_limit()),
            _ => Some(spec.max_iterations),
        }
    }

    /// Estimates the calls that the budgets have left, from the agent's last request. A session's
    /// budget only pauses, so it counts only in a scheduled run.
    fn affordable_calls(&self, at: AgentIndex) -> Option<u32> {
        let RequestCost { needed, charged } = self[at].state.budget_state.last_request?;
        let ends = |&account: &AgentIndex| {
            (account != ROOT || self.session.view.source == Source::Cron)
                && self.budget(account).limits_requests()
        };
        let calls = |account: AgentIndex| {
            let spare = self.spent(account).left_of(&self.budget(account)) - needed;
            // Each request is larger than the one before.
            let times = |spare: u64, cost: u64| spare.checked_div(cost.saturating_add(cost / 2));
            let more = [times(spare.tokens, charged.tokens), times(spare.nanos, charged.nanos)];
            let more = u32::try_from(more.into_iter().flatten().min()?).ok()?;
            Some(more.saturating_add(1))
        };
        self.lineage(at).into_iter().filter(ends).filter_map(calls).min()
    }
}
