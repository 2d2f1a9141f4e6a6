//! What the boards did in a period, as lines for a terminal and as a part of the page.

use std::fmt::{self, Write};

use hermes_home::Home;
use hermes_proto::kanban::{DEFAULT_BOARD, RunOutcome};
use hermes_proto::methods::{BoardReport, CardDiagnostics, CardGroup, CardReport};
use hermes_proto::text::one_line;
use ratatui::style::Style;

use super::lines::LineWriter;
use super::page::{self, Escaped};
use crate::hint::hint;
use crate::view::text::{ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN};
use crate::view::{card, format};

const TEXT_ROWS: usize = 4;

/// One labelled fact of a card.
struct Fact {
    label: &'static str,
    text: String,
    style: Style,
}

pub fn board_lines(report: &BoardReport, home: &Home, width: usize) -> Vec<Line> {
    let mut out = LineWriter { lines: Vec::new(), width };
    out.add("", &title(report), BOLD, 2);
    out.add("", &format!("{} · {}", period(report), tally(report)), DIM, 3);
    if report.tokens.total() > 0 {
        out.add("", &format!("These cards have cost {}", format::spent(report.tokens)), PLAIN, 2);
    }
    report.tokens.caveats().for_each(|caveat| out.add("  ", caveat, DIM, 3));
    for cards in report.cards.chunk_by(|a, b| a.group == b.group) {
        let group = cards[0].group;
        let style = if group >= CardGroup::Blocked { WARN.patch(BOLD) } else { BOLD };
        out.heading(&heading(report, group, cards.len()), style);
        for each in cards {
            let label = format!("{} {} ", card::mark(each.card.status).0, each.card.task_id);
            out.add(&label, &one_line(&each.card.title, 400), BOLD, 2);
            out.add("    ", &stats(each), DIM, 2);
            for Fact { label, text, style } in facts(each, home) {
                out.add(&format!("    {}: ", label.to_lowercase()), text.trim(), style, TEXT_ROWS);
            }
            out.add("    ", &commands(&each.card, home).join("  or  "), ACCENT, 3);
        }
    }
    out.lines
}

pub fn board_page(report: &BoardReport, home: &Home) -> String {
    let write = |out: &mut fmt::Formatter<'_>| {
        page::head(out, &title(report))?;
        section(out, report, home)?;
        page::footer(out, report.at as f64)
    };
    fmt::from_fn(write).to_string()
}

pub fn section(out: &mut impl Write, report: &BoardReport, home: &Home) -> fmt::Result {
    write!(out, r#"<h1>{}</h1><p class="dim">{}</p>"#, Escaped(title(report)), period(report))?;
    let costs = [
        (report.tokens.cost().unwrap_or("–".into()), "cost of these cards"),
        (format::tokens(report.tokens), "tokens"),
    ];
    let counts = report.counts.iter().map(|(group, count)| (count.to_string(), name(*group)));
    write!(out, r#"<div class="tiles">"#)?;
    for (figure, label) in costs.into_iter().chain(counts) {
        write!(out, r#"<div><b>{}</b><span class="dim">{label}</span></div>"#, Escaped(figure))?;
    }
    writeln!(out, "</div>")?;
    for caveat in report.tokens.caveats() {
        writeln!(out, r#"<p class="dim">{}</p>"#, Escaped(caveat))?;
    }
    // A page is read from its top, so what needs a person comes first.
    for cards in report.cards.chunk_by(|a, b| a.group == b.group).rev() {
        writeln!(out, "<h2>{}</h2>", heading(report, cards[0].group, cards.len()))?;
        cards.iter().try_for_each(|each| write_card(out, each, home))?;
    }
    Ok(())
}

fn write_card(out: &mut impl Write, each: &CardReport, home: &Home) -> fmt::Result {
    let tone = match each.group {
        CardGroup::Landed | CardGroup::Done => "completed",
        CardGroup::Dropped | CardGroup::NotStarted => "queued",
        CardGroup::AtWork => "running",
        CardGroup::Blocked => "failed",
        CardGroup::Waiting => "paused",
    };
    let id = Escaped(each.card.task_id.as_str());
    write!(
        out,
        r#"<div class="card {tone}" id="{id}"><h3><span class="sign">{}</span> {}</h3><p class="dim">{id} · {}</p><dl>"#,
        card::mark(each.card.status).0,
        Escaped(one_line(&each.card.title, 400)),
        Escaped(stats(each)),
    )?;
    for Fact { label, text, .. } in facts(each, home) {
        write!(out, r#"<dt>{label}<dd class="text">{}"#, Escaped(text.trim()))?;
    }
    let commands = commands(&each.card, home).into_iter();
    let commands = commands.map(|command| format!("<code>{}</code>", Escaped(command)));
    writeln!(out, "</dl>{}</div>", Vec::from_iter(commands).join(" or "))
}

fn title(report: &BoardReport) -> String {
    report.board.as_ref().map_or("The board".into(), |slug| format!("The board {slug}"))
}

fn period(report: &BoardReport) -> String {
    format!("{} to {}", card::time(report.since), card::time(report.at))
}

fn name(group: CardGroup) -> &'static str {
    match group {
        CardGroup::Landed => "landed",
        CardGroup::Done => "done",
        CardGroup::Dropped => "dropped",
        CardGroup::AtWork => "at work",
        CardGroup::NotStarted => "not started",
        CardGroup::Blocked => "blocked",
        CardGroup::Waiting => "waiting for you",
    }
}

fn tally(report: &BoardReport) -> String {
    let counts = report.counts.iter().map(|(group, count)| format!("{count} {}", name(*group)));
    if report.counts.is_empty() { "no cards".into() } else { Vec::from_iter(counts).join(", ") }
}

fn heading(report: &BoardReport, group: CardGroup, shown: usize) -> String {
    let (count, name) = (report.counts.get(&group).copied().unwrap_or(shown), name(group));
    let cut = if shown < count { format!(", of which {shown} are shown") } else { String::new() };
    format!("{}{}: {count}{cut}", name[..1].to_uppercase(), &name[1..])
}

fn stats(CardReport { card, sent_back, .. }: &CardReport) -> String {
    let task = &card.task;
    let parts = [
        Some(task.status.to_string()),
        task.assignee.clone(),
        (task.board != DEFAULT_BOARD).then(|| format!("on {}", task.board)),
        (task.tokens.total() > 0).then(|| format::spent(task.tokens)),
        (*sent_back > 0).then(|| format!("sent back {}", format::count(*sent_back, "time"))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" · ")
}

fn facts(CardReport { card, .. }: &CardReport, home: &Home) -> Vec<Fact> {
    let mut facts = Vec::new();
    let mut add = |label, text: String, style| {
        facts.extend((!text.trim().is_empty()).then_some(Fact { label, text, style }));
    };
    if let Some(work) = &card.work {
        add("Result", work.summary.clone().unwrap_or_default(), PLAIN);
        if let Some(check) = &work.check {
            let (word, style) = if check.passed { ("passed", GOOD) } else { ("failed", BAD) };
            add("Check", format!("{} ({word})", check.command.as_deref().unwrap_or("-")), style);
        }
    }
    if let Some(review) = &card.review {
        let said = review.summary.as_ref().or(review.error.as_ref());
        let said = String::from_iter(said.map(|said| format!(": {said}")));
        let style = if review.outcome == Some(RunOutcome::Completed) { GOOD } else { WARN };
        add("Review", review.verdict() + &said, style);
    }
    // A landing that failed is among the diagnostics.
    if let Some(landing) = card.task.landing.as_deref().filter(|it| !it.status.is_failure()) {
        add("Landing", card::landing(landing, home), PLAIN);
    }
    for diagnostic in &card.diagnostics {
        let colon = if diagnostic.detail.is_empty() { "" } else { ": " };
        add("Why", format!("{}{colon}{}", diagnostic.title, diagnostic.detail), WARN);
    }
    facts
}

fn commands(card: &CardDiagnostics, home: &Home) -> Vec<String> {
    let hints = card.diagnostics.iter().flat_map(|diagnostic| &diagnostic.actions);
    hints.map(|action| hint(home, action.arguments.join(" "))).collect()
}
