//! The index of skills in a prompt: enough to choose one, and no more.

use hermes_core::toolsets;
use hermes_core::toolsets::Rights;
use hermes_home::skills::{FrontMatter, Skill, discover};
use hermes_proto::text::one_line;

use super::PromptInputs;

const MAX_BYTES: usize = 10_000;

/// The more skills there are, the less is said of each.
const DESCRIPTION_LENGTHS: [usize; 3] = [160, 60, 0];

pub fn index(inputs: &PromptInputs) -> Option<String> {
    if !inputs.rights.contains("skill_view") {
        return None;
    }
    let catalog = discover(inputs.home, inputs.config);
    let useful = |skill: &&Skill| is_useful(&skill.about, inputs.rights);
    let skills: Vec<&Skill> = catalog.skills.iter().filter(useful).collect();
    if skills.is_empty() {
        return None;
    }
    let list = |length: usize| -> String {
        let line = |Skill { about, .. }: &&Skill| match length {
            0 => format!("\n- {}", about.name),
            _ => format!("\n- {}: {}", about.name, one_line(&about.description, length)),
        };
        skills.iter().map(line).collect()
    };
    let list = DESCRIPTION_LENGTHS.into_iter().map(list).find(|list| list.len() <= MAX_BYTES);
    let list = list.unwrap_or_else(|| format!("\nThere are {}; see skills_list.", skills.len()));
    Some(format!("# Skills\nWhen one fits the task, read it with skill_view first.{list}"))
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
