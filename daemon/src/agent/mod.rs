//! The one loop, for roots and subagents alike: do the step that the session hands out, report it,
//! and get the next.

mod cache_refresh;
mod call;
mod compaction;
mod day;
mod history;
mod link;
mod pace;
mod prompt;
mod request;
mod route;
mod stalls;
mod till;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use hermes_proto::home::Home;
use hermes_proto::session::Source;
use tokio_util::sync::CancellationToken;

use self::cache_refresh::LastRequest;
pub use self::compaction::Compaction;
use self::compaction::Gauge;
pub use self::day::Days;
use self::history::History;
pub use self::link::{Brief, Link, Report, Step, Surroundings};
use self::stalls::{Stalls, Trouble};
use self::till::Till;
use crate::backend::Backends;
use crate::changes::Changes;
use crate::journal::Journal;
use crate::model::{Endpoint, Fallbacks, Models};
use crate::output_schema;
use crate::tools::Outcome;
use crate::worktree::Fence;

/// What all agents of a daemon share.
pub struct Services {
    pub home: Home,
    pub journal: Journal,
    pub models: Models,
    pub days: Days,
    pub stalls: Stalls,
    pub backends: Backends,
    pub changes: Arc<Changes>,
    pub mcp: crate::mcp::Servers,
    /// Fires when the daemon begins to stop: model calls are given up, and commands finish.
    pub draining: CancellationToken,
}

/// Lives while an agent has steps to do. All that it holds can be read again from the journal.
struct Runner {
    services: Arc<Services>,
    link: Arc<dyn Link>,
    cancel: CancellationToken,
    brief: Brief,
    /// Of its worktree, once it has entered that.
    fence: Option<Fence>,
    history: History,
    endpoint: Option<Arc<Endpoint>>,
    /// Takes the place of the configured endpoint from the next request on.
    stand_in: Option<Endpoint>,
    /// Since the last reply.
    fallbacks: Option<Fallbacks>,
    gauge: Gauge,
    /// Of calls that ran beside an earlier one.
    outcomes: HashMap<String, Outcome>,
    retries: Option<request::Retries>,
    /// The route that the present request began on, once it has been found worth trying.
    route: Option<String>,
    /// The first failure of the present request that would be reason to pause.
    trouble: Option<Trouble>,
    till: Till,
    /// The last that was answered, in the present epoch.
    last_request: Option<LastRequest>,
}

/// Returns when the agent is parked and has no cache to keep, or soon after `cancel` fires.
pub async fn run(
    services: Arc<Services>,
    link: Arc<dyn Link>,
    brief: Brief,
    cancel: CancellationToken,
) {
    // What a backend keeps ready for the next step goes when the agent is parked.
    let working = cancel.child_token();
    let at_work = working.clone().drop_guard();
    let mut step = brief.first_step.clone();
    let mut runner = Runner {
        history: History::default(),
        fence: None,
        endpoint: None,
        stand_in: None,
        fallbacks: None,
        gauge: Gauge::starting_at(brief.context_tokens),
        outcomes: HashMap::new(),
        retries: None,
        route: None,
        trouble: None,
        last_request: None,
        till: Till {
            services: services.clone(),
            link: link.clone(),
            budget: brief.budget,
            permit: None,
            urgent: brief.spec.parent_id.is_none() && brief.source != Source::Cron,
            bill: None,
            turn: None,
            cap_raises: 0,
            longest_reply: 0,
        },
        services,
        link,
        cancel: working,
        brief,
    };
    while step != Step::Park && !runner.cancel.is_cancelled() {
        let report = runner.take(step).await.unwrap_or_else(|error| Report::Failed {
            error: format!("{error:#}"),
            partial_text: None,
        });
        step = runner.link.report(report, runner.till.bill.take()).await;
        runner.till.turn = None;
    }
    drop(at_work);
    cancel.run_until_cancelled(runner.keep_cache().boxed()).await;
}

impl Runner {
    async fn take(&mut self, step: Step) -> Result<Report> {
        let surroundings = match self.link.surroundings().await {
            Ok(surroundings) => surroundings,
            Err(pause) => return Ok(Report::Blocked(pause)),
        };
        let (cancel, draining) = (self.cancel.clone(), self.services.draining.clone());
        if let Some(owner) = self.brief.worktree.as_ref().filter(|_| self.fence.is_none()) {
            let entered = cancel.run_until_cancelled(self.link.enter(owner, &surroundings)).await;
            let Some((folder, gives_way)) = entered.transpose()? else {
                return Ok(Report::Yielded);
            };
            self.fence = Fence::around(&self.services.home, &folder)?;
            self.brief.workspace = folder;
            if gives_way {
                return Ok(Report::Yielded);
            }
        }
        // Each is boxed, so that a runner is only as large as its present step.
        let model_call = match step {
            Step::Request { session_had_reply, probe } => {
                self.request(&surroundings, session_had_reply, probe).boxed()
            }
            Step::Compact => self.compact_on_request(&surroundings).boxed(),
            Step::Validate { reply } => {
                let schema = self.brief.spec.output_schema.clone().unwrap_or_default();
                output_schema::fit(schema, reply).map(|fit| Ok(Report::Validated(fit))).boxed()
            }
            Step::Call { id, approved, duty: Some(duty) } => {
                return Ok(self.do_duty(&surroundings, id, approved, duty).boxed().await);
            }
            Step::Call { id, approved, duty: None } => {
                return self.call(&surroundings, id, approved).boxed().await;
            }
            Step::Park => return Ok(Report::Yielded),
        };
        tokio::select! {
            biased;
            () = cancel.cancelled() => Ok(Report::Yielded),
            () = draining.cancelled() => Ok(Report::Yielded),
            report = model_call => report,
        }
    }
}
