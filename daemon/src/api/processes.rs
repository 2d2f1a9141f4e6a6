//! The background processes of agents, as a person lists, reads and stops them.

use std::sync::Arc;

use hermes_backend::jobs::BackgroundProcess;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::*;
use hermes_proto::text::one_line;

use super::Caller;
use super::ids::only_one;

const PAGE_BYTES: usize = 1024 * 1024;

impl Caller {
    pub(super) async fn list_processes(&self, params: ListProcesses) -> Result<Processes, Error> {
        let session = self.scope(params.session_id).await?;
        Ok(Processes { processes: self.running_processes(session.as_ref()).await })
    }

    pub(super) async fn running_processes(
        &self,
        session: Option<&SessionId>,
    ) -> Vec<RunningProcess> {
        let mut jobs = self.processes_of(session);
        jobs.retain(|job| job.ending().is_none());
        let ports = self.services().backends.ports_of(&jobs).await;
        let describe = |(job, ports): (&Arc<BackgroundProcess>, _)| RunningProcess {
            id: job.id.clone(),
            pid: job.pid,
            session_id: job.session.clone(),
            agent_id: job.agent.clone(),
            command: job.command.clone(),
            started_at: job.started_at,
            ports,
        };
        jobs.iter().zip(ports).map(describe).collect()
    }

    pub(super) async fn process_log(&self, params: GetProcessLog) -> Result<ProcessLog, Error> {
        let (job, asked) = (self.process(&params.process_id, None)?, params.offset.unwrap_or(0));
        let read = move || {
            // This comes first, so that a page with an exit code is followed by no new output.
            let exit_code = job.ending().map(|ending| ending.code);
            let page = job.log().page(asked, PAGE_BYTES);
            ProcessLog {
                id: job.id.clone(),
                skipped: page.offset.saturating_sub(asked),
                // A log that is being written anew after a restart may not have come so far yet.
                next_offset: asked.max(page.offset + page.text.len() as u64),
                text: page.text,
                more: page.more,
                exit_code,
            }
        };
        hermes_sys::tasks::spawn_blocking(read).await.map_err(Error::internal)
    }

    pub(super) async fn stop_process(&self, params: StopProcess) -> Result<StoppedProcess, Error> {
        let session = self.scope(params.session_id).await?;
        let job = self.process(&params.process_id, session.as_ref())?;
        if let Some(ending) = job.ending() {
            let message =
                format!("process {} has already ended, with code {}", job.id, ending.code);
            return Err(Error::new(Kind::Ended, message));
        }
        job.stop_for_person().await;
        Ok(StoppedProcess { id: job.id.clone() })
    }

    fn processes_of(&self, session: Option<&SessionId>) -> Vec<Arc<BackgroundProcess>> {
        let mut jobs = self.services().backends.jobs().all();
        jobs.retain(|job| session.is_none_or(|session| job.session == *session));
        jobs
    }

    fn process(
        &self,
        prefix: &str,
        session: Option<&SessionId>,
    ) -> Result<Arc<BackgroundProcess>, Error> {
        let digits = prefix.trim().trim_start_matches(PROCESS_PREFIX);
        let start = format!("{PROCESS_PREFIX}{digits}");
        let mut jobs = self.processes_of(session);
        jobs.retain(|job| !digits.is_empty() && job.id.starts_with(&start));
        only_one(
            &start,
            jobs.iter().take(4).map(|job| (job.id.clone(), job.session.clone())).collect(),
        )?;
        jobs.pop().ok_or_else(|| {
            let cause = format!("unknown process `{}`", one_line(prefix, 80));
            Error::new(Kind::NotFound, cause).with_hint("ps", "shows those that are running")
        })
    }
}
