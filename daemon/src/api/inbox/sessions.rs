//! The inbox's items from sessions: approvals, questions, pauses and unmerged work.

use std::collections::HashSet;

use anyhow::Result;
use hermes_home::Home;
use hermes_journal::{Journal, SubagentQuery};
use hermes_proto::hint::Hint;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{InboxItem, InboxKind, InboxSubject, PausedWork, UnmergedWork};
use hermes_proto::session::{ApprovalKind, Session, Source};
use hermes_proto::subagent::{Pause, Subagent};
use hermes_proto::text::one_line;

use super::shortened;

const TITLE_CHARS: usize = 300;

/// Reads the items of one profile's sessions.
pub struct SessionItems<'a> {
    pub home: &'a Home,
    pub journal: &'a Journal,
    pub has_daemon: bool,
}

impl SessionItems<'_> {
    pub async fn approvals(&self) -> Result<Vec<InboxItem>> {
        let mut items = Vec::new();
        for approval in self.journal.approvals(None).await? {
            let Some(session) = self.session(&approval.session_id).await? else { continue };
            let (id, since) = (approval.approval_id.to_string(), approval.requested_at);
            let (kind, actions) = match approval.kind {
                ApprovalKind::Command => (
                    InboxKind::Approval,
                    vec![
                        Hint::new(format!("approve {id}"), "allows it"),
                        Hint::new(format!("deny {id}"), "refuses it"),
                    ],
                ),
                ApprovalKind::Question => (
                    InboxKind::Question,
                    vec![Hint::new(format!("approve {id} ANSWER"), "answers it")],
                ),
            };
            let agent = approval.agent_id.clone();
            let item = self.item(kind, &session, &agent, InboxSubject::Approval(approval)).await?;
            items.push(InboxItem { id, since, actions, ..item });
        }
        Ok(items)
    }

    pub async fn pauses(&self) -> Result<Vec<InboxItem>> {
        let (mut items, mut listed) = (Vec::new(), HashSet::new());
        for (id, pause, since) in self.journal.current_pauses().await? {
            let Some(session) = self.session(&id).await? else { continue };
            let agent_ids = self.topmost_paused(&session, &pause).await?;
            let agent = if let [only] = &agent_ids[..] { only.clone() } else { id.root() };
            let resume = || Hint::new(format!("resume {agent}"), "carries on");
            let resume = pause.hint().cloned().unwrap_or_else(resume);
            let actions = vec![resume, Hint::new(format!("stop {agent}"), "ends it")];
            let paused = PausedWork { session_id: id.clone(), agent_ids, pause: Some(pause) };
            let subject = InboxSubject::Paused(paused);
            let item = self.item(InboxKind::Pause, &session, &agent, subject).await?;
            items.push(InboxItem { since, actions, ..item });
            listed.insert(id);
        }
        if self.has_daemon {
            return Ok(items);
        }
        // After a crash, answering an approval starts a daemon, and that carries on by itself.
        if !self.home.stop_marker().exists() {
            listed.extend(self.journal.approvals(None).await?.into_iter().map(|it| it.session_id));
        }
        for record in self.journal.active_sessions().await? {
            let (session_id, root) = (record.id().clone(), record.id().root());
            if !listed.contains(&session_id) {
                let paused = PausedWork { session_id, agent_ids: vec![root.clone()], pause: None };
                let subject = InboxSubject::Paused(paused);
                let item = self.item(InboxKind::Pause, &record.view, &root, subject).await?;
                let actions = vec![Hint::new("daemon start", "carries on")];
                items.push(InboxItem { actions, ..item });
            }
        }
        Ok(items)
    }

    pub async fn unmerged(&self, agents: Vec<AgentId>) -> Result<Vec<InboxItem>> {
        let mut items = Vec::new();
        for id in agents {
            let Some(agent) = self.journal.subagent(id.clone()).await? else { continue };
            let Some(session) = self.session(&agent.session_id).await? else { continue };
            // A card stands for the work of its runs.
            if session.source == Source::Board || self.is_in_use(&agent, &session).await? {
                continue;
            }
            let entry = agent.result.unwrap_or_default();
            let work = UnmergedWork {
                session_id: agent.session_id.clone(),
                agent_id: id.clone(),
                status: agent.status,
                summary: shortened(&entry.summary),
                error: entry.error,
                check: entry.check,
            };
            let subject = InboxSubject::Work(work);
            let mut item = self.item(InboxKind::Unmerged, &session, &id, subject).await?;
            if agent.depth > 0 {
                (item.since, item.tokens) =
                    self.journal.ended_runs(agent.session_id, id.clone()).await?;
            }
            let verbs = [("diff", "shows it"), ("merge", "lands it"), ("discard", "deletes it")];
            let actions = verbs.map(|(verb, effect)| Hint::new(format!("{verb} {id}"), effect));
            items.push(InboxItem { actions: actions.into(), ..item });
        }
        Ok(items)
    }

    /// Whether an agent still works in the worktree, or the one that asked for it may yet merge it.
    async fn is_in_use(&self, agent: &Subagent, session: &Session) -> Result<bool> {
        if agent.status.is_live() || agent.depth == 0 {
            return Ok(agent.status.is_live() || session.live_subagents > 0);
        }
        let parent = self.journal.subagent(agent.parent_id.clone()).await?;
        Ok(parent.is_some_and(|parent| parent.status.is_live()))
    }

    async fn topmost_paused(&self, session: &Session, pause: &Pause) -> Result<Vec<AgentId>> {
        let is_same =
            |own: &Option<Pause>| own.as_ref().is_some_and(|it| it.reason == pause.reason);
        if is_same(&session.pause) {
            return Ok(vec![session.session_id.root()]);
        }
        let (mut paused, mut topmost, mut next) = (HashSet::new(), Vec::new(), Some(0));
        while let Some(cursor) = next {
            let session = Some(session.session_id.clone());
            let query = SubagentQuery { session, cursor, ..SubagentQuery::default() };
            let page = self.journal.subagents(query).await?;
            for agent in page.subagents.into_iter().filter(|agent| is_same(&agent.pause)) {
                if !paused.contains(&agent.parent_id) {
                    topmost.push(agent.subagent_id.clone());
                }
                paused.insert(agent.subagent_id);
            }
            next = page.next_cursor;
        }
        Ok(topmost)
    }

    /// An item about one agent. A root stands for its whole session.
    async fn item(
        &self,
        kind: InboxKind,
        session: &Session,
        agent: &AgentId,
        subject: InboxSubject,
    ) -> Result<InboxItem> {
        let subagent = self.journal.subagent(agent.clone()).await?.filter(|it| it.depth > 0);
        let (title, tokens) = match &subagent {
            Some(subagent) => (&subagent.goal, subagent.tokens),
            None => (&session.title, session.tokens),
        };
        Ok(InboxItem {
            id: agent.to_string(),
            kind,
            profile: self.home.name().into(),
            title: one_line(title, TITLE_CHARS),
            since: session.updated_at,
            folder: Some(session.cwd.clone()),
            tokens,
            actions: Vec::new(),
            subject,
        })
    }

    async fn session(&self, id: &SessionId) -> Result<Option<Session>> {
        Ok(self.journal.session(id.clone()).await?.map(|detail| detail.session))
    }
}
