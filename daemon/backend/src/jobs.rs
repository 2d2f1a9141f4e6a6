//! The background processes of all agents, on any backend. Each belongs to one agent and ends with
//! it. Those that the supervisor holds pass from one daemon to the next.

mod process;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use hermes_core::shell_state::ProcessIdentity;
use hermes_home::Home;
use hermes_home::secrets::{Fingerprint, Masker};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::PROCESS_PREFIX;
use hermes_proto::text;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::process::{BackgroundExit, BackgroundProcess, Notice};
use super::job_log::JobLog;
use super::job_record::JobRecord;
use super::watch::PatternWatcher;
use super::{Process, ShellProcess, lock};

/// Both limits apply to each agent.
const MAX_RUNNING: usize = 64;
const MAX_ENDED: usize = 32;

/// The notices of all background processes, in order. Each comes again after a restart, until its
/// process is told that it [is sent](BackgroundProcess::notice_sent). `None` stands for the end of
/// a process with `on_complete` that has nothing to tell its agent.
pub type Notices = mpsc::UnboundedReceiver<(Arc<BackgroundProcess>, Option<Notice>)>;

/// The background processes of all agents.
pub struct BackgroundProcesses {
    by_agent: Mutex<HashMap<AgentId, Vec<Arc<BackgroundProcess>>>>,
    context: Arc<JobContext>,
    notices: Mutex<Option<Notices>>,
}

/// What every background process needs of its daemon.
struct JobContext {
    home: Home,
    notices: mpsc::UnboundedSender<(Arc<BackgroundProcess>, Option<Notice>)>,
    /// Fires when the daemon leaves the supervisor's commands to the next one.
    detached: CancellationToken,
}

/// Whose a new background process is, and what its agent is told of it.
pub struct JobOptions<'a> {
    pub session: &'a SessionId,
    pub agent: &'a AgentId,
    pub command: &'a str,
    pub masker: &'a Masker,
    pub on_complete: bool,
    pub watch: PatternWatcher,
    /// The next daemon finds this in [`BackgroundProcess::author`].
    pub author: Option<serde_json::Value>,
    /// This is dropped as soon as the process has ended.
    pub guard: Box<dyn Send>,
}

impl BackgroundProcesses {
    pub(super) fn new(home: &Home, detached: CancellationToken) -> Self {
        let (notices, receiver) = mpsc::unbounded_channel();
        let context = Arc::new(JobContext { home: home.clone(), notices, detached });
        Self { by_agent: Mutex::default(), context, notices: Mutex::new(Some(receiver)) }
    }

    /// Only the first caller gets them.
    pub fn take_notices(&self) -> Option<Notices> {
        lock(&self.notices).take()
    }

    pub fn check_room(&self, agent: &AgentId) -> Result<()> {
        let running = self.of(agent).iter().filter(|job| job.ending().is_none()).count();
        ensure!(running < MAX_RUNNING, "{running} background processes run already; kill one");
        Ok(())
    }

    pub fn start(
        &self,
        mut process: Box<dyn Process>,
        options: JobOptions<'_>,
    ) -> Result<Arc<BackgroundProcess>> {
        let JobOptions { session, agent, command, masker, on_complete, watch, author, guard } =
            options;
        let record = JobRecord {
            id: format!("{PROCESS_PREFIX}{:012x}", fastrand::u64(..1 << 48)),
            session: session.clone(),
            agent: agent.clone(),
            command: text::one_line(&masker.mask(command), 200),
            shell: process.identity(),
            marker: process.supervised().map(|it| it.marker().to_owned()).unwrap_or_default(),
            started_at: hermes_proto::now(),
            on_complete,
            watch,
            author,
            ..JobRecord::default()
        };
        let log = JobLog::create(self.log_path(&record))?;
        record.save(&self.context.home);
        let job = self.add(record, log);
        job.hold(guard);
        job.run(process, masker.clone());
        Ok(job)
    }

    /// Takes up a process of the last daemon. Unless it had ended, its log is written anew from
    /// what the supervisor has, since that daemon may have held back the start of a secret.
    pub(super) fn recover(&self, record: JobRecord, process: Option<ShellProcess>) {
        let (path, has_ended) = (self.log_path(&record), record.ending.is_some());
        let process = process.filter(|_| !has_ended);
        let log = process.as_ref().and_then(|_| JobLog::create(path.clone()).ok());
        let job = self.add(record, log.unwrap_or_else(|| JobLog::closed(path)));
        job.send_notices_again();
        match process {
            Some(process) => {
                let fingerprints = Fingerprint::load(&self.context.home).unwrap_or_default();
                let masker = Masker::of(process.secrets()).with_fingerprints(fingerprints);
                job.run(Box::new(process), masker);
            }
            None => job.end_without_supervisor(),
        }
    }

    /// Returns the agent's background processes, oldest first.
    pub fn of(&self, agent: &AgentId) -> Vec<Arc<BackgroundProcess>> {
        lock(&self.by_agent).get(agent).cloned().unwrap_or_default()
    }

    /// Returns those of all agents, oldest first.
    pub fn all(&self) -> Vec<Arc<BackgroundProcess>> {
        let mut all = Vec::from_iter(lock(&self.by_agent).values().flatten().cloned());
        all.sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
        all
    }

    pub fn started_as(&self, shell: &ProcessIdentity) -> Option<Arc<BackgroundProcess>> {
        let all = lock(&self.by_agent);
        all.values().flatten().find(|job| job.shell.as_ref() == Some(shell)).cloned()
    }

    pub(super) fn agents(&self) -> Vec<AgentId> {
        lock(&self.by_agent).keys().cloned().collect()
    }

    pub(super) async fn end_agent(&self, agent: &AgentId) {
        let jobs = lock(&self.by_agent).remove(agent).unwrap_or_default();
        // After a crash from here on, the next daemon knows nothing of them, and so ends them.
        jobs.iter().for_each(|job| job.remove_record());
        end(jobs).await;
    }

    /// Ends those that cannot pass to another daemon.
    pub(super) async fn end_unsupervised(&self) {
        end(self.all().into_iter().filter(|job| job.shell.is_none()).collect()).await;
    }

    fn add(&self, record: JobRecord, log: JobLog) -> Arc<BackgroundProcess> {
        let job = Arc::new(BackgroundProcess::new(self.context.clone(), record, log));
        let mut all = lock(&self.by_agent);
        let jobs = all.entry(job.agent.clone()).or_default();
        let ended = |job: &Arc<BackgroundProcess>| job.ending().is_some();
        let surplus = jobs.iter().filter(|job| ended(job)).count().saturating_sub(MAX_ENDED);
        for old in jobs.extract_if(.., |job| ended(job)).take(surplus) {
            old.log().remove();
            old.remove_record();
        }
        jobs.push(job.clone());
        job
    }

    fn log_path(&self, record: &JobRecord) -> std::path::PathBuf {
        self.context.home.session_files(&record.session).join(format!("{}.log", record.id))
    }
}

async fn end(jobs: Vec<Arc<BackgroundProcess>>) {
    futures_util::future::join_all(jobs.iter().map(|job| job.kill())).await;
}
