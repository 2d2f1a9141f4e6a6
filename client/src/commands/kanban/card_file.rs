//! The file of `kanban create --tasks`: a JSON or YAML list, whose items are titles or maps of a
//! card's fields. The fields that a card shares with a task of `spawn` are read as there.

use anyhow::{Context, Result, ensure};
use hermes_proto::kanban::{CardStatus, MAX_CARDS, NewCard, WorkspaceKind};
use hermes_proto::subagent::Task;
use hermes_proto::text::one_line;
use serde_json::Value;

use super::create::{Workspace, seconds, workspace};
use crate::commands::spawn::task_file::{self, ListItem};

const FIELDS: &str = "title, body, assignee, after, parents, workspace, check, reviewer, budget, \
    agent, model, provider, setup, toolsets, skills, branch, priority, triage, initial_status, \
    idempotency_key, max_runtime, max_retries, max_iterations, tenant, project, goal, context, \
    worktree";
const TITLE_CHARS: usize = 200;

impl ListItem for NewCard {
    const NOUN: &str = "card";
    const MAIN_FIELD: &str = "title";
    const MAX: usize = MAX_CARDS;

    fn set(&mut self, name: &str, value: &Value) -> Result<()> {
        set(self, name, value)
    }

    fn at(&self, index: usize) -> Self {
        // With one key for all, the first card would stand for every other.
        let key = self.idempotency_key.as_ref().map(|key| format!("{key}:{index}"));
        Self { idempotency_key: key, ..self.clone() }
    }

    fn finish(&mut self) -> Result<()> {
        let title = self.title.trim();
        ensure!(!title.is_empty(), "it has no title");
        // A goal may be longer than a title can be, and none of it may be lost.
        if title.contains('\n') || title.chars().count() > TITLE_CHARS {
            let rest = self.body.take().map_or(String::new(), |body| format!("\n\n{body}"));
            self.body = Some(format!("{title}{rest}"));
            self.title = one_line(title.lines().next().unwrap_or_default(), TITLE_CHARS);
        }
        Ok(())
    }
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
    let flag = || task_file::flag(name, value);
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
