//! The slash commands that an editor offers. They act at once, and the model never sees them.

use std::path::Path;

use agent_client_protocol_schema::v1 as acp;
use anyhow::Result;
use hermes_home::slash::{FrontDoor, SlashCommand};
use hermes_proto::ids::SessionId;

use crate::chat::slash::{inspect, subagents};
use crate::custom_commands;
use crate::daemon::Daemon;
use crate::sanitize;
use crate::view::markdown::fenced;
use crate::view::{changes, format};

const TREE_WIDTH: usize = 110;

pub fn available(daemon: &Daemon, folder: &Path) -> acp::SessionUpdate {
    let custom = custom_commands::menu(daemon, folder, FrontDoor::Acp);
    let built_in =
        FrontDoor::Acp.menu().filter(|spec| custom.iter().all(|it| it.name != spec.name));
    let commands = built_in.map(|spec| {
        let hint = Some(spec.argument_hint).filter(|hint| !hint.is_empty());
        let input = hint.map(acp::UnstructuredCommandInput::new);
        acp::AvailableCommand::new(spec.name, spec.description)
            .input(input.map(acp::AvailableCommandInput::Unstructured))
    });
    let custom = custom.iter().cloned().map(|entry| {
        let hint = Some(entry.argument_hint).filter(|hint| !hint.is_empty());
        let input =
            acp::UnstructuredCommandInput::new(hint.unwrap_or_else(|| "[ARGUMENTS]".into()));
        acp::AvailableCommand::new(entry.name, entry.description)
            .input(Some(acp::AvailableCommandInput::Unstructured(input)))
    });
    acp::SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(
        commands.chain(custom).collect(),
    ))
}

/// Whether the project has its own command in place of the built-in one that `text` names.
pub fn is_replaced(daemon: &Daemon, folder: &Path, text: &str) -> bool {
    FrontDoor::Acp.parse(text).is_some_and(|it| custom_commands::replaces(daemon, folder, &it))
}

/// Runs the command and returns its output. Returns `None` if the text is no command that ACP
/// offers.
pub async fn run(daemon: &Daemon, session: &SessionId, text: &str) -> Option<String> {
    let invocation = FrontDoor::Acp.parse(text)?;
    let (name, arguments) = (&invocation.name, &invocation.arguments);
    let output = match invocation.command()? {
        SlashCommand::Agents => agents(daemon, session).await,
        SlashCommand::Steer => subagents::steer(daemon, session, arguments).await,
        SlashCommand::Stop => Ok(stop(daemon, session, arguments).await),
        SlashCommand::Diff => diff(daemon, session).await,
        SlashCommand::Context => inspect::context(daemon, session).await.map(|report| {
            let rows = inspect::context_lines(&report, TREE_WIDTH);
            fenced(&String::from_iter(rows.iter().map(|row| format!("{row}\n"))))
        }),
        SlashCommand::Review => inspect::review(daemon, session, arguments)
            .await
            .map(|id| format!("{id} reviews the changes, and cannot change a file.")),
        _ => return None,
    };
    Some(output.unwrap_or_else(|error| format!("/{name} failed: {error:#}")))
}

async fn agents(daemon: &Daemon, session: &SessionId) -> Result<String> {
    let rows = subagents::tree(daemon, session, TREE_WIDTH).await?;
    let rows = String::from_iter(rows.iter().map(|row| format!("{row}\n")));
    Ok(if rows.is_empty() { subagents::NO_SUBAGENTS.into() } else { fenced(&rows) })
}

async fn diff(daemon: &Daemon, session: &SessionId) -> Result<String> {
    let diff = inspect::diff(daemon, session).await?;
    let mut output = Vec::new();
    for part in diff.parts.iter().filter(|part| !part.files.is_empty()) {
        output.extend(part.goal.is_some().then(|| format!("In the worktree of {}:", part.id)));
        output.push(fenced(&Vec::from_iter(part.files.iter().map(changes::row)).join("\n")));
        // The language goes after the opening fence, which is the first line.
        output.push(fenced(&sanitize::text(&part.patch)).replacen('\n', "diff\n", 1));
    }
    output.extend(output.is_empty().then(|| inspect::NO_CHANGES.into()));
    output.extend(diff.truncated.then(|| "Some patches were left out, past 2 MiB in all.".into()));
    output.extend(diff.notes);
    Ok(output.join("\n\n"))
}

async fn stop(daemon: &Daemon, session: &SessionId, ids: &str) -> String {
    let (stopped, errors) = subagents::stop(daemon, session, ids).await;
    let mut output = Vec::from_iter(errors.iter().map(|error| format!("/stop failed: {error:#}")));
    if !stopped.is_empty() {
        output.push(format!("Stopped {}.", format::short_list(&stopped)));
    } else if output.is_empty() {
        output.push("Stopped; no subagent was running.".into());
    }
    output.join("\n\n")
}
