//! The scheduler: a frontend that turns due jobs into sessions, and their answers into reports.

mod alarm;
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
use hermes_tools::schedule::{FILE, Job, Schedule};
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;

use self::alarm::Alarm;
use self::clock::Plans;
use crate::api::{Api, CronRun};

/// After a failure that may pass, such as a full disk, or while the Python program is firing jobs.
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(10);

/// Sleeps until a job is due or a file changes.
pub async fn serve(api: Api) {
    let mut alarm = match Alarm::new(api.home()) {
        Ok(alarm) => alarm,
        Err(error) => return tracing::error!("no scheduled job will run: {error:#}"),
    };
    let (tasks, running, plans) = Default::default();
    let mut scheduler = Scheduler { api: api.clone(), tasks, running, plans };
    let mut jumps = hermes_sys::wake::jumps();
    let mut last_complaint = String::new();
    while !api.draining().is_cancelled() {
        alarm.watch();
        let next = scheduler.tick().await.unwrap_or_else(|error| {
            let complaint = format!("{error:#}");
            if complaint != std::mem::replace(&mut last_complaint, complaint.clone()) {
                tracing::warn!("scheduled jobs: {complaint}");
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
    // Dropping them would leave a script's end unrecorded.
    scheduler.tasks.detach_all();
}

struct Scheduler {
    api: Api,
    tasks: JoinSet<()>,
    /// The job of each task. A job has one run at a time.
    running: HashMap<tokio::task::Id, String>,
    plans: Arc<Mutex<Plans>>,
}

impl Scheduler {
    /// Claims what is due, starts what is claimed, and says when to look again.
    async fn tick(&mut self) -> Result<Option<Timestamp>> {
        let api = self.api.clone();
        let home = api.home();
        if !Schedule::folder(home).join(FILE).exists() {
            lock(&self.plans).note(&[]);
        }
        if !Schedule::folder(home).exists() {
            return Ok(None);
        }
        self.start(api.cron_runs().unfinished().await?);
        if !Schedule::folder(home).join(FILE).exists() {
            return Ok(None);
        }
        let busy = Vec::from_iter(self.running.values().cloned());
        let Survey { due, next, .. } = api
            .with_schedule({
                let (busy, plans) = (busy.clone(), self.plans.clone());
                move |schedule, _| survey(schedule, &busy, &plans)
            })
            .await?;
        if due.is_empty() {
            return Ok(next);
        }
        let Some(_tick) = flock::try_take(&Schedule::folder(home).join(".tick.lock"))? else {
            return Ok(Some(Timestamp::now() + RETRY_AFTER));
        };
        // Again under the lock: the Python program may just have fired them.
        let plans = self.plans.clone();
        let Survey { due, .. } =
            api.with_schedule(move |schedule, _| survey(schedule, &busy, &plans)).await?;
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
                    .insert(self.tasks.spawn(run::carry_on(self.api.clone(), run)).id(), job);
            }
        }
    }
}

#[derive(Default)]
struct Survey {
    /// Each with the key of its run.
    due: Vec<(String, Job)>,
    next: Option<Timestamp>,
}

fn survey(schedule: &Schedule, busy: &[String], plans: &Mutex<Plans>) -> Result<Survey> {
    schedule.update(|jobs| {
        let (mut survey, mut plans) = (Survey::default(), lock(plans));
        plans.follow_clock(jobs, schedule);
        let now = schedule.now();
        for job in jobs.iter_mut().filter(|job| !busy.contains(&job.id)) {
            let is_ours = schedule.is_ours(job);
            if is_ours {
                job.lapse_if_missed(&now);
                job.plan_if_unplanned(&now);
                job.replan_if_ahead(&now);
            }
            match (&job.requested_run, job.next_run(&now).filter(|_| is_ours)) {
                (Some(request), _) => {
                    survey.due.push((format!("{} {request}", job.id), job.clone()))
                }
                (None, Some(time)) if time <= now.timestamp() => {
                    survey.due.push((format!("{} {time}", job.id), job.clone()))
                }
                (None, Some(time)) => {
                    survey.next = Some(survey.next.map_or(time, |next| next.min(time)))
                }
                (None, None) => {}
            }
        }
        plans.note(jobs);
        Ok(survey)
    })
}
