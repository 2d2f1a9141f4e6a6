//! A project's own instructions for agents, as a prompt has them.

use hermes_home::project::Project;
pub use hermes_home::project::excerpt::{allowance, read_capped, shorten};

use super::PromptInputs;

/// The rules from the top of the repository down to the workspace.
pub fn instructions(inputs: &PromptInputs) -> Option<String> {
    let project = Project::of(inputs.home, inputs.config, inputs.workspace);
    let rules = project.rules();
    let general = rules.iter().filter(|rules| rules.paths.is_empty()).map(|rules| rules.section());
    let sections = Vec::from_iter(general.chain(project.missing_rules()));
    (!sections.is_empty()).then(|| sections.join("\n\n"))
}
