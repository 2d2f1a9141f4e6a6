//! The scheduler: a frontend that turns due jobs into sessions, and their answers into reports.

mod alarm;
mod card;
mod clock;
mod prompt;
mod report;
mod run;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hermes_home::flock;
use hermes_proto::methods::Run;
use hermes_sys::sync::lock;
use hermes_tools::schedule::{JOBS_FILE, Schedule, StoredJob};
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;

use self::alarm::Alarm;
use self::clock::NextRunTimes;
use crate::api::{Api, CronRun};

/// The wait after a transient failure, such as a full disk, or while the Python program fires jobs.
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(10);

/// Sleeps until a job is due or a file changes.
pub async fn serve(api: Api) {
    let mut alarm = match Alarm::new(api.home()) {
        Ok(alarm) => alarm,
        Err(error) => return tracing::error!("no scheduled job will run: {error:#}"),
    };
    let (tasks, running, next_runs) = Default::default();
    let mut scheduler = Scheduler { api: api.clone(), tasks, running, next_runs };
    let mut jumps = hermes_sys::wake::jumps();
    let mut last_warning = String::new();
    while !api.draining().is_cancelled() {
        alarm.watch();
        let next = scheduler.tick().await.unwrap_or_else(|error| {
            let warning = format!("{error:#}");
            if warning != std::mem::replace(&mut last_warning, warning.clone()) {
                tracing::warn!("scheduled jobs: {warning}");
            }
            Some(Timestamp::now() + RETRY_AFTER)
        });
        tokio::select! {
            () = alarm.wait(next) => {}
            Ok(()) = jumps.changed() => {}
            Some(ended) = scheduler.tasks.join_next_with_id() => {
                let task = ended.map_or_else(|error| error.id(), |(task, ())| task);
                scheduler.running.remove(&task);
            }
        }
    }
    // Dropping the tasks would leave a script's end unrecorded.
    scheduler.tasks.detach_all();
}

struct Scheduler {
    api: Api,
    tasks: JoinSet<()>,
    /// The job of each task. A job has one run at a time.
    running: HashMap<tokio::task::Id, String>,
    next_runs: Arc<Mutex<NextRunTimes>>,
}

impl Scheduler {
    /// Claims what is due, starts what is claimed, and says when to look again.
    async fn tick(&mut self) -> Result<Option<Timestamp>> {
        let api = self.api.clone();
        let home = api.home();
        if !Schedule::folder(home).join(JOBS_FILE).exists() {
            lock(&self.next_runs).note(&[]);
        }
        if !Schedule::folder(home).exists() {
            return Ok(None);
        }
        self.start(api.cron_runs().unfinished().await?);
        if !Schedule::folder(home).join(JOBS_FILE).exists() {
            return Ok(None);
        }
        let busy = Vec::from_iter(self.running.values().cloned());
        let DueJobs { due, next, .. } = api
            .with_schedule({
                let (busy, next_runs) = (busy.clone(), self.next_runs.clone());
                move |schedule, _| find_due(schedule, &busy, &next_runs)
            })
            .await?;
        if due.is_empty() {
            return Ok(next);
        }
        let Some(_tick) = flock::try_take(&Schedule::folder(home).join(".tick.lock"))? else {
            return Ok(Some(Timestamp::now() + RETRY_AFTER));
        };
        // The jobs are read again under the lock, since the Python program may just have fired them.
        let next_runs = self.next_runs.clone();
        let DueJobs { due, .. } =
            api.with_schedule(move |schedule, _| find_due(schedule, &busy, &next_runs)).await?;
        for (key, job) in &due {
            let (job_id, name) = (job.id.clone(), job.name().to_owned());
            let view = Run {
                job_id,
                name,
                started_at: hermes_proto::now(),
                status: "running".into(),
                ..Run::default()
            };
            let run = CronRun {
                key: key.clone(),
                view,
                job: serde_json::to_value(job)?,
                ..CronRun::default()
            };
            api.cron_runs().claim(run).await?;
        }
        api.with_schedule(move |schedule, _| {
            let now = schedule.now();
            schedule.update(|jobs| {
                for job in jobs {
                    match due.iter().find(|(_, fired)| fired.id == job.id) {
                        Some((_, fired)) if fired.requested_run.is_some() => {
                            job.requested_run = None
                        }
                        Some((_, fired)) if fired.next_run_at == job.next_run_at => job.fired(&now),
                        _ => {}
                    }
                }
                Ok(())
            })
        })
        .await?;
        Ok(Some(Timestamp::now()))
    }

    fn start(&mut self, open: Vec<CronRun>) {
        for run in open {
            if !self.running.values().any(|job| *job == run.view.job_id) {
                let job = run.view.job_id.clone();
                self.running
                    .insert(self.tasks.spawn(run::execute(self.api.clone(), run)).id(), job);
            }
        }
    }
}

#[derive(Default)]
struct DueJobs {
    /// The jobs that are due, each with the key of its run.
    due: Vec<(String, StoredJob)>,
    next: Option<Timestamp>,
}

fn find_due(
    schedule: &Schedule,
    busy: &[String],
    next_runs: &Mutex<NextRunTimes>,
) -> Result<DueJobs> {
    schedule.update(|jobs| {
        let (mut found, mut next_runs) = (DueJobs::default(), lock(next_runs));
        next_runs.follow_clock(jobs, schedule);
        let now = schedule.now();
        for job in jobs.iter_mut().filter(|job| !busy.contains(&job.id)) {
            let is_ours = schedule.is_ours(job);
            if is_ours {
                job.expire_if_missed(&now);
                job.plan_if_unplanned(&now);
                job.replan_if_ahead(&now);
            }
            match (&job.requested_run, job.next_run(&now).filter(|_| is_ours)) {
                (Some(request), _) => {
                    found.due.push((format!("{} {request}", job.id), job.clone()))
                }
                (None, Some(time)) if time <= now.timestamp() => {
                    found.due.push((format!("{} {time}", job.id), job.clone()))
                }
                (None, Some(time)) => {
                    found.next = Some(found.next.map_or(time, |next| next.min(time)))
                }
                (None, None) => {}
            }
        }
        next_runs.note(jobs);
        Ok(found)
    })
}
