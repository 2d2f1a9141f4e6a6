//! Why a card waits for a person, so that none waits in silence.

use hermes_proto::error::Error;
use hermes_proto::hint::Hint;
use hermes_proto::kanban::*;
use hermes_proto::methods::{CardDiagnostics, GetDiagnostics};

use super::{CardRecord, Kanban};

impl Kanban {
    pub fn diagnostics(&self, query: &GetDiagnostics) -> Result<Vec<CardDiagnostics>, Error> {
        let scope = self.scope(query.board.as_deref(), query.all_boards, query.task_id.as_ref())?;
        let describe = |card: &CardRecord| {
            let mut diagnostics = self.diagnose(card);
            diagnostics.retain(|it| it.severity >= query.severity.unwrap_or_default());
            (!diagnostics.is_empty()).then(|| with_last_runs(card, diagnostics))
        };
        Ok(self.within(&scope).into_iter().filter_map(describe).collect())
    }

    pub fn diagnose(&self, card: &CardRecord) -> Vec<Diagnostic> {
        let is_put_away = self.header.boards.get(&card.view.board).is_some_and(|it| it.archived);
        let found = [
            self.of_status(card).filter(|_| !is_put_away),
            self.of_assignee(card).filter(|_| !is_put_away),
            self.of_hold(card).filter(|_| !is_put_away),
            of_run(card),
            of_work(card),
        ];
        found.into_iter().flatten().collect()
    }

    fn of_status(&self, card: &CardRecord) -> Option<Diagnostic> {
        let Card { id, status, reason, .. } = &card.view;
        let (reason, on) = (reason.clone().unwrap_or_default(), command(card));
        match status {
            CardStatus::Blocked => {
                let outcome = card.runs.last().and_then(|run| run.view.outcome);
                let is_spent = outcome == Some(RunOutcome::BudgetExhausted)
                    || matches!(self.share_of_budget(id), super::budgets::Share::Spent(_));
                let raise = self.payer(id).filter(|_| is_spent).map(|payer| {
                    let in_dollars = self[&payer].view.budget.is_some_and(|it| it.needs_price());
                    let unit = if in_dollars { "usd" } else { "tokens" };
                    Hint::new(format!("kanban edit {payer} --budget {unit}=N"), "raises the budget")
                });
                let actions = raise.into_iter().chain([on("unblock", "", "lets it go on")]);
                let found = warning(DiagnosticKind::Blocked, "blocked", reason, actions);
                Some(Diagnostic { severity: Severity::Error, ..found })
            }
            CardStatus::Review if card.waits_for_person_to_review() => {
                let approve = match card.view.unlanded {
                    true => on("land", "", "approves and lands it"),
                    false => on("complete", "", "approves it"),
                };
                let actions = [approve, on("request-changes", " TEXT", "sends it back")];
                Some(warning(DiagnosticKind::Review, "waits for your review", "", actions))
            }
            CardStatus::Triage => {
                let actions = [on("promote", "", "lets it start")];
                Some(warning(DiagnosticKind::Triage, "in triage", reason, actions))
            }
            CardStatus::Todo => {
                let is_stuck = |parent: &&CardRecord| {
                    use CardStatus::*;
                    matches!(parent.view.status, Blocked | Triage | Scheduled | Archived)
                };
                let Card { id: parent, status, .. } = &self.open_parents(card).find(is_stuck)?.view;
                let actions = [
                    Hint::new(format!("kanban show {parent}"), "says why"),
                    Hint::new(format!("kanban unlink {parent} {id}"), "lets it start without"),
                ];
                let detail = format!("it waits for {parent}, which is {status}");
                Some(warning(DiagnosticKind::StuckParent, "cannot start", detail, actions))
            }
            _ => None,
        }
    }

    fn of_assignee(&self, card: &CardRecord) -> Option<Diagnostic> {
        if !matches!(card.view.status, CardStatus::Ready | CardStatus::Todo) {
            return None;
        }
        let actions = [command(card)("assign", " PROFILE", "gives it one")];
        match &card.view.assignee {
            None => Some(warning(DiagnosticKind::Unassigned, "has no assignee", "", actions)),
            Some(name) if self.settings.profiles.contains(name) => None,
            Some(name) => {
                let (kind, detail) =
                    (DiagnosticKind::UnknownAssignee, format!("there is no profile `{name}`"));
                let found = warning(kind, "has an unknown assignee", detail, actions);
                Some(Diagnostic { severity: Severity::Error, ..found })
            }
        }
    }

    fn of_hold(&self, card: &CardRecord) -> Option<Diagnostic> {
        let is_at_work = card.open_run().is_some_and(|(run, _)| run.subagent_id.is_some());
        let would_start = match card.view.status {
            CardStatus::Review => !card.waits_for_person_to_review(),
            status => matches!(status, CardStatus::Ready | CardStatus::Running),
        };
        if !self.is_held(card) || !would_start || is_at_work {
            return None;
        }
        let (detail, action) = match card.view.held {
            true => {
                ("it starts only when you say so", command(card)("release", "", "lets it start"))
            }
            false => ("the daemon was stopped", Hint::new("daemon start", "sets it going")),
        };
        Some(warning(DiagnosticKind::Held, "is held", detail, [action]))
    }
}

/// A card with its last work, and the review of that.
pub(super) fn with_last_runs(card: &CardRecord, diagnostics: Vec<Diagnostic>) -> CardDiagnostics {
    let work = card.runs_of(RunRole::Work).next_back().cloned();
    let review = card.runs_of(RunRole::Review).next_back().cloned();
    CardDiagnostics {
        task_id: card.view.id.clone(),
        title: card.view.title.clone(),
        status: card.view.status,
        assignee: card.view.assignee.clone(),
        diagnostics,
        task: card.view.clone(),
        review: review.filter(|it| work.as_ref().is_none_or(|work| work.id < it.id)),
        work,
    }
}

fn of_run(card: &CardRecord) -> Option<Diagnostic> {
    let why = card.open_run()?.0.paused.clone()?;
    let actions = [command(card)("show", "", "shows its run")];
    Some(warning(DiagnosticKind::RunPaused, "its run is paused", why, actions))
}

fn of_work(card: &CardRecord) -> Option<Diagnostic> {
    let Card { status, unlanded, landing, .. } = &card.view;
    if !unlanded || status.is_open() || card.landing_request.is_some() {
        return None;
    }
    let on = command(card);
    let land = card.lets_children_start().then(|| on("land", "", "lands it"));
    let actions = land.into_iter().chain([on("discard", "", "drops it")]);
    let Some(failed) = landing.as_ref().filter(|landing| landing.status.is_failure()) else {
        return Some(warning(DiagnosticKind::Unlanded, "has not landed", "", actions));
    };
    let actions = [on("request-changes", " TEXT", "has it mended")].into_iter().chain(actions);
    let found = warning(DiagnosticKind::LandingFailed, "did not land", why_not(failed), actions);
    Some(Diagnostic { severity: Severity::Error, ..found })
}

pub(super) fn why_not(landing: &Landing) -> String {
    let error = landing.error.as_deref().unwrap_or_default();
    match landing.status {
        LandingStatus::Conflict => format!("it conflicts in {}", landing.conflicts.join(", ")),
        LandingStatus::CheckFailed => format!("its check failed on the combined files:\n{error}"),
        _ => error.to_owned(),
    }
}

/// Makes the hints for `kanban VERB ID REST`.
fn command(card: &CardRecord) -> impl Fn(&str, &str, &str) -> Hint {
    |verb, rest, effect| Hint::new(format!("kanban {verb} {}{rest}", card.view.id), effect)
}

fn warning(
    kind: DiagnosticKind,
    title: &str,
    detail: impl Into<String>,
    actions: impl IntoIterator<Item = Hint>,
) -> Diagnostic {
    let (title, detail, actions) = (title.into(), detail.into(), actions.into_iter().collect());
    Diagnostic { kind, severity: Severity::Warning, title, detail, actions }
}
