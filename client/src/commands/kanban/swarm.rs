//! `hermes kanban swarm`

use anyhow::{Result, bail, ensure};
use hermes_proto::budget::Budget;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::NewCard;
use hermes_proto::methods::CreateCards;
use hermes_proto::text::one_line;
use serde_json::json;

use super::Kanban;
use super::create::{Workspace, workspace};
use crate::daemon::request_id;
use crate::exit;

const WORKER: &str = "Other agents do other parts of the goal below at the same time, so do only \
yours. Put all that you have found or made into your report, which a verifier reads.";
const VERIFIER: &str = "Check the results of the cards that this one comes after against the goal \
below, and do not take their word for it. If they suffice, say in your report what you checked. If not, \
call kanban_block and say exactly what is missing.";
const SYNTHESIZER: &str = "The results of the cards that this one comes after have been verified. \
Combine them into the final result for the goal below.";

#[derive(clap::Args)]
#[command(
    after_help = "The verifier blocks its card if the work falls short, and the synthesizer \
    then waits.\n\nExample:\n  hermes kanban swarm \"choose a queue\" --worker \"coder:try NATS\" \
    --worker \"coder:try Redis\" \\\n    --verifier critic --synthesizer writer"
)]
pub struct Args {
    /// What the whole swarm is for
    goal: String,
    /// One of the cards that run side by side; may be repeated
    #[arg(long = "worker", value_name = "PROFILE:TITLE[:SKILL,SKILL]", required = true, value_parser = worker)]
    workers: Vec<Worker>,
    /// The profile that checks the workers' results
    #[arg(long, value_name = "PROFILE")]
    verifier: String,
    /// The profile that combines them
    #[arg(long, value_name = "PROFILE")]
    synthesizer: String,
    /// `scratch` (the default), `worktree`, `worktree:PROJECT` or `dir:PATH`
    #[arg(long, value_name = "KIND", value_parser = workspace)]
    workspace: Option<Workspace>,
    /// The most that the whole swarm may spend; its cards then run one at a time
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    budget: Option<Budget>,
    /// A label to filter by
    #[arg(long)]
    tenant: Option<String>,
    /// The highest starts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i64>,
    /// Who is recorded as its author [default: this profile]
    #[arg(long, value_name = "NAME")]
    created_by: Option<String>,
    /// Make no swarm if one with this key exists
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

/// The value of `--worker`.
#[derive(Clone)]
struct Worker {
    profile: String,
    title: String,
    skills: Vec<String>,
}

/// A colon belongs to the title, unless names follow it at once, as in `fix it:tdd,review`.
fn worker(text: &str) -> Result<Worker> {
    let (profile, rest) = text.split_once(':').unwrap_or_default();
    let is_name = |name: &str| {
        name.starts_with(char::is_alphabetic)
            && name.chars().all(|it| it.is_alphanumeric() || "-_./".contains(it))
    };
    let with_skills = rest.rsplit_once(':').filter(|(title, skills)| {
        !title.ends_with(':')
            && !skills.starts_with(' ')
            && skills.split_terminator(',').map(str::trim).all(is_name)
    });
    let (title, skills) = with_skills.unwrap_or((rest, ""));
    let (profile, title) = (profile.trim(), title.trim());
    ensure!(!profile.is_empty() && !title.is_empty(), "expected PROFILE:TITLE[:SKILL,SKILL]");
    let skills = skills.split_terminator(',').map(|skill| skill.trim().to_owned()).collect();
    Ok(Worker { profile: profile.into(), title: title.into(), skills })
}

pub async fn run(args: Args, kanban: &Kanban<'_>) -> Result<()> {
    if [&args.goal, &args.verifier, &args.synthesizer].iter().any(|it| it.trim().is_empty()) {
        return Err(exit::usage("the goal, --verifier and --synthesizer must not be empty"));
    }
    let create = CreateCards {
        board: kanban.board.clone(),
        tasks: args.cards(&kanban.profile),
        cwd: std::env::current_dir().ok(),
        env: Some(kanban.daemon.env()),
        grouped: Some(true),
        request_id: request_id(),
        ..CreateCards::default()
    };
    let made = kanban.daemon.call(create).await?;
    let ids = Vec::from_iter(made.tasks.iter().map(|card| card.id.clone()));
    let [root, workers @ .., verifier, synthesizer] = &ids[..] else {
        bail!("a card that is no swarm has this --idempotency-key; choose another");
    };
    made.notes.iter().for_each(|note| note!("note: {note}"));
    let swarm = json!({
        "root_id": root, "worker_ids": workers, "verifier_id": verifier, "synthesizer_id": synthesizer,
    });
    kanban.app.print(&swarm, |_| {
        let workers = Vec::from_iter(workers.iter().map(CardId::as_str)).join(", ");
        outln!("Swarm root: {root}\nWorkers: {workers}");
        outln!("Verifier: {verifier}\nSynthesizer: {synthesizer}");
    })
}

impl Args {
    /// The root, the workers, the verifier and the synthesizer, in that order.
    fn cards(&self, profile: &str) -> Vec<NewCard> {
        let (goal, count) = (self.goal.trim(), self.workers.len());
        let shared = NewCard {
            tenant: self.tenant.clone(),
            priority: self.priority,
            created_by: self.created_by.clone().or_else(|| Some(profile.into())),
            ..NewCard::default()
        };
        let card = |title: &str, role: &str, assignee: &str, after: Vec<usize>| NewCard {
            title: title.into(),
            body: Some(format!("{role}\n\nThe goal:\n{goal}")),
            assignee: Some(assignee.trim().into()),
            after: Some(after),
            workspace_kind: self.workspace.as_ref().map(|it| it.0),
            workspace_path: self.workspace.as_ref().and_then(|it| it.1.clone()),
            ..shared.clone()
        };
        let mut cards = vec![NewCard {
            title: format!("Swarm: {}", one_line(goal, 80)),
            body: Some(goal.into()),
            assignee: Some(profile.into()),
            budget: self.budget,
            idempotency_key: self.idempotency_key.clone(),
            ..shared.clone()
        }];
        cards.extend(self.workers.iter().map(|worker| NewCard {
            skills: Some(worker.skills.clone()),
            ..card(&worker.title, WORKER, &worker.profile, vec![0])
        }));
        cards.push(card("Verify swarm outputs", VERIFIER, &self.verifier, (1..=count).collect()));
        // It comes after the workers too, so that it is given their reports.
        let after = (1..=count + 1).collect();
        cards.push(card("Synthesize swarm outputs", SYNTHESIZER, &self.synthesizer, after));
        cards
    }
}
