//! `hermes kanban create`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hermes_proto::budget::Budget;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardStatus, NewCard, WorkspaceKind};
use hermes_proto::methods::CreateCards;

use super::{Kanban, absolute};
use crate::commands::spawn::task_file;
use crate::daemon::request_id;
use crate::{exit, output, session_options};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required_unless_present = "tasks", conflicts_with = "tasks")]
    title: Option<String>,
    /// A JSON or YAML list of cards, or `-` for stdin; the options below are their defaults
    #[arg(long, value_name = "FILE")]
    tasks: Option<PathBuf>,
    /// What to do, in full
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    /// The profile that does it
    #[arg(long, value_name = "PROFILE")]
    assignee: Option<String>,
    /// A card that must be done first; may be repeated
    #[arg(long = "parent", value_name = "ID")]
    parents: Vec<CardId>,
    /// `scratch` (the default), `worktree`, `worktree:PROJECT` or `dir:PATH`
    #[arg(long, value_name = "KIND", value_parser = workspace)]
    workspace: Option<Workspace>,
    /// A command that must succeed before it is done, and again when it lands
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// The profile that reviews it, or `person` for you
    #[arg(long, value_name = "PROFILE")]
    reviewer: Option<String>,
    /// The most that all its runs and reviews may spend, such as usd=5
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    budget: Option<Budget>,
    /// A named agent to do it; `hermes agents` lists them
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The model, instead of the assignee's
    #[arg(short, long)]
    model: Option<String>,
    /// The provider of that model
    #[arg(long)]
    provider: Option<String>,
    /// A command to run in its workspace before it starts
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// The tools of its agent
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    toolsets: Option<Vec<String>>,
    /// A skill that its agent is given; may be repeated
    #[arg(long = "skill", value_name = "NAME")]
    skills: Vec<String>,
    /// The branch that it lands on, instead of your files
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The highest starts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i64>,
    /// Keep it as an idea, which nothing works on yet
    #[arg(long)]
    triage: bool,
    /// `blocked` or `scheduled` keeps it from starting
    #[arg(long, value_name = "STATUS")]
    initial_status: Option<CardStatus>,
    /// Make no card if one with this key exists
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// The most working time of each run, such as 90, 30m, 2h or 1d
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    max_runtime: Option<u64>,
    /// Block it at this many failures in a row
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_retries: Option<u32>,
    /// The most model calls of each run
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_iterations: Option<u32>,
    /// A label to filter by
    #[arg(long)]
    tenant: Option<String>,
    /// The name of its project, as a label
    #[arg(long)]
    project: Option<String>,
    /// Who is recorded as its author
    #[arg(long, value_name = "NAME", default_value = "user")]
    created_by: String,
    /// Without --reviewer, have a fresh agent of the assignee review it
    #[arg(long)]
    goal: bool,
    #[arg(long, hide = true)]
    goal_max_turns: Option<u32>,
}

/// The value of `--workspace`.
#[derive(Clone)]
pub struct Workspace(pub WorkspaceKind, pub Option<PathBuf>);

pub fn workspace(text: &str) -> Result<Workspace> {
    let (kind, path) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b.trim())));
    match (kind.parse(), path) {
        (Ok(kind @ (WorkspaceKind::Scratch | WorkspaceKind::Worktree)), None) => {
            Ok(Workspace(kind, None))
        }
        (Ok(kind @ (WorkspaceKind::Dir | WorkspaceKind::Worktree)), Some(path))
            if !path.is_empty() =>
        {
            Ok(Workspace(kind, Some(absolute(path)?)))
        }
        _ => bail!("a workspace is `scratch`, `worktree`, `worktree:PROJECT` or `dir:PATH`"),
    }
}

pub fn seconds(text: &str) -> Result<u64> {
    let text = text.trim().to_lowercase();
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("", 1.0)];
    let seconds = units.into_iter().find_map(|(unit, scale)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale)
    });
    let seconds = seconds.filter(|seconds| (1.0..1e10).contains(seconds));
    Ok(seconds.context("expected a time of a second or more, such as 90, 30m, 2h or 1d")? as u64)
}

pub async fn run(args: Args, kanban: &Kanban<'_>) -> Result<()> {
    let (file, goal) = (args.tasks.clone(), args.goal);
    if goal && args.goal_max_turns.is_some() {
        note!("note: --goal-max-turns has no effect: a card is blocked after three reviews.");
    }
    let mut tasks = match &file {
        Some(path) => task_file::read(path, args.into_card())?,
        None => vec![args.into_card()],
    };
    for card in tasks.iter_mut().filter(|card| goal && card.reviewer.is_none()) {
        let needed = || exit::usage("--goal needs --assignee or --reviewer");
        card.reviewer = Some(card.assignee.clone().ok_or_else(needed)?);
    }
    let created = CreateCards {
        board: kanban.board.clone(),
        tasks,
        cwd: std::env::current_dir().ok(),
        env: Some(kanban.daemon.env()),
        request_id: request_id(),
        ..CreateCards::default()
    };
    let created = kanban.daemon.call(created).await?;
    if !kanban.app.json {
        return kanban.print_changed("Created", &created);
    }
    created.notes.iter().for_each(|note| note!("note: {note}"));
    if file.is_some() { output::json(&created.tasks) } else { output::json(&created.tasks.first()) }
}

impl Args {
    fn into_card(self) -> NewCard {
        let (workspace_kind, workspace_path) = self.workspace.map(|it| (it.0, it.1)).unzip();
        NewCard {
            title: self.title.unwrap_or_default(),
            body: self.body,
            assignee: self.assignee,
            parents: Some(self.parents),
            after: None,
            workspace_kind,
            workspace_path: workspace_path.flatten(),
            branch_name: self.branch,
            project_id: self.project,
            tenant: self.tenant,
            priority: self.priority,
            initial_status: self.triage.then_some(CardStatus::Triage).or(self.initial_status),
            idempotency_key: self.idempotency_key,
            max_runtime_seconds: self.max_runtime,
            created_by: Some(self.created_by),
            skills: Some(self.skills),
            max_retries: self.max_retries,
            max_iterations: self.max_iterations,
            model: self.model,
            provider: self.provider,
            check: self.check,
            setup: self.setup,
            budget: self.budget,
            reviewer: self.reviewer,
            agent: self.agent,
            toolsets: self.toolsets.as_deref().map(session_options::names),
        }
    }
}
