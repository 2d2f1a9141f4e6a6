//! One command in the supervisor, from the start of its shell until it is forgotten.

use std::fs::File;
use std::io::{self, PipeWriter, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hermes_proto::ids::AgentId;
use hermes_sys::fs::bounded_memory_file;
use hermes_sys::process::{Child, ProcessKey, Signal, signal_group};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::spawner::AgentGroup;
use super::spool::{Piece, Spool};
use super::{Server, reply};
use crate::kill::ProcessSelection;
use crate::lock;
use crate::stream::OutputReader;
use crate::supervisor::protocol::{Ending, HeldCommand, Reply, Retention, ShellRequest};

/// A command waits while its daemon is this far behind, so that a slow daemon loses no output.
const MAX_UNSENT_BYTES: u64 = 256 * 1024;
/// It waits no longer than this, or a frozen daemon would make it time out.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// A command that the supervisor holds, whether it waits, runs or has ended.
pub struct SupervisedCommand {
    pub process: ProcessKey,
    /// The connection that serves it holds this.
    pub attendance: tokio::sync::Mutex<()>,
    agent: AgentId,
    marker: String,
    grace: Duration,
    has_terminal: bool,
    exchange: File,
    stop: CancellationToken,
    state: watch::Sender<CommandState>,
}

#[derive(Default)]
struct CommandState {
    retention: Retention,
    /// What the daemon has left here for the next one.
    context: Vec<u8>,
    /// Where the shell's report starts in the exchange file.
    report_at: u64,
    /// Our end of the input, which would otherwise close with the daemon.
    input: Option<OwnedFd>,
    /// The time limit, once the command may run.
    released: Option<Option<Duration>>,
    output: Spool,
    /// How much of the output a daemon has been sent, while one is being sent it.
    sent: Option<u64>,
    /// The end of the line at which a daemon stalled. A gap in its place could cut a secret in half.
    rest_of_line: Option<Vec<u8>>,
    ending: Option<(Ending, Vec<u8>)>,
    ended_at: Option<Instant>,
}

/// What only the task that runs the command uses.
struct RunningShell {
    child: Child,
    start_signal: PipeWriter,
    output: OutputReader,
    group: Option<Arc<AgentGroup>>,
}

impl SupervisedCommand {
    pub fn start(
        server: &Arc<Server>,
        request: ShellRequest,
        packed: &[u8],
        mut files: Vec<OwnedFd>,
    ) -> Result<Arc<Self>> {
        let ShellRequest { program, marker, grace, .. } = request;
        let input = if request.has_input { files.pop() } else { None };
        let (start_receiver, start_signal) = io::pipe()?;
        // The zeros that follow the command mark its end.
        let exchange = bounded_memory_file(c"hermes-shell", request.exchange_bytes)?;
        let mut own = vec![
            (request.start_fd, start_receiver.as_fd()),
            (request.exchange_fd, exchange.as_fd()),
        ];
        let (empty, child_output);
        let output = if program.terminal.is_some() {
            input.as_ref().context("the terminal was not passed")?.try_clone()?
        } else {
            let output;
            (output, child_output) = io::pipe()?;
            own.extend([(1, child_output.as_fd()), (2, child_output.as_fd())]);
            if input.is_none() {
                empty = File::open("/dev/null")?;
                own.push((0, empty.as_fd()));
            }
            output.into()
        };
        let (child, group) = server.spawner.spawn(&program, packed, &files, &own)?;
        let shell = RunningShell { child, start_signal, output: OutputReader::new(output)?, group };
        let command = Arc::new(Self {
            process: shell.child.info.key(),
            attendance: Default::default(),
            agent: program.agent,
            marker,
            grace,
            has_terminal: program.terminal.is_some(),
            exchange,
            stop: CancellationToken::new(),
            state: watch::Sender::new(CommandState { input, ..CommandState::default() }),
        });
        lock(&server.commands).insert(command.process, command.clone());
        server.tasks.spawn(command.clone().run(server.clone(), shell));
        Ok(command)
    }

    pub fn describe(&self) -> HeldCommand {
        let since_end = self.state.borrow().ended_at.map(|at| at.elapsed()).unwrap_or_default();
        HeldCommand {
            process: self.process,
            agent: self.agent.clone(),
            grace: self.grace,
            since_end,
        }
    }

    /// The first reply on a connection, with its bytes and its descriptor. The daemon that started
    /// the shell has the input already.
    pub fn greeting(&self) -> (Reply, Vec<u8>, Option<OwnedFd>) {
        let (state, Self { process, has_terminal, .. }) = (self.state.borrow(), self);
        let input = state.input.as_ref().filter(|_| state.retention != Retention::None);
        let (process, is_running) = (*process, state.released.is_some());
        let started = Reply::Started { process, is_running, has_terminal: *has_terminal };
        (started, state.context.clone(), input.and_then(|input| input.try_clone().ok()))
    }

    pub fn retention(&self) -> Retention {
        self.state.borrow().retention
    }

    pub fn claim(&self, retention: Retention, mut text: Vec<u8>, command_bytes: usize) {
        let context = text.split_off(command_bytes.min(text.len()));
        // A part of a command must never run.
        if self.exchange.write_all_at(&text, 0).is_err() {
            self.stop();
        }
        self.state.send_modify(|state| {
            (state.retention, state.context) = (retention, context);
            state.report_at = text.len() as u64 + 1;
            state.output.retain_for(retention);
            state.input.take_if(|_| retention == Retention::None);
        });
    }

    pub fn release(&self, timeout: Option<Duration>) {
        self.state.send_modify(|state| _ = state.released.get_or_insert(timeout));
    }

    pub fn close_input(&self) {
        self.state.send_modify(|state| state.input = None);
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub async fn ended(&self) {
        self.until(|state| state.ending.is_some()).await;
    }

    /// Sends all output that is kept, then the rest as it comes, and last the ending.
    pub async fn send_output(&self, stream: &UnixStream) -> io::Result<()> {
        let mut sent = 0;
        loop {
            self.state.send_modify(|state| state.sent = Some(sent));
            self.until(move |state| state.output.total() > sent || state.ending.is_some()).await;
            let mut rest = None;
            self.state.send_modify(|state| rest = state.rest_of_line.take());
            let piece = rest.map(Piece::Bytes).or_else(|| self.state.borrow().output.read(sent));
            let (length, message, data) = match piece {
                Some(Piece::Bytes(bytes)) => (bytes.len() as u64, Reply::Output, bytes),
                Some(Piece::Gap(length)) => (length, Reply::Gap(length), Vec::new()),
                None => break,
            };
            sent += length;
            self.state.send_modify(|state| state.sent = Some(sent));
            reply(stream, message, data, None).await?;
        }
        let (ending, report) = self.state.borrow().ending.clone().unwrap_or_default();
        reply(stream, Reply::Ended(ending), report, None).await
    }

    pub fn stop_sending(&self) {
        self.state.send_modify(|state| (state.sent, state.rest_of_line) = (None, None));
    }

    /// Keeps the output as if there were no daemon, until that reads again.
    fn stop_waiting_for_daemon(&self) {
        self.state.send_modify(|state| {
            if let Some(sent) = state.sent.take()
                && let Some(Piece::Bytes(mut rest)) = state.output.read(sent)
            {
                rest.truncate(memchr::memchr(b'\n', &rest).map_or(rest.len(), |at| at + 1));
                state.rest_of_line = Some(rest);
            }
        });
    }

    async fn until(&self, holds: impl FnMut(&CommandState) -> bool) {
        let _ = self.state.subscribe().wait_for(holds).await.map(drop);
    }

    async fn run(self: Arc<Self>, server: Arc<Server>, shell: RunningShell) {
        let RunningShell { mut child, start_signal, mut output, group } = shell;
        let mut keep = |bytes: &[u8]| self.state.send_modify(|state| state.output.push(bytes));
        let has_room = |state: &CommandState| {
            state.sent.is_none_or(|sent| state.output.total() - sent < MAX_UNSENT_BYTES)
        };
        let copying = async {
            while !output.has_ended() {
                if self.retention() == Retention::None {
                    self.until(has_room).await;
                } else if tokio::time::timeout(STALL_TIMEOUT, self.until(has_room)).await.is_err() {
                    self.stop_waiting_for_daemon();
                }
                output.copy_some(&mut keep).await;
            }
            std::future::pending::<bool>().await
        };
        let stopped = tokio::select! {
            biased;
            stopped = self.wait(&server, &child, start_signal) => stopped,
            stopped = copying => stopped,
        };
        let code = child.reap().unwrap_or(-1);
        output.finish(&mut keep).await;

        // The shell and the supervisor share one offset in the file.
        let reached = (&self.exchange).stream_position().unwrap_or(0);
        let struck = group.map(|group| group.take_struck()).unwrap_or_default();
        self.state.send_modify(|state| {
            let size = self.exchange.metadata().map_or(0, |file| file.len());
            let mut report = vec![0; reached.min(size).saturating_sub(state.report_at) as usize];
            let _ = self.exchange.read_exact_at(&mut report, state.report_at);
            (state.input, state.ended_at) = (None, Some(Instant::now()));
            state.ending =
                Some((Ending { code, stopped, read_command: reached > 0, struck }, report));
        });
        drop(self);
        output.discard_rest().await;
    }

    /// Lets the shell run when it may, and waits for its exit. Returns whether it had to be ended.
    async fn wait(&self, server: &Server, child: &Child, mut start_signal: PipeWriter) -> bool {
        let mut is_running = false;
        let time_limit = async {
            self.until(|state| state.released.is_some()).await;
            // If the shell has died already, its output says why.
            let _ = start_signal.write_all(b"\n");
            drop(start_signal);
            is_running = true;
            let timeout = self.state.borrow().released.flatten();
            match timeout {
                Some(timeout) => tokio::time::sleep(timeout).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = child.exited() => return false,
            () = self.stop.cancelled() => {}
            () = time_limit => {}
        }
        if is_running {
            let marked = &|found: &str| found == self.marker;
            let selection = ProcessSelection { marked, known_members: &[self.process] };
            server.killer.end(selection, self.grace).await;
        } else {
            signal_group(self.process.pid, Signal::Kill);
            child.exited().await;
        }
        true
    }
}
