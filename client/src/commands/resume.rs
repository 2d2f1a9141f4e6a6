//! `hermes resume`

use anyhow::{Result, bail};
use futures_util::future::join_all;
use hermes_proto::budget::Budget;
use hermes_proto::error::Kind;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{IdKind, Resolve, Resolved, ResumeSession, ResumeSubagent, Resumed};
use hermes_proto::subagent::{PauseCause, Status, Subagent};

use crate::app::App;
use crate::daemon::{self, Daemon, request_id};
use crate::exit;
use crate::view::format;

#[derive(clap::Args)]
pub struct Args {
    /// A paused or ended subagent, a delegation with paused subagents, or a session
    #[arg(required_unless_present = "all")]
    id: Option<String>,
    /// What it should do next
    message: Vec<String>,
    /// New totals, such as usd=10: for a subagent's own budget if it has one, else for its session's
    #[arg(long, value_name = "LIMITS", conflicts_with = "all", allow_hyphen_values = true)]
    budget: Option<Budget>,
    /// Set everything that is paused going
    #[arg(long, conflicts_with = "id")]
    all: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = Daemon::open(app.home()?).await?;
    let message = (!args.message.is_empty()).then(|| args.message.join(" "));
    let outcomes = match args.id {
        Some(id) => resume(&daemon, id, message, args.budget).await?,
        None => {
            let sessions = daemon.live_sessions().await?.into_iter();
            join_all(sessions.map(|live| daemon.resume_session(live.session_id, None))).await
        }
    };
    let (done, mut errors) = exit::partition(outcomes);
    // Among all sessions, one with nothing paused is no mistake.
    errors.retain(|error| !args.all || daemon::kind(error) != Some(Kind::WrongState));
    let resumed: Vec<AgentId> = done.into_iter().flat_map(|done| done.resumed).collect();
    if !resumed.is_empty() || errors.is_empty() {
        app.print(&Resumed { resumed }, |Resumed { resumed }| match resumed.len() {
            0 if args.budget.is_some() => outln!("The budget is set; nothing was paused."),
            0 => outln!("Nothing was paused."),
            _ => outln!("Resumed {}.", format::some_of(resumed)),
        })?;
    }
    exit::all_of(errors)
}

async fn resume(
    daemon: &Daemon,
    id: String,
    message: Option<String>,
    budget: Option<Budget>,
) -> Result<Vec<Result<Resumed>>> {
    let target = daemon.call(Resolve { id }).await?;
    if budget.is_some() {
        return raise(daemon, target, message, budget).await;
    }
    let agents = match target.kind {
        IdKind::Session => {
            return Ok(vec![daemon.resume_session(target.session_id, message).await]);
        }
        IdKind::Subagent => vec![target.id.into()],
        IdKind::Delegation => {
            let members = daemon.members(&target, false).await?.into_iter();
            let paused = members.filter(|member| member.status == Status::Paused);
            paused.map(|member| member.subagent_id).collect()
        }
    };
    let resume = |agent| daemon.resume_subagent(agent, message.clone(), request_id());
    Ok(join_all(agents.into_iter().map(resume)).await)
}

/// Raises the budget that holds the target back, which need not be its own.
async fn raise(
    daemon: &Daemon,
    target: Resolved,
    message: Option<String>,
    budget: Option<Budget>,
) -> Result<Vec<Result<Resumed>>> {
    let mut members = Vec::new();
    if target.kind != IdKind::Session {
        members = daemon.members(&target, false).await?;
    }
    if target.kind == IdKind::Delegation {
        members.retain(|member| matches!(member.status, Status::Paused | Status::BudgetExhausted));
    }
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
    let (mut outcomes, env) = (Vec::new(), Some(daemon.env()));
    if members.is_empty() || !members.iter().all(has_own) {
        let lifts = budget.is_some_and(|budget| budget != budget.in_force());
        if lifts && target.kind != IdKind::Session {
            let command = daemon.hint(format!("resume {} --budget …", target.session_id));
            bail!("that would lift a limit of the whole session; if you mean to, run `{command}`");
        }
        let message = message.clone().filter(|_| target.kind == IdKind::Session);
        let (session_id, env, request_id) = (target.session_id, env.clone(), request_id());
        let resume = ResumeSession { session_id, message, budget, env, request_id };
        outcomes.push(Ok(daemon.call(resume).await?));
    }
    // Those that were only paused have just been set going.
    members.retain(|member| has_own(member) || message.is_some() || !member.status.is_live());
    for member in members {
        let (budget, message) = (budget.filter(|_| has_own(&member)), message.clone());
        let (subagent_id, env, request_id) = (member.subagent_id, env.clone(), request_id());
        let resume =
            ResumeSubagent { subagent_id, message, budget, session_id: None, env, request_id };
        outcomes.push(daemon.call(resume).await);
    }
    Ok(outcomes)
}
