//! Calling the daemon of a profile from a daemon, and starting it on demand. The board's runs and
//! tools are made of such calls.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hermes_home::restarts::DaemonCrash;
use hermes_home::{Home, daemon_error, lock, socket};
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::{DaemonStatus, GetStatus, Method};
use hermes_proto::transport::{Line, Lines};
use hermes_sys::folder_watch::{FolderChange, FolderWatcher};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The wait while a daemon is on its way in or out, which nothing announces.
const RECONNECT_AFTER: Duration = Duration::from_millis(20);
/// The wait between two looks for a daemon, if the system has no watcher to spare.
const LOOK_AFTER: Duration = Duration::from_secs(10);

/// Many runs may find a daemon missing at once, and one start serves them all.
static STARTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The daemon of one profile. Each call has a connection of its own, and no time limit.
#[derive(Clone)]
pub struct Peer(pub Home);

#[derive(Deserialize)]
struct Response {
    result: Option<Box<RawValue>>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    data: Error,
}

impl Peer {
    pub fn of_board(home: &Home) -> Self {
        Self(home.own_root())
    }

    /// Repeats the call until a daemon answers it, so it must be one that can be repeated.
    pub async fn call<M: Method>(&self, params: M) -> Result<M::Result, Error> {
        let request = request(M::NAME, serde_json::to_value(params))?;
        loop {
            match self.send(&request).await {
                Some(answer) => return parse(answer),
                None => self.start().await.map_err(Error::config)?,
            }
        }
    }

    /// Gives `None` if no daemon answers. The call may have been carried out all the same.
    pub async fn try_call<M: Method>(&self, params: M) -> Option<Result<M::Result, Error>> {
        match request(M::NAME, serde_json::to_value(params)) {
            Ok(request) => self.send(&request).await.map(parse),
            Err(error) => Some(Err(error)),
        }
    }

    async fn send(&self, request: &str) -> Option<Result<Box<RawValue>, Error>> {
        let answer = exchange(socket::connect(&self.0).ok()?, request).await;
        let is_void = match &answer {
            Some(Ok(_)) => false,
            // A call that a shutdown overtakes may find the journal closed, which is no refusal.
            Some(Err(error)) if error.kind == Kind::Internal => !self.is_serving().await,
            Some(Err(error)) => error.kind == Kind::ShuttingDown,
            None => true,
        };
        if is_void {
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
        answer.filter(|_| !is_void)
    }

    async fn is_serving(&self) -> bool {
        let status = async {
            let request = request(GetStatus::NAME, Ok(json!({}))).ok()?;
            parse::<DaemonStatus>(exchange(socket::connect(&self.0).ok()?, &request).await?).ok()
        };
        status.await.is_some_and(|status| !status.stopping)
    }

    /// Whether `daemon stop` was the last word.
    pub fn was_stopped(&self) -> bool {
        self.0.stop_marker().exists()
    }

    /// Returns once a daemon listens. Work that `daemon stop` left stays paused.
    pub async fn start(&self) -> Result<()> {
        let (home, began) = (&self.0, Instant::now());
        let crash = DaemonCrash::of_last_daemon(home).filter(|_| lock::holder(home).is_none());
        if let Some(delay) = crash.map(|crash| crash.delay()).filter(|delay| !delay.is_zero()) {
            _ = tokio::time::timeout(delay, self.started_by_another()).await;
        }
        while socket::connect(home).is_err() {
            if began.elapsed() > START_TIMEOUT {
                bail!(
                    "the daemon of `{}` does not listen; see {}",
                    home.name(),
                    home.log().display()
                );
            }
            let _turn = STARTING.lock().await;
            home.existing_profile(home.name())?;
            match lock::holder(home) {
                None => self.spawn().await?,
                Some(_) => tokio::time::sleep(RECONNECT_AFTER).await,
            }
        }
        Ok(())
    }

    /// Resolves once somebody has started the daemon, or the profile is gone.
    pub async fn started_by_another(&self) {
        let is_missing = || self.was_stopped() || lock::holder(&self.0).is_none();
        self.wait_while(|| is_missing() && self.0.run().exists()).await;
    }

    /// Resolves once a daemon runs, even one that holds the work of a stop.
    pub async fn running(&self) {
        // A profile that has never had a daemon lacks the folder to watch.
        _ = hermes_home::create_private_dir(&self.0.run());
        self.wait_while(|| lock::holder(&self.0).is_none()).await;
    }

    async fn wait_while(&self, waits: impl Fn() -> bool) {
        let watcher = FolderWatcher::new().ok().filter(|watcher| {
            let add = |folder: &Path| watcher.add(folder, FolderChange::EntryCreatedOrDeleted);
            add(&self.0.run()).and(self.0.path().parent().map_or(Ok(()), add)).is_ok()
        });
        while waits() {
            match &watcher {
                Some(watcher) if watcher.changes().await.is_ok() => {}
                _ => tokio::time::sleep(LOOK_AFTER).await,
            }
        }
    }

    /// The new daemon takes this one's environment, which a client has cleaned already.
    async fn spawn(&self) -> Result<()> {
        let (home, program) = (&self.0, own_program()?);
        let mut command = tokio::process::Command::new(&program);
        command.arg("--home").arg(home.path()).arg("--detached");
        command.args(self.was_stopped().then_some("--hold"));
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        // These would make it take itself for the service that this daemon may be.
        for name in ["NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES", "INVOCATION_ID"]
        {
            command.env_remove(name);
        }
        // SAFETY: `detach` makes only system calls that are safe between fork and exec.
        unsafe { command.pre_exec(hermes_sys::process::detach) };
        let child = command.spawn();
        let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
        let (mut stderr, mut printed) = (child.stderr.take().context("no stderr")?, Vec::new());
        _ = tokio::time::timeout(START_TIMEOUT, stderr.read_to_end(&mut printed)).await;
        if !printed.is_empty()
            && socket::connect(home).is_err()
            && let Ok(Ok(status)) = tokio::time::timeout(LOOK_AFTER, child.wait()).await
            && status.code().is_some_and(|code| code != i32::from(lock::ALREADY_RUNNING))
        {
            let cause = daemon_error::from_stderr(&printed);
            bail!("the daemon of `{}` cannot start: {cause}", home.name());
        }
        hermes_sys::tasks::spawn(async move { child.wait().await });
        Ok(())
    }
}

fn request(method: &str, params: serde_json::Result<Value>) -> Result<String, Error> {
    let mut params = params.map_err(Error::internal)?;
    // A daemon of another version refuses a parameter that it does not know, even a null one.
    params.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    Ok(format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})))
}

async fn exchange(
    stream: std::os::unix::net::UnixStream,
    request: &str,
) -> Option<Result<Box<RawValue>, Error>> {
    stream.set_nonblocking(true).ok()?;
    let mut stream = UnixStream::from_std(stream).ok()?;
    stream.write_all(request.as_bytes()).await.ok()?;
    let Line::Message(line) = Lines::new(stream, usize::MAX / 2).next().await.ok()?? else {
        return None;
    };
    match serde_json::from_slice(&line) {
        Ok(Response { result: Some(result), .. }) => Some(Ok(result)),
        Ok(Response { error: Some(failure), .. }) => Some(Err(failure.data)),
        // The daemon died in the middle of the line.
        Err(error) if error.is_eof() => None,
        _ => Some(Err(Error::internal("cannot understand the answer of another daemon"))),
    }
}

fn parse<T: serde::de::DeserializeOwned>(answer: Result<Box<RawValue>, Error>) -> Result<T, Error> {
    serde_json::from_str(answer?.get()).map_err(Error::internal)
}

/// After an upgrade this is the new program, which has taken the running one's place.
fn own_program() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find hermesd")?;
    let replaced = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    Ok(replaced.map_or_else(|| path.clone(), |bytes| std::ffi::OsStr::from_bytes(bytes).into()))
}
