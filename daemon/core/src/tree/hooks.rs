//! When an agent's hooks run, and what follows from their answers. That a hook has begun is
//! committed before it runs, so a crash repeats none.

use hermes_proto::event::{BlockedBy, Body};
use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::ids::AgentId;
use hermes_proto::session::{ApprovalPolicy, Source};
use hermes_proto::subagent::Status;
use serde_json::json;

use super::{AgentIndex, ROOT, Tree};
use crate::hooks::{CallHooks, CompactionTrigger, HookFacts, HookOutcome, HookUpdate, Occasion};
use crate::records::CallStage;
use crate::rendering::quoted;
use crate::step::Step;
use crate::tool::Output;

/// Hooks may send an agent back to work this often in one run.
const MAX_SEND_BACKS: u32 = 8;

impl Tree {
    /// Commits an update for the agent, or for its `call`. Returns `None` if no hook may run.
    pub fn update_hooks(
        &mut self,
        agent: &AgentId,
        call: &str,
        update: HookUpdate,
    ) -> Option<HookFacts> {
        let at = self.find_open(agent)?;
        match update {
            HookUpdate::Nothing => {}
            HookUpdate::Begin(occasion) => self.begin_hooks(at, &occasion)?,
            HookUpdate::Context(text) => self.add_context(at, &text),
            HookUpdate::Halt(reason) => self.edit(at).run.hooks.halt = Some(reason),
            HookUpdate::Call(hooks) => {
                let call = self.call_mut(at, call)?;
                match hooks {
                    // An approval that a hook asked for is no answer to the tool's own question.
                    CallHooks::Guarded(_) => call.approved = false,
                    CallHooks::Finished { .. } => call.stage = CallStage::Started(None),
                    CallHooks::NotRun | CallHooks::Guarding => {}
                }
                call.hooks = hooks;
            }
        }
        let open = self[at].state.calls.iter().find(|open| open.id == call);
        let call = open.map(|open| open.hooks.clone()).unwrap_or_default();
        Some(HookFacts { call, ..self.hook_facts(at) })
    }

    /// Gives the warnings about the project, unless they are those that were last given.
    pub fn warn_of_project(&mut self, warnings: &[String], digest: u32) {
        if self.session.project_warnings != digest {
            self.edit_session().project_warnings = digest;
            warnings
                .iter()
                .for_each(|text| _ = self.emit(ROOT, Body::Warning { text: text.into() }));
        }
    }

    /// No policy answers for a hook that asks, so its call is refused where nobody would answer.
    pub(super) fn refusal_without_a_person(
        &mut self,
        at: AgentIndex,
        call: &str,
        reason: &str,
    ) -> Option<Output> {
        let is_unattended = self.session.oneshot || self.session.view.source == Source::Cron;
        let is_asked = match self.session.view.approval_policy {
            ApprovalPolicy::Ask => true,
            ApprovalPolicy::Allow => !is_unattended,
            ApprovalPolicy::Deny => false,
        };
        let call =
            self[at].state.calls.iter().find(|open| open.id == call).filter(|_| !is_asked)?;
        let cause = format!(
            "it needs a person's approval ({reason}), and this session asks nobody. Do not try to \
             get the same effect in another way"
        );
        let output = Output::blocked(&call.tool, BlockedBy::Hook, cause);
        let text = format!(
            "`{}` was refused, since {reason}; --approvals ask would ask you",
            call.preview
        );
        self.warn(&self[at].spec.id.clone(), text);
        Some(output)
    }

    /// Ends a run that a hook has halted.
    pub(super) fn halt_for_hook(&mut self, at: AgentIndex) -> bool {
        let Some(reason) = self[at].state.run.hooks.halt.clone() else { return false };
        self.conclude(at, Status::Interrupted, Some(format!("stopped by a hook: {reason}")));
        true
    }

    /// The hooks that are due after the last step.
    pub(super) fn hooks_after_step(&self, at: AgentIndex) -> Option<Step> {
        let state = &self[at].state;
        let stop = || state.run.hooks.stop_is_due.then(|| self.stop_occasion(at));
        let occasion = state.hooks.compacted.map(Occasion::AfterCompaction).or_else(stop);
        occasion.map(|occasion| Step::Hooks(Box::new(occasion)))
    }

    /// The hooks that are due before the inbox moves into the history.
    pub(super) fn hooks_before_request(&self, at: AgentIndex) -> Option<Step> {
        if self.session.setup.hooks.events.is_empty() {
            return None;
        }
        let (agent, state) = (&self[at], &self[at].state);
        let is_first = state.run.number <= 1 && state.run.api_calls == 0;
        let start = match at {
            _ if state.hooks.has_started => None,
            ROOT => Some(Occasion::SessionStart { is_first }),
            _ => is_first.then(|| Occasion::SubagentStart { goal: agent.spec.goal.clone() }),
        };
        let prompt = self.prompt_index(at, state.hooks.shown_prompts).map(|index| {
            Occasion::Prompt { text: agent.inbox[index].message.own_words().into(), is_first }
        });
        let due = [start, prompt].into_iter().flatten().find(|it| self.has_hooks_for(it));
        due.map(|occasion| Step::Hooks(Box::new(occasion)))
    }

    /// Whether hooks have yet to see the reply with which the agent claims to be done.
    pub(super) fn awaits_stop_hooks(&mut self, at: AgentIndex) -> bool {
        let run = &self[at].state.run;
        let is_due = !self.session.setup.hooks.events.is_empty()
            && run.hooks.shown_reply != run.api_calls
            && !run.asked_for_report
            && self.has_hooks_for(&self.stop_occasion(at));
        if is_due {
            self.edit(at).run.hooks.stop_is_due = true;
        }
        is_due
    }

    pub(super) fn note_compaction_for_hooks(&mut self, at: AgentIndex) {
        let manual = self[at].state.needs_compaction;
        let trigger = if manual { CompactionTrigger::Manual } else { CompactionTrigger::Auto };
        let is_due = self.has_hooks_for(&Occasion::AfterCompaction(trigger));
        let hooks = &mut self.edit(at).hooks;
        (hooks.is_compacting, hooks.compacted) = (false, is_due.then_some(trigger));
    }

    /// The answer to `Step::Hooks`.
    pub(super) fn take_hooks(&mut self, at: AgentIndex, occasion: &Occasion, outcome: HookOutcome) {
        let HookOutcome { context, block, halt } = outcome;
        self.edit(at).hooks.is_running = false;
        if !self[at].state.is_open() {
            // A prompt whose hooks were interrupted must not pass for one that they let through.
            let hooks = &mut self.edit(at).hooks;
            let was_prompt = matches!(occasion, Occasion::Prompt { .. });
            hooks.shown_prompts = hooks.shown_prompts.saturating_sub(was_prompt.into());
            return;
        }
        match (occasion, halt, block) {
            (Occasion::Prompt { .. }, Some(reason), _)
            | (Occasion::Prompt { .. }, None, Some(reason)) => self.refuse_prompt(at, &reason),
            (Occasion::Stop { .. }, None, Some(reason)) => self.send_back(at, &reason),
            (Occasion::Stop { .. }, halt, _) => {
                let agent = self[at].spec.id.clone();
                halt.into_iter()
                    .for_each(|reason| self.warn(&agent, format!("a hook says: {reason}")));
                if at == ROOT || !self[at].has_waking_message() {
                    self.verify_completion(at);
                }
            }
            (_, halt, _) => {
                self.edit(at).run.hooks.halt = halt;
                context.iter().for_each(|text| self.add_context(at, text));
            }
        }
    }

    /// Settles the hooks that were running when the agent's runner was lost.
    pub(super) fn cut_off_hooks(&mut self, at: AgentIndex, cause: &str) {
        if std::mem::take(&mut self.edit(at).hooks.is_running) {
            let text = format!("{cause} while hooks ran; they are not run again");
            self.warn(&self[at].spec.id.clone(), text);
        }
        for call in self[at].state.calls.clone() {
            let output = match call.hooks {
                CallHooks::NotRun | CallHooks::Guarded(_) => continue,
                _ if call.task_command.is_some() => {
                    self.edit(at).calls[0].stage = CallStage::Started(None);
                    continue;
                }
                CallHooks::Guarding => {
                    Output::error(format!("not run: {cause} before its hooks had answered"))
                }
                CallHooks::Finished { result, failed } => {
                    let fields = serde_json::from_str(&result).unwrap_or(json!({"result": result}));
                    let note = format!("[{cause} while the hooks after this call ran]");
                    Output { hook_context: Some(note), ..Output::with_verdict(&fields, failed) }
                }
            };
            self.finish_call(at, &call.id, output);
        }
    }

    pub(super) fn has_hooks_for(&self, occasion: &Occasion) -> bool {
        occasion.events().iter().any(|event| self.session.setup.hooks.events.contains(event))
    }

    fn begin_hooks(&mut self, at: AgentIndex, occasion: &Occasion) -> Option<()> {
        let state = self.edit(at);
        match occasion {
            // These run within the compaction's own step, which may be taken again.
            Occasion::BeforeCompaction(_) => {
                return (!std::mem::replace(&mut state.hooks.is_compacting, true)).then_some(());
            }
            Occasion::AfterCompaction(_) => state.hooks.compacted = None,
            Occasion::Prompt { .. } => state.hooks.shown_prompts += 1,
            Occasion::Stop { .. } => {
                state.run.hooks.stop_is_due = false;
                state.run.hooks.shown_reply = state.run.api_calls;
            }
            _ => state.hooks.has_started = true,
        }
        state.hooks.is_running = true;
        Some(())
    }

    fn stop_occasion(&self, at: AgentIndex) -> Occasion {
        let run = &self[at].state.run;
        Occasion::Stop {
            is_root: at == ROOT,
            answer: run.last_text.clone(),
            send_backs: run.hooks.send_backs,
            files_changed: run.files_changed.iter().cloned().collect(),
        }
    }

    fn send_back(&mut self, at: AgentIndex, reason: &str) {
        if self[at].state.run.hooks.send_backs >= MAX_SEND_BACKS {
            let text = format!(
                "a hook has sent the agent back {MAX_SEND_BACKS} times and is overruled; it still \
                 says: {}",
                hermes_proto::text::one_line(reason, 300)
            );
            self.warn(&self[at].spec.id.clone(), text);
            return self.verify_completion(at);
        }
        let run = &mut self.edit(at).run;
        run.hooks.send_backs += 1;
        run.output = None;
        let text = format!(
            "{NOTICE_TAG} A hook of the user's says that you are not done:\n{}",
            quoted(reason)
        );
        self.enqueue(at, UserKind::Notice, text, true);
    }

    fn refuse_prompt(&mut self, at: AgentIndex, reason: &str) {
        let hooks = &mut self.edit(at).hooks;
        hooks.shown_prompts = hooks.shown_prompts.saturating_sub(1);
        if let Some(index) = self.prompt_index(at, self[at].state.hooks.shown_prompts) {
            self.remove_from_inbox(at, index);
        }
        let text = format!("a hook refused the prompt: {reason}");
        if self[at].state.needs_request() || self[at].has_waking_message() {
            self.emit(at, Body::Warning { text });
        } else {
            self.conclude(at, Status::Failed, Some(text));
        }
    }

    fn prompt_index(&self, at: AgentIndex, number: usize) -> Option<usize> {
        let inbox = &self[at].inbox;
        (0..inbox.len()).filter(|&index| inbox[index].message.kind == UserKind::Prompt).nth(number)
    }

    fn add_context(&mut self, at: AgentIndex, text: &str) {
        let text = format!("{NOTICE_TAG} A hook of the user's adds:\n{}", quoted(text));
        self.enqueue(at, UserKind::Notice, text, false);
    }

    pub(super) fn hook_facts(&self, at: AgentIndex) -> HookFacts {
        let (spec, view) = (&self[at].spec, &self.session.view);
        let model = Some(&self[at].state.model).filter(|model| !model.is_empty());
        HookFacts {
            parent: spec.parent_id.clone(),
            role: spec.role,
            agent_type: spec.agent.clone(),
            run: self[at].state.run.number,
            model: model.unwrap_or(&view.model).clone(),
            source: view.source,
            session_folder: view.cwd.clone(),
            read_only: self.is_read_only(at),
            approval_policy: view.approval_policy,
            allowed_rules: self.session.allowed_rules.clone(),
            scopes: self.scopes_of(&spec.id),
            call: CallHooks::NotRun,
        }
    }
}
