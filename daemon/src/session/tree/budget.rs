//! Budgets of tokens and dollars. A request is reserved for against every budget above its agent
//! before it is sent, and then settled; a reservation that is never settled is charged whole.

use hermes_proto::budget::Budget;
use hermes_proto::error::Error;
use hermes_proto::event::Body;
use hermes_proto::ids::AgentId;
use hermes_proto::session::Source;
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::{At, Effect, ROOT, Tree};
use crate::journal::Write;
use crate::spend::{Amount, Bill, Quote};

/// What the budgets above an agent say to its request.
enum Ruling {
    Grant(Quote),
    /// It fits once others' reservations against this agent's budget are settled.
    Wait(At),
    Spent(At),
    Unpriced(String),
}

impl Tree {
    /// If true, an `Effect::Granted` follows.
    pub fn reserve(&mut self, agent: &AgentId, quote: Quote) -> bool {
        let Some(at) = self.find_open(agent) else {
            return false;
        };
        let ticket = self.session.view.last_seq;
        self.edit(at).purse.asked = Some((ticket, quote));
        self.budget_queue.insert((ticket, at));
        self.budgets_changed = true;
        true
    }

    /// For an attempt whose cost no report will carry.
    pub fn pay(&mut self, agent: &AgentId, bill: Bill) {
        if let Ok(at) = self.find(agent) {
            self.settle_up(at, Some(bill), true);
        }
    }

    /// Leaves the agent with no reservation, and asking for none.
    pub(super) fn settle_up(&mut self, at: At, bill: Option<Bill>, announce: bool) {
        self.stop_asking(at);
        let reserved = self.edit(at).purse.reserved.take();
        if let Some(quote) = &reserved {
            self.lineage(at).into_iter().for_each(|above| self[above].held -= quote.amount());
            self.write(Write::Release(quote.clone()));
            self.budgets_changed = true;
        }
        let bill = bill.or(reserved.map(|quote| quote.in_full()));
        let Some(bill) = bill.filter(|bill| bill.tokens.total() > 0) else { return };
        let tokens = bill.tokens;
        self.edit(at).run.tokens += tokens;
        for above in self.lineage(at).into_iter().filter(|&above| above != ROOT) {
            self.edit(above).purse.spent += Amount::of(tokens);
        }
        let session = self.edit_session();
        session.view.tokens += tokens;
        session.outcome.tokens += tokens;
        self.write(Write::Charge(bill));
        if announce {
            self.emit(at, Body::UsageCharged { tokens });
        }
    }

    /// Serves the waiting requests in order. None overtakes one that waits for the same budget.
    pub(super) fn grant_waiting(&mut self) {
        let (mut blocked, mut next) = (Vec::new(), self.budget_queue.first().copied());
        while let Some(place @ (_, at)) = next.filter(|_| !blocked.contains(&ROOT)) {
            match self.rule_on(at, &blocked) {
                Ruling::Grant(quote) => self.grant_request(at, quote),
                Ruling::Wait(account) if blocked.contains(&account) => {}
                Ruling::Wait(account) => blocked.push(account),
                Ruling::Spent(account) => {
                    if account == ROOT {
                        self.edit_session().unaffordable =
                            self[at].state.purse.asked.clone().map(|asked| asked.1);
                    }
                    self.refuse_request(at);
                    let (spent, budget) = (self.spent(account), self.budget(account));
                    let state = format!("{} spent", spent.against(&budget));
                    self.run_out(
                        at,
                        account,
                        &format!("has too little left for another request ({state})"),
                    );
                }
                Ruling::Unpriced(error) => {
                    self.refuse_request(at);
                    self.conclude(at, Status::Failed, Some(error));
                }
            }
            next = self.budget_queue.range(place..).find(|&&other| other != place).copied();
        }
    }

    fn rule_on(&self, at: At, blocked: &[At]) -> Ruling {
        let mut quote = self[at].state.purse.asked.clone().unwrap_or_default().1;
        let mut accounts = self.lineage(at);
        accounts.retain(|&account| self.budget(account).limits_requests());
        let left = |account| self.spent(account).left_of(&self.budget(account));
        for &account in &accounts {
            if let Some(error) = quote.objection(&self.budget(account)) {
                return Ruling::Unpriced(error);
            }
            // Others' reservations never shorten a reply: most of them comes back.
            let Some(capped) = quote.within(left(account)) else { return Ruling::Spent(account) };
            quote = capped;
        }
        let is_full = |account: &At| {
            blocked.contains(account)
                || !(left(*account) - self[*account].held).covers(quote.amount())
        };
        accounts.into_iter().find(is_full).map_or(Ruling::Grant(quote), Ruling::Wait)
    }

    fn grant_request(&mut self, at: At, quote: Quote) {
        self.stop_asking(at);
        self.lineage(at).into_iter().for_each(|above| self[above].held += quote.amount());
        self.write(Write::Reserve(quote.clone()));
        let (agent, output) = (self[at].spec.id.clone(), Some(quote.output));
        self.edit(at).purse.reserved = Some(quote);
        self.pending.effects.push(Effect::Granted { agent, output });
    }

    pub(super) fn refuse_request(&mut self, at: At) {
        if self.stop_asking(at) {
            let agent = self[at].spec.id.clone();
            self.pending.effects.push(Effect::Granted { agent, output: None });
        }
    }

    fn stop_asking(&mut self, at: At) -> bool {
        let Some((ticket, _)) = self[at].state.purse.asked else { return false };
        self.edit(at).purse.asked = None;
        self.budget_queue.remove(&(ticket, at));
        self.budgets_changed = true;
        true
    }

    /// The agent cannot go on under `account`'s budget, of which `how` is true. A session pauses, but
    /// a scheduled run ends: paused, it would hold up its job and tell nobody.
    pub(super) fn run_out(&mut self, at: At, account: At, how: &str) {
        let id = &self[account].spec.id;
        let raise = self.how_to_raise(account, &self.budget(account));
        let error = match account {
            ROOT if self.session.view.source == Source::Cron => {
                format!("the run's budget {how}; `budget.cron_run` in the config sets it")
            }
            ROOT => {
                let pause =
                    Pause::new(PauseCause::Budget, format!("the session's budget {how}; {raise}"));
                return drop(self.hold_below(ROOT, &pause));
            }
            _ if account == at => format!("its budget {how}; {raise}"),
            _ => format!("the budget of {id}, above it, {how}; {raise}"),
        };
        self.conclude(at, Status::BudgetExhausted, Some(error));
    }

    /// Names the limits of `budget` that stand in the way.
    fn how_to_raise(&self, account: At, budget: &Budget) -> String {
        let limits = match (budget.usd, budget.tokens) {
            _ if self.is_out_of_time(account, budget) => "seconds=N",
            (Some(_), Some(_)) => "usd=N,tokens=N",
            (Some(_), None) => "usd=N",
            (None, _) => "tokens=N",
        };
        format!("`hermes resume {} --budget {limits}` raises it", self[account].spec.id)
    }

    /// Refuses to resume an agent that its session's budget, with `raise`, would pause again at once.
    pub(super) fn check_resumable(&self, at: At, raise: Option<Budget>) -> Result<(), Error> {
        let pause = self[at].state.pause.as_ref();
        let Some(pause) = pause.filter(|pause| pause.cause == PauseCause::Budget) else {
            return Ok(());
        };
        if pause.resume_at.is_some() {
            let message = format!("it is not the session's budget that is spent: {}", pause.reason);
            return raise.map_or(Ok(()), |_| Err(Error::invalid(message)));
        }
        let budget = raise.unwrap_or_default().or(self.budget(ROOT));
        let (left, wanted) = (self.spent(ROOT).left_of(&budget), &self.session.unaffordable);
        if self.is_out_of_time(ROOT, &budget)
            || wanted.as_ref().is_some_and(|quote| quote.within(left).is_none())
        {
            let raise = self.how_to_raise(ROOT, &budget);
            return Err(Error::invalid(format!(
                "a budget of {budget} leaves the session too little to go on; {raise}"
            )));
        }
        Ok(())
    }

    /// A total that is spent already is most likely meant as an addition, and would do nothing.
    pub(super) fn check_raise(&self, at: At, budget: &Budget) -> Result<(), Error> {
        budget.check().map_err(|error| Error::invalid(error.to_string()))?;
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

    /// Sets the limits that `budget` names, and leaves the others.
    pub(super) fn set_budget(&mut self, at: At, budget: Budget) {
        if at == ROOT {
            let session = self.edit_session();
            session.chosen_budget = budget.or(session.chosen_budget);
            return self.apply_session_budget();
        }
        self.edit(at).purse.budget = budget.or(self.budget(at)).if_any();
        self.budget_was_set(at);
    }

    pub(super) fn apply_session_budget(&mut self) {
        let budget = self.session.budget();
        if budget != self.session.view.budget {
            self.edit_session().view.budget = budget;
            self.announce_update();
            self.budget_was_set(ROOT);
        }
    }

    fn budget_was_set(&mut self, at: At) {
        self.budgets_changed = true;
        self.arm_deadline(at);
        for below in self.subtree(at) {
            self.edit(below).needs_new_runner = true;
        }
    }

    pub(super) fn nearest_limits(&self, at: At) -> Budget {
        self.lineage(at)
            .into_iter()
            .map(|account| self.budget(account))
            .fold(Budget::default(), Budget::or)
    }

    /// The root's is the session's.
    pub(super) fn budget(&self, at: At) -> Budget {
        let budget =
            if at == ROOT { self.session.view.budget } else { self[at].state.purse.budget };
        budget.unwrap_or_default()
    }

    pub(super) fn spent(&self, at: At) -> Amount {
        if at == ROOT { Amount::of(self.session.view.tokens) } else { self[at].state.purse.spent }
    }
}
