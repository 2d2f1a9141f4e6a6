//! A request is reserved for against every budget above its agent before it is sent, and then
//! settled. A reservation that is never settled is charged whole.

use hermes_proto::event::Body;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::Status;

use super::{At, Effect, ROOT, Tree};
use crate::batch::Write;
use crate::records::{RequestCost, RunnerState};
use crate::spend::{Amount, Bill, CostEstimate};

/// What the budgets above an agent say to its request.
enum Ruling {
    Grant(CostEstimate),
    /// It fits once others' reservations against this agent's budget are settled.
    Wait(At),
    Spent(At),
    Unpriced(String),
}

impl Tree {
    /// If true, an `Effect::Granted` follows.
    pub fn reserve(&mut self, agent: &AgentId, quote: CostEstimate) -> bool {
        let refreshes = |&at: &At| self[at].state.runner == RunnerState::RefreshingCache;
        let Some(at) = self.find_open(agent).or(self.find(agent).ok().filter(refreshes)) else {
            return false;
        };
        let start_seq = self.session.view.last_seq;
        self.edit(at).budget_state.queued = Some((start_seq, quote));
        self.budget_queue.insert((start_seq, at));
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
        let reserved = self.edit(at).budget_state.reserved.take();
        if let Some(quote) = &reserved {
            self.lineage(at).into_iter().for_each(|above| self[above].held -= quote.amount());
            self.write(Write::Release(quote.clone()));
            self.budgets_changed = true;
        }
        let bill = bill.or(reserved.as_ref().map(CostEstimate::in_full));
        let charged = bill.as_ref().map(|bill| Amount::of(bill.tokens)).unwrap_or_default();
        if let Some(quote) = &reserved {
            if charged.tokens > 0 && self.nearest_limits(at).limits_requests() {
                let cost = RequestCost { needed: quote.least(), charged };
                self.edit(at).budget_state.last_request = Some(cost);
            }
            if let Some(payer) = self.payer() {
                let agent = self[at].spec.id.clone();
                self.pending.effects.push(Effect::SettleWithPayer { payer, agent, charged });
            }
        }
        let Some(bill) = bill.filter(|bill| bill.tokens.total() > 0) else { return };
        let tokens = bill.tokens;
        self.edit(at).run.tokens += tokens;
        for above in self.lineage(at).into_iter().filter(|&above| above != ROOT) {
            self.edit(above).budget_state.spent += Amount::of(tokens);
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
                _ if self[at].state.runner == RunnerState::RefreshingCache => {
                    self.refuse_request(at)
                }
                Ruling::Wait(account) if blocked.contains(&account) => {}
                Ruling::Wait(account) => blocked.push(account),
                Ruling::Spent(account) => {
                    if account == ROOT {
                        self.edit_session().unaffordable =
                            self[at].state.budget_state.queued.clone().map(|queued| queued.1);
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
        let mut quote = self[at].state.budget_state.queued.clone().unwrap_or_default().1;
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

    fn grant_request(&mut self, at: At, quote: CostEstimate) {
        self.stop_asking(at);
        self.lineage(at).into_iter().for_each(|above| self[above].held += quote.amount());
        self.write(Write::Reserve(quote.clone()));
        let (agent, output) = (self[at].spec.id.clone(), Some(quote.output));
        self.edit(at).budget_state.reserved = Some(quote);
        self.pending.effects.push(Effect::Granted { agent, output });
    }

    pub(super) fn refuse_request(&mut self, at: At) {
        if self.stop_asking(at) {
            let agent = self[at].spec.id.clone();
            self.pending.effects.push(Effect::Granted { agent, output: None });
        }
    }

    fn stop_asking(&mut self, at: At) -> bool {
        let Some((start_seq, _)) = self[at].state.budget_state.queued else { return false };
        self.edit(at).budget_state.queued = None;
        self.budget_queue.remove(&(start_seq, at));
        self.budgets_changed = true;
        true
    }
}
