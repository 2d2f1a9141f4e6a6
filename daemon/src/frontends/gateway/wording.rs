//! What Hermes itself says in a chat, as Markdown. Text from others stays text in it.

use hermes_proto::gateway::Target;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{ApprovalId, SessionId};
use hermes_proto::methods::SessionDetail;
use hermes_proto::session::{Approval, ApprovalKind, Decision, Session};
use hermes_proto::subagent::{Entry, Pause, Status, Subagent, Tokens};
use hermes_proto::text::{self, one_line};
use sha2::{Digest, Sha256};

use super::markup::{fenced, literal};
use crate::api::{Button, OutboundMessage};

const DECISIONS: [(&str, &str, Decision); 4] = [
    ("once", "Allow once", Decision::Once),
    ("session", "Allow in this session", Decision::Session),
    ("always", "Always allow", Decision::Always),
    ("deny", "Deny", Decision::Deny),
];
const MAX_RESULT_BYTES: usize = 3000;

/// What a button stands for.
pub struct ButtonPress {
    pub approval: ApprovalId,
    pub decision: Decision,
    /// The index of one of the answers that a question suggests.
    pub choice: Option<usize>,
}

impl ButtonPress {
    pub fn read(data: &str) -> Option<Self> {
        let (approval, word) = data.split_once(':')?;
        let (decision, choice) = match DECISIONS.iter().find(|known| known.0 == word) {
            Some(known) => (known.2, None),
            None => (Decision::Once, Some(word.parse().ok()?)),
        };
        Some(Self { approval: approval.into(), decision, choice })
    }
}

/// The command is shown whole, however long: nobody should allow what they cannot read.
pub fn ask(to: &Target, approval: &Approval, goal: Option<&str>, preface: &str) -> OutboundMessage {
    let Approval { approval_id, agent_id, command, reason, choices, .. } = approval;
    let button = |word: &str, label: &str| Button {
        label: one_line(label, 60),
        data: format!("{approval_id}:{word}"),
    };
    let (text, buttons) = match approval.kind {
        ApprovalKind::Command => {
            let by_root = *agent_id == approval.session_id.root();
            let who = if by_root { "The agent".into() } else { format!("`{agent_id}`") };
            let (reason, command) = (literal(reason), fenced(command));
            let text = format!("{who} needs approval (`{approval_id}`): {reason}\n{command}");
            (text, DECISIONS.iter().map(|(word, label, _)| button(word, label)).collect())
        }
        ApprovalKind::Question => {
            let numbered = || choices.iter().enumerate();
            let lines = numbered().map(|(n, choice)| format!("\n({}) {}", n + 1, literal(choice)));
            let how = match preface {
                "" => "Your next message is the answer.".into(),
                _ => format!("Answer with `/approve {approval_id} TEXT`."),
            };
            let text = format!("❓ {}{}\n\n{how}", literal(command), String::from_iter(lines));
            (text, numbered().map(|(n, choice)| button(&n.to_string(), choice)).collect())
        }
    };
    let task = String::from_iter(goal.map(|goal| format!("Task: {}\n", short(goal))));
    OutboundMessage {
        buttons,
        ..OutboundMessage::new(to.clone(), format!("{preface}{task}{text}"))
    }
}

pub fn decided(approval: &Approval, decision: Decision, answer: &str) -> String {
    let verdict = match (approval.kind, decision) {
        (_, Decision::Deny) => "Denied",
        (ApprovalKind::Question, _) => return format!("Answered: {}", short(answer)),
        (_, Decision::Once) => "Allowed once",
        (_, Decision::Session) => "Allowed in this session",
        (_, Decision::Always) => "Allowed from now on",
    };
    format!("{verdict}: {}", short(&approval.command))
}

pub fn status(SessionDetail { session, approvals, .. }: &SessionDetail) -> String {
    let mut text = format!(
        "{}\nModel: {}\nFolder: {}\nSubagents at work: {}\nWaiting for you: {}\nSpent: {}",
        self::session(session),
        literal(&session.model),
        literal(&session.cwd.to_string_lossy()),
        session.live_subagents,
        approvals.len(),
        spent(session.tokens),
    );
    text.extend(session.pause.iter().map(|pause| format!("\n{}", paused(pause, None))));
    text
}

pub fn usage(Session { tokens, context_tokens, .. }: &Session) -> String {
    let (Tokens { input, output, cached, .. }, about) = (tokens, tokens.about());
    let mut text = format!(
        "Tokens of this session and its subagents: {about}{input} in, {about}{output} out.\n\
         Read from a cache: {cached}.\nThe conversation now holds {context_tokens}."
    );
    text.extend(tokens.cost().map(|cost| format!("\nCost: {cost}")));
    text.extend(tokens.caveats().map(|caveat| format!("\n{caveat}")));
    literal(&text)
}

pub fn spent(tokens: Tokens) -> String {
    let cost = String::from_iter(tokens.cost().map(|cost| format!(", {cost}")));
    literal(&format!("{}{} tokens{cost}", tokens.about(), tokens.total()))
}

pub fn session(session: &Session) -> String {
    let status = if session.live_subagents > 0 && session.status == Status::Idle {
        Status::Running
    } else {
        session.status
    };
    format!("`{}` {status}: {}", session.session_id, short(&session.title))
}

pub fn subagent(subagent: &Subagent) -> String {
    let Subagent { subagent_id, status, goal, depth, tokens, .. } = subagent;
    let indent = "↳ ".repeat(depth.saturating_sub(1) as usize);
    let details = tokens.cost().into_iter().chain(subagent.news().map(|news| one_line(news, 200)));
    let doing = String::from_iter(details.map(|detail| format!(" · {}", literal(&detail))));
    format!("{indent}`{subagent_id}` {status}: {}{doing}", short(goal))
}

pub fn ended(Entry { subagent_id, status, goal, summary, error, .. }: &Entry) -> String {
    let result = error.as_deref().map_or_else(|| cut(summary), literal);
    format!("`{subagent_id}` {status}: {}\n\n{result}", short(goal))
}

pub fn failed(status: Status, error: Option<&str>) -> String {
    let cause = String::from_iter(error.map(|error| format!(": {}", literal(error))));
    format!("⚠️ The turn ended ({}){cause}", literal(status.as_str()))
}

/// Many subagents may give the same warning, so it is sent at most once a minute.
pub fn warning(to: &Target, id: &SessionId, text: &str, at: f64) -> OutboundMessage {
    let key = format!("{to} {id} {:.16x} {}", Sha256::digest(text), at as u64 / 60);
    OutboundMessage::new(to.clone(), format!("⚠️ {}", literal(text))).once(key)
}

/// A whole tree pauses at once, so the pause is announced only once.
pub fn pause_message(
    to: &Target,
    id: &SessionId,
    pause: &Pause,
    at: f64,
    preface: &str,
) -> OutboundMessage {
    let key = format!("{to} {id} {:?} {}", pause.cause, at as u64 / 10);
    OutboundMessage::new(to.clone(), format!("{preface}{}", paused(pause, Some(id)))).once(key)
}

/// `/budget` acts on the chat's present session, so where that may be another, `attach` is named.
pub fn paused(pause: &Pause, attach: Option<&SessionId>) -> String {
    let told = format!("⏸ Paused: {}", literal(&pause.reason));
    let Some(limits) = pause.hint().and_then(|hint| hint.value_of("--budget")) else {
        return told;
    };
    let first = String::from_iter(attach.map(|id| format!("`/attach {id}` and then ")));
    format!("{told}.\nIn an owner's chat, send {first}`/budget {limits}`; N is the new total.")
}

pub fn budget(session: &Session) -> String {
    match session.budget {
        Some(budget) => format!("The budget is {budget}; `/budget usd=10` sets a new total."),
        None => "This session has no budget; `/budget usd=10` sets one.".into(),
    }
}

pub fn cut(result: &str) -> String {
    text::ends(result, MAX_RESULT_BYTES, &format!("`{HERMES} logs` has the rest"))
}

pub fn short(text: &str) -> String {
    literal(&one_line(text, 80))
}
