//! `hermes gateway`. `status` and `stop` never start a daemon.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hermes_home::gateway::GatewaySwitch;
use hermes_home::{Home, lock};
use hermes_proto::methods::{
    GatewayStatus, GetGateway, LinkState, PlatformStatus, StartGateway, StopGateway,
};

use crate::app::App;
use crate::daemon::Daemon;
use crate::hint::hint;
use crate::profiles::gateway::python_pid;
use crate::view::format;
use crate::watch::Interrupts;

/// How long `start` waits for the platforms' first answers, so that it can show a refused token.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Connect the bots, now and whenever the daemon starts
    Start,
    /// Disconnect them; work that chats set going goes on
    Stop,
    /// Connect afresh
    Restart,
    /// Show each platform's state and last error
    Status,
    /// Start, show each change of state, and stop at Ctrl-C
    Run,
    /// The same as `daemon install`: the gateway is part of the daemon
    Install,
    /// The same as `daemon uninstall`
    Uninstall,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let home = &app.home()?;
    let status = match args.action {
        Action::Start => start(&app.daemon().await?, false).await?,
        Action::Restart => start(&app.daemon().await?, true).await?,
        Action::Stop => stop(home).await?,
        Action::Status => status(home).await?,
        Action::Run => return foreground(home, app).await,
        Action::Install => {
            super::install::install(app).await?;
            if !GatewaySwitch::read(home).is_some_and(|switch| switch.on) {
                note!("The gateway is off; `{}` turns it on.", hint(home, "gateway start"));
            }
            return Ok(());
        }
        Action::Uninstall => return super::install::uninstall(app).await,
    };
    app.print(&status, |status| outln!("{}", describe(home, status)))
}

async fn start(daemon: &Daemon, restart: bool) -> Result<GatewayStatus> {
    let status = connect(daemon, restart).await?;
    status.warnings.iter().for_each(|warning| note!("warning: {warning}"));
    Ok(status)
}

/// Starts the gateway, and leaves it to the caller to show the warnings.
pub async fn connect(daemon: &Daemon, restart: bool) -> Result<GatewayStatus> {
    let params = StartGateway { env: Some(daemon.env()), restart: Some(restart) };
    let mut status = daemon.call(params).await?;
    let (warnings, began) = (std::mem::take(&mut status.warnings), Instant::now());
    let undecided = |link: &PlatformStatus| link.state == LinkState::Connecting;
    while status.platforms.iter().any(undecided) && began.elapsed() < CONNECT_TIMEOUT {
        tokio::time::sleep(Duration::from_millis(30)).await;
        status = daemon.call(GetGateway {}).await?;
    }
    Ok(GatewayStatus { warnings, ..status })
}

async fn stop(home: &Home) -> Result<GatewayStatus> {
    let status = match lock::holder(home) {
        Some(_) => Daemon::open(home.clone()).await?.call(StopGateway {}).await?,
        None => GatewaySwitch::turn_off(home).map(|()| GatewayStatus::default())?,
    };
    if let Some(pid) = python_pid(home) {
        bail!(
            "this profile's gateway is the Python program's (pid {pid}); stop it with that \
             program's `gateway stop`, or with `kill {pid}`"
        );
    }
    Ok(status)
}

pub async fn status(home: &Home) -> Result<GatewayStatus> {
    if lock::holder(home).is_some() {
        return Daemon::open(home.clone()).await?.call(GetGateway {}).await;
    }
    let enabled = GatewaySwitch::read(home).is_some_and(|switch| switch.on);
    let error =
        enabled.then(|| format!("no daemon runs; `{}` starts both", hint(home, "daemon start")));
    Ok(GatewayStatus { enabled, error, ..GatewayStatus::default() })
}

async fn foreground(home: &Home, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let running = daemon.call(GetGateway {}).await?.running;
    ensure!(!running, "the gateway runs already; `{}` ends it", hint(home, "gateway stop"));
    let mut interrupts = Interrupts::catch_all()?;
    let (mut status, mut shown) = (start(&daemon, false).await?, None);
    loop {
        let states = status.platforms.iter().map(|link| (link.state, link.last_error.clone()));
        let states = Some((status.running, Vec::from_iter(states)));
        if states != shown {
            app.print(&status, |status| outln!("{}", describe(home, status)))?;
            shown = states;
        }
        if !status.enabled {
            return Ok(());
        }
        tokio::select! {
            () = interrupts.next() => break,
            () = tokio::time::sleep(Duration::from_secs(1)) => {}
        }
        status = daemon.call(GetGateway {}).await?;
    }
    let status = stop(home).await?;
    app.print(&status, |status| outln!("{}", describe(home, status)))
}

fn describe(home: &Home, status: &GatewayStatus) -> String {
    let mut lines = vec![match (status.pid, &status.error, python_pid(home)) {
        (Some(pid), ..) => format!("The gateway is running (pid {pid})."),
        (_, Some(error), _) => format!("The gateway is stopped, though it is turned on: {error}"),
        (.., Some(pid)) => format!("The Python program runs this profile's gateway (pid {pid})."),
        _ => "The gateway is stopped.".into(),
    }];
    for link in &status.platforms {
        let state = match (link.state, &link.bot) {
            (LinkState::Connected, Some(bot)) => format!("connected as {bot}"),
            (LinkState::Connected | LinkState::Connecting, _) => "connecting".into(),
            (LinkState::Retrying, _) => "retrying".into(),
            (LinkState::Fatal, _) => "fatal".into(),
        };
        lines.push(format!("  {:<9} {state}", link.platform));
        if let Some((error, at)) = link.last_error.as_ref().zip(link.last_error_at) {
            lines.push(format!("  {:<9} last error, {}: {error}", "", format::ago(at)));
        }
    }
    if status.unsent > 0 {
        lines.push(format!("Not yet sent: {}.", format::count(status.unsent as usize, "message")));
    }
    lines.join("\n")
}
