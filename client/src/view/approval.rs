//! Showing what waits for a person, and reading the answer that they type.

use hermes_home::Home;
use hermes_proto::methods::Respond;
use hermes_proto::session::{Approval, ApprovalKind, Decision};

use super::text::{self, BOLD, Line, PLAIN, WARN, span};
use crate::hint::hint;
use crate::sanitize;

/// Who asks and why, then the whole command behind a bar, so that no line of it can pass for ours.
pub fn request(approval: &Approval, width: usize) -> Vec<Line> {
    let is_root = approval.agent_id == approval.session_id.root();
    let asker = if is_root { "Hermes" } else { approval.agent_id.as_str() };
    let (title, body) = match approval.kind {
        // A question with a reason is someone else's, and its text says whose.
        ApprovalKind::Question if !approval.reason.is_empty() => {
            (format!("{asker} passes on a question"), sanitize::text(&approval.command))
        }
        ApprovalKind::Question => (format!("{asker} asks"), sanitize::text(&approval.command)),
        ApprovalKind::Command => {
            let reason = sanitize::line(&approval.reason);
            (format!("{asker} needs approval: {reason}"), sanitize::exact(&approval.command))
        }
    };
    let mut lines = text::marked(span("? ", WARN), &title, BOLD, width);
    let (bar, continued) = (text::line("  │ ", WARN), text::line("  ↪ ", WARN));
    for row in body.lines().map(|row| text::line(row, PLAIN)) {
        lines.extend(match approval.kind {
            ApprovalKind::Question => text::wrap(&row, width, &bar, &bar),
            ApprovalKind::Command => text::fold(&row, width, &bar, &continued),
        });
    }
    lines
}

/// What can be typed, and what each does.
pub fn options(approval: &Approval) -> Vec<(String, String)> {
    if approval.kind == ApprovalKind::Question {
        return (1..).map(|number| number.to_string()).zip(approval.choices.clone()).collect();
    }
    let rules = if approval.rules.is_empty() { "it".into() } else { approval.rules.join(", ") };
    vec![
        ("y".into(), "yes, once".into()),
        ("s".into(), format!("for this session, allow {rules}")),
        ("a".into(), format!("always allow {rules}")),
        ("n".into(), "no (a reason may follow)".into()),
    ]
}

pub fn option_lines(approval: &Approval) -> Vec<Line> {
    let line = |(key, meaning)| text::line(format!("  {key}  {meaning}"), PLAIN);
    options(approval).into_iter().map(line).collect()
}

/// The request, with the commands that answer it from any terminal.
pub fn with_commands(approval: &Approval, home: &Home) -> String {
    let id = &approval.approval_id;
    let mut lines = request(approval, usize::MAX);
    let commands = if approval.kind == ApprovalKind::Question {
        lines.extend(option_lines(approval));
        format!("Answer with `{}`.", hint(home, format!("approve {id} ANSWER")))
    } else {
        let [approve, deny] = ["approve", "deny"].map(|verb| hint(home, format!("{verb} {id}")));
        format!("Answer with `{approve}` or `{deny}`.")
    };
    lines.iter().map(|line| format!("{line}\n")).collect::<String>() + "  " + &commands
}

/// Returns `None` if the text is no answer. Only a whole word allows a command: "yes, but…" does
/// not.
pub fn answer(approval: &Approval, typed: &str) -> Option<Respond> {
    let typed = typed.trim();
    let (word, rest) = typed.split_once([' ', ',', ':', '\n']).unwrap_or((typed, ""));
    let (decision, text) = match (approval.kind, &*word.to_lowercase(), rest.trim()) {
        _ if typed.is_empty() => return None,
        (ApprovalKind::Question, ..) => {
            let number = typed.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            let choice = number.and_then(|at| approval.choices.get(at));
            (Decision::Once, choice.map_or(typed, String::as_str))
        }
        (_, "y" | "yes", "") => (Decision::Once, ""),
        (_, "s" | "session", "") => (Decision::Session, ""),
        (_, "a" | "always", "") => (Decision::Always, ""),
        (_, "n" | "no", reason) => (Decision::Deny, reason),
        _ => return None,
    };
    Some(Respond {
        approval_id: approval.approval_id.clone(),
        decision,
        text: (!text.is_empty()).then(|| text.to_owned()),
        request_id: crate::daemon::request_id(),
    })
}

pub fn verdict(decision: Option<Decision>) -> &'static str {
    match decision {
        Some(Decision::Once) => "allowed once",
        Some(Decision::Session) => "allowed for this session",
        Some(Decision::Always) => "allowed from now on",
        Some(Decision::Deny) => "denied",
        None => "withdrawn",
    }
}
