//! The slash commands that an editor offers. They act at once, and no model sees them.

use agent_client_protocol_schema::v1 as acp;
use anyhow::{Context, Result};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{ListSubagents, Steer, StopSession};

use crate::commands::stop;
use crate::daemon::{Daemon, request_id};
use crate::view::format;
use crate::view::markdown::fenced;
use crate::view::tree::Tree;

/// Name, arguments and purpose.
const COMMANDS: &[(&str, Option<&str>, &str)] = &[
    ("agents", None, "Show this session's subagents"),
    ("steer", Some("ID MESSAGE"), "Correct a subagent"),
    ("stop", Some("[ID…]"), "Stop subagents, or all the work here"),
];

const TREE_WIDTH: usize = 110;

pub fn available() -> acp::SessionUpdate {
    let commands = COMMANDS.iter().map(|&(name, hint, purpose)| {
        let input = hint.map(acp::UnstructuredCommandInput::new);
        acp::AvailableCommand::new(name, purpose)
            .input(input.map(acp::AvailableCommandInput::Unstructured))
    });
    acp::SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(
        commands.collect(),
    ))
}

/// What to tell the person, or none if the text is no command.
pub async fn run(daemon: &Daemon, session: &SessionId, text: &str) -> Option<String> {
    let (name, arguments) = crate::chat::parse_command(text)?;
    let said = match name {
        "agents" => agents(daemon, session).await,
        "steer" => steer(daemon, session, arguments).await,
        "stop" => stop(daemon, session, arguments).await,
        _ => return None,
    };
    Some(said.unwrap_or_else(|error| format!("/{name} failed: {error:#}")))
}

async fn agents(daemon: &Daemon, session: &SessionId) -> Result<String> {
    let (session_id, all) = (Some(session.clone()), Some(true));
    let mut tree = Tree::default();
    tree.extend(daemon.subagents(ListSubagents { session_id, all, ..Default::default() }).await?);
    let rows: String =
        tree.rows(|_| true).iter().map(|row| format!("{}\n", row.line(TREE_WIDTH))).collect();
    Ok(if rows.is_empty() { "This session has no subagents.".into() } else { fenced(&rows) })
}

async fn steer(daemon: &Daemon, session: &SessionId, arguments: &str) -> Result<String> {
    let (id, message) =
        arguments.split_once(char::is_whitespace).context("type /steer ID MESSAGE")?;
    let steer = Steer {
        subagent_id: id.into(),
        message: message.trim().into(),
        session_id: Some(session.clone()),
        request_id: request_id(),
    };
    Ok(format!("Queued for {}.", daemon.call(steer).await?.subagent_id))
}

async fn stop(daemon: &Daemon, session: &SessionId, ids: &str) -> Result<String> {
    let (mut stopped, mut said) = (Vec::new(), Vec::new());
    if ids.is_empty() {
        stopped = daemon.call(StopSession { session_id: session.clone() }).await?.stopped;
    }
    // A mistyped id keeps no other running.
    for id in ids.split_whitespace() {
        match stop::stop(daemon, id, &Some(session.clone())).await {
            Ok(done) => stopped.extend(done.stopped),
            Err(error) => said.push(format!("/stop failed: {error:#}")),
        }
    }
    if !stopped.is_empty() {
        said.push(format!("Stopped {}.", format::some_of(&stopped)));
    } else if said.is_empty() {
        said.push("Stopped; no subagent was running.".into());
    }
    Ok(said.join("\n\n"))
}
