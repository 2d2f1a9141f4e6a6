//! The last lines of a running command, for people who watch it. Output is only copied as it comes;
//! it is made safe when it is shown, so the cost does not grow with how much the command prints.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hermes_home::secrets::Masker;
use hermes_proto::text;
use hermes_sys::sync::lock;
use tokio_util::task::AbortOnDropHandle;

use super::sanitize::OutputSanitizer;

const INTERVAL: Duration = Duration::from_millis(100);
/// The lines are sent again this often, for a client that has joined since.
const REPEAT: Duration = Duration::from_secs(1);
const LINES: usize = 20;
const LINE_BYTES: usize = 400;
const SHOWN_BYTES: usize = LINES * LINE_BYTES;
/// This much before the shown lines is read too, so that a private key is known by its first line.
const CONTEXT_BYTES: usize = 16 << 10;

/// Where the last lines of a command go.
pub trait TailWatcher: Send + Sync {
    fn is_watching(&self) -> bool;

    /// `lines` is how many the command has printed in all.
    fn show(&self, text: String, lines: u64);
}

/// Shows a command's last lines until it is dropped.
pub struct LiveTail {
    recent: Arc<Mutex<RecentOutput>>,
    masker: Masker,
    /// This moves to the task at the first output.
    watcher: Option<Box<dyn TailWatcher>>,
    task: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone, Default)]
struct RecentOutput {
    bytes: Vec<u8>,
    total: u64,
    line_ends: u64,
}

impl LiveTail {
    pub fn new(masker: Masker, watcher: Box<dyn TailWatcher>) -> Self {
        Self { recent: Arc::default(), masker, watcher: Some(watcher), task: None }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let kept = SHOWN_BYTES + CONTEXT_BYTES + self.masker.longest();
        let mut recent = lock(&self.recent);
        recent.total += bytes.len() as u64;
        recent.line_ends += memchr::memchr_iter(b'\n', bytes).count() as u64;
        recent.bytes.extend_from_slice(&bytes[bytes.len().saturating_sub(kept)..]);
        let excess = recent.bytes.len().saturating_sub(kept);
        recent.bytes.drain(..excess);
        drop(recent);
        if let Some(watcher) = self.watcher.take() {
            let showing = show(self.recent.clone(), self.masker.clone(), watcher);
            self.task = Some(AbortOnDropHandle::new(hermes_sys::tasks::spawn(showing)));
        }
    }
}

async fn show(recent: Arc<Mutex<RecentOutput>>, masker: Masker, watcher: Box<dyn TailWatcher>) {
    let (mut shown_total, mut shown_at, mut pause) = (0, Instant::now(), INTERVAL);
    loop {
        tokio::time::sleep(pause).await;
        let is_watched = watcher.is_watching();
        pause = if is_watched { INTERVAL } else { REPEAT };
        if is_watched && (lock(&recent).total != shown_total || shown_at.elapsed() >= REPEAT) {
            let recent = lock(&recent).clone();
            (shown_total, shown_at) = (recent.total, Instant::now());
            let unfinished = recent.bytes.last().is_some_and(|last| *last != b'\n');
            watcher.show(recent.last_lines(&masker), recent.line_ends + u64::from(unfinished));
        }
    }
}

impl RecentOutput {
    fn last_lines(&self, masker: &Masker) -> String {
        // The sanitizer is not finished, so it holds back what may be the start of a secret.
        let all = OutputSanitizer::new(masker.clone()).push(&self.bytes);
        // What was cut may begin in the middle of a secret.
        let damaged = if self.total > self.bytes.len() as u64 { masker.longest() } else { 0 };
        let safe = text::tail(&all, all.len().saturating_sub(damaged).min(SHOWN_BYTES));
        let lines = safe.trim_end().lines().rev().take(LINES).map(|line| {
            // A progress bar draws each frame over the one before.
            let frame = line.rsplit('\r').find(|frame| !frame.is_empty()).unwrap_or_default();
            text::head(frame, LINE_BYTES)
        });
        let mut lines = Vec::from_iter(lines);
        lines.reverse();
        lines.join("\n")
    }
}
