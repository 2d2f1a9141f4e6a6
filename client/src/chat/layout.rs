//! The live region, top to bottom: the reply, what is going on, the subagents, a request for
//! approval, the editor, and the menu or the status line.

use hermes_proto::session::{Approval, ApprovalKind, ApprovalPolicy};
use hermes_proto::subagent::{PauseCause, Status};

use super::conversation::Conversation;
use super::keys::Composer;
use super::{Chat, width};
use crate::view::live::{self, Position};
use crate::view::text::{self, ACCENT, BAD, BOLD, DIM, Line, PLAIN, WARN, span};
use crate::view::transcript::SectionKind;
use crate::view::{approval, format};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const MENU_ROWS: usize = 8;
const OUTPUT_ROWS: usize = 8;
const REPLY_ROWS: usize = 12;

pub fn editor_width() -> usize {
    width().saturating_sub(2).max(2)
}

/// Lays out the region. Reply rows and an approval that do not fit in it go to the transcript.
pub fn compose(chat: &mut Chat, composer: &Composer, newly_asked: bool) -> (Vec<Line>, Position) {
    let (width, height) = (width(), live::size().1);
    // A picker that opens by itself must not take over from a person who is typing.
    chat.picker.take_if(|open| open.picker.is_menu() && !composer.editor.text().is_empty());
    if let Some(open) = &chat.picker {
        return open.picker.rows(width, height);
    }
    let (input, mut cursor) = editor(chat, composer, (height / 3).max(1));
    let footer = if composer.completions.is_empty() {
        vec![status(chat, composer)]
    } else {
        menu(composer, height / 3)
    };
    let mut room = height.saturating_sub(input.len() + footer.len() + 2);

    let mut request = Vec::new();
    if let Some(open) = chat.conversation.approvals.first().cloned() {
        request = approval_panel(chat, &open, composer, room, newly_asked);
        room = room.saturating_sub(request.len());
    }
    let conversation = &mut chat.conversation;
    let mut work = Vec::new();
    if let Some(line) = activity(conversation, chat.feed.is_some()) {
        // The reason for a pause ends with advice, which must not be cut off.
        work.extend(text::fold(&line, width, &Line::default(), &Line::default()));
        work.truncate((room / 3).max(1));
    }
    let output_rows = (room / 3).min(OUTPUT_ROWS);
    if conversation.status() == Status::Running && chat.feed.is_some() {
        work.extend(conversation.output.rows(width, output_rows));
    }
    for shell in conversation.shells.live().take(2) {
        work.push(spinner_line(&format!("! {}", shell.command), shell.began, true));
        work.extend(shell.output.rows(width, output_rows));
    }
    let untitled = work.is_empty() && conversation.descendants().next().is_some();
    work.extend(conversation.tree.panel(
        |subagent| conversation.is_ancestor_of(subagent),
        width,
        (room / 3).min(10),
    ));
    work.extend(
        conversation
            .deferred
            .iter()
            .rev()
            .take(2)
            .rev()
            .filter_map(|(_, lines)| lines.first().cloned()),
    );
    // The checklist itself soon scrolls away.
    let todo = conversation.todo.iter().filter(|_| conversation.status().is_live());
    work.extend(todo.map(|it| Line::from(vec![span("  todo: ", ACCENT), span(it, DIM)])));
    let queued = conversation.session.queued.iter().filter(|_| conversation.subagent().is_none());
    let queued = queued.map(|text| Line::from(vec![span("  queued: ", ACCENT), span(text, DIM)]));
    work.extend(text::abridge(queued.collect(), 3));
    if !work.is_empty() {
        if untitled {
            work.insert(0, text::line("Subagents", DIM));
        }
        work.insert(0, Line::default());
    }
    let room = room.saturating_sub(work.len() + 1).clamp(4, REPLY_ROWS);

    let mut rows = conversation.reply.print_overflow(&mut chat.transcript, width, room);
    rows.extend(work.into_iter().chain(request).chain([Line::default()]));
    cursor.row += rows.len();
    rows.extend(input.into_iter().chain(footer));
    let excess = rows.len().saturating_sub(height).min(cursor.row);
    cursor.row -= excess;
    (rows.into_iter().skip(excess).take(height).map(|row| text::fit(row, width)).collect(), cursor)
}

fn activity(conversation: &Conversation, connected: bool) -> Option<Line> {
    let note = |mark, text: String| Some(Line::from(vec![span(mark, WARN), span(text, PLAIN)]));
    if !connected {
        return note("‖ ", "Not connected; /resume starts the daemon".into());
    }
    if let Some(pause) = conversation.pause() {
        let advice = match (pause.cause, pause.resume_at) {
            (PauseCause::Budget, None) => "/budget raises the cap",
            _ => "/resume goes on",
        };
        return note("‖ ", format!("Paused; {advice} ({})", pause.reason));
    }
    let asks = conversation.approvals.iter().any(|open| open.agent_id == conversation.agent);
    let doing = match conversation.status() {
        Status::Running if conversation.reply.is_empty() => {
            conversation.activity.as_deref().unwrap_or("Thinking")
        }
        Status::Running => "Writing",
        Status::Waiting if !asks => "Waiting for subagents",
        Status::Queued => "Waiting for a slot",
        _ => return None,
    };
    let stops = conversation.subagent().is_none() && !conversation.shells.any();
    Some(spinner_line(doing, conversation.busy_since, stops))
}

fn spinner_line(doing: &str, since: f64, stops: bool) -> Line {
    let elapsed = hermes_proto::now() - since;
    let stop = if stops && width() >= 60 { " · Ctrl-C stops" } else { "" };
    let after = span(format!(" · {}{stop}", format::duration(elapsed)), DIM);
    let spinner = span(SPINNER[(elapsed * 10.0) as usize % SPINNER.len()], ACCENT);
    let line = Line::from(vec![spinner, span(format!(" {doing}"), PLAIN)]);
    let mut line = text::fit(line, width().saturating_sub(after.width()));
    line.push_span(after);
    line
}

fn approval_panel(
    chat: &mut Chat,
    open: &Approval,
    composer: &Composer,
    room: usize,
    new: bool,
) -> Vec<Line> {
    let chosen = composer.chosen.filter(|_| composer.completions.is_empty());
    let mut options = Vec::new();
    for (at, (key, meaning)) in approval::options(open).into_iter().enumerate() {
        let (mark, style) =
            if chosen == Some(at) { ("›", ACCENT.patch(BOLD)) } else { (" ", PLAIN) };
        let key = span(format!("{mark} {key}  "), ACCENT);
        options.extend(text::abridge(text::marked(key, &meaning, style, width()), 3));
    }
    let others = chat.conversation.approvals.len() - 1;
    options
        .extend((others > 0).then(|| text::line(format!("  {others} more after this one"), DIM)));

    let mut request = approval::request(open, width());
    let room = room.saturating_sub(options.len() + 3).clamp(3, 14);
    if request.len() > room {
        if new {
            chat.transcript.add(SectionKind::Message, request.clone());
        }
        let hidden = request.split_off(room - 1).len();
        request
            .push(text::line(format!("  … {hidden} more lines; all are above"), WARN.patch(BOLD)));
    }
    [Line::default()].into_iter().chain(request).chain(options).collect()
}

fn editor(chat: &Chat, composer: &Composer, height: usize) -> (Vec<Line>, Position) {
    let (rows, cursor) = composer.editor.rows(editor_width());
    let first = (cursor.row + 1).saturating_sub(height);
    let row = |(at, row): (usize, std::ops::Range<usize>)| {
        let mark = match at {
            0 => span("› ", ACCENT.patch(BOLD)),
            _ => span(if at == first { "↑ " } else { "  " }, DIM),
        };
        Line::from(vec![mark, span(&composer.editor.text()[row], PLAIN)])
    };
    let mut lines: Vec<Line> =
        rows.into_iter().enumerate().skip(first).take(height).map(row).collect();
    if composer.editor.text().is_empty() {
        lines[0].push_span(span(placeholder(&chat.conversation), DIM));
    }
    (lines, Position { row: cursor.row - first, column: cursor.column + 2 })
}

fn placeholder(conversation: &Conversation) -> &'static str {
    let asked = conversation.approvals.first().map(|open| open.kind);
    match (asked, conversation.status().is_live(), conversation.subagent()) {
        (Some(ApprovalKind::Command), ..) => "Type y, s, a or n, then Enter",
        (Some(ApprovalKind::Question), ..) => "Type your answer",
        (None, true, _) => "Type to steer",
        (None, false, Some(_)) => "Type to give it more to do",
        (None, false, None) => "Type a message, or / for commands",
    }
}

fn menu(composer: &Composer, height: usize) -> Vec<Line> {
    let (chosen, height) = (composer.chosen.unwrap_or(0), height.clamp(1, MENU_ROWS));
    let shown = composer.completions.iter().enumerate().skip((chosen + 1).saturating_sub(height));
    let rows = shown.take(height).map(|(at, completion)| {
        let (mark, style) = if at == chosen { ("▸", ACCENT.patch(BOLD)) } else { (" ", PLAIN) };
        // The end of a path tells more than its start.
        let excess = (completion.label.chars().count() + 3).saturating_sub(width());
        let label = match completion.label.char_indices().nth(excess + 1).filter(|_| excess > 0) {
            Some((at, _)) => format!("…{}", &completion.label[at..]),
            None => completion.label.clone(),
        };
        Line::from(vec![
            span(format!("{mark} {label:<18} "), style),
            span(&completion.purpose, DIM),
        ])
    });
    rows.collect()
}

fn status(chat: &Chat, composer: &Composer) -> Line {
    if let Some(hint) = &composer.hint {
        return text::line(format!("  {hint}"), WARN);
    }
    if super::shell::is_command(composer.editor.text()) {
        return text::line("  Enter runs this as a command", WARN);
    }
    let (conversation, session) = (&chat.conversation, &chat.conversation.session);
    let (model, tokens) = conversation
        .subagent()
        .map_or((&session.model, session.tokens), |own| (&own.model, own.tokens));
    // In a narrow window, the parts with the highest rank are dropped first.
    let mut parts = vec![(2, span(model, DIM))];
    if conversation.subagent().is_none() {
        let limit =
            chat.settings.as_ref().and_then(|settings| settings.config.model.context_length);
        let share =
            limit.and_then(|limit| session.context_tokens.saturating_mul(100).checked_div(limit));
        let share = share.map_or(String::new(), |share| format!(" ({share}%)"));
        parts.push((
            3,
            span(format!("context {}{share}", format::amount(session.context_tokens)), DIM),
        ));
    }
    parts.push((4, span(format!("{} tokens", format::tokens(tokens)), DIM)));
    parts.extend(tokens.cost().map(|cost| (1, span(cost, DIM))));
    let running = conversation.descendants().count();
    parts.extend((running > 0).then(|| (1, span(format::count(running, "subagent"), ACCENT))));
    parts.extend(session.in_worktree.then(|| (0, span("worktree", ACCENT))));
    parts.extend(session.read_only.then(|| (0, span("read-only", WARN))));
    match session.approval_policy {
        ApprovalPolicy::Allow => parts.push((0, span("yolo", BAD))),
        ApprovalPolicy::Deny => parts.push((0, span("approvals: deny", WARN))),
        ApprovalPolicy::Ask => {}
    }
    let is_root = conversation.subagent().is_none();
    let keys =
        if is_root { "@ files · ! shell · Ctrl-O transcript" } else { "Ctrl-O transcript" };
    parts.push((5, span(keys, DIM)));
    for rank in [5, 4, 3, 2] {
        if parts.len() > 1
            && parts.iter().map(|(_, part)| part.width() + 3).sum::<usize>() > width() + 1
        {
            parts.retain(|(own, _)| *own != rank);
        }
    }
    let gaps = std::iter::once("  ").chain(std::iter::repeat(" · "));
    gaps.zip(parts).flat_map(|(gap, (_, part))| [span(gap, DIM), part]).collect()
}
