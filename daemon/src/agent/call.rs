//! The step that runs one tool call. Reads that stand side by side run together, and the later
//! steps find their results waiting.

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use hermes_proto::config::ApprovalMode;
use hermes_proto::history::ToolCall;
use serde_json::{Map, Value, json};

use super::pace::Lead;
use super::{Report, Runner, Surroundings};
use crate::backend::{Seat, isolation};
use crate::descriptors::{self, Turn};
use crate::journal::records::Duty;
use crate::secrets::{Masker, Secret};
use crate::shell_state::ShellState;
use crate::tools::{self, Context, Outcome, Output, Rights};
use crate::worktree::setup_advice;

impl Runner {
    pub(super) async fn call(
        &mut self,
        around: &Surroundings,
        id: String,
        approved: bool,
    ) -> Result<Report> {
        if approved || !self.outcomes.contains_key(&id) {
            let calls =
                self.history.calls_from(&self.services.journal, &self.brief.spec, &id).await?;
            let Some((_turn, lead)) = self.wait_for_turn(&calls[0]).await else {
                return Ok(Report::Yielded);
            };
            let (rights, shell) = (&self.brief.spec.rights, &self.brief.shell);
            let running = calls.iter().map(|call| {
                self.run_tool(around, call, approved && call.id == id, rights, shell, false)
            });
            let outcomes = lead.run(join_all(running)).await;
            self.outcomes = calls.into_iter().map(|call| call.id).zip(outcomes).collect();
        }
        let outcome = self.outcomes.remove(&id).context("the call has no outcome")?;
        Ok(self.report_outcome(around, id, outcome))
    }

    /// In a fresh shell, so that neither the agent's `cd` nor its exports bear on a check.
    pub(super) async fn do_duty(
        &mut self,
        around: &Surroundings,
        id: String,
        approved: bool,
        duty: Duty,
    ) -> Report {
        let timeout = around.settings.config.terminal.longest_timeout();
        let arguments =
            json!({"command": self.brief.spec.command(duty), "timeout": timeout}).to_string();
        let call = ToolCall { id, name: "terminal".into(), arguments, defect: None };
        let Some((_turn, lead)) = self.wait_for_turn(&call).await else { return Report::Yielded };
        let rights = Rights::from([call.name.clone()]);
        let shell = ShellState::default();
        let isolated = duty == Duty::Check && self.fence.is_some();
        if isolated
            && around.routing.config.terminal.backend == "local"
            && !isolation::is_available()
        {
            self.link.host(&call.id).warn(isolation::UNAVAILABLE.into());
        }
        let mut outcome =
            lead.run(self.run_tool(around, &call, approved, &rights, &shell, isolated)).await;
        if let Outcome::Done(output) = &mut outcome {
            output.shell = None;
            let lacks_setup = isolated && self.brief.spec.setup.is_none();
            let fence = self.fence.as_ref().filter(|_| lacks_setup);
            output.advice =
                fence.and_then(|it| setup_advice(&it.project, &it.workspace, &around.tool_env));
        }
        self.report_outcome(around, call.id, outcome)
    }

    /// None if the agent or the daemon is stopped meanwhile.
    async fn wait_for_turn(&self, call: &ToolCall) -> Option<(Turn, Lead)> {
        // It opens nothing, and a stop must not queue behind the commands that it would end.
        if call.name == tools::delegate_task::NAME {
            return Some(Default::default());
        }
        let queues = async {
            let turn = descriptors::for_tool_call().await;
            (turn, if call.name == "terminal" { Lead::take().await } else { Lead::default() })
        };
        tokio::select! {
            biased;
            turn = queues => Some(turn),
            () = self.cancel.cancelled() => None,
            () = self.services.draining.cancelled() => None,
        }
    }

    fn report_outcome(&mut self, around: &Surroundings, id: String, outcome: Outcome) -> Report {
        match outcome {
            Outcome::Done(output) => {
                if let Some(shell) = &output.shell {
                    self.brief.shell.clone_from(shell);
                }
                if let Some(todos) = &output.todos {
                    self.brief.todos.clone_from(todos);
                }
                Report::CallDone { id, output }
            }
            Outcome::Delegate(request) => Report::CallDelegates { id, request },
            Outcome::Ask(question) => {
                let unguarded = around.settings.config.approvals.mode == ApprovalMode::Off;
                Report::CallAsks { id, question, unguarded }
            }
        }
    }

    async fn run_tool(
        &self,
        around: &Surroundings,
        call: &ToolCall,
        approved: bool,
        rights: &Rights,
        shell: &ShellState,
        isolated: bool,
    ) -> Outcome {
        let (services, spec) = (&self.services, &self.brief.spec);
        let seat = Seat {
            session: &spec.session_id,
            agent: &spec.id,
            workspace: &self.brief.workspace,
            settings: &around.routing,
            cancel: &self.cancel,
            isolated,
        };
        let backend = match services.backends.open(&seat) {
            Ok(backend) => backend,
            Err(error) => {
                return Output::error(around.masker.mask(&format!("{error:#}"))).into();
            }
        };
        let apart = self.fence.as_ref().map(|fence| fence.environment(&around.tool_env));
        let cwd = shell.cwd.as_ref().unwrap_or(&self.brief.workspace);
        let named = Masker::of_named_files(&texts_of(call), cwd);
        let exported = Secret::of_variables(&shell.exported);
        let masker =
            around.masker.with(exported.chain(services.models.command_keys()).chain(named));
        let cx = Context {
            home: &services.home,
            journal: &services.journal,
            session: &spec.session_id,
            agent: &spec.id,
            rights,
            config: &around.settings.config,
            read_only: self.brief.read_only,
            mcp: &services.mcp,
            todos: &self.brief.todos,
            backend: &backend,
            workspace: &self.brief.workspace,
            fence: self.fence.as_ref(),
            changes: &services.changes,
            env: apart.as_ref().unwrap_or(&around.tool_env),
            shell,
            masker: &masker,
            cancel: &self.cancel,
            host: &self.link.host(&call.id),
            approved,
            script_accesses: None,
        };
        tools::run(&cx, rights, call).await
    }
}

/// The arguments of a call that are text, without JSON's escapes.
fn texts_of(call: &ToolCall) -> String {
    let arguments: Map<String, Value> = serde_json::from_str(&call.arguments).unwrap_or_default();
    Vec::from_iter(arguments.values().filter_map(Value::as_str)).join("\n")
}
