//! Skills and custom commands in a chat, from the folder that its session works in.

use std::path::PathBuf;

use anyhow::Result;
use hermes_home::project::Project;
use hermes_home::slash::{FrontDoor, Invocation};
use hermes_proto::methods::{Expand, GetSession};
use hermes_proto::text::one_line;

use super::markup::literal;
use super::update::UpdateHandler;

const MAX_LISTED: usize = 30;

/// Sends the prompt that the line stands for. False if nothing has its name.
pub async fn run(handler: &mut UpdateHandler<'_>, invocation: &Invocation) -> Result<bool> {
    let (name, folder) = (invocation.name.clone(), folder(handler).await?);
    let is_known = move |project: &Project| project.has_command(&name);
    // Only the session knows which MCP servers it has.
    let may_be_prompt = invocation.name.contains(':') || invocation.name.starts_with("mcp__");
    if !may_be_prompt && !handler.gateway.api.read_project(folder, is_known).await? {
        return Ok(false);
    }
    let session_id = handler.session().await?;
    let env = handler.caller().chat_environment(&session_id).await?;
    let (name, arguments) = (invocation.name.clone(), Some(invocation.arguments.clone()));
    let expanded = handler.caller().call(Expand { session_id, name, arguments, env }).await?;
    let Some(text) = expanded.text else { return Ok(false) };
    for warning in &expanded.warnings {
        handler.send_text(format!("⚠️ {}", literal(warning)));
    }
    handler.message(text, expanded.tool_rules).await?;
    Ok(true)
}

/// The lines that `/help` adds for them.
pub async fn help(handler: &UpdateHandler<'_>) -> String {
    let Ok(folder) = folder(handler).await else { return String::new() };
    let menu = handler.gateway.api.read_project(folder, |project| project.menu(FrontDoor::Gateway));
    let lines = menu.await.unwrap_or_default().into_iter().take(MAX_LISTED).map(|entry| {
        let line = format!("/{} {}", entry.name, entry.argument_hint);
        format!("\n{}: {}", literal(line.trim_end()), literal(&one_line(&entry.description, 60)))
    });
    lines.collect()
}

async fn folder(handler: &UpdateHandler<'_>) -> Result<PathBuf> {
    Ok(match handler.chat.session.clone() {
        Some(session_id) => handler.caller().call(GetSession { session_id }).await?.session.cwd,
        None => handler.gateway.api.unattended_session(handler.chat.target.platform.as_str())?.cwd,
    })
}
