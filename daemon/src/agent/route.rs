//! Where an agent's requests go, and the epoch that they are made in.

use std::sync::Arc;

use anyhow::Result;
use hermes_core::epoch::{Epoch, ToolSpec};
use hermes_core::rendering::Rendering;
use hermes_home::project::excerpt;
use hermes_model::{Endpoint, Failure};
use hermes_proto::history::{Message, UserKind};
use hermes_proto::session::Source;
use hermes_sys::tasks;
use hermes_tools as tools;
use tokio::sync::Semaphore;

use super::prompt::{self, Prompt, PromptInputs};
use super::{Runner, SessionContext, named_agents};

/// A wide spawn would otherwise start a thread for each child's prompt.
static PROMPT_BUILDERS: Semaphore = Semaphore::const_new(2);

impl Runner {
    pub(super) fn find_endpoint(&self, context: &SessionContext) -> Result<Endpoint> {
        let (spec, choice) = (&self.init.spec, self.init.choice());
        match spec.parent_id {
            None => Endpoint::for_root(&context.routing, &choice),
            Some(_) => self.child_endpoint(context),
        }
    }

    /// Has the epoch checked again if a server's tools may have changed. That happens once for each
    /// request, so that a server that keeps changing cannot hold the agent up.
    pub(super) fn follow_mcp_changes(&mut self) {
        let now = (tools::mcp::client::version(), self.history.messages.len());
        let is_due = now.0 != self.tools_checked.0 && now.1 != self.tools_checked.1;
        if is_due && let Some(endpoint) = self.endpoint.take() {
            self.next_endpoint = Some(Arc::unwrap_or_clone(endpoint));
        }
        if self.endpoint.is_none() {
            self.tools_checked = now;
        }
    }

    /// The agent's MCP tools, and the section of its prompt with their servers' instructions.
    async fn mcp_tools(
        &self,
        context: &SessionContext,
        model: &str,
    ) -> (Vec<Arc<ToolSpec>>, Option<String>) {
        let (rights, read_only) = (&self.init.spec.rights, self.init.read_only);
        let (servers, config) = (&self.services.mcp, &context.settings.config);
        let mut offers = tools::mcp::offered_to(
            servers,
            &self.init.spec.session_id,
            config,
            &context.tool_env,
            rights,
        )
        .await;
        let is_granted = |server: &str| rights.contains(&hermes_core::toolsets::mcp_right(server));
        for warning in servers.login_warnings(&self.init.spec.session_id, is_granted) {
            self.link.host("").warn(warning);
        }
        offers.retain(|tool| (tool.read_only || !read_only) && !servers.is_rejected(model, tool));
        let instructions =
            tools::mcp::instructions(&offers).map(|text| context.masker.mask(&text).into_owned());
        (tools::mcp::search::specs(&offers), instructions)
    }

    /// Goes on without the MCP tools whose schemas the provider has refused, if that is its complaint.
    pub(super) fn drop_rejected_tools(
        &mut self,
        context: &SessionContext,
        failure: &Failure,
    ) -> Option<super::StepReport> {
        let dropped = self
            .services
            .mcp
            .reject(self.history.epoch.as_ref()?, failure.rejected_request()?)
            .join(", ");
        if dropped.is_empty() {
            return None;
        }
        // The next request makes a new epoch, at the same endpoint, which may be a fallback.
        self.next_endpoint = self.endpoint.take().map(Arc::unwrap_or_clone);
        let error =
            format!("{}; going on without {dropped}", context.masker.mask(&failure.to_string()));
        tracing::warn!("{error}");
        Some(super::StepReport::Retrying { attempt: 1, wait_seconds: 0.0, error })
    }

    /// Whether a person has written on a later day than the prompt says. An epoch of the older
    /// rendering has no such section, and is left to end by itself.
    fn has_stale_date(&self, context: &SessionContext, epoch: &Epoch) -> bool {
        let last = self.history.messages.last();
        epoch.rendering == Rendering::Text
            && matches!(last, Some(Message::User(user)) if user.kind == UserKind::Prompt)
            && !epoch.system.contains(&prompt::today(&context.routing.config, &context.tool_env))
    }

    /// None while the agent's epoch has this model, these tools and today's date.
    pub(super) async fn new_epoch(
        &self,
        context: &SessionContext,
        endpoint: &Endpoint,
    ) -> Result<Option<Epoch>> {
        let spec = self.init.spec.clone();
        let read_only = self.init.read_only;
        let (mcp_tools, instructions) = self.mcp_tools(context, endpoint.model()).await;
        let mut tools = tools::specs(&spec.rights, &context.routing.config, read_only);
        tools.extend(mcp_tools.iter().cloned());
        let before = self.history.epoch.as_deref();
        if before.is_some_and(|epoch| {
            let names = epoch.tools.iter().map(|tool| &tool.name);
            epoch.read_only == read_only
                && epoch.model == endpoint.model()
                && !self.has_stale_date(context, epoch)
                && names.eq(tools.iter().map(|tool| &tool.name))
                && epoch.tools.iter().rev().zip(mcp_tools.iter().rev()).all(|(old, new)| {
                    old.description == new.description
                        && old.parameters.get() == new.parameters.get()
                })
                && instructions.as_ref().is_none_or(|section| epoch.system.contains(section))
        }) {
            return Ok(None);
        }
        let (services, settings) = (self.services.clone(), context.routing.clone());
        let (workspace, source) = (self.init.workspace.clone(), self.init.source);
        let is_first = before.is_none() && spec.parent_id.is_none();
        let (env, window) = (context.tool_env.clone(), endpoint.context_length());
        let _permit = PROMPT_BUILDERS.acquire().await?;
        let sections = tasks::spawn_blocking(move || {
            let config = &excerpt::for_window(&settings.config, window);
            let (home, rights) = (&services.home, &spec.rights);
            let inputs = PromptInputs {
                home,
                config,
                env: &env,
                changes: &services.changes,
                workspace: &workspace,
                rights,
                read_only,
            };
            let prompt = match spec.parent_id {
                None => Prompt {
                    system: [prompt::for_root(&inputs), prompt::for_source(source)].concat(),
                    briefing: Vec::new(),
                },
                Some(_) if source == Source::Board && spec.depth == 1 => {
                    prompt::for_card(&inputs, &spec)
                }
                Some(_) => prompt::for_child(&inputs, &spec),
            };
            (prompt, named_agents::additions(&inputs, &spec, is_first))
        });
        let (Prompt { mut system, briefing }, additions) = sections.await?;
        system.extend(additions.sections);
        if additions.offers_agents {
            tools::task_defaults::offer_agents(&mut tools)?;
        }
        additions.faults.into_iter().for_each(|faults| self.link.host("").warn(faults));
        let masked = |sections: Vec<String>| -> Vec<String> {
            sections.iter().map(|section| context.masker.mask(section).into()).collect()
        };
        Ok(Some(Epoch {
            model: endpoint.model().to_owned(),
            system: [masked(system), Vec::from_iter(instructions)].concat(),
            briefing: masked(briefing),
            rendering: Rendering::Text,
            read_only,
            tools,
            preface: before.map(|epoch| Arc::clone(&epoch.preface)).unwrap_or_default(),
            inherited: self.history.messages.len(),
        }))
    }
}
