//! The client's handle on a profile's daemon. It starts the daemon on demand and outlives its
//! crashes and restarts: a call whose connection is lost is sent again.

mod feed;
pub mod launch;
mod pages;
mod resume;
pub mod shutdown;
pub mod stop;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hermes_home::Home;
use hermes_proto::env::Env;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Greeting, Hello, Method, Supply};
use hermes_proto::{PROTOCOL, VERSION};
use tokio::sync::mpsc;

pub use self::feed::Feed;
use crate::hermesd::{Connection, Failure, spawn};
use crate::hint::hint;

/// Connections that one call may lose before it gives up on a daemon that keeps dying.
const ATTEMPTS: usize = 8;
const GREETING_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Daemon(Arc<Shared>);

struct Shared {
    home: Home,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: usize,
    disk_full: Option<String>,
    /// It has had a connection, so a further start of the daemon is a restart that nobody asked for.
    has_connected: bool,
    sessions: BTreeSet<SessionId>,
    notices: Option<mpsc::UnboundedSender<String>>,
}

/// Someone ran `daemon stop`, which a client that only waits must not undo. A later call on the
/// same handle starts the daemon again.
#[derive(Debug, thiserror::Error)]
#[error("the daemon was stopped, and unfinished work is paused; `{0}` sets it going")]
pub struct StoppedOnPurpose(String);

impl StoppedOnPurpose {
    pub fn new(home: &Home) -> Self {
        Self(hint(home, "daemon start"))
    }
}

impl Daemon {
    pub async fn open(home: Home) -> Result<Self> {
        let (connection, state) = Default::default();
        let daemon = Self(Arc::new(Shared { home, connection, state }));
        daemon.connection().await?;
        Ok(daemon)
    }

    /// The daemon's refusal is a `hermes_proto::error::Error`; see [`kind`].
    pub async fn call<M: Method>(&self, params: M) -> Result<M::Result> {
        for _ in 0..ATTEMPTS {
            let connection = self.connection().await?;
            match connection.call(&params).await {
                Ok(result) => return Ok(result),
                Err(failure) => self.recover(&connection, failure).await?,
            }
        }
        Err(self.keeps_dying())
    }

    pub fn home(&self) -> &Home {
        &self.0.home
    }

    /// This client's variables, as far as this profile may have them.
    pub fn env(&self) -> Env {
        crate::environment::for_daemon_of(self.home())
    }

    pub fn hint(&self, arguments: impl std::fmt::Display) -> String {
        hint(self.home(), arguments)
    }

    /// Names a session that gets this client's secrets back after a crash.
    pub fn adopt(&self, session: &SessionId) {
        self.state().sessions.insert(session.clone());
    }

    /// Adopts a session that began earlier, and gives it the secrets that it may have lost by now.
    pub async fn return_to(&self, session: &SessionId) -> Result<()> {
        self.adopt(session);
        match self.call(Supply { env: self.env(), session_id: Some(session.clone()) }).await {
            // After a refusal the work goes on without them, and its model is told.
            Err(error) if kind(&error).is_none() => Err(error),
            _ => Ok(()),
        }
    }

    /// For a command that owns the screen: word of reconnections comes here, and not to stderr,
    /// for as long as the receiver lives.
    pub fn divert_notices(&self) -> mpsc::UnboundedReceiver<String> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.state().notices = Some(sender);
        receiver
    }

    /// What the daemon said of its disk when this client connected.
    pub fn disk_full(&self) -> Option<String> {
        self.state().disk_full.clone()
    }

    pub fn mention_held_work(&self) {
        let held = self.state().held;
        let (agents, them) = if held == 1 { ("agent is", "it") } else { ("agents are", "them") };
        if held > 0 {
            let start = self.hint("daemon start");
            self.notify(format!(
                "{held} {agents} paused because the daemon was stopped; `{start}` sets {them} going."
            ));
        }
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut current = self.0.connection.lock().await;
        if let Some(connection) = &*current {
            return Ok(connection.clone());
        }
        for _ in 0..ATTEMPTS {
            if std::mem::replace(&mut self.state().has_connected, true) {
                launch::back_off(self.home(), |notice| self.notify(notice)).await;
            }
            let connection = launch::connect(self.home()).await?;
            match self.greet(&connection).await {
                Ok(greeting) => {
                    self.check_version(&greeting)?;
                    self.state().held = greeting.held;
                    self.state().disk_full = greeting.disk_full;
                    return Ok(current.insert(Arc::new(connection)).clone());
                }
                Err(Failure::Lost) => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(failure) => return Err(self.explain(failure)),
            }
        }
        Err(self.keeps_dying())
    }

    async fn greet(&self, connection: &Connection) -> Result<Greeting, Failure> {
        let hello = Hello { protocol: PROTOCOL, version: Some(VERSION.into()) };
        let greeting = connection.call_within(GREETING_PATIENCE, &hello).await?;
        let mut sessions = Vec::from_iter(self.state().sessions.iter().cloned().map(Some));
        if greeting.wants_keys && sessions.is_empty() {
            sessions.push(None);
        }
        for session_id in sessions {
            // A refusal, as of an agent's command, leaves the work paused with its own reason.
            let supply = Supply { env: self.env(), session_id };
            if let Err(Failure::Lost) = connection.call(&supply).await {
                return Err(Failure::Lost);
            }
        }
        Ok(greeting)
    }

    fn check_version(&self, Greeting { version, protocol, .. }: &Greeting) -> Result<()> {
        let restart = || self.hint("daemon restart");
        if *protocol != PROTOCOL {
            bail!(
                "the daemon is version {version} (protocol {protocol}) and this client is \
                 {VERSION} (protocol {PROTOCOL}); run `{}`",
                restart()
            );
        }
        if version != VERSION {
            self.notify(format!(
                "The daemon is version {version} and this client is {VERSION}; `{}` replaces it.",
                restart()
            ));
        }
        Ok(())
    }

    /// Succeeds if the request should be sent again, on the next connection.
    async fn recover(&self, connection: &Arc<Connection>, failure: Failure) -> Result<()> {
        match failure {
            Failure::Refused(error) if error.kind == Kind::ShuttingDown => {
                self.notify("The daemon is shutting down; waiting for the next one.".into());
                let closed =
                    tokio::time::timeout(spawn::exit_timeout(self.home()), connection.closed())
                        .await;
                closed.map_err(|_| self.explain(Failure::Silent))?;
                self.forget(connection).await;
            }
            Failure::Lost => {
                let first_to_notice = self.forget(connection).await;
                if self.home().stop_marker().exists() {
                    bail!(StoppedOnPurpose::new(self.home()));
                }
                if first_to_notice {
                    self.notify("Lost the connection to the daemon; reconnecting.".into());
                }
            }
            failure => return Err(self.explain(failure)),
        }
        Ok(())
    }

    async fn forget(&self, connection: &Arc<Connection>) -> bool {
        let mut current = self.0.connection.lock().await;
        current.take_if(|current| Arc::ptr_eq(current, connection)).is_some()
    }

    fn explain(&self, failure: Failure) -> anyhow::Error {
        match failure {
            Failure::Refused(error) => error.into(),
            failure => anyhow!("{failure}; `{}` replaces it", self.hint("daemon restart")),
        }
    }

    fn keeps_dying(&self) -> anyhow::Error {
        anyhow!("the daemon keeps closing the connection; see {}", self.home().log().display())
    }

    pub fn notify(&self, notice: String) {
        let diverted = self.state().notices.clone();
        if diverted.is_none_or(|sender| sender.send(notice.clone()).is_err()) {
            note!("{notice}");
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Why the daemon refused, if that is what the error is.
pub fn kind(error: &anyhow::Error) -> Option<Kind> {
    error.downcast_ref::<Error>().map(|error| error.kind)
}

/// Makes a request safe to send twice.
pub fn request_id() -> Option<String> {
    Some(format!("{:016x}{:08x}", fastrand::u64(..), std::process::id()))
}

/// Whether a call failed because no model has been set up at all.
pub fn lacks_model(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &hermes_proto::error::Error| error.no_model)
}
