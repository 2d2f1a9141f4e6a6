//! The supervisor's process: its start, its connections and its end. It has one thread.

mod command;
mod spawner;
mod spool;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hermes_home::Home;
use hermes_sys::file_id::FileId;
use hermes_sys::process::{self, ProcessInfo, ProcessKey};
use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use self::command::SupervisedCommand;
use self::spawner::Spawner;
use super::channel::{self, FrameReader};
use super::instance::Instance;
use super::protocol::{Reply, Request, Retention};
use super::{DELEGATED_FLAG, FLAG, SOCKET_FILE};
use crate::kill::ProcessKiller;
use crate::lock;

/// It waits so long for the next command, so that quick steps do not each start a supervisor.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A new scope takes longer, and adds a line to systemd's log.
const IDLE_TIMEOUT_IN_SCOPE: Duration = Duration::from_secs(20);

/// The commands that the supervisor holds, and what it starts and ends them with.
struct Server {
    home: Home,
    commands: Mutex<HashMap<ProcessKey, Arc<SupervisedCommand>>>,
    /// One for each command that runs, or whose leftover children may still write output.
    tasks: TaskTracker,
    connections: watch::Sender<usize>,
    spawner: Spawner,
    killer: ProcessKiller,
}

/// Counts a connection for as long as it lives.
struct ConnectionCount(Arc<Server>);

/// If this process was started as the supervisor, it does that work and returns its exit code.
pub fn serve() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|flag| flag == FLAG)?;
    let home = Home::at(arguments.next()?);
    let is_scoped = arguments.next().is_some_and(|flag| flag == DELEGATED_FLAG);
    // So `pkill hermesd` ends the daemon alone.
    let _ = process::set_own_name("hermes-commands");
    for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGXFSZ] {
        // SAFETY: ignoring a signal runs no code. Commands start with the default actions again.
        let _ = unsafe { signal(ignored, SigHandler::SigIgn) };
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let served = runtime.and_then(|runtime| runtime.block_on(run(home, is_scoped)));
    Some(served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

async fn run(home: Home, is_scoped: bool) -> io::Result<()> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let socket = home.run().join(SOCKET_FILE);
    let own_socket = FileId::at(&socket);
    let is_reachable = || own_socket.is_some() && FileId::at(&socket) == own_socket;
    let since = ProcessInfo::of(process::own_pid()).map_or(0, |own| own.start_time);
    let server = Arc::new(Server {
        home,
        commands: Mutex::default(),
        tasks: TaskTracker::new(),
        connections: watch::Sender::new(0),
        spawner: Spawner::new(is_scoped),
        killer: ProcessKiller::on_this_thread(since),
    });
    let idle_timeout = if is_scoped { IDLE_TIMEOUT_IN_SCOPE } else { IDLE_TIMEOUT };
    let (mut connections, mut daemon) = (server.connections.subscribe(), None);
    loop {
        let idle = async {
            let _ = connections.wait_for(|&count| count == 0).await.map(drop);
            tokio::time::sleep(idle_timeout).await;
        };
        tokio::select! {
            biased;
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) if server.admits(&stream, &mut daemon) => {
                    server.connections.send_modify(|count| *count += 1);
                    hermes_sys::tasks::spawn(ConnectionCount(server.clone()).serve(stream));
                }
                Ok(_) => {}
                // It is out of descriptors until a command ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            },
            () = idle => if !is_reachable() {
                // The home has been deleted or moved, so no daemon will come for them.
                server.end_all().await;
                return Ok(());
            } else if server.tasks.is_empty() && lock(&server.commands).is_empty() {
                Instance::remove_files(&server.home);
                return Ok(());
            },
        }
    }
}

impl ConnectionCount {
    async fn serve(self, stream: UnixStream) {
        let _ = self.0.serve(&stream).await;
    }
}

impl Drop for ConnectionCount {
    fn drop(&mut self) {
        self.0.connections.send_modify(|count| *count -= 1);
    }
}

impl Server {
    /// Only the daemon may ask. Anybody else could leave a sandbox this way, or read secrets.
    fn admits(&self, stream: &UnixStream, daemon: &mut Option<i32>) -> bool {
        let Some(peer) = stream.peer_cred().ok().and_then(|peer| peer.pid()) else { return false };
        if *daemon != Some(peer) {
            *daemon = hermes_home::lock::holder(&self.home).map(|holder| holder.pid.cast_signed());
            // A command may have started this daemon, and must not take it along when it is ended.
            self.killer.spare(daemon.unwrap_or_default());
        }
        *daemon == Some(peer)
    }

    async fn serve(self: &Arc<Self>, stream: &UnixStream) -> io::Result<()> {
        let mut reader = FrameReader::default();
        let refuse = |reason: String| reply(stream, Reply::Refused(reason), Vec::new(), None);
        let (request, data) = match reader.next(stream).await {
            Ok(frame) => frame,
            // The answer shows a daemon of another version which one this is.
            Err(error) => return refuse(error.to_string()).await,
        };
        let files = std::mem::take(&mut reader.files);
        let find = |key| lock(&self.commands).get(&key).cloned();
        let answer = match request {
            Request::Shell(shell) => match SupervisedCommand::start(self, *shell, &data, files) {
                Ok(command) => {
                    drop(data);
                    return self.attend(&command, stream, reader).await;
                }
                Err(error) => Reply::Refused(format!("{error:#}")),
            },
            Request::Launch(program) => match self.spawner.spawn(&program, &data, &files, &[]) {
                Ok((child, _)) => {
                    let process = child.info.key();
                    child.detach();
                    drop(files);
                    Reply::Started { process, is_running: true, has_terminal: false }
                }
                Err(error) => Reply::Refused(format!("{error:#}")),
            },
            Request::Attach(key) => match find(key) {
                Some(command) => return self.attend(&command, stream, reader).await,
                None => Reply::Refused("there is no such command".into()),
            },
            Request::List => {
                Reply::Held(lock(&self.commands).values().map(|it| it.describe()).collect())
            }
            Request::CloseInput(key) => {
                find(key).iter().for_each(|command| command.close_input());
                Reply::Done
            }
            Request::Release(key) => {
                self.forget(key);
                Reply::Done
            }
            _ => Reply::Refused("the connection has no command".into()),
        };
        reply(stream, answer, Vec::new(), None).await
    }

    /// Serves the daemon that holds one command, until it forgets the command or goes.
    async fn attend(
        &self,
        command: &SupervisedCommand,
        stream: &UnixStream,
        mut reader: FrameReader,
    ) -> io::Result<()> {
        // What a dead daemon sent last is carried out before the next one is answered.
        let _attending = command.attendance.lock().await;
        if !lock(&self.commands).contains_key(&command.process) {
            return Ok(());
        }
        let asked = tokio::sync::Notify::new();
        let requests = async {
            while let Ok((request, data)) = reader.next(stream).await {
                match request {
                    Request::Claim { retention, command_bytes } => {
                        command.claim(retention, data, command_bytes);
                        continue;
                    }
                    Request::Run { timeout } => command.release(timeout),
                    Request::Stop => command.stop(),
                    _ => return true,
                }
                asked.notify_one();
            }
            command.retention() == Retention::None
        };
        let replies = async {
            let (started, context, input) = command.greeting();
            if reply(stream, started, context, input.as_ref().map(AsFd::as_fd)).await.is_ok() {
                drop(input);
                asked.notified().await;
                let _ = command.send_output(stream).await;
            }
            std::future::pending::<bool>().await
        };
        let forgets = tokio::select! {
            biased;
            forgets = replies => forgets,
            forgets = requests => forgets,
        };
        command.stop_sending();
        if forgets {
            self.forget(command.process);
        }
        Ok(())
    }

    fn forget(&self, key: ProcessKey) {
        if let Some(command) = lock(&self.commands).remove(&key) {
            command.stop();
        }
    }

    async fn end_all(&self) {
        let all = Vec::from_iter(lock(&self.commands).values().cloned());
        all.iter().for_each(|command| command.stop());
        for command in all {
            command.ended().await;
        }
    }
}

async fn reply(
    stream: &UnixStream,
    reply: Reply,
    data: Vec<u8>,
    file: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let frame = channel::encode(&reply, &data)?;
    drop(data);
    channel::send(stream, &frame, file.as_slice()).await
}
