//! What a task has Hermes do around a subagent's own work: `setup` before it, and `output_schema`
//! and `check` when it claims to be done. The commands run as calls that its model never sees.

use hermes_proto::history::UserKind;
use hermes_proto::subagent::{Status, Verdict};
use hermes_proto::text::{one_line, tail};
use serde::Deserialize;

use super::{At, Tree};
use crate::journal::records::{Duty, Life, OpenCall};
use crate::worktree::NOT_FOUND;

/// Of what a failed command printed, the bytes for the subagent, and those for its entry.
const TOLD: usize = 8000;
const KEPT: usize = 1000;

/// A result of the `terminal` tool.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ran {
    output: String,
    /// Absent or negative if the command did not run to an end.
    exit_code: Option<i32>,
    error: Option<String>,
    status: String,
}

impl Tree {
    /// The agent has replied with no call, and has nothing left to wait for.
    pub(super) fn claim_done(&mut self, at: At) {
        let (has_schema, has_check) =
            (self[at].spec.output_schema.is_some(), self[at].spec.check.is_some());
        // Only a check can show that an agent which ran out of calls was done all the same.
        if !has_check && self.end_with_report(at) {
            return;
        }
        if has_schema && self[at].state.run.output.is_none() {
            self.edit(at).run.owes_validation = true;
        } else if has_check {
            self.begin_duty(at, Duty::Check);
        } else if has_schema {
            self.accept_claim(at, "");
        } else {
            self.conclude(at, Status::Completed, None);
        }
    }

    /// The answer to `Step::Validate`.
    pub(super) fn take_validation(&mut self, at: At, output: Result<String, String>) {
        self.edit(at).run.owes_validation = false;
        match output {
            Ok(json) => {
                self.edit(at).run.output = Some(json);
                self.claim_done(at);
            }
            Err(error) => {
                let how = "the result does not fit its `output_schema`";
                self.reject_claim(at, how, &error, Some("Reply again with nothing but the JSON."));
            }
        }
    }

    pub(super) fn begin_duty(&mut self, at: At, duty: Duty) {
        let tool = duty.name().to_owned();
        let id = format!("{tool}-{}-{}", self[at].spec.id, self.session.view.last_seq);
        let preview = one_line(self[at].spec.command(duty), 200);
        self.edit(at).calls.push(OpenCall {
            id,
            tool,
            preview,
            duty: Some(duty),
            ..OpenCall::default()
        });
    }

    pub(super) fn finish_duty(
        &mut self,
        at: At,
        duty: Duty,
        result: &str,
        setup_advice: Option<String>,
    ) {
        if self[at].state.life != Life::Open {
            return;
        }
        let ran: Ran = serde_json::from_str(result).unwrap_or_default();
        let command =
            format!("the {} `{}`", duty.name(), one_line(self[at].spec.command(duty), 200));
        let blocked = ran.status == "blocked";
        let how = match (&ran.error, ran.exit_code) {
            (Some(error), _) if blocked => {
                let cause = error.trim_start_matches("BLOCKED: ").rsplit_once(". Do not try");
                format!("{command} was not allowed: {}", cause.map_or(&**error, |parts| parts.0))
            }
            (Some(error), _) => format!("{command} failed: {error}"),
            (None, code) => format!("{command} exited with {}", code.unwrap_or(-1)),
        };
        let lacks_output =
            self[at].spec.output_schema.is_some() && self[at].state.run.output.is_none();
        match (duty, ran.error.is_none() && ran.exit_code == Some(0)) {
            (Duty::Setup, true) => self.edit(at).owes_setup = false,
            (Duty::Setup, false) => {
                let error = format!("{how}\n{}", tail(&ran.output, KEPT));
                self.conclude(at, Status::Failed, Some(error.trim_end().into()));
            }
            // A journal of format 1 has no output for a check that was under way.
            (Duty::Check, true) if lacks_output => self.claim_done(at),
            (Duty::Check, true) => self.accept_claim(at, &ran.output),
            (Duty::Check, false) => {
                let output = [Some(ran.output), setup_advice]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("\n");
                if ran.exit_code == Some(NOT_FOUND) {
                    let (program, id) = (&self.program, &self[at].spec.id);
                    let how = format!(
                        "{how}, since it names a program that is not there; `{program} resume {id} --check COMMAND` \
                         replaces it, and `--setup COMMAND` installs what it needs"
                    );
                    return self.reject_claim(at, &how, &output, None);
                }
                let advice =
                    "Mend the cause, not the check, and then give your whole report again.";
                self.reject_claim(at, &how, &output, (!blocked).then_some(advice));
            }
        }
    }

    /// A check is made to be run many times, so it is simply run again. A setup may not be.
    pub(super) fn cut_off_duty(&mut self, at: At, duty: Duty) {
        if duty == Duty::Setup {
            self.edit(at).owes_setup = false;
            let text = format!(
                "[Hermes] The command that prepares your workspace was cut off, and its outcome is \
                 unknown. Check what it did before you rely on it or repeat it:\n{}",
                self[at].spec.command(duty)
            );
            self.enqueue(at, UserKind::Notice, text, true);
        }
    }

    fn accept_claim(&mut self, at: At, output: &str) {
        self.record_verdict(at, true, output);
        self.conclude(at, Status::Completed, None);
    }

    /// Without `advice`, there is nothing that the subagent could do about it.
    fn reject_claim(&mut self, at: At, how: &str, output: &str, advice: Option<&str>) {
        let attempts = self.record_verdict(at, false, output);
        if self.end_with_report(at) {
            return;
        }
        let Some(advice) = advice.filter(|_| attempts <= self[at].spec.check_retries) else {
            return self.conclude(at, Status::Failed, Some(how.into()));
        };
        let text =
            format!("[Hermes] Your task is not done: {how}. {advice}\n{}", tail(output, TOLD));
        self.enqueue(at, UserKind::Notice, text.trim_end().into(), true);
    }

    fn record_verdict(&mut self, at: At, passed: bool, output: &str) -> u32 {
        let (command, output) = (self[at].spec.check.clone(), tail(output, KEPT).to_owned());
        let verdict = &mut self.edit(at).run.verdict;
        let attempts = verdict.as_ref().map_or(0, |verdict| verdict.attempts) + 1;
        *verdict = Some(Box::new(Verdict { command, passed, attempts, output }));
        attempts
    }
}
