//! The whole window as lines: the summary, the table, the transcript, and what the keys do.

use hermes_proto::session::ApprovalKind;
use hermes_proto::subagent::Subagent;

use super::keys::{ApprovalReview, InputMode};
use super::profile_state::ProfileState;
use super::table::{self, Columns};
use super::{ConnectionState, Top};
use crate::screen::typing;
use crate::screen::widgets::{Frame, NEEDS_YOU, help, highlighted, hints, indented, message, rule};
use crate::view::live::Position;
use crate::view::text::{self, ACCENT, BOLD, DIM, Line, PLAIN, WARN, span};
use crate::view::{approval, format, tree};

/// From this many rows on, blank lines set off the summary and the keys.
const MIN_HEIGHT_FOR_MARGINS: usize = 24;

const HELP: [(&str, &str); 14] = [
    ("↑ ↓  j k", "select; also PgUp, PgDn, Home, End"),
    ("Enter", "attach; Ctrl-D comes back"),
    ("s", "steer, or resume an ended subagent"),
    ("p", "pause or resume, with all below it"),
    ("x", "stop, with all below it"),
    ("a", "read and answer what needs you"),
    ("Tab", "the transcript in the whole window"),
    ("Ctrl-O", "all of the transcript and its output, with search"),
    ("/", "find by goal, id or state"),
    ("e", "hide or show what has ended"),
    ("Esc", "back"),
    ("Ctrl-L", "draw again"),
    ("Ctrl-Z", "suspend"),
    ("q", "quit; the agents go on"),
];

/// Exactly `height` lines, and where the cursor stands if a line is being typed.
pub fn compose(top: &mut Top, width: usize, height: usize) -> Frame {
    let (footer, cursor) = footer(top, width, height);
    let margin = usize::from(height >= MIN_HEIGHT_FOR_MARGINS);
    let room = height.saturating_sub(footer.len() + 1 + 2 * margin);
    let mut body = match &mut top.mode {
        InputMode::Help => help(&HELP, width),
        InputMode::Answer(review) => {
            top.page = room.saturating_sub(2).max(1);
            request(review, &top.profile, width, room)
        }
        _ => {
            let share = if top.zoomed { 0 } else { room / 4 };
            let processes =
                super::processes::lines(&top.profile.processes, width.saturating_sub(1), share);
            let room = room - processes.len();
            let mut lines = overview(top, width, room);
            lines.resize(room, Line::default());
            lines.extend(processes.into_iter().map(indented));
            lines
        }
    };
    body.resize(room + margin, Line::default());
    let mut lines = vec![table::summary(&top.profile, top.daemon.home(), width)];
    lines.resize(1 + margin, Line::default());
    lines.extend(body);
    let cursor = cursor.map(|at| Position { row: at.row + lines.len(), ..at });
    lines.extend(footer);
    lines.truncate(height);
    (lines, cursor)
}

fn overview(top: &mut Top, width: usize, height: usize) -> Vec<Line> {
    let rows = top.profile.rows(&top.filter);
    let at = rows.iter().position(|row| Some(&row.subagent.subagent_id) == top.selected.as_ref());
    let at = at.unwrap_or(0);
    let agent = rows.get(at).map(|row| row.subagent);
    top.selected = agent.map(|agent| agent.subagent_id.clone());
    top.pane.show(agent);
    let Some(agent) = agent else { return nothing_to_show(top, width) };

    let mut lines = Vec::new();
    let mut place = String::new();
    if !top.zoomed {
        let share = if height < 12 { height.saturating_sub(2) } else { height * 3 / 5 };
        top.page = rows.len().min(share).max(1);
        top.first_row = top.first_row.clamp((at + 1).saturating_sub(top.page), at);
        top.first_row = top.first_row.min(rows.len() - top.page);
        let columns = Columns::within(width, &top.profile);
        lines.push(columns.heading());
        for (number, row) in rows.iter().enumerate().skip(top.first_row).take(top.page) {
            let line = columns.line(row, &top.profile);
            lines.push(if number == at { highlighted(line) } else { line });
        }
        if rows.len() > top.page {
            place = format!("{} of {}", at + 1, rows.len());
        }
    }
    let room = height.saturating_sub(lines.len() + 1);
    if top.zoomed {
        top.page = room.max(1);
    }
    let inner = width.saturating_sub(2);
    let tail = current_activity(top, agent, inner, room);
    let transcript = top.pane.view(top.daemon.home(), tail, inner, room);
    if top.pane.scrolled > 0 {
        place = format!("{} below", format::count(top.pane.scrolled, "line"));
    }
    lines.push(rule(title(top, agent), &place, width));
    lines.extend(transcript.into_iter().map(indented));
    lines
}

fn title(top: &Top, agent: &Subagent) -> Line {
    let about = match top.profile.group(&agent.session_id).filter(|_| agent.depth == 0) {
        Some(group) => format!("{} · {}", group.session.model, format::path(&group.session.cwd)),
        None => format!("{} · {}", agent.model, format::count(agent.api_calls as usize, "step")),
    };
    let about = format!(" · {about} · {}", table::goal(agent, &top.profile));
    vec![span(agent.subagent_id.as_str(), BOLD), span(about, DIM)].into()
}

/// What follows the transcript: the request that waits, or what the agent is doing.
fn current_activity(top: &Top, agent: &Subagent, width: usize, height: usize) -> Vec<Line> {
    let mut lines = vec![Line::default()];
    if let Some(open) = top.profile.approval_of(&agent.subagent_id).filter(|_| height > 5) {
        lines.extend(text::abridge(approval::request(open, width), height.saturating_sub(2)));
        lines.push(indented(hints(&[("a", "read it and answer")], width)));
    } else if agent.status.is_live() {
        let (mark, style) = tree::mark(agent.status);
        let activity_line = table::activity_line(agent, &top.profile);
        let activity_line = if activity_line.width() > 0 {
            activity_line
        } else {
            text::line(agent.status.as_str(), DIM)
        };
        let (first, rest) = (text::line(format!("{mark} "), style), text::line("  ", PLAIN));
        lines.extend(text::wrap(&activity_line, width, &first, &rest));
        lines.extend(top.pane.output.rows(width, (height / 2).min(10)));
    } else {
        lines.clear();
    }
    lines
}

fn nothing_to_show(top: &Top, width: usize) -> Vec<Line> {
    let words = if top.profile.listed_at.is_none() {
        "Loading…".into()
    } else if !top.filter.text.is_empty() {
        format!("Nothing matches “{}”. Esc shows everything.", top.filter.text)
    } else {
        let (spawn, chat) = (top.daemon.hint("spawn GOAL"), top.daemon.hint("chat"));
        format!("Nothing is running.\n\nWork that you start with `{spawn}` or `{chat}` shows here.")
    };
    [vec![Line::default()], text::marked(span(" ", PLAIN), &words, PLAIN, width)].concat()
}

/// Draws the approval and records how much of it was shown, since a command can be allowed only
/// once it is read.
fn request(
    review: &mut ApprovalReview,
    profile: &ProfileState,
    width: usize,
    height: usize,
) -> Vec<Line> {
    let (open, inner) = (&review.approval, width.saturating_sub(2));
    let goal =
        profile.agent(&open.agent_id).map(|agent| ("goal     ", table::goal(agent, profile)));
    let folder = profile.group(&open.session_id).map(|group| format::path(&group.session.cwd));
    let context = goal.into_iter().chain(folder.map(|folder| ("project  ", folder)));
    let entry =
        |(label, words)| text::fit(vec![span(label, DIM), span(words, PLAIN)].into(), inner);
    let mut rows: Vec<_> = context.map(entry).chain([Line::default()]).collect();
    rows.extend(approval::request(open, inner));
    // In another width the same row numbers hold other text.
    if std::mem::replace(&mut review.width, width) != width && !review.seen_whole {
        (review.first_row, review.seen_rows) = (0, 0);
    }
    let room = height.saturating_sub(2);
    review.first_row = review.first_row.min(rows.len().saturating_sub(room));
    let end = rows.len().min(review.first_row + room);
    review.seen_rows = review.seen_rows.max(end);
    review.seen_whole |= end == rows.len() && room > 0;
    let asked = format!("asked {}", format::ago(review.approval.requested_at));
    let mut lines =
        vec![rule(text::line(review.approval.approval_id.as_str(), BOLD), &asked, width)];
    lines.extend(rows[review.first_row..end].iter().cloned().map(indented));
    if end < rows.len() {
        let more = format::count(rows.len() - end, "more line");
        lines.push(text::line(format!(" ↓ {more}: PgDn"), NEEDS_YOU));
    }
    lines
}

fn footer(top: &Top, width: usize, height: usize) -> Frame {
    let wrapped = |line: &Line| message(line, width);
    let mut lines = Vec::new();
    if let ConnectionState::Down(why, _) = &top.connection {
        lines.extend(wrapped(&text::line(format!("Not connected: {why}"), WARN)));
    }
    lines.extend(top.notice.iter().flat_map(wrapped));
    let (prompt, keys): (String, &[_]) = match &top.mode {
        InputMode::Browse => {
            lines.push(hints(&browsing_keys(top), width));
            return (lines, None);
        }
        InputMode::Help => {
            lines.push(hints(&[("any key", "back")], width));
            return (lines, None);
        }
        InputMode::Stop(agent) => {
            let goal = hermes_proto::text::one_line(&table::goal(agent, &top.profile), 40);
            let question = format!("Stop “{goal}” and all below it?");
            lines.extend(wrapped(&text::line(question, NEEDS_YOU)));
            lines.push(hints(&[("y", "stop"), ("any other key", "leave it")], width));
            return (lines, None);
        }
        InputMode::Find => ("find".into(), &[("Enter", "keep"), ("Esc", "clear")]),
        InputMode::Steer(agent) => {
            let verb = if agent.depth == 0 || agent.status.is_live() { "steer" } else { "resume" };
            (verb.into(), &[("Enter", "send"), ("Esc", "cancel")])
        }
        InputMode::Answer(ApprovalReview { approval, .. }) => {
            let option = |(key, meaning): (String, String)| {
                text::marked(span(format!(" {key}  "), ACCENT.patch(BOLD)), &meaning, PLAIN, width)
            };
            let options = approval::options(approval).into_iter().flat_map(option).collect();
            lines.push(text::line("─".repeat(width), DIM));
            lines.extend(text::abridge(options, height / 2));
            let verb = if approval.kind == ApprovalKind::Question { "answer" } else { "allow?" };
            (verb.into(), &[("Enter", "send"), ("Esc", "later"), ("↑↓", "scroll")])
        }
    };
    let cursor = typing::draw(&mut lines, &prompt, &top.editor, width);
    lines.push(hints(keys, width));
    (lines, Some(cursor))
}

/// The keys for the footer, with the most important first.
fn browsing_keys(top: &Top) -> Vec<(&'static str, &'static str)> {
    let mut keys = vec![("?", "help"), ("q", "quit")];
    keys.extend((!top.profile.approvals.is_empty()).then_some(("a", "answer")));
    keys.extend((!top.filter.text.is_empty()).then_some(("Esc", "clear find")));
    keys.extend(top.filter.hide_ended.then_some(("e", "show ended")));
    if let Some(agent) = top.selected.as_ref().and_then(|id| top.profile.agent(id)) {
        keys.push(("↑↓", if top.zoomed { "scroll" } else { "select" }));
        keys.push(("Enter", "attach"));
        if agent.depth == 0 || agent.status.is_live() {
            let pause = if top.is_paused(agent) { "resume" } else { "pause" };
            keys.extend([("s", "steer"), ("p", pause), ("x", "stop")]);
        } else {
            keys.push(("s", "resume"));
        }
        keys.extend([("Tab", if top.zoomed { "tree" } else { "transcript" }), ("/", "find")]);
    }
    keys
}
