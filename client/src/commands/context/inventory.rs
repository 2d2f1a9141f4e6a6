//! All that a session in one folder would load, by the readers that the daemon uses.

use std::path::{Path, PathBuf};

use hermes_home::config::Settings;
use hermes_home::project::{
    Cause, CustomCommand, NamedAgent, PassedOver, Project, ProjectConfig, RuleFile,
};
use hermes_home::secrets::Masker;
use hermes_home::skills::Skill;
use hermes_home::trust::{TrustItem, TrustStore};
use hermes_home::{Home, hooks, project_servers};
use serde::Serialize;

/// What `hermes context` shows.
#[derive(Serialize)]
pub struct Inventory {
    pub root: PathBuf,
    pub cwd: PathBuf,
    /// The persona and the memory.
    pub profile: Vec<PathBuf>,
    pub rules: Vec<RuleFile>,
    pub later_rules: Vec<RuleFile>,
    pub skills: Vec<Skill>,
    /// The skills of deeper folders, of which an agent is told when it works there.
    pub later_skills: Vec<Skill>,
    pub commands: Vec<CustomCommand>,
    pub agents: Vec<NamedAgent>,
    pub config: ProjectConfig,
    pub hooks: Vec<Program>,
    pub mcp_servers: Vec<Program>,
    pub passed_over: Vec<PassedOver>,
    /// What is wrong with the project's config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A hook or an MCP server.
#[derive(Serialize)]
pub struct Program {
    pub name: String,
    pub file: PathBuf,
    pub runs: String,
}

impl Inventory {
    pub fn of(home: &Home, settings: &Settings, folder: &Path) -> Self {
        let project = Project::of(home, &settings.config, folder);
        let (rules, mut later_rules): (Vec<_>, Vec<_>) =
            project.rules().into_iter().partition(|rules| rules.paths.is_empty());
        let subfolders = project.subfolders();
        later_rules.extend(project.deeper_rules(&subfolders));
        let later_skills = project.deeper_skills(&subfolders);
        later_rules.retain(|later| rules.iter().all(|known| known.file != later.file));
        let catalog = project.skills();
        let mut commands = project.check_templates(&catalog.skills);
        commands.sort_by(|one, other| one.name.cmp(&other.name));
        let agents = project.agents().agents;
        let (mut config, error) = match project.own_config() {
            Ok(config) => (config, None),
            Err(error) => (ProjectConfig::default(), Some(format!("{error:#}"))),
        };
        let [check, setup] = project.task_commands(&config);
        (config.check, config.setup) = (check.and(config.check), setup.and(config.setup));
        let mut passed_over = project.passed_over();
        for broken in &catalog.broken {
            let (file, reason) = (broken.path.clone(), broken.error.clone());
            let entry = PassedOver { file, cause: Cause::Broken, reason };
            passed_over.extend(Some(entry).filter(|entry| !project.passed_over().contains(entry)));
        }
        let memory = &settings.config.memory;
        let profile = [
            ("SOUL.md", true),
            ("memories/MEMORY.md", memory.memory_enabled),
            ("memories/USER.md", memory.user_profile_enabled),
        ];
        let profile = profile.iter().filter(|it| it.1).map(|it| home.join(it.0));
        let mut all = Self {
            root: project.root.clone(),
            cwd: project.cwd.clone(),
            profile: profile.filter(|file| file.is_file()).collect(),
            rules,
            later_rules,
            skills: catalog.skills.clone(),
            later_skills,
            commands,
            agents,
            config,
            hooks: Vec::new(),
            mcp_servers: Vec::new(),
            passed_over,
            error,
        };
        all.add_programs(home, settings);
        all
    }

    fn add_programs(&mut self, home: &Home, settings: &Settings) {
        let (config, store) = (&settings.config, TrustStore::load(home, &self.root));
        let masker = Masker::load(home, &settings.env, Some(&self.cwd), Vec::new());
        let (hooks, servers) = (
            hooks::discover(home, config, &self.cwd),
            project_servers::discover(home, config, &self.cwd),
        );
        let passed_over = &mut self.passed_over;
        let mut admit = |name: String, file: PathBuf, runs: &str, item: Option<&TrustItem>| {
            let Some(item) = item.filter(|item| !store.covers(item)) else {
                return Some(Program { name, file, runs: masker.mask(runs).into_owned() });
            };
            let reason =
                format!("the {} `{name}` waits for `{} trust`", item.kind.noun(), home.program());
            let entry = PassedOver { file, cause: Cause::Untrusted, reason };
            if !passed_over.contains(&entry) {
                passed_over.push(entry);
            }
            None
        };
        for hook in &hooks.hooks {
            self.hooks.extend(admit(
                hook.label(),
                hook.file.clone(),
                &hook.command,
                hook.item.as_ref(),
            ));
        }
        for (name, server) in config.mcp_servers.iter().filter(|(_, server)| server.enabled) {
            let runs = server.command.as_deref().or(server.url.as_deref()).unwrap_or_default();
            self.mcp_servers.extend(admit(name.clone(), home.config(), runs, None));
        }
        for server in &servers.servers {
            let (name, file, item) = (server.name.clone(), server.file.clone(), &server.item);
            self.mcp_servers.extend(admit(name, file, &item.text, Some(item)));
        }
        for skipped in hooks.skipped.into_iter().chain(servers.skipped) {
            let (file, reason) = (skipped.file, skipped.reason);
            if !self.passed_over.iter().any(|it| it.file == file && it.reason == reason) {
                self.passed_over.push(PassedOver { file, cause: Cause::Unused, reason });
            }
        }
    }
}
