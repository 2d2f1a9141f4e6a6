//! `/rewind`, `/retry` and `/fork`.

use anyhow::{Context, Result, ensure};
use hermes_home::skills::without_instructions;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{
    ForkSession, GetSession, LeftBecause, ListTurns, Restore, RestoredFiles, RewindSession,
    Rewound, StopSession, Turn,
};
use hermes_proto::text::one_line;

use super::{join, tasks};
use crate::chat::Chat;
use crate::chat::actions::{Action, ActionOutcome};
use crate::chat::picker::{Item, Picker};
use crate::daemon::{Daemon, request_id};
use crate::view::text::{BOLD, DIM, PLAIN, WARN};
use crate::view::{changes, format};

/// A rewind that is being decided on.
#[derive(Clone)]
struct PendingRewind {
    daemon: Daemon,
    params: RewindSession,
    /// The prompt is sent again at once, instead of going back into the input.
    is_retry: bool,
}

pub(super) fn rewind(chat: &Chat, arguments: &str) -> Result<Action> {
    let mut pending = PendingRewind::new(chat, false);
    if !arguments.is_empty() {
        let turns =
            arguments.parse().ok().context("type /rewind, or /rewind N to go back N turns")?;
        pending.params.turns = Some(turns);
        return Ok(Box::pin(pending.confirm()));
    }
    Ok(Box::pin(async move {
        let session_id = pending.params.session_id.clone();
        let mut turns = pending.daemon.call(ListTurns { session_id }).await?.turns;
        ensure!(!turns.is_empty(), "there is no prompt to go back to yet");
        turns.reverse();
        let picker =
            Picker::with_search("Go back to before a prompt", turns.iter().map(item).collect());
        Ok(picker.ask(move |_, at| {
            pending.params.turn = Some(turns[at].turn);
            Box::pin(pending.confirm())
        }))
    }))
}

pub(super) fn retry(chat: &Chat, arguments: &str) -> Result<Action> {
    ensure!(arguments.is_empty(), "/retry takes no text; /rewind lets you edit the prompt");
    Ok(Box::pin(PendingRewind::new(chat, true).confirm()))
}

pub(super) fn fork(chat: &Chat, title: &str) -> Action {
    let (daemon, source) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    let title = Some(title.to_owned());
    Box::pin(async move {
        let fork = ForkSession { session_id: source.clone(), title, request_id: request_id() };
        let session_id = daemon.call(fork).await?.session_id;
        let joined = join(&daemon, &session_id).await?;
        let budget = budget_note(&daemon, session_id).await;
        Ok(ActionOutcome::Then(Box::new(move |chat| {
            let queue = queue_note(chat);
            chat.finish(Ok(joined));
            queue.iter().for_each(|note| chat.say(note, WARN));
            let place = match chat.conversation.session.in_worktree {
                true => "a worktree of its own",
                false => "the same files",
            };
            chat.say(&format!("This is a copy, in {place}. `/resume {source}` goes back."), DIM);
            budget.iter().for_each(|note| chat.say(note, DIM));
        })))
    })
}

impl PendingRewind {
    fn new(chat: &Chat, is_retry: bool) -> Self {
        let session_id = chat.conversation.session.session_id.clone();
        let params = RewindSession { session_id, ..RewindSession::default() };
        Self { daemon: chat.daemon.clone(), params, is_retry }
    }

    /// Asks before it stops anything.
    async fn confirm(self) -> Result<ActionOutcome> {
        let session_id = self.params.session_id.clone();
        let session =
            self.daemon.call(GetSession { session_id: session_id.clone() }).await?.session;
        let going = match (session.status.is_live(), session.live_subagents) {
            (false, 0) => return self.choose_files().await,
            (true, 0) => "The turn is".into(),
            (true, live) => format!("The turn and {} are", format::count(live, "subagent")),
            (false, 1) => "1 subagent is".into(),
            (false, live) => format!("{live} subagents are"),
        };
        let option = |label: &str| Item { label: label.into(), ..Item::default() };
        let options = vec![option("Let it go on"), option("Stop all of it, and go back")];
        Ok(Picker::menu(format!("{going} still at work."), options).ask(|_, at| {
            Box::pin(async move {
                if at == 0 {
                    return Ok(ActionOutcome::Nothing);
                }
                self.daemon.call(StopSession { session_id }).await?;
                self.choose_files().await
            })
        }))
    }

    /// Shows what would become of the files and asks, unless there is nothing to decide.
    async fn choose_files(mut self) -> Result<ActionOutcome> {
        let dry_run = RewindSession { dry_run: Some(true), ..self.params.clone() };
        let Rewound { turn, prompt, restored, .. } = self.daemon.call(dry_run).await?;
        (self.params.turn, self.params.turns) = (Some(turn), None);
        let RestoredFiles { files, refused, .. } = &restored;
        if refused.is_empty() && (files.is_empty() || self.is_retry) {
            return self.carry_out().await;
        }
        let mut options = match refused.is_empty() {
            true => vec![("The conversation and the files", Restore::Both, false)],
            false => vec![
                ("Both, but keep the files that may be yours", Restore::Both, false),
                ("Both, even the files that may be yours", Restore::Both, true),
            ],
        };
        options.push(("The conversation only", Restore::Conversation, false));
        if !self.is_retry && !files.is_empty() {
            options.push(("The files only", Restore::Files, false));
        }
        let item = |&(label, restore, force): &(&str, Restore, bool)| {
            let fate = if force { "reverted" } else { "kept" };
            let doubtful = |path: &String| (changes::doubtful_row(fate, path), WARN);
            let files = files.iter().map(|file| (changes::row(file), PLAIN));
            let left = restored.left.iter().map(|file| {
                match force && file.cause != LeftBecause::NotCovered {
                    true => doubtful(&file.path),
                    false => (changes::left_row(file), DIM),
                }
            });
            let notes = restored.notes.iter().map(|note| (one_line(note, 300), DIM));
            let preview = match restore {
                Restore::Conversation => vec![("The files stay as they are.".into(), DIM)],
                _ => refused.iter().map(doubtful).chain(files).chain(left).chain(notes).collect(),
            };
            Item { label: label.into(), preview: Some(preview), ..Item::default() }
        };
        let title = format!("Restore to before “{}”", one_line(without_instructions(&prompt), 60));
        let partial = Some(!refused.is_empty());
        Ok(Picker::menu(title, options.iter().map(item).collect()).ask(move |_, at| {
            let (_, restore, force) = options[at];
            (self.params.restore, self.params.force) = (Some(restore), Some(force));
            self.params.partial = partial;
            Box::pin(self.carry_out())
        }))
    }

    async fn carry_out(self) -> Result<ActionOutcome> {
        let Self { daemon, params, is_retry } = self;
        let (retry, env) = (Some(is_retry), is_retry.then(|| daemon.env()));
        let rewind = RewindSession { retry, env, request_id: request_id(), ..params };
        let rewound = daemon.call(rewind).await?;
        let report = changes::describe_rewind(
            &rewound,
            |change| format!("/undo {change}"),
            |session| format!("/resume {session}"),
        );
        let Rewound { session_id, from_session_id, prompt, images, check, plan, .. } = rewound;
        if session_id == from_session_id {
            return Ok(ActionOutcome::Say(report.join("\n")));
        }
        let joined = join(&daemon, &session_id).await?;
        let budget = budget_note(&daemon, session_id).await;
        Ok(ActionOutcome::Then(Box::new(move |chat| {
            // The report says how to return.
            chat.conversation.session.last_seq = 0;
            chat.say(&report.join("\n"), DIM);
            let (queue, was_read_only) = (queue_note(chat), chat.conversation.session.read_only);
            let held = std::mem::take(&mut chat.conversation.queued);
            chat.finish(Ok(joined));
            // A retry takes the queue along.
            match is_retry {
                true => chat.conversation.queued = held,
                false => queue.iter().for_each(|note| chat.say(note, WARN)),
            }
            budget.iter().for_each(|note| chat.say(note, DIM));
            if chat.conversation.session.read_only && !was_read_only {
                chat.say("Read-only again, as it was then; /plan off lifts that.", DIM);
            }
            if plan {
                tasks::await_plan(chat);
            }
            if !is_retry {
                let words = without_instructions(&prompt);
                let goal = check.map(|command| format!("/goal {words} --check {command}"));
                let typed =
                    plan.then(|| format!("/plan {words}")).or(goal).unwrap_or_else(|| words.into());
                (chat.unsent, chat.images) = (Some(typed), images);
            }
        })))
    }
}

async fn budget_note(daemon: &Daemon, session_id: SessionId) -> Option<String> {
    format::budget_left(&daemon.call(GetSession { session_id }).await.ok()?)
}

/// Says where the queue is, for a chat that is about to go on in a copy of its session.
fn queue_note(chat: &Chat) -> Option<String> {
    let session = &chat.conversation.session;
    let (id, count) = (&session.session_id, format::count(session.queued.len(), "message"));
    (!session.queued.is_empty())
        .then(|| format!("The queue ({count}) stays behind; `/resume {id}` goes there."))
}

fn item(turn: &Turn) -> Item {
    let prompt = one_line(without_instructions(&turn.prompt), 300);
    let (ago, count) = (format::ago(turn.at), format::count(turn.files_changed, "file"));
    let (detail, changed) = match (turn.files_changed, turn.files.len()) {
        (0, _) => (ago, "It changed no file.".into()),
        (all, listed) => {
            let more = if all > listed { format!(" and {} more", all - listed) } else { "".into() };
            (format!("{count} · {ago}"), format!("It changed {}{more}.", turn.files.join(", ")))
        }
    };
    let preview = Some(vec![(prompt.clone(), BOLD), (changed, DIM)]);
    Item { label: prompt, detail, preview, ..Item::default() }
}
