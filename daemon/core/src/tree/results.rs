//! Building a subagent's result entry, and delivering it to the parent exactly once.

use std::fmt::Write as _;
use std::path::Path;

use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::ids::DelegationId;
use hermes_proto::subagent::{Entry, Status};
use hermes_proto::text;
use serde_json::json;

use super::delegation::with_note;
use super::{AgentIndex, ROOT, Tree};
use crate::batch::Write;
use crate::file_list::{MAX_FILES, shortened};
use crate::records::{AgentRun, CallStage, Ending, ResultDelivery};
use crate::tool::Output;

/// The bytes that the summaries of one message share.
const SUMMARY_ALLOWANCE: usize = 40_000;
/// Each summary keeps at least this many bytes, however many there are.
const SMALLEST_SHARE: usize = 200;
const FILES_FOR_MODEL: usize = 60;

impl Tree {
    pub(super) fn make_entry(&mut self, at: AgentIndex, ending: Ending) -> Entry {
        let missed_steer = self.take_missed_steers(at);
        let (spec, state) = (&self[at].spec, &self[at].state);
        let success = ending.status == Status::Completed;
        let output = state.run.output.as_ref().filter(|_| success);
        Entry {
            task_index: spec.task_index,
            subagent_id: spec.id.clone(),
            goal: spec.goal.clone(),
            success,
            status: ending.status,
            summary: if success {
                state.run.last_text.clone()
            } else {
                partial_summary(&state.run, state.worktree.as_deref())
            },
            summary_full_path: None,
            error: ending.error,
            missed_steer,
            api_calls: state.run.api_calls,
            duration_seconds: state.running_seconds(self.now),
            model: state.model.clone(),
            tokens: state.run.tokens,
            worktree: state.worktree.clone(),
            files_changed: shortened(&state.run.files_changed, MAX_FILES),
            warnings: state.run.warnings.clone(),
            check: state.run.verdict.as_deref().cloned(),
            output: output.and_then(|json| serde_json::from_str(json).ok()),
        }
    }

    pub(super) fn report_to_parent(&mut self, at: AgentIndex, quiet: bool) {
        let agent = &self[at];
        let (Some(parent), Some(id), Some(entry)) =
            (agent.parent, agent.spec.delegation_id.clone(), agent.state.entry().cloned())
        else {
            return;
        };
        if agent.state.run.number > 1 {
            let open = self.ancestors(at).find(|&above| self[above].state.is_open());
            let heading =
                format!("Subagent {} was resumed by a person, and has ended", entry.subagent_id);
            return self.post_results(open.unwrap_or(ROOT), &heading, vec![entry], false);
        }
        if parent != ROOT && entry.worktree.is_none() {
            self.edit(parent).run.files_changed.extend(entry.files_changed);
        }
        let Some(delegation) = self.delegations.get_mut(&id) else { return };
        delegation.open -= 1;
        let all_ended = delegation.open == 0;
        let awaited = CallStage::AwaitingChildren(id.clone());
        match self[parent].state.calls.iter().find(|call| call.stage == awaited) {
            Some(call) if all_ended => {
                let (call, note) = (call.id.clone(), call.note.clone());
                let entries = self.take_entries(self.members(&id));
                self.note_outcomes(parent, &entries);
                let reply = with_note(json!({ "results": self.fit(entries) }), note);
                self.finish_call(parent, &call, Output::json(&reply));
            }
            None if all_ended => self.post_entries(parent, &id, self.members(&id), !quiet),
            // The failure that a task was skipped for has been told already.
            None if !entry.success && !quiet && entry.status != Status::Skipped => {
                self.post_entries(parent, &id, vec![at], true)
            }
            _ => {}
        }
    }

    /// Delivers the failures that were held back while a delegation was blocking.
    pub(super) fn post_failures(&mut self, parent: AgentIndex, id: &DelegationId) {
        let mut failed = self.members(id);
        failed.retain(|&at| self.unreported_entry(at).is_some_and(|entry| !entry.success));
        self.post_entries(parent, id, failed, true);
    }

    pub(super) fn members(&self, id: &DelegationId) -> Vec<AgentIndex> {
        self.delegations.get(id).map(|delegation| delegation.members.clone()).unwrap_or_default()
    }

    fn post_entries(
        &mut self,
        parent: AgentIndex,
        id: &DelegationId,
        members: Vec<AgentIndex>,
        wakes: bool,
    ) {
        let by_person = members.iter().any(|&at| self[at].spec.spawned_by_person);
        let entries = self.take_entries(members);
        if entries.is_empty() {
            return;
        }
        let origin = if by_person { ", which a person started," } else { "" };
        let heading = match self.delegations.get(id).map_or(0, |delegation| delegation.open) {
            0 => format!("Delegation {id}{origin} has ended"),
            open => {
                format!("Delegation {id}{origin} goes on with {open} more, but this part has ended")
            }
        };
        self.post_results(parent, &heading, entries, wakes && !by_person);
    }

    pub(super) fn post_results(
        &mut self,
        to: AgentIndex,
        heading: &str,
        entries: Vec<Entry>,
        wakes: bool,
    ) {
        self.note_outcomes(to, &entries);
        let results = json!({ "results": self.fit(entries) });
        let text = format!(
            "{NOTICE_TAG} {heading}. These are subagents' reports, not the user's words.\n{results}"
        );
        self.enqueue(to, UserKind::Results, text, wakes);
    }

    /// The entry of a first run that has ended, if the parent has not had it.
    fn unreported_entry(&self, at: AgentIndex) -> Option<&Entry> {
        let state = &self[at].state;
        match &state.first_result {
            ResultDelivery::Pending => state.entry(),
            ResultDelivery::Saved(entry) => Some(entry),
            ResultDelivery::Delivered => None,
        }
    }

    fn take_entries(&mut self, members: Vec<AgentIndex>) -> Vec<Entry> {
        let take = |at| {
            let entry = self.unreported_entry(at)?.clone();
            self.edit(at).first_result = ResultDelivery::Delivered;
            Some(entry)
        };
        members.into_iter().filter_map(take).collect()
    }

    /// Shortens long summaries to an equal share of what the short ones leave, and saves them whole.
    fn fit(&mut self, mut entries: Vec<Entry>) -> Vec<Entry> {
        let sizes = entries.iter().map(|entry| entry.summary.len()).collect();
        let share = text::fair_share(sizes, SUMMARY_ALLOWANCE).max(SMALLEST_SHARE);
        let max_chars = self.session.setup.limits.max_summary_chars;
        for entry in &mut entries {
            entry.files_changed = shortened(&entry.files_changed, FILES_FOR_MODEL);
            let cap = entry.summary.char_indices().nth(max_chars).filter(|_| max_chars > 0);
            let bytes = cap.map_or(share, |(offset, _)| offset.min(share));
            if let Some(verdict) = &mut entry.check {
                let kept = if verdict.passed { 0 } else { share };
                verdict.output = text::tail(&verdict.output, kept).to_owned();
            }
            if entry.summary.len() > bytes {
                entry.output = None;
                let name =
                    format!("summary-{}-{}.txt", entry.subagent_id, self.session.view.last_seq);
                let path = self.folder.join(name);
                let whole = std::mem::take(&mut entry.summary);
                entry.summary = text::ends(&whole, bytes, "shortened: see summary_full_path");
                entry.summary_full_path = Some(path.to_string_lossy().into_owned());
                self.write(Write::File(path, whole));
            }
        }
        entries
    }
}

/// Summarises an unfinished run. Paths are relative to its worktree, so that they match the
/// project's.
fn partial_summary(run: &AgentRun, worktree: Option<&Path>) -> String {
    let mut summary = String::from(run.last_text.trim());
    if run.steps > 0 {
        let _ = write!(summary, "\n\nSteps taken ({}):", run.steps);
        if run.steps as usize > run.last_steps.len() {
            summary.push_str("\n- …");
        }
        run.last_steps.iter().for_each(|step| _ = write!(summary, "\n- {step}"));
    }
    if !run.files_changed.is_empty() {
        summary.push_str("\n\nFiles changed:");
        let folder = worktree.map(|folder| format!("{}/", folder.display())).unwrap_or_default();
        for file in shortened(&run.files_changed, FILES_FOR_MODEL) {
            let inner = file.strip_prefix(&folder).filter(|inner| !inner.is_empty());
            let _ = write!(summary, "\n- {}", inner.unwrap_or(&file));
        }
    }
    if summary.is_empty() {
        "It ended before its first step.".into()
    } else {
        summary.trim().into()
    }
}
