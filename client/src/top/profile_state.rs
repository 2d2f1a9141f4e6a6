//! What `top` knows of the profile: listed once, then kept up to date from events.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use hermes_proto::error::Kind;
use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{ListApprovals, ListProcesses, ListSessions, RunningProcess};
use hermes_proto::session::{Approval, Session};
use hermes_proto::subagent::{Status, Subagent, Tokens};
use hermes_proto::text::one_line;
use serde::Serialize;

use super::token_rate::TokenRate;
use crate::daemon::{self, Daemon};
use crate::view::tree::{SubagentTree, TreeRow};

/// Besides those with work, this many sessions are shown, if they were used within
/// `RECENT_SECONDS`.
const RECENT_SESSIONS: usize = 20;
const RECENT_SECONDS: f64 = 24.0 * 3600.0;

/// The sessions, agents and approvals of the profile, as `top` shows them.
#[derive(Default)]
pub struct ProfileState {
    groups: HashMap<SessionId, SessionGroup>,
    /// The unresolved approvals, oldest first.
    pub approvals: Vec<Approval>,
    pub processes: Vec<RunningProcess>,
    /// The token rate of each agent. A root's rate includes its whole tree.
    pub token_rates: HashMap<AgentId, TokenRate>,
    /// The token rate of the whole profile.
    pub token_rate: TokenRate,
    /// When the last snapshot began, or `None` before the first.
    pub listed_at: Option<f64>,
}

/// A session, and a tree whose top is its root agent.
pub struct SessionGroup {
    pub session: Session,
    tree: SubagentTree,
}

/// Which agents the table shows.
#[derive(Default)]
pub struct RowFilter {
    pub hide_ended: bool,
    /// The text to search for, in lower case.
    pub text: String,
}

/// One listing of the profile's live and recent work. `top --json` prints it.
#[derive(Serialize)]
pub struct ProfileSnapshot {
    at: f64,
    sessions: Vec<Session>,
    subagents: Vec<Subagent>,
    approvals: Vec<Approval>,
    processes: Vec<RunningProcess>,
}

impl ProfileSnapshot {
    pub async fn take(daemon: &Daemon) -> Result<Self> {
        let at = hermes_proto::now();
        let mut sessions = daemon.live_sessions().await?;
        let live: HashSet<_> = sessions.iter().map(|live| live.session_id.clone()).collect();
        let latest = ListSessions { limit: Some(RECENT_SESSIONS), ..Default::default() };
        sessions.extend(daemon.sessions(latest).await?.into_iter().filter(|session| {
            !live.contains(&session.session_id) && at - session.updated_at < RECENT_SECONDS
        }));
        let trees = stream::iter(&sessions).map(|session| async {
            match daemon.subagents_of(&session.session_id, true).await {
                Err(error) if daemon::kind(&error) == Some(Kind::NotFound) => Ok(Vec::new()),
                listed => listed,
            }
        });
        let subagents = trees.buffered(8).try_concat().await?;
        let approvals = daemon.call(ListApprovals::default()).await?.approvals;
        // A daemon of 0.1.0 does not know the method.
        let processes = daemon.call(ListProcesses::default()).await.unwrap_or_default().processes;
        Ok(Self { at, sessions, subagents, approvals, processes })
    }
}

impl ProfileState {
    pub fn replace(
        &mut self,
        ProfileSnapshot { at, sessions, subagents, approvals, processes }: ProfileSnapshot,
    ) {
        self.groups =
            sessions.into_iter().map(|s| (s.session_id.clone(), SessionGroup::new(s))).collect();
        for subagent in subagents {
            if let Some(group) = self.groups.get_mut(&subagent.session_id) {
                group.tree.extend([subagent]);
            }
        }
        (self.approvals, self.processes, self.listed_at) = (approvals, processes, Some(at));
    }

    /// Applies an event. Returns false if something was missed, and a new snapshot is needed.
    pub fn apply(&mut self, event: &Event) -> bool {
        match &event.body {
            Body::Lagged => return false,
            Body::SessionCreated { session } if !self.groups.contains_key(&event.session_id) => {
                self.forget_oldest();
                self.groups
                    .insert(event.session_id.clone(), SessionGroup::new((**session).clone()));
            }
            _ => {}
        }
        let Some(group) = self.groups.get_mut(&event.session_id) else {
            return Some(event.at) < self.listed_at;
        };
        let Some(seq) = event.seq.filter(|seq| *seq > group.session.last_seq) else { return true };
        (group.session.last_seq, group.session.updated_at) = (seq, event.at);
        group.apply(event);
        match &event.body {
            Body::AssistantMessage { tokens, .. } => {
                self.token_rate.add(event.at, tokens.total());
                for agent in HashSet::from([event.agent_id.clone(), event.session_id.root()]) {
                    self.token_rates.entry(agent).or_default().add(event.at, tokens.total());
                }
            }
            Body::ApprovalRequested { approval } if !self.approvals.contains(approval) => {
                self.approvals.push((**approval).clone());
            }
            Body::ApprovalResolved { approval_id, .. } => {
                self.approvals.retain(|open| open.approval_id != *approval_id);
            }
            _ => {}
        }
        true
    }

    /// Sessions with work first, and the newest first among equals; each is followed by its tree.
    pub fn rows(&self, filter: &RowFilter) -> Vec<TreeRow<'_>> {
        let used = self.groups.values().filter(|group| !group.session.title.is_empty());
        let mut groups: Vec<_> = used.map(|group| (group.is_live(), group)).collect();
        groups.retain(|(live, _)| *live || !filter.hide_ended);
        groups.sort_by(
            |(a_live, SessionGroup { session: a, .. }),
             (b_live, SessionGroup { session: b, .. })| {
                let by_age = b.created_at.total_cmp(&a.created_at);
                b_live.cmp(a_live).then(by_age).then(a.session_id.cmp(&b.session_id))
            },
        );
        groups.into_iter().flat_map(|(_, group)| group.rows(filter)).collect()
    }

    pub fn group(&self, session: &SessionId) -> Option<&SessionGroup> {
        self.groups.get(session)
    }

    pub fn agent(&self, id: &AgentId) -> Option<&Subagent> {
        self.groups.values().find_map(|group| group.tree.get(id))
    }

    pub fn approval_of(&self, agent: &AgentId) -> Option<&Approval> {
        self.approvals.iter().find(|open| open.agent_id == *agent)
    }

    /// Every subagent, and the roots that are in a turn.
    pub fn agents(&self) -> impl Iterator<Item = &Subagent> {
        let all = self.groups.values().flat_map(|group| group.tree.all());
        all.filter(|agent| agent.status != Status::Idle)
    }

    pub fn tokens(&self) -> Tokens {
        let mut total = Tokens::default();
        self.groups.values().for_each(|group| total += group.session.tokens);
        total
    }

    /// Whether the screen changes as time passes, even without events.
    pub fn is_animated(&mut self) -> bool {
        self.token_rates.retain(|_, token_rate| !token_rate.is_idle());
        !self.token_rate.is_idle() || self.groups.values().any(SessionGroup::is_running)
    }

    /// Drops the oldest idle session, so that a `top` that runs for weeks stays small.
    fn forget_oldest(&mut self) {
        let ended = || self.groups.values().filter(|group| !group.is_live()).map(|g| &g.session);
        if ended().count() > RECENT_SESSIONS
            && let Some(oldest) = ended().min_by(|a, b| a.updated_at.total_cmp(&b.updated_at))
        {
            self.groups.remove(&oldest.session_id.clone());
        }
    }
}

impl SessionGroup {
    fn new(session: Session) -> Self {
        let mut tree = SubagentTree::default();
        tree.extend([Subagent {
            subagent_id: session.session_id.root(),
            session_id: session.session_id.clone(),
            status: session.status,
            pause: session.pause.clone(),
            ..Default::default()
        }]);
        Self { session, tree }
    }

    pub fn is_live(&self) -> bool {
        self.tree.live().next().is_some()
    }

    pub fn is_running(&self) -> bool {
        self.tree.live().any(|agent| agent.status == Status::Running)
    }

    pub fn live_subagents(&self) -> impl Iterator<Item = &Subagent> {
        self.tree.live().filter(|agent| agent.depth > 0)
    }

    fn apply(&mut self, event: &Event) {
        self.tree.apply(event);
        let session = &mut self.session;
        session.tokens += event.body.spent().unwrap_or_default();
        let first_words = match &event.body {
            Body::SessionUpdated { session: updated } => {
                (session.title, session.model) = (updated.title.clone(), updated.model.clone());
                return;
            }
            Body::MessageQueued { kind: UserKind::Prompt, text, .. } => text,
            Body::SubagentSpawned { subagent } => &subagent.goal,
            _ => return,
        };
        if session.title.is_empty() {
            session.title = one_line(first_words, 80);
        }
    }

    fn rows(&self, filter: &RowFilter) -> Vec<TreeRow<'_>> {
        let has_text = |text: &str| text.to_lowercase().contains(&filter.text);
        let wanted = |agent: &&Subagent| {
            let goal = if agent.depth == 0 { &self.session.title } else { &agent.goal };
            (!filter.hide_ended || agent.depth == 0 || agent.status.is_live())
                && (filter.text.is_empty()
                    || [goal, agent.subagent_id.as_str(), agent.status.as_str()]
                        .into_iter()
                        .any(has_text))
        };
        let mut rows = if filter.text.is_empty() && !filter.hide_ended {
            self.tree.rows(|_| true)
        } else {
            let found = self.tree.all().filter(wanted);
            let shown: HashSet<_> = found.flat_map(|a| self.tree.lineage(&a.subagent_id)).collect();
            self.tree.rows(|agent| shown.contains(&agent.subagent_id))
        };
        // The root stands at the margin, with no branch of its own.
        rows.iter_mut().for_each(|row| row.branch = row.branch.chars().skip(3).collect());
        rows
    }
}
