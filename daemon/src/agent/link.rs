//! What an agent's runner can ask of its session.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use hermes_core::spend::{Charge, CostEstimate};
use hermes_core::step::{Step, StepReport};
use hermes_home::config::Settings;
use hermes_home::secrets::{Masker, Secret};
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::Pause;
use hermes_tools::ToolHost;
use hermes_tools::hooks::{ProjectWarnings, TrustedParts};

/// A runner's connection to its session.
#[async_trait]
pub trait SessionLink: Send + Sync {
    /// Returns once the report is committed, however long the journal takes to accept it. `bill` is
    /// that of the step's last request; without one, a reservation is charged whole.
    async fn report(&self, report: StepReport, bill: Option<Charge>) -> Step;

    /// Commits a reservation, and gives the output that it allows; none if the request must not be
    /// sent. `waiting` is called if others' requests must end first.
    async fn reserve(
        &self,
        estimate: CostEstimate,
        waiting: &mut (dyn FnMut() + Send),
    ) -> Option<u64>;

    /// Charges for a request that is not the last of its step.
    async fn pay(&self, bill: Charge);

    /// Whether the agent has nothing to do until children that are at work have ended.
    async fn awaits_children(&self) -> bool;

    /// Begins a cache refresh, which must end with a report. Returns false if the agent no longer
    /// waits, or if its context is no longer `context_tokens` long.
    async fn begin_cache_refresh(&self, context_tokens: u64) -> bool;

    /// Resumes the agents of all sessions that were paused for this route.
    fn route_recovered(&self, route: &str);

    /// Shows a part of a reply that is still streaming.
    fn stream(&self, text: &str);

    async fn context(&self) -> Result<Arc<SessionContext>, Pause>;

    /// Has all agents of the session mask these from their next step on.
    fn learn_secrets(&self, secrets: Vec<Secret>);

    /// The folder to work in, within the worktree of `owner`, which is made if need be. True if
    /// the step must give way to another, since the worktree has to be set up.
    async fn enter(
        &self,
        owner: &AgentId,
        context: &SessionContext,
    ) -> anyhow::Result<(PathBuf, bool)>;

    /// Secret variables that the agent's commands had before a crash and lack now.
    fn missing_secrets(&self, context: &SessionContext) -> BTreeSet<String>;

    /// The interface through which the tool that runs this call reaches the session.
    fn host(&self, call: &str) -> Arc<dyn ToolHost>;
}

/// A session's config and environment.
#[derive(Clone)]
pub struct SessionContext {
    /// Follows the files as they are edited, so that a new deny rule holds at once.
    pub settings: Arc<Settings>,
    /// As they were when a person last gave the session work, so that an edit made for another
    /// purpose does not move running work to another model.
    pub routing: Arc<Settings>,
    /// The environment that commands run in.
    pub tool_env: Env,
    pub masker: Masker,
    /// Withheld variables that no client has supplied since a crash.
    pub missing: BTreeSet<String>,
    pub trusted: Arc<TrustedParts>,
}

impl SessionContext {
    pub fn project_warnings(
        &self,
        home: &hermes_home::Home,
        folder: &std::path::Path,
    ) -> ProjectWarnings {
        let mut warnings = self.trusted.warnings(home, folder);
        warnings.texts.iter_mut().for_each(|text| *text = self.masker.mask(text).into_owned());
        warnings
    }
}
