//! One claimed run, from wherever the last daemon left it to its report. Every step can be repeated
//! without effect, but for the script, which is cut off like any command.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hermes_core::records::Payer;
use hermes_home::config::CronMode;
use hermes_journal::{CronRun, OutboundMessage};
use hermes_proto::env::Env;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::methods::{CreateSession, Prompt};
use hermes_proto::session::{ApprovalPolicy, Outcome, Source};
use hermes_proto::subagent::Status;
use hermes_tools::schedule::Job;

use super::{RETRY_AFTER, prompt, report, script, with_schedule};
use crate::session::Sessions;

/// Nobody is there to ask, and a run neither schedules others nor shapes what later sessions remember.
const NEVER_IN_A_RUN: [&str; 3] = ["clarify", "cronjob", "memory"];

pub async fn carry_on(sessions: Arc<Sessions>, mut run: CronRun) {
    let result = work(&sessions, &mut run).await;
    let passing = |error: &anyhow::Error| {
        error.downcast_ref::<Error>().is_some_and(|error| error.kind == Kind::NotSaved)
    };
    if sessions.services.draining.is_cancelled() && result.is_err() {
        return;
    }
    let finished = match result {
        Err(error) if passing(&error) => Err(error),
        result => finish(&sessions, run, result).await,
    };
    // The run is still open, so the scheduler takes it up again.
    if let Err(error) = finished {
        tracing::warn!("cannot record a scheduled run: {error:#}");
        tokio::time::sleep(RETRY_AFTER.unsigned_abs()).await;
    }
}

/// Returns the answer.
async fn work(sessions: &Arc<Sessions>, run: &mut CronRun) -> Result<String> {
    let (home, journal) = (&sessions.services.home, sessions.journal());
    let job: Job = serde_json::from_value(run.job.clone())?;
    ensure!(
        job.base_url.is_none(),
        "a job's own base_url is not supported; name the server under `providers`, and that provider in the job"
    );
    let (schedule, config) =
        with_schedule(home, |schedule, settings| Ok((schedule.clone(), settings.config.clone())))
            .await?;
    let saved = std::fs::read(schedule.environment(&job.id))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Env>(&bytes).ok());
    let usual = sessions.unattended_session("cron")?;
    let mut env = usual.env.unwrap_or_default();
    env.extend(saved.unwrap_or_default().0);
    let cwd = job.workdir.clone().unwrap_or(usual.cwd);

    if let Some(name) =
        job.script.as_deref().filter(|name| !name.is_empty() && run.script_output.is_none())
    {
        ensure!(
            !run.script_started,
            "the daemon stopped while the script ran, so its outcome is unknown"
        );
        let (path, around) = (schedule.script(name)?, sessions.context_of(&env)?);
        run.script_started = true;
        journal.save_run(run.clone()).await?;
        run.script_output = Some(script::run(&sessions.services, &around, &path, &cwd).await?);
        journal.save_run(run.clone()).await?;
    }
    if run.script_output.as_deref().is_some_and(script::has_no_news) {
        return Ok(String::new());
    }
    if job.no_agent == Some(true) {
        return run.script_output.clone().context("a job without an agent needs a script");
    }

    let payer = payer_of(sessions, &job).await?;
    let request_id = Some(format!("cron {}", run.key));
    let text = prompt::compose(home, &config, &schedule, &job, run.script_output.as_deref())?;
    let create = CreateSession {
        cwd,
        env: Some(env),
        title: Some(format!("cron: {}", job.name())),
        toolsets: job.enabled_toolsets.or(usual.toolsets),
        model: job.model,
        provider: job.provider,
        read_only: None,
        budget: None,
        source: Some(Source::Cron),
        approval_policy: Some(match config.approvals.cron_mode {
            CronMode::Approve => ApprovalPolicy::Allow,
            CronMode::Deny => ApprovalPolicy::Deny,
        }),
        request_id: request_id.clone(),
    };
    let granted = job.hermesd.and_then(|ours| ours.rights);
    let allowed = |tool: &str| {
        !NEVER_IN_A_RUN.contains(&tool) && granted.as_ref().is_none_or(|tools| tools.contains(tool))
    };
    let session_id = sessions.create_within(create, &allowed, payer).await?.session_id;
    run.view.session_id = Some(session_id.clone());
    journal.save_run(run.clone()).await?;
    let prompt = Prompt {
        session_id: session_id.clone(),
        text,
        oneshot: Some(true),
        request_id,
        ..Prompt::default()
    };
    let seq = sessions.prompt(prompt).await?.seq;
    let outcome = sessions.outcome_after(&session_id, seq).await?;
    sessions.charge_run_time(&session_id).await?;
    match outcome {
        Outcome { status: Status::Completed, answer, .. } => Ok(answer),
        Outcome { status, error, .. } => bail!("{}", error.unwrap_or_else(|| status.to_string())),
    }
}

async fn payer_of(sessions: &Arc<Sessions>, job: &Job) -> Result<Option<Payer>> {
    let Some(session) = job.session() else { return Ok(None) };
    let payer = sessions.payer(session).await?;
    ensure!(
        payer.is_some() || !job.hermesd.as_ref().is_some_and(|ours| ours.budgeted),
        "its runs spend from the budget of session {session}, which has been deleted; \
         `{HERMES} cron create` makes a job of your own"
    );
    Ok(payer)
}

async fn finish(sessions: &Sessions, mut run: CronRun, result: Result<String>) -> Result<()> {
    run.view.error = result.as_ref().err().map(|error| format!("{error:#}"));
    run.view.status = if result.is_ok() { "ok" } else { "error" }.into();
    let answer = result.unwrap_or_default();
    let job = serde_json::from_value::<Job>(std::mem::take(&mut run.job))?;
    let message = match &run.view.error {
        Some(error) => Some(format!("Scheduled job “{}” failed: {error}", job.name())),
        None if answer.trim().is_empty() || answer.trim_start().starts_with(prompt::SILENT) => None,
        None => Some(format!("**{}**\n\n{answer}", job.name())),
    };
    let mut undelivered = None;
    if let Some(text) = message {
        undelivered =
            deliver(sessions, &job, &run.key, text).await.err().map(|error| format!("{error:#}"));
    }
    let (key, view) = (run.key.clone(), run.view.clone());
    let recorded = with_schedule(&sessions.services.home, move |schedule, settings| {
        let path = report::write(schedule, &view, &answer, settings.config.cron.output_retention)?;
        let errors = [view.error, undelivered];
        schedule.update(|jobs| {
            jobs.retain_mut(|stored| {
                stored.id != job.id || !stored.finished(&key, &job, errors.clone(), &schedule.now())
            });
            Ok(path)
        })
    });
    (run.view.report, run.script_output) = (Some(recorded.await?), None);
    sessions.journal().save_run(run).await.map(drop)
}

/// The outbox takes each key once, so a crash cannot send a report twice.
async fn deliver(sessions: &Sessions, job: &Job, key: &str, text: String) -> Result<()> {
    let settings = sessions.unattended_settings()?;
    let targets = job.targets(&settings.config, &settings.env);
    for target in targets.iter().flatten() {
        let key = format!("cron {key} {target}");
        sessions
            .journal()
            .post(OutboundMessage::new(target.clone(), text.clone()).once(key))
            .await?;
    }
    targets.into_iter().try_for_each(|target| target.map(drop))
}
