//! Custom commands: Markdown files that `/NAME` turns into a prompt.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hermes_proto::text::one_line;
use serde::Serialize;
use serde_json::Value;

use super::agent_tools;
use super::files::{Origin, Source};
use super::{Cause, Project};
use crate::skills::front_matter::{self, flag, items, text};
use crate::slash::FrontDoor;

/// A command may be typed after one of these, to get past a built-in command of its name.
const PREFIXES: [&str; 2] = ["project:", "user:"];
/// Fields by which another program changes rights or the model for the length of one command.
const UNUSED_FIELDS: [&str; 4] = ["allowed-tools", "model", "effort", "hooks"];

/// A prompt template of the project or of the profile.
#[derive(Clone, Debug, Serialize)]
pub struct CustomCommand {
    /// A file in a subfolder is `folder:name`.
    pub name: String,
    pub description: String,
    pub file: PathBuf,
    #[serde(skip)]
    pub(super) options: CommandOptions,
    #[serde(skip)]
    pub(super) template: String,
    #[serde(skip)]
    pub(super) origin: Origin,
}

/// What the front matter of a command or a skill says about calling it as `/NAME`.
#[derive(Clone, Debug, Default)]
pub struct CommandOptions {
    pub(super) argument_hint: String,
    /// Names that stand for the arguments, in order.
    pub(super) argument_names: Vec<String>,
    pub(super) agent: Option<String>,
    /// Whether a subagent is to do it, if that is said.
    pub(super) delegates: Option<bool>,
    pub(super) is_unlisted: bool,
    pub(super) disallowed_tools: Vec<String>,
    pub(super) unused_fields: Vec<&'static str>,
}

/// A skill or a command as a menu shows it.
#[derive(Clone, Debug)]
pub struct MenuEntry {
    pub name: String,
    pub argument_hint: String,
    pub description: String,
}

impl CommandOptions {
    pub(crate) fn of(fields: &Value) -> Self {
        let flag = |key: &str| flag(fields, key).ok().flatten();
        let argument_hint = match &fields["argument-hint"] {
            // YAML reads `[file]` as a list.
            list @ Value::Array(_) => format!("[{}]", items(list, |_| false).join(", ")),
            _ => text(fields, "argument-hint").unwrap_or_default(),
        };
        let forks = text(fields, "context").is_some_and(|context| context == "fork");
        Self {
            argument_hint: one_line(&argument_hint, 80),
            argument_names: items(&fields["arguments"], |c| c == ',' || c.is_whitespace()),
            agent: text(fields, "agent"),
            delegates: flag("subagent").or(flag("subtask")).or(forks.then_some(true)),
            is_unlisted: flag("user-invocable") == Some(false),
            disallowed_tools: agent_tools::disallowed(fields),
            unused_fields: UNUSED_FIELDS.into_iter().filter(|key| !fields[key].is_null()).collect(),
        }
    }
}

impl Project<'_> {
    /// The project's commands, and then the profile's.
    pub fn commands(&self) -> Vec<CustomCommand> {
        let (mut commands, mut seen) = (Vec::<CustomCommand>::new(), HashSet::new());
        for source in self.sources_with_profile("commands") {
            for path in self.find(&source, &[".md"], &mut seen) {
                let read = self.read(&path).map(|text| read_command(&source, &path, &text));
                let Some(command) = read.and_then(|read| self.or_broken(&path, read)) else {
                    continue;
                };
                match commands.iter().find(|it| it.name.eq_ignore_ascii_case(&command.name)) {
                    Some(winner) => self.shadowed(&path, &command.name, &winner.file),
                    None => commands.push(command),
                }
            }
        }
        commands
    }

    /// The commands that no skill takes the place of. Only a project's command beats a skill, and
    /// then only the profile's.
    pub fn commands_beside(&self, skills: &[crate::skills::Skill]) -> Vec<CustomCommand> {
        let mut commands = self.commands();
        commands.retain(|command| {
            let name = &command.name;
            let same = skills.iter().find(|skill| skill.about.name.eq_ignore_ascii_case(name));
            let winner = same.filter(|skill| skill.of_project || command.origin == Origin::Profile);
            winner.inspect(|skill| self.shadowed(&command.file, name, &skill.path)).is_none()
        });
        commands
    }

    /// What a person can type after `/` besides the built-in commands of this front door.
    pub fn menu(&self, front_door: FrontDoor) -> Vec<MenuEntry> {
        let catalog = self.skills();
        let commands = self.commands_beside(&catalog.skills);
        let is_free = |name: &str| commands.iter().all(|it| !it.name.eq_ignore_ascii_case(name));
        let skills = catalog.skills.iter().map(|skill| &skill.about);
        let skills = skills.filter(|about| is_free(&about.name));
        let all = (commands.iter().map(|it| (&it.name, &it.description, &it.options)))
            .chain(skills.map(|about| (&about.name, &about.description, &about.options)));
        let entry = |(name, description, options): (&String, &String, &CommandOptions)| {
            let name = name.replace(' ', "-");
            let is_taken =
                front_door.parse(&format!("/{name}")).is_some_and(|it| !it.may_be_custom());
            MenuEntry {
                name: if is_taken { format!("{}{name}", PREFIXES[0]) } else { name },
                argument_hint: options.argument_hint.clone(),
                description: one_line(description, 200),
            }
        };
        let own = all.filter(|(.., options)| !options.is_unlisted).map(entry);
        own.chain(crate::mcp_catalog::menu(self.home, self.config)).collect()
    }

    /// Notes what of a command or skill has no effect.
    pub(super) fn note_unused(&self, file: &Path, name: &str, options: &CommandOptions) {
        if !options.unused_fields.is_empty() {
            let fields = options.unused_fields.join(", ");
            self.pass_over(file, Cause::Unused, format!("these fields have no effect: {fields}"));
        }
        if FrontDoor::Chat.parse(&format!("/{name}")).is_some_and(|it| !it.may_be_custom()) {
            let reason = format!("the chat has a /{name} of its own; type /{}{name}", PREFIXES[0]);
            self.pass_over(file, Cause::Shadowed, reason);
        }
    }
}

fn read_command(source: &Source, path: &Path, whole: &str) -> Result<CustomCommand> {
    let (fields, body) = front_matter::read(whole)?;
    ensure!(!body.is_empty(), "it has no instructions");
    let inner = path.strip_prefix(&source.folder).unwrap_or(path).with_extension("");
    let first_line = body.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
    let description = text(&fields, "description").unwrap_or_else(|| first_line.into());
    Ok(CustomCommand {
        name: one_line(&inner.to_string_lossy().replace('/', ":"), 200).replace(' ', "-"),
        description: one_line(&description, 1024),
        file: path.to_owned(),
        options: CommandOptions::of(&fields),
        template: body.to_owned(),
        origin: source.origin,
    })
}

/// The index of the name that a person means. Some chat apps allow only `_` between words, and a
/// command in a subfolder may be called by its last part if no other has that.
pub(super) fn pick(names: &[&str], typed: &str) -> Option<usize> {
    let plain = |name: &str| name.to_lowercase().replace(['_', ':', ' ', '/'], "-");
    let find = |typed: &str| {
        let (exact, loose) = (names.iter().position(|name| *name == typed), plain(typed));
        exact.or_else(|| names.iter().position(|name| plain(name) == loose)).or_else(|| {
            let ends_so = |name: &str| name.rsplit(':').next().is_some_and(|it| plain(it) == loose);
            let mut matching = (0..names.len()).filter(|&index| ends_so(names[index]));
            matching.next().filter(|_| matching.next().is_none())
        })
    };
    find(typed).or_else(|| find(PREFIXES.iter().find_map(|prefix| typed.strip_prefix(prefix))?))
}
