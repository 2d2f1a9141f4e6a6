//! `hermes list`

use std::collections::{BTreeSet, HashMap};
use std::io::IsTerminal;

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{ListSubagents, SubagentPage};
use hermes_proto::subagent::Subagent;
use hermes_proto::text::one_line;

use crate::app::App;
use crate::output;
use crate::view::tree::{SubagentTree, TreeRow};
use crate::view::{format, live};

/// The width of the columns before the goal.
const FIXED_WIDTH: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// Include subagents that have ended
    #[arg(short, long)]
    all: bool,
    /// Only this session's
    #[arg(long)]
    session: Option<SessionId>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let query =
        ListSubagents { session_id: args.session, all: Some(args.all), ..Default::default() };
    let subagents = daemon.subagents(query).await?;
    if app.json {
        let mut page = serde_json::to_value(SubagentPage { subagents, next_cursor: None })?;
        daemon.disk_full().into_iter().for_each(|problem| page["disk_full"] = problem.into());
        return output::json(&page);
    }
    daemon.disk_full().iter().for_each(|problem| outln!("Warning: {problem}."));
    match (subagents.is_empty(), args.all) {
        (true, true) => outln!("No subagents."),
        (true, false) => {
            outln!("No live subagents; `{}` shows ended ones.", daemon.hint("list --all"))
        }
        (false, _) => print_trees(subagents),
    }
    Ok(())
}

/// Prints one tree for each session.
pub fn print_trees(subagents: Vec<Subagent>) {
    let (mut order, mut trees) = (Vec::new(), HashMap::<SessionId, SubagentTree>::new());
    for subagent in subagents {
        let tree = trees.entry(subagent.session_id.clone()).or_insert_with(|| {
            order.push(subagent.session_id.clone());
            SubagentTree::default()
        });
        tree.extend([subagent]);
    }
    let columns = if std::io::stdout().is_terminal() { live::size().0 } else { 200 };
    let room = columns.saturating_sub(FIXED_WIDTH).max(30);
    let rows = order.iter().flat_map(|session| {
        let mut heading: [String; 6] = Default::default();
        heading[0] = session.to_string();
        let rows = trees[session].rows(|_| true).into_iter().map(|row| cells(&row, room));
        std::iter::once(heading).chain(rows)
    });
    output::table(["ID", "STATUS", "TIME", "TOKENS", "COST", "GOAL"], rows);
    // Reasons are repeated in full, because the table cuts off their end, which says what to do.
    let pauses = order.iter().flat_map(|session| trees[session].all()).flat_map(|each| &each.pause);
    let reasons = BTreeSet::from_iter(pauses.map(|pause| &pause.reason));
    reasons.iter().for_each(|reason| outln!("Paused: {}", one_line(reason, 1000)));
}

fn cells(TreeRow { branch, subagent, running_seconds }: &TreeRow, room: usize) -> [String; 6] {
    let reason = subagent.pause.as_ref().map(|pause| &pause.reason);
    let goal = match reason.or(subagent.activity.as_ref()) {
        Some(doing) => format!("{} · {doing}", one_line(&subagent.goal, room / 2)),
        None => subagent.goal.clone(),
    };
    [
        format!("{branch}{}", subagent.subagent_id),
        subagent.status.to_string(),
        format::duration(*running_seconds),
        format::tokens(subagent.tokens),
        subagent.tokens.cost().unwrap_or("-".into()),
        one_line(&goal, room),
    ]
}
