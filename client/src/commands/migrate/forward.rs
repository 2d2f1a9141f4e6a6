//! Moving one profile over. What can fail for the profile's own reasons comes first, while the Python
//! program's gateway still answers.

use anyhow::Result;
use hermes_home::config::Settings;
use hermes_home::gateway::GatewaySwitch;
use hermes_home::{Home, user_home};
use hermes_proto::methods::{Imported, LinkState};

use super::record::MigrationRecord;
use super::{ProfileReport, StepKind, aliases, checks, launcher, python, unsupported};
use crate::commands::doctor::is_python_hermes;
use crate::commands::{gateway, sessions};
use crate::daemon::Daemon;
use crate::environment;
use crate::hint::hint;
use crate::profiles::gateway::python_pid;
use crate::service::Service;
use crate::view::format::{self, count};

pub async fn run(home: &Home, report: &mut ProfileReport) -> Result<()> {
    let (units, pid) = (python::units_in_use(home).await?, python_pid(home));
    let (aliases, replaces_launcher) = (aliases::of(home)?, replaces_launcher(home)?);
    let has_history = home.join("state.db").exists();
    let jobs = if GatewaySwitch::read(home).is_none() { python::jobs(home) } else { 0 };

    let mut record = MigrationRecord::read(home)?.unwrap_or_else(|| MigrationRecord::new(home));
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
    let settings = Settings::load(home, &environment::for_daemon_of(home))?;
    for found in unsupported::find(home, settings)? {
        report.warn(found.message.clone());
        report.unsupported.push(found);
    }
    let installs = swaps && !record.units.is_empty();
    if installs {
        Service::check_install(home).await?;
    }
    if swaps || jobs > 0 {
        checks::model(home, jobs > 0, report).await?;
    }
    record.moved_launcher |= replaces_launcher;
    record.aliases.extend(aliases.iter().map(|alias| (alias.path.clone(), alias.text.clone())));
    let mut imported = Imported::default();
    if !report.dry_run {
        if has_history && swaps {
            imported = sessions::import::all(&Daemon::open(home.clone()).await?).await?;
        }
        record.write(home)?;
    }

    for unit in &units {
        if report.step(StepKind::PythonGateway, format!("stop and disable {}", unit.name)) {
            unit.turn_off().await?;
        }
    }
    let by_hand = if report.dry_run { pid.filter(|_| units.is_empty()) } else { python_pid(home) };
    if let Some(pid) = by_hand
        && report.step(StepKind::PythonGateway, format!("stop the Python gateway (pid {pid})"))
    {
        python::end_process(home, pid).await?;
    }
    if has_history {
        import(home, imported, report).await?;
    }
    if installs && report.step(StepKind::Service, "install the systemd service") {
        install(home, &mut record).await?;
    }
    if swaps && report.step(StepKind::Gateway, "start our gateway") {
        start_gateway(home, report).await?;
        record.swapped = true;
        record.write(home)?;
    }
    if jobs > 0
        && report.step(StepKind::Cron, format!("take over {}", count(jobs, "scheduled job")))
        && GatewaySwitch::read(home).is_none()
    {
        // A gateway switch file, whether on or off, says that the Python program no longer runs the
        // jobs.
        GatewaySwitch::default().write(home)?;
    }
    if jobs > 0 && record.units.is_empty() && Service::installed(home).is_none() {
        let install = hint(home, "daemon install");
        report.warn(format!("jobs fire only while the daemon runs; `{install}` keeps it running"));
    }
    for alias in aliases {
        if report
            .step(StepKind::Alias, format!("point {} at this program", format::path(&alias.path)))
        {
            alias.redirect(home)?;
        }
    }
    if let Some(first) = environment::on_path("hermes").filter(|first| is_python_hermes(first))
        && !home.is_named()
        && !(replaces_launcher && first == launcher::path()?)
    {
        let first = format::path(&first);
        report.warn(format!("`hermes` still runs the Python {first}; put ours first on PATH"));
    }
    Ok(())
}

/// Replaces the launcher. This runs after all the profiles, since the aliases of those that failed
/// to migrate may run it.
pub fn swap_launcher(homes: &[Home], reports: &mut [ProfileReport]) -> Result<()> {
    let (Some(root), Some(report)) = (homes.first(), reports.first_mut()) else { return Ok(()) };
    let (path, name) = (format::path(&launcher::path()?), launcher::MOVED_NAME);
    let replaces = report.error.is_none() && replaces_launcher(root)?;
    let moving = format!("point {path} at this program, and keep the other as `{name}`");
    if replaces && report.step(StepKind::Launcher, moving) {
        launcher::replace()?;
    }
    let was_moved =
        matches!(MigrationRecord::read(root), Ok(Some(record)) if record.moved_launcher);
    if !(replaces || was_moved && launcher::is_moved()) {
        return Ok(());
    }
    for (home, report) in homes.iter().zip(reports).filter(|(_, report)| report.error.is_some()) {
        for alias in aliases::through_launcher(home)? {
            if report
                .step(StepKind::Alias, format!("point {} at `{name}`", format::path(&alias.path)))
            {
                alias.divert()?;
            }
        }
    }
    Ok(())
}

fn replaces_launcher(home: &Home) -> Result<bool> {
    Ok(home.is(&Home::at(user_home()?.join(".hermes"))) && launcher::can_replace())
}

/// Installs the service. That is recorded beforehand, so that an interrupted install can be undone.
async fn install(home: &Home, record: &mut MigrationRecord) -> Result<()> {
    record.installed_service |= Service::installed(home).is_none();
    record.write(home)?;
    let installed = Service::install(home).await;
    record.installed_service &= Service::installed(home).is_some();
    installed.map(drop).and(record.write(home))
}

/// Imports what was said since `earlier`, the import made before the Python gateway stopped.
async fn import(home: &Home, earlier: Imported, report: &mut ProfileReport) -> Result<()> {
    if report.dry_run {
        report.step(StepKind::Sessions, "import the sessions, and the chats that they belong to");
        return Ok(());
    }
    let last = sessions::import::all(&Daemon::open(home.clone()).await?).await?;
    let number = |number: u64, noun| count(number as usize, noun);
    let messages = number(earlier.messages + last.messages, "new message");
    let (sessions, chats) = (number(last.total, "session"), number(last.chats, "chat"));
    report.step(
        StepKind::Sessions,
        format!("import {messages} of {sessions}, and the place of {chats}"),
    );
    Ok(())
}

async fn start_gateway(home: &Home, report: &mut ProfileReport) -> Result<()> {
    let status = gateway::connect(&Daemon::open(home.clone()).await?, false).await?;
    status.warnings.into_iter().for_each(|warning| report.warn(warning));
    for link in status.platforms.into_iter().filter(|link| link.state != LinkState::Connected) {
        let (cause, status) = (link.last_error, hint(home, "gateway status"));
        let cause = cause.unwrap_or_else(|| "no answer yet".into());
        report.warn(format!("{} is not connected ({cause}); see `{status}`", link.platform));
    }
    Ok(())
}
