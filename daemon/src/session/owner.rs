//! The task that owns a session's tree. It keeps one commit in flight and gathers the next meanwhile.
//!
//! The tree runs ahead of the journal, but nothing outside sees that: answers, events and effects
//! wait for their commit. So when one fails, the tree is simply loaded again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use hermes_core::tree::{Effect, Tree};
use hermes_journal::StoredEvent;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use hermes_sys::wake::StepDetector;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::context_cache::ContextCache;
use super::runners::Runners;
use super::{Handle, Sessions, Start, unknown_session};

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// What becomes of a command whose commit fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Unsaved {
    /// It is undone, and its caller told. For new work.
    Refuse,
    /// It is tried until it is saved, and its caller waits. For what an agent has already done.
    Insist,
    /// It is tried until it is saved, and its caller told at once. For stops.
    InsistAndWarn,
}

pub trait Job: Send {
    fn apply(&mut self, tree: &mut Tree);
    fn committed(self: Box<Self>);
    fn refuse(&mut self, error: Error);
    fn unsaved(&self) -> Unsaved;
}

type Mailbox = mpsc::UnboundedReceiver<Box<dyn Job>>;

struct Owner {
    sessions: Arc<Sessions>,
    id: SessionId,
    tree: Tree,
    runners: Runners,
    /// Applied to the tree, and in no commit yet.
    applied: Vec<Box<dyn Job>>,
    in_flight: Option<Commit>,
    /// After a failed commit, when to try the next.
    retry_at: Option<Instant>,
    clock: StepDetector,
}

struct Commit {
    saved: BoxFuture<'static, anyhow::Result<Vec<StoredEvent>>>,
    jobs: Vec<Box<dyn Job>>,
    effects: Vec<Effect>,
}

/// The caller puts the handle among the owners, and holds their lock until then.
pub(super) fn start(sessions: &Arc<Sessions>, id: &SessionId, start: Start) -> Handle {
    let (mailbox, jobs) = mpsc::unbounded_channel();
    let context = Arc::<ContextCache>::default();
    let hold = start == Start::Hold;
    tokio::spawn(run(sessions.clone(), id.clone(), jobs, context.clone(), hold));
    Handle { mailbox, context }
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
            while let Ok(mut job) = mailbox.try_recv() {
                job.refuse(error.clone());
            }
            return;
        }
    };
    let runners = Runners::new(sessions.clone(), id.clone(), context);
    let (applied, in_flight, retry_at, clock) = Default::default();
    let mut owner = Owner { sessions, id, tree, runners, applied, in_flight, retry_at, clock };
    let recover = move |tree: &mut Tree| {
        tree.recover(hold);
        Ok(())
    };
    owner.accept(job(recover, Unsaved::Insist).0).await;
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
            while let Ok(job) = mailbox.try_recv() {
                self.accept(job).await;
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
                Some(job) = mailbox.recv() => self.accept(job).await,
                Some(()) = OptionFuture::from(self.retry_at.map(sleep_until)) => self.retry_at = None,
                else => return,
            }
        }
    }

    fn leave(&self, mailbox: &Mailbox) -> bool {
        let mut owners = lock(&self.sessions.owners);
        mailbox.is_empty() && owners.remove(&self.id).is_some()
    }

    async fn accept(&mut self, job: Box<dyn Job>) {
        // Somebody waits for an answer, so the journal is tried again now.
        if job.unsaved() != Unsaved::Insist {
            self.retry_at = None;
        }
        self.follow_clock();
        if !self.apply(job) {
            if let Some(commit) = &mut self.in_flight {
                let result = (&mut commit.saved).await;
                self.end_commit(result).await;
            }
            self.start_over().await;
        }
    }

    /// Before each job, so that none takes a step of the wall clock for time that has passed.
    fn follow_clock(&mut self) {
        let Some(seconds) = self.clock.step() else { return };
        self.sessions.services.stalls.doubt();
        let shift = move |tree: &mut Tree| {
            tree.clock_stepped(seconds);
            Ok(())
        };
        self.apply(job(shift, Unsaved::Insist).0);
    }

    /// False if the job panicked: it is dropped, and the tree is not to be trusted.
    fn apply(&mut self, mut job: Box<dyn Job>) -> bool {
        if self.tree.is_deleted() {
            job.refuse(unknown_session(self.id.as_str()));
            return true;
        }
        if self.sessions.services.draining.is_cancelled() {
            self.tree.drain();
        }
        let command = || self.tree.run(hermes_proto::now(), |tree| job.apply(tree));
        let sound = catch_unwind(AssertUnwindSafe(command)).is_ok();
        if sound {
            self.tree.take_cancels().iter().for_each(|agent| self.runners.cancel(agent));
            self.applied.push(job);
        }
        sound
    }

    fn begin_commit(&mut self) {
        let jobs = std::mem::take(&mut self.applied);
        match self.tree.take_changes() {
            (Some(batch), effects) => {
                let saved = self.sessions.journal().commit(batch).boxed();
                self.in_flight = Some(Commit { saved, jobs, effects });
            }
            (None, effects) => self.act(jobs, effects),
        }
    }

    async fn end_commit(&mut self, result: anyhow::Result<Vec<StoredEvent>>) {
        let Some(Commit { mut jobs, effects, .. }) = self.in_flight.take() else { return };
        let error = match result {
            Ok(events) => {
                self.sessions.hub.publish(&self.id, events);
                self.sessions.commits.notify_waiters();
                return self.act(jobs, effects);
            }
            Err(error) => error,
        };
        tracing::warn!(session = %self.id, "cannot write the journal: {error:#}");
        self.runners.halt_unsaved(&effects);
        jobs.append(&mut self.applied);
        jobs.retain_mut(|job| {
            let consequence = match job.unsaved() {
                Unsaved::Insist => return true,
                Unsaved::Refuse => "nothing was done",
                Unsaved::InsistAndWarn => {
                    "the stop has taken effect, but would not survive a restart yet"
                }
            };
            job.refuse(not_saved(&error, consequence));
            job.unsaved() != Unsaved::Refuse
        });
        self.applied = jobs;
        self.start_over().await;
        self.retry_at = Some(Instant::now() + RETRY_AFTER);
    }

    fn act(&mut self, jobs: Vec<Box<dyn Job>>, effects: Vec<Effect>) {
        for effect in effects {
            // A stop that came during this commit makes a new runner pointless.
            if !matches!(&effect, Effect::Launch(init) if self.tree.is_closing(&init.spec.id)) {
                self.runners.carry_out(effect);
            }
        }
        jobs.into_iter().for_each(Job::committed);
    }

    /// Goes back to what the journal has, and applies the uncommitted jobs to that.
    async fn start_over(&mut self) {
        let mut sound = false;
        while !sound {
            let Ok(tree) = load(&self.sessions, &self.id).await else {
                sleep(RETRY_AFTER).await;
                continue;
            };
            self.tree = tree;
            let mut jobs = std::mem::take(&mut self.applied).into_iter();
            sound = jobs.all(|job| self.apply(job));
            self.applied.extend(jobs);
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

pub fn job<T, F>(
    command: F,
    unsaved: Unsaved,
) -> (Box<dyn Job>, impl Future<Output = Answer<T>> + use<T, F>)
where
    T: Send + 'static,
    F: FnMut(&mut Tree) -> Answer<T> + Send + 'static,
{
    let (reply, answer) = oneshot::channel();
    let panicked = |_| Err(Error::internal("an internal error; see logs/hermesd.log"));
    let answer = answer.map(move |answer| answer.unwrap_or_else(panicked));
    (Box::new(Call { command, unsaved, result: None, reply: Some(reply) }), answer)
}

struct Call<T, F> {
    command: F,
    unsaved: Unsaved,
    result: Option<Answer<T>>,
    reply: Option<oneshot::Sender<Answer<T>>>,
}

impl<T: Send, F: FnMut(&mut Tree) -> Answer<T> + Send> Job for Call<T, F> {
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

    fn unsaved(&self) -> Unsaved {
        self.unsaved
    }
}
