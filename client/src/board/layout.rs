//! The board's window as lines: the counts, the columns or the open card, and what the keys do.

use hermes_proto::kanban::{Card, CardStatus};
use hermes_proto::methods::CardAction;
use hermes_proto::text::one_line;

use super::keys::{InputMode, Purpose, moves};
use super::{BoardScreen, ConnectionState};
use crate::screen::typing;
use crate::screen::widgets::{
    Frame, NEEDS_YOU, help, highlighted, hints, message, padded, rule, stack,
};
use crate::view::text::{self, BAD, BOLD, DIM, Line, PLAIN, WARN, span};
use crate::view::{card, diff};

const MIN_COLUMN_WIDTH: usize = 20;
const TITLE_ROWS: usize = 3;
/// The title, a row of details and a gap.
const CARD_HEIGHT: usize = TITLE_ROWS + 2;

const HELP: [(&str, &str); 12] = [
    ("← → ↑ ↓", "select; also Tab, j, k, PgUp, PgDn, Home, End"),
    ("n", "add a new card"),
    ("m", "move it"),
    ("Enter", "open it, with its runs, comments and diff"),
    ("t", "attach to its agent; Ctrl-D comes back"),
    ("c", "comment; a running agent reads that at once"),
    ("a", "assign it to a profile, or to `none`"),
    ("l", "land its work"),
    ("/", "find by title, id or assignee"),
    ("Esc", "back"),
    ("Ctrl-Z", "suspend"),
    ("q", "quit; the work goes on"),
];

pub fn compose(screen: &mut BoardScreen, width: usize, height: usize) -> Frame {
    screen.settle_selection();
    let footer = footer(screen, width);
    let room = height.saturating_sub(footer.0.len() + 1);
    let mut lines = vec![summary(screen)];
    lines.extend(match () {
        () if matches!(screen.mode, InputMode::Help) => help(&HELP, width),
        () if screen.open.is_some() => open_card(screen, width, room),
        () => columns(screen, width, room),
    });
    stack(lines, footer, height)
}

fn summary(screen: &BoardScreen) -> Line {
    let mut line = text::line(format!(" Board {}", screen.columns.board), BOLD);
    for (&status, count) in screen.columns.counts.iter().filter(|(_, count)| **count > 0) {
        line.extend([span(" · ", DIM), span(format!("{count} {status}"), card::mark(status).1)]);
    }
    line
}

fn columns(screen: &mut BoardScreen, width: usize, height: usize) -> Vec<Line> {
    let statuses = screen.columns.statuses();
    let shown = (width / MIN_COLUMN_WIDTH).clamp(1, statuses.len());
    let at = statuses.iter().position(|it| *it == screen.selection.status).unwrap_or(0);
    let first = at.saturating_sub(shown / 2).min(statuses.len() - shown);
    let (cells, page) = (width / shown, (height.saturating_sub(1) / CARD_HEIGHT).max(1));
    screen.selection.page = page;
    let mut lines = vec![Line::default(); height];
    for (number, &status) in statuses.iter().enumerate().skip(first).take(shown) {
        let beyond = match () {
            () if number + 1 == first + shown && number + 1 < statuses.len() => "→",
            () if number == first && number > 0 => "←",
            () => "",
        };
        let mut rows = column(screen, status, beyond, cells, page).into_iter();
        lines
            .iter_mut()
            .for_each(|line| line.extend(padded(rows.next().unwrap_or_default(), cells)));
    }
    if screen.selection.card.is_none() && height > 2 {
        lines[2] = match screen.filter.as_str() {
            "" => text::line(" No cards yet. `n` adds one.", PLAIN),
            filter => text::line(format!(" Nothing matches “{filter}”. Esc shows all."), PLAIN),
        };
    }
    lines
}

/// `beyond` points to the columns that do not fit the window.
fn column(
    screen: &BoardScreen,
    status: CardStatus,
    beyond: &str,
    width: usize,
    page: usize,
) -> Vec<Line> {
    let (cards, selection) = (screen.column(status), &screen.selection);
    let total = if screen.filter.is_empty() { screen.columns.count(status) } else { cards.len() };
    let selected = (selection.status == status).then_some(selection.row);
    let count = match selected.filter(|_| total > page) {
        Some(row) => format!(" {}/{total}", row + 1),
        None => format!(" {total}"),
    };
    let style = card::mark(status).1.remove_modifier(ratatui::style::Modifier::DIM).patch(BOLD);
    let title = vec![span(status.as_str(), style), span(count, DIM)];
    let mut rows = vec![rule(title.into(), beyond, width)];
    let first = selected.unwrap_or(0) / page * page;
    for (number, card) in cards.into_iter().enumerate().skip(first).take(page) {
        let lines = card_rows(card, width.saturating_sub(1)).into_iter();
        let is_selected = selected == Some(number);
        rows.extend(lines.map(|line| if is_selected { highlighted(line) } else { line }));
        rows.push(Line::default());
    }
    rows
}

fn card_rows(card: &Card, width: usize) -> Vec<Line> {
    let margin = text::line(" ", PLAIN);
    let title = text::line(one_line(&card.title, TITLE_ROWS * width + 8), PLAIN);
    let mut rows = text::wrap(&title, width, &margin, &margin);
    if rows.len() > TITLE_ROWS {
        rows.truncate(TITLE_ROWS);
        rows[TITLE_ROWS - 1].push_span(span(" …", DIM));
    }
    let mut details = text::line(format!(" {}", card.assignee.as_deref().unwrap_or("nobody")), DIM);
    details.extend(card::remark(card).map(|remark| span(format!(" {remark}"), WARN)));
    details.extend(card.tokens.cost().map(|cost| span(format!(" {cost}"), DIM)));
    let id = span(format!(" {}", card.id), DIM);
    details.extend((details.width() + id.width() <= width).then_some(id));
    rows.push(details);
    rows.into_iter().map(|row| padded(row, width)).collect()
}

fn open_card(screen: &mut BoardScreen, width: usize, height: usize) -> Vec<Line> {
    let Some(open) = &mut screen.open else { return Vec::new() };
    open.rows.take_if(|(laid_out_for, _)| *laid_out_for != width);
    let (_, rows) = open.rows.get_or_insert_with(|| {
        let (home, inner) = (screen.daemon.home(), width.saturating_sub(2));
        let mut rows = match &open.detail {
            Some(detail) => card::details(detail, home, inner),
            None => vec![text::line("Loading…", DIM)],
        };
        rows.extend(open.diff.iter().flat_map(|_| [Line::default(), text::line("Changes", BOLD)]));
        match &open.diff {
            Some(Ok(changes)) => rows.extend(diff::rows(changes, inner).into_iter().map(|it| it.0)),
            Some(Err(error)) => {
                rows.extend(text::marked(span("", PLAIN), &format!("{error:#}"), BAD, inner));
            }
            None => {}
        }
        (width, rows)
    });
    let (shown, below) = open.pane.view(rows, width, height.saturating_sub(1));
    [rule(text::line(open.id.as_str(), BOLD), &below, width)].into_iter().chain(shown).collect()
}

fn footer(screen: &BoardScreen, width: usize) -> Frame {
    let (mut lines, mut cursor) = (Vec::new(), None);
    if let ConnectionState::Down(why, _) = &screen.connection {
        lines.extend(message(&text::line(format!("Not connected: {why}"), WARN), width));
    }
    lines.extend(screen.notice.iter().flat_map(|notice| message(notice, width)));
    let question = |words: String| message(&text::line(words, NEEDS_YOU), width);
    let keys = match &screen.mode {
        InputMode::Browse => browsing_keys(screen),
        InputMode::Help => vec![("any key", "back")],
        InputMode::Land(id) => {
            lines.extend(question(format!("Land the work of {id}?")));
            vec![("y", "yes"), ("any other key", "no")]
        }
        InputMode::Move(card) => {
            lines.extend(question(format!("Move “{}”:", one_line(&card.title, 60))));
            let moves = moves(card).into_iter().map(|(key, name, _)| (key, name));
            moves.chain([("Esc", "cancel")]).collect()
        }
        InputMode::Place(card) => {
            lines.extend(question(format!("Where is “{}” done?", one_line(&card.title, 60))));
            let places = [("w", "in a worktree"), ("d", "in this folder"), ("s", "in scratch")];
            places.into_iter().chain([("t", "not yet: triage"), ("Esc", "cancel")]).collect()
        }
        InputMode::Typing(purpose) => {
            let label = match purpose {
                Purpose::Find => "find".into(),
                Purpose::Title => "title".into(),
                Purpose::NewAssignee(_) => "assignee".into(),
                Purpose::Assignee(id) => format!("assign {id} to"),
                Purpose::Comment(id) => format!("comment on {id}"),
                Purpose::Reason(id, CardAction::Block) => format!("block {id} because"),
                Purpose::Reason(id, _) => format!("send {id} back with"),
            };
            cursor = Some(typing::draw(&mut lines, &label, &screen.editor, width));
            vec![("Enter", "go on"), ("Esc", "cancel")]
        }
    };
    lines.push(hints(&keys, width));
    (lines, cursor)
}

/// The keys for the footer, with the most important first.
fn browsing_keys(screen: &BoardScreen) -> Vec<(&'static str, &'static str)> {
    let mut keys = vec![("?", "help"), ("q", "quit")];
    let card = screen.current_card();
    if screen.open.is_some() {
        keys.push(("Esc", "board"));
    } else {
        keys.extend((!screen.filter.is_empty()).then_some(("Esc", "clear find")));
        keys.push(("n", "new"));
        keys.extend(card.map(|_| ("Enter", "open")));
    }
    if let Some(card) = card {
        keys.push(("m", "move"));
        keys.extend(card.worker.as_ref().map(|_| ("t", "attach")));
        keys.extend(card.unlanded.then_some(("l", "land")));
        keys.extend([("c", "comment"), ("a", "assign")]);
    }
    keys.extend(screen.open.is_none().then_some(("/", "find")));
    keys
}
