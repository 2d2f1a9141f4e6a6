//! One claimed run, from wherever the last daemon left it to its report. Every step can be repeated
//! without effect, but for the script, which is cut off like any command.

use anyhow::{Context, Result, bail, ensure};
use hermes_core::records::Payer;
use hermes_home::config::{CronMode, Settings};
use hermes_proto::env::Env;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::methods::{CreateSession, Prompt};
use hermes_proto::session::{ApprovalPolicy, Outcome, Source};
use hermes_proto::subagent::Status;
use hermes_tools::schedule::StoredJob;
use serde_json::Value;

use super::{RETRY_AFTER, card, prompt, report};
use crate::api::{Api, CronRun, OutboundMessage};

/// Nobody is there to ask, and a run neither schedules others nor shapes what later sessions remember.
const EXCLUDED_TOOLS: [&str; 3] = ["clarify", "cronjob", "memory"];

pub async fn execute(api: Api, mut run: CronRun) {
    let result = work(&api, &mut run).await;
    let is_transient = |error: &anyhow::Error| {
        error.downcast_ref::<Error>().is_some_and(|error| error.kind == Kind::NotSaved)
    };
    if api.draining().is_cancelled() && result.is_err() {
        return;
    }
    let finished = match result {
        Err(error) if is_transient(&error) => Err(error),
        result => finish(&api, run, result).await,
    };
    // The run is still open, so the scheduler takes it up again.
    if let Err(error) = finished {
        tracing::warn!("cannot record a scheduled run: {error:#}");
        tokio::time::sleep(RETRY_AFTER.unsigned_abs()).await;
    }
}

/// Returns the answer.
async fn work(api: &Api, run: &mut CronRun) -> Result<String> {
    let (home, runs) = (api.home(), api.cron_runs());
    let job: StoredJob = serde_json::from_value(run.job.clone())?;
    job.check_base_url()?;
    let (schedule, config) = api
        .with_schedule(|schedule, settings| Ok((schedule.clone(), settings.config.clone())))
        .await?;
    let saved = std::fs::read(schedule.environment(&job.id))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Env>(&bytes).ok());
    let defaults = api.unattended_session("cron")?;
    let mut env = defaults.env.unwrap_or_default();
    env.extend(saved.clone().unwrap_or_default().0);
    let env = api.job_environment(env, job.is_pythons()).await?;
    let cwd = job.workdir.clone().unwrap_or(defaults.cwd);

    if let Some(name) =
        job.script.as_deref().filter(|name| !name.is_empty() && run.script_output.is_none())
    {
        ensure!(
            !run.script_started,
            "the daemon stopped while the script ran, so its outcome is unknown"
        );
        let path = schedule.script(name)?;
        // The Python program ran a script in its own folder, whatever the job's `workdir`.
        let chosen = job.workdir.as_deref().filter(|_| !job.is_pythons());
        let folder = chosen.or(path.parent()).unwrap_or(&cwd).to_owned();
        let script = api.job_script(path, &env)?;
        run.script_started = true;
        runs.save(run.clone()).await?;
        run.script_output = Some(script.run(&folder).await?);
        runs.save(run.clone()).await?;
    }
    if run.script_output.as_deref().is_some_and(has_nothing_to_report) {
        return Ok(String::new());
    }
    if job.no_agent == Some(true) {
        return run.script_output.clone().context("a job without an agent needs a script");
    }

    if let Some(card) = job.card().cloned() {
        return card::make(api, run, (&job, card), &config, saved).await;
    }

    let payer = payer_of(api, &job).await?;
    let request_id = Some(format!("cron {}", run.key));
    let text = prompt::compose(home, &config, &schedule, &job, run.script_output.as_deref())?;
    let config = Settings::in_folder(home, &env, &cwd)?.config;
    let create = CreateSession {
        cwd,
        env: Some(env),
        title: Some(format!("cron: {}", job.name())),
        toolsets: job.enabled_toolsets.or(defaults.toolsets),
        model: job.model,
        provider: job.provider,
        read_only: None,
        worktree: None,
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
        !EXCLUDED_TOOLS.contains(&tool) && granted.as_ref().is_none_or(|tools| tools.contains(tool))
    };
    let session_id = runs.create_session(create, &allowed, payer).await?;
    run.view.session_id = Some(session_id.clone());
    runs.save(run.clone()).await?;
    let prompt = Prompt { session_id, text, oneshot: Some(true), request_id, ..Prompt::default() };
    match runs.prompt_and_wait(prompt).await? {
        Outcome { status: Status::Completed, answer, .. } => Ok(answer),
        Outcome { status, error, .. } => bail!("{}", error.unwrap_or_else(|| status.to_string())),
    }
}

async fn payer_of(api: &Api, job: &StoredJob) -> Result<Option<Payer>> {
    let Some(session) = job.session() else { return Ok(None) };
    let payer = api.cron_runs().payer(session).await?;
    ensure!(
        payer.is_some() || !job.hermesd.as_ref().is_some_and(|ours| ours.budgeted),
        "its runs spend from the budget of session {session}, which has been deleted; \
         `{HERMES} cron create` makes a job of your own"
    );
    Ok(payer)
}

async fn finish(api: &Api, mut run: CronRun, result: Result<String>) -> Result<()> {
    run.view.error = result.as_ref().err().map(|error| format!("{error:#}"));
    run.view.status = if result.is_ok() { "ok" } else { "error" }.into();
    let answer = result.unwrap_or_default();
    let job = serde_json::from_value::<StoredJob>(std::mem::take(&mut run.job))?;
    let message = match &run.view.error {
        Some(error) => Some(format!("Scheduled job “{}” failed: {error}", job.name())),
        None if is_silent(&answer) => None,
        None => Some(format!("**{}**\n\n{answer}", job.name())),
    };
    let mut undelivered = None;
    if let Some(text) = message {
        undelivered =
            deliver(api, &job, &run.key, text).await.err().map(|error| format!("{error:#}"));
    }
    let (key, view) = (run.key.clone(), run.view.clone());
    let recorded = api.with_schedule(move |schedule, settings| {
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
    api.cron_runs().save(run).await
}

/// The outbox takes each key once, so a crash cannot send a report twice.
async fn deliver(api: &Api, job: &StoredJob, key: &str, text: String) -> Result<()> {
    let settings = api.unattended_settings()?;
    let targets = job.targets(&settings.config, &settings.env);
    for target in targets.iter().flatten() {
        let key = format!("cron {key} {target}");
        api.outbox().enqueue(OutboundMessage::new(target.clone(), text.clone()).once(key)).await?;
    }
    targets.into_iter().try_for_each(|target| target.map(drop))
}

/// Models often put a note beside the marker or drop its brackets. Within a sentence it is only a word.
fn is_silent(answer: &str) -> bool {
    let answer = answer.trim().to_uppercase();
    let is_marker =
        |line: &str| [prompt::SILENT, "SILENT", "NO_REPLY", "NO REPLY"].contains(&line.trim());
    let ends = [answer.lines().next(), answer.lines().last()];
    answer.is_empty()
        || answer.starts_with(prompt::SILENT)
        || ends.into_iter().flatten().any(is_marker)
}

/// Whether a script has printed nothing, or `{"wakeAgent": false}` as its last line or as all.
fn has_nothing_to_report(output: &str) -> bool {
    let declines =
        |text| serde_json::from_str::<Value>(text).is_ok_and(|it| it["wakeAgent"] == false);
    output.lines().last().is_none_or(declines) || declines(output)
}
