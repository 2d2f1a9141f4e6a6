//! Rewinding and forking sessions. The session that a person goes back from is never shortened: its
//! earlier part is copied into a new one.

mod intent;

use std::path::PathBuf;

use hermes_changes::Timeline;
use hermes_core::records::{Checkpoint, PersonPrompt};
use hermes_core::tree::{ForkSpec, Tree};
use hermes_journal::TurnStart;
use hermes_model::Endpoint;
use hermes_proto::env::Env;
use hermes_proto::error::{Error, Kind};
use hermes_proto::history::NOTICE_TAG;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::*;
use hermes_proto::session::Session;
use hermes_proto::text::one_line;

use self::intent::{Intent, Request};
use super::{Caller, unknown_session};
use crate::session::{OnSaveFailure, not_saved};

const FILES_LISTED: usize = 10;
const OLD_ATTACHMENTS: &str = "What `@` attached is sent as it was the first time. To have it read \
again, rewind and send the prompt yourself.";

/// What a new session starts from.
struct ForkPoint {
    title: String,
    /// The first turn that is left out, and the root as that turn began.
    end: Option<(TurnStart, Checkpoint)>,
    notices: Vec<String>,
}

impl Caller {
    pub(super) async fn list_turns(&self, params: ListTurns) -> Result<Turns, Error> {
        let session = self.session(&params.session_id).await?;
        let starts = self.journal().turn_starts(session.clone()).await?;
        let files = self.files_by_turn(&session, &starts).await?;
        let turn = |(turn, (start, mut files)): (usize, (TurnStart, Vec<String>))| {
            let files_changed = files.len();
            files.truncate(FILES_LISTED);
            Turn { turn, at: start.at, prompt: start.preview, files_changed, files }
        };
        Ok(Turns { turns: (1..).zip(starts.into_iter().zip(files)).map(turn).collect() })
    }

    pub(super) async fn fork_session(&self, mut params: ForkSession) -> Result<Forked, Error> {
        params.session_id = self.session(&params.session_id).await?;
        if let Some(title) = params.title.take().filter(|title| !title.trim().is_empty()) {
            params.title = Some(self.sessions().mask(&params.session_id, title).await);
        }
        let intent = Intent::new(params.request_id.clone(), Request::Fork(params));
        Ok(Forked { session_id: intent.run(self.clone()).await?.session_id })
    }

    pub(super) async fn rewind(&self, mut params: RewindSession) -> Result<Rewound, Error> {
        if params.turn.is_some() && params.turns.is_some() {
            return Err(Error::invalid("give `turn` or `turns`, not both"));
        }
        params.session_id = self.session(&params.session_id).await?;
        // The intent is saved, so it must not hold the client's secrets.
        let (env, is_dry_run) = (params.env.take(), params.dry_run == Some(true));
        let (is_retry, request_id) = (params.retry == Some(true), params.request_id.clone());
        if is_retry {
            if params.restore == Some(Restore::Files) {
                return Err(Error::invalid("a retry needs the conversation restored"));
            }
            // Nothing goes back if the prompt could not be sent.
            let work = self.sessions().prepare(&params.session_id, env.clone(), None).await?;
            Endpoint::for_root(work.settings(), &work.choice).map_err(Error::of_config)?;
        }
        let intent = Intent::new(request_id.clone(), Request::Rewind(params));
        if is_dry_run {
            return self.carry_out(&intent).await;
        }
        let rewound = intent.run(self.clone()).await?;
        if is_retry {
            self.send_again(&rewound, env, request_id).await?;
        }
        Ok(rewound)
    }

    async fn send_again(
        &self,
        Rewound { session_id, from_session_id, turn, .. }: &Rewound,
        env: Option<Env>,
        request_id: Option<String>,
    ) -> Result<(), Error> {
        let starts = self.journal().turn_starts(from_session_id.clone()).await?;
        let start = starts.into_iter().nth(turn - 1);
        let start = start.ok_or_else(|| unknown_session(from_session_id.as_str()))?;
        let (prompts, checkpoint) =
            self.journal().turn_input(from_session_id.clone(), start).await?;
        let source = self.journal().snapshot(from_session_id.clone()).await?;
        let root = source.and_then(|source| source.agents.into_iter().next());
        let queued = root.map(|(_, state)| state.queued).unwrap_or_default();
        let has_queue = !queued.is_empty();
        let send = move |tree: &mut Tree| {
            for message in prompts.iter().cloned() {
                let (references, request_id) = (Vec::new(), request_id.clone());
                tree.submit(PersonPrompt { message, references, request_id }, Some(false), false)?;
            }
            checkpoint.requirements.iter().for_each(|it| tree.require(it));
            queued.iter().try_for_each(|prompt| tree.submit(prompt.clone(), None, true).map(drop))
        };
        let work = self.sessions().prepare(session_id, env, None).await?;
        let once = move |tree: &mut Tree| tree.once(RewindSession::NAME, Some("retry"), &send);
        self.sessions().submit_work(work, once).await?;
        if has_queue {
            let unqueue = |tree: &mut Tree| tree.unqueue(None);
            self.sessions().call(from_session_id, OnSaveFailure::Retry, unqueue).await?;
        }
        Ok(())
    }

    /// Every step can be done again, so this also finishes what a crash has cut off.
    async fn carry_out(&self, intent: &Intent) -> Result<Rewound, Error> {
        let session_id = intent.source().clone();
        let source = self.get_session(GetSession { session_id }).await?.session;
        if source.in_worktree && !source.status.is_live() {
            // After a merge, the session has no worktree until it needs one.
            let work = self.sessions().prepare(&source.session_id, None, None).await?;
            self.sessions().root_folder(&work).await?;
        }
        match &intent.request {
            Request::Rewind(params) => self.go_back(intent, &source, params).await,
            Request::Fork(_) if source.status.is_live() => Err(at_work(&source)),
            Request::Fork(ForkSession { title, .. }) => {
                let title = title.clone().unwrap_or_else(|| match &*source.title {
                    "" => String::new(),
                    title => format!("{} (fork)", title.trim_end_matches(" (fork)")),
                });
                let point = ForkPoint { title, end: None, notices: Vec::new() };
                let session_id = self.copy_session(intent, point).await?;
                Ok(Rewound { session_id, ..Rewound::default() })
            }
        }
    }

    async fn go_back(
        &self,
        intent: &Intent,
        source: &Session,
        params: &RewindSession,
    ) -> Result<Rewound, Error> {
        let (id, restore) = (&source.session_id, params.restore.unwrap_or_default());
        if source.status.is_live() || source.live_subagents > 0 {
            return Err(at_work(source));
        }
        let starts = self.journal().turn_starts(id.clone()).await?;
        let turn = chosen_turn(params, starts.len())?;
        let start = starts[turn - 1].clone();
        let (prompts, checkpoint) = self.journal().turn_input(id.clone(), start.clone()).await?;
        let has_attachments = prompts.iter().any(|prompt| prompt.attached_bytes > 0);
        let words = prompts.iter().map(|it| it.plan_task.as_deref().unwrap_or(it.own_words()));
        let prompt = Vec::from_iter(words).join("\n\n");
        let mut rewound = Rewound {
            session_id: id.clone(),
            from_session_id: id.clone(),
            turn,
            prompt,
            plan: prompts.iter().any(|prompt| prompt.plan_task.is_some()),
            images: prompts.into_iter().flat_map(|prompt| prompt.images).collect(),
            check: checkpoint.requirements.as_ref().and_then(|it| it.check.clone()),
            restored: RestoredFiles::default(),
        };
        if restore != Restore::Conversation {
            let request_id = Some(intent.request_id.clone());
            let params = RewindSession { request_id, ..params.clone() };
            rewound.restored = self.restore_files(start.start_seq, params).await?;
        }
        if has_attachments && params.retry == Some(true) {
            rewound.restored.notes.push(OLD_ATTACHMENTS.into());
        }
        if restore == Restore::Files || params.dry_run == Some(true) {
            return Ok(rewound);
        }
        let mut kept = self.files_by_turn(id, std::slice::from_ref(&start)).await?.concat();
        kept.extend(rewound.restored.left.iter().map(|file| file.path.clone()));
        kept.sort();
        kept.dedup();
        let notice = (!kept.is_empty()).then(|| {
            format!(
                "{NOTICE_TAG} The user has gone back in this conversation, but these files keep later \
                 changes. Read them again before you rely on them: {}",
                one_line(&serde_json::json!(kept).to_string(), 2000)
            )
        });
        let (title, notices) = (source.title.clone(), Vec::from_iter(notice));
        let point = ForkPoint { title, end: Some((start, checkpoint)), notices };
        let copied = self.copy_session(intent, point).await;
        rewound.session_id = copied.map_err(|error| match &rewound.restored.change_id {
            Some(change) => {
                let cause =
                    format!("the files went back, but not the conversation: {}", error.cause);
                Error::new(error.kind, cause)
                    .with_hint(format!("undo {change}"), "brings them back")
            }
            None => error,
        })?;
        // The new session has a worktree of its own, so the later turns can keep their files.
        if let Some(change) = rewound.restored.change_id.take_if(|_| source.in_worktree) {
            let request_id = Some(format!("{} restored", intent.request_id));
            let undo = Undo { id: change.to_string(), request_id, ..Undo::default() };
            if let Err(error) = self.undo(undo).await {
                let note = format!("The files of {id} went back too: {}", error.cause);
                rewound.restored.notes.push(note);
            }
        }
        Ok(rewound)
    }

    async fn restore_files(
        &self,
        start_seq: u64,
        params: RewindSession,
    ) -> Result<RestoredFiles, Error> {
        let (session, changes) = (params.session_id.clone(), &self.services().changes);
        let timeline = self.timeline(&session).await?;
        let reported = self.journal().files_changed_after(session.clone(), start_seq).await?;
        let reported = Vec::from_iter(reported.into_iter().map(PathBuf::from));
        let restored = changes
            .run(move |it| it.undo.rewind(&timeline, (start_seq, &reported), &params))
            .await?;
        if let Some(change) = &restored.change_id {
            self.tell_root(&session, change, "undone earlier changes", &restored.files).await;
        }
        Ok(restored)
    }

    async fn copy_session(&self, intent: &Intent, point: ForkPoint) -> Result<SessionId, Error> {
        let (source, id, journal) = (intent.source(), intent.fork.clone(), self.journal());
        if let Some(earlier) = journal.created_by(intent.request_id.clone()).await? {
            return Ok(earlier);
        }
        let ForkPoint { title, end, mut notices } = point;
        let (end, checkpoint) = end.unzip();
        let plan = journal.plan_fork(source.clone(), end).await?;
        let snapshot = journal.snapshot(source.clone()).await?;
        let snapshot = snapshot.ok_or_else(|| unknown_session(source.as_str()))?;
        let now = &snapshot.session.view;
        // A turn that began during the plan may have calls without results.
        if now.status.is_live() && checkpoint.is_none() {
            return Err(at_work(now));
        }
        let times = journal.subagent_times(source.clone()).await?;
        if now.live_subagents > 0 || times.any_across(plan.end_seq) {
            notices.push(
                format!("{NOTICE_TAG} This conversation is a copy. The subagents that were at work belong to \
                 the original: you cannot steer them, and no results of theirs will come."),
            );
        }
        let timeline = Timeline { session: source.clone(), spawned: times.spawned };
        let (fork, copied, in_worktree) = (id.clone(), plan.clone(), now.in_worktree);
        let records = self.services().changes.run(move |changes| {
            let copy = || changes.worktrees.copy_to_fork(&timeline.session, &fork);
            let tops = in_worktree.then(copy).transpose()?;
            let (end, seq_in_fork) = ((&fork, copied.end_seq), |seq| copied.seq_in_fork(seq));
            changes.undo.copy_to_fork(&timeline, end, &seq_in_fork, tops.as_ref())?;
            Ok(tops)
        });
        let worktrees = records.await?;
        notices.extend(worktrees.iter().map(|(old, new)| {
            format!(
                "{NOTICE_TAG} You now work in {}, a copy of the worktree {}. What you committed there \
                 is uncommitted here. Do not use the old path, and install again whatever has it \
                 built in.",
                new.display(),
                old.display()
            )
        }));
        let first = Tree::load(snapshot, PathBuf::new()).fork_batch(ForkSpec {
            id: id.clone(),
            title,
            created_at: hermes_proto::now(),
            last_seq: plan.seq_in_fork(u64::MAX),
            turns: plan.turns,
            checkpoint,
            notices,
            worktrees,
        });
        let saved = journal.fork(plan, first, intent.request_id.clone()).await;
        let created = saved.map_err(|error| not_saved(&error, "no session was made"))?;
        self.environments().vault.copy(source, &id);
        self.sessions().hub.publish(&id, created);
        Ok(id)
    }

    async fn files_by_turn(
        &self,
        session: &SessionId,
        starts: &[TurnStart],
    ) -> Result<Vec<Vec<String>>, Error> {
        let timeline = self.timeline(session).await?;
        let starts = Vec::from_iter(starts.iter().map(|start| start.start_seq));
        Ok(self.services().changes.run(move |it| it.undo.files_by_turn(&timeline, &starts)).await?)
    }

    async fn timeline(&self, session: &SessionId) -> Result<Timeline, Error> {
        let spawned = self.journal().subagent_times(session.clone()).await?.spawned;
        Ok(Timeline { session: session.clone(), spawned })
    }
}

/// Returns the number of the turn that the request means, among `count`.
fn chosen_turn(params: &RewindSession, count: usize) -> Result<usize, Error> {
    let asked = params.turn.or(params.turns).unwrap_or(1);
    if count == 0 {
        return Err(Error::new(Kind::WrongState, "the session has no prompt to go back to"));
    }
    if !(1..=count).contains(&asked) {
        let turns = if count == 1 { "only one turn".into() } else { format!("{count} turns") };
        return Err(Error::invalid(format!(
            "the session has {turns}; give a number from 1 to {count}"
        )));
    }
    Ok(params.turn.unwrap_or(count + 1 - asked))
}

fn at_work(session: &Session) -> Error {
    let id = &session.session_id;
    let cause = match session.status.is_live() {
        true => format!("session {id} is in the middle of a turn"),
        false => format!("subagents of session {id} are still at work"),
    };
    Error::new(Kind::WrongState, cause).with_hint(format!("stop {id}"), "ends the work")
}
