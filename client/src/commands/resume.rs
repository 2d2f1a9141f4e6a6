//! `hermes resume`

use anyhow::{Result, bail};
use futures_util::future::join_all;
use hermes_proto::budget::Budget;
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{IdKind, Resolve, Resolved, ResumeSession, ResumeSubagent, Resumed};
use hermes_proto::subagent::{PauseCause, Status, Subagent};
use serde::Serialize;

use crate::app::App;
use crate::daemon::{self, Daemon, request_id};
use crate::exit;
use crate::view::format;

#[derive(clap::Args)]
pub struct Args {
    /// A paused or ended subagent, a delegation, or a session
    #[arg(required_unless_present = "all")]
    id: Option<String>,
    /// What it should do next
    message: Vec<String>,
    /// New totals, such as usd=10: for a subagent's own budget if it has one, else for its session's
    #[arg(long, value_name = "LIMITS", conflicts_with = "all", allow_hyphen_values = true)]
    budget: Option<Budget>,
    /// Replace the task's check; of a delegation, that of each subagent that did not succeed
    #[arg(long, value_name = "COMMAND", conflicts_with = "all")]
    check: Option<String>,
    /// Replace the task's setup in the same way, and run it first
    #[arg(long, value_name = "COMMAND", conflicts_with = "all")]
    setup: Option<String>,
    /// Set everything that is paused going
    #[arg(long, conflicts_with = "id")]
    all: bool,
}

#[derive(Default, Serialize)]
struct ResumeOutcome {
    resumed: Vec<AgentId>,
    /// The agents that were sent the message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messaged: Vec<AgentId>,
}

impl ResumeOutcome {
    fn new(Resumed { resumed }: Resumed, agent: AgentId, message: &Option<String>) -> Self {
        Self { resumed, messaged: Vec::from_iter(message.is_some().then_some(agent)) }
    }
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = Daemon::open(app.home()?).await?;
    let message = (!args.message.is_empty()).then(|| args.message.join(" "));
    let outcomes = match args.id {
        Some(ref id) if args.check.is_some() || args.setup.is_some() => {
            with_commands(&daemon, id, message, &args).await?
        }
        Some(id) => resume(&daemon, id, message, args.budget).await?,
        None => {
            let sessions = daemon.live_sessions().await?.into_iter();
            join_all(sessions.map(|live| session(&daemon, live.session_id, None, None))).await
        }
    };
    let (each, mut errors) = exit::partition(outcomes);
    // Among all sessions, one with nothing paused is no mistake.
    errors.retain(|error| !args.all || daemon::kind(error) != Some(Kind::WrongState));
    let mut done = ResumeOutcome::default();
    for ResumeOutcome { resumed, messaged } in each {
        done.resumed.extend(resumed);
        done.messaged.extend(messaged);
    }
    let did_nothing = done.resumed.is_empty() && done.messaged.is_empty();
    if !did_nothing || errors.is_empty() {
        app.print(&done, |ResumeOutcome { resumed, messaged }| {
            match (resumed.is_empty(), args.budget) {
                (false, _) => outln!("Resumed {}.", format::short_list(resumed)),
                (true, Some(_)) => outln!("The budget is set; nothing was paused."),
                (true, None) if did_nothing => outln!("Nothing was paused."),
                (true, None) => {}
            }
            if let Some(first) = messaged.first() {
                let (all, follow) =
                    (format::short_list(messaged), daemon.hint(format!("logs -f {first}")));
                outln!("Sent the message to {all}; `{follow}` shows what comes of it.");
            }
        })?;
    }
    exit::all_of(errors)
}

async fn resume(
    daemon: &Daemon,
    id: String,
    message: Option<String>,
    budget: Option<Budget>,
) -> Result<Vec<Result<ResumeOutcome>>> {
    let target = daemon.call(Resolve { id }).await?;
    if target.kind == IdKind::Session {
        return Ok(vec![session(daemon, target.session_id, message, budget).await]);
    }
    let mut members = daemon.members(&target, false).await?;
    if target.kind == IdKind::Delegation && message.is_none() {
        if members.iter().all(|member| member.status == Status::Completed) {
            bail!("all subagents of {} have completed; give them a message to work on", target.id);
        }
        members.retain(|member| match member.status {
            Status::Paused | Status::BudgetExhausted => true,
            status => budget.is_none() && !status.is_live() && status != Status::Completed,
        });
    }
    // A task that was skipped must find its predecessors running again, or it would not wait for them.
    members.sort_by_key(|member| member.status == Status::Skipped);
    if budget.is_some() {
        return raise(daemon, target, members, message, budget).await;
    }
    let mut outcomes = Vec::new();
    for member in members {
        outcomes.push(subagent(daemon, member.subagent_id, &message, None).await);
    }
    Ok(outcomes)
}

async fn session(
    daemon: &Daemon,
    session_id: SessionId,
    message: Option<String>,
    budget: Option<Budget>,
) -> Result<ResumeOutcome> {
    let (root, env, request_id) = (session_id.root(), Some(daemon.env()), request_id());
    let resume = ResumeSession { session_id, message: message.clone(), budget, env, request_id };
    Ok(ResumeOutcome::new(daemon.call(resume).await?, root, &message))
}

async fn subagent(
    daemon: &Daemon,
    subagent_id: AgentId,
    message: &Option<String>,
    budget: Option<Budget>,
) -> Result<ResumeOutcome> {
    let resume = ResumeSubagent {
        subagent_id: subagent_id.clone(),
        message: message.clone(),
        budget,
        env: Some(daemon.env()),
        request_id: request_id(),
        ..ResumeSubagent::default()
    };
    Ok(ResumeOutcome::new(daemon.call(resume).await?, subagent_id, message))
}

async fn with_commands(
    daemon: &Daemon,
    id: &str,
    message: Option<String>,
    args: &Args,
) -> Result<Vec<Result<ResumeOutcome>>> {
    let target = daemon.call(Resolve { id: id.into() }).await?;
    if target.kind == IdKind::Session {
        bail!("--check and --setup belong to a task; name a subagent or a delegation");
    }
    let (mut members, mut outcomes) = (daemon.members(&target, false).await?, Vec::new());
    // A skipped task has not tried its own check or setup yet, and is resumed with its predecessor.
    members.retain(|member| {
        target.kind == IdKind::Subagent
            || !matches!(member.status, Status::Completed | Status::Skipped)
    });
    for Subagent { subagent_id, .. } in members {
        let resume = ResumeSubagent {
            card: None,
            subagent_id: subagent_id.clone(),
            message: message.clone(),
            references: None,
            budget: args.budget,
            check: args.check.clone(),
            setup: args.setup.clone(),
            session_id: None,
            env: Some(daemon.env()),
            request_id: request_id(),
        };
        outcomes.push(
            daemon
                .call(resume)
                .await
                .map(|resumed| ResumeOutcome::new(resumed, subagent_id, &message)),
        );
    }
    Ok(outcomes)
}

/// Raises the budget that holds the members back, which need not be their own.
async fn raise(
    daemon: &Daemon,
    target: Resolved,
    mut members: Vec<Subagent>,
    message: Option<String>,
    budget: Option<Budget>,
) -> Result<Vec<Result<ResumeOutcome>>> {
    let has_own = |member: &Subagent| {
        let cause = member.pause.as_ref().map(|pause| pause.cause);
        member.budget.is_some() && cause != Some(PauseCause::Budget)
    };
    let ran_out_above =
        |member: &&Subagent| member.status == Status::BudgetExhausted && member.budget.is_none();
    if let Some(Subagent { subagent_id, parent_id, .. }) = members.iter().find(ran_out_above) {
        bail!(
            "{subagent_id} has no budget of its own; raise the one above it, starting at {parent_id}"
        );
    }
    let mut outcomes = Vec::new();
    if members.is_empty() || !members.iter().all(has_own) {
        if budget.is_some_and(|budget| budget != budget.in_force()) {
            let command = daemon.hint(format!("resume {} --budget …", target.session_id));
            bail!("that would lift a limit of the whole session; if you mean to, run `{command}`");
        }
        outcomes.push(Ok(session(daemon, target.session_id, None, budget).await?));
    }
    // Members that were only paused have just been resumed with the session.
    members.retain(|member| has_own(member) || message.is_some() || !member.status.is_live());
    for member in members {
        let budget = budget.filter(|_| has_own(&member));
        outcomes.push(subagent(daemon, member.subagent_id, &message, budget).await);
    }
    Ok(outcomes)
}
