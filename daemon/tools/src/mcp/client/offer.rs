//! A server's tools under the names, and with the schemas, that a model is given.

use std::sync::Arc;

use anyhow::{Result, ensure};
use hermes_core::epoch::ToolSpec;
use hermes_home::config::McpServer;
use hermes_home::mcp_catalog::{ServerPrompt, safe_name};
use hermes_proto::text::{ends, head, one_line};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::connection::Catalog;
use super::schema;

pub const PREFIX: &str = "mcp__";

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 4000;
const MAX_INSTRUCTIONS_BYTES: usize = 8000;
const MAX_TOOLS: usize = 2000;

/// What calling a tool asks of its server.
#[derive(Clone, Copy)]
pub enum ToolKind {
    Own,
    ListResources,
    ReadResource,
}

/// A tool of an MCP server, as it is offered to a model.
pub struct OfferedTool {
    pub server: String,
    /// The tool's name on its server.
    pub name: String,
    pub kind: ToolKind,
    pub spec: Arc<ToolSpec>,
    /// What its server says about all of its tools.
    pub instructions: Option<Arc<str>>,
    /// This and `destructive` are the server's own hints, which nothing verifies.
    pub read_only: bool,
    pub destructive: bool,
}

/// The tools of one server that can be offered, and why the others cannot.
#[derive(Default)]
pub struct ToolListing {
    pub offers: Vec<Arc<OfferedTool>>,
    /// One message for each tool that is left out, with the reason.
    pub left_out: Vec<String>,
    pub prompts: Vec<ServerPrompt>,
    instructions: Option<Arc<str>>,
}

impl ToolListing {
    pub fn new(server: &str, settings: &McpServer, catalog: &Catalog) -> Self {
        let instructions =
            catalog.instructions.as_deref().map(str::trim).filter(|it| !it.is_empty());
        let mut listing = Self {
            prompts: ServerPrompt::all(server, &catalog.prompts),
            instructions: instructions
                .map(|it| ends(it, MAX_INSTRUCTIONS_BYTES, "left out").into()),
            ..Self::default()
        };
        let (filter, added) = (&settings.tools, resource_tools(server));
        let added =
            added.iter().filter(|_| catalog.has_resources).map(|(kind, tool)| (*kind, tool));
        for (kind, tool) in catalog.tools.iter().map(|tool| (ToolKind::Own, tool)).chain(added) {
            let name = tool["name"].as_str().unwrap_or_default();
            let among = |names: &[String]| names.iter().any(|listed| listed == name);
            let wanted = if filter.include.is_empty() {
                !among(&filter.exclude)
            } else {
                among(&filter.include)
            };
            if wanted && let Err(error) = listing.add(server, name, kind, tool) {
                listing.left_out.push(format!("`{}` is left out: {error}", one_line(name, 80)));
            }
        }
        listing
    }

    fn add(&mut self, server: &str, name: &str, kind: ToolKind, tool: &Value) -> Result<()> {
        ensure!(!name.is_empty(), "it has no name");
        ensure!(self.offers.len() < MAX_TOOLS, "a server may have {MAX_TOOLS} tools");
        let mut full = format!("{PREFIX}{}__{}", safe_name(server), safe_name(name));
        let is_taken = |full: &str| self.offers.iter().any(|offer| offer.spec.name == full);
        if full.len() > MAX_NAME_BYTES || is_taken(&full) {
            let digest = Sha256::digest(format!("{server} {name}"));
            full = format!("{}_{digest:.8x}", head(&full, MAX_NAME_BYTES - 9));
        }
        ensure!(!is_taken(&full), "it is listed too often");
        let description = tool["description"].as_str().filter(|text| !text.trim().is_empty());
        let schema = tool.get("inputSchema").filter(|schema| !schema.is_null());
        let spec = ToolSpec {
            name: full,
            description: head(description.unwrap_or(name), MAX_DESCRIPTION_BYTES).to_owned(),
            parameters: schema::portable(schema.cloned().unwrap_or(json!({})))?,
        };
        self.offers.push(Arc::new(OfferedTool {
            server: server.to_owned(),
            name: name.to_owned(),
            kind,
            spec: Arc::new(spec),
            instructions: self.instructions.clone(),
            read_only: tool["annotations"]["readOnlyHint"] == true,
            destructive: tool["annotations"]["destructiveHint"] == true,
        }));
        Ok(())
    }
}

/// The tools for a server's resources, as if it had listed them.
fn resource_tools(server: &str) -> [(ToolKind, Value); 2] {
    let tool = |name: &str, does: &str, parameter: &str, required: &[&str]| {
        let properties = json!({ parameter: {"type": "string"} });
        json!({
            "name": name,
            "description": format!("{does} of the MCP server {}.", one_line(server, 80)),
            "inputSchema": {"properties": properties, "required": required},
            "annotations": {"readOnlyHint": true},
        })
    };
    [
        (ToolKind::ListResources, tool("list_resources", "List the resources", "cursor", &[])),
        (ToolKind::ReadResource, tool("read_resource", "Read a resource", "uri", &["uri"])),
    ]
}

/// The MCP tools that a provider's refusal names or numbers; all of them if it only blames a schema.
/// `message` is the provider's own, and the caller has checked that its status was 400 or 422.
pub fn blamed(tools: &[Arc<ToolSpec>], message: &str) -> Vec<String> {
    let lower = message.to_lowercase();
    let words = Vec::from_iter(message.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    if !["schema", "parameters"].iter().any(|word| lower.contains(word)) {
        return Vec::new();
    }
    let number = |list| words.windows(2).find(|pair| pair[0] == list)?[1].parse::<usize>().ok();
    let numbered = number("function_declarations").or_else(|| number("tools"));
    let names = || tools.iter().map(|tool| tool.name.clone());
    let mut blamed =
        Vec::from_iter(names().filter(|name| name.starts_with(PREFIX) && words.contains(&&**name)));
    if blamed.is_empty() {
        match numbered {
            Some(at) => blamed.extend(names().nth(at)),
            None if lower.contains("schema") => blamed.extend(names()),
            None => {}
        }
    }
    blamed.retain(|name| name.starts_with(PREFIX));
    blamed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn specs(names: &[&str]) -> Vec<Arc<ToolSpec>> {
        let tools =
            Vec::from_iter(names.iter().map(|name| json!({"name": name, "inputSchema": {}})));
        let catalog =
            Catalog { tools, prompts: Vec::new(), instructions: None, has_resources: false };
        let listing = ToolListing::new("my-s", &McpServer::default(), &catalog);
        listing.offers.iter().map(|offer| offer.spec.clone()).collect()
    }

    #[test]
    fn names_that_clash_or_are_too_long_stay_apart_and_fit() {
        let specs = specs(&["a.b", "a-b", &"x".repeat(100), &"x".repeat(101)]);
        assert_eq!(specs[0].name, "mcp__my_s__a_b");
        let names = std::collections::BTreeSet::from_iter(specs.iter().map(|spec| &spec.name));
        assert_eq!(names.len(), 4);
        assert!(names.iter().all(|name| name.len() <= MAX_NAME_BYTES));
    }

    #[test]
    fn a_refusal_blames_the_tool_that_it_names_or_numbers() {
        let tools = specs(&["a", "ab"]);
        for message in [
            "Invalid schema for function 'mcp__my_s__ab'",
            "tools.1.custom.input_schema: JSON schema is invalid",
            "tools[0].function_declarations[1].parameters: unknown name",
        ] {
            assert_eq!(blamed(&tools, message), ["mcp__my_s__ab"], "{message}");
        }
        assert_eq!(blamed(&tools, "JSON schema conversion failed").len(), 2);
        assert!(blamed(&tools, "the prompt is too long").is_empty());
    }
}
