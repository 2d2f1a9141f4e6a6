//! Stopping or replacing a profile's daemon, whether or not it runs as a systemd service.

use std::fs;

use anyhow::Result;
use hermes_home::{Home, lock};
use hermes_proto::methods::{GetStatus, Shutdown};

use crate::hermesd::terminate::{WAITING_NOTICE, terminate};
use crate::hermesd::{self, QUICK_CALL_TIMEOUT, call_once};
use crate::service::Service;

/// Ends the daemon so that its work goes on in the next, which may not have started yet.
pub async fn replace(home: &Home) -> Result<()> {
    match (Service::installed(home), lock::holder(home)) {
        (Some(service), Some(_)) => with_waiting_notice(service.restart()).await,
        (None, Some(holder)) => {
            let shutdown = Shutdown { successor: Some(hermesd::program()?), ..Shutdown::default() };
            terminate(home, holder, shutdown).await.map(drop)
        }
        (_, None) => Ok(()),
    }
}

/// Stops the daemon on purpose. Returns how many sessions had work, or `None` if no daemon ran.
pub async fn stop_daemon(home: &Home) -> Result<Option<usize>> {
    let unfinished = end_daemon(home).await?;
    // Commands outlive a daemon that has crashed, or that had to be killed.
    if home.journal().exists() && (unfinished.is_none() || home.supervisor_record().exists()) {
        hermesd::task::output(home, ["--end-commands"])?;
    }
    Ok(unfinished)
}

async fn end_daemon(home: &Home) -> Result<Option<usize>> {
    if let Some(service) = Service::installed(home) {
        if service.runs_the_daemon().await {
            let unfinished = call_once(home, &GetStatus {}).await.map_or(0, |s| s.active_sessions);
            return with_waiting_notice(service.stop()).await.map(|()| Some(unfinished));
        }
        // The service may be between a crash and its restart.
        service.stop().await?;
    }
    if let Some(holder) = lock::holder(home) {
        return terminate(home, holder, Shutdown::default()).await.map(Some);
    }
    if home.journal().exists() {
        // A crash may have left work, which the next command that starts a daemon must not resume.
        _ = home.prepare();
        _ = fs::write(home.stop_marker(), "");
    }
    Ok(None)
}

/// Awaits a systemd job, and tells the user why if it takes long.
async fn with_waiting_notice(job: impl Future<Output = Result<()>>) -> Result<()> {
    let mut job = std::pin::pin!(job);
    match tokio::time::timeout(QUICK_CALL_TIMEOUT, &mut job).await {
        Ok(result) => result,
        Err(_) => {
            note!("{WAITING_NOTICE}");
            job.await
        }
    }
}
