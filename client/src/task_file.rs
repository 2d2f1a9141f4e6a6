//! The file of `spawn --tasks`: a JSON or YAML list, whose items are goals or maps of a task's fields.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermes_proto::config::file;
use hermes_proto::config::yaml::{self, Kind, Node};
use hermes_proto::subagent::{MAX_TASKS, Role, Task};
use hermes_proto::transport::MAX_MESSAGE;
use serde_json::Value;

const FIELDS: &str = "goal, context, toolsets, role, model, max_iterations and read_only";

pub fn read(path: &Path) -> Result<Vec<Task>> {
    let unreadable = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_MESSAGE as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!(bytes.len() <= MAX_MESSAGE, "{} is over the limit of 16 MiB", path.display());
    let text = file::decode(&bytes).map_err(|problem| problem.in_file(path))?.text;
    // JSON first: YAML forbids some of its tabs and escapes.
    let document = match serde_json::from_str(&text) {
        Ok(document) => document,
        Err(error) => {
            let document =
                plain(&yaml::parse_value(&text).map_err(|problem| problem.in_file(path))?);
            // Broken JSON, such as one with a `//` comment, is often YAML with another meaning.
            let is_list = document.is_array() || document["tasks"].is_array();
            let meant_json = path.extension().is_some_and(|extension| extension == "json");
            ensure!(is_list || !meant_json, "{}: not valid JSON: {error}", path.display());
            document
        }
    };
    tasks(&document).with_context(|| path.display().to_string())
}

pub fn role(text: &str) -> Result<Role> {
    match &*text.trim().to_lowercase() {
        "leaf" => Ok(Role::Leaf),
        "orchestrator" => Ok(Role::Orchestrator),
        _ => bail!("a role is `leaf` or `orchestrator`"),
    }
}

/// Every scalar stays text, so that a goal of `yes` or a model of `4.10` is what was typed.
fn plain(node: &Node) -> Value {
    match &node.kind {
        Kind::Text { .. } if node.is_blank() => Value::Null,
        Kind::Text { text, .. } => text.as_str().into(),
        Kind::List(items) => items.iter().map(plain).collect(),
        Kind::Map(entries) => {
            entries.iter().map(|entry| (&*entry.key, plain(&entry.value))).collect()
        }
    }
}

/// The list may stand under `tasks`, beside defaults for its items, as in `delegate_task`.
fn tasks(document: &Value) -> Result<Vec<Task>> {
    let mut defaults = Task::default();
    let items = match document {
        Value::Array(items) => items,
        Value::Object(fields) if let Some(Value::Array(items)) = fields.get("tasks") => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "tasks") {
                set(&mut defaults, name, value)?;
            }
            items
        }
        _ => bail!("expected a list of tasks, such as `- goal: fix the tests`"),
    };
    ensure!(!items.is_empty(), "the list of tasks is empty");
    ensure!(items.len() <= MAX_TASKS, "{} tasks are over the limit of {MAX_TASKS}", items.len());
    let numbered =
        |(item, number)| task(item, defaults.clone()).with_context(|| format!("task {number}"));
    items.iter().zip(1..).map(numbered).collect()
}

fn task(item: &Value, mut task: Task) -> Result<Task> {
    match item {
        Value::Object(fields) => {
            fields.iter().try_for_each(|(name, value)| set(&mut task, name, value))?
        }
        goal => set(&mut task, "goal", goal)?,
    }
    ensure!(!task.goal.trim().is_empty(), "it has no goal");
    Ok(task)
}

fn set(task: &mut Task, name: &str, value: &Value) -> Result<()> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(anyhow!("`{name}` must be text; put quotes around text that holds `: `")),
    };
    match (name, value) {
        ("goal" | "context" | "toolsets" | "role" | "model" | "max_iterations", Value::Null) => {}
        ("read_only", Value::Null) => {}
        ("read_only", _) => {
            let word = value.as_str().map_or_else(|| value.to_string(), |word| word.trim().into());
            let flag = hermes_proto::config::schema::parse_flag(&word);
            task.read_only = Some(flag.context("`read_only` must be true or false")?);
        }
        ("goal", _) => task.goal = text(value)?,
        ("context", _) => task.context = Some(text(value)?),
        ("model", _) => task.model = Some(text(value)?),
        ("role", _) => task.role = Some(role(&text(value)?)?),
        ("toolsets", Value::Array(names)) => {
            task.toolsets = Some(names.iter().map(text).collect::<Result<_>>()?);
        }
        ("toolsets", _) => task.toolsets = Some(crate::opening::names(&[text(value)?])),
        ("max_iterations", _) => {
            let number = text(value).ok().and_then(|text| text.trim().parse::<f64>().ok());
            let whole = number.filter(|number| number.fract() == 0.0 && *number >= 1.0);
            task.max_iterations =
                Some(whole.context("`max_iterations` must be a whole number from 1")? as u32);
        }
        _ => bail!(
            "unknown field `{name}`: there are {FIELDS}; put quotes around a goal that holds `: `"
        ),
    }
    Ok(())
}
