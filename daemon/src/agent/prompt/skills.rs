//! The index of skills in a prompt: enough to choose one, and no more.

use hermes_core::toolsets;
use hermes_core::toolsets::Rights;
use hermes_home::skills::{FrontMatter, Skill, offered_in};
use hermes_proto::text::{fair_share, head, one_line};

use super::PromptInputs;

const MAX_BYTES: usize = 10_000;

/// A description that is cut shorter says too little to be worth its room.
const MIN_DESCRIPTION_BYTES: usize = 40;

pub fn index(inputs: &PromptInputs) -> Option<String> {
    if !inputs.rights.contains("skill_view") {
        return None;
    }
    let catalog = offered_in(inputs.home, inputs.config, inputs.workspace);
    let useful = |skill: &&Skill| is_useful(&skill.about, inputs.rights);
    let skills: Vec<&Skill> = catalog.skills.iter().filter(useful).collect();
    if skills.is_empty() {
        return None;
    }
    let list =
        list(&skills).unwrap_or_else(|| format!("\nThere are {}; see skills_list.", skills.len()));
    Some(format!("# Skills\nWhen one fits the task, read it with skill_view first.{list}"))
}

/// Descriptions are whole while there is room. Past that, the longest are cut to one length.
fn list(skills: &[&Skill]) -> Option<String> {
    const FRAME: &str = "\n- : …";
    let names: usize = skills.iter().map(|skill| skill.about.name.len() + FRAME.len()).sum();
    let descriptions = skills.iter().map(|skill| one_line(&skill.about.description, MAX_BYTES));
    let descriptions = Vec::from_iter(descriptions);
    let share =
        fair_share(descriptions.iter().map(String::len).collect(), MAX_BYTES.checked_sub(names)?);
    let line =
        |(Skill { about, .. }, description): (&Skill, String)| match head(&description, share) {
            whole if whole.len() == description.len() => format!("\n- {}: {whole}", about.name),
            _ if share < MIN_DESCRIPTION_BYTES => format!("\n- {}", about.name),
            start => format!("\n- {}: {start}…", about.name),
        };
    Some(skills.iter().copied().zip(descriptions).map(line).collect())
}

fn is_useful(about: &FrontMatter, rights: &Rights) -> bool {
    let has_tool = |tool: &String| rights.contains(tool);
    let has_toolset = |toolset: &String| {
        toolsets::expand(std::slice::from_ref(toolset))
            .is_ok_and(|tools| tools.iter().any(has_tool))
    };
    about.requires_tools.iter().all(has_tool)
        && about.requires_toolsets.iter().all(has_toolset)
        && !about.fallback_for_tools.iter().any(has_tool)
        && !about.fallback_for_toolsets.iter().any(has_toolset)
}
