//! Sessions: one owner task for each that has work, the runners that it starts, and what they need.

mod background;
mod context_cache;
mod environments;
mod heartbeat;
mod hub;
mod lifecycle;
mod link;
mod live_output;
mod owner;
mod payer;
mod power;
mod review;
mod root_folder;
mod runners;
mod setup;
pub mod shell_init;
mod unattended;
mod vault;
mod waiters;
mod work;
mod worktrees;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hermes_core::batch::Durability;
use hermes_core::tool::Answer;
use hermes_core::tree::Tree;
use hermes_journal::Journal;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::sync::lock;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::context_cache::ContextCache;
pub use self::environments::{Environments, default_environment, with_hermes_on_path};
pub use self::hub::{Hub, Listener, LiveEvents};
pub use self::lifecycle::StartMode;
use self::owner::OwnerCommand;
pub use self::owner::{OnSaveFailure, not_saved};
pub use self::review::ChangeReview;
pub use self::root_folder::RootFolder;
pub use self::setup::{PreparedSetup, fingerprint};
pub use self::vault::Vault;
use self::waiters::Waiters;
pub use self::work::{PreparedWork, check_directory};
use crate::agent::Services;

/// How long a stop waits for the processes to be gone. They get KILL long before.
const HALT_TIMEOUT: Duration = Duration::from_secs(30);

/// The owner tasks of all sessions that have work, and the way to run a command in one.
pub struct Sessions {
    pub services: Arc<Services>,
    pub hub: Hub,
    /// For those who follow only the output of running commands.
    pub output_hub: Hub,
    pub environments: Environments,
    owners: Mutex<HashMap<SessionId, OwnerHandle>>,
    runners: TaskTracker,
    activity: power::ActiveRunners,
    /// Fires when a shutdown's grace period ends, and drops the runners that are left.
    cut_off: CancellationToken,
    /// Notified whenever an owner has left.
    departures: Notify,
    /// Notified whenever an agent has been halted.
    halts: Notify,
    /// Notified whenever an owner has committed a change.
    commits: Notify,
    /// The running calls that wait for a person's approval, each for `Effect::Answer`.
    approval_waiters: Waiters<Answer>,
    /// The requests that wait for a reservation, each for `Effect::Granted`.
    reservation_waiters: Waiters<Option<u64>>,

    started: std::time::Instant,
    /// When the daemon before this one was last known to run.
    last_heartbeat: f64,
}

#[derive(Clone)]
struct OwnerHandle {
    mailbox: mpsc::UnboundedSender<Box<dyn OwnerCommand>>,
    context: Arc<ContextCache>,
}

impl Sessions {
    pub fn journal(&self) -> &Journal {
        &self.services.journal
    }

    /// Runs a command on a session's tree, and resolves once what it changed is committed. It is
    /// queued at once, so commands run in the order of the calls. It may be run again after a failed
    /// commit, on a tree that has no trace of the first time.
    pub fn call<T, F>(
        self: &Arc<Self>,
        id: &SessionId,
        on_save_failure: OnSaveFailure,
        command: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Tree) -> Result<T, Error> + Send + 'static,
    {
        self.call_with(id, on_save_failure, |_| Durability::Disk, command)
    }

    /// Like `call`. `durability` says from the command's answer what its commit needs.
    fn call_with<T, F>(
        self: &Arc<Self>,
        id: &SessionId,
        on_save_failure: OnSaveFailure,
        durability: fn(&T) -> Durability,
        command: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Tree) -> Result<T, Error> + Send + 'static,
    {
        let (queued, answer) = owner::new_command_with(command, on_save_failure, durability);
        self.with_owner(id, |handle| _ = handle.mailbox.send(queued));
        answer
    }

    /// Queues a change for every session that has an owner, and does not wait for it.
    fn apply_to_all(self: &Arc<Self>, change: impl Fn(&mut Tree) + Clone + Send + 'static) {
        let ids = Vec::from_iter(lock(&self.owners).keys().cloned());
        for id in ids {
            let change = change.clone();
            drop(self.call(&id, OnSaveFailure::Retry, move |tree| {
                change(tree);
                Ok(())
            }));
        }
    }

    /// Starts the session's owner if it has none. An owner leaves only under this lock, with its
    /// mailbox empty, so nothing sent here is lost.
    fn with_owner<T>(self: &Arc<Self>, id: &SessionId, then: impl FnOnce(&OwnerHandle) -> T) -> T {
        let mut owners = lock(&self.owners);
        then(
            owners.entry(id.clone()).or_insert_with(|| owner::start(self, id, StartMode::Continue)),
        )
    }

    fn cache_of(&self, session: &SessionId) -> Option<Arc<ContextCache>> {
        lock(&self.owners).get(session).map(|handle| handle.context.clone())
    }

    /// Makes a session's runners see secrets that the vault has just gained.
    pub async fn refresh_context(&self, session: &SessionId) {
        if let Some(cache) = self.cache_of(session) {
            cache.refresh(&self.environments, session).await;
        }
    }

    pub async fn refresh_all_contexts(&self) {
        let ids = Vec::from_iter(lock(&self.owners).keys().cloned());
        for id in ids {
            self.refresh_context(&id).await;
        }
    }

    /// Resolves once these agents, which have been stopped, have no processes left.
    pub async fn wait_for_halts(self: &Arc<Self>, session: &SessionId, agents: Vec<AgentId>) {
        let agents = Arc::new(agents);
        let wait = async {
            loop {
                let (halt, agents) = (self.halts.notified(), agents.clone());
                let closing =
                    move |tree: &mut Tree| Ok(agents.iter().any(|id| tree.is_closing(id)));
                match self.call(session, OnSaveFailure::Refuse, closing).await {
                    Ok(true) => halt.await,
                    _ => return,
                }
            }
        };
        let _ = tokio::time::timeout(HALT_TIMEOUT, wait).await;
    }

    /// Runs work that belongs to no agent. A shutdown waits for it as for a runner.
    pub fn spawn_work(self: &Arc<Self>, work: futures_util::future::BoxFuture<'static, ()>) {
        let sessions = self.clone();
        self.runners.spawn(async move {
            let _active = sessions.activity.begin();
            sessions.cut_off.run_until_cancelled(work).await;
        });
    }

    pub fn check_not_draining(&self) -> Result<(), Error> {
        check_not_draining(&self.services)
    }
}

fn check_not_draining(services: &Services) -> Result<(), Error> {
    if services.draining.is_cancelled() {
        return Err(Error::new(
            Kind::ShuttingDown,
            "the daemon is stopping; try again in a moment",
        ));
    }
    Ok(())
}

pub fn unknown_session(id: &str) -> Error {
    let cause = format!("unknown session `{}`", hermes_proto::text::one_line(id, 80));
    Error::new(Kind::NotFound, cause).with_hint("sessions list", "shows them")
}
