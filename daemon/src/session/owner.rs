//! The task that owns a session's tree. It keeps one commit in flight and gathers the next meanwhile.
//!
//! The tree runs ahead of the journal, but nothing outside sees that: answers, events and effects
//! wait for their commit. So when one fails, the tree is simply loaded again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use hermes_core::batch::Durability;
use hermes_core::tree::{Effect, Tree};
use hermes_journal::StoredEvent;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use hermes_sys::tasks;
use hermes_sys::wake::StepDetector;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::context_cache::ContextCache;
use super::runners::Runners;
use super::{OwnerHandle, Sessions, StartMode, background, unknown_session};

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// What becomes of a command whose commit fails.
#[derive(Clone, Copy, PartialEq)]
pub enum OnSaveFailure {
    /// It is undone, and its caller is told. New work uses this.
    Refuse,
    /// It is tried until it is saved, and its caller waits. This is for what an agent has already done.
    Retry,
    /// It is tried until it is saved, and its caller is told at once. Stops use this.
    RetryAndWarn,
}

/// A command in an owner's mailbox, with the means to answer its caller.
pub trait OwnerCommand: Send {
    fn apply(&mut self, tree: &mut Tree);
    fn committed(self: Box<Self>);
    fn refuse(&mut self, error: Error);
    fn on_save_failure(&self) -> OnSaveFailure;
    /// What its commit needs, now that it has been applied.
    fn durability(&self) -> Durability;
}

type Mailbox = mpsc::UnboundedReceiver<Box<dyn OwnerCommand>>;

struct Owner {
    sessions: Arc<Sessions>,
    id: SessionId,
    tree: Tree,
    runners: Runners,
    /// The commands that have been applied to the tree and are in no commit yet.
    applied: Vec<Box<dyn OwnerCommand>>,
    in_flight: Option<PendingCommit>,
    /// After a failed commit, when to try the next.
    retry_at: Option<Instant>,
    clock: StepDetector,
}

struct PendingCommit {
    saved: BoxFuture<'static, anyhow::Result<Vec<StoredEvent>>>,
    commands: Vec<Box<dyn OwnerCommand>>,
    effects: Vec<Effect>,
}

/// The caller puts the handle among the owners, and holds their lock until then.
pub(super) fn start(sessions: &Arc<Sessions>, id: &SessionId, start: StartMode) -> OwnerHandle {
    let (mailbox, commands) = mpsc::unbounded_channel();
    let context = Arc::<ContextCache>::default();
    let hold = start == StartMode::Hold;
    tasks::spawn(run(sessions.clone(), id.clone(), commands, context.clone(), hold));
    OwnerHandle { mailbox, context }
}

async fn run(
    sessions: Arc<Sessions>,
    id: SessionId,
    mut mailbox: Mailbox,
    context: Arc<ContextCache>,
    hold: bool,
) {
    let tree = match load(&sessions, &id).await {
        Ok(tree) => tree,
        Err(error) => {
            lock(&sessions.owners).remove(&id);
            while let Ok(mut command) = mailbox.try_recv() {
                command.refuse(error.clone());
            }
            return;
        }
    };
    let runners = Runners::new(sessions.clone(), id.clone(), context.clone());
    let (applied, in_flight, retry_at, clock) = Default::default();
    let mut owner = Owner { sessions, id, tree, runners, applied, in_flight, retry_at, clock };
    let backends = owner.sessions.services.backends.clone();
    let alive_at = owner.sessions.last_heartbeat;
    let root = owner.id.root();
    let recover = move |tree: &mut Tree| {
        background::note_processes(tree, &backends, &context, &root);
        tree.recover(hold, alive_at, &|shell| backends.await_command(shell));
        Ok(())
    };
    owner.accept(new_command(recover, OnSaveFailure::Retry).0).await;
    owner.serve(&mut mailbox).await;
    owner.sessions.departures.notify_one();
}

async fn load(sessions: &Sessions, id: &SessionId) -> Result<Tree, Error> {
    let snapshot = sessions.journal().snapshot(id.clone()).await.map_err(|error| {
        tracing::error!(session = %id, "cannot load the session: {error:#}");
        Error::internal(format!("cannot read session {id} from the journal: {error:#}"))
    })?;
    let snapshot = snapshot.ok_or_else(|| unknown_session(id.as_str()))?;
    let home = &sessions.services.home;
    home.use_in_hints();
    Ok(Tree::load(snapshot, home.session_files(id)))
}

impl Owner {
    async fn serve(&mut self, mailbox: &mut Mailbox) {
        loop {
            while let Ok(command) = mailbox.try_recv() {
                self.accept(command).await;
            }
            if self.in_flight.is_none() && self.retry_at.is_none() {
                self.begin_commit();
                let is_needed = self.tree.is_active() || self.tree.has_job_reservations();
                if self.in_flight.is_none() && !is_needed && self.leave(mailbox) {
                    return;
                }
            }
            let saved = OptionFuture::from(self.in_flight.as_mut().map(|commit| &mut commit.saved));
            tokio::select! {
                biased;
                Some(result) = saved => self.end_commit(result).await,
                Some(command) = mailbox.recv() => self.accept(command).await,
                Some(()) = OptionFuture::from(self.retry_at.map(sleep_until)) => self.retry_at = None,
                else => return,
            }
        }
    }

    fn leave(&self, mailbox: &Mailbox) -> bool {
        let mut owners = lock(&self.sessions.owners);
        mailbox.is_empty() && owners.remove(&self.id).is_some()
    }

    async fn accept(&mut self, command: Box<dyn OwnerCommand>) {
        // Somebody waits for an answer, so the journal is tried again now.
        if command.on_save_failure() != OnSaveFailure::Retry {
            self.retry_at = None;
        }
        self.follow_clock();
        if !self.apply(command) {
            if let Some(commit) = &mut self.in_flight {
                let result = (&mut commit.saved).await;
                self.end_commit(result).await;
            }
            self.reload_and_replay().await;
        }
    }

    /// Runs before each command, so that none takes a step of the wall clock for time that has passed.
    fn follow_clock(&mut self) {
        let Some(seconds) = self.clock.step() else { return };
        self.sessions.services.stalls.allow_retry();
        let shift = move |tree: &mut Tree| {
            tree.clock_stepped(seconds);
            Ok(())
        };
        self.apply(new_command(shift, OnSaveFailure::Retry).0);
    }

    /// Returns false if the command panicked: it is dropped, and the tree is not to be trusted.
    fn apply(&mut self, mut command: Box<dyn OwnerCommand>) -> bool {
        if self.tree.is_deleted() {
            command.refuse(unknown_session(self.id.as_str()));
            return true;
        }
        if self.sessions.services.draining.is_cancelled() {
            self.tree.drain();
        }
        let run = || self.tree.run(hermes_proto::now(), |tree| command.apply(tree));
        let intact = catch_unwind(AssertUnwindSafe(run)).is_ok();
        if intact {
            self.tree.take_cancels().iter().for_each(|agent| self.runners.cancel(agent));
            self.applied.push(command);
        }
        intact
    }

    fn begin_commit(&mut self) {
        let commands = std::mem::take(&mut self.applied);
        match self.tree.take_changes() {
            (Some(batch), effects) => {
                let needs = commands.iter().map(|command| command.durability());
                let durability = needs.chain(effects.iter().map(Effect::durability)).max();
                let durability = durability.unwrap_or(Durability::Disk);
                let saved = self.sessions.journal().commit(batch, durability).boxed();
                self.in_flight = Some(PendingCommit { saved, commands, effects });
            }
            (None, effects) => self.act(commands, effects),
        }
    }

    async fn end_commit(&mut self, result: anyhow::Result<Vec<StoredEvent>>) {
        let Some(PendingCommit { mut commands, effects, .. }) = self.in_flight.take() else {
            return;
        };
        let error = match result {
            Ok(events) => {
                self.sessions.hub.publish(&self.id, events);
                self.sessions.commits.notify_waiters();
                return self.act(commands, effects);
            }
            Err(error) => error,
        };
        tracing::warn!(session = %self.id, "cannot write the journal: {error:#}");
        self.runners.halt_unsaved(&effects);
        commands.append(&mut self.applied);
        commands.retain_mut(|command| {
            let consequence = match command.on_save_failure() {
                OnSaveFailure::Retry => return true,
                OnSaveFailure::Refuse => "nothing was done",
                OnSaveFailure::RetryAndWarn => {
                    "the stop has taken effect, but would not survive a restart yet"
                }
            };
            command.refuse(not_saved(&error, consequence));
            command.on_save_failure() != OnSaveFailure::Refuse
        });
        self.applied = commands;
        self.reload_and_replay().await;
        self.retry_at = Some(Instant::now() + RETRY_AFTER);
    }

    fn act(&mut self, commands: Vec<Box<dyn OwnerCommand>>, effects: Vec<Effect>) {
        for effect in effects {
            // A stop that came during this commit makes a new runner pointless.
            if !matches!(&effect, Effect::Launch(init) if self.tree.is_closing(&init.spec.id)) {
                self.runners.execute(effect);
            }
        }
        commands.into_iter().for_each(OwnerCommand::committed);
    }

    /// Goes back to what the journal has, and applies the uncommitted commands to that.
    async fn reload_and_replay(&mut self) {
        let mut intact = false;
        while !intact {
            let Ok(tree) = load(&self.sessions, &self.id).await else {
                sleep(RETRY_AFTER).await;
                continue;
            };
            self.tree = tree;
            let mut commands = std::mem::take(&mut self.applied).into_iter();
            intact = commands.all(|command| self.apply(command));
            self.applied.extend(commands);
        }
    }
}

pub fn not_saved(cause: &anyhow::Error, consequence: &str) -> Error {
    let message = format!(
        "the journal cannot be written ({cause:#}), so {consequence}; \
         free some disk space, or close the program that has it locked"
    );
    Error::new(Kind::NotSaved, message)
}

type Answer<T> = Result<T, Error>;

pub fn new_command<T, F>(
    command: F,
    on_save_failure: OnSaveFailure,
) -> (Box<dyn OwnerCommand>, impl Future<Output = Answer<T>> + use<T, F>)
where
    T: Send + 'static,
    F: FnMut(&mut Tree) -> Answer<T> + Send + 'static,
{
    new_command_with(command, on_save_failure, |_| Durability::Disk)
}

/// `durability` says from the command's answer what its commit needs.
pub fn new_command_with<T, F>(
    command: F,
    on_save_failure: OnSaveFailure,
    durability: fn(&T) -> Durability,
) -> (Box<dyn OwnerCommand>, impl Future<Output = Answer<T>> + use<T, F>)
where
    T: Send + 'static,
    F: FnMut(&mut Tree) -> Answer<T> + Send + 'static,
{
    let (reply, answer) = oneshot::channel();
    let panicked = |_| Err(Error::internal("an internal error; see logs/hermesd.log"));
    let answer = answer.map(move |answer| answer.unwrap_or_else(panicked));
    (
        Box::new(TreeCall {
            command,
            on_save_failure,
            durability,
            result: None,
            reply: Some(reply),
        }),
        answer,
    )
}

struct TreeCall<T, F> {
    command: F,
    on_save_failure: OnSaveFailure,
    durability: fn(&T) -> Durability,
    result: Option<Answer<T>>,
    reply: Option<oneshot::Sender<Answer<T>>>,
}

impl<T: Send, F: FnMut(&mut Tree) -> Answer<T> + Send> OwnerCommand for TreeCall<T, F> {
    fn apply(&mut self, tree: &mut Tree) {
        self.result = Some((self.command)(tree));
    }

    fn committed(self: Box<Self>) {
        if let (Some(reply), Some(result)) = (self.reply, self.result) {
            let _ = reply.send(result);
        }
    }

    fn refuse(&mut self, error: Error) {
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(Err(error));
        }
    }

    fn on_save_failure(&self) -> OnSaveFailure {
        self.on_save_failure
    }

    fn durability(&self) -> Durability {
        self.result.iter().flatten().next().map_or(Durability::Disk, self.durability)
    }
}
