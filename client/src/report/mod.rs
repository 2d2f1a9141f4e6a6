//! What happened in a session or on the board, as lines for a terminal or as a page.

mod board;
mod charts;
mod lines;
mod page;

use std::collections::HashMap;

use anyhow::Result;
use hermes_home::Home;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetReport, Report, SubagentReport};
use hermes_proto::session::ApprovalKind;
use hermes_proto::subagent::{Entry, Status};

pub use self::board::{board_lines, board_page};
pub use self::lines::lines;
pub use self::page::page;
use crate::daemon::Daemon;
use crate::hint::hint;
use crate::sanitize;
use crate::view::format;
use crate::view::tree::SubagentTree;

pub async fn fetch(daemon: &Daemon, session_id: SessionId) -> Result<Report> {
    let mut report = daemon.call(GetReport { session_id, cursor: None }).await?;
    while let cursor @ Some(_) = report.next_cursor {
        let session_id = report.session.session_id.clone();
        let page = daemon.call(GetReport { session_id, cursor }).await?;
        report.subagents.extend(page.subagents);
        report.next_cursor = page.next_cursor;
    }
    Ok(report)
}

/// Something that goes no further without a person.
struct Waiting {
    what: String,
    detail: String,
    /// The commands that deal with it.
    commands: Vec<String>,
}

fn waiting(report: &Report, home: &Home) -> Vec<Waiting> {
    let approvals = report.approvals.iter().map(|open| {
        let (id, agent) = (&open.approval_id, &open.agent_id);
        let (what, commands) = match open.kind {
            ApprovalKind::Command => (
                format!("{agent} needs approval: {}", open.reason),
                vec![format!("approve {id}"), format!("deny {id}")],
            ),
            ApprovalKind::Question => {
                (format!("{agent} asks"), vec![format!("approve {id} ANSWER")])
            }
        };
        (what, sanitize::exact(&open.command).into_owned(), commands)
    });
    let session = &report.session.session_id;
    let pauses = report.pauses().into_iter().map(|(pause, agents)| {
        let (verb, id) = match &agents[..] {
            [only] => ("is", only.as_str()),
            _ => ("are", session.as_str()),
        };
        let what = format!("{} {verb} paused", format::short_list(&agents));
        let resume = pause.hint().map_or(format!("resume {id}"), |hint| hint.arguments.join(" "));
        (what, pause.why().to_owned(), vec![resume])
    });
    let (succeeded, failed) = report.unmerged_by_success();
    let review =
        |id: &str| Vec::from(["diff", "merge", "discard"].map(|verb| format!("{verb} {id}")));
    let succeeded = (!succeeded.is_empty()).then(|| {
        let what = format!("The work of {} is not merged", format::short_list(&succeeded));
        (what, String::new(), review(session.as_str()))
    });
    let failed = failed.first().map(|first| {
        let what = format!("{} did not succeed, but left changes", format::short_list(&failed));
        (what, "Such work is merged only by its own id.".into(), review(first.as_str()))
    });
    let others = &report.waiting_elsewhere;
    let elsewhere = others.first().map(|first| {
        let what =
            format!("An approval, a pause or unmerged work in {}", format::short_list(others));
        (what, String::new(), vec![format!("report {first}")])
    });
    let item = |(what, detail, commands): (_, _, Vec<String>)| Waiting {
        what,
        detail,
        commands: commands.iter().map(|command| hint(home, command)).collect(),
    };
    approvals.chain(pauses).chain(succeeded).chain(failed).chain(elsewhere).map(item).collect()
}

/// The subagents, each after its parent.
fn in_tree_order(report: &Report) -> Vec<&SubagentReport> {
    let by_id: HashMap<_, _> =
        report.subagents.iter().map(|each| (&each.subagent.subagent_id, each)).collect();
    let mut tree = SubagentTree::default();
    tree.extend(report.subagents.iter().map(|each| each.subagent.clone()));
    tree.rows(|_| true).iter().map(|row| by_id[&row.subagent.subagent_id]).collect()
}

/// When the work began, and when it ended or else the report was made.
fn period(report: &Report) -> (f64, f64) {
    let works = report.subagents.iter().map(|each| &each.work).chain([&report.root]);
    let spans = works.flat_map(|work| &work.spans).map(|span| (span.from, span.to));
    let times = spans.chain(report.spend.iter().map(|point| (point.at, point.at)));
    let whole = times.reduce(|(from, to), other| (from.min(other.0), to.max(other.1)));
    whole.unwrap_or((report.session.created_at, report.session.updated_at))
}

fn period_label(report: &Report) -> String {
    let (from, to) = period(report);
    let day = Some(format::day(to)).filter(|day| *day != format::day(from));
    let day = day.map_or(String::new(), |day| day + " ");
    format!("{} {} to {day}{}", format::day(from), format::clock(from), format::clock(to))
}

/// A subagent's status, time and spending, on one line.
fn stats_line(SubagentReport { subagent, work }: &SubagentReport) -> String {
    if work.tokens.total() == 0 {
        return status_label(subagent.status);
    }
    let time = format::duration(subagent.running_seconds);
    format!("{} · {time} · {}", status_label(subagent.status), format::spent(work.tokens))
}

fn status_label(status: Status) -> String {
    status.as_str().replace('_', " ")
}

/// Whether a subagent's check passed, and a description of it.
fn check(entry: &Entry) -> Option<(bool, String)> {
    let check = entry.check.as_ref()?;
    let verdict = if check.passed { "passed" } else { "failed" };
    let attempts = format::count(check.attempts as usize, "attempt");
    let what = check.command.as_deref().unwrap_or("the output's schema");
    Some((check.passed, format!("{what} ({verdict}, {attempts})")))
}
