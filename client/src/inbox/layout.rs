//! The inbox's window as lines: the counts, the list, the open item, and what the keys do.

use hermes_proto::methods::{InboxItem, InboxKind, InboxSubject};
use hermes_proto::session::ApprovalKind;
use hermes_proto::text::one_line;

use super::item;
use super::keys::{InputMode, Purpose};
use super::state::InboxScreen;
use crate::screen::typing;
use crate::screen::widgets::{
    Frame, NEEDS_YOU, help, highlighted, hints, message, padded, rule, stack,
};
use crate::view::text::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, span};
use crate::view::{approval, format};

const HELP: [(&str, &str); 13] = [
    ("↑ ↓  j k", "select an item; also Home, End"),
    ("PgUp PgDn", "scroll the item"),
    ("Enter", "read it in the whole window, line by line; Esc comes back"),
    ("l", "land it, with its check run again; approve a card that has no changes to land"),
    ("c", "comment on the line of the diff; an empty comment takes it away"),
    ("s", "send it back to its author, with your comments"),
    ("a", "answer it; assign a card that cannot start"),
    ("r", "resume, retry or start it"),
    ("x", "discard its work; stop what is paused"),
    ("t", "attach to its agent; Ctrl-D comes back"),
    ("Ctrl-R", "read all profiles again"),
    ("Ctrl-Z", "suspend"),
    ("q", "quit"),
];

pub fn compose(screen: &mut InboxScreen, width: usize, height: usize) -> Frame {
    let footer = footer(screen, width, height);
    let mut lines = vec![summary(screen)];
    let errors = screen.inbox.errors.iter().take(3);
    lines.extend(errors.flat_map(|error| message(&text::line(one_line(error, 300), BAD), width)));
    if matches!(screen.mode, InputMode::Help) {
        lines.extend(help(&HELP, width));
        return stack(lines, footer, height);
    }
    let room = height.saturating_sub(lines.len() + footer.0.len() + 1);
    if screen.open.as_ref().is_none_or(|open| open.pane.cursor.is_none()) {
        lines.extend(list(screen, width, (room / 3).max(1)));
    }
    let comments = screen.open_comments().to_vec();
    if let Some(open) = &mut screen.open {
        let room = height.saturating_sub(lines.len() + footer.0.len() + 1);
        let (rows, below) = open.view(&comments, width, room);
        let InboxItem { id, kind, .. } = &open.item;
        let about = format!(" · {kind} · {}", item::worker(&open.item));
        lines.push(rule(vec![span(id, BOLD), span(about, DIM)].into(), &below, width));
        lines.extend(rows);
    } else if screen.is_loading() {
        lines.extend([Line::default(), text::line(" Loading…", DIM)]);
    } else if screen.inbox.errors.is_empty() {
        lines.extend([Line::default(), text::line(" Nothing waits for you.", PLAIN)]);
    }
    stack(lines, footer, height)
}

fn summary(screen: &InboxScreen) -> Line {
    let mut line = text::line(" Inbox", BOLD);
    for &kind in InboxKind::ALL {
        let count = screen.inbox.items.iter().filter(|item| item.kind == kind).count();
        let words = match kind {
            _ if count == 0 => continue,
            InboxKind::Blocked | InboxKind::Unmerged | InboxKind::Stalled => {
                format!("{count} {kind}")
            }
            _ => format::count(count, kind.as_str()),
        };
        line.extend([span(" · ", DIM), span(words, PLAIN)]);
    }
    if screen.inbox.omitted > 0 {
        line.push_span(span(format!(" · {} more left out", screen.inbox.omitted), DIM));
    }
    line
}

fn list(screen: &mut InboxScreen, width: usize, height: usize) -> Vec<Line> {
    let (items, at) = (&screen.inbox.items, screen.position);
    let first = screen.first_row.clamp((at + 1).saturating_sub(height), at);
    screen.first_row = first.min(items.len().saturating_sub(height));
    let selected = screen.position_of_open();
    let shown = items.iter().enumerate().skip(screen.first_row).take(height);
    let rows = shown.map(|(number, each)| {
        let row = row(each, screen.busy.contains(&item::identity(each)), width);
        if Some(number) == selected { highlighted(row) } else { row }
    });
    rows.collect()
}

fn row(each: &InboxItem, is_busy: bool, width: usize) -> Line {
    let style = match each.kind {
        InboxKind::Approval | InboxKind::Question => NEEDS_YOU,
        InboxKind::Pause => WARN,
        InboxKind::Blocked => BAD,
        InboxKind::Review | InboxKind::Unmerged => ACCENT,
        InboxKind::Stalled => DIM,
    };
    let kind = if is_busy { "working…" } else { each.kind.as_str() };
    let check = match item::check(each) {
        Some(check) if check.passed => text::line(" ✓ check", GOOD),
        Some(_) => text::line(" ✗ check", BAD),
        None => Line::default(),
    };
    let tokens = || (each.tokens.total() > 0).then(|| format::tokens(each.tokens));
    let cost = each.tokens.cost().or_else(tokens).unwrap_or_default();
    let mut columns = vec![
        (check, 9),
        (text::line(format!(" {}", item::worker(each)), DIM), 13),
        (text::line(format!("{cost:>8}"), DIM), 9),
        (text::line(format!("{:>9}", format::ago(each.since)), DIM), 10),
    ];
    // The title keeps at least half of a narrow window.
    while columns.iter().map(|(_, cells)| cells).sum::<usize>() + 10 > width * 2 / 3
        && columns.pop().is_some()
    {}
    let room = width.saturating_sub(10 + columns.iter().map(|(_, cells)| cells).sum::<usize>());
    let mut line = padded(text::line(format!(" {kind}"), style), 10);
    line.extend(padded(text::line(one_line(&each.title, room.max(1)), PLAIN), room));
    line.extend(columns.into_iter().flat_map(|(cell, cells)| padded(cell, cells)));
    line
}

fn footer(screen: &InboxScreen, width: usize, height: usize) -> Frame {
    let mut lines = Vec::from_iter(screen.notice.iter().flat_map(|line| message(line, width)));
    let subject = screen.open.as_ref().map(|open| &open.item.subject);
    let (keys, cursor) = match &screen.mode {
        InputMode::Browse => (browsing_keys(screen), None),
        InputMode::Help => (vec![("any key", "back")], None),
        InputMode::Confirm(question, _) => {
            lines.extend(message(&text::line(question, NEEDS_YOU), width));
            (vec![("y", "yes"), ("any other key", "no")], None)
        }
        InputMode::Typing(purpose) => {
            lines.push(text::line("─".repeat(width), DIM));
            let label = match (purpose, subject) {
                (_, Some(InboxSubject::Approval(open))) if open.kind == ApprovalKind::Command => {
                    lines.extend(text::abridge(approval::option_lines(open), height / 3));
                    "allow?".into()
                }
                (Purpose::Answer, _) => "answer".into(),
                (Purpose::Assignee, _) => "assign to".into(),
                (Purpose::Budget, _) => "new budget".into(),
                (Purpose::Comment(line), _) => format!("line {}", line.number),
                (Purpose::SendBack, _) => match screen.open_comments().len() {
                    0 => "send back".into(),
                    count => format!("send back with {}", format::count(count, "comment")),
                },
            };
            let cursor = typing::draw(&mut lines, &label, &screen.editor, width);
            let verb = if matches!(purpose, Purpose::Comment(_)) { "keep" } else { "send" };
            (vec![("Enter", verb), ("Esc", "cancel"), ("↑↓", "scroll")], Some(cursor))
        }
    };
    lines.push(hints(&keys, width));
    (lines, cursor)
}

/// The keys for the footer, with the most important first.
fn browsing_keys(screen: &InboxScreen) -> Vec<(&'static str, &'static str)> {
    let mut keys = vec![("?", "help"), ("q", "quit")];
    let Some(open) = &screen.open else { return keys };
    let is_reading = open.pane.cursor.is_some();
    keys.extend((is_reading && item::has_diff(&open.item)).then_some(("c", "comment")));
    keys.extend(item::actions(&open.item).into_iter().map(|(action, name)| (action.key(), name)));
    keys.extend(match is_reading {
        true => [("Esc", "list"), ("↑↓", "line")],
        false => [("Enter", "read"), ("↑↓", "select")],
    });
    keys
}
