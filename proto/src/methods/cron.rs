//! `cron.*`: scheduled jobs. A `job_id` may be a unique prefix, or a job's whole name.

use std::path::PathBuf;

use super::{params, results};
use crate::budget::Budget;
use crate::env::Env;
use crate::ids::{CardId, SessionId};
use crate::kanban::WorkspaceKind;

params! {
    /// The scheduled jobs.
    pub struct ListJobs {}

    /// Schedules a job.
    pub struct CreateJob {
        pub job: JobFields,
        /// The environment of its runs. The secrets in it are dropped.
        pub env: Option<Env>,
    }

    /// Changes the fields of a job that are given.
    pub struct UpdateJob {
        pub job_id: String,
        pub job: JobFields,
        /// Only for masking its keys in the prompt. The environment of the runs stays.
        pub env: Option<Env>,
    }

    /// The settings of a scheduled job. In an update, what is absent stays and what is empty is
    /// cleared.
    pub struct JobFields {
        pub schedule: Option<String>,
        pub prompt: Option<String>,
        pub name: Option<String>,
        pub deliver: Option<String>,
        /// How many runs in all; 0 for no end.
        pub repeat: Option<u32>,
        pub skills: Option<Vec<String>>,
        /// A file in the home's `scripts`, whose output goes into the prompt.
        pub script: Option<String>,
        /// The script's output is the whole result.
        pub no_agent: Option<bool>,
        pub workdir: Option<PathBuf>,
        pub model: Option<String>,
        pub provider: Option<String>,
        pub enabled_toolsets: Option<Vec<String>>,
        /// Jobs whose latest reports go into the prompt.
        pub context_from: Option<Vec<String>>,
        /// Each run makes a card instead of a session. A job that a model has written cannot.
        pub card: Option<JobCard>,
        /// Its runs are sessions again.
        pub no_card: Option<bool>,
    }

    /// The card that each run of a job makes. Its title is the job's name, its body the prompt, and
    /// its folder, model, skills and toolsets are the job's.
    #[derive(PartialEq)]
    pub struct JobCard {
        /// `default` if absent.
        pub board: Option<String>,
        /// The job's own profile if absent.
        pub assignee: Option<String>,
        pub workspace_kind: Option<WorkspaceKind>,
        pub check: Option<String>,
        pub reviewer: Option<String>,
        /// Each limit takes the place of that in `budget.cron_run`.
        pub budget: Option<Budget>,
        pub priority: Option<i64>,
        pub triage: Option<bool>,
    }

    /// Keeps a job from running until it is resumed.
    pub struct PauseJob {
        pub job_id: String,
    }

    /// Puts a paused job back on its schedule.
    pub struct ResumeJob {
        pub job_id: String,
    }

    /// One extra run now, which leaves the schedule as it is.
    pub struct RunJob {
        pub job_id: String,
    }

    /// Deletes a job.
    pub struct RemoveJob {
        pub job_id: String,
    }

    /// The runs of one job or of all, newest first.
    pub struct ListRuns {
        pub job_id: Option<String>,
        pub limit: Option<u32>,
    }
}

results! {
    /// The scheduled jobs of the profile.
    pub struct Jobs {
        pub jobs: Vec<Job>,
        pub timezone: String,
        /// Jobs in the file that cannot be read. They stay there as they are.
        pub problems: Vec<String>,
    }

    /// A scheduled job. Its times are as in `jobs.json`: ISO 8601 with an offset.
    pub struct Job {
        pub job_id: String,
        pub name: String,
        pub prompt_preview: String,
        pub schedule: String,
        pub repeat: String,
        pub deliver: String,
        pub skills: Vec<String>,
        pub enabled: bool,
        pub state: String,
        /// The Python program wrote it, so it waits for a first `gateway start`.
        pub waits_for_gateway: bool,
        pub next_run_at: Option<String>,
        pub last_run_at: Option<String>,
        pub last_status: Option<String>,
        pub last_error: Option<String>,
        pub last_delivery_error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub card: Option<JobCard>,
    }

    /// Runs of scheduled jobs, newest first.
    pub struct Runs {
        pub runs: Vec<Run>,
    }

    /// One run of a scheduled job.
    #[serde(default)]
    pub struct Run {
        pub job_id: String,
        pub name: String,
        pub started_at: f64,
        /// `running`, `ok` or `error`.
        pub status: String,
        pub error: Option<String>,
        /// None for a job that is only a script.
        pub session_id: Option<SessionId>,
        pub report: Option<PathBuf>,
        /// The card that it made.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<CardId>,
    }
}
