//! Keeping many tools out of every request. A model finds them with `tool_search` and calls them
//! with `tool_call`, so its list of tools, and with that its cache, stays as it is.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Context, Result};
use hermes_core::epoch::ToolSpec;
use hermes_core::tool::Output;
use hermes_proto::history::ToolCall;
use hermes_proto::text::one_line;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::client::{OfferedTool, TOOL_PREFIX};

pub const SEARCH: &str = "tool_search";
pub const CALL: &str = "tool_call";

/// The most that a request carries of MCP tools' names, descriptions and schemas.
const MAX_LISTED_BYTES: usize = 12_000;
/// With the built-in ones, this stays within the 128 tools that OpenAI takes.
const MAX_LISTED_TOOLS: usize = 90;
/// The room for the names of the tools that are not listed.
const INDEX_CHARS: usize = 2000;
const MAX_FOUND: usize = 5;
const MAX_FOUND_BYTES: usize = 16_000;
const MAX_NAMED: usize = 20;
const MAX_QUERY_WORDS: usize = 30;

fn size(tool: &OfferedTool) -> usize {
    tool.spec.name.len() + tool.spec.description.len() + tool.spec.parameters.get().len()
}

/// What a request says of these tools. The smallest servers are listed whole, while there is room.
pub fn specs(offers: &[Arc<OfferedTool>]) -> Vec<Arc<ToolSpec>> {
    let bytes = |tools: &[Arc<OfferedTool>]| tools.iter().map(|tool| size(tool)).sum::<usize>();
    let mut servers = Vec::from_iter(offers.chunk_by(|a, b| a.server == b.server));
    servers.sort_by_key(|tools| bytes(tools));
    let (mut total, mut count) = (0, 0);
    servers.retain(|tools| {
        (total, count) = (total + bytes(tools), count + tools.len());
        total > MAX_LISTED_BYTES || count > MAX_LISTED_TOOLS
    });
    let listed = offers.iter().filter(|tool| servers.iter().all(|it| it[0].server != tool.server));
    let mut specs = Vec::from_iter(listed.map(|tool| tool.spec.clone()));
    if !servers.is_empty() {
        specs.extend(own_specs(&servers));
    }
    specs
}

fn own_specs(unlisted: &[&[Arc<OfferedTool>]]) -> impl Iterator<Item = Arc<ToolSpec>> + use<> {
    let index = String::from_iter(unlisted.iter().map(|tools| {
        let names = Vec::from_iter(tools.iter().map(|tool| &*tool.name)).join(", ");
        let names = one_line(&names, INDEX_CHARS / unlisted.len());
        format!("\n{} ({} tools): {names}", one_line(&tools[0].server, 80), tools.len())
    }));
    let search = format!(
        "Find more tools by keywords or by name, and get their parameters. These MCP servers have \
         tools that are not in your list:{index}"
    );
    let query = json!({"type": "object", "required": ["query"], "properties": {
        "query": {"type": "string"},
    }});
    let call = json!({"type": "object", "required": ["name", "arguments"], "properties": {
        "name": {"type": "string", "description": "As tool_search gave it"},
        "arguments": {"type": "object", "additionalProperties": true},
    }});
    [(SEARCH, search, query), (CALL, "Call a tool that tool_search found.".into(), call)]
        .into_iter()
        .filter_map(|(name, description, schema)| {
            let parameters = to_raw_value(&schema).ok()?;
            Some(Arc::new(ToolSpec { name: name.into(), description, parameters }))
        })
}

/// The call that a `tool_call` stands for, so that rights, hooks and approvals see the real tool.
pub fn unwrapped(call: &ToolCall) -> Cow<'_, ToolCall> {
    if call.name != CALL || call.defect.is_some() {
        return Cow::Borrowed(call);
    }
    let given: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let Some(name) = given["name"].as_str().filter(|name| name.starts_with(TOOL_PREFIX)) else {
        let defect = format!("`name` must be a tool's whole name, as {SEARCH} gives it");
        return Cow::Owned(ToolCall { defect: Some(defect), ..call.clone() });
    };
    let arguments = match &given["arguments"] {
        Value::Null => "{}".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Cow::Owned(ToolCall { id: call.id.clone(), name: name.into(), arguments, defect: None })
}

pub fn run(offers: &[Arc<OfferedTool>], arguments: &str) -> Result<Output> {
    let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
    let query = arguments["query"].as_str().context("give keywords or a name as `query`")?;
    let (mut found, mut more, mut bytes) = (Vec::new(), Vec::new(), 0);
    let ranked = ranked(offers, &query.to_lowercase());
    for tool in ranked.iter().take(MAX_FOUND + MAX_NAMED) {
        bytes += size(tool);
        match found.is_empty() || (found.len() < MAX_FOUND && bytes <= MAX_FOUND_BYTES) {
            true => found.push(&*tool.spec),
            false => more.push(&tool.spec.name),
        }
    }
    Ok(Output::json(&json!({"matches": ranked.len(), "tools": found, "next_best": more})))
}

/// A whole name comes first. A word counts for more in a name, and the fewer tools have it.
fn ranked<'a>(offers: &'a [Arc<OfferedTool>], query: &str) -> Vec<&'a OfferedTool> {
    let texts = Vec::from_iter(offers.iter().map(|tool| {
        (tool.spec.name[TOOL_PREFIX.len()..].to_lowercase(), tool.spec.description.to_lowercase())
    }));
    let names = Vec::from_iter(query.split([' ', ',']).take(MAX_QUERY_WORDS));
    let mut scores = Vec::from_iter(offers.iter().map(|tool| {
        let is_named =
            |it: &&str| [&tool.name, &tool.spec.name].iter().any(|n| n.eq_ignore_ascii_case(it));
        (names.iter().any(is_named), 0)
    }));
    let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    for word in words.take(MAX_QUERY_WORDS) {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let hits = Vec::from_iter(texts.iter().map(|(name, description)| {
            3 * usize::from(name.contains(stem)) + usize::from(description.contains(stem))
        }));
        let rarity = 1 + 10 * offers.len() / hits.iter().filter(|hit| **hit > 0).count().max(1);
        scores.iter_mut().zip(hits).for_each(|(score, hit)| score.1 += hit * rarity);
    }
    let mut ranked = Vec::from_iter(offers.iter().zip(scores).filter(|(_, it)| *it > (false, 0)));
    ranked.sort_by_key(|(_, score)| Reverse(*score));
    ranked.into_iter().map(|(tool, _)| &**tool).collect()
}
