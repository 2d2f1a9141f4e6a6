//! `hermes config set`

use anyhow::{Result, ensure};
use hermes_home::Home;
use hermes_home::config::schema::{Setting, Shape, parse_flag};
use hermes_home::config::yaml::{self, Node};
use hermes_home::config::{self, dotenv, edit};
use hermes_home::sensitivity::CONFIG_SECRET_PREFIX;
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_sys::tasks;
use serde_json::{Value, json};

use super::{names, variable_named};
use crate::app::App;
use crate::ask;
use crate::commands::block_on;
use crate::exit::{Exit, usage};
use crate::watch::Interrupts;

#[derive(clap::Args)]
pub struct Args {
    /// A dotted key such as model.default, or a variable such as OPENROUTER_API_KEY
    key: String,
    /// A list is written [a, b]. Left out, it is read from standard input, unseen
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
    /// Replace a whole section
    #[arg(long)]
    force: bool,
}

pub fn run(Args { key, value, force }: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    let text = match value {
        Some(text) => text,
        None => Some(block_on(ask_secret(format!("Value for {key}:")))?)
            .filter(|text| !text.is_empty())
            .ok_or_else(|| usage(format!("give a value: {HERMES} config set {key} VALUE")))?,
    };
    let (key, path) = match variable_named(&key) {
        Some(name) => {
            edit::set_variable(&home, &name, &text)?;
            (name, home.dotenv())
        }
        None => {
            let is_section = key == "model" && text.starts_with('{');
            let key = if is_section { &key } else { edit::current_name(&key) };
            let in_dotenv = set_key(&home, key, &text, force)?;
            if let Some(why_ignored) = names::why_ignored(key) {
                note!("warning: {why_ignored}");
            }
            (key.to_owned(), if in_dotenv { home.dotenv() } else { home.config() })
        }
    };
    let done = json!({"key": key, "path": path.to_string_lossy()});
    app.print(&done, |_| outln!("Set {key} in {}.", path.display()))
}

/// Asks for a secret, and catches signals so that none leaves the terminal without its echo.
async fn ask_secret(question: String) -> Result<String> {
    let mut interrupts = Interrupts::catch()?;
    tokio::select! {
        answer = tasks::spawn_blocking(move || ask::secret(&question)) => answer?,
        () = interrupts.next() => {
            _ = crossterm::terminal::disable_raw_mode();
            Err(Exit::Interrupted("\nCancelled.".into()).into())
        }
    }
}

/// Sets a key of the config, and returns whether the value went to `.env`.
fn set_key(home: &Home, key: &str, text: &str, force: bool) -> Result<bool> {
    let name = edit::path(key)?.pop().unwrap_or_default();
    let value = typed(key, text)?;
    let backend = value.as_str().filter(|name| key == "terminal.backend" && !name.contains("${"));
    if let Some(problem) = backend.and_then(config::Terminal::problem_with_backend) {
        anyhow::bail!(problem);
    }
    ensure!(
        force || config::document(home)?.find(key).is_none_or(|old| old.entries().is_empty()),
        "`{key}` is a section: set one of its keys, or give --force to replace them all"
    );
    let is_secret = value.is_string() && config::is_secret(name, "any") && !text.trim().is_empty();
    if is_secret && !text.contains("${") {
        let variable = unshared_variable_for(key, &config::document(home)?.to_json());
        edit::set_variable(home, &variable, text)?;
        return edit::set(home, key, &format!("${{{variable}}}").into()).map(|()| true);
    }
    edit::set(home, key, &value)?;
    // The Python program lets a stale TERMINAL_ENV win, and would run a command on the host.
    let variables = dotenv::load(home, &Env::default()).unwrap_or_default();
    if let Some((_, fallback)) = config::fallback_variables().find(|(of, _)| of == key)
        && variables.contains_key(&fallback)
    {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        edit::set_variable(home, &fallback, &text)?;
    }
    Ok(false)
}

/// Converts text to the key's type. What does not fit stays text, so that the edit refuses it with
/// its reason.
fn typed(key: &str, text: &str) -> Result<Value> {
    let as_text = || Value::from(text);
    let parsed = || yaml::parse_value(text).map_or_else(|_| as_text(), |node| node.to_json());
    Ok(match config::shape_of(key) {
        _ if text.trim() == "null" => Value::Null,
        Some(Shape::Text | Shape::Choice(_)) => as_text(),
        Some(Shape::Flag) => parse_flag(text.trim()).map_or_else(as_text, Value::Bool),
        Some(Shape::Number) => text.trim().parse().map_or_else(|_| as_text(), Value::Number),
        Some(Shape::List) => {
            let bracketed = text.starts_with('[') && text.ends_with(']');
            let hint = "the list is not valid YAML; put each item in quotes";
            ensure!(!bracketed || parsed().is_array(), "{hint}");
            let mut items = Vec::<String>::new();
            items.read(&Node::text(text))?;
            items.into()
        }
        _ if text.starts_with(['[', '{']) => parsed(),
        _ if text.contains(char::is_whitespace) || key.ends_with("api_key") => as_text(),
        _ => Some(parsed()).filter(|v| v.is_boolean() || v.is_number()).unwrap_or_else(as_text),
    })
}

/// Keys such as `a-b` and `a_b` give the same name, so the later one gets a number.
fn unshared_variable_for(key: &str, config: &Value) -> String {
    let first = secret_variable_for(key);
    let mut taken = Vec::new();
    let mut pending = vec![(String::new(), config)];
    while let Some((path, value)) = pending.pop() {
        if let Value::Object(section) = value {
            let dot = if path.is_empty() { "" } else { "." };
            pending.extend(section.iter().map(|(name, it)| (format!("{path}{dot}{name}"), it)));
        } else if path != key && secret_variable_for(&path) == first {
            taken.extend(value.as_str());
        }
    }
    let (mut variable, mut number) = (first.clone(), 1);
    while taken.contains(&format!("${{{variable}}}").as_str()) {
        number += 1;
        variable = format!("{first}_{number}");
    }
    variable
}

/// The variable that holds the secret of a key such as `model.api_key`.
pub fn secret_variable_for(key: &str) -> String {
    let name = key.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{CONFIG_SECRET_PREFIX}{name}")
}
