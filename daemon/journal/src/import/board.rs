//! Reading one of the Python program's `kanban.db` files, without changing or making any file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hermes_proto::kanban::{
    Attachment, Card, CardEvent, CardEventKind, CardRun, CardStatus, CardSubscription, Comment,
    RunId, RunOutcome,
};
use hermes_proto::methods::ImportedCard;
use rusqlite::{Connection, Row};
use serde_json::Value;

use super::source::{check_unchanged, columns, open_untouched, text};

/// The cards in the order in which they were made, and what could not be carried over.
pub fn read_python_board(path: &Path) -> Result<(Vec<ImportedCard>, Vec<String>)> {
    let read = || {
        let (db, unguarded) = open_untouched(path)?;
        let board = read(&db)?;
        check_unchanged(path, unguarded)?;
        anyhow::Ok(board)
    };
    read().with_context(|| format!("cannot read the board {}", path.display()))
}

fn read(db: &Connection) -> Result<(Vec<ImportedCard>, Vec<String>)> {
    // The Python program makes the file before its tables.
    let tables: u32 = db.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
    ensure!(tables == 0 || columns(db, "tasks")?.contains("title"), "it has no table of cards");
    let (mut cards, mut notes, mut places) = (Vec::new(), Vec::new(), HashMap::new());
    each_row(db, "tasks", |row| {
        let task = card(&row, &mut notes);
        places.insert(task.id.to_string(), cards.len());
        let idempotency_key = row.text("idempotency_key");
        cards.push(ImportedCard { task, idempotency_key, ..ImportedCard::default() });
    })?;
    let mut add = |table, owner, add: &mut dyn FnMut(&mut ImportedCard, Fields)| {
        each_row(db, table, |row| {
            if let Some(&place) = row.text(owner).and_then(|id| places.get(&id)) {
                add(&mut cards[place], row);
            }
        })
    };
    add("task_links", "child_id", &mut |card, row| {
        let parent = row.text("parent_id").filter(|id| places.contains_key(id));
        card.task.parents.extend(parent.map(Into::into));
    })?;
    add("task_comments", "task_id", &mut |card, row| {
        card.comments.push(Comment {
            author: row.text("author").unwrap_or_default(),
            body: row.text("body").unwrap_or_default(),
            created_at: row.parsed("created_at").unwrap_or_default(),
        });
    })?;
    add("task_runs", "task_id", &mut |card, row| card.runs.push(run(&row)))?;
    add("task_events", "task_id", &mut |card, row| {
        let kind = CardEventKind(row.text("kind").unwrap_or_default().into());
        let (task, payload) = (&mut card.task, row.json("payload"));
        // The Python program keeps the reason only in the event.
        let explains = [CardEventKind::BLOCKED, CardEventKind::SCHEDULED].contains(&kind);
        if explains && matches!(task.status, CardStatus::Blocked | CardStatus::Scheduled) {
            let reason = payload.as_ref().and_then(|payload| payload["reason"].as_str());
            task.reason = reason.map(String::from).or(task.reason.take());
        }
        card.events.push(CardEvent {
            task_id: task.id.clone(),
            kind,
            payload,
            created_at: row.parsed("created_at").unwrap_or_default(),
            run_id: row.parsed("run_id").map(RunId),
            ..CardEvent::default()
        });
    })?;
    add("task_attachments", "task_id", &mut |card, row| {
        card.attachments.push(Attachment {
            id: row.parsed("id").unwrap_or_default(),
            task_id: card.task.id.clone(),
            filename: row.text("filename").unwrap_or_default(),
            stored_path: row.text("stored_path").unwrap_or_default().into(),
            content_type: row.text("content_type"),
            size: row.parsed("size").unwrap_or_default(),
            uploaded_by: row.text("uploaded_by"),
            created_at: row.parsed("created_at").unwrap_or_default(),
        });
    })?;
    add("kanban_notify_subs", "task_id", &mut |card, row| {
        let (id, platform) = (&card.task.id, row.text("platform").unwrap_or_default());
        let Ok(platform) = platform.parse() else {
            return notes.push(format!("{id}: its chat on {platform} will hear no more of it"));
        };
        card.subscriptions.push(CardSubscription {
            task_id: id.clone(),
            platform,
            chat_id: row.text("chat_id").unwrap_or_default(),
            thread_id: row.text("thread_id").unwrap_or_default(),
            user_id: row.text("user_id"),
            notifier_profile: row.text("notifier_profile"),
            created_at: row.parsed("created_at").unwrap_or_default(),
            last_event_id: 0,
        });
    })?;
    Ok((cards, notes))
}

fn card(row: &Fields, notes: &mut Vec<String>) -> Card {
    let (id, word) = (row.text("id").unwrap_or_default(), row.text("status").unwrap_or_default());
    let status = word.parse().unwrap_or_else(|_| {
        notes.push(format!("{id}: its status `{word}` is unknown, so it goes to triage"));
        CardStatus::Triage
    });
    if status.is_open() && row.parsed("goal_mode") == Some(1) {
        notes.push(format!("{id}: no model judges its goal; give it a check or a reviewer"));
    }
    let is_blocked = status == CardStatus::Blocked;
    let skills = row.json("skills").and_then(|skills| serde_json::from_value(skills).ok());
    Card {
        id: id.into(),
        title: row.text("title").unwrap_or_default(),
        body: row.text("body"),
        assignee: row.text("assignee"),
        status,
        priority: row.parsed("priority").unwrap_or_default(),
        tenant: row.text("tenant"),
        workspace_kind: row.parsed("workspace_kind").unwrap_or_default(),
        workspace_path: row.text("workspace_path").map(Into::into),
        branch_name: row.text("branch_name"),
        project_id: row.text("project_id"),
        created_by: row.text("created_by"),
        created_at: row.parsed("created_at").unwrap_or_default(),
        started_at: row.parsed("started_at"),
        completed_at: row.parsed("completed_at"),
        result: row.text("result"),
        skills: skills.unwrap_or_default(),
        max_retries: row.parsed("max_retries"),
        session_id: row.text("session_id"),
        workflow_template_id: row.text("workflow_template_id"),
        current_step_key: row.text("current_step_key"),
        model: row.text("model_override"),
        max_runtime_seconds: row.parsed("max_runtime_seconds"),
        reason: row.text("last_failure_error").filter(|_| is_blocked),
        block_kind: row.parsed("block_kind").filter(|_| is_blocked),
        ..Card::default()
    }
}

fn run(row: &Fields) -> CardRun {
    // Its other words, such as `stale`, are kinds of failure, and `status` keeps them.
    let outcome = row.text("outcome").map(|word| word.parse().unwrap_or(RunOutcome::Failed));
    CardRun {
        id: RunId(row.parsed("id").unwrap_or_default()),
        profile: row.text("profile"),
        step_key: row.text("step_key"),
        status: row.text("status").unwrap_or_default(),
        outcome,
        summary: row.text("summary"),
        error: row.text("error"),
        metadata: row.json("metadata"),
        worker_pid: row.parsed("worker_pid"),
        started_at: row.parsed("started_at").unwrap_or_default(),
        ended_at: row.parsed("ended_at"),
        ..CardRun::default()
    }
}

/// A row, whose columns differ between versions and may hold any type.
struct Fields<'a, 'b>(&'a Row<'b>);

impl Fields<'_, '_> {
    fn text(&self, name: &str) -> Option<String> {
        let column = self.0.as_ref().column_index(name).ok()?;
        let is_null = self.0.get_ref(column).ok()? == rusqlite::types::ValueRef::Null;
        (!is_null).then(|| text(self.0, column))
    }

    /// Reads a word, or a whole number. A time may have been saved with a fraction.
    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.split('.').next()?.parse().ok()
    }

    fn json(&self, name: &str) -> Option<Value> {
        self.text(name).map(|text| serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }
}

/// An older version may lack the table.
fn each_row(db: &Connection, table: &str, mut visit: impl FnMut(Fields)) -> Result<()> {
    if columns(db, table)?.is_empty() {
        return Ok(());
    }
    let mut statement = db.prepare(&format!("SELECT * FROM {table} ORDER BY rowid"))?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        visit(Fields(row));
    }
    Ok(())
}
