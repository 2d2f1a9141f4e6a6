//! The step that runs one tool call. Consecutive read-only calls run together, and the later steps
//! find their results waiting.

use std::path::Path;

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use hermes_backend::{BackendContext, isolation};
use hermes_core::records::TaskCommand;
use hermes_core::shell_state::ShellState;
use hermes_core::step::StepReport;
use hermes_core::tool::{DELEGATE_TASK, Output, ToolResult};
use hermes_core::toolsets::Rights;
use hermes_home::config::ApprovalMode;
use hermes_home::secrets::{Masker, Secret};
use hermes_home::worktree::setup_advice;
use hermes_proto::history::ToolCall;
use hermes_tools::hooks::HookContext;
use hermes_tools::{self as tools, Context, ToolOutcome};
use serde_json::{Map, Value, json};

use super::{Runner, SessionContext};
use crate::agent::descriptors::{self, DescriptorPermit};

/// A check that is cut off more often in a row may be the cause itself, and counts as failed.
const MAX_CUT_OFFS: u32 = 3;

impl Runner {
    pub(super) async fn call(
        &mut self,
        context: &SessionContext,
        id: String,
        approved: bool,
    ) -> Result<StepReport> {
        if approved || !self.outcomes.contains_key(&id) {
            let mut calls =
                self.history.calls_from(&self.services.journal, &self.init.spec, &id).await?;
            // A hook may end the run, or change what a later call would read.
            if context.trusted.hooks.is_about_calls() {
                calls.truncate(1);
            }
            let Some(_permit) = self.acquire_descriptors(&calls[0]).await else {
                return Ok(StepReport::Yielded);
            };
            let (rights, shell) = (&self.init.spec.rights, &self.init.shell);
            let running = calls.iter().map(|call| {
                self.run_tool(context, call, approved && call.id == id, rights, shell, None)
            });
            let outcomes = join_all(running).await;
            self.outcomes = calls.into_iter().map(|call| call.id).zip(outcomes).collect();
        }
        let outcome = self.outcomes.remove(&id).context("the call has no outcome")?;
        Ok(self.report_outcome(context, id, outcome))
    }

    /// Runs a setup or check in a fresh shell, so that the agent's `cd` and exports cannot affect
    /// it.
    pub(super) async fn run_task_command(
        &mut self,
        context: &SessionContext,
        id: String,
        approved: bool,
        task_command: TaskCommand,
    ) -> StepReport {
        let timeout = context.settings.config.terminal.longest_timeout();
        let arguments =
            json!({"command": self.init.spec.command(task_command), "timeout": timeout})
                .to_string();
        let call = ToolCall { id, name: "terminal".into(), arguments, defect: None };
        let Some(_permit) = self.acquire_descriptors(&call).await else {
            return StepReport::Yielded;
        };
        let rights = Rights::from([call.name.clone()]);
        let shell = ShellState::default();
        let isolated = self.isolates(task_command);
        let mounted = self.bounds.as_ref().is_some_and(|bounds| bounds.mounted);
        if let Some(owner) = self.init.worktree.clone().filter(|_| isolated && mounted) {
            let session = self.init.spec.session_id.clone();
            let outdating = self
                .services
                .changes
                .run(move |it| it.worktrees.outdate_foreign_builds(&session, &owner));
            outdating.await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        if isolated
            && !mounted
            && context.routing.config.terminal.backend == "local"
            && !isolation::is_available()
        {
            self.link.host(&call.id).warn(isolation::UNAVAILABLE.into());
        }
        let mut outcome =
            self.run_tool(context, &call, approved, &rights, &shell, Some(task_command)).await;
        if let ToolOutcome::Done(output) = &mut outcome {
            output.shell = None;
            let lacks_setup = isolated && !mounted && self.init.spec.setup.is_none();
            let bounds = self.bounds.as_ref().filter(|_| lacks_setup);
            output.advice =
                bounds.and_then(|it| setup_advice(&it.project, &it.workspace, &context.tool_env));
        }
        if let ToolOutcome::Done(output) = &mut outcome
            && let ToolResult::Command(ran) = &mut output.result
        {
            ran.cut_off &= self.cut_off_commands < MAX_CUT_OFFS;
            self.cut_off_commands = if ran.cut_off { self.cut_off_commands + 1 } else { 0 };
        }
        self.report_outcome(context, call.id, outcome)
    }

    fn isolates(&self, task_command: TaskCommand) -> bool {
        task_command == TaskCommand::Check && self.bounds.is_some()
    }

    /// None if the agent or the daemon is stopped meanwhile.
    async fn acquire_descriptors(&self, call: &ToolCall) -> Option<DescriptorPermit> {
        // A delegation opens no file, and a stop must not queue behind the commands that it would
        // end.
        if call.name == DELEGATE_TASK {
            return Some(Default::default());
        }
        tokio::select! {
            biased;
            permit = descriptors::for_tool_call() => Some(permit),
            () = self.cancel.cancelled() => None,
            () = self.services.draining.cancelled() => None,
        }
    }

    fn report_outcome(
        &mut self,
        context: &SessionContext,
        id: String,
        outcome: ToolOutcome,
    ) -> StepReport {
        match outcome {
            ToolOutcome::Done(output) => {
                if let Some(shell) = &output.shell {
                    self.init.shell.clone_from(shell);
                }
                if let Some(todos) = &output.todos {
                    self.init.todos.clone_from(todos);
                }
                StepReport::CallDone { id, output }
            }
            ToolOutcome::Delegate(request) => StepReport::CallDelegates { id, request },
            ToolOutcome::Paused(pause) => StepReport::CallPaused { id, pause },
            ToolOutcome::Ask(question) => {
                let unguarded = context.settings.config.approvals.mode == ApprovalMode::Off;
                StepReport::CallAsks { id, question, unguarded }
            }
        }
    }

    async fn run_tool(
        &self,
        context: &SessionContext,
        call: &ToolCall,
        approved: bool,
        rights: &Rights,
        shell: &ShellState,
        task_command: Option<TaskCommand>,
    ) -> ToolOutcome {
        let (services, spec) = (&self.services, &self.init.spec);
        let isolated = task_command.is_some_and(|it| self.isolates(it));
        let backend_context = BackendContext {
            session: &spec.session_id,
            agent: &spec.id,
            workspace: &self.init.workspace,
            settings: &context.routing,
            cancel: &self.cancel,
            isolated,
        };
        let backend = match services.backends.open(&backend_context) {
            Ok(backend) => backend,
            Err(error) => {
                return Output::error(context.masker.mask(&format!("{error:#}"))).into();
            }
        };
        let worktree_env = self.bounds.as_ref().map(|bounds| bounds.environment(&context.tool_env));
        let cwd = shell.cwd.as_ref().unwrap_or(&self.init.workspace);
        let arguments = texts_of(call);
        let masker = self.masker_for_call(context, shell, &arguments, cwd);
        // An approved call may have been rewritten by a hook that has gone since.
        let has_hooks = approved || context.trusted.hooks.is_about_calls();
        let hook_scope = has_hooks.then(|| self.hook_scope(&call.id));
        let hooks = hook_scope
            .as_ref()
            .map(|scope| HookContext { masker: &masker, ..self.hook_context(scope, context) });
        // A definition limits what its model asks for, and not the task's check or setup.
        let own_rules = task_command.is_none().then_some(&spec.tool_rules);
        let settings_rules = &context.settings.config.approvals.tool_rules;
        let lists = spec.inherited_rules.iter().chain(own_rules).chain([settings_rules]);
        // The rules are for models, so none holds for a check or setup that a person gave.
        let by_person =
            task_command.is_some() && (spec.spawned_by_person || spec.parent_id.is_none());
        let tool_rules = Vec::from_iter(lists.filter(|_| !by_person).map(Vec::as_slice));
        let cx = Context {
            home: &services.home,
            journal: &services.journal,
            session: &spec.session_id,
            agent: &spec.id,
            rights,
            tool_rules: &tool_rules,
            config: &context.settings.config,
            read_only: self.init.read_only,
            mcp: &services.mcp,
            todos: &self.init.todos,
            backend: &backend,
            workspace: &self.init.workspace,
            bounds: self.bounds.as_ref(),
            changes: &services.changes,
            env: worktree_env.as_ref().unwrap_or(&context.tool_env),
            shell,
            masker: &masker,
            cancel: &self.cancel,
            host: &self.link.host(&call.id),
            hooks: hooks.as_ref(),
            approved,
            running: self.running.as_ref().map(|shell| (&services.backends, shell)),
            script_accesses: None,
        };
        let outcome = tools::run(&cx, rights, call).await;
        if let ToolOutcome::Done(output) = &outcome {
            // The call may have made such a file, which a later call can print without naming it.
            let changed = Masker::of_named_files(&output.files_changed.join("\n"), cwd);
            let found = changed.into_iter().chain(Masker::of_named_files(&arguments, cwd));
            self.link.learn_secrets(context.masker.unknown(found));
        }
        outcome
    }

    /// The session's masker, with the secrets that only this call can come across.
    fn masker_for_call(
        &self,
        context: &SessionContext,
        shell: &ShellState,
        arguments: &str,
        cwd: &Path,
    ) -> Masker {
        let services = &self.services;
        let mut named = Masker::of_named_files(arguments, cwd);
        // From out here, a file in a worktree's layer is found only in the project.
        if let Some(bounds) = self.bounds.as_ref().filter(|bounds| !bounds.layers.is_empty()) {
            let inner = cwd.strip_prefix(&bounds.own).unwrap_or(cwd);
            named.extend(Masker::of_named_files(arguments, &bounds.project.join(inner)));
        }
        let exported = Secret::of_variables(&shell.exported);
        let masker =
            context.masker.with(exported.chain(services.models.command_keys()).chain(named));
        // A command of an earlier daemon may print secrets that have been replaced or lost since.
        let earlier = self.running.as_ref().map(|shell| services.backends.secrets_of(shell));
        let earlier = masker.unknown(earlier.unwrap_or_default());
        self.link.learn_secrets(earlier.clone());
        masker.with(earlier)
    }
}

/// The arguments of a call that are text, without JSON's escapes.
fn texts_of(call: &ToolCall) -> String {
    let arguments: Map<String, Value> = serde_json::from_str(&call.arguments).unwrap_or_default();
    Vec::from_iter(arguments.values().filter_map(Value::as_str)).join("\n")
}
