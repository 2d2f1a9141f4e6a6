//! `skills_list`: every skill's name and description, and those that failed to load.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hermes_core::tool::Output;
use hermes_home::Home;
use hermes_home::config::Config;
use hermes_home::skills::{Skill, SkillCatalog, offered_in};
use hermes_sys::tasks;
use serde_json::{Value, json};

use crate::{Arguments, Context, Tool, ToolOutcome};

/// The `skills_list` tool.
pub struct SkillsList;

#[async_trait]
impl Tool for SkillsList {
    fn name(&self) -> &'static str {
        "skills_list"
    }

    fn description(&self) -> &'static str {
        "List skills with their full descriptions."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {"category": {"type": "string"}}})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("category").to_owned()
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let catalog = catalog(cx, offered_in).await?;
        let row = |Skill { about, category, .. }: &Skill| json!({"name": about.name, "description": about.description, "category": category});
        let wanted = catalog.skills.iter().filter(|skill| skill.is_in(arguments.text("category")));
        let skills: Vec<Value> = wanted.map(row).collect();
        let categories: BTreeSet<_> = catalog.skills.iter().flat_map(|s| &s.category).collect();
        let mut result = json!({
            "success": true,
            "skills": skills,
            "categories": categories,
            "count": skills.len(),
            "hint": "Read one with skill_view.",
        });
        if !catalog.broken.is_empty() {
            result["broken"] = json!(catalog.broken);
        }
        Ok(Output::json(&result).into())
    }
}

/// Skills live on this machine, whatever the backend.
pub(super) async fn catalog(
    cx: &Context<'_>,
    read: fn(&Home, &Config, &Path) -> Arc<SkillCatalog>,
) -> Result<Arc<SkillCatalog>> {
    let (home, config, workspace) = (cx.home.clone(), cx.config.clone(), cx.workspace.to_owned());
    Ok(tasks::spawn_blocking(move || read(&home, &config, &workspace)).await?)
}
