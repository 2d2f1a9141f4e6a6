//! Giving one profile back. The imported sessions stay in our journal, where they harm nothing.

use anyhow::Result;
use hermes_home::config::file;
use hermes_home::gateway::GatewaySwitch;
use hermes_home::{Home, lock};

use super::record::MigrationRecord;
use super::{ProfileReport, StepKind, aliases, launcher};
use crate::daemon::shutdown;
use crate::files::remove_if_present;
use crate::hint::hint;
use crate::profiles::alias;
use crate::service::Service;
use crate::view::format;

pub async fn run(home: &Home, report: &mut ProfileReport) -> Result<()> {
    let Some(record) = MigrationRecord::read(home)? else { return Ok(()) };
    // Our daemon is stopped first, so that the two programs never hold a token or fire a job
    // together.
    if lock::holder(home).is_some()
        && report.step(StepKind::Daemon, "stop our daemon")
        && shutdown::stop_daemon(home).await?.is_some_and(|unfinished| unfinished > 0)
    {
        report.warn(format!("unfinished work is paused until `{}`", hint(home, "daemon start")));
    }
    if let Some(service) = Service::installed(home).filter(|_| record.installed_service)
        && report.step(StepKind::Service, format!("remove {}", service.unit()))
    {
        service.remove().await?;
    }
    let had_gateway = record.ran_by_hand || !record.units.is_empty();
    if GatewaySwitch::read(home).is_some()
        && (had_gateway || !record.had_switch)
        && report
            .step(StepKind::Gateway, "leave the chats and its scheduled jobs to the Python program")
    {
        remove_if_present(&GatewaySwitch::path(home))?;
    }
    if record.moved_launcher
        && launcher::is_moved()
        && report.step(StepKind::Launcher, format!("restore {}", format::path(&launcher::path()?)))
    {
        launcher::restore()?;
    }
    if record.moved_launcher {
        for script in aliases::diverted()? {
            if report.step(StepKind::Alias, format!("restore {}", format::path(&script.path))) {
                script.restore()?;
            }
        }
    }
    // An alias that has since been removed, or rewritten by hand, stays so.
    for alias in alias::of(home) {
        if let Some(script) = record.aliases.get(&alias.path)
            && report.step(StepKind::Alias, format!("restore {}", format::path(&alias.path)))
        {
            file::replace(&alias.path, script.as_bytes(), 0o755)?;
        }
    }
    for unit in &record.units {
        if report.step(StepKind::PythonGateway, format!("turn {} on again", unit.name)) {
            unit.restore().await?;
        }
    }
    if record.ran_by_hand && record.units.is_empty() {
        report.warn("its gateway was no service; start it with the Python `gateway run`".into());
    }
    if report.dry_run { Ok(()) } else { remove_if_present(&MigrationRecord::path(home)) }
}
