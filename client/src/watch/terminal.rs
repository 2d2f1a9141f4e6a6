//! Reading answers from the terminal, which stdin need not be.

use std::fs::OpenOptions;
use std::io::IsTerminal;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{getpgrp, read, tcgetpgrp};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Terminal(AsyncFd<OwnedFd>);

impl Terminal {
    /// None unless a person can both see a question and answer it: not so in a background job.
    pub fn open() -> Option<Self> {
        let mut options = OpenOptions::new();
        let file = options.read(true).custom_flags(nix::libc::O_NONBLOCK).open("/dev/tty").ok()?;
        let attended = std::io::stderr().is_terminal() && tcgetpgrp(&file) == Ok(getpgrp());
        attended.then(|| hermes_sys::fd::watch(file, Interest::READABLE).ok())?.map(Self)
    }

    /// What was typed before a question appeared is no answer to it.
    pub fn discard_typeahead(&self) {
        _ = tcflush(self.0.get_ref(), FlushArg::TCIFLUSH);
    }

    /// None at the end of input. Safe to cancel, since the terminal hands over whole lines.
    pub async fn read_line(&self) -> Option<String> {
        let mut line = [0; 4096];
        let read = self.0.async_io(Interest::READABLE, |fd| Ok(read(fd, &mut line)?)).await;
        let length = read.ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&line[..length]).into_owned())
    }
}
