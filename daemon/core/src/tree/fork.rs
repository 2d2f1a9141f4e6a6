//! What a fork takes over from the session that it is a copy of.

use std::path::PathBuf;
use std::sync::Arc;

use hermes_proto::event::{Body, Event};
use hermes_proto::history::{UserKind, UserMessage};
use hermes_proto::ids::SessionId;
use hermes_proto::session::{Requirements, Session, Source};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;

use super::commands::TITLE_CHARS;
use super::{ROOT, Tree};
use crate::batch::{Batch, Write};
use crate::records::{AgentSpec, Checkpoint, InboxItem, SessionRecord};

/// How a fork differs from its source. The journal adds the history.
pub struct ForkSpec {
    pub id: SessionId,
    pub title: String,
    pub created_at: f64,
    /// The `seq` of the last event that is copied.
    pub last_seq: u64,
    /// How many turns are copied.
    pub turns: u32,
    /// The root as it was at an earlier point. Without one, it is copied as it is now.
    pub checkpoint: Option<Checkpoint>,
    /// What its model must know that the history does not say.
    pub notices: Vec<String>,
    /// The top of the source's worktree and that of the fork's copy, if they work in worktrees.
    pub worktrees: Option<(PathBuf, PathBuf)>,
}

impl Tree {
    /// The batch that creates a fork of this session.
    pub fn fork_batch(&self, fork: ForkSpec) -> Batch {
        let ForkSpec { id, title, created_at, last_seq, turns, checkpoint, notices, worktrees } =
            fork;
        let (old, old_root, root) = (&self.session, &self[ROOT], id.root());
        let unread = old_root.inbox.iter().filter(|_| checkpoint.is_none());
        let notices = notices.into_iter().map(|text| UserMessage::new(UserKind::Notice, text));
        let inbox = Vec::from_iter(unread.map(|item| item.message.clone()).chain(notices));
        // Going back never lifts the mode, and a prompt that ran under it does so again.
        let read_only = old.view.read_only || checkpoint.as_ref().is_some_and(|it| it.read_only);
        let mut state = checkpoint.unwrap_or_else(|| Checkpoint::of(&old_root.state)).into_state();
        (state.model, state.run.number) = (old_root.state.model.clone(), turns);
        let mut worktree = None;
        if let Some((from, to)) = &worktrees {
            let moved = |path: &PathBuf| match path.strip_prefix(from) {
                Ok(inner) => to.components().chain(inner.components()).collect(),
                Err(_) => path.clone(),
            };
            state.shell.cwd = state.shell.cwd.as_ref().map(moved);
            for value in state.shell.exported.values_mut() {
                *value = value.replace(&*from.to_string_lossy(), &to.to_string_lossy());
            }
            worktree = old.view.worktree.as_ref().map(moved);
            state.worktree.clone_from(&worktree);
        }
        let view = Session {
            session_id: id.clone(),
            title: one_line(&title, TITLE_CHARS),
            // The copy is the person's own, and no job or chat follows it.
            source: match old.view.source {
                Source::Cron | Source::Gateway | Source::Spawn | Source::Board => Source::Chat,
                source => source,
            },
            status: Status::Idle,
            live_subagents: 0,
            created_at,
            updated_at: created_at,
            tokens: Default::default(),
            context_tokens: state.context_tokens,
            last_seq,
            read_only,
            pause: None,
            worktree,
            queued: Vec::new(),
            forked_from: Some(old.id().clone()),
            approval_policy: old.own_policy(),
            ..old.view.clone()
        };
        let mut session = SessionRecord {
            view,
            chosen_model: old.chosen_model.clone(),
            chosen_provider: old.chosen_provider.clone(),
            chosen_budget: old.chosen_budget,
            // Going back must not be a way to spend the same budget again.
            spent_before_fork: self.spent(ROOT),
            worked_seconds: old.worked_seconds + old.jobs.seconds,
            setup: old.setup.clone(),
            allowed_rules: old.allowed_rules.clone(),
            had_reply: old.had_reply,
            quiet_seq: last_seq,
            ..SessionRecord::default()
        };
        session.outcome.status = Status::Completed;
        let spec = old_root.spec.with_requirements(Requirements::default());
        let spec = AgentSpec { id: root.clone(), session_id: id.clone(), ..spec };
        let mut writes =
            vec![Write::AgentSpec(Arc::new(spec)), Write::AgentState(root.clone(), state.into())];
        let enqueue = |message| Write::Enqueue(root.clone(), InboxItem { message, wakes: false });
        writes.extend(inbox.into_iter().map(enqueue));
        let body = Body::SessionCreated { session: Box::new(session.view.clone()) };
        let created = Event { seq: Some(1), at: created_at, session_id: id, agent_id: root, body };
        Batch { session, writes, events: vec![created], deletes: false }
    }
}
