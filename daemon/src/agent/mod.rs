//! The one loop, for roots and subagents alike: do the step that the session hands out, report it,
//! and get the next.

mod call;
mod history;
mod link;
mod prompt;
mod request;

use std::sync::Arc;

use anyhow::Result;
use hermes_proto::home::Home;
use tokio_util::sync::CancellationToken;

use self::history::History;
pub use self::link::{Brief, Link, Report, Step, Surroundings};
use crate::backend::Backends;
use crate::epoch::Epoch;
use crate::journal::Journal;
use crate::model::{Endpoint, Models};

/// What all agents of a daemon share.
pub struct Services {
    pub home: Home,
    pub journal: Journal,
    pub models: Models,
    pub backends: Backends,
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
    route: Option<(Endpoint, Arc<Epoch>)>,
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
    let history = History::default();
    let mut runner = Runner { services, link, cancel, brief, history, route: None, retries: None };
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
        match step {
            Step::Request { session_had_reply } => {
                self.request(&surroundings, session_had_reply).await
            }
            Step::Call { id, approved } => self.call(&surroundings, id, approved).await,
            Step::Park => Ok(Report::Yielded),
        }
    }
}
