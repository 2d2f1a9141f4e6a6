//! The hooks of everything but tool calls: what each is told, and what their answers come to.

use hermes_core::hooks::{HookFacts, HookOutcome, Occasion};
use hermes_proto::hint::HERMES;
use hermes_proto::hooks::HookEvent::{self, *};
use hermes_proto::session::{ApprovalKind, Source};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;
use serde_json::{Value, json};

use super::answer::{Verdict, can_block};
use super::{HookContext, HookJob, add_job, merged, transcript};

/// Claude Code's name for a subagent that has no definition.
pub const UNNAMED_AGENT: &str = "general-purpose";

impl<'a> HookContext<'a> {
    /// Runs the hooks of an occasion.
    pub async fn run(&self, occasion: &Occasion, facts: &HookFacts) -> HookOutcome {
        let mut jobs = self.jobs_for(occasion, facts, &|_| true);
        transcript::provide(self, &mut jobs).await;
        let answers = match occasion {
            Occasion::Stop { files_changed, .. }
                if !files_changed.is_empty() && !jobs.is_empty() =>
            {
                self.run_recorded(&jobs, facts).await
            }
            _ => self.run_all(&jobs).await,
        };
        let (mut outcome, mut reasons) = (HookOutcome::default(), Vec::new());
        for (answer, job) in answers.into_iter().zip(&jobs) {
            outcome.context.extend(answer.context);
            match answer.verdict {
                Verdict::Block(reason) if can_block(job.hook.event) => reasons.push(reason),
                Verdict::Halt(reason) => outcome.halt = Some(reason),
                _ => {}
            }
        }
        HookOutcome { block: (!reasons.is_empty()).then(|| reasons.join("\n")), ..outcome }
    }

    pub(super) fn jobs_for(
        &self,
        occasion: &Occasion,
        facts: &HookFacts,
        is_wanted: &dyn Fn(HookEvent) -> bool,
    ) -> Vec<HookJob<'a>> {
        let mut jobs = Vec::new();
        let is_due = |event| occasion.events().contains(&event) && is_wanted(event);
        for hook in self.set.hooks.iter().filter(|hook| is_due(hook.event)) {
            let Some(fields) = self.fields(hook.event, occasion, facts) else { continue };
            let input = self.input(hook, facts, self.workspace, fields);
            let subject = matched_field(hook.event).and_then(|field| input[field].as_str());
            if subject.is_none_or(|subject| hook.matcher.matches(subject, &[])) {
                add_job(&mut jobs, hook, input);
            }
        }
        jobs
    }

    /// The part of the input that is the event's own; `None` if its hooks do not run after all.
    fn fields(&self, event: HookEvent, occasion: &Occasion, facts: &HookFacts) -> Option<Value> {
        let child = json!({
            "child_session_id": self.agent, "child_subagent_id": self.agent, "child_role": facts.role,
            "parent_subagent_id": facts.parent.as_ref().filter(|id| **id != self.session.root()),
        });
        let waits = |kind: &str, message: String| json!({"notification_type": kind, "title": "Hermes", "message": message});
        Some(match (occasion, event) {
            (Occasion::SessionStart { is_first }, SessionStart) => {
                json!({"source": if *is_first { "startup" } else { "resume" }})
            }
            (Occasion::AfterCompaction(_), SessionStart) => {
                facts.parent.is_none().then(|| json!({"source": "compact"}))?
            }
            (Occasion::BeforeCompaction(trigger) | Occasion::AfterCompaction(trigger), _) => {
                json!({"trigger": trigger, "custom_instructions": ""})
            }
            (Occasion::SubagentStart { goal }, PreLlmCall) => {
                json!({"user_message": goal, "is_first_turn": true})
            }
            (Occasion::Prompt { text, is_first }, PreLlmCall) => {
                json!({"user_message": text, "is_first_turn": is_first})
            }
            (Occasion::Prompt { text, .. }, _) => json!({ "prompt": text }),
            (Occasion::Stop { answer, send_backs, files_changed, .. }, PreVerify) => {
                (*send_backs < self.config.agent.max_verify_nudges).then(|| {
                    json!({
                        "attempt": send_backs, "final_response": answer,
                        "changed_paths": files_changed, "coding": true,
                    })
                })?
            }
            (Occasion::Stop { answer, send_backs, .. }, _) => {
                let mut fields =
                    json!({"stop_hook_active": *send_backs > 0, "last_assistant_message": answer});
                if event == SubagentStop {
                    fields["agent_transcript_path"] =
                        transcript::path(self).to_string_lossy().into();
                }
                fields
            }
            (Occasion::SubagentSpawned { goal }, _) => merged(child, json!({ "child_goal": goal })),
            (Occasion::SubagentEnded(entry), _) => merged(
                child,
                json!({
                    "child_summary": entry.summary, "child_status": entry.status,
                    "duration_ms": (entry.duration_seconds * 1000.0) as u64,
                }),
            ),
            (Occasion::TurnEnded { answer, .. }, PostLlmCall) => {
                json!({"assistant_response": answer})
            }
            (Occasion::TurnEnded { status, .. }, OnSessionEnd) => json!({
                "completed": *status == Status::Completed,
                "interrupted": *status == Status::Interrupted,
            }),
            (Occasion::Asked(approval), Notification) => {
                let (text, id) = (one_line(&approval.command, 200), &approval.approval_id);
                match approval.kind {
                    ApprovalKind::Command => waits(
                        "permission_prompt",
                        format!("Hermes needs your approval for: {text} (`{HERMES} approve {id}`)"),
                    ),
                    ApprovalKind::Question => {
                        waits("elicitation_dialog", format!("Hermes asks: {text}"))
                    }
                }
            }
            (Occasion::Asked(approval) | Occasion::Answered(approval, _), _) => {
                let mut fields = json!({
                    "command": approval.command, "description": approval.reason,
                    "pattern_key": approval.rules.first(), "pattern_keys": approval.rules,
                    "session_key": self.session, "surface": platform(facts.source),
                });
                if let Occasion::Answered(_, decision) = occasion {
                    fields["choice"] = decision.map_or(json!("timeout"), |it| json!(it));
                }
                (approval.kind == ApprovalKind::Command).then_some(fields)?
            }
            (Occasion::Paused { reason }, _) => {
                waits("paused", format!("Hermes has paused: {reason}"))
            }
            (Occasion::Quiet, _) => waits("idle_prompt", "Hermes is waiting for your input".into()),
            (Occasion::SessionEnd, _) => json!({"reason": "other"}),
            _ => json!({}),
        })
    }
}

/// The field of its input that an event's matchers are tried on.
fn matched_field(event: HookEvent) -> Option<&'static str> {
    Some(match event {
        SessionStart => "source",
        SessionEnd => "reason",
        PreCompact | PostCompact => "trigger",
        SubagentStart | SubagentStop => "agent_type",
        Notification => "notification_type",
        _ => return None,
    })
}

pub fn agent_type(facts: &HookFacts) -> &str {
    facts.agent_type.as_deref().unwrap_or(UNNAMED_AGENT)
}

/// The Python program's word for where a session came from.
pub fn platform(source: Source) -> &'static str {
    match source {
        Source::Cron => "cron",
        Source::Gateway => "gateway",
        Source::Editor => "acp",
        _ => "cli",
    }
}
