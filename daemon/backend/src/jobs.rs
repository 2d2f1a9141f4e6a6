//! Background processes, on any backend. Each belongs to one agent and ends with it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hermes_home::secrets::Masker;
use hermes_proto::ids::AgentId;
use hermes_proto::text;
use tokio_util::sync::CancellationToken;

use super::job_log::JobLog;
use super::sanitize::OutputSanitizer;
use super::watch::PatternWatcher;
use super::{Input, Process, lock};

/// Both limits apply to each agent.
const MAX_RUNNING: usize = 64;
const MAX_ENDED: usize = 32;

const INPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// The background processes of all agents.
#[derive(Default)]
pub struct BackgroundProcesses(Mutex<HashMap<AgentId, Vec<Arc<BackgroundProcess>>>>);

/// One background process, running or ended.
pub struct BackgroundProcess {
    pub id: String,
    /// The command for display: masked, on one line and cut short.
    pub command: String,
    pub pid: Option<i32>,
    started: Instant,
    log: Mutex<JobLog>,
    input: tokio::sync::Mutex<Option<Box<dyn Input>>>,
    stop: CancellationToken,
    done: CancellationToken,
    ending: OnceLock<BackgroundExit>,
    /// How many calls wait for its end, and so need no message about it.
    waiters: Arc<()>,
}

/// How a background process ended.
#[derive(Clone, Copy)]
pub struct BackgroundExit {
    pub code: i32,
    pub killed: bool,
    after: Duration,
}

/// Which events of a background process its agent is told of, and how.
pub struct NotifyOptions {
    pub on_complete: bool,
    pub watch: PatternWatcher,
    pub notify: Box<dyn Fn(String) + Send + Sync>,
    /// This is dropped as soon as the process has ended.
    pub guard: Box<dyn Send>,
}

impl BackgroundProcesses {
    pub fn check_room(&self, agent: &AgentId) -> Result<()> {
        let running = self.of(agent).iter().filter(|job| job.ending().is_none()).count();
        ensure!(running < MAX_RUNNING, "{running} background processes run already; kill one");
        Ok(())
    }

    pub fn start(
        &self,
        agent: &AgentId,
        command: &str,
        mut process: Box<dyn Process>,
        folder: &Path,
        masker: &Masker,
        interest: NotifyOptions,
    ) -> Result<Arc<BackgroundProcess>> {
        let id = format!("proc_{:012x}", fastrand::u64(..1 << 48));
        let job = Arc::new(BackgroundProcess {
            log: Mutex::new(JobLog::create(folder.join(format!("{id}.log")))?),
            id,
            command: text::one_line(&masker.mask(command), 200),
            pid: process.identity().map(|identity| identity.pid),
            started: Instant::now(),
            input: process.take_input().into(),
            stop: CancellationToken::new(),
            done: CancellationToken::new(),
            ending: OnceLock::new(),
            waiters: Arc::default(),
        });
        let mut all = lock(&self.0);
        let jobs = all.entry(agent.clone()).or_default();
        let ended = |job: &Arc<BackgroundProcess>| job.ending().is_some();
        let surplus = jobs.iter().filter(|job| ended(job)).count().saturating_sub(MAX_ENDED);
        jobs.extract_if(.., |job| ended(job)).take(surplus).for_each(|job| job.log().remove());
        jobs.push(job.clone());
        tokio::spawn(job.clone().run(process, OutputSanitizer::new(masker.clone()), interest));
        Ok(job)
    }

    /// Returns the agent's background processes, oldest first.
    pub fn of(&self, agent: &AgentId) -> Vec<Arc<BackgroundProcess>> {
        lock(&self.0).get(agent).cloned().unwrap_or_default()
    }

    pub(super) fn agents(&self) -> Vec<AgentId> {
        lock(&self.0).keys().cloned().collect()
    }

    pub(super) async fn end_agent(&self, agent: &AgentId) {
        let jobs = lock(&self.0).remove(agent).unwrap_or_default();
        end(jobs).await;
    }

    pub(super) async fn end_all(&self) {
        let all = std::mem::take(&mut *lock(&self.0));
        end(all.into_values().flatten().collect()).await;
    }
}

impl BackgroundProcess {
    pub fn ending(&self) -> Option<BackgroundExit> {
        self.ending.get().copied()
    }

    pub fn uptime(&self) -> Duration {
        self.ending().map_or_else(|| self.started.elapsed(), |ending| ending.after)
    }

    pub fn log(&self) -> MutexGuard<'_, JobLog> {
        lock(&self.log)
    }

    pub async fn wait(&self) {
        let _waiting = self.waiters.clone();
        self.done.cancelled().await;
    }

    pub async fn kill(&self) {
        self.stop.cancel();
        self.done.cancelled().await;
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

    async fn run(
        self: Arc<Self>,
        process: Box<dyn Process>,
        mut sanitizer: OutputSanitizer,
        interest: NotifyOptions,
    ) {
        let done = self.done.clone().drop_guard();
        let NotifyOptions { on_complete, mut watch, notify, guard } = interest;
        let tell = |event: String| {
            if !self.stop.is_cancelled() {
                notify(format!("[Background process {} ({}) {event}]", self.id, self.command));
            }
        };
        let mut record = |text: String| {
            self.log().append(&text);
            watch.feed(&text).map(tell);
        };
        let exit = process.run(&mut |bytes| record(sanitizer.push(bytes)), &self.stop).await;
        drop(guard);
        record(sanitizer.finish());
        let (code, killed) = match exit {
            Ok(exit) => (exit.code, exit.stopped),
            Err(error) => {
                record(sanitizer.push(format!("\n{error:#}\n").as_bytes()));
                (-1, false)
            }
        };
        self.log().close();
        let _ = self.ending.set(BackgroundExit { code, killed, after: self.started.elapsed() });
        if (on_complete || watch.has_unreported_match()) && Arc::strong_count(&self.waiters) == 1 {
            let output =
                hermes_core::rendering::quoted(text::tail(self.log().recent().trim(), 2000));
            tell(format!("exited with code {code}. Its last output:\n{output}"));
        }
        drop(done);
        self.input.lock().await.take();
    }
}

async fn end(jobs: Vec<Arc<BackgroundProcess>>) {
    jobs.iter().for_each(|job| job.stop.cancel());
    for job in jobs {
        job.done.cancelled().await;
    }
}
