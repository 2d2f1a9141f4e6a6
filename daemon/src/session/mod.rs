//! Sessions: one owner task for each that has work, and the commands that every front door uses.

mod changes;
mod commands;
mod hub;
mod import;
mod lifecycle;
mod link;
mod mcp;
mod models;
mod outcome;
mod owner;
mod payer;
mod power;
mod report;
mod runners;
mod setup;
mod stops;
mod unattended;
mod vault;
mod work;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use hermes_core::tree::Tree;
pub use hermes_core::tree::{NewCommands, unknown_subagent};
use hermes_journal::Journal;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::sync::lock;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::hub::{Hub, LiveEvents};
pub use self::lifecycle::Start;
use self::owner::{Job, Unsaved};
use self::setup::ContextCache;
pub use self::vault::Vault;
pub use self::work::default_environment;
use crate::agent::Services;

pub struct Sessions {
    pub services: Arc<Services>,
    pub hub: Hub,
    pub vault: Vault,
    owners: Mutex<HashMap<SessionId, Handle>>,
    runners: TaskTracker,
    activity: power::Activity,
    /// Fires when a shutdown's patience ends: runners are dropped where they stand.
    cut_off: CancellationToken,
    /// Told whenever an owner has left.
    departures: Notify,
    /// Told whenever an agent has been halted.
    halts: Notify,
    /// Told whenever an owner has committed a change.
    commits: Notify,
    /// The running calls that wait for a person's leave, each for `Effect::Answer`.
    askers: Mutex<HashMap<AgentId, oneshot::Sender<Option<String>>>>,
    /// The requests that wait for a reservation, each for `Effect::Granted`.
    buyers: Mutex<HashMap<AgentId, oneshot::Sender<Option<u64>>>>,
    /// False once it is known that `daemon stop` holds no agent.
    may_hold_work: AtomicBool,
    started: std::time::Instant,
}

#[derive(Clone)]
struct Handle {
    mailbox: mpsc::UnboundedSender<Box<dyn Job>>,
    context: Arc<ContextCache>,
}

impl Sessions {
    pub fn journal(&self) -> &Journal {
        &self.services.journal
    }

    /// Runs a command on a session's tree, and resolves once what it changed is committed. It is
    /// queued at once, so commands run in the order of the calls. It may be run again after a failed
    /// commit, on a tree that has no trace of the first time.
    fn call<T, F>(
        self: &Arc<Self>,
        id: &SessionId,
        unsaved: Unsaved,
        command: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Tree) -> Result<T, Error> + Send + 'static,
    {
        let (job, answer) = owner::job(command, unsaved);
        self.with_owner(id, |handle| _ = handle.mailbox.send(job));
        answer
    }

    /// For every session that has work. Nobody waits for it.
    fn tell_all(self: &Arc<Self>, change: impl Fn(&mut Tree) + Clone + Send + 'static) {
        let ids = Vec::from_iter(lock(&self.owners).keys().cloned());
        for id in ids {
            let change = change.clone();
            drop(self.call(&id, Unsaved::Insist, move |tree| {
                change(tree);
                Ok(())
            }));
        }
    }

    /// The machine has been asleep for this long.
    pub fn slept(self: &Arc<Self>, seconds: f64) {
        self.tell_all(move |tree| tree.slept(seconds));
    }

    /// Starts the session's owner if it has none. An owner leaves only under this lock, with its
    /// mailbox empty, so nothing sent here is lost.
    fn with_owner<T>(self: &Arc<Self>, id: &SessionId, then: impl FnOnce(&Handle) -> T) -> T {
        let mut owners = lock(&self.owners);
        then(owners.entry(id.clone()).or_insert_with(|| owner::start(self, id, Start::Continue)))
    }

    fn cache_of(&self, session: &SessionId) -> Option<Arc<ContextCache>> {
        lock(&self.owners).get(session).map(|handle| handle.context.clone())
    }

    pub fn check_not_draining(&self) -> Result<(), Error> {
        if self.services.draining.is_cancelled() {
            return Err(Error::new(
                Kind::ShuttingDown,
                "the daemon is stopping; try again in a moment",
            ));
        }
        Ok(())
    }
}

pub fn unknown_session(id: &str) -> Error {
    let id = hermes_proto::text::one_line(id, 80);
    Error::new(
        Kind::NotFound,
        format!("unknown session `{id}`; `{HERMES} sessions list` shows them"),
    )
}
