//! The background processes of agents, as a person lists, reads and stops them.

use std::sync::Arc;

use hermes_backend::Leftover;
use hermes_backend::jobs::BackgroundProcess;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::*;
use hermes_proto::text::one_line;

use super::Caller;
use super::ids::only_one;

const PAGE_BYTES: usize = 1024 * 1024;

/// What a process id names.
enum FoundProcess {
    Job(Arc<BackgroundProcess>),
    Leftover(Leftover, SessionId),
}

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
        let mut all: Vec<RunningProcess> = jobs.iter().zip(ports).map(describe).collect();
        let (leftovers, sessions): (Vec<_>, Vec<_>) =
            self.leftovers_of(session).await.into_iter().unzip();
        let ports = self.services().backends.leftover_ports(&leftovers).await;
        for ((leftover, session_id), ports) in leftovers.into_iter().zip(sessions).zip(ports) {
            all.push(RunningProcess {
                id: leftover.id,
                pid: Some(leftover.process.pid),
                session_id,
                agent_id: leftover.agent,
                command: format!("{} (left by a command)", leftover.name),
                started_at: leftover.started_at,
                ports,
            });
        }
        all.sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
        all
    }

    pub(super) async fn process_log(&self, params: GetProcessLog) -> Result<ProcessLog, Error> {
        let FoundProcess::Job(job) = self.process(&params.process_id, None).await? else {
            let message = "that process has no log: a command left it running, as with `&`, and \
                           output is kept only until a command ends";
            return Err(Error::new(Kind::NotFound, message));
        };
        let asked = params.offset.unwrap_or(0);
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
        let job = match self.process(&params.process_id, session.as_ref()).await? {
            FoundProcess::Job(job) => job,
            FoundProcess::Leftover(leftover, session) => {
                self.api.sessions.stop_leftover(&session, &leftover).await;
                return Ok(StoppedProcess { id: leftover.id });
            }
        };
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

    /// What finished commands have left running, each with its session.
    async fn leftovers_of(&self, session: Option<&SessionId>) -> Vec<(Leftover, SessionId)> {
        let mut found = Vec::new();
        for leftover in self.services().backends.leftovers().await {
            if let Ok(owner) = self.resolve(Resolve { id: leftover.agent.to_string() }).await
                && session.is_none_or(|session| owner.session_id == *session)
            {
                found.push((leftover, owner.session_id));
            }
        }
        found
    }

    async fn process(
        &self,
        prefix: &str,
        session: Option<&SessionId>,
    ) -> Result<FoundProcess, Error> {
        let digits = prefix.trim().trim_start_matches(PROCESS_PREFIX);
        let start = format!("{PROCESS_PREFIX}{digits}");
        let (mut ids, mut found) = (Vec::new(), None);
        for job in self.processes_of(session) {
            if job.id.starts_with(&start) {
                ids.push((job.id.clone(), job.session.clone()));
                found = Some(FoundProcess::Job(job));
            }
        }
        // Following a log must not cost a scan of all processes for each page.
        if !ids.iter().any(|(id, _)| *id == start) {
            for (leftover, session) in self.leftovers_of(session).await {
                if leftover.id.starts_with(&start) {
                    ids.push((leftover.id.clone(), session.clone()));
                    found = Some(FoundProcess::Leftover(leftover, session));
                }
            }
        }
        ids.truncate(4);
        only_one(&start, ids)?;
        found.filter(|_| !digits.is_empty()).ok_or_else(|| {
            let cause = format!("unknown process `{}`", one_line(prefix, 80));
            Error::new(Kind::NotFound, cause).with_hint("ps", "shows those that are running")
        })
    }
}
