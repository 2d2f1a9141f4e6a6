//! What passes between the daemon and systemd: the socket, readiness, a status line, and the secrets
//! across a restart. Without systemd's variables, all of it does nothing.

use std::io::{BufReader, BufWriter, Seek, Write};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermes_home::Home;
use hermes_sys::service_manager::Notification::{
    self, ExtendTimeout, Ready, RemoveStoredFile, Status, Stopping,
};
use hermes_sys::service_manager::{self, PassedFiles};
use hermes_sys::tasks;

use crate::session::{Sessions, Vault};

/// The exit code on which the unit starts the daemon again, unless systemd itself is stopping it.
pub const RESTART: u8 = 75;

const SECRETS: &str = "secrets";
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// For what follows a wait: ending commands and closing the journal, or recovering.
const MARGIN: Duration = Duration::from_secs(60);

/// The socket and the secrets that systemd passes to a new daemon.
#[derive(Default)]
pub struct Inheritance {
    pub listener: Option<UnixListener>,
    pub vault: Option<Vault>,
}

/// It changes the environment, so it must come before any thread.
pub fn inherit() -> Result<Inheritance> {
    let PassedFiles { listener, stored } = service_manager::take_passed_files(SECRETS)?;
    let mut vault = None;
    if let Some(mut file) = stored {
        file.rewind()?;
        vault = serde_json::from_reader(BufReader::new(file)).ok();
    }
    Ok(Inheritance { listener, vault })
}

/// Leaves the secrets with systemd, in a file that exists only in memory. It passes that to the next
/// daemon of a restart, and closes it at a stop.
pub fn deposit(vault: &Vault) -> Result<()> {
    let file = hermes_sys::fs::memory_file(c"secrets")?;
    let mut writer = BufWriter::new(&file);
    serde_json::to_writer(&mut writer, vault)?;
    writer.flush()?;
    service_manager::store_file(SECRETS, &file)
}

pub fn waiting_for(pid: u32, timeout: Duration) {
    notify(&[Status(&format!("Waiting for the daemon with pid {pid}")), extension(timeout)]);
}

/// Only now does systemd's copy of the secrets go, so a start that fails does not lose them.
pub fn ready(sessions: &Arc<Sessions>) {
    if service_manager::expects_notifications() {
        notify(&[RemoveStoredFile(SECRETS)]);
        notify(&[Ready]);
        tasks::spawn(report(sessions.clone()));
    }
}

/// Asks for the time that the drain may take, so that the unit need not know the config.
pub fn stopping(timeout: Duration) {
    notify(&[Stopping, Status("Letting running commands finish"), extension(timeout)]);
}

/// Whether a signal means that the service ends. After any other, systemd starts it again.
pub async fn is_being_stopped(home: &Home) -> bool {
    if home.stop_marker().exists() {
        return true;
    }
    let unit = service_manager::user_manager_folder().and_then(|_| service_manager::own_service());
    let Some(unit) = unit else { return false };
    let mut jobs = tokio::process::Command::new("systemctl");
    jobs.args(["--user", "--no-legend", "list-jobs", &unit]).env_remove("NOTIFY_SOCKET");
    let listed = tokio::time::timeout(QUERY_TIMEOUT, jobs.kill_on_drop(true).output()).await;
    let Ok(Ok(listed)) = listed else { return false };
    String::from_utf8_lossy(&listed.stdout).split_whitespace().nth(2) == Some("stop")
}

async fn report(sessions: Arc<Sessions>) {
    let (mut listener, mut shown) = (sessions.hub.listen(None), String::new());
    loop {
        let active = sessions.journal().active_sessions().await.unwrap_or_default();
        let subagents: usize = active.iter().map(|record| record.view.live_subagents).sum();
        let status = match active.len() {
            0 => "Idle".to_owned(),
            count => format!("Active sessions: {count}, live subagents: {subagents}"),
        };
        if sessions.services.draining.is_cancelled() {
            return;
        }
        if status != shown {
            notify(&[Status(&status)]);
            shown = status;
        }
        let _ = listener.events.recv().await;
        tokio::time::sleep(STATUS_INTERVAL).await;
        listener.events = listener.events.resubscribe();
    }
}

fn extension(wait: Duration) -> Notification<'static> {
    ExtendTimeout(wait.saturating_add(MARGIN))
}

fn notify(notifications: &[Notification<'_>]) {
    if let Err(error) = service_manager::notify(notifications) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
