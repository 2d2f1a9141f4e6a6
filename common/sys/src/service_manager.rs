//! What passes between a service and the manager that started it, which here is systemd: a socket,
//! notifications, and a file that is kept across a restart.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

/// What the manager passed to this process.
#[derive(Default)]
pub struct PassedFiles {
    pub listener: Option<UnixListener>,
    /// The file that the last process of this service gave to [`store_file`].
    pub stored: Option<File>,
}

/// Takes what the manager passed. It changes the environment, so it must come before any thread.
pub fn take_passed_files(stored_name: &str) -> Result<PassedFiles> {
    let passed = sd_notify::listen_fds_with_names().context("cannot read LISTEN_FDS")?;
    let passed = Vec::from_iter(passed);
    let (mut sockets, mut found) = (listenfd::ListenFd::from_env(), PassedFiles::default());
    for (index, (fd, name)) in passed.into_iter().enumerate() {
        if name == stored_name {
            // SAFETY: systemd passed it to this process, and `sockets` is never asked for it.
            found.stored = Some(unsafe { File::from_raw_fd(fd) });
        } else {
            let taken = sockets.take_unix_listener(index);
            found.listener =
                taken.context("the socket unit must listen on a Unix stream socket")?;
        }
    }
    Ok(found)
}

/// Leaves an open file with the manager, which passes it on at a restart and closes it at a stop.
pub fn store_file(name: &str, file: &File) -> Result<()> {
    let socket = connect()?.context("NOTIFY_SOCKET is not set")?;
    let (text, files) = (format!("FDSTORE=1\nFDNAME={name}\n"), [file.as_raw_fd()]);
    let (data, rights) = ([IoSlice::new(text.as_bytes())], [ControlMessage::ScmRights(&files)]);
    sendmsg::<()>(socket.as_raw_fd(), &data, &rights, MsgFlags::empty(), None)?;
    Ok(())
}

/// One thing that a service tells its manager.
pub enum Notification<'a> {
    Ready,
    Stopping,
    /// A line for people to read.
    Status(&'a str),
    /// The start or stop that is under way may take this much longer.
    ExtendTimeout(Duration),
    /// The file that was stored under this name is no longer needed.
    RemoveStoredFile(&'a str),
}

impl Notification<'_> {
    fn encode(&self) -> String {
        match self {
            Self::Ready => "READY=1\n".into(),
            Self::Stopping => "STOPPING=1\n".into(),
            Self::Status(text) => format!("STATUS={text}\n"),
            Self::ExtendTimeout(time) => format!("EXTEND_TIMEOUT_USEC={}\n", time.as_micros()),
            Self::RemoveStoredFile(name) => format!("FDSTOREREMOVE=1\nFDNAME={name}\n"),
        }
    }
}

pub fn expects_notifications() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Sends the notifications as one message. Without a manager, it does nothing.
pub fn notify(notifications: &[Notification<'_>]) -> io::Result<()> {
    let Some(socket) = connect()? else { return Ok(()) };
    let text = String::from_iter(notifications.iter().map(Notification::encode));
    socket.send(text.as_bytes()).map(drop)
}

/// Returns the name of the service that this process runs in, if it runs in one.
pub fn own_service() -> Option<String> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let own =
        groups.lines().find(|line| line.starts_with("0::") || line.contains("name=systemd"))?;
    own.rsplit('/').next().filter(|unit| unit.ends_with(".service")).map(str::to_owned)
}

/// Returns the folder through which the user's own manager is reached, if the user has one.
pub fn user_manager_folder() -> Option<String> {
    let folder = std::env::var("XDG_RUNTIME_DIR").ok()?;
    std::path::Path::new(&folder).join("systemd/private").exists().then_some(folder)
}

/// Whether stderr leads to the manager's log.
pub fn logs_stderr() -> bool {
    // The variable alone does not say so: every program of a desktop session may have inherited it.
    let stream = nix::sys::stat::fstat(io::stderr()).map(|s| format!("{}:{}", s.st_dev, s.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Connects by hand, since `sd_notify` does not know abstract addresses.
fn connect() -> io::Result<Option<UnixDatagram>> {
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return Ok(None) };
    let socket = UnixDatagram::unbound()?;
    match name.strip_prefix('@') {
        Some(name) => socket.connect_addr(&SocketAddr::from_abstract_name(name)?)?,
        None => socket.connect(name)?,
    }
    Ok(Some(socket))
}
