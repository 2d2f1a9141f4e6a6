//! `cron.*`

use hermes_core::step::ModelChoice;
use hermes_core::toolsets;
use hermes_home::config::Settings;
use hermes_home::secrets::{Masker, SavableEnv};
use hermes_model::Endpoint;
use hermes_proto::error::Error;
use hermes_proto::methods::*;
use hermes_tools::schedule::{Author, Change, Schedule};

use super::{Caller, Table};
use crate::frontends::cron::with_schedule;

pub fn register(table: &mut Table) {
    table.method(|c: Caller, ListJobs {}| stored(c, |schedule, _| schedule.list()));
    table.method(create);
    table.method(update);
    table.method(|c: Caller, PauseJob { job_id }| change(c, job_id, Change::Pause));
    table.method(|c: Caller, ResumeJob { job_id }| change(c, job_id, Change::Resume));
    table.method(|c: Caller, RunJob { job_id }| change(c, job_id, Change::Run));
    table.method(|c: Caller, RemoveJob { job_id }| change(c, job_id, Change::Remove));
    table.method(|c: Caller, ListRuns { job_id, limit }| async move {
        let job = stored(c.clone(), |schedule, _| job_id.map(|id| schedule.id_of(&id)).transpose())
            .await?;
        Ok(Runs { runs: c.journal().runs(job, limit.unwrap_or(20)).await? })
    });
}

async fn create(caller: Caller, CreateJob { mut job, env }: CreateJob) -> Result<Job, Error> {
    check(&caller, &job).await?;
    let env = env.unwrap_or_else(crate::session::default_environment);
    let around = caller.sessions().context_of(&env).map_err(Error::of_config)?;
    let (env, _) = SavableEnv::split(&env, &around.settings.config, &around.masker);
    if job.no_agent != Some(true) {
        let choice = ModelChoice { model: job.model.clone(), provider: job.provider.clone() };
        let settings = caller.sessions().unattended_settings().map_err(Error::of_config)?;
        Endpoint::for_root(&settings, &choice).map_err(|error| {
            Error::config(format!(
                "a run has only config.yaml and .env to go by, and there {error:#}"
            ))
        })?;
    }
    stored(caller, move |schedule, _| {
        let project = job.workdir.iter().flat_map(|folder| Masker::of_project(folder.as_ref()));
        let masker = around.masker.with(project);
        job.prompt = job.prompt.map(|text| masker.mask(&text).into_owned());
        schedule.create(job, env, Author::default())
    })
    .await
}

async fn update(
    caller: Caller,
    UpdateJob { job_id, mut job, env }: UpdateJob,
) -> Result<Job, Error> {
    check(&caller, &job).await?;
    for env in env.into_iter().chain([caller.sessions().unattended_environment()]) {
        let around = caller.sessions().context_of(&env).map_err(Error::of_config)?;
        job.prompt = job.prompt.map(|text| around.masker.mask(&text).into_owned());
    }
    stored(caller, move |schedule, _| {
        let folders = [schedule.find(&job_id)?.workdir, job.workdir.clone()];
        let masker = Masker::of(folders.iter().flatten().flat_map(|it| Masker::of_project(it)));
        job.prompt = job.prompt.map(|text| masker.mask(&text).into_owned());
        schedule.change(&job_id, Change::Fields(job.into()), Author::default())
    })
    .await
}

async fn change(caller: Caller, id: String, change: Change) -> Result<Job, Error> {
    stored(caller, move |schedule, _| schedule.change(&id, change, Author::default())).await
}

/// What would otherwise fail only at the first run.
async fn check(caller: &Caller, job: &JobFields) -> Result<(), Error> {
    let (job, home) = (job.clone(), caller.sessions().services.home.clone());
    stored(caller.clone(), move |_, settings| {
        job.enabled_toolsets.as_deref().map(toolsets::expand).transpose()?;
        let catalog = hermes_home::skills::discover(&home, &settings.config);
        job.skills.iter().flatten().try_for_each(|name| catalog.find(name).map(drop))
    })
    .await
}

async fn stored<T: Send + 'static>(
    caller: Caller,
    work: impl FnOnce(&Schedule, &Settings) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let result = with_schedule(&caller.sessions().services.home, work).await;
    result.map_err(|error| {
        error.downcast().unwrap_or_else(|error| Error::invalid(format!("{error:#}")))
    })
}
