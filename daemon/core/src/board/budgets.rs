//! A card's budget, which covers its runs, its reviews and the cards that its workers make.

use std::collections::HashMap;

use hermes_proto::budget::Budget;
use hermes_proto::ids::{CardId, SessionId};
use hermes_proto::kanban::{CardEventKind, CardStatus};
use hermes_proto::subagent::Tokens;
use serde_json::json;

use super::{CardRecord, Kanban};

/// Tokens, dollars and seconds. As a limit, infinity stands for none.
type Amounts = [f64; 3];

/// What a card's next run may spend.
#[derive(Clone)]
pub(super) enum Share {
    Granted(Budget),
    /// Open runs may yet spend what is left.
    Later,
    /// The budget of this card is spent.
    Spent(CardId),
}

/// The cards that each card has made.
pub(super) struct Families<'a>(HashMap<&'a CardId, Vec<&'a CardRecord>>);

impl<'a> Families<'a> {
    /// A card, and all that spend from its budget.
    pub(super) fn of(&self, card: &'a CardRecord) -> impl Iterator<Item = &'a CardRecord> {
        let mut open = vec![card];
        std::iter::from_fn(move || {
            let next = open.pop()?;
            open.extend(self.0.get(&next.view.id).into_iter().flatten());
            Some(next)
        })
    }
}

impl Kanban {
    pub(super) fn families(&self) -> Families<'_> {
        let mut made = HashMap::<_, Vec<_>>::new();
        for card in self.cards.values() {
            card.view.made_by.iter().for_each(|maker| made.entry(maker).or_default().push(&**card));
        }
        Families(made)
    }

    /// The card, and then each whose budget it spends from.
    pub(super) fn accounts(&self, id: &CardId) -> Vec<&CardRecord> {
        let maker = |card: &&CardRecord| Some(&**self.cards.get(card.view.made_by.as_ref()?)?);
        std::iter::successors(Some(&self[id]), maker).collect()
    }

    /// A run gets all that is left. Runs under one budget work side by side only if their own
    /// budgets fit into it together.
    pub(super) fn share_of_budget(&self, id: &CardId) -> Share {
        let (mut grant, mut families) = ([f64::INFINITY; 3], None);
        for account in self.accounts(id) {
            let Some(budget) = account.view.budget else { continue };
            let (mut left, mut reserved) = (amounts(budget), None::<Amounts>);
            for card in families.get_or_insert_with(|| self.families()).of(account) {
                let seconds = card.runs.iter().map(|run| run.view.seconds).sum();
                left = each(left, spent(card.view.tokens, seconds), |left, spent| left - spent);
                if let Some((_, open)) = card.open_run() {
                    let sum = each(reserved.unwrap_or_default(), amounts(open.grant), |a, b| a + b);
                    reserved = Some(sum);
                }
            }
            if left.iter().any(|&left| left <= 0.0) {
                return Share::Spent(account.view.id.clone());
            }
            let wanted = reserved.map(|reserved| each(reserved, grant, |a, b| a + b));
            if wanted.is_some_and(|wanted| wanted.iter().zip(left).any(|(&it, left)| it > left)) {
                return Share::Later;
            }
            grant = each(grant, left, f64::min);
        }
        Share::Granted(budget(grant).in_force())
    }

    pub(super) fn block_for_budget(&mut self, id: &CardId, account: &CardId) {
        let budget = self[account].view.budget.unwrap_or_default();
        let reason = match account == id {
            true => format!("its budget of {budget} is spent, or too low for the next request"),
            false => format!(
                "it spends from the budget of {account}, of {budget}, which is spent or too low \
                 for the next request"
            ),
        };
        self.put_aside(id, CardStatus::Blocked, Some(reason.clone()));
        self.emit(id, CardEventKind::BLOCKED, json!({"reason": reason, "budget_of": account}));
    }

    /// The nearest card whose budget applies to this one.
    pub(super) fn payer(&self, id: &CardId) -> Option<CardId> {
        let payer = self.accounts(id).into_iter().find(|card| card.view.budget.is_some());
        payer.map(|card| card.view.id.clone())
    }

    pub(super) fn total_tokens(&self, id: &CardId) -> Tokens {
        let mut total = Tokens::default();
        self.families().of(&self[id]).for_each(|card| total += card.view.tokens);
        total
    }
}

impl CardRecord {
    /// The totals for the subagent of the open run, which count what it spent in its earlier runs.
    /// A limit that no longer applies is lifted.
    pub fn task_budget(&self) -> Budget {
        let Some((run, open)) = self.open_run() else { return Budget::default() };
        let mut grant = amounts(open.grant);
        grant[2] =
            grant[2].min(self.view.max_runtime_seconds.map_or(f64::INFINITY, |it| it as f64));
        let (tokens, seconds) = self.spent_in(run.session_id.as_ref());
        budget(each(grant, spent(tokens, seconds), |grant, spent| grant + spent))
    }

    /// What the runs that have ended have spent in a session.
    pub(super) fn spent_in(&self, session: Option<&SessionId>) -> (Tokens, f64) {
        let (mut tokens, mut seconds) = (Tokens::default(), 0.0);
        let runs = self.runs.iter().map(|run| &run.view);
        for run in runs.filter(|run| session.is_some() && run.session_id.as_ref() == session) {
            tokens += run.tokens;
            seconds += run.seconds;
        }
        (tokens, seconds)
    }
}

/// What has been spent since `earlier`.
pub(super) fn since(total: Tokens, earlier: Tokens) -> Tokens {
    let usd = |usd: f64| ((usd - earlier.usd.unwrap_or_default()).max(0.0) * 1e9).round() / 1e9;
    Tokens {
        input: total.input.saturating_sub(earlier.input),
        output: total.output.saturating_sub(earlier.output),
        cached: total.cached.saturating_sub(earlier.cached),
        cache_written: total.cache_written.saturating_sub(earlier.cache_written),
        usd: total.usd.map(usd),
        ..total
    }
}

fn spent(tokens: Tokens, seconds: f64) -> Amounts {
    [tokens.total() as f64, tokens.usd.unwrap_or_default(), seconds]
}

fn amounts(budget: Budget) -> Amounts {
    let limits = [budget.tokens.map(|tokens| tokens as f64), budget.usd, budget.seconds];
    limits.map(|limit| limit.unwrap_or(f64::INFINITY))
}

/// Infinity becomes a lifted limit.
fn budget([tokens, usd, seconds]: Amounts) -> Budget {
    Budget { tokens: Some(tokens as u64), usd: Some(usd), seconds: Some(seconds) }
}

fn each(a: Amounts, b: Amounts, combine: impl Fn(f64, f64) -> f64) -> Amounts {
    std::array::from_fn(|index| combine(a[index], b[index]))
}
