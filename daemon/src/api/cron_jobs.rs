//! Creating, listing and changing scheduled jobs.

use hermes_core::step::ModelChoice;
use hermes_core::toolsets;
use hermes_home::config::Settings;
use hermes_home::secrets::{Masker, SavableEnv};
use hermes_model::Endpoint;
use hermes_proto::error::Error;
use hermes_proto::methods::*;
use hermes_sys::tasks;
use hermes_tools::schedule::{JobAuthor, JobChange, Schedule};

use super::{Api, Caller};
use crate::session::default_environment;

impl Caller {
    pub(super) async fn list_jobs(&self, _: ListJobs) -> Result<Jobs, Error> {
        self.with_jobs(|schedule, _| schedule.list()).await
    }

    pub(super) async fn create_job(
        &self,
        CreateJob { mut job, env }: CreateJob,
    ) -> Result<Job, Error> {
        self.check_job(&job).await?;
        self.check_job_card(&job, &env).await?;
        let env = env.unwrap_or_else(default_environment);
        let context = self.environments().context_of(&env).map_err(Error::of_config)?;
        let (env, _) = SavableEnv::split(&env, &context.settings.config, &context.masker);
        if job.no_agent != Some(true) && job.card.is_none() {
            let choice = ModelChoice {
                model: job.model.clone(),
                provider: job.provider.clone(),
                effort: None,
            };
            let settings = self.environments().unattended_settings().map_err(Error::of_config)?;
            Endpoint::for_root(&settings, &choice).map_err(|error| {
                Error::config(format!(
                    "a run has only config.yaml and .env to go by, and there {error:#}"
                ))
            })?;
        }
        self.with_jobs(move |schedule, _| {
            let project = job.workdir.iter().flat_map(|folder| Masker::of_project(folder.as_ref()));
            let masker = context.masker.with(project);
            job.prompt = job.prompt.map(|text| masker.mask(&text).into_owned());
            schedule.create(job, env, JobAuthor::default())
        })
        .await
    }

    pub(super) async fn update_job(&self, params: UpdateJob) -> Result<Job, Error> {
        let UpdateJob { job_id, mut job, env } = params;
        self.check_job(&job).await?;
        self.check_job_card(&job, &env).await?;
        for env in env.into_iter().chain([self.environments().unattended_environment()]) {
            let context = self.environments().context_of(&env).map_err(Error::of_config)?;
            job.prompt = job.prompt.map(|text| context.masker.mask(&text).into_owned());
        }
        self.with_jobs(move |schedule, _| {
            let folders = [schedule.find(&job_id)?.workdir, job.workdir.clone()];
            let masker = Masker::of(folders.iter().flatten().flat_map(|it| Masker::of_project(it)));
            job.prompt = job.prompt.map(|text| masker.mask(&text).into_owned());
            schedule.change(&job_id, JobChange::Fields(job.into()), JobAuthor::default())
        })
        .await
    }

    pub(super) async fn pause_job(&self, params: PauseJob) -> Result<Job, Error> {
        self.change_job(params.job_id, JobChange::Pause).await
    }

    pub(super) async fn resume_job(&self, params: ResumeJob) -> Result<Job, Error> {
        self.change_job(params.job_id, JobChange::Resume).await
    }

    pub(super) async fn run_job(&self, params: RunJob) -> Result<Job, Error> {
        self.change_job(params.job_id, JobChange::Run).await
    }

    pub(super) async fn remove_job(&self, params: RemoveJob) -> Result<Job, Error> {
        self.change_job(params.job_id, JobChange::Remove).await
    }

    pub(super) async fn list_runs(
        &self,
        ListRuns { job_id, limit }: ListRuns,
    ) -> Result<Runs, Error> {
        let job = self.with_jobs(|schedule, _| job_id.map(|id| schedule.id_of(&id)).transpose());
        Ok(Runs { runs: self.journal().runs(job.await?, limit.unwrap_or(20)).await? })
    }

    async fn change_job(&self, id: String, change: JobChange) -> Result<Job, Error> {
        self.with_jobs(move |schedule, _| schedule.change(&id, change, JobAuthor::default())).await
    }

    /// Refuses what would otherwise fail only at the first run.
    async fn check_job(&self, job: &JobFields) -> Result<(), Error> {
        let (job, home) = (job.clone(), self.services().home.clone());
        self.with_jobs(move |_, settings| {
            job.enabled_toolsets.as_deref().map(toolsets::expand).transpose()?;
            let catalog = hermes_home::skills::discover(&home, &settings.config);
            job.skills.iter().flatten().try_for_each(|name| catalog.find(name).map(drop))
        })
        .await
    }

    async fn with_jobs<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Schedule, &Settings) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let result = self.api.with_schedule(work).await;
        result.map_err(|error| {
            error.downcast().unwrap_or_else(|error| Error::invalid(format!("{error:#}")))
        })
    }
}

impl Api {
    /// Runs `work` on the stored jobs, off the async threads.
    pub async fn with_schedule<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Schedule, &Settings) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let home = self.home().clone();
        tasks::spawn_blocking(move || {
            let settings = Settings::load(&home, &Default::default())?;
            work(&Schedule::new(&home, &settings.config)?, &settings)
        })
        .await?
    }
}
