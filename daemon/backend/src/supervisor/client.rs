//! The daemon's connections to the supervisor, which it starts when it needs one.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hermes_home::{Home, socket};
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use hermes_sys::process::{ProcessKey, SpawnOptions};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use super::SOCKET_FILE;
use super::channel::{self, FrameReader};
use super::instance::Instance;
use super::protocol::{self, HeldCommand, Limits, ProgramRequest, Reply, Request};
use crate::lock;

/// A supervisor that is suspended at two checks in a row is frozen, and is killed.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// So is one that is this late with an answer. A machine that is merely busy must not come near it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A supervisor may exit for idleness just as a connection comes.
const ATTEMPTS: u32 = 6;

/// The daemon's side of the supervisor.
pub struct SupervisorClient {
    home: Home,
    current: Mutex<Option<Arc<Instance>>>,
    /// Fires when the daemon lets go of its commands. From then on none is forgotten.
    pub detached: CancellationToken,
    /// For each agent, the command that has ended and whose result is not committed yet.
    uncommitted: Mutex<HashMap<AgentId, Link>>,
}

/// What a starting daemon finds of the last one's supervisor.
pub enum SupervisorState {
    /// It is running and holds these, or it has exited for idleness.
    Holds(Vec<HeldCommand>),
    /// It was killed, or had to be.
    Lost,
}

/// One connection, which usually stands for one command.
pub struct Link {
    stream: UnixStream,
    reader: FrameReader,
    instance: Arc<Instance>,
    detached: CancellationToken,
    /// The supervisor holds the command beyond this connection, so a drop has to release it.
    pub is_retained: bool,
}

impl SupervisorClient {
    pub fn new(home: &Home) -> Self {
        let (current, detached, uncommitted) = Default::default();
        Self { home: home.clone(), current, detached, uncommitted }
    }

    /// Finds the supervisor of an earlier daemon. One that cannot be used is killed.
    pub async fn find(&self) -> SupervisorState {
        let Some(instance) = Instance::recorded(&self.home).map(Arc::new) else {
            Instance::remove_files(&self.home);
            return SupervisorState::Holds(Vec::new());
        };
        let cause = match self.open_at(&instance, &Request::List, &[], &[]).await {
            Ok((_, Reply::Held(held), _)) => {
                *lock(&self.current) = Some(instance);
                return SupervisorState::Holds(held);
            }
            // It has just exited for idleness.
            _ if Instance::recorded(&self.home).is_none() => {
                return SupervisorState::Holds(Vec::new());
            }
            Ok(_) => ErrorKind::InvalidData.into(),
            Err(error) => error,
        };
        tracing::warn!("{}; ending its commands", describe_loss(&cause));
        self.end().await;
        SupervisorState::Lost
    }

    pub fn pid(&self) -> Option<i32> {
        Some(Instance::recorded(&self.home)?.info()?.pid)
    }

    /// Returns the shells of the recorded supervisor, without asking it.
    pub fn shells(&self) -> Vec<ProcessKey> {
        let Some(own) = self.pid() else { return Vec::new() };
        hermes_sys::process::list().filter(|it| it.parent == own).map(|it| it.key()).collect()
    }

    /// Kills the supervisor, and with it all results that it holds.
    pub async fn end(&self) {
        let current = lock(&self.current).take();
        if let Some(instance) = current.or_else(|| Instance::recorded(&self.home).map(Arc::new)) {
            instance.kill().await;
        }
        Instance::remove_files(&self.home);
    }

    /// Like `end`, for a stop. The next supervisor's scope has another name, so it is not affected.
    pub async fn end_with_scopes(&self) {
        self.end().await;
        Instance::end_scopes(&self.home).await;
    }

    /// Sends a request that does no harm if a supervisor which then dies has carried it out, and
    /// starts a supervisor if none runs.
    pub async fn start(
        &self,
        request: &Request,
        packed: &[u8],
        files: &[BorrowedFd<'_>],
    ) -> Result<(Link, ProcessKey)> {
        let (mut failed, mut attempt) = (None, 0);
        loop {
            let instance = self.instance(failed.take().as_ref());
            let instance = instance.context("cannot start the supervisor of commands")?;
            let error = match self.open_at(&instance, request, packed, files).await {
                Ok((link, Reply::Started { process, .. }, _)) => return Ok((link, process)),
                Ok((_, Reply::Refused(reason), _)) => bail!(reason),
                Ok(_) => ErrorKind::InvalidData.into(),
                Err(error) => error,
            };
            attempt += 1;
            match error.kind() {
                _ if attempt == ATTEMPTS => {}
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    failed = Some(instance);
                    continue;
                }
                // The next attempt shows whether it has gone.
                _ if is_loss(&error) => {
                    tokio::time::sleep(Duration::from_millis(1 << attempt)).await;
                    continue;
                }
                _ => {}
            }
            return Err(anyhow!(error).context("cannot reach the supervisor of commands"));
        }
    }

    /// Starts a program beside an agent's commands, where it outlives this daemon's service.
    pub async fn launch(
        &self,
        agent: &AgentId,
        spawn: &SpawnOptions<'_>,
        limits: Limits,
    ) -> Result<ProcessKey> {
        let (descriptors, files): (_, Vec<_>) = spawn.descriptors.iter().copied().unzip();
        let (agent, env) = (agent.clone(), Env(spawn.env.clone()));
        let program = ProgramRequest { agent, env, descriptors, limits, ..Default::default() };
        let request = Request::Launch(Box::new(program));
        Ok(self.start(&request, &protocol::pack(spawn.cwd, spawn.argv)?, &files).await?.1)
    }

    /// Sends a request about a command that the present supervisor holds.
    pub async fn open(&self, request: &Request) -> io::Result<(Link, Reply, Vec<u8>)> {
        let instance = lock(&self.current).clone().ok_or(ErrorKind::NotFound)?;
        self.open_at(&instance, request, &[], &[]).await
    }

    /// Keeps a command's result in the supervisor until [`Self::committed`].
    pub fn await_commit(&self, agent: &AgentId, link: Link) {
        lock(&self.uncommitted).insert(agent.clone(), link);
    }

    pub fn committed(&self, agent: &AgentId) {
        let link = lock(&self.uncommitted).remove(agent);
        drop(link);
    }

    /// Returns the present supervisor, or a new one in place of `failed`.
    fn instance(&self, failed: Option<&Arc<Instance>>) -> Result<Arc<Instance>> {
        let mut current = lock(&self.current);
        let is_failed = |it: &Arc<Instance>| failed.is_some_and(|failed| Arc::ptr_eq(it, failed));
        if let Some(instance) = current.as_ref().filter(|it| !is_failed(it)) {
            return Ok(instance.clone());
        }
        let was_refused = current.take().is_some_and(|old| old.is_unproven.load(Relaxed));
        if was_refused {
            tracing::warn!("systemd-run gave the commands no scope, so they run without limits");
        }
        Ok(current.insert(Arc::new(Instance::start(&self.home, !was_refused)?)).clone())
    }

    async fn open_at(
        &self,
        instance: &Arc<Instance>,
        request: &Request,
        data: &[u8],
        files: &[BorrowedFd<'_>],
    ) -> io::Result<(Link, Reply, Vec<u8>)> {
        let frame = channel::encode(request, data)?;
        let exchange = async {
            let stream = loop {
                match socket::with_address(&self.home, SOCKET_FILE, hermes_sys::socket::connect) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                    }
                    connected => break UnixStream::from_std(connected?)?,
                }
            };
            channel::send(&stream, &frame, files).await?;
            let mut reader = FrameReader::default();
            let (reply, data) = reader.next(&stream).await?;
            instance.is_unproven.store(false, Relaxed);
            let (instance, detached) = (instance.clone(), self.detached.clone());
            Ok((Link { stream, reader, instance, detached, is_retained: false }, reply, data))
        };
        watch(instance, Some(Duration::ZERO), exchange).await
    }
}

impl Link {
    pub async fn send(&self, request: &Request, data: &[u8]) -> io::Result<()> {
        let frame = channel::encode(request, data)?;
        watch(&self.instance, Some(Duration::ZERO), channel::send(&self.stream, &frame, &[])).await
    }

    /// Passes each reply to `take`, until that returns something. It is safe to cancel. The last
    /// reply is `due` after so long; without that, the supervisor is not checked meanwhile.
    pub async fn receive<T>(
        &mut self,
        due: Option<Duration>,
        take: &mut (dyn FnMut(Reply, Vec<u8>) -> Option<T> + Send),
    ) -> io::Result<T> {
        let replies = async {
            loop {
                let (reply, data) = self.reader.next(&self.stream).await?;
                if let Some(last) = take(reply, data) {
                    return Ok(last);
                }
            }
        };
        watch(&self.instance, due, replies).await
    }

    /// Call this when the connection has failed. It is true once for each supervisor.
    pub fn is_first_to_lose(&self) -> bool {
        !self.instance.is_lost.swap(true, Relaxed)
    }

    pub fn take_file(&mut self) -> Option<OwnedFd> {
        self.reader.files.pop()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.is_retained
            && !self.detached.is_cancelled()
            && let Ok(frame) = channel::encode(&Request::Forget, &[])
        {
            let _ = hermes_sys::socket::send(self.stream.as_fd(), &frame, &[]);
        }
    }
}

/// Does `work`, and kills a supervisor that is frozen or speaks another version. Checks are counted
/// instead of time, so that a pause of the whole machine is not held against it.
async fn watch<T>(
    instance: &Instance,
    due: Option<Duration>,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let mut work = std::pin::pin!(work);
    let (mut waited, mut was_suspended) = (Duration::ZERO, false);
    let failure = loop {
        let result = match due {
            Some(_) => tokio::time::timeout(CHECK_INTERVAL, work.as_mut()).await.ok(),
            None => Some(work.as_mut().await),
        };
        match result {
            Some(Err(error)) if error.kind() == ErrorKind::InvalidData => break error,
            Some(result) => return result,
            None => waited += CHECK_INTERVAL,
        }
        let is_suspended = instance.info().is_some_and(|info| info.is_suspended());
        let is_late = waited > due.unwrap_or_default().saturating_add(ANSWER_TIMEOUT);
        if is_late || (is_suspended && was_suspended) {
            break ErrorKind::TimedOut.into();
        }
        was_suspended = is_suspended;
    };
    instance.kill().await;
    Err(failure)
}

/// Whether the fault is the supervisor's, and not a limit of this process.
fn is_loss(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, InvalidData, TimedOut, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | InvalidData | TimedOut | UnexpectedEof)
}

/// Says what became of the supervisor.
pub fn describe_loss(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::TimedOut => "the supervisor of commands froze",
        ErrorKind::InvalidData => "the supervisor of commands was of an unknown version",
        _ => "the supervisor of commands died",
    }
}
