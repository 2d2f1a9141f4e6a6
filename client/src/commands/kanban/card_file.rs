//! The file of `kanban create --tasks`: a JSON or YAML list, whose items are titles or maps of a
//! card's fields. The fields that a card shares with a task of `spawn` are read as there.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::schema::parse_flag;
use hermes_proto::kanban::{CardStatus, MAX_CARDS, NewCard, WorkspaceKind};
use hermes_proto::subagent::Task;
use hermes_proto::text::one_line;
use serde_json::Value;

use super::create::{Workspace, seconds, workspace};
use crate::commands::spawn::task_file;

const FIELDS: &str = "title, body, assignee, after, parents, workspace, check, reviewer, budget, \
    agent, model, provider, setup, toolsets, skills, branch, priority, triage, initial_status, \
    idempotency_key, max_runtime, max_retries, max_iterations, tenant, project, goal, context, \
    worktree";
const TITLE_CHARS: usize = 200;

pub fn read(path: &Path, defaults: NewCard) -> Result<Vec<NewCard>> {
    cards(&task_file::document(path, false)?, defaults).with_context(|| path.display().to_string())
}

fn cards(document: &Value, mut defaults: NewCard) -> Result<Vec<NewCard>> {
    let items = match document {
        Value::Array(items) => items,
        Value::Object(fields) if let Some(Value::Array(items)) = fields.get("tasks") => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "tasks") {
                set(&mut defaults, name, value)?;
            }
            items
        }
        _ => bail!("expected a list of cards, such as `- title: fix the tests`"),
    };
    ensure!(!items.is_empty(), "the list of cards is empty");
    ensure!(items.len() <= MAX_CARDS, "{} cards are over the limit of {MAX_CARDS}", items.len());
    let numbered = |(number, item)| {
        // With one key for all, the first card would stand for every other.
        let key = defaults.idempotency_key.as_ref().map(|key| format!("{key}:{number}"));
        card(item, NewCard { idempotency_key: key, ..defaults.clone() })
            .with_context(|| format!("card {number}"))
    };
    items.iter().enumerate().map(numbered).collect()
}

fn card(item: &Value, mut card: NewCard) -> Result<NewCard> {
    match item {
        Value::Object(fields) => {
            fields.iter().try_for_each(|(name, value)| set(&mut card, name, value))?;
        }
        title => set(&mut card, "title", title)?,
    }
    ensure!(!card.title.trim().is_empty(), "it has no title");
    // A goal may be longer than a title can be, and none of it may be lost.
    let title = card.title.trim();
    if title.contains('\n') || title.chars().count() > TITLE_CHARS {
        let rest = card.body.map_or(String::new(), |body| format!("\n\n{body}"));
        card.body = Some(format!("{title}{rest}"));
        card.title = one_line(title.lines().next().unwrap_or_default(), TITLE_CHARS);
    }
    Ok(card)
}

fn set(card: &mut NewCard, name: &str, value: &Value) -> Result<()> {
    ensure!(
        FIELDS.split(", ").any(|field| field == name),
        "unknown field `{name}`: there are {FIELDS}; put quotes around a title that holds `: `"
    );
    if value.is_null() || value.as_object().is_some_and(|fields| fields.is_empty()) {
        return Ok(());
    }
    let text = || task_file::text(name, value);
    let texts = || -> Result<Vec<String>> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().map(|item| task_file::text(name, item)).collect()
    };
    let flag = || {
        let word = value.as_str().map_or_else(|| value.to_string(), |word| word.trim().into());
        parse_flag(&word).with_context(|| format!("`{name}` must be true or false"))
    };
    let (unreadable, not_whole) =
        (|| format!("`{name}` cannot be read"), || format!("`{name}` must be a whole number"));
    match name {
        "title" | "goal" => card.title = text()?,
        "body" | "context" => card.body = Some(text()?),
        "assignee" => card.assignee = Some(text()?),
        "reviewer" => card.reviewer = Some(text()?),
        "provider" => card.provider = Some(text()?),
        "branch" => card.branch_name = Some(text()?),
        "tenant" => card.tenant = Some(text()?),
        "project" => card.project_id = Some(text()?),
        "idempotency_key" => card.idempotency_key = Some(text()?),
        "skills" => card.skills = Some(texts()?),
        "parents" => card.parents = Some(texts()?.into_iter().map(Into::into).collect()),
        "priority" => card.priority = Some(text()?.trim().parse().with_context(not_whole)?),
        "max_retries" => card.max_retries = Some(text()?.trim().parse().with_context(not_whole)?),
        "max_runtime" => {
            card.max_runtime_seconds = Some(seconds(&text()?).with_context(unreadable)?);
        }
        "triage" => card.initial_status = flag()?.then_some(CardStatus::Triage),
        "initial_status" => card.initial_status = Some(text()?.parse().with_context(unreadable)?),
        "workspace" | "worktree" => {
            let Workspace(kind, path) = match name {
                "workspace" => workspace(&text()?)?,
                _ if flag()? => Workspace(WorkspaceKind::Worktree, None),
                _ => workspace("dir:.")?,
            };
            (card.workspace_kind, card.workspace_path) = (Some(kind), path);
        }
        _ => {
            let mut task = Task::default();
            task_file::set(&mut task, name, value)?;
            card.after = task.after.or(card.after.take());
            card.check = task.check.or(card.check.take());
            card.setup = task.setup.or(card.setup.take());
            card.agent = task.agent.or(card.agent.take());
            card.model = task.model.or(card.model.take());
            card.toolsets = task.toolsets.or(card.toolsets.take());
            card.max_iterations = task.max_iterations.or(card.max_iterations);
            card.budget =
                task.budget.unwrap_or_default().or(card.budget.unwrap_or_default()).if_any();
        }
    }
    Ok(())
}
