//! What passes between the daemon and systemd: the socket, readiness, a status line, and the secrets
//! across a restart. Without systemd's variables, all of it does nothing.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IoSlice, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use sd_notify::NotifyState::{self, Custom, Ready, Status, Stopping};

use crate::session::{Sessions, Vault};

/// The exit code on which the unit starts the daemon again, unless systemd itself is stopping it.
pub const RESTART: u8 = 75;

const SECRETS: &str = "secrets";
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// For what follows a wait: ending commands and closing the journal, or recovering.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Inheritance {
    pub listener: Option<UnixListener>,
    pub vault: Option<Vault>,
}

/// It changes the environment, so it must come before any thread.
pub fn inherit() -> Result<Inheritance> {
    let passed = sd_notify::listen_fds_with_names().context("cannot read LISTEN_FDS")?;
    let passed = Vec::from_iter(passed);
    let (mut sockets, mut found) = (listenfd::ListenFd::from_env(), Inheritance::default());
    for (index, (fd, name)) in passed.into_iter().enumerate() {
        if name == SECRETS {
            // SAFETY: systemd passed it to this process, and `sockets` is never asked for it.
            let mut file = unsafe { File::from_raw_fd(fd) };
            file.rewind()?;
            found.vault = serde_json::from_reader(BufReader::new(file)).ok();
        } else {
            let taken = sockets.take_unix_listener(index);
            found.listener =
                taken.context("the socket unit must listen on a Unix stream socket")?;
        }
    }
    Ok(found)
}

/// Leaves the secrets with systemd, in a file that exists only in memory. It passes that to the next
/// daemon of a restart, and closes it at a stop.
pub fn deposit(vault: &Vault) -> Result<()> {
    let file = File::from(memfd_create(SECRETS, MFdFlags::MFD_CLOEXEC)?);
    let mut writer = BufWriter::new(&file);
    serde_json::to_writer(&mut writer, vault)?;
    writer.flush()?;
    let socket = manager()?.context("NOTIFY_SOCKET is not set")?;
    let (text, files) = (format!("FDSTORE=1\nFDNAME={SECRETS}\n"), [file.as_raw_fd()]);
    let (data, rights) = ([IoSlice::new(text.as_bytes())], [ControlMessage::ScmRights(&files)]);
    sendmsg::<()>(socket.as_raw_fd(), &data, &rights, MsgFlags::empty(), None)?;
    Ok(())
}

pub fn waiting_for(pid: u32, timeout: Duration) {
    notify(&[
        Status(&format!("Waiting for the daemon with pid {pid}")),
        Custom(&extension(timeout)),
    ]);
}

/// Only now does systemd's copy of the secrets go, so a start that fails does not lose them.
pub fn ready(sessions: &Arc<Sessions>) {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        notify(&[Custom("FDSTOREREMOVE=1"), Custom(&format!("FDNAME={SECRETS}"))]);
        notify(&[Ready]);
        tokio::spawn(report(sessions.clone()));
    }
}

/// Asks for the time that the drain may take, so that the unit need not know the config.
pub fn stopping(timeout: Duration) {
    notify(&[Stopping, Status("Letting running commands finish"), Custom(&extension(timeout))]);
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

/// The crate's own variant holds no more than 71 minutes.
fn extension(wait: Duration) -> String {
    format!("EXTEND_TIMEOUT_USEC={}", wait.saturating_add(MARGIN).as_micros())
}

fn notify(states: &[NotifyState]) {
    let text = String::from_iter(states.iter().map(|state| format!("{state}\n")));
    let sent = manager().and_then(|socket| socket.map(|to| to.send(text.as_bytes())).transpose());
    if let Err(error) = sent {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// The crate's own `notify` does not know abstract addresses.
fn manager() -> io::Result<Option<UnixDatagram>> {
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return Ok(None) };
    let socket = UnixDatagram::unbound()?;
    match name.strip_prefix('@') {
        Some(name) => socket.connect_addr(&SocketAddr::from_abstract_name(name)?)?,
        None => socket.connect(name)?,
    }
    Ok(Some(socket))
}
