//! Skills and custom commands, as the chat, a one-shot and an editor offer them.

use std::path::Path;

use anyhow::Result;
use hermes_home::config::Settings;
use hermes_home::project::{MenuEntry, Project};
use hermes_home::slash::{FrontDoor, Invocation};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Expand, Expanded};
use hermes_proto::tool_rule::ToolRule;

use crate::daemon::Daemon;

/// The prompt that `/NAME ARGUMENTS` stands for.
pub struct ExpandedPrompt {
    pub text: String,
    pub tool_rules: Vec<ToolRule>,
    pub warnings: Vec<String>,
}

/// None if the line is an ordinary message, or if no skill or command has its name.
pub async fn expand(
    daemon: &Daemon,
    session: &SessionId,
    line: &str,
) -> Result<Option<ExpandedPrompt>> {
    let Some(typed) = FrontDoor::Chat.parse(line).filter(|typed| !typed.name.is_empty()) else {
        return Ok(None);
    };
    let (session_id, arguments, env) = (session.clone(), Some(typed.arguments), Some(daemon.env()));
    let Expanded { text, tool_rules, warnings } =
        daemon.call(Expand { session_id, name: typed.name, arguments, env }).await?;
    Ok(text.map(|text| ExpandedPrompt { text, tool_rules, warnings }))
}

/// Those of a session in `folder`. There are none while the config is broken.
pub fn menu(daemon: &Daemon, folder: &Path, front_door: FrontDoor) -> Vec<MenuEntry> {
    let Ok(settings) = Settings::load(daemon.home(), &daemon.env()) else { return Vec::new() };
    Project::of(daemon.home(), &settings.config, folder).menu(front_door)
}

/// Whether the project or the profile has its own command in place of this built-in one.
pub fn replaces(daemon: &Daemon, folder: &Path, typed: &Invocation) -> bool {
    typed.spec.is_some()
        && typed.may_be_custom()
        && menu(daemon, folder, FrontDoor::Chat).iter().any(|entry| entry.name == typed.name)
}
