//! Answers the requests that an agent's runner and its tool calls make of their session.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use hermes_core::batch::Durability;
use hermes_core::hooks::{HookFacts, HookUpdate};
use hermes_core::scope::Scope;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_core::spend::{Charge, CostEstimate};
use hermes_core::step::{RunnerInit, Step, StepReport};
use hermes_core::tool::{Answer, Output, Question};
use hermes_core::tree::Tree;
use hermes_home::secrets::Masker;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::env::Env;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::subagent::Pause;
use hermes_sys::sync::lock;
use hermes_tools::{ReviewAction, ToolHost, ToolOutcome};
use tokio_util::sync::CancellationToken;

use super::context_cache::ContextCache;
use super::owner::OnSaveFailure;
use super::{ChangeReview, Sessions, background, worktrees};
use crate::agent::{SessionContext, SessionLink};

/// The client that started this daemon may be about to hand back the secrets that a crash took.
const SUPPLY_TIMEOUT: Duration = Duration::from_millis(500);

/// Connects one agent's runner to the owner of its session.
pub struct AgentLink {
    sessions: Arc<Sessions>,
    session: SessionId,
    agent: AgentId,
    context: Arc<ContextCache>,
    /// The names of the agent's own secret exports whose values a crash took.
    lost_exports: Mutex<BTreeSet<String>>,
}

impl AgentLink {
    pub fn new(
        sessions: Arc<Sessions>,
        session: SessionId,
        agent: AgentId,
        context: Arc<ContextCache>,
    ) -> Self {
        Self { sessions, session, agent, context, lost_exports: Mutex::default() }
    }

    /// Puts the exports that were kept out of the journal back into `init`.
    pub fn with_exports(self, init: &mut RunnerInit) -> Self {
        let kept = self.sessions.environments.vault.exports(&self.session, &self.agent);
        let lost = init.withheld_exports.iter().filter(|name| !kept.contains_key(*name));
        *lock(&self.lost_exports) = lost.cloned().collect();
        init.shell.exported.extend(kept.0);
        self
    }

    /// Resolves once the change is committed, or to none if the daemon has a bug.
    pub fn tell<T, F>(&self, change: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Tree, &AgentId) -> T + Send + 'static,
    {
        self.tell_with(|_| Durability::Disk, change)
    }

    /// `durability` says from the answer what the commit needs.
    fn tell_with<T, F>(
        &self,
        durability: fn(&T) -> Durability,
        mut change: F,
    ) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Tree, &AgentId) -> T + Send + 'static,
    {
        let agent = self.agent.clone();
        let command = move |tree: &mut Tree| Ok(change(tree, &agent));
        let answer =
            self.sessions.call_with(&self.session, OnSaveFailure::Retry, durability, command);
        async { answer.await.ok() }
    }

    pub fn mask(&self, text: &str) -> String {
        self.context.mask(text)
    }

    /// Moves secret exports from the state to the vault, and returns the names of all that are withheld.
    fn withhold_exports(&self, shell: &mut ShellState) -> BTreeSet<String> {
        let variables = self.sessions.environments.vault.variables(&self.session);
        let known = Masker::new(variables.values().map(String::as_str));
        let secret = |name: &String, value: &mut String| {
            let copied = known.reveals(value) || self.mask(value) != *value;
            copied || sensitivity(name, value) != Sensitivity::Plain
        };
        let secrets: Env = shell.exported.extract_if(.., secret).collect();
        let mut lost = lock(&self.lost_exports);
        lost.retain(|name| !secrets.contains_key(name));
        let names = secrets.keys().chain(lost.iter()).cloned().collect();
        self.sessions.environments.save_fingerprints(&secrets);
        self.sessions.environments.vault.set_exports(&self.session, &self.agent, secrets);
        names
    }
}

#[async_trait]
impl SessionLink for AgentLink {
    async fn report(&self, mut report: StepReport, bill: Option<Charge>) -> Step {
        let withheld = match &mut report {
            StepReport::CallDone { output, .. } => {
                output.shell.as_mut().map(|s| self.withhold_exports(s))
            }
            _ => None,
        };
        let blocked = matches!(report, StepReport::Blocked(_));
        let is_root = self.agent == self.session.root();
        let backends = is_root.then(|| self.sessions.services.backends.clone());
        let context = self.context.clone();
        let step = self.tell_with(Step::durability, move |tree, agent| {
            if let Some(backends) = &backends {
                background::note_processes(tree, backends, &context, agent);
            }
            if let Some(names) = &withheld {
                tree.note_withheld_exports(agent, names.clone());
            }
            tree.report(agent, report.clone(), bill.clone())
        });
        // The session panicked on this report. That counts against the agent like a panic of its own.
        let step = step.await.expect("the session could not take the agent's report");
        // A client may have brought the key while the report was on its way.
        if blocked && self.context().await.is_ok() {
            self.tell(|tree, _| tree.unblock()).await;
        }
        step
    }

    async fn reserve(
        &self,
        estimate: CostEstimate,
        waiting: &mut (dyn FnMut() + Send),
    ) -> Option<u64> {
        let mut answer = self.sessions.reservation_waiters.register(&self.agent);
        let asked = estimate.clone();
        // The grant says whether the commit waits for the disk.
        let accepted = self.tell_with(
            |_| Durability::Process,
            move |tree, agent| tree.reserve(agent, asked.clone()).then(|| tree.payer()),
        );
        let Some(payer) = accepted.await.flatten() else {
            self.sessions.reservation_waiters.cancel(&self.agent);
            return None;
        };
        let output = match answer.try_recv() {
            Ok(output) => output?,
            Err(_) => {
                waiting();
                answer.await.ok()??
            }
        };
        let Some(payer) = payer else { return Some(output) };
        let estimate = CostEstimate { output, ..estimate };
        match self.sessions.reserve_with_payer(&payer, &self.agent, estimate, waiting).await {
            Ok(output) => Some(output),
            Err(error) => {
                self.tell(move |tree, agent| tree.refused_by_payer(agent, &error)).await;
                None
            }
        }
    }

    async fn pay(&self, bill: Charge) {
        self.tell(move |tree, agent| tree.pay(agent, bill.clone())).await;
    }

    async fn awaits_children(&self) -> bool {
        self.tell(|tree, agent| tree.awaits_children(agent)).await == Some(true)
    }

    async fn begin_cache_refresh(&self, context_tokens: u64) -> bool {
        let begun = self.tell(move |tree, agent| tree.begin_cache_refresh(agent, context_tokens));
        begun.await == Some(true)
    }

    fn route_recovered(&self, route: &str) {
        let route = route.to_owned();
        self.sessions.apply_to_all(move |tree| tree.end_stall(&route));
    }

    fn stream(&self, text: &str) {
        self.sessions.hub.publish_unsaved(&self.session, || Event {
            seq: None,
            at: hermes_proto::now(),
            session_id: self.session.clone(),
            agent_id: self.agent.clone(),
            body: Body::TextDelta { text: text.to_owned() },
        });
    }

    fn learn_secrets(&self, secrets: Vec<hermes_home::secrets::Secret>) {
        self.context.add_secrets(secrets);
    }

    async fn context(&self) -> Result<Arc<SessionContext>, Pause> {
        let get = || self.context.get(&self.sessions.environments, &self.session);
        let found = get().await?;
        let timeout = SUPPLY_TIMEOUT.saturating_sub(self.sessions.started.elapsed());
        if found.missing.is_empty() || timeout.is_zero() {
            return Ok(found);
        }
        tokio::time::sleep(timeout).await;
        get().await
    }

    async fn enter(
        &self,
        owner: &AgentId,
        context: &SessionContext,
    ) -> anyhow::Result<(PathBuf, bool)> {
        let entered =
            worktrees::enter(&self.sessions.services, &self.session, owner, context).await?;
        let (owner, folder) = (owner.clone(), entered.folder.clone());
        let needs_setup_first =
            self.tell(move |tree, _| tree.note_worktree(&owner, &entered)).await;
        Ok((folder, needs_setup_first == Some(true)))
    }

    fn missing_secrets(&self, context: &SessionContext) -> BTreeSet<String> {
        context.missing.union(&lock(&self.lost_exports)).cloned().collect()
    }

    fn host(&self, call: &str) -> Arc<dyn ToolHost> {
        let (sessions, context) = (self.sessions.clone(), self.context.clone());
        let link = Self::new(sessions, self.session.clone(), self.agent.clone(), context);
        Arc::new(CallHost { link, call: call.to_owned() })
    }
}

/// What one tool call may ask of its session.
struct CallHost {
    link: AgentLink,
    call: String,
}

impl CallHost {
    async fn commit_start(
        &self,
        process: Option<ProcessIdentity>,
        durability: fn(&Option<Vec<Scope>>) -> Durability,
    ) -> anyhow::Result<Vec<Scope>> {
        let call = self.call.clone();
        let begun = self.link.tell_with(durability, move |tree, agent| {
            tree.begin_call(agent, &call, process.clone()).then(|| tree.scopes_of(agent))
        });
        begun.await.flatten().context("not run: the agent was stopped")
    }
}

#[async_trait]
impl ToolHost for CallHost {
    async fn begin(&self, process: Option<ProcessIdentity>) -> anyhow::Result<Vec<Scope>> {
        self.commit_start(process, |_| Durability::Disk).await
    }

    async fn begin_harmless(&self, process: Option<ProcessIdentity>) -> anyhow::Result<()> {
        self.commit_start(process, |_| Durability::Process).await.map(drop)
    }

    async fn scopes(&self) -> Vec<Scope> {
        self.link.tell(|tree, agent| tree.scopes_of(agent)).await.unwrap_or_default()
    }

    async fn review(
        &self,
        review: ReviewAction,
        cancel: &CancellationToken,
    ) -> anyhow::Result<ToolOutcome> {
        let AgentLink { sessions, session, agent, .. } = &self.link;
        let context = self.link.context().await.map_err(|pause| anyhow!(pause.reason))?;
        ChangeReview(&sessions.services).review((session, agent), review, &context, cancel).await
    }

    async fn ask(&self, question: Question, unguarded: bool) -> Answer {
        let (call, answer) =
            (self.call.clone(), self.link.sessions.approval_waiters.register(&self.link.agent));
        let asked = self
            .link
            .tell(move |tree, agent| tree.ask_in_place(agent, &call, question.clone(), unguarded));
        let answer = if asked.await == Some(true) { answer.await.ok() } else { None };
        answer.unwrap_or_else(|| {
            Answer::Refused(Output::error("not run: the agent was stopped").text())
        })
    }

    async fn withdraw_question(&self) {
        let waiters = &self.link.sessions.approval_waiters;
        let (call, answer) = (self.call.clone(), waiters.register(&self.link.agent));
        match self.link.tell(move |tree, agent| tree.withdraw_in_place(agent, &call)).await {
            // The effect is awaited, or it could be taken for the answer to the next question.
            Some(true) => _ = answer.await,
            _ => waiters.cancel(&self.link.agent),
        }
    }

    fn output_watcher(&self) -> Box<dyn hermes_backend::live_tail::TailWatcher> {
        let AgentLink { sessions, session, agent, .. } = &self.link;
        sessions.output_watcher(session, agent, &self.call)
    }

    async fn update_hooks(&self, update: HookUpdate) -> Option<HookFacts> {
        let call = self.call.clone();
        self.link.tell(move |tree, agent| tree.update_hooks(agent, &call, update.clone())).await?
    }

    fn warn(&self, text: String) {
        let text = self.link.mask(&text);
        drop(self.link.tell(move |tree, agent| tree.warn(agent, text.clone())));
    }
}
