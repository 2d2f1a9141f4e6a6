//! `skill_view`: a skill's instructions, or one of its other files.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use hermes_backend::provisions;
use hermes_core::tool::Output;
use hermes_home::document;
use hermes_home::project::Project;
use hermes_home::skills::{self, Skill};
use hermes_proto::tool_rule::RuleTarget;
use serde_json::{Map, Value, json};

use super::skills_list::catalog;
use crate::{Arguments, Context, Tool, ToolOutcome, guard};

const MAX_LINKED_FILES: usize = 200;

/// The `skill_view` tool.
pub struct SkillView;

#[async_trait]
impl Tool for SkillView {
    fn name(&self) -> &'static str {
        "skill_view"
    }

    fn description(&self) -> &'static str {
        "Read a skill's instructions, or with file_path one of its linked files."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {
            "name": {"type": "string"},
            "file_path": {"type": "string"},
        }, "required": ["name"]})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        format!("{} {}", arguments.text("name"), arguments.text("file_path"))
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let catalog =
            catalog(cx, |home, config, folder| Project::of(home, config, folder).skills()).await?;
        let skill = catalog.find(arguments.text("name"))?;
        let shown = || format!("skill_view {}", skill.about.name);
        if let Some(outcome) = guard::names(cx, RuleTarget::Skill, &[&skill.about.name], shown) {
            return Ok(outcome);
        }
        let result = match arguments.text("file_path").trim() {
            "" | skills::FILE if skill.about.is_for_people => {
                bail!("only a person may start this skill, by typing /{}", skill.about.name)
            }
            "" | skills::FILE => instructions(cx, skill)?,
            file => {
                let bytes = document::read_bytes(&skill.file(file)?);
                let bytes = bytes.with_context(|| format!("cannot read {file}"))?;
                if bytes.contains(&0) {
                    bail!("{file} is not text; it is in {}", skill.folder().display());
                }
                let content = document::decode(&bytes);
                json!({"success": true, "name": skill.about.name, "file": file, "content": content})
            }
        };
        Ok(Output::json(&result).into())
    }
}

fn instructions(cx: &Context<'_>, skill: &Skill) -> Result<Value> {
    let about = &skill.about;
    let variables = about.required_environment_variables.iter();
    let unset: Vec<_> = variables.filter(|name| cx.env.value(name).is_none()).collect();
    let files = about.required_credential_files.iter();
    let absent: Vec<_> = files.filter(|file| !is_usable_credential(cx, file)).collect();
    provisions::register(cx.home, cx.session, &about.required_credential_files)?;
    let (folder, mut content) =
        (folder_on_backend(cx, skill), skill.expand(&skill.text()?, cx.config, Some(cx.session)));
    if folder != skill.folder() {
        content = content.replace(&*skill.folder().to_string_lossy(), &folder.to_string_lossy());
    }
    let setup_needed = !unset.is_empty() || !absent.is_empty();
    Ok(json!({
        "success": true,
        "name": about.name,
        "description": about.description,
        "tags": about.tags,
        "related_skills": about.related_skills,
        "content": content,
        "path": skill.path,
        "skill_dir": folder,
        "linked_files": linked_files(skill),
        "required_environment_variables": about.required_environment_variables,
        "missing_required_environment_variables": unset,
        "missing_credential_files": absent,
        "setup_needed": setup_needed,
        "readiness_status": if setup_needed { "setup_needed" } else { "available" },
    }))
}

fn is_usable_credential(cx: &Context<'_>, file: &str) -> bool {
    provisions::credential_file(cx.home, file).is_ok_and(|file| file.is_some())
}

/// The skill's folder as the agent's commands see it.
fn folder_on_backend(cx: &Context<'_>, skill: &Skill) -> PathBuf {
    if skill.of_project {
        let within = cx.bounds.filter(|bounds| skill.folder().starts_with(&bounds.project));
        let copy = within.map(|bounds| bounds.counterpart(skill.folder()));
        return copy.filter(|copy| copy.is_dir()).unwrap_or_else(|| skill.folder().to_owned());
    }
    match (cx.backend.hermes_home(), skill.folder().strip_prefix(cx.home.path())) {
        (Some(home), Ok(within)) => home.join(within),
        _ => skill.folder().to_owned(),
    }
}

fn linked_files(skill: &Skill) -> Map<String, Value> {
    let listing = |folder: &str| {
        let files = skills::files_in(&skill.file(folder).ok()?);
        let paths =
            files.iter().take(MAX_LINKED_FILES).map(|f| format!("{folder}/{}", f.display()));
        (!files.is_empty()).then(|| (folder.to_owned(), paths.collect()))
    };
    skills::SUPPORT_FOLDERS.into_iter().filter_map(listing).collect()
}
