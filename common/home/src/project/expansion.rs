//! What `/NAME ARGUMENTS` becomes, for a command or a skill.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hermes_proto::ids::SessionId;
use hermes_proto::tool_rule::{RuleEffect, ToolRule};

use super::commands::{CommandOptions, CustomCommand, pick};
use super::files::Origin;
use super::mentions::mentions;
use super::template::{Filler, Piece, Positions, Template};
use super::{Cause, Project, excerpt};
use crate::skills::{self, Skill};
use crate::trust::{TrustItem, TrustKind};

const MAX_SHELL_COMMANDS: usize = 50;
/// The files that one command brings along may together take this many times the allowance of one.
const FILES_WORTH: usize = 4;

/// A prompt whose inline shell has yet to be run.
#[derive(Debug)]
pub struct Expansion {
    /// The part that the person is shown.
    pub request: String,
    /// The instructions that follow it. Only shell that may run is among them.
    pub pieces: Vec<Piece>,
    /// What the template names within the session's folder, written as a person's `@` references.
    pub references: String,
    /// What its `disallowed-tools` forbids while it runs.
    pub tool_rules: Vec<ToolRule>,
    pub warnings: Vec<String>,
}

/// What a command and a skill have in common.
struct Definition<'a> {
    file: &'a Path,
    options: &'a CommandOptions,
    template: Template<'a>,
    of_project: bool,
}

enum Found {
    Command(Box<CustomCommand>),
    Skill(Box<Skill>),
}

impl Project<'_> {
    /// Whether there is a command or a skill of this name, if only a broken one.
    pub fn has_command(&self, name: &str) -> bool {
        !matches!(self.lookup(name), Ok(None))
    }

    fn lookup(&self, name: &str) -> Result<Option<Found>> {
        let catalog = self.skills();
        let mut commands = self.commands_beside(&catalog.skills);
        let skills = catalog.skills.iter().map(|skill| &*skill.about.name);
        let names = Vec::from_iter(commands.iter().map(|command| &*command.name).chain(skills));
        match pick(&names, name) {
            Some(at) if at < commands.len() => {
                return Ok(Some(Found::Command(commands.remove(at).into())));
            }
            Some(at) => {
                return Ok(Some(Found::Skill(catalog.skills[at - commands.len()].clone().into())));
            }
            None if catalog.get(name).is_some() || catalog.get_broken(name).is_some() => {
                return Ok(Some(Found::Skill(catalog.find(name)?.clone().into())));
            }
            None => {}
        }
        let stem = name.rsplit(':').next().unwrap_or(name);
        let mut all = self.passed_over().into_iter().filter(|it| it.cause != Cause::Shadowed);
        match all.find(|entry| entry.file.file_stem().is_some_and(|it| it == stem)) {
            Some(entry) => bail!("{} is not loaded: {}", entry.file.display(), entry.reason),
            None => Ok(None),
        }
    }

    /// None if nothing has this name. `reads_files` is whether an argument may name a file to
    /// bring along, and `ensure_readable` fails for a file that must be left out.
    pub fn expand(
        &self,
        name: &str,
        arguments: &str,
        session: &SessionId,
        reads_files: bool,
        ensure_readable: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<Option<Expansion>> {
        let Some(found) = self.lookup(name)? else { return Ok(None) };
        let (arguments, text) = (arguments.trim(), found.text()?);
        let (definition, request, tag) = match &found {
            Found::Command(command) => {
                let request = format!("/{} {arguments}", command.name).trim_end().to_owned();
                (self.of_command(command, session), request, skills::COMMAND_TAG)
            }
            Found::Skill(skill) => {
                (self.of_skill(skill, &text, session), skill.request(arguments), skills::SKILL_TAG)
            }
        };
        let known = self.passed_over.borrow().len();
        let filler = definition.template.filler(arguments);
        let mut pieces = vec![Piece::Text(format!("\n\n<{tag}>\n"))];
        pieces.extend(self.delegation(definition.options).map(Piece::Text));
        let allowed = self.allowed_shell(&definition);
        pieces.extend(filler.pieces()?.into_iter().map(|piece| match piece {
            Piece::Shell { written, .. } if !allowed.contains(&&*written) => {
                Piece::Text("[A command stood here, which was not allowed to run.]".into())
            }
            piece => piece,
        }));
        if !filler.takes_all && matches!(found, Found::Command(_)) {
            pieces.push(Piece::Text(format!("\n\nArguments: {arguments}")));
        }
        pieces.push(Piece::Text(format!("\n</{tag}>")));
        let mut references = String::new();
        if definition.of_project || matches!(found, Found::Command(_)) {
            let mut named = self.mentioned(&definition, Some(&filler).filter(|_| reads_files));
            named.retain(|(path, _)| {
                let Err(error) = ensure_readable(path) else { return true };
                let reason = format!("{} was left out: {error:#}", self.relative(path).display());
                self.pass_over(definition.file, Cause::Unused, reason);
                false
            });
            // The session's backend may not reach the others, so they are read here.
            let is_shared = self.config.terminal.works_in_host_folder();
            for (path, lines) in named.extract_if(.., |it| is_shared && it.0.starts_with(&self.cwd))
            {
                let inner = path.strip_prefix(&self.cwd).unwrap_or(&path).to_string_lossy();
                if !inner.contains(['"', '\n']) {
                    references += &format!("@\"./{inner}\"{lines}\n");
                }
            }
            pieces.push(Piece::Text(self.attach(definition.file, named)));
            let is_diff = |word: &&String| reads_files && matches!(&***word, "diff" | "staged");
            let words = mentions(definition.template.text);
            references.extend(words.iter().filter(is_diff).map(|word| format!("@{word}\n")));
        }
        let disallowed = definition.options.disallowed_tools.iter();
        let denied = Vec::from_iter(disallowed.map(|rule| (RuleEffect::Deny, rule.clone())));
        let tool_rules = self.tool_rules(definition.file, &self.root, &denied)?;
        let warning = |it: &super::PassedOver| {
            format!("{}: {}", self.relative(&it.file).display(), it.reason)
        };
        let warnings = self.passed_over.borrow()[known..].iter().map(warning).collect();
        Ok(Some(Expansion { request, pieces, references, tool_rules, warnings }))
    }

    /// Goes through the commands and these skills, for what in them needs trust or has no effect.
    /// Returns the commands.
    pub fn check_templates(&self, skills: &[Skill]) -> Vec<CustomCommand> {
        let (commands, session) = (self.commands_beside(skills), SessionId::default());
        let check = |definition: Definition, name: &str| {
            self.allowed_shell(&definition);
            self.mentioned(&definition, None);
            self.note_unused(definition.file, name, definition.options);
        };
        commands.iter().for_each(|it| check(self.of_command(it, &session), &it.name));
        for skill in skills.iter().filter(|skill| skill.of_project) {
            if let Some(text) = self.read(&skill.path) {
                check(self.of_skill(skill, &text, &session), &skill.about.name);
            }
        }
        commands
    }

    fn of_command<'a>(&self, command: &'a CustomCommand, session: &SessionId) -> Definition<'a> {
        let is_opencode = command.origin == Origin::Opencode;
        let template = Template {
            text: &command.template,
            positions: if is_opencode { Positions::Opencode } else { Positions::Everywhere },
            argument_names: &command.options.argument_names,
            variables: self.variables(&command.file, session),
            runs_shell: true,
        };
        let of_project = command.origin != Origin::Profile;
        Definition { file: &command.file, options: &command.options, template, of_project }
    }

    /// An agent can write a skill of the profile, so no shell in one of those is run.
    fn of_skill<'a>(&self, skill: &'a Skill, text: &'a str, session: &SessionId) -> Definition<'a> {
        let options = &skill.about.options;
        let takes_arguments =
            !options.argument_hint.is_empty() || !options.argument_names.is_empty();
        let mut variables = self.variables(&skill.path, session);
        variables.retain(|_| self.config.skills.template_vars);
        let template = Template {
            text: skills::body(text).unwrap_or(text),
            positions: match (takes_arguments, skill.of_project) {
                (true, _) => Positions::Everywhere,
                (false, true) => Positions::OutsideFences,
                (false, false) => Positions::Nowhere,
            },
            argument_names: &options.argument_names,
            variables,
            runs_shell: skill.of_project,
        };
        Definition { file: &skill.path, options, template, of_project: skill.of_project }
    }

    fn variables(&self, file: &Path, session: &SessionId) -> Vec<(&'static str, String)> {
        let folder = file.parent().unwrap_or(file).to_string_lossy().into_owned();
        let folders = skills::FOLDER_VARIABLES.map(|name| (name, folder.clone()));
        let sessions = skills::SESSION_VARIABLES.map(|name| (name, session.to_string()));
        let root = ("CLAUDE_PROJECT_DIR", self.root.to_string_lossy().into_owned());
        folders.into_iter().chain(sessions).chain([root]).collect()
    }

    fn allowed_shell<'a>(&self, definition: &Definition<'a>) -> Vec<&'a str> {
        let (file, mut commands) = (definition.file, definition.template.shell_commands());
        if commands.len() > MAX_SHELL_COMMANDS {
            let reason =
                format!("it has more than {MAX_SHELL_COMMANDS} shell commands, so none runs");
            self.pass_over(file, Cause::Broken, reason);
            return Vec::new();
        }
        let folder = self.relative(file.parent().unwrap_or(file)).to_string_lossy();
        commands.retain(|command| {
            // With its folder written out, a skill's script is a part of what is trusted.
            let write_out = |text: String, name| text.replace(&format!("${{{name}}}"), &folder);
            let text = skills::FOLDER_VARIABLES.into_iter().fold(command.to_string(), write_out);
            let item = || {
                TrustItem::command_in(TrustKind::InlineShell, &self.root, &self.cwd, file, &text)
            };
            let is_allowed = !definition.of_project || self.trusts(item());
            if !is_allowed {
                self.pass_over(file, Cause::Untrusted, self.needs_trust("it has inline shell"));
            }
            is_allowed
        });
        commands
    }

    /// The files that the template names with `@`, and with a `filler` also those such as `@$1`.
    /// Each comes with its range of lines, such as `:10-25`, if it has one.
    fn mentioned(
        &self,
        definition: &Definition,
        filler: Option<&Filler>,
    ) -> Vec<(PathBuf, String)> {
        let file = definition.file;
        let from = [&*self.cwd, &*self.root, file.parent().unwrap_or(file)];
        let locate = |mention: String| {
            let is_argument = mention.contains('$');
            let mention = if is_argument { filler?.word(&mention).ok()? } else { mention };
            let is_range = |end: &str| end.chars().all(|c| c.is_ascii_digit() || c == '-');
            let range = mention.rfind(':').filter(|at| is_range(&mention[at + 1..]));
            let (path, lines) = mention.split_at(range.unwrap_or(mention.len()));
            let real = self.locate(file, Some(path).filter(|it| !it.is_empty())?, &from)?;
            let is_allowed = match is_argument {
                true => real.starts_with(&self.root),
                false => !definition.of_project || self.may_import(file, path, &real),
            };
            is_allowed.then(|| (real, lines.to_owned()))
        };
        mentions(definition.template.text).into_iter().filter_map(locate).collect()
    }

    fn attach(&self, by: &Path, files: Vec<(PathBuf, String)>) -> String {
        let allowance = excerpt::allowance(self.config);
        let mut text = String::new();
        for (file, _) in files {
            let name = file.display();
            if text.len() > allowance.saturating_mul(FILES_WORTH) {
                self.pass_over(by, Cause::Unused, format!("there is no room left for {name}"));
            } else if let Some(content) = excerpt::read_capped(&file, allowance) {
                text += &format!("\n\n<file path={:?}>\n{content}\n</file>", name.to_string());
            }
        }
        text
    }

    /// The words that have a subagent do a command, if its front matter asks for one.
    fn delegation(&self, options: &CommandOptions) -> Option<String> {
        let agents = options.agent.as_ref().map(|_| self.agents()).unwrap_or_default();
        let named = options.agent.as_deref().and_then(|name| agents.get(name));
        let is_builtin = |name: &str| ["plan", "explore"].contains(&&*name.to_lowercase());
        let only_reads = named.is_none() && options.agent.as_deref().is_some_and(is_builtin);
        if !options.delegates.unwrap_or(named.is_some()) {
            return only_reads.then(|| "Change no file for this.\n\n".into());
        }
        let which = match named {
            Some(agent) => format!(" and `agent: {}`", agent.name),
            None if only_reads => " and `read_only: true`".into(),
            None => String::new(),
        };
        Some(format!(
            "Have a subagent do this: call delegate_task with all that follows as the goal{which}.\n\n"
        ))
    }
}

impl Found {
    /// The whole file of a skill. A command has been read already.
    fn text(&self) -> Result<String> {
        if let Self::Skill(skill) = self { skill.text() } else { Ok(String::new()) }
    }
}
