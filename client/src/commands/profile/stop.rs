//! Stopping a profile's daemon before its folder is moved or removed.

use std::fs::File;

use anyhow::{Context, Result, bail};
use hermes_home::{Home, lock};
use hermes_proto::methods::GetStatus;

use crate::commands::block_on;
use crate::daemon::shutdown;
use crate::hermesd;
use crate::profiles::gateway;
use crate::service::Service;

/// Describes the work that stopping the daemon would cut short, if there is any.
pub fn live_work(home: &Home) -> Result<Option<String>> {
    let name = home.name();
    if let Some(pid) = gateway::python_pid(home) {
        bail!("the Python program's gateway (pid {pid}) runs in `{name}`; stop it first");
    }
    if lock::holder(home).is_none() {
        return Ok(None);
    }
    let status = block_on(async { Ok(hermesd::call_once(home, &GetStatus {}).await?) });
    Ok(match status.map(|status| (status.active_sessions, status.live_subagents)) {
        Ok((0, 0)) => None,
        Ok((sessions, subagents)) => {
            Some(format!("`{name}` has live work (sessions: {sessions}, subagents: {subagents})"))
        }
        Err(_) => Some(format!("the daemon of `{name}` does not answer, and may have live work")),
    })
}

/// Stops the daemon and removes its service. No other can start while the returned lock is held.
pub fn stop_and_lock(home: &Home) -> Result<File> {
    if lock::holder(home).is_some() {
        block_on(shutdown::stop_daemon(home))?;
    }
    if let Some(service) = Service::installed(home) {
        block_on(service.remove())?;
    }
    home.prepare()?;
    lock::acquire(home)?.context("something started the daemon again; end that, and try once more")
}
