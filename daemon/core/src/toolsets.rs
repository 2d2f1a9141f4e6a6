//! Toolsets: the names by which people and models choose tools, and the rights that follow.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use hermes_proto::subagent::AgentDefinition;
use hermes_proto::text::one_line;

use crate::tool::DELEGATE_TASK;

/// The names of the tools that an agent may call, and `mcp-NAME` for all those of a server.
pub type Rights = BTreeSet<String>;

const TOOLSETS: &[(&str, &[&str])] = &[
    ("terminal", &["terminal", "process"]),
    ("file", &["read_file", "write_file", "patch", "search_files"]),
    ("web", &["web_search", "web_extract"]),
    ("search", &["web_search"]),
    ("skills", &["skills_list", "skill_view", "skill_manage"]),
    ("delegation", &["delegate_task"]),
    ("code_execution", &["execute_code"]),
    ("memory", &["memory"]),
    ("todo", &["todo"]),
    ("clarify", &["clarify"]),
    ("cronjob", &["cronjob"]),
    ("session_search", &["session_search"]),
    ("messaging", &["send_message"]),
    (
        KANBAN,
        &[
            "kanban_show",
            "kanban_list",
            "kanban_create",
            "kanban_complete",
            "kanban_block",
            "kanban_unblock",
            "kanban_comment",
            "kanban_link",
            "kanban_attach",
            "kanban_attachments",
        ],
    ),
];

pub const KANBAN: &str = "kanban";
pub const KANBAN_WORKER: &str = "kanban-worker";
pub const KANBAN_REVIEWER: &str = "kanban-reviewer";

/// The toolsets that the board gives its runs. Nobody else has a use for them.
const OF_RUNS: &[(&str, &str)] = &[
    (
        KANBAN_WORKER,
        "kanban_show kanban_list kanban_create kanban_complete kanban_block kanban_comment \
         kanban_link kanban_attach kanban_attachments kanban_request_review",
    ),
    (
        KANBAN_REVIEWER,
        "kanban_show kanban_complete kanban_request_changes kanban_block kanban_comment read_file \
         search_files terminal process skills_list skill_view",
    ),
];

/// The board's tools that a run's session holds, so that its subagent can be given them.
pub fn of_board_sessions() -> impl Iterator<Item = String> {
    let all = OF_RUNS.iter().flat_map(|(_, tools)| tools.split_whitespace());
    all.filter(|tool| tool.starts_with(KANBAN)).map(str::to_owned)
}

/// Each composite toolset, with the toolsets that it includes.
const COMPOSITES: &[(&str, &str)] = &[
    ("debugging", "terminal web file"),
    ("safe", "web"),
    ("coding", "hermes-acp clarify"),
    ("hermes-acp", "debugging skills todo memory session_search code_execution delegation"),
    ("hermes-api-server", "hermes-acp cronjob"),
    ("hermes-webhook", "web clarify"),
    ("hermes-cli", "coding cronjob"),
    ("all", "hermes-cli messaging"),
];

/// `hermes-PLATFORM` holds what `hermes-cli` holds.
const PLATFORMS: &str = "bluebubbles cron dingtalk discord email feishu gateway homeassistant \
    matrix mattermost qqbot signal slack sms telegram wecom wecom-callback weixin whatsapp yuanbao";

/// Names that a config of the Python program may hold, and that add no tools here.
const EMPTY: &str = "browser computer_use context_engine discord discord_admin feishu_doc \
    feishu_drive homeassistant image_gen no_mcp project spotify tts video video_gen vision \
    x_search yuanbao";

const CHILD_DEFAULT: &[&str] = &["terminal", "file", "web"];
const NEVER_FOR_A_CHILD: &[&str] =
    &["clarify", "memory", "send_message", "execute_code", "cronjob"];

pub const MCP: &str = "mcp-";
pub const NO_MCP: &str = "no_mcp";

/// The parent's MCP servers, unless the task chooses among them or says `no_mcp`.
pub fn inherited_mcp(parent: &Rights, chosen: Option<&[String]>) -> Rights {
    let chooses = names_in(chosen.unwrap_or_default()).any(|name| is_mcp(name) || name == NO_MCP);
    parent.iter().filter(|right| is_mcp(right) && !chooses).cloned().collect()
}

/// The right to a session's own MCP server. It never grants the profile's server of the same name.
pub fn own_mcp_right(server: &str) -> String {
    mcp_right(&format!("session:{server}"))
}

/// The toolset of a server, which is also the right to call its tools.
pub fn mcp_right(server: &str) -> String {
    format!("{MCP}{server}")
}

pub fn is_mcp(name: &str) -> bool {
    name.starts_with(MCP)
}

pub fn names_in(toolsets: &[impl AsRef<str>]) -> impl Iterator<Item = &str> {
    let names = toolsets.iter().flat_map(|item| item.as_ref().split(',')).map(str::trim);
    names.filter(|name| !name.is_empty())
}

/// The rights of a subagent, which lie within its parent's. Only its role gives it `delegate_task`.
pub fn for_child(parent: &Rights, chosen: Option<&[String]>, orchestrator: bool) -> Result<Rights> {
    let mut rights = match chosen {
        Some(chosen) if !chosen.is_empty() => expand(chosen)?,
        _ => expand(CHILD_DEFAULT)?,
    };
    rights.retain(|tool| tool != DELEGATE_TASK && !NEVER_FOR_A_CHILD.contains(&tool.as_str()));
    if orchestrator {
        rights.insert(DELEGATE_TASK.to_owned());
    }
    Ok(&rights & parent)
}

/// The server of a right to MCP tools, and the tool if it is a right to only one: `mcp-SERVER#TOOL`.
pub fn mcp_target(right: &str) -> Option<(&str, Option<&str>)> {
    let rest = right.strip_prefix(MCP)?;
    let rest = rest.strip_prefix("session:").unwrap_or(rest);
    Some(rest.split_once('#').map_or((rest, None), |(server, tool)| (server, Some(tool))))
}

/// What a named agent's definition leaves of these rights. To deny one tool of an MCP server denies
/// all of them.
pub fn narrowed(rights: &Rights, definition: &AgentDefinition) -> Rights {
    let server = |name: &str| mcp_target(name).map(|(server, _)| server.to_owned());
    let is_about = |name: &str, right: &str| {
        name == right || (is_mcp(right) && (name == "mcp-*" || server(name) == server(right)))
    };
    let mut left = Rights::new();
    for right in rights {
        if definition.denied_tools.iter().any(|name| is_about(name, right)) {
            continue;
        }
        let Some(names) = &definition.tools else {
            left.insert(right.clone());
            continue;
        };
        let tool = |name| mcp_target(name).and_then(|(_, tool)| tool);
        for name in names.iter().filter(|name| is_about(name, right)) {
            left.extend(match (tool(right), tool(name)) {
                (None, Some(wanted)) => Some(format!("{right}#{wanted}")),
                (Some(held), Some(wanted)) if held != wanted => None,
                _ => Some(right.clone()),
            });
        }
    }
    left
}

/// The tools of these toolsets, built or not. One item may hold several names, with commas between.
pub fn expand(toolsets: &[impl AsRef<str>]) -> Result<Rights> {
    let mut rights = Rights::new();
    for name in names_in(toolsets) {
        let Some(tools) = tools_of(name) else {
            let simple = TOOLSETS.iter().map(|(name, _)| *name);
            let known: Vec<_> = simple.chain(COMPOSITES.iter().map(|(name, _)| *name)).collect();
            bail!("unknown toolset `{}`; choose from {}", one_line(name, 60), known.join(", "));
        };
        rights.extend(tools.into_iter().map(str::to_owned));
    }
    Ok(rights)
}

pub fn tools_of(name: &str) -> Option<Vec<&str>> {
    let among = |names: &str, name: &str| names.split_whitespace().any(|known| known == name);
    if let Some((_, tools)) = TOOLSETS.iter().find(|(known, _)| *known == name) {
        Some(tools.to_vec())
    } else if let Some((_, tools)) = OF_RUNS.iter().find(|(known, _)| *known == name) {
        Some(tools.split_whitespace().collect())
    } else if let Some((_, parts)) = COMPOSITES.iter().find(|(known, _)| *known == name) {
        Some(parts.split_whitespace().filter_map(tools_of).flatten().collect())
    } else if name.strip_prefix("hermes-").is_some_and(|platform| among(PLATFORMS, platform)) {
        tools_of("hermes-cli")
    } else if name == "*" {
        tools_of("all")
    } else if is_mcp(name) {
        Some(vec![name])
    } else {
        among(EMPTY, name).then(Vec::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(rights: &Rights) -> Vec<&str> {
        rights.iter().map(String::as_str).collect()
    }

    #[test]
    fn composites_hold_known_toolsets_only() {
        for part in COMPOSITES.iter().flat_map(|(_, parts)| parts.split_whitespace()) {
            assert!(tools_of(part).is_some(), "{part}");
        }
        assert_eq!(expand(&["hermes-telegram"]).unwrap(), expand(&["hermes-cli"]).unwrap());
        assert_eq!(names(&expand(&["vision, search"]).unwrap()), ["web_search"]);
    }

    #[test]
    fn an_unknown_toolset_is_refused_with_the_known_ones() {
        let error = expand(&["files"]).unwrap_err().to_string();
        assert!(error.starts_with("unknown toolset `files`; choose from terminal, file,"));
    }

    #[test]
    fn a_child_gets_no_more_than_its_parent_and_delegates_only_by_role() {
        let parent = expand(&["terminal,memory,clarify,delegation,todo"]).unwrap();
        let child = |chosen, role| for_child(&parent, chosen, role).unwrap();
        let all = ["all".to_owned()];
        assert_eq!(names(&child(None, false)), ["process", "terminal"]);
        assert_eq!(names(&child(Some(&all), false)), ["process", "terminal", "todo"]);
        assert_eq!(names(&child(None, true)), ["delegate_task", "process", "terminal"]);
    }
}
