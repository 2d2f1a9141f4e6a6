//! A call's result as a hook expects to see it.

use hermes_core::tool::{Output, ToolResult};
use hermes_home::hooks::Hook;
use hermes_proto::hooks::HookEvent::{PostToolCall, PostToolUseFailure};
use serde_json::{Value, json};

use super::merged;
use super::tool_views::ToolView;

/// The fields that the result adds to the hook's input.
pub fn result_fields(hook: &Hook, view: &ToolView, output: &Output, millis: u64) -> Value {
    let (event, text) = (hook.event, output.text());
    let fields: Value = serde_json::from_str(&text).unwrap_or_default();
    if event == PostToolCall {
        let status = match output.result {
            ToolResult::Blocked { .. } => "blocked",
            _ if output.failed() => "error",
            _ => "ok",
        };
        let error = &fields["error"];
        return json!({"result": text, "status": status, "error_message": error, "duration_ms": millis});
    }
    let printed = fields["output"].as_str().unwrap_or_default();
    if event == PostToolUseFailure {
        let exit = || format!("Exit code {}\n{printed}", fields["exit_code"]);
        let error = fields["error"].as_str().map_or_else(exit, Into::into);
        return json!({"error": error, "is_interrupt": false, "duration_ms": millis});
    }
    if hook.is_for_codex {
        return json!({"tool_response": if view.name == "Bash" { printed } else { &text }});
    }
    let theirs = match view.input.get("file_path") {
        Some(path) => json!({"filePath": path, "success": true}),
        None if view.name == "Bash" => {
            json!({"stdout": printed, "stderr": "", "interrupted": false})
        }
        None => json!({}),
    };
    json!({"tool_response": merged(fields, theirs), "duration_ms": millis})
}
