//! An agent's list of steps, which is saved with its state.

use serde::{Deserialize, Serialize};

/// One item on an agent's todo list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    pub id: String,
    pub content: String,
    pub status: Status,
}

/// How far a todo item has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Pending,
    InProgress,
    Completed,
    Cancelled,
}

/// What is left to do, to follow a summary that takes the place of the calls which made the list.
pub fn reminder(todos: &[Todo]) -> String {
    let line = |Todo { id, content, status }: &Todo| match status {
        Status::Pending => Some(format!("\n- {id} (pending): {content}")),
        Status::InProgress => Some(format!("\n- {id} (in_progress): {content}")),
        Status::Completed | Status::Cancelled => None,
    };
    let open: String = todos.iter().filter_map(line).collect();
    if open.is_empty() { open } else { format!("\n\nStill open on your todo list:{open}") }
}
