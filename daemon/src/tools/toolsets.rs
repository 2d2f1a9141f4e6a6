//! Toolsets: the names by which people and models choose tools, and the rights that follow.

use anyhow::{Context, Result, bail};
use hermes_proto::config::Config;
use hermes_proto::text::one_line;

use super::Rights;
use super::delegate_task::NAME as DELEGATE;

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
];

/// Each with the toolsets that it holds.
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
    feishu_drive homeassistant image_gen kanban no_mcp project spotify tts video video_gen vision \
    x_search yuanbao";

const CHILD_DEFAULT: &[&str] = &["terminal", "file", "web"];
const NEVER_FOR_A_CHILD: &[&str] =
    &["clarify", "memory", "send_message", "execute_code", "cronjob"];

const MCP: &str = "mcp-";
const NO_MCP: &str = "no_mcp";

/// What a person chose, or else `platform_toolsets.cli`, less `agent.disabled_toolsets`.
pub fn for_root(config: &Config, chosen: Option<&[String]>) -> Result<Rights> {
    let names = match (chosen, config.platform_toolsets.get("cli")) {
        (Some(chosen), _) => spelt_out(config, chosen),
        (None, Some(listed)) => configured(config, listed),
        (None, None) => configured(config, &["hermes-cli".into()]),
    };
    if let Some(name) = names.iter().find(|name| is_mcp(name) && !is_known(config, name)) {
        bail!("`{}` names no MCP server; `hermes mcp list` shows them", one_line(name, 60));
    }
    let mut rights = expand(&names)?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    if (has("all") || has("*")) && !has(NO_MCP) {
        rights.extend(servers(config));
    }
    // A misspelt name here would leave on what was meant to be off.
    let disabled = expand(&spelt_out(config, &config.agent.disabled_toolsets))
        .context("agent.disabled_toolsets in config.yaml is wrong")?;
    Ok(&rights - &disabled)
}

/// What a list in `platform_toolsets` chooses: every MCP server too, unless it names some.
pub fn configured(config: &Config, listed: &[String]) -> Vec<String> {
    let mut names = spelt_out(config, listed);
    if !names.iter().any(|name| is_mcp(name) || name == NO_MCP) {
        names.extend(servers(config));
    }
    // The Python program also lists plugins here. They grant nothing.
    names.retain(|name| is_known(config, name));
    names
}

/// A server goes by its bare name too.
fn spelt_out(config: &Config, toolsets: &[String]) -> Vec<String> {
    Vec::from_iter(names_in(toolsets).map(|name| match tools_of(name) {
        None if config.mcp_servers.contains_key(name) => mcp_right(name),
        _ => name.to_owned(),
    }))
}

fn is_known(config: &Config, name: &str) -> bool {
    match name.strip_prefix(MCP) {
        Some(server) => config.mcp_servers.contains_key(server),
        None => tools_of(name).is_some(),
    }
}

fn servers(config: &Config) -> impl Iterator<Item = String> {
    config.mcp_servers.keys().map(|name| mcp_right(name))
}

/// The parent's MCP servers, unless the task chooses among them or says `no_mcp`.
pub fn inherited_mcp(parent: &Rights, chosen: Option<&[String]>) -> Rights {
    let chooses = names_in(chosen.unwrap_or_default()).any(|name| is_mcp(name) || name == NO_MCP);
    parent.iter().filter(|right| is_mcp(right) && !chooses).cloned().collect()
}

/// For a session's own server. It gives no right to the profile's of that name, once that one is gone.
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

fn names_in(toolsets: &[impl AsRef<str>]) -> impl Iterator<Item = &str> {
    let names = toolsets.iter().flat_map(|item| item.as_ref().split(',')).map(str::trim);
    names.filter(|name| !name.is_empty())
}

/// The rights of a subagent, which lie within its parent's. Only its role gives it `delegate_task`.
pub fn for_child(parent: &Rights, chosen: Option<&[String]>, orchestrator: bool) -> Result<Rights> {
    let mut rights = match chosen {
        Some(chosen) if !chosen.is_empty() => expand(chosen)?,
        _ => expand(CHILD_DEFAULT)?,
    };
    rights.retain(|tool| tool != DELEGATE && !NEVER_FOR_A_CHILD.contains(&tool.as_str()));
    if orchestrator {
        rights.insert(DELEGATE.to_owned());
    }
    Ok(&rights & parent)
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

fn tools_of(name: &str) -> Option<Vec<&str>> {
    let among = |names: &str, name: &str| names.split_whitespace().any(|known| known == name);
    if let Some((_, tools)) = TOOLSETS.iter().find(|(known, _)| *known == name) {
        Some(tools.to_vec())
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
    fn disabled_toolsets_win_over_the_config_and_over_a_choice() {
        let mut config = Config::default();
        config.platform_toolsets.insert("cli".into(), vec!["debugging".into(), "plugin".into()]);
        config.agent.disabled_toolsets = vec!["file".into(), "web".into()];
        assert_eq!(names(&for_root(&config, None).unwrap()), ["process", "terminal"]);
        let chosen = ["file".to_owned(), "todo".to_owned()];
        assert_eq!(names(&for_root(&config, Some(&chosen)).unwrap()), ["todo"]);
        config.agent.disabled_toolsets = vec!["termnal".into()];
        assert!(for_root(&config, None).is_err());
    }

    #[test]
    fn mcp_servers_come_with_the_configured_toolsets_unless_some_are_named() {
        let servers = |configured: &str, chosen: Option<&str>, disabled: &str| {
            let yaml = format!(
                "mcp_servers: {{a: {{command: x}}, b: {{command: x}}}}\n\
                 platform_toolsets: {{cli: [{configured}]}}\n\
                 agent: {{disabled_toolsets: [{disabled}]}}"
            );
            let config = Config::parse(&yaml, &Default::default()).unwrap();
            let chosen = chosen.map(|names| [names.to_owned()]);
            let rights = for_root(&config, chosen.as_ref().map(|names| &names[..])).ok()?;
            Some(Vec::from_iter(rights.into_iter().filter(|right| is_mcp(right))).join(" "))
        };
        assert_eq!(servers("file", None, "").unwrap(), "mcp-a mcp-b");
        assert_eq!(servers("file, b", None, "").unwrap(), "mcp-b");
        assert_eq!(servers("file, no_mcp", None, "").unwrap(), "");
        assert_eq!(servers("file", None, "a").unwrap(), "mcp-b");
        assert_eq!(servers("file", Some("file"), "").unwrap(), "");
        assert_eq!(servers("file", Some("file,mcp-a"), "").unwrap(), "mcp-a");
        assert_eq!(servers("file", Some("mcp-c"), ""), None);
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
