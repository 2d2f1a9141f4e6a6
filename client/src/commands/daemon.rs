//! `hermes daemon`. `status` and `stop` rely on the lock file, so they work whatever state or
//! version the daemon is in, and never start one.

use anyhow::Result;
use hermes_home::lock::{self, DaemonLockHolder};
use hermes_home::{Home, socket};
use hermes_proto::VERSION;
use hermes_proto::methods::{DaemonStatus, GetStatus, Release};
use serde_json::json;

use super::{block_on, install};
use crate::app::App;
use crate::daemon::shutdown::{replace, stop_daemon};
use crate::daemon::{Daemon, launch};
use crate::hermesd::call_once;
use crate::hint::hint;
use crate::service::Service;
use crate::view::format;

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
            outln!("Resumed {}.", format::short_list(&resumed));
        }
    })
}

async fn stop(home: &Home, app: &App) -> Result<()> {
    let had_commands = home.supervisor_record().exists();
    let Some(unfinished) = stop_daemon(home).await? else {
        return app.print(&json!({"running": false}), |_| {
            outln!("The daemon is not running.");
            if had_commands {
                outln!("The commands that it left running have been ended.");
            }
        });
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
    let print = |mut data: serde_json::Value, print_text: &dyn Fn()| {
        if let Some(unit) = &service {
            data["service"] = unit.as_str().into();
        }
        app.print(&data, |_| {
            print_text();
            service.iter().for_each(|unit| outln!("Unit:   {unit}"));
        })
    };
    let Some(holder) = lock::holder(home) else {
        let stopped = json!({"running": false, "pid": null, "version": null});
        return print(stopped, &|| outln!("The daemon is not running."));
    };
    let Ok(status) = call_once(home, &GetStatus {}).await else {
        let DaemonLockHolder { pid, version, protocol, started_at } = holder;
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
        status.disk_full.iter().for_each(|problem| outln!("Warning: {problem}."));
        outln!("Socket: {}\nLog:    {}", status.socket.display(), home.log().display());
        if version != VERSION {
            outln!(
                "This client is {VERSION}; `{}` replaces the daemon.",
                hint(home, "daemon restart")
            );
        }
    })
}
