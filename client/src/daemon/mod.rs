//! The client's handle on a profile's daemon. It starts the daemon on demand and outlives its
//! crashes and restarts: a call whose connection is lost is sent again.

mod cards;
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
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

pub use self::feed::Feed;
use crate::hermesd::{CallError, Connection, Params, spawn};
use crate::hint::hint;

/// Connections that one call may lose before it gives up on a daemon that keeps dying.
const MAX_ATTEMPTS: usize = 8;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// A shared handle on a profile's daemon, which reconnects and retries calls.
#[derive(Clone)]
pub struct Daemon(Arc<DaemonInner>);

struct DaemonInner {
    home: Home,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    state: Mutex<HandleState>,
}

#[derive(Default)]
struct HandleState {
    /// How many agents were paused by `daemon stop`, as of the last handshake.
    held: usize,
    disk_full: Option<String>,
    /// Set by the first connection, after which a start of the daemon is a restart that nobody
    /// asked for.
    has_connected: bool,
    /// The sessions that are sent this client's secrets on each new connection.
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
        let daemon = Self(Arc::new(DaemonInner { home, connection, state }));
        daemon.connection().await?;
        Ok(daemon)
    }

    /// Calls a method. If the daemon refuses, the error is a `hermes_proto::error::Error`; see
    /// [`kind`].
    pub async fn call<M: Method>(&self, params: M) -> Result<M::Result> {
        let result = self.send(M::NAME, serde_json::to_value(params)).await?;
        serde_json::from_str(result.get())
            .map_err(|error| self.to_user_error(CallError::BadResponse(error)))
    }

    /// This is not generic, so that it is compiled once for all methods.
    async fn send(&self, method: &str, params: serde_json::Result<Value>) -> Result<Box<RawValue>> {
        let params = Params::new(params).map_err(|failure| self.to_user_error(failure))?;
        for _ in 0..MAX_ATTEMPTS {
            let connection = self.connection().await?;
            match connection.send(method, params.clone()).await {
                Ok(result) => return Ok(result),
                Err(failure) => self.recover(&connection, failure).await?,
            }
        }
        Err(self.crash_loop_error())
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

    /// Registers a session to be sent this client's secrets again after a crash.
    pub fn register_session(&self, session: &SessionId) {
        self.state().sessions.insert(session.clone());
    }

    /// Registers a session that began earlier, and sends it the secrets that it may have lost by
    /// now.
    pub async fn rejoin_session(&self, session: &SessionId) -> Result<()> {
        self.register_session(session);
        match self.call(Supply { env: self.env(), session_id: Some(session.clone()) }).await {
            // After a refusal the work goes on without them, and its model is told.
            Err(error) if kind(&error).is_none() => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends notices, such as those of reconnections, to the receiver instead of stderr for as long
    /// as it lives. A full-screen command needs this.
    pub fn divert_notices(&self) -> mpsc::UnboundedReceiver<String> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.state().notices = Some(sender);
        receiver
    }

    /// What the daemon said of its disk when this client connected.
    pub fn disk_full(&self) -> Option<String> {
        self.state().disk_full.clone()
    }

    /// Tells the user of agents that `daemon stop` left paused.
    pub fn notify_of_paused_work(&self) {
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
        for _ in 0..MAX_ATTEMPTS {
            if std::mem::replace(&mut self.state().has_connected, true) {
                launch::back_off(self.home(), |notice| self.notify(notice)).await;
            }
            let connection = launch::connect(self.home()).await?;
            match self.handshake(&connection).await {
                Ok(greeting) => {
                    self.check_version(&greeting)?;
                    self.state().held = greeting.held;
                    self.state().disk_full = greeting.disk_full;
                    return Ok(current.insert(Arc::new(connection)).clone());
                }
                Err(CallError::Disconnected) => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(failure) => return Err(self.to_user_error(failure)),
            }
        }
        Err(self.crash_loop_error())
    }

    async fn handshake(&self, connection: &Connection) -> Result<Greeting, CallError> {
        let hello = Hello { protocol: PROTOCOL, version: Some(VERSION.into()) };
        let greeting = connection.call_with_timeout(HANDSHAKE_TIMEOUT, &hello).await?;
        let mut sessions = Vec::from_iter(self.state().sessions.iter().cloned().map(Some));
        if greeting.wants_keys && sessions.is_empty() {
            sessions.push(None);
        }
        for session_id in sessions {
            // If the daemon refuses, as it does for an agent's command, the work stays paused and
            // says why.
            let supply = Supply { env: self.env(), session_id };
            if let Err(CallError::Disconnected) = connection.call(&supply).await {
                return Err(CallError::Disconnected);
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
    async fn recover(&self, connection: &Arc<Connection>, failure: CallError) -> Result<()> {
        match failure {
            CallError::Refused(error) if error.kind == Kind::ShuttingDown => {
                self.notify("The daemon is shutting down; waiting for the next one.".into());
                let closed =
                    tokio::time::timeout(spawn::exit_timeout(self.home()), connection.closed())
                        .await;
                closed.map_err(|_| self.to_user_error(CallError::TimedOut))?;
                self.drop_connection(connection).await;
            }
            CallError::Disconnected => {
                let first_to_notice = self.drop_connection(connection).await;
                if self.home().stop_marker().exists() {
                    bail!(StoppedOnPurpose::new(self.home()));
                }
                if first_to_notice {
                    self.notify("Lost the connection to the daemon; reconnecting.".into());
                }
            }
            failure => return Err(self.to_user_error(failure)),
        }
        Ok(())
    }

    async fn drop_connection(&self, connection: &Arc<Connection>) -> bool {
        let mut current = self.0.connection.lock().await;
        current.take_if(|current| Arc::ptr_eq(current, connection)).is_some()
    }

    fn to_user_error(&self, failure: CallError) -> anyhow::Error {
        match failure {
            CallError::Refused(error) => error.into(),
            failure => anyhow!("{failure}; `{}` replaces it", self.hint("daemon restart")),
        }
    }

    fn crash_loop_error(&self) -> anyhow::Error {
        anyhow!("the daemon keeps closing the connection; see {}", self.home().log().display())
    }

    pub fn notify(&self, notice: String) {
        let diverted = self.state().notices.clone();
        if diverted.is_none_or(|sender| sender.send(notice.clone()).is_err()) {
            note!("{notice}");
        }
    }

    fn state(&self) -> MutexGuard<'_, HandleState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Why the daemon refused, if that is what the error is.
pub fn kind(error: &anyhow::Error) -> Option<Kind> {
    error.downcast_ref::<Error>().map(|error| error.kind)
}

/// A fresh idempotency key, which makes a request safe to send twice.
pub fn request_id() -> Option<String> {
    Some(format!("{:016x}{:08x}", fastrand::u64(..), std::process::id()))
}

/// Whether a call failed because no model has been set up at all.
pub fn lacks_model(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &hermes_proto::error::Error| error.no_model)
}
