//! The one loop, for roots and subagents alike: do the step that the session hands out, report it,
//! and get the next.

mod cache_refresh;
mod call;
mod compaction;
mod day;
mod deeper_rules;
pub mod descriptors;
mod history;
mod hooks;
mod link;
mod metered;
mod named_agents;
mod prompt;
mod request;
mod route;
mod stalls;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use hermes_backend::Backends;
use hermes_changes::Changes;
use hermes_core::shell_state::ProcessIdentity;
use hermes_core::step::{RunnerInit, Step, StepReport};
use hermes_home::Home;
use hermes_home::worktree::WorktreeBounds;
use hermes_journal::Journal;
use hermes_model::{Endpoint, Fallbacks, Models};
use hermes_proto::session::Source;
use hermes_tools::{ToolOutcome, output_schema};
use tokio_util::sync::CancellationToken;

use self::cache_refresh::LastRequest;
use self::compaction::ContextUsage;
pub use self::compaction::context_report;
pub use self::day::DailyBudgets;
use self::history::History;
pub use self::hooks::HookScope;
pub use self::link::{SessionContext, SessionLink};
use self::metered::MeteredClient;
use self::stalls::{StallCause, StalledRoutes};

/// What all agents of a daemon share.
pub struct Services {
    pub home: Home,
    pub journal: Journal,
    pub logins: hermes_auth::Logins,
    pub models: Models,
    pub days: DailyBudgets,
    pub stalls: StalledRoutes,
    pub backends: Backends,
    pub changes: Arc<Changes>,
    pub mcp: hermes_tools::mcp::client::McpServers,
    /// Fires when the daemon begins to stop: model calls are given up, and commands finish.
    pub draining: CancellationToken,
}

/// Lives while an agent has steps to do. All that it holds can be read again from the journal.
struct Runner {
    services: Arc<Services>,
    link: Arc<dyn SessionLink>,
    cancel: CancellationToken,
    init: RunnerInit,
    /// The bounds of its worktree, once it has entered one.
    bounds: Option<WorktreeBounds>,
    history: History,
    endpoint: Option<Arc<Endpoint>>,
    /// Takes the place of the configured endpoint from the next request on.
    next_endpoint: Option<Endpoint>,
    /// The fallback endpoints tried since the last reply.
    fallbacks: Option<Fallbacks>,
    context_usage: ContextUsage,
    /// The outcomes of calls that ran together with an earlier one.
    outcomes: HashMap<String, ToolOutcome>,
    /// The command that an earlier daemon started for the present call.
    running: Option<ProcessIdentity>,
    /// How many setups and checks in a row have lost their supervisor.
    cut_off_commands: u32,
    retries: Option<request::Retries>,
    /// The route that the present request began on, once it has been found worth trying.
    route: Option<String>,
    /// The first failure of the present request that would be reason to pause.
    stall_cause: Option<StallCause>,
    metered: MeteredClient,
    /// The last request that was answered in the current epoch.
    last_request: Option<LastRequest>,
    rules: deeper_rules::DeeperRules,
    /// The provider has refused the model that its definition asks for.
    lacks_preferred_model: bool,
    /// The MCP servers' version and the history's length when the agent's tools were last worked out.
    tools_checked: (u64, usize),
}

/// Returns when the agent is parked and has no cache to keep, or soon after `cancel` fires.
pub async fn run(
    services: Arc<Services>,
    link: Arc<dyn SessionLink>,
    init: RunnerInit,
    cancel: CancellationToken,
) {
    // What a backend keeps ready for the next step goes when the agent is parked.
    let working = cancel.child_token();
    let at_work = working.clone().drop_guard();
    let mut step = init.first_step.clone();
    let mut runner = Runner {
        history: History::default(),
        bounds: None,
        endpoint: None,
        next_endpoint: None,
        fallbacks: None,
        context_usage: ContextUsage::starting_at(init.context_tokens),
        outcomes: HashMap::new(),
        running: None,
        cut_off_commands: 0,
        retries: None,
        route: None,
        stall_cause: None,
        last_request: None,
        rules: Default::default(),
        lacks_preferred_model: false,
        tools_checked: (0, 0),
        metered: MeteredClient {
            services: services.clone(),
            link: link.clone(),
            budget: init.budget,
            permit: None,
            urgent: init.spec.parent_id.is_none() && init.source != Source::Cron,
            bill: None,
            descriptor: None,
            cap_raises: 0,
            longest_reply: 0,
        },
        services,
        link,
        cancel: working,
        init,
    };
    while step != Step::Park && !runner.cancel.is_cancelled() {
        let report = runner.take(step).await.unwrap_or_else(|error| StepReport::Failed {
            error: format!("{error:#}"),
            partial_text: None,
        });
        let ends_call = matches!(report, StepReport::CallDone { .. } | StepReport::Failed { .. });
        step = runner.link.report(report, runner.metered.bill.take()).await;
        if ends_call {
            runner.services.backends.release_call(&runner.init.spec.id);
        }
        runner.metered.descriptor = None;
    }
    drop(at_work);
    cancel.run_until_cancelled(runner.refresh_cache().boxed()).await;
}

impl Runner {
    async fn take(&mut self, step: Step) -> Result<StepReport> {
        let context = match self.link.context().await {
            Ok(context) => context,
            Err(pause) => return Ok(StepReport::Blocked(pause)),
        };
        let (cancel, draining) = (self.cancel.clone(), self.services.draining.clone());
        if let Some(owner) = self.init.worktree.as_ref().filter(|_| self.bounds.is_none()) {
            let entered = cancel.run_until_cancelled(self.link.enter(owner, &context)).await;
            let Some((folder, needs_setup_first)) = entered.transpose()? else {
                return Ok(StepReport::Yielded);
            };
            self.bounds = WorktreeBounds::containing(&self.services.home, &folder)?;
            self.init.workspace = folder;
            if needs_setup_first {
                return Ok(StepReport::Yielded);
            }
        }
        // Each is boxed, so that a runner is only as large as its present step.
        let model_call = match step {
            Step::Request { session_had_reply, probe } => {
                self.request(&context, session_had_reply, probe).boxed()
            }
            Step::Compact => self.compact_on_request(&context).boxed(),
            Step::Validate { reply } => {
                let schema = self.init.spec.output_schema.clone().unwrap_or_default();
                output_schema::fit(schema, reply).map(|fit| Ok(StepReport::Validated(fit))).boxed()
            }
            Step::Call { id, approved, task_command: Some(task_command), running } => {
                self.running = running;
                return Ok(self
                    .run_task_command(&context, id, approved, task_command)
                    .boxed()
                    .await);
            }
            Step::Call { id, approved, task_command: None, running } => {
                self.running = running;
                return self.call(&context, id, approved).boxed().await;
            }
            Step::Hooks(occasion) => return Ok(self.run_hooks(&context, occasion).boxed().await),
            Step::Park => return Ok(StepReport::Yielded),
        };
        tokio::select! {
            biased;
            () = cancel.cancelled() => Ok(StepReport::Yielded),
            () = draining.cancelled() => Ok(StepReport::Yielded),
            report = model_call => report,
        }
    }
}
