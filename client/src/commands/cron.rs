//! `hermes cron`

use std::path::PathBuf;

use anyhow::Result;
use hermes_home::config::Settings;
use hermes_home::gateway::GatewaySwitch;
use hermes_proto::gateway::Platform;
use hermes_proto::kanban::WorkspaceKind;
use hermes_proto::methods::*;
use hermes_proto::text::one_line;

use super::cron_card::CardArgs;
use crate::app::App;
use crate::hint::hint;
use crate::service::{Service, logout};
use crate::view::format;
use crate::{environment, output};

#[derive(clap::Args)]
#[command(
    after_help = "A SCHEDULE is `30m` (once, in 30 minutes), `every 2h`, a cron line such as \
                        `0 9 * * 1-5`, or a time such as `2030-01-15T09:00`."
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the jobs
    List {
        /// Paused jobs are always shown
        #[arg(long, hide = true)]
        all: bool,
    },
    /// Schedule a prompt, or with --card a card for the board
    #[command(alias = "add")]
    Create {
        /// `30m`, `every 2h`, `0 9 * * 1-5` or `2030-01-15T09:00`
        schedule: String,
        /// What each run is to do; it sees nothing else
        prompt: Option<String>,
        #[command(flatten)]
        fields: JobArgs,
    },
    /// Change a job; an empty value clears a field
    Edit {
        job: String,
        /// A new schedule
        #[arg(long)]
        schedule: Option<String>,
        /// A new prompt
        #[arg(long)]
        prompt: Option<String>,
        /// Undo --no-agent
        #[arg(long, conflicts_with = "no_agent")]
        agent: bool,
        /// Undo --card
        #[arg(long, conflicts_with = "card")]
        no_card: bool,
        #[command(flatten)]
        fields: JobArgs,
    },
    /// Keep a job from firing
    Pause { job: String },
    /// Let a paused job fire again
    Resume { job: String },
    /// Run a job now, besides its schedule
    Run { job: String },
    /// Delete a job; its reports stay
    #[command(aliases = ["rm", "delete"])]
    Remove { job: String },
    /// Say whether jobs can fire, and which is next
    Status,
    /// Show recent runs, with their sessions and reports
    #[command(alias = "history")]
    Runs {
        job: Option<String>,
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Start the daemon if need be, which fires whatever is due
    Tick,
}

#[derive(clap::Args)]
struct JobArgs {
    /// A name for the job
    #[arg(long)]
    name: Option<String>,
    /// `local` (a file only), `telegram` or `discord` (the home channel), or PLATFORM:CHAT[:THREAD]
    #[arg(long, value_name = "TARGET")]
    deliver: Option<String>,
    /// End after this many runs; 0 for never
    #[arg(long, value_name = "N")]
    repeat: Option<u32>,
    /// A skill to follow; may be given several times
    #[arg(long = "skill", value_name = "NAME")]
    skills: Option<Vec<String>>,
    /// A file in the home's `scripts`, whose output goes into the prompt
    #[arg(long, value_name = "FILE")]
    script: Option<String>,
    /// Call no model: the script's output is the result
    #[arg(long)]
    no_agent: bool,
    /// Where runs work, instead of terminal.cwd or the home's `workspace`
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// The model, instead of the configured one
    #[arg(long)]
    model: Option<String>,
    /// The provider, instead of the configured one
    #[arg(long)]
    provider: Option<String>,
    /// The toolsets, instead of platform_toolsets.cron or the usual ones
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    toolsets: Option<Vec<String>>,
    #[command(flatten)]
    card: CardArgs,
}

impl JobArgs {
    fn with(self, schedule: Option<String>, prompt: Option<String>, agent: bool) -> JobFields {
        let Self {
            name,
            deliver,
            repeat,
            skills,
            script,
            no_agent,
            workdir,
            model,
            provider,
            toolsets,
            card,
        } = self;
        let named = |mut names: Vec<String>| {
            names.retain(|name| !name.trim().is_empty());
            names
        };
        JobFields {
            skills: skills.map(named),
            enabled_toolsets: toolsets.map(named),
            no_agent: (no_agent || agent).then_some(no_agent),
            workdir: workdir
                .map(|path| std::path::absolute(&path).unwrap_or_else(|_| PathBuf::from(path))),
            context_from: None,
            card: card.into_card(),
            no_card: None,
            schedule,
            prompt,
            name,
            deliver,
            repeat,
            script,
            model,
            provider,
        }
    }
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let (job, done) = match args.action.unwrap_or(Action::List { all: true }) {
        Action::List { .. } => {
            return app.print(&daemon.call(ListJobs {}).await?, |jobs| list(jobs, daemon.home()));
        }
        Action::Status | Action::Tick => {
            return app.print(&daemon.call(ListJobs {}).await?, |jobs| status(jobs, daemon.home()));
        }
        Action::Runs { job, limit } => {
            return app
                .print(&daemon.call(ListRuns { job_id: job, limit: Some(limit) }).await?, runs);
        }
        Action::Create { schedule, prompt, fields } => {
            let mut job = fields.with(Some(schedule), prompt, false);
            let kind = job.card.as_ref().and_then(|card| card.workspace_kind);
            if job.workdir.is_none() && kind.is_some_and(|kind| kind != WorkspaceKind::Scratch) {
                job.workdir = Some(std::env::current_dir()?);
            }
            let job = daemon.call(CreateJob { job, env: Some(daemon.env()) }).await?;
            warn_of_downtime(daemon.home());
            warn_of_delivery(daemon.home(), &job);
            (job, "Created")
        }
        Action::Edit { job: job_id, schedule, prompt, agent, no_card, fields } => {
            let no_card = no_card.then_some(true);
            let job = JobFields { no_card, ..fields.with(schedule, prompt, agent) };
            let job = daemon.call(UpdateJob { job_id, job, env: Some(daemon.env()) }).await?;
            warn_of_delivery(daemon.home(), &job);
            (job, "Changed")
        }
        Action::Pause { job } => (daemon.call(PauseJob { job_id: job }).await?, "Paused"),
        Action::Resume { job } => (daemon.call(ResumeJob { job_id: job }).await?, "Resumed"),
        Action::Remove { job } => {
            (Job { next_run_at: None, ..daemon.call(RemoveJob { job_id: job }).await? }, "Removed")
        }
        Action::Run { job } => {
            let job = daemon.call(RunJob { job_id: job }).await?;
            let runs = hint(daemon.home(), format!("cron runs {}", job.job_id));
            return app.print(&job, |job| {
                outln!("Running {} now; `{runs}` shows how it goes.", job.job_id)
            });
        }
    };
    app.print(&job, |job| {
        let next =
            job.next_run_at.as_deref().map(|time| format!("; it runs next at {}", minute(time)));
        outln!(
            "{done} job {} ({}){}.",
            job.job_id,
            one_line(&job.name, 50),
            next.unwrap_or_default()
        );
    })
}

/// Only warns, since the bot and its home channel may be set up before the first run.
fn warn_of_delivery(home: &hermes_home::Home, job: &Job) {
    let Ok(Settings { config, env }) = Settings::load(home, &environment::for_daemon_of(home))
    else {
        return;
    };
    let is_on = GatewaySwitch::read(home).is_some_and(|switch| switch.on);
    for name in job.deliver.split(',').map(str::trim) {
        let Some(Ok(platform)) = name.split(':').next().map(str::parse::<Platform>) else {
            continue;
        };
        let variable = platform.variable("BOT_TOKEN");
        if env.value(&variable).is_none() && config.platform(platform).token.is_none() {
            let set = hint(home, format!("config set {variable}"));
            note!("warning: {platform} has no bot to deliver with; `{set}` gives it one");
        } else if !is_on {
            note!("warning: nothing reaches {platform} until `{}`", hint(home, "gateway start"));
        }
        if let Err(error) = config.resolve_target(name, &env) {
            note!("warning: {error:#}");
        }
    }
}

fn warn_of_downtime(home: &hermes_home::Home) {
    if Service::installed(home).is_none() {
        let install = hint(home, "daemon install");
        note!("Jobs fire only while the daemon runs; `{install}` has it start after a reboot.");
    } else if !logout::lingers() {
        let linger = logout::enable_linger_command();
        note!("Jobs fire only while you are logged in, until you run `{linger}`.");
    }
}

fn list(jobs: &Jobs, home: &hermes_home::Home) {
    let row = |job: &Job| {
        let next = job.next_run_at.as_deref().map_or(job.state.clone(), minute);
        let last = job.last_status.clone().unwrap_or_else(|| "-".into());
        [
            job.job_id.clone(),
            job.schedule.clone(),
            next,
            last,
            job.deliver.clone(),
            one_line(&job.name, 50),
        ]
    };
    match jobs.jobs.is_empty() {
        true => outln!(
            "No jobs. Try: {}",
            hint(home, "cron create \"every 1d\" \"Sum up yesterday's commits\"")
        ),
        false => output::table(
            ["ID", "SCHEDULE", "NEXT", "LAST", "DELIVER", "NAME"],
            jobs.jobs.iter().map(row),
        ),
    }
    print_problems(jobs, home);
}

fn status(jobs: &Jobs, home: &hermes_home::Home) {
    let active =
        Vec::from_iter(jobs.jobs.iter().filter(|job| job.enabled && !job.waits_for_gateway));
    outln!(
        "The daemon runs, with {} in the zone {}.",
        format::count(active.len(), "active job"),
        jobs.timezone
    );
    let times = active.iter().filter_map(|job| Some((job.next_run_at.as_deref()?, job)));
    if let Some((time, job)) = times.min_by_key(|(time, _)| time.parse::<jiff::Timestamp>().ok()) {
        outln!("Next: {} ({}) at {}.", job.job_id, one_line(&job.name, 50), minute(time));
    }
    warn_of_downtime(home);
    print_problems(jobs, home);
}

fn print_problems(jobs: &Jobs, home: &hermes_home::Home) {
    for job in &jobs.jobs {
        for error in job.last_error.iter().chain(&job.last_delivery_error) {
            note!("{}: {}", job.job_id, one_line(error, 300));
        }
    }
    jobs.problems.iter().for_each(|problem| note!("{problem}"));
    if jobs.jobs.iter().any(|job| job.waits_for_gateway) {
        note!(
            "Jobs that the Python program wrote wait for a first `{}`.",
            hint(home, "gateway start")
        );
    }
}

fn runs(runs: &Runs) {
    if runs.runs.is_empty() {
        return outln!("No runs yet.");
    }
    let row = |run: &Run| {
        let session = run.session_id.as_ref().map_or("-".into(), ToString::to_string);
        let result = run
            .error
            .as_deref()
            .map(|error| one_line(error, 200))
            .or(run.task_id.as_ref().map(|id| format!("card {id}")))
            .or(run.report.as_deref().map(format::path));
        [
            run.job_id.clone(),
            format::ago(run.started_at),
            run.status.clone(),
            session,
            result.unwrap_or_default(),
        ]
    };
    output::table(["JOB", "STARTED", "STATUS", "SESSION", "RESULT"], runs.runs.iter().map(row));
}

/// Cuts a timestamp to the minute, keeping the daemon's time zone.
fn minute(time: &str) -> String {
    hermes_proto::text::head(time, 16).replace('T', " ")
}
