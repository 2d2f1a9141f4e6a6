//! The report as one HTML page. It has no script and loads nothing, and its policy forbids both.

use std::fmt::{self, Display, Write};

use hermes_home::Home;
use hermes_proto::methods::{BoardReport, Report, SubagentReport};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;

use super::{
    charts, check, in_tree_order, period, period_label, stats_line, status_label, waiting,
};
use crate::sanitize;
use crate::view::format;
use crate::view::tree::mark;

const STYLE: &str = include_str!("page.css");
const GOAL_CHARS: usize = 140;

/// Untrusted text, which displays escaped for an HTML element or a quoted attribute.
pub struct Escaped<T>(pub T);

impl<T: AsRef<str>> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        sanitize::text(self.0.as_ref()).chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            c => f.write_char(c),
        })
    }
}

pub fn page(report: &Report, board: Option<&BoardReport>, home: &Home) -> String {
    let write = |out: &mut fmt::Formatter<'_>| {
        head(out, &report.session.title)?;
        session(out, report, home)?;
        board.iter().try_for_each(|board| super::board::section(out, board, home))?;
        footer(out, report.at)
    };
    fmt::from_fn(write).to_string()
}

pub fn head(out: &mut impl Write, title: &str) -> fmt::Result {
    let title = Escaped(one_line(title, 200));
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · Hermes report</title>
<style>{STYLE}</style>
<main>"#
    )
}

fn session(out: &mut impl Write, report: &Report, home: &Home) -> fmt::Result {
    let (session, subagents) = (&report.session, in_tree_order(report));
    let title = Escaped(one_line(&session.title, 200));
    writeln!(
        out,
        r#"<h1>{title}</h1>
<p class="dim">{} · {} · {} · {} · {}</p>"#,
        Escaped(session.session_id.as_str()),
        status_label(report.status()),
        period_label(report),
        Escaped(&session.model),
        Escaped(format::path(&session.cwd)),
    )?;
    totals(out, report)?;

    let waiting = waiting(report, home);
    if !waiting.is_empty() {
        writeln!(out, "<h2>Waiting for you</h2>")?;
    }
    for item in waiting {
        let (what, detail) = (Escaped(item.what), Escaped(item.detail));
        let commands =
            item.commands.iter().map(|command| format!("<code>{}</code>", Escaped(command)));
        let commands = Vec::from_iter(commands).join(" or ");
        writeln!(
            out,
            r#"<div class="card paused"><b>{what}</b><pre>{detail}</pre>{commands}</div>"#
        )?;
    }
    charts::timeline(out, report, &subagents)?;
    charts::spend(out, report)?;

    if let Some(turn) = &report.last_turn {
        match turn.status {
            Status::Completed => writeln!(out, "<h2>Last answer</h2>")?,
            status => writeln!(out, "<h2>Last turn: {}</h2>", status_label(status))?,
        }
        write!(out, r#"<div class="card {}">"#, turn.status)?;
        outcome(out, turn.error.as_deref(), &turn.answer)?;
        writeln!(out, "</div>")?;
    }
    if !report.processes.is_empty() {
        writeln!(out, "<h2>Background processes</h2>")?;
    }
    for process in &report.processes {
        let line = crate::view::processes::line(process, 400).to_string();
        writeln!(out, r#"<div class="card running"><pre>{}</pre></div>"#, Escaped(line))?;
    }
    if !subagents.is_empty() {
        writeln!(out, "<h2>Subagents</h2>")?;
    }
    subagents.iter().try_for_each(|each| subagent(out, report, each))?;
    if !report.files_changed.is_empty() {
        writeln!(out, "<h2>Changed files</h2><p>{}</p>", files(report, &report.files_changed))?;
    }
    Ok(())
}

pub fn footer(out: &mut impl Write, at: f64) -> fmt::Result {
    let (day, time, version) = (format::day(at), format::clock(at), hermes_proto::VERSION);
    writeln!(
        out,
        r#"<footer class="dim">Made by Hermes {version} on {day} at {time}.</footer></main></html>"#
    )
}

fn totals(out: &mut impl Write, report: &Report) -> fmt::Result {
    let (tokens, (from, to)) = (report.session.tokens, period(report));
    let tally = Some(report.tally()).filter(|tally| !tally.is_empty());
    let tiles = [
        (tokens.cost().unwrap_or("–".into()), "cost".into()),
        (format::tokens(tokens), format!("tokens; {} of input cached", format::cache_hits(tokens))),
        (format::duration(to - from), "from start to end".into()),
        (report.files_changed.len().to_string(), "files changed".into()),
        (format::count(report.subagents.len(), "subagent"), tally.unwrap_or_default()),
    ];
    write!(out, r#"<div class="tiles">"#)?;
    for (figure, label) in tiles {
        write!(out, r#"<div><b>{}</b><span class="dim">{label}</span></div>"#, Escaped(figure))?;
    }
    writeln!(out, "</div>")?;
    report
        .caveats()
        .iter()
        .try_for_each(|caveat| writeln!(out, r#"<p class="dim">{}</p>"#, Escaped(caveat)))
}

fn subagent(out: &mut impl Write, report: &Report, each: &SubagentReport) -> fmt::Result {
    let SubagentReport { subagent, work } = each;
    let (id, status) = (Escaped(subagent.subagent_id.as_str()), subagent.status);
    let (goal, margin) =
        (one_line(&subagent.goal, GOAL_CHARS), subagent.depth.saturating_sub(1) * 24);
    write!(
        out,
        r#"<div class="card {status}" id="{id}" style="margin-left:{margin}px"><h3><span class="sign">{}</span> {}</h3><p class="dim">{id} · {} · {}</p>"#,
        mark(status).0,
        Escaped(&goal),
        Escaped(stats_line(each)),
        Escaped(&subagent.model),
    )?;
    if goal != subagent.goal.trim() {
        let whole = Escaped(&subagent.goal);
        write!(
            out,
            r#"<details><summary>The whole goal</summary><p class="text">{whole}</p></details>"#
        )?;
    }
    match &subagent.result {
        Some(entry) => outcome(out, entry.error.as_deref(), &entry.summary)?,
        None => outcome(out, None, each.news().unwrap_or_default())?,
    }
    write!(out, "<dl>")?;
    if let Some((_, words)) = subagent.result.as_ref().and_then(check) {
        write!(out, "<dt>Check<dd>{}", Escaped(words))?;
    }
    if !work.files_changed.is_empty() {
        write!(out, "<dt>Edited<dd>{}", files(report, &work.files_changed))?;
    }
    for steer in &work.steers {
        let (time, status, words) =
            (format::clock(steer.at), steer.status.as_str(), Escaped(&steer.text));
        let from = String::from_iter(steer.from.iter().map(|agent| format!(", from {agent}")));
        let from = Escaped(from);
        write!(
            out,
            r#"<dt>Steer<dd class="text">{words} <span class="dim">({time}{from}; {status})</span>"#
        )?;
    }
    writeln!(out, "</dl></div>")
}

fn outcome(out: &mut impl Write, error: Option<&str>, words: &str) -> fmt::Result {
    error
        .iter()
        .try_for_each(|error| write!(out, r#"<p class="text sign">{}</p>"#, Escaped(error)))?;
    match words.trim() {
        "" => Ok(()),
        words => write!(out, r#"<p class="text">{}</p>"#, Escaped(words)),
    }
}

fn files(report: &Report, paths: &[String]) -> String {
    Vec::from_iter(
        report.short_paths(paths).iter().map(|path| format!("<code>{}</code>", Escaped(path))),
    )
    .join(" ")
}
