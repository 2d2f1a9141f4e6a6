//! `/report`: a session's report, at a length that suits a chat.

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Report, SubagentReport};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;

use super::markup::literal;
use super::wording::{self, short};
use crate::api::Caller;

const MAX_SUBAGENTS: usize = 20;
const MAX_STEERS: usize = 3;

pub async fn of(caller: &Caller, id: SessionId) -> Result<String> {
    let report = caller.whole_report(id).await?;
    Ok(paragraphs(&report, &caller.api.home().program()).join("\n\n"))
}

fn paragraphs(report: &Report, hermes: &str) -> Vec<String> {
    let id = &report.session.session_id;
    let mut text = vec![wording::session(&report.session)];
    if !report.subagents.is_empty() {
        text.push(format!("**Subagents:** {}", report.tally()));
    }
    // If the list must be shortened, the subagents that succeeded are left out first.
    let mut subagents = Vec::from_iter(&report.subagents);
    if subagents.len() > MAX_SUBAGENTS {
        subagents
            .sort_by_key(|each| matches!(each.subagent.status, Status::Completed | Status::Queued));
    }
    text.extend(subagents.iter().take(MAX_SUBAGENTS).map(|each| subagent(report, each)));
    if let more @ 1.. = subagents.len().saturating_sub(MAX_SUBAGENTS) {
        text.push(format!("… and {more} more; `{hermes} report {id}` shows them all."));
    }
    text.extend(report.last_turn.iter().map(|turn| match turn.status {
        Status::Completed => format!("**Last answer:** {}", line(&turn.answer)),
        status => wording::failed(status, turn.error.as_deref()),
    }));
    if !report.files_changed.is_empty() {
        text.push(format!(
            "**Changed files:** {}",
            line(&report.short_paths(&report.files_changed).join(", "))
        ));
    }
    let caveats = String::from_iter(report.caveats().iter().map(|it| format!("\n{}", literal(it))));
    text.push(format!("**Spent:** {}{caveats}", wording::spent(report.session.tokens)));

    let approvals = report.approvals.iter().map(|open| {
        format!("\n`{}` {} (/approve or /deny)", open.approval_id, line(&open.command))
    });
    let pauses =
        report.pauses().into_iter().map(|(pause, _)| format!("\n{}", wording::paused(pause, None)));
    let (succeeded, failed) = report.unmerged_by_success();
    let unmerged =
        [(succeeded.len(), "", "merge"), (failed.len(), ", of work that did not succeed", "diff")];
    let unmerged =
        unmerged.into_iter().filter(|(count, ..)| *count > 0).map(|(count, whose, verb)| {
            format!("\nWorktrees not merged{whose}: {count} (`{hermes} {verb} {id}`)")
        });
    text.push(
        match String::from_iter(approvals.chain(pauses).chain(unmerged).take(MAX_SUBAGENTS)) {
            // The other sessions may be other people's, so a chat is told nothing of them.
            waiting if waiting.is_empty() && !report.waiting_elsewhere.is_empty() => {
                "This session needs no answer from you.".into()
            }
            waiting if waiting.is_empty() => "Nothing waits for you.".into(),
            waiting => format!("**Waiting for you:**{waiting}"),
        },
    );
    text
}

fn subagent(report: &Report, each: &SubagentReport) -> String {
    let SubagentReport { subagent, work } = each;
    let (id, status) = (&subagent.subagent_id, literal(subagent.status.as_str()));
    let spent = wording::spent(work.tokens);
    let mut lines = vec![format!("`{id}` {status}: {} ({spent})", short(&subagent.goal))];
    lines.extend(each.news().map(line));
    if !work.files_changed.is_empty() {
        lines
            .push(format!("Edited: {}", line(&report.short_paths(&work.files_changed).join(", "))));
    }
    let steers = work.steers.iter().rev().take(MAX_STEERS).rev();
    lines.extend(
        steers.map(|each| format!("Steer, {}: {}", each.status.as_str(), short(&each.text))),
    );
    lines.join("\n")
}

fn line(text: &str) -> String {
    literal(&one_line(text, 300))
}
