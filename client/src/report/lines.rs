//! The report on a terminal. What waits for the user comes last, so that it stays on the screen.

use hermes_home::Home;
use hermes_proto::methods::{Report, SteerStatus, SubagentReport};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;
use ratatui::style::Style;

use super::{check, in_tree_order, period_label, stats_line, status_label, waiting};
use crate::view::text::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, span};
use crate::view::tree::mark;
use crate::view::{format, processes};

const GOAL_ROWS: usize = 2;
const SUMMARY_ROWS: usize = 5;
const ANSWER_ROWS: usize = 12;

pub fn lines(report: &Report, home: &Home, width: usize) -> Vec<Line> {
    let (session, mut out) = (&report.session, LineWriter { lines: Vec::new(), width });
    out.add(&format!("{} ", session.session_id), &one_line(&session.title, 200), BOLD, GOAL_ROWS);
    let (status, folder) = (status_label(report.status()), format::path(&session.cwd));
    out.add(
        "",
        &format!("{status} · {} · {} · {folder}", period_label(report), session.model),
        DIM,
        3,
    );

    if !report.subagents.is_empty() {
        out.heading(&format!("Subagents: {}", report.tally()), BOLD);
        in_tree_order(report).into_iter().for_each(|each| out.subagent(report, each));
    }
    if let Some(turn) = &report.last_turn {
        match turn.status {
            Status::Completed => out.heading("Last answer", BOLD),
            status => out.heading(&format!("Last turn: {}", status_label(status)), BOLD),
        }
        turn.error.iter().for_each(|error| out.add("  ", error, BAD, SUMMARY_ROWS));
        out.add("  ", turn.answer.trim(), PLAIN, ANSWER_ROWS);
    }
    if !report.files_changed.is_empty() {
        out.heading(
            &format!("{} changed", format::count(report.files_changed.len(), "file")),
            BOLD,
        );
        out.add("  ", &report.short_paths(&report.files_changed).join(", "), PLAIN, ANSWER_ROWS);
    }
    if !report.processes.is_empty() {
        out.heading(&format!("Still running: {}", processes::count(&report.processes)), BOLD);
        out.lines.extend(report.processes.iter().map(|process| processes::line(process, width)));
    }
    out.heading(&format!("Spent {}", format::spent(session.tokens)), BOLD);
    report.caveats().iter().for_each(|caveat| out.add("  ", caveat, DIM, 3));

    let waiting = waiting(report, home);
    match waiting.len() {
        0 => out.heading("Nothing waits for you.", DIM),
        _ => out.heading("Waiting for you", WARN.patch(BOLD)),
    }
    for item in waiting {
        out.add("? ", &item.what, WARN, 3);
        // A command is shown whole and with every space, since nobody should allow what they cannot
        // read.
        let indent = text::line("    ", PLAIN);
        let rows = item.detail.lines().map(|row| text::line(row, PLAIN));
        out.lines.extend(rows.flat_map(|row| text::fold(&row, width, &indent, &indent)));
        out.add("  ", &item.commands.join("  or  "), ACCENT, 3);
    }
    out.lines
}

/// Writes rows that fit a width.
pub struct LineWriter {
    pub lines: Vec<Line>,
    pub width: usize,
}

impl LineWriter {
    pub fn heading(&mut self, words: &str, style: Style) {
        self.lines.push(Line::default());
        self.add("", words, style, 3);
    }

    pub fn add(&mut self, label: &str, words: &str, style: Style, most: usize) {
        let mut rows = text::marked(span(label, DIM), words, style, self.width);
        if rows.len() > most {
            rows.truncate(most);
            let mut last = rows.remove(most - 1);
            last.push_span(span(" …", DIM));
            rows.push(text::fit(last, self.width));
        }
        self.lines.extend(rows);
    }

    fn subagent(&mut self, report: &Report, each: &SubagentReport) {
        let SubagentReport { subagent, work } = each;
        let margin = "  ".repeat(subagent.depth.saturating_sub(1) as usize);
        let (sign, style) = mark(subagent.status);
        let first = Line::from(vec![
            span(format!("{margin}{sign} "), style),
            span(format!("{} ", subagent.subagent_id), DIM),
        ]);
        let (goal, indent) = (text::line(one_line(&subagent.goal, 400), BOLD), margin + "    ");
        self.lines.push(text::fit(first.into_iter().chain(goal).collect(), self.width));
        self.add(&indent, &stats_line(each), DIM, 2);
        let mut add = |label: &str, words: &str, style| {
            self.add(&format!("{indent}{label}"), words.trim(), style, SUMMARY_ROWS);
        };
        match &subagent.result {
            Some(entry) => {
                entry.error.iter().for_each(|error| add("", error, style));
                add("", &entry.summary, PLAIN);
                if let Some((passed, words)) = check(entry) {
                    add("check: ", &words, if passed { GOOD } else { BAD });
                }
            }
            None => each.news().into_iter().for_each(|news| add("", news, PLAIN)),
        }
        add("edited: ", &report.short_paths(&work.files_changed).join(", "), PLAIN);
        for steer in &work.steers {
            let style = if steer.status == SteerStatus::Missed { WARN } else { PLAIN };
            add(&format!("steer, {}: ", steer.status.as_str()), &steer.text, style);
        }
    }
}
