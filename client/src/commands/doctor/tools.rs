//! Checks of the tools that need setting up: web search and MCP servers.

use futures_util::future::join_all;
use hermes_home::config::McpServer;
use hermes_proto::methods::TestMcp;

use super::{DoctorContext, Finding};

pub fn search(context: &DoctorContext) -> Vec<Finding> {
    let Ok(settings) = &context.settings else { return Vec::new() };
    let web = &settings.config.web;
    let Some(named) = web.search_backend.as_ref().or(web.backend.as_ref()) else {
        return Vec::new();
    };
    let (variable, value) = match named.to_lowercase().as_str() {
        "searxng" => ("SEARXNG_URL", &web.searxng_url),
        "brave" | "brave-free" => ("BRAVE_SEARCH_API_KEY", &web.brave_api_key),
        "tavily" => ("TAVILY_API_KEY", &web.tavily_api_key),
        _ => {
            let fix = "set web.search_backend to searxng, brave or tavily";
            return vec![Finding::warning(format!("`{named}` is not supported"), fix)];
        }
    };
    vec![match value {
        Some(_) => Finding::ok(format!("through {named}")),
        None => Finding::warning(
            format!("web_search is hidden: {named} is chosen, but not set up"),
            context.fix_command(&format!("config set {variable} VALUE")),
        ),
    }]
}

/// Checks the MCP servers. Only `--online` starts them, since that may download and run a program.
pub async fn mcp(context: &DoctorContext) -> Vec<Finding> {
    let Ok(settings) = &context.settings else { return Vec::new() };
    let check = async |(name, server): (&String, &McpServer)| {
        let fix = format!("fix mcp_servers.{name} in config.yaml");
        if server.command.is_none() && server.url.is_none() {
            return Finding::warning(format!("`{name}` has neither a `command` nor a `url`"), fix);
        }
        let (true, Some(Ok(daemon))) = (context.online, &context.daemon) else {
            return Finding::skipped(&format!("--online and a daemon to start `{name}`"));
        };
        match daemon.call(TestMcp { name: name.clone(), env: Some(daemon.env()), cwd: None }).await
        {
            Ok(tested) => Finding::ok(format!("`{name}` has {} tools", tested.tools.len())),
            Err(error) => Finding::warning(format!("{error:#}"), fix),
        }
    };
    join_all(settings.config.mcp_servers.iter().filter(|(_, server)| server.enabled).map(check))
        .await
}
