//! The root's tool calls as an editor shows them: a title, the files, a diff, the output, the plan.

use std::path::Path;

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::event::FileEdit;
use hermes_proto::history::ToolCall;
use serde_json::Value;

use crate::sanitize;
use crate::view::log::ToolResultSummary;
use crate::view::markdown::fenced;

/// A tool call of the root agent, kept from the reply that made it until it finishes.
pub struct PendingToolCall {
    /// The id that the editor sees. It includes the `seq`, since the model's id is unique only
    /// within one reply.
    pub id: acp::ToolCallId,
    pub started: bool,
    tool: String,
    arguments: Value,
    /// The last lines of its command that the editor was sent.
    output: String,
}

impl PendingToolCall {
    /// `seq` is that of the reply which made the call.
    pub fn new(seq: u64, call: &ToolCall) -> Self {
        Self {
            id: format!("{seq}-{}", call.id).into(),
            started: false,
            output: String::new(),
            tool: call.name.clone(),
            arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
        }
    }

    pub fn start(&mut self, preview: &str, cwd: &Path) -> acp::SessionUpdate {
        self.started = true;
        let title = match &*self.tool {
            "terminal" if !preview.is_empty() => preview.to_owned(),
            tool => format!("{tool}: {preview}"),
        };
        let call = acp::ToolCall::new(self.id.clone(), sanitize::line(&title))
            .kind(kind(&self.tool))
            .status(acp::ToolCallStatus::InProgress)
            .locations(Vec::from_iter(self.location(self.arguments["path"].as_str(), cwd)))
            .content(Vec::from_iter(self.replacement(cwd)))
            .raw_input(self.arguments.clone());
        acp::SessionUpdate::ToolCall(call)
    }

    /// Shows the last lines of its running command, if they have changed.
    pub fn progress(&mut self, output: &str) -> Option<acp::SessionUpdate> {
        if std::mem::replace(&mut self.output, output.into()) == output {
            return None;
        }
        let content = vec![fenced(&sanitize::text(output)).into()];
        Some(update(self.id.clone(), acp::ToolCallUpdateFields::new().content(content)))
    }

    /// The diff that the call is about to make, if its arguments are enough to tell.
    pub fn proposed(&self, cwd: &Path) -> Option<acp::ToolCallContent> {
        if self.tool != "write_file" {
            return self.replacement(cwd);
        }
        let path = absolute(self.arguments["path"].as_str()?, cwd);
        // Without its old text, an editor would show the file as a new one.
        let old = if path.exists() { Some(read_small_text(&path)?) } else { None };
        Some(acp::Diff::new(path, self.arguments["content"].as_str()?).old_text(old).into())
    }

    pub fn finish(
        self,
        text: &str,
        failed: bool,
        edits: &[FileEdit],
        cwd: &Path,
    ) -> Vec<acp::SessionUpdate> {
        let result: Value = serde_json::from_str(text).unwrap_or_default();
        let shown = ToolResultSummary::read(text, failed);
        let path = result["resolved_path"].as_str().or(self.arguments["path"].as_str());
        let mut locations = Vec::from_iter(self.location(path, cwd));
        let mut content = Vec::new();
        if !edits.is_empty() {
            locations.clear();
        }
        for FileEdit { path, line, old_text, new_text, backup, .. } in edits {
            let kept = backup.as_deref().map(|copy| {
                read_small_text(copy).unwrap_or_else(|| format!("[kept in {}]\n", copy.display()))
            });
            locations.push(acp::ToolCallLocation::new(path).line(u32::try_from(*line).ok()));
            content.push(acp::Diff::new(path, new_text).old_text(old_text.clone().or(kept)).into());
        }
        if edits.iter().any(|edit| edit.truncated) {
            content.push("The change is too large to show whole.".to_owned().into());
        }
        if content.is_empty() {
            let parts = [shown.text.trim_end(), shown.problem.as_deref().unwrap_or_default()];
            let output = parts.join("\n");
            let output = Some(output.trim_matches('\n')).filter(|output| !output.is_empty());
            content.extend(output.map(|output| fenced(&sanitize::text(output)).into()));
        }
        let fields = acp::ToolCallUpdateFields::new()
            .status(final_status(shown.problem.is_none()))
            .content(content)
            .locations(locations);
        let plan = result["todos"].as_array().filter(|_| self.tool == "todo").map(|it| plan(it));
        [update(self.id, fields)].into_iter().chain(plan).collect()
    }

    fn location(&self, path: Option<&str>, cwd: &Path) -> Option<acp::ToolCallLocation> {
        let on_files = matches!(&*self.tool, "read_file" | "write_file" | "patch" | "search_files");
        let line = self.arguments["offset"].as_u64().filter(|_| self.tool == "read_file");
        let line = line.and_then(|line| u32::try_from(line.max(1)).ok());
        Some(acp::ToolCallLocation::new(absolute(path.filter(|_| on_files)?, cwd)).line(line))
    }

    fn replacement(&self, cwd: &Path) -> Option<acp::ToolCallContent> {
        let text = |name: &str| self.arguments[name].as_str().filter(|_| self.tool == "patch");
        let diff = acp::Diff::new(absolute(text("path")?, cwd), text("new_string")?);
        Some(diff.old_text(text("old_string")?).into())
    }
}

/// Returns `None` unless the path is a text file of at most 1 MiB.
fn read_small_text(path: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 1 << 20;
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
    Some(std::fs::read_to_string(path).ok()?.replace("\r\n", "\n"))
}

pub fn update(id: acp::ToolCallId, fields: acp::ToolCallUpdateFields) -> acp::SessionUpdate {
    acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id, fields))
}

pub fn final_status(success: bool) -> acp::ToolCallStatus {
    if success { acp::ToolCallStatus::Completed } else { acp::ToolCallStatus::Failed }
}

fn absolute(path: &str, cwd: &Path) -> std::path::PathBuf {
    cwd.join(hermes_home::expand_tilde(path, None)).components().collect()
}

fn kind(tool: &str) -> acp::ToolKind {
    match tool {
        "read_file" | "skill_view" | "skills_list" => acp::ToolKind::Read,
        "write_file" | "patch" | "skill_manage" => acp::ToolKind::Edit,
        "search_files" | "session_search" | "web_search" => acp::ToolKind::Search,
        "terminal" | "process" | "execute_code" => acp::ToolKind::Execute,
        "web_extract" => acp::ToolKind::Fetch,
        "todo" | "memory" => acp::ToolKind::Think,
        _ => acp::ToolKind::Other,
    }
}

/// The protocol has no cancelled step, so those are left out.
fn plan(todos: &[Value]) -> acp::SessionUpdate {
    let entries = todos.iter().filter_map(|todo| {
        let status = match todo["status"].as_str()? {
            "pending" => acp::PlanEntryStatus::Pending,
            "in_progress" => acp::PlanEntryStatus::InProgress,
            "completed" => acp::PlanEntryStatus::Completed,
            _ => return None,
        };
        Some(acp::PlanEntry::new(todo["content"].as_str()?, acp::PlanEntryPriority::Medium, status))
    });
    acp::SessionUpdate::Plan(acp::Plan::new(entries.collect()))
}
