//! What a runner reports, and what becomes of it.

use std::collections::BTreeSet;

use hermes_proto::event::{BlockedBy, Body};
use hermes_proto::history::{
    AssistantMessage, Message, NOTICE_TAG, ToolMessage, UserKind, UserMessage,
};
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Status, Tokens};

use super::loops::{digest, sleeps};
use super::{AgentIndex, ROOT, Tree};
use crate::batch::Write;
use crate::records::{CallStage, OpenCall, RunnerState};
use crate::shell_state::ProcessIdentity;
use crate::spend::Charge;
use crate::step::{Compaction, Step, StepReport};
use crate::tool::{Output, ToolResult};

/// How many of its last steps an unfinished agent's summary names.
const STEPS_KEPT: usize = 12;

impl Tree {
    /// Records a finished step and returns the runner's next.
    pub fn report(&mut self, agent: &AgentId, report: StepReport, bill: Option<Charge>) -> Step {
        let Some(at) = self.find(agent).ok().filter(|&at| self[at].state.is_busy()) else {
            return Step::Park;
        };
        let open = self[at].state.is_open();
        self.edit(at).runner = RunnerState::Parked;
        let shows_cost = open
            && matches!(
                report,
                StepReport::Replied { .. } | StepReport::Flawed { .. } | StepReport::Compacted(_)
            );
        self.settle_reservation(at, bill, !shows_cost);
        if matches!(
            report,
            StepReport::Replied { .. } | StepReport::Flawed { .. } | StepReport::Failed { .. }
        ) && let Some(route) = self[at].state.stall().map(|stall| stall.route.clone())
        {
            self.end_stall(&route);
        }
        match report {
            StepReport::CallDone { id, output } => self.finish_call(at, &id, output),
            StepReport::HooksRan(occasion, outcome) => self.take_hooks(at, &occasion, outcome),
            // A reply that lost the race with a stop was paid for, but is not acted on.
            StepReport::Replied { tokens, .. } | StepReport::Flawed { tokens, .. } if !open => {
                self.count_request(at, tokens)
            }
            _ if !open => {}
            StepReport::NewEpoch(epoch) => {
                self.edit(at).model = epoch.model.clone();
                self.write(Write::Epoch(agent.clone(), epoch));
            }
            StepReport::Compacted(compaction) => self.take_compaction(at, *compaction),
            StepReport::SecretsMissing(names) => self.tell_missing(at, names),
            StepReport::RulesFound(texts) => texts
                .into_iter()
                .for_each(|text| self.deliver(at, UserMessage::new(UserKind::Notice, text))),
            StepReport::Retrying { attempt, wait_seconds, error } => {
                self.emit(at, Body::ModelRetry { attempt, wait_seconds, error });
            }
            StepReport::Replied { message, reasoning, previews, tokens } => {
                self.take_reply(at, message, reasoning, previews, tokens);
            }
            StepReport::Flawed { message, flaw, follows_work, tokens } => {
                self.take_flawed_reply(at, message, flaw, follows_work, tokens);
            }
            StepReport::Failed { error, partial_text } => {
                if let Some(text) = partial_text {
                    self.edit(at).run.last_text = text;
                }
                self.conclude(at, Status::Failed, Some(error));
            }
            StepReport::Validated(output) => self.take_validation(at, output),
            StepReport::CallDelegates { id, request } => self.delegate(at, &id, request),
            StepReport::CallAsks { id, question, unguarded } => {
                self.ask(at, &id, question, unguarded)
            }
            StepReport::CallPaused { id, pause } => {
                if let Some(call) = self.call_mut(at, &id) {
                    call.stage = CallStage::Pending;
                }
                self.pause_agent(at, &pause);
            }
            StepReport::Blocked(pause) => _ = self.pause_subtree(ROOT, &pause),
            StepReport::Stalled { route, pause } => self.stall(at, route, pause),
            StepReport::Capped(Some(text)) => self.edit(at).run.last_text = text,
            StepReport::Capped(None) | StepReport::Yielded => {}
        }
        self.reporter = Some((at, Step::Park));
        self.advance_all();
        self.reporter.take().map_or(Step::Park, |(_, step)| step)
    }

    /// The running call is about to have an effect. False if it must not, as its agent was stopped.
    pub fn begin_call(
        &mut self,
        agent: &AgentId,
        id: &str,
        process: Option<ProcessIdentity>,
    ) -> bool {
        let open = self.find_open(agent);
        let Some((at, call)) = open.and_then(|at| Some((at, self.call_mut(at, id)?))) else {
            return false;
        };
        call.stage = CallStage::Started(process.clone());
        if let Some(process) = process {
            self.write(Write::ProcessStarted(self[at].spec.id.clone(), process));
        }
        true
    }

    /// Sends an agent a notice from one of its background processes.
    pub fn notify(&mut self, agent: &AgentId, text: String, wakes: bool) {
        if let Ok(at) = self.find(agent)
            && (self[at].state.is_open() || self[at].state.is_idle())
        {
            let is_over = at == ROOT && self.is_over_for_good();
            self.enqueue(at, UserKind::Notice, text, wakes && !is_over);
        }
    }

    pub fn note_withheld_exports(&mut self, agent: &AgentId, names: BTreeSet<String>) {
        if let Ok(at) = self.find(agent) {
            self.edit(at).withheld_exports = names;
        }
    }

    pub(super) fn count_request(&mut self, at: AgentIndex, tokens: Tokens) {
        let state = self.edit(at);
        state.run.api_calls += 1;
        state.since_message.api_calls += u32::from(at == ROOT);
        self.edit_session().had_reply = true;
        self.note_context(at, tokens.total());
    }

    fn note_context(&mut self, at: AgentIndex, tokens: u64) {
        self.edit(at).context_tokens = tokens;
        if at == ROOT {
            self.edit_session().view.context_tokens = tokens;
        }
    }

    fn take_compaction(&mut self, at: AgentIndex, compaction: Compaction) {
        let Compaction { epoch, clipped, tokens_before, tokens_after, spent, summary_error } =
            compaction;
        self.note_compaction_for_hooks(at);
        self.edit(at).needs_compaction = false;
        self.note_context(at, tokens_after);
        clipped.into_iter().for_each(|(path, text)| self.write(Write::File(path, text)));
        self.write(Write::Epoch(self[at].spec.id.clone(), epoch));
        self.write(Write::CompactFileViews(self[at].spec.id.clone()));
        self.emit(
            at,
            Body::Compacted { tokens_before, tokens_after, tokens: spent, summary_error },
        );
    }

    fn take_reply(
        &mut self,
        at: AgentIndex,
        reply: AssistantMessage,
        reasoning: String,
        previews: Vec<String>,
        tokens: Tokens,
    ) {
        self.count_request(at, tokens);
        let calls = reply.tool_calls.iter().zip(previews).map(|(call, preview)| OpenCall {
            id: call.id.clone(),
            tool: call.name.clone(),
            preview,
            digest: digest((&call.name, &call.arguments)),
            sleeps: sleeps(call),
            ..OpenCall::default()
        });
        let unread_results = self[at].has_unread_results();
        let state = self.edit(at);
        state.calls = calls.collect();
        let calls_tools = !state.calls.is_empty();
        state.lifecycle.set_needs_request(calls_tools || unread_results);
        state.run.unseen_steers.clear();
        state.run.flawed_replies = 0;
        state.run.note_text(&reply.text);
        let (text, tool_calls) = (reply.text.clone(), reply.tool_calls.clone());
        self.emit(at, Body::AssistantMessage { text, tool_calls, tokens, reasoning });
        self.append(at, Message::Assistant(reply));
        if !calls_tools
            && (self.ends_without_subagents(at) || (self[at].live_below == 0 && !unread_results))
        {
            self.warn_of_wait(at);
            self.verify_completion(at);
        }
    }

    pub(super) fn call_mut(&mut self, at: AgentIndex, id: &str) -> Option<&mut OpenCall> {
        self.edit(at).calls.iter_mut().find(|call| call.id == id)
    }

    /// Gives a call its one result.
    pub(super) fn finish_call(&mut self, at: AgentIndex, id: &str, mut output: Output) {
        let Some(index) = self[at].state.calls.iter().position(|call| call.id == id) else {
            return;
        };
        if self[at].state.calls[index].asks_in_place {
            self.withdraw_approval(at);
        }
        let ran = self[at].state.calls[index].announced;
        self.announce_call(at, index);
        let (text, failed) = (output.text(), output.failed());
        let call = self.close_call(at, index, &mut output, text.clone());
        let Output { result, files_changed, shell, todos, images, accesses, advice, .. } = output;
        if let Some(task_command) = call.task_command {
            return self.finish_task_command(at, task_command, result, advice);
        }
        let state = self.edit(at);
        if let Some(shell) = shell {
            state.shell = shell;
        }
        if let Some(todos) = todos {
            state.todos = todos;
        }
        let run = &mut state.run;
        run.files_changed.extend(files_changed);
        run.last_command_failed = matches!(&result, ToolResult::Command(it) if it.exit_code != 0);
        if ran {
            run.steps += 1;
            run.last_steps.push_back(format!("{}: {}", call.tool, call.preview));
            if run.last_steps.len() > STEPS_KEPT {
                run.last_steps.pop_front();
            }
        }
        if self[at].state.is_open() {
            self.watch_for_loop(at, &call, &result, &text);
        }
        let message = ToolMessage { call_id: call.id, tool: call.tool, text, failed, images };
        self.append(at, Message::Tool(message));
        for access in accesses {
            self.write(Write::FileAccess(self[at].spec.id.clone(), access));
        }
    }

    /// Takes a call off the open ones, and announces its result.
    pub(super) fn close_call(
        &mut self,
        at: AgentIndex,
        index: usize,
        output: &mut Output,
        result: String,
    ) -> OpenCall {
        let call = self.edit(at).calls.remove(index);
        let (call_id, tool, preview) = (call.id.clone(), call.tool.clone(), call.preview.clone());
        let (failed, edits) = (output.failed(), std::mem::take(&mut output.edits));
        let blocked_by = match output.result {
            ToolResult::Blocked { by, .. } => Some(by),
            _ => output.refused.then_some(BlockedBy::Rule),
        };
        blocked_by.into_iter().for_each(|by| self.note_denied(at, &call, by));
        self.emit(
            at,
            Body::ToolFinished { call_id, tool, preview, result, failed, blocked_by, edits },
        );
        call
    }

    fn tell_missing(&mut self, at: AgentIndex, names: BTreeSet<String>) {
        let text = if names.is_empty() {
            format!("{NOTICE_TAG} The secret variables that were missing are set again.")
        } else {
            let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
            format!(
                "{NOTICE_TAG} Secret variables are never saved, and a restart lost these: {names}. \
                 Commands run without them until a terminal that has them reconnects."
            )
        };
        self.edit(at).told_missing = names;
        self.deliver(at, UserMessage::new(UserKind::Notice, text));
    }
}
