//! What a model is told of each `kanban_*` tool.

use serde_json::{Value, json};

use super::KanbanTool::{self, *};

/// The tool's name and description.
pub fn about(tool: KanbanTool) -> (&'static str, &'static str) {
    match tool {
        Show => ("kanban_show", "Read a card with its links, comments and runs; yours by default."),
        List => ("kanban_list", "List the cards of the board."),
        Create => (
            "kanban_create",
            "Add a card for a profile to work on, once its `parents` are done. Its worker sees only \
             the card and its parents' results.",
        ),
        Complete => (
            "kanban_complete",
            "Finish a card, with a summary and metadata for those after it. As a reviewer: approve.",
        ),
        Block => (
            "kanban_block",
            "Stop until a person answers `reason`, or with kind `dependency` until the card's \
             parents are done.",
        ),
        Unblock => ("kanban_unblock", "Let a blocked card go on."),
        Comment => ("kanban_comment", "Leave a note on a card. Its worker reads it."),
        Link => ("kanban_link", "Make a child card wait for a parent."),
        Attach => ("kanban_attach", "Keep a file with a card."),
        Attachments => ("kanban_attachments", "List a card's files."),
        RequestReview => ("kanban_request_review", "Have your card reviewed before it is done."),
        RequestChanges => {
            ("kanban_request_changes", "Send the card back to its author, with what must change.")
        }
    }
}

pub fn parameters(tool: KanbanTool) -> Value {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 1}));
    let (texts, object) = (json!({"type": "array", "items": text}), json!({"type": "object"}));
    let choice = |words: &[&str]| json!({"type": "string", "enum": words});
    let unlisted = |kind: &str| json!({"type": kind, "unlisted": true});
    let (required, mut properties): (&[&str], _) = match tool {
        Show | Attachments => (&[], json!({"task_id": text})),
        List => (
            &[],
            json!({"assignee": text, "status": text, "limit": number, "tenant": unlisted("string"),
                   "include_archived": unlisted("boolean")}),
        ),
        Create => (
            &["title", "assignee"],
            json!({"title": text, "assignee": text, "body": text, "parents": texts,
                   "priority": {"type": "integer"}, "reviewer": text,
                   "workspace_kind": choice(&["scratch", "dir", "worktree"]), "workspace_path": text,
                   "triage": {"type": "boolean"}, "skills": texts, "tenant": unlisted("string"),
                   "idempotency_key": unlisted("string"), "initial_status": unlisted("string"),
                   "max_runtime_seconds": unlisted("integer")}),
        ),
        Complete => (
            &[],
            json!({"task_id": text, "summary": text, "metadata": object, "result": unlisted("string"),
                   "artifacts": {"type": "array", "items": text, "description": "Files to attach"}}),
        ),
        Block => (
            &["reason"],
            json!({"task_id": text, "reason": text,
                   "kind": choice(&["needs_input", "capability", "transient", "dependency"])}),
        ),
        Unblock => (&["task_id"], json!({"task_id": text, "reason": text})),
        Comment => (&["body"], json!({"task_id": text, "body": text})),
        Link => (&["parent_id", "child_id"], json!({"parent_id": text, "child_id": text})),
        Attach => (
            &[],
            json!({"task_id": text, "path": text, "filename": text,
                   "content_base64": unlisted("string"), "content_type": unlisted("string")}),
        ),
        RequestReview => {
            (&["summary"], json!({"summary": text, "metadata": object, "reviewer": text}))
        }
        RequestChanges => (&["reason"], json!({"reason": text})),
    };
    if matches!(tool, RequestReview | RequestChanges) {
        properties["task_id"] = unlisted("string");
    }
    properties["board"] = unlisted("string");
    json!({"type": "object", "required": required, "properties": properties})
}
