//! Completes the tasks of a spawn from their named agents, and from the project's config.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use hermes_core::epoch::ToolSpec;
use hermes_core::tool::DELEGATE_TASK;
use hermes_home::Home;
use hermes_home::config::Config;
use hermes_home::project::{Cause, NamedAgent, Project};
use hermes_home::secrets::Masker;
use hermes_proto::subagent::{AgentDefinition, Role, Task};
use serde_json::{Value, json};

/// Who spawns, and where.
pub struct Spawner<'a> {
    pub home: &'a Home,
    pub config: &'a Config,
    pub workspace: &'a Path,
    pub masker: &'a Masker,
    /// Whether the spawner may have commands run, and so the project's `check` and `setup`.
    pub may_run: bool,
}

/// What a task says itself comes first, except that nothing lifts an agent's restrictions.
pub async fn apply(spawner: Spawner<'_>, mut tasks: Vec<Task>) -> Result<Vec<Task>> {
    let Spawner { home, config, workspace, masker, may_run } = spawner;
    let (home, config, workspace, masker) =
        (home.clone(), config.clone(), workspace.to_owned(), masker.clone());
    let work = move || {
        let spawner = Spawner {
            home: &home,
            config: &config,
            workspace: &workspace,
            masker: &masker,
            may_run,
        };
        let project = Project::of(&home, &config, &workspace);
        spawner.apply_agents(&project, &mut tasks)?;
        spawner.apply_config(&project, &mut tasks)?;
        Ok(tasks)
    };
    hermes_sys::tasks::spawn_blocking(work).await?
}

impl Spawner<'_> {
    fn apply_agents(&self, project: &Project, tasks: &mut [Task]) -> Result<()> {
        let (mut catalog, mut definitions) = (None, HashMap::new());
        for (index, task) in tasks.iter_mut().enumerate() {
            let Some(name) = task.agent.take().filter(|name| !name.trim().is_empty()) else {
                continue;
            };
            let catalog = catalog.get_or_insert_with(|| project.agents());
            let agent = catalog.find(&name);
            let agent = agent.with_context(|| format!("nothing was spawned: task {index}"))?;
            let definition = definitions.entry(agent.name.clone()).or_insert_with(|| {
                let about_it = catalog.passed_over.iter().filter(|it| it.file == agent.file);
                task.notes
                    .extend(about_it.map(|it| format!("agent {}: {}", agent.name, it.reason)));
                Arc::new(self.definition(project, agent, &mut task.notes))
            });
            (task.agent, task.definition) = (Some(agent.name.clone()), Some(definition.clone()));
            task.read_only = agent.read_only.then_some(true).or(task.read_only);
            task.worktree = agent.worktree.then_some(true).or(task.worktree);
            let limit =
                agent.max_iterations.map(|own| own.min(self.config.delegation.max_iterations));
            task.max_iterations = task.max_iterations.or(limit);
            let delegates = agent.tools.as_ref().is_some_and(|tools| tools.contains(DELEGATE_TASK));
            task.role = task.role.or(delegates.then_some(Role::Orchestrator));
        }
        Ok(())
    }

    fn definition(
        &self,
        project: &Project,
        agent: &NamedAgent,
        notes: &mut Vec<String>,
    ) -> AgentDefinition {
        let mut instructions = agent.prompt.clone();
        let skills = if agent.skills.is_empty() { Default::default() } else { project.skills() };
        for name in agent.skills.iter().take(MAX_PRELOADED_SKILLS) {
            match skills.find(name).and_then(|skill| skill.invocation("", self.config, None)) {
                Ok(text) if instructions.len() + text.len() <= MAX_INSTRUCTION_BYTES => {
                    instructions += &format!("\n\n{text}");
                }
                Ok(_) => notes
                    .push(format!("agent {}: there is no room for the skill {name}", agent.name)),
                Err(error) => notes.push(format!("agent {}: {error:#}", agent.name)),
            }
        }
        AgentDefinition {
            instructions: self.masker.mask(&instructions).into_owned(),
            tools: agent.tools.clone().map(Vec::from_iter),
            denied_tools: Vec::from_iter(agent.denied_tools.clone()),
            tool_rules: agent.tool_rules.clone(),
            model: agent.model.clone(),
            effort: agent.effort.clone(),
        }
    }

    fn apply_config(&self, project: &Project, tasks: &mut [Task]) -> Result<()> {
        let (own, known) = (project.own_config()?, project.passed_over().len());
        if own.files.is_empty() {
            return Ok(());
        }
        let [check, setup] = project.task_commands(&own).map(|it| it.filter(|_| self.may_run));
        for command in check.iter().chain(&setup) {
            if let Some(name) = self.masker.first_in(command) {
                anyhow::bail!(
                    "the project's check or setup holds a secret ({name}); write '$NAME' in its place"
                );
            }
        }
        let skipped = project.passed_over().split_off(known).into_iter();
        let skipped = skipped.filter(|it| it.cause == Cause::Untrusted);
        let mut notes = Vec::from_iter(
            skipped.map(|it| format!("{}: {}", project.relative(&it.file).display(), it.reason)),
        );
        let has_worktrees =
            self.config.terminal.works_in_host_folder() && project.root.join(".git").exists();
        for task in tasks.iter_mut().filter(|task| may_change_files(task)) {
            for (key, default, trusted, given) in [
                ("check", &own.check, &check, &task.check),
                ("setup", &own.setup, &setup, &task.setup),
            ] {
                if let Some(default) = default
                    && self.may_run
                    && trusted.is_none()
                    && given.is_none()
                    && project.was_trusted()
                {
                    anyhow::bail!(
                        "nothing was spawned: the `{key}` of {}, or a script that it runs, is new or \
                         has changed since the project was trusted; a person can accept that with \
                         `{} trust`",
                        project.relative(&default.file).display(),
                        self.home.program()
                    );
                }
            }
            task.check = task.check.take().or_else(|| check.clone());
            task.setup = task.setup.take().or_else(|| setup.clone());
            task.worktree = task.worktree.or(own.worktree.filter(|_| has_worktrees));
            task.notes.append(&mut notes);
        }
        Ok(())
    }
}

const MAX_PRELOADED_SKILLS: usize = 50;
const MAX_INSTRUCTION_BYTES: usize = 400_000;

/// One that cannot could never fix a failing check.
fn may_change_files(task: &Task) -> bool {
    let writes = |tool: &String| matches!(&**tool, "write_file" | "patch" | "terminal");
    let tools = task.definition.as_ref().and_then(|definition| definition.tools.as_ref());
    task.read_only != Some(true) && tools.is_none_or(|tools| tools.iter().any(writes))
}

/// Lists `agent` among the parameters of `delegate_task`. It costs nothing where there are no agents.
pub fn offer_agents(tools: &mut [Arc<ToolSpec>]) -> Result<()> {
    for tool in tools.iter_mut().filter(|tool| tool.name == DELEGATE_TASK) {
        let mut schema: Value = serde_json::from_str(tool.parameters.get())?;
        schema["properties"]["agent"] = json!({"type": "string", "description": "A named agent"});
        schema["properties"]["tasks"]["items"]["properties"]["agent"] = json!({"type": "string"});
        let parameters = serde_json::value::to_raw_value(&schema)?;
        let (name, description) = (tool.name.clone(), tool.description.clone());
        *tool = Arc::new(ToolSpec { name, description, parameters });
    }
    Ok(())
}
