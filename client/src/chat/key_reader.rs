//! Reading the terminal's keys on a thread. Crossterm's own stream gives one event for two Escs that
//! arrive together, as they do through tmux or ssh, so this counts the bytes behind each Esc.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode};
use hermes_sys::fd::unread_bytes;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::view::raw_mode;

/// The keys of the terminal, which is read until this is dropped.
pub struct KeyReader {
    /// Each item holds all that had arrived. They end when the terminal closes.
    pub batches: UnboundedReceiver<Vec<Event>>,
    _stop: PipeWriter,
}

impl KeyReader {
    pub fn start() -> io::Result<Self> {
        let ((stop, _stop), (sender, batches)) = (io::pipe()?, unbounded_channel());
        std::thread::Builder::new().spawn(move || read_until(&stop, &sender))?;
        Ok(Self { batches, _stop })
    }
}

fn read_until(stop: &PipeReader, sender: &UnboundedSender<Vec<Event>>) -> io::Result<()> {
    let (stdin, mut batch) = (io::stdin(), Vec::new());
    loop {
        let mut sources =
            [stdin.as_fd(), stop.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        while poll(&mut sources, PollTimeout::NONE) == Err(Errno::EINTR) {}
        if sources.map(|it| it.revents()) != [Some(PollFlags::POLLIN), Some(PollFlags::empty())] {
            return Ok(());
        }
        loop {
            let before = unread_bytes(&stdin)?;
            if !event::poll(Duration::ZERO)? {
                break;
            }
            let event = event::read()?;
            let is_escape = event == Event::Key(KeyCode::Esc.into());
            if is_escape && before.checked_sub(unread_bytes(&stdin)?) == Some(2) {
                batch.push(event.clone());
            }
            // The chat hears of a new size by its signal.
            batch.extend(Some(event).filter(|it| !matches!(it, Event::Resize(..))));
        }
        if !raw_mode::wake_for_unread_input() && !batch.is_empty() {
            let _ = sender.send(std::mem::take(&mut batch));
        }
    }
}
