//! Cards as Markdown for a chat. Their titles, comments and reports stay text.

use hermes_proto::hint::Hint;
use hermes_proto::kanban::*;
use hermes_proto::methods::{CardAction, CardDetail, CardDiagnostics, CardEnding};
use hermes_proto::text::one_line;

use super::markup::literal;
use super::wording::{self, short};

const TEXT_CHARS: usize = 600;
const MAX_COMMENTS: usize = 5;

/// Text from a card is kept to one line, so that it cannot pass for a line of ours.
pub fn text(text: &str) -> String {
    literal(&one_line(text, TEXT_CHARS))
}

pub fn line(card: &Card) -> String {
    let assignee = String::from_iter(card.assignee.iter().map(|it| format!(" ({})", short(it))));
    format!("`{}` {}{assignee}: {}", card.id, card.status, short(&card.title))
}

/// The command for a hint: the chat's own if it has one, and else the terminal's.
pub fn command(hint: &Hint) -> String {
    let words = Vec::from_iter(hint.arguments.iter().map(String::as_str));
    let is_move = |verb: &str| verb.replace('-', "_").parse::<CardAction>().is_ok();
    match words[..] {
        ["kanban", verb, ..] if is_move(verb) || ["land", "assign", "show"].contains(&verb) => {
            format!("`/{}`", words.join(" "))
        }
        _ => format!("`{}`", hint.command()),
    }
}

fn commands(diagnostics: &[Diagnostic]) -> Option<String> {
    let hints = diagnostics.iter().flat_map(|diagnostic| &diagnostic.actions);
    let commands = Vec::from_iter(hints.map(command));
    (!commands.is_empty()).then(|| commands.join(" or "))
}

fn why(diagnostic: &Diagnostic) -> String {
    match diagnostic.detail.trim() {
        "" => text(&diagnostic.title),
        detail => format!("{}: {}", text(&diagnostic.title), text(detail)),
    }
}

/// The check, the verdict and the cost.
fn facts(card: &Card, work: Option<&CardRun>, review: Option<&CardRun>) -> Option<String> {
    let check = work.and_then(|run| run.check.as_ref());
    let facts = [
        check.map(|check| if check.passed { "check passed" } else { "check failed" }.to_owned()),
        review.map(|run| short(&run.verdict())),
        (card.tokens.total() > 0).then(|| wording::spent(card.tokens)),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten());
    (!facts.is_empty()).then(|| facts.join(" · "))
}

fn lines(lines: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(lines.into_iter().flatten()).join("\n")
}

pub fn waiting(card: &CardDiagnostics) -> String {
    let reasons = card.diagnostics.iter().map(|diagnostic| Some(why(diagnostic)));
    let facts = facts(&card.task, card.work.as_ref(), card.review.as_ref());
    let all = [Some(line(&card.task))].into_iter().chain(reasons);
    lines(all.chain([facts, commands(&card.diagnostics)]))
}

pub fn detail(detail: &CardDetail) -> String {
    let (card, comments) = (&detail.task, &detail.comments);
    let last = |role| detail.runs.iter().rfind(|run| run.role == role);
    let (work, review) = (last(RunRole::Work), last(RunRole::Review));
    let review = review.filter(|it| work.is_none_or(|work| work.id < it.id));
    let labelled = |label: &str, words: Option<&String>| {
        words.map(|words| format!("**{label}:** {}", text(words)))
    };
    let mut all = vec![
        Some(line(card)),
        labelled("Body", card.body.as_ref()),
        labelled("Result", detail.latest_summary.as_ref().or(card.result.as_ref())),
        labelled("Review", review.and_then(|run| run.summary.as_ref())),
        facts(card, work, review),
        card.landing.as_deref().map(landing),
    ];
    all.extend(comments[comments.len().saturating_sub(MAX_COMMENTS)..].iter().map(|comment| {
        Some(format!("**Comment** by {}: {}", short(&comment.author), text(&comment.body)))
    }));
    all.extend(detail.diagnostics.iter().map(|diagnostic| Some(why(diagnostic))));
    all.push(commands(&detail.diagnostics));
    lines(all)
}

pub fn landing(landing: &Landing) -> String {
    let (id, error) = (&landing.task_id, text(landing.error.as_deref().unwrap_or_default()));
    match (landing.status, &landing.branch) {
        (LandingStatus::Landed, Some(branch)) => {
            format!("`{id}` is on the branch {}.", short(branch))
        }
        (LandingStatus::Landed, None) => format!("`{id}` is in your files, uncommitted."),
        (LandingStatus::Nothing, _) => format!("`{id}` has nothing to land."),
        (LandingStatus::Conflict, _) => {
            format!("`{id}` stays out: it conflicts in {}.", text(&landing.conflicts.join(", ")))
        }
        (LandingStatus::CheckFailed, _) => format!("`{id}` stays out: its check failed. {error}"),
        (LandingStatus::Refused, _) => format!("`{id}` stays out: {error}"),
    }
}

pub fn ending(CardEnding { event, card, .. }: &CardEnding) -> String {
    let payload = event.payload.clone().unwrap_or_default();
    let field = |name: &str| payload[name].as_str().map(text);
    let landed = || serde_json::from_value::<Landing>(payload.clone()).ok().map(|it| landing(&it));
    let summary = || card.work.as_ref()?.summary.as_deref().map(text);
    let (what, detail) = match &event.kind {
        kind if *kind == CardEventKind::COMPLETED => ("is done", field("summary")),
        kind if *kind == CardEventKind::REVIEW_REQUESTED => ("waits for your review", summary()),
        kind if *kind == CardEventKind::LANDED => ("has landed", landed()),
        kind if *kind == CardEventKind::LANDING_FAILED => ("did not land", landed()),
        kind if *kind == CardEventKind::GAVE_UP => ("has failed, and is blocked", field("error")),
        kind if *kind == CardEventKind::BLOCK_LOOP_DETECTED => {
            ("is blocked again, and went to triage", field("reason"))
        }
        _ => ("is blocked", field("reason")),
    };
    lines([
        Some(format!("`{}` {what}: {}", card.task_id, short(&card.title))),
        detail,
        facts(&card.task, card.work.as_ref(), card.review.as_ref()),
        commands(&card.diagnostics),
    ])
}
