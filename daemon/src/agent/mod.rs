//! The one loop, for roots and subagents alike: do the step that the session hands out, report it,
//! and get the next.

mod call;
mod compaction;
mod history;
mod link;
mod prompt;
mod request;
mod route;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use hermes_proto::home::Home;
use tokio_util::sync::CancellationToken;

pub use self::compaction::Compaction;
use self::compaction::Gauge;
use self::history::History;
pub use self::link::{Brief, Link, Report, Step, Surroundings};
use crate::backend::Backends;
use crate::journal::Journal;
use crate::model::{Endpoint, Fallbacks, Models};
use crate::tools::Outcome;

/// What all agents of a daemon share.
pub struct Services {
    pub home: Home,
    pub journal: Journal,
    pub models: Models,
    pub backends: Backends,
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
}

/// Returns when the agent is parked, or soon after `cancel` fires.
pub async fn run(
    services: Arc<Services>,
    link: Arc<dyn Link>,
    brief: Brief,
    cancel: CancellationToken,
) {
    let mut step = brief.first_step.clone();
    let mut runner = Runner {
        history: History::default(),
        endpoint: None,
        stand_in: None,
        fallbacks: None,
        gauge: Gauge::starting_at(brief.context_tokens),
        outcomes: HashMap::new(),
        retries: None,
        services,
        link,
        cancel,
        brief,
    };
    while step != Step::Park && !runner.cancel.is_cancelled() {
        let report = runner.take(step).await.unwrap_or_else(|error| Report::Failed {
            error: format!("{error:#}"),
            partial_text: None,
        });
        step = runner.link.report(report).await;
    }
}

impl Runner {
    async fn take(&mut self, step: Step) -> Result<Report> {
        let surroundings = match self.link.surroundings().await {
            Ok(surroundings) => surroundings,
            Err(pause) => return Ok(Report::Blocked(pause)),
        };
        let (cancel, draining) = (self.cancel.clone(), self.services.draining.clone());
        // Each is boxed, so that a runner is only as large as its present step.
        let model_call = match step {
            Step::Request { session_had_reply } => {
                self.request(&surroundings, session_had_reply).boxed()
            }
            Step::Compact => self.compact_on_request(&surroundings).boxed(),
            Step::Call { id, approved } => {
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
