//! The step that runs hooks, and what hooks are given of a daemon and a session.

use std::path::Path;
use std::sync::{Arc, Mutex};

use hermes_core::hooks::{CallHooks, CompactionTrigger, HookUpdate, Occasion};
use hermes_core::step::StepReport;
use hermes_proto::hooks::HookEvent;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_tools::ToolHost;
use hermes_tools::hooks::HookContext;
use tokio_util::sync::CancellationToken;

use super::{Runner, Services, SessionContext, descriptors};

/// Whom hooks run for. It owns the parts that a [`HookContext`] borrows.
pub struct HookScope<'a> {
    pub session: &'a SessionId,
    pub agent: &'a AgentId,
    pub workspace: &'a Path,
    pub cancel: CancellationToken,
    pub host: Option<Arc<dyn ToolHost>>,
    pub script_call: Mutex<CallHooks>,
}

impl<'a> HookScope<'a> {
    pub fn new(
        session: &'a SessionId,
        agent: &'a AgentId,
        workspace: &'a Path,
        host: Option<Arc<dyn ToolHost>>,
    ) -> Self {
        let (cancel, script_call) = Default::default();
        Self { session, agent, workspace, cancel, host, script_call }
    }

    /// For hooks that no agent waits for.
    pub fn context(
        &'a self,
        services: &'a Services,
        context: &'a SessionContext,
    ) -> HookContext<'a> {
        HookContext {
            set: &context.trusted.hooks,
            home: &services.home,
            journal: &services.journal,
            backends: &services.backends,
            changes: &services.changes,
            config: &context.settings.config,
            routing: &context.routing,
            env: &context.tool_env,
            masker: &context.masker,
            session: self.session,
            agent: self.agent,
            workspace: self.workspace,
            bounds: None,
            cancel: &self.cancel,
            host: self.host.as_ref(),
            is_detached: true,
            script_call: &self.script_call,
        }
    }
}

impl Runner {
    /// `call` is the id of the call that the hooks are about, if any.
    pub(super) fn hook_scope(&self, call: &str) -> HookScope<'_> {
        let (spec, host) = (&self.init.spec, Some(self.link.host(call)));
        HookScope::new(&spec.session_id, &spec.id, &self.init.workspace, host)
    }

    pub(super) fn hook_context<'a>(
        &'a self,
        scope: &'a HookScope<'a>,
        context: &'a SessionContext,
    ) -> HookContext<'a> {
        let (bounds, cancel) = (self.bounds.as_ref(), &self.cancel);
        HookContext { bounds, cancel, is_detached: false, ..scope.context(&self.services, context) }
    }

    pub(super) async fn run_hooks(
        &self,
        context: &SessionContext,
        occasion: Box<Occasion>,
    ) -> StepReport {
        let waiting = self.cancel.run_until_cancelled(descriptors::for_tool_call());
        let Some(Some(_permit)) = self.services.draining.run_until_cancelled(waiting).await else {
            return StepReport::Yielded;
        };
        let begin = HookUpdate::Begin((*occasion).clone());
        let Some(facts) = self.link.host("").update_hooks(begin).await else {
            return StepReport::Yielded;
        };
        if !occasion.events().iter().any(|&event| context.trusted.hooks.has(event)) {
            let event = occasion.events()[0].name();
            self.link
                .host("")
                .warn(format!("the hooks for {event} have changed or gone, and did not run"));
        }
        let scope = self.hook_scope("");
        let outcome = self.hook_context(&scope, context).run(&occasion, &facts).await;
        StepReport::HooksRan(occasion, outcome)
    }

    pub(super) async fn run_hooks_before_compaction(
        &self,
        context: &SessionContext,
        is_manual: bool,
    ) {
        if context.trusted.hooks.has(HookEvent::PreCompact) {
            let trigger =
                if is_manual { CompactionTrigger::Manual } else { CompactionTrigger::Auto };
            Box::pin(self.run_hooks(context, Box::new(Occasion::BeforeCompaction(trigger)))).await;
        }
    }
}
