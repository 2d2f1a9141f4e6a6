//! Reading the terminal, one key at a time. What follows a key stays unread, so that it reaches the
//! program which has the terminal next, such as an editor. Crossterm's reader takes all that has
//! arrived, and its parser is private.

mod decoder;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use crossterm::event::KeyEvent;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::decoder::Decoder;

/// One thing that a terminal reports.
#[derive(Debug, PartialEq)]
pub enum TerminalEvent {
    Key(KeyEvent),
    Paste(String),
    Focus(bool),
    Resize,
}

/// The events of the terminal on stdin, which must be in raw mode whenever they are read.
pub struct Keyboard {
    terminal: AsyncFd<OwnedFd>,
    resized: Signal,
    decoder: Decoder,
}

impl Keyboard {
    pub fn open() -> io::Result<Self> {
        let terminal = io::stdin().as_fd().try_clone_to_owned()?;
        Ok(Self {
            terminal: hermes_sys::fd::watch(terminal, Interest::READABLE)?,
            resized: signal(SignalKind::window_change())?,
            decoder: Decoder::default(),
        })
    }

    /// Waits for the next event, and is safe to cancel. Returns `None` once the terminal has closed.
    pub async fn next(&mut self) -> Option<TerminalEvent> {
        loop {
            if let Some(event) = self.try_next().ok()? {
                return Some(event);
            }
            tokio::select! {
                ready = self.terminal.readable() => ready.ok()?.clear_ready(),
                _ = self.resized.recv() => return Some(TerminalEvent::Resize),
            }
        }
    }

    /// Returns the next event if all of it has arrived.
    pub fn try_next(&mut self) -> io::Result<Option<TerminalEvent>> {
        let (terminal, mut bytes) = (self.terminal.get_ref(), [0; decoder::MAX_READ]);
        loop {
            // The shell shares this descriptor's flags, so it cannot be made non-blocking.
            match poll(&mut [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) {
                Err(Errno::EINTR) => continue,
                Ok(0) => return Ok(self.decoder.lone_escape()),
                ready => ready?,
            };
            let length = match nix::unistd::read(terminal, &mut bytes[..self.decoder.wanted()]) {
                Err(Errno::EINTR) => continue,
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => length?,
            };
            if let Some(event) = self.decoder.push(&bytes[..length]) {
                return Ok(Some(event));
            }
        }
    }
}
