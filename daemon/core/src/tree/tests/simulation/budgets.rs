//! The simulated provider. It keeps its own totals, and bills a request that is cut off in full.

use std::collections::HashMap;

use hermes_proto::budget::Budget;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Status, Task, Tokens};

use super::Simulation;
use crate::spend::{Amount, Charge, CostEstimate, Rates};
use crate::step::StepReport;
use crate::tree::{AgentIndex, ROOT};

const RATES: Rates = Rates { input: 1000, output: 5000 };

/// The requests in flight, and what the provider has billed.
#[derive(Default)]
pub struct BudgetSimulation {
    /// By how many tokens a request's input may be more than its estimate.
    pub surprise: u64,
    pub just_refused: bool,
    pub requests: HashMap<AgentId, Request>,
    /// The reservations in the journal's table of spending.
    pub reserved: Amount,
    /// For each agent and its descendants: all that was billed, and the part that no estimate foresaw
    /// and the tree has not been told of.
    billed: HashMap<AgentId, Amount>,
    unforeseen: HashMap<AgentId, Amount>,
}

/// How far a simulated request has come.
pub enum Request {
    Asked(CostEstimate),
    Refused,
    /// With what the provider has counted, and how much of its input was not estimated.
    Sent(CostEstimate, u64),
}

impl Simulation {
    pub fn any_budget(&mut self) -> Budget {
        let size = self.rng.u64(0..30_000);
        match self.rng.u32(..4) {
            0 => Budget::default(),
            1 => Budget { usd: Some(size as f64 / 500_000.0), ..Budget::default() },
            _ => Budget { tokens: Some(size), ..Budget::default() },
        }
    }

    pub fn any_task(&mut self, task: Task, index: usize) -> Task {
        let after = (index > 0 && self.rng.bool()).then(|| vec![self.rng.usize(..index)]);
        let [check, setup] = [(); 2].map(|()| (self.rng.u32(..4) == 0).then(|| "true".to_owned()));
        Task { budget: Some(self.any_budget()), after, check, setup, ..task }
    }

    pub fn raise_session_budget(&mut self, by: u64) {
        let spent = Amount::of(self.tree.session.view.tokens) + self.tree[ROOT].reserved;
        let budget = self.tree.budget(ROOT);
        let tokens = budget.tokens.unwrap_or(spent.tokens) + by + self.budgets.surprise * 100;
        let budget = Budget { tokens: Some(tokens), ..Budget::default() };
        let _ = self.command(|tree| tree.resume_session(None, Some(budget), None));
    }

    /// Takes a request one stage on. Gives the report, once there is one.
    pub fn advance_request(
        &mut self,
        agent: &AgentId,
        adversarial: bool,
    ) -> Option<(StepReport, Option<Charge>)> {
        match self.budgets.requests.remove(agent) {
            None => {
                let (input, output) = (self.rng.u64(100..3000), self.rng.u64(300..4000));
                let estimate =
                    CostEstimate { input, output, rates: Some(RATES), ..CostEstimate::default() };
                self.budgets.requests.insert(agent.clone(), Request::Asked(estimate.clone()));
                if !self.command(|tree| tree.reserve(agent, estimate)) {
                    self.budgets.requests.insert(agent.clone(), Request::Refused);
                }
                None
            }
            Some(Request::Asked(_)) => unreachable!("it waits for its grant"),
            Some(Request::Refused) => Some((StepReport::Yielded, None)),
            Some(Request::Sent(..)) if adversarial && self.rng.u32(..20) == 0 => {
                Some((StepReport::Yielded, None))
            }
            Some(Request::Sent(estimate, surprise)) => {
                let real =
                    CostEstimate { output: self.rng.u64(..=estimate.output), ..estimate.clone() };
                let unforeseen =
                    CostEstimate { input: surprise, output: 0, ..estimate.clone() }.amount();
                for id in self.lineage_of(agent) {
                    *self.budgets.billed.get_mut(&id).unwrap() -= estimate.amount() - real.amount();
                    *self.budgets.unforeseen.get_mut(&id).unwrap() -= unforeseen;
                }
                let tokens = Tokens { estimated: false, ..real.in_full().tokens };
                let report = match adversarial && self.rng.u32(..12) == 0 {
                    true => StepReport::Failed { error: "404".into(), partial_text: None },
                    false => self.any_reply(adversarial),
                };
                Some((report, Some(Charge { tokens, ..Charge::default() })))
            }
        }
    }

    pub fn take_grant(&mut self, agent: &AgentId, output: Option<u64>) {
        let Some(Request::Asked(estimate)) = self.budgets.requests.remove(agent) else {
            panic!("{agent} was answered twice, or without asking")
        };
        let Some(output) = output else {
            return drop(self.budgets.requests.insert(agent.clone(), Request::Refused));
        };
        let surprise = self.rng.u64(..=self.budgets.surprise);
        let sent = CostEstimate { input: estimate.input + surprise, output, ..estimate.clone() };
        for id in self.lineage_of(agent) {
            let budget = self.tree.budget(self.tree.find(&id).unwrap());
            let billed = self.budgets.billed.entry(id.clone()).or_default();
            let unforeseen = self.budgets.unforeseen.entry(id.clone()).or_default();
            *billed += sent.amount();
            *unforeseen += CostEstimate { input: surprise, output: 0, ..estimate.clone() }.amount();
            // The documented bound. Only a grant adds to the bill, so it holds at all times.
            assert!(
                Amount::default().left_of(&budget).covers(*billed - *unforeseen),
                "{id} is billed {billed:?} under {budget:?}, of which {unforeseen:?} was unforeseen"
            );
        }
        self.budgets.requests.insert(agent.clone(), Request::Sent(sent, surprise));
    }

    /// Checks that the command that has just run had reason to refuse the agent's request.
    pub fn check_refusal(&self, agent: &AgentId) {
        let at = self.tree.find(agent).unwrap();
        let Some(Request::Asked(estimate)) = self.budgets.requests.get(agent) else { return };
        let exhausted = matches!(&self.tree[at].state.lifecycle,
            super::Lifecycle::Closing(ending) if ending.status == Status::BudgetExhausted);
        let affordable = self.tree.lineage(at).into_iter().all(|above| {
            estimate.within(self.tree.spent(above).left_of(&self.tree.budget(above))).is_some()
        });
        assert!(!(exhausted && affordable), "{agent} was ended with budget left");
    }

    pub fn check_budgets(&self) {
        assert_eq!(self.budgets.reserved, self.tree[ROOT].reserved);
        for &(_, at) in &self.tree.budget_queue {
            let holds = |&above: &AgentIndex| self.tree[above].reserved != Amount::default();
            assert!(self.tree.lineage(at).iter().any(holds), "a request waits for nothing");
        }
    }

    /// Once the session is quiet, the tree's totals match the provider's, apart from what it could
    /// not know.
    pub fn check_totals(&self) {
        assert_eq!(self.budgets.reserved, Amount::default());
        for (id, billed) in &self.budgets.billed {
            let spent = self.tree.spent(self.tree.find(id).unwrap());
            assert_eq!(spent, *billed - self.budgets.unforeseen[id], "the books of {id}");
        }
    }

    fn lineage_of(&self, agent: &AgentId) -> Vec<AgentId> {
        self.tree.ids(self.tree.lineage(self.tree.find(agent).unwrap()))
    }
}
