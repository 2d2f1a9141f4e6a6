//! One background process: its log, its input, its end, and what its agent is told of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hermes_core::shell_state::ProcessIdentity;
use hermes_home::secrets::Masker;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::text;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::JobContext;
use crate::job_log::JobLog;
use crate::job_record::JobRecord;
use crate::sanitize::OutputSanitizer;
use crate::{Exit, Input, Process, lock};

const INPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// One background process, running or ended.
pub struct BackgroundProcess {
    pub id: String,
    pub session: SessionId,
    pub agent: AgentId,
    /// The command for display: masked, on one line and cut short.
    pub command: String,
    pub pid: Option<i32>,
    pub started_at: f64,
    /// These two find its processes, if they are on this machine.
    pub(crate) shell: Option<ProcessIdentity>,
    pub(crate) marker: String,
    started: Instant,
    context: Arc<JobContext>,
    record: Mutex<JobRecord>,
    log: Mutex<JobLog>,
    guard: Mutex<Option<Box<dyn Send>>>,
    input: tokio::sync::Mutex<Option<Box<dyn Input>>>,
    stop: CancellationToken,
    done: CancellationToken,
    /// How many calls wait for its end, and so need no message about it.
    waiters: Arc<()>,
}

/// How a background process ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BackgroundExit {
    pub code: i32,
    pub killed: bool,
    pub(crate) after: Duration,
}

/// A message to the agent of a background process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// A notice that comes twice has the same key.
    pub key: String,
    pub text: String,
    pub wakes: bool,
}

impl BackgroundProcess {
    pub(super) fn new(context: Arc<JobContext>, record: JobRecord, log: JobLog) -> Self {
        let age = Duration::try_from_secs_f64(hermes_proto::now() - record.started_at);
        Self {
            id: record.id.clone(),
            session: record.session.clone(),
            agent: record.agent.clone(),
            command: record.command.clone(),
            pid: record.shell.as_ref().map(|shell| shell.pid),
            started_at: record.started_at,
            shell: record.shell.clone(),
            marker: record.marker.clone(),
            started: Instant::now()
                .checked_sub(age.unwrap_or_default())
                .unwrap_or_else(Instant::now),
            context,
            record: Mutex::new(record),
            log: Mutex::new(log),
            guard: Mutex::default(),
            input: Default::default(),
            stop: CancellationToken::new(),
            done: CancellationToken::new(),
            waiters: Arc::default(),
        }
    }

    pub fn ending(&self) -> Option<BackgroundExit> {
        lock(&self.record).ending
    }

    /// Whether its agent has yet to hear of the end that it asked for.
    /// `is_delivered` says by its key whether a notice has reached the agent's inbox.
    pub fn will_wake(&self, is_delivered: impl Fn(&str) -> bool) -> bool {
        let record = lock(&self.record);
        let is_on_its_way = record.unsent.iter().any(|it| !is_delivered(&it.key));
        record.on_complete && (record.ending.is_none() || is_on_its_way)
    }

    pub fn uptime(&self) -> Duration {
        self.ending().map_or_else(|| self.started.elapsed(), |ending| ending.after)
    }

    pub fn log(&self) -> MutexGuard<'_, JobLog> {
        lock(&self.log)
    }

    pub fn author(&self) -> Option<serde_json::Value> {
        lock(&self.record).author.clone()
    }

    /// Keeps `guard` until the process and all that it left running have ended.
    pub fn hold(&self, guard: Box<dyn Send>) {
        let record = lock(&self.record);
        *lock(&self.guard) = record.ending.is_none().then_some(guard);
    }

    pub async fn wait(&self) {
        let _waiting = self.waiters.clone();
        self.done.cancelled().await;
    }

    pub(crate) fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.waiters) > 1
    }

    pub async fn kill(&self) {
        self.stop.cancel();
        self.done.cancelled().await;
    }

    /// Like `kill`, but its agent has not asked for it, and so is told.
    pub async fn stop_for_person(self: &Arc<Self>) {
        if !self.stop.is_cancelled() {
            self.update(|record| record.add_notice("was stopped by a person", false));
        }
        self.kill().await;
    }

    pub async fn write(&self, data: &[u8]) -> Result<()> {
        let mut input = self.input.lock().await;
        let input = input.as_mut().context("the process takes no more input")?;
        let written = tokio::time::timeout(INPUT_TIMEOUT, input.write(data)).await;
        let written = written.ok().context("the process is not reading; it got only a part")?;
        written.context("the process takes no more input")
    }

    pub async fn close_input(&self) -> Result<()> {
        let Some(mut input) = self.input.lock().await.take() else { return Ok(()) };
        tokio::time::timeout(INPUT_TIMEOUT, input.close()).await.unwrap_or(Ok(()))
    }

    /// Call this once the notice is committed.
    pub fn notice_sent(&self, key: &str) {
        let mut record = lock(&self.record);
        record.unsent.retain(|notice| notice.key != key);
        record.save(&self.context.home);
    }

    pub(super) fn send_notices_again(self: &Arc<Self>) {
        for notice in &lock(&self.record).unsent {
            let _ = self.context.notices.send((self.clone(), Some(notice.clone())));
        }
    }

    pub(super) fn remove_record(&self) {
        lock(&self.record).remove(&self.context.home);
    }

    /// Marks a process of the last daemon as over, since no supervisor holds it.
    pub(super) fn end_without_supervisor(self: &Arc<Self>) {
        if self.ending().is_none() {
            let cause = "the supervisor of commands died, or the machine was restarted";
            self.end(Err(anyhow::anyhow!("interrupted, outcome unknown: {cause}")));
        }
        self.done.cancel();
    }

    pub(super) fn run(self: &Arc<Self>, mut process: Box<dyn Process>, masker: Masker) {
        if let Ok(mut input) = self.input.try_lock() {
            *input = process.take_input();
        }
        hermes_sys::tasks::spawn(self.clone().follow(process, OutputSanitizer::new(masker)));
    }

    async fn follow(
        self: Arc<Self>,
        mut process: Box<dyn Process>,
        mut sanitizer: OutputSanitizer,
    ) {
        let done = self.done.clone().drop_guard();
        let position = process.supervised().map(|it| it.position.clone());
        let watched = lock(&self.record).watched;
        let mut sink = |bytes: &[u8]| {
            let end = position.as_ref().map(|position| position.load(Relaxed));
            // The last daemon has matched the first bytes already.
            let new = end.map_or(u64::MAX, |end| end.saturating_sub(watched));
            let (old, new) = bytes.split_at((bytes.len() as u64).saturating_sub(new) as usize);
            if !old.is_empty() {
                self.log().append(&sanitizer.push(old));
            }
            self.take_output(&sanitizer.push(new), end.unwrap_or(0));
        };
        // The supervisor forgets the process when this is dropped, so its end is recorded first.
        let mut retained = None;
        let exit = if process.supervised().is_some() {
            let Some(supervised) = retained.insert(process).supervised() else { return };
            let finishing = supervised.finish(&mut sink, &self.stop);
            let Some(exit) = self.context.detached.run_until_cancelled(finishing).await else {
                return;
            };
            exit
        } else {
            process.run(&mut sink, &self.stop).await
        };
        self.take_output(&sanitizer.finish(), u64::MAX);
        self.end(exit.map_err(|error| {
            anyhow::anyhow!(sanitizer.push(format!("{error:#}").as_bytes()) + &sanitizer.finish())
        }));
        drop((retained, done));
        self.input.lock().await.take();
    }

    fn take_output(self: &Arc<Self>, text: &str, position: u64) {
        self.log().append(text);
        let event = lock(&self.record).watch.feed(text);
        if let Some(event) = event.filter(|_| !self.stop.is_cancelled()) {
            self.update(|record| {
                record.watched = position;
                record.add_notice(&event, true)
            });
        }
    }

    fn end(self: &Arc<Self>, mut exit: Result<Exit>) {
        if let Some(leftovers) = exit.as_mut().ok().and_then(|exit| exit.leftovers.take())
            && let Some(guard) = lock(&self.guard).take()
        {
            leftovers.hold(guard);
        }
        let (code, killed, failure) = match exit {
            Ok(exit) => (exit.code, exit.stopped, exit.hit_limit.then(|| exit.notes.join(" "))),
            Err(error) => (-1, false, Some(format!("{error:#}"))),
        };
        let output = {
            let mut log = self.log();
            failure.iter().for_each(|failure| log.append(&format!("\n{failure}\n")));
            log.close();
            hermes_core::rendering::quoted(text::tail(log.recent().trim(), 2000))
        };
        self.update(|record| {
            lock(&self.guard).take();
            record.ending = Some(BackgroundExit { code, killed, after: self.started.elapsed() });
            let was_asked_for = record.on_complete || record.watch.has_unreported_match();
            let is_known = killed || self.stop.is_cancelled() || self.is_awaited();
            if is_known || !(was_asked_for || failure.is_some()) {
                return None;
            }
            let event = format!("exited with code {code}. Its last output:\n{output}");
            record.add_notice(&event, was_asked_for)
        });
    }

    /// Saves a change before the notice of it goes out, so that a crash makes no second one.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut JobRecord) -> Option<Notice>) {
        let mut record = lock(&self.record);
        let notice = change(&mut record);
        record.save(&self.context.home);
        if notice.is_some() || (record.ending.is_some() && record.on_complete) {
            let _ = self.context.notices.send((self.clone(), notice));
        }
    }
}
