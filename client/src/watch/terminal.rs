//! Reading answers from the controlling terminal, even when stdin is a pipe.

use std::fs::OpenOptions;
use std::io::IsTerminal;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{getpgrp, read, tcgetpgrp};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The controlling terminal, opened for reading lines.
pub struct TerminalInput(AsyncFd<OwnedFd>);

impl TerminalInput {
    /// Returns `None` unless a person can both see a question and answer it, as they cannot in a
    /// background job.
    pub fn open() -> Option<Self> {
        let mut options = OpenOptions::new();
        let file = options.read(true).custom_flags(nix::libc::O_NONBLOCK).open("/dev/tty").ok()?;
        let interactive = std::io::stderr().is_terminal() && tcgetpgrp(&file) == Ok(getpgrp());
        interactive.then(|| hermes_sys::fd::watch(file, Interest::READABLE).ok())?.map(Self)
    }

    /// What was typed before a question appeared is no answer to it.
    pub fn discard_typeahead(&self) {
        _ = tcflush(self.0.get_ref(), FlushArg::TCIFLUSH);
    }

    /// Returns `None` at the end of input. It is safe to cancel, since the terminal delivers whole
    /// lines.
    pub async fn read_line(&self) -> Option<String> {
        let mut line = [0; 4096];
        let read = self.0.async_io(Interest::READABLE, |fd| Ok(read(fd, &mut line)?)).await;
        let length = read.ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&line[..length]).into_owned())
    }
}
