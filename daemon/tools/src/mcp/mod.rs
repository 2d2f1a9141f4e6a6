//! The tools of MCP servers, as an agent's rights leave them. `client` talks to the servers.

pub mod client;

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use hermes_changes::CommandTargets;
use hermes_core::tool::Output;
use hermes_core::toolsets::{self, Rights};
use hermes_home::config::Config;
use hermes_proto::env::Env;
use hermes_proto::ids::SessionId;
use serde_json::{Value, json};

use self::client::{McpServers, OfferedTool, Unauthorized};
use crate::call::{recording, result};
use crate::{Context, ToolOutcome, guard};

/// The MCP tools that these rights allow, in the order in which a model is told of them.
pub async fn offered_to(
    servers: &McpServers,
    session: &SessionId,
    config: &Config,
    env: &Env,
    rights: &Rights,
) -> Vec<Arc<OfferedTool>> {
    let wanted = |server: &str, is_own: bool| {
        let holds = |whole: String| {
            let is_part =
                |right: &String| right.strip_prefix(&whole).is_some_and(|it| it.starts_with('#'));
            rights.contains(&whole) || rights.iter().any(is_part)
        };
        holds(toolsets::mcp_right(server)) || (is_own && holds(toolsets::own_mcp_right(server)))
    };
    let mut offers = servers.offers(session, config, env, wanted).await;
    offers.retain(|offer| {
        let targets = rights.iter().filter_map(|right| toolsets::mcp_target(right));
        let tools = Vec::from_iter(targets.filter(|it| it.0 == offer.server).map(|it| it.1));
        tools.is_empty() || tools.iter().any(|tool| tool.is_none_or(|tool| tool == offer.name))
    });
    offers
}

pub(super) async fn offered(cx: &Context<'_>) -> Vec<Arc<OfferedTool>> {
    let offers = offered_to(cx.mcp, cx.session, cx.config, cx.env, cx.rights);
    cx.cancel.run_until_cancelled(offers).await.unwrap_or_default()
}

/// The tool's own name is the rule, so allowing one tool allows no other.
pub(super) fn ask(cx: &Context<'_>, tool: &OfferedTool, arguments: &str) -> Option<ToolOutcome> {
    let name = tool.destructive.then_some(&tool.spec.name)?;
    guard::named_rule(cx, name, "its server marks this tool as destructive", || {
        format!("{name} {}", cx.mcp.masker(cx.session).mask(arguments))
    })
}

pub(super) async fn run(
    cx: &Context<'_>,
    tool: &OfferedTool,
    arguments: &str,
) -> Result<ToolOutcome> {
    let output = call(cx, tool, arguments).await;
    let unauthorized = output.as_ref().err().and_then(Unauthorized::within);
    if let Some(login) = unauthorized.as_ref().and_then(Unauthorized::expired_login) {
        return Ok(ToolOutcome::Paused(login.pause()));
    }
    // It is made only now, since the call may have refreshed a token.
    let masker = cx.mcp.masker(cx.session);
    let mut output = output.map_err(|error| anyhow!("{}", masker.mask(&format!("{error:#}"))))?;
    result::mask(&mut output, &masker);
    Ok(output.into())
}

async fn call(cx: &Context<'_>, tool: &OfferedTool, arguments: &str) -> Result<Output> {
    // The arguments are not converted: the server checks them, and null may mean something to it.
    let arguments =
        serde_json::from_str(if arguments.trim().is_empty() { "{}" } else { arguments });
    let arguments = arguments.context("the arguments are not a JSON object")?;
    let connecting = cx.mcp.connection(cx.session, &tool.server, cx.config, cx.env);
    let connection =
        cx.cancel.run_until_cancelled(connecting).await.context("not run: stopped")??;
    let recording =
        recording::begin_command(cx, None, (!tool.read_only).then(CommandTargets::default), false)
            .await?;
    let answer = cx.cancel.run_until_cancelled(connection.call(&tool.name, arguments)).await;
    let answer = answer.context("stopped, outcome unknown: the server was told to cancel")??;
    Ok(recording::finish(cx, recording, present(&answer)).await)
}

fn present(answer: &Value) -> Output {
    let parts = answer["content"].as_array().into_iter().flatten().map(|part| {
        let inner = part.get("resource").unwrap_or(part);
        let field = |name| inner[name].as_str().unwrap_or_default();
        match (inner["text"].as_str(), part["type"].as_str().unwrap_or("content")) {
            (Some(text), _) => text.to_owned(),
            (None, "resource_link") => format!("[{}]({})", field("name"), field("uri")),
            (None, kind) => format!("[{kind} of type {}, not shown]", field("mimeType")),
        }
    });
    let text = Vec::from_iter(parts).join("\n");
    if answer["isError"] == true {
        return Output::error(if text.is_empty() { "the tool failed" } else { &text });
    }
    let mut result = json!({ "result": text });
    // Servers are asked to repeat it in the text, and the model need not read it twice.
    if let Some(structured) = answer.get("structuredContent")
        && serde_json::from_str::<Value>(&text).ok().as_ref() != Some(structured)
    {
        result["structuredContent"] = structured.clone();
    }
    Output::json(&result)
}
