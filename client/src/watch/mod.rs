//! Waiting on work from the command line: follows its events, and tells the person on stderr of
//! whatever holds it up.

mod interrupts;
mod progress;
mod terminal;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::select_all;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{
    GetEvents, GetSession, GetSubagent, ListApprovals, ListSubagents, Subscribe,
};
use hermes_proto::session::Approval;
use hermes_proto::subagent::{Pause, PauseCause, Status};
use tokio::sync::mpsc::UnboundedReceiver;

pub use self::interrupts::Interrupts;
pub use self::progress::ProgressDetail;
use self::progress::ProgressPrinter;
pub use self::terminal::TerminalInput;
use crate::daemon::{self, Daemon, Feed, StoppedOnPurpose};
use crate::view::tree::{self, SubagentTree};
use crate::view::{approval, log};

/// Follows the events of some agents, and reports their progress, pauses and approvals on stderr.
pub struct Watcher {
    daemon: Daemon,
    feeds: Vec<Feed>,
    notices: UnboundedReceiver<String>,
    /// These agents and their descendants are what the person waits for.
    watched: HashSet<AgentId>,
    tree: SubagentTree,
    progress: ProgressPrinter,
    /// The terminal on which the first of `approvals` is asked, if a person is there.
    terminal: Option<TerminalInput>,
    approvals: VecDeque<Approval>,
    /// The pause that was last reported. A whole tree is paused for one reason, which is reported
    /// once.
    reported_pause: Option<Pause>,
    /// When that pause was reported. It comes from a query, so it may be ahead of the events that
    /// led to it.
    reported_at: f64,
    /// The statuses of root agents, since `tree` holds only subagents.
    roots: HashMap<AgentId, Status>,
}

impl Watcher {
    pub fn new(daemon: &Daemon, detail: ProgressDetail, terminal: Option<TerminalInput>) -> Self {
        Self {
            daemon: daemon.clone(),
            feeds: Vec::new(),
            notices: daemon.divert_notices(),
            watched: HashSet::new(),
            tree: SubagentTree::default(),
            progress: ProgressPrinter::new(detail),
            terminal,
            approvals: VecDeque::new(),
            reported_pause: None,
            reported_at: 0.0,
            roots: HashMap::new(),
        }
    }

    /// Follows agents of one session from `after_seq` on.
    pub async fn follow(
        &mut self,
        session: &SessionId,
        agents: &[AgentId],
        after_seq: u64,
    ) -> Result<()> {
        self.daemon.register_session(session);
        self.watched.extend(agents.iter().cloned());
        let subscribe = |agent_id| Subscribe {
            session_id: session.clone(),
            after_seq: Some(after_seq),
            agent_id,
            deltas: Some(false),
        };
        match self.daemon.follow(subscribe(None)).await {
            Ok(feed) => self.feeds.push(feed),
            // An agent's command may follow its descendants, but not the whole session.
            Err(error) if daemon::kind(&error).is_some() => {
                for agent in agents {
                    self.feeds.push(self.daemon.follow(subscribe(Some(agent.clone()))).await?);
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Loads the tree, pauses and approvals of work that began before it was followed.
    pub async fn catch_up(&mut self, session: &SessionId) -> Result<()> {
        self.daemon.rejoin_session(session).await?;
        let session_id = Some(session.clone());
        let query = ListSubagents { session_id: session_id.clone(), ..Default::default() };
        self.tree.extend(self.daemon.subagents(query).await?);
        let paused = self.tree.live().filter(|subagent| subagent.pause.is_some());
        let paused = paused.map(|subagent| (subagent.subagent_id.clone(), subagent.pause.clone()));
        for (agent, pause) in paused.chain([(session.root(), None)]).collect::<Vec<_>>() {
            if self.covers(&agent) && (pause.is_none() || pause != self.reported_pause) {
                self.report_pause(session, &agent).await?;
            }
        }
        // An agent's command is refused this list, and could not answer anyway.
        let waiting = self.daemon.call(ListApprovals { session_id }).await.unwrap_or_default();
        waiting.approvals.into_iter().for_each(|approval| self.add_approval(approval));
        Ok(())
    }

    /// The next event of a watched agent or of one below it.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            let asking = self.terminal.as_ref().filter(|_| !self.approvals.is_empty());
            let redraw = self.progress.redraw_at().filter(|_| asking.is_none());
            let events = select_all(self.feeds.iter_mut().map(|feed| Box::pin(feed.next())));
            tokio::select! {
                biased;
                Some(notice) = self.notices.recv() => self.progress.note(&notice),
                Some(()) = async { tokio::time::sleep_until(redraw?).await; Some(()) } => {
                    self.progress.redraw(&self.tree);
                }
                Some(typed) = async { Some(asking?.read_line().await) } => self.answer(typed).await,
                event = async { events.await.0 } => {
                    let event = event?;
                    self.tree.apply(&event);
                    if self.covers(tree::subject(&event)) {
                        self.observe(&event).await?;
                        return Ok(event);
                    }
                }
            }
        }
    }

    pub fn note(&mut self, text: &str) {
        self.progress.note(text);
    }

    /// Whether some of the watched work is paused, and none of it runs.
    pub fn is_paused(&self) -> bool {
        let subagents = self.tree.live().filter(|subagent| self.covers(&subagent.subagent_id));
        let statuses =
            subagents.map(|subagent| subagent.status).chain(self.roots.values().copied());
        let statuses = Vec::from_iter(statuses);
        statuses.contains(&Status::Paused) && !statuses.contains(&Status::Running)
    }

    /// The pauses of the session's live subagents.
    pub fn pauses(&self) -> impl Iterator<Item = &Pause> {
        self.tree.live().filter_map(|subagent| subagent.pause.as_ref())
    }

    fn covers(&self, agent: &AgentId) -> bool {
        self.tree.lineage(agent).any(|agent| self.watched.contains(agent))
    }

    async fn observe(&mut self, event: &Event) -> Result<()> {
        self.progress.show(event);
        if let Body::StatusChanged { status, .. } = event.body
            && event.agent_id == event.session_id.root()
        {
            self.roots.insert(event.agent_id.clone(), status);
        }
        match &event.body {
            Body::StatusChanged { pause: pause @ Some(_), .. } if *pause != self.reported_pause => {
                self.report_pause(&event.session_id, &event.agent_id).await?;
            }
            Body::StatusChanged { status: Status::Running, .. } if event.at > self.reported_at => {
                self.reported_pause = None
            }
            Body::ApprovalRequested { approval } => self.add_approval((**approval).clone()),
            Body::ApprovalResolved { approval_id, .. } => {
                let at = self.approvals.iter().position(|open| open.approval_id == *approval_id);
                if at.and_then(|at| self.approvals.remove(at)).is_some() {
                    self.progress.note(&log::describe(event).unwrap_or_default());
                }
                if at == Some(0) {
                    self.ask();
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reports the agent's pause if it still holds. By reconnecting, this client may have supplied
    /// the missing key.
    async fn report_pause(&mut self, session: &SessionId, agent: &AgentId) -> Result<()> {
        let pause = if *agent == session.root() {
            let found = self.daemon.call(GetSession { session_id: session.clone() }).await?.session;
            self.roots.insert(agent.clone(), found.status);
            found.pause
        } else {
            self.daemon
                .call(GetSubagent { subagent_id: agent.clone(), session_id: None })
                .await?
                .pause
        };
        let Some(pause) = pause else { return Ok(()) };
        if pause.cause == PauseCause::DaemonStopped {
            bail!(StoppedOnPurpose::new(self.daemon.home()));
        }
        let mut text = format!("{agent} is paused: {}", pause.reason);
        // The reason for each known cause already says what ends the pause.
        if pause.cause == PauseCause::Other && pause.hint().is_none() {
            text += &format!("; `{}` sets it going", self.daemon.hint(format!("resume {agent}")));
        }
        self.progress.note(&text);
        (self.reported_pause, self.reported_at) = (Some(pause), hermes_proto::now());
        Ok(())
    }

    fn add_approval(&mut self, approval: Approval) {
        let known = self.approvals.iter().any(|open| open.approval_id == approval.approval_id);
        if known || !self.covers(&approval.agent_id) {
            return;
        }
        if self.terminal.is_none() {
            self.progress.note(&approval::with_commands(&approval, self.daemon.home()));
        }
        self.approvals.push_back(approval);
        if self.approvals.len() == 1 {
            self.ask();
        }
    }

    fn ask(&mut self) {
        if let (Some(terminal), Some(approval)) = (&self.terminal, self.approvals.front()) {
            terminal.discard_typeahead();
            self.progress.ask(approval);
        }
    }

    async fn answer(&mut self, typed: Option<String>) {
        let Some(open) = self.approvals.front() else { return };
        let Some(typed) = typed else {
            // After Ctrl-D, the person will answer from another terminal.
            self.terminal = None;
            for approval in &self.approvals {
                self.progress.note(&approval::with_commands(approval, self.daemon.home()));
            }
            return;
        };
        if let Some(respond) = approval::answer(open, &typed) {
            match self.daemon.call(respond).await {
                Ok(_) => drop(self.approvals.pop_front()),
                Err(error) => self.progress.note(&format!("{error:#}")),
            }
        }
        self.ask();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        while let Ok(notice) = self.notices.try_recv() {
            self.progress.note(&notice);
        }
    }
}

/// The `after_seq` from which a subscription brings only what is new.
pub async fn last_seq(daemon: &Daemon, session: &SessionId, agent: &AgentId) -> Result<u64> {
    let mut query = GetEvents {
        session_id: session.clone(),
        limit: Some(1),
        tail: Some(true),
        ..Default::default()
    };
    match daemon.call(query.clone()).await {
        Err(error) if daemon::kind(&error).is_some() => {
            query.agent_id = Some(agent.clone());
            Ok(daemon.call(query).await?.last_seq)
        }
        page => Ok(page?.last_seq),
    }
}

/// Sleeps for `limit`, or for ever if there is none.
pub async fn sleep_for_limit(limit: Option<Duration>) {
    match limit {
        Some(limit) => tokio::time::sleep(limit).await,
        None => std::future::pending().await,
    }
}
