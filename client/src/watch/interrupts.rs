//! Catching the signals that ask a command to end, so that it can put things in order first.

use std::task::Poll;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A handler for termination signals. Once one is made, its signals no longer end the process.
pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    /// Catches Ctrl-C and SIGTERM.
    pub fn catch() -> Result<Self> {
        Self::of(&[SignalKind::interrupt(), SignalKind::terminate()])
    }

    /// Also catches SIGHUP and SIGQUIT, for a command that must clean up however it ends.
    pub fn catch_all() -> Result<Self> {
        use SignalKind as Kind;
        Self::of(&[Kind::interrupt(), Kind::terminate(), Kind::hangup(), Kind::quit()])
    }

    /// Waits for the next signal. It is safe to cancel.
    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let caught = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if caught { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    fn of(kinds: &[SignalKind]) -> Result<Self> {
        Ok(Self(kinds.iter().copied().map(signal).collect::<Result<_, _>>()?))
    }
}
