//! The summary line, and one row an agent, in as many columns as the window has room for.

use hermes_home::Home;
use hermes_proto::session::ApprovalKind;
use hermes_proto::subagent::{Status, Subagent};
use hermes_proto::text::one_line;

use super::profile_state::ProfileState;
use crate::sanitize;
use crate::screen::widgets::{NEEDS_YOU, padded};
use crate::view::format;
use crate::view::text::{self, ACCENT, BAD, BOLD, DIM, Line, PLAIN, WARN, span};
use crate::view::tree::{self, TreeRow};

const SPARK_CELLS: usize = 10;

/// The widths of the goal, id, state, time, tokens, cost, sparkline and activity; 0 leaves one out.
pub struct Columns([usize; 8]);

impl Columns {
    pub fn within(width: usize, profile: &ProfileState) -> Self {
        let from = |least, cells| if width >= least { cells } else { 0 };
        // Where only one fits, the cost says more than the tokens.
        let (tokens, cost) = match profile.tokens().usd {
            Some(_) => (from(100, 7), from(60, 9)),
            None => (from(60, 7), 0),
        };
        let fixed = [from(130, 13), from(30, 9), from(50, 6), tokens, cost, from(100, SPARK_CELLS)];
        let taken: usize = fixed.iter().filter(|cells| **cells > 0).map(|cells| cells + 2).sum();
        let rest = width.saturating_sub(taken + 2);
        let now = from(76, rest * 9 / 20);
        let [id, state, time, tokens, cost, spark] = fixed;
        Self([rest - now, id, state, time, tokens, cost, spark, now.saturating_sub(2)])
    }

    pub fn heading(&self) -> Line {
        let titles = ["GOAL", "ID", "STATE", "  TIME", " TOKENS", "     COST", "LAST 60s", "NOW"];
        self.join(titles.map(|title| text::line(title, DIM)))
    }

    pub fn line(&self, row: &TreeRow, profile: &ProfileState) -> Line {
        let (agent, now) = (row.subagent, hermes_proto::now());
        let (mut mark, mut style) = tree::mark(agent.status);
        let (mut state, goal) = (label(agent.status), goal(agent, profile));
        let (mut seconds, mut tokens) = (row.running_seconds, agent.tokens);
        let mut weight = if agent.status.is_live() { PLAIN } else { DIM };
        if let Some(group) = profile.group(&agent.session_id).filter(|_| agent.depth == 0) {
            let until = if group.is_running() { now } else { group.session.updated_at };
            (seconds, tokens) = (until - group.session.created_at, group.session.tokens);
            (mark, weight) = ("◆", if group.is_live() { BOLD } else { DIM });
            if agent.status == Status::Idle && group.is_live() {
                (state, style) = ("active", ACCENT);
            }
        }
        if profile.approval_of(&agent.subagent_id).is_some() {
            (mark, state, style) = ("?", "needs you", NEEDS_YOU);
        }
        let has_run = agent.status != Status::Queued || tokens.total() > 0;
        let figure = |text: String, width: usize| {
            if has_run { format!("{text:>width$}") } else { String::new() }
        };
        let token_rate = profile.token_rates.get(&agent.subagent_id);
        self.join([
            vec![span(&row.branch, DIM), span(format!("{mark} "), style), span(goal, weight)]
                .into(),
            text::line(agent.subagent_id.as_str(), DIM),
            text::line(state, style),
            text::line(figure(format::duration(seconds), 6), weight),
            text::line(figure(format::tokens(tokens), 7), weight),
            text::line(figure(tokens.cost().unwrap_or_default(), 9), weight),
            text::line(token_rate.map_or(String::new(), |p| p.sparkline(SPARK_CELLS, now)), ACCENT),
            activity_line(agent, profile),
        ])
    }

    fn join(&self, cells: [Line; 8]) -> Line {
        let mut line = Line::default();
        for (cell, width) in cells.into_iter().zip(self.0).filter(|(_, width)| *width > 0) {
            line.push_span(span(" ", PLAIN));
            line.extend(padded(cell, width));
            line.push_span(span(" ", PLAIN));
        }
        line
    }
}

/// The agent's goal, or for a root its session's title.
pub fn goal(agent: &Subagent, profile: &ProfileState) -> String {
    let root = profile.group(&agent.session_id).filter(|_| agent.depth == 0);
    one_line(root.map_or(&agent.goal, |group| &group.session.title), 200)
}

pub fn activity_line(agent: &Subagent, profile: &ProfileState) -> Line {
    if let Some(open) = profile.approval_of(&agent.subagent_id) {
        let start = hermes_proto::text::head(&open.command, 400);
        return match open.kind {
            ApprovalKind::Command => text::line(sanitize::exact(start), WARN),
            ApprovalKind::Question => text::line(one_line(start, 200), WARN),
        };
    }
    let group = profile.group(&agent.session_id);
    let (words, style) = match (agent.status, &agent.activity, &agent.pause, &agent.result) {
        (Status::Paused, _, Some(pause), _) => (pause.reason.as_str(), WARN),
        (Status::Running, Some(activity), ..) if activity != hermes_proto::subagent::THINKING => {
            let command = agent.command.as_ref().map(|command| format!("$ {command}"));
            return text::line(one_line(command.as_ref().unwrap_or(activity), 200), PLAIN);
        }
        (Status::Running, ..) => ("thinking…", DIM),
        (Status::Waiting, ..) => ("waiting for its subagents", DIM),
        (Status::Idle, ..) => {
            let live = group.map_or(0, |group| group.live_subagents().count());
            let words = format::count(live, "live subagent");
            return text::line(if live > 0 { &words } else { "" }, DIM);
        }
        (status, _, _, Some(entry)) => match &entry.error {
            Some(error) if status != Status::Interrupted => (error.as_str(), BAD),
            _ => (entry.summary.as_str(), DIM),
        },
        _ => ("", DIM),
    };
    text::line(one_line(words, 200), style)
}

fn label(status: Status) -> &'static str {
    match status {
        Status::Completed => "done",
        Status::Interrupted => "stopped",
        Status::MaxIterations => "max steps",
        Status::BudgetExhausted => "no budget",
        status => status.as_str(),
    }
}

/// How many agents are in each state, and the tokens and cost of all that is shown.
pub fn summary(profile: &ProfileState, home: &Home, width: usize) -> Line {
    use Status::*;
    let mut counts =
        [Running, Waiting, Queued, Paused, Completed, Interrupted, Failed].map(|s| (s, 0));
    for agent in profile.agents() {
        let at = counts.iter().position(|(status, _)| *status == agent.status);
        counts[at.unwrap_or(counts.len() - 1)].1 += 1;
    }
    let asking = profile.approvals.len();
    counts[1].1 -= asking.min(counts[1].1);
    let states = counts.map(|(status, count)| (tree::mark(status), count, label(status)));
    let verb = if asking == 1 { "needs you" } else { "need you" };
    let states = [(("?", NEEDS_YOU), asking, verb)].into_iter().chain(states);

    let left = |worded: bool| {
        let mut line = text::line(" hermes", ACCENT.patch(BOLD));
        line.extend(home.is_named().then(|| span(format!(" {}", home.name()), BOLD)));
        for ((mark, style), count, word) in states.clone().filter(|(_, count, _)| *count > 0) {
            let words = if worded { format!(" {count} {word}") } else { count.to_string() };
            line.push_span(span(format!("  {mark}"), style));
            line.push_span(span(words, if style == NEEDS_YOU { style } else { PLAIN }));
        }
        line
    };
    let left = Some(left(true)).filter(|line| line.width() <= width).unwrap_or_else(|| left(false));
    let total = span(format!(" {} ", format::spent(profile.tokens())), PLAIN);
    let spark = span(profile.token_rate.sparkline(20, hermes_proto::now()), ACCENT);
    let right = [Line::from(vec![spark, total.clone()]), total.into()];
    let right = right.into_iter().find(|right| left.width() + right.width() < width);
    let right = right.unwrap_or_default();
    padded(left, width - right.width()).into_iter().chain(right).collect()
}
