//! The hooks around a tool call: guards before it, those that may answer its request for approval,
//! and those after it. Each stage is committed, so that none runs twice.

use std::path::PathBuf;
use std::time::Instant;

use hermes_core::hooks::{CallHooks, GuardedCall, HookFacts, HookUpdate};
use hermes_core::tool::{Output, Question, ToolResult};
use hermes_core::toolsets::Rights;
use hermes_home::hooks::Hook;
use hermes_proto::event::BlockedBy;
use hermes_proto::hint::HERMES;
use hermes_proto::history::ToolCall;
use hermes_proto::hooks::HookEvent::{self, *};
use hermes_proto::session::ApprovalKind;
use hermes_proto::text::ends;
use hermes_sys::sync::lock;
use serde_json::{Value, json};

use super::answer::{Answer, Verdict};
use super::tool_results::result_fields;
use super::tool_views::{self, ToolView};
use super::{HookContext, HookJob, add_job, merged};
use crate::call::run_without_hooks;
use crate::files::access::absolute;
use crate::{Context, ToolOutcome, guard, registry};

const GUARDS: &[HookEvent] = &[PreToolUse, PreToolCall];
const MAX_SHOWN_BYTES: usize = 4000;
const MAX_CONTEXT_BYTES: usize = 20_000;

/// Carries out a call with its hooks.
pub async fn around(
    cx: &Context<'_>,
    hooks: &HookContext<'_>,
    rights: &Rights,
    call: &ToolCall,
) -> ToolOutcome {
    // A call that cannot run needs no guard.
    let Some(arguments) = registry::checked_arguments(rights, cx.config, call) else {
        return run_without_hooks(cx, rights, call).await;
    };
    let Some(mut facts) = cx.host.update_hooks(HookUpdate::Nothing).await else {
        return stopped();
    };
    if cx.script_accesses.is_some() {
        let earlier = std::mem::take(&mut *lock(hooks.script_call));
        facts.call = if cx.approved { earlier } else { CallHooks::NotRun };
    }
    let hooks = HookContext { cancel: cx.cancel, ..*hooks };
    let mut hooked = HookedCall { cx, hooks, rights, call, arguments, facts };
    hooked.run().await.unwrap_or_else(stopped)
}

fn stopped() -> ToolOutcome {
    Output::error("not run: the agent was stopped").into()
}

/// Each method that returns an `Option` gives `None` once the agent is stopped.
struct HookedCall<'a> {
    cx: &'a Context<'a>,
    hooks: HookContext<'a>,
    rights: &'a Rights,
    call: &'a ToolCall,
    /// As the hooks have left them.
    arguments: Value,
    facts: HookFacts,
}

impl<'a> HookedCall<'a> {
    async fn run(&mut self) -> Option<ToolOutcome> {
        let (mut guarded, mut approved) = (GuardedCall::default(), self.cx.approved);
        let began = Instant::now();
        if let CallHooks::Guarded(earlier) = std::mem::take(&mut self.facts.call) {
            guarded = *earlier;
            if let Some(rewritten) = &guarded.arguments {
                self.arguments = serde_json::from_str(rewritten).unwrap_or_default();
            }
            if approved && guarded.question.take().is_some() {
                approved = false;
                self.record(CallHooks::Guarded(Box::new(guarded.clone()))).await?;
            }
        } else if approved || self.cx.running.is_some() {
            // It passed with no guard when it first ran.
        } else if let Some(refusal) = self.guard(GUARDS, &mut guarded).await? {
            return Some(self.after(refusal, guarded.context, began).await);
        }
        if let Some(reason) = guarded.question {
            return Some(self.question(reason));
        }
        let mut outcome = self.run_tool(&guarded, approved).await;
        if let ToolOutcome::Ask(question) = &outcome
            && question.kind == ApprovalKind::Command
        {
            let is_covered = self.hooks.skips_approvals(&self.facts)
                || question.rules.iter().all(|rule| self.facts.allowed_rules.contains(rule));
            if !guarded.is_allowed
                && !is_covered
                && !std::mem::replace(&mut guarded.was_offered, true)
            {
                let before = guarded.arguments.clone();
                if let Some(refusal) = self.guard(&[PermissionRequest], &mut guarded).await? {
                    return Some(self.after(refusal, guarded.context, began).await);
                }
                if let Some(reason) = guarded.question {
                    return Some(self.question(reason));
                }
                if guarded.arguments != before {
                    outcome = self.run_tool(&guarded, false).await;
                }
            }
            let may_approve =
                |it: &Question| !it.rules.iter().any(|it| guard::only_a_person_lifts(it));
            if guarded.is_allowed && matches!(&outcome, ToolOutcome::Ask(it) if may_approve(it)) {
                outcome = self.run_tool(&guarded, true).await;
            }
        }
        match outcome {
            ToolOutcome::Done(output) => Some(self.after(output, guarded.context, began).await),
            ToolOutcome::Delegate(_) if !guarded.context.is_empty() => {
                self.cx.host.update_hooks(HookUpdate::Context(guarded.context.join("\n\n"))).await;
                Some(outcome)
            }
            _ => Some(outcome),
        }
    }

    async fn run_tool(&self, guarded: &GuardedCall, approved: bool) -> ToolOutcome {
        let arguments = guarded.arguments.as_ref().unwrap_or(&self.call.arguments).clone();
        let call = ToolCall { arguments, ..self.call.clone() };
        Box::pin(run_without_hooks(&Context { approved, ..*self.cx }, self.rights, &call)).await
    }

    /// Runs the guards of these events. Gives the call's result if one refuses it.
    async fn guard(
        &mut self,
        events: &[HookEvent],
        guarded: &mut GuardedCall,
    ) -> Option<Option<Output>> {
        let (jobs, views) = self.jobs(&|hook| events.contains(&hook.event), &|_, _| json!({}));
        let mut questions = self.lapsed_guards(events);
        if jobs.is_empty() && questions.is_empty() {
            return Some(None);
        }
        self.record(CallHooks::Guarding).await?;
        let answers = self.hooks.run_all(&jobs).await;
        if self.cx.cancel.is_cancelled() {
            return None;
        }
        guarded.context.extend(answers.iter().filter_map(|answer| answer.context.clone()));
        if let Some(reason) = self.refusal(&answers).await {
            return Some(Some(Output::blocked(&self.call.name, BlockedBy::Hook, reason)));
        }
        for ((answer, view), job) in answers.iter().zip(&views).zip(&jobs) {
            let name = &answer.name;
            match &answer.verdict {
                Verdict::Ask(reason) => questions.push(format!("{name} asks: {reason}")),
                // The request for approval goes to a person anyway.
                Verdict::Failed(_) if job.hook.event == PermissionRequest => {}
                Verdict::Failed(cause) => questions.push(format!("{name} failed: {cause}")),
                _ => {}
            }
            match answer.updated_input.as_ref().map(|it| view.rewrite(&self.arguments, it)) {
                Some(Some(rewritten)) if rewritten != self.arguments => {
                    let text = self.hooks.masker.mask(&rewritten.to_string()).into_owned();
                    (guarded.arguments, self.arguments) = (Some(text), rewritten);
                }
                Some(None) => questions.push(format!("{name} wants to rewrite it, and cannot")),
                _ => {}
            }
        }
        // Of a patch of several files, each must be allowed.
        let allows = |view: &ToolView| {
            let mut all = answers.iter().zip(&views);
            all.any(|(answer, it)| answer.verdict == Verdict::Allow && it.input == view.input)
        };
        guarded.is_allowed = questions.is_empty()
            && jobs.iter().any(|job| {
                let all = self.views(tool_views::shape(job.hook));
                !all.is_empty() && all.iter().all(allows)
            });
        guarded.question = (!questions.is_empty()).then(|| questions.join("; "));
        self.record(CallHooks::Guarded(Box::new(guarded.clone()))).await?;
        Some(None)
    }

    fn lapsed_guards(&self, events: &[HookEvent]) -> Vec<String> {
        let lapsed = self.hooks.set.lapsed.iter().find(|(guard, matcher)| {
            let views = [false, true].map(|codex| self.views((guard.event.is_shared(), codex)));
            events.contains(&guard.event)
                && views.concat().iter().any(|it| it.is_chosen_by(matcher))
        });
        Vec::from_iter(lapsed.map(|(guard, _)| {
            format!(
                "a {} hook of {} has changed or gone since it was trusted; `{HERMES} trust` accepts that",
                guard.event.name(),
                guard.file.display()
            )
        }))
    }

    /// The reasons of the hooks that block. One that halts the agent also has that committed.
    async fn refusal(&self, answers: &[Answer]) -> Option<String> {
        let mut reasons = Vec::new();
        for answer in answers {
            if let Verdict::Halt(reason) = &answer.verdict {
                self.cx.host.update_hooks(HookUpdate::Halt(reason.clone())).await;
            }
            if let Verdict::Block(reason) | Verdict::Halt(reason) = &answer.verdict
                && !reasons.contains(reason)
            {
                reasons.push(reason.clone());
            }
        }
        (!reasons.is_empty()).then(|| ends(&reasons.join("\n"), MAX_CONTEXT_BYTES, "shortened"))
    }

    /// A question without rules is one that no policy answers.
    fn question(&self, reason: String) -> ToolOutcome {
        let command = match self.arguments["command"].as_str() {
            Some(command) if self.call.name == "terminal" => {
                let folder = self.arguments["workdir"].as_str().map(|it| format!("# in {it}\n"));
                self.hooks.masker.mask(&(folder.unwrap_or_default() + command)).into_owned()
            }
            _ => {
                let whole = format!("{} {}", self.call.name, self.arguments);
                ends(&self.hooks.masker.mask(&whole), MAX_SHOWN_BYTES, "shortened")
            }
        };
        ToolOutcome::Ask(Question { command, reason, ..Question::default() })
    }

    async fn after(
        &self,
        mut output: Output,
        mut context: Vec<String>,
        began: Instant,
    ) -> ToolOutcome {
        let is_blocked = matches!(output.result, ToolResult::Blocked { .. });
        let has_failed = output.failed()
            || matches!(&output.result, ToolResult::Command(ran) if ran.exit_code != 0);
        let is_due = |hook: &Hook| match hook.event {
            PostToolUse => !output.failed() && (!has_failed || hook.is_for_codex),
            PostToolUseFailure => has_failed && !is_blocked,
            event => event == PostToolCall,
        };
        let millis = began.elapsed().as_millis() as u64;
        let fields = |hook: &Hook, view: &ToolView| result_fields(hook, view, &output, millis);
        let (jobs, _) = self.jobs(&is_due, &fields);
        let finished = || CallHooks::Finished { result: output.text(), failed: output.failed() };
        if !jobs.is_empty() && self.record(finished()).await.is_some() {
            let answers = match output.files_changed.is_empty() {
                true => self.hooks.run_all(&jobs).await,
                false => self.hooks.run_recorded(&jobs, &self.facts).await,
            };
            context.extend(self.refusal(&answers).await);
            context.extend(answers.into_iter().filter_map(|answer| answer.context));
        }
        if !context.is_empty() {
            output.hook_context = Some(ends(&context.join("\n\n"), MAX_CONTEXT_BYTES, "shortened"));
        }
        output.into()
    }

    /// The runs of the hooks that are due and choose this call, each with its view of the call.
    fn jobs(
        &self,
        is_due: &dyn Fn(&Hook) -> bool,
        more: &dyn Fn(&Hook, &ToolView) -> Value,
    ) -> (Vec<HookJob<'a>>, Vec<ToolView>) {
        let (mut jobs, mut views) = (Vec::new(), Vec::new());
        let commands = |script: &str| guard::simple_commands(self.cx, script);
        for hook in self.hooks.set.hooks.iter().filter(|hook| is_due(hook)) {
            for view in self.views(tool_views::shape(hook)) {
                let meets = |condition: &String| tool_views::meets(&view, condition, &commands);
                if !view.is_chosen_by(&hook.matcher) || !hook.condition.as_ref().is_none_or(meets) {
                    continue;
                }
                let id = if hook.event.is_shared() { "tool_use_id" } else { "tool_call_id" };
                let fields =
                    json!({"tool_name": view.name, "tool_input": view.input, id: self.call.id});
                let fields = merged(fields, more(hook, &view));
                if add_job(
                    &mut jobs,
                    hook,
                    self.hooks.input(hook, &self.facts, &self.cwd(), fields),
                ) {
                    views.push(view);
                }
            }
        }
        (jobs, views)
    }

    fn views(&self, shape: (bool, bool)) -> Vec<ToolView> {
        let whole = |path: &str| {
            let path = absolute(self.cx, path).unwrap_or_else(|_| path.into());
            hermes_home::normalize(&path).to_string_lossy().into_owned()
        };
        tool_views::of(&self.call.name, &self.arguments, shape, &whole)
    }

    fn cwd(&self) -> PathBuf {
        let workdir = self.arguments["workdir"].as_str().filter(|_| self.call.name == "terminal");
        workdir.and_then(|it| absolute(self.cx, it).ok()).unwrap_or_else(|| self.cx.cwd())
    }

    async fn record(&self, stage: CallHooks) -> Option<()> {
        if self.cx.script_accesses.is_none() {
            return self.cx.host.update_hooks(HookUpdate::Call(stage)).await.map(drop);
        }
        *lock(self.hooks.script_call) = stage;
        Some(())
    }
}
