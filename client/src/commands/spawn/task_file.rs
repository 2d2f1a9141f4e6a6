//! The file of `spawn --tasks`: a JSON or YAML list, whose items are goals or maps of a task's fields.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermes_home::config::schema::parse_flag;
use hermes_home::config::yaml::{self, Node, NodeKind};
use hermes_home::config::{file, yaml_text};
use hermes_proto::subagent::{MAX_TASKS, Role, Task};
use hermes_proto::transport::MAX_MESSAGE;
use serde_json::Value;

const FIELDS: &str = "goal, context, toolsets, role, model, max_iterations, read_only, budget, check, \
                      output_schema, check_retries, after, worktree, setup, agent";

/// An item of a file's list: a task, or a card of the board.
pub trait ListItem: Clone {
    const NOUN: &str;
    /// The field that an item gives if it is only text.
    const MAIN_FIELD: &str;
    const MAX: usize;

    fn set(&mut self, name: &str, value: &Value) -> Result<()>;

    /// Makes the item at `index` from the defaults.
    fn at(&self, _index: usize) -> Self {
        self.clone()
    }

    /// Checks an item whose fields are all set.
    fn finish(&mut self) -> Result<()>;
}

impl ListItem for Task {
    const NOUN: &str = "task";
    const MAIN_FIELD: &str = "goal";
    const MAX: usize = MAX_TASKS;

    fn set(&mut self, name: &str, value: &Value) -> Result<()> {
        set(self, name, value)
    }

    fn finish(&mut self) -> Result<()> {
        ensure!(!self.goal.trim().is_empty(), "it has no goal");
        Ok(())
    }
}

pub fn read<T: ListItem>(path: &Path, defaults: T) -> Result<Vec<T>> {
    list(&document(path, false)?, defaults).with_context(|| path.display().to_string())
}

/// A schema as it is written, or the name of a file with one.
pub fn schema(text: &str) -> Result<Value> {
    match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).map_err(|error| anyhow!("not valid JSON: {error}")),
        false => document(Path::new(text), true).map_err(|error| anyhow!("{error:#}")),
    }
}

/// Reads a JSON or YAML file, or stdin for `-`.
fn document(path: &Path, is_schema: bool) -> Result<Value> {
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
fn list<T: ListItem>(document: &Value, mut defaults: T) -> Result<Vec<T>> {
    let (noun, main_field, max) = (T::NOUN, T::MAIN_FIELD, T::MAX);
    let items = match document {
        Value::Array(items) => items,
        Value::Object(fields) if let Some(Value::Array(items)) = fields.get("tasks") => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "tasks") {
                defaults.set(name, value)?;
            }
            items
        }
        _ => bail!("expected a list of {noun}s, such as `- {main_field}: fix the tests`"),
    };
    ensure!(!items.is_empty(), "the list of {noun}s is empty");
    ensure!(items.len() <= max, "{} {noun}s are over the limit of {max}", items.len());
    let numbered =
        |(index, value)| item(value, defaults.at(index)).with_context(|| format!("{noun} {index}"));
    items.iter().enumerate().map(numbered).collect()
}

fn item<T: ListItem>(value: &Value, mut item: T) -> Result<T> {
    match value {
        Value::Object(fields) => fields.iter().try_for_each(|(name, it)| item.set(name, it))?,
        text => item.set(T::MAIN_FIELD, text)?,
    }
    item.finish().map(|()| item)
}

pub fn flag(name: &str, value: &Value) -> Result<bool> {
    let word = value.as_str().map_or_else(|| value.to_string(), |word| word.trim().into());
    parse_flag(&word).with_context(|| format!("`{name}` must be true or false"))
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
    let flag = || flag(name, value);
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
