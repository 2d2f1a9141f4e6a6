//! `todo`: reads and writes the agent's list of steps.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hermes_core::todo::{Status, Todo};
use hermes_core::tool::Output;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Arguments, Context, Tool, ToolOutcome};

/// The list is kept small, since it is saved at each of the agent's steps.
const MAX_ITEMS: usize = 100;
const MAX_LIST_BYTES: usize = 16_000;

/// The `todo` tool.
pub struct TodoList;

#[derive(Deserialize)]
struct Request {
    todos: Option<Vec<TodoUpdate>>,
    #[serde(default)]
    merge: bool,
}

#[derive(Deserialize)]
struct TodoUpdate {
    id: String,
    content: Option<String>,
    status: Option<Status>,
}

#[async_trait]
impl Tool for TodoList {
    fn name(&self) -> &'static str {
        "todo"
    }

    fn description(&self) -> &'static str {
        "Your checklist for long tasks. todos replaces it, or with merge updates by id; omit to read."
    }

    fn parameters(&self) -> Value {
        let statuses = ["pending", "in_progress", "completed", "cancelled"];
        json!({"type": "object", "properties": {
            "todos": {"type": "array", "items": {"type": "object", "required": ["id"], "properties": {
                "id": {"type": "string"},
                "content": {"type": "string"},
                "status": {"type": "string", "enum": statuses},
            }}},
            "merge": {"type": "boolean"},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        let Some(todos) = arguments.get("todos").and_then(Value::as_array) else {
            return "read the list".into();
        };
        let current = todos.iter().find(|todo| todo["status"] == "in_progress");
        let current = current.and_then(|todo| todo["content"].as_str());
        current.map_or_else(|| format!("update {} of the list", todos.len()), str::to_owned)
    }

    fn allowed_when_read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let Request { todos: changes, merge } = arguments.parse()?;
        let mut todos = if merge || changes.is_none() { cx.todos.to_vec() } else { Vec::new() };
        for TodoUpdate { id, content, status } in changes.unwrap_or_default() {
            let id = cx.masker.mask(id.trim()).into_owned();
            let content = content.map(|text| cx.masker.mask(text.trim()).into_owned());
            let content = content.filter(|text| !text.is_empty());
            if let Some(old) = todos.iter_mut().find(|todo| todo.id == id) {
                ensure!(merge, "two items have the id `{id}`");
                old.content = content.unwrap_or_else(|| old.content.clone());
                old.status = status.unwrap_or(old.status);
            } else {
                let content =
                    content.with_context(|| format!("the new item `{id}` has no content"))?;
                todos.push(Todo { id, content, status: status.unwrap_or_default() });
                ensure!(todos.len() <= MAX_ITEMS, "the list holds at most {MAX_ITEMS} items");
            }
        }
        let size: usize = todos.iter().map(|todo| todo.id.len() + todo.content.len()).sum();
        ensure!(size <= MAX_LIST_BYTES, "keep the list within {MAX_LIST_BYTES} bytes");
        let count = |status| todos.iter().filter(|todo| todo.status == status).count();
        let output = Output::json(&json!({"todos": todos, "summary": {
            "total": todos.len(),
            "pending": count(Status::Pending),
            "in_progress": count(Status::InProgress),
            "completed": count(Status::Completed),
            "cancelled": count(Status::Cancelled),
        }}));
        Ok(Output { todos: Some(todos), ..output }.into())
    }
}
