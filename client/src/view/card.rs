//! Cards, their runs and their landings, as lines.

use hermes_home::Home;
use hermes_proto::hint::Hint;
use hermes_proto::kanban::*;
use hermes_proto::methods::CardDetail;
use hermes_proto::subagent::Verdict;
use hermes_proto::text::one_line;
use ratatui::style::Style;

use super::format;
use super::text::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, span};
use crate::hint::hint;

const CHECK_OUTPUT_ROWS: usize = 12;
const SHOWN_EVENTS: usize = 20;

/// Writes labelled fields. Every row of a value is indented, so that none can pass for a label.
pub struct Fields {
    pub lines: Vec<Line>,
    pub width: usize,
}

impl Fields {
    pub fn new(width: usize) -> Self {
        Self { lines: Vec::new(), width }
    }

    pub fn add(&mut self, label: &str, value: &str, style: Style) {
        let label = span(format!("{label:<9} "), DIM);
        self.lines.extend(text::marked(label, value.trim_matches('\n'), style, self.width));
    }

    pub fn add_some(&mut self, label: &str, value: Option<impl ToString>, style: Style) {
        value.into_iter().for_each(|value| self.add(label, &value.to_string(), style));
    }

    pub fn heading(&mut self, words: &str) {
        self.lines.extend([Line::default(), text::line(words, BOLD)]);
    }

    /// The result of a check, and for a failure the end of its output.
    pub fn check(&mut self, check: &Verdict) {
        let what = check.command.as_deref().unwrap_or("the output's schema");
        let (word, style) = if check.passed { ("passed", GOOD) } else { ("failed", BAD) };
        self.add("check", &format!("{word}: {what}"), style);
        if !check.passed {
            let rows = Vec::from_iter(check.output.lines());
            self.add("", &rows[rows.len().saturating_sub(CHECK_OUTPUT_ROWS)..].join("\n"), DIM);
        }
    }

    pub fn verdict(&mut self, review: &CardRun) {
        let (word, style) = match review.outcome {
            None => ("still reviewing".into(), PLAIN),
            Some(RunOutcome::Completed) => ("approved".into(), GOOD),
            Some(outcome) => (outcome.as_str().replace('_', " "), WARN),
        };
        self.add(
            "review",
            &format!("{word} ({})", review.profile.as_deref().unwrap_or(PERSON)),
            style,
        );
        self.add_some("", review.summary.as_ref().or(review.error.as_ref()), PLAIN);
    }

    pub fn diagnostic(&mut self, diagnostic: &Diagnostic) {
        let style = if diagnostic.severity == Severity::Warning { WARN } else { BAD };
        self.add("why", &diagnostic.title, style);
        self.add("", &diagnostic.detail, PLAIN);
    }

    pub fn commands(&mut self, actions: &[Hint], home: &Home) {
        for action in actions {
            self.add("", &hint(home, action.arguments.join(" ")), ACCENT);
        }
    }

    pub fn run(&mut self, run: &CardRun) {
        let outcome = run.outcome.map_or("running", RunOutcome::as_str).replace('_', " ");
        let mut parts = vec![outcome, run.role.to_string()];
        parts.extend(run.profile.clone());
        parts.extend(run.subagent_id.as_ref().map(ToString::to_string));
        parts.push(time(run.started_at));
        parts.extend(run.ended_at.map(|end| format::duration((end - run.started_at) as f64)));
        parts.extend((run.tokens.total() > 0).then(|| format::spent(run.tokens)));
        self.add(&format!("run {}", run.id), &parts.join(" · "), PLAIN);
        self.add_some("", run.paused.as_ref(), WARN);
        self.add_some("", run.error.as_ref(), BAD);
        self.add_some("", run.summary.as_ref(), PLAIN);
        self.add_some("", run.metadata.as_ref(), DIM);
        run.check.iter().for_each(|check| self.check(check));
    }
}

pub fn mark(status: CardStatus) -> (&'static str, Style) {
    match status {
        CardStatus::Triage => ("?", DIM),
        CardStatus::Todo => ("○", DIM),
        CardStatus::Scheduled => ("◷", DIM),
        CardStatus::Ready => ("▸", PLAIN),
        CardStatus::Running => ("●", ACCENT),
        CardStatus::Blocked => ("⊘", BAD),
        CardStatus::Review => ("◐", WARN),
        CardStatus::Done => ("✓", GOOD),
        CardStatus::Archived => ("—", DIM),
    }
}

/// What a card's status alone does not say.
pub fn remark(card: &Card) -> Option<&'static str> {
    row_remark(&card.into())
}

pub fn row_remark(card: &hermes_proto::kanban::CardRow) -> Option<&'static str> {
    let unlanded = card.unlanded && !card.status.is_open();
    card.held.then_some("held").or(unlanded.then_some("not landed"))
}

pub fn time(at: i64) -> String {
    format!("{} {}", format::day(at as f64), format::clock(at as f64))
}

/// All that is known of a card. `home` is the profile that its suggested commands are for.
pub fn details(detail: &CardDetail, home: &Home, width: usize) -> Vec<Line> {
    let (card, mut out) = (&detail.task, Fields::new(width));
    let list = |items: &[_]| Vec::from_iter(items.iter().map(ToString::to_string)).join(", ");
    let remark = remark(card).map_or(String::new(), |remark| format!(", {remark}"));
    let folder = card.workspace_path.as_ref().map(|path| format!(" in {}", format::path(path)));
    out.add("title", &card.title, BOLD);
    out.add("card", &format!("{} on {}", card.id, card.board), PLAIN);
    out.add("status", &format!("{}{remark}", card.status), mark(card.status).1);
    out.add("assignee", card.assignee.as_deref().unwrap_or("none"), PLAIN);
    out.add_some("reviewer", card.reviewer.as_ref(), PLAIN);
    out.add("workspace", &format!("{}{}", card.workspace_kind, folder.unwrap_or_default()), PLAIN);
    out.add_some("branch", card.branch_name.as_ref(), PLAIN);
    out.add_some("priority", (card.priority != 0).then_some(card.priority), PLAIN);
    out.add_some("tenant", card.tenant.as_ref(), PLAIN);
    out.add_some("agent", card.agent.as_ref(), PLAIN);
    out.add_some("model", card.model.as_ref(), PLAIN);
    out.add("skills", &card.skills.join(", "), PLAIN);
    out.add_some("check", card.check.as_ref(), PLAIN);
    out.add_some("budget", card.budget, PLAIN);
    let spent = detail.total_tokens;
    out.add_some("cost", (spent.total() > 0).then(|| format::spent(spent)), PLAIN);
    out.add("parents", &list(&detail.parents), PLAIN);
    out.add("children", &list(&detail.children), PLAIN);
    let creator = card.created_by.as_ref().map_or(String::new(), |name| format!(" by {name}"));
    out.add("created", &format!("{}{creator}", time(card.created_at)), PLAIN);
    out.add_some("body", card.body.as_ref(), PLAIN);
    out.add_some("result", card.result.as_ref().or(detail.latest_summary.as_ref()), PLAIN);
    out.add_some("landing", card.landing.as_ref().map(|it| landing(it, home)), PLAIN);
    out.add_some("reason", card.reason.as_ref().filter(|_| detail.diagnostics.is_empty()), WARN);
    for diagnostic in &detail.diagnostics {
        out.diagnostic(diagnostic);
        out.commands(&diagnostic.actions, home);
    }
    for file in &detail.attachments {
        out.add(&format!("file {}", file.id), &format::path(&file.stored_path), PLAIN);
    }
    if !detail.runs.is_empty() {
        out.heading("Runs");
        detail.runs.iter().for_each(|run| out.run(run));
    }
    if !detail.comments.is_empty() {
        out.heading("Comments");
    }
    for Comment { author, body, created_at } in &detail.comments {
        out.lines.push(text::line(format!("{author}, {}", time(*created_at)), DIM));
        out.add("", body, PLAIN);
    }
    let earlier = detail.events.len().saturating_sub(SHOWN_EVENTS);
    out.heading(&match earlier {
        0 => "Events".into(),
        _ => format!("Events, after {earlier} earlier ones"),
    });
    let events = detail.events[earlier..].iter();
    out.lines.extend(events.map(|it| text::fit(text::line(event(it, ""), DIM), width)));
    out.lines
}

/// One line on an event, with `subject` between its time and its kind.
pub fn event(event: &CardEvent, subject: &str) -> String {
    let payload = event.payload.as_ref().map(|payload| one_line(&payload.to_string(), 200));
    let line = format!("{}  {subject}{}", time(event.created_at), event.kind);
    payload.map_or(line.clone(), |payload| format!("{line}  {payload}"))
}

/// How a landing went. The first line is a sentence; a failed check's output may follow.
pub fn landing(landing: &Landing, home: &Home) -> String {
    let (id, error) = (&landing.task_id, landing.error.as_deref().unwrap_or_default().trim_end());
    let files = format::count(landing.files.len(), "file");
    match (landing.status, &landing.branch, &landing.change_id) {
        (LandingStatus::Landed, Some(branch), _) => format!("Landed {id} on {branch} ({files})."),
        (LandingStatus::Landed, None, Some(change)) => {
            let owner = landing.profile.as_ref().map_or(home.clone(), |name| home.profile(name));
            let undo = hint(&owner, format!("undo {change}"));
            format!("Landed {id}, uncommitted ({files}); `{undo}` takes it back.")
        }
        (LandingStatus::Landed, ..) => format!("Landed {id} ({files})."),
        (LandingStatus::Nothing, ..) => format!("{id} has nothing to land."),
        (LandingStatus::Conflict, ..) => {
            format!("{id} stays out: it conflicts in {}.", format::short_list(&landing.conflicts))
        }
        (LandingStatus::CheckFailed, ..) => format!("{id} stays out: its check failed.\n{error}"),
        (LandingStatus::Refused, ..) => format!("{id} stays out: {error}"),
    }
}

/// The landings of one request as one message, which is an error if any card stayed out.
pub fn landings(landings: &[Landing], home: &Home) -> anyhow::Result<String> {
    let (failed, landed): (Vec<_>, Vec<_>) = landings.iter().partition(|it| it.status.is_failure());
    let words = failed
        .iter()
        .chain(&landed)
        .flat_map(|it| std::iter::once(landing(it, home)).chain(it.notes.iter().cloned()));
    let words = Vec::from_iter(words).join(" ");
    if failed.is_empty() { Ok(words) } else { Err(anyhow::anyhow!(words)) }
}
