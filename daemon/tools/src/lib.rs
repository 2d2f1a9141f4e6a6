//! The tools, one file each, and the one way to call them, with the approval guard and the MCP client.
//! It must not know of models, or of a session's state beyond the call's `Context`.

mod arguments;
mod clarify;
pub mod contract;
mod cronjob;
pub mod delegate_task;
mod draft;
mod encoding;
mod execute_code;
mod file_access;
mod file_edits;
pub mod guard;
pub mod injection_scan;
pub mod mcp;
pub mod mcp_client;
mod memory;
pub mod memory_store;
mod numbered;
pub mod output_schema;
mod overwrite;
mod patch;
mod process;
mod read_file;
mod recording;
mod result;
mod review;
pub mod root_tools;
pub mod schedule;
mod search_cost;
mod search_files;
pub mod send_message;
mod session_search;
mod skill_manage;
mod skill_view;
mod skills_list;
mod terminal;
mod todo;
pub mod web_extract;
mod web_search;
mod write_file;

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, bail, ensure};
use async_trait::async_trait;
use hermes_core::epoch::ToolSpec;
use hermes_core::tool::{Output, Question};
use hermes_core::toolsets::{self, Rights};
use hermes_home::config::Config;
use hermes_proto::history::ToolCall;
use hermes_proto::text::one_line;
use serde_json::Value;

pub use self::arguments::Arguments;
pub use self::contract::{Context, Outcome};
pub use self::review::Review;

/// In the order in which a model is told of them.
const TOOLS: &[&dyn Tool] = &[
    &terminal::Terminal,
    &process::Process,
    &read_file::ReadFile,
    &write_file::WriteFile,
    &patch::Patch,
    &search_files::SearchFiles,
    &web_search::WebSearch,
    &web_extract::WebExtract,
    &execute_code::ExecuteCode,
    &todo::TodoList,
    &session_search::SessionSearch,
    &clarify::Clarify,
    &delegate_task::DelegateTask,
    &cronjob::Cronjob,
    &memory::Memory,
    &skills_list::SkillsList,
    &skill_view::SkillView,
    &skill_manage::SkillManage,
    &send_message::SendMessage,
];

const READ_ONLY: &str = "was not run: you are read-only, so describe the change instead";

#[async_trait]
pub trait Tool: Sync {
    fn name(&self) -> &'static str;

    fn description(&self) -> &'static str;

    /// A JSON Schema. Arguments are checked against its `type`, `required`, `enum` and `minimum`,
    /// and converted to fit, before `run` sees them.
    /// A property marked `unlisted` is taken, but costs no room in what a model is told.
    fn parameters(&self) -> Value;

    /// What a model is told in place of `parameters`, where the config bears on them.
    fn parameters_under(&self, _config: &Config) -> Option<Value> {
        None
    }

    /// The arguments that tell a person what a call does, such as its command or path.
    fn preview(&self, arguments: &Arguments) -> String;

    /// Whether a call changes nothing, and so may run beside others of its kind.
    fn read_only(&self) -> bool {
        false
    }

    /// Whether an agent that may change no file has it. If it can change one, it must heed
    /// `Context::read_only`.
    fn suits_read_only_agent(&self) -> bool {
        self.read_only()
    }

    /// Whether the config leaves this tool on.
    fn enabled(&self, _config: &Config) -> bool {
        true
    }

    /// An error becomes a failed result, which the model reads.
    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<Outcome>;
}

/// Carries out a call. Whatever goes wrong is in the result, masked and cut to size.
pub async fn run(cx: &Context<'_>, rights: &Rights, call: &ToolCall) -> Outcome {
    match attempt(cx, rights, call).await.unwrap_or_else(|error| Output::error(error).into()) {
        Outcome::Done(mut output) => {
            let notes = cx.backend.take_notes();
            output.backend_note = (!notes.is_empty()).then(|| notes.join(" "));
            result::finish(&mut output, cx.masker, result::limit(cx.config));
            Outcome::Done(output)
        }
        Outcome::Ask(mut question) => {
            question.command = cx.masker.mask(&question.command).into_owned();
            question.reason = cx.masker.mask(&question.reason).into_owned();
            Outcome::Ask(question)
        }
        delegation @ Outcome::Delegate(_) => delegation,
    }
}

async fn attempt(cx: &Context<'_>, rights: &Rights, call: &ToolCall) -> Result<Outcome> {
    if let Some(defect) = &call.defect {
        bail!("{defect}");
    }
    let Some(entry) = granted(rights, cx.config).find(|entry| entry.spec.name == call.name) else {
        let offers = mcp::offered(cx).await;
        if let Some(tool) = offers.iter().find(|tool| tool.spec.name == call.name) {
            ensure!(tool.read_only || !cx.read_only, "{} {READ_ONLY}", call.name);
            if let Some(question) = mcp::ask(cx, tool, &call.arguments) {
                return Ok(question);
            }
            return Ok(mcp::run(cx, tool, &call.arguments).await?.into());
        }
        let names = granted(rights, cx.config).map(|entry| entry.tool.name());
        let names: Vec<_> = names.chain(offers.iter().map(|tool| &*tool.spec.name)).collect();
        let yours = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        let name = one_line(&call.name, 80);
        bail!("the tool `{name}` is not available to you; your tools: {yours}");
    };
    ensure!(entry.tool.suits_read_only_agent() || !cx.read_only, "{} {READ_ONLY}", call.name);
    let arguments = Arguments::read(&call.arguments, &entry.schema)
        .map_err(|error| anyhow!("{} was not run: {error}", call.name))?;
    entry.tool.run(cx, arguments).await
}

/// What a model with these rights is told about its tools.
pub fn specs(rights: &Rights, config: &Config, read_only: bool) -> Vec<Arc<ToolSpec>> {
    let suits = |entry: &&Entry| entry.tool.suits_read_only_agent() || !read_only;
    let spec = |entry: &Entry| match entry.tool.parameters_under(config) {
        Some(schema) => spec(entry.tool, schema),
        None => entry.spec.clone(),
    };
    granted(rights, config).filter(suits).map(spec).collect()
}

pub fn is_read_only(call: &ToolCall) -> bool {
    TOOLS.iter().any(|tool| tool.name() == call.name && tool.read_only())
}

/// One line on what a call does, such as its command or path.
pub fn preview(call: &ToolCall) -> String {
    let entry = TABLE.iter().find(|entry| entry.spec.name == call.name);
    let preview = entry.and_then(|entry| {
        Some(entry.tool.preview(&Arguments::read(&call.arguments, &entry.schema).ok()?))
    });
    one_line(preview.as_deref().unwrap_or(&call.arguments), 200)
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self::Done(output)
    }
}

struct Entry {
    tool: &'static dyn Tool,
    schema: Value,
    /// Shared by every agent.
    spec: Arc<ToolSpec>,
}

static TABLE: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let entry = |&tool: &&'static dyn Tool| {
        let schema = tool.parameters();
        Entry { tool, spec: spec(tool, schema.clone()), schema }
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

/// Without what only the check of arguments needs, since every request carries it.
fn advertised(mut schema: Value) -> Value {
    if let Value::Object(fields) = &mut schema {
        fields.retain(|key, value| key != "minimum" && value["unlisted"] != true);
        fields.values_mut().for_each(|value| *value = advertised(value.take()));
    }
    schema
}

fn granted(rights: &Rights, config: &Config) -> impl Iterator<Item = &'static Entry> {
    TABLE.iter().filter(|entry| rights.contains(entry.tool.name()) && entry.tool.enabled(config))
}
