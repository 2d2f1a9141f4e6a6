//! The tools that the config and a person's choice give a session's root.

use anyhow::{Context, Result, bail};
use hermes_core::toolsets::{MCP, NO_MCP, Rights, expand, is_mcp, mcp_right, names_in, tools_of};
use hermes_home::config::Config;
use hermes_proto::hint::HERMES;
use hermes_proto::text::one_line;

/// What a person chose, or else `platform_toolsets.cli`, less `agent.disabled_toolsets`.
pub fn for_root(config: &Config, chosen: Option<&[String]>) -> Result<Rights> {
    let names = match (chosen, config.platform_toolsets.get("cli")) {
        (Some(chosen), _) => qualified(config, chosen),
        (None, Some(listed)) => configured(config, listed),
        (None, None) => configured(config, &["hermes-cli".into()]),
    };
    if let Some(name) = names.iter().find(|name| is_mcp(name) && !is_known(config, name)) {
        bail!("`{}` names no MCP server; `{HERMES} mcp list` shows them", one_line(name, 60));
    }
    let mut rights = expand(&names)?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    if (has("all") || has("*")) && !has(NO_MCP) {
        rights.extend(servers(config));
    }
    // A misspelt name here would leave on what was meant to be off.
    let disabled = expand(&qualified(config, &config.agent.disabled_toolsets))
        .context("agent.disabled_toolsets in config.yaml is wrong")?;
    Ok(&rights - &disabled)
}

/// Like [`for_root`], with a project's MCP servers chosen as the profile's are.
pub fn for_root_in_project(
    config: &Config,
    servers: &[String],
    chosen: Option<&[String]>,
) -> Result<Rights> {
    if servers.is_empty() {
        return for_root(config, chosen);
    }
    let mut config = config.clone();
    config.mcp_servers.extend(servers.iter().map(|name| (name.clone(), Default::default())));
    for_root(&config, chosen)
}

/// What a list in `platform_toolsets` chooses: every MCP server too, unless it names some.
pub fn configured(config: &Config, listed: &[String]) -> Vec<String> {
    let mut names = qualified(config, listed);
    if !names.iter().any(|name| is_mcp(name) || name == NO_MCP) {
        names.extend(servers(config));
    }
    // The Python program also lists plugins here. They grant nothing.
    names.retain(|name| is_known(config, name));
    names
}

/// Gives the bare name of an MCP server its `mcp-` prefix.
fn qualified(config: &Config, toolsets: &[String]) -> Vec<String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn names(rights: &Rights) -> Vec<&str> {
        rights.iter().map(String::as_str).collect()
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
}
