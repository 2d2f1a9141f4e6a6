//! What a task gets of what it asks for: never more than its parent has.

use anyhow::{Result, bail, ensure};
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Role, Task};
use hermes_proto::text::one_line;

use super::{AgentIndex, Tree};
use crate::records::AgentSpec;
use crate::tool::DELEGATE_TASK;
use crate::toolsets;

impl Tree {
    /// Builds a child's spec from its task. Whatever was requested and not granted is added to
    /// `notes`.
    pub(super) fn grant(
        &self,
        parent: AgentIndex,
        task: &Task,
        by_person: bool,
        notes: &mut Vec<String>,
    ) -> Result<AgentSpec> {
        ensure!(!task.goal.trim().is_empty(), "the goal is empty; say what should be done");
        ensure!(task.max_iterations != Some(0), "max_iterations must be at least 1");
        task.budget.unwrap_or_default().check()?;
        let (above, limits) = (&self[parent].spec, &self.session.setup.limits);
        let role = self.grant_role(parent, task.role.unwrap_or_default(), notes);
        let (definition, everything) = (task.definition.as_deref(), ["all".to_owned()]);
        ensure!(definition.is_some() || task.agent.is_none(), "its `agent` was not looked up");
        let chosen = task.toolsets.as_deref().filter(|chosen| !chosen.is_empty());
        let chosen = chosen.or(definition.map(|_| &everything[..]));
        let mut rights = toolsets::for_child(&above.rights, chosen, role == Role::Orchestrator)?;
        if limits.inherit_mcp_toolsets || definition.is_some_and(|it| it.tools.is_some()) {
            rights.extend(toolsets::inherited_mcp(&above.rights, chosen));
        }
        if let Some(definition) = definition {
            rights = toolsets::narrowed(&rights, definition);
        }
        for note in &task.notes {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        let mut inherited_rules = above.inherited_rules.clone();
        inherited_rules.extend(Some(above.tool_rules.clone()).filter(|rules| !rules.is_empty()));
        let mut spec = AgentSpec {
            id: AgentId::random(),
            session_id: above.session_id.clone(),
            parent_id: Some(above.id.clone()),
            depth: above.depth + 1,
            role,
            goal: task.goal.clone(),
            context: filled(&task.context),
            rights,
            tool_rules: definition.map(|it| it.tool_rules.clone()).unwrap_or_default(),
            inherited_rules,
            read_only: task.read_only == Some(true) || self.is_read_only(parent),
            chosen_model: filled(&task.model),
            max_iterations: task.max_iterations.unwrap_or(limits.max_iterations),
            has_default_limit: by_person && task.max_iterations.is_none(),
            spawned_by_person: by_person,
            check: filled(&task.check),
            output_schema: task.output_schema.clone(),
            check_retries: task.check_retries.unwrap_or(limits.check_retries),
            worktree: task.worktree == Some(true),
            reconciles: task.reconciles.clone(),
            starts_from: task.starts_from.clone(),
            setup: filled(&task.setup),
            agent: task.agent.clone(),
            instructions: definition.map(|it| it.instructions.clone()),
            preferred_model: definition
                .and_then(|it| it.model.clone())
                .filter(|_| filled(&task.model).is_none()),
            effort: definition.and_then(|it| it.effort.clone()),
            ..AgentSpec::default()
        };
        if !by_person {
            self.check_rights_of_model(parent, &spec)?;
            spec.max_iterations = spec.max_iterations.min(limits.max_iterations);
        }
        spec.chosen_model = spec.chosen_model.or_else(|| above.chosen_model.clone());
        Ok(spec)
    }

    fn grant_role(&self, parent: AgentIndex, requested: Role, notes: &mut Vec<String>) -> Role {
        let (above, limits) = (&self[parent].spec, &self.session.setup.limits);
        let cause = if requested == Role::Leaf {
            return requested;
        } else if !limits.orchestrator_enabled {
            "delegation.orchestrator_enabled is false".into()
        } else if above.depth + 1 >= limits.max_spawn_depth {
            format!("delegation.max_spawn_depth is {}", limits.max_spawn_depth)
        } else if !above.rights.contains(DELEGATE_TASK) {
            "its parent lacks the `delegation` toolset".into()
        } else {
            return requested;
        };
        let note = format!("an orchestrator was asked for but runs as a leaf, because {cause}");
        if !notes.contains(&note) {
            notes.push(note);
        }
        Role::Leaf
    }

    fn check_rights_of_model(&self, parent: AgentIndex, spec: &AgentSpec) -> Result<()> {
        ensure!(spec.starts_from.is_empty(), "only a person may give `starts_from`");
        for (field, command) in [("check", &spec.check), ("setup", &spec.setup)] {
            let may_run = command.is_none() || self[parent].spec.rights.contains("terminal");
            ensure!(may_run, "`{field}` runs a command, and you lack the `terminal` tool");
        }
        let allowed = &self.session.setup.limits.allowed_models;
        match spec.chosen_model.as_ref().filter(|model| !allowed.contains(model)) {
            None => Ok(()),
            Some(_) if allowed.is_empty() => {
                bail!(
                    "`model` cannot be chosen, as delegation.allowed_models is empty; leave it out"
                )
            }
            Some(model) => bail!(
                "`model` must be one of delegation.allowed_models ({}), not {}",
                allowed.join(", "),
                one_line(model, 80)
            ),
        }
    }

    pub(super) fn is_read_only(&self, at: AgentIndex) -> bool {
        self[at].spec.read_only || self.session.view.read_only
    }
}

fn filled(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.trim().is_empty())
}
