//! A tool call as a hook expects to see it: under the names of Claude Code, Codex or the Python program.

use std::path::Path;

use hermes_home::hooks::Hook;
use serde_json::{Map, Value, json};

use crate::builtin::patch::v4a::{self, FileAction, FileSection, LineKind};

/// Each pair is our name of an argument and Claude Code's.
type Renames = &'static [(&'static str, &'static str)];

const FILE: Renames = &[("path", "file_path")];
/// Our tools, and the other names by which a matcher may choose each.
const ALIASES: [(&str, &str); 4] = [
    ("process", "process_manage"),
    ("todo", "todo_list"),
    ("cronjob", "cronjob_manage"),
    ("Agent", "Task"),
];

/// One call as another program would have made it.
#[derive(Clone)]
pub struct ToolView {
    pub name: String,
    pub input: Value,
    aliases: Vec<String>,
    /// None if the view is only a part of the call, which a hook then cannot rewrite.
    renames: Option<Renames>,
}

impl ToolView {
    fn new(name: &str, input: Value, renames: Option<Renames>) -> Self {
        let aliases = ALIASES.iter().filter(|(own, _)| *own == name).map(|(_, it)| it.to_string());
        Self { name: name.into(), input, aliases: aliases.collect(), renames }
    }

    fn renamed(name: &str, arguments: &Value, renames: Renames) -> Self {
        Self::new(name, rename(arguments, renames, |pair| pair), Some(renames))
    }

    pub fn is_chosen_by(&self, matcher: &hermes_home::hooks::Matcher) -> bool {
        matcher.matches(&self.name, &Vec::from_iter(self.aliases.iter().map(String::as_str)))
    }

    /// Our arguments with a hook's `updatedInput` laid over them.
    pub fn rewrite(&self, arguments: &Value, updated: &Value) -> Option<Value> {
        let mut changed = updated.clone();
        changed.as_object_mut()?.retain(|name, value| self.input[name] != *value);
        if changed == json!({}) {
            return Some(arguments.clone());
        }
        let mut ours = rename(&changed, self.renames?, |(ours, theirs)| (theirs, ours));
        if let Some(millis) = ours["timeout"].as_f64().filter(|_| self.name == "Bash") {
            ours["timeout"] = ((millis / 1000.0).ceil() as u64).into();
        }
        Some(super::merged(arguments.clone(), ours))
    }
}

/// A call that covers several files or addresses has a view for each.
pub fn of(
    tool: &str,
    arguments: &Value,
    (is_shared, is_for_codex): (bool, bool),
    absolute: &dyn Fn(&str) -> String,
) -> Vec<ToolView> {
    if !is_shared {
        return vec![ToolView::renamed(tool, arguments, &[])];
    }
    let mut views = for_claude(tool, arguments);
    for view in &mut views {
        view.aliases.push(tool.into());
        if let Some(path) = view.input["file_path"].as_str() {
            view.input["file_path"] = absolute(path).into();
        }
    }
    if is_for_codex && matches!(tool, "write_file" | "patch") {
        return vec![for_codex(tool, arguments, &views)];
    }
    views
}

pub fn shape(hook: &Hook) -> (bool, bool) {
    (hook.event.is_shared(), hook.is_for_codex)
}

fn for_claude(tool: &str, arguments: &Value) -> Vec<ToolView> {
    let text = |name: &str| arguments[name].as_str().unwrap_or_default();
    let one = |name, renames| vec![ToolView::renamed(name, arguments, renames)];
    match tool {
        "terminal" => {
            let mut view =
                ToolView::renamed("Bash", arguments, &[("background", "run_in_background")]);
            if let Some(seconds) = arguments["timeout"].as_u64() {
                view.input["timeout"] = seconds.saturating_mul(1000).into();
            }
            vec![view]
        }
        // These two reach a shell as well, so a guard of commands must see them.
        "process" if matches!(text("action"), "write" | "submit") => {
            one("Bash", &[("data", "command")])
        }
        "execute_code" => {
            let command = format!("python3 -c {}", hermes_home::hooks::quote(text("code")));
            vec![ToolView::new("Bash", json!({ "command": command }), None)]
        }
        "read_file" => one("Read", FILE),
        "write_file" => one("Write", FILE),
        "patch" if is_v4a(arguments) => {
            v4a::parse(text("patch")).unwrap_or_default().iter().flat_map(section_views).collect()
        }
        "patch" => one("Edit", FILE),
        "search_files" if text("target") == "files" => one("Glob", &[]),
        "search_files" => one("Grep", &[("file_glob", "glob")]),
        "web_search" => one("WebSearch", &[]),
        "web_extract" => {
            let urls = arguments["urls"].as_array().into_iter().flatten();
            let view = |url| ToolView::new("WebFetch", json!({"url": url, "prompt": ""}), None);
            urls.map(view).collect()
        }
        "delegate_task" if matches!(text("action"), "" | "spawn") => {
            let tasks = arguments["tasks"].as_array().filter(|tasks| !tasks.is_empty());
            let view = |task: &Value| {
                let (goal, agent) = (&task["goal"], task["agent"].as_str());
                let agent = agent.unwrap_or(super::occasions::UNNAMED_AGENT);
                let input = json!({"prompt": goal, "description": goal, "subagent_type": agent});
                ToolView::new("Agent", input, None)
            };
            tasks.map_or(std::slice::from_ref(arguments), Vec::as_slice).iter().map(view).collect()
        }
        "todo" if arguments["todos"].is_array() => one("TodoWrite", &[]),
        "skill_view" => one("Skill", &[("name", "skill")]),
        "clarify" => {
            let choices = arguments["choices"].as_array().into_iter().flatten();
            let options = Vec::from_iter(choices.map(|choice| json!({ "label": choice })));
            let input = json!({"questions": [{"question": text("question"), "options": options}]});
            vec![ToolView::new("AskUserQuestion", input, None)]
        }
        _ => one(tool, &[]),
    }
}

fn is_v4a(arguments: &Value) -> bool {
    let is_given = |name: &str| arguments[name].as_str().is_some_and(|text| !text.is_empty());
    arguments["mode"] == "patch" || (!is_given("old_string") && is_given("patch"))
}

fn section_views(section: &FileSection) -> Vec<ToolView> {
    let write = |path: &str, content: &str| {
        ToolView::new("Write", json!({"file_path": path, "content": content}), None)
    };
    let hunks = match &section.action {
        FileAction::Add(content) => return vec![write(&section.path, content)],
        FileAction::Delete => return vec![write(&section.path, "")],
        FileAction::Update(hunks) => hunks,
    };
    let without = |left_out: LineKind| {
        let lines = hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.0 != left_out);
        Vec::from_iter(lines.map(|line| line.1.as_str())).join("\n")
    };
    let (old, new) = (without(LineKind::Add), without(LineKind::Remove));
    let edit = |path: &String| {
        let input = json!({"file_path": path, "old_string": old, "new_string": new});
        ToolView::new("Edit", input, None)
    };
    [&section.path].into_iter().chain(&section.move_to).map(edit).collect()
}

/// Codex has one tool for all edits, whose `command` is a patch.
fn for_codex(tool: &str, arguments: &Value, views: &[ToolView]) -> ToolView {
    let marked = |mark: char, name: &str| -> String {
        let lines = arguments[name].as_str().unwrap_or_default().lines();
        lines.map(|line| format!("{mark}{line}\n")).collect()
    };
    let path = arguments["path"].as_str().unwrap_or_default();
    let body = match tool {
        "write_file" => format!("*** Add File: {path}\n{}", marked('+', "content")),
        _ => {
            let (old, new) = (marked('-', "old_string"), marked('+', "new_string"));
            format!("*** Update File: {path}\n@@\n{old}{new}")
        }
    };
    let (patch, renames) = match tool == "patch" && is_v4a(arguments) {
        true => (arguments["patch"].clone(), Some(&[("patch", "command")] as Renames)),
        false => (format!("*** Begin Patch\n{body}*** End Patch").into(), None),
    };
    let mut view = ToolView::new("apply_patch", json!({ "command": patch }), renames);
    if let [only] = views {
        view.input["file_path"] = only.input["file_path"].clone();
    }
    view.aliases = ["Edit", "Write", tool].map(Into::into).into();
    view
}

fn rename(
    fields: &Value,
    renames: Renames,
    order: fn((&'static str, &'static str)) -> (&'static str, &'static str),
) -> Value {
    let (mut fields, mut renamed) = (fields.as_object().cloned().unwrap_or_default(), Map::new());
    for (from, to) in renames.iter().copied().map(order) {
        // A stray field under the new name must not pass for the one that the tool reads.
        fields.shift_remove(to);
        renamed.extend(fields.shift_remove(from).map(|value| (to.to_owned(), value)));
    }
    renamed.extend(fields);
    renamed.into()
}

/// Whether a view meets an `if` such as `Bash(git push*)` or `Edit(*.ts)`. `commands` gives the
/// simple commands of a script.
pub fn meets(view: &ToolView, condition: &str, commands: &dyn Fn(&str) -> Vec<String>) -> bool {
    let condition = condition.trim();
    let parts = condition.strip_suffix(')').and_then(|rest| rest.split_once('('));
    let (tool, pattern) = parts.unwrap_or((condition, "*"));
    let is_edit = tool == "Edit" && view.name == "Write";
    if !is_edit && view.name != tool && !view.aliases.iter().any(|alias| alias == tool) {
        return false;
    }
    let matches = hermes_home::pattern::matches;
    if let Some(path) = view.input["file_path"].as_str() {
        let pattern = pattern.replace("**/", "*");
        let within =
            Path::new("*").join(pattern.trim_start_matches("./").trim_start_matches(['~', '/']));
        return matches(&pattern, path) || matches(&within.to_string_lossy(), path);
    }
    let Some(script) = view.input["command"].as_str() else { return true };
    let fits = |command: &str| hermes_home::pattern::matches_command(pattern, command);
    fits(script.trim()) || commands(script).iter().any(|command| fits(command))
}
