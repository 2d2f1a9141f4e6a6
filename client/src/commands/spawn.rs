//! `hermes spawn`

pub mod task_file;

use std::path::PathBuf;

use anyhow::Result;
use hermes_proto::budget::Budget;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Spawn, Spawned};
use hermes_proto::session::Source;
use hermes_proto::subagent::{Role, Task};
use hermes_proto::text::one_line;
use serde::Serialize;

use super::wait::{self, WaitResults};
use crate::app::App;
use crate::daemon::request_id;
use crate::session_options::{self, ApprovalArgs, SessionOptions};
use crate::view;
use crate::watch::{self, ProgressDetail};

#[derive(clap::Args)]
pub struct Args {
    /// One subagent for each
    #[arg(value_name = "GOAL", required_unless_present = "tasks")]
    goals: Vec<String>,
    /// A JSON or YAML list of tasks, or `-` for stdin; the options below are their defaults
    #[arg(long, value_name = "FILE")]
    tasks: Option<PathBuf>,
    /// A named agent to do them, with its prompt, tools and model; `hermes agents` lists them
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// What every subagent should know besides its goal
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    context: Option<String>,
    /// The toolsets that they get [default: terminal,file,web]
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    toolsets: Option<Vec<String>>,
    /// `leaf`, or `orchestrator`, which may delegate in turn
    #[arg(long, value_parser = task_file::role)]
    role: Option<Role>,
    /// The model, instead of the configured one
    #[arg(short, long)]
    model: Option<String>,
    /// The most model calls that each may make
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_iterations: Option<u32>,
    /// Let neither them nor their subagents change a file
    #[arg(long)]
    read_only: bool,
    /// The most that the whole session may spend, such as usd=5 or tokens=500k,seconds=2h
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    budget: Option<Budget>,
    /// The most that each may spend, its own subagents included
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    task_budget: Option<Budget>,
    /// A command that must succeed when each says that it is done
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// A JSON Schema, or a file with one, that each result must fit
    #[arg(long, value_name = "SCHEMA", value_parser = task_file::schema)]
    output_schema: Option<serde_json::Value>,
    /// How often a failed check goes back to the subagent [default: 2]
    #[arg(long, value_name = "N")]
    check_retries: Option<u32>,
    /// Give each a git worktree of its own, for `hermes merge` to land
    #[arg(long)]
    worktree: bool,
    /// Work in this folder, even if the project's config asks for worktrees
    #[arg(long, conflicts_with = "worktree")]
    no_worktree: bool,
    /// A command to run in each one's workspace before it starts
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Add them to this session, instead of a new one
    #[arg(long)]
    session: Option<SessionId>,
    /// Show their progress, then their results; exit 1 if any did not succeed
    #[arg(short, long)]
    wait: bool,
    /// With --wait: give up with exit code 124; the work goes on
    #[arg(long, value_name = "SECONDS", requires = "wait", value_parser = view::format::parse_seconds)]
    timeout: Option<std::time::Duration>,
    #[command(flatten)]
    policy: ApprovalArgs,
}

#[derive(Serialize)]
struct SpawnResults {
    #[serde(flatten)]
    spawned: Spawned,
    #[serde(flatten)]
    results: WaitResults,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let tasks = args.tasks()?;
    let goals: Vec<String> = tasks.iter().map(|task| one_line(&task.goal, 70)).collect();
    let daemon = app.daemon().await?;
    let options =
        SessionOptions { policy: args.policy.clone(), budget: args.budget, ..Default::default() };
    let (session_id, since) = match &args.session {
        Some(id) if args.wait => (id.clone(), watch::last_seq(&daemon, id, &id.root()).await?),
        Some(id) => (id.clone(), 0),
        None => {
            // With no model configured, the one named here must serve the session too.
            let options = SessionOptions { model: args.model.clone(), ..options.clone() };
            let created = options.create(&daemon, Source::Spawn).await?;
            created.warnings.iter().for_each(|warning| note!("warning: {warning}"));
            (created.session_id, 0)
        }
    };
    if args.session.is_some() {
        options.update(&daemon, &session_id).await?;
    }

    let (env, request_id) = (Some(daemon.env()), request_id());
    let spawned =
        daemon.call(Spawn { session_id: session_id.clone(), tasks, env, request_id }).await;
    if spawned.is_err() && args.session.is_none() {
        session_options::discard(&daemon, &session_id).await;
    }
    let spawned = spawned?;
    spawned.notes.iter().for_each(|note| note!("note: {note}"));
    let (id, session_id) = (spawned.delegation_id.to_string(), spawned.session_id.clone());
    let again = daemon.hint(format!("wait {id}"));
    if !args.wait {
        return app.print(&spawned, |spawned| {
            spawned.subagent_ids.iter().zip(goals).for_each(|(id, goal)| outln!("{id}  {goal}"));
            note!("Running in session {session_id}; `{again}` gives the results.");
        });
    }

    note!("Running in session {session_id}; if you leave, `{again}` gives the results.");
    let results =
        wait::wait(&daemon, &[id], ProgressDetail::Steps, Some(since), args.timeout).await?;
    let finished = SpawnResults { spawned, results };
    app.print(&finished, |finished| finished.results.print())?;
    if finished.results.has_work_to_merge() && !app.json {
        let [diff, merge] = ["diff", "merge"]
            .map(|verb| daemon.hint(format!("{verb} {}", finished.spawned.delegation_id)));
        note!("\n`{diff}` shows the work, and `{merge}` lands it.");
    }
    finished.results.verdict()
}

impl Args {
    fn tasks(&self) -> Result<Vec<Task>> {
        let task = |goal: &String| Task { goal: goal.clone(), ..Default::default() };
        let mut tasks: Vec<Task> = self.goals.iter().map(task).collect();
        if let Some(path) = &self.tasks {
            // The file's indexes count its own tasks, which come after the goals.
            let mut listed = task_file::read(path, Task::default())?;
            let indexes = listed.iter_mut().flat_map(|task| task.after.iter_mut().flatten());
            indexes.for_each(|index| *index = index.saturating_add(tasks.len()));
            tasks.extend(listed);
        }
        let with_defaults = |task: Task| Task {
            context: task.context.or_else(|| self.context.clone()),
            toolsets: task
                .toolsets
                .or_else(|| self.toolsets.as_deref().map(session_options::names)),
            role: task.role.or(self.role),
            model: task.model.or_else(|| self.model.clone()),
            max_iterations: task.max_iterations.or(self.max_iterations),
            read_only: self.read_only.then_some(true).or(task.read_only),
            budget: task
                .budget
                .unwrap_or_default()
                .or(self.task_budget.unwrap_or_default())
                .if_any(),
            check: task.check.or_else(|| self.check.clone()),
            output_schema: task.output_schema.or_else(|| self.output_schema.clone()),
            check_retries: task.check_retries.or(self.check_retries),
            worktree: task
                .worktree
                .or((self.worktree || self.no_worktree).then_some(self.worktree)),
            agent: task.agent.or_else(|| self.agent.clone()),
            setup: task.setup.or_else(|| self.setup.clone()),
            ..task
        };
        Ok(tasks.into_iter().map(with_defaults).collect())
    }
}
