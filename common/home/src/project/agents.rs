//! Named agents: a prompt, tools and a model that a task can ask for by one name.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermes_proto::text::one_line;
use hermes_proto::tool_rule::ToolRule;
use serde::Serialize;
use serde_json::Value;

use super::agent_tools::ToolChoice;
use super::files::{Origin, Source};
use super::{Cause, PassedOver, Project};
use crate::skills::front_matter::{self, flag, items, text};
use crate::{document, injection_scan, project_file};

const MAX_PROMPT_CHARS: usize = 100_000;
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const MODEL_ALIASES: [&str; 4] = ["haiku", "sonnet", "opus", "fable"];
const EFFORT_FIELDS: [&str; 4] =
    ["effort", "model_reasoning_effort", "reasoning_effort", "reasoningEffort"];
const LIMIT_FIELDS: [&str; 4] = ["max_iterations", "maxTurns", "steps", "maxSteps"];
/// The other fields that are acted on, and those that only say how another program shows an agent.
const KNOWN_FIELDS: &str = "name description developer_instructions tools toolsets disallowedTools \
    disallowed-tools disallowed_tools permission model skills isolation worktree read_only readonly \
    sandbox_mode disable disabled mode color hidden nickname_candidates";

/// The definition of a named agent, in our terms.
#[derive(Clone, Debug, Serialize)]
pub struct NamedAgent {
    pub name: String,
    pub description: String,
    pub file: PathBuf,
    /// None stands for all of its parent's.
    pub tools: Option<BTreeSet<String>>,
    pub denied_tools: BTreeSet<String>,
    pub tool_rules: Vec<ToolRule>,
    /// A model of the provider that subagents use anyway.
    pub model: Option<String>,
    pub effort: Option<String>,
    pub max_iterations: Option<u32>,
    pub worktree: bool,
    pub read_only: bool,
    /// The skills whose instructions it starts with.
    pub skills: Vec<String>,
    /// Whether a parent's model is told of it.
    pub offered: bool,
    #[serde(skip)]
    pub prompt: String,
}

/// The agents that a session can use, and what was passed over in reading them.
#[derive(Debug, Default, Serialize)]
pub struct AgentCatalog {
    pub agents: Vec<NamedAgent>,
    pub passed_over: Vec<PassedOver>,
}

impl AgentCatalog {
    pub fn get(&self, name: &str) -> Option<&NamedAgent> {
        self.agents.iter().find(|agent| agent.name.eq_ignore_ascii_case(name.trim()))
    }

    /// As [`Self::get`], with an error that says why there is none.
    pub fn find(&self, name: &str) -> Result<&NamedAgent> {
        if let Some(agent) = self.get(name) {
            return Ok(agent);
        }
        let is_its = |entry: &&PassedOver| entry.file.file_stem().is_some_and(|stem| stem == name);
        if let Some(PassedOver { file, reason, .. }) = self.passed_over.iter().rfind(is_its)
            && self.agents.iter().all(|agent| agent.file != *file)
        {
            bail!("the agent in {} is not loaded: {reason}", file.display());
        }
        let names = Vec::from_iter(self.agents.iter().map(|agent| &*agent.name)).join(", ");
        let name = one_line(name, 64);
        ensure!(
            !names.is_empty(),
            "there is no agent `{name}`: this project and profile define none"
        );
        bail!("there is no agent `{name}`; there are: {}", one_line(&names, 1000))
    }
}

impl Project<'_> {
    /// The project's agents, and then the profile's.
    pub fn agents(&self) -> AgentCatalog {
        let (mut catalog, mut seen) = (AgentCatalog::default(), HashSet::new());
        let known = self.passed_over.borrow().len();
        for source in self.sources_with_profile("agents") {
            let paths = self.find(&source, &[".md", ".toml"], &mut seen);
            let roles = if paths.is_empty() { Value::Null } else { self.codex_roles(&source) };
            for path in paths {
                let mut notes = Vec::new();
                let read = self.read_agent(&source, &path, &roles, &mut notes);
                let Some(agent) = self.or_broken(&path, read) else { continue };
                if let Some(winner) = agent.as_ref().and_then(|agent| catalog.get(&agent.name)) {
                    self.shadowed(&path, &winner.name, &winner.file);
                    continue;
                }
                notes.into_iter().for_each(|note| self.pass_over(&path, Cause::Unused, note));
                catalog.agents.extend(agent);
            }
        }
        catalog.passed_over = self.passed_over.borrow()[known..].to_vec();
        catalog
    }

    /// Older projects name and describe their Codex agents in `config.toml`.
    fn codex_roles(&self, source: &Source) -> Value {
        let path = source.folder.with_file_name("config.toml");
        let real = path.ends_with(".codex/config.toml").then(|| self.admit(&path)).flatten();
        real.and_then(|_| project_file::read(&path).ok()?)
            .map_or(Value::Null, |it| it["agents"].clone())
    }

    /// None for a file that defines no agent. What is not used of it is added to `notes`.
    fn read_agent(
        &self,
        source: &Source,
        path: &Path,
        roles: &Value,
        notes: &mut Vec<String>,
    ) -> Result<Option<NamedAgent>> {
        let (fields, mut prompt) = if path.extension().is_some_and(|it| it == "toml") {
            let fields = with_role(project_file::read(path)?.unwrap_or_default(), path, roles);
            let prompt = text(&fields, "developer_instructions").unwrap_or_default();
            (fields, prompt)
        } else {
            front_matter::read(&document::read(path)?)
                .map(|(fields, body)| (fields, body.to_owned()))?
        };
        let is_on = |key| anyhow::Ok(flag(&fields, key)? == Some(true));
        let says =
            |key, word: &str| text(&fields, key).is_some_and(|it| it.eq_ignore_ascii_case(word));
        let Some(written) = fields.as_object().filter(|fields| !fields.is_empty()) else {
            notes.push("it has no front matter, so it defines no agent".into());
            return Ok(None);
        };
        if is_on("disable")? || is_on("disabled")? {
            notes.push("it is turned off".into());
            return Ok(None);
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = text(&fields, "name").filter(|_| source.origin != Origin::Opencode);
        let name = one_line(&name.unwrap_or(stem), 64);
        let first_line = prompt.lines().find(|line| !line.trim().is_empty());
        let first_line = first_line.map(|line| line.trim_start_matches(['#', ' ']).to_owned());
        let description = text(&fields, "description").or(first_line);
        let description =
            one_line(&description.context("it has no description and no prompt")?, 4000);
        ensure!(
            prompt.chars().count() <= MAX_PROMPT_CHARS,
            "its prompt is over {MAX_PROMPT_CHARS} characters"
        );
        let tools = ToolChoice::of(&fields)?;
        if !tools.limits.is_empty() {
            let limits = tools.limits.iter().map(|(effect, it)| format!("{} {it}", effect.name()));
            let limits = Vec::from_iter(limits).join("; ");
            prompt += &format!("\n\nYour tools have rules, and the last match decides: {limits}");
        }
        if let Some(reason) =
            injection_scan::rejection_reason(&format!("{name} {description} {prompt}"))
        {
            bail!(reason);
        }
        if !tools.unknown.is_empty() {
            notes.push(format!(
                "there are no such tools here: {}",
                one_line(&tools.unknown.join(", "), 200)
            ));
        }
        let plans = says("permissionMode", "plan");
        let is_known = |key: &str| {
            let mut known =
                KNOWN_FIELDS.split_whitespace().chain(EFFORT_FIELDS).chain(LIMIT_FIELDS);
            known.any(|it| it == key) || (plans && key == "permissionMode")
        };
        let unused =
            Vec::from_iter(written.keys().map(String::as_str).filter(|key| !is_known(key)));
        if !unused.is_empty() {
            notes.push(format!(
                "these fields have no effect: {}",
                one_line(&unused.join(", "), 200)
            ));
        }
        let model = text(&fields, "model").unwrap_or_default();
        let (model, variant) = model.split_once('#').unwrap_or((&model, ""));
        let effort = EFFORT_FIELDS.iter().find_map(|key| text(&fields, key));
        let effort = effort.unwrap_or_else(|| variant.into()).to_lowercase();
        if !effort.is_empty() && !EFFORTS.contains(&&*effort) {
            notes.push(format!("its effort is none of {}", EFFORTS.join(", ")));
        }
        let limit = LIMIT_FIELDS.iter().find_map(|key| Some((key, text(&fields, key)?)));
        let limit = limit.map(|(key, count)| {
            let count = count.parse::<u32>().ok().filter(|count| *count > 0);
            count.with_context(|| format!("`{key}` must be a whole number from 1"))
        });
        let model = self.model_for(model, source.origin).unwrap_or_else(|cause| {
            notes.push(format!("it gets the usual model: {cause}"));
            None
        });
        Ok(Some(NamedAgent {
            name,
            description,
            file: path.to_owned(),
            model,
            effort: EFFORTS.contains(&&*effort).then_some(effort),
            max_iterations: limit.transpose()?,
            worktree: is_on("worktree")? || says("isolation", "worktree"),
            read_only: is_on("read_only")?
                || is_on("readonly")?
                || says("sandbox_mode", "read-only")
                || plans
                || tools.implies_read_only(),
            tool_rules: self.tool_rules(path, &self.root, &tools.limits)?,
            tools: tools.allowed,
            denied_tools: tools.denied,
            skills: items(&fields["skills"], |c| c == ','),
            offered: !says("mode", "primary"),
            prompt,
        }))
    }

    /// Only a model's name is taken from a definition, and never a provider or an address.
    fn model_for(&self, written: &str, origin: Origin) -> Result<Option<String>> {
        if ["", "inherit", "default"].contains(&&*written.to_lowercase()) {
            return Ok(None);
        }
        let (delegation, root) = (&self.config.delegation, &self.config.model.default);
        let (usual, allowed) =
            (delegation.model.as_ref().or(root.as_ref()), &delegation.allowed_models);
        let mut configured = usual.into_iter().chain(allowed).chain(root);
        let alias = written.to_lowercase().replace("[1m]", "");
        if MODEL_ALIASES.contains(&&*alias) {
            let found = configured.find(|model| model.to_lowercase().contains(&alias));
            let cause =
                || anyhow!("no model in delegation.allowed_models has `{alias}` in its name");
            return found.cloned().map(Some).ok_or_else(cause);
        }
        // opencode puts the provider first, and some providers want the maker there.
        let slashes = usual.map_or(0, |model| model.matches('/').count());
        let model = match written.split_once('/') {
            Some((_, id)) if origin == Origin::Opencode && id.matches('/').count() >= slashes => id,
            _ => written,
        };
        // Some providers take the name in the path of their URL.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/@".contains(c);
        let is_name = model.starts_with(char::is_alphanumeric) && model.chars().all(is_plain);
        ensure!(
            is_name && model.len() <= 200 && !model.contains("..") && !model.contains("//"),
            "its `model` is no model's name"
        );
        ensure!(
            origin == Origin::Profile || allowed.is_empty() || configured.any(|it| it == model),
            "delegation.allowed_models lacks {model}"
        );
        Ok(Some(model.to_owned()))
    }
}

/// Adds the name and description of the role whose `config_file` this is.
fn with_role(mut fields: Value, path: &Path, roles: &Value) -> Value {
    let names_it = |role: &Value| {
        let file = role["config_file"].as_str().map(|file| file.trim_start_matches("./"));
        file.is_some_and(|file| path.ends_with(file))
    };
    let role = roles.as_object().into_iter().flatten().find(|(_, role)| names_it(role));
    if let (Some((name, role)), Some(fields)) = (role, fields.as_object_mut()) {
        fields.entry("name").or_insert_with(|| name.as_str().into());
        fields.entry("description").or_insert_with(|| role["description"].clone());
    }
    fields
}
