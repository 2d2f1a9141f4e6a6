//! What a worker and a reviewer are told of a card.

use hermes_proto::ids::CardId;
use hermes_proto::kanban::*;
use hermes_proto::text::ends;

use super::diagnostics::why_not;
use super::{Author, CardRecord, CommentRecord, Kanban};
use crate::rendering::quoted;

const MAX_COMMENTS: usize = 30;
const MAX_ATTEMPTS: usize = 10;
const MAX_PARENTS: usize = 50;
const FIELD_BYTES: usize = 4000;
const DIFF_BYTES: usize = 60_000;

const WORKER: &str = "Your report ends the run and moves the card on, so no closing call is needed. \
If you cannot go on without a person, call kanban_block with your question.";

const REVIEWER: &str = "You are its reviewer, and have not seen how the work was made. Judge whether it \
does what the card asks: read it, run it and its tests, and look for what is missing. Nothing that you \
change is kept. Give your verdict with kanban_complete to approve, or with kanban_request_changes, \
saying exactly what must change. A review without one of these calls approves nothing.";

pub fn steer_text(comment: &Comment) -> String {
    format!("A comment on the card, by {}:\n{}", comment.author, comment.body)
}

impl CardRecord {
    pub fn goal(&self) -> String {
        let body = self.view.body.as_deref().unwrap_or_default();
        format!("{}\n\n{body}", self.view.title).trim_end().to_owned()
    }

    /// What a model that plans the card is told besides its goal.
    pub fn planning_briefing(&self, split: bool) -> Option<String> {
        let check = self.check_of_parts().filter(|_| split);
        let check = check.map(|check| format!("`{check}` must pass at the end of every task."));
        Some(join([check, comments(self.comments.iter())])).filter(|text| !text.is_empty())
    }

    /// The comments that a run which begins now is told, from this index on.
    fn comments_from(&self, start: usize) -> &[CommentRecord] {
        let end = self.open_run().map_or(self.comments.len(), |(_, open)| open.told);
        self.comments.get(start..end).unwrap_or_default()
    }
}

impl Kanban {
    /// What a new worker is told besides the card's goal.
    pub fn briefing(&self, id: &CardId) -> String {
        let card = &self[id];
        let ended = Vec::from_iter(card.runs_of(RunRole::Work).filter(|it| it.ended_at.is_some()));
        let attempts = ended[ended.len().saturating_sub(MAX_ATTEMPTS)..].iter().map(|run| {
            let (profile, said) = (run.profile.as_deref().unwrap_or(PERSON), &run.summary);
            let texts = [&run.error, said].into_iter().flatten().map(|text| short(text));
            format!("{profile}, {}: {}", run.status, Vec::from_iter(texts).join("\n"))
        });
        let carried = card.holder.as_ref().filter(|_| card.view.unlanded).map(|_| {
            "The earlier work on this card is in your files. Mend any conflict markers in it."
                .into()
        });
        let failed = card.view.landing.as_ref().filter(|landing| landing.status.is_failure());
        join([
            Some(format!(
                "Your task is the card {id} of the board `{}`. {WORKER}",
                card.view.board
            )),
            self.parents(card),
            section("Earlier attempts", attempts),
            carried,
            failed.map(|landing| format!("It did not land: {}", short(&why_not(landing)))),
            attachments(card),
            comments(card.comments_from(0).iter()),
        ])
    }

    /// The message with which the author goes on.
    pub fn message_to_author(&self, id: &CardId, author: &Author) -> String {
        let card = &self[id];
        let last = card.runs_of(RunRole::Work).rfind(|run| run.ended_at.is_some());
        let own = |comment: &CommentRecord| {
            card.runs_of(RunRole::Work).any(|run| Some(run.id) == comment.run)
        };
        let has_waited = last.is_some_and(|run| run.outcome == Some(RunOutcome::Blocked));
        join([
            Some(format!(
                "The card {id} is yours again. Carry on, and give your whole report anew."
            )),
            last.and_then(|run| run.error.as_deref())
                .map(|error| format!("Your last run failed: {}", short(error))),
            has_waited.then(|| "It was blocked, and no longer is.".into()),
            self.parents(card).filter(|_| has_waited),
            attachments(card),
            comments(card.comments_from(author.told).iter().filter(|comment| !own(comment))),
        ])
    }

    /// What a reviewer is told besides the card's goal. It holds nothing of the author's history.
    pub fn review_briefing(&self, id: &CardId, diff: &str) -> String {
        let card = &self[id];
        let work = card.runs_of(RunRole::Work).next_back();
        let check = work.and_then(|run| run.check.as_ref()).map(|verdict| {
            let (command, output) =
                (verdict.command.as_deref().unwrap_or_default(), &verdict.output);
            let how = if verdict.passed { "passed" } else { "failed" };
            format!("## Check\n`{command}` {how}, and printed:\n{}", quoted(output))
        });
        let changes = match diff.trim().is_empty() {
            // Then the report is all that the card has made.
            true => {
                let report = card.last_report().and_then(|run| run.summary.as_deref());
                let report = ends(report.unwrap_or_default(), DIFF_BYTES, "shortened");
                format!(
                    "## The work\nNo change to a file is known. Its result is:\n{}",
                    quoted(&report)
                )
            }
            false => {
                let diff = ends(diff, DIFF_BYTES, "shortened; read the files");
                format!("## The work\nIt is in your files. This is its diff:\n{}", quoted(&diff))
            }
        };
        join([
            Some(format!("The card {id} has been worked on. {REVIEWER}")),
            attachments(card),
            comments(card.comments_from(0).iter()),
            check,
            Some(changes),
        ])
    }

    fn parents(&self, card: &CardRecord) -> Option<String> {
        let parents = card.view.parents.iter().filter_map(|id| self.cards.get(id));
        let more = card.view.parents.len().saturating_sub(MAX_PARENTS);
        let more = (more > 0).then(|| format!("kanban_show lists {more} more."));
        let results = parents.take(MAX_PARENTS).map(|parent| {
            let (view, report) = (&parent.view, parent.last_report());
            let summary = report.and_then(|run| run.summary.as_ref()).or(view.result.as_ref());
            let metadata = report.and_then(|run| run.metadata.as_ref());
            let folder = view.workspace_path.as_ref();
            let folder = folder.filter(|_| view.workspace_kind != WorkspaceKind::Worktree);
            let files = parent.attachments.iter().map(|file| file.stored_path.display());
            let lines = [
                Some(format!("{} ({}): {}", view.id, view.status, view.title)),
                summary.map(|summary| quoted(&short(summary))),
                metadata.map(|metadata| format!("Metadata: {}", short(&metadata.to_string()))),
                folder.map(|folder| format!("Its folder: {}", folder.display())),
            ];
            let files = files.map(|file| format!("Attached: {file}"));
            Vec::from_iter(lines.into_iter().flatten().chain(files)).join("\n")
        });
        section("The cards that this one comes after", results.chain(more))
    }
}

fn attachments(card: &CardRecord) -> Option<String> {
    section("Attachments", card.attachments.iter().map(|it| it.stored_path.display().to_string()))
}

fn comments<'a>(all: impl Iterator<Item = &'a CommentRecord>) -> Option<String> {
    let all = Vec::from_iter(all);
    let skipped = all.len().saturating_sub(MAX_COMMENTS);
    let more = (skipped > 0).then(|| format!("kanban_show has {skipped} earlier ones."));
    let sizes = all[skipped..].iter().map(|comment| comment.view.body.len()).collect();
    let share = hermes_proto::text::fair_share(sizes, DIFF_BYTES);
    let shown = all[skipped..].iter().map(|CommentRecord { view, .. }| {
        format!("{}: {}", view.author, ends(&view.body, share, "shortened; see kanban_show"))
    });
    section("Comments", more.into_iter().chain(shown))
}

fn short(text: &str) -> String {
    ends(text, FIELD_BYTES, "shortened; see kanban_show")
}

fn section(heading: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let items = String::from_iter(items.map(|item| format!("\n- {}", item.replace('\n', "\n  "))));
    (!items.is_empty()).then(|| format!("## {heading}{items}"))
}

fn join(sections: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
}
