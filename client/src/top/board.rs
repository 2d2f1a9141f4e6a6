//! What `top` knows of the profile: listed once, then kept up to date from events.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use hermes_proto::error::Kind;
use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{ListApprovals, ListSessions};
use hermes_proto::session::{Approval, Session};
use hermes_proto::subagent::{Status, Subagent, Tokens};
use hermes_proto::text::one_line;
use serde::Serialize;

use super::pulse::Pulse;
use crate::daemon::{self, Daemon};
use crate::view::tree::{Row, Tree};

/// Besides those with work, this many sessions are shown, if they were used within `RECENT_SECONDS`.
const RECENT_SESSIONS: usize = 20;
const RECENT_SECONDS: f64 = 24.0 * 3600.0;

#[derive(Default)]
pub struct Board {
    groups: HashMap<SessionId, Group>,
    /// Oldest first.
    pub approvals: Vec<Approval>,
    /// A root's counts its whole tree.
    pub pulses: HashMap<AgentId, Pulse>,
    pub pulse: Pulse,
    /// When the last listing began; none before the first.
    pub listed_at: Option<f64>,
}

/// A session, and a tree whose top is its root agent.
pub struct Group {
    pub session: Session,
    tree: Tree,
}

#[derive(Default)]
pub struct Filter {
    pub hide_ended: bool,
    /// In lower case.
    pub text: String,
}

#[derive(Serialize)]
pub struct Snapshot {
    at: f64,
    sessions: Vec<Session>,
    subagents: Vec<Subagent>,
    approvals: Vec<Approval>,
}

impl Snapshot {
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
        Ok(Self { at, sessions, subagents, approvals })
    }
}

impl Board {
    pub fn replace(&mut self, Snapshot { at, sessions, subagents, approvals }: Snapshot) {
        self.groups = sessions.into_iter().map(|s| (s.session_id.clone(), Group::new(s))).collect();
        for subagent in subagents {
            if let Some(group) = self.groups.get_mut(&subagent.session_id) {
                group.tree.extend([subagent]);
            }
        }
        (self.approvals, self.listed_at) = (approvals, Some(at));
    }

    /// False if the board has missed something, and must be listed again.
    pub fn apply(&mut self, event: &Event) -> bool {
        match &event.body {
            Body::Lagged => return false,
            Body::SessionCreated { session } if !self.groups.contains_key(&event.session_id) => {
                self.forget_oldest();
                self.groups.insert(event.session_id.clone(), Group::new((**session).clone()));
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
                self.pulse.add(event.at, tokens.total());
                for agent in HashSet::from([event.agent_id.clone(), event.session_id.root()]) {
                    self.pulses.entry(agent).or_default().add(event.at, tokens.total());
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
    pub fn rows(&self, filter: &Filter) -> Vec<Row<'_>> {
        let used = self.groups.values().filter(|group| !group.session.title.is_empty());
        let mut groups: Vec<_> = used.map(|group| (group.is_live(), group)).collect();
        groups.retain(|(live, _)| *live || !filter.hide_ended);
        groups.sort_by(|(a_live, Group { session: a, .. }), (b_live, Group { session: b, .. })| {
            let by_age = b.created_at.total_cmp(&a.created_at);
            b_live.cmp(a_live).then(by_age).then(a.session_id.cmp(&b.session_id))
        });
        groups.into_iter().flat_map(|(_, group)| group.rows(filter)).collect()
    }

    pub fn group(&self, session: &SessionId) -> Option<&Group> {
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

    /// Whether the clock alone changes what is shown.
    pub fn is_moving(&mut self) -> bool {
        self.pulses.retain(|_, pulse| !pulse.is_flat());
        !self.pulse.is_flat() || self.groups.values().any(Group::is_running)
    }

    /// Keeps a `top` that runs for weeks small.
    fn forget_oldest(&mut self) {
        let ended = || self.groups.values().filter(|group| !group.is_live()).map(|g| &g.session);
        if ended().count() > RECENT_SESSIONS
            && let Some(oldest) = ended().min_by(|a, b| a.updated_at.total_cmp(&b.updated_at))
        {
            self.groups.remove(&oldest.session_id.clone());
        }
    }
}

impl Group {
    fn new(session: Session) -> Self {
        let mut tree = Tree::default();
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

    fn rows(&self, filter: &Filter) -> Vec<Row<'_>> {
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
