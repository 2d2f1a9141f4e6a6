//! The tasks that a session's tree asks for: runners, halts and timers.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hermes_core::hooks::{HookFacts, Occasion};
use hermes_core::step::RunnerInit;
use hermes_core::tree::Effect;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::tasks;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::context_cache::ContextCache;
use super::link::AgentLink;
use super::{Sessions, worktrees};
use crate::agent::{self, HookScope, SessionLink};

/// The tasks and timers of one session's agents.
pub struct Runners {
    sessions: Arc<Sessions>,
    session: SessionId,
    context: Arc<ContextCache>,
    /// Each agent's latest runner, which may have exited.
    runners: HashMap<AgentId, RunnerHandle>,
    deadlines: HashMap<AgentId, AbortOnDropHandle<()>>,
    wake_timer: Option<WakeTimer>,
}

/// The timer for the next `Tree::wake`.
struct WakeTimer {
    time: f64,
    fired: CancellationToken,
    _timer: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct RunnerHandle {
    cancel: CancellationToken,
    exited: CancellationToken,
}

impl Runners {
    pub fn new(sessions: Arc<Sessions>, session: SessionId, context: Arc<ContextCache>) -> Self {
        Self {
            sessions,
            session,
            context,
            runners: HashMap::new(),
            deadlines: HashMap::new(),
            wake_timer: None,
        }
    }

    pub fn execute(&mut self, effect: Effect) {
        match effect {
            Effect::Launch(init) => self.launch(*init),
            Effect::FinishWorktree(agent) => {
                let (sessions, session, link) =
                    (self.sessions.clone(), self.session.clone(), self.link(&agent));
                self.sessions.runners.spawn(async move {
                    let files = worktrees::finish(&sessions.services, &session, &agent).await;
                    link.tell(move |tree, agent| tree.worktree_finished(agent, files.clone()))
                        .await;
                    sessions.halts.notify_waiters();
                });
            }
            Effect::RunHooks(due) => self.run_hooks(*due),
            Effect::Quiet => self.sessions.services.changes.release_session(&self.session),
            Effect::Halt { agent, processes } => self.halt(agent, processes),
            Effect::Answer { agent, answer } => {
                self.sessions.approval_waiters.answer(&agent, answer)
            }
            Effect::Granted { agent, output } => {
                self.sessions.reservation_waiters.answer(&agent, output)
            }
            Effect::SettleWithPayer { payer, agent, charged } => {
                self.sessions.settle_with_payer(&payer, agent, charged);
            }
            Effect::Wake { time } => self.set_wake_timer(time),
            Effect::Deadline { agent, seconds } => {
                let link = self.link(&agent);
                let wait = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
                let timer = tasks::spawn(async move {
                    tokio::time::sleep(wait).await;
                    link.tell(|tree, agent| tree.check_deadline(agent)).await;
                });
                self.deadlines.insert(agent, AbortOnDropHandle::new(timer));
            }
        }
    }

    pub fn cancel(&self, agent: &AgentId) {
        if let Some(runner) = self.runners.get(agent) {
            runner.cancel.cancel();
        }
    }

    /// Ends the background processes of agents whose stop could not be committed.
    pub fn halt_unsaved(&self, effects: &[Effect]) {
        for effect in effects {
            if let Effect::Halt { agent, processes: true } = effect {
                let (services, agent) = (self.sessions.services.clone(), agent.clone());
                tasks::spawn(async move { services.backends.end_agent(&agent).await });
            }
        }
    }

    fn run_hooks(&self, (agent, occasion, facts): (AgentId, Occasion, HookFacts)) {
        let (sessions, session, link) =
            (self.sessions.clone(), self.session.clone(), self.link(&agent));
        self.sessions.runners.spawn(Box::pin(async move {
            let Ok(context) = link.context().await else { return };
            let _permit = agent::descriptors::for_tool_call().await;
            let mut scope =
                HookScope::new(&session, &agent, &facts.session_folder, Some(link.host("")));
            scope.cancel = sessions.cut_off.clone();
            scope.context(&sessions.services, &context).run(&occasion, &facts).await;
        }));
    }

    fn set_wake_timer(&mut self, time: f64) {
        // The timer is always set again, since it does not advance while the machine sleeps.
        let pending =
            self.wake_timer.as_ref().filter(|wake_timer| !wake_timer.fired.is_cancelled());
        let time = pending.map_or(time, |wake_timer| wake_timer.time.min(time));
        let (link, fired) = (self.link(&self.session.root()), CancellationToken::new());
        let fire = fired.clone();
        let timer = tasks::spawn(async move {
            let seconds = (time - hermes_proto::now()).max(0.0);
            tokio::time::sleep(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)).await;
            fire.cancel();
            link.tell(|tree, _| tree.wake()).await;
        });
        self.wake_timer = Some(WakeTimer { time, fired, _timer: AbortOnDropHandle::new(timer) });
    }

    fn link(&self, agent: &AgentId) -> AgentLink {
        let (sessions, context) = (self.sessions.clone(), self.context.clone());
        AgentLink::new(sessions, self.session.clone(), agent.clone(), context)
    }

    fn launch(&mut self, mut init: RunnerInit) {
        let (runner, agent) = (RunnerHandle::default(), init.spec.id.clone());
        // The previous runner is parked, and may still be keeping the agent's cache.
        if let Some(parked) = self.runners.insert(agent.clone(), runner.clone()) {
            parked.cancel.cancel();
        }
        let link = Arc::new(self.link(&agent).with_exports(&mut init));
        let sessions = self.sessions.clone();
        self.sessions.runners.spawn(async move {
            let _exited = runner.exited.drop_guard();
            let _active = sessions.activity.begin();
            let work = agent::run(sessions.services.clone(), link.clone(), init, runner.cancel);
            let outcome =
                sessions.cut_off.run_until_cancelled(AssertUnwindSafe(work).catch_unwind());
            if let Some(Err(panic)) = outcome.await {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
                let message = link.mask(&hermes_proto::text::one_line(text, 200));
                sessions.services.backends.release_call(&agent);
                sessions.services.backends.end_agent(&agent).await;
                link.tell(move |tree, agent| tree.panicked(agent, &message)).await;
            }
        });
    }

    fn halt(&mut self, agent: AgentId, processes: bool) {
        self.cancel(&agent);
        self.deadlines.remove(&agent);
        let (runner, link) = (self.runners.get(&agent).cloned(), self.link(&agent));
        let sessions = self.sessions.clone();
        self.sessions.runners.spawn(async move {
            if let Some(runner) = runner {
                runner.exited.cancelled().await;
            }
            sessions.services.backends.release_call(&agent);
            if processes {
                sessions.services.backends.end_agent(&agent).await;
            }
            link.tell(move |tree, agent| tree.halted(agent, processes)).await;
            sessions.halts.notify_waiters();
        });
    }
}
