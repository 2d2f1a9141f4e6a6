//! The built-in tools with their schemas: which an agent has, and what a model is told of them.

use std::sync::{Arc, LazyLock};

use hermes_core::epoch::ToolSpec;
use hermes_core::toolsets::Rights;
use hermes_home::config::Config;
use hermes_proto::history::ToolCall;
use hermes_proto::text::one_line;
use serde_json::Value;

use crate::builtin::TOOLS;
use crate::{Arguments, Tool};

/// What a model with these rights is told about its tools.
pub fn specs(rights: &Rights, config: &Config, read_only: bool) -> Vec<Arc<ToolSpec>> {
    let suits = |entry: &&RegisteredTool| entry.tool.allowed_when_read_only() || !read_only;
    let spec = |entry: &RegisteredTool| match entry.tool.parameters_for(config) {
        Some(schema) => spec(entry.tool, schema),
        None => entry.spec.clone(),
    };
    granted(rights, config).filter(suits).map(spec).collect()
}

pub fn is_read_only(call: &ToolCall) -> bool {
    TOOLS.iter().any(|tool| tool.name() == call.name && tool.read_only())
}

/// The arguments as the tool would read them; `None` if it would refuse the call unread.
pub fn checked_arguments(rights: &Rights, config: &Config, call: &ToolCall) -> Option<Value> {
    let entry = granted(rights, config).find(|entry| entry.spec.name == call.name);
    let is_built_in = TOOLS.iter().any(|tool| tool.name() == call.name);
    if call.defect.is_some() || (is_built_in && entry.is_none()) {
        return None;
    }
    let schema = entry.map_or(&Value::Null, |entry| &entry.schema);
    Arguments::read(&call.arguments, schema).ok()?.parse().ok().filter(Value::is_object)
}

/// One line on what a call does, such as its command or path.
pub fn preview(call: &ToolCall) -> String {
    let entry = REGISTRY.iter().find(|entry| entry.spec.name == call.name);
    let preview = entry.and_then(|entry| {
        Some(entry.tool.preview(&Arguments::read(&call.arguments, &entry.schema).ok()?))
    });
    one_line(preview.as_deref().unwrap_or(&call.arguments), 200)
}

/// A built-in tool with its schema and spec, which are built once and shared by every agent.
pub struct RegisteredTool {
    pub tool: &'static dyn Tool,
    pub schema: Value,
    pub spec: Arc<ToolSpec>,
}

static REGISTRY: LazyLock<Vec<RegisteredTool>> = LazyLock::new(|| {
    let entry = |&tool: &&'static dyn Tool| {
        let schema = tool.parameters();
        RegisteredTool { tool, spec: spec(tool, schema.clone()), schema }
    };
    TOOLS.iter().map(entry).collect()
});

fn spec(tool: &dyn Tool, schema: Value) -> Arc<ToolSpec> {
    let parameters = serde_json::value::to_raw_value(&advertised(schema));
    Arc::new(ToolSpec {
        name: tool.name().to_owned(),
        description: tool.description().to_owned(),
        parameters: parameters.expect("a Value is valid JSON"),
    })
}

/// Drops from a schema what only the check of arguments needs, since every request carries it.
fn advertised(mut schema: Value) -> Value {
    if let Value::Object(fields) = &mut schema {
        fields.retain(|key, value| key != "minimum" && value["unlisted"] != true);
        fields.values_mut().for_each(|value| *value = advertised(value.take()));
    }
    schema
}

/// The tools that these rights include and the config leaves on.
pub fn granted(rights: &Rights, config: &Config) -> impl Iterator<Item = &'static RegisteredTool> {
    REGISTRY.iter().filter(|entry| rights.contains(entry.tool.name()) && entry.tool.enabled(config))
}
