//! What a prompt may require of the root: a check, a schema, and limits on model calls and
//! tools. They are kept in the root's spec, as a task's are in a subagent's, until the session is
//! quiet.

use std::sync::Arc;

use hermes_proto::error::{Error, Kind};
use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::session::Requirements;
use hermes_proto::subagent::Status;
use hermes_proto::tool_rule::{RuleEffect, ToolRule};

use super::{AgentIndex, ROOT, Tree};
use crate::batch::Write;
use crate::records::{AgentSpec, Checkpoint};

impl Tree {
    pub fn check_requirements(
        &self,
        requirements: &Requirements,
        is_queued: bool,
    ) -> Result<(), Error> {
        if is_queued {
            return Err(Error::invalid("a prompt with requirements cannot wait for the next turn"));
        }
        if requirements.check.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(Error::invalid("the check is empty; `true` is one that always succeeds"));
        }
        if requirements.max_turns == Some(0) {
            return Err(Error::invalid("max_turns must be at least 1"));
        }
        if self[ROOT].state.calls.iter().any(|call| call.task_command.is_some()) {
            let message = "an earlier prompt's check is running; wait for it, or stop the turn";
            return Err(Error::new(Kind::WrongState, message));
        }
        Ok(())
    }

    /// Sets the requirements of the prompt that has just been queued, and tells the model.
    pub fn require(&mut self, requirements: &Requirements) {
        let Requirements { check, output_schema, check_retries, .. } = requirements;
        let check = check.as_ref().map(|command| {
            format!("When you finish, this is run in your workspace and must succeed:\n{command}")
        });
        let schema = output_schema.as_ref().map(|schema| {
            format!("Your last reply must be nothing but JSON that fits this schema:\n{schema}")
        });
        let told = Vec::from_iter(check.into_iter().chain(schema));
        if !told.is_empty() {
            self.enqueue(
                ROOT,
                UserKind::Notice,
                format!("{NOTICE_TAG} {}", told.join("\n\n")),
                false,
            );
        }
        // A person who watches can stop the turn, and the limits on calls and spending still hold.
        let usual =
            if self.session.oneshot { self.session.setup.limits.check_retries } else { u32::MAX };
        let check_retries = check_retries.or(Some(usual));
        self.set_requirements(Requirements { check_retries, ..requirements.clone() });
        let run = &mut self.edit(ROOT).run;
        (run.verdict, run.output) = (None, None);
    }

    /// Whether the agent may end while its subagents work. A check or a schema is about all of the
    /// work, so a root that has one waits, as a subagent does.
    pub(super) fn ends_without_subagents(&self, at: AgentIndex) -> bool {
        at == ROOT && !self.has_requirements()
    }

    pub(super) fn has_requirements(&self) -> bool {
        let spec = &self[ROOT].spec;
        spec.check.is_some() || spec.output_schema.is_some() || spec.max_iterations > 0
    }

    /// The most model calls of one turn, if no budget takes the place of that limit.
    pub(super) fn root_call_limit(&self) -> u32 {
        match self[ROOT].spec.max_iterations {
            0 => self.session.setup.limits.max_turns,
            chosen => chosen,
        }
    }

    /// Puts the verdict of a turn that has ended into the outcome.
    pub(super) fn settle_requirements(&mut self, status: Status) {
        let run = &self[ROOT].state.run;
        let output = run.output.as_deref().filter(|_| status == Status::Completed);
        let output = output.and_then(|json| serde_json::from_str(json).ok());
        let check = run.verdict.as_deref().cloned();
        (self.session.outcome.check, self.session.outcome.output) = (check, output);
        // A queued prompt is new work, while a notice or a correction goes on with this.
        let goes_on = status == Status::Completed && self[ROOT].state.queued.is_empty();
        if goes_on || !self.has_requirements() {
            return;
        }
        // The results of subagents would start another turn, and its ending would hide this one.
        if self.session.oneshot && !matches!(status, Status::Completed | Status::Interrupted) {
            self.mute_inbox(ROOT);
            self.stop_descendants(ROOT, &format!("its session's turn ended ({status})"));
        }
        if !self[ROOT].has_waking_message() {
            self.drop_requirements();
        }
    }

    pub(super) fn drop_requirements(&mut self) {
        if self.has_requirements() {
            self.set_requirements(Requirements::default());
        }
    }

    /// Binds the root to a custom command's rules as well.
    pub(super) fn restrict_tools(&mut self, rules: &[ToolRule]) {
        let mut all = [&*self[ROOT].spec.tool_rules, rules].concat();
        // The last rule that matches decides, and a later prompt must not weaken a denial.
        all.sort_by_key(|rule| rule.effect == RuleEffect::Deny);
        self.set_tool_rules(all);
    }

    pub(super) fn set_tool_rules(&mut self, tool_rules: Vec<ToolRule>) {
        if tool_rules != self[ROOT].spec.tool_rules {
            self.set_root_spec(AgentSpec { tool_rules, ..(*self[ROOT].spec).clone() });
        }
    }

    /// Records the root as its new turn begins.
    pub(super) fn save_checkpoint(&mut self) {
        let (spec, state) = (&self[ROOT].spec, &self[ROOT].state);
        let requirements = self.has_requirements().then(|| Requirements {
            check: spec.check.clone(),
            output_schema: spec.output_schema.clone(),
            check_retries: Some(spec.check_retries),
            max_turns: Some(spec.max_iterations).filter(|&limit| limit > 0),
        });
        let read_only = self.session.view.read_only;
        let checkpoint = Checkpoint { requirements, read_only, ..Checkpoint::of(state) };
        if checkpoint != Checkpoint::default() {
            self.write(Write::Checkpoint(state.run.start_seq, Box::new(checkpoint)));
        }
    }

    fn set_requirements(&mut self, requirements: Requirements) {
        self.set_root_spec(self[ROOT].spec.with_requirements(requirements));
    }

    pub(super) fn set_root_spec(&mut self, spec: AgentSpec) {
        self[ROOT].spec = Arc::new(spec);
        self.write(Write::AgentSpec(self[ROOT].spec.clone()));
        self.edit(ROOT).needs_new_runner = true;
    }
}

impl AgentSpec {
    /// A root's spec with these requirements in place of its own.
    pub(super) fn with_requirements(&self, requirements: Requirements) -> Self {
        let Requirements { check, output_schema, check_retries, max_turns } = requirements;
        Self {
            has_default_limit: check.is_some() && max_turns.is_none(),
            max_iterations: max_turns.unwrap_or(0),
            check,
            output_schema,
            check_retries: check_retries.unwrap_or(0),
            ..self.clone()
        }
    }
}
