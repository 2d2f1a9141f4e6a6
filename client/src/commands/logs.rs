//! `hermes logs`

use std::collections::HashSet;

use anyhow::Result;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{GetEvents, IdKind, PROCESS_PREFIX, Resolve};

use crate::app::App;
use crate::output;
use crate::view::{log, tree};
use crate::watch::{ProgressDetail, Watcher};

#[derive(clap::Args)]
pub struct Args {
    /// A subagent, a delegation, a session or a background process
    id: String,
    /// Go on until its work ends
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    if args.id.trim().starts_with(PROCESS_PREFIX) {
        return super::ps::print_log(&daemon, args.id, args.follow, app).await;
    }
    let target = daemon.call(Resolve { id: args.id }).await?;
    let agents = daemon.agents_of(&target).await?;
    let members: HashSet<&AgentId> = agents.iter().collect();
    let print = |event: &Event| {
        if target.kind != IdKind::Session && !members.contains(tree::subject(event)) {
            return Ok(());
        }
        if app.json {
            return output::json(event);
        }
        if let Some(entry) = log::entry(event, target.kind != IdKind::Subagent) {
            outln!("{entry}");
        }
        Ok(())
    };

    // The live agents are read before the history, so that each ending is either in the history or
    // still to come.
    let live = if args.follow { daemon.live_agents_of(&target).await? } else { Vec::new() };
    let mut pending: HashSet<AgentId> = live.into_iter().collect();
    let mut query = GetEvents {
        session_id: target.session_id.clone(),
        agent_id: (target.kind == IdKind::Subagent).then(|| target.id.as_str().into()),
        ..Default::default()
    };
    let mut ended = HashSet::new();
    let seq = loop {
        let page = daemon.call(query.clone()).await?;
        for event in &page.events {
            print(event)?;
            track(&mut ended, event);
        }
        if !page.more || output::is_closed() {
            break page.last_seq;
        }
        query.after_seq = Some(page.last_seq);
    };
    pending.retain(|agent| !ended.contains(agent));
    if pending.is_empty() {
        return Ok(());
    }

    let mut watch = Watcher::new(&daemon, ProgressDetail::Silent, None);
    watch.follow(&target.session_id, &agents, seq).await?;
    watch.catch_up(&target.session_id).await?;
    while !pending.is_empty() && !output::is_closed() {
        let event = watch.next().await?;
        print(&event)?;
        if is_ending(&event) {
            pending.remove(tree::subject(&event));
        }
    }
    Ok(())
}

/// Updates `ended`, the agents whose latest run is over. A root counts once its session is quiet.
fn track(ended: &mut HashSet<AgentId>, event: &Event) {
    if is_ending(event) {
        ended.insert(tree::subject(event).clone());
    } else if matches!(
        event.body,
        Body::SubagentSpawned { .. }
            | Body::SubagentResumed { .. }
            | Body::MessageQueued { .. }
            | Body::TurnStarted
    ) {
        ended.remove(tree::subject(event));
        ended.remove(&event.session_id.root());
    }
}

fn is_ending(event: &Event) -> bool {
    matches!(event.body, Body::SubagentEnded { .. } | Body::SessionQuiet { .. })
}
