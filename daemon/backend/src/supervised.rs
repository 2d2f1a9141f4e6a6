//! A command that the supervisor holds, as the daemon sees it: one that this daemon has started,
//! or one that it takes over from the last.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use hermes_core::shell_state::ProcessIdentity;
use hermes_home::secrets::{Masker, Secret};
use hermes_proto::ids::AgentId;
use hermes_sys::process::ProcessKey;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::command_context::CommandContext;
use crate::stream::InputWriter;
use crate::supervisor::{Link, Reply, Request, Retention, describe_loss};
use crate::tracker::identity_of;
use crate::{Exit, Input, LeftoverWatch, Process, Shared, Sink};

/// A command that is assigned later takes its room in the exchange file from the report.
const MAX_ASSIGNED_BYTES: usize = 64 * 1024;

/// A shell that has started, and waits to be told to run its command.
pub struct ShellProcess {
    shared: Arc<Shared>,
    agent: AgentId,
    context: CommandContext,
    stage: Stage,
    /// This is set once the supervisor has answered.
    shell: Arc<OnceLock<ProcessKey>>,
    input: Option<InputWriter>,
    retention: Retention,
    /// Whether an earlier daemon has let the command run.
    was_running: bool,
    pub(crate) timeout: Option<Duration>,
    /// How many bytes of the output have been passed on or skipped, the present chunk included.
    pub(crate) position: Arc<AtomicU64>,
}

enum Stage {
    /// The shell is being started, and has not been given this command yet.
    Starting(AbortOnDropHandle<Result<Link>>, String),
    Claimed(Link),
    Over,
}

/// The request that starts a shell, with the bytes and the descriptors that go with it.
pub struct ShellLaunch {
    pub request: Request,
    pub packed: Vec<u8>,
    pub files: Vec<OwnedFd>,
    /// What a failure to start is called.
    pub failure: String,
}

/// The input of a command, which the supervisor keeps open too.
struct SharedInput {
    writer: InputWriter,
    shared: Arc<Shared>,
    shell: ProcessKey,
}

impl ShellProcess {
    /// Has the supervisor start the shell, and does not wait for that.
    pub(crate) fn start(
        shared: &Arc<Shared>,
        (agent, command): (&AgentId, &str),
        launch: ShellLaunch,
        context: CommandContext,
        input: Option<InputWriter>,
    ) -> Self {
        let mut this = Self::new(shared, agent, context, input);
        let (shared, shell) = (shared.clone(), this.shell.clone());
        let starting = hermes_sys::tasks::spawn(async move {
            let ShellLaunch { request, packed, files, failure } = launch;
            let files = Vec::from_iter(files.iter().map(AsFd::as_fd));
            let started = shared.supervisor.start(&request, &packed, &files).await;
            let (link, key) = started.context(failure)?;
            shell.get_or_init(|| key);
            Ok(link)
        });
        this.stage = Stage::Starting(AbortOnDropHandle::new(starting), command.to_owned());
        this
    }

    /// Takes over a command of an earlier daemon. Its output will come again from the start.
    pub(crate) async fn attach(
        shared: &Arc<Shared>,
        agent: &AgentId,
        shell: ProcessKey,
        retention: Retention,
    ) -> std::io::Result<Self> {
        let (mut link, reply, context) = shared.supervisor.open(&Request::Attach(shell)).await?;
        let Reply::Started { is_running, has_terminal, .. } = reply else {
            return Err(std::io::ErrorKind::NotFound.into());
        };
        let input =
            link.take_file().map(|file| InputWriter::new(file, has_terminal)).transpose()?;
        let context = serde_json::from_slice(&context).unwrap_or_default();
        let mut this = Self::new(shared, agent, context, input);
        this.shell.get_or_init(|| shell);
        link.is_retained = true;
        (this.stage, this.retention, this.was_running) =
            (Stage::Claimed(link), retention, is_running);
        Ok(this)
    }

    fn new(
        shared: &Arc<Shared>,
        agent: &AgentId,
        context: CommandContext,
        input: Option<InputWriter>,
    ) -> Self {
        Self {
            shared: shared.clone(),
            agent: agent.clone(),
            context,
            stage: Stage::Over,
            shell: Arc::default(),
            input,
            retention: Retention::None,
            was_running: false,
            timeout: None,
            position: Arc::default(),
        }
    }

    /// Gives a command to a shell that was prepared with none. Returns false if it cannot take it.
    pub(crate) fn assign(&mut self, command: &str) -> bool {
        let Stage::Starting(starting, text) = &mut self.stage else { return false };
        command.clone_into(text);
        let is_alive = self.shell.get().map_or(!starting.is_finished(), |it| it.alive().is_some());
        is_alive && command.len() <= MAX_ASSIGNED_BYTES
    }

    /// Waits until the shell has started, and says whether the command is to outlive this daemon.
    /// The next daemon masks its output with the secrets of `masker`.
    pub async fn claim(&mut self, retention: Retention, masker: &Masker) -> Result<()> {
        if !matches!(self.stage, Stage::Starting(..)) {
            return Ok(());
        }
        let Stage::Starting(starting, command) = std::mem::replace(&mut self.stage, Stage::Over)
        else {
            return Ok(());
        };
        let mut link = starting.await??;
        self.shared.tracker.started(&self.agent, self.key());
        if retention != Retention::None {
            self.context.secrets = masker.secrets().map(|it| (it.name, it.value)).collect();
        }
        let (command_bytes, mut data) = (command.len(), command.into_bytes());
        if retention != Retention::None {
            data.extend(serde_json::to_vec(&self.context).unwrap_or_default());
        }
        // A supervisor that has died is noticed at the next step.
        let _ = link.send(&Request::Claim { retention, command_bytes }, &data).await;
        link.is_retained = retention != Retention::None;
        (self.stage, self.retention) = (Stage::Claimed(link), retention);
        Ok(())
    }

    pub(crate) fn marker(&self) -> &str {
        &self.context.marker
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.context.secrets()
    }

    /// Runs the command until it exits. The supervisor keeps the result until `self` is dropped.
    pub(crate) async fn finish(
        &mut self,
        sink: Sink<'_>,
        stop: &CancellationToken,
    ) -> Result<Exit> {
        self.claim(Retention::None, &Masker::off()).await?;
        if let Some(mut unused) = self.input.take().filter(|_| !self.was_running) {
            let _ = unused.close().await;
        }
        let (shell, grace) = (self.key(), self.context.grace);
        let Stage::Claimed(link) = &mut self.stage else { bail!("the command has no shell") };
        let (mut dropped, position) = (0, &self.position);
        let mut take = |reply: Reply, data: Vec<u8>| {
            match reply {
                Reply::Output => {
                    position.fetch_add(data.len() as u64, Relaxed);
                    sink(&data);
                }
                Reply::Gap(bytes) => {
                    position.fetch_add(bytes, Relaxed);
                    dropped += bytes;
                    sink(
                        format!("[… {bytes} bytes were not kept while no daemon read them …]\n")
                            .as_bytes(),
                    );
                }
                Reply::Ended(ending) => return Some((ending, data)),
                _ => {}
            }
            None
        };
        let timeout = self.timeout;
        let ending = async {
            if !stop.is_cancelled() {
                link.send(&Request::Run { timeout }, &[]).await?;
                let due = timeout.map(|timeout| timeout.saturating_add(grace));
                if let Some(ended) = stop.run_until_cancelled(link.receive(due, &mut take)).await {
                    return ended;
                }
            }
            link.send(&Request::Stop, &[]).await?;
            link.receive(Some(grace), &mut take).await
        };
        let (ending, report) = match ending.await {
            Ok(ended) => ended,
            Err(error) => {
                if link.is_first_to_lose() {
                    crate::leftovers::end_after_loss(&self.shared).await;
                }
                let (tracker, marker) = (&self.shared.tracker, &self.context.marker);
                if self.retention == Retention::Foreground {
                    stop.run_until_cancelled(crate::recovery::let_finish(&[shell])).await;
                }
                tracker.end_command(marker, shell, grace).await;
                tracker.forget(&self.agent, shell);
                return Err(outcome_unknown(&error));
            }
        };
        let left = self.shared.tracker.finished(&self.agent, shell).await;
        let mut exit = self.context.exit(&ending, &report)?;
        exit.leftovers = LeftoverWatch::new(&self.shared, &self.context.marker, left);
        if dropped > 0 && self.retention == Retention::Foreground {
            exit.notes
                .push(format!("Another {dropped} bytes in the middle of the output are lost."));
        }
        Ok(exit)
    }

    fn key(&self) -> ProcessKey {
        self.shell.get().copied().unwrap_or(ProcessKey { pid: 0, start_time: 0 })
    }
}

#[async_trait]
impl Process for ShellProcess {
    fn identity(&self) -> Option<ProcessIdentity> {
        self.shell.get().copied().map(identity_of)
    }

    fn take_input(&mut self) -> Option<Box<dyn Input>> {
        let writer = self.input.take()?;
        if self.retention == Retention::None {
            return Some(Box::new(writer));
        }
        Some(Box::new(SharedInput { writer, shared: self.shared.clone(), shell: self.key() }))
    }

    fn supervised(&mut self) -> Option<&mut ShellProcess> {
        Some(self)
    }

    async fn run(mut self: Box<Self>, sink: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        let is_retained = self.retention == Retention::Foreground;
        let waiting = is_retained.then(|| self.shared.resumable_calls.clone());
        let exit = self.finish(sink, stop).await;
        drop(waiting);
        if is_retained && let Stage::Claimed(link) = std::mem::replace(&mut self.stage, Stage::Over)
        {
            self.shared.supervisor.await_commit(&self.agent, link);
        }
        exit
    }
}

#[async_trait]
impl Input for SharedInput {
    async fn write(&mut self, data: &[u8]) -> Result<()> {
        self.writer.write(data).await
    }

    async fn close(&mut self) -> Result<()> {
        // Without a supervisor, this end is the last.
        let _ = self.shared.supervisor.open(&Request::CloseInput(self.shell)).await;
        self.writer.close().await
    }
}

/// The error for a command whose result has gone with the supervisor.
#[derive(Debug, thiserror::Error)]
#[error(
    "interrupted, outcome unknown: {0} while this command ran, and its processes were ended. \
     Check what it did before you repeat it."
)]
pub struct OutcomeUnknown(&'static str);

pub fn outcome_unknown(cause: &std::io::Error) -> anyhow::Error {
    OutcomeUnknown(describe_loss(cause)).into()
}
