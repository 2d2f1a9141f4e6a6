//! `hermes daemon`. Looking and stopping rest on the lock, so they work whatever state or version
//! the daemon is in, and never start one.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hermes_proto::error::Kind;
use hermes_proto::home::Home;
use hermes_proto::lock::{self, Holder};
use hermes_proto::methods::{DaemonStatus, GetStatus, Method, Release, Shutdown};
use hermes_proto::{VERSION, socket};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{block_on, install};
use crate::app::{App, hint};
use crate::daemon::{Connection, Daemon, Failure, launch};
use crate::service::Service;
use crate::view::format;

/// How long a daemon may take over a call that it answers from memory.
const ANSWER: Duration = Duration::from_secs(3);

const WAITING: &str = "Waiting for running commands to finish.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the daemon if none runs, and set going the work that `stop` paused
    Start,
    /// Let running commands finish and exit; unfinished work stays paused until `start`
    Stop,
    /// Hand over to a new daemon, such as after an upgrade; work goes on
    Restart,
    /// Say whether the daemon runs, and what it is doing
    Status,
    /// Print the path of the socket, whether or not a daemon runs
    Socket,
    /// Run the daemon as a systemd user service, which comes back after a crash or a reboot
    Install,
    /// Remove that service; work goes on in an ordinary daemon
    Uninstall,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = &app.home()?;
    match args.action {
        Action::Start => block_on(start(home, app)),
        Action::Stop => block_on(stop(home, app)),
        Action::Restart => block_on(async {
            replace(home).await?;
            start(home, app).await
        }),
        Action::Status => block_on(status(home, app)),
        Action::Install => block_on(install::install(app)),
        Action::Uninstall => block_on(install::uninstall(app)),
        Action::Socket => {
            let socket = socket::public_path(home)?;
            app.print(&json!({"socket": socket.to_string_lossy()}), |_| {
                outln!("{}", socket.display())
            })
        }
    }
}

async fn start(home: &Home, app: &App) -> Result<()> {
    if lock::holder(home).is_none() {
        launch::start(home, false).await?;
    }
    let daemon = Daemon::open(home.clone()).await?;
    let resumed = daemon.call(Release {}).await?.resumed;
    app.print(&daemon.call(GetStatus {}).await?, |status| {
        outln!("The daemon is running (pid {}, version {}).", status.pid, status.version);
        if !resumed.is_empty() {
            outln!("Resumed {}.", format::some_of(&resumed));
        }
    })
}

async fn stop(home: &Home, app: &App) -> Result<()> {
    let Some(unfinished) = halt(home).await? else {
        return app.print(&json!({"running": false}), |_| outln!("The daemon is not running."));
    };
    app.print(&json!({"running": false}), |_| {
        outln!("The daemon has stopped.");
        if unfinished > 0 {
            let (sessions, start) =
                (format::count(unfinished, "session"), hint(home, "daemon start"));
            outln!("The unfinished work of {sessions} is paused until `{start}`.");
        }
    })
}

async fn status(home: &Home, app: &App) -> Result<()> {
    let service = Service::installed(home).map(|service| service.unit());
    let print = |mut data: serde_json::Value, for_people: &dyn Fn()| {
        if let Some(unit) = &service {
            data["service"] = unit.as_str().into();
        }
        app.print(&data, |_| {
            for_people();
            service.iter().for_each(|unit| outln!("Unit:   {unit}"));
        })
    };
    let Some(holder) = lock::holder(home) else {
        let stopped = json!({"running": false, "pid": null, "version": null});
        return print(stopped, &|| outln!("The daemon is not running."));
    };
    let Ok(status) = ask(home, &GetStatus {}).await else {
        let Holder { pid, version, protocol, started_at } = holder;
        let known = json!({
            "running": true, "pid": pid, "version": version, "protocol": protocol,
            "started_at": started_at, "responding": false,
        });
        return print(known, &|| {
            outln!("The daemon is running (pid {pid}, version {version}) but does not answer.");
            outln!("`{}` replaces it.", hint(home, "daemon restart"));
        });
    };
    print(serde_json::to_value(&status)?, &|| {
        let DaemonStatus { pid, version, paused, .. } = &status;
        let state = if status.stopping { "stopping" } else { "running" };
        let up = format::duration(hermes_proto::now() - status.started_at);
        outln!("The daemon is {state} (pid {pid}, version {version}, up {up}).");
        let sessions = format::count(status.active_sessions, "active session");
        outln!(
            "{sessions}, {}, {paused} paused",
            format::count(status.live_subagents, "live subagent")
        );
        outln!("Socket: {}\nLog:    {}", status.socket.display(), home.log().display());
        if version != VERSION {
            outln!(
                "This client is {VERSION}; `{}` replaces the daemon.",
                hint(home, "daemon restart")
            );
        }
    })
}

/// Ends the daemon so that its work goes on in the next, which may not have started yet.
pub async fn replace(home: &Home) -> Result<()> {
    match (Service::installed(home), lock::holder(home)) {
        (Some(service), Some(_)) => telling(service.restart()).await,
        (None, Some(holder)) => {
            let shutdown = Shutdown { successor: Some(launch::program()?), ..Shutdown::default() };
            end(home, holder, shutdown).await.map(drop)
        }
        (_, None) => Ok(()),
    }
}

/// Stops the daemon on purpose. Gives how many sessions had work, or none if no daemon ran.
pub async fn halt(home: &Home) -> Result<Option<usize>> {
    if let Some(service) = Service::installed(home) {
        if service.runs_the_daemon().await {
            let unfinished = ask(home, &GetStatus {}).await.map_or(0, |s| s.active_sessions);
            return telling(service.stop()).await.map(|()| Some(unfinished));
        }
        // It may be between a crash and its restart.
        service.stop().await?;
    }
    if let Some(holder) = lock::holder(home) {
        return end(home, holder, Shutdown::default()).await.map(Some);
    }
    if home.journal().exists() {
        // A crash may have left work, which the next look must not set going.
        _ = home.prepare();
        _ = fs::write(home.stop_marker(), "");
    }
    Ok(None)
}

/// Says why systemd takes its time, if it does.
async fn telling(job: impl Future<Output = Result<()>>) -> Result<()> {
    let mut job = std::pin::pin!(job);
    match tokio::time::timeout(ANSWER, &mut job).await {
        Ok(result) => result,
        Err(_) => {
            note!("{WAITING}");
            job.await
        }
    }
}

pub async fn is_serving(home: &Home) -> bool {
    ask(home, &GetStatus {}).await.is_ok_and(|status| !status.stopping)
}

pub async fn ask<M: Method>(home: &Home, params: &M) -> Result<M::Result, Failure> {
    Connection::open(home).map_err(|_| Failure::Lost)?.call_within(ANSWER, params).await
}

/// Asks, then signals, then kills. Returns once the daemon is gone, with how many sessions had work.
pub async fn end(home: &Home, holder: Holder, shutdown: Shutdown) -> Result<usize> {
    let status = ask(home, &GetStatus {}).await;
    // A daemon that has only just started may not have signed the lock when it was first read.
    let holder = lock::holder(home).unwrap_or(holder);
    let unfinished = status.as_ref().map_or(0, |status| status.active_sessions);
    let asked = match status {
        Err(Failure::Silent) => Err(Failure::Silent),
        _ => ask(home, &shutdown).await,
    };
    let patience = if let Err(Failure::Silent) = asked { ANSWER } else { launch::patience(home) };
    match asked {
        Ok(_) => {}
        Err(Failure::Refused(error)) if error.kind == Kind::Forbidden => bail!(error),
        // A daemon that is already on its way out looks the same, until its successor signs the lock.
        Err(_) if !is_daemon(home, holder.pid) => {
            if !leaves(home, &holder, ANSWER * 3).await {
                let (run, pid) = (home.run(), holder.pid);
                bail!(
                    "the lock in {} names pid {pid}, which is not the daemon here; stop it where it runs",
                    run.display()
                );
            }
        }
        Err(_) => {
            if shutdown.successor.is_none() && shutdown.await_successor.is_none() {
                // On a full disk, stopping matters more than remembering that it was meant.
                _ = fs::write(home.stop_marker(), "");
            }
            signal(home, &holder, Signal::SIGTERM)?;
            signal(home, &holder, Signal::SIGCONT)?;
        }
    }
    if !leaves(home, &holder, patience).await {
        note!("The daemon (pid {}) does not exit; killing it.", holder.pid);
        signal(home, &holder, Signal::SIGKILL)?;
        if !leaves(home, &holder, launch::PATIENCE).await {
            bail!("the daemon (pid {}) outlives SIGKILL; is its disk hung?", holder.pid);
        }
    }
    Ok(unfinished)
}

async fn leaves(home: &Home, holder: &Holder, patience: Duration) -> bool {
    let (began, mut told) = (Instant::now(), false);
    while began.elapsed() < patience {
        let gone = match lock::holder(home) {
            Some(now) => (now.pid, now.started_at) != (holder.pid, holder.started_at),
            // The lock goes a moment before the process does.
            None => !is_alive(holder.pid) || began.elapsed() > ANSWER,
        };
        if gone {
            return true;
        }
        if !told && began.elapsed() > Duration::from_secs(1) && patience > ANSWER {
            note!("{WAITING}");
            told = true;
        }
        tokio::time::sleep((began.elapsed() / 8).min(Duration::from_millis(100))).await;
    }
    false
}

fn is_alive(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with(['Z', 'X']))
}

/// The number in the lock may be from another PID namespace, where it names a stranger here.
fn is_daemon(home: &Home, pid: u32) -> bool {
    let Ok(run) = home.run().canonicalize() else { return false };
    let in_run =
        |file: fs::DirEntry| fs::read_link(file.path()).is_ok_and(|to| to.starts_with(&run));
    match fs::read_dir(format!("/proc/{pid}/fd")) {
        Ok(files) => files.flatten().any(in_run),
        Err(_) => fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"hermesd\n"),
    }
}

fn signal(home: &Home, &Holder { pid, .. }: &Holder, signal: Signal) -> Result<()> {
    if lock::holder(home).is_none_or(|now| now.pid != pid) || !is_daemon(home, pid) {
        return Ok(());
    }
    match kill(Pid::from_raw(pid.try_into()?), signal) {
        Err(nix::errno::Errno::ESRCH) => Ok(()),
        sent => sent.with_context(|| format!("cannot signal the daemon (pid {pid})")),
    }
}
