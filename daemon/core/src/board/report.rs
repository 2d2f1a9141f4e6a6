//! What has become of the cards in a period.

use hermes_proto::error::Error;
use hermes_proto::kanban::*;
use hermes_proto::methods::{BoardReport, CardDiagnostics, CardGroup, CardReport};
use hermes_proto::text::ends;

use super::diagnostics::with_last_runs;
use super::{CardRecord, Kanban};

/// With the next two, this keeps a report within what one message can hold.
const MAX_CARDS_OF_A_GROUP: usize = 100;
const TEXT_BYTES: usize = 1500;
const MAX_FILES: usize = 20;

impl Kanban {
    pub fn report(&self, board: Option<&str>, since: i64) -> Result<BoardReport, Error> {
        let board = board.map(|slug| self.board_named(Some(slug))).transpose()?;
        let mut report = BoardReport { at: self.now, since, board, ..BoardReport::default() };
        for card in self.within(&(report.board.clone(), None)) {
            let has_run = |run: &CardRun| run.ended_at.is_none_or(|end| end >= since);
            let is_active = card.last_ending.is_some_and(|ending| ending.at >= since)
                || card.runs.iter().any(|run| has_run(&run.view));
            let needs_person = !self.diagnose(card).is_empty();
            let is_queued = card.view.status.is_open() && !self.board(&card.view.board).archived;
            if !(is_active || needs_person || is_queued) {
                continue;
            }
            report.active += usize::from(is_active);
            report.tokens += card.view.tokens;
            let group = group_of(&card.view, needs_person);
            let count = report.counts.entry(group).or_default();
            *count += 1;
            if *count > MAX_CARDS_OF_A_GROUP {
                report.omitted += 1;
                continue;
            }
            let verdicts = card.runs_of(RunRole::Review).map(|run| run.outcome);
            let sent_back = verdicts.filter(|it| *it == Some(RunOutcome::ChangesRequested)).count();
            report.cards.push(CardReport { group, sent_back, card: self.outline(card) });
        }
        report.cards.sort_by_key(|card| card.group);
        Ok(report)
    }

    /// A card with its last work and the review of that, without its long texts.
    pub(super) fn outline(&self, card: &CardRecord) -> CardDiagnostics {
        let cut = |text: &mut String| *text = ends(text, TEXT_BYTES, "shortened");
        let mut outline = with_last_runs(card, self.diagnose(card));
        for run in outline.work.iter_mut().chain(&mut outline.review) {
            run.metadata = None;
            run.summary.iter_mut().chain(&mut run.error).for_each(cut);
            run.check.iter_mut().for_each(|check| cut(&mut check.output));
        }
        let task = &mut outline.task;
        (task.body, task.result) = (None, None);
        task.reason.iter_mut().for_each(cut);
        task.landing.iter_mut().for_each(|landing| landing.files.truncate(MAX_FILES));
        outline.diagnostics.iter_mut().for_each(|diagnostic| cut(&mut diagnostic.detail));
        outline
    }
}

fn group_of(card: &Card, needs_person: bool) -> CardGroup {
    let has_landed = card.landing.as_ref().is_some_and(|it| it.status == LandingStatus::Landed);
    match card.status {
        CardStatus::Blocked => CardGroup::Blocked,
        _ if needs_person => CardGroup::Waiting,
        CardStatus::Running | CardStatus::Review => CardGroup::AtWork,
        status if status.is_open() => CardGroup::NotStarted,
        _ if has_landed => CardGroup::Landed,
        _ if card.completed_at.is_some() => CardGroup::Done,
        _ => CardGroup::Dropped,
    }
}
