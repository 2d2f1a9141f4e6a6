//! A request is reserved for against every budget above its agent before it is sent, and then
//! settled. A reservation that is never settled is charged whole.

use hermes_proto::event::Body;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::Status;

use super::{AgentIndex, Effect, ROOT, Tree};
use crate::batch::Write;
use crate::records::{RequestCost, RunnerState};
use crate::spend::{Amount, Charge, CostEstimate};

/// What the budgets above an agent say to its request.
enum ReservationDecision {
    Grant(CostEstimate),
    /// It fits once others' reservations against this agent's budget are settled.
    Wait(AgentIndex),
    Spent(AgentIndex),
    Unpriced(String),
}

impl Tree {
    /// Queues a request for a reservation. If true, an `Effect::Granted` follows.
    pub fn reserve(&mut self, agent: &AgentId, estimate: CostEstimate) -> bool {
        let refreshes = |&at: &AgentIndex| self[at].state.runner == RunnerState::RefreshingCache;
        let Some(at) = self.find_open(agent).or(self.find(agent).ok().filter(refreshes)) else {
            return false;
        };
        let position = self.session.view.last_seq;
        self.edit(at).budget_state.queued = Some((position, estimate));
        self.budget_queue.insert((position, at));
        self.budgets_changed = true;
        true
    }

    /// Charges for an attempt whose cost no report will carry.
    pub fn pay(&mut self, agent: &AgentId, bill: Charge) {
        if let Ok(at) = self.find(agent) {
            self.settle_reservation(at, Some(bill), true);
        }
    }

    /// Leaves the agent with no reservation, and asking for none.
    pub(super) fn settle_reservation(
        &mut self,
        at: AgentIndex,
        bill: Option<Charge>,
        announce: bool,
    ) {
        self.leave_budget_queue(at);
        let reserved = self.edit(at).budget_state.reserved.take();
        if let Some(estimate) = &reserved {
            self.lineage(at)
                .into_iter()
                .for_each(|above| self[above].reserved -= estimate.amount());
            self.write(Write::Release(estimate.clone()));
            self.budgets_changed = true;
        }
        let bill = bill.or(reserved.as_ref().map(CostEstimate::in_full));
        let charged = bill.as_ref().map(|bill| Amount::of(bill.tokens)).unwrap_or_default();
        if let Some(estimate) = &reserved {
            if charged.tokens > 0 && self.nearest_limits(at).limits_requests() {
                let cost = RequestCost { needed: estimate.least(), charged };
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
            match self.decide_reservation(at, &blocked) {
                ReservationDecision::Grant(estimate) => self.grant_request(at, estimate),
                _ if self[at].state.runner == RunnerState::RefreshingCache => {
                    self.refuse_request(at)
                }
                ReservationDecision::Wait(account) if blocked.contains(&account) => {}
                ReservationDecision::Wait(account) => blocked.push(account),
                ReservationDecision::Spent(account) => {
                    if account == ROOT {
                        self.edit_session().unaffordable =
                            self[at].state.budget_state.queued.clone().map(|queued| queued.1);
                    }
                    self.refuse_request(at);
                    let (spent, budget) = (self.spent(account), self.budget(account));
                    let state = format!("{} spent", spent.against(&budget));
                    self.exhaust_budget(
                        at,
                        account,
                        &format!("has too little left for another request ({state})"),
                    );
                }
                ReservationDecision::Unpriced(error) => {
                    self.refuse_request(at);
                    self.conclude(at, Status::Failed, Some(error));
                }
            }
            next = self.budget_queue.range(place..).find(|&&other| other != place).copied();
        }
    }

    fn decide_reservation(&self, at: AgentIndex, blocked: &[AgentIndex]) -> ReservationDecision {
        let mut estimate = self[at].state.budget_state.queued.clone().unwrap_or_default().1;
        let mut accounts = self.lineage(at);
        accounts.retain(|&account| self.budget(account).limits_requests());
        let left = |account| self.spent(account).left_of(&self.budget(account));
        for &account in &accounts {
            if let Some(error) = estimate.price_error(&self.budget(account)) {
                return ReservationDecision::Unpriced(error);
            }
            // Other reservations never shorten a reply, since most of each is released again.
            let Some(capped) = estimate.within(left(account)) else {
                return ReservationDecision::Spent(account);
            };
            estimate = capped;
        }
        let is_full = |account: &AgentIndex| {
            blocked.contains(account)
                || !(left(*account) - self[*account].reserved).covers(estimate.amount())
        };
        accounts
            .into_iter()
            .find(is_full)
            .map_or(ReservationDecision::Grant(estimate), ReservationDecision::Wait)
    }

    fn grant_request(&mut self, at: AgentIndex, estimate: CostEstimate) {
        self.leave_budget_queue(at);
        self.lineage(at).into_iter().for_each(|above| self[above].reserved += estimate.amount());
        self.write(Write::Reserve(estimate.clone()));
        let (agent, output) = (self[at].spec.id.clone(), Some(estimate.output));
        self.edit(at).budget_state.reserved = Some(estimate);
        self.pending.effects.push(Effect::Granted { agent, output });
    }

    pub(super) fn refuse_request(&mut self, at: AgentIndex) {
        if self.leave_budget_queue(at) {
            let agent = self[at].spec.id.clone();
            self.pending.effects.push(Effect::Granted { agent, output: None });
        }
    }

    fn leave_budget_queue(&mut self, at: AgentIndex) -> bool {
        let Some((position, _)) = self[at].state.budget_state.queued else { return false };
        self.edit(at).budget_state.queued = None;
        self.budget_queue.remove(&(position, at));
        self.budgets_changed = true;
        true
    }
}
