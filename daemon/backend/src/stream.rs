//! Our end of a command's pipe or terminal.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use async_trait::async_trait;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{Input, Sink};

const CHUNK: usize = 64 * 1024;

/// A pipe can be made to hold this much, so this much may be unread when its writer exits.
const MAX_PIPE_BYTES: usize = 1024 * 1024;

/// How long the last output of a process substitution, as in `> >(tee log)`, is waited for.
const LATE_OUTPUT_TIMEOUT: Duration = Duration::from_millis(30);

/// Reads a command's output from a pipe or a terminal.
pub struct OutputReader {
    fd: AsyncFd<OwnedFd>,
    ended: bool,
}

impl OutputReader {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self { fd: watch(fd, Interest::READABLE)?, ended: false })
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Passes on what a command that has exited wrote.
    pub async fn finish(&mut self, sink: Sink<'_>) {
        let mut copied = 0;
        while copied < MAX_PIPE_BYTES && !self.ended {
            match read(self.fd.get_ref(), sink) {
                Some(0) => self.ended = true,
                Some(length) => copied += length,
                None => break,
            }
        }
        let rest = async {
            while !self.ended {
                self.copy_some(sink).await;
            }
        };
        let _ = tokio::time::timeout(LATE_OUTPUT_TIMEOUT, rest).await;
    }

    /// Keeps this end open while a child that the command left behind holds the other, so that the
    /// child's next write does not kill it.
    pub async fn discard_rest(mut self) {
        while !self.ended {
            self.copy_some(&mut |_| {}).await;
            // A child that writes without end must not keep us busy.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Waits for output, and passes on one chunk of it. It is safe to cancel.
    pub async fn copy_some(&mut self, sink: Sink<'_>) {
        let Ok(mut ready) = self.fd.readable().await else { return self.ended = true };
        match read(ready.get_inner(), sink) {
            None => ready.clear_ready(),
            Some(0) => self.ended = true,
            // Endless output must leave room for other agents, and for this one's timer.
            Some(_) => tokio::task::yield_now().await,
        }
    }
}

/// Returns `None` if there is nothing yet. The buffer is on the stack, so that a waiting command
/// holds none.
fn read(fd: &OwnedFd, sink: Sink<'_>) -> Option<usize> {
    let mut buffer = [0; CHUNK];
    match unistd::read(fd, &mut buffer) {
        Err(Errno::EAGAIN) => None,
        // A terminal reports its end as an error.
        Ok(0) | Err(_) => Some(0),
        Ok(length) => {
            sink(&buffer[..length]);
            Some(length)
        }
    }
}

/// Writes to a command's input. On a terminal, closing it types Ctrl-D.
pub struct InputWriter {
    fd: AsyncFd<OwnedFd>,
    terminal: bool,
}

impl InputWriter {
    pub fn new(fd: OwnedFd, terminal: bool) -> io::Result<Self> {
        Ok(Self { fd: watch(fd, Interest::WRITABLE)?, terminal })
    }
}

#[async_trait]
impl Input for InputWriter {
    async fn write(&mut self, mut data: &[u8]) -> anyhow::Result<()> {
        while !data.is_empty() {
            let mut ready = self.fd.writable().await?;
            anyhow::ensure!(!ready.ready().is_write_closed(), "it has closed its input");
            if let Ok(written) = ready.try_io(|fd| Ok(unistd::write(fd, data)?)) {
                data = &data[written?..];
            }
        }
        Ok(())
    }

    async fn close(&mut self) -> anyhow::Result<()> {
        // After a line with no end, the first Ctrl-D only sends that line.
        if self.terminal { self.write(b"\x04\x04").await } else { Ok(()) }
    }
}

fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    hermes_sys::fd::watch(fd, interest)
}
