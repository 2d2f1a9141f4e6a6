//! What a tool call gives its session: a result, a question for a person, or a delegation.

use hermes_proto::event::{BlockedBy, FileEdit};
use hermes_proto::ids::AgentId;
use hermes_proto::image::Image;
use hermes_proto::session::ApprovalKind;
use hermes_proto::subagent::Task;
use serde::Serialize;
use serde_json::{Value, json};

use crate::file_view::FileAccess;
use crate::shell_state::ShellState;
use crate::todo::Todo;

/// The name of the tool that starts and controls subagents.
pub const DELEGATE_TASK: &str = "delegate_task";
/// The name of the tool that schedules jobs.
pub const CRONJOB: &str = "cronjob";
/// The shell's exit code for a program that it did not find.
pub const NOT_FOUND: i32 = 127;

/// A finished call: its result, and what it changed.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub result: ToolResult,
    /// Its error is that the agent may not make this call.
    pub refused: bool,
    /// What the model should know beside the result, such as a change that undo will not cover.
    pub warning: Option<String>,
    /// What the backend says of itself, such as that its machine was replaced.
    pub backend_note: Option<String>,
    /// What hooks have to say of the call.
    pub hook_context: Option<String>,
    /// Absolute paths.
    pub files_changed: Vec<String>,
    /// What the caller now knows of the files that it read or changed.
    pub accesses: Vec<FileAccess>,
    /// What changed in files, for programs that show it.
    pub edits: Vec<FileEdit>,
    /// What the worktree may lack, which is shown if this call is a check that fails.
    pub advice: Option<String>,
    /// The shell's new state, if the call changed it.
    pub shell: Option<ShellState>,
    /// The agent's new list, if the call set one.
    pub todos: Option<Vec<Todo>>,
    /// Shown to the model beside the text.
    pub images: Vec<Image>,
}

/// How a call ended. The model's text and the event are both made from it.
#[derive(Clone, Debug)]
pub enum ToolResult {
    Command(CommandResult),
    /// The call was not allowed to run.
    Blocked {
        tool: String,
        by: BlockedBy,
        cause: String,
    },
    Error(String),
    /// The documented fields of a result that only the model acts on.
    Fields {
        value: Value,
        failed: bool,
    },
}

/// The result of a shell command that ran in the foreground.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CommandResult {
    pub output: String,
    /// Negative if the command did not start.
    pub exit_code: i32,
    /// Why it did not run to its end.
    pub error: Option<String>,
    #[serde(skip_serializing_if = "hermes_proto::is_default")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_output_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Its result was lost by a fault of ours, so it has neither passed nor failed.
    #[serde(skip)]
    pub cut_off: bool,
}

impl Default for ToolResult {
    fn default() -> Self {
        Self::Fields { value: json!({}), failed: false }
    }
}

impl From<ToolResult> for Output {
    fn from(result: ToolResult) -> Self {
        Self { result, ..Self::default() }
    }
}

impl Output {
    pub fn json(fields: &impl Serialize) -> Self {
        Self::with_verdict(fields, false)
    }

    pub fn with_verdict(fields: &impl Serialize, failed: bool) -> Self {
        let result = |value| ToolResult::Fields { value, failed }.into();
        serde_json::to_value(fields).map_or_else(Self::error, result)
    }

    pub fn blocked(tool: &str, by: BlockedBy, cause: impl Into<String>) -> Self {
        ToolResult::Blocked { tool: tool.into(), by, cause: cause.into() }.into()
    }

    pub fn error(cause: impl std::fmt::Display) -> Self {
        ToolResult::Error(format!("{cause:#}")).into()
    }

    /// A command that exits with an error code has still run, so its call has not failed.
    pub fn failed(&self) -> bool {
        match &self.result {
            ToolResult::Command(command) => command.error.is_some(),
            ToolResult::Blocked { .. } | ToolResult::Error(_) => true,
            ToolResult::Fields { failed, .. } => *failed,
        }
    }

    /// The JSON that the model, events and scripts get.
    pub fn text(&self) -> String {
        let mut value = match &self.result {
            ToolResult::Command(command) => json!(command),
            ToolResult::Blocked { tool, by, cause } => blocked_fields(tool, *by, cause),
            ToolResult::Error(cause) => json!({ "error": cause }),
            ToolResult::Fields { value, .. } => value.clone(),
        };
        if let Value::Object(fields) = &mut value {
            for (name, text) in [("warning", &self.warning), ("backend_note", &self.backend_note)] {
                fields.extend(text.as_deref().map(|text| (name.into(), text.into())));
            }
            fields
                .extend(self.hook_context.as_deref().map(|it| ("hook_context".into(), it.into())));
        }
        value.to_string()
    }

    /// Every string that `text` shows, for masking and cutting.
    pub fn strings_mut(&mut self) -> Vec<&mut String> {
        let mut strings = match &mut self.result {
            ToolResult::Command(CommandResult {
                output, error, full_output_path, note, ..
            }) => [error, full_output_path, note].into_iter().flatten().chain([output]).collect(),
            ToolResult::Blocked { cause, .. } | ToolResult::Error(cause) => vec![cause],
            ToolResult::Fields { value, .. } => strings_in(value),
        };
        strings.extend([&mut self.warning, &mut self.backend_note].into_iter().flatten());
        strings
    }
}

/// It has the fields that a caller reads from any result of the tool.
fn blocked_fields(tool: &str, by: BlockedBy, cause: &str) -> Value {
    let error = match by {
        // A hook often names the way that it wants taken.
        BlockedBy::Hook => format!("BLOCKED by a hook of the user's: {cause}"),
        _ => format!("BLOCKED: {cause}. Do not try to get the same effect in another way."),
    };
    match tool {
        CRONJOB => json!({"success": false, "job_id": null, "error": error, "status": "blocked"}),
        _ => json!({"output": "", "exit_code": -1, "error": error, "status": "blocked"}),
    }
}

fn strings_in(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(string) => vec![string],
        Value::Array(items) => items.iter_mut().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

/// Starts the name of the rule for a command that is to run outside the sandbox. A sandbox is a
/// boundary, so no policy or mode that skips approvals covers it.
pub const LEAVE_SANDBOX: &str = "leave-sandbox";

/// What a call asks a person before it can go on.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub kind: ApprovalKind,
    pub command: String,
    pub reason: String,
    /// Names of the rules that the call matches. It needs no approval once all of them are allowed.
    /// A hook's question has none, and only a person answers it.
    pub rules: Vec<String>,
    pub choices: Vec<String>,
}

/// What a call that asked after it started is told.
#[derive(Clone, Debug)]
pub enum Answer {
    Allowed,
    /// It may not go on, or nobody can answer. This is the result for a call that ends there.
    Refused(String),
    /// A person's answer to a question.
    Text(String),
    /// A person chose not to answer a question.
    Declined,
}

/// A `delegate_task` call, which the session carries out itself.
#[derive(Clone, Debug)]
pub enum Delegate {
    Spawn { tasks: Vec<Task>, background: Option<bool> },
    List,
    Steer { subagent_id: AgentId, message: String },
    Stop { subagent_id: AgentId },
}
