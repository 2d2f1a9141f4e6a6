//! What a task has Hermes do around a subagent's own work: `setup` before it, and `output_schema`
//! and `check` when it claims to be done. The commands run as calls that its model never sees.

use hermes_proto::hint::HERMES;
use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::subagent::{Status, Verdict};
use hermes_proto::text::{one_line, tail};

use super::{AgentIndex, ROOT, Tree};
use crate::records::{OpenCall, TaskCommand};
use crate::tool::{CommandResult, NOT_FOUND, ToolResult};

/// Of what a failed command printed, the bytes for the subagent, and those for its entry.
const OUTPUT_FOR_MODEL: usize = 8000;
const OUTPUT_KEPT: usize = 1000;

impl Tree {
    /// Verifies the work of an agent that has replied with no call and has nothing left to wait
    /// for.
    pub(super) fn verify_completion(&mut self, at: AgentIndex) {
        // The requirements may be those of a prompt that the root has yet to read.
        if at == ROOT && self.has_requirements() && self[ROOT].has_waking_message() {
            return;
        }
        if self.awaits_processes(at) || self.awaits_stop_hooks(at) {
            return;
        }
        let (has_schema, has_check) =
            (self[at].spec.output_schema.is_some(), self[at].spec.check.is_some());
        // Only a check can show that an agent which ran out of calls was done all the same.
        if !has_check && self.end_with_report(at) {
            return;
        }
        if has_schema && self[at].state.run.output.is_none() {
            self.edit(at).run.needs_validation = true;
        } else if has_check {
            self.begin_task_command(at, TaskCommand::Check);
        } else if has_schema {
            self.accept_completion(at, "");
        } else {
            self.conclude(at, Status::Completed, None);
        }
    }

    /// The answer to `Step::Validate`.
    pub(super) fn take_validation(&mut self, at: AgentIndex, output: Result<String, String>) {
        self.edit(at).run.needs_validation = false;
        match output {
            Ok(json) => {
                self.edit(at).run.output = Some(json);
                self.verify_completion(at);
            }
            Err(error) => {
                let how = "the result does not fit its `output_schema`";
                self.reject_completion(
                    at,
                    how,
                    &error,
                    Some("Reply again with nothing but the JSON."),
                );
            }
        }
    }

    pub(super) fn begin_task_command(&mut self, at: AgentIndex, task_command: TaskCommand) {
        let tool = task_command.name().to_owned();
        let id = format!("{tool}-{}-{}", self[at].spec.id, self.session.view.last_seq);
        let preview = one_line(self[at].spec.command(task_command), 200);
        self.edit(at).calls.push(OpenCall {
            id,
            tool,
            preview,
            task_command: Some(task_command),
            ..OpenCall::default()
        });
    }

    pub(super) fn finish_task_command(
        &mut self,
        at: AgentIndex,
        task_command: TaskCommand,
        result: ToolResult,
        setup_advice: Option<String>,
    ) {
        if !self[at].state.is_open() {
            return;
        }
        if matches!(&result, ToolResult::Command(ran) if ran.cut_off) {
            return self.cut_off_task_command(at, task_command);
        }
        let (spec, name) = (&self[at].spec, task_command.name());
        let command = match (task_command, spec.check_description()) {
            (TaskCommand::Check, Some(description)) => format!("the {name} ({description})"),
            _ => format!("the {name} `{}`", one_line(spec.command(task_command), 200)),
        };
        let blocked = matches!(result, ToolResult::Blocked { .. });
        let not_run = || CommandResult { exit_code: -1, ..CommandResult::default() };
        let (how, ran) = match result {
            ToolResult::Command(ran) => match &ran.error {
                Some(error) => (format!("{command} failed: {error}"), ran),
                None => (format!("{command} exited with {}", ran.exit_code), ran),
            },
            ToolResult::Blocked { cause, .. } => {
                (format!("{command} was not allowed: {cause}"), not_run())
            }
            ToolResult::Error(error) => (format!("{command} failed: {error}"), not_run()),
            ToolResult::Fields { .. } => (format!("{command} gave no exit code"), not_run()),
        };
        let lacks_output =
            self[at].spec.output_schema.is_some() && self[at].state.run.output.is_none();
        match (task_command, ran.error.is_none() && ran.exit_code == 0) {
            (TaskCommand::Setup, true) => self.edit(at).needs_setup = false,
            (TaskCommand::Setup, false) => {
                let error = format!("{how}\n{}", tail(&ran.output, OUTPUT_KEPT));
                self.conclude(at, Status::Failed, Some(error.trim_end().into()));
            }
            // A journal of format 1 has no output for a check that was under way.
            (TaskCommand::Check, true) if lacks_output => self.verify_completion(at),
            (TaskCommand::Check, true) => self.accept_completion(at, &ran.output),
            (TaskCommand::Check, false) => {
                let output = [Some(ran.output), setup_advice]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("\n");
                if ran.exit_code == NOT_FOUND {
                    let id = &self[at].spec.id;
                    let mut how = format!("{how}, since it names a program that is not there");
                    if at != ROOT {
                        how += &format!(
                            "; `{HERMES} resume {id} --check COMMAND` replaces it, and \
                             `--setup COMMAND` installs what it needs"
                        );
                    }
                    return self.reject_completion(at, &how, &output, None);
                }
                let advice = "Fix the cause, not the check, and then give your whole report again.";
                self.reject_completion(at, &how, &output, (!blocked).then_some(advice));
            }
        }
    }

    /// Handles a command that a crash cut off. A check is simply run again, but a setup may not be
    /// safe to repeat.
    pub(super) fn cut_off_task_command(&mut self, at: AgentIndex, task_command: TaskCommand) {
        if task_command == TaskCommand::Setup {
            self.edit(at).needs_setup = false;
            let text = format!(
                "{NOTICE_TAG} The command that prepares your workspace was cut off, and its outcome is \
                 unknown. Check what it did before you rely on it or repeat it:\n{}",
                self[at].spec.command(task_command)
            );
            self.enqueue(at, UserKind::Notice, text, true);
        }
    }

    fn accept_completion(&mut self, at: AgentIndex, output: &str) {
        self.record_verdict(at, true, output);
        self.conclude(at, Status::Completed, None);
    }

    /// Sends the failure back with `advice`. Without advice the subagent cannot fix it, and fails.
    fn reject_completion(&mut self, at: AgentIndex, how: &str, output: &str, advice: Option<&str>) {
        let attempts = self.record_verdict(at, false, output);
        if self.end_with_report(at) {
            return;
        }
        let Some(advice) = advice.filter(|_| attempts <= self[at].spec.check_retries) else {
            return self.conclude(at, Status::Failed, Some(how.into()));
        };
        let how = how.trim_end_matches('.');
        let text = format!(
            "{NOTICE_TAG} Your task is not done: {how}. {advice}\n{}",
            crate::rendering::quoted(tail(output, OUTPUT_FOR_MODEL))
        );
        self.enqueue(at, UserKind::Notice, text.trim_end().into(), true);
    }

    fn record_verdict(&mut self, at: AgentIndex, passed: bool, output: &str) -> u32 {
        let (command, output) = (self[at].spec.check.clone(), tail(output, OUTPUT_KEPT).to_owned());
        let verdict = &mut self.edit(at).run.verdict;
        let attempts = verdict.as_ref().map_or(0, |verdict| verdict.attempts) + 1;
        *verdict = Some(Box::new(Verdict { command, passed, attempts, output }));
        attempts
    }
}
