//! One item in words, and what can be done with it.

use hermes_proto::kanban::{CardStatus, DiagnosticKind};
use hermes_proto::methods::{InboxItem, InboxKind, InboxSubject};
use hermes_proto::session::ApprovalKind;
use hermes_proto::subagent::{Status, Verdict};

use crate::view::card::Fields;
use crate::view::text::{BAD, BOLD, Line, PLAIN, WARN};
use crate::view::{approval, format};

/// What a key does to an item.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Answers an approval, a question or a blocked card.
    Answer,
    Assign,
    Resume,
    Land,
    SendBack,
    Discard,
    Attach,
}

impl Action {
    pub fn key(self) -> &'static str {
        match self {
            Self::Answer | Self::Assign => "a",
            Self::Resume => "r",
            Self::Land => "l",
            Self::SendBack => "s",
            Self::Discard => "x",
            Self::Attach => "t",
        }
    }
}

/// The actions that fit the item, each with its name.
pub fn actions(item: &InboxItem) -> Vec<(Action, &'static str)> {
    use Action::*;
    let mut actions = match &item.subject {
        InboxSubject::Approval(_) => vec![(Answer, "answer")],
        InboxSubject::Paused(_) => vec![(Resume, "resume"), (Discard, "stop")],
        InboxSubject::Work(_) => {
            vec![(Land, "land"), (SendBack, "send back"), (Discard, "discard")]
        }
        InboxSubject::Card(card) => {
            let has = |kind| card.diagnostics.iter().any(|diagnostic| diagnostic.kind == kind);
            let mut actions = match card.status {
                CardStatus::Blocked => vec![(Answer, "answer"), (Resume, "retry")],
                CardStatus::Archived => vec![(Land, "land")],
                CardStatus::Review | CardStatus::Done if !has(DiagnosticKind::Held) => {
                    let name = if card.task.unlanded { "land" } else { "approve" };
                    vec![(Land, name), (SendBack, "send back")]
                }
                CardStatus::Triage => vec![(Assign, "assign"), (Resume, "start")],
                _ if has(DiagnosticKind::Held) => vec![(Assign, "assign"), (Resume, "start")],
                _ => vec![(Assign, "assign")],
            };
            actions.push((Discard, "discard"));
            if card.task.worker.is_none() {
                return actions;
            }
            actions
        }
    };
    actions.push((Attach, "attach"));
    actions
}

/// The same for as long as an item waits for the same thing.
pub fn identity(item: &InboxItem) -> String {
    format!("{} {} {} {}", item.profile, item.kind, item.id, item.since)
}

pub fn has_diff(item: &InboxItem) -> bool {
    match &item.subject {
        InboxSubject::Work(_) => true,
        InboxSubject::Card(card) => {
            card.task.unlanded || (card.status == CardStatus::Review && card.task.worker.is_some())
        }
        _ => false,
    }
}

pub fn check(item: &InboxItem) -> Option<&Verdict> {
    match &item.subject {
        InboxSubject::Work(work) => work.check.as_ref(),
        InboxSubject::Card(card) => card.work.as_ref()?.check.as_ref(),
        _ => None,
    }
}

/// The profile that works on it.
pub fn worker(item: &InboxItem) -> &str {
    match &item.subject {
        InboxSubject::Card(card) => card.assignee.as_deref().unwrap_or("-"),
        _ => &item.profile,
    }
}

/// The limits that a pause suggests, if only a larger budget ends it.
pub fn suggested_budget(item: &InboxItem) -> Option<&str> {
    let ends_a_wait = matches!(item.kind, InboxKind::Pause | InboxKind::Blocked);
    let limits = item.actions.first().filter(|_| ends_a_wait)?.value_of("--budget")?;
    // A hint leaves an amount to the person by writing `N`.
    Some(limits.trim_end_matches('N'))
}

/// All but its diff. An approval's command comes last and whole.
pub fn describe(item: &InboxItem, width: usize) -> Vec<Line> {
    let mut out = Fields::new(width);
    out.add("title", &item.title, BOLD);
    out.add_some("folder", item.folder.as_deref().map(format::path), PLAIN);
    out.add_some("cost", (item.tokens.total() > 0).then(|| format::spent(item.tokens)), PLAIN);
    match &item.subject {
        InboxSubject::Approval(open) => {
            out.lines.extend(approval::request(open, width));
            if open.kind == ApprovalKind::Question {
                out.lines.extend(approval::option_lines(open));
            }
        }
        InboxSubject::Paused(paused) => {
            let why = paused.pause.as_ref().map_or("its daemon is not running", |it| it.why());
            out.add("paused", why, WARN);
        }
        InboxSubject::Work(work) => {
            if !matches!(work.status, Status::Completed | Status::Idle) {
                out.add("ended", &work.status.as_str().replace('_', " "), BAD);
            }
            out.add_some("", work.error.as_ref(), BAD);
            out.add("summary", &work.summary, PLAIN);
            work.check.iter().for_each(|check| out.check(check));
        }
        InboxSubject::Card(card) => {
            card.diagnostics.iter().for_each(|diagnostic| out.diagnostic(diagnostic));
            out.add_some("body", card.task.body.as_ref(), PLAIN);
            out.add_some("summary", card.work.as_ref().and_then(|run| run.summary.as_ref()), PLAIN);
            check(item).into_iter().for_each(|check| out.check(check));
            card.review.iter().for_each(|review| out.verdict(review));
        }
    }
    out.lines
}
