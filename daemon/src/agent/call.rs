//! The step that runs one tool call.

use anyhow::Result;
use hermes_proto::config::ApprovalMode;

use super::{Report, Runner, Surroundings};
use crate::tools::{self, Context, Outcome};

impl Runner {
    pub(super) async fn call(
        &mut self,
        around: &Surroundings,
        id: String,
        approved: bool,
    ) -> Result<Report> {
        let (services, spec) = (&self.services, &self.brief.spec);
        let call = self.history.call(&services.journal, &spec.id, &id).await?;
        let cx = Context {
            home: &services.home,
            session: &spec.session_id,
            agent: &spec.id,
            config: &around.settings.config,
            backend: &services.backends.open(&spec.session_id, &around.routing.config)?,
            workspace: &self.brief.workspace,
            env: &around.tool_env,
            shell: &self.brief.shell,
            masker: &around.masker,
            cancel: &self.cancel,
            host: &self.link.host(&id),
            approved,
        };
        Ok(match tools::run(&cx, &spec.rights, &call).await {
            Outcome::Done(output) => {
                if let Some(shell) = &output.shell {
                    self.brief.shell.clone_from(shell);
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
}
