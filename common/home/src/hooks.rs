//! The definitions of hooks: those of the profile's `config.yaml`, and those of a project.

mod matcher;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::hooks::HookEvent;
use hermes_proto::text::one_line;
use serde_json::Value;

pub use self::matcher::Matcher;
use crate::Home;
use crate::config::Config;
pub use crate::project_file::Skipped;
use crate::project_file::{
    self, HERMES_CONFIG, ProjectFile, flag, is_blank, items, number, text, texts,
};
use crate::trust::{self, TrustItem, TrustKind};

/// Each of these can turn off the hooks of the others.
pub const CLAUDE_FILES: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
const FILES: [&str; 5] =
    [CLAUDE_FILES[0], CLAUDE_FILES[1], ".codex/hooks.json", ".codex/config.toml", HERMES_CONFIG];
/// Keys under `hooks` that are settings of the Python program or of Codex, and no events.
const NOT_EVENTS: [&str; 2] = ["output_spill", "state"];
/// Events of Claude Code that Hermes does not have. They are no slips of the pen.
const OTHER_EVENTS: &str = "ConfigChange CwdChanged Elicitation ElicitationResult FileChanged \
    InstructionsLoaded PermissionDenied PostToolBatch Setup StopFailure TaskCompleted TaskCreated \
    TeammateIdle UserPromptExpansion WorktreeCreate WorktreeRemove";
/// Types of hook that Claude Code has besides `command`.
const OTHER_TYPES: [&str; 4] = ["agent", "http", "mcp_tool", "prompt"];
const MAX_HOOKS_IN_A_FILE: usize = 200;
const MAX_COMMAND_BYTES: usize = 64 * 1024;

/// A command that runs at an event.
#[derive(Clone, Debug)]
pub struct Hook {
    pub event: HookEvent,
    pub matcher: Matcher,
    /// Claude Code's `if`, such as `Bash(git push*)`.
    pub condition: Option<String>,
    pub command: String,
    pub timeout_seconds: u64,
    /// Nothing waits for it, and its answer is ignored.
    pub is_async: bool,
    /// Any failure of it blocks the call.
    pub fail_closed: bool,
    /// It expects Codex's `apply_patch` in the place of `Edit` and `Write`.
    pub is_for_codex: bool,
    pub file: PathBuf,
    /// The folder in which a project's hook runs.
    pub folder: Option<PathBuf>,
    /// What must be trusted. The profile's own hooks have none.
    pub item: Option<TrustItem>,
    /// Why this guard cannot run. It stays, so that its calls ask.
    pub fault: Option<String>,
}

/// The hooks that a session would have, trusted or not.
#[derive(Debug, Default)]
pub struct Discovered {
    pub hooks: Vec<Hook>,
    pub skipped: Vec<Skipped>,
}

pub fn of_profile(home: &Home, config: &Config) -> Discovered {
    let mut found = Discovered::default();
    found.read(&config.hooks, &home.config(), None);
    found
}

/// The profile's hooks, and then the project's from its top down to `cwd`.
pub fn discover(home: &Home, config: &Config, cwd: &Path) -> Discovered {
    let mut found = of_profile(home, config);
    let root = trust::project_root(cwd);
    let files = project_file::find(home, &root, cwd, &FILES, &mut found.skipped);
    let is_claude = |file: &&ProjectFile| CLAUDE_FILES.contains(&file.name);
    let mut switches = files.iter().rev().filter(is_claude);
    let off =
        switches.find_map(|file| Some((flag(&file.content["disableAllHooks"])?, file.path())));
    for file in files.iter().filter(|file| !is_blank(&file.content["hooks"])) {
        if let Some((true, switch)) = off.as_ref().filter(|_| is_claude(&file)) {
            let switch = switch.strip_prefix(&root).unwrap_or(switch).display();
            let reason = format!("its hooks are turned off by `disableAllHooks` in {switch}");
            found.skipped.push(Skipped { file: file.path(), reason });
            continue;
        }
        let first = found.hooks.len();
        found.read(&file.content["hooks"], &file.path(), Some(&file.folder));
        for hook in &mut found.hooks[first..] {
            let (folder, command) = (&file.folder, &hook.command);
            let item = TrustItem::command_in(TrustKind::Hook, &root, folder, &hook.file, command);
            hook.item = Some(item.labelled(hook.label()));
            hook.is_for_codex = file.name.starts_with(".codex");
        }
    }
    found
}

impl Hook {
    /// Whether the calls that it chooses must not run without its answer.
    pub fn holds_calls(&self) -> bool {
        matches!(self.event, HookEvent::PreToolUse | HookEvent::PreToolCall) && !self.is_async
    }

    /// When it runs, such as `PreToolUse on Edit|Write`.
    pub fn label(&self) -> String {
        let mut label = self.event.name().to_owned();
        if !self.matcher.text().is_empty() {
            label = format!("{label} on {}", self.matcher.text());
        }
        match &self.condition {
            Some(condition) => format!("{label} if {condition}"),
            None => label,
        }
    }
}

impl Discovered {
    fn read(&mut self, section: &Value, file: &Path, folder: Option<&Path>) {
        let mut skip = |reason| self.skipped.push(Skipped { file: file.into(), reason });
        let Some(events) = section.as_object() else {
            if !is_blank(section) {
                skip("`hooks` must map each event to a list of hooks".into());
            }
            return;
        };
        let mut count = 0;
        for (name, groups) in events {
            if NOT_EVENTS.contains(&name.as_str()) || is_blank(groups) {
                continue;
            }
            let Some(event) = HookEvent::named(name.trim()) else {
                skip(unknown_event(name));
                continue;
            };
            let entries = items(groups).iter().flat_map(|group| {
                let inner = group.get("hooks").map_or(std::slice::from_ref(group), items);
                inner.iter().map(move |entry| (group, entry))
            });
            for (index, (group, entry)) in entries.enumerate() {
                count += 1;
                if count > MAX_HOOKS_IN_A_FILE {
                    return skip(format!("only its first {MAX_HOOKS_IN_A_FILE} hooks are read"));
                }
                let hook = read_hook(event, group, entry, file, folder);
                let kind = entry["type"].as_str().unwrap_or_default();
                let asks = hook.holds_calls() && !OTHER_TYPES.contains(&kind);
                if let Some(fault) = &hook.fault {
                    let outcome = if asks { "; no call that it guards runs unasked" } else { "" };
                    skip(format!("hook {} of {name}: {fault}{outcome}", index + 1));
                }
                if hook.fault.is_none() || asks {
                    self.hooks.push(hook);
                }
            }
        }
    }
}

/// Says that there is no such event, and which may be meant.
pub fn unknown_event(name: &str) -> String {
    let name = one_line(name, 60);
    if OTHER_EVENTS.split_whitespace().any(|other| other == name) {
        return format!("`{name}` is an event of Claude Code that Hermes does not have");
    }
    let distance = |known: &&str| strsim::levenshtein(&known.to_lowercase(), &name.to_lowercase());
    let nearest = HookEvent::ALL.iter().map(|event| event.name()).min_by_key(distance);
    match nearest.filter(|known| distance(known) <= name.len() / 4) {
        Some(known) => format!("`{name}` is not an event; did you mean `{known}`?"),
        None => format!("Hermes has no event `{name}`"),
    }
}

fn read_hook(
    event: HookEvent,
    group: &Value,
    entry: &Value,
    file: &Path,
    folder: Option<&Path>,
) -> Hook {
    let pattern = texts(&group["matcher"]).join("|");
    let (command, matcher) = (read_command(entry), Matcher::new(&pattern, event.is_shared()));
    let fault = command.as_ref().err().or(matcher.as_ref().err()).map(|it| format!("{it:#}"));
    let (usual, longest) = if event.is_shared() { (600.0, 86_400.0) } else { (60.0, 300.0) };
    Hook {
        event,
        // A broken matcher may choose calls that the guard was not meant for, so a person decides.
        fail_closed: flag(&entry["fail_closed"]) == Some(true) && matcher.is_ok(),
        matcher: matcher.unwrap_or_else(|_| Matcher::at_least(&pattern, event.is_shared())),
        condition: text(&entry["if"]).filter(|condition| !condition.trim().is_empty()),
        command: command.unwrap_or_else(|_| one_line(&entry.to_string(), 200)),
        timeout_seconds: number(&entry["timeout"]).unwrap_or(usual).min(longest).ceil() as u64,
        is_async: flag(&entry["async"]) == Some(true),
        is_for_codex: false,
        file: file.to_owned(),
        folder: folder.map(Path::to_owned),
        item: None,
        fault,
    }
}

fn read_command(entry: &Value) -> Result<String> {
    match entry["type"].as_str() {
        None | Some("command") => {}
        Some(other) => bail!("its type is `{}`, and only `command` runs here", one_line(other, 40)),
    }
    let command = text(&entry["command"]).filter(|command| !command.trim().is_empty());
    let mut command = command.context("it has no `command`")?.trim().to_owned();
    if entry["args"].is_array() {
        let words = std::iter::once(command).chain(texts(&entry["args"]));
        command = Vec::from_iter(words.map(|word| quote_argument(&word))).join(" ");
    }
    ensure!(command.len() <= MAX_COMMAND_BYTES, "its command is over 64 KiB; put it in a script");
    ensure!(!command.contains('\0'), "its command holds a NUL");
    Ok(command)
}

/// With `args`, Claude Code uses no shell, and replaces only this variable.
fn quote_argument(word: &str) -> String {
    let parts = word.split("${CLAUDE_PROJECT_DIR}").map(quote);
    Vec::from_iter(parts).join("\"$CLAUDE_PROJECT_DIR\"")
}

/// Makes one word of a shell out of any text.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Like [`quote`], for a word that a person reads.
pub fn quote_if_needed(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@+".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) { word.to_owned() } else { quote(word) }
}

/// The words of a command of the Python program's shape, which runs without a shell.
pub fn words(command: &str) -> Option<Vec<String>> {
    shlex::split(command).filter(|words| !words.is_empty())
}
