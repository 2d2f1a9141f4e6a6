//! Moving one profile over. What can fail for the profile's own reasons comes first, while the Python
//! program's gateway still answers.

use std::fs;

use anyhow::{Context, Result};
use hermes_proto::config::Settings;
use hermes_proto::gateway::Switch;
use hermes_proto::home::{Home, user_home};
use hermes_proto::methods::{GetRoute, Imported, LinkState};

use super::record::Record;
use super::{Report, launcher, python};
use crate::app::hint;
use crate::commands::{gateway, sessions};
use crate::daemon::Daemon;
use crate::doctor::is_python_hermes;
use crate::environment;
use crate::profiles::alias::{self, Alias};
use crate::profiles::gateway::python_pid;
use crate::service::Service;
use crate::view::format::{self, count};

pub async fn run(home: &Home, report: &mut Report) -> Result<()> {
    let (units, pid) = (python::units_in_use(home).await?, python_pid(home));
    let aliases = Vec::from_iter(alias::of(home).into_iter().filter(Alias::names_python));
    let is_usual_root = home.is(&Home::at(user_home()?.join(".hermes")));
    let replaces_launcher = is_usual_root && launcher::can_replace();
    let has_history = home.join("state.db").exists();
    let jobs = if Switch::read(home).is_none() { python::jobs(home) } else { 0 };

    let mut record = Record::read(home)?.unwrap_or_else(|| Record::new(home));
    if !units.is_empty() || pid.is_some() {
        record.swapped = false;
        record.ran_by_hand |= units.is_empty();
        record.units.retain(|known| units.iter().all(|unit| unit.name != known.name));
        record.units.extend(units.iter().cloned());
    }
    let swaps = !record.swapped && (record.ran_by_hand || !record.units.is_empty());
    if !(has_history || swaps || jobs > 0 || replaces_launcher || !aliases.is_empty()) {
        return Ok(());
    }
    Settings::load(home, &environment::for_daemon_of(home))?;
    record.moved_launcher |= replaces_launcher;
    for alias in &aliases {
        record.aliases.insert(alias.path.clone(), fs::read_to_string(&alias.path)?);
    }
    let mut imported = Imported::default();
    if !report.dry_run {
        let daemon = Daemon::open(home.clone()).await?;
        if swaps || jobs > 0 {
            let route = daemon.call(GetRoute { env: Some(daemon.env()), candidate: None }).await;
            route.context("it stays with the Python program, as we cannot use its model")?;
        }
        if has_history && swaps {
            imported = sessions::import::all(&daemon).await?;
        }
        record.write(home)?;
    }

    if swaps {
        for platform in python::other_platforms(home) {
            report.warn(format!("{platform} goes silent: we have only Telegram and Discord"));
        }
    }
    for unit in &units {
        if report.step("python_gateway", format!("stop and disable {}", unit.name)) {
            unit.turn_off().await?;
        }
    }
    let by_hand = if report.dry_run { pid.filter(|_| units.is_empty()) } else { python_pid(home) };
    if let Some(pid) = by_hand
        && report.step("python_gateway", format!("stop the Python gateway (pid {pid})"))
    {
        python::end_process(home, pid).await?;
    }
    if has_history {
        import(home, imported, report).await?;
    }
    if swaps && !record.units.is_empty() && report.step("service", "install the systemd service") {
        Service::install(home).await?;
    }
    if swaps && report.step("gateway", "start our gateway") {
        start_gateway(home, report).await?;
        record.swapped = true;
        record.write(home)?;
    }
    if jobs > 0
        && report.step("cron", format!("take over {}", count(jobs, "scheduled job")))
        && Switch::read(home).is_none()
    {
        // A switch in either position says that the Python program's gateway runs them no more.
        Switch::default().write(home)?;
    }
    if jobs > 0 && record.units.is_empty() && Service::installed(home).is_none() {
        let install = hint(home, "daemon install");
        report.warn(format!("jobs fire only while the daemon runs; `{install}` keeps it running"));
    }
    let path = format::path(&launcher::path()?);
    let moving =
        format!("point {path} at this program, and keep the other as `{}`", launcher::MOVED_NAME);
    if replaces_launcher && report.step("launcher", moving) {
        launcher::replace()?;
    }
    for alias in aliases {
        if report.step("alias", format!("point {} at this program", format::path(&alias.path))) {
            alias.redirect(home)?;
        }
    }
    if let Some(first) = alias::on_path("hermes").filter(|first| is_python_hermes(first))
        && !home.is_named()
        && !(replaces_launcher && first == launcher::path()?)
    {
        let first = format::path(&first);
        report.warn(format!("`hermes` still runs the Python {first}; put ours first on PATH"));
    }
    Ok(())
}

/// `earlier` is what came in before its gateway stopped; this adds what was said meanwhile.
async fn import(home: &Home, earlier: Imported, report: &mut Report) -> Result<()> {
    if report.dry_run {
        report.step("sessions", "import the sessions, and the chats that they belong to");
        return Ok(());
    }
    let last = sessions::import::all(&Daemon::open(home.clone()).await?).await?;
    let number = |number: u64, noun| count(number as usize, noun);
    let messages = number(earlier.messages + last.messages, "new message");
    let (sessions, chats) = (number(last.total, "session"), number(last.chats, "chat"));
    report.step("sessions", format!("import {messages} of {sessions}, and the place of {chats}"));
    Ok(())
}

async fn start_gateway(home: &Home, report: &mut Report) -> Result<()> {
    let status = gateway::start(&Daemon::open(home.clone()).await?, false).await?;
    status.warnings.into_iter().for_each(|warning| report.warn(warning));
    for link in status.platforms.into_iter().filter(|link| link.state != LinkState::Connected) {
        let (cause, status) = (link.last_error, hint(home, "gateway status"));
        let cause = cause.unwrap_or_else(|| "no answer yet".into());
        report.warn(format!("{} is not connected ({cause}); see `{status}`", link.platform));
    }
    Ok(())
}
