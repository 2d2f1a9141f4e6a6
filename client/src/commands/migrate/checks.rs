//! Checks that this program can do what the Python one does now. They run before anything is
//! changed.

use anyhow::{Context, Result, bail};
use hermes_home::{Home, lock};
use hermes_proto::methods::GetRoute;

use super::{ProfileReport, python};
use crate::daemon::{Daemon, shutdown};
use crate::environment;
use crate::files::remove_if_present;
use crate::profiles::gateway::python_pid;

const NOT_MIGRATED: &str = "it stays with the Python program, as";

/// Refuses a Python gateway that serves all profiles. Turning it off for one would silence the bots
/// of the others.
pub async fn no_shared_gateway(homes: &[Home]) -> Result<()> {
    for home in homes.iter().filter(|home| homes.len() > 1 && python::multiplexes(home)) {
        let units = python::units_in_use(home).await;
        if python_pid(home).is_some() || !units.is_ok_and(|units| units.is_empty()) {
            bail!(
                "nothing was changed, as the Python gateway of `{}` serves every profile and ours \
                 serves one. Turn `multiplex_profiles` (or {}) off, restart that gateway, run the \
                 Python `hermes -p NAME gateway install` for each other profile with a bot, and \
                 migrate again",
                home.name(),
                python::MULTIPLEX_VARIABLE
            );
        }
    }
    Ok(())
}

/// Checks that the profile's model can be used, which only a daemon can tell. One that is started
/// for this is stopped again if the check fails.
pub async fn model(home: &Home, has_jobs: bool, report: &mut ProfileReport) -> Result<()> {
    let (was_running, was_stopped) = (lock::holder(home).is_some(), home.stop_marker().exists());
    if report.dry_run && !was_running {
        let unchecked = "its model was not checked, as that takes a daemon; if we cannot use it, \
                         the profile stays with the Python program";
        report.warn(unchecked.into());
        return Ok(());
    }
    let checked = ask_for_routes(home, has_jobs).await;
    if checked.is_err() && !was_running && lock::holder(home).is_some() {
        shutdown::stop_daemon(home).await?;
        if !was_stopped {
            remove_if_present(&home.stop_marker())?;
        }
    }
    checked
}

async fn ask_for_routes(home: &Home, has_jobs: bool) -> Result<()> {
    let (daemon, mut env) = (Daemon::open(home.clone()).await?, environment::for_daemon_of(home));
    let route = daemon.call(GetRoute { env: Some(env.clone()), candidate: None }).await;
    route.with_context(|| format!("{NOT_MIGRATED} we cannot use its model"))?;
    if has_jobs {
        env.retain(|name, _| name == "HOME" || name == "PATH");
        let route = daemon.call(GetRoute { env: Some(env), candidate: None }).await;
        route.with_context(|| {
            let dotenv = home.dotenv();
            let dotenv = dotenv.display();
            format!("{NOT_MIGRATED} jobs lack this shell's variables; put the model's in {dotenv}")
        })?;
    }
    Ok(())
}
