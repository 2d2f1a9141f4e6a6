//! What a profile has that worked under the Python program and will not work here.

use std::fs;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::{Settings, dotenv};
use hermes_proto::env::Env;
use hermes_proto::gateway::Platform;
use hermes_proto::text::one_line;
use serde::Serialize;

use super::python;
use crate::commands::config::check::{self, FindingKind};
use crate::hermesd::task;

/// The Python program's variables for a platform, without its prefix, that have no effect here.
const PLATFORM_VARIABLES: [&str; 6] = [
    "ALLOWED_TOPICS",
    "IGNORED_THREADS",
    "MENTION_PATTERNS",
    "REACTIONS",
    "REPLY_TO_MODE",
    "WEBHOOK_URL",
];
const OTHER_VARIABLES: [&str; 7] = [
    "EXA_API_KEY",
    "FIRECRAWL_API_KEY",
    "FIRECRAWL_API_URL",
    "HERMES_CRON_SCRIPT_TIMEOUT",
    "HERMES_CRON_TIMEOUT",
    "PARALLEL_API_KEY",
    "SUDO_PASSWORD",
];

/// A feature of the Python program that the home uses, and that will not work here.
#[derive(Serialize)]
pub struct Unsupported {
    kind: UnsupportedKind,
    pub message: String,
}

/// What an [`Unsupported`] is.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum UnsupportedKind {
    Hook,
    Job,
    Platform,
    Plugin,
    Setting,
}

pub fn find(home: &Home, settings: Settings) -> Result<Vec<Unsupported>> {
    use UnsupportedKind as Kind;
    let mut found = Vec::new();
    let mut add = |kind, message| found.push(Unsupported { kind, message });
    for platform in python::other_platforms(home) {
        add(Kind::Platform, format!("{platform} goes silent: we have only Telegram and Discord"));
    }
    if home.join("cron/jobs.json").exists() {
        task::run(home, "--check-jobs")?.warnings.into_iter().for_each(|it| add(Kind::Job, it));
    }
    for skipped in hermes_home::hooks::of_profile(home, &settings.config).skipped {
        add(Kind::Hook, format!("a hook of config.yaml will not run: {}", skipped.reason));
    }
    for name in folders_with(home, "hooks", "HOOK.yaml") {
        add(Kind::Hook, format!("the gateway hook hooks/{name} will not run"));
    }
    for name in folders_with(home, "plugins", "plugin.yaml") {
        add(Kind::Plugin, format!("the plugin plugins/{name} will not be loaded"));
    }
    // The Python program writes many of its defaults into the file, so these share a line.
    let mut ignored = Vec::new();
    for finding in check::findings(home, &Ok(settings))? {
        match (finding.kind, finding.key) {
            (FindingKind::NotActedOn | FindingKind::Unknown, Some(key)) => ignored.push(key),
            (FindingKind::BadValue | FindingKind::Error, Some(_)) => {
                add(Kind::Setting, finding.message)
            }
            _ => {}
        }
    }
    ignored.extend(ignored_variables(home));
    if !ignored.is_empty() {
        add(Kind::Setting, format!("these settings have no effect here: {}", ignored.join(", ")));
    }
    Ok(found)
}

fn folders_with(home: &Home, parent: &str, manifest: &str) -> Vec<String> {
    let folders = fs::read_dir(home.join(parent)).into_iter().flatten().flatten();
    let folders = folders.filter(|folder| folder.path().join(manifest).exists());
    let mut names =
        Vec::from_iter(folders.map(|it| one_line(&it.file_name().to_string_lossy(), 80)));
    names.sort();
    names
}

fn ignored_variables(home: &Home) -> Vec<String> {
    let set = dotenv::load(home, &Env::default()).unwrap_or_default();
    let names =
        Platform::ALL.into_iter().flat_map(|it| PLATFORM_VARIABLES.map(|name| it.variable(name)));
    names
        .chain(OTHER_VARIABLES.map(String::from))
        .filter(|name| set.value(name).is_some())
        .collect()
}
