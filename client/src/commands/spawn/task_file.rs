//! The file of `spawn --tasks`: a JSON or YAML list, whose items are goals or maps of a task's fields.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermes_home::config::yaml::{self, Node, NodeKind};
use hermes_home::config::{file, yaml_text};
use hermes_proto::subagent::{MAX_TASKS, Role, Task};
use hermes_proto::transport::MAX_MESSAGE;
use serde_json::Value;

const FIELDS: &str = "goal, context, toolsets, role, model, max_iterations, read_only, budget, check, \
                      output_schema, check_retries, after, worktree, setup, agent";

pub fn read(path: &Path) -> Result<Vec<Task>> {
    tasks(&document(path, false)?).with_context(|| path.display().to_string())
}

/// A schema as it is written, or the name of a file with one.
pub fn schema(text: &str) -> Result<Value> {
    match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).map_err(|error| anyhow!("not valid JSON: {error}")),
        false => document(Path::new(text), true).map_err(|error| anyhow!("{error:#}")),
    }
}

/// Reads a JSON or YAML file, or stdin for `-`.
pub fn document(path: &Path, is_schema: bool) -> Result<Value> {
    let unreadable = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_MESSAGE as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!(bytes.len() <= MAX_MESSAGE, "{} is over the limit of 16 MiB", path.display());
    let text = file::decode(&bytes).map_err(|problem| problem.in_file(path))?.text;
    // JSON is tried first, since YAML forbids some of its tabs and escapes.
    Ok(match serde_json::from_str(&text) {
        Ok(document) => document,
        Err(error) => {
            let document = plain(
                &yaml::parse_value(&text).map_err(|problem| problem.in_file(path))?,
                is_schema,
            );
            yaml_text::refuse_lost_text(&text).map_err(|problem| problem.in_file(path))?;
            // Broken JSON, such as one with a `//` comment, is often YAML with another meaning.
            let is_list = document.is_array() || document["tasks"].is_array();
            let meant_json = path.extension().is_some_and(|extension| extension == "json");
            ensure!(is_list || !meant_json, "{}: not valid JSON: {error}", path.display());
            document
        }
    })
}

pub fn role(text: &str) -> Result<Role> {
    match &*text.trim().to_lowercase() {
        "leaf" => Ok(Role::Leaf),
        "orchestrator" => Ok(Role::Orchestrator),
        _ => bail!("a role is `leaf` or `orchestrator`"),
    }
}

/// Every scalar stays text, so that a goal of `yes` or a model of `4.10` is what was typed.
/// Only a schema, which has numbers and booleans, is read as JSON would be.
fn plain(node: &Node, is_schema: bool) -> Value {
    match &node.kind {
        NodeKind::Text { text, quoted: false }
            if is_schema && let Ok(value) = serde_json::from_str(text) =>
        {
            value
        }
        NodeKind::Text { text, quoted: true } if is_schema => text.as_str().into(),
        NodeKind::Text { .. } if node.is_blank() => Value::Null,
        NodeKind::Text { text, .. } => text.as_str().into(),
        NodeKind::List(items) => items.iter().map(|item| plain(item, is_schema)).collect(),
        NodeKind::Map(entries) => entries
            .iter()
            .map(|entry| {
                (&*entry.key, plain(&entry.value, is_schema || entry.key == "output_schema"))
            })
            .collect(),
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
    items.iter().zip(0..).map(numbered).collect()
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

pub fn text(name: &str, value: &Value) -> Result<String> {
    match value {
        // In double quotes, the `\b` of a regular expression is read as a backspace.
        Value::String(text) if text.contains(['\0', '\x07', '\x08', '\x0b', '\x0c']) => Err(
            anyhow!("`{name}` holds a control character; in double quotes, write `\\\\` for `\\`"),
        ),
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(anyhow!("`{name}` must be text; put quotes around text that holds `: `")),
    }
}

pub fn set(task: &mut Task, name: &str, value: &Value) -> Result<()> {
    let text = |value: &Value| text(name, value);
    let flag = || {
        let word = value.as_str().map_or_else(|| value.to_string(), |word| word.trim().into());
        let flag = hermes_home::config::schema::parse_flag(&word);
        flag.with_context(|| format!("`{name}` must be true or false"))
    };
    let whole = |value: &Value, least: u32| {
        let number = text(value).ok().and_then(|text| text.trim().parse::<f64>().ok());
        let whole = number.filter(|number| number.fract() == 0.0 && *number >= least.into());
        whole
            .map(|whole| whole as u32)
            .with_context(|| format!("`{name}` must be a whole number from {least}"))
    };
    let is_empty = value.is_null()
        || (name != "output_schema" && value.as_object().is_some_and(|fields| fields.is_empty()));
    match (name, value) {
        _ if is_empty && FIELDS.split(", ").any(|field| field == name) => {}
        ("read_only", _) => task.read_only = Some(flag()?),
        ("worktree", _) => task.worktree = Some(flag()?),
        ("check", _) => task.check = Some(text(value)?),
        ("setup", _) => task.setup = Some(text(value)?),
        ("check_retries", _) => task.check_retries = Some(whole(value, 0)?),
        ("output_schema", Value::String(json)) => {
            let schema = serde_json::from_str(json).context("`output_schema` is not valid JSON");
            task.output_schema = Some(schema?);
        }
        ("output_schema", _) => task.output_schema = Some(value.clone()),
        ("after", _) => {
            let indexes = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let indexes = indexes.iter().map(|index| Ok(whole(index, 0)? as usize));
            task.after = Some(indexes.collect::<Result<_>>()?);
        }
        ("budget", Value::Object(limits)) => {
            for (limit, amount) in limits.iter().filter(|(_, amount)| !amount.is_null()) {
                let amount = text(amount).unwrap_or_else(|_| amount.to_string());
                task.budget.get_or_insert_default().set(limit, &amount)?;
            }
        }
        ("budget", _) => {
            task.budget = Some(text(value)?.parse().context("`budget` cannot be read")?)
        }
        ("goal", _) => task.goal = text(value)?,
        ("context", _) => task.context = Some(text(value)?),
        ("agent", _) => task.agent = Some(text(value)?),
        ("model", _) => task.model = Some(text(value)?),
        ("role", _) => task.role = Some(role(&text(value)?)?),
        ("toolsets", Value::Array(names)) => {
            task.toolsets = Some(names.iter().map(text).collect::<Result<_>>()?);
        }
        ("toolsets", _) => task.toolsets = Some(crate::session_options::names(&[text(value)?])),
        ("max_iterations", _) => task.max_iterations = Some(whole(value, 1)?),
        _ => bail!(
            "unknown field `{name}`: there are {FIELDS}; put quotes around a goal that holds `: `"
        ),
    }
    Ok(())
}
