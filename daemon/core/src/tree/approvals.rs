//! Calls that wait for a person to approve a destructive command or to answer a question.

use hermes_proto::error::{Error, Kind};
use hermes_proto::event::{BlockedBy, Body};
use hermes_proto::ids::{AgentId, ApprovalId};
use hermes_proto::session::{Approval, ApprovalKind, ApprovalPolicy, Decision};
use serde_json::json;

use super::{AgentIndex, Effect, ROOT, Tree};
use crate::batch::Write;
use crate::records::CallStage;
use crate::tool::{Answer, LEAVE_SANDBOX, Output, Question, ToolResult};

impl Tree {
    /// Answers an approval; the first answer wins. Returns it, with the rules that the call
    /// matched.
    pub fn respond(
        &mut self,
        id: &ApprovalId,
        decision: Decision,
        text: Option<&str>,
    ) -> Result<(Decision, Vec<String>), Error> {
        let Some((at, approval)) = self.waiting().into_iter().find(|(_, a)| a.approval_id == *id)
        else {
            let message = format!("{id} is no longer waiting: it was answered, or its agent ended");
            return Err(Error::new(Kind::Ended, message));
        };
        let text = text.map(str::trim).filter(|text| !text.is_empty());
        let denied =
            |cause: String| Some(Output::blocked(self.asking_tool(at), BlockedBy::Person, cause));
        let output = match (approval.kind, decision, text) {
            (ApprovalKind::Command, Decision::Deny, None) => denied("a person denied it".into()),
            (ApprovalKind::Command, Decision::Deny, Some(reason)) => {
                denied(format!("a person denied it, saying: {reason}"))
            }
            (ApprovalKind::Command, ..) => None,
            (ApprovalKind::Question, _, Some(answer)) => Some(answered(&approval, answer)),
            (ApprovalKind::Question, Decision::Deny, None) => {
                Some(answered(&approval, "[The person declined to answer. Decide by yourself.]"))
            }
            (ApprovalKind::Question, _, None) => {
                return Err(Error::invalid(format!("{id} is a question; give the answer as text")));
            }
        };
        self.resolve(at, Some(decision), text, output);
        if matches!(decision, Decision::Session | Decision::Always) {
            self.edit_session().allowed_rules.extend(approval.rules.clone());
            self.allow_covered_calls();
        }
        Ok((decision, approval.rules))
    }

    /// Asks on behalf of a call that has already started. If true, an `Effect::Answer` follows.
    pub fn ask_in_place(
        &mut self,
        agent: &AgentId,
        call: &str,
        question: Question,
        unguarded: bool,
    ) -> bool {
        let open = self.find_open(agent);
        let Some((at, open)) = open.and_then(|at| Some((at, self.call_mut(at, call)?))) else {
            return false;
        };
        open.asks_in_place = true;
        self.ask(at, call, question, unguarded);
        true
    }

    /// Takes back what a started call has asked. If true, an `Effect::Answer` follows.
    pub fn withdraw_in_place(&mut self, agent: &AgentId, call: &str) -> bool {
        let Some(at) = self.find_open(agent) else { return false };
        let is_waiting = self.call_mut(at, call).is_some_and(|open| {
            open.asks_in_place && matches!(open.stage, CallStage::AwaitingPerson(_))
        });
        if is_waiting {
            self.withdraw_approval(at);
        }
        is_waiting
    }

    pub(super) fn ask(&mut self, at: AgentIndex, call: &str, question: Question, unguarded: bool) {
        let Question { kind, command, reason, rules, choices } = question;
        let approval = Box::new(Approval {
            approval_id: ApprovalId::random(),
            session_id: self.session.id().clone(),
            agent_id: self[at].spec.id.clone(),
            kind,
            command,
            reason,
            rules,
            choices,
            requested_at: self.now,
        });
        let policy = self.session.view.approval_policy;
        let tool = self[at].state.calls.iter().find(|open| open.id == call).map(|open| &*open.tool);
        let refusal = match kind {
            ApprovalKind::Command
                if leaves_sandbox(&approval)
                    && (unguarded || policy != ApprovalPolicy::Ask)
                    && !self.covers(&approval) =>
            {
                let cause = format!(
                    "leaving the sandbox takes a person's approval, and this session asks for none. \
                     The person can run it, use --approvals ask, or add `{}` to command_allowlist",
                    approval.rules[0]
                );
                Some(Output::blocked(tool.unwrap_or_default(), BlockedBy::Policy, cause))
            }
            ApprovalKind::Question if self.session.oneshot => {
                Some(answered(&approval, "[Nobody is there to answer. Decide by yourself.]"))
            }
            ApprovalKind::Command if approval.rules.is_empty() => {
                self.refusal_without_a_person(at, call, &approval.reason)
            }
            ApprovalKind::Command if policy == ApprovalPolicy::Deny && !self.covers(&approval) => {
                Some(Output::blocked(
                    tool.unwrap_or_default(),
                    BlockedBy::Policy,
                    format!(
                        "it needs approval ({}), and this session's policy is to deny. \
                     The person can allow it with --yolo or --approvals ask",
                        approval.reason
                    ),
                ))
            }
            _ => None,
        };
        if let Some(output) = refusal {
            return self.decide(at, call, Some(output), None);
        }
        let has_rules = kind == ApprovalKind::Command && !approval.rules.is_empty();
        let covered = self.covers(&approval) || (unguarded && has_rules);
        if covered {
            self.decide(at, call, None, None);
        } else if let Some(open) = self.call_mut(at, call) {
            open.stage = CallStage::AwaitingPerson(approval.clone());
            self.write(Write::Ask(approval.clone()));
            self.emit(at, Body::ApprovalRequested { approval });
        }
    }

    /// Approves the waiting commands that the policy or the allowed rules now cover.
    pub(super) fn allow_covered_calls(&mut self) {
        for (at, approval) in self.waiting() {
            if self.covers(&approval) {
                self.resolve(at, Some(Decision::Session), None, None);
            }
        }
    }

    /// Replaces the policy for the work of the prompt that has just been queued.
    pub fn override_policy(&mut self, policy: ApprovalPolicy) {
        if policy != self.session.view.approval_policy {
            let session = self.edit_session();
            session.policy_after_quiet = Some(session.own_policy());
            session.view.approval_policy = policy;
            self.allow_covered_calls();
            self.announce_update();
        }
    }

    pub(super) fn restore_policy(&mut self) {
        if let Some(policy) = self.session.policy_after_quiet {
            let session = self.edit_session();
            (session.view.approval_policy, session.policy_after_quiet) = (policy, None);
            self.announce_update();
        }
    }

    pub(super) fn withdraw_approval(&mut self, at: AgentIndex) {
        self.resolve(at, None, None, Some(Output::error("not run: the agent was stopped")));
    }

    fn asking_tool(&self, at: AgentIndex) -> &str {
        let mut calls = self[at].state.calls.iter();
        calls
            .find(|call| matches!(call.stage, CallStage::AwaitingPerson(_)))
            .map_or("", |call| &call.tool)
    }

    fn covers(&self, approval: &Approval) -> bool {
        let rules = &approval.rules;
        let allowed = rules.iter().all(|r| self.session.allowed_rules.contains(r));
        let allows_all = self.session.view.approval_policy == ApprovalPolicy::Allow;
        approval.kind == ApprovalKind::Command
            && !rules.is_empty()
            && (allowed || (allows_all && !leaves_sandbox(approval)))
    }

    fn waiting(&self) -> Vec<(AgentIndex, Approval)> {
        let live = self.subtree(ROOT).into_iter();
        live.filter_map(|at| Some((at, self[at].state.approval()?.clone()))).collect()
    }

    /// Ends the agent's wait, if it has one: with `output` as the call's result, or else by letting
    /// the call run.
    fn resolve(
        &mut self,
        at: AgentIndex,
        decision: Option<Decision>,
        text: Option<&str>,
        output: Option<Output>,
    ) {
        let Some(approval) = self[at].state.approval() else { return };
        let approval_id = approval.approval_id.clone();
        let reply = match (approval.kind, decision) {
            (ApprovalKind::Question, Some(Decision::Deny)) => Some(Answer::Declined),
            (ApprovalKind::Question, _) => text.map(|text| Answer::Text(text.to_owned())),
            (ApprovalKind::Command, _) => None,
        };
        let calls = &mut self.edit(at).calls;
        let Some(call) = calls.iter_mut().find(|c| matches!(c.stage, CallStage::AwaitingPerson(_)))
        else {
            return;
        };
        let id = call.id.clone();
        self.write(Write::Answered(approval_id.clone()));
        self.emit(
            at,
            Body::ApprovalResolved { approval_id, decision, text: text.map(str::to_owned) },
        );
        self.decide(at, &id, output, reply);
    }

    /// Without `output` the call may run. One that asked in place goes on either way, and gets the
    /// person's `reply` to a question.
    fn decide(&mut self, at: AgentIndex, id: &str, output: Option<Output>, reply: Option<Answer>) {
        let Some(call) = self.call_mut(at, id) else { return };
        if call.asks_in_place {
            call.stage = CallStage::Started(None);
            if let Some(Output { result: ToolResult::Blocked { by, .. }, .. }) = &output {
                let call = call.clone();
                self.note_denied(at, &call, *by);
            }
            let verdict = output.map_or(Answer::Allowed, |output| Answer::Refused(output.text()));
            let (agent, answer) = (self[at].spec.id.clone(), reply.unwrap_or(verdict));
            return self.pending.effects.push(Effect::Answer { agent, answer });
        }
        (call.stage, call.approved) = (CallStage::Pending, output.is_none());
        if let Some(output) = output {
            self.finish_call(at, id, output);
        }
    }
}

fn leaves_sandbox(approval: &Approval) -> bool {
    approval.rules.first().is_some_and(|rule| rule.starts_with(LEAVE_SANDBOX))
}

fn answered(question: &Approval, answer: &str) -> Output {
    let choices = Some(&question.choices).filter(|choices| !choices.is_empty());
    Output::json(&json!({
        "question": question.command, "choices_offered": choices, "user_response": answer,
    }))
}
