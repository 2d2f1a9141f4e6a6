//! The step that runs one tool call. Reads that stand side by side run together, and the later
//! steps find their results waiting.

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use hermes_proto::config::ApprovalMode;
use hermes_proto::history::ToolCall;

use super::{Report, Runner, Surroundings};
use crate::backend::Seat;
use crate::tools::{self, Context, Outcome, Output};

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
            let running =
                calls.iter().map(|call| self.run_tool(around, call, approved && call.id == id));
            let outcomes = join_all(running).await;
            self.outcomes = calls.into_iter().map(|call| call.id).zip(outcomes).collect();
        }
        Ok(match self.outcomes.remove(&id).context("the call has no outcome")? {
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
        })
    }

    async fn run_tool(&self, around: &Surroundings, call: &ToolCall, approved: bool) -> Outcome {
        let (services, spec) = (&self.services, &self.brief.spec);
        let seat = Seat {
            session: &spec.session_id,
            agent: &spec.id,
            workspace: &self.brief.workspace,
            settings: &around.routing,
            cancel: &self.cancel,
        };
        let backend = match services.backends.open(&seat) {
            Ok(backend) => backend,
            Err(error) => {
                return Output::error(around.masker.mask(&format!("{error:#}"))).into();
            }
        };
        let cx = Context {
            home: &services.home,
            journal: &services.journal,
            session: &spec.session_id,
            agent: &spec.id,
            rights: &spec.rights,
            config: &around.settings.config,
            read_only: self.brief.read_only,
            mcp: &services.mcp,
            todos: &self.brief.todos,
            backend: &backend,
            workspace: &self.brief.workspace,
            env: &around.tool_env,
            shell: &self.brief.shell,
            masker: &around.masker,
            cancel: &self.cancel,
            host: &self.link.host(&call.id),
            approved,
        };
        tools::run(&cx, &spec.rights, call).await
    }
}
