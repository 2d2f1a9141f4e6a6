//! `hermes config check`

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::schema::Shape;
use hermes_home::config::yaml::Node;
use hermes_home::config::{self, Settings, Terminal, dotenv};
use hermes_proto::env::Env;
use serde::Serialize;
use serde_json::json;

use super::names::{self, KeySupport};
use crate::app::App;
use crate::environment;
use crate::exit::Exit;
use crate::hermesd::task;

/// One problem in `config.yaml` or `.env`.
#[derive(Serialize)]
pub struct ConfigFinding {
    pub kind: FindingKind,
    pub key: Option<String>,
    pub line: Option<usize>,
    pub message: String,
}

/// The class of a [`ConfigFinding`]. Only `Error` fails the check.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// The config does not load, or no session would start with it.
    Error,
    /// The config loads, but a model that it names cannot be used.
    UnusableModel,
    /// Other users can read `.env`.
    Permissions,
    /// Neither this program nor the Python one knows the key.
    Unknown,
    /// Only the Python program acts on the key.
    NotActedOn,
    /// The value is none of the key's choices.
    BadValue,
    /// The value refers to a variable that is not set.
    UnsetVariable,
    /// The key overrides a variable of `.env` that has another value.
    Overridden,
}

impl ConfigFinding {
    fn new(kind: FindingKind, key: &str, line: usize, message: String) -> Self {
        Self { kind, key: Some(key.into()), line: Some(line), message }
    }

    fn general(kind: FindingKind, message: String) -> Self {
        Self { kind, key: None, line: None, message }
    }
}

pub fn run(app: &App) -> Result<()> {
    let home = app.home()?;
    let settings = Settings::load(&home, &environment::for_daemon_of(&home));
    let mut findings = findings(&home, &settings)?;
    if settings.is_ok() {
        let checked = task::run(&home, "--check-model")?;
        let finding = |kind, message: &String| ConfigFinding::general(kind, message.clone());
        findings.extend(checked.errors.iter().map(|error| finding(FindingKind::Error, error)));
        findings.extend(
            checked.warnings.iter().map(|warning| finding(FindingKind::UnusableModel, warning)),
        );
    }
    let ok = findings.iter().all(|finding| finding.kind != FindingKind::Error);
    app.print(&json!({"ok": ok, "findings": findings}), |_| {
        for ConfigFinding { kind, line, message, .. } in &findings {
            match line {
                Some(line) => outln!("config.yaml, line {line}: {message}"),
                None if *kind == FindingKind::Error => outln!("error: {message}"),
                None => outln!("{message}"),
            }
        }
        if findings.is_empty() {
            outln!("No problems in {} or .env.", home.config().display());
        }
    })?;
    if ok { Ok(()) } else { Err(Exit::Failed.into()) }
}

pub fn findings(home: &Home, settings: &Result<Settings>) -> Result<Vec<ConfigFinding>> {
    let mut findings = Vec::new();
    if let Err(error) = settings {
        findings.push(ConfigFinding::general(FindingKind::Error, format!("{error:#}")));
    }
    if let Ok(mut document) = config::document(home) {
        if let Ok(settings) = settings {
            document.expand(&settings.env)?;
            findings.extend(check_backend(&document, &settings.config.terminal));
        }
        check_keys("", &document, &mut findings);
        check_variables(home, &document, &mut findings);
    }
    if let Ok(settings) = settings {
        let skipped = hermes_home::hooks::of_profile(home, &settings.config).skipped.into_iter();
        findings.extend(skipped.map(|it| {
            ConfigFinding::general(FindingKind::BadValue, format!("hooks: {}", it.reason))
        }));
    }
    if home.dotenv().metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        let message =
            format!("others can read your keys; run `chmod 600 {}`", home.dotenv().display());
        findings.push(ConfigFinding::general(FindingKind::Permissions, message));
    }
    findings.sort_by_key(|finding| finding.line);
    Ok(findings)
}

/// Checks the backend's name. The config loads with an unknown one, but no session would start.
fn check_backend(document: &Node, terminal: &Terminal) -> Option<ConfigFinding> {
    let problem = Terminal::problem_with_backend(&terminal.backend)?;
    Some(match config::written(document, "terminal.backend") {
        Some((key, node)) => ConfigFinding::new(FindingKind::Error, key, node.line, problem),
        None => ConfigFinding::general(FindingKind::Error, format!("TERMINAL_ENV: {problem}")),
    })
}

fn check_keys(above: &str, section: &Node, findings: &mut Vec<ConfigFinding>) {
    for entry in section.entries() {
        let mut key = format!("{above}{}", entry.key);
        if entry.key.contains('.')
            && !above.is_empty()
            && config::parts(&key).last() != Some(&&*entry.key)
        {
            key = format!("{above}\"{}\"", entry.key);
        }
        let mut report =
            |kind, message| findings.push(ConfigFinding::new(kind, &key, entry.line, message));
        let word = entry.value.as_text().filter(|_| !entry.value.is_blank());
        if entry.key.contains('.') && above.is_empty() {
            report(
                FindingKind::Unknown,
                format!("`{key}` has no effect: indent each part under the one before"),
            );
        } else if let Some(why_ignored) = names::why_ignored(&key) {
            let is_pythons = names::support(&key) == KeySupport::PythonOnly;
            report(
                if is_pythons { FindingKind::NotActedOn } else { FindingKind::Unknown },
                why_ignored,
            );
        } else if config::parts(&key).last() != Some(&&*entry.key) {
            // A misspelt field of a price reads as the end of the model's name.
            report(FindingKind::Unknown, format!("`{key}` is not a known key"));
        } else if let Some(shape @ Shape::Choice(_)) = config::shape_of(&key) {
            if let Some(choices) = word.and_then(|word| shape.choices_lacking(word)) {
                report(
                    FindingKind::BadValue,
                    format!("`{key}` should be {choices}; the first holds for now"),
                );
            }
        } else if let Some(Shape::Section(_) | Shape::Map(_)) = config::shape_of(&key) {
            check_keys(&format!("{key}."), &entry.value, findings);
        }
    }
}

fn check_variables(home: &Home, document: &Node, findings: &mut Vec<ConfigFinding>) {
    for (key, node) in document.texts() {
        let references = node.as_text().unwrap_or_default().split("${").skip(1);
        let names = references.filter_map(|rest| Some(rest.split_once('}')?.0));
        for name in names.filter(|name| config::is_variable(name)) {
            let message = format!("`{key}` uses ${{{name}}}, which is not set");
            findings.push(ConfigFinding::new(FindingKind::UnsetVariable, key, node.line, message));
        }
    }
    let variables = dotenv::load(home, &Env::default()).unwrap_or_default();
    for (key, variable) in config::fallback_variables() {
        if let Some((_, node)) = config::written(document, &key)
            && let (Some(written), Some(other)) = (node.as_text(), variables.value(&variable))
            && !written.eq_ignore_ascii_case(other)
        {
            let message = format!("`{key}` wins over {variable} in .env, which differs");
            findings.push(ConfigFinding::new(FindingKind::Overridden, &key, node.line, message));
        }
    }
}
